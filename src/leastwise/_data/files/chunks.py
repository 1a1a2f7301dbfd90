"""Cutting a delimited file into chunks of whole rows, which Arrow parses once odd lines are tidied."""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ... import _thresholds
from ..._errors import InputError
from ..._kernels.float64 import Array
from ..column import Column, arrow_column, check_level_count
from ..store import TypeHints
from ..table import Table
from .cells import stripped, typed, without_marks
from .dates import quick_dates
from .decoding import refuse_uncomputed
from .file import SHEET
from .layout import MOST_LINE_BYTES, Label, Layout, Quoting
from .options import override
from .preview import TOTAL_WORDS
from .records import BLANKS, COMMENT_STARTS, Record, decoded, lenient_records, line_ends, records
from .spellings import MISSING_MARKS, TEXT_MARKS, is_numeral, is_value
from .style import CellFormat

Bytes = bytes | bytearray
Parsed = tuple[Any, Array | int]  # Arrow's table, and the line of each row or of the first.
_BLANKS, _COMMENT_STARTS = BLANKS.encode(), tuple(map(str.encode, COMMENT_STARTS))
_COMMENT = re.compile(rb"#(?<![^\r\n]#)([ \r\n]|$)")
_END = re.compile(rf"(?i)\W*(end|eof|eod|stop|(grand )?({TOTAL_WORDS}))\b.*")
_QUOTED = "\ue000"  # A private-use character, which no label has.

_NULLS = sorted(
    {spelling for mark in MISSING_MARKS for spelling in (mark, mark.upper(), mark.title())} | {"NaN"}
)


@dataclass(frozen=True)
class Lines:
    """Where the rows of a chunk stand in its file. Called with a row, it says so in words."""

    label: str
    numbers: Array | int  # The line of each row, or of the first.
    left_out: dict[int, Label | None]  # The lines of totals, with their labels.

    def of(self, row: int) -> int:
        return self.numbers + row if isinstance(self.numbers, int) else int(self.numbers[row])

    def __call__(self, row: int) -> str:
        return f"line {self.of(row)} of {self.label}"


