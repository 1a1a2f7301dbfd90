"""Sums of the rows' scores in clusters, one way or several (Cameron, Gelbach and Miller, 2011).

With two ways to cluster, the middle of the sandwich is M₁ + M₂ − M₁₂, where M₁₂ is for the cells of both. As
in fixest, the small-sample factor and the degrees of freedom are those of the way with the fewest clusters,
and any negative eigenvalue is taken for 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _thresholds
from .._data.column import distinct
from .._data.dataset import Dataset, Rows, check_finite
from .._data.level_index import LevelIndex
from .._design.variables import Variable
from .._errors import InputError
from .._kernels.float64 import Array
from .._kernels.levels import add_by_level

# Some clusters' numbers, ascending, and their sums as (clusters, entries). These may be a sparse matrix.
Sums = tuple[Array, Any]


@dataclass(frozen=True)
class Clusters:
    """Of the `groups` of a dataset's rows, which have a column for each way."""

    dataset: Dataset
    ways: list[LevelIndex]

    @staticmethod
    def of(dataset: Dataset) -> Clusters:
        def of_rows(rows: Rows) -> list[LevelIndex]:
            assert rows.groups
            check_finite(rows.groups, "Every row needs a group.")
            return [LevelIndex.of(rows.groups[name]) for name in rows.groups.names]

        ways = dataset.reduce(of_rows, held=1, merge=lambda a, b: list(map(LevelIndex.__or__, a, b)))
        if min(map(len, ways)) < 2:
            raise InputError("Clustered errors need at least two groups, and every row is in the same one.")
        return Clusters(dataset, ways)

    @property
    def fewest(self) -> int:
        return min(map(len, self.ways))

    def codes(self, rows: Rows) -> list[Array]:
        assert rows.groups
        return [
            way.positions(rows.groups[name]) for way, name in zip(self.ways, rows.groups.names, strict=True)
        ]

    def hold(self, category: Variable) -> bool:
        """Whether, in some way, each of its levels lies within one cluster."""
        groups = self.dataset.rows.groups
        if groups and groups.labelled and category.label in groups.names:
            return True

        def of_rows(rows: Rows) -> Array:
            """For each way and level: its cluster, −1 if it has no row, or −2 if it has several."""
            found, levels = (
                np.full((len(self.ways), len(category.levels)), -1, np.int32),
                category.codes(rows.x),
            )
            for own, codes in zip(found, self.codes(rows), strict=True):
                own[levels] = codes
                own[levels[own[levels] != codes]] = -2
            return found

        def merge(ours: Array, theirs: Array) -> Array:
            return np.where((ours == theirs) | (theirs == -1), ours, np.where(ours == -1, theirs, -2))

        def nested(found: Array) -> bool:
            return bool((found > -2).all(axis=1).any())

        return nested(self.dataset.on_sample(of_rows)) and nested(
            self.dataset.reduce(of_rows, held=2, merge=merge)
        )

    def sums(self, scores: Callable[[Rows], Any], held: int) -> list[tuple[int, Any]]:
        """For each way, and each crossing of ways: its sign, and its sums of (rows, entries) `scores`."""
        places = range(len(self.ways))
        crossings = [chosen for count in places for chosen in itertools.combinations(places, count + 1)]

        def of_rows(rows: Rows) -> list[list[Sums]]:
            codes, values = self.codes(rows), scores(rows)
            keys = (
                np.ravel_multi_index([codes[k] for k in chosen], [len(self.ways[k]) for k in chosen])
                if chosen[1:]
                else codes[chosen[0]]
                for chosen in crossings
            )
            return [[_summed(own, values)] for own in keys]

        def merge(ours: list[Sums], theirs: list[Sums]) -> list[Sums]:
            both = ours + theirs
            return [_joined(both)] if sum(sums.size for _, sums in both) > _thresholds.HELD_CELLS else both

        if math.prod(map(len, self.ways)) >= 2**63:
            raise InputError("There are too many clusters to cross them.")
        # A block has sums for up to all the clusters, so it needs several times as many rows.
        held = min(held, max(2**18 // max(map(len, self.ways)), held // 8))
        found = self.dataset.reduce(of_rows, held=held, merge=lambda a, b: list(map(merge, a, b)))
        return [
            ((-1) ** (len(chosen) + 1), _joined(own)[1]) for chosen, own in zip(crossings, found, strict=True)
        ]


def _summed(keys: Array, values: Any) -> Sums:
    present, codes = distinct(keys)
    if isinstance(values, np.ndarray):
        sums = np.zeros((values.shape[1], len(present) + 1))
        add_by_level(values.T, np.zeros(len(sums)), codes.astype(np.int32)[None], np.empty(0), sums)
        return present, sums[:, :-1].T
    from scipy.sparse import csc_array

    return present, (csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))) @ values).tocsr()


def _joined(pieces: list[Sums]) -> Sums:
    if len(pieces) == 1:
        return pieces[0]
    keys, sums = zip(*pieces, strict=True)
    if isinstance(sums[0], np.ndarray):
        return _summed(np.concatenate(keys), np.hstack([own.T for own in sums]).T)
    from scipy.sparse import vstack

    return _summed(np.concatenate(keys), vstack(sums))
