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

from .._errors import InputError
from .._kernels.threads import serially
from .column import Column
from .engine import Dask
from .store import REPEATABLE, ColumnSchema, Parts, Reader, Store, TypeHints
from .table import Table, joined_tables

Convert = Callable[[Any], Table]  # From what a partition is.

# Of the shuffles on disk and between workers, which take the rows as they come.
_SHUFFLE_STEPS = ("zpartd", "shuffle-transfer", "hash-join-transfer")


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__") and hasattr(data, "to_delayed")


def is_dask_frame(data: object) -> bool:
    """Or a series."""
    return is_dask(data) and hasattr(data, "map_partitions")


def without_rows(frame: Any) -> Any:
    """The pandas frame or series that has a Dask one's columns and types."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def by_partition(function: Callable[..., Any], names: list[str], flat: bool, *frames: Any) -> Any:
    """A Dask frame of the function's answers, or a series if `flat`, that stays aligned with the first frame.

    The function takes a partition of each, and gives (rows, names). Dask may order the rows of a merged or
    sorted frame anew each time, so an array of answers would belong to no order at all.
    """
    import pandas as pd

    def framed(values: Any, index: Any) -> Any:
        frame = pd.DataFrame(np.reshape(values, (len(index), len(names))), index, names, dtype=float)
        return frame.iloc[:, 0] if flat else frame

    def of_partitions(*parts: Any, partition_info: Any = None) -> Any:
        try:
            with serially():
                return framed(function(*parts) if len(parts[0]) else [], parts[0].index)
        except InputError as error:
            raise InputError(f"In partition {partition_info['number']}: {error}") from None

    return frames[0].map_partitions(
        of_partitions, *frames[1:], meta=framed([], without_rows(frames[0]).index)
    )


def dask_table(data: Any, convert: Convert) -> Table:
    """All the columns of an array, a series or a frame."""
    if hasattr(data, "chunks"):
        model = convert(np.empty((0, *data.shape[1:]), data.dtype))
        data = data[:].compute_chunk_sizes() if np.isnan(data.shape[0]) else data
        blocks = data.rechunk((data.chunks[0], *[-1] * (data.ndim - 1))).to_delayed().ravel()
        steps = (key[0] if isinstance(key, tuple) else key for key in data.__dask_graph__())
        shuffles = frozenset(step for step in set(steps) if str(step).startswith(_SHUFFLE_STEPS))
        parts = replace(_parts(blocks, convert, data.chunks[0]), shuffles=shuffles)
        return replace(model, rows=data.shape[0], parts=parts)
    model = convert(without_rows(data))
    return replace(FrameStore(data, convert).open(), labelled=model.labelled, flat=model.flat)


def _parts(
    partitions: Sequence[Any], convert: Convert, counts: Sequence[int], sizes: Sequence[int] | None = None
) -> Parts:
    """The partitions have `counts` rows, and the parts have the same or else `sizes`."""
    starts, calls = [0, *accumulate(counts)], []
    for number, (first, end) in enumerate(
        pairwise(accumulate(counts if sizes is None else sizes, initial=0))
    ):
        if sizes is None:
            calls.append([first, first, end, partitions[number]])
        else:
            low = min(bisect_right(starts, first), len(counts)) - 1
            calls.append([starts[low], first, end, *partitions[low : max(bisect_left(starts, end), low + 1)]])
    readers = Dask.delayed(partial(_reader, convert), calls)
    return Parts(Dask(), readers, sizes or counts, recut=partial(_parts, partitions, convert, counts))


def _reader(convert: Convert, start: int, first: int, end: int, *partitions: Any) -> Reader:
    """Of the rows from `first` up to `end`, in partitions that begin at row `start`."""
    return _RowRange(convert, partitions, slice(first - start, end - start), first)


@dataclass(frozen=True)
class _RowRange:
    convert: Convert
    partitions: tuple[Any, ...]
    span: slice
    first: int

    def __call__(self, names: tuple[str, ...]) -> list[Table]:
        tables, first = list(map(self.convert, self.partitions)), self.first
        table = tables[0] if len(tables) == 1 else joined_tables(tables)
        return [replace(table.take(self.span), place=lambda row: f"row {first + row}")]


def _is_shuffled(frame: Any) -> bool:
    """Dask has no public way to ask.

    Where its plan cannot be read, the answer is yes, which is only slower.
    """
    try:
        steps = [type(step).__name__ for step in frame.optimize(fuse=False).expr.walk()]
    except AttributeError:
        return True
    return any("Shuffle" in step or "P2P" in step for step in steps)


def _partitions(frame: Any, shuffled: bool) -> list[Any]:
    """In an order that is the same for every pass, and for every column of one frame."""
    import dask

    if not shuffled:
        return frame.to_delayed()
    # Optimising would give each column a shuffle of its own, and the default one leaves the order to chance.
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return frame.to_delayed(optimize_graph=False)


class FrameStore(Store):
    def __init__(self, frame: Any, convert: Convert) -> None:
        self._frame, self._convert, self.names = frame, convert, convert(without_rows(frame)).names

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        frame, convert = self._frame, self._convert
        frame = frame[[key for key in frame.columns if str(key) in names]] if frame.ndim == 2 else frame
        partitions = _partitions(frame, shuffled := _is_shuffled(frame))

        def look(data: Any, number: int) -> tuple[list[int], list[ColumnSchema]]:
            table = replace(convert(data), place=lambda row: f"row {row} of partition {number}")
            return [table.rows], [ColumnSchema.of(table, name) for name in names]

        def merge(ours: Any, theirs: Any) -> Any:
            return ours[0] + theirs[0], list(map(operator.add, ours[1], theirs[1]))

        counts, schemas = Dask().reduce(look, [(data, k) for k, data in enumerate(partitions)], merge)
        empty = frozenset(schema.name for schema in schemas if not schema.start)
        parts = replace(
            _parts(partitions, convert, counts), empty=empty, shuffles=REPEATABLE if shuffled else frozenset()
        )
        return parts, {schema.name: schema.unmixed() for schema in schemas}
