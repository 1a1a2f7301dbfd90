"""Fits in which some terms depend on others: solve with the independent ones, then share with the rest."""

from dataclasses import replace

import numpy as np

from .._errors import InputError
from .._numerics.dense import row_norms
from .._numerics.double_double import DD
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.maps import apply_maps
from .._numerics.state import State
from .factor import Factorisation, factorise
from .problem import Problem
from .refine import TO_THE_LIMIT, refine, with_zeros
from .shortest import Dependence, shortest_solution
from .solution import NullSpace, Solution, Terms, rounding_noise, to_user

_EXACT_SHARE = 2.0**-40  # Of float64's rounding, that is left in double-double.


def solve_wide(problem: Problem, terms: Terms) -> Solution:
    """More terms than rows. Pivoted QR picks as many terms as there are rows, which span what all do."""
    from scipy.linalg import lapack

    scaling, offset = problem.scaling, problem.scaling.intercept
    block = problem.only_block()
    columns = scaling.apply(written_out(block.columns))
    norms = np.concatenate([[block.rows**0.5] * offset, row_norms(columns)])
    noise = rounding_noise(terms, scaling, norms, block.rows)
    # In units of its noise, a column that is only rounding comes last.
    columns *= ROUNDOFF / np.maximum(noise[offset:, None], 1e-100)
    if offset:
        columns -= columns.mean(axis=1, keepdims=True)
    pivots = lapack.dgeqp3(columns.T, lwork=64 * (len(columns) + 2), overwrite_a=True)[1] - 1
    candidates = np.concatenate([np.arange(offset), offset + pivots[: block.rows - offset]])
    shortlist = problem.unweighted().select(candidates)
    kept = candidates[factorise(shortlist, shortlist.state(), noise[candidates]).kept]
    return solve_dependent(problem, terms, kept, noise)


def solve_dependent(
    problem: Problem, terms: Terms, kept: Array, noise: Array, state: State | None = None
) -> Solution:
    """The `kept` terms are independent and span the others, to within their `noise`.

    The `state` of all the terms spares two passes, if the rows have no weights.
    """
    if not len(kept):
        raise InputError("Every term is zero in every row, so there is nothing to fit.")
    scaling = problem.scaling
    maps = to_user(terms, scaling)

    def with_dropped(coef: DD) -> DD:
        full = DD.zeros(scaling.terms, coef.shape[1])
        full[kept] = coef
        return full

    def expand(coef: DD) -> DD:
        return apply_maps(maps, with_dropped(coef))

    reduced = problem.select(kept)
    factor = _factorise_independent(reduced, state and state.of_terms(kept))
    basic = refine(reduced, factor, expand, reduced.scaling.origin, TO_THE_LIMIT)
    estimate = replace(with_zeros(basic, expand), axes=with_dropped(factor.orthonormal))
    solution = Solution(
        scaling,
        estimate,
        replace(factor.first, limits=state.limits if state else None),
        len(kept),
        factor.precise,
    )
    dropped = np.setdiff1d(np.arange(scaling.terms), kept)
    if not len(dropped):
        return solution

    others = problem.unweighted().select(kept, dropped)
    # Its residuals are only rounding, and their size needs no digits.
    tolerance = TO_THE_LIMIT._replace(of_squares=np.inf)
    others_factor = _factorise_independent(others, state and state.among_terms(kept, dropped))
    relation = refine(others, others_factor, lambda coef: coef, None, tolerance)
    spread = row_norms(expand(DD.of(relation.root)).hi)
    dependence = Dependence(kept, dropped, relation.working, noise, spread, scaling, terms)
    solution = shared(solution, dependence, basic.working, basic.working_error(), relation.error)
    working = solution.estimate.working
    # Where terms are dependent only to within rounding, sharing among them moves the residuals a little.
    drift = np.sqrt(relation.squares) @ abs(working.hi[dropped])
    if (drift > 1e-13 * np.sqrt(basic.squares + 1e-14 * factor.first.squares)).any():
        squares = problem.residuals(working - scaling.origin)[1]
        return replace(solution, estimate=replace(solution.estimate, squares=squares))
    return solution


def shared(
    solution: Solution, dependence: Dependence, basic: DD, basic_error: Array, relation_error: Array
) -> Solution:
    """The shortest solution, from one in which the kept terms have the coefficients `basic`."""
    probes = dependence.probes()
    undetermined = abs(dependence.in_users_terms(probes).hi).max(axis=1) > 0
    # As many terms as rows span the others exactly, so no part of the relation is to be put down to rounding.
    exact = len(dependence.kept) == solution.totals.rows
    sharing = replace(dependence, noise=dependence.noise * _EXACT_SHARE) if exact else dependence
    working, error = shortest_solution(sharing, basic, basic_error, relation_error)
    coef = apply_maps(dependence.to_user, working).hi
    unshared = solution.estimate
    # Sharing cannot move a coefficient that the data determine, so any move is error, or an exact 0 lost.
    coef[~undetermined[:, None] & (unshared.coef == 0)] = 0
    error = np.where(undetermined[:, None], error, unshared.error + abs(coef - unshared.coef))
    null_space = NullSpace(
        undetermined, dependence.kept, probes.hi, dependence.noise / solution.totals.rows**0.5
    )
    estimate = replace(unshared, working=working, coef=coef, error=error)
    return replace(solution, estimate=estimate, null_space=null_space)


def _factorise_independent(problem: Problem, state: State | None) -> Factorisation:
    factor = factorise(problem, state or problem.state(), None)
    if len(factor.kept) < problem.scaling.terms:
        raise InputError(
            "The weights are spread so widely that the lighter rows vanish beside the heavier ones, "
            "which do not determine the fit alone. Bring them within a factor of 1e40."
        )
    return factor
