"""A dataset whose rows come a part at a time. Each piece of a part is treated as rows in memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.float64 import Array
from .._kernels.threads import check_not_stopped, merge_pairwise, merged
from .dataset import Dataset, InMemory, Merge, Rows, Size
from .engine import Engine
from .selection import Selection, touches
from .store import REPEATABLE, Parts, Reader
from .table import Table

# Beside selections, a step may leave out the rows that never reach a block, or repeat them by their counts.
_USABLE, _REPEATED = "usable", "repeated"
Step = Selection | str


def refuse_chance_order() -> NoReturn:
    raise InputError(
        "These rows come from a Dask frame that was sorted, merged or shuffled. Dask orders them anew each "
        "time, so they cannot be paired by position. Pass the frame itself with a formula, or persist the "
        "frame before taking columns from it."
    )


@dataclass(frozen=True)
class _PartReader:
    """How to make the pieces of a part. It is all that a worker needs of the dataset."""

    roles: tuple[
        tuple[int, tuple[str, ...]] | Table | None, ...
    ]  # A store and its columns, or a table in memory.
    drop_missing: bool
    sigma: bool
    steps: tuple[Step, ...]

    def pieces(self, firsts: Sequence[int], *readers: Reader) -> Iterator[tuple[InMemory, int]]:
        """Each with the number of its first row. `firsts` are the part's: as stored, and after each step."""
        stored = [role for role in self.roles if isinstance(role, tuple)]
        wanted = [
            dict.fromkeys(n for home, names in stored if home == k for n in names)
            for k in range(len(readers))
        ]
        numbers = list(firsts)
        for tables in zip(
            *(read(tuple(names)) for read, names in zip(readers, wanted, strict=True)), strict=True
        ):
            check_not_stopped()
            span = slice(numbers[0], numbers[0] + tables[0].rows)
            roles = [
                tables[r[0]].only(r[1]) if isinstance(r, tuple) else r and r.take(span) for r in self.roles
            ]
            piece = InMemory(Rows(*roles), self.drop_missing, self.sigma)  # type: ignore[arg-type]
            for place, step in enumerate(self.steps):
                first, numbers[place] = numbers[place], numbers[place] + piece.count
                if isinstance(step, str):
                    piece = piece.only_usable() if step == _USABLE else piece.repeated()
                else:
                    piece = piece.take(step, first)
            yield piece, numbers[-1]
            numbers[-1] += piece.count


