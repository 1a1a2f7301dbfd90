"""Regularisation paths: many models from one factorisation of one set of moments.

Choose directions dⱼ that diagonalise both the Gram matrix and the penalty, with dⱼᵀGdⱼ = aⱼ and dⱼᵀPᵀPdⱼ = bⱼ
(Demmler and Reinsch, 1975). Then every strength λ has the coefficients and the degrees of freedom

    β(λ) = Σⱼ dⱼ·gⱼ·(dⱼᵀc),   df(λ) = Σⱼ gⱼ·aⱼ,   with the gains gⱼ = 1 / (aⱼ + λ·bⱼ),

where c = AᵀWy. Nested models are the same with the columns of R⁻¹ as directions, and principal components
with the eigenvectors. Their gains are 1 for the directions that a model has, and otherwise 0.

Error. The moments are off by ε·‖aᵢ‖·‖aⱼ‖, so the gradient along dⱼ is off by ε·√(lⱼ·z), where lⱼ = Σᵢ
‖aᵢ‖²dᵢⱼ² and z = ‖y‖² + Σᵢ ‖aᵢ‖²βᵢ². That moves the fitted values of all the rows by gⱼ·√fⱼ times as much,
where fⱼ = dⱼᵀG_all·dⱼ, which is large where a fold hardly sees a direction that the other rows do. Taking the
directions as independent, the error is ε·√(z·Σⱼ fⱼ·gⱼ²·lⱼ). A penalty adds the same for its own moments.

The path is first tried in the working terms, which needs no further pass. What that cannot give accurately
is tried again in coordinates that are orthonormal over all the rows, for which the rows are read again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._kernels.dense import Spectrum, eigen, orthonormalise, product, row_norms
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._problem.matrix import to_user
from .._problem.moments import Moments
from .._problem.problem import Problem, QuadraticPenalty
from .._solvers.augmented import AugmentedMatrix, FeasibleSet, PenaltyRows
from .._solvers.direct import DirectSolver
from .._solvers.principal import centred
from .folds import Fold
from .scores import Wanted

_RESOLUTION = 2.0**-43


@dataclass(frozen=True)
class FullData:
    """The moments of all the rows, which the errors of a fold's path are judged by."""

    moments: Moments
    norms: Array  # What the errors of any fold's moments are relative to,
    squares: Array  # and the same for each target.

    def error_growth(self, directions: Array) -> Array:
        """lⱼ: how much the squared error of the moments grows along each direction."""
        return row_norms(directions.T * self.norms) ** 2

    def fitted_squares(self, directions: Array) -> Array:
        """fⱼ: how much each direction moves the fitted values of all the rows, squared."""
        return np.maximum(
            _squares_along(self.moments, directions), _RESOLUTION * self.error_growth(directions)
        )

    def sizes(self, coef: Array) -> Array:
        """z, as (models, targets)."""
        return self.squares + ((self.norms[:, None] * coef) ** 2).sum(axis=0).reshape(-1, len(self.squares))


class FoldModels(NamedTuple):
    """What scoring a fold needs of a path of any kind. The fields are those of `Path`."""

    coef: Array
    errors: Array
    effective_df: Array


class FoldSums(NamedTuple):
    fold: Fold
    train: Moments  # In the working terms,
    transformed: Moments  # and in a path's coordinates.
    test: Moments


@dataclass(frozen=True)
class Path:
    """The models along a path, for one fold.

    Its errors are in units of ε, the relative error of the moments.
    """

    directions: Array  # (terms, directions)
    gains: Array  # (directions, models)
    shrinkage: Array  # The share of each direction that the penalty takes away.
    effects: Array  # (directions, models, targets): the gradient along each, the penalty's included,
    penalty_gradient: Array  # and the penalty's alone.
    coef: Array  # With each model's targets side by side.
    errors: Array  # (models, targets): of the fitted values, as a norm over all the rows.
    leverage_errors: Array

    @property
    def effective_df(self) -> Array:
        return ((self.gains > 0) - self.shrinkage).sum(axis=0)


