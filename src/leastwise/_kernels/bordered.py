"""Symmetric matrices that are a band with a dense border, as the moments of a spline beside other terms are.

The first `lead` rows and columns have three diagonals on each side. The factor H = UᵀDU keeps that shape, so
its time and memory are linear in the lead. So are those of the entries of Z = H⁻¹ that lie in the same shape,
which follow from the last row up (Takahashi, Fagan and Chin, 1973):

    Zⱼₖ = δⱼₖ / dⱼ − Σᵢ Uⱼᵢ·Zᵢₖ,   for i > j and k ≥ j.

A roughness penalty on k knots has a condition number near k⁴, which is past float64 for a few thousand. So
all this runs in double-double unless it is told otherwise.

Row j of the stored array has the entries (j, j) to (j, j + 3) of the band, and then those of the border.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .double_double import DD, Numbers, Pair, normalised, over, plus, rounded, times
from .float64 import Array
from .jit import INDICES, INTEGER, OUT, STRIDED, VECTOR, helper, kernel
from .precise import parts
from .simd import LANES, fma, gather_padded, load, splat, store, times_plus
from .sparse import ROWS, BandedColumns, SparseRows, entry

# Two bands are the same one, or the first has the same columns in every row, or both move.
_SAME, _FIXED, _CROSSED = range(3)
BAND = LANES  # A cubic spline's four columns are one vector.


def _padded(count: int) -> int:
    return -(-count // LANES) * LANES


@dataclass(frozen=True)
class BorderedMatrix:
    """Of the border's own square, only the upper triangle counts. These merge by `+`."""

    entries: DD  # (size, BAND + the border, padded)
    lead: int

    @staticmethod
    def zeros(size: int, lead: int) -> BorderedMatrix:
        return BorderedMatrix(DD.zeros(size, BAND + _padded(size - lead)), lead)

    @staticmethod
    def of(dense: Numbers) -> BorderedMatrix:
        """With no band."""
        matrix = BorderedMatrix.zeros(len(dense), 0)
        matrix.entries[:, BAND : BAND + len(dense)] = dense
        return matrix

    def __len__(self) -> int:
        return len(self.entries)

    def __add__(self, other: BorderedMatrix) -> BorderedMatrix:
        return BorderedMatrix(self.entries + other.entries, self.lead)

    @property
    def _diagonal_places(self) -> tuple[Array, Array]:
        rows = np.arange(len(self))
        return rows, np.where(rows < self.lead, 0, BAND + rows - self.lead)

    def diagonal(self) -> DD:
        return self.entries[self._diagonal_places]

    def split(self, size: int) -> tuple[BorderedMatrix, DD]:
        """Its first so many rows and columns, which must hold the lead, and the rest of those rows."""
        first, end = BorderedMatrix.zeros(size, self.lead), BAND + size - self.lead
        first.entries[:, :end] = self.entries[:size, :end]
        return first, self.entries[:size, end : BAND + len(self) - self.lead]

    def upper(self) -> DD:
        """The upper triangle, written out."""
        dense, lead = DD.zeros(len(self), len(self)), self.lead
        dense[:, lead:] = self.entries[:, BAND : BAND + len(self) - lead]
        for offset in range(BAND):
            rows = np.arange(lead - offset)
            dense[rows, rows + offset] = self.entries[rows, offset]
        return DD(np.triu(dense.hi), np.triu(dense.lo))

    def add_products(self, bands: Sequence[BandedColumns], roots: Array) -> None:
        """Add AᵀWA to 24 digits, for the roots of W. The `places` of the bands are those in this matrix."""
        pieces = [
            (firsts, rounded(values)[at : at + BAND], places[at:] if len(firsts) else places[at : at + BAND])
            for firsts, values, places in bands
            for at in range(0, len(values), BAND)
        ]
        for k, ours in enumerate(pieces):
            for theirs in pieces[k:]:
                a, b = (
                    (ours, theirs)
                    if (len(ours[0]), len(ours[1])) <= (len(theirs[0]), len(theirs[1]))
                    else (theirs, ours)
                )
                kind = _SAME if a is b else _CROSSED if len(a[0]) else _FIXED
                shape = (len(a[2]), len(b[2]) + BAND) if kind == _CROSSED else (len(b[2]), BAND * len(a[1]))
                sums = np.zeros((2, *shape))
                _sum_products(a[0], a[1].T, b[0], b[1].T, roots, kind, *sums)
                _scatter_products(
                    sums[0], sums[1], a[2], b[2], kind, self.lead, self.entries.hi, self.entries.lo
                )

    def holds(self, rows: SparseRows) -> Array:
        """For each row, whether the products of its entries lie in this shape. No row may be empty."""
        in_lead = (rows.columns < self.lead) & (rows.values != 0)
        last = np.maximum.reduceat(np.where(in_lead, rows.columns, 0), rows.starts)
        return last - np.minimum.reduceat(np.where(in_lead, rows.columns, self.lead), rows.starts) < BAND

    def plus_rows(self, rows: SparseRows, weights: Array, precise: bool = True) -> BorderedMatrix:
        """With Σ w·p·pᵀ added, over rows p that it `holds`."""
        hi, lo = self.entries.hi.copy(), self.entries.lo.copy()
        _add_rows(*rows.precise_arrays, weights, self.lead, precise, hi, lo)
        return BorderedMatrix(DD(hi, lo), self.lead)

    def quadratic_forms(self, rows: SparseRows) -> Array:
        """pᵀ·H·p for each row p that it `holds`."""
        forms = np.empty((1, len(rows.starts)))
        _quadratic_forms(*rows.precise_arrays, self.lead, self.entries.hi, self.entries.lo, forms)
        return forms[0]

    def factorise(self, floors: Array, precise: bool = True) -> BorderedFactor:
        """A row whose pivot is not above its floor is left out, with its column."""
        hi, lo, inverses = self.entries.hi.copy(), self.entries.lo.copy(), np.zeros((2, len(self)))
        _factorise(floors, self.lead, precise, hi, lo, inverses)
        return BorderedFactor(BorderedMatrix(DD(hi, lo), self.lead), DD(*inverses), precise)


