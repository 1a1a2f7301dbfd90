"""Solving with a factor, estimating the error in the user's terms, and refining until it is small."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._numerics.dense import row_norms, times_transposed
from .._numerics.double_double import DD, FLOOR
from .._numerics.jit import FLOAT, INTEGER, OUT, STRIDED, VECTOR, Array, kernel
from .._numerics.precise import matmul
from .factor import Factor
from .problem import Problem

_MOST_REFINEMENTS = 8
# For small and large problems: the error allowed in a coefficient, as a share of its size or of its
# standard error, and the relative error allowed in the residual sum of squares.
_TOLERANCES = {True: (2.0**-60, 0.0, 1e-14), False: (1e-12, 1e-9, 1e-7)}

# From coefficients of the working terms to those that matter to the user. Linear.
Expand = Callable[[DD], DD]


@dataclass(frozen=True)
class Estimate:
    working: DD  # (working terms, targets)
    coef: Array  # (user's terms, targets)
    error: Array  # A bound on the error of `coef`, before its last rounding.
    root: Array  # root · rootᵀ is the covariance of `coef` for unit noise.
    squares: Array  # Σ w r² for each target.
    refinements: int
    factor: Factor
    slack: Array  # (3, targets): the errors of the last pass, which `_responses` turn into `error`.

    def working_error(self) -> Array:
        """A bound on the error of `working`."""
        return _responses(self.factor, lambda coef: coef)[1] @ self.slack


def refine(problem: Problem, factor: Factor, expand: Expand, origin: Array | None = None) -> Estimate:
    """Iterative refinement, with residuals and gradients in double-double. No term may be redundant.

    `origin` is added to the first coefficient: it gives the targets their shift back.
    """
    first, state, step = factor.first, factor.state, factor.step
    root, responses = _responses(factor, expand)
    gradient, squares = state.cross, state.squares
    slack, offset = np.empty((4, len(squares))), np.zeros(gradient.shape)
    if origin is not None:
        offset[0] = origin
    working = DD.zeros(*gradient.shape)
    for refinements in range(_MOST_REFINEMENTS + 1):
        explained = step.T @ gradient
        change = step @ explained
        working = working + factor.lift(change) if refinements else factor.lift(change)
        if refinements or not problem.small:
            shifted = working + offset
            coef = expand(shifted).hi
            sums = np.array([first.squares, squares])
            settled = _judge(
                *(coef, responses, working.hi, first.norms, change, state.norms, explained, sums),
                *(refinements, first.rows, problem.product_error, *_TOLERANCES[problem.small], slack),
            )
            if settled or refinements == _MOST_REFINEMENTS:
                break
        exact_gradient, squares = problem.residuals(working)
        gradient = (exact_gradient if factor.basis is None else matmul(factor.basis.T, exact_gradient)).hi
    return Estimate(shifted, coef, responses @ slack[:3], root, slack[3], refinements, factor, slack[:3])


def with_zeros(estimate: Estimate, expand: Expand) -> Estimate:
    """Report as 0 what is 0 to within an error far below anything that float64 data could show."""
    zero = abs(estimate.coef) <= estimate.error
    if not zero.any():
        return estimate
    natural_size = row_norms(expand(DD.of(np.eye(len(estimate.factor.step)))).hi)[:, None]
    zero &= estimate.error <= 1e-20 * natural_size
    return replace(
        estimate, coef=np.where(zero, 0.0, estimate.coef), error=np.where(zero, 0.0, estimate.error)
    )


def _responses(factor: Factor, expand: Expand) -> tuple[Array, Array]:
    """The root of the covariance, and how each coefficient answers to three kinds of error of unit size.

    They are errors in the preconditioned gradient, in the gradient before preconditioning, and in the
    residuals. The roundings of different sums are taken as independent.
    """
    orthonormal = factor.lift(factor.step)
    root = expand(orthonormal).hi
    gradient = raw_gradient = row_norms(times_transposed(root, factor.state.norms[:, None] * factor.step))
    if factor.basis is not None:
        raw_gradient = row_norms(times_transposed(root, factor.first.norms[:, None] * orthonormal.hi))
    return root, np.array([gradient, raw_gradient, row_norms(root)]).T


@kernel(*[STRIDED] * 3, VECTOR, STRIDED, VECTOR, STRIDED, STRIDED, INTEGER, INTEGER, *[FLOAT] * 4, OUT)
def _judge(
    coef: Array,
    responses: Array,
    working: Array,
    working_norms: Array,
    change: Array,
    change_norms: Array,
    explained: Array,
    sums: Array,
    refinements: int,
    rows: int,
    product_error: float,
    of_size: float,
    of_stderr: float,
    of_squares: float,
    slack: Array,
) -> bool:
    """Whether to stop. Fills `slack` with the three errors and then the residual sum of squares.

    `sums` holds the squares of the targets, and of the residuals before the last `change`.
    """
    settled = True
    for target in range(coef.shape[1]):
        size, before, left, moved = sums[0, target], sums[1, target], sums[1, target], 0.0
        for j in range(len(working)):
            size += (working_norms[j] * working[j, target]) ** 2
            moved += (change_norms[j] * change[j, target]) ** 2
            left -= explained[j, target] ** 2
        left = max(left, 0.0)
        # Another pass shrinks the first error. The others are the floor of double-double.
        slack[0, target] = product_error * math.sqrt(moved if refinements else moved + before)
        slack[1, target] = FLOOR * math.sqrt(left)
        slack[2, target] = FLOOR * math.sqrt(size)
        for j in range(len(coef)):
            floor = responses[j, 1] * slack[1, target] + responses[j, 2] * slack[2, target]
            stderr = responses[j, 2] * math.sqrt(left / rows)
            allowed = max(floor, max(of_size * abs(coef[j, target]), of_stderr * stderr))
            settled &= responses[j, 0] * slack[0, target] <= allowed
        # A near-perfect fit cancels the sum of squares, and a perfect one leaves only rounding.
        squares_floor = slack[2, target] ** 2
        settled &= 2 * product_error * (moved + before) <= max(
            max(of_squares, 4 * product_error) * left, squares_floor
        )
        slack[3, target] = left if left > 2 * squares_floor else 0.0
    return settled
