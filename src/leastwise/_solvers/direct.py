"""The direct solver: one pass and a Cholesky factor, then as many more passes as accuracy needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from .._errors import InputError
from .._numerics.double_double import DD
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.precise import Sparse
from .._numerics.state import Scaling, State
from .factor import Factor, factorise
from .problem import Problem
from .redundancy import Dependence, apply_maps, shortest_solution, shortlist
from .refine import FLOOR, Estimate, Expand, refine, row_norms

# A term is redundant if it is within this many roundings of a combination of the others.
_NOISE_MARGIN = 4


class Terms(Protocol):
    """What the solver must know of the design."""

    def noise(self, means: Array) -> Array: ...
    def to_user(self) -> list[Sparse]: ...
    def from_user(self) -> list[Sparse]: ...


@dataclass(frozen=True)
class NullSpace:
    """What the data leave open."""

    undetermined: Array  # Which of the user's coefficients.
    probes: Array  # Working coefficients that change no fitted value.
    noise: Array  # Of one value of each working term.


@dataclass(frozen=True)
class Solution:
    """Targets are in working units here, as `scaling` gives them."""

    scaling: Scaling
    estimate: Estimate
    totals: State  # Of the intercept, if there is one, and the targets.
    rank: int
    passes: int
    null_space: NullSpace | None = None


def solve(problem: Problem, terms: Terms, wide: bool) -> Solution:
    """Minimise Σ w r². A `wide` problem has more terms than rows, all in one block."""
    if wide:
        problem = problem.rescaled()
        count = problem.scaling.terms
        rows = problem.reduce(lambda block: block.rows, False)
        noise = _noise(terms, problem.scaling, np.ones(count), rows)
        candidates = problem.reduce(partial(shortlist, scaling=problem.scaling, noise=noise), True)
        return _solve_dependent(problem, terms, candidates, noise)
    problem, state = problem.first_pass()
    scaling = problem.scaling
    noise = _noise(terms, scaling, np.sqrt(state.gram.diagonal() / state.weight), state.weight)
    factor = factorise(problem, state, noise)
    if len(factor.kept) < scaling.terms:
        return _solve_dependent(
            problem, terms, np.arange(scaling.terms), noise * (state.rows / state.weight) ** 0.5
        )
    expand = partial(apply_maps, [scaling.undo, *terms.to_user()])
    estimate = refine(problem, factor, expand, _origin(scaling))
    return Solution(scaling, _with_zeros(estimate, expand, factor.kept), state, scaling.terms, factor.passes)


def _solve_dependent(problem: Problem, terms: Terms, candidates: Array, noise: Array) -> Solution:
    scaling = problem.scaling
    # Which terms depend on which is a matter of the rows alone, however unequal their weights.
    plain = problem.unweighted()
    state = plain.select(candidates).state()
    noise[candidates] = np.maximum(
        noise[candidates], _NOISE_MARGIN * ROUNDOFF * np.sqrt(state.gram.diagonal())
    )
    kept = candidates[factorise(plain.select(candidates), state, noise[candidates]).kept]
    dropped = np.setdiff1d(np.arange(scaling.terms), kept)
    if not len(kept):
        raise InputError("Every term is zero in every row, so there is nothing to fit.")
    to_user = [scaling.undo, *terms.to_user()]

    def expand(coef: DD) -> DD:
        full = DD.of(np.zeros((scaling.terms, coef.shape[1])))
        full[kept] = coef
        return apply_maps(to_user, full)

    fitted = problem.select(kept)
    factor = _factorise_independent(fitted)
    estimate = refine(fitted, factor, expand, _origin(scaling))
    solution = Solution(scaling, estimate, factor.first, len(kept), factor.passes)
    if not len(dropped):
        return replace(solution, estimate=_with_zeros(estimate, expand, kept))

    others = plain.select(kept, dropped)
    others_factor = _factorise_independent(others)
    weights = refine(others, others_factor, lambda coef: coef)
    spread = row_norms(expand(DD.of(weights.root)).hi)
    from_user = [*terms.from_user(), scaling.redo]
    dependence = Dependence(
        kept, dropped, weights.working, noise, spread, scaling.intercept, to_user, from_user
    )
    probes = dependence.probes()
    undetermined = dependence.in_users_terms(probes).hi.any(axis=1)

    basic = refine(fitted, factor, lambda coef: coef, _origin(scaling))
    working, error = shortest_solution(dependence, replace(basic, working=estimate.working), weights.error)
    coef = apply_maps(to_user, working).hi
    error = np.where(undetermined[:, None], error, estimate.error + abs(coef - estimate.coef))
    estimate = replace(estimate, working=working, coef=coef, error=error)
    null_space = NullSpace(undetermined, probes.hi, noise / state.rows**0.5)
    return replace(solution, estimate=_with_zeros(estimate, expand, kept), null_space=null_space)


def _factorise_independent(problem: Problem) -> Factor:
    state = problem.state()
    factor = factorise(problem, state, 2**10 * FLOOR * np.sqrt(state.gram.diagonal()))
    if len(factor.kept) < problem.scaling.terms:
        raise InputError(
            "The weights are spread so widely that the lighter rows vanish beside the heavier ones, "
            "which do not determine the fit alone. Bring them within a factor of 1e40."
        )
    return factor


def _noise(terms: Terms, scaling: Scaling, sizes: Array, weight: float) -> Array:
    """How far rounding may have moved each working term, as a norm over the rows."""
    columns = slice(scaling.intercept, scaling.terms)
    noise = ROUNDOFF * sizes
    noise[columns] = np.hypot(noise[columns], terms.noise(scaling.shift[columns]) * scaling.scale[columns])
    return noise * (_NOISE_MARGIN * weight**0.5)


def _origin(scaling: Scaling) -> Array:
    return scaling.shift[scaling.terms :] * scaling.scale[scaling.terms :]


def _with_zeros(estimate: Estimate, expand: Expand, kept: Array) -> Estimate:
    """Report as 0 what is 0 to within an error far below anything float64 data could show."""
    zero = abs(estimate.coef) <= estimate.error
    if not zero.any():
        return estimate
    natural_size = row_norms(expand(DD.of(np.eye(len(kept)))).hi)[:, None]
    zero &= (estimate.error <= 1e-20 * natural_size) | (estimate.error == 0)
    return replace(
        estimate, coef=np.where(zero, 0.0, estimate.coef), error=np.where(zero, 0.0, estimate.error)
    )
