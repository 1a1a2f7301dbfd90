"""The triangular factors of many small, tall matrices at once.

Rows are folded into R a strip at a time, by Householder's reflections of R stacked on the strip (Golub and
Van Loan, 2013, section 6.5.3). So R has the accuracy of QR, and the factors of different rows merge by
stacking them. Only the first columns are reduced. Of the others, what those leave is a sum of squares.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .float64 import Array
from .jit import FLOAT, INTEGER, OUT, helper, kernel
from .simd import LANES, load, splat, store, times_plus, total

_STRIP_ROWS = 256
_STEP = 2 * LANES


class Triangles(NamedTuple):
    factors: Array  # R, as (problems, reduced columns, all columns). A dependent column's row is 0.
    squares: Array  # (problems, the other columns)

    @staticmethod
    def of(values: Array, reduced: int, checked: int = 0, tolerance: float = 0) -> Triangles:
        """Of (columns, problems, rows).

        Each of the first `checked` columns is dependent if those before it leave only this share of it.
        """
        width, problems, _ = values.shape
        factors, squares = np.zeros((problems * reduced, width)), np.zeros((problems, width - reduced))
        flat = np.ascontiguousarray(values).reshape(width, -1)
        _triangulate(flat, reduced, checked, tolerance, np.empty((width, _STRIP_ROWS)), factors, squares)
        return Triangles(factors.reshape(problems, reduced, width), squares)

    def again(self, checked: int = 0, tolerance: float = 0) -> Triangles:
        """After the factors have been changed or stacked."""
        reduced = self.factors.shape[2] - self.squares.shape[1]
        factors, squares = Triangles.of(self.factors.transpose(2, 0, 1), reduced, checked, tolerance)
        return Triangles(factors, squares + self.squares)

    def merged(self, other: Triangles) -> Triangles:
        """Of the rows of both."""
        return Triangles(np.hstack([self.factors, other.factors]), self.squares + other.squares).again()


def back_substituted(factors: Array, right: Array) -> Array:
    """R⁻¹·right, for (problems, k, k) and (problems, k, count). A dependent column gets 0."""
    found = np.zeros(right.shape)
    for j in reversed(range(factors.shape[1])):
        left = right[:, j] - np.einsum("bi,bit->bt", factors[:, j, j + 1 :], found[:, j + 1 :])
        pivots = factors[:, j, j, None]
        np.divide(left, pivots, out=found[:, j], where=pivots != 0)
    return found


@helper
def _dot(strip: Array, j: int, k: int, rows: int) -> float:
    even = odd = splat(0.0)
    for i in range(0, rows, _STEP):
        even = times_plus(load(strip, j, i), load(strip, k, i), even)
        odd = times_plus(load(strip, j, i + LANES), load(strip, k, i + LANES), odd)
    return total(even + odd)


@helper
def _fold(
    strip: Array, rows: int, first: int, reduced: int, factors: Array, squares: Array, problem: int
) -> None:
    """Fold in the columns of the strip from the `first` on."""
    for j in range(first, reduced):
        below, row = _dot(strip, j, j, rows), problem * reduced + j
        if below == 0:
            continue
        pivot = -math.copysign(math.sqrt(factors[row, j] ** 2 + below), factors[row, j])
        head, factors[row, j] = factors[row, j] - pivot, pivot
        for k in range(j + 1, len(strip)):
            multiple = (head * factors[row, k] + _dot(strip, j, k, rows)) / (pivot * head)
            factors[row, k] += multiple * head
            for i in range(0, rows, LANES):
                store(strip, k, i, times_plus(splat(multiple), load(strip, j, i), load(strip, k, i)))
    for k in range(reduced, len(strip)):
        squares[problem, k - reduced] += _dot(strip, k, k, rows)


@kernel(OUT, INTEGER, INTEGER, FLOAT, OUT, OUT, OUT)
def _triangulate(
    values: Array, reduced: int, checked: int, tolerance: float, strip: Array, factors: Array, squares: Array
) -> None:
    length = values.shape[1] // max(len(squares), 1)
    for problem in range(len(squares)):
        for start in range(problem * length, (problem + 1) * length, _STRIP_ROWS):
            rows = min(_STRIP_ROWS, (problem + 1) * length - start)
            padded, whole = -(-rows // _STEP) * _STEP, rows // LANES * LANES
            for k in range(len(strip)):
                for i in range(0, whole, LANES):
                    store(strip, k, i, load(values, k, start + i))
                for i in range(whole, padded):
                    strip[k, i] = values[k, start + i] if i < rows else 0.0
            _fold(strip, padded, 0, reduced, factors, squares, problem)
        for j in range(checked):
            row, size = problem * reduced + j, 0.0
            for i in range(row - j, row + 1):
                size += factors[i, j] ** 2
            if factors[row, j] ** 2 <= tolerance**2 * size < np.inf:
                # What its row of R took from the later columns goes back to them, as one more row of data.
                for k in range(j, len(strip)):
                    for i in range(_STEP):
                        strip[k, i] = 0.0
                    strip[k, 0], factors[row, k] = factors[row, k], 0.0
                _fold(strip, _STEP, j + 1, reduced, factors, squares, problem)
