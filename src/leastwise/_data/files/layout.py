"""How a delimited text file is laid out, judged from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from itertools import accumulate, count, filterfalse, takewhile
from typing import NamedTuple

from ... import _thresholds
from ..._errors import InputError, counted
from ..table import folded
from .file import SHEET, File
from .heading import REMARKS, Heading, find_heading, line_with
from .options import SEPARATORS, SERIAL, DataFile, override
from .preview import Ending, Preview
from .records import (
    Line,
    Record,
    decoded,
    filled_width,
    find_separator,
    is_blank,
    lenient_records,
    line_ends,
    usual_width,
)
from .spellings import TEXT_MARKS, is_missing, is_number, is_numeral, is_value, marks_among_codes
from .style import CellFormat, styles_of

MOST_LINE_BYTES = 2**24
MOST_COLUMNS = 200_000
_PREVIEW_BYTES = 2**18
_TAIL_LINES = 200
_SHORT_FILE_CELLS = 50_000  # A file with no more is seen whole.
_PREVIEW_CELLS = 8000
_STYLE_CELLS = 2000
_BOM = "\ufeff".encode()
_COMMENT = re.compile(r'#(?![,;\t|]|N/A|[A-Z/0]+!)|"?sep=')
_NO_NAME = re.compile(
    r"|Unnamed: \d(\.\d+)?|\.\.\.1"
)  # The others are how pandas and readr save such a column again.
_PLAIN = re.compile(r"-?[0-9]*([.,][0-9]*)?([eE][+-]?[0-9]+)?")


class Quoting(Enum):
    """What a file puts in quotes, which tells the label NA from a missing value."""

    LITTLE = "only what needs them"
    LABELS = "every label, as R does, so that a bare NA is missing"
    GAPS = "missing values too, so that quotes say nothing"


Label = tuple[int, str]  # A field, and the text in it.


class Evidence(NamedTuple):
    """That a label marks totals."""

    certain: int = 0  # The rows with it that hold sums,
    doubtful: int = 0  # and those that may.
    towering: bool = False  # Whether one of them is far larger than the rows before it.
    line: int = 0  # Of the first of all these.


class Totals(NamedTuple):
    """The rows that are left out, since they sum up others."""

    lines: frozenset[int] = frozenset()
    labels: Mapping[Label, Evidence] = {}  # Every row that has one is left out.
    ordinary: frozenset[Label] = frozenset()  # Those that proved to be levels, as Total is beside Partial.

    def label_of(self, record: Record) -> Label | None:
        return next(filter(self.labels.__contains__, enumerate(record.cells)), None) if self.labels else None

    def include(self, record: Record) -> bool:
        return record.line in self.lines or self.label_of(record) is not None


NO_TOTALS = Totals()


@dataclass(frozen=True)
class Layout:
    file: File
    options: DataFile
    separator: str
    newline: bytes
    names: tuple[str, ...]  # Of every field.
    width: int  # Of most rows, which may leave off the last fields.
    hidden: frozenset[str]  # Those that have neither a name nor a value.
    row_labels: tuple[str, ...]  # The first ones, if the header does not name them.
    header: int | None  # Its line.
    later_header: int | None  # A line among the rows that looks like one too.
    body: tuple[int, int]  # The byte and the line at which the rows begin.
    ending: Ending | None  # None until the end of the file has been seen.
    totals: Totals
    styles: dict[str, CellFormat]
    text: frozenset[str]  # Columns that began with something other than plain numbers,
    fractional: frozenset[str]  # and with numbers that are not whole.
    wordy: frozenset[str]  # Columns that began with cells, but no number,
    numeric: frozenset[str]  # and with some number.
    quoting: Quoting

    @staticmethod
    def of(file: File, options: DataFile, sought: bool = False, totals: Totals = NO_TOTALS) -> Layout:
        """If the header was `sought`, a formula's names pointed to its line, and not the user."""
        raw, whole = _first_lines(file, max(options.header or 0, options.first_line or 0))
        lines = _text_of(raw[: options.last_line], file)
        separator, found, width = _records(
            file, lines, options, _SHORT_FILE_CELLS if whole else _PREVIEW_CELLS
        )
        dates = "" if options.dates in ("none", SERIAL) else options.dates or ""
        base = CellFormat(options.decimal or "", dates, options.na, separator != ";")
        preview = Preview(found, width, base.is_missing, file.label)
        heading = find_heading(preview, lines, separator, options, bool(options.header) and not sought)
        whole = whole and not lenient_records(lines[found[-1].line :], separator, 1)
        ending = (
            Ending(options.last_line)
            if options.last_line
            else preview.ending(heading.start)
            if whole
            else None
        )
        last = (ending and ending.last_line) or len(raw)
        records = [one for one in found[heading.start :] if preview.fits(one.cells) and one.line <= last]
        records = [one for one in records if not totals.include(one)]
        names = _names(heading.cells)
        columns = {name: [row[j] for _, row in records if j < len(row)] for j, name in enumerate(names)}
        hidden, some = _hidden(columns, heading, 0 if whole else preview.used), _STYLE_CELLS // width + 2
        columns = {
            name: list(filterfalse(base.is_missing, column[:some])) for name, column in columns.items()
        }
        styles = styles_of(columns, base, separator, options.dates)
        line = [*(one.line for one in found), len(raw) + 1][heading.start]
        numeric = frozenset(name for name, column in columns.items() if any(map(is_number, column[:9])))
        unnamed = takewhile(_NO_NAME.fullmatch, heading.cells if heading.line else ())
        return Layout(
            file=file,
            options=options,
            separator=separator,
            newline=b"\r" if raw[0].endswith(b"\r") else b"\n",
            names=names,
            width=width,
            hidden=hidden,
            row_labels=tuple(name for name, _ in zip(names, unnamed, strict=False) if name not in hidden),
            header=heading.line,
            later_header=preview.later_header(heading.start),
            body=(sum(map(len, raw[: line - 1])) or len(_BOM) * raw[0].startswith(_BOM), line),
            ending=ending,
            totals=totals,
            styles=styles,
            text=frozenset(name for name, column in columns.items() if not _are_plain(column, styles[name])),
            fractional=frozenset(
                name for name, column in columns.items() if any("." in cell or "," in cell for cell in column)
            ),
            wordy=frozenset(name for name, column in columns.items() if column) - numeric,
            numeric=numeric,
            quoting=_quoting(
                lines[heading.line - 1][1] if heading.line else "",
                [lines[one.line - 1][1] for one in records[:some]],
                separator,
                preview.valued,
            ),
        ).settled(
            {}, {name: set(column) for name, column in columns.items() if column and column[0].isalpha()}
        )

    @property
    def last_line(self) -> int | None:
        return self.ending and self.ending.last_line

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.hidden and name not in self.row_labels)

    def seeking(self, names: Collection[str]) -> Layout:
        """With the header that has these names, if this one does not and another line does."""
        options = self.options
        if options.header is not None or set(map(folded, names)) <= set(map(folded, self.names)):
            return self
        if self.row_labels and all(re.fullmatch(r"c\d+", name) for name in names):
            # What seemed a short header is a title.
            return Layout.of(self.file, replace(options, header=False))
        lines = _text_of(_first_lines(self.file, 0)[0][:400], self.file)
        line = line_with(names, lines[: options.last_line], self.separator)
        later = self.later_header or 0
        if not line and later and line_with(names, lines[later - 1 : later], self.separator):
            advice = self.advice_on_header(later)
            raise InputError(f"{self.file.label} has numbers above the names in line {later}.{advice}")
        if line in (None, self.header) or (line or 0) >= (options.first_line or 401):
            return self
        return Layout.of(self.file, replace(options, header=line), sought=True)

    def without(self, totals: Totals) -> Layout:
        """Judged again, since a label such as Total may have stood among numbers or dates."""
        return self if totals == self.totals else Layout.of(self.file, self.options, totals=totals)

    def ended(self, tail: bytes | bytearray, first: int) -> Layout:
        """Given the file's last whole records, which begin in the line `first`."""
        if self.ending:
            return self
        start = (
            max(len(tail) - _thresholds.TAIL_BYTES, 0)
            and tail.rfind(self.newline, 0, len(tail) - _thresholds.TAIL_BYTES) + 1
        )
        raw, first = tail[start:].splitlines(), first + line_ends(memoryview(tail)[:start], self.newline)
        # An odd count of quotes up to the end means that the line begins within one.
        quotes = list(accumulate(line.count(b'"') for line in reversed(raw[-_TAIL_LINES:])))
        count = max((k for k, total in enumerate(quotes, start=1) if total % 2 == 0), default=0)
        texts = [line.decode(errors="replace") for line in raw[len(raw) - count :]]
        found = lenient_records(
            list(enumerate(texts, first + len(raw) - count)), self.separator, _thresholds.TAIL_BYTES
        )
        preview = Preview(found, self.width, CellFormat(na=self.options.na).is_missing, self.file.label)
        return replace(self, ending=preview.ending(0))

    def settled(self, clues: dict[str, Counter[str]], levels: Mapping[str, Collection[str]]) -> Layout:
        """By what the whole of some columns showed: clues to their conventions, and their levels."""
        styles = self.styles | {name: self.styles[name].settled(seen) for name, seen in clues.items()}
        for name, seen in levels.items() if self.quoting is not Quoting.LABELS else ():
            styles[name] = replace(styles[name], labels=marks_among_codes(seen))
        return replace(self, styles=styles)

    def fitted(self, record: Record) -> list[str]:
        """Its cells, one for each field. At the end, only empty ones and remarks may be missing or spare."""
        line, cells = record
        width = len(self.names)
        if len(cells) == width:
            return cells
        if filled_width(cells) > width:
            if self.separator == " " and REMARKS.fullmatch(self.names[-1]):
                return [*cells[: width - 1], " ".join(cells[width - 1 :])]
            last, remark = cells[width - 1], next(filter(None, cells[width:]))
            in_place = self.names[-1] not in self.wordy and (is_number(last) or is_missing(last))
            if in_place and _is_remark(remark):
                return cells[:width]
        elif all(
            name in self.hidden or (REMARKS.fullmatch(name) and name not in self.numeric)
            for name in self.names[len(cells) : self.width]
        ):
            return (cells + [""] * width)[:width]
        hint = f" If the table ends above it, pass {override('last_line', str(line - 1))}." * (
            line > self.body[1]
        )
        raise InputError(
            f"There {'are' if cells[1:] else 'is'} {counted(len(cells), 'field')} in line {line} of "
            f"{self.file.label}, but the table has {width}.{self.advice_on_header(line) or hint}"
        )

    def advice_on_header(self, line: int) -> str:
        """For a fault in this line, if it may lie above the real table."""
        if line > (self.later_header or 0):
            return ""
        header = str(self.later_header)
        return f" If the table's header is in line {header}, pass {override('header', header)}."

    def described(self, names: tuple[str, ...]) -> str:
        """How it was read, as far as these columns go."""
        sign = {sign: f"{name}s" for name, sign in SEPARATORS.items()}.get(
            self.separator, repr(self.separator)
        )
        styles = [self.styles[name] for name in names]
        facts = [self.file.form, *[sign] * (self.file.form != SHEET)]
        facts += ["decimal commas"] * any(style.decimal == "," for style in styles)
        facts += sorted(
            {f"dates as {self.styles[n].dates}" for n in names if n in self.text and self.styles[n].dates}
        )
        facts += ["dates as day numbers"] * any(style.dates == SERIAL for style in styles)
        facts += [f"header in line {self.header}" if self.header else "no header"]
        facts += [f"row labels in {' and '.join(self.row_labels)}"] * bool(self.row_labels)
        if self.last_line or self.body[1] != (self.header or 0) + 1:
            facts.append(f"rows from line {self.body[1]}" + f" to {self.last_line}" * bool(self.last_line))
        return ", ".join(facts)