def nested_path(moments: Moments, whole: FullData, sizes: Array) -> Path:
    """The models on the first so many terms, for each of the `sizes`."""
    r_inv, _ = orthonormalise(moments.gram, np.zeros((1, len(moments.gram))), _RESOLUTION)
    return _leading(
        moments, whole, r_inv, np.where(r_inv.diagonal(), whole.error_growth(r_inv), np.nan), sizes, 0, 1.0
    )


def principal_path(moments: Moments, whole: FullData, counts: Array, strengths: Array, error: float) -> Path:
    """Principal-component regressions, each with a count of components and a ridge.

    A count of −1 gets an error of NaN, so that it is tried again or refitted.

    The terms must be the intercept, and then orthonormal combinations of the user's.
    """
    matrix, norms = centred(moments, whole.norms)
    spectrum = Spectrum.of(matrix, error**0.5 * norms)
    values = np.where(spectrum.values > 0, spectrum.values, np.inf)
    directions = np.zeros_like(moments.gram)
    directions[0, 0], directions[1:, 1:] = moments.gram[0, 0] ** -0.5, spectrum.vectors / np.sqrt(values)
    directions[0, 1:] = -(moments.gram[0, 1:, None] * directions[1:, 1:]).sum(axis=0) / moments.gram[0, 0]
    error_growth = np.append(1, np.where(spectrum.values > 0, spectrum.errors**2 / error / values, np.nan))
    # Close components mix as much in a refit, so they count for a few roundings at most.
    angles = np.array([spectrum.angle(max(count, 0)) for count in counts])
    mixed = np.where(
        (angles > 1e-4) | (counts < 0), np.nan, np.minimum(angles / error, 30 * error_growth[counts])
    )
    kept = 1 / (1 + strengths / np.append(np.inf, values)[:, None])
    return _leading(moments, whole, directions, error_growth, counts + 1, mixed, kept)


def _leading(
    moments: Moments,
    whole: FullData,
    directions: Array,
    error_growth: Array,
    sizes: Array,
    more: Array | float,
    kept: Array | float,
) -> Path:
    """The models on the first so many directions, of which a ridge leaves the share `kept`.

    `more` adds to their error.
    """

    def summed(values: Array) -> Array:
        return np.append(0, values.cumsum())[sizes]

    included = np.arange(len(error_growth))[:, None] < sizes
    gains = included * np.asarray(kept)
    effects = product(directions.T, moments.cross)[:, None].repeat(len(sizes), axis=1)
    coef = product(directions, _side_by_side(gains[..., None] * effects))
    growth = np.sqrt(summed(whole.fitted_squares(directions) * error_growth)) + more
    errors = growth[:, None] * np.sqrt(whole.sizes(coef))
    return Path(
        directions,
        gains,
        included - gains,
        effects,
        0 * effects,
        coef,
        errors,
        summed(error_growth) / np.maximum(sizes, 1),
    )


def penalised_path(
    moments: Moments, whole: FullData, penalty: Moments, multiples: Array, growth: float
) -> Path:
    """The models with these `multiples` of a penalty, whose moments' errors have grown by `growth`.

    Multiples near 1 are the most accurate, since G + PᵀP is what is factored.
    """
    r_inv, _ = orthonormalise(moments.gram + penalty.gram, np.zeros((1, len(moments.gram))), _RESOLUTION)
    # The rows' part has the same eigenvectors, but is never small: the intercept gives it a value of 1.
    directions = product(r_inv, eigen(product(r_inv.T, product(penalty.gram, r_inv)))[1])
    data_squares, penalty_squares = _squares_along(moments, directions), _squares_along(penalty, directions)
    gains, shrinkage = filter_factors(
        data_squares, penalty_squares, multiples if r_inv.diagonal().all() else multiples * np.nan
    )
    penalty_gradient = product(directions.T, penalty.cross)[:, None] * multiples[:, None]
    effects = product(directions.T, moments.cross)[:, None] + penalty_gradient
    along = gains[..., None] * effects
    coef = product(directions, _side_by_side(along))

    of_penalty, times = FullData(penalty, penalty.norms, penalty.squares), multiples[:, None]
    error_growth, penalty_growth = (
        whole.error_growth(directions)[:, None, None],
        of_penalty.error_growth(directions)[:, None, None],
    )
    from_sums = (
        error_growth * whole.sizes(coef)
        + times**2 * penalty_growth * of_penalty.sizes(coef) * (1 + growth) ** 2
    )
    # The directions are orthogonal only to within rounding, so each leaks into the others.
    from_leaks = (error_growth + penalty_growth) * ((error_growth + penalty_growth) * along**2).sum(axis=0)
    from_leaks += (times * penalty_squares.max(initial=0)) ** 2 * np.maximum(
        (along**2).sum(axis=0) - along**2, 0
    )
    exposed = whole.fitted_squares(directions)[:, None] * gains**2
    errors = np.sqrt((exposed[..., None] * (from_sums + from_leaks / 16)).sum(axis=0))  # 16 is empirical.
    worst = (gains * (error_growth + times * penalty_growth)[..., 0]).max(axis=0, initial=0)
    return Path(directions, gains, shrinkage, effects, penalty_gradient, coef, errors, worst)


