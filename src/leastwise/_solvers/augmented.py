"""Least squares with penalties and linear equalities, by the same factor and refinement as without.

A penalty is more rows. Equalities leave the coefficients `start + span · u`, and u is solved for.

The coefficients that satisfy some linear equalities.

The best fit under given penalty rows and equalities.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import product, row_norms
from .._kernels.double_double import DD, FLOOR, Numbers, concatenate
from .._kernels.float64 import Array
from .._kernels.precise import EXACT_INPUT, ROUNDED_INPUT, Sparse, apply_maps, eliminate, matmul, transposed
from .._problem.checks import matched
from .._problem.matrix import Problem
from .._problem.moments import Block, Scaling, State
from .._problem.penalties import Ridge
from .cholesky import (
    FOR_LARGE,
    TO_THE_LIMIT,
    Factorisation,
    Refined,
    factorise_span,
    noise_floor,
    refine,
    with_zeros,
)
from .rank_deficient import Dependence, shared
from .solution import Control, Solution, Terms, rounding_noise, to_user

_MOST_GROWTH = 1000  # Past this, sums that cancel are taken again from the rows.


class PenaltyRows(NamedTuple):
    """Adds Σ weight · value² to Σ w r², where `maps` lead from the working coefficients to the values."""

    maps: list[Sparse]
    weight: DD  # One for all, or a column.
    error: float = 0  # Of the rows, as a share of each.

    def of(self, coef: Numbers) -> Array:
        """The values, times the roots of their weights."""
        return apply_maps(self.maps, coef).hi * np.sqrt(self.weight.hi)

    def state(self, basis: Numbers, coef: Numbers) -> State:
        """As if they were rows of data, for changes to `coef` along `basis`."""
        block = Block(self.of(basis).T, -self.of(coef).T, None)
        terms, count = basis.shape[1], basis.shape[1] + coef.shape[1]
        state = State.of(block, Scaling(False, terms, np.zeros(count), np.ones(count)))
        return replace(state, rows=0, weight=0, limits=None)

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        values = apply_maps(self.maps, coef)
        weighted = values * self.weight
        return -apply_maps(transposed(self.maps), weighted), (values.hi * weighted.hi).sum(axis=0)


def ridge_matrix(ridge: Ridge, design: Design) -> Sparse:
    if ridge.matrix is None:
        free = design.intercept and not ridge.shrink_intercept
        return Sparse.diagonal(np.arange(len(design.names)) >= free)
    matrix = matched("The ridge matrix", ridge.matrix, design.names)
    return Sparse.of(matrix) if matrix.ndim == 2 else Sparse.diagonal(matrix)


@dataclass(frozen=True, kw_only=True)
class Objective(Problem):
    """A problem whose passes count the penalties too, and whose states are taken at `start`."""

    rows: Problem  # Without the penalties.
    first: State  # Of `rows`.
    penalties: tuple[PenaltyRows, ...]
    start: DD
    span: DD | None  # None is the identity.

    @staticmethod
    def of(
        rows: Problem, first: State, penalties: tuple[PenaltyRows, ...], start: DD, span: DD | None
    ) -> Objective:
        return Objective(**vars(rows), rows=rows, first=first, penalties=penalties, start=start, span=span)

    @property
    def directions(self) -> DD:
        return DD.of(np.eye(self.scaling.terms)) if self.span is None else self.span

    def state(self, basis: DD | None = None, guess: Array | None = None) -> State:
        assert basis is not None
        state = self.rows.state(basis)
        return self._penalised(self._exactly_at_start(state, basis) if self.start.hi.any() else state, basis)

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        return self.with_penalties(*self.rows.residuals(coef), coef + self.scaling.origin)

    def with_penalties(self, gradient: DD, squares: Array, coef: DD) -> tuple[DD, Array]:
        for penalty in self.penalties:
            pull, more = penalty.residuals(coef)
            gradient, squares = gradient + pull, squares + more
        return gradient, squares

    def gradient_of_shifts(self, vectors: DD) -> DD:
        return self.with_penalties(self.rows.gradient_of_shifts(vectors), np.zeros(1), vectors)[0]

    @cached_property
    def whole(self) -> State:
        """Of all the terms, penalties included, at coefficients of 0."""
        state = self.first.without_guess()
        for penalty in self.penalties:
            state += penalty.state(np.eye(self.scaling.terms), self.scaling.origin)
        if not (np.isfinite(state.gram).all() and np.isfinite(state.squares).all()):
            raise InputError(
                "The penalty is beyond the range of float64. Lower its strength, or change the units of x."
            )
        return state

    def factorise(self, rounding: Array | float) -> Factorisation:
        """`rounding` is the noise of the terms as they came."""
        state, growth = self._from_first()
        noise = rounding + noise_floor(self, self.whole)
        return factorise_span(self, self.whole, self.span, state, growth, noise)

    def _from_first(self) -> tuple[State | None, float]:
        """The state without a pass, unless that would cancel too much, and how far its errors grew."""
        state, growth = self.first.about(self.start.hi), 1.0
        before = self.first.uncancelled(self.start.hi)
        if self.span is not None:
            state, norms = state.combined(self.span.hi)
            squares = state.gram.diagonal()
            if (norms**2 > _MOST_GROWTH * squares).any():
                return None, 1.0
            growth = float((norms**2 / np.where(squares, squares, 1)).max(initial=1))
        if (before > _MOST_GROWTH * state.squares).any():
            state = self._exactly_at_start(state, self.span)
        else:
            growth = max(growth, float((before / np.where(before, state.squares, 1)).max()))
        return self._penalised(state, self.directions), growth

    def _exactly_at_start(self, state: State, basis: DD | None) -> State:
        gradient, squares = self.rows.residuals(self.start)
        return replace(
            state, cross=(gradient if basis is None else matmul(basis.T, gradient)).hi, squares=squares
        )

    def _penalised(self, state: State, basis: Numbers) -> State:
        for penalty in self.penalties:
            state += penalty.state(basis, self.start + self.scaling.origin)
        return state

    def leverage(self, factor: Factorisation) -> float:
        """The penalties' share of the trace of the hat matrix."""
        return sum(float((rows.of(factor.orthonormal) ** 2).sum()) for rows in self.penalties)


