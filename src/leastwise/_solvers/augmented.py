"""Least squares with quadratic penalties and linear equalities, by the same factor and refinement as without.

A penalty λ‖Pβ‖² is more rows: the matrix is A stacked on √(λ·Σw)·P, whose targets are 0. Equalities are
eliminated by the null-space method: the coefficients that satisfy them are start + N·u, and u is solved for
(Björck, 1996, chapter 5). The effective degrees of freedom are the leverages of the data rows, which is the
rank less those of the penalty rows. Once its signs are known, a lasso's penalty is a linear term 2hᵀβ, which
only moves the gradient.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import product, row_norms
from .._kernels.double_double import DD, FLOOR, Numbers
from .._kernels.float64 import Array
from .._kernels.precise import EXACT_INPUT, ROUNDED_INPUT, Sparse, apply_maps, eliminate, matmul, transposed
from .._problem.matrix import ModelMatrix, input_noise, to_user
from .._problem.moments import Block, Moments, Scaling
from .._problem.problem import Equalities, InfeasibleError
from .cholesky import (
    FOR_LARGE,
    TO_THE_LIMIT,
    CholeskyFactor,
    RefinedCoefficients,
    data_noise,
    factorise_span,
    refine,
    reveal_rank,
    with_zeros,
)
from .rank_deficient import Dependence, minimum_norm
from .solution import Regularisation, Solution

_MOST_GROWTH = 1000  # Of rounding errors in moments that are derived from others. Past it, the rows are read.


class PenaltyRows(NamedTuple):
    """Adds Σ weight · value² to RSS, where `maps` lead from the working coefficients to the values."""

    maps: list[Sparse]
    weight: DD  # One for all, or a column.
    error: float = 0  # Of the rows, as a share of each.

    def times(self, coef: Numbers) -> Array:
        """The values, times the roots of their weights."""
        return apply_maps(self.maps, coef).hi * np.sqrt(self.weight.hi)

    def moments(self, basis: Numbers, coef: Numbers) -> Moments:
        """As if they were rows of data, for changes to `coef` along `basis`."""
        block = Block(self.times(basis).T, -self.times(coef).T, None)
        moments = Moments.of(block, Scaling.identity(basis.shape[1], coef.shape[1]))
        return replace(moments, rows=0, weight=0, limits=None)

    def gradient(self, coef: DD) -> tuple[DD, Array]:
        """Their part of `ModelMatrix.gradient`."""
        values = apply_maps(self.maps, coef)
        weighted = values * self.weight
        return -apply_maps(transposed(self.maps), weighted), (values.hi * weighted.hi).sum(axis=0)


class Slopes(NamedTuple):
    """Adds 2hᵀβ to RSS, for one target."""

    user: DD  # h, as (terms, 1)
    error: float  # As a share of each.


@dataclass(frozen=True)
class FeasibleSet:
    """The working coefficients `start + span·u` that satisfy Cβ = d.

    For the user they are `point + null·v`.
    """

    start: DD
    span: DD | None  # N. None is the identity.
    free: Array | None  # The working terms whose coefficients are u, if there are such.
    right_inverse: DD  # (terms, equalities): how the working coefficients follow each entry of d.
    point: Array
    null: Array | None

    @staticmethod
    def of(
        equalities: Equalities, scaling: Scaling, to_user: list[Sparse], within: DD | None = None
    ) -> FeasibleSet:
        """`within` spans the working coefficients to choose from. It must leave the intercept free."""
        rows, values = equalities.rows, equalities.values * scaling.target_scale
        zero = DD.zeros(scaling.terms, values.shape[1])
        image = None if within is None else apply_maps(to_user, within)
        if not len(rows):
            free = np.arange(scaling.terms) if within is None else None
            return FeasibleSet(zero, within, free, zero[:, :0], zero.hi, None if image is None else image.hi)
        # Rank and consistency are judged in the user's terms, where the rounding of C is known.
        if image is None:
            given = eliminate(rows, ROUNDED_INPUT)
        else:
            given = eliminate(matmul(rows, image), ROUNDED_INPUT, abs(rows.hi) @ abs(image.hi))
        if (abs(given.relations @ values) > 4 * ROUNDED_INPUT * (abs(given.relations) @ abs(values))).any():
            raise InfeasibleError
        used = given.independent
        on_working = apply_maps(transposed(to_user), rows[used].T).T
        working = eliminate(on_working if within is None else matmul(on_working, within), EXACT_INPUT)
        if not working.independent.all():
            raise InputError("The constraints on these powers cancel every digit. Shift x to near 0 first.")
        inverse = DD.zeros(scaling.terms, len(rows))
        point, null = matmul(given.inverse, values), given.null
        if within is None or image is None:
            inverse[:, used], span, free = working.inverse, working.null, working.free
        else:
            inverse[:, used], span, free = matmul(within, working.inverse), matmul(within, working.null), None
            point, null = matmul(image, point), matmul(image, null)
        start = matmul(inverse, values - matmul(rows, apply_maps(to_user, scaling.origin)))
        return FeasibleSet(start, span, free, inverse, point.hi, null.hi)

    @property
    def fixed(self) -> Array:
        """Which of the user's coefficients the equalities leave no choice."""
        return np.count_nonzero(np.ones_like(self.point) if self.null is None else self.null, axis=1) == 0

    def near(self, guess: Array | None) -> DD:
        """A member that agrees with a guess on the free terms."""
        if guess is None or self.free is None:
            return self.start
        return DD.of(guess) if self.span is None else self.start + matmul(self.span, guess[self.free])


