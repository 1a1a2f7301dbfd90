"""Rows of a sparse matrix. Any choice of them shares the matrix's own arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .double_double import DD
from .jit import Array
from .precise import Sparse


@dataclass(frozen=True)
class SparseRows:
    """Row i has `values[k]` in `columns[k]`, for k from `starts[i]` up to `ends[i]`."""

    values: Array
    columns: Array  # int32
    starts: Array  # int64
    ends: Array
    width: int

    @staticmethod
    def of(dense: Array) -> SparseRows:
        """Every entry of a (columns, rows) array."""
        width, rows = dense.shape
        starts, columns = np.arange(rows) * width, np.tile(np.arange(width, dtype=np.int32), rows)
        return SparseRows(np.ascontiguousarray(dense.T).ravel(), columns, starts, starts + width, width)

    @cached_property
    def density(self) -> int:
        """The entries in an average row, rounded up."""
        return int((self.ends - self.starts).sum()) // max(len(self.starts), 1) + 1

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.values, self.columns, self.starts, self.ends

    def take(self, index: slice | Array) -> SparseRows:
        starts, ends = np.ascontiguousarray(self.starts[index]), np.ascontiguousarray(self.ends[index])
        return replace(self, starts=starts, ends=ends)

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, column and value of each."""
        counts = self.ends - self.starts
        places = np.arange(counts.sum()) + (self.ends - counts.cumsum()).repeat(counts)
        return np.arange(len(counts)).repeat(counts), self.columns[places], self.values[places]

    def dense(self) -> Array:
        """As (columns, rows)."""
        (rows, columns, values), matrix = self.entries(), np.zeros((len(self.starts), self.width))
        matrix[rows, columns] = values
        return matrix.T

    def column(self, position: int) -> Array:
        rows, columns, values = self.entries()
        return np.bincount(rows, np.where(columns == position, values, 0), len(self.starts)).astype(float)

    def rows_with(self, test: np.ufunc) -> Array:
        """Which rows have an entry that passes the test."""
        rows, _, values = self.entries()
        return np.bincount(rows[test(values)], minlength=len(self.starts)) > 0

    def times(self, coef: DD) -> DD:
        rows, columns, values = self.entries()
        return Sparse(rows, columns.astype(np.int64), DD.of(values), (len(self.starts), self.width)).times(
            coef
        )