class Equalities(NamedTuple):
    """rows · coef = values, for the user's coefficients and the user's units of y."""

    rows: DD
    values: Array  # (equalities, targets)

    def __and__(self, other: tuple[Numbers, Array]) -> Equalities:
        return Equalities(DD.of(concatenate([self.rows, other[0]])), np.vstack([self.values, other[1]]))

    def fixing(self, terms: Array, values: Array) -> Equalities:
        """With these coefficients held at these values too."""
        rows = np.equal.outer(terms, np.arange(self.rows.shape[1])).astype(float)
        return self & (rows, values[:, None].repeat(self.values.shape[1], axis=1))


class Contradiction(InputError):
    def __init__(self, advice: str = "Drop or change one of them.") -> None:
        super().__init__(f"The constraints contradict each other: no coefficients satisfy them all. {advice}")


@dataclass(frozen=True)
class Affine:
    """The working coefficients `start + span · u`, which are the user's `point + freedom · v`."""

    start: DD
    span: DD | None  # None is the identity.
    free: Array | None  # The working terms whose coefficients are u, if there are such.
    steer: DD  # How the working coefficients follow each equality's value.
    point: Array
    freedom: Array | None

    @property
    def fixed(self) -> Array:
        """Which of the user's coefficients the equalities leave no choice."""
        freedom = np.ones_like(self.point) if self.freedom is None else self.freedom
        return np.count_nonzero(freedom, axis=1) == 0

    @staticmethod
    def of(
        equalities: Equalities, scaling: Scaling, to_user: list[Sparse], within: DD | None = None
    ) -> Affine:
        """`within` spans the working coefficients to choose from. It must leave the intercept free."""
        rows, values = equalities.rows, equalities.values * scaling.target_scale
        nothing = DD.zeros(scaling.terms, values.shape[1])
        image = None if within is None else apply_maps(to_user, within)
        if not len(rows):
            free = np.arange(scaling.terms) if within is None else None
            return Affine(
                nothing, within, free, nothing[:, :0], nothing.hi, None if image is None else image.hi
            )

        # Rank and consistency are judged in the user's terms, where the rounding of `rows` is known.
        if image is None:
            given = eliminate(rows, ROUNDED_INPUT)
        else:
            given = eliminate(matmul(rows, image), ROUNDED_INPUT, abs(rows.hi) @ abs(image.hi))
        if (abs(given.relations @ values) > 4 * ROUNDED_INPUT * (abs(given.relations) @ abs(values))).any():
            raise Contradiction
        used = given.independent
        pulled = apply_maps(transposed(to_user), rows[used].T).T
        working = eliminate(pulled if within is None else matmul(pulled, within), EXACT_INPUT)
        if not working.independent.all():
            raise InputError("The constraints on these powers cancel every digit. Shift x to near 0 first.")

        steer = DD.zeros(scaling.terms, len(rows))
        point, freedom = matmul(given.inverse, values), given.null
        if within is None or image is None:
            steer[:, used], span, free = working.inverse, working.null, working.free
        else:
            steer[:, used], span, free = matmul(within, working.inverse), matmul(within, working.null), None
            point, freedom = matmul(image, point), matmul(image, freedom)
        start = matmul(steer, values - matmul(rows, apply_maps(to_user, scaling.origin)))
        return Affine(start, span, free, steer, point.hi, freedom.hi)

    def near(self, guess: Array | None) -> DD:
        """A start as close to a guess as the equalities allow."""
        if guess is None or self.free is None:
            return self.start
        return DD.of(guess) if self.span is None else self.start + matmul(self.span, guess[self.free])


