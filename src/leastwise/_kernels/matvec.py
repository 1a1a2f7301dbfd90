"""Products of the columns with vectors in float64, dense or sparse, with no shifted copy of the columns.

    combinations    coefᵀ·(columns − shift)             fitted values
    correlations    (columns − shift)·values            gradients
    image_lengths   ‖Mᵀ·[1, columns − shift]‖²          leverages
    predict_into    coef·[1, columns], with no digit lost to cancelling

Each reads the columns once, and so runs at the speed of memory. They are (columns, rows).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .double_double import DD, plus, times
from .float64 import Array
from .functions import STRETCH, ChebyshevColumns
from .jit import COLUMNS, FLOAT, INDICES, INTEGER, OUT, STRIDED, VECTOR, helper, kernel
from .simd import (
    LANES,
    gather,
    gather_padded,
    greater,
    lesser,
    load,
    prefetch,
    splat,
    store,
    times_plus,
    total,
)
from .sparse import SparseRows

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


def column_moments(columns: Array | SparseRows, shift: Array, scale: Array, weights: Array) -> Array:
    """Σ w·a, Σ w·a², Σ w and the count for a = (column − shift) · scale, over the stored entries."""
    sums = np.zeros((len(shift), 4))
    if isinstance(columns, SparseRows):
        _sparse_column_moments(*columns.arrays, np.column_stack([shift, scale]), np.array(weights), sums)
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
                values, factors = _shifted(columns, shift, j, at), coef[np.uint64(j), np.uint64(k) :]
                a, b = times_plus(values, splat(factors[0]), a), times_plus(values, splat(factors[1]), b)
                c, d = times_plus(values, splat(factors[2]), c), times_plus(values, splat(factors[3]), d)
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
def _sparse_column_moments(
    values: Array, columns: Array, starts: Array, ends: Array, transforms: Array, weights: Array, sums: Array
) -> None:
    for i in range(len(starts)):
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            j = np.uint64(columns[k])
            value = (values[k] - transforms[j, 0]) * transforms[j, 1]
            sums[j, 0] += weights[i] * value
            sums[j, 1] += weights[i] * value * value
            sums[j, 2] += weights[i]
            sums[j, 3] += 1


_STRIP = 3 * LANES
_LENGTH_ROWS_AHEAD = 4 * _STRIP


def image_lengths(columns: Array, shift: Array, matrix: Array) -> Array:
    """‖matrixᵀ · [1, columns − shift]‖². Zeros at the foot of its columns, as in a triangle, cost nothing."""
    rows, padded = columns.shape[1], np.zeros((-(-matrix.shape[1] // 4), len(matrix), 4))
    for member in range(4):
        padded[: (matrix.shape[1] - member + 3) // 4, :, member] = matrix[:, member::4].T
    depths = len(matrix) - (abs(padded).sum(axis=2) != 0)[:, ::-1].argmax(axis=1)
    lengths, strip = np.empty((1, rows + _STRIP)), np.ones((len(matrix), _STRIP))
    _lengths(columns, shift, padded.reshape(-1, 4), depths, strip, lengths)
    return lengths[0, :rows]


@helper
def _plus(sums: Any, factors: Any, values: Any) -> Any:
    return (
        times_plus(factors[0], values[0], sums[0]),
        times_plus(factors[1], values[1], sums[1]),
        times_plus(factors[2], values[2], sums[2]),
    )


@helper
def _thrice(value: float) -> Any:
    return splat(value), splat(value), splat(value)


@kernel(STRIDED, VECTOR, OUT, INDICES, OUT, OUT)
def _lengths(
    columns: Array, shift: Array, matrix: Array, depths: Array, strip: Array, lengths: Array
) -> None:
    """Four of the matrix's columns by three vectors of rows stay in registers."""
    for at in range(0, columns.shape[1], _STRIP):
        for j in range(len(columns)):
            for i in range(0, _STRIP, LANES):
                prefetch(columns, j, at + i + _LENGTH_ROWS_AHEAD + (j & (LANES - 1)))
                if at + _STRIP <= columns.shape[1]:
                    store(strip, j + 1, i, gather(columns, j, at + i) - splat(shift[np.uint64(j)]))
                else:
                    store(strip, j + 1, i, gather_padded(columns, j, at + i) - splat(shift[j]))
        squares = _thrice(0.0)
        for group in range(len(depths)):
            a = b = c = d = _thrice(0.0)
            for j in range(depths[group]):
                values = load(strip, j, 0), load(strip, j, LANES), load(strip, j, 2 * LANES)
                factors = matrix[np.uint64(group * len(strip) + j)]
                a, b = _plus(a, _thrice(factors[0]), values), _plus(b, _thrice(factors[1]), values)
                c, d = _plus(c, _thrice(factors[2]), values), _plus(d, _thrice(factors[3]), values)
            squares = _plus(_plus(_plus(_plus(squares, a, a), b, b), c, c), d, d)
        for i in range(3):
            store(lengths, 0, at + i * LANES, squares[i])


