"""Named columns of equal length, converted only when they are used."""

from __future__ import annotations

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_
from typing import Any

import numpy as np

from .._errors import InputError, listing
from .._kernels.double_double import Numbers, concatenate, exact_numbers, taken
from .._kernels.float64 import Array
from .._kernels.pointers import ALL_ROWS, ColumnPointers
from .._kernels.sparse import SparseRows
from .column import Column, Index, Kind, distinct, joined_orders

_WORTH_ADDRESSES = 2000  # Rows. Fewer are quicker to copy.


@dataclass(eq=False)
class Table:
    """Columns by name."""

    names: tuple[str, ...]
    rows: int
    load: Callable[[str], Column] | None  # Makes a column, on first use. A matrix needs none.
    place: Callable[[int], str] = "row {}".format  # Says where a row is, in the user's terms.
    matrix: Array | None = None  # All the columns as one real (columns, rows) array, if they are stored so.
    labelled: bool = True  # Whether the names are the user's own, and so can be matched.
    flat: bool = False  # Whether the user passed it with one dimension.
    sparse: SparseRows | None = None  # All the columns, if they are stored so.
    parts: Any = None  # Its `Parts`, if the rows are elsewhere. The columns here then have none.
    origin: str = ""  # How it was read, if it is from a file.
    devices: tuple[str, ...] = ()  # Where its columns are, if some are on a GPU.
    picked: tuple[Table, Array] | None = None  # If these are most rows of a table: that, and which.
    row_labels: tuple[str, ...] = ()  # More columns, which count only where they are asked for by name.
    _columns: dict[str, Column] = field(default_factory=dict)

    @staticmethod
    def of(columns: dict[str, Column], rows: int, **facts: Any) -> Table:
        return Table(tuple(columns), rows, columns.__getitem__, **facts)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names + self.row_labels)}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            name = name if name in self.positions else self.require(name)
            if self.matrix is not None:
                return Column(Kind.NUMBER, self.matrix[self.positions[name]])
            if self.sparse:
                return Column(Kind.NUMBER, self.sparse.column(self.positions[name]))
            assert self.load
            self._columns[name] = self.load(name)
        return self._columns[name]

    @property
    def width(self) -> int:
        """About how many values a row stores."""
        return self.sparse.density if self.sparse else len(self.names)

    def kinds(self) -> tuple[Kind, ...]:
        if self.matrix is not None or self.sparse:
            return (Kind.NUMBER,) * len(self.names)
        return tuple(self[name].kind for name in self.names)

    def exact(self) -> Array:
        """Which columns are counts, which no rounding has touched."""
        if self.matrix is not None or self.sparse:
            return np.full(len(self.names), self.matrix is not None and self.matrix.dtype.kind != "f")
        return np.array([self[name].exact for name in self.names], dtype=bool)

    def numbers(self) -> Numbers:
        """All the columns as (columns, rows). A float64 matrix is not copied."""
        if self.matrix is not None:
            return exact_numbers(self.matrix)
        if self.sparse:
            return self.sparse.dense()
        return concatenate([self[name].numbers()[None] for name in self.names] or [np.empty((0, self.rows))])

    def in_place(self) -> Numbers | ColumnPointers:
        """The same, but columns in float64 that are stored apart are not copied together."""
        whole, positions = self.picked or (self, ALL_ROWS)
        if not whole._pointers:
            return self.numbers()
        has_gaps = (whole._masked[positions] if self.picked else whole._masked).any()
        return self.numbers() if has_gaps else whole._pointers._replace(rows=self.rows, positions=positions)

    @cached_property
    def _pointers(self) -> ColumnPointers | None:
        """If every column lies in one piece. Masks play no part."""
        if self.matrix is not None or self.sparse or self.devices or self.rows < _WORTH_ADDRESSES:
            return None
        arrays = [self[name].stored for name in self.names]
        return ColumnPointers.of(arrays) if arrays and all(map(ColumnPointers.can_read, arrays)) else None

    @cached_property
    def _masked(self) -> Array:
        masks = [mask for name in self.names if (mask := self[name].masked) is not None]
        return reduce(or_, masks, np.zeros(self.rows, dtype=bool))

    def missing(self) -> Array:
        """Which rows lack a value."""
        if self.sparse:
            return self.sparse.rows_with(np.isnan)
        if self._pointers:
            return self._pointers.gaps() | self._masked
        found = np.zeros(self.rows, dtype=bool)
        if self.matrix is not None:
            # Reducing along short rows is slow, so first see whether there is anything to find.
            gaps = np.isnan(self.matrix)
            return np.asarray(gaps.any(axis=0)) if gaps.any() else found
        for name in self.names:
            found |= self[name].missing()
        return found

    def is_empty(self, name: str) -> bool:
        return (
            name in self.parts.empty
            if self.parts
            else len(gaps := self[name].missing()) > 0 and bool(gaps.all())
        )

    @cached_property
    def categories(self) -> tuple[Array, tuple[Any, ...]]:
        """A code for each row, and the level of each code. Those of several columns are tuples."""
        (codes, levels), *others = (self[name].categories() for name in self.names)
        cells = [(level,) for level in levels] if others else []
        for more, own in others:
            present, codes = distinct(np.maximum(codes, 0).astype(np.int64) * len(own) + np.maximum(more, 0))
            cells = (
                [(*cells[k // len(own)], own[k % len(own)]) for k in present.tolist()]
                if cells and own
                else []
            )
        return codes, tuple(cells) if others else levels

    def only(self, names: Sequence[str]) -> Table:
        if tuple(names) == self.names:
            return self
        found = tuple(map(self.require, names))
        return Table(
            found,
            self.rows,
            self.__getitem__,
            self.place,
            parts=self.parts,
            origin=self.origin,
            devices=self.devices,
        )

    def renamed(self, names: tuple[str, ...]) -> Table:
        """The same columns, in order, under other names."""
        old = dict(zip(names, self.names, strict=True))
        return Table(
            names,
            self.rows,
            lambda name: self[old[name]],
            self.place,
            self.matrix,
            sparse=self.sparse,
            devices=self.devices,
        )

    def take(self, index: Index) -> Table:
        """Some rows, by a slice or by their positions."""
        assert not self.parts
        positions = range(self.rows)[index] if isinstance(index, slice) else index
        if isinstance(positions, range) and len(positions) == self.rows:
            return self

        whole = self.place  # Naming `self` here would keep all its rows alive.

        def place(row: int) -> str:
            return whole(int(positions[row]))

        if self.matrix is not None:
            return Table(
                self.names, len(positions), None, place, taken(self.matrix, index), devices=self.devices
            )
        if self.sparse:
            return Table(self.names, len(positions), None, place, sparse=self.sparse.take(index))
        most = (
            not isinstance(index, slice)
            and 2 * len(index) > self.rows
            and (np.diff(index, prepend=-1) > 0).all()
        )
        picked = (self, np.ascontiguousarray(index, np.int64)) if most else None
        return Table(
            self.names,
            len(positions),
            lambda name: self[name].take(index),
            place,
            devices=self.devices,
            picked=picked,
        )

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self.positions:
            alike[folded(name)].append(name)
        return alike

    def find(self, name: str) -> str:
        """The column of that name, or the only one that differs just in case or spaces, or else the name."""
        alike = [] if name in self.positions else self._folded.get(folded(name), [])
        return alike[0] if len(alike) == 1 else name

    def has(self, name: str) -> bool:
        return self.find(name) in self.positions

    def require(self, name: str) -> str:
        """The same, but there must be one."""
        if (name := self.find(name)) in self.positions:
            return name
        if f"{name}#2" in self.positions:
            raise InputError(f"Two columns are called {name!r}. Write `{name}#1` or `{name}#2`.")
        nearest = difflib.get_close_matches(folded(name), list(self._folded)[:5000], n=1)
        hint = f"The columns are {listing(self.names)}."
        if nearest:
            hint = f"Did you mean {' or '.join(map(repr, self._folded[nearest[0]]))}?"
        elif self.origin:
            hint += f" They come from reading {self.origin}. --header and --separator can change that."
        raise InputError(f"There is no column {name!r}. {hint}")


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def joined_tables(tables: Sequence[Table]) -> Table:
    """It holds copies, and so lets go of whatever they were taken from."""
    first, places = tables[0], [table.place for table in tables]
    starts = [0, *accumulate(table.rows for table in tables)]

    def place(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return places[number](row - starts[number])

    matrices = [table.matrix for table in tables if table.matrix is not None]
    if len(matrices) == len(tables):
        return Table(first.names, starts[-1], None, place, np.hstack(matrices), first.labelled, first.flat)
    columns = {name: _joined_columns([table[name] for table in tables]) for name in first.names}
    return Table(first.names, starts[-1], columns.__getitem__, place, None, first.labelled, first.flat)


def _joined_columns(columns: list[Column]) -> Column:
    """A piece with no values at all takes the kind of the others."""
    gaps = [column.missing() for column in columns]
    filled = [column for column, gap in zip(columns, gaps, strict=True) if not gap.all()] or columns[:1]
    levels = {
        level: code for code, level in enumerate(dict.fromkeys(x for one in filled for x in one.levels))
    }

    def values(column: Column, gap: np.ndarray) -> np.ndarray:
        if gap.all():
            return np.zeros(len(gap), filled[0].stored.dtype)
        if column.kind is Kind.CATEGORY:
            return np.array([levels[level] for level in column.levels])[column.values]
        return column.values

    masked, ambiguity = (
        np.concatenate(gaps),
        next((column.ambiguity for column in filled if column.ambiguity), ""),
    )
    pieces = list(map(values, columns, gaps))
    stored = np.concatenate(
        pieces, dtype=_date_type(pieces) if filled[0].kind.is_date else None, casting="unsafe"
    )
    return Column(
        filled[0].kind,
        stored,
        tuple(levels),
        masked if masked.any() else None,
        ambiguity,
        declared=filled[0].declared,
        order=reduce(joined_orders, (column.order for column in filled)),
    )


def _date_type(pieces: list[np.ndarray]) -> np.dtype[np.generic]:
    """The finest of theirs, unless some year such as 9999 would wrap around in nanoseconds."""
    finest = np.result_type(*pieces)
    coarse = (piece.astype("datetime64[D]") for piece in pieces if piece.dtype != finest == "datetime64[ns]")
    wraps = any((abs(days[~np.isnat(days)].astype(np.int64)) > 106_750).any() for days in coarse)
    return np.dtype("datetime64[us]") if wraps else finest
