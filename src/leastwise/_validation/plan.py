"""What is to be held out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from .._sources.selection import AllBut, Selection, size_of
from .folds import WHOLE, Fold


@dataclass(frozen=True)
class Plan:
    rows: int
    folds: list[Fold]
    # If given, all the rows but these are each held out alone, with no `Fold` made for them.
    all_but: tuple[int, ...] | None = None
    _made: dict[int, Fold] = field(default_factory=dict)

    @property
    def proper(self) -> list[Fold]:
        return [fold for fold in self.folds if fold is not WHOLE]

    @property
    def singles(self) -> int:
        return 0 if self.all_but is None else self.rows - len(self.all_but)

    @property
    def repeats(self) -> float:
        """How often a row is held out, if more than once."""
        return max(self.held_out / self.rows, 1)

    @property
    def held_out(self) -> int:
        return self.singles + sum(size_of(fold.test, self.rows) for fold in self.proper)

    @property
    def least_training(self) -> int:
        sizes = (size_of(fold.training(self.rows), self.rows) for fold in self.proper)
        return min(sizes, default=self.rows - bool(self.singles))

    def single_rows(self, *without: int) -> Selection:
        return AllBut.of(self.rows, np.sort(np.array([*(self.all_but or ()), *without], dtype=int)))

    def row_of_single(self, number: int) -> int:
        for row in self.all_but or ():
            number += row <= number
        return number

    def single(self, row: int) -> Fold:
        return self._made.setdefault(row, Fold(slice(row, row + 1)))

    def single_folds(self) -> list[Fold]:
        return [self.single(self.row_of_single(number)) for number in range(self.singles)]

    def spelled_out(self) -> Plan:
        """For models that have no closed form for single rows."""
        return replace(self, folds=self.folds + self.single_folds(), all_but=None)

    def only(self, fold: Fold) -> Plan:
        return replace(self, folds=[fold], all_but=None)

    def without(self, folds: list[Fold], rows: list[int]) -> tuple[Plan, list[Fold]]:
        """The plan without these folds and single rows, and those as folds."""
        rows = sorted(set(rows)) if self.singles else []
        all_but = None if self.all_but is None else tuple(sorted({*self.all_but, *rows}))
        kept = replace(self, folds=[fold for fold in self.folds if fold not in folds], all_but=all_but)
        return kept, list(dict.fromkeys(folds)) + list(map(self.single, rows))