def filter_factors(data_squares: Array, penalty_squares: Array, multiples: Array) -> tuple[Array, Array]:
    """The gains, and the share λ·bⱼ·gⱼ that the penalty takes off each direction, as (directions, models)."""
    penalised = penalty_squares[:, None] * multiples
    gains = 1 / np.maximum(data_squares[:, None] + penalised, 1e-60)
    return gains, gains * penalised


def _squares_along(moments: Moments, directions: Array) -> Array:
    return np.maximum((directions * product(moments.gram, directions)).sum(axis=0), 0)


def _side_by_side(values: Array) -> Array:
    return values.reshape(len(values), values.shape[1] * values.shape[2])


_NEAR = 100  # A reference strength serves those within this factor of it as well as their own would.


@dataclass(frozen=True)
class Coordinates:
    """A parameterisation of a path's coefficients, as `matrix.start + matrix.span·u`."""

    matrix: AugmentedMatrix  # Without penalties.
    precise: bool  # Whether moments in them must come from the rows.
    error: float  # ε of such moments.

    def path(self, moments: Moments, whole: FullData, first: Moments, weight: float) -> Path:
        """From some rows' moments in these coordinates, and in the working terms.

        Strengths count this Σ w.
        """
        raise NotImplementedError

    def models(self, folds: Sequence[FoldSums], whole: FullData) -> Iterable[FoldModels]:
        """For each of a few folds."""
        paths = (self.path(one.transformed, whole, one.train, one.train.weight) for one in folds)
        return (FoldModels(path.coef, path.errors, path.effective_df) for path in paths)


@dataclass(frozen=True)
class _Nested(Coordinates):
    sizes: Array

    def path(self, moments: Moments, whole: FullData, first: Moments, weight: float) -> Path:
        return nested_path(moments, whole, self.sizes)


@dataclass(frozen=True)
class _Principal(Coordinates):
    counts: Array
    strengths: Array  # Of a ridge on these coordinates.

    def path(self, moments: Moments, whole: FullData, first: Moments, weight: float) -> Path:
        return principal_path(moments, whole, self.counts, self.strengths * weight, self.matrix.product_error)


@dataclass(frozen=True)
class _Penalised(Coordinates):
    solver: DirectSolver
    reference: QuadraticPenalty
    multiples: Array  # Of its strength. NaN where these coordinates do not suit.

    def path(self, moments: Moments, whole: FullData, first: Moments, weight: float) -> Path:
        if self.reference.standardize:
            deviations, growth = self.solver.statistics.deviations_of(first)
            penalty = self._penalty_moments(deviations)
        else:
            penalty, growth = self._shared, 0
        return penalised_path(
            moments, whole, penalty, self.multiples * (weight / self.matrix.first.weight), growth
        )

    @cached_property
    def _shared(self) -> Moments:
        return self._penalty_moments(None)

    def _penalty_moments(self, deviations: Array | None) -> Moments:
        rows = self.solver.penalty_rows(self.reference, deviations)
        return rows.moments(self.matrix.directions, self.matrix.start + self.matrix.scaling.origin)