def _text_of(raw: list[bytes], file: File) -> list[Line]:
    """Instruments pad the settings above a table with null bytes."""
    return list(decoded((line.rstrip(b"\0\r\n") for line in raw), file.label))


def _first_lines(file: File, least: int) -> tuple[list[bytes], bool]:
    """Enough whole ones for a preview, with their ends, and whether they are all."""
    with file.content() as stream:
        start = stream.read(_PREVIEW_BYTES)
        while len(lines := start.splitlines(keepends=True)) < least + 5 and (more := stream.read(len(start))):
            if len(lines[-1]) > MOST_LINE_BYTES or len(start) > 5 * MOST_LINE_BYTES:
                raise InputError(f"{file.label} has a line of over {MOST_LINE_BYTES:,} bytes, or no table.")
            start += more
        return (lines[:-1], False) if stream.read(1) else (lines, True)


def _below_comments(lines: list[Line]) -> int:
    """Above the table, a line that begins with '#' is one, unless that is a column's name or '#N/A'."""
    skipped = takewhile(lambda line: is_blank(line[1]) or _COMMENT.match(line[1]), lines)
    return len(list(skipped)) + 1


def _records(file: File, lines: list[Line], options: DataFile, cells: int) -> tuple[str, list[Record], int]:
    """The separator, the records from the first that may matter, and the width of a row."""
    first = options.first_line or 0
    top = options.header or (options.header is not None and first) or _below_comments(lines)
    top = min(max(top, first - 3), first or top)
    separator = (
        "\t" if file.form == SHEET else options.separator or find_separator(lines[top - 1 :], options.decimal)
    )
    if not (found := lenient_records(lines[top - 1 :], separator, cells)):
        raise InputError(f"{file.label} has no rows{f' from line {top} on' * (0 < len(lines) < top)}.")
    if (width := usual_width([one for one in found if one.line >= first] or found)) > MOST_COLUMNS:
        raise InputError(f"{file.label} has over {MOST_COLUMNS:,} columns.")
    return separator, found, width


