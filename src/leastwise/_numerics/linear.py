"""Float64 products with the columns less their shifts, dense or sparse, with no copy of them."""

from typing import Any

import numpy as np

from .jit import COLUMNS, INDICES, INTEGER, OUT, STRIDED, VECTOR, Array, helper, kernel
from .simd import LANES, gather_padded, load, prefetch, splat, store, times_plus
from .sparse_rows import SparseRows

_ROWS_AHEAD = 32

SPARSE = VECTOR, COLUMNS, INDICES, INDICES


def combinations(
    columns: Array | SparseRows, shift: Array, coef: Array, constants: Array | None = None
) -> Array:
    """coefᵀ · (columns − shift), as (combinations, rows).

    Only stored entries of sparse columns are shifted, and only dense ones take `constants` to add.
    """
    count = coef.shape[1]
    padded = np.zeros((len(coef) + 1, 1 if count == 1 else -(-count // 4) * 4))
    padded[:-1, :count], padded[-1, :count] = coef, 0 if constants is None else constants
    if isinstance(columns, SparseRows):
        sums = np.empty((len(columns.starts), padded.shape[1]))
        _sparse_combinations(*columns.arrays, shift, bool(shift.any()), padded, sums)
        return sums[:, :count].T
    sums = np.empty((padded.shape[1], columns.shape[1] + LANES))
    _combinations(columns, shift, padded, sums)
    return sums[:count, : columns.shape[1]]


def correlations(columns: Array | SparseRows, shift: Array, values: Array) -> Array:
    """Σ values · (column − shift) for each column."""
    if isinstance(columns, SparseRows):
        sums = np.zeros((len(shift), 1))
        _sparse_correlations(*columns.arrays, shift, bool(shift.any()), values, sums)
    else:
        sums = np.zeros((len(shift), LANES))
        _correlations(columns, shift, shift, values[None], sums)
    return sums.sum(axis=1)


def moments(columns: Array | SparseRows, shift: Array, scale: Array, weights: Array) -> Array:
    """Σ w·a, Σ w·a², Σ w and the count for a = (column − shift) · scale, over the stored entries."""
    sums = np.zeros((len(shift), 4))
    if isinstance(columns, SparseRows):
        _sparse_moments(*columns.arrays, np.column_stack([shift, scale]), np.array(weights), sums)
    else:
        lanes = np.zeros((len(shift), 2 * LANES))
        _correlations(columns, shift, scale, weights[None], lanes)
        sums[:, :2], sums[:, 2:] = lanes.reshape(-1, 2, LANES).sum(axis=2), (weights.sum(), len(weights))
    return sums.T


@helper
def _shifted(columns: Array, shift: Array, j: int, at: int) -> Any:
    prefetch(columns, j, at + _ROWS_AHEAD + (j & (LANES - 1)))  # Each of the rows in turn.
    return gather_padded(columns, j, at) - splat(shift[np.uint64(j)])


@kernel(STRIDED, VECTOR, OUT, OUT)
def _combinations(columns: Array, shift: Array, coef: Array, sums: Array) -> None:
    for at in range(0, columns.shape[1], LANES):
        if len(sums) == 1:
            one = splat(coef[-1, 0])
            for j in range(len(columns)):
                one = times_plus(_shifted(columns, shift, j, at), splat(coef[np.uint64(j), 0]), one)
            store(sums, 0, at, one)
        for k in range(0, len(sums) - 1, 4):
            a, b, c, d = (
                splat(coef[-1, k]),
                splat(coef[-1, k + 1]),
                splat(coef[-1, k + 2]),
                splat(coef[-1, k + 3]),
            )
            for j in range(len(columns)):
                values, own = _shifted(columns, shift, j, at), coef[np.uint64(j), np.uint64(k) :]
                a, b = times_plus(values, splat(own[0]), a), times_plus(values, splat(own[1]), b)
                c, d = times_plus(values, splat(own[2]), c), times_plus(values, splat(own[3]), d)
            for member, combination in enumerate((a, b, c, d)):
                store(sums, k + member, at, combination)


@kernel(STRIDED, VECTOR, VECTOR, STRIDED, OUT)
def _correlations(columns: Array, shift: Array, scale: Array, weights: Array, sums: Array) -> None:
    """Lane by lane. With room in `sums`, the values are scaled and their squares are summed too."""
    for at in range(0, columns.shape[1], LANES):
        weight = gather_padded(weights, 0, at)
        for j in range(len(columns)):
            values = _shifted(columns, shift, j, at)
            if sums.shape[1] > LANES:
                values = values * splat(scale[np.uint64(j)])
                store(sums, j, LANES, times_plus(values * weight, values, load(sums, j, LANES)))
            store(sums, j, 0, times_plus(values, weight, load(sums, j, 0)))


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
