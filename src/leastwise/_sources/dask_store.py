"""Dask's arrays, series and data frames as stores."""

from __future__ import annotations

import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .column import Column
from .engine import Dask
from .joining import joined_tables
from .outline import Outline
from .store import Parts, Reader, Store, Uses
from .table import Table

Convert = Callable[[Any], Table]  # From what a partition is.


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__") and hasattr(data, "to_delayed")


def dask_table(data: Any, convert: Convert) -> Table:
    """All the columns of an array, a series or a frame."""
    if hasattr(data, "chunks"):
        model = convert(np.empty((0, *data.shape[1:]), data.dtype))
        data = data[:].compute_chunk_sizes() if np.isnan(data.shape[0]) else data
        blocks = data.rechunk((data.chunks[0], *[-1] * (data.ndim - 1))).to_delayed().ravel()
        return replace(model, rows=data.shape[0], parts=_parts(blocks, convert, data.chunks[0]))
    model = convert(data._meta)
    return replace(FrameStore(data, convert).open(), labelled=model.labelled, flat=model.flat)


def _parts(
    partitions: Sequence[Any], convert: Convert, counts: Sequence[int], sizes: Sequence[int] | None = None
) -> Parts:
    """The partitions have `counts` rows, and the parts have the same or else `sizes`."""
    starts, calls = [0, *accumulate(counts)], []
    for own, (first, end) in enumerate(pairwise(accumulate(counts if sizes is None else sizes, initial=0))):
        if sizes is None:
            calls.append([first, first, end, partitions[own]])
        else:
            low = min(bisect_right(starts, first), len(counts)) - 1
            calls.append([starts[low], first, end, *partitions[low : max(bisect_left(starts, end), low + 1)]])
    readers = Dask.delayed(partial(_reader, convert), calls)
    return Parts(Dask(), readers, sizes or counts, recut=partial(_parts, partitions, convert, counts))


def _reader(convert: Convert, start: int, first: int, end: int, *partitions: Any) -> Reader:
    """Of the rows from `first` up to `end`, in partitions that begin at row `start`."""
    return _Rows(convert, partitions, slice(first - start, end - start), first)


@dataclass(frozen=True)
class _Rows:
    convert: Convert
    partitions: tuple[Any, ...]
    own: slice
    first: int

    def __call__(self, names: tuple[str, ...]) -> list[Table]:
        tables, first = list(map(self.convert, self.partitions)), self.first
        table = tables[0] if len(tables) == 1 else joined_tables(tables)
        return [replace(table.take(self.own), place=lambda row: f"row {first + row}")]


def _partitions(frame: Any) -> list[Any]:
    """In an order that is the same for every pass, and for every column of one frame."""
    import dask

    if not any("Shuffle" in type(step).__name__ for step in frame.optimize(fuse=False).expr.walk()):
        return frame.to_delayed()
    # Optimising would give each column a shuffle of its own, and the default one leaves the order to chance.
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return frame.to_delayed(optimize_graph=False)


class FrameStore(Store):
    def __init__(self, frame: Any, convert: Convert) -> None:
        self._frame, self._convert, self.names = frame, convert, convert(frame._meta).names

    def _open(self, names: tuple[str, ...], uses: Uses) -> tuple[Parts, dict[str, Column]]:
        frame, convert = self._frame, self._convert
        frame = frame[[key for key in frame.columns if str(key) in names]] if frame.ndim == 2 else frame
        partitions = _partitions(frame)

        def look(data: Any, number: int) -> tuple[list[int], list[Outline]]:
            table = replace(convert(data), place=lambda row: f"row {row} of partition {number}")
            return [table.rows], [Outline.of(table, name) for name in names]

        def merge(ours: Any, theirs: Any) -> Any:
            return ours[0] + theirs[0], list(map(operator.add, ours[1], theirs[1]))

        counts, outlines = Dask().reduce(look, [(data, k) for k, data in enumerate(partitions)], merge)
        empty = frozenset(outline.name for outline in outlines if not outline.start)
        parts = replace(_parts(partitions, convert, counts), empty=empty)
        return parts, {outline.name: outline.unmixed() for outline in outlines}
