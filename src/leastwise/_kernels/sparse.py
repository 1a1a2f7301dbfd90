"""Rows of a sparse matrix, and sums over them in time that grows with their entries alone.

It is the compressed-row form, with the start and the end of each row kept apart. So any choice of rows shares
the matrix's own arrays.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .double_double import DD, Numbers, Pair, normalised, ones, plus, times
from .float64 import Array
from .jit import COLUMNS, INDICES, INTEGER, OUT, OUT_COLUMNS, STRIDED, VECTOR, helper, kernel
from .precise import Sparse, parts

ROWS = VECTOR, VECTOR, COLUMNS, INDICES, INDICES  # The types of `precise_arrays`.


class BandedColumns(NamedTuple):
    """Neighbouring columns of some family, which start at another place in each row."""

    firsts: Array  # Empty if they start at the first column in every row.
    values: Numbers  # (entries, rows)
    places: Array  # Of each of the family's columns in the matrix, or -1 for one that is left out.

    @staticmethod
    def whole(values: Numbers, places: Array) -> BandedColumns:
        return BandedColumns(np.empty(0, np.int64), values, places)


class Bands(NamedTuple):
    """Rows whose entries lie in a few bands, as those of splines and categories do."""

    bands: list[BandedColumns]
    width: int

    def sparse(self) -> SparseRows:
        bands = self.bands
        rows, entries = bands[0].values.shape[1], sum(len(band.values) for band in bands)
        precise = any(isinstance(band.values, DD) for band in bands)
        hi, lo = np.empty((rows, entries)), np.empty((rows * precise, entries))
        columns, at = np.empty((rows, entries), np.int32), 0
        for firsts, values, places in bands:
            _place(firsts, *parts(values), places, at, hi, lo, columns)
            at += len(values)
        bounds = np.arange(0, rows * entries + 1, entries)
        return SparseRows(
            hi.ravel(), columns.ravel(), bounds[:-1], bounds[1:], self.width, lo.ravel() if precise else None
        )

    def dense(self) -> Array:
        return self.sparse().dense()

    def with_constant(self) -> Bands:
        """With a column of ones before the others."""
        constant = BandedColumns.whole(ones(self.bands[0].values.shape[1]), np.zeros(1, np.int64))
        moved = [band._replace(places=band.places + (band.places >= 0)) for band in self.bands]
        return Bands([constant, *moved], self.width + 1)


@dataclass(frozen=True)
class SparseRows:
    """Row i has `values[k]` in `columns[k]`, for k from `starts[i]` up to `ends[i]`."""

    values: Array
    columns: Array  # int32
    starts: Array  # int64
    ends: Array
    width: int
    lo: Array | None = None  # What `values` lack of double-double.

    @staticmethod
    def of(dense: Array) -> SparseRows:
        """Every entry of a (columns, rows) array."""
        width, rows = dense.shape
        starts, columns = np.arange(rows) * width, np.tile(np.arange(width, dtype=np.int32), rows)
        return SparseRows(np.ascontiguousarray(dense.T).ravel(), columns, starts, starts + width, width)

    @staticmethod
    def of_map(matrix: Sparse, width: int) -> SparseRows:
        """The rows that have entries."""
        order = matrix.rows.argsort(kind="stable")
        bounds = np.flatnonzero(np.diff(matrix.rows[order], prepend=-1, append=-1))
        values, columns = matrix.values[order], matrix.columns[order].astype(np.int32)
        return SparseRows(values.hi, columns, bounds[:-1], bounds[1:], width, values.lo)

    @staticmethod
    def of_scipy(matrix: Any) -> SparseRows:
        """From compressed rows."""
        bounds, columns = matrix.indptr.astype(np.int64), np.ascontiguousarray(matrix.indices, np.int32)
        return SparseRows(
            np.ascontiguousarray(matrix.data), columns, bounds[:-1], bounds[1:], matrix.shape[1]
        )

    def as_scipy(self) -> Any:
        """A copy in float64."""
        from scipy.sparse import csr_array

        _, columns, values = self.entries()
        bounds = np.append(0, (self.ends - self.starts).cumsum())
        bounds = bounds.astype(np.int32 if bounds[-1] < 2**31 else np.int64)
        return csr_array((values, columns, bounds), shape=(len(self.starts), self.width))

    @cached_property
    def density(self) -> int:
        """The entries in an average row, rounded up."""
        return int((self.ends - self.starts).sum()) // max(len(self.starts), 1) + 1

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.values, self.columns, self.starts, self.ends

    @property
    def precise_arrays(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.values, self.values[:0] if self.lo is None else self.lo, *self.arrays[1:]

    def take(self, index: slice | Array) -> SparseRows:
        starts, ends = np.ascontiguousarray(self.starts[index]), np.ascontiguousarray(self.ends[index])
        return replace(self, starts=starts, ends=ends)

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, column and value of each."""
        counts = self.ends - self.starts
        places = np.arange(counts.sum()) + (self.ends - counts.cumsum()).repeat(counts)
        return np.arange(len(counts)).repeat(counts), self.columns[places], self.values[places]

    def dense(self) -> Array:
        """As (columns, rows), in float64."""
        matrix = np.zeros((len(self.starts), self.width))
        _fill(*self.precise_arrays, matrix)
        return matrix.T

    def limits(self) -> Array:
        """The lowest and the highest value of each column."""
        _, columns, values = self.entries()
        has_zero = np.bincount(columns, minlength=self.width) < len(self.starts)
        limits = np.where(has_zero, 0, [[np.inf], [-np.inf]])
        np.minimum.at(limits[0], columns, values)
        np.maximum.at(limits[1], columns, values)
        return limits

    def column(self, position: int) -> Array:
        rows, columns, values = self.entries()
        return np.bincount(rows, np.where(columns == position, values, 0), len(self.starts)).astype(float)

    def rows_with(self, test: np.ufunc) -> Array:
        """Which rows have an entry that passes the test."""
        rows, _, values = self.entries()
        return np.bincount(rows[test(values)], minlength=len(self.starts)) > 0

    def add_times(self, coef: DD, constants: DD, sums: DD) -> None:
        """Add `constants` and the rows times `coef` to `sums`, which are contiguous (targets, rows)."""
        _add_times(*self.precise_arrays, coef.hi, coef.lo, *parts(constants[None]), sums.hi, sums.lo)


