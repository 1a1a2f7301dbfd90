"""Many models from one factorisation of one state.

Along directions that are orthogonal for every model, each model is a list of gains: 1 or 0 for nested
terms and principal components, 1 / (a + strength · b) for a penalty (Demmler and Reinsch, 1975).

Frames of coordinates, in which to find the path of a line of models that share a factorisation.

The quick frame needs only the first pass. What it cannot give accurately is tried again in a thorough
one, for which the rows are read in double-double along directions that are orthonormal over all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._kernels.dense import Spectrum, eigen, orthonormalise, product, row_norms
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._problem.constraints import Constraint
from .._problem.moments import State
from .._problem.penalties import Penalty, Ridge
from .._solvers.augmented import Affine, Objective, PenaltyRows, independent
from .._solvers.direct import Solver
from .._solvers.principal import centred
from .._solvers.problem import equalities_of
from .._solvers.solution import to_user

_RESOLUTION = 2.0**-43


@dataclass(frozen=True)
class Whole:
    """All the rows, by which a fold is judged: a direction that it hardly sees may matter to the others."""

    state: State
    norms: Array  # What the errors of any fold's state are relative to,
    squares: Array  # and the same for each target.

    def loads(self, directions: Array) -> Array:
        """How much the errors of a state grow along each direction, squared."""
        return row_norms(directions.T * self.norms) ** 2

    def exposures(self, directions: Array) -> Array:
        """How much each direction moves the fitted values of all the rows, squared."""
        return np.maximum(_squares_along(self.state, directions), _RESOLUTION * self.loads(directions))

    def sizes(self, coef: Array) -> Array:
        """The squares of what is summed for each model's gradient, as (models, targets)."""
        return self.squares + ((self.norms[:, None] * coef) ** 2).sum(axis=0).reshape(-1, len(self.squares))


@dataclass(frozen=True)
class Path:
    """Its errors are in units of the relative error of the state."""

    directions: Array  # (terms, directions)
    gains: Array  # (directions, models)
    shrinkage: Array  # The share of each direction that the penalty takes away.
    explained: Array  # (directions, models, targets): the gradient along each, the penalty's included,
    pull: Array  # and the penalty's alone.
    coef: Array  # With each model's targets side by side.
    errors: Array  # (models, targets): of the fitted values, as a norm over all the rows.
    leverage_errors: Array

    @property
    def effective_df(self) -> Array:
        return ((self.gains > 0) - self.shrinkage).sum(axis=0)


def nested_path(state: State, whole: Whole, sizes: Array) -> Path:
    """The models on the first so many terms."""
    step, _ = orthonormalise(state.gram, np.zeros((1, len(state.gram))), _RESOLUTION)
    return _leading(state, whole, step, np.where(step.diagonal(), whole.loads(step), np.nan), sizes, 0, 1.0)


def principal_path(state: State, whole: Whole, counts: Array, charges: Array, error: float) -> Path:
    """The terms are the intercept and then orthonormal combinations of the user's.

    Each model has a count of components, where −1 is hopeless, and a ridge's charge on their squares.
    """
    matrix, norms = centred(state, whole.norms)
    spectrum = Spectrum.of(matrix, error**0.5 * norms)
    values = np.where(spectrum.values > 0, spectrum.values, np.inf)
    directions = np.zeros_like(state.gram)
    directions[0, 0], directions[1:, 1:] = state.gram[0, 0] ** -0.5, spectrum.vectors / np.sqrt(values)
    directions[0, 1:] = -(state.gram[0, 1:, None] * directions[1:, 1:]).sum(axis=0) / state.gram[0, 0]
    loads = np.append(1, np.where(spectrum.values > 0, spectrum.blur**2 / error / values, np.nan))
    # Close components mix as much in a refit, so they count for a few roundings at most.
    angles = np.array([spectrum.angle(max(count, 0)) for count in counts])
    mixed = np.where((angles > 1e-4) | (counts < 0), np.nan, np.minimum(angles / error, 30 * loads[counts]))
    kept = 1 / (1 + charges / np.append(np.inf, values)[:, None])
    return _leading(state, whole, directions, loads, counts + 1, mixed, kept)


def _leading(
    state: State,
    whole: Whole,
    directions: Array,
    loads: Array,
    sizes: Array,
    more: Array | float,
    kept: Array | float,
) -> Path:
    def summed(values: Array) -> Array:
        return np.append(0, values.cumsum())[sizes]

    included = np.arange(len(loads))[:, None] < sizes
    gains = included * np.asarray(kept)
    explained = product(directions.T, state.cross)[:, None].repeat(len(sizes), axis=1)
    coef = product(directions, _side_by_side(gains[..., None] * explained))
    growth = np.sqrt(summed(whole.exposures(directions) * loads)) + more
    errors = growth[:, None] * np.sqrt(whole.sizes(coef))
    return Path(
        directions,
        gains,
        included - gains,
        explained,
        0 * explained,
        coef,
        errors,
        summed(loads) / np.maximum(sizes, 1),
    )


def penalised_path(state: State, whole: Whole, penalty: State, multiples: Array, growth: float) -> Path:
    """For multiples of a penalty, whose own errors have grown by `growth`. Those near 1 are the best."""
    step, _ = orthonormalise(state.gram + penalty.gram, np.zeros((1, len(state.gram))), _RESOLUTION)
    # The rows' part has the same eigenvectors, but is never small: the intercept gives it a value of 1.
    directions = product(step, eigen(product(step.T, product(penalty.gram, step)))[1])
    seen, charged = _squares_along(state, directions), _squares_along(penalty, directions)
    gains, shrinkage = pencil(seen, charged, multiples if step.diagonal().all() else multiples * np.nan)
    pull = product(directions.T, penalty.cross)[:, None] * multiples[:, None]
    explained = product(directions.T, state.cross)[:, None] + pull
    along = gains[..., None] * explained
    coef = product(directions, _side_by_side(along))

    charge, times = Whole(penalty, penalty.norms, penalty.squares), multiples[:, None]
    loads, charges = whole.loads(directions)[:, None, None], charge.loads(directions)[:, None, None]
    from_sums = loads * whole.sizes(coef) + times**2 * charges * charge.sizes(coef) * (1 + growth) ** 2
    # The directions are orthogonal only to within rounding, so each leaks into the others.
    from_leaks = (loads + charges) * ((loads + charges) * along**2).sum(axis=0)
    from_leaks += (times * charged.max(initial=0)) ** 2 * np.maximum((along**2).sum(axis=0) - along**2, 0)
    exposed = whole.exposures(directions)[:, None] * gains**2
    errors = np.sqrt((exposed[..., None] * (from_sums + from_leaks / 16)).sum(axis=0))
    worst = (gains * (loads + times * charges)[..., 0]).max(axis=0, initial=0)
    return Path(directions, gains, shrinkage, explained, pull, coef, errors, worst)


def pencil(seen: Array, charged: Array, multiples: Array) -> tuple[Array, Array]:
    """The gains and the shrinkage, for directions with these squares in the rows and in the penalty."""
    charges = charged[:, None] * multiples
    gains = 1 / np.maximum(seen[:, None] + charges, 1e-60)
    return gains, gains * charges


def _squares_along(state: State, directions: Array) -> Array:
    return np.maximum((directions * product(state.gram, directions)).sum(axis=0), 0)


def _side_by_side(values: Array) -> Array:
    return values.reshape(len(values), values.shape[1] * values.shape[2])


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