@dataclass(frozen=True)
class Chunk:
    layout: Layout
    data: Bytes  # Whole records.
    line: int  # The number of its first.

    def table(self, names: tuple[str, ...], raw: Collection[str], hints: TypeHints) -> Table:
        """The `raw` columns are categories, whatever they look like. Labels keep their spellings.

        The table's `place` is a `Lines`.
        """
        text, layout = [*raw, *(name for name in names if name in hints.labels)], self.layout
        chunk, left_out = self._up_to(layout.last_line)._without_totals()
        parsed, numbers = chunk._parsed(names, text)
        place = Lines(layout.file.label, numbers, left_out)

        def column(name: str) -> Column:
            style = layout.styles[name]
            if name not in raw and not style.na and (dates := quick_dates(parsed[name], style)) is not None:
                return arrow_column(dates, name)
            cells = arrow_column(parsed[name], name)
            if layout.file.form == SHEET:
                refuse_uncomputed(cells.levels, layout.file)
            if name in hints.terms and (name in hints.labels or not any(map(is_numeral, cells.levels[:99]))):
                check_level_count(name, len(cells.levels))
            if name in raw:
                found = stripped(cells, style)
            else:
                found = typed(cells, name, place, style, lambda row: chunk._advice(place.of(row)))
            if name not in hints.verbatim:
                found = chunk._without_marks(found, name)
            return replace(found, spellings=frozenset(cells.levels)) if name in hints.labels else found

        return Table.of({name: column(name) for name in names}, parsed.num_rows, place=place)

    @cached_property
    def _lines(self) -> list[bytes]:
        return bytes(self.data).splitlines(keepends=True)

    def record(self, line: int) -> Record:
        """The cells of one line."""
        text = self._lines[line - self.line].decode(errors="replace").rstrip("\r\n")
        return next(iter(lenient_records([(line, text)], self.layout.separator, 1)), Record(line, [""]))

    def _advice(self, line: int) -> str:
        """For a cell of words among numbers, if its line may be no row of the table."""
        if header := self.layout.advice_on_header(line):
            return header.strip()
        cells = self.record(line).cells
        if line == self.layout.body[1] or (any(map(is_value, cells)) and not _END.fullmatch(cells[0])):
            return ""
        return (
            f"If the table ends above it, pass {override('last_line', str(line - 1))}. "
            f"If it marks a missing value, pass --na TEXT."
        )

    def _without_marks(self, column: Column, name: str) -> Column:
        """Among labels, the likes of NA are missing, unless quotes or the other labels say otherwise."""
        layout = self.layout
        marks = (
            TEXT_MARKS.intersection(column.levels) - layout.styles[name].labels - set(layout.options.labels)
        )
        if not marks:
            return column
        if layout.quoting is Quoting.GAPS or b'"' not in self.data:
            return without_marks(column, marks, False)
        # Arrow does not tell which cells had quotes, so they are read again in disguise.
        data = self.data
        for mark in marks:
            data = data.replace(f'"{mark}"'.encode(), _QUOTED.encode())
        if data == self.data:
            return without_marks(column, marks, False)
        parsed, _ = replace(self, data=data)._parsed((name,), [name])
        cells = stripped(arrow_column(parsed[name], name), CellFormat())
        return without_marks(column, marks, cells.values == [*cells.levels, _QUOTED].index(_QUOTED))

    def _without_totals(self) -> tuple[Chunk, dict[int, Label | None]]:
        """With empty lines in their place, and those lines."""
        totals = self.layout.totals
        labels = [encoded for _, label in totals.labels if (encoded := label.encode()) in self.data]
        if not (labels or any(0 <= line - self.line < len(self.data) for line in totals.lines)):
            return self, {}
        found: dict[int, Label | None] = {}
        for line, text in enumerate(self._lines, self.line):
            label = totals.label_of(self.record(line)) if any(one in text for one in labels) else None
            if label or line in totals.lines:
                found[line] = label
        lines = (b" \n" if line in found else text for line, text in enumerate(self._lines, self.line))
        return replace(self, data=b"".join(lines)), found

    def _parsed(self, names: tuple[str, ...], text: Collection[str]) -> Parsed:
        return self._as_it_stands(names, text) or self._sifted(names, text) or self._tidied(names, text)

    def _up_to(self, last: int | None) -> Chunk:
        if last is None or last > self.line + len(self.data):
            return self
        return replace(self, data=b"".join(self._lines[: max(last + 1 - self.line, 0)]))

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
            parsed = _parse(data, self.layout, separator, names, text, self.layout.width)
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
        parsed = _parse(tidy.getvalue().encode(), layout, ";", names, text, len(layout.names))
        return parsed.slice(0, len(found)), np.array([number for number, _ in found])


def _parse(
    data: Bytes, layout: Layout, separator: str, names: tuple[str, ...], raw: Collection[str], width: int
) -> Any:
    """Every row must have the first `width` fields."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    quoted, marks = b'"' in data, {name: layout.styles[name].decimal or "." for name in names}
    decimal = "," if 2 * list(marks.values()).count(",") > len(marks) else "."

    def read(types: dict[str, Any]) -> Any:
        return arrow.read_csv(
            pa.py_buffer(data),
            arrow.ReadOptions(use_threads=False, column_names=layout.names[:width], block_size=len(data) + 1),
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
                include_missing_columns=True,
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
    whole = [field.name for field in parsed.schema if field.type == pa.int64()]
    others += whole if whole and _may_have_hexadecimal(data) else []
    return read(text | dict.fromkeys(others, pa.string())) if others else parsed


def _may_have_hexadecimal(data: Bytes) -> bool:
    """Arrow takes 0x10 for 16. Among digits, this is several times as fast as `b"0x" in data`."""
    if b"x" not in data and b"X" not in data:
        return False
    signs = np.frombuffer(data, np.uint8)
    pieces = (signs[start : start + 2**17 + 1] for start in range(0, len(signs), 2**17))
    return any(((piece[:-1] == ord("0")) & (piece[1:] | 32 == ord("x"))).any() for piece in pieces)


def _is_suspect(column: Any, style: CellFormat) -> bool:
    """For whole numbers that have turned out not to be: they may be too long for Arrow's, or in thousands."""
    unsure = not (style.decimal or style.trusts_points)
    return column.type == "double" and (unsure or bool((abs(arrow_column(column, "").values) >= 2**63).any()))


