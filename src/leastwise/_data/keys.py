"""The keys of groups. Inside they are the levels of columns, and users get them in the columns' own types."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array
from .column import UNITS, Kind, column_of, in_order, parsed_dates
from .table import Table


class KeyColumns(NamedTuple):
    """A label is a level of the one column, or else a tuple with a level of each."""

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    labelled: bool  # Whether the names are those of columns in the data.

    @staticmethod
    def of(table: Table) -> KeyColumns:
        return KeyColumns(table.names, table.kinds(), table.labelled)

    def levels(self, labels: Sequence[Any]) -> list[Sequence[Any]]:
        """For each column."""
        return list(zip(*labels, strict=True)) if self.names[1:] else [labels]

    def order(self, labels: Sequence[Any], declared: Sequence[tuple[Any, ...]]) -> Array:
        """The places of the labels, sorted by each column in turn, or in the order that it declares."""

        def ranks(levels: Sequence[Any], order: tuple[Any, ...]) -> Array:
            if not order and (numbers := np.array(levels)).dtype.kind in "biu":
                return numbers
            places = {level: place for place, level in enumerate(in_order(set(levels), order))}
            return np.array([places[level] for level in levels])

        return np.lexsort(list(map(ranks, self.levels(labels), declared))[::-1])

    def typed(self, labels: Sequence[Any]) -> Array:
        """The keys: dates are `datetime64`, in UTC if they had a zone, and durations `timedelta64`."""
        columns = list(map(_typed, self.levels(labels), self.kinds))
        return np.fromiter(zip(*map(scalars, columns), strict=True), object) if columns[1:] else columns[0]

    def label_of(self, key: Any) -> Any:
        """It takes any spelling of a date. What can be no key gives None."""
        parts: Collection[Any] = key if self.names[1:] and isinstance(key, tuple) else [key]
        try:
            levels = tuple(_level(part, kind) for part, kind in zip(parts, self.kinds, strict=True))
            hash(levels)
        except (InputError, ValueError, TypeError):
            return None
        return levels if self.names[1:] else levels[0]


def scalars(keys: Array) -> list[Any]:
    """As `tolist`, which would turn nanoseconds into integers."""
    return list(keys) if keys.dtype.str.endswith("[ns]") else keys.tolist()


def key_text(key: Any) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _typed(levels: Sequence[Any], kind: Kind) -> Array:
    if kind.is_date:
        return np.array(levels, dtype="datetime64")
    if kind is Kind.DURATION:
        return np.round(np.array(levels) * 86_400e6).astype("timedelta64[us]")
    return np.array(levels, dtype=object if any(isinstance(level, str) for level in levels) else None)


def _level(value: Any, kind: Kind) -> Any:
    if kind not in UNITS:
        return value
    column = column_of(np.fromiter([value], object), "key")
    return (parsed_dates(column, "key") if kind.is_date else column).categories()[1][0]
