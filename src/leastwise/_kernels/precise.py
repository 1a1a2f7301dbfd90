"""Linear algebra in double-double: matrix products, sparse maps and Gauss-Jordan elimination.

Products with data shift and scale the rows as they read them, so A = ([1 columns] − shift) · scale is never
stored. Each sum is compensated as in Ogita, Rump and Oishi (2005), and so errs by about u² times the sum of
its terms' sizes. Matrices of data are (count, rows).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .double_double import (
    DD,
    Numbers,
    Pair,
    concatenate,
    device_of,
    normalised,
    over,
    plus,
    rounded,
    times,
    two_sum,
)
from .float64 import Array
from .jit import FLOAT, INDICES, INTEGER, OUT, OUT_COLUMNS, STRIDED, VECTOR, helper, kernel
from .simd import LANES, gather_padded, load, prefetch, splat, store

_TARGETS_AT_ONCE = 8  # Their running sums stay in cache.
_ROWS_AHEAD = 64
VECTORS_PER_SUM = 16  # So few products can be summed before the low part needs normalising.
_NOTHING = np.empty((0, 0))  # Stands for a `lo` of zeros, since reading past its end gives zeros.


def combine(matrix: Numbers, columns: Numbers, shift: Array, scale: Array, intercept: bool) -> DD:
    """`matrix @ A`, as (len(matrix), rows)."""
    if device := device_of(columns):
        return device.kernels.combine(matrix, columns, shift, scale, intercept)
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
    """For the residuals r = Y − coefᵀA: AᵀWr as (terms, targets), with Σ w r² as one more row."""
    if device := device_of(columns):
        return device.kernels.residual_products(coef, columns, targets, weights, shift, scale, intercept)
    terms, count = coef.shape
    hi, lo = np.empty((2, terms + 1, count))
    slots = min(count, _TARGETS_AT_ONCE) * (terms + 1)
    recent, sums, scratch = np.zeros((3, slots, 2 * LANES))
    data = *parts(columns), *parts(targets), *parts(weights)
    _residual_products(coef.hi, coef.lo, *data, shift, scale, intercept, scratch, recent, sums, hi, lo)
    return DD(hi, lo)


def parts(values: Numbers) -> tuple[Array, Array]:
    """The high and low parts, as kernels take them. Float64 has an empty low part."""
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


class Sparse(NamedTuple):
    """A linear map between coefficients, as the entries of its matrix."""

    rows: Array
    columns: Array
    values: DD
    shape: tuple[int, int] | None = None  # None for a square one.

    @staticmethod
    def of(dense: Numbers) -> Sparse:
        rows, columns = np.array(rounded(dense).nonzero()).copy()
        return Sparse(rows, columns, DD.of(dense[rows, columns]), (dense.shape[0], dense.shape[1]))

    @staticmethod
    def diagonal(values: Array) -> Sparse:
        places = np.arange(len(values))
        return Sparse(places, places, DD.of(values))

    def times(self, dense: Numbers) -> DD:
        hi, lo = np.zeros((2, (self.shape or dense.shape)[0], dense.shape[1]))
        dense = DD.of(dense)
        _scatter(self.rows, self.columns, self.values.hi, self.values.lo, dense.hi, dense.lo, hi, lo)
        return DD(hi, lo)

    def after(self, first: Sparse) -> Sparse:
        """The product with a square map that is applied `first`. An entry may be listed in several parts."""
        order = first.rows.argsort(kind="stable")
        starts, ends = (first.rows[order].searchsorted(self.columns, side) for side in ("left", "right"))
        ours = np.arange(len(starts)).repeat(ends - starts)
        theirs = order[np.arange(len(ours)) + (ends - (ends - starts).cumsum())[ours]]
        return Sparse(
            self.rows[ours], first.columns[theirs], self.values[ours] * first.values[theirs], self.shape
        )

    @staticmethod
    def stacked(maps: Sequence[Sparse], width: int) -> Sparse:
        """The rows of them all."""
        starts = np.cumsum([0, *((one.shape or [width])[0] for one in maps)])
        rows = np.concatenate([one.rows + start for one, start in zip(maps, starts, strict=False)])
        columns, values = (
            np.concatenate([one.columns for one in maps]),
            concatenate([one.values for one in maps]),
        )
        return Sparse(rows, columns, DD.of(values), (int(starts[-1]), width))


def apply_maps(maps: list[Sparse], coef: Numbers) -> DD:
    for matrix in maps:
        coef = matrix.times(coef)
    return DD.of(coef)


def transposed(maps: list[Sparse]) -> list[Sparse]:
    return [Sparse(m.columns, m.rows, m.values, m.shape and m.shape[::-1]) for m in reversed(maps)]


@kernel(INDICES, INDICES, VECTOR, VECTOR, STRIDED, STRIDED, OUT, OUT)
def _scatter(
    rows: Array,
    columns: Array,
    values_hi: Array,
    values_lo: Array,
    dense_hi: Array,
    dense_lo: Array,
    hi: Array,
    lo: Array,
) -> None:
    for entry in range(len(rows)):
        row, column, value = rows[entry], columns[entry], (values_hi[entry], values_lo[entry])
        for i in range(hi.shape[1]):
            term = times(value, (dense_hi[column, i], dense_lo[column, i]))
            hi[row, i], lo[row, i] = normalised(plus((hi[row, i], lo[row, i]), term))


# An entry is 0 once it has cancelled to this share of the largest term that went into it.
ROUNDED_INPUT = 2.0**-42
EXACT_INPUT = 2.0**-92


class Elimination(NamedTuple):
    """The solutions of `rows · x = values` are `inverse · values + null · anything`."""

    inverse: DD  # Its columns are zero for the rows that add nothing.
    null: DD  # The identity on the `free` entries of x.
    free: Array
    independent: Array  # Which rows add something to the earlier ones.
    relations: Array  # The combinations of the rows that vanish, one for each of the others.


def eliminate(rows: DD, tolerance: float, sizes: Array | None = None) -> Elimination:
    """Gauss-Jordan elimination, in any units. An entry is 0 once it has cancelled to the `tolerance`.

    `sizes` are those of the terms that were summed to give `rows`, if any were.
    """
    count, width = rows.shape
    if sizes is None and (alone := _each_alone(rows)):
        return alone
    hi, lo = np.hstack([rows.hi, np.eye(count)]), np.hstack([rows.lo, np.zeros((count, count))])
    largest = abs(hi) if sizes is None else np.hstack([sizes, np.eye(count)])
    hi, lo, largest = map(np.ascontiguousarray, (hi, lo, largest))
    found = np.empty((1, count))
    _eliminate(tolerance, hi, lo, largest, found)
    reduced, independent = DD(hi, lo), found[0] >= 0
    reduced[abs(hi) <= tolerance * largest] = 0.0
    pivots = found[0, independent].astype(np.int64)
    free = np.delete(np.arange(width), pivots)
    inverse, null = DD.zeros(width, count), DD.zeros(width, len(free))
    inverse[pivots] = reduced[independent, width:]
    null[pivots], null[free] = -reduced[independent][:, free], np.eye(len(free))
    return Elimination(inverse, null, free, independent, hi[~independent, width:])


def _each_alone(rows: DD) -> Elimination | None:
    """The usual case of bounds and zeros, where each row holds one entry of its own."""
    (count, width), (places, pivots) = rows.shape, rows.hi.nonzero()
    if not np.array_equal(places, np.arange(count)) or len(set(pivots.tolist())) < count:
        return None
    free = np.delete(np.arange(width), pivots)
    inverse, null = DD.zeros(width, count), DD.zeros(width, len(free))
    inverse[pivots, places], null.hi[free, np.arange(len(free))] = 1 / rows[places, pivots], 1
    return Elimination(inverse, null, free, np.ones(count, bool), np.empty((0, count)))


@kernel(FLOAT, OUT, OUT, OUT, OUT)
def _eliminate(tolerance: float, hi: Array, lo: Array, largest: Array, pivots: Array) -> None:
    """Row by row, each on its largest entry. A row that has none gets the pivot −1."""
    count, width = hi.shape
    for i in range(count):
        pivot, best = -1, 0.0
        for j in range(width - count):
            if abs(hi[i, j]) <= tolerance * largest[i, j]:
                hi[i, j] = lo[i, j] = 0.0
            elif abs(hi[i, j]) > best:
                pivot, best = j, abs(hi[i, j])
        pivots[0, i] = pivot
        if pivot < 0:
            continue
        divisor = hi[i, pivot], lo[i, pivot]
        for j in range(width):
            hi[i, j], lo[i, j] = normalised(over((hi[i, j], lo[i, j]), divisor))
            largest[i, j] /= best
        for k in range(count):
            factor = -hi[k, pivot], -lo[k, pivot]
            if k != i and abs(factor[0]) > tolerance * largest[k, pivot]:
                for j in range(width):
                    term = times(factor, (hi[i, j], lo[i, j]))
                    largest[k, j] = max(largest[k, j], abs(term[0]))
                    hi[k, j], lo[k, j] = normalised(plus((hi[k, j], lo[k, j]), term))
