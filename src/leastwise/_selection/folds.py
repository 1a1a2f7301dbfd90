"""Folds as selections among the usable rows, and their states from as few passes as can be.

What is to be held out.

Which folds lack an end of a variable's range, and so must learn their own design.

One design on all the rows, with the passes that its models and folds share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

import numpy as np

from .._data.dataset import Rows, Source
from .._data.selection import AllBut, Selection, size_of
from .._design.variables import Variable
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.moments import State
from .._solvers.direct import Solver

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


@dataclass(frozen=True)
class _Ends:
    rows: int
    counts: Array  # Of the rows at each end,
    firsts: Array  # and the first of them.

    def __add__(self, other: _Ends) -> _Ends:
        firsts = np.where(self.counts > 0, self.firsts, self.rows + other.firsts)
        return _Ends(self.rows + other.rows, self.counts + other.counts, firsts)


def apart(plan: Plan, source: Source, variables: Iterable[Variable]) -> tuple[Plan, list[Fold]]:
    """The plan whose folds all train on both ends of each variable, and the other folds."""
    if not (variables := list(variables)):
        return plan, []

    def ends(rows: Rows) -> _Ends:
        marks = np.vstack(
            [np.array([[v.low], [v.high]]) == rounded(v.values(rows.x, False)) for v in variables]
        )
        return _Ends(rows.x.rows, marks.sum(axis=1), marks.argmax(axis=1))

    sides = [fold.test if fold.train is None else fold.train for fold in plan.proper]
    whole, *each = source.reduce(ends, held=2, among=[None, *sides])
    lacking = [
        fold
        for fold, own in zip(plan.proper, each, strict=True)
        if not (whole.counts - own.counts if fold.train is None else own.counts).all()
    ]
    return plan.without(lacking, whole.firsts[whole.counts == 1].tolist())


@dataclass(eq=False)
class Study:
    solver: Solver
    rows: int
    host: Study | None = None  # One whose terms include these,
    columns: Array | None = None  # at these places.
    _states: dict[Fold, tuple[State, State]] = field(default_factory=dict)

    def places_of(self, solver: Solver) -> Array | None:
        """Where the terms of another design are among these, if they all are."""
        ours, theirs = self.solver.design.keys, solver.design.keys
        places = {key: place for place, key in enumerate(ours)}
        if self.solver.wide or len(places) < len(ours) or not places.keys() >= set(theirs):
            return None
        if self.solver.design.intercept != solver.design.intercept:  # Only with one are the columns shifted.
            return None
        return np.array([places[key] for key in theirs])

    def read(self, folds: Sequence[Fold]) -> None:
        """Make the first pass, fold by fold if their states are few enough to keep."""
        solver = self.solver
        if solver.known:
            return
        if self.host:
            assert self.columns is not None
            self.host.read(folds)
            problem, state = self.host.solver.first
            scaling = problem.scaling.select(
                self.columns, np.arange(problem.scaling.terms, len(problem.scaling.shift))
            )
            solver.known = replace(solver.problem, scaling=scaling), state.of_terms(self.columns)
        elif folds and self._can_keep(folds):
            problem, guess = solver.problem, solver.problem.guess()
            terms = problem.scaling.terms
            pairs = list(fold_states(folds, self.rows, terms, partial(problem.states, guess=guess)))
            covers = folds[-1].train is None or Fold(slice(0), slice(0, self.rows)).continues(folds[-1])
            solver.known = settled, _ = problem.first_pass(pairs[-1][0] + pairs[-1][1] if covers else None)
            if settled.scaling.shift is problem.scaling.shift:
                factors = settled.scaling.scale / problem.scaling.scale
                pairs = (
                    [(a.scaled(factors), b.scaled(factors)) for a, b in pairs]
                    if (factors != 1).any()
                    else pairs
                )
                self._states = dict(zip(folds, pairs, strict=True))

    def states(self, folds: Sequence[Fold]) -> Iterable[tuple[State, State]]:
        """Of each fold's training and test rows."""
        if self.host:
            assert self.columns is not None
            return ((a.of_terms(self.columns), b.of_terms(self.columns)) for a, b in self.host.states(folds))
        problem, whole = self.solver.first
        missing = [fold for fold in folds if fold not in self._states]
        found = fold_states(
            missing,
            self.rows,
            problem.scaling.terms,
            partial(problem.states, guess=whole.guess),
        )
        if not self._can_keep(missing):
            return (self._states.get(fold) or next(found) for fold in folds)
        self._states |= zip(missing, found, strict=True)
        return [self._states[fold] for fold in folds]

    def _can_keep(self, folds: Sequence[Fold]) -> bool:
        return len(folds) * len(self.solver.design.names) ** 2 <= MOST_CELLS_HELD * 4
