"""The four cubic B-splines that are not zero at each x, by de Boor's recurrence."""

from typing import Any

import numpy as np

from . import device_kernels
from .device import device_of
from .double_double import DD, Numbers
from .error_free import Pair, normalised, over, plus, times, two_sum
from .jit import OUT, OUT_INDICES, STRIDED, VECTOR, Array, helper, kernel
from .precise import parts
from .simd import LANES, lanes, load, splat, store

_STRIP_ROWS = 64  # Each degree is taken for so many rows in turn, so that no step waits for the one before.


def b_splines(x: Numbers, knots: Array) -> tuple[Array, Numbers]:
    """The first of the four for each x, and their values as (4, rows). Beyond the knots they are straight."""
    padded = np.concatenate([knots[[0, 0, 0]], knots, knots[[-1, -1, -1]]])
    if device_of(x):
        return device_kernels.b_splines(x, padded)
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
