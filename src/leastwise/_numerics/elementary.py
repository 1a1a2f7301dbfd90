"""The functions that bases are made of. Each answers in the precision of its argument."""

import math
from fractions import Fraction
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from . import device_kernels
from .device import device_of, looked_up
from .double_double import DD, Numbers
from .error_free import normalised, plus, times
from .jit import FLOAT, OUT, STRIDED, VECTOR, Array, kernel
from .scattered import Scattered
from .simd import LANES, fma, gather_padded, load, splat, store, times_plus
from .sparse_rows import SparseRows

_TWO_PI = DD.of_fractions([2 * Fraction("3.14159265358979323846264338327950288419716939937510")])
_LOG_TWO = DD.of_fractions([Fraction("0.69314718055994530941723212145817656807550013436026")])
# Taylor series, long enough for 32 digits within an eighth of a turn and within log(2) / 2.
_SINE = DD.of_fractions(Fraction((-1) ** k, math.factorial(2 * k + 1)) for k in range(14))
_COSINE = DD.of_fractions(Fraction((-1) ** k, math.factorial(2 * k)) for k in range(15))
_EXP = DD.of_fractions(Fraction(1, math.factorial(k)) for k in range(24))

_HALVINGS = np.ldexp(1.0, -np.arange(1200))  # A device's own powers of two need not be exact.
STRETCH = 512  # Values that stay in the first-level cache through a recurrence.


class Chebyshev(NamedTuple):
    """The arguments of `chebyshev`, standing in for its answer. The cross-product kernel needs no more."""

    x: Array
    centre: float
    radius: float
    degree: int


Columns: TypeAlias = Numbers | Chebyshev | Scattered | SparseRows


def written_out(columns: Columns) -> Numbers:
    if isinstance(columns, Scattered | SparseRows):
        return columns.dense()
    return chebyshev(*columns) if isinstance(columns, Chebyshev) else columns


def chebyshev(x: Numbers, centre: float, radius: float, degree: int) -> Numbers:
    """T₁ to T_degree of (x − centre) / radius, as rows."""
    if device_of(x):
        return device_kernels.chebyshev(x, centre, radius, degree)
    if isinstance(x, DD):
        hi, lo = np.empty((2, degree, len(x) + LANES))
        _chebyshev_precise(x.hi[None], x.lo[None], centre, radius, hi, lo)
        return DD(hi[:, : len(x)], lo[:, : len(x)])
    table = np.empty((degree, len(x)))
    _chebyshev(np.ascontiguousarray(x), centre, radius, table)
    return table


def sine_and_cosine(x: Numbers, period: float) -> tuple[Numbers, Numbers]:
    """Of 2πx / period. The remainder is exact, so a large x costs no digits."""
    if not isinstance(x, DD):
        angle = np.fmod(x, period) * (2 * np.pi / period)
        return np.sin(angle), np.cos(angle)
    turns = (DD.of(np.fmod(x.hi, period)) + np.fmod(x.lo, period)) / period
    quarters = np.rint(4 * turns.hi)
    small = (turns - quarters / 4) * _TWO_PI
    square = small * small
    sine, cosine = small * _series(_SINE, square), _series(_COSINE, square)
    quadrant = np.nan_to_num(quarters).astype(np.int64) % 4
    along, across = (looked_up(np.array(own), quadrant) for own in ([1.0, 0, -1, 0], [0.0, 1, 0, -1]))
    return sine * along + cosine * across, cosine * along - sine * across


def exp(x: Numbers) -> Numbers:
    """eˣ for x ≤ 0."""
    if not isinstance(x, DD):
        return np.exp(x)
    vanishes = ~(x.hi > -800)
    x = DD(np.where(vanishes, -800, x.hi), np.where(vanishes, 0, x.lo))
    twos = np.rint(x.hi / math.log(2))
    return _series(_EXP, x - _LOG_TWO * twos) * looked_up(_HALVINGS, (-twos).astype(np.int64))


def _series(coefficients: DD, x: DD) -> DD:
    if device_of(x):
        return reduce(
            lambda total, k: total * x + coefficients[k], range(len(coefficients))[::-1], DD.of(0.0)
        )
    result = np.zeros((2, x.hi.size))
    _horner(coefficients.hi, coefficients.lo, x.hi.ravel(), x.lo.ravel(), result)
    return DD(*result.reshape(2, *x.shape))


@kernel(VECTOR, VECTOR, VECTOR, VECTOR, OUT)
def _horner(coefficients_hi: Array, coefficients_lo: Array, hi: Array, lo: Array, result: Array) -> None:
    for start in range(0, len(hi), STRETCH):
        for k in range(len(coefficients_hi) - 1, -1, -1):
            coefficient = coefficients_hi[k], coefficients_lo[k]
            for i in range(np.uint64(start), np.uint64(min(start + STRETCH, len(hi)))):
                value = plus(times((result[0, i], result[1, i]), (hi[i], lo[i])), coefficient)
                result[0, i], result[1, i] = value
    for i in range(len(hi)):
        result[0, i], result[1, i] = normalised((result[0, i], result[1, i]))


@kernel(VECTOR, FLOAT, FLOAT, OUT)
def _chebyshev(x: Array, centre: float, radius: float, table: Array) -> None:
    for start in range(0, len(x), STRETCH):
        stretch = range(np.uint64(start), np.uint64(min(start + STRETCH, len(x))))
        for i in stretch:
            table[0, i] = (x[i] - centre) * (1 / radius)
        for k in range(1, len(table)):
            for i in stretch:
                table[k, i] = times_plus(
                    2 * table[0, i], table[k - 1, i], -table[k - 2, i] if k > 1 else -1.0
                )


@kernel(STRIDED, STRIDED, FLOAT, FLOAT, OUT, OUT)
def _chebyshev_precise(x_hi: Array, x_lo: Array, centre: float, radius: float, hi: Array, lo: Array) -> None:
    inverse, zero = (splat(1 / radius), splat(fma(-1 / radius, radius, 1.0) / radius)), splat(0.0)
    for start in range(0, x_hi.shape[1], STRETCH):
        for k in range(len(hi)):
            for i in range(start, min(start + STRETCH, x_hi.shape[1]), LANES):
                if k == 0:
                    x = gather_padded(x_hi, 0, i), gather_padded(x_lo, 0, i)
                    value = times(normalised(plus(x, (splat(-centre), zero))), inverse)
                else:
                    twice = load(hi, 0, i) * splat(2.0), load(lo, 0, i) * splat(2.0)
                    earlier = (-load(hi, k - 2, i), -load(lo, k - 2, i)) if k > 1 else (splat(-1.0), zero)
                    value = plus(times(twice, (load(hi, k - 1, i), load(lo, k - 1, i))), earlier)
                value = normalised(value)
                store(hi, k, i, value[0])
                store(lo, k, i, value[1])
