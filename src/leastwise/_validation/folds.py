"""Folds as positions among the usable rows, and their states from as few passes as can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from .._numerics.jit import Array
from .._numerics.state import State
from .._sources.column import Index
from .._sources.threads import ordered_map

MOST_CELLS_HELD = 2**23  # In the states of folds, at a time.
_WORTH_THREADS = 2**18  # Cells


@dataclass(frozen=True, eq=False)
class Fold:
    test: Index
    train: Index | None = None  # None is all the other rows. Such folds never share a test row.

    def training(self, rows: int) -> Index:
        return np.delete(np.arange(rows), self.test) if self.train is None else self.train

    def training_rows(self, rows: int) -> int:
        return (
            rows - len(self.positions(rows)) if self.train is None else len(Fold(self.train).positions(rows))
        )

    def positions(self, rows: int) -> Array:
        return np.arange(*self.test.indices(rows)) if isinstance(self.test, slice) else self.test

    def trains_on_any(self, marked: Array) -> bool:
        return bool(
            marked[self.test].sum() < marked.sum() if self.train is None else marked[self.train].any()
        )

    def continues(self, earlier: Fold) -> bool:
        """Whether it trains on just the rows that the earlier fold trained and tested on."""
        match earlier.train, earlier.test, self.train:
            case slice(start=0, stop=cut), slice(start=start, stop=stop), slice(start=0, stop=end):
                return bool(cut == start and stop == end)
        return False


WHOLE = Fold(slice(None), slice(None))  # Its loss is the training loss.


def fold_states(
    folds: Sequence[Fold], rows: int, terms: int, read: Callable[[Index], State]
) -> Iterator[tuple[State, State]]:
    """The training and test state of each fold."""
    size = max(MOST_CELLS_HELD // (3 * terms**2), 2)
    for start in range(0, len(folds), size):
        batch = folds[start : start + size]
        in_parallel = len(batch) > 3 and rows * terms > _WORTH_THREADS
        tests = list((ordered_map if in_parallel else map)(lambda fold: read(fold.test), batch))
        others = _all_but_each(
            [(f, test) for f, test in zip(batch, tests, strict=True) if f.train is None], rows, read
        )
        earlier: tuple[Fold, State, State] | None = None
        for fold, test in zip(batch, tests, strict=True):
            if fold.train is None:
                train = next(others)
            else:
                train = (
                    earlier[1] + earlier[2] if earlier and fold.continues(earlier[0]) else read(fold.train)
                )
            earlier = fold, train, test
            yield train, test


def _all_but_each(
    parts: list[tuple[Fold, State]], rows: int, read: Callable[[Index], State]
) -> Iterator[State]:
    """The others are merged, since taking one from the total would cancel digits."""
    states = [state for _, state in parts]
    if sum(state.rows for state in states) < rows:
        states.append(read(np.delete(np.arange(rows), np.concatenate([f.positions(rows) for f, _ in parts]))))
    before, after = list(accumulate(states)), list(accumulate(reversed(states)))[::-1]
    for k in range(len(parts)):
        yield after[1] if k == 0 else before[k - 1] if k == len(states) - 1 else before[k - 1] + after[k + 1]
