"""Numbering the levels of a category that may have millions. Numbers never become Python objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._kernels.float64 import Array
from .._kernels.jit import INDICES, INTEGER, OUT_COLUMNS, kernel
from .column import Column, Kind, level_order

_SPARE = 8  # Whole numbers get a lookup table if they fill at least one in so many of its places.


@dataclass(frozen=True, eq=False)
class LevelIndex:
    values: Array  # Sorted numbers, or else objects in any order.
    _last: list[Any] = field(default_factory=lambda: [((), np.full(1, -1, np.int32))])

    @staticmethod
    def of(column: Column) -> LevelIndex:
        """Of the levels that some row has. None may be missing."""
        if not _holds_numbers(column):
            codes, levels = column.categories()
            return LevelIndex(
                np.fromiter(levels, object, len(levels))[np.bincount(codes, minlength=len(levels)) > 0]
            )
        if (whole := _as_whole(values := column.values)) is None:
            return LevelIndex(np.unique(values + 0.0 if values.dtype.kind == "f" else values))
        low, high = int(whole.min()), int(whole.max())
        if high - low >= _SPARE * len(whole):
            return LevelIndex(np.unique(whole))
        present = np.zeros((1, high - low + 1), np.int32)
        _mark(whole, low, present)
        return LevelIndex(np.flatnonzero(present) + low)

    @staticmethod
    def listing(levels: tuple[Any, ...]) -> LevelIndex:
        """In this order."""
        if set(map(type, levels)) in ({int}, {float}):
            values = np.array(levels)
            if values.dtype.kind == type(levels[0]).__name__[0] and (values[1:] > values[:-1]).all():
                return LevelIndex(values)
        return LevelIndex(np.fromiter(levels, object, len(levels)))

    def __or__(self, other: LevelIndex) -> LevelIndex:
        if np.array_equal(self.values, other.values):
            return self
        if object in (self.values.dtype, other.values.dtype):
            levels = dict.fromkeys(self.values.tolist() + other.values.tolist())
            return LevelIndex(np.fromiter(levels, object, len(levels)))
        return LevelIndex.of(Column(Kind.NUMBER, np.concatenate([self.values, other.values])))

    def __len__(self) -> int:
        return len(self.values)

    def sorted(self) -> LevelIndex:
        if self.values.dtype != object:
            return self
        try:
            return LevelIndex(np.sort(self.values))
        except TypeError:  # Numbers beside text.
            return LevelIndex(np.fromiter(sorted(self.values, key=level_order), object, len(self)))

    def positions(self, column: Column) -> Array:
        """Of each row's level, as int32, or −1 if it is none of these."""
        if self.values.dtype == object or not _holds_numbers(column):
            codes, levels = column.categories()
            seen, places = self._last[0]
            if seen is not levels:  # The blocks of a table in memory share their levels.
                places = np.array([*(self._places.get(level, -1) for level in levels), -1], np.int32)
                self._last[0] = levels, places
            return places[codes]
        if self._table is None or (whole := _as_whole(column.values)) is None:
            places = self.values.searchsorted(column.values).clip(max=len(self) - 1)
            return np.where(self.values[places] == column.values, places, -1).astype(np.int32)
        found = np.empty((1, len(whole)), np.int32)
        _look_up(whole, int(self.values[0]), self._table, found)
        return found[0]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {level: place for place, level in enumerate(self.values.tolist())}

    @cached_property
    def _table(self) -> Array | None:
        if (
            self.values.dtype != np.int64
            or int(self.values[-1]) - int(self.values[0]) >= _SPARE * len(self) + 2**16
        ):
            return None
        table = np.full((1, self.values[-1] - self.values[0] + 1), -1, np.int32)
        table[0, self.values - self.values[0]] = np.arange(len(self))
        return table


def _holds_numbers(column: Column) -> bool:
    return column.kind is Kind.NUMBER and column.stored.dtype.kind in "iuf"


def _as_whole(values: Array) -> Array | None:
    """As int64, if that changes none of them."""
    if values.dtype.kind == "i":
        return np.ascontiguousarray(values, np.int64)
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    return whole if (whole == values).all() else None


@kernel(INDICES, INTEGER, OUT_COLUMNS)
def _mark(values: Array, low: int, present: Array) -> None:
    for value in values:
        present[0, value - low] = 1


@kernel(INDICES, INTEGER, OUT_COLUMNS, OUT_COLUMNS)
def _look_up(values: Array, low: int, table: Array, found: Array) -> None:
    for i in range(len(values)):
        place = np.uint64(values[i] - low)
        found[0, i] = table[0, place] if place < np.uint64(table.shape[1]) else -1
