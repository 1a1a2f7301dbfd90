"""For each row, the squared length of its image under a matrix, which is never written out."""

from typing import Any

import numpy as np

from .jit import INDICES, OUT, STRIDED, VECTOR, Array, helper, kernel
from .simd import LANES, gather, gather_padded, load, prefetch, splat, store, times_plus

_STRIP = 3 * LANES
_ROWS_AHEAD = 4 * _STRIP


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
                prefetch(columns, j, at + i + _ROWS_AHEAD + (j & (LANES - 1)))
                if at + _STRIP <= columns.shape[1]:
                    store(strip, j + 1, i, gather(columns, j, at + i) - splat(shift[np.uint64(j)]))
                else:
                    store(strip, j + 1, i, gather_padded(columns, j, at + i) - splat(shift[j]))
        squares = _thrice(0.0)
        for group in range(len(depths)):
            a = b = c = d = _thrice(0.0)
            for j in range(depths[group]):
                values = load(strip, j, 0), load(strip, j, LANES), load(strip, j, 2 * LANES)
                own = matrix[np.uint64(group * len(strip) + j)]
                a, b = _plus(a, _thrice(own[0]), values), _plus(b, _thrice(own[1]), values)
                c, d = _plus(c, _thrice(own[2]), values), _plus(d, _thrice(own[3]), values)
            squares = _plus(_plus(_plus(_plus(squares, a, a), b, b), c, c), d, d)
        for i in range(3):
            store(lengths, 0, at + i * LANES, squares[i])
