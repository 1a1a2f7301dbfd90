"""Float64 products with the columns less their shifts, dense or sparse, with no copy of them."""

import numpy as np

from .jit import COLUMNS, INDICES, INTEGER, OUT, STRIDED, VECTOR, Array, kernel
from .simd import LANES, gather_padded, load, splat, store, times_plus, total
from .sparse_rows import SparseRows

_STRIP = 8 * LANES  # Rows at a time, few enough to suit row-major and column-major input.

SPARSE = VECTOR, COLUMNS, INDICES, INDICES


def combinations(columns: Array | SparseRows, shift: Array, coef: Array) -> Array:
    """coefᵀ · (columns − shift), as (combinations, rows). Only stored entries of sparse ones are shifted."""
    count = coef.shape[1]
    if isinstance(columns, SparseRows):
        lanes = 1 if count == 1 else -(-count // LANES) * LANES
        padded, sums = np.zeros((len(coef), lanes)), np.empty((len(columns.starts), lanes))
        padded[:, :count] = coef
        _sparse_combinations(*columns.arrays, shift, bool(shift.any()), padded, sums)
        return sums[:, :count].T
    sums = np.zeros((count, columns.shape[1] + _STRIP))
    _combinations(columns, shift, coef, sums)
    return sums[:, : columns.shape[1]]


def correlations(columns: Array | SparseRows, shift: Array, values: Array) -> Array:
    """Σ values · (column − shift) for each column."""
    sums = np.zeros((len(shift), 1))
    if isinstance(columns, SparseRows):
        _sparse_correlations(*columns.arrays, shift, bool(shift.any()), values, sums)
    else:
        _correlations(columns, shift, np.ones(len(shift)), values[None], sums)
    return sums[:, 0]


def moments(columns: Array | SparseRows, shift: Array, scale: Array, weights: Array) -> Array:
    """Σ w·a, Σ w·a², Σ w and the count for a = (column − shift) · scale, over the stored entries."""
    sums = np.zeros((len(shift), 4))
    if isinstance(columns, SparseRows):
        _sparse_moments(*columns.arrays, np.column_stack([shift, scale]), np.array(weights), sums)
    else:
        _correlations(columns, shift, scale, weights[None], sums)
        sums[:, 2:] = weights.sum(), len(weights)
    return sums.T


@kernel(STRIDED, VECTOR, STRIDED, OUT)
def _combinations(columns: Array, shift: Array, coef: Array, sums: Array) -> None:
    for start in range(0, columns.shape[1], _STRIP):
        for j in range(len(columns)):
            offset = splat(shift[j])
            for at in range(start, start + _STRIP, LANES):
                values = gather_padded(columns, j, at) - offset
                for k in range(len(sums)):
                    store(sums, k, at, times_plus(values, splat(coef[j, k]), load(sums, k, at)))


@kernel(STRIDED, VECTOR, VECTOR, STRIDED, OUT)
def _correlations(columns: Array, shift: Array, scale: Array, weights: Array, sums: Array) -> None:
    """With room in `sums`, the squares too."""
    for start in range(0, columns.shape[1], _STRIP):
        for j in range(len(columns)):
            offset, factor, first, second = splat(shift[j]), splat(scale[j]), splat(0.0), splat(0.0)
            for at in range(start, start + _STRIP, LANES):
                values = (gather_padded(columns, j, at) - offset) * factor
                weighted = values * gather_padded(weights, 0, at)
                first, second = first + weighted, times_plus(weighted, values, second)
            sums[j, 0] += total(first)
            if sums.shape[1] > 1:
                sums[j, 1] += total(second)


@kernel(*SPARSE, VECTOR, INTEGER, OUT, OUT)
def _sparse_combinations(
    values: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    shift: Array,
    shifted: int,
    coef: Array,
    sums: Array,
) -> None:
    for i in range(len(starts)):
        entries = range(np.uint64(starts[i]), np.uint64(ends[i]))
        if coef.shape[1] == 1:
            one = 0.0
            for k in entries:
                j = np.uint64(columns[k])
                one += (values[k] - shift[j] if shifted else values[k]) * coef[j, 0]
            sums[i, 0] = one
        for at in range(0, coef.shape[1] - 1, LANES):
            several = splat(0.0)
            for k in entries:
                value = values[k] - shift[np.uint64(columns[k])] if shifted else values[k]
                several = times_plus(splat(value), load(coef, columns[k], at), several)
            store(sums, i, at, several)


@kernel(*SPARSE, VECTOR, INTEGER, VECTOR, OUT)
def _sparse_correlations(
    values: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    shift: Array,
    shifted: int,
    weights: Array,
    sums: Array,
) -> None:
    for i in range(len(starts)):
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            j = np.uint64(columns[k])
            sums[j, 0] += (values[k] - shift[j] if shifted else values[k]) * weights[i]


@kernel(*SPARSE, OUT, VECTOR, OUT)
def _sparse_moments(
    values: Array, columns: Array, starts: Array, ends: Array, frames: Array, weights: Array, sums: Array
) -> None:
    for i in range(len(starts)):
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            j = np.uint64(columns[k])
            value = (values[k] - frames[j, 0]) * frames[j, 1]
            sums[j, 0] += weights[i] * value
            sums[j, 1] += weights[i] * value * value
            sums[j, 2] += weights[i]
            sums[j, 3] += 1
