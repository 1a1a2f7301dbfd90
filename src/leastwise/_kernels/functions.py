"""The functions that bases are made of. Each answers in the precision of its argument.

Chebyshev polynomials follow T₀ = 1, T₁ = t and Tₖ₊₁ = 2t·Tₖ − Tₖ₋₁. Cubic B-splines follow de Boor's (1978)
recurrence, in which a spline of degree d mixes two of degree d − 1:

    Bᵢ,d(x) = (x − tᵢ) / (tᵢ₊d − tᵢ) · Bᵢ,d₋₁(x) + (tᵢ₊d₊₁ − x) / (tᵢ₊d₊₁ − tᵢ₊₁) · Bᵢ₊₁,d₋₁(x)

In double-double, sine, cosine and exp take an exact remainder, and then sum a Taylor series.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .double_double import DD, Numbers, Pair, device_of, looked_up, normalised, over, plus, times, two_sum
from .float64 import Array
from .jit import FLOAT, OUT, OUT_INDICES, STRIDED, VECTOR, helper, kernel
from .precise import parts
from .simd import LANES, fma, gather_padded, lanes, load, splat, store, times_plus

TWO_PI = DD.of_fractions([2 * Fraction("3.14159265358979323846264338327950288419716939937510")])
_LOG_TWO = DD.of_fractions([Fraction("0.69314718055994530941723212145817656807550013436026")])
# Taylor series, long enough for 32 digits within an eighth of a turn and within log(2) / 2.
_SINE = DD.of_fractions(Fraction((-1) ** k, math.factorial(2 * k + 1)) for k in range(14))
_COSINE = DD.of_fractions(Fraction((-1) ** k, math.factorial(2 * k)) for k in range(15))
_EXP = DD.of_fractions(Fraction(1, math.factorial(k)) for k in range(24))

_HALVINGS = np.ldexp(1.0, -np.arange(1200))  # A device's own powers of two need not be exact.
STRETCH = 512  # Values that stay in the first-level cache through a recurrence.


class ChebyshevColumns(NamedTuple):
    """T₁ to T_degree of (x − centre) / radius, not written out. The Gram kernel computes them as it packs."""

    x: Array
    centre: float
    radius: float
    degree: int

    def dense(self) -> Numbers:
        return chebyshev(*self)


def chebyshev(x: Numbers, centre: float, radius: float, degree: int) -> Numbers:
    """T₁ to T_degree of (x − centre) / radius, as rows."""
    if device := device_of(x):
        return device.kernels.chebyshev(x, centre, radius, degree)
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
    small = (turns - quarters / 4) * TWO_PI
    square = small * small
    sine, cosine = small * _series(_SINE, square), _series(_COSINE, square)
    quadrant = np.nan_to_num(quarters).astype(np.int64) % 4
    along, across = (looked_up(np.array(table), quadrant) for table in ([1.0, 0, -1, 0], [0.0, 1, 0, -1]))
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


_STRIP_ROWS = 64  # Each degree is taken for so many rows in turn, so that no step waits for the one before.


def b_splines(x: Numbers, knots: Array) -> tuple[Array, Numbers]:
    """The first of the four for each x, and their values as (4, rows). Beyond the knots they are straight."""
    padded = np.concatenate([knots[[0, 0, 0]], knots, knots[[-1, -1, -1]]])
    if device := device_of(x):
        return device.kernels.b_splines(x, padded)
    rows = len(x)
    spans, (hi, lo) = np.empty(rows + LANES, np.int64), np.empty((2, 5, rows + LANES))
    spans[rows:] = hi[:, rows:] = lo[:, rows:] = 0
    _b_splines(*parts(x[None]), padded, np.empty((7, len(padded))), spans, hi, lo)
    return spans[:rows], DD(hi[:4, :rows], lo[:4, :rows]) if isinstance(x, DD) else hi[:4, :rows]


@helper
def _span_of(x: float, padded: Array) -> int:
    """Evenly spaced knots need no bisection."""
    count = len(padded) - 7
    share = (x - padded[0]) * (1 / (padded[len(padded) - 1] - padded[0]))
    span = min(int(share * count), count - 1) if 0 <= share < 1 else 0
    if padded[np.uint64(span + 3)] <= x < padded[np.uint64(span + 4)]:
        return span
    span = 0
    while count > 1:
        span += (count >> 1) * (padded[span + (count >> 1) + 3] <= x)
        count -= count >> 1
    return span


@helper
def _at_spans(table: Array, row: int, spans: Array, i: int, offset: int) -> Any:
    at = np.uint64
    a, b, c, d = spans[at(i)], spans[at(i + 1)], spans[at(i + 2)], spans[at(i + 3)]
    return lanes(
        table[row, at(a + offset)],
        table[row, at(b + offset)],
        table[row, at(c + offset)],
        table[row, at(d + offset)],
    )


@helper
def _raise(degree: int, table: Array, spans: Array, i: int, hi: Array, lo: Array, precise: bool) -> None:
    """From the splines of one degree less, for some rows from i."""
    zero, x = splat(0.0), (load(hi, 4, i), load(lo, 4, i))
    carried = zero, zero
    for k in range(degree):
        start = k + 4 - degree
        inverse = _at_spans(table, degree, spans, i, start), _at_spans(table, degree + 3, spans, i, start)
        share = times((load(hi, k, i), load(lo, k, i)), inverse) if degree > 1 else inverse
        to_end = plus((_at_spans(table, 0, spans, i, k + 4), zero), (-x[0], -x[1]))
        _store(hi, lo, k, i, plus(carried, times(share, to_end)), precise)
        carried = times(share, plus(x, (-_at_spans(table, 0, spans, i, start), zero)))
    _store(hi, lo, degree, i, carried, precise)


@helper
def _store(hi: Array, lo: Array, row: int, i: int, value: Pair, precise: bool) -> None:
    """A high part on its own is the answer in float64, and the compiler then drops all work on the low."""
    if precise:
        value = normalised(value)
        store(lo, row, i, value[1])
    store(hi, row, i, value[0])


@kernel(STRIDED, STRIDED, VECTOR, OUT, OUT_INDICES, OUT, OUT)
def _b_splines(
    x_hi: Array, x_lo: Array, padded: Array, table: Array, spans: Array, hi: Array, lo: Array
) -> None:
    """The `table` gets the knots, and 1 / the width of 1, 2 and 3 spans from each as high and low parts.

    The last row of `hi` and `lo` gets x, held within the knots.
    """
    for j in range(len(padded)):
        table[0, j] = padded[j]
        for degree in range(1, min(4, len(padded) - j)):
            width = two_sum(padded[j + degree], -padded[j])
            table[degree, j], table[degree + 3, j] = normalised(over((1.0, 0.0), width))
    first, last, rows, precise = padded[0], padded[-1], x_hi.shape[1], len(x_lo) > 0
    for start in range(0, rows, _STRIP_ROWS):
        end = min(start + _STRIP_ROWS, rows)
        for i in range(np.uint64(start), np.uint64(end)):
            x = x_hi[0, i], x_lo[0, i] if precise else 0.0
            inside = (first, 0.0) if x[0] - first + x[1] < 0 else (last, 0.0) if x[0] - last + x[1] > 0 else x
            hi[4, i], spans[i] = inside[0], _span_of(inside[0], padded)
            if precise:
                lo[4, i] = inside[1]
        for degree in range(1, 4):
            for at in range(start, end, LANES):
                if precise:
                    _raise(degree, table, spans, at, hi, lo, True)
                else:
                    _raise(degree, table, spans, at, hi, lo, False)
    for i in range(rows):
        if first < x_hi[0, i] < last:
            continue
        if not precise:
            lo[0, i] = lo[1, i] = lo[2, i] = lo[3, i] = lo[4, i] = 0.0
        beyond = plus((x_hi[0, i], x_lo[0, i] if len(x_lo) else 0.0), (-hi[4, i], -lo[4, i]))
        side = beyond[0] + beyond[1]
        if side != 0:  # At an end only the outer two splines have a slope.
            k, inverse = 2 * (side > 0), (table[1, spans[i] + 3], table[4, spans[i] + 3])
            rise = times(times(normalised(beyond), (3.0, 0.0)), inverse)
            hi[k, i], lo[k, i] = normalised(plus((hi[k, i], lo[k, i]), (-rise[0], -rise[1])))
            hi[k + 1, i], lo[k + 1, i] = normalised(plus((hi[k + 1, i], lo[k + 1, i]), rise))
