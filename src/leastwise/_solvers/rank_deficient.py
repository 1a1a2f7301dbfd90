"""Fits in which some terms depend on others: solve with the independent ones, then share with the rest.

Of all the solutions when terms are dependent, the shortest in the user's units.

That is the limit of ridge regression as its strength goes to 0, the intercept being free. With the
redundant terms written as kept · C, any coefficients α for them fit equally well once C·α is taken
from the others. Only α is solved for, so predictions stay right even where α is ill-conditioned.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._kernels.precise import Sparse, apply_maps, matmul, transposed
from .._problem.matrix import Problem
from .._problem.moments import Block, Scaling, State
from .cholesky import TO_THE_LIMIT, Factorisation, factorise, refine, with_zeros
from .solution import NullSpace, Solution, Terms, from_user, rounding_noise, to_user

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


_PROBES = 4
_TRIALS = 4
_LARGEST_SANE = 1e10  # A larger α, beside the fit itself, is rounding error.


@dataclass(frozen=True)
class Dependence:
    """How the `dropped` working terms follow from the `kept` ones."""

    kept: Array
    dropped: Array
    relation: DD  # C, as (kept, dropped)
    noise: Array  # Of each term, as a norm over the rows.
    spread: Array  # How far each of the user's coefficients moves for a unit change in the fitted values.
    scaling: Scaling
    terms: Terms

    @property
    def to_user(self) -> list[Sparse]:
        return to_user(self.terms, self.scaling)

    def solution(self, basic: DD, alpha: DD) -> DD:
        """All the working coefficients, given those of the kept terms alone and α."""
        full = DD.zeros(len(self.noise), alpha.shape[1])
        full[self.kept], full[self.dropped] = basic - matmul(self.relation, alpha), alpha
        return full

    def null_vectors(self, alpha: Array) -> DD:
        """Working coefficients that change no fitted value."""
        return self.solution(DD.zeros(len(self.kept), 1), DD.of(alpha))

    def in_users_terms(self, null: DD) -> DD:
        """Null vectors for the user's coefficients, with exact zeros for the terms not involved."""
        vectors = apply_maps(self.to_user, null)
        blur = np.outer(self.spread, np.sqrt(self.noise**2 @ null.hi**2))
        vectors[abs(vectors.hi) <= blur] = 0.0
        return vectors

    def probes(self) -> DD:
        """Random null vectors. A few stand for all: whatever any null vector moves, they move."""
        return self.null_vectors(np.random.default_rng(0).standard_normal((len(self.dropped), _PROBES)))

    def shortest(self, basic: DD) -> DD:
        """α, by projecting on the null space or on its complement, whichever is smaller."""
        penalised = slice(self.scaling.intercept, None)
        nothing = DD.zeros(len(self.dropped), basic.shape[1])
        start = apply_maps(self.to_user, self.solution(basic, nothing))
        if len(self.dropped) <= max(len(self.kept), 32):
            null = self.in_users_terms(self.null_vectors(np.eye(len(self.dropped))))
            return -_least_squares(null[penalised], start[penalised])
        span = DD.zeros(len(self.noise), len(self.kept))
        span[self.kept], span[self.dropped] = np.eye(len(self.kept)), self.relation.T
        back = from_user(self.terms, self.scaling)
        span = apply_maps(transposed(back), span)[penalised, penalised]
        start[penalised] = matmul(span, _least_squares(span, start[penalised]))
        return apply_maps(back, start)[self.dropped]


def shortest_solution(
    dependence: Dependence, basic: DD, basic_error: Array, relation_error: Array
) -> tuple[DD, Array]:
    """All the working coefficients, and the error of the user's, given those of the kept terms alone.

    The error is found by solving again with both inputs jolted by their own errors.
    """
    alpha = dependence.shortest(basic)
    sane = abs(alpha.hi).max(axis=0) <= _LARGEST_SANE * abs(basic.hi).max(axis=0)
    alpha[:, ~sane] = 0.0
    working = dependence.solution(basic, alpha)

    jolt = np.random.default_rng(0).normal
    jolted = replace(dependence, relation=dependence.relation + jolt(0, relation_error))
    repeat = np.arange(len(sane)).repeat(_TRIALS)
    trials = basic[:, repeat] + jolt(0, basic_error[:, repeat])
    again = jolted.solution(trials, jolted.shortest(trials))
    # Sharing cancels digits in the kept terms, and would do so alike in both solutions.
    cancelled = abs(basic.hi) + abs(dependence.relation.hi) @ abs(alpha.hi)
    again[dependence.kept] += jolt(0, FLOOR * cancelled[:, repeat])
    moves = apply_maps(dependence.to_user, again - working[:, repeat])
    error = 10 * abs(moves.hi).reshape(-1, len(sane), _TRIALS).max(axis=2)
    return working, np.where(sane, error, np.inf)


def _least_squares(matrix: DD, targets: DD) -> DD:
    """Argmin ‖matrix · x − targets‖ in double-double, by the same solver."""
    solution = DD.zeros(matrix.shape[1], targets.shape[1])
    if not matrix.shape[1]:
        return solution
    block = Block(matrix.T, targets.T, None)
    problem, state = Problem.of_block(block, intercept=False, small=False, computed=False).first_pass()
    factor = factorise(problem, state, None)
    kept = factor.kept
    if len(kept) < len(solution):
        solution[kept] = _least_squares(matrix[:, kept], targets)
        return solution
    working = refine(problem, factor, lambda coef: coef, tolerance=TO_THE_LIMIT).working
    scale = problem.scaling.scale
    return working * scale[kept, None] / scale[len(kept) :]
