"""Rows that another library makes on demand, as a store.

A source is run once for the columns in use, and those are spooled. So a stream can be passed over again, and
a query's rows keep their order from pass to pass.
"""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from .. import _thresholds
from .._kernels.threads import ordered_map
from .column import Column, Kind
from .engine import Engine, progress
from .spool import Spool
from .store import ColumnSchema, Parts, Reader, Store, TypeHints
from .table import Table, joined_tables


class Source(NamedTuple):
    names: tuple[str, ...]
    pieces: Callable[[tuple[str, ...], int], Generator[Table]]  # Of some columns, in about so many rows.
    row_labels: tuple[str, ...] = ()


class SourceStore(Store):
    def __init__(self, source: Source) -> None:
        self.names, self._pieces, self.row_labels = source

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        spool, readers, counts = Spool(), [], []
        schemas = [ColumnSchema(name, Column(Kind.NUMBER, np.empty(0)), "") for name in names]

        def keep(piece: Table) -> tuple[Reader, int, list[ColumnSchema]]:
            columns = {name: replace(piece[name], stored=piece[name].values) for name in names}
            table = Table.of(columns, piece.rows, place=piece.place)
            return spool.keep(table), table.rows, [ColumnSchema.of(table, name) for name in names]

        # With no column in use, the first still counts the rows.
        pieces = self._pieces(names or self.names[:1], _thresholds.PIECE_CELLS // max(len(names), 4) + 1)
        # An error's traceback would keep the query open, and DuckDB's connection busy.
        with closing(pieces), progress("Reading", "rows") as advance:
            for reader, rows, more in ordered_map(keep, (piece for piece in pieces if piece.rows)):
                schemas = list(map(operator.add, schemas, more))
                readers.append(reader)
                counts.append(rows)
                advance("", rows)
        empty = frozenset(schema.name for schema in schemas if not schema.start)
        parts = Parts(Engine(), readers, counts, empty, partial(_recut, readers, counts, empty))
        return parts, {schema.name: schema.unmixed() for schema in schemas}


def _recut(
    readers: Sequence[Reader], counts: Sequence[int], empty: frozenset[str], sizes: Sequence[int]
) -> Parts:
    """The same rows in parts of other `sizes`, each of which is one piece too."""
    starts = [0, *accumulate(counts)]

    def read(first: int, end: int, names: tuple[str, ...]) -> list[Table]:
        low, high = bisect_right(starts, first) - 1, bisect_left(starts, end)
        pieces = [
            piece.only(names).take(slice(max(first - start, 0), end - start))
            for start, reader in zip(starts[low:high], readers[low:high], strict=True)
            for piece in reader(names)
        ]
        return [joined_tables(pieces)]

    spans = pairwise(accumulate(sizes, initial=0))
    return Parts(Engine(), [partial(read, *span) for span in spans], sizes, empty)
