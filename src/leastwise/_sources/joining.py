"""One table from several with the same columns."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from .column import Column, Kind, joined_orders
from .table import Table


def joined_tables(tables: Sequence[Table]) -> Table:
    """It holds copies, and so lets go of whatever they were taken from."""
    first, places = tables[0], [table.place for table in tables]
    starts = [0, *accumulate(table.rows for table in tables)]

    def place(row: int) -> str:
        own = int(np.searchsorted(starts, row, side="right")) - 1
        return places[own](row - starts[own])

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

    masked, doubt = np.concatenate(gaps), next((column.doubt for column in filled if column.doubt), "")
    pieces = list(map(values, columns, gaps))
    stored = np.concatenate(
        pieces, dtype=_date_type(pieces) if filled[0].kind.is_date else None, casting="unsafe"
    )
    return Column(
        filled[0].kind,
        stored,
        tuple(levels),
        masked if masked.any() else None,
        doubt,
        declared=filled[0].declared,
        order=reduce(joined_orders, (column.order for column in filled)),
    )


def _date_type(pieces: list[np.ndarray]) -> np.dtype[np.generic]:
    """The finest of theirs, unless some year such as 9999 would wrap around in nanoseconds."""
    finest = np.result_type(*pieces)
    coarse = (piece.astype("datetime64[D]") for piece in pieces if piece.dtype != finest == "datetime64[ns]")
    wraps = any((abs(days[~np.isnat(days)].astype(np.int64)) > 106_750).any() for days in coarse)
    return np.dtype("datetime64[us]") if wraps else finest
