"""What the pieces of a stored column have shown of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics.jit import Array
from .column import Column, Kind
from .table import Table


@dataclass(frozen=True)
class Outline:
    """What some pieces of a column have in common. Outlines merge in order by `+`."""

    name: str
    column: Column  # With no rows.
    start: str  # What it begins with, and where. Nothing if it has no value.
    gaps: bool = False  # Whether some piece has no value, and so no kind.
    mixed: bool = False  # Whether the pieces differ in kind.
    levels: dict[Any, str] = field(default_factory=dict)  # Where each is first met, if they are few.

    @staticmethod
    def of(table: Table, name: str, most_levels: int = 0) -> Outline:
        column = table[name]
        bare = Column(
            column.kind,
            np.empty(0, column.stored.dtype),
            (),
            None,
            column.doubt,
            column.spellings,
            column.clues,
            column.declared,
        )
        present = ~column.take(slice(1)).missing()
        present = present if present.all() and len(present) else ~column.missing()
        if not present.any():
            return Outline(name, bare, "", gaps=table.rows > 0)
        levels = {}
        if 0 < len(column.levels) <= most_levels:
            firsts = _first_rows(column)
            levels = {
                level: table.place(row) for level, row in zip(column.levels, firsts.tolist(), strict=True)
            }
        row = int(present.argmax())
        first = repr(column.levels[column.values[row]]) if column.levels else column.kind
        return Outline(name, bare, f"{first} in {table.place(row)}", levels=levels)

    def __add__(self, other: Outline) -> Outline:
        gaps, ours, theirs = self.gaps or other.gaps, self.column, other.column
        if not (self.start and other.start):
            return replace(self if self.start else other, gaps=gaps)
        doubt, mixed = ours.doubt or theirs.doubt, self.mixed or other.mixed or ours.kind is not theirs.kind
        if mixed and not doubt:
            doubt = f"Column {self.name!r} has {self.start}, but {other.start}."
        kind = Kind.CATEGORY if mixed else ours.kind
        stored = np.empty(0, int) if mixed else np.concatenate([ours.stored, theirs.stored])
        # Merging ours in twice keeps both the order and the places of the first sightings.
        levels = self.levels if len(self.levels) > 10**5 else self.levels | other.levels | self.levels
        doubters = [one for one in (ours, theirs) if one.doubt]
        open_ones = [one.clues for one in doubters if one.clues is not None]
        clues = sum(open_ones, Counter[str]()) if open_ones and len(open_ones) == len(doubters) else None
        column = Column(
            kind,
            stored,
            doubt=doubt,
            spellings=ours.spellings | theirs.spellings,
            clues=clues,
            declared=ours.declared,
        )
        return Outline(self.name, column, self.start, gaps, mixed, levels)

    def unmixed(self) -> Column:
        if self.mixed:
            raise InputError(self.column.doubt)
        return self.column


def _first_rows(column: Column) -> Array:
    firsts, (rows,) = np.zeros(len(column.levels), dtype=int), (~column.missing()).nonzero()
    np.maximum.at(firsts, column.values[rows], len(column.values) - rows)
    return (len(column.values) - firsts) % len(column.values)