@dataclass(frozen=True)
class BorderedFactor:
    """H = UᵀDU, as an operator. Right-hand sides are (size, count)."""

    upper: BorderedMatrix  # U, without its diagonal of ones.
    inverse_pivots: DD  # 1 / d, or 0 for a row that was left out.
    precise: bool

    @property
    def kept(self) -> Array:
        return self.inverse_pivots.hi > 0

    @property
    def log_determinant(self) -> float:
        return -float(np.log(self.inverse_pivots.hi[self.kept]).sum())

    def forward(self, right: Numbers) -> DD:
        """U⁻ᵀ·right. With z that, rightᵀ·H⁻¹·right = zᵀ·D⁻¹·z."""
        return self._substituted(right, True, self.precise)

    def backward(self, forward: DD) -> DD:
        """H⁻¹·right, from what `forward` gave."""
        return self._substituted(forward * self.inverse_pivots[:, None], False, self.precise)

    def root(self) -> Array:
        """M = U⁻¹·D^−½, so that M·Mᵀ = H⁻¹. U has half the condition of H, so float64 will do."""
        return self._substituted(np.diag(np.sqrt(self.inverse_pivots.hi)), False, False).hi

    def _substituted(self, right: Numbers, forward: bool, precise: bool) -> DD:
        size, count = right.shape
        found, upper = DD.zeros(size, _padded(count)), self.upper
        found[:, :count] = right
        _substitute(upper.entries.hi, upper.entries.lo, upper.lead, forward, precise, found.hi, found.lo)
        return found[:, :count]

    @cached_property
    def inverse(self) -> BorderedMatrix:
        """The entries of H⁻¹ that lie in the shape of H."""
        upper, pivots = self.upper, self.inverse_pivots
        found = DD.zeros(*upper.entries.shape)
        _invert(*parts(upper.entries), pivots.hi, pivots.lo, upper.lead, self.precise, found.hi, found.lo)
        return BorderedMatrix(found, upper.lead)


class BandedRoot(NamedTuple):
    """M with M·Mᵀ = H⁻¹, for a matrix whose rows were put in the `order` that gives it its shape."""

    factor: BorderedFactor
    order: Array

    def dense(self) -> Array:
        return self.factor.root()[self.order.argsort()]

    def squared_lengths(self, rows: SparseRows) -> Array:
        """‖Mᵀp‖² for each row p."""
        inverse = self.factor.inverse
        rows = replace(rows, columns=self.order.argsort().astype(np.int32)[rows.columns])
        held, lengths = inverse.holds(rows), np.empty(len(rows.starts))
        lengths[held] = inverse.quadratic_forms(rows.take(held))
        if not held.all():
            solved = self.factor.forward(rows.take(~held).dense()).hi
            lengths[~held] = np.einsum("ji,ji,j->i", solved, solved, self.factor.inverse_pivots.hi)
        return np.maximum(lengths, 0)


