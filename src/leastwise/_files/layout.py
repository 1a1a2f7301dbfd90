"""How a delimited text file is laid out, judged from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count, filterfalse, pairwise, takewhile

from .._errors import InputError, counted
from .._sources.table import folded
from .heading import Heading, find_heading, line_with
from .options import SEPARATORS, SERIAL, DataFile, override
from .paths import SHEET, File
from .preview import Preview
from .records import Line, Record, decoded, filled_width, is_blank, lenient_records
from .separator import find_separator, usual_width
from .style import Style, styles_of

MOST_LINE_BYTES = 2**24
MOST_COLUMNS = 200_000
_PREVIEW_BYTES = 2**18
_SHORT_FILE_CELLS = 50_000  # A file with no more is seen whole, so that notes below its table are found.
_PREVIEW_CELLS = 8000
_STYLE_CELLS = 2000
_BOM = "\ufeff".encode()
_COMMENT = re.compile(r'#(?![,;\t|]|N/A|[A-Z/0]+!)|"?sep=')
_PLAIN = re.compile(r"-?[0-9]*([.,][0-9]*)?([eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class Layout:
    file: File
    separator: str
    newline: bytes
    names: tuple[str, ...]  # Of every field.
    hidden: frozenset[str]  # Those that only number the rows, or have neither a name nor a value.
    header: int | None  # Its line.
    body: tuple[int, int]  # The byte and the line at which the rows begin.
    last_line: int | None
    styles: dict[str, Style]
    text: frozenset[str]  # Columns that began with something other than plain numbers,
    fractional: frozenset[str]  # and with numbers that are not whole.

    @staticmethod
    def of(file: File, options: DataFile) -> Layout:
        raw, whole = _first_lines(file, max(options.header or 0, options.first_line or 0))
        lines = list(decoded(raw[: options.last_line], file.label))
        separator, found, width = _records(
            file, lines, options, _SHORT_FILE_CELLS if whole else _PREVIEW_CELLS
        )
        dates = "" if options.dates in ("none", SERIAL) else options.dates or ""
        base = Style(options.decimal or "", dates, options.na, separator != ";")
        preview = Preview(found, width, base.is_missing, file.label)
        heading = find_heading(preview, lines, separator, options)
        whole = whole and not lenient_records(lines[found[-1].line :], separator, 1)
        last = options.last_line or (preview.last_line(heading.start) if whole else None)
        rows = [own for line, own in found[heading.start :] if preview.fits(own) and line <= (last or line)]
        names = _names(heading.cells)
        columns = {name: [row[j] for row in rows if j < len(row)] for j, name in enumerate(names)}
        hidden, some = _hidden(columns, heading, 0 if whole else preview.used), _STYLE_CELLS // width + 2
        columns = {name: list(filterfalse(base.is_missing, own[:some])) for name, own in columns.items()}
        styles, line = (
            styles_of(columns, base, separator, options.dates),
            [*(one.line for one in found), len(raw) + 1][heading.start],
        )
        return Layout(
            file,
            separator,
            b"\r" if raw[0].endswith(b"\r") else b"\n",
            names,
            hidden,
            heading.line,
            (sum(map(len, raw[: line - 1])) or len(_BOM) * raw[0].startswith(_BOM), line),
            last,
            styles,
            frozenset(name for name, own in columns.items() if not _are_plain(own, styles[name])),
            frozenset(
                name for name, own in columns.items() if any("." in cell or "," in cell for cell in own)
            ),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.hidden)

    def seeking(self, names: Collection[str], options: DataFile) -> Layout:
        """With the header that has these names, if this one does not and another line does."""
        if options.header is not None or set(map(folded, names)) <= set(map(folded, self.names)):
            return self
        lines = list(decoded(_first_lines(self.file, 0)[0][:400], self.file.label))
        line = line_with(names, lines[: options.last_line], self.separator)
        if line in (None, self.header) or (line or 0) >= (options.first_line or 401):
            return self
        return Layout.of(self.file, replace(options, header=line))

    def settled(self, clues: dict[str, Counter[str]]) -> Layout:
        return replace(
            self, styles=self.styles | {name: self.styles[name].settled(own) for name, own in clues.items()}
        )

    def fitted(self, record: Record) -> list[str]:
        """Its cells, one for each field. Only empty ones at the end may be missing or spare."""
        line, cells = record
        width = len(self.names)
        if len(cells) == width:
            return cells
        if filled_width(cells) <= width and self.hidden.issuperset(self.names[len(cells) :]):
            return (cells + [""] * width)[:width]
        hint = f" If the table ends above it, pass {override('last_line', str(line - 1))}." * (
            line > self.body[1]
        )
        raise InputError(
            f"There {'are' if cells[1:] else 'is'} {counted(len(cells), 'field')} in line {line} of "
            f"{self.file.label}, but the table has {width}.{hint}"
        )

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
        if self.last_line or self.body[1] != (self.header or 0) + 1:
            facts.append(f"rows from line {self.body[1]}" + f" to {self.last_line}" * bool(self.last_line))
        return ", ".join(facts)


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


def _hidden(columns: dict[str, list[str]], heading: Heading, unsure: int) -> frozenset[str]:
    """Without a header, an empty column among the first `unsure` ones may fill up later."""
    unnamed = [(j, name) for j, name in enumerate(columns) if not heading.cells[j]]
    hidden = {name for j, name in unnamed if not any(columns[name]) and (heading.line or j >= unsure)}
    # pandas and R write the row numbers as a first column without a name.
    return frozenset(
        hidden | {name for j, name in unnamed[:1] if heading.line and not j and _counts_up(columns[name])}
    )


def _are_plain(cells: list[str], style: Style) -> bool:
    """Whether Arrow would read them as the style does."""
    return "%" not in style.dates and all(
        _PLAIN.fullmatch(cell)
        and style.number(cell) is not None
        and ("," if style.decimal != "," else ".") not in cell
        for cell in cells
    )


def _counts_up(cells: list[str]) -> bool:
    return all(cell.isdecimal() and len(cell) < 20 for cell in cells) and all(
        int(a) < int(b) for a, b in pairwise(cells)
    )


def _names(cells: list[str]) -> tuple[str, ...]:
    """Repeats are numbered, so that using one is a choice."""
    names = [cell or f"c{position}" for position, cell in enumerate(cells, start=1)]
    while len(counts := Counter(names)) < len(names):
        numbers = {name: count(1) for name in counts if counts[name] > 1}
        names = [f"{name}#{next(numbers[name])}" if name in numbers else name for name in names]
    return tuple(names)
