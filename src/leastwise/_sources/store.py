"""Tables that are read a part at a time, because they are large or lie elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._numerics.jit import Array
from .column import Column, Kind
from .engine import Dask, Engine
from .joining import joined_tables
from .table import Table

# Gives the named columns of one part, in pieces that fit in memory.
Reader = Callable[[tuple[str, ...]], Iterable[Table]]
Made = dict[str, Sequence[str]]  # For each computed column, those that it needs.

# The shuffles of a frame, which are made to repeat for our passes, though not for the user's `compute`.
REPEATABLE = frozenset({"a frame's"})

HELD_CELLS = 2**22  # A table on this machine that has no more is simply read into memory.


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
        wrap, recut = partial(_Changed, change, made or {}), self.recut
        if self.engine.remote:
            readers = Dask.delayed(wrap, [[reader] for reader in self.readers])
        else:
            readers = list(map(wrap, self.readers))
        return replace(
            self, readers=readers, recut=recut and (lambda sizes: recut(sizes).through(change, made))
        )

    def whole(self, names: tuple[str, ...]) -> Table:
        calls = [[reader] for reader in self.readers]
        return joined_tables(self.engine.reduce(lambda reader: list(reader(names)), calls, list.__add__))


@dataclass(frozen=True)
class _Changed:
    change: Callable[[Table], Table]
    made: Made
    reader: Reader

    def __call__(self, names: tuple[str, ...]) -> Iterable[Table]:
        stored = dict.fromkeys(own for name in names for own in self.made.get(name, [name]))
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


class Uses(NamedTuple):
    """What some columns are wanted for."""

    numbers: Collection[str] = ()  # Doubtful text in these may be refused at once.
    labels: Collection[str] = ()  # Numbers, unless that would make two of them the same.
    text: Collection[str] = ()  # Whatever they look like.
    terms: Collection[str] = ()  # If these are categories, their levels are limited.
    verbatim: Collection[str] = ()  # In these the likes of NA are labels.


_ANY_USE = Uses()


class Store:
    """A table whose columns are known by name alone until it is opened."""

    names: tuple[str, ...]
    row_labels: tuple[str, ...] = ()  # More columns, which are read only where they are asked for by name.
    origin = ""  # How it was read, if it is a file.
    totals = 0  # The rows that were left out when it was opened, since they sum up others.
    dates: str | None = None  # The user's word on its dates, as for `DataFile`.
    _opened: tuple[set[str], Table] | None = None

    def seek(self, names: Collection[str]) -> None:
        """These are about to be asked for, which may tell a file's header from its titles and units."""

    def blank(self) -> Table:
        """Its columns with no rows, each taken for numbers, to look names up in."""
        numbers = Column(Kind.NUMBER, np.empty(0))
        return Table(self.names, 0, lambda _: numbers, origin=self.origin, row_labels=self.row_labels)

    def open(self, names: Collection[str] | None = None, uses: Uses = _ANY_USE) -> Table:
        """For reading these columns, or all. The table has all the store's names, for messages."""
        find = self.blank().find
        asked = set(self.names if names is None else map(find, names))
        labels = tuple(filter(asked.__contains__, self.row_labels))
        wanted = (*labels, *filter(asked.__contains__, self.names))
        uses = Uses(*({find(name) for name in own} for own in uses))
        if not (self._opened and self._opened[0] >= set(wanted)):
            self._opened = (
                set(wanted),
                replace(self._table(wanted, uses), origin=self.origin, row_labels=labels),
            )
        return self._opened[1]

    def _table(self, wanted: tuple[str, ...], uses: Uses) -> Table:
        parts, columns = self._open(wanted, uses)
        rows = sum(parts.counts)
        if parts.engine.remote or rows * len(wanted) > HELD_CELLS:
            return Table(self.names, rows, columns.__getitem__, parts=parts)
        if not rows:
            return Table(self.names, 0, columns.__getitem__)
        table = parts.whole(wanted)
        return Table(
            self.names, rows, lambda name: replace(table[name], doubt=columns[name].doubt), table.place
        )

    def _open(self, names: tuple[str, ...], uses: Uses) -> tuple[Parts, dict[str, Column]]:
        """The parts, and for each name a column of its kind with no rows."""
        raise NotImplementedError
