"""The rows of a fit, as blocks that a function is mapped over."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

from .._errors import InputError
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .column import Index, Kind
from .table import Table
from .threads import ordered_map

Result = TypeVar("Result")

DROP_ADVICE = 'Pass missing="drop" to leave such rows out.'

_SAMPLE_ROWS = 251
_CELLS_READ = 2**22  # Per block: enough to dwarf the Python around it.
_CELLS_HELD = 2**20  # Per block, so per thread.
_MOST_ROWS = 2**19


class Rows(NamedTuple):
    """The inputs, targets and weights of some rows, still in the user's form."""

    x: Table
    y: Table
    weights: Table | None

    def take(self, index: Index) -> Rows:
        return Rows(self.x.take(index), self.y.take(index), self.weights and self.weights.take(index))


@dataclass(frozen=True)
class Source:
    """Rows in memory. Blocks depend on the shape alone, so results do not depend on the threads.

    Rows of zero weight never reach a block, nor do incomplete rows if `drop_missing`.
    """

    rows: Rows
    drop_missing: bool = False
    sigma: bool = False  # Whether the weights are given as standard deviations.
    positions: Array | None = None  # Of the rows that count, if not all do. They are copied block by block.

    @property
    def count(self) -> int:
        return self.rows.x.rows if self.positions is None else len(self.positions)

    def take(self, index: Index) -> Source:
        if self.positions is not None:
            return replace(self, positions=self.positions[index])
        if isinstance(index, slice):
            return replace(self, rows=self.rows.take(index))
        return replace(self, positions=index)

    def only_usable(self) -> Source:
        """The same rows, numbered without those that never reach a block."""
        if not self.drop_missing and self.rows.weights is None:
            return self
        masks = [self._usable_mask(self._stored(index)) for index in blocks(self.count, self.width)]
        (usable,) = np.concatenate(masks).nonzero()
        return replace(self if len(usable) == self.count else self.take(usable), drop_missing=False)

    def _usable_mask(self, rows: Rows) -> Array:
        mask = ~_incomplete(rows) if self.drop_missing else np.ones(rows.x.rows, dtype=bool)
        return (
            mask if rows.weights is None or self.sigma else mask & (rounded(rows.weights.numbers())[0] != 0)
        )

    def block(self, index: slice = slice(None)) -> Rows:
        return self.usable(self._stored(index))

    def _stored(self, index: slice) -> Rows:
        return self.rows.take(index if self.positions is None else self.positions[index])

    def reduce(
        self,
        function: Callable[[Rows], Result],
        terms: int = 1,
        held: int = 0,
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> Result:
        """Merge the answers for all blocks, in order.

        `function` reads about `terms` values per row and holds `held` more, which sets the blocks' size.
        """
        copies = self.drop_missing or self.rows.weights is not None or self.positions is not None

        def answer(index: slice) -> list[Result]:
            block = self.block(index)
            # Overflow and NaN are found afterwards, in the merged answer.
            with np.errstate(all="ignore"):
                return [function(block)] if block.x.rows else []

        answers = ordered_map(answer, blocks(self.count, max(terms, self.width), held + copies * self.width))
        merged = _merge_pairwise((result for results in answers for result in results), merge)
        if merged is None:
            raise InputError(f"There are no rows to fit{self._why_empty()}.")
        return merged

    @cached_property
    def sample(self) -> Rows:
        """A few rows from all over the data."""
        step = self.count // _SAMPLE_ROWS | 1  # Odd, so as not to fall in step with sorted pairs.
        spread = self.block(slice(0, None, step))
        if spread.x.rows:
            return spread
        return self.reduce(lambda rows: rows.take(slice(_SAMPLE_ROWS)), merge=lambda first, _: first)

    @property
    def width(self) -> int:
        return self.rows.x.width + self.rows.y.width

    def dropped(self, used: int) -> int:
        """How many rows lack a value, given how many reached a block."""
        if self.rows.weights is None:
            return self.rows.x.rows - used
        if not self.drop_missing:
            return 0
        return sum(
            int(_incomplete(self.rows.take(index)).sum()) for index in blocks(self.rows.x.rows, self.width)
        )

    def usable(self, rows: Rows) -> Rows:
        if self.drop_missing and (incomplete := _incomplete(rows)).any():
            rows = rows.take(np.flatnonzero(~incomplete))
        if rows.weights is not None and rows.x.rows:
            values = rounded(rows.weights.numbers())[0]
            least = values.min()
            if not (least > 0 if self.sigma else least >= 0) or values.max() == np.inf:
                self._refuse_weights(rows.weights, values)
            if least == 0:
                rows = rows.take(np.flatnonzero(values))
        return rows

    def _refuse_weights(self, weights: Table, values: Array) -> NoReturn:
        check_finite(weights)
        row = int(np.argmax(values <= 0 if self.sigma else values < 0))
        rule = "A standard deviation must be positive" if self.sigma else "A weight cannot be negative"
        raise InputError(f"{rule}, but {weights.names[0]!r} is {values[row]:g} in {weights.place(row)}.")

    def _why_empty(self) -> str:
        if self.rows.x.rows == 0:
            return ""
        for table in filter(None, self.rows):
            if empty := [name for name in table.names if table[name].missing().all()]:
                return f": every row lacks a value for {empty[0]!r}"
        return (
            ": every row lacks a value" if self.dropped(0) == self.rows.x.rows else " with a positive weight"
        )


def blocks(rows: int, width: int, held: int = 0) -> list[slice]:
    """Cut rows into blocks of nearly equal size, given the values read and held for each."""
    size = min(_CELLS_READ // max(width, 1), _CELLS_HELD // max(held, 1), _MOST_ROWS)
    # A block has a width × width state to merge, so it must not be much smaller than that.
    count = -(-rows // max(size, min(2 * width, 4096)))
    count += count % 2 if count > 1 else 0
    return [slice(k * rows // count, (k + 1) * rows // count) for k in range(count)]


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
        bad = missing | np.isinf(rounded(column.numbers())) if column.kind is Kind.NUMBER else missing
        if bad.any():
            row = int(bad.argmax())
            if missing[row]:
                raise InputError(
                    f"{name!r} has a missing value (NaN) in {table.place(row)}. {advice}".strip()
                )
            raise InputError(f"{name!r} is infinite in {table.place(row)}.")


def _incomplete(rows: Rows) -> Array:
    found = rows.x.missing() | rows.y.missing()
    return found if rows.weights is None else found | rows.weights.missing()


def _merge_pairwise(results: Iterable[Result], merge: Callable[[Result, Result], Result]) -> Result | None:
    """Merge as a balanced tree, so that rounding grows with the logarithm of the count."""
    pending: list[Result] = []
    for count, result in enumerate(results, start=1):
        pending.append(result)
        while len(pending) > count.bit_count():
            pending[-2:] = [merge(*pending[-2:])]
    while len(pending) > 1:
        pending[-2:] = [merge(*pending[-2:])]
    return pending[0] if pending else None