@dataclass(frozen=True)
class Partitioned(Dataset):
    stores: tuple[Parts, ...] = ()  # Cut alike.
    homes: tuple[int | None, ...] = ()  # The store of each table of the `rows`, if it has one.
    steps: tuple[Step, ...] = ()  # Each selects among what those before it left.
    earlier: tuple[Sequence[int], ...] = ()  # Before each step, the rows in each part.

    in_memory: ClassVar = False

    def __getstate__(self) -> dict[str, Any]:
        """A function that goes to a worker may hold the dataset, but does not read from it."""
        return {"rows": None, "drop_missing": self.drop_missing, "sigma": self.sigma}

    @property
    def engine(self) -> Engine:
        return self.stores[0].engine

    @property
    def remote(self) -> bool:
        return self.engine.remote

    @property
    def count(self) -> int:
        return sum(self._counts)

    @cached_property
    def _counts(self) -> Sequence[int]:
        if not self.steps:
            return self.stores[0].counts
        reader, unknown = self._reader, [0] * len(self.stores[0].counts)

        def count(*call: Any) -> list[int]:
            return [sum(piece.count for piece, _ in reader.pieces(*call))]

        return self.engine.reduce(count, self._calls(unknown), operator.add)

    def _check_order(self) -> None:
        """For what counts on a row having the same position in every pass."""
        if self.stores[0].shuffles - REPEATABLE:
            refuse_chance_order()

    def take(self, selection: Step) -> Self:
        if not isinstance(selection, str):
            self._check_order()
        return replace(self, steps=(*self.steps, selection), earlier=(*self.earlier, self._counts))

    def only_usable(self) -> Self:
        nothing_to_do = not (self.drop_missing or self.rows.weighted)
        done = any(isinstance(step, str) for step in self.steps)
        return self if nothing_to_do or done else self.take(_USABLE)

    def repeated(self) -> Self:
        return replace(self.take(_REPEATED), left_out=self.dropped(0))

    @cached_property
    def _reader(self) -> _PartReader:
        pairs = zip(self.rows, self.homes, strict=True)
        roles = tuple(
            table if table is None or home is None else (home, table.names) for table, home in pairs
        )
        return _PartReader(roles, self.drop_missing, self.sigma, self.steps)

    def _calls(self, counts: Sequence[int], selections: Sequence[Selection | None] = (None,)) -> list[Any]:
        """The arguments of `pieces`, for the parts that may have a selected row."""
        firsts = zip(*(accumulate(sizes, initial=0) for sizes in (*self.earlier, counts)), strict=True)
        calls = zip(firsts, *(parts.readers for parts in self.stores), strict=False)
        return [
            call
            for call, count in zip(calls, counts, strict=True)
            if any(one is None or touches(one, call[0][-1], count) for one in selections)
        ]

    def answers[Result](
        self,
        selections: Sequence[Selection | None],
        function: Callable[[Rows], Result],
        size: Size,
        merge: Merge[Result],
    ) -> list[Result | None]:
        reader = self._reader

        def merge_each(ours: list[Any], theirs: list[Any]) -> list[Any]:
            return [merged(a, b, merge) for a, b in zip(ours, theirs, strict=True)]

        def of_piece(piece: InMemory, first: int) -> list[Any]:
            return [
                (piece if one is None else piece.take(one, first)).answer(function, size, merge)
                for one in selections
            ]

        def of_part(*call: Any) -> list[Any] | None:
            return merge_pairwise((of_piece(*pair) for pair in reader.pieces(*call)), merge_each)

        # Numbering the rows that some steps left takes a pass, which only a selection needs.
        if selects := any(one is not None for one in selections):
            self._check_order()
        counts = self._counts if selects else self.stores[0].counts
        return self.engine.reduce(of_part, self._calls(counts, selections), merge_each) or [None] * len(
            selections
        )

    def block(self) -> Rows:
        return Rows.joined(self.reduce(lambda rows: [_detached(rows)]))

    def on_sample[Result](self, function: Callable[[Rows], Result]) -> Result:
        def of_sample(pieces: list[Rows]) -> list[Result]:
            with np.errstate(all="ignore"):
                return [function(Rows.joined(pieces))]

        return self.engine.reduce(of_sample, [[self._sample]], operator.add)[0]

    @cached_property
    def _sample(self) -> Any:
        """From the start of the first, middle and last part. If they have no usable row, from any."""
        reader, calls = self._reader, self._calls(self.stores[0].counts)

        def of_part(*call: Any) -> list[Rows] | None:
            for piece, _ in reader.pieces(*call):
                if (usable := piece.only_usable()).count:
                    return [_detached(usable.spread(_thresholds.SAMPLE_ROWS // 3))]
            return None

        for some in ([calls[k] for k in sorted({0, len(calls) // 2, len(calls) - 1})], calls):
            kept = self.engine.keep(of_part, some, lambda ours, theirs: (ours + theirs)[:3])
            if self.engine.reduce(bool, [[kept]], operator.add):
                return kept
        raise self.why_empty()

    def incomplete(self) -> int:
        whole = replace(self, steps=(), earlier=())
        reader = whole._reader

        def count(*call: Any) -> int:
            return sum(piece.incomplete() for piece, _ in reader.pieces(*call))

        return self.engine.reduce(count, whole._calls(whole._counts), operator.add)

    def stacked(self, function: Callable[[Rows], Array], shape: tuple[int, ...]) -> Any:
        self._check_order()
        reader = self._reader

        def of_part(*call: Any) -> Array:
            answers = [function(piece.rows) for piece, _ in reader.pieces(*call) if piece.count]
            return np.concatenate([np.empty((0, *shape)), *answers])

        return self.engine.stack(
            of_part, self._calls(self._counts), [(count, *shape) for count in self._counts]
        )


def _detached(rows: Rows) -> Rows:
    return Rows.joined([rows])
