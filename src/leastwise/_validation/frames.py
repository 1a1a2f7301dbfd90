"""Frames of coordinates, in which to find the path of a line of models that share a factorisation.

The quick frame needs only the first pass. What it cannot give accurately is tried again in a thorough
one, for which the rows are read in double-double along directions that are orthonormal over all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._controls.constraints import Constraint
from .._controls.penalties import Penalty, Ridge
from .._numerics.dense import row_norms
from .._numerics.double_double import DD, FLOOR
from .._numerics.jit import Array
from .._numerics.maps import apply_maps
from .._numerics.state import State
from .._solvers.affine import Affine
from .._solvers.demands import equalities_of
from .._solvers.objective import Objective, PenaltyRows
from .._solvers.restricted import independent
from .._solvers.solution import to_user
from .._solvers.solver import Solver
from .paths import Path, Whole, nested_path, penalised_path, principal_path

_NEAR = 100  # An anchor serves the strengths within this factor as well as their own would.

Wanted = Callable[[], Array]  # Which of a line's models still lack some fold.


@dataclass(frozen=True)
class Frame:
    """The coefficients `rows.start + rows.span · u`."""

    rows: Objective  # Without penalties.
    precise: bool  # Whether states in the frame must come from the rows.
    error: float  # Of such a state, typically.

    def path(self, state: State, whole: Whole, first: State, weight: float) -> Path:
        """From some rows' state in the frame and their `first` one. Strengths count this total `weight`."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Nested(Frame):
    sizes: Array

    def path(self, state: State, whole: Whole, first: State, weight: float) -> Path:
        return nested_path(state, whole, self.sizes)


@dataclass(frozen=True)
class _Principal(Frame):
    counts: Array
    strengths: Array  # Of a ridge on the frame's own coordinates.

    def path(self, state: State, whole: Whole, first: State, weight: float) -> Path:
        return principal_path(state, whole, self.counts, self.strengths * weight, self.rows.product_error)


@dataclass(frozen=True)
class _Penalised(Frame):
    solver: Solver
    anchor: Penalty
    multiples: Array  # Of its strength. NaN where the frame does not suit.

    def path(self, state: State, whole: Whole, first: State, weight: float) -> Path:
        if isinstance(self.anchor, Ridge) and self.anchor.standardize:
            deviations, growth = self.solver.spread.deviations_of(first)
            penalty = self._in_frame(deviations)
        else:
            penalty, growth = self._shared, 0
        return penalised_path(
            state, whole, penalty, self.multiples * (weight / self.rows.first.weight), growth
        )

    @cached_property
    def _shared(self) -> State:
        return self._in_frame(None)

    def _in_frame(self, deviations: Array | None) -> State:
        rows = self.solver.penalty_rows(self.anchor, deviations)
        return rows.state(self.rows.directions, self.rows.start + self.rows.scaling.origin)


def nested_frames(
    solver: Solver, constraint: Constraint | None, order: Array, sizes: Array, wanted: Wanted
) -> Iterator[Frame]:
    """For the models on the first so many terms in some order, or for one model with equalities."""
    for thorough in _attempts(solver):
        if wanted().any() and (found := _frame(solver, constraint, order, (), thorough)):
            frame, kept = found
            yield _Nested(**vars(frame), sizes=np.append(0, kept.cumsum())[np.minimum(sizes, len(kept))])


def strength_frames(
    solver: Solver, penalty: Penalty, constraint: Constraint | None, strengths: Array, wanted: Wanted
) -> Iterator[Frame]:
    order = np.arange(len(solver.design.names))
    for thorough in _attempts(solver):
        for strength, near in anchors(strengths, wanted):
            anchor = penalty.at(strength)
            if found := _frame(solver, constraint, order, (solver.penalty_rows(anchor),), thorough):
                frame, kept = found
                # A direction that is redundant at this strength may count at another.
                multiples = np.where(near | kept.all(), strengths / strength, np.nan)
                yield _Penalised(**vars(frame), solver=solver, anchor=anchor, multiples=multiples)


def principal_frames(solver: Solver, counts: Array, strengths: Array, wanted: Wanted) -> Iterator[Frame]:
    problem, first = solver.first
    start = DD.zeros(problem.scaling.terms, solver.targets)
    for precise in (False, True):
        if wanted().any():
            axes = solver.spread.precise_axes if precise else solver.spread.quick_axes
            rows = Objective.of(problem, first, (), start, axes.frame)
            # A component that is only rounding can look sound in a fold.
            usable = np.where(counts <= axes.rank, counts, -1)
            length = row_norms(
                apply_maps(to_user(solver.design, problem.scaling), axes.frame[:, 1:2]).hi[1:].T
            )
            yield _Principal(rows, precise, typical_error(rows, precise), usable, strengths * length * length)


def anchors(strengths: Array, wanted: Wanted) -> Iterator[tuple[float, Array]]:
    """The middle one of the strengths still wanted, and which are near it, until all have been near one."""
    untried = np.ones(len(strengths), dtype=bool)
    while len(left := np.sort(strengths[wanted() & untried])):
        anchor = float(left[len(left) // 2])
        near = (strengths <= anchor * _NEAR) & (strengths * _NEAR >= anchor)
        untried &= ~near
        yield anchor, near


def _attempts(solver: Solver) -> list[bool]:
    return [True] if solver.problem.small else [False, True]


def _frame(
    solver: Solver,
    constraint: Constraint | None,
    order: Array,
    penalties: tuple[PenaltyRows, ...],
    thorough: bool,
) -> tuple[Frame, Array] | None:
    """The frame, and which directions it keeps. None if it would add nothing to the quick one."""
    problem, first = solver.first
    affine = Affine.of(
        equalities_of(constraint, solver.design, solver.targets),
        problem.scaling,
        to_user(solver.design, problem.scaling),
    )
    span = affine.span if (np.diff(order) > 0).all() else DD.of(np.eye(len(order))[:, order])
    whole = Objective.of(replace(problem, small=thorough), first, penalties, affine.start, span)
    objective, factor, _, judged = independent(whole, solver.design, affine.start)
    kept = judged.step.diagonal() != 0
    if (thorough and not problem.small and not factor.precise) or (
        solver.design.independent and not kept.all()
    ):
        return None
    span = factor.orthonormal if factor.precise else objective.span
    rows = Objective.of(problem, first, (), affine.start, span)
    blur = FLOOR * row_norms(span.hi.T * whole.whole.norms).max(initial=0) if span and factor.precise else 0
    return Frame(rows, factor.precise, typical_error(rows, factor.precise) + blur), kept


def typical_error(rows: Objective, precise: bool) -> float:
    return (rows.product_error + rows.relative_blur(rows.first, precise)) / 6
