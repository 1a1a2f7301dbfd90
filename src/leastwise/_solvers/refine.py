"""Solving with a factor, estimating the error in the user's terms, and refining until it is small."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._numerics.dense import row_norms, times_transposed
from .._numerics.double_double import DD, FLOOR
from .._numerics.jit import FLOAT, INTEGER, OUT, ROUNDOFF, STRIDED, VECTOR, Array, kernel
from .._numerics.precise import matmul
from .factor import Factorisation
from .problem import Problem

NEGLIGIBLE = 1e-26  # Beside the data, a coefficient this small is a zero that rounding has blurred.

MOST_REFINEMENTS = 8


class Tolerance(NamedTuple):
    """A coefficient may be off by a share of its size, or else of its standard error."""

    of_size: float
    of_stderr: float
    of_squares: float  # The relative error allowed in the residual sum of squares.


TO_THE_LIMIT = Tolerance(2.0**-60, 0.0, 1e-14)
FOR_LARGE = Tolerance(1e-12, 1e-9, 1e-7)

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
    # Working coefficients of orthonormal columns: the root before it is mapped to the user's.
    axes: DD | None


@dataclass(frozen=True)
class Refined(Estimate):
    factor: Factorisation
    slack: Array  # (3, targets): the errors of the last pass, which `_responses` turn into `error`.

    def working_error(self) -> Array:
        """A bound on the error of `working`."""
        return _responses(self.factor, lambda coef: coef)[1] @ self.slack


def refine(
    problem: Problem,
    factor: Factorisation,
    expand: Expand,
    origin: Array | None = None,
    tolerance: Tolerance | None = None,
    start: DD | None = None,
) -> Refined:
    """Correct the coefficients by the gradient at them, until the error allows. No term may be redundant.

    `origin` is added to the coefficients: it gives the targets their shift back. `start` is where the
    factor's state was taken, if not at its guess.
    """
    first, state, step = factor.first, factor.state, factor.step
    tolerance = tolerance or (TO_THE_LIMIT if problem.small else FOR_LARGE)
    root, responses = _responses(factor, expand)
    gradient, squares = state.cross, state.squares
    working = start if state.guess is None else DD.of(state.guess)
    slack, left = np.empty((3, len(squares))), np.empty((1, len(squares)))
    for refinements in range(MOST_REFINEMENTS + 1):
        explained = step.T @ gradient
        change = step @ explained
        working = factor.lift(change) if working is None else working + factor.lift(change)
        precise = refinements > 0
        if precise or tolerance.of_stderr:
            shifted = working if origin is None else working + origin
            coef = expand(shifted).hi
            blur = problem.blur(first, precise or factor.precise)
            so_far = coef, responses, working.hi, first.squares, first.rows
            last_pass = change, state.norms, explained, squares, precise
            errors = blur, problem.relative_blur(first, True), factor.error
            if (
                _judge(*so_far, *last_pass, *errors, *tolerance, slack, left)
                or refinements == MOST_REFINEMENTS
            ):
                break
        exact, squares = problem.residuals(working)
        gradient = (exact if factor.basis is None else matmul(factor.basis.T, exact)).hi
    return Refined(
        shifted, coef, responses @ slack, root, left[0], refinements, factor.orthonormal, factor, slack
    )


def with_zeros(estimate: Refined, expand: Expand) -> Refined:
    """Report as 0 what is 0 to within an error far below anything that float64 data could show."""
    zero = abs(estimate.coef) <= estimate.error
    if not zero.any():
        return estimate
    natural_size = row_norms(expand(DD.of(np.eye(len(estimate.working)))).hi)[:, None]
    zero &= estimate.error <= NEGLIGIBLE * natural_size
    return replace(
        estimate, coef=np.where(zero, 0.0, estimate.coef), error=np.where(zero, 0.0, estimate.error)
    )


def _responses(factor: Factorisation, expand: Expand) -> tuple[Array, Array]:
    """The root of the covariance, and how each coefficient answers to three kinds of error of unit size.

    They are errors in the preconditioned gradient, in the gradient before preconditioning, and in the
    residuals. The roundings of different sums are taken as independent.
    """
    orthonormal = factor.orthonormal
    root = expand(orthonormal).hi
    gradient = raw_gradient = row_norms(times_transposed(root, factor.state.norms[:, None] * factor.step))
    if factor.basis is not None:
        raw_gradient = row_norms(times_transposed(root, factor.first.norms[:, None] * orthonormal.hi))
    return root, np.array([gradient, raw_gradient, row_norms(root)]).T


@kernel(
    *(STRIDED, STRIDED, STRIDED, VECTOR, INTEGER),
    *(STRIDED, VECTOR, STRIDED, VECTOR, INTEGER),
    *(VECTOR, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, OUT, OUT),
)
def _judge(
    coef: Array,
    responses: Array,
    working: Array,
    target_squares: Array,
    rows: int,
    change: Array,
    norms: Array,
    explained: Array,
    squares_before: Array,
    precise: int,
    blur: Array,
    gradient_blur: float,
    product_error: float,
    of_size: float,
    of_stderr: float,
    of_squares: float,
    slack: Array,
    squares_left: Array,
) -> bool:
    """Whether to stop after the last `change`. Fills `slack` and `squares_left`."""
    settled = True
    for target in range(coef.shape[1]):
        before = left = squares_before[target]
        blurred, moved = (FLOOR if precise else 2 * ROUNDOFF) ** 2 * target_squares[target], 0.0
        for j in range(len(working)):
            blurred += (blur[j] * working[j, target]) ** 2
        for j in range(len(change)):
            moved += (norms[j] * change[j, target]) ** 2
            left -= explained[j, target] ** 2
        left = max(left, 0.0)
        slack[0, target] = product_error * math.sqrt(moved if precise else moved + before)
        slack[1, target] = gradient_blur * math.sqrt(left)
        slack[2, target] = math.sqrt(blurred)
        for j in range(len(coef)):
            error = responses[j, 0] * slack[0, target]
            rest = responses[j, 1] * slack[1, target] + responses[j, 2] * slack[2, target]
            allowed = max(
                of_size * abs(coef[j, target]), of_stderr * responses[j, 2] * math.sqrt(left / rows)
            )
            # In double-double the rest is a floor, which no further pass would lower.
            settled &= error <= max(allowed, rest) if precise else error + rest <= allowed
        # A near-perfect fit cancels the sum of squares, and a perfect one leaves only rounding.
        error, allowed = (
            2 * product_error * (moved + before),
            max(of_squares, 4 * product_error) * (left + 1e-300),
        )
        settled &= (
            error <= max(allowed, blurred)
            if precise
            else error + 2 * math.sqrt(blurred * left) + blurred <= allowed
        )
        squares_left[0, target] = left if left > 2 * blurred else 0.0
    return settled