@dataclass(frozen=True)
class Restricted:
    solution: Solution
    objective: Objective
    factor: Factorisation
    affine: Affine
    to_user: list[Sparse]
    rounding: Array | float  # The noise of the terms.

    def pulls(self) -> Array:
        """For one target, how much it would gain from a rise in each equality's value.

        Where the objective gains nothing that rounding does not hide, a shorter `coef` is the gain.
        """
        objective, estimate, steer = self.objective, self.solution.estimate, self.affine.steer
        working, whole = estimate.working - objective.scaling.origin, objective.whole
        if estimate.refinements or self.factor.precise:
            gradient, error = objective.residuals(working)[0], 2**10 * FLOOR
        else:
            of_rows, error = DD.of(objective.first.about(working.hi).cross), objective.product_error
            gradient = objective.with_penalties(of_rows, np.zeros(1), estimate.working)[0]
        blur = (
            error * whole.norms * whole.uncancelled(working.hi) ** 0.5 + self.rounding * estimate.squares**0.5
        )
        pulls = matmul(steer.T, gradient).hi[:, 0] / np.maximum(row_norms(steer.hi.T * blur), 1e-300)
        if (abs(pulls) > 1).all():
            return pulls
        shortening = matmul(steer.T, self._shortening()).hi[:, 0]
        return np.where(abs(pulls) > 1, pulls, shortening / max(abs(shortening).max(), 1e-300))

    def _shortening(self) -> DD:
        """The downhill gradient of ‖coef‖², along moves that the free terms make up for."""
        estimate, maps = self.solution.estimate, self.to_user
        counted = np.arange(len(estimate.coef))[:, None] >= self.objective.scaling.intercept
        gradient = -apply_maps(transposed(maps), apply_maps(maps, estimate.working) * counted)
        orthonormal = self.factor.orthonormal
        for _ in range(2):
            gradient += self.objective.gradient_of_shifts(
                matmul(orthonormal, matmul(orthonormal.T, gradient))
            )
        return gradient


class Independent(NamedTuple):
    """An objective without its redundant directions."""

    objective: Objective
    factor: Factorisation
    judge: Objective  # The one that found them,
    judged: Factorisation  # and its factor, with a zero column for each.


def independent(objective: Objective, terms: Terms, start: DD) -> Independent:
    """`start` satisfies the equalities, and is 0 on the free terms."""
    judge, factor = objective, objective.factorise(data_noise(terms, objective.rows, objective.first))
    if len(factor.kept) == len(factor.step):
        return Independent(objective, factor, judge, factor)
    if objective.weighted:
        # Which terms depend on which is a matter of the rows alone, however unequal their weights.
        plain = objective.rows.unweighted()
        judge = Objective.of(plain, plain.state(), objective.penalties, objective.start, objective.span)
        factor = judge.factorise(data_noise(terms, plain, judge.first))
    objective = replace(objective, span=objective.directions[:, factor.kept], start=start)
    return Independent(objective, objective.factorise(0), judge, factor)


