"""Columns that each lie in an array of their own, as a data frame's do, read where they are."""

from typing import NamedTuple

import numpy as np

from .float64 import Array
from .jit import INDICES, OUT, helper, kernel
from .simd import LANES, greater, lesser, load, pointer_to, prefetch, splat, store

ALL_ROWS = np.empty(0, np.int64)
_STRETCH = 256


class ColumnPointers(NamedTuple):
    arrays: list[Array]  # They are held so that their addresses stay good.
    addresses: Array
    rows: int
    positions: Array  # Of the rows in them, ascending, unless it is `ALL_ROWS`.

    @staticmethod
    def can_read(array: object) -> bool:
        return type(array) is np.ndarray and array.dtype == np.float64 and array.flags.c_contiguous

    @staticmethod
    def of(arrays: list[Array]) -> "ColumnPointers":
        return ColumnPointers(arrays, np.array([one.ctypes.data for one in arrays]), len(arrays[0]), ALL_ROWS)

    def dense(self) -> Array:
        """As (columns, rows)."""
        matrix = np.empty((len(self.arrays), self.rows))
        _dense(self.addresses, self.positions, matrix)
        return matrix

    def gaps(self) -> Array:
        """Which rows have a NaN. It must have `ALL_ROWS`."""
        marks = np.zeros((1, self.rows))
        _mark_gaps(self.addresses, marks)
        return np.isnan(marks[0])


@helper
def fetch(addresses: Array, positions: Array, start: int, count: int, matrix: Array) -> None:
    """Copy `count` rows from `start`, and ask for the next as many to be brought into cache."""
    for j in range(len(addresses)):
        column, whole, at = pointer_to(addresses[j]), count - count % LANES, np.uint64
        if len(positions):
            for i in range(0, whole, LANES):
                row = positions[at(start + i)]
                prefetch(column, 0, row + count)
                if positions[at(start + i + LANES - 1)] == row + LANES - 1:
                    store(matrix, j, i, load(column, 0, row))
                else:
                    for k in range(i, i + LANES):
                        matrix[j, at(k)] = column[positions[at(start + k)]]
        else:
            for i in range(0, whole, LANES):
                prefetch(column, 0, start + i + count)
                store(matrix, j, i, load(column, 0, start + i))
        for i in range(whole, count):
            matrix[j, i] = column[positions[start + i] if len(positions) else start + i]


@kernel(INDICES, INDICES, OUT)
def _dense(addresses: Array, positions: Array, matrix: Array) -> None:
    fetch(addresses, positions, 0, matrix.shape[1], matrix)


@kernel(INDICES, OUT)
def _mark_gaps(addresses: Array, marks: Array) -> None:
    """Clipping at 0 from both sides leaves only NaN."""
    zero, whole = splat(0.0), marks.shape[1] - marks.shape[1] % LANES
    for start in range(0, whole, _STRETCH):
        for address in addresses:
            for i in range(start, min(start + _STRETCH, whole), LANES):
                prefetch(pointer_to(address), 0, i + _STRETCH)
                clipped = greater(zero, lesser(zero, load(pointer_to(address), 0, i)))
                store(marks, 0, i, load(marks, 0, i) + clipped)
    for address in addresses:
        for i in range(whole, marks.shape[1]):
            marks[0, i] += np.nan if np.isnan(pointer_to(address)[i]) else 0.0
