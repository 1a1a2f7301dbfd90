"""Tables that are read a part at a time, because they are large or lie elsewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.float64 import Array
from .column import Column, Kind
from .engine import Dask, Engine
from .table import Table, joined_tables

# Gives the named columns of one part, in pieces that fit in memory.
Reader = Callable[[tuple[str, ...]], Iterable[Table]]
Made = dict[str, Sequence[str]]  # For each computed column, those that it needs.

# The shuffles of a frame, which are made to repeat for our passes, though not for the user's `compute`.
REPEATABLE = frozenset({"a frame's"})


@dataclass(frozen=True, eq=False)
class Parts:
    engine: Engine
    readers: Sequence[Any]  # Each is a `Reader`, or is delayed and gives one.
    counts: Sequence[int]
    empty: frozenset[str] = frozenset()  # Columns known to have no value at all.
    recut: Callable[[Sequence[int]], Parts] | None = None  # The same rows in parts of other sizes.
    shuffles: frozenset[str] = frozenset()  # Dask's, that leave the order of the rows to chance.

    def through(self, change: Callable[[Table], Table], made: Made | None = None) -> Parts:
        """With every piece changed as it is read. The change may add columns that are `made` from others."""
        return self.wrapped(partial(_Changed, change, made or {}))

    def wrapped(self, wrap: Callable[[Reader], Reader]) -> Parts:
        recut = self.recut
        if self.engine.remote:
            readers = Dask.delayed(wrap, [[reader] for reader in self.readers])
        else:
            readers = list(map(wrap, self.readers))
        return replace(self, readers=readers, recut=recut and (lambda sizes: recut(sizes).wrapped(wrap)))

    def whole(self, names: tuple[str, ...]) -> Table:
        calls = [[reader] for reader in self.readers]
        return joined_tables(self.engine.reduce(lambda reader: list(reader(names)), calls, list.__add__))


@dataclass(frozen=True)
class _Changed:
    change: Callable[[Table], Table]
    made: Made
    reader: Reader

    def __call__(self, names: tuple[str, ...]) -> Iterable[Table]:
        stored = dict.fromkeys(needed for name in names for needed in self.made.get(name, [name]))
        return map(self.change, self.reader(tuple(stored)))


def with_column(table: Table, name: str, needs: Sequence[str], compute: Callable[[Table], Array]) -> Table:
    """With one more column of numbers, which is no part of '.'. It is computed a piece at a time."""

    def extended(piece: Table) -> Table:
        def load(wanted: str) -> Column:
            if wanted != name:
                return piece[wanted]
            return Column(Kind.NUMBER, np.empty(0) if piece.parts else compute(piece))

        labels = (*piece.row_labels, name)
        return replace(
            piece, load=load, matrix=None, sparse=None, picked=None, row_labels=labels, _columns={}
        )

    return replace(extended(table), parts=table.parts and table.parts.through(extended, {name: needs}))


def in_memory(table: Table) -> Table:
    return table.parts.whole(table.names).only(table.names) if table.parts else table


class TypeHints(NamedTuple):
    """What some columns are wanted for."""

    numbers: Collection[str] = ()  # Doubtful text in these may be refused at once.
    labels: Collection[str] = ()  # Numbers, unless that would make two of them the same.
    text: Collection[str] = ()  # Whatever they look like.
    terms: Collection[str] = ()  # If these are categories, their levels are limited.
    verbatim: Collection[str] = ()  # In these the likes of NA are labels.


_ANY_USE = TypeHints()


class Store:
    """A table whose columns are known by name alone until it is opened."""

    names: tuple[str, ...]
    row_labels: tuple[str, ...] = ()  # More columns, which are read only where they are asked for by name.
    origin = ""  # How it was read, if it is a file.
    totals = 0  # The rows that were left out when it was opened, since they sum up others.
    total_labels: Collection[str] = ()  # What those rows are called.
    dates: str | None = None  # The user's word on its dates, as for `DataFile`.
    _opened: tuple[set[str], Table] | None = None

    def seek(self, names: Collection[str]) -> None:
        """These are about to be asked for, which may tell a file's header from its titles and units."""

    def blank(self) -> Table:
        """Its columns with no rows, each taken for numbers, to look names up in."""
        numbers = Column(Kind.NUMBER, np.empty(0))
        return Table(self.names, 0, lambda _: numbers, origin=self.origin, row_labels=self.row_labels)

    def open(self, names: Collection[str] | None = None, hints: TypeHints = _ANY_USE) -> Table:
        """For reading these columns, or all. The table has all the store's names, for messages."""
        find = self.blank().find
        asked = set(self.names if names is None else map(find, names))
        labels = tuple(filter(asked.__contains__, self.row_labels))
        wanted = (*labels, *filter(asked.__contains__, self.names))
        hints = TypeHints(*({find(name) for name in hinted} for hinted in hints))
        if not (self._opened and self._opened[0] >= set(wanted)):
            self._opened = (
                set(wanted),
                replace(self._table(wanted, hints), origin=self.origin, row_labels=labels),
            )
        return self._opened[1]

    def _table(self, wanted: tuple[str, ...], hints: TypeHints) -> Table:
        parts, columns = self._open(wanted, hints)
        rows = sum(parts.counts)
        if parts.engine.remote or rows * len(wanted) > _thresholds.HELD_CELLS:
            return Table(self.names, rows, columns.__getitem__, parts=parts)
        if not rows:
            return Table(self.names, 0, columns.__getitem__)
        table = parts.whole(wanted)
        return Table(
            self.names,
            rows,
            lambda name: replace(table[name], ambiguity=columns[name].ambiguity),
            table.place,
        )

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        """The parts, and for each name a column of its kind with no rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class ColumnSchema:
    """What some pieces of a column have in common. They merge in order by `+`."""

    name: str
    column: Column  # With no rows.
    start: str  # What it begins with, and where. Nothing if it has no value.
    gaps: bool = False  # Whether some piece has no value, and so no kind.
    mixed: bool = False  # Whether the pieces differ in kind.
    levels: dict[Any, str] = field(default_factory=dict)  # Where each is first met, if they are few.

    @staticmethod
    def of(table: Table, name: str, most_levels: int = 0) -> ColumnSchema:
        column = table[name]
        bare = Column(
            column.kind,
            np.empty(0, column.stored.dtype),
            (),
            None,
            column.ambiguity,
            column.spellings,
            column.clues,
            column.declared,
        )
        present = ~column.take(slice(1)).missing()
        present = present if present.all() and len(present) else ~column.missing()
        if not present.any():
            return ColumnSchema(name, bare, "", gaps=table.rows > 0)
        levels = {}
        if 0 < len(column.levels) <= most_levels:
            firsts = _first_rows(column)
            levels = {
                level: table.place(row) for level, row in zip(column.levels, firsts.tolist(), strict=True)
            }
        row = int(present.argmax())
        first = repr(column.levels[column.values[row]]) if column.levels else column.kind
        return ColumnSchema(name, bare, f"{first} in {table.place(row)}", levels=levels)

    def __add__(self, other: ColumnSchema) -> ColumnSchema:
        gaps, ours, theirs = self.gaps or other.gaps, self.column, other.column
        if not (self.start and other.start):
            return replace(self if self.start else other, gaps=gaps)
        ambiguity, mixed = (
            ours.ambiguity or theirs.ambiguity,
            self.mixed or other.mixed or ours.kind is not theirs.kind,
        )
        if mixed and not ambiguity:
            ambiguity = f"Column {self.name!r} has {self.start}, but {other.start}."
        kind = Kind.CATEGORY if mixed else ours.kind
        stored = np.empty(0, int) if mixed else np.concatenate([ours.stored, theirs.stored])
        # Merging ours in twice keeps both the order and the places of the first sightings.
        levels = self.levels if len(self.levels) > 10**5 else self.levels | other.levels | self.levels
        ambiguous = [one for one in (ours, theirs) if one.ambiguity]
        open_ones = [one.clues for one in ambiguous if one.clues is not None]
        clues = sum(open_ones, Counter[str]()) if open_ones and len(open_ones) == len(ambiguous) else None
        column = Column(
            kind,
            stored,
            ambiguity=ambiguity,
            spellings=ours.spellings | theirs.spellings,
            clues=clues,
            declared=ours.declared,
        )
        return ColumnSchema(self.name, column, self.start, gaps, mixed, levels)

    def unmixed(self) -> Column:
        if self.mixed:
            raise InputError(self.column.ambiguity)
        return self.column


def _first_rows(column: Column) -> Array:
    firsts, (rows,) = np.zeros(len(column.levels), dtype=int), (~column.missing()).nonzero()
    np.maximum.at(firsts, column.values[rows], len(column.values) - rows)
    return (len(column.values) - firsts) % len(column.values)