@dataclass(frozen=True, kw_only=True)
class AugmentedMatrix(ModelMatrix):
    """The data rows stacked on the penalty rows, for changes to `start` along `span`."""

    data: ModelMatrix
    first: Moments  # Of the data rows.
    penalties: tuple[PenaltyRows, ...]
    start: DD
    span: DD | None  # None is the identity.
    slopes: DD | None = None  # h, for the working coefficients.

    @staticmethod
    def of(
        data: ModelMatrix, first: Moments, penalties: tuple[PenaltyRows, ...], start: DD, span: DD | None
    ) -> AugmentedMatrix:
        shared = data.reduce, data.scaling, data.thorough, data.weighted, data.roundings
        return AugmentedMatrix(*shared, data=data, first=first, penalties=penalties, start=start, span=span)

    @property
    def directions(self) -> DD:
        """`span`, written out."""
        return DD.of(np.eye(self.scaling.terms)) if self.span is None else self.span

    def moments(self, basis: DD | None = None, guess: Array | None = None) -> Moments:
        """Their targets are the residuals of `start`."""
        assert basis is not None
        moments = self.data.moments(basis)
        return self._penalised(
            self._exactly_at_start(moments, basis) if self.start.hi.any() else moments, basis
        )

    def gradient(self, coef: DD) -> tuple[DD, Array]:
        return self.with_slopes(
            *self.with_penalties(*self.data.gradient(coef), coef + self.scaling.origin), coef
        )

    def with_slopes(self, gradient: DD, squares: Array, coef: DD) -> tuple[DD, Array]:
        if self.slopes is None:
            return gradient, squares
        return gradient - self.slopes, squares + 2 * abs(np.vecdot(self.slopes.hi.T, coef.hi.T))

    def gradient_change(self, vectors: DD) -> DD:
        return self.with_penalties(self.data.gradient_change(vectors), np.zeros(1), vectors)[0]

    def with_penalties(self, gradient: DD, squares: Array, coef: DD) -> tuple[DD, Array]:
        """The gradient and RSS of the data rows, plus those of the penalty rows at `coef`."""
        for penalty in self.penalties:
            more_gradient, more_squares = penalty.gradient(coef)
            gradient, squares = gradient + more_gradient, squares + more_squares
        return gradient, squares

    @cached_property
    def whole(self) -> Moments:
        """Of all the terms and both kinds of row, at coefficients of 0."""
        moments = self.first.without_guess()
        for penalty in self.penalties:
            moments += penalty.moments(np.eye(self.scaling.terms), self.scaling.origin)
        if not (np.isfinite(moments.gram).all() and np.isfinite(moments.squares).all()):
            raise InputError(
                "The penalty is beyond the range of float64. Lower its strength, or change the units of x."
            )
        return moments

    def factorise(self, noise: Array | None = None) -> CholeskyFactor:
        """`noise` is the rounding of the terms as they came, if they may depend on each other."""
        moments, growth = self._from_first()
        floor = self.noise_floor(self.whole)
        return factorise_span(
            self, self.whole, self.span, moments, growth, floor if noise is None else noise + floor
        )

    def _from_first(self) -> tuple[Moments | None, float]:
        """`moments(span)` without a pass, unless they would cancel too much, and their errors' growth."""
        moments, growth = self.first.about(self.start.hi), 1.0
        before = self.first.rss_error_scale(self.start.hi)
        if self.span is not None:
            moments, norms = moments.transformed(self.span.hi)
            squares = moments.gram.diagonal()
            if (norms**2 > _MOST_GROWTH * squares).any():
                return None, 1.0
            growth = float((norms**2 / np.where(squares, squares, 1)).max(initial=1))
        if (before > _MOST_GROWTH * moments.squares).any():
            moments = self._exactly_at_start(moments, self.span)
        else:
            growth = max(growth, float((before / np.where(before, moments.squares, 1)).max()))
        return self._penalised(moments, self.directions), growth

    def _exactly_at_start(self, moments: Moments, basis: DD | None) -> Moments:
        gradient, squares = self.data.gradient(self.start)
        return replace(
            moments, cross=(gradient if basis is None else matmul(basis.T, gradient)).hi, squares=squares
        )

    def _penalised(self, moments: Moments, basis: Numbers) -> Moments:
        for penalty in self.penalties:
            moments += penalty.moments(basis, self.start + self.scaling.origin)
        if self.slopes is None:
            return moments
        gradient, squares = self.with_slopes(0 * self.slopes, moments.squares, self.start)
        return replace(moments, cross=(moments.cross + matmul(gradient.T, basis).T).hi, squares=squares)

    def full_rank(self, design: Design, start: DD) -> FullRank:
        """Without any redundant directions. It then begins at `start`, which must be 0 on the free terms."""

        def augmented(data: ModelMatrix, first: Moments, noise: Array | None) -> CholeskyFactor:
            same = data is self.data
            return (self if same else self.of(data, first, self.penalties, self.start, self.span)).factorise(
                noise
            )

        ranked = reveal_rank(self.data, self.first, design, augmented)
        if ranked.matrix is self and ranked.full_rank:
            return FullRank(self, ranked, ranked)
        reduced = replace(self, span=self.directions[:, ranked.kept], start=start)
        return FullRank(reduced, reduced.factorise(), ranked)


