"""Sums over sparse rows, in time that grows with their entries alone.

Shifting the columns would fill them in. So the sums are of the columns as they are, after a column of ones,
and in double-double, which leaves digits to spare for shifting the sums instead.
"""

import numpy as np

from .double_double import DD, Numbers
from .error_free import Pair, normalised, plus, times
from .jit import OUT, STRIDED, Array, helper, kernel
from .precise import parts
from .sparse_rows import ROWS, SparseRows, entry


def gram_of(rows: SparseRows, weights: Array) -> DD:
    """AᵀWA for A = [1 columns]."""
    hi, lo = np.zeros((2, rows.width + 1, rows.width + 1))
    _gram(*rows.precise_arrays, weights, hi, lo)
    return DD(hi, lo)


def pulls_of(rows: SparseRows, residuals: Numbers, weights: Numbers) -> DD:
    """AᵀWr, with Σ w r² as one more row."""
    hi, lo = np.zeros((2, len(residuals), rows.width + 2))
    _pulls(*rows.precise_arrays, *parts(residuals), *parts(weights), hi, lo)
    return DD(hi, lo).T


@helper
def _add(hi: Array, lo: Array, row: int, column: int, value: Pair, exactly: bool = True) -> None:
    """Not `exactly`, a long sum keeps over 24 digits, which is enough to round to float64 after a shift."""
    at = np.uint64(row), np.uint64(column)
    total = plus((hi[at], lo[at]), value)
    hi[at], lo[at] = normalised(total) if exactly else total


@kernel(*ROWS, STRIDED, OUT, OUT)
def _gram(
    values: Array, _: Array, columns: Array, starts: Array, ends: Array, weights: Array, hi: Array, lo: Array
) -> None:
    for i in range(len(starts)):
        _add(hi, lo, 0, 0, (weights[0, i], 0.0), False)
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            weighted = times((weights[0, i], 0.0), (values[k], 0.0))
            _add(hi, lo, columns[k] + 1, 0, weighted, False)
            for other in range(np.uint64(starts[i]), k + np.uint64(1)):
                _add(hi, lo, columns[k] + 1, columns[other] + 1, times(weighted, (values[other], 0.0)), False)
    for row in range(len(hi)):
        _add(hi, lo, row, row, (0.0, 0.0))
        for column in range(row):
            _add(hi, lo, row, column, (hi[column, row], lo[column, row]))
            hi[column, row], lo[column, row] = hi[row, column], lo[row, column]


@kernel(*ROWS, *[STRIDED] * 4, OUT, OUT)
def _pulls(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    residuals_hi: Array,
    residuals_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    hi: Array,
    lo: Array,
) -> None:
    for target in range(len(hi)):
        for i in range(len(starts)):
            residual = residuals_hi[target, i], residuals_lo[target, i] if len(residuals_lo) else 0.0
            pull = times(residual, (weights_hi[0, i], weights_lo[0, i] if len(weights_lo) else 0.0))
            _add(hi, lo, target, 0, pull)
            _add(hi, lo, target, hi.shape[1] - 1, times(pull, residual))
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                _add(hi, lo, target, columns[k] + 1, times(pull, entry(values, values_lo, k)))
