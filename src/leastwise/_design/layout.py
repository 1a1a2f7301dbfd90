"""A design's columns as bands: in any row, only one level of a category and four B-splines are not zero.

A product of families is numbered as their Kronecker product, with a spline last. Its entries are then one
band of that spline for each entry of the other factors.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from .._data.table import Table
from .._kernels.double_double import Numbers, concatenate
from .._kernels.float64 import Array
from .._kernels.sparse import BandedColumns, Bands
from .families import Family
from .powers import ChebyshevBasis

# Neighbouring columns with the same owners, as the rows to take from each owner.
ColumnRun = list[tuple[ChebyshevBasis | Family, slice | Array]]


class _Product(NamedTuple):
    owners: list[ChebyshevBasis | Family]
    sizes: list[int]  # Of each owner's numbering.
    places: Array  # For each number, the column, or −1.

    @property
    def entries(self) -> int:
        return math.prod(_active(owner) or size for owner, size in zip(self.owners, self.sizes, strict=True))


@dataclass(frozen=True)
class BandLayout:
    """Columns count without the intercept."""

    banded: list[_Product]
    dense: list[ColumnRun]
    dense_places: Array
    width: int

    @staticmethod
    def of(runs: Sequence[ColumnRun]) -> BandLayout:
        banded: dict[tuple[ChebyshevBasis | Family, ...], list[tuple[Array, Array]]] = defaultdict(list)
        dense, dense_places, width = [], [np.empty(0, int)], 0
        for run in runs:
            run = sorted(run, key=lambda pair: _active(pair[0]))
            members = np.array([as_indices(rows) for _, rows in run])
            places, width = width + np.arange(members.shape[1]), width + members.shape[1]
            if _active(run[-1][0]):
                banded[tuple(owner for owner, _ in run)].append((members, places))
            else:
                dense.append(run)
                dense_places.append(places)
        products = [
            _numbered(list(owners), *map(np.hstack, zip(*found, strict=True)))
            for owners, found in banded.items()
        ]
        return BandLayout(products, dense, np.concatenate(dense_places), width)

    @property
    def entries(self) -> int:
        """How many values a row has."""
        return len(self.dense_places) + sum(product.entries for product in self.banded)

    @cached_property
    def lead(self) -> Array:
        """The most columns that have one band in each row, in its order. Their moments are a band too."""
        single = (one.places for one in self.banded if one.entries == _active(one.owners[-1]))
        kept = (places[places >= 0] for places in single)
        return max((one for one in kept if np.bincount(one).max() == 1), key=len, default=np.empty(0, int))

    def bands(self, table: Table, precise: bool) -> Bands:
        @cache
        def band(owner: ChebyshevBasis | Family) -> tuple[Array | int, Numbers]:
            return (
                owner.band(table, precise)
                if isinstance(owner, Family) and owner.active
                else (0, owner.values(table, precise))
            )

        bands = []
        for owners, sizes, places in self.banded:
            (firsts, values), *others = map(band, reversed(owners))
            found, stride = [(firsts, values)], sizes[-1]
            for (starts, factors), size in zip(others, sizes[-2::-1], strict=True):
                found = [
                    (at + (starts + k) * stride, own * factors[k : k + 1])
                    for k in range(len(factors))
                    for at, own in found
                ]
                stride *= size
            bands += [BandedColumns(np.asarray(at), own, places) for at, own in found]
        if self.dense:
            columns = [
                reduce(operator.mul, (band(owner)[1][rows] for owner, rows in run)) for run in self.dense
            ]
            bands.append(BandedColumns.whole(concatenate(columns), self.dense_places))
        return Bands(bands, self.width)


def as_indices(rows: slice | Array) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def _active(owner: ChebyshevBasis | Family) -> int:
    return owner.active if isinstance(owner, Family) else 0


def _numbered(owners: list[ChebyshevBasis | Family], members: Array, columns: Array) -> _Product:
    """`members` has the row of each owner for each of the `columns`."""
    counts = [len(one.names) if isinstance(one, Family) else one.highest - one.first + 1 for one in owners]
    places = np.full(counts, -1)
    places[tuple(members)] = columns
    numbering = [
        one.band_members if isinstance(one, Family) else np.arange(n)
        for one, n in zip(owners, counts, strict=True)
    ]
    return _Product(owners, list(map(len, numbering)), places[np.ix_(*numbering)].ravel())