def _is_remark(cell: str) -> bool:
    """Whether it cannot be a value that a stray separator pushed out of its column."""
    return cell == "*" or not (is_numeral(cell) or is_value(cell) or is_missing(cell))


def _hidden(columns: dict[str, list[str]], heading: Heading, unsure: int) -> frozenset[str]:
    """Without a header, an empty column among the first `unsure` ones may fill up later."""
    unnamed = [(j, name) for j, name in enumerate(columns) if not heading.cells[j]]
    return frozenset(name for j, name in unnamed if not any(columns[name]) and (heading.line or j >= unsure))


def _quoting(header: str, rows: list[str], separator: str, valued: list[int]) -> Quoting:
    """From the text of some rows, where the `valued` columns hold numbers."""
    split = [[field.strip() for field in row.split(separator.strip() or None)] for row in rows if '"' in row]
    quoted = {field for fields in split for field in fields if re.fullmatch(r'"\w+"', field)}
    marks = {f'"{mark}"' for mark in TEXT_MARKS}
    if not split:
        # The first labels may lie beyond these rows.
        cells = (cell.strip() for row in rows for cell in row.split(separator.strip() or None))
        unlabelled = header.startswith('"') and all(is_missing(cell) or is_value(cell) for cell in cells)
        return Quoting.LABELS if unlabelled else Quoting.LITTLE
    if not any(field[:1] != '"' and is_number(field) for fields in split for field in fields):
        return Quoting.GAPS
    if any(fields[j] in marks for fields in split if quoted & marks for j in valued if j < len(fields)):
        return Quoting.GAPS
    return Quoting.LABELS if quoted - marks else Quoting.LITTLE


def _are_plain(cells: list[str], style: CellFormat) -> bool:
    """Whether Arrow would read them as the style does."""
    return "%" not in style.dates and all(
        _PLAIN.fullmatch(cell)
        and style.number(cell) is not None
        and ("," if style.decimal != "," else ".") not in cell
        for cell in cells
    )


def _names(cells: list[str]) -> tuple[str, ...]:
    """Repeats are numbered, so that using one is a choice."""
    names = [cell or f"c{position}" for position, cell in enumerate(cells, start=1)]
    while len(counts := Counter(names)) < len(names):
        numbers = {name: count(1) for name in counts if counts[name] > 1}
        names = [f"{name}#{next(numbers[name])}" if name in numbers else name for name in names]
    return tuple(names)
