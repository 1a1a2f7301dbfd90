"""One design on all the rows, with the passes that its models and folds share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .._numerics.jit import Array
from .._numerics.state import State
from .._solvers.solver import Solver
from .folds import MOST_CELLS_HELD, Fold, fold_states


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
