"""Columns as CSV that a spreadsheet opens without running any of it."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._numerics.double_double import rounded
from .._sources.column import Column, Kind

_FORMULA_STARTS = tuple("=+-@\t\r\n")


def as_text(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def header(names: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(as_text, names))
    return line.getvalue().encode()


def lines(columns: Iterable[Column]) -> bytes:
    """Numbers have the fewest digits that read back the same, and a missing value is an empty cell."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    arrays, sink = [cells(column, True) for column in columns], io.BytesIO()
    table = pa.table(arrays, names=list(map(str, range(len(arrays)))))
    arrow.write_csv(table, sink, arrow.WriteOptions(include_header=False))
    return sink.getvalue()


def cells(column: Column, guarded: bool) -> Any:
    """As an Arrow array."""
    import pyarrow as pa

    missing = column.missing()
    if column.kind is Kind.NUMBER and column.values.dtype != object:
        return pa.array(column.values, mask=missing)
    if column.kind is Kind.DURATION:
        return pa.array(rounded(column.numbers()), mask=missing)
    codes, levels = column.categories()
    texts = [f"{level}{'Z' * (column.kind is Kind.ZONED_DATE)}" for level in levels]
    texts = list(map(as_text, texts)) if guarded and column.kind is Kind.CATEGORY else texts
    return pa.array(texts, pa.string()).take(pa.array(np.where(missing, 0, codes), mask=missing))
