"""Folds as selections among the usable rows, and their moments from as few passes as can be.

One pass gives the moments of every fold's test rows. A fold's training moments are the sum of the others',
never the total less its own, since that difference would cancel digits. Running sums from both ends give all
k of them in 3k additions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

import numpy as np

from .._data.dataset import Dataset, Rows
from .._data.selection import AllBut, Selection, size_of
from .._design.variables import Variable
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.moments import Moments
from .._solvers.direct import DirectSolver

MOST_CELLS_HELD = 2**23  # In the moments of folds, at a time.


def folds_at_once(cells: int) -> int:
    """How many to work on together, if each takes so many values. Twelve hold ten folds and the whole."""
    return min(max(4 * MOST_CELLS_HELD // cells, 2), 12)


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that are held out, and those that are trained on."""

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


WHOLE = Fold(slice(None), slice(None))  # It trains and tests on all the rows, which gives the training loss.


Read = Callable[[list[Selection]], list[Moments]]  # The moments of each, from one pass.


def train_test_moments(
    folds: Sequence[Fold], rows: int, terms: int, read: Read
) -> Iterator[tuple[Moments, Moments]]:
    """The training and the test moments of each fold, reading as many folds at once as memory allows."""
    size = max(MOST_CELLS_HELD // (3 * terms**2), 2)
    for start in range(0, len(folds), size):
        batch = folds[start : start + size]
        tests = read([fold.test for fold in batch])
        apart = [(fold, test) for fold, test in zip(batch, tests, strict=True) if fold.train is None]
        others = _all_but_each(apart, rows, read)
        earlier: tuple[Fold, Moments, Moments] | None = None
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


def _all_but_each(parts: list[tuple[Fold, Moments]], rows: int, read: Read) -> Iterator[Moments]:
    """For each of some disjoint test sets, the moments of all the other rows."""
    each = [moments for _, moments in parts]
    if sum(moments.rows for moments in each) < rows:
        each += read([AllBut.of(rows, *(fold.test for fold, _ in parts))])
    before, after = list(accumulate(each)), list(accumulate(reversed(each)))[::-1]
    for k in range(len(parts)):
        yield after[1] if k == 0 else before[k - 1] if k == len(each) - 1 else before[k - 1] + after[k + 1]


@dataclass(frozen=True)
class Splits:
    """All that is to be held out of so many `rows`: some folds, and perhaps each row alone."""

    rows: int
    folds: list[Fold]
    # For leave-one-out: every row but these is held out alone, with no `Fold` made for it. Otherwise None.
    loo_except: tuple[int, ...] | None = None
    _made: dict[int, Fold] = field(default_factory=dict)

    @property
    def proper(self) -> list[Fold]:
        """The folds that hold something out."""
        return [fold for fold in self.folds if fold is not WHOLE]

    @property
    def singles(self) -> int:
        """How many rows are each held out alone."""
        return 0 if self.loo_except is None else self.rows - len(self.loo_except)

    @property
    def repeats(self) -> float:
        """How often a row is held out, if more than once."""
        return max(self.held_out / self.rows, 1)

    @property
    def held_out(self) -> int:
        return self.singles + sum(size_of(fold.test, self.rows) for fold in self.proper)

    @property
    def least_training(self) -> int:
        """The fewest rows that any fold trains on."""
        sizes = (size_of(fold.training(self.rows), self.rows) for fold in self.proper)
        return min(sizes, default=self.rows - bool(self.singles))

    def single_rows(self, *without: int) -> Selection:
        """The rows that are each held out alone, `without` some."""
        return AllBut.of(self.rows, np.sort(np.array([*(self.loo_except or ()), *without], dtype=int)))

    def row_of_single(self, number: int) -> int:
        """The position among all the rows of the one that has this `number` among those."""
        for row in self.loo_except or ():
            number += row <= number
        return number

    def single(self, row: int) -> Fold:
        return self._made.setdefault(row, Fold(slice(row, row + 1)))

    def single_folds(self) -> list[Fold]:
        return [self.single(self.row_of_single(number)) for number in range(self.singles)]

    def spelled_out(self) -> Splits:
        """With a `Fold` for each single row, for models that have no closed form for leave-one-out."""
        return replace(self, folds=self.folds + self.single_folds(), loo_except=None)

    def only(self, fold: Fold) -> Splits:
        return replace(self, folds=[fold], loo_except=None)

    def without(self, folds: list[Fold], rows: list[int]) -> tuple[Splits, list[Fold]]:
        """The plan without these folds and single rows, and those as folds."""
        rows = sorted(set(rows)) if self.singles else []
        loo_except = None if self.loo_except is None else tuple(sorted({*self.loo_except, *rows}))
        kept = replace(self, folds=[fold for fold in self.folds if fold not in folds], loo_except=loo_except)
        return kept, list(dict.fromkeys(folds)) + list(map(self.single, rows))


@dataclass(frozen=True)
class _Ends:
    rows: int
    counts: Array  # Of the rows at each end,
    firsts: Array  # and the first of them.

    def __add__(self, other: _Ends) -> _Ends:
        firsts = np.where(self.counts > 0, self.firsts, self.rows + other.firsts)
        return _Ends(self.rows + other.rows, self.counts + other.counts, firsts)


def without_short_folds(
    splits: Splits, dataset: Dataset, variables: Iterable[Variable]
) -> tuple[Splits, list[Fold]]:
    """The splits whose folds all train on both ends of each variable's range, and the other folds.

    Those must learn a design of their own, since knots and the range of a roughness penalty follow the ends.
    """
    if not (variables := list(variables)):
        return splits, []

    def ends(rows: Rows) -> _Ends:
        marks = np.vstack(
            [np.array([[v.low], [v.high]]) == rounded(v.values(rows.x, False)) for v in variables]
        )
        return _Ends(rows.x.rows, marks.sum(axis=1), marks.argmax(axis=1))

    sides = [fold.test if fold.train is None else fold.train for fold in splits.proper]
    whole, *each = dataset.reduce(ends, held=2, among=[None, *sides])
    lacking = [
        fold
        for fold, counted in zip(splits.proper, each, strict=True)
        if not (whole.counts - counted.counts if fold.train is None else counted.counts).all()
    ]
    return splits.without(lacking, whole.firsts[whole.counts == 1].tolist())


@dataclass(eq=False)
class FoldMoments:
    """One design's moments on all the rows and on each fold, which all its models share.

    A design whose terms are among those of a larger one takes them from that `host`, with no pass.
    """

    solver: DirectSolver
    rows: int
    host: FoldMoments | None = None  # One whose terms include these,
    columns: Array | None = None  # at these places.
    _moments: dict[Fold, tuple[Moments, Moments]] = field(default_factory=dict)

    def places_of(self, solver: DirectSolver) -> Array | None:
        """Where the terms of another design are among these, if they all are."""
        ours, theirs = self.solver.design.keys, solver.design.keys
        places = {key: place for place, key in enumerate(ours)}
        if self.solver.wide or solver.wide or len(places) < len(ours) or not places.keys() >= set(theirs):
            return None
        if self.solver.design.intercept != solver.design.intercept:  # Only with one are the columns shifted.
            return None
        if (
            self.solver.design.offset != solver.design.offset
            or self.solver.design.absorbed
            or solver.design.absorbed
        ):
            return None
        return np.array([places[key] for key in theirs])

    def read(self, folds: Sequence[Fold]) -> None:
        """Make the solver's first pass, fold by fold if their moments are few enough to keep."""
        solver = self.solver
        if solver.started:
            return
        if self.host:
            assert self.columns is not None
            self.host.read(folds)
            matrix, moments = self.host.solver.first_pass()
            scaling = matrix.scaling.select(
                self.columns, np.arange(matrix.scaling.terms, len(matrix.scaling.shift))
            )
            solver.start_from(replace(solver.matrix, scaling=scaling), moments.of_terms(self.columns))
        elif folds and self._can_keep(folds):
            matrix = solver.matrix
            read = partial(matrix.moments_of_each, guess=matrix.guess())
            pairs = list(train_test_moments(folds, self.rows, matrix.scaling.terms, read))
            covers = folds[-1].train is None or Fold(slice(0), slice(0, self.rows)).continues(folds[-1])
            settled, whole = matrix.first_pass(pairs[-1][0] + pairs[-1][1] if covers else None)
            solver.start_from(settled, whole)
            if (
                settled.scaling.shift is matrix.scaling.shift
            ):  # Otherwise the sample misled, and they are no use.
                if ((factors := settled.scaling.scale / matrix.scaling.scale) != 1).any():
                    pairs = [(train.scaled(factors), test.scaled(factors)) for train, test in pairs]
                self._moments = dict(zip(folds, pairs, strict=True))

    def moments(self, folds: Sequence[Fold]) -> Iterable[tuple[Moments, Moments]]:
        """The training and the test moments of each fold."""
        if self.host:
            assert self.columns is not None
            return ((a.of_terms(self.columns), b.of_terms(self.columns)) for a, b in self.host.moments(folds))
        matrix, whole = self.solver.first_pass()
        missing = [fold for fold in folds if fold not in self._moments]
        found = train_test_moments(
            missing,
            self.rows,
            matrix.scaling.terms,
            partial(matrix.moments_of_each, guess=whole.guess),
        )
        if not self._can_keep(missing):
            return (self._moments.get(fold) or next(found) for fold in folds)
        self._moments |= zip(missing, found, strict=True)
        return [self._moments[fold] for fold in folds]

    def _can_keep(self, folds: Sequence[Fold]) -> bool:
        return len(folds) * len(self.solver.design.names) ** 2 <= MOST_CELLS_HELD * 4
