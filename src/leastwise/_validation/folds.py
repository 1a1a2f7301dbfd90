"""Folds as selections among the usable rows, and their states from as few passes as can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from .._numerics.state import State
from .._sources.selection import AllBut, Selection

MOST_CELLS_HELD = 2**23  # In the states of folds, at a time.


@dataclass(frozen=True, eq=False)
class Fold:
    test: Selection
    train: Selection | None = None  # None is all the other rows. Such folds never share a test row.

    def training(self, rows: int) -> Selection:
        return AllBut.of(rows, self.test) if self.train is None else self.train

    def continues(self, earlier: Fold) -> bool:
        """Whether it trains on just the rows that the earlier fold trained and tested on."""
        match earlier.train, earlier.test, self.train:
            case slice(start=0, stop=cut), slice(start=start, stop=stop), slice(start=0, stop=end):
                return bool(cut == start and stop == end)
        return False


WHOLE = Fold(slice(None), slice(None))  # Its loss is the training loss.


Read = Callable[[list[Selection]], list[State]]  # The state of each.


def fold_states(folds: Sequence[Fold], rows: int, terms: int, read: Read) -> Iterator[tuple[State, State]]:
    """The training and test state of each fold."""
    size = max(MOST_CELLS_HELD // (3 * terms**2), 2)
    for start in range(0, len(folds), size):
        batch = folds[start : start + size]
        tests = read([fold.test for fold in batch])
        apart = [(fold, test) for fold, test in zip(batch, tests, strict=True) if fold.train is None]
        others = _all_but_each(apart, rows, read)
        earlier: tuple[Fold, State, State] | None = None
        for fold, test in zip(batch, tests, strict=True):
            if fold.train is None:
                train = next(others)
            else:
                train = (
                    earlier[1] + earlier[2]
                    if earlier and fold.continues(earlier[0])
                    else read([fold.train])[0]
                )
            earlier = fold, train, test
            yield train, test


def _all_but_each(parts: list[tuple[Fold, State]], rows: int, read: Read) -> Iterator[State]:
    """The others are merged, since taking one from the total would cancel digits."""
    states = [state for _, state in parts]
    if sum(state.rows for state in states) < rows:
        states += read([AllBut.of(rows, *(fold.test for fold, _ in parts))])
    before, after = list(accumulate(states)), list(accumulate(reversed(states)))[::-1]
    for k in range(len(parts)):
        yield after[1] if k == 0 else before[k - 1] if k == len(states) - 1 else before[k - 1] + after[k + 1]
