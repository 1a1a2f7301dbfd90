"""The arguments that group or order the rows, as tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._data.column import Kind
from .._data.convert import (
    check_same_rows,
    one_column,
    open_table,
)
from .._data.files.dates import with_dates
from .._data.gpu import fetched
from .._data.table import Table
from .._errors import InputError
from .._inference.covariance import MOST_WAYS
from .._problem.checks import ColumnNames

MOST_KEYS = 8  # Columns


def keys_in(groups: Any, x: object) -> object:
    """A list may name columns or hold them, or else it has a label for each row."""
    if not (isinstance(groups, list | tuple) and 0 < len(groups) <= MOST_KEYS):
        return groups
    has_names = isinstance(x, str | Mapping) or hasattr(x, "columns")
    if has_names and all(isinstance(one, str) for one in groups) and len(set(groups)) == len(groups):
        return ColumnNames(groups)
    if all(hasattr(one, "__len__") and not isinstance(one, str | tuple) for one in groups):
        return {f"group{k}": column for k, column in enumerate(groups, 1)}
    return groups


def grouping_in(groups: Any, data: Table, most: int) -> Table | None:
    """A column for each way to group the rows."""
    if isinstance(groups, ColumnNames):
        table = data.only(groups)
    elif isinstance(groups, dict) or len(getattr(groups, "shape", ())) == 2 or _are_tuples(groups):
        check_same_rows("x", data, "groups", table := replace(open_table(groups, "groups"), labelled=False))
    else:
        return one_column(groups, "groups", data)
    if not 0 < len(table.names) <= most:
        raise InputError(
            f"Rows can be {'clustered' if most == MOST_WAYS else 'grouped'} in up to {most} ways, not "
            f"{len(table.names):,}."
        )
    return fetched(table) if table.devices else table


def _are_tuples(groups: Any) -> bool:
    return isinstance(groups, list) and len(groups) > 0 and isinstance(groups[0], tuple)


def as_times(table: Table) -> Table:
    (name,) = table.names
    if table[name].kind is Kind.CATEGORY and not table.parts:
        table = with_dates(table, [name])
    if table[name].kind is Kind.CATEGORY:
        table[name].refuse_if_ambiguous()
        raise InputError(f"by must hold dates or numbers, but {name!r} holds categories.")
    return table
