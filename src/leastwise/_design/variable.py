"""Variables: the expressions that bases act on, with what one pass over the rows learns of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._errors import InputError, listing
from .._numerics.double_double import DD, Numbers, concatenate, rounded
from .._numerics.jit import Array
from .._sources.column import Kind
from .._sources.table import Table
from .expression import Expression, Name, evaluate, floats_of, names_in
from .notation import label


@dataclass(frozen=True, eq=False)
class Variable:
    expression: Expression
    low: float = 0
    high: float = 0
    noise: float = 0  # How far rounding may have moved a value before it came here.
    distinct: int = 0  # It takes at least this many values that differ by more than noise.
    levels: tuple[Any, ...] = ()  # For a category: sorted, or in the `order` that its type declares.
    order: tuple[Any, ...] = ()
    partial: bool = False  # Whether it was learned from a part of the rows.

    @cached_property
    def label(self) -> str:
        return label(self.expression)

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def values(self, table: Table, precise: bool) -> Numbers:
        """In double-double if `precise`, or if float64 would round the column itself."""
        values = numbers_of(self.expression, table)
        return DD.of(values) if precise else values

    def positions(self, table: Table) -> Array:
        """Of each row's level, or −1 if it is none of these."""
        codes, levels = table[self.label].categories()
        known = {level: position for position, level in enumerate(self.levels)}
        return np.array([*(known.get(level, -1) for level in levels), -1])[codes]

    def codes(self, table: Table) -> Array:
        """The same, but an unknown level is an error."""
        if (positions := self.positions(table)).min() < 0:
            row, (codes, levels) = int(positions.argmin()), table[self.label].categories()
            raise InputError(
                f"{self.label!r} is {levels[codes[row]]!r} in {table.place(row)}, "
                f"a category that the fit never saw. It knows {listing(self.levels)}."
            )
        return positions


def numbers_of(expression: Expression, table: Table) -> Numbers:
    if isinstance(expression, Name) and table[expression.name].kind is not Kind.CATEGORY:
        return table[expression.name].numbers()
    return np.broadcast_to(evaluate(expression, floats_of(table)), table.rows)


def rows_of(expressions: Sequence[Expression], table: Table) -> Numbers:
    """As (expressions, rows)."""
    return concatenate([numbers_of(expression, table)[None] for expression in expressions])


def check_defined(expression: Expression, table: Table) -> None:
    """Name the first row where an expression of finite columns is not finite."""
    values = rounded(numbers_of(expression, table))
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        given = ", ".join(f"{name} = {floats_of(table)(name)[row]:g}" for name in names_in([expression])[:5])
        state = "undefined" if np.isnan(values[row]) else "infinite"
        raise InputError(
            f"{label(expression)} is {state} in {table.place(row)}{given and f', where {given}'}."
        )