def nested_coordinates(
    solver: DirectSolver, problem: Problem, order: Array, sizes: Array, wanted: Wanted
) -> Iterator[Coordinates]:
    """For the models on the first so many terms in some order, or for one model with equalities."""
    for thorough in _attempts(solver):
        if wanted().any() and (found := _coordinates(solver, problem, order, (), thorough)):
            coords, kept = found
            yield _Nested(**vars(coords), sizes=np.append(0, kept.cumsum())[np.minimum(sizes, len(kept))])


def penalised_coordinates(
    solver: DirectSolver, penalty: QuadraticPenalty, problem: Problem, strengths: Array, wanted: Wanted
) -> Iterator[Coordinates]:
    """For the strengths of one penalty: around one reference strength after another, while any is wanted."""
    order = np.arange(len(solver.design.names))
    for thorough in _attempts(solver):
        for strength, near in reference_strengths(strengths, wanted):
            reference = penalty.at(strength)
            if found := _coordinates(solver, problem, order, (solver.penalty_rows(reference),), thorough):
                coords, kept = found
                # A direction that is redundant at this strength may count at another.
                multiples = np.where(near | kept.all(), strengths / strength, np.nan)
                yield _Penalised(**vars(coords), solver=solver, reference=reference, multiples=multiples)


def principal_coordinates(
    solver: DirectSolver, counts: Array, strengths: Array, wanted: Wanted
) -> Iterator[Coordinates]:
    """For counts of principal components: from the first pass, and then from more."""
    matrix, first = solver.first_pass()
    start = DD.zeros(matrix.scaling.terms, solver.targets)
    for precise in (False, True):
        if wanted().any():
            axes = solver.statistics.precise_axes if precise else solver.statistics.quick_axes
            rows = AugmentedMatrix.of(matrix, first, (), start, axes.basis)
            # A component that is only rounding can look sound in a fold.
            usable = np.where(counts <= axes.rank, counts, -1)
            length = row_norms(
                apply_maps(to_user(solver.design, matrix.scaling), axes.basis[:, 1:2]).hi[1:].T
            )
            yield _Principal(rows, precise, typical_error(rows, precise), usable, strengths * length * length)


def reference_strengths(strengths: Array, wanted: Wanted) -> Iterator[tuple[float, Array]]:
    """The middle one of the strengths still wanted, and which are near it, until all have been near one."""
    untried = np.ones(len(strengths), dtype=bool)
    while len(left := np.sort(strengths[wanted() & untried])):
        reference = float(left[len(left) // 2])
        near = (strengths <= reference * _NEAR) & (strengths * _NEAR >= reference)
        untried &= ~near
        yield reference, near


def _attempts(solver: DirectSolver) -> list[bool]:
    return [True] if solver.matrix.thorough else [False, True]


def _coordinates(
    solver: DirectSolver,
    problem: Problem,
    order: Array,
    penalties: tuple[PenaltyRows, ...],
    thorough: bool,
) -> tuple[Coordinates, Array] | None:
    """The coordinates, and which directions they keep. None if they would add nothing to the quick ones."""
    matrix, first = solver.first_pass()
    feasible = FeasibleSet.of(
        problem.all_equalities(len(order), solver.targets),
        matrix.scaling,
        to_user(solver.design, matrix.scaling),
    )
    span = feasible.span if (np.diff(order) > 0).all() else DD.of(np.eye(len(order))[:, order])
    augmented = AugmentedMatrix.of(replace(matrix, thorough=thorough), first, penalties, feasible.start, span)
    reduced, factor, ranked = augmented.full_rank(solver.design, feasible.start)
    kept = ranked.r_inv.diagonal() != 0
    if (thorough and not matrix.thorough and not factor.precise) or (
        solver.design.independent and not kept.all()
    ):
        return None
    span = factor.orthonormal if factor.precise else reduced.span
    rows = AugmentedMatrix.of(matrix, first, (), feasible.start, span)
    rounding = (
        FLOOR * row_norms(span.hi.T * augmented.whole.norms).max(initial=0) if span and factor.precise else 0
    )
    return Coordinates(rows, factor.precise, typical_error(rows, factor.precise) + rounding), kept


def typical_error(rows: AugmentedMatrix, precise: bool) -> float:
    """ε. `ModelMatrix` gives cautious errors. Typical ones are a sixth of those, which is empirical."""
    return (rows.product_error + rows.relative_column_error(rows.first, precise)) / 6
