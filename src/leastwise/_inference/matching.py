"""Matching new inputs to the columns that a model was fitted with."""

from __future__ import annotations

import glob
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._data.column import Column, Kind, parsed_dates
from .._data.convert import (
    are_records,
    as_table,
    check_same_index,
    check_same_rows,
    index_of,
    open_table,
    with_every_row,
)
from .._data.cubes import flattened
from .._data.dataset import Rows
from .._data.files.dates import with_dates
from .._data.files.options import override
from .._data.files.spellings import TEXT_MARKS
from .._data.gpu import on_cpu
from .._data.store import Store, TypeHints
from .._data.table import Table
from .._design.design import Design
from .._design.expression import Expression, names_in
from .._design.filters import store_of
from .._errors import InputError, counted, listing
from .._problem.frame import Response

_AS_NUMBERS = f"To read a file's 19580329 as a number, pass {override('dates', 'none')}."


def needed_inputs(design: Design, pruned: Design, x: Any) -> Table:
    """New rows for a `pruned` design.

    By position, x has all the columns of the full one, or is a matrix of these.
    """
    if pruned is design:
        return matched_inputs(design, as_new(design, x))
    if not isinstance(x, str):  # To learn its own shape, a query would run.
        x = store_of(with_every_row(x)) or x
    shape = getattr(x, "shape", None) or (
        np.shape(np.array(x, object)) if isinstance(x, list | tuple) and not are_records(x) else ()
    )
    by_name = not shape or hasattr(x, "columns") or isinstance(_as_row(pruned, x), dict)
    if (by_name and (design.labelled or isinstance(x, Mapping))) or shape[1:] == (len(pruned.inputs),):
        return matched_inputs(pruned, as_new(pruned, x))
    table = matched_inputs(design, as_new(design, x))
    places = dict(zip(design.inputs, table.names, strict=True))
    return table.only([places[name] for name in pruned.inputs])


def matched_inputs(design: Design, x: Any) -> Table:
    """The columns of x that the design expects: by name where both have names, else by position."""
    names, x = design.inputs, _as_row(design, x)
    table = open_for(design, [x] if is_one_text(design, x) else x, names)
    if table.flat and len(names) > 1 and not table.parts:
        table = as_table(_one_row(design, x, table), "x")
    if not names or (table.labelled and not table.flat and (design.labelled or any(map(table.has, names)))):
        return table.only(names)
    if len(table.names) != len(names):
        takes = f"{counted(len(names), 'column')} ({listing(names)})"
        raise InputError(f"The model takes {takes}, but x has {len(table.names)}.")
    return table


def as_new(design: Design, x: Any) -> Any:
    """Rows to predict. Each gets a result, even one that holds the sums of others."""
    return x if is_one_text(design, x) else with_every_row(_as_row(design, x))


def _as_row(design: Design, x: Any) -> Any:
    """A pandas series that is labelled by the inputs' names is one row."""
    labels = index_of(x)
    if labels is None or x.ndim > 1 or not design.labelled or labels.inferred_type != "string":
        return x
    return x.to_dict() if len(design.inputs) > 1 or set(design.inputs) <= set(labels) else x


def is_one_text(design: Design, x: Any) -> bool:
    """Whether it is one date or level, and no path."""
    return (
        isinstance(x, str)
        and len(design.inputs) == 1
        and Kind.NUMBER not in design.kinds
        and not glob.glob(x)
    )


def matched_rows(design: Design, responses: Sequence[Expression], x: Any, y: Any) -> Rows:
    """Likewise with y, which may be among the columns of x."""
    check_same_index(x=x, y=y)
    names = tuple(names_in(list(responses)))
    if y is None:
        x = targets = open_for(design, x, design.inputs + names)
        if not targets.labelled:
            raise InputError("Pass y as well, or one table that holds the columns of both x and y by name.")
    else:
        targets = open_table(store_of(y) or flattened(y, x)[0], "y")
    if y is None or (targets.labelled and set(names) <= set(targets.names)):
        targets = targets.only(names)
    elif len(targets.names) != len(names):
        raise InputError(f"y has {len(targets.names)} columns, but the model needs {len(names)}.")
    inputs = matched_inputs(design, x)
    check_same_rows("x", inputs, "y", targets)
    return Rows(on_cpu(inputs), on_cpu(targets))


