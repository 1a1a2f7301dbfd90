"""Of all the solutions when terms are dependent, the shortest in the user's units.

That is the limit of ridge regression as its strength goes to 0, the intercept being free. With the
redundant terms written as kept · C, any coefficients α for them fit equally well once C·α is taken
from the others. Only α is solved for, so predictions stay right even where α is ill-conditioned.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.block import Block
from .._numerics.double_double import DD, FLOOR
from .._numerics.jit import Array
from .._numerics.maps import Sparse, apply_maps, transposed
from .._numerics.precise import matmul
from .._numerics.scaling import Scaling
from .factor import factorise
from .problem import Problem
from .refine import TO_THE_LIMIT, refine
from .solution import Terms, from_user, to_user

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
