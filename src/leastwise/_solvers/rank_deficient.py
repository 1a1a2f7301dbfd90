"""Rank-deficient least squares: of the equally good solutions, that of minimum norm in the user's units.

That is the limit of ridge regression as its strength goes to 0, the intercept being free. With A₁ the
independent terms and A₂ = A₁·C the redundant ones, the basic solution b fits A₁ alone, and every solution is

    β₁ = b − C·α,   β₂ = α

(Björck, 1996, chapter 2). C comes from regressing A₂ on A₁, and α from one more small least-squares problem,
which minimises ‖β‖. Only α can be ill-conditioned, and it changes no fitted value, so predictions stay right.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse, apply_maps, matmul, transposed
from .._problem.matrix import ModelMatrix, from_user, input_noise, to_user
from .._problem.moments import Block, Moments, Scaling, written_out
from .cholesky import TO_THE_LIMIT, CholeskyFactor, factorise, refine, with_zeros
from .solution import NullSpace, Solution

_EXACT_SHARE = 2.0**-40  # Of float64's rounding, that is left in double-double.


def solve_wide(matrix: ModelMatrix, design: Design) -> Solution:
    """For more terms than rows. Pivoted QR picks as many terms as there are rows, which span what all do."""
    from scipy.linalg import lapack

    scaling, offset = matrix.scaling, matrix.scaling.intercept
    block = matrix.only_block()
    columns = scaling.apply(written_out(block.columns))
    norms = np.concatenate([[block.rows**0.5] * offset, row_norms(columns)])
    noise = input_noise(design, scaling, norms, block.rows)
    # In units of its noise, a column that is only rounding comes last.
    columns *= ROUNDOFF / np.maximum(noise[offset:, None], 1e-100)
    if offset:
        columns -= columns.mean(axis=1, keepdims=True)
    pivots = lapack.dgeqp3(columns.T, lwork=64 * (len(columns) + 2), overwrite_a=True)[1] - 1
    candidates = np.concatenate([np.arange(offset), offset + pivots[: block.rows - offset]])
    shortlist = matrix.unweighted().select(candidates)
    kept = candidates[factorise(shortlist, shortlist.moments(), noise[candidates]).kept]
    return solve_dependent(matrix, design, kept, noise)


def solve_dependent(
    matrix: ModelMatrix, design: Design, kept: Array, noise: Array, moments: Moments | None = None
) -> Solution:
    """The `kept` terms are independent and span the others, to within their `noise`.

    The `moments` of all the terms spares two passes, if the rows have no weights.
    """
    if not len(kept):
        raise InputError("Every term is zero in every row, so there is nothing to fit.")
    scaling = matrix.scaling
    maps = to_user(design, scaling)

    def with_dropped(coef: DD) -> DD:
        full = DD.zeros(scaling.terms, coef.shape[1])
        full[kept] = coef
        return full

    def expand(coef: DD) -> DD:
        return apply_maps(maps, with_dropped(coef))

    reduced = matrix.select(kept)
    factor = _factorise_independent(reduced, moments and moments.of_terms(kept))
    basic = refine(factor, expand, reduced.scaling.origin, TO_THE_LIMIT)
    estimate = replace(with_zeros(basic, expand), working_root=with_dropped(factor.orthonormal))
    solution = Solution(
        scaling,
        estimate,
        replace(factor.first, limits=moments.limits if moments else None),
        len(kept),
        factor.precise,
    )
    dropped = np.setdiff1d(np.arange(scaling.terms), kept)
    if not len(dropped):
        return solution

    others = matrix.unweighted().select(kept, dropped)
    # Its residuals are only rounding, and their size needs no digits.
    tolerance = TO_THE_LIMIT._replace(of_squares=np.inf)
    others_factor = _factorise_independent(others, moments and moments.between_terms(kept, dropped))
    relation = refine(others_factor, lambda coef: coef, None, tolerance)
    unit_errors = row_norms(expand(DD.of(relation.root)).hi)
    dependence = Dependence(kept, dropped, relation.working, noise, unit_errors, scaling, design)
    solution = minimum_norm(solution, dependence, basic.working, basic.working_error(), relation.error)
    working = solution.estimate.working
    # Where terms are dependent only to within rounding, sharing among them moves the residuals a little.
    drift = np.sqrt(relation.squares) @ abs(working.hi[dropped])
    if (drift > 1e-13 * np.sqrt(basic.squares + 1e-14 * factor.first.squares)).any():
        squares = matrix.gradient(working - scaling.origin)[1]
        return solution.with_estimate(squares=squares)
    return solution


def minimum_norm(
    solution: Solution, dependence: Dependence, basic: DD, basic_error: Array, relation_error: Array
) -> Solution:
    """The shortest solution, from a `basic` one for the kept terms, and the errors of that and of C."""
    probes = dependence.probes()
    undetermined = abs(dependence.in_users_terms(probes).hi).max(axis=1) > 0
    # As many terms as rows span the others exactly, so no part of the relation is to be put down to rounding.
    exact = len(dependence.kept) == solution.totals.rows
    sharing = replace(dependence, noise=dependence.noise * _EXACT_SHARE) if exact else dependence
    working, error = _shortened(sharing, basic, basic_error, relation_error)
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


def _factorise_independent(matrix: ModelMatrix, moments: Moments | None) -> CholeskyFactor:
    factor = factorise(matrix, moments or matrix.moments(), None)
    if not factor.full_rank:
        raise InputError(
            "The weights are spread so widely that the lighter rows vanish beside the heavier ones, "
            "which do not determine the fit alone. Bring them within a factor of 1e40."
        )
    return factor


_PROBES = 4
_MOST_PROBES = 64
_TRIALS = 4
_LARGEST_SANE = 1e10  # A larger α, beside the fit itself, is rounding error.


@dataclass(frozen=True)
class Dependence:
    """The relation A₂ = A₁·C between the `dropped` working terms and the `kept` ones."""

    kept: Array
    dropped: Array
    relation: DD  # C, as (kept, dropped)
    noise: Array  # Of each term, as a norm over the rows.
    unit_errors: (
        Array  # How far each of the user's coefficients moves for a unit change in the fitted values.
    )
    scaling: Scaling
    design: Design

    @property
    def to_user(self) -> list[Sparse]:
        return to_user(self.design, self.scaling)

    def solution(self, basic: DD, alpha: DD) -> DD:
        """All the working coefficients, for a basic solution and an α."""
        full = DD.zeros(len(self.noise), alpha.shape[1])
        full[self.kept], full[self.dropped] = basic - matmul(self.relation, alpha), alpha
        return full

    def null_vectors(self, alpha: Array) -> DD:
        """Working coefficients that change no fitted value, one for each column of α."""
        return self.solution(DD.zeros(len(self.kept), 1), DD.of(alpha))

    def in_users_terms(self, null: DD) -> DD:
        """Null vectors for the user's coefficients, with exact zeros for the terms not involved."""
        vectors = apply_maps(self.to_user, null)
        rounding = np.outer(self.unit_errors, np.sqrt(self.noise**2 @ null.hi**2))
        vectors[abs(vectors.hi) <= rounding] = 0.0
        return vectors

    def probes(self) -> DD:
        """Random null vectors. A few stand for all: whatever any null vector moves, they move."""
        # Tests on a formula's terms need them to span the null space, as with a few empty cells they do.
        spanning = not self.design.plain and _PROBES < len(self.dropped) <= _MOST_PROBES
        shape = len(self.dropped), len(self.dropped) if spanning else _PROBES
        return self.null_vectors(np.random.default_rng(0).standard_normal(shape))

    def shortest(self, basic: DD) -> DD:
        """The α of minimum norm, by projecting on the null space or its complement, whichever is less."""
        penalised = slice(self.scaling.intercept, None)
        nothing = DD.zeros(len(self.dropped), basic.shape[1])
        start = apply_maps(self.to_user, self.solution(basic, nothing))
        if len(self.dropped) <= max(len(self.kept), 32):
            null = self.in_users_terms(self.null_vectors(np.eye(len(self.dropped))))
            return -_least_squares(null[penalised], start[penalised])
        span = DD.zeros(len(self.noise), len(self.kept))
        span[self.kept], span[self.dropped] = np.eye(len(self.kept)), self.relation.T
        back = from_user(self.design, self.scaling)
        span = apply_maps(transposed(back), span)[penalised, penalised]
        start[penalised] = matmul(span, _least_squares(span, start[penalised]))
        return apply_maps(back, start)[self.dropped]


