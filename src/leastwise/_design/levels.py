"""Categories as expressions: which level each row has, and which level the others are compared with.

A category is a column, any arithmetic with a level for each of its values, or one of two calls that only
categories can be.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.column import Column, Kind
from .._data.table import Table
from .._errors import InputError
from .expression import Call, Constant, Expression, Name, call, evaluate, floats_of, label, names_in, product

LABELLED = "labelled"  # It takes arithmetic that gives 0, 1, 2, ..., and then the text for each of those.
CELLS = "interaction"  # It takes categories. Its levels are tuples of theirs.


class Coding(NamedTuple):
    """How the user has asked for a category's levels to be compared."""

    order: tuple[Any, ...] = ()  # Of all the levels.
    base: Any = None  # The level to put first,
    position: int | None = None  # or its place, if there is no such level.
    contrasts: str = "treatment"
    keeps_lone: bool = False  # Whether a single level has a column, as it needs if more may come.


def parts_of_cells(expression: Expression) -> tuple[Expression, ...]:
    return expression.arguments if isinstance(expression, Call) and expression.name == CELLS else ()


def labels_of(expression: Expression) -> tuple[Any, ...]:
    is_labelled = isinstance(expression, Call) and expression.name == LABELLED
    return tuple(one.value for one in expression.arguments[1:]) if is_labelled else ()  # type: ignore[union-attr]


def categories_in(expression: Expression, table: Table) -> tuple[Any, tuple[Any, ...]]:
    """A code for each row, and the level of each code."""
    if isinstance(expression, Name):
        return table[expression.name].categories()
    if parts := parts_of_cells(expression):
        codes, cells = np.zeros(table.rows, int), [()]
        for own, levels in (categories_in(part, table) for part in parts):
            codes, pairs = Column(Kind.NUMBER, codes * len(levels) + own).categories()
            cells = [(*cells[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs]
        return codes, tuple(cells)
    labels = labels_of(expression)
    number = expression.arguments[0] if labels else expression  # type: ignore[union-attr]
    values = np.broadcast_to(evaluate(number, floats_of(table)), table.rows)
    if not (valid := (values >= 0) & (values < len(labels)) if labels else np.isfinite(values)).all():
        row, names = int(valid.argmin()), names_in([expression])[:5]
        given = ", ".join(f"{name} = {_cell(table[name], row)}" for name in names)
        advice = " Widen the breaks, or pass include.lowest=TRUE." * label(expression).startswith("cut(")
        raise InputError(f"{label(expression)} has no level for {table.place(row)}, where {given}.{advice}")
    return (values.astype(int), labels) if labels else Column(Kind.NUMBER, values + 0.0).categories()


def levels_in(expression: Expression, table: Table) -> Column:
    """The same as a column. One that is stored is not coded, which may take sorting."""
    if isinstance(expression, Name):
        return table[expression.name]
    return Column(Kind.CATEGORY, *categories_in(expression, table))


def _cell(column: Column, row: int) -> str:
    codes, levels = column.take(slice(row, row + 1)).categories()
    return shown_level(levels[codes[0]])


def has_level(expression: Expression, level: Any) -> Expression:
    """Arithmetic that is 1 in the rows of this level, and 0 in the others."""
    if parts := parts_of_cells(expression):
        return product(list(map(has_level, parts, level)))
    if labels := labels_of(expression):
        return call("==", expression.arguments[0], labels.index(level))  # type: ignore[union-attr]
    return call("==", expression, Constant(level if isinstance(level, str) else float(level)))


def shown_level(level: object) -> str:
    if isinstance(level, tuple):
        return ".".join(map(shown_level, level))
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)
