"""Double-double operations for kernels, on scalars or lanes (Dekker 1971; Ogita, Rump and Oishi 2005).

A number is a pair (hi, lo) whose exact sum has about 32 digits.
"""

from typing import Any

from .jit import helper
from .simd import fma

Pair = tuple[Any, Any]


@helper
def two_sum(a: Any, b: Any) -> Pair:
    """a + b, exactly."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@helper
def normalised(a: Pair) -> Pair:
    """The same number, with `hi` its nearest float64."""
    return two_sum(a[0], a[1])


@helper
def times(a: Pair, b: Pair) -> Pair:
    """a · b, not normalised."""
    hi = a[0] * b[0]
    return hi, fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], -hi)))


@helper
def plus(a: Pair, b: Pair) -> Pair:
    """a + b, not normalised. The error is about 1e-32 of the larger one, not of the sum."""
    hi, lo = two_sum(a[0], b[0])
    return hi, a[1] + (lo + b[1])


@helper
def over(a: Pair, b: Pair) -> Pair:
    """a / b for scalars, not normalised."""
    quotient = a[0] / b[0]
    left_hi, left_lo = plus(a, times(b, (-quotient, 0.0)))
    return quotient, (left_hi + left_lo) / b[0]