class FullRank(NamedTuple):
    matrix: AugmentedMatrix
    factor: CholeskyFactor  # Its own.
    ranked: CholeskyFactor  # Of all the directions, with a zero column for each redundant one.


@dataclass(frozen=True)
class AugmentedSolution:
    """A solution, with what an active-set method needs to go on from it."""

    solution: Solution
    matrix: AugmentedMatrix
    factor: CholeskyFactor
    feasible: FeasibleSet
    design: Design

    def multipliers(self) -> tuple[DD, Array]:
        """For one target, the Lagrange multiplier of each equality, and its rounding error.

        It is positive if the fit would gain from a rise in that entry of d.
        """
        matrix, estimate, inverse = self.matrix, self.solution.estimate, self.feasible.right_inverse
        working, whole = estimate.working - matrix.scaling.origin, matrix.whole
        if estimate.refinements or self.factor.precise:
            gradient, error = matrix.gradient(working)[0], 2**10 * FLOOR
        else:
            of_data, error = DD.of(matrix.first.about(working.hi).cross), matrix.product_error
            gradient = matrix.with_slopes(
                *matrix.with_penalties(of_data, np.zeros(1), estimate.working), working
            )[0]
        errors = error * whole.norms * whole.rss_error_scale(working.hi) ** 0.5
        if (noise := data_noise(self.design, matrix, matrix.first)) is not None:
            errors += noise * estimate.squares**0.5
        return matmul(gradient.T, inverse)[0], np.maximum(row_norms(inverse.hi.T * errors), 1e-300)

    def shortening(self) -> Array:
        """The same for −½‖β‖², along moves whose effect on the fit the free terms make up for."""
        estimate, maps = self.solution.estimate, to_user(self.design, self.matrix.scaling)
        slopes = np.arange(len(estimate.coef))[:, None] >= self.matrix.scaling.intercept
        gradient = -apply_maps(transposed(maps), apply_maps(maps, estimate.working) * slopes)
        for _ in range(2):
            gradient += self.matrix.gradient_change(self.factor.solve(gradient))
        return matmul(gradient.T, self.feasible.right_inverse).hi[0]

    def spanned(self, equalities: Array) -> Array:
        """Whether the free terms could make up for a change in each of these entries of d."""
        moves, gram = self.feasible.right_inverse.hi[:, equalities], self.matrix.whole.gram
        images = product(gram, moves)
        shared = row_norms(product(self.factor.orthonormal.hi.T, images).T) ** 2
        return shared > (1 - 1e-11) * np.vecdot(moves.T, images.T)


