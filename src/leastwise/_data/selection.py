"""Selections of rows: a slice, positions, or a rule whose memory does not grow with the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._kernels.float64 import Array
from .._kernels.jit import INDICES, INTEGER, OUT, kernel
from .column import Index
from .table import Table


@dataclass(frozen=True, eq=False)
class RowRule:
    """A selection that is computed for each block. `count` rows satisfy it."""

    count: int

    def marks(self, first: int, count: int, groups: Table | None) -> Array:
        """Which belong, of `count` rows from `first` on."""
        raise NotImplementedError


type Selection = slice | Array | RowRule  # Positions in an array ascend.


@dataclass(frozen=True, eq=False)
class Drawn(RowRule):
    """The rows that a shuffle of them all sends to the `count` places from `start` on."""

    start: int
    rows: int
    seed: int

    def marks(self, first: int, count: int, groups: Table | None) -> Array:
        places = _places(self.rows, self.seed, first, count)
        return (places >= self.start) & (places < self.start + self.count)


@lru_cache(maxsize=4)  # Each fold asks about the same rows.
def _places(rows: int, seed: int, first: int, count: int) -> Array:
    return shuffled(rows, seed, first, count)


@dataclass(frozen=True, eq=False)
class Members(RowRule):
    """The rows of some groups."""

    labels: frozenset[Any]

    def marks(self, first: int, count: int, groups: Table | None) -> Array:
        assert groups
        codes, levels = groups.categories
        return np.array([level in self.labels for level in levels], dtype=bool)[codes]


@dataclass(frozen=True, eq=False)
class AllBut(RowRule):
    others: tuple[Selection, ...]

    @staticmethod
    def of(rows: int, *others: Selection) -> AllBut:
        """They must not overlap."""
        return AllBut(rows - sum(size_of(other, rows) for other in others), others)

    def marks(self, first: int, count: int, groups: Table | None) -> Array:
        marks = np.ones(count, dtype=bool)
        for other in self.others:
            marks[within(other, first, count, groups)] = False
        return marks


def size_of(selection: Selection, rows: int) -> int:
    if isinstance(selection, RowRule):
        return selection.count
    return len(range(rows)[selection] if isinstance(selection, slice) else selection)


def within(selection: Selection, first: int, count: int, groups: Table | None = None) -> Index:
    """Those that it has of `count` rows from `first` on, numbered from there."""
    if isinstance(selection, RowRule):
        return np.flatnonzero(selection.marks(first, count, groups))
    if isinstance(selection, slice):
        start, stop, _ = selection.indices(first + count)
        return slice(max(start - first, 0), max(stop - first, 0))
    low, high = np.searchsorted(selection, [first, first + count])
    return selection[low:high] - first


def touches(selection: Selection, first: int, count: int) -> bool:
    """Whether it may have any of these rows."""
    return count > 0 and (
        isinstance(selection, RowRule) or size_of(within(selection, first, count), count) > 0
    )


def positions_of(selection: Selection, rows: int) -> Array:
    index = within(selection, 0, rows)
    return np.arange(*index.indices(rows)) if isinstance(index, slice) else index


def shuffled(rows: int, seed: int, first: int, count: int) -> Array:
    """Where a random permutation of so many `rows` sends `count` of them, from `first` on.

    It is never stored.
    """
    places, keys = np.empty((1, count)), np.random.default_rng(seed).integers(2**63, size=6)
    _shuffle(rows, max((rows - 1).bit_length(), 6), keys, first, places)
    return places[0]


@kernel(INTEGER, INTEGER, INDICES, INTEGER, OUT)
def _shuffle(rows: int, bits: int, keys: Array, first: int, places: Array) -> None:
    """Each round permutes the numbers of so many bits. A result past the rows goes round again."""
    mask, half = (np.uint64(1) << np.uint64(bits)) - np.uint64(1), np.uint64(bits // 2)
    for i in range(places.shape[1]):
        place = np.uint64(first + i)
        while True:
            for k in range(3):
                place = (place * np.uint64(keys[k] | 1) + np.uint64(keys[3 + k])) & mask
                place ^= place >> half
            if place < np.uint64(rows):
                break
        places[0, i] = place
