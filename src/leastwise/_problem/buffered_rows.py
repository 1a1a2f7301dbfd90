"""Rows that an accumulator puts by, since summing one costs as much as summing hundreds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.column import Kind
from .._kernels.double_double import LARGEST_EXACT_INTEGER
from .._kernels.float64 import Array
from .streaming import StreamSchema

MOST_BUFFERED_ROWS = 256
_NUMBERS = {float, int, np.float64, np.int64}


class BufferedRows(NamedTuple):
    x: Array
    y: Array
    weights: Array | None

    @staticmethod
    def of(schema: StreamSchema, x: Any, y: Any, weights: Any) -> BufferedRows | None:
        """A copy, if these are a few plain numbers in which summing could find no fault."""
        if schema.basis or set(schema.kinds) != {Kind.NUMBER}:
            return None
        x, y, given = _rows(x, len(schema.inputs)), _rows(y, len(schema.targets)), _rows(weights, 1)
        if x is None or y is None or len(x) != len(y):
            return None
        usable = weights is None or (given is not None and len(given) == len(x) and given.min() > 0)
        return BufferedRows(x, y, given) if usable else None

    @staticmethod
    def joined(chunks: tuple[BufferedRows, ...]) -> BufferedRows:
        x, y, weights = zip(*chunks, strict=True)
        filled = [np.ones((len(one.x), 1)) if one.weights is None else one.weights for one in chunks]
        return BufferedRows(
            np.vstack(x), np.vstack(y), np.vstack(filled) if any(w is not None for w in weights) else None
        )


def _rows(values: Any, width: int) -> Array | None:
    """As (rows, width). A list must be flat, since a row of a nested one could have a mask or labels."""
    if (
        type(values) in (list, tuple)
        and len(values) <= MOST_BUFFERED_ROWS * width
        and set(map(type, values)) <= _NUMBERS
    ):
        values = np.array(values)
    if type(values) not in _NUMBERS and not (
        type(values) is np.ndarray and 0 < values.size <= MOST_BUFFERED_ROWS * width
    ):
        return None
    rows = np.array(values, ndmin=1)
    rows = rows if rows.ndim > 1 else rows[:, None] if width == 1 else rows[None]
    plain = rows.shape[1:] == (width,) and rows.dtype in (np.float64, np.int64)
    return rows if plain and np.abs(rows, dtype=float).max() < LARGEST_EXACT_INTEGER else None