def _shortened(
    dependence: Dependence, basic: DD, basic_error: Array, relation_error: Array
) -> tuple[DD, Array]:
    """The working coefficients of minimum norm, and the error of the user's.

    The error is found by solving again with both inputs perturbed by their own errors.
    """
    alpha = dependence.shortest(basic)
    sane = abs(alpha.hi).max(axis=0) <= _LARGEST_SANE * abs(basic.hi).max(axis=0)
    alpha[:, ~sane] = 0.0
    working = dependence.solution(basic, alpha)

    normal = np.random.default_rng(0).normal
    perturbed = replace(dependence, relation=dependence.relation + normal(0, relation_error))
    repeat = np.arange(len(sane)).repeat(_TRIALS)
    trials = basic[:, repeat] + normal(0, basic_error[:, repeat])
    again = perturbed.solution(trials, perturbed.shortest(trials))
    # Sharing cancels digits in the kept terms, and would do so alike in both solutions.
    cancelled = abs(basic.hi) + abs(dependence.relation.hi) @ abs(alpha.hi)
    again[dependence.kept] += normal(0, FLOOR * cancelled[:, repeat])
    moves = apply_maps(dependence.to_user, again - working[:, repeat])
    error = 10 * abs(moves.hi).reshape(-1, len(sane), _TRIALS).max(axis=2)
    return working, np.where(sane, error, np.inf)


def _least_squares(columns: DD, targets: DD) -> DD:
    """Argmin ‖columns·x − targets‖ in double-double, by the same solver."""
    solution = DD.zeros(columns.shape[1], targets.shape[1])
    if not columns.shape[1]:
        return solution
    block = Block(columns.T, targets.T, None)
    matrix, moments = ModelMatrix.of_block(
        block, intercept=False, thorough=False, computed=False
    ).first_pass()
    factor = factorise(matrix, moments, None)
    kept = factor.kept
    if len(kept) < len(solution):
        solution[kept] = _least_squares(columns[:, kept], targets)
        return solution
    working = refine(factor, lambda coef: coef, tolerance=TO_THE_LIMIT).working
    scale = matrix.scaling.scale
    return working * scale[kept, None] / scale[len(kept) :]
