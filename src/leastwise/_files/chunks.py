"""Stretches of a delimited file, and their columns. Arrow parses them, once any odd lines are tidied."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._numerics.jit import Array
from .._sources.arrow import arrow_column
from .._sources.column import Column, check_level_count
from .._sources.store import Uses
from .._sources.table import Table
from .cells import stripped, typed
from .layout import Layout
from .quick_dates import quick_dates
from .records import BLANKS, COMMENT_STARTS, decoded, records
from .spellings import MISSING_MARKS, is_numeral
from .style import Style

Bytes = bytes | bytearray
Parsed = tuple[Any, Array | int]  # Arrow's table, and the line of each row or of the first.
_BLANKS, _COMMENT_STARTS = BLANKS.encode(), tuple(map(str.encode, COMMENT_STARTS))
_COMMENT = re.compile(rb"#(?<![^\r\n]#)([ \r\n]|$)")

_NULLS = sorted(
    {spelling for mark in MISSING_MARKS for spelling in (mark, mark.upper(), mark.title())} | {"NaN"}
)


@dataclass(frozen=True)
class Chunk:
    layout: Layout
    data: Bytes  # Whole records.
    line: int  # The number of its first.

    def table(self, names: tuple[str, ...], raw: Collection[str], uses: Uses) -> Table:
        """The `raw` columns are categories, whatever they look like. Labels keep their spellings."""
        text, layout = [*raw, *(name for name in names if name in uses.labels)], self.layout
        own = self._up_to(layout.last_line)
        parsed, lines = own._as_it_stands(names, text) or own._sifted(names, text) or own._tidied(names, text)
        place = partial(_place, layout.file.label, lines)

        def column(name: str) -> Column:
            style = layout.styles[name]
            if name not in raw and not style.na and (dates := quick_dates(parsed[name], style)) is not None:
                return arrow_column(dates, name)
            cells = arrow_column(parsed[name], name)
            if name in uses.terms and (name in uses.labels or not any(map(is_numeral, cells.levels[:99]))):
                check_level_count(name, len(cells.levels))
            found = stripped(cells, style) if name in raw else typed(cells, name, place, style)
            return replace(found, spellings=frozenset(cells.levels)) if name in uses.labels else found

        return Table.of({name: column(name) for name in names}, parsed.num_rows, place=place)

    def _up_to(self, last: int | None) -> Chunk:
        if last is None or last > self.line + len(self.data):
            return self
        return replace(
            self, data=b"".join(self.data.splitlines(keepends=True)[: max(last + 1 - self.line, 0)])
        )

    def _as_it_stands(self, names: tuple[str, ...], text: Collection[str]) -> Parsed | None:
        """None unless each line is one plain record."""
        import pyarrow as pa

        data, separator = self.data, self.layout.separator
        quoted = b'"' in data
        if (b"#" in data and _COMMENT.search(data)) or b"\0" in data:
            return None
        if quoted and (separator == " " or f'{separator} "'.encode() in data or data.count(b'"') % 2):
            return None
        if separator == " ":
            data = b"\n".join([b" ".join(line.split()) for line in data.splitlines()]) + b"\n"
        try:
            parsed = _parse(data, self.layout, separator, names, text)
        except pa.ArrowInvalid:
            return None
        if quoted and parsed.num_rows != len(data.splitlines()):
            return None
        return None if _may_have_empty_rows(parsed) and self._has_empty_rows else (parsed, self.line)

    @property
    def _has_empty_rows(self) -> bool:
        return not all(line.strip(_BLANKS) for line in self.data.splitlines())

    def _sifted(self, names: tuple[str, ...], text: Collection[str]) -> Parsed | None:
        """The same without empty rows and comments, unless a quote may run through one."""
        lines = bytes(self.data).splitlines()
        kept = [k for k, line in enumerate(lines) if line.strip(_BLANKS) and line[:2] not in _COMMENT_STARTS]
        if len(kept) in (0, len(lines)) or (b'"' in self.data and any(one.count(b'"') % 2 for one in lines)):
            return None
        found = replace(self, data=b"\n".join([lines[k] for k in kept]))._as_it_stands(names, text)
        return found and (found[0], self.line + np.array(kept))

    def _tidied(self, names: tuple[str, ...], text: Collection[str]) -> Parsed:
        layout, tidy = self.layout, io.StringIO()
        lines = decoded(self.data.splitlines(), layout.file.label, self.line)
        found = [
            record
            for record in records(lines, layout.separator, layout.file.label)
            if not (record.cells[0].startswith("#") and len(record.cells) == 1 < len(layout.names))
        ]
        csv.writer(tidy, delimiter=";").writerows(
            list(map(layout.fitted, found)) or [[""] * len(layout.names)]
        )
        parsed = _parse(tidy.getvalue().encode(), layout, ";", names, text)
        return parsed.slice(0, len(found)), np.array([number for number, _ in found])


def _place(label: str, lines: Array | int, row: int) -> str:
    return f"line {lines + row if isinstance(lines, int) else lines[row]} of {label}"


def _parse(data: Bytes, layout: Layout, separator: str, names: tuple[str, ...], raw: Collection[str]) -> Any:
    import pyarrow as pa
    from pyarrow import csv as arrow

    quoted, marks = b'"' in data, {name: layout.styles[name].decimal or "." for name in names}
    decimal = "," if 2 * list(marks.values()).count(",") > len(marks) else "."

    def read(types: dict[str, Any]) -> Any:
        return arrow.read_csv(
            pa.py_buffer(data),
            arrow.ReadOptions(use_threads=False, column_names=layout.names, block_size=len(data) + 1),
            arrow.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=quoted,
                quote_char='"' if quoted else False,
            ),
            arrow.ConvertOptions(
                column_types=types,
                null_values=_NULLS,
                decimal_point=decimal,
                true_values=[],
                false_values=[],
                include_columns=names or layout.names[:1],
            ),
        )

    text = dict.fromkeys(
        {*raw, *layout.text, *(name for name in names if marks[name] != decimal)}, pa.string()
    )
    try:
        parsed = read(dict.fromkeys(layout.fractional, pa.float64()) | text)
    except pa.ArrowInvalid:
        parsed = read(text)
    # What else Arrow makes of text, such as times of day, is for `typed` to judge.
    others = [
        f.name for f in parsed.schema if f.type not in (pa.float64(), pa.int64(), pa.string(), pa.null())
    ]
    others += [
        name
        for name in parsed.column_names
        if name not in layout.fractional and _is_suspect(parsed[name], layout.styles[name])
    ]
    return read(text | dict.fromkeys(others, pa.string())) if others else parsed


def _is_suspect(column: Any, style: Style) -> bool:
    """For whole numbers that have turned out not to be: they may be too long for Arrow's, or in thousands."""
    unsure = not (style.decimal or style.trusts_points)
    return column.type == "double" and (unsure or bool((abs(arrow_column(column, "").values) >= 2**63).any()))


def _may_have_empty_rows(parsed: Any) -> bool:
    import pyarrow as pa

    return all(column.null_count or column.type == pa.string() for column in parsed.columns)


def line_ends(data: Bytes, layout: Layout) -> int:
    """Ten times as fast as `bytes.count`."""
    pieces = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**18 + 1)
    return sum(int(np.count_nonzero(piece == layout.newline[0])) for piece in pieces)