@helper
def _at(a: int, b: int, lead: int) -> Any:
    """Where the entry (a, b) is stored."""
    row, column = min(a, b), max(a, b)
    return np.uint64(row), np.uint64(column - row if column < lead else BAND + column - lead)


@helper
def _after(row: int, lead: int, size: int) -> Any:
    """The places in a stored row that lie right of its diagonal."""
    return range(1 if row < lead else BAND + row - lead + 1, BAND + size - lead)


@helper
def _column(row: int, place: int, lead: int) -> int:
    return row + place if place < BAND else lead + place - BAND


@helper
def _plus_product(total: Pair, a: Pair, b: Pair, precise: int) -> Pair:
    if precise:
        return normalised(plus(total, times(a, b)))
    return times_plus(a[0], b[0], total[0]), total[1]


@helper
def _add_multiple(
    hi: Array, lo: Array, row: int, factor: Pair, source: int, start: int, precise: int
) -> None:
    """Of another row, from the vector that holds `start` on."""
    lanes, span = (splat(factor[0]), splat(factor[1])), range(start - start % LANES, hi.shape[1], LANES)
    if not precise:
        for at in span:
            store(hi, row, at, times_plus(lanes[0], load(hi, source, at), load(hi, row, at)))
        return
    for at in span:
        total, other = (load(hi, row, at), load(lo, row, at)), (load(hi, source, at), load(lo, source, at))
        total = _plus_product(total, lanes, other, True)
        store(hi, row, at, total[0])
        store(lo, row, at, total[1])


@kernel(INDICES, STRIDED, INDICES, STRIDED, STRIDED, INTEGER, OUT, OUT)
def _sum_products(
    firsts_a: Array, a: Array, firsts_b: Array, b: Array, roots: Array, kind: int, hi: Array, lo: Array
) -> None:
    """Unless both bands move, the sums are kept by b's first column. Then no two vectors overlap."""
    for i in range(np.uint64(len(a))):
        first, root = firsts_a[i] if kind == _CROSSED else 0, roots[0, i]
        start, theirs = firsts_b[i] if len(firsts_b) else 0, gather_padded(b, i, 0) * splat(root)
        for k in range(a.shape[1]):
            row, at = (first + k, start) if kind == _CROSSED else (start, BAND * k)
            ours = splat(a[i, np.uint64(k)] * root)
            total = plus(
                (load(hi, row, at), load(lo, row, at)), (ours * theirs, fma(ours, theirs, -(ours * theirs)))
            )
            store(hi, row, at, total[0])
            store(lo, row, at, total[1])


