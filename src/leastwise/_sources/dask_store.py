"""Dask's arrays, series and data frames as stores."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from .column import Column
from .engine import Dask
from .store import Outline, Parts, Store
from .table import Table

Convert = Callable[[Any], Table]  # From what a partition is.


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__") and hasattr(data, "to_delayed")


def dask_table(data: Any, convert: Convert) -> Table:
    """All the columns of an array, a series or a frame."""
    if hasattr(data, "chunks"):
        model = convert(np.empty((0, *data.shape[1:]), data.dtype))
        data = data[:].compute_chunk_sizes() if np.isnan(data.shape[0]) else data
        return replace(
            model, rows=data.shape[0], parts=_array_parts(data, convert, model.names, data.chunks[0])
        )
    model = convert(data._meta)
    return replace(FrameStore(data, convert).open(), labelled=model.labelled, flat=model.flat)


def _array_parts(array: Any, convert: Convert, names: tuple[str, ...], counts: Sequence[int]) -> Parts:
    whole_rows = array.rechunk((tuple(counts), *[-1] * (array.ndim - 1)))
    parts = _parts(whole_rows.to_delayed().ravel(), lambda block: convert(block).renamed(names), counts)
    return replace(parts, recut=partial(_array_parts, array, convert, names))


def _parts(partitions: Sequence[Any], convert: Convert, counts: Sequence[int]) -> Parts:
    calls = list(zip(partitions, accumulate(counts, initial=0), strict=False))
    return Parts(Dask(), Dask.delayed(partial(_Partition, convert), calls), counts)


@dataclass(frozen=True)
class _Partition:
    convert: Convert
    data: Any
    first: int

    def __call__(self, names: tuple[str, ...]) -> list[Table]:
        first = self.first
        return [replace(self.convert(self.data), place=lambda row: f"row {first + row}")]


class FrameStore(Store):
    def __init__(self, frame: Any, convert: Convert) -> None:
        self._frame, self._convert, self.names = frame, convert, convert(frame._meta).names

    def _open(self, names: tuple[str, ...], strict: Collection[str]) -> tuple[Parts, dict[str, Column]]:
        frame, convert = self._frame, self._convert
        frame = frame[[key for key in frame.columns if str(key) in names]] if frame.ndim == 2 else frame
        partitions = frame.to_delayed()

        def look(data: Any, number: int) -> tuple[list[int], list[Outline]]:
            table = replace(convert(data), place=lambda row: f"row {row} of partition {number}")
            return [table.rows], [Outline.of(table, name) for name in names]

        def merge(ours: Any, theirs: Any) -> Any:
            return ours[0] + theirs[0], list(map(operator.add, ours[1], theirs[1]))

        def recut(sizes: Sequence[int]) -> Parts:
            return _array_parts(frame.to_dask_array(lengths=counts), convert, names, sizes)

        counts, outlines = Dask().reduce(look, [(data, k) for k, data in enumerate(partitions)], merge)
        empty = frozenset(outline.name for outline in outlines if not outline.start)
        parts = replace(_parts(partitions, convert, counts), empty=empty, recut=recut)
        return parts, {outline.name: outline.unmixed() for outline in outlines}
