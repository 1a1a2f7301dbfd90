"""Matrix products in double-double, over rows that are shifted and scaled as they are read.

As in `gram`, A is ([1 columns] − shift) · scale, and matrices of data are (count, rows).
"""

import numpy as np

from . import device_kernels
from .device import device_of
from .double_double import DD, Numbers, rounded
from .error_free import Pair, normalised, plus, times, two_sum
from .jit import INTEGER, OUT, OUT_COLUMNS, STRIDED, VECTOR, Array, helper, kernel
from .simd import LANES, gather_padded, load, prefetch, splat, store

_TARGETS_AT_ONCE = 8  # Their running sums stay in cache.
_ROWS_AHEAD = 64
VECTORS_PER_SUM = 16  # So few products can be summed before the low part needs normalising.
_NOTHING = np.empty((0, 0))  # Stands for a `lo` of zeros, since reading past its end gives zeros.


def combine(matrix: Numbers, columns: Numbers, shift: Array, scale: Array, intercept: bool) -> DD:
    """`matrix @ A`."""
    if device_of(columns):
        return device_kernels.combine(matrix, columns, shift, scale, intercept)
    rows = columns.shape[1]
    hi, lo = np.empty((2, len(matrix), rows + LANES))
    matrix = DD.of(matrix)
    scratch, spans = np.empty((matrix.shape[1], 2 * LANES)), np.empty((len(matrix), 2), np.int32)
    _combine(matrix.hi, matrix.lo, *parts(columns), shift, scale, intercept, scratch, spans, hi, lo)
    return DD(hi[:, :rows], lo[:, :rows])


def matmul(left: Numbers, right: Numbers) -> DD:
    """`left @ right`."""
    return combine(left, right, np.zeros(len(right)), np.ones(len(right)), False)


def residual_products(
    coef: DD,
    columns: Numbers,
    targets: Numbers,
    weights: Numbers,
    shift: Array,
    scale: Array,
    intercept: bool,
) -> DD:
    """For the residuals r = Y − coefᵀA: the gradient A W r, with Σ w r² as one more row."""
    if device_of(columns):
        return device_kernels.residual_products(coef, columns, targets, weights, shift, scale, intercept)
    terms, count = coef.shape
    hi, lo = np.empty((2, terms + 1, count))
    slots = min(count, _TARGETS_AT_ONCE) * (terms + 1)
    recent, sums, scratch = np.zeros((3, slots, 2 * LANES))
    data = *parts(columns), *parts(targets), *parts(weights)
    _residual_products(coef.hi, coef.lo, *data, shift, scale, intercept, scratch, recent, sums, hi, lo)
    return DD(hi, lo)


def parts(values: Numbers) -> tuple[Array, Array]:
    return rounded(values), values.lo if isinstance(values, DD) else _NOTHING


@helper
def get(scratch: Array, row: int) -> Pair:
    return load(scratch, row, 0), load(scratch, row, LANES)


@helper
def put(scratch: Array, row: int, value: Pair) -> None:
    store(scratch, row, 0, value[0])
    store(scratch, row, LANES, value[1])


@helper
def lane_total(scratch: Array, row: int) -> Pair:
    value = 0.0, 0.0
    for lane in range(LANES):
        value = plus(value, (scratch[row, lane], scratch[row, LANES + lane]))
    return normalised(value)


@helper
def _read(hi: Array, lo: Array, row: int, at: int, shift: float, scale: float) -> Pair:
    prefetch(hi, row, at + _ROWS_AHEAD + (row & (LANES - 1)))  # Each of the rows in turn.
    value = two_sum(gather_padded(hi, row, at), splat(-shift))
    if lo.shape[1]:
        value = two_sum(value[0], value[1] + gather_padded(lo, row, at))
    return value[0] * splat(scale), value[1] * splat(scale)