def own_targets(response: Response, y: Table) -> Table:
    """Of the matched columns of a whole left side, those that this part of it needs."""
    if not response.among:
        return y
    columns = dict(zip(names_in(list(response.among)), y.names, strict=True))
    return y.only([columns[name] for name in names_in(list(response.expressions))])


def conformed(design: Design, table: Table) -> Table:
    """Matched inputs in memory, under the design's names and of its kinds."""
    table = table if table.names == design.inputs else table.renamed(design.inputs)
    if table.kinds() == design.kinds or not table.rows:
        return table
    kinds = zip(design.inputs, design.kinds, strict=True)
    columns = {name: as_kind(table[name], name, kind) for name, kind in kinds}
    return Table.of(columns, table.rows, place=table.place)


def conformed_rows(design: Design, responses: Sequence[Expression], rows: Rows) -> Rows:
    names = tuple(names_in(list(responses)))
    y = rows.y.renamed(names) if len(names) == len(rows.y.names) else rows.y.only(names)
    return rows._replace(x=conformed(design, rows.x), y=y)


def _one_row(design: Design, x: Any, table: Table) -> Mapping[Any, Any] | Table | np.ndarray:
    """A 1-D x for a model of several inputs."""
    if table.rows != len(design.inputs):
        return table
    return table.matrix if table.matrix is not None else np.ma.array(x, dtype=object)[None]


def as_kind(column: Column, name: str, kind: Kind) -> Column:
    if (
        column.kind is kind
        or column.missing().all()
        or (kind is Kind.CATEGORY and column.kind is Kind.NUMBER)
    ):
        return column
    column.refuse_if_ambiguous()
    column = (
        with_dates(Table.of({name: column}, len(column.values)), [name])[name] if kind.is_date else column
    )
    column = parsed_dates(column, name)
    if column.kind is not kind:
        found = "dates without one" if (kind, column.kind) == (Kind.ZONED_DATE, Kind.DATE) else column.kind
        advice = {
            Kind.DATE: " Write them as 2024-01-31.",
            Kind.NUMBER: f" {_AS_NUMBERS}" * (found is Kind.DATE),
        }
        raise InputError(
            f"The model was fitted with {kind} in {name!r}, but is given {found} there.{advice.get(kind, '')}"
        )
    return column


def open_for(
    design: Design, data: Any, names: Sequence[str], levels: Mapping[str, Sequence[Any]] = {}
) -> Table:
    """As `open_table`, reading only these columns of a store that has them all, as the design types them.

    Any other columns of labels are typed as their `levels` are.
    """
    if not (store := store_of(data)):
        return open_table(data, "x")
    store.seek(names if design.labelled else ())
    return opened_for(
        design, store, names if all(map(store.blank().has, names)) else None, type_hints(design, levels)
    )


def opened_for(design: Design, store: Store, names: Sequence[str] | None, hints: TypeHints) -> Table:
    """With dates wherever the design has them, however the store spells them."""
    table = store.open(names, hints)
    return with_dates(table, list(filter(table.has, design.dates)), store.dates)


def type_hints(design: Design, more: Mapping[str, Sequence[Any]] = {}) -> TypeHints:
    kinds, levels = dict(zip(design.inputs, design.kinds, strict=True)), {**more, **design.categories}
    text = [
        name
        for name in levels
        if kinds.get(name, Kind.CATEGORY) is Kind.CATEGORY and isinstance(levels[name][-1], str)
    ]
    return TypeHints(
        labels=levels, text=text, verbatim=[name for name in text if TEXT_MARKS.intersection(levels[name])]
    )
