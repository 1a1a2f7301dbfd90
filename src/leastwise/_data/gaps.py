"""Targets that lack values in different rows, so that each must have its own complete rows."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from .._kernels.float64 import Array
from .convert import dataset_of, in_parts_of
from .dataset import Rows
from .lazy import Lazy
from .store import with_column
from .table import Table

# The columns that each target needs. None if each is the column in its own place.
Needs = Sequence[Sequence[str]] | None


def alike_in_gaps(table: Table, needs: Needs) -> Sequence[Array]:
    """The targets, by their places, in sets that lack values in just the same rows. It takes a pass."""

    count = len(needs or table.names)

    def of_rows(rows: Rows) -> Array:
        if not rows.y.missing().any():
            return np.zeros(count, dtype=int)
        packed = np.ascontiguousarray(np.packbits(_gaps(rows.y, needs), axis=1))
        return _numbered(packed.view(f"V{packed.shape[1]}")[:, 0].tolist())

    def merge(ours: Array, theirs: Array) -> Array:
        return _numbered((ours * count + theirs).tolist())

    if not table.rows:
        return [np.arange(count)]
    return _places(dataset_of(Rows(table.only(()), table)).reduce(of_rows, merge=merge))


def places_by(keys: Sequence[Hashable]) -> Sequence[Array]:
    """The places of equal keys, in the order that they are first met."""
    return _places(_numbered(keys))


def _places(numbers: Array) -> Sequence[Array]:
    order, ends = numbers.argsort(kind="stable"), np.append(0, np.bincount(numbers).cumsum())
    return Lazy(len(ends) - 1, lambda k: order[ends[k] : ends[k + 1]])


def _numbered(keys: Sequence[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _gaps(table: Table, needs: Needs) -> Array:
    """(targets, rows)"""
    if needs is None and table.matrix is not None:
        return np.isnan(table.matrix)
    each = needs or [[name] for name in table.names]
    return np.array([reduce(operator.or_, (table[name].missing() for name in names)) for names in each])


def with_any_target(rows: Rows, table: Table, needs: Needs) -> Rows:
    """With one target in the place of all, which lacks a value only where each of them does."""
    columns = list(dict.fromkeys(name for names in needs for name in names)) if needs else table.names
    name = "any target" + "'" * ("any target" in table.positions)
    extended = with_column(
        table,
        name,
        columns,
        lambda piece: np.where(
            _gaps(piece if needs else piece.only(columns), needs).all(axis=0), np.nan, 0.0
        ),
    )
    return in_parts_of(extended, rows, table)._replace(y=extended.only([name]))