@helper
def _read_terms(
    hi: Array, lo: Array, at: int, shift: Array, scale: Array, intercept: int, scratch: Array
) -> None:
    if intercept:
        put(scratch, 0, (splat(1.0), splat(0.0)))
    for j in range(len(hi)):
        term = np.uint64(intercept + j)
        put(scratch, intercept + j, _read(hi, lo, j, at, shift[term], scale[term]))


@helper
def _dot(hi: Array, lo: Array, row: int, first: int, end: int, scratch: Array) -> Pair:
    value = splat(0.0), splat(0.0)
    for j in range(first, end):
        at = np.uint64(row), np.uint64(j)
        if hi[at] != 0.0:
            value = plus(value, times((splat(hi[at]), splat(lo[at])), get(scratch, j)))
    return value


@kernel(STRIDED, STRIDED, STRIDED, STRIDED, VECTOR, VECTOR, INTEGER, OUT, OUT_COLUMNS, OUT, OUT)
def _combine(
    matrix_hi: Array,
    matrix_lo: Array,
    columns_hi: Array,
    columns_lo: Array,
    shift: Array,
    scale: Array,
    intercept: int,
    scratch: Array,
    spans: Array,
    hi: Array,
    lo: Array,
) -> None:
    for row in range(len(hi)):  # Most matrices here are triangular, or nearly diagonal.
        first, end = 0, matrix_hi.shape[1]
        while first < end and matrix_hi[row, first] == 0:
            first += 1
        while first < end and matrix_hi[row, end - 1] == 0:
            end -= 1
        spans[row, 0], spans[row, 1] = first, end
    for at in range(0, columns_hi.shape[1], LANES):
        _read_terms(columns_hi, columns_lo, at, shift, scale, intercept, scratch)
        for row in range(len(hi)):
            value = normalised(_dot(matrix_hi, matrix_lo, row, spans[row, 0], spans[row, 1], scratch))
            store(hi, row, at, value[0])
            store(lo, row, at, value[1])


@kernel(*[STRIDED] * 8, VECTOR, VECTOR, INTEGER, *[OUT] * 5)
def _residual_products(
    coef_hi: Array,
    coef_lo: Array,
    columns_hi: Array,
    columns_lo: Array,
    targets_hi: Array,
    targets_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    shift: Array,
    scale: Array,
    intercept: int,
    scratch: Array,
    recent: Array,
    sums: Array,
    hi: Array,
    lo: Array,
) -> None:
    terms, count = coef_hi.shape
    for first in range(0, count, _TARGETS_AT_ONCE):
        last = min(first + _TARGETS_AT_ONCE, count)
        for slot in range(len(sums)):
            put(sums, slot, (splat(0.0), splat(0.0)))
        for at in range(0, targets_hi.shape[1], LANES):
            _read_terms(columns_hi, columns_lo, at, shift, scale, intercept, scratch)
            weight = gather_padded(weights_hi, 0, at), gather_padded(weights_lo, 0, at)
            for target in range(first, last):
                observed = _read(
                    targets_hi, targets_lo, target, at, shift[terms + target], scale[terms + target]
                )
                fitted = _dot(coef_hi.T, coef_lo.T, target, 0, terms, scratch)
                residual = normalised(plus(observed, (-fitted[0], -fitted[1])))
                put(scratch, terms, residual)
                weighted = times(residual, weight)
                for j in range(terms + 1):
                    slot = (target - first) * (terms + 1) + j
                    put(recent, slot, plus(get(recent, slot), times(weighted, get(scratch, j))))
            if (at // LANES + 1) % VECTORS_PER_SUM == 0 or at + LANES >= targets_hi.shape[1]:
                for slot in range(len(sums)):
                    put(sums, slot, normalised(plus(get(sums, slot), get(recent, slot))))
                    put(recent, slot, (splat(0.0), splat(0.0)))
        for slot in range((last - first) * (terms + 1)):
            place = slot % (terms + 1), first + slot // (terms + 1)
            hi[place], lo[place] = lane_total(sums, slot)
