"""Named columns of equal length, converted only when they are used."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from .._errors import InputError, listing
from .._numerics.double_double import Numbers, concatenate
from .._numerics.jit import Array
from .column import Column, Index, Kind, exact_numbers


class Table:
    """Columns by name.

    Parameters
    ----------
    load : makes the column of a name, on first use.
    place : says where a row is, in the user's terms, for messages.
    matrix : all the columns as one real (columns, rows) array, if that is how they are stored.
    labelled : whether the names are the user's own, and so can be matched.
    """

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        load: Callable[[str], Column],
        place: Callable[[int], str] = "row {}".format,
        matrix: Array | None = None,
        labelled: bool = True,
    ) -> None:
        self.names, self.rows, self.place = tuple(names), rows, place
        self.matrix, self.labelled = matrix, labelled
        self._load = load
        self._columns: dict[str, Column] = {}

    @staticmethod
    def of_matrix(
        names: Sequence[str],
        matrix: Array,
        place: Callable[[int], str] = "row {}".format,
        labelled: bool = False,
    ) -> Table:
        def load(name: str) -> Column:
            return Column(Kind.NUMBER, matrix[table.positions[name]])

        table = Table(names, matrix.shape[1], load, place, matrix, labelled)
        return table

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._require(name)
            self._columns[name] = self._load(name)
        return self._columns[name]

    def kinds(self) -> tuple[Kind, ...]:
        if self.matrix is not None:
            return (Kind.NUMBER,) * len(self.names)
        return tuple(self[name].kind for name in self.names)

    def exact(self) -> Array:
        """Which columns are counts, which no rounding has touched."""
        if self.matrix is not None:
            return np.full(len(self.names), self.matrix.dtype.kind != "f")
        return np.array([self[name].exact for name in self.names], dtype=bool)

    def numbers(self) -> Numbers:
        """All the columns as (columns, rows). A float64 matrix is not copied."""
        if self.matrix is not None:
            return exact_numbers(self.matrix)
        return concatenate([self[name].numbers()[None] for name in self.names] or [np.empty((0, self.rows))])

    def missing(self) -> Array:
        """Which rows lack a value."""
        if self.matrix is not None:
            return np.isnan(self.matrix).any(axis=0)
        found = np.zeros(self.rows, dtype=bool)
        for name in self.names:
            found |= self[name].missing()
        return found

    def only(self, names: Sequence[str]) -> Table:
        if tuple(names) == self.names:
            return self
        for name in names:
            self._require(name)
        return Table(names, self.rows, self.__getitem__, self.place)

    def renamed(self, names: Sequence[str]) -> Table:
        """The same columns, in order, under other names."""
        if self.matrix is not None:
            return Table.of_matrix(names, self.matrix, self.place)
        old = dict(zip(names, self.names, strict=True))
        return Table(names, self.rows, lambda name: self[old[name]], self.place)

    def take(self, index: Index) -> Table:
        """Some rows, by a slice or by their positions."""
        positions = range(self.rows)[index] if isinstance(index, slice) else index
        if len(positions) == self.rows:
            return self

        def place(row: int) -> str:
            return self.place(int(positions[row]))

        if self.matrix is not None:
            return Table.of_matrix(self.names, self.matrix[:, index], place)
        return Table(self.names, len(positions), lambda name: self[name].take(index), place)

    def _require(self, name: str) -> None:
        if name in self.positions:
            return
        folded = {known.casefold().strip(): known for known in self.names}
        nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
        hint = (
            f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"The columns are {listing(self.names)}."
        )
        raise InputError(f"There is no column {name!r}. {hint}")