@helper
def entry(values: Array, lo: Array, k: int) -> Pair:
    return values[k], lo[k] if len(lo) else 0.0


@kernel(INDICES, STRIDED, STRIDED, INDICES, INTEGER, OUT, OUT, OUT_COLUMNS)
def _place(
    firsts: Array,
    band_hi: Array,
    band_lo: Array,
    places: Array,
    at: int,
    hi: Array,
    lo: Array,
    columns: Array,
) -> None:
    for i in range(len(hi)):
        first = firsts[i] if len(firsts) else 0
        for k in range(len(band_hi)):
            place, slot = places[np.uint64(first + k)], np.uint64(at + k)
            columns[i, slot], hi[i, slot] = max(place, 0), band_hi[k, i] * (place >= 0)
            if len(lo):
                lo[i, slot] = band_lo[k, i] * (place >= 0) if len(band_lo) else 0.0


@kernel(*ROWS, OUT)
def _fill(values: Array, _: Array, columns: Array, starts: Array, ends: Array, matrix: Array) -> None:
    for i in range(len(starts)):
        for k in range(starts[i], ends[i]):
            matrix[i, columns[k]] += values[k]


@kernel(*ROWS, *[STRIDED] * 4, OUT, OUT)
def _add_times(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    coef_hi: Array,
    coef_lo: Array,
    constants_hi: Array,
    constants_lo: Array,
    hi: Array,
    lo: Array,
) -> None:
    for target in range(len(hi)):
        for i in range(len(starts)):
            total = plus((hi[target, i], lo[target, i]), (constants_hi[0, target], constants_lo[0, target]))
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                at = np.uint64(columns[k]), target
                total = plus(total, times(entry(values, values_lo, k), (coef_hi[at], coef_lo[at])))
            hi[target, i], lo[target, i] = normalised(total)


def sparse_gram(rows: SparseRows, weights: Array) -> DD:
    """AᵀWA for A = [1 columns], to 24 digits, with each product on one side of the diagonal only."""
    hi, lo = np.zeros((2, rows.width + 1, rows.width + 1))
    _gram(*rows.precise_arrays, weights, hi, lo)
    return DD(hi, lo)


def sparse_gradient(rows: SparseRows, residuals: Numbers, weights: Numbers, exactly: bool) -> DD:
    """AᵀWr for A = [1 columns], with Σ w r² as one more row. It has 32 digits if `exactly`, and else 24."""
    hi, lo = np.zeros((2, len(residuals), rows.width + 2))
    _gradient(*rows.precise_arrays, *parts(residuals), *parts(weights), exactly, hi, lo)
    return DD(hi, lo).T


@helper
def _add(hi: Array, lo: Array, row: int, column: int, value: Pair, exactly: int = True) -> None:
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


@kernel(*ROWS, *[STRIDED] * 4, INTEGER, OUT, OUT)
def _gradient(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    residuals_hi: Array,
    residuals_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    exactly: int,
    hi: Array,
    lo: Array,
) -> None:
    for target in range(len(hi)):
        for i in range(len(starts)):
            residual = residuals_hi[target, i], residuals_lo[target, i] if len(residuals_lo) else 0.0
            weighted = times(residual, (weights_hi[0, i], weights_lo[0, i] if len(weights_lo) else 0.0))
            _add(hi, lo, target, 0, weighted, exactly)
            _add(hi, lo, target, hi.shape[1] - 1, times(weighted, residual), exactly)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                _add(hi, lo, target, columns[k] + 1, times(weighted, entry(values, values_lo, k)), exactly)
        for column in range(hi.shape[1]):
            _add(hi, lo, target, column, (0.0, 0.0))
