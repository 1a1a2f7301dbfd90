"""Sparse maps between coefficients, in double-double."""

from typing import NamedTuple

import numpy as np

from .double_double import DD, Numbers, rounded
from .error_free import normalised, plus, times
from .jit import INDICES, OUT, STRIDED, VECTOR, Array, kernel


class Sparse(NamedTuple):
    """A matrix in double-double, as its entries."""

    rows: Array
    columns: Array
    values: DD
    shape: tuple[int, int] | None = None  # None for a square one.

    @staticmethod
    def of(dense: Numbers) -> "Sparse":
        rows, columns = np.array(rounded(dense).nonzero()).copy()
        return Sparse(rows, columns, DD.of(dense[rows, columns]), (dense.shape[0], dense.shape[1]))

    @staticmethod
    def diagonal(values: Array) -> "Sparse":
        places = np.arange(len(values))
        return Sparse(places, places, DD.of(values))

    def times(self, dense: Numbers) -> DD:
        hi, lo = np.zeros((2, (self.shape or dense.shape)[0], dense.shape[1]))
        dense = DD.of(dense)
        _scatter(self.rows, self.columns, self.values.hi, self.values.lo, dense.hi, dense.lo, hi, lo)
        return DD(hi, lo)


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