def _may_have_empty_rows(parsed: Any) -> bool:
    import pyarrow as pa

    return all(column.null_count or column.type == pa.string() for column in parsed.columns)


def chunks_of(layout: Layout) -> Iterator[Chunk]:
    """In order. The last ones wait for the file's end, since their layout must know of notes there."""
    waiting: deque[Chunk] = deque()
    behind = 0  # Bytes after the first that is waiting.
    for chunk in _cut(layout):
        behind += len(chunk.data) * bool(waiting)
        waiting.append(chunk)
        while behind >= _thresholds.TAIL_BYTES:
            yield waiting.popleft()
            behind -= len(waiting[0].data)
    if waiting and not layout.ending:
        layout = layout.ended(b"".join(chunk.data for chunk in waiting), waiting[0].line)
    yield from (replace(chunk, layout=layout) for chunk in waiting)


def _cut(layout: Layout) -> Iterator[Chunk]:
    """Each is cut where no quote is open."""
    (start, line), rest = layout.body, b""
    # Each column of each chunk costs some Python, so a wide file has larger ones.
    chunk_bytes = _thresholds.CHUNK_BYTES * min(len(layout.names) // 1000 + 1, 8)
    with layout.file.content() as stream:
        stream.read(start)
        while True:
            # Read in place, since copying the chunk would cost a tenth as much as parsing it.
            data = bytearray(len(rest) + chunk_bytes)
            data[: len(rest)] = rest
            with memoryview(data) as view:
                size = len(rest) + stream.readinto(view[len(rest) :])
            if size == len(rest):
                break
            cut = data.rfind(layout.newline, 0, size) + 1
            rest = bytes(data[cut:size])
            del data[cut:]
            # A stray quote, as in 5", must not keep the rest of the file in one chunk.
            if cut and not (b'"' in data and data.count(b'"') % 2 and _ends_in_a_quote(data, layout)):
                yield Chunk(layout, data, line)
                if (line := line + line_ends(data, layout.newline)) > (layout.last_line or line):
                    return
            elif len(rest := bytes(data) + rest) > MOST_LINE_BYTES + chunk_bytes:
                raise InputError(f"From line {line} of {layout.file.label} on, a line or a quote has no end.")
    if rest:
        yield Chunk(layout, rest, line)


def _ends_in_a_quote(data: Bytes, layout: Layout) -> bool:
    lines = [*data.decode("latin-1").splitlines(keepends=True), "\n"]
    try:
        *_, last = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    except csv.Error:
        return False  # Parsing names the line.
    return bool(last)


@dataclass(frozen=True)
class Stretch:
    """Some whole lines of a file, for a worker elsewhere to read. A compressed file is one stretch."""

    layout: Layout
    size: int | None = None
    is_last: bool = True

    @staticmethod
    def all_of(layout: Layout, size: int) -> list[Stretch]:
        if layout.file.decompressor or layout.newline != b"\n":
            return [Stretch(layout)]
        found, (start, line) = [], layout.body
        with layout.file.content() as stream:
            end = stream.seek(0, io.SEEK_END)
            while start < end:
                # The last one takes in a short rest, so that it holds any notes below the table.
                stream.seek(start + size if start + size + _thresholds.TAIL_BYTES < end else end)
                stream.readline(MOST_LINE_BYTES)
                found.append(
                    Stretch(replace(layout, body=(start, line)), stream.tell() - start, stream.tell() == end)
                )
                start = stream.tell()
        return found

    def chunks(self) -> Iterator[Chunk]:
        if self.size is None:
            yield from chunks_of(self.layout)
            return
        with self.layout.file.content() as stream:
            stream.seek(self.layout.body[0])
            data = stream.read(self.size)
        line = self.layout.body[1]
        yield Chunk(self.layout.ended(data, line) if self.is_last else self.layout, data, line)

    def lines(self) -> list[int]:
        return [
            sum(line_ends(chunk.data, self.layout.newline) for chunk in self.chunks()) if self.size else 0
        ]

    def after(self, lines: int) -> Stretch:
        start, line = self.layout.body
        return replace(self, layout=replace(self.layout, body=(start, line + lines)))
