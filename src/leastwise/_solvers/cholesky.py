"""Least squares by a preconditioned Cholesky factor and iterative refinement, and the error behind `digits`.

Factor. With G = AᵀWA = RᵀR, the coefficients are β = R⁻¹R⁻ᵀAᵀWY. Forming G squares the condition number, so
one factor resolves only about seven orders of magnitude. Where that is too few, R⁻¹ becomes a preconditioner
B, the rows are read again to get the moments of A·B, and those are factored, as in shifted CholeskyQR
(Fukaya and others, 2020). In the end M = B·R⁻¹ makes √W·A·M orthonormal, so (AᵀWA)⁻¹ = M·Mᵀ.

Refinement. Each further pass forms r = Y − Aβ and g = AᵀWr in double-double, and adds Δ = M·Mᵀg to β. These
are the corrected seminormal equations (Björck, 1987). The factor's error then only scales the last Δ.

Error. Let E map working coefficients to the user's, and S = E·M, so that S·Sᵀ is their covariance for unit
noise. To first order, the last step errs by S·Mᵀδg + S·(√W·A·M)ᵀ√W·δr, from three causes:

1. The moments of the columns bⱼ of A·B, each off by up to ε_G·‖bᵢ‖·‖bⱼ‖. For a step that is Δ in those
   columns, entry i of their gradient is off by ‖bᵢ‖·e₁, where e₁ = ε_G·√(Σⱼ ‖bⱼ‖²Δⱼ² + ‖r‖²). The ‖r‖² is
   there only if the gradient itself was summed in float64, as in the first pass.
2. The columns aⱼ themselves, each off by a share ε_A. Entry i of g is off by ‖aᵢ‖·e₂, where e₂ = ε_A·‖r‖.
3. The residuals, which are off by a length e₃ = √(ε²‖y‖² + Σⱼ ‖δaⱼ‖²βⱼ²), for the precision ε of the pass.

Different sums are taken to round independently, so the entries of one cause add in squares. Coefficient k
is then off by about

    ‖(S·R⁻ᵀ·diag ‖bᵢ‖)ₖ‖·e₁  +  ‖(S·Mᵀ·diag ‖aᵢ‖)ₖ‖·e₂  +  ‖Sₖ‖·e₃,

where (…)ₖ is row k. Refinement stops once this meets the tolerance, and `digits` is −log₁₀ of its largest
share of a coefficient. It is an estimate, not a proof: ε_G, ε_A and δaⱼ come from `ModelMatrix`, with
empirical constants, and the tests check it against exact arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import orthonormalise, row_norms, times_transposed
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.jit import FLOAT, INTEGER, OUT, STRIDED, VECTOR, kernel
from .._kernels.precise import matmul
from .._problem.matrix import ModelMatrix, input_noise
from .._problem.moments import Moments
from .solution import Coefficients, flushed_to_zero

_MOST_PASSES = 10
MOST_REFINEMENTS = 8
# Standard errors lose as many digits as the worst variance inflation factor has. More calls for a pass.
_MOST_INFLATION_IF_THOROUGH, _MOST_INFLATION = 16, 1e7
_RESOLUTION = 64  # Empirical. A pivot under so many times the error of the moments may be only rounding.
NEGLIGIBLE = 1e-26  # Beside the data, a coefficient this small is a zero that rounding has disturbed.


@dataclass(frozen=True)
class CholeskyFactor:
    """(AᵀWA)⁻¹ as an operator. A·B·R⁻¹ has orthonormal columns, but for zeros where a term is redundant."""

    matrix: ModelMatrix  # A
    first: Moments  # Of A, without a guess.
    preconditioner: DD | None  # B. None is the identity.
    moments: Moments  # Of A·B.
    r_inv: Array  # R⁻¹, upper triangular.
    error: float  # ε_G of `moments`.
    precise: bool  # Whether `moments` came from terms in double-double.

    @property
    def kept(self) -> Array:
        """The places of the terms that are independent of those before them."""
        return self.r_inv.diagonal().nonzero()[0]

    @property
    def full_rank(self) -> bool:
        return bool(self.r_inv.diagonal().all())

    @cached_property
    def orthonormal(self) -> DD:
        """M = B·R⁻¹: the coefficients that make orthonormal columns of A."""
        return self.lift(self.r_inv)

    def lift(self, coef: Array) -> DD:
        """B·coef: from coefficients of A·B to coefficients of A."""
        return DD.of(coef) if self.preconditioner is None else matmul(self.preconditioner, coef)

    def precondition(self, gradient: DD) -> Array:
        """Bᵀ·gradient, which is then safe to round."""
        return (gradient if self.preconditioner is None else matmul(self.preconditioner.T, gradient)).hi

    def solve(self, gradient: DD) -> DD:
        """(AᵀWA)⁻¹·gradient, among the kept terms."""
        return matmul(self.orthonormal, matmul(self.orthonormal.T, gradient))


def factorise(matrix: ModelMatrix, moments: Moments, noise: Array | None) -> CholeskyFactor:
    """Given the first pass. A term is redundant if it lies within the `noise` of the span of those before it.

    None is for terms that are known to be independent, which have no noise but that of double-double.
    """
    first = moments.without_guess()
    return factorise_span(
        matrix, first, None, moments, 1.0, matrix.noise_floor(first) if noise is None else noise
    )


def factorise_span(
    matrix: ModelMatrix, first: Moments, span: DD | None, moments: Moments | None, growth: float, noise: Array
) -> CholeskyFactor:
    """Likewise for A·span.

    Its `moments`, if at hand, came from `first`, and their errors grew by `growth`.
    """
    noise = noise if span is None else row_norms(span.hi.T * noise)
    preconditioner, within_span, noises = span, None, noise[None]
    error = growth * (matrix.product_error + matrix.relative_column_error(first, False))
    allowed = (_MOST_INFLATION_IF_THOROUGH if matrix.thorough else _MOST_INFLATION) * matrix.product_error
    for _ in range(_MOST_PASSES):
        precise = moments is None
        if moments is None:
            moments, error = matrix.moments(preconditioner), matrix.product_error
        r_inv, inflation = orthonormalise(moments.gram, noises, _RESOLUTION * error)
        factor = CholeskyFactor(matrix, first, preconditioner, moments, r_inv, error, precise)
        if inflation * error <= allowed:
            return factor
        if within_span is None and not matrix.thorough:
            r_inv = _where_needed(r_inv, moments.norms)
        preconditioner, moments = factor.lift(r_inv), None
        # The noise of the terms follows them into the new columns.
        if span is None:
            within_span = preconditioner
        else:
            within_span = DD.of(r_inv) if within_span is None else matmul(within_span, r_inv)
        noises = noise[:, None] * within_span.hi
    raise InputError("The terms are too close to dependent to be told apart. Use fewer terms.")


def _where_needed(r_inv: Array, norms: Array) -> Array:
    """Terms that stand well clear of the earlier ones are only scaled, which makes the next pass cheaper."""
    sizes = row_norms(r_inv.T * norms)
    return np.where((sizes > 0) & (sizes < 4), np.diag(1 / np.where(norms, norms, 1)), r_inv)


Factorise = Callable[[ModelMatrix, Moments, Array | None], CholeskyFactor]


def reveal_rank(
    matrix: ModelMatrix, moments: Moments, design: Design, by: Factorise = factorise
) -> CholeskyFactor:
    """A factor whose `kept` terms are those that the data tell apart.

    Which terms depend on which is a matter of the rows alone, however unequal their weights. So if a weighted
    matrix seems to lack rank, the factor is that of the matrix without its weights.
    """
    factor = by(matrix, moments, data_noise(design, matrix, moments))
    if factor.full_rank or not matrix.weighted:
        return factor
    matrix = matrix.unweighted()
    return by(matrix, moments := matrix.moments(), data_noise(design, matrix, moments))


def data_noise(design: Design, matrix: ModelMatrix, moments: Moments) -> Array | None:
    """The `noise` to factorise with."""
    return None if design.independent else input_noise(design, matrix.scaling, moments.norms, moments.weight)


class Tolerance(NamedTuple):
    """A coefficient may be off by a share of its size, or else of its standard error."""

    of_size: float
    of_stderr: float
    of_squares: float  # The relative error allowed in the residual sum of squares.


TO_THE_LIMIT = Tolerance(2.0**-60, 0.0, 1e-14)
FOR_LARGE = Tolerance(1e-12, 1e-9, 1e-7)

Expand = Callable[[DD], DD]  # E: from working coefficients to those that the tolerance is for.


@dataclass(frozen=True)
class RefinedCoefficients(Coefficients):
    factor: CholeskyFactor
    causes: Array  # e₁, e₂ and e₃ of the last pass, as (3, targets).

    def working_error(self) -> Array:
        """A cautious estimate of the error of `working`."""
        return _sensitivities(self.factor, lambda coef: coef)[1] @ self.causes


def refine(
    factor: CholeskyFactor,
    expand: Expand,
    origin: Array | None = None,
    tolerance: Tolerance | None = None,
    start: DD | None = None,
) -> RefinedCoefficients:
    """Solve with a factor of full rank, and correct the answer until its error meets the tolerance.

    `origin` is added to the coefficients: it gives the targets their shift back. `start` is where the
    factor's moments were taken, if not at their guess.
    """
    matrix, first, moments, r_inv = factor.matrix, factor.first, factor.moments, factor.r_inv
    tolerance = tolerance or (TO_THE_LIMIT if matrix.thorough else FOR_LARGE)
    root, sensitivities = _sensitivities(factor, expand)
    gradient, squares = moments.cross, moments.squares
    working = start if moments.guess is None else DD.of(moments.guess)
    causes, rss = np.empty((3, len(squares))), np.empty((1, len(squares)))
    for refinements in range(MOST_REFINEMENTS + 1):
        effects = r_inv.T @ gradient
        step = r_inv @ effects
        working = factor.lift(step) if working is None else working + factor.lift(step)
        precise = refinements > 0
        if precise or tolerance.of_stderr:  # A pass in float64 can never reach the limit.
            unshifted = working if origin is None else working + origin
            coef = expand(unshifted).hi
            column_errors = matrix.column_errors(first, precise or factor.precise)
            so_far = coef, sensitivities, working.hi, first.squares, first.rows
            last_pass = step, moments.norms, effects, squares, precise
            rounding = column_errors, matrix.relative_column_error(first, True), factor.error
            if (
                _converged(*so_far, *last_pass, *rounding, *tolerance, causes, rss)
                or refinements == MOST_REFINEMENTS
            ):
                break
        exact, squares = matrix.gradient(working)
        gradient = factor.precondition(exact)
    error = sensitivities @ causes
    return RefinedCoefficients(
        unshifted, coef, error, root, rss[0], refinements, factor.orthonormal, factor, causes
    )


def with_zeros(estimate: RefinedCoefficients, expand: Expand) -> RefinedCoefficients:
    """With exact zeros where the error is `NEGLIGIBLE` beside the size that a coefficient naturally has."""
    if not (abs(estimate.coef) <= estimate.error).any():
        return estimate
    natural_size = row_norms(expand(DD.of(np.eye(len(estimate.working)))).hi)[:, None]
    coef, error = flushed_to_zero(estimate.coef, estimate.error, NEGLIGIBLE * natural_size)
    return replace(estimate, coef=coef, error=error)


def _sensitivities(factor: CholeskyFactor, expand: Expand) -> tuple[Array, Array]:
    """S, and what multiplies e₁, e₂ and e₃ in the error of each coefficient, as (coefficients, 3)."""
    orthonormal = factor.orthonormal
    root = expand(orthonormal).hi
    to_moments = to_columns = row_norms(times_transposed(root, factor.moments.norms[:, None] * factor.r_inv))
    if factor.preconditioner is not None:
        to_columns = row_norms(times_transposed(root, factor.first.norms[:, None] * orthonormal.hi))
    return root, np.array([to_moments, to_columns, row_norms(root)]).T


@kernel(
    *(STRIDED, STRIDED, STRIDED, VECTOR, INTEGER),
    *(STRIDED, VECTOR, STRIDED, VECTOR, INTEGER),
    *(VECTOR, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, OUT, OUT),
)
def _converged(
    coef: Array,  # Eβ
    sensitivities: Array,
    working: Array,  # β
    target_squares: Array,  # ‖y‖²
    rows: int,
    step: Array,  # Δ
    norms: Array,  # ‖bⱼ‖
    effects: Array,  # R⁻ᵀBᵀg, whose squares are what the step takes off RSS.
    rss_before: Array,
    precise: int,  # Whether g was summed in double-double.
    column_errors: Array,  # ‖δaⱼ‖
    relative_column_error: float,  # ε_A
    product_error: float,  # ε_G
    of_size: float,
    of_stderr: float,
    of_squares: float,
    causes: Array,
    rss_after: Array,
) -> bool:
    """Whether every coefficient and RSS meets the tolerance. It fills `causes` and `rss_after`."""
    converged = True
    for target in range(coef.shape[1]):
        before = rss = rss_before[target]
        rounding, moved = (FLOOR if precise else 2 * ROUNDOFF) ** 2 * target_squares[target], 0.0
        for j in range(len(working)):
            rounding += (column_errors[j] * working[j, target]) ** 2
        for j in range(len(step)):
            moved += (norms[j] * step[j, target]) ** 2
            rss -= effects[j, target] ** 2
        rss = max(rss, 0.0)
        causes[0, target] = product_error * math.sqrt(moved if precise else moved + before)
        causes[1, target] = relative_column_error * math.sqrt(rss)
        causes[2, target] = math.sqrt(rounding)
        for j in range(len(coef)):
            error = sensitivities[j, 0] * causes[0, target]
            rest = sensitivities[j, 1] * causes[1, target] + sensitivities[j, 2] * causes[2, target]
            stderr = sensitivities[j, 2] * math.sqrt(rss / rows)
            allowed = max(of_size * abs(coef[j, target]), of_stderr * stderr)
            # In double-double the rest is a floor, which no further pass would lower.
            converged &= error <= max(allowed, rest) if precise else error + rest <= allowed
        # RSS is a difference, which a near-perfect fit cancels. A perfect one leaves only e₃².
        error = 2 * product_error * (moved + before)
        allowed = max(of_squares, 4 * product_error) * (rss + 1e-300)
        if precise:
            converged &= error <= max(allowed, rounding)
        else:
            converged &= error + 2 * math.sqrt(rounding * rss) + rounding <= allowed
        rss_after[0, target] = rss if rss > 2 * rounding else 0.0
    return converged
