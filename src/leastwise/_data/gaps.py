"""Targets that lack values in different rows, so that each must have its own complete rows."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from .._kernels.float64 import Array
from .convert import dataset_of, in_parts_of
from .dataset import Rows
from .store import with_column
from .table import Table

# The columns that each target needs.
Needs = Sequence[Sequence[str]]


def alike_in_gaps(table: Table, needs: Needs) -> list[Array]:
    """The targets, by their places, in sets that lack values in just the same rows. It takes a pass."""

    def of_rows(rows: Rows) -> Array:
        if not rows.y.missing().any():
            return np.zeros(len(needs), dtype=int)
        return _numbered([gaps.tobytes() for gaps in np.packbits(_gaps(rows.y, needs), axis=1)])

    def merge(ours: Array, theirs: Array) -> Array:
        return _numbered((ours * len(needs) + theirs).tolist())

    if not table.rows:
        return [np.arange(len(needs))]
    return places_by(dataset_of(Rows(table, table)).reduce(of_rows, merge=merge).tolist())


def places_by(keys: Sequence[Hashable]) -> list[Array]:
    """The places of equal keys, in the order that they are first met."""
    numbers = _numbered(keys)
    return np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])


def _numbered(keys: Sequence[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _gaps(table: Table, needs: Needs) -> Array:
    """(targets, rows)"""
    return np.array([reduce(operator.or_, (table[name].missing() for name in names)) for names in needs])


def with_any_target(rows: Rows, table: Table, needs: Needs) -> Rows:
    """With one target in the place of all, which lacks a value only where each of them does."""
    columns = list(dict.fromkeys(name for names in needs for name in names))
    name = "any target" + "'" * table.has("any target")
    extended = with_column(
        table, name, columns, lambda piece: np.where(_gaps(piece, needs).all(axis=0), np.nan, 0.0)
    )
    return in_parts_of(extended, rows, table)._replace(y=extended.only([name]))