_PREDICTED_ROWS_AHEAD = 48


def predict_into(values: Array, columns: Array, coef: DD, least: float) -> None:
    """coef · [1, columns]. Where that is smaller than `least`, it is summed again in double-double."""
    _predict(columns, coef.hi.copy(), coef.lo.copy(), least, np.empty((1, LANES)), values[None])


def sum_series_into(values: Array, series: ChebyshevColumns, coef: Array) -> None:
    """coef · [1, T₁, T₂, ...] in float64."""
    _sum_series(
        series.x[None], series.centre, series.radius, coef.copy(), np.empty((3, STRETCH)), values[None]
    )


@kernel(STRIDED, FLOAT, FLOAT, VECTOR, OUT, OUT)
def _sum_series(x: Array, centre: float, radius: float, coef: Array, scratch: Array, values: Array) -> None:
    for start in range(0, x.shape[1], STRETCH):
        t, earlier, last, sums = scratch[0], scratch[1], scratch[2], values[0, start : start + STRETCH]
        for i in range(len(sums)):
            t[i] = last[i] = (x[0, np.uint64(start + i)] - centre) * (1 / radius)
            earlier[i], sums[i] = 1.0, times_plus(coef[1], t[i], coef[0])
        for weight in coef[2:]:
            for i in range(len(sums)):
                earlier[i] = times_plus(2 * t[i], last[i], -earlier[i])
                sums[i] = times_plus(weight, earlier[i], sums[i])
            earlier, last = last, earlier


@kernel(STRIDED, VECTOR, VECTOR, FLOAT, OUT, OUT)
def _predict(columns: Array, hi: Array, lo: Array, least: float, spare: Array, values: Array) -> None:
    rows = columns.shape[1]
    for at in range(0, rows, LANES):
        sums, whole = splat(hi[0]), at + LANES <= rows
        if whole:
            for j in range(len(columns)):
                prefetch(columns, j, at + _PREDICTED_ROWS_AHEAD + (j & (LANES - 1)))
                sums = times_plus(gather(columns, j, at), splat(hi[np.uint64(j + 1)]), sums)
            store(values, 0, at, sums)
        else:
            for j in range(len(columns)):
                sums = times_plus(gather_padded(columns, j, at), splat(hi[np.uint64(j + 1)]), sums)
            store(spare, 0, 0, sums)
            for lane in range(rows - at):
                values[0, at + lane] = spare[0, lane]
        if total(lesser(greater(sums, -sums) - splat(least), splat(0.0))) < 0:
            exact = splat(hi[0]), splat(lo[0])
            for j in range(len(columns)):
                column = gather_padded(columns, j, at), splat(0.0)
                exact = plus(exact, times(column, (splat(hi[j + 1]), splat(lo[j + 1]))))
            store(spare, 0, 0, exact[0] + exact[1])
            for lane in range(min(LANES, rows - at)):
                if abs(values[0, at + lane]) < least:
                    values[0, at + lane] = spare[0, lane]