def solve_augmented(
    data: ModelMatrix,
    first: Moments,
    design: Design,
    penalties: tuple[PenaltyRows, ...],
    feasible: FeasibleSet,
    slopes: Slopes | None = None,
) -> AugmentedSolution:
    """The best fit under these penalties and equalities, given the first pass. Of several, the shortest."""
    scaling = data.scaling
    whole = AugmentedMatrix.of(data, first, penalties, feasible.near(first.guess), feasible.span)
    if slopes:
        whole = replace(whole, slopes=apply_maps(transposed(to_user(design, scaling)), slopes.user))
    matrix, factor, ranked = whole.full_rank(design, feasible.start)
    expand, rank, deficient = (
        partial(apply_maps, to_user(design, scaling)),
        len(ranked.kept),
        not ranked.full_rank,
    )
    estimate = refine(factor, expand, scaling.origin, TO_THE_LIMIT if deficient else None, matrix.start)
    estimate = _with_penalty_errors(with_zeros(estimate, expand), penalties, slopes)
    if penalties:
        _check_resolved(estimate, matrix, deficient and design.independent)
    shrunk = sum(float((rows.times(factor.orthonormal) ** 2).sum()) for rows in penalties)
    effect = Regularisation.of(rank - shrunk, bool(penalties), estimate.coef.shape)
    solution = Solution(scaling, estimate, first.without_guess(), rank, factor.precise, None, effect)
    if deficient:
        solution = _minimum_norm(solution, estimate, ranked, design, feasible)
    final, fixed = solution.estimate, feasible.fixed[:, None]
    solution = solution.with_estimate(
        squares=_data_squares(data, first, final.working)
        if penalties or slopes or deficient
        else final.squares,
        coef=np.where(fixed, feasible.point, final.coef),
        error=np.where(fixed, 0, final.error),
        root=np.where(fixed, 0, final.root),
    )
    return AugmentedSolution(solution, matrix, factor, feasible, design)


def _data_squares(data: ModelMatrix, first: Moments, working: DD) -> Array:
    """RSS without the penalties: from the moments if they do not cancel, and otherwise by a pass."""
    coef = working - data.scaling.origin
    squares, before = first.about(coef.hi).squares, first.rss_error_scale(coef.hi)
    if not data.thorough and (data.product_error * before <= FOR_LARGE.of_squares / 10 * squares).all():
        return squares
    squares = data.gradient(coef)[1]
    return np.where(squares > 2 * FLOOR**2 * first.without_guess().rss_error_scale(coef.hi), squares, 0)


def _with_penalty_errors(
    estimate: RefinedCoefficients, penalties: tuple[PenaltyRows, ...], slopes: Slopes | None
) -> RefinedCoefficients:
    """Allow for the rounding of a penalty that was itself computed, such as a standard deviation."""
    error = estimate.error
    if slopes and slopes.error:
        (sloped,) = slopes.user.hi[:, 0].nonzero()
        effects = product(estimate.root, (estimate.root[sloped] * slopes.user.hi[sloped]).T)
        error = error + slopes.error * row_norms(effects)[:, None] * 2
    for rows in penalties:
        if rows.error:
            sensitivity = product(estimate.root, rows.times(estimate.factor.orthonormal).T)
            error = error + rows.error * abs(sensitivity) @ abs(rows.times(estimate.working))
    return replace(estimate, error=error)


def _check_resolved(estimate: RefinedCoefficients, matrix: AugmentedMatrix, lost_rank: bool) -> None:
    """A penalty on high powers of a large x can outrun even double-double."""
    rounding = FLOOR * matrix.whole.norms @ abs(estimate.working.hi)
    if lost_rank or (rounding > 1e-9 * matrix.first.weight**0.5).any():
        raise InputError(
            "This penalty spans more digits than can be computed. Bring its strength nearer to where it "
            "matters. On high powers of a large x, use Smooth or standardize=True, or shift x to near 0."
        )


def _minimum_norm(
    solution: Solution,
    estimate: RefinedCoefficients,
    ranked: CholeskyFactor,
    design: Design,
    feasible: FeasibleSet,
) -> Solution:
    """Each redundant direction, less its projection on the kept ones, is a null vector to shorten β along."""
    matrix = ranked.matrix
    assert isinstance(matrix, AugmentedMatrix)
    if feasible.free is None:
        raise InputError(
            "The terms differ so much in size that these components cannot be told apart. "
            "Ask for fewer, or pass standardize=True."
        )
    redundant = np.delete(np.arange(len(ranked.r_inv)), ranked.kept)
    null = matrix.directions[:, redundant]
    for _ in range(3):
        null += (correction := ranked.solve(matrix.gradient_change(null)))
    dropped = feasible.free[redundant]
    kept = np.delete(np.arange(len(null)), dropped)
    noise = input_noise(design, matrix.scaling, matrix.first.norms, matrix.first.weight)
    unit_errors = row_norms(apply_maps(to_user(design, matrix.scaling), ranked.orthonormal).hi)
    dependence = Dependence(kept, dropped, -null[kept], noise, unit_errors, matrix.scaling, design)
    basic = (estimate.working - matmul(null, estimate.working[dropped]))[kept]
    error = abs(correction.hi[kept]) + FLOOR * abs(null.hi).max(axis=0)
    solution = minimum_norm(solution, dependence, basic, estimate.working_error()[kept], error)
    assert solution.null_space
    undetermined = solution.null_space.undetermined & ~feasible.fixed
    return replace(solution, null_space=replace(solution.null_space, undetermined=undetermined))