@kernel(STRIDED, STRIDED, INDICES, INDICES, INTEGER, INTEGER, OUT, OUT)
def _scatter_products(
    sums_hi: Array,
    sums_lo: Array,
    places_a: Array,
    places_b: Array,
    kind: int,
    lead: int,
    hi: Array,
    lo: Array,
) -> None:
    for row in range(len(sums_hi)):
        for place in range(sums_hi.shape[1]):
            if sums_hi[row, place] == 0 and sums_lo[row, place] == 0:
                continue
            same = kind == _SAME
            j, k = (row, place) if kind == _CROSSED else (row * same + place // BAND, row + place % BAND)
            if j >= len(places_a) or k >= len(places_b) or (same and k < j):
                continue
            a, b = places_a[j], places_b[k]
            if min(a, b) >= 0:
                # Two members of a periodic family can be one column.
                twice, at = 2.0 if a == b and not (same and j == k) else 1.0, _at(a, b, lead)
                hi[at], lo[at] = normalised(
                    plus((hi[at], lo[at]), (twice * sums_hi[row, place], twice * sums_lo[row, place]))
                )


@kernel(*ROWS, VECTOR, INTEGER, INTEGER, OUT, OUT)
def _add_rows(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    weights: Array,
    lead: int,
    precise: int,
    hi: Array,
    lo: Array,
) -> None:
    for i in range(len(starts)):
        for j in range(starts[i], ends[i]):
            weighted = times((weights[i], 0.0), entry(values, values_lo, j))
            for k in range(starts[i], ends[i]):
                if columns[j] <= columns[k] and values[j] != 0 and values[k] != 0:
                    at = _at(columns[j], columns[k], lead)
                    hi[at], lo[at] = _plus_product(
                        (hi[at], lo[at]), weighted, entry(values, values_lo, k), precise
                    )


@kernel(*ROWS, INTEGER, STRIDED, STRIDED, OUT)
def _quadratic_forms(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    lead: int,
    hi: Array,
    lo: Array,
    forms: Array,
) -> None:
    for i in range(len(starts)):
        total = 0.0, 0.0
        for j in range(starts[i], ends[i]):
            inner = 0.0, 0.0
            for k in range(starts[i], j + 1):
                if values[j] != 0 and values[k] != 0:
                    at, value, count = (
                        _at(columns[j], columns[k], lead),
                        entry(values, values_lo, k),
                        2.0 - (j == k),
                    )
                    inner = plus(inner, times((count * hi[at], count * lo[at]), value))
            total = plus(total, times(inner, entry(values, values_lo, j)))
        forms[0, i] = total[0] + total[1]


@kernel(VECTOR, INTEGER, INTEGER, OUT, OUT, OUT)
def _factorise(floors: Array, lead: int, precise: int, hi: Array, lo: Array, inverses: Array) -> None:
    size = len(hi)
    for j in range(size):
        pivot, later = (hi[_at(j, j, lead)], lo[_at(j, j, lead)] * precise), _after(j, lead, size)
        inverse = normalised(over((1.0, 0.0), pivot)) if pivot[0] > floors[j] else (0.0, 0.0)
        inverses[0, j], inverses[1, j] = inverse
        for place in later:
            if hi[j, place] == 0:
                continue
            share, row = (
                normalised(times((hi[j, place], lo[j, place] * precise), inverse)),
                _column(j, place, lead),
            )
            factor = -share[0], -share[1]
            for k in range(place, BAND):
                total = hi[row, k - place], lo[row, k - place]
                hi[row, k - place], lo[row, k - place] = _plus_product(
                    total, factor, (hi[j, k], lo[j, k]), precise
                )
            _add_multiple(hi, lo, row, factor, j, max(place, BAND), precise)
        for place in later:
            hi[j, place], lo[j, place] = normalised(times((hi[j, place], lo[j, place] * precise), inverse))
        for place in range(later.start):
            hi[j, place] = lo[j, place] = 0.0


@kernel(STRIDED, STRIDED, INTEGER, INTEGER, INTEGER, OUT, OUT)
def _substitute(
    upper_hi: Array, upper_lo: Array, lead: int, forward: int, precise: int, hi: Array, lo: Array
) -> None:
    size = len(hi)
    for step in range(size):
        j = step if forward else size - 1 - step
        for place in _after(j, lead, size):
            if upper_hi[j, place] != 0:
                other = _column(j, place, lead)
                row, source = (other, j) if forward else (j, other)
                _add_multiple(hi, lo, row, (-upper_hi[j, place], -upper_lo[j, place]), source, 0, precise)


@kernel(OUT, OUT, VECTOR, VECTOR, INTEGER, INTEGER, OUT, OUT)
def _invert(
    upper_hi: Array,
    upper_lo: Array,
    inverses_hi: Array,
    inverses_lo: Array,
    lead: int,
    precise: int,
    hi: Array,
    lo: Array,
) -> None:
    size = len(hi)
    for j in range(size - 1, -1, -1):
        later = _after(j, lead, size)
        for place in later:
            if upper_hi[j, place] != 0:
                factor = -upper_hi[j, place], -upper_lo[j, place]
                _add_multiple(hi, lo, j, factor, _column(j, place, lead), max(later.start, BAND), precise)
        # The band, and last the diagonal, which needs the rest of the row.
        for k in range(min(j + BAND, lead) - 1 if j < lead else j, j - 1, -1):
            total = (inverses_hi[j], inverses_lo[j]) if k == j else (0.0, 0.0)
            for place in later:
                if upper_hi[j, place] != 0:
                    at = _at(_column(j, place, lead), k, lead)
                    total = _plus_product(
                        total, (-upper_hi[j, place], -upper_lo[j, place]), (hi[at], lo[at]), precise
                    )
            hi[_at(j, k, lead)], lo[_at(j, k, lead)] = total
        if j >= lead:  # The rows above read both triangles of the border's square.
            for k in range(j + 1, size):
                hi[k, BAND + j - lead], lo[k, BAND + j - lead] = hi[_at(j, k, lead)], lo[_at(j, k, lead)]
