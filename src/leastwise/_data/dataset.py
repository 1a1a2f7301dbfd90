"""The rows of a fit, as blocks that a function is mapped over, and what makes a row unusable."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.double_double import device_of, rounded
from .._kernels.float64 import Array
from .._kernels.threads import merge_pairwise, ordered_map
from .column import Index, Kind
from .selection import RowRule, Selection, within
from .table import Table, joined_tables

DROP_ADVICE = 'Pass missing="drop" to leave such rows out.'


class Rows(NamedTuple):
    """Some rows as the user has them: inputs, targets, and perhaps weights, groups or times, and counts."""

    x: Table
    y: Table
    weights: Table | None = None
    groups: Table | None = None
    counts: Table | None = None  # How many rows each stands for.
    keys: Table | None = None  # Which of many fits each belongs to.

    def take(self, index: Index) -> Rows:
        return Rows(*[table and table.take(index) for table in self])  # type: ignore[arg-type]

    @staticmethod
    def joined(pieces: Sequence[Rows]) -> Rows:
        return Rows(*(tables[0] and joined_tables(tables) for tables in zip(*pieces, strict=True)))

    @property
    def labels(self) -> Table | None:
        """What the rows are split by."""
        return self.keys or self.groups

    @property
    def weighted(self) -> bool:
        return self.weights is not None or self.counts is not None

    def copies(self) -> Array:
        """How many rows each stands for."""
        return np.ones(self.x.rows) if self.counts is None else rounded(self.counts.numbers())[0]

    def incomplete(self) -> Array:
        found = self.x.missing()
        for table in filter(None, self[1:]):
            found |= table.missing()
        return found

    def with_weight(self, sigma: bool) -> Rows:
        """Without those whose weight or count is 0. A value that can be neither is an error."""
        rows = self._without_zeros(self.weights, "weight", sigma)
        return rows._without_zeros(rows.counts, "count", False)

    def _without_zeros(self, column: Table | None, what: str, sigma: bool) -> Rows:
        if column is None or not self.x.rows:
            return self
        values = rounded(column.numbers())[0]
        least = values.min()
        if not (least > 0 if sigma else least >= 0) or values.max() == np.inf:
            check_finite(column)
            row = int(np.argmax(values <= 0 if sigma else values < 0))
            rule = "A standard deviation must be positive" if sigma else f"A {what} cannot be negative"
            raise InputError(f"{rule}, but {column.names[0]!r} is {values[row]:g} in {column.place(row)}.")
        return self.take(np.flatnonzero(values)) if least == 0 else self


def check_finite(table: Table, advice: str = DROP_ADVICE) -> None:
    """Name the first missing or infinite value, if there is one."""
    if table.matrix is not None and np.isfinite(table.matrix).all():
        return
    if table.sparse:
        bad_rows = table.sparse.rows_with(np.isnan) | table.sparse.rows_with(np.isinf)
        first = table.take(np.flatnonzero(bad_rows)[:1])
        check_finite(replace(first, matrix=rounded(first.numbers()), sparse=None), advice)
        return
    for name in table.names:
        column = table[name]
        missing = column.missing()
        bad = missing | ~np.isfinite(rounded(column.numbers())) if column.kind is Kind.NUMBER else missing
        if bad.any():
            row = int(bad.argmax())
            if missing[row]:
                raise InputError(
                    f"{name!r} has a missing value (NaN) in {table.place(row)}. {advice}".strip()
                )
            raise InputError(f"{name!r} is infinite in {table.place(row)}.")


type Merge[Result] = Callable[[Result, Result], Result]

_CELLS_READ = 2**22  # Per block: enough to dwarf the Python around it.
_CELLS_HELD = 2**20  # Per block, so per thread.
_WORTH_THREADS = 2**18  # Cells


@dataclass(frozen=True)
class Dataset(ABC):
    """Rows that a function can be mapped over, block by block, with its answers merged.

    Rows of zero weight or count never reach a block, nor do incomplete rows if `drop_missing`.
    """

    rows: Rows  # Unless `in_memory`, they only describe the columns.
    drop_missing: bool = False
    sigma: bool = False  # Whether the weights are given as standard deviations.
    origin: str = ""  # How the rows were read, if they are from a file.
    left_out: int | None = None  # Once the rows are `repeated`: how many were dropped before that.

    in_memory: ClassVar[bool]

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def take(self, selection: Selection) -> Self: ...

    @abstractmethod
    def only_usable(self) -> Self:
        """The same rows, numbered without those that never reach a block."""

    @abstractmethod
    def block(self) -> Rows:
        """All the usable rows, in memory."""

    @abstractmethod
    def on_sample[Result](self, function: Callable[[Rows], Result]) -> Result:
        """The answer for a few rows from all over the data."""

    @abstractmethod
    def answers[Result](
        self,
        selections: Sequence[Selection | None],
        function: Callable[[Rows], Result],
        size: Size,
        merge: Merge[Result],
    ) -> list[Result | None]:
        """As `reduce`, for each selection, in one pass. None selects all, and is the answer for no rows."""

    @abstractmethod
    def stacked(self, function: Callable[[Rows], Array], shape: tuple[int, ...]) -> Any:
        """An answer of this `shape` for every row, usable or not. Under Dask it is a Dask array."""

    @abstractmethod
    def incomplete(self) -> int:
        """How many of all the rows lack a value."""

    @abstractmethod
    def repeated(self) -> Self:
        """The usable rows, each as often as its count says, and so with no counts."""

    @property
    def counted(self) -> bool:
        """Whether its blocks have counts."""
        return self.rows.counts is not None and self.left_out is None

    def total_count(self) -> float:
        """How many rows the usable ones stand for. It takes a pass."""
        return self.reduce(lambda rows: float(rows.copies().sum()))

    def reduce[Result](
        self,
        function: Callable[[Rows], Result],
        terms: int = 1,
        held: int = 0,
        merge: Merge[Result] = operator.add,
        among: Any = None,
    ) -> Any:
        """Merge the answers for all blocks, in order: of a selection `among` the rows, or of each in a list.

        `function` reads about `terms` values per row and holds `held` more, which sets the blocks' size.
        """
        answers = self.answers(among if isinstance(among, list) else [among], function, (terms, held), merge)
        if any(answer is None for answer in answers):
            raise self.why_empty()
        return answers if isinstance(among, list) else answers[0]

    @property
    def remote(self) -> bool:
        """Whether the rows are to stay where they are."""
        return False

    @property
    def width(self) -> int:
        return self.rows.x.width + self.rows.y.width

    def dropped(self, used: int) -> int:
        """How many rows lack a value, given how many reached a block."""
        if self.left_out is not None:
            return self.left_out
        if not self.rows.weighted:
            return self.rows.x.rows - used
        return self.incomplete() if self.drop_missing else 0

    def why_empty(self) -> InputError:
        return InputError(f"There are no rows to fit{self._cause_of_no_rows()}.")

    def _cause_of_no_rows(self) -> str:
        if self.rows.x.rows == 0:
            return ""
        for table in filter(None, self.rows):
            if empty := [name for name in table.names if table.is_empty(name)]:
                return f": every row lacks a value for {empty[0]!r}"
        return (
            ": every row lacks a value"
            if self.dropped(0) >= self.rows.x.rows
            else " with a positive weight or count"
        )


Size = tuple[int, int]  # The values that a function reads of each row, and holds for it.


@dataclass(frozen=True)
class InMemory(Dataset):
    """Blocks depend on the shape alone, so results do not depend on the threads."""

    positions: Array | None = None  # Of the rows that count, if not all do. They are copied block by block.

    in_memory: ClassVar = True

    @property
    def count(self) -> int:
        return self.rows.x.rows if self.positions is None else len(self.positions)

    def take(self, selection: Selection, first: int | None = None) -> Self:
        """With a `first`, the selection counts these rows from there."""
        if isinstance(selection, RowRule) or first is not None:
            selection = within(selection, first or 0, self.count, self._groups)
        if self.positions is not None:
            return replace(self, positions=self.positions[selection])
        if isinstance(selection, slice):
            return replace(self, rows=self.rows.take(selection))
        return replace(self, positions=selection)

    @cached_property
    def _groups(self) -> Any:
        groups = self.rows.labels
        return groups and (groups if self.positions is None else groups.take(self.positions))

    def only_usable(self) -> Self:
        if not (self.drop_missing or self.rows.weighted):
            return self
        (usable,) = self.usable().nonzero()
        return replace(self if len(usable) == self.count else self.take(usable), drop_missing=False)

    def usable(self) -> Array:
        """Which rows reach a block."""
        masks = [self._usable_mask(self._stored(index)) for index in self.cuts(self.width)]
        return np.concatenate([np.empty(0, dtype=bool), *masks])

    def cuts(self, read: int, held: int = 0, copied: int = 0) -> list[slice]:
        return blocks(self.count, read, held + copied)

    def _usable_mask(self, rows: Rows) -> Array:
        mask = ~rows.incomplete() if self.drop_missing else np.ones(rows.x.rows, dtype=bool)
        for column in filter(None, (None if self.sigma else rows.weights, rows.counts)):
            mask &= np.asarray(rounded(column.numbers())[0] != 0)
        return mask

    def block(self, index: slice = slice(None)) -> Rows:
        rows = self._stored(index)
        if self.drop_missing and (incomplete := rows.incomplete()).any():
            rows = rows.take(np.flatnonzero(~incomplete))
        return rows.with_weight(self.sigma)

    def _stored(self, index: slice) -> Rows:
        return self.rows.take(index if self.positions is None else self.positions[index])

    def answers[Result](
        self,
        selections: Sequence[Selection | None],
        function: Callable[[Rows], Result],
        size: Size,
        merge: Merge[Result],
    ) -> list[Result | None]:
        def of_selection(selection: Selection | None) -> Result | None:
            return (self if selection is None else self.take(selection)).answer(function, size, merge)

        in_parallel = len(selections) > 3 and self.count * max(size[0], self.width) > _WORTH_THREADS
        return list((ordered_map if in_parallel else map)(of_selection, selections))

    def answer[Result](
        self, function: Callable[[Rows], Result], size: Size, merge: Merge[Result]
    ) -> Result | None:
        copies = self.drop_missing or self.rows.weighted or self.positions is not None

        def of_block(index: slice) -> Result | None:
            block = self.block(index)
            # Overflow and NaN are found afterwards, in the merged answer.
            with np.errstate(all="ignore"):
                return function(block) if block.x.rows else None

        cuts = self.cuts(max(size[0], self.width), size[1], copies * self.width)
        return merge_pairwise(ordered_map(of_block, cuts), merge)

    def on_sample[Result](self, function: Callable[[Rows], Result]) -> Result:
        return function(self._sample)

    def spread(self, rows: int) -> Rows:
        # The step is odd, so as not to fall in with sorted pairs.
        return self.block(slice(0, None, self.count // max(rows, 1) | 1))

    @cached_property
    def _sample(self) -> Rows:
        if (spread := self.spread(_thresholds.SAMPLE_ROWS)).x.rows:
            return spread
        return self.reduce(
            lambda rows: rows.take(slice(_thresholds.SAMPLE_ROWS)), merge=lambda first, _: first
        )

    def stacked(self, function: Callable[[Rows], Array], shape: tuple[int, ...]) -> Any:
        return function(self.rows)

    def incomplete(self) -> int:
        def of_rows(rows: Rows) -> int:
            (lacking,) = rows.incomplete().nonzero()
            if rows.counts is None or not len(lacking):
                return len(lacking)
            return round(float(np.nan_to_num(rows.take(lacking).copies(), nan=1).sum()))

        return sum(of_rows(self.rows.take(cut)) for cut in blocks(self.rows.x.rows, self.width))

    def repeated(self) -> Self:
        usable = self.only_usable()
        kept = np.arange(usable.count) if usable.positions is None else usable.positions
        counts: Any = self.rows.copies()
        copies = (counts.fetched() if device_of(counts) else counts)[kept]
        rows = self.rows._replace(counts=None)
        return replace(usable, rows=rows, positions=kept.repeat(copies.astype(int)), left_out=self.dropped(0))


def blocks(rows: int, width: int, held: int = 0) -> list[slice]:
    """Cut rows into blocks of nearly equal size, given the values read and held for each."""
    size = min(_CELLS_READ // max(width, 1), _CELLS_HELD // max(held, 1), _thresholds.BLOCK_ROWS)
    # A block has a width × width Gram matrix to merge, so it must not be much smaller than that.
    return even_cuts(rows, max(size, min(2 * width, 4096)))


def even_cuts(rows: int, most: int) -> list[slice]:
    count = -(-rows // most)
    count += count % 2 if count > 1 else 0
    return [slice(k * rows // count, (k + 1) * rows // count) for k in range(count)]
