"""Making the terms orthonormal, from cross-products alone, and finding those that add nothing.

Cross-products square the condition number, so one factorisation resolves only about seven orders of
magnitude. Where that is too few, the factor so far becomes a preconditioner and the rows are read
again, as in shifted CholeskyQR (Fukaya and others, 2020).

Solving with a factor, estimating the error in the user's terms, and refining until it is small.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._kernels.dense import orthonormalise, row_norms, times_transposed
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.jit import FLOAT, INTEGER, OUT, STRIDED, VECTOR, kernel
from .._kernels.precise import matmul
from .._problem.matrix import Problem
from .._problem.moments import State

_MOST_PASSES = 10
# Standard errors lose the logarithm of this many digits, so it is what calls for another pass.
_MOST_INFLATION_IF_SMALL, _MOST_INFLATION = 16, 1e7


@dataclass(frozen=True)
class Factorisation:
    """A · basis · step has orthonormal columns, but for zeros where a term is redundant."""

    first: State  # Of the terms A, without a guess.
    basis: DD | None  # None is the identity.
    state: State  # Of A · basis.
    step: Array  # Upper triangular.
    error: float  # Of `state`, relative to the norms of its columns.
    precise: bool  # Whether `state` came from terms in double-double.

    @property
    def kept(self) -> Array:
        return self.step.diagonal().nonzero()[0]

    @cached_property
    def orthonormal(self) -> DD:
        """basis · step"""
        return self.lift(self.step)

    def lift(self, coef: Array) -> DD:
        """From coefficients of A · basis to coefficients of A."""
        return DD.of(coef) if self.basis is None else matmul(self.basis, coef)


def factorise(problem: Problem, state: State, noise: Array | None) -> Factorisation:
    """A term is redundant if what the earlier ones leave of it is within the `noise` of those involved.

    Terms that are known to be independent have no noise but that of double-double.
    """
    first = state.without_guess()
    return factorise_span(
        problem, first, None, state, 1.0, noise_floor(problem, first) if noise is None else noise
    )


def factorise_span(
    problem: Problem, first: State, span: DD | None, state: State | None, growth: float, noise: Array
) -> Factorisation:
    """Likewise for A · span. Its `state`, if at hand, came from `first`, and its errors grew by `growth`."""
    noise = noise if span is None else row_norms(span.hi.T * noise)
    basis, steps, noises = span, None, noise[None]
    error = growth * (problem.product_error + problem.relative_blur(first, False))
    for _ in range(_MOST_PASSES):
        precise = state is None
        if state is None:
            state, error = problem.state(basis), problem.product_error
        step, inflation = orthonormalise(state.gram, noises, 64 * error)
        factor = Factorisation(first, basis, state, step, error, precise)
        if (
            inflation * error
            <= (_MOST_INFLATION_IF_SMALL if problem.small else _MOST_INFLATION) * problem.product_error
        ):
            return factor
        if steps is None and not problem.small:
            step = _where_needed(step, state.norms)
        basis, state = factor.lift(step), None
        steps = basis if span is None else DD.of(step) if steps is None else matmul(steps, step)
        noises = noise[:, None] * steps.hi
    raise InputError("The terms are too close to dependent to be told apart. Use fewer terms.")


def _where_needed(step: Array, norms: Array) -> Array:
    """Terms that stand well clear of the earlier ones stay as they are, which makes the pass cheaper."""
    sizes = row_norms(step.T * norms)
    return np.where((sizes > 0) & (sizes < 4), np.diag(1 / np.where(norms, norms, 1)), step)


def noise_floor(problem: Problem, first: State) -> Array:
    """The noise of double-double."""
    return 2**10 * problem.blur(first, True)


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
