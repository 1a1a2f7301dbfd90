"""The best fit under given penalty rows and equalities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._numerics.dense import product, row_norms
from .._numerics.double_double import DD, FLOOR
from .._numerics.jit import Array
from .._numerics.maps import Sparse, apply_maps, transposed
from .._numerics.precise import matmul
from .._numerics.state import State
from .affine import Affine
from .factor import Factorisation
from .objective import Objective, PenaltyRows
from .problem import Problem
from .redundancy import shared
from .refine import FOR_LARGE, TO_THE_LIMIT, Refined, refine, with_zeros
from .shortest import Dependence
from .solution import Control, Solution, Terms, rounding_noise, to_user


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
