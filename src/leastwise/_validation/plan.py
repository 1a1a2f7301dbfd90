"""What is to be held out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from .._numerics.jit import Array
from .folds import WHOLE, Fold


@dataclass(frozen=True)
class Plan:
    rows: int
    folds: list[Fold]
    singles: Array | None = None  # Which rows are each held out alone, with no `Fold` made for them.
    _made: dict[int, Fold] = field(default_factory=dict)

    @property
    def proper(self) -> list[Fold]:
        return [fold for fold in self.folds if fold is not WHOLE]

    @property
    def repeats(self) -> float:
        """How often a row is held out, if more than once."""
        return max(self.held_out / self.rows, 1)

    @property
    def held_out(self) -> int:
        singles = 0 if self.singles is None else int(self.singles.sum())
        return singles + sum(len(fold.positions(self.rows)) for fold in self.proper)

    def single(self, row: int) -> Fold:
        return self._made.setdefault(row, Fold(slice(row, row + 1)))

    def single_folds(self) -> list[Fold]:
        return [] if self.singles is None else list(map(self.single, self.singles.nonzero()[0].tolist()))

    def spelled_out(self) -> Plan:
        """For models that have no closed form for single rows."""
        return replace(self, folds=self.folds + self.single_folds(), singles=None)

    def only(self, fold: Fold) -> Plan:
        return replace(self, folds=[fold], singles=None)

    def apart(self, marks: list[Array]) -> tuple[Plan, list[Fold]]:
        """The plan whose folds all train on some row of each mark, and the other folds."""
        others = [fold for fold in self.folds if not all(fold.trains_on_any(marked) for marked in marks)]
        folds, singles = [fold for fold in self.folds if fold not in others], self.singles
        if singles is not None and marks:
            alone = singles & np.any([marked & (marked.sum() == 1) for marked in marks], axis=0)
            others, singles = others + list(map(self.single, alone.nonzero()[0].tolist())), singles & ~alone
        return replace(
            self, folds=folds, singles=singles if singles is not None and singles.any() else None
        ), others