def solve_restricted(
    problem: Problem, first: State, terms: Terms, penalties: tuple[PenaltyRows, ...], affine: Affine
) -> Restricted:
    scaling, maps = problem.scaling, to_user(terms, problem.scaling)
    whole = Objective.of(problem, first, penalties, affine.near(first.guess), affine.span)
    objective, factor, judge, judged = independent(whole, terms, affine.start)
    kept = judged.kept
    dropped = np.delete(np.arange(len(judged.step)), kept)
    expand = partial(apply_maps, maps)
    tolerance = TO_THE_LIMIT if len(dropped) else None
    estimate = with_zeros(
        refine(objective, factor, expand, scaling.origin, tolerance, objective.start), expand
    )
    estimate = _with_penalty_errors(estimate, objective)
    if penalties:
        _check_resolved(estimate, objective, len(dropped), terms)
    control = Control.of(len(kept) - objective.leverage(factor), bool(penalties), estimate.coef.shape)
    solution = Solution(scaling, estimate, first.without_guess(), len(kept), factor.precise, None, control)
    if len(dropped):
        solution = _shortest(solution, estimate, judge, judged, terms, affine, dropped)
    final, fixed = solution.estimate, affine.fixed[:, None]
    if penalties or len(dropped):
        final = replace(final, squares=residual_squares(problem, first, final.working))
    coef, error = np.where(fixed, affine.point, final.coef), np.where(fixed, 0, final.error)
    final = replace(final, coef=coef, error=error, root=np.where(fixed, 0, final.root))
    return Restricted(
        replace(solution, estimate=final), objective, factor, affine, maps, data_noise(terms, problem, first)
    )


def data_noise(terms: Terms, problem: Problem, first: State) -> Array | float:
    return 0 if terms.independent else rounding_noise(terms, problem.scaling, first.norms, first.weight)


def residual_squares(problem: Problem, first: State, working: DD) -> Array:
    """Σ w r², from the state if that does not cancel."""
    coef = working - problem.scaling.origin
    squares, before = first.about(coef.hi).squares, first.uncancelled(coef.hi)
    if not problem.small and (problem.product_error * before <= FOR_LARGE.of_squares / 10 * squares).all():
        return squares
    squares = problem.residuals(coef)[1]
    return np.where(squares > 2 * FLOOR**2 * first.without_guess().uncancelled(coef.hi), squares, 0)


def _with_penalty_errors(estimate: Refined, objective: Objective) -> Refined:
    """Allow for the rounding of a penalty that was itself computed, such as a standard deviation."""
    error, factor = estimate.error, estimate.factor
    for rows in objective.penalties:
        if rows.error:
            response = product(estimate.root, rows.of(factor.orthonormal).T)
            error = error + rows.error * abs(response) @ abs(rows.of(estimate.working))
    return replace(estimate, error=error)


def _check_resolved(estimate: Refined, objective: Objective, dropped: int, terms: Terms) -> None:
    """A penalty on high powers of a large x can outrun even double-double."""
    blur = FLOOR * objective.whole.norms @ abs(estimate.working.hi)
    if (dropped and terms.independent) or (blur > 1e-9 * objective.first.weight**0.5).any():
        raise InputError(
            "This penalty spans more digits than can be computed. Bring its strength nearer to where it "
            "matters. On high powers of a large x, use Smooth or standardize=True, or shift x to near 0."
        )


def _shortest(
    solution: Solution,
    estimate: Refined,
    judge: Objective,
    factor: Factorisation,
    terms: Terms,
    affine: Affine,
    dropped: Array,
) -> Solution:
    """Take from each dropped direction what the kept ones explain, and shorten along what is left."""
    assert affine.free is not None, "principal components are independent"
    null, orthonormal = judge.directions[:, dropped], factor.orthonormal
    for _ in range(3):
        correction = matmul(orthonormal, matmul(orthonormal.T, judge.gradient_of_shifts(null)))
        null += correction
    dropped = affine.free[dropped]
    kept = np.delete(np.arange(len(null)), dropped)
    noise = rounding_noise(terms, judge.scaling, judge.first.norms, judge.first.weight)
    spread = row_norms(apply_maps(to_user(terms, judge.scaling), orthonormal).hi)
    dependence = Dependence(kept, dropped, -null[kept], noise, spread, judge.scaling, terms)
    basic = (estimate.working - matmul(null, estimate.working[dropped]))[kept]
    error = abs(correction.hi[kept]) + FLOOR * abs(null.hi).max(axis=0)
    solution = shared(solution, dependence, basic, estimate.working_error()[kept], error)
    assert solution.null_space
    undetermined = solution.null_space.undetermined & ~affine.fixed
    return replace(solution, null_space=replace(solution.null_space, undetermined=undetermined))
