"""How a delimited text file is laid out, judged from its first lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise

from .._errors import InputError, counted
from .._sources.column import iso_date
from .cells import is_missing, is_number, is_numeral
from .paths import File

_PREVIEW_LINES = 50
_PREVIEW_BYTES = 2**20
MOST_LINE_BYTES = 2**26

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_YEAR = re.compile(r"(19|20)\d\d(?!\d)")
_BOM = "\ufeff".encode()

Line = tuple[int, str]  # With its number.
Record = tuple[int, list[str]]  # With the number of its first line.


@dataclass(frozen=True)
class Layout:
    file: File
    separator: str
    newline: bytes
    names: tuple[str, ...]  # Of every field.
    numbered: bool  # Whether the first field only numbers the rows.
    first_line: int  # The header's, or else the first row's.
    body: tuple[int, int]  # The byte and the line at which the rows begin.
    text: frozenset[str]  # Columns that began with something other than numbers,
    fractional: frozenset[str]  # and with numbers that are not whole.

    @staticmethod
    def of(file: File) -> Layout:
        raw = _first_lines(file)
        every = list(enumerate(decoded(raw, file), start=1))
        lines = list(dropwhile(lambda line: _is_skipped(line[1], False), every))
        if not lines:
            raise InputError(f"{file.label} has no rows.")
        separator = _separator([line for _, line in lines[: 20 * _PREVIEW_LINES]])
        # The last record may be cut off inside a quoted field.
        found = list(islice(records(lines, separator, file, None, whole=False), _PREVIEW_LINES + 1))
        preview = [fields for _, fields in found]
        header = _is_header(preview)
        names = _names(
            preview[0] if header else [""] * len(preview[0]), f"line {lines[0][0]} of {file.label}"
        )
        columns = {
            name: [row[j] for row in preview[header:] if not is_missing(row[j])]
            for j, name in enumerate(names)
        }
        # pandas and R write the row numbers as a first column without a name.
        numbered = header and not preview[0][0] and _counts_up([row[0] for row in preview[1:]])
        line = found[header][0] if len(found) > header else len(raw) + 1
        return Layout(
            file,
            separator,
            b"\r" if raw[0].endswith(b"\r") else b"\n",
            names,
            numbered,
            lines[0][0],
            (sum(map(len, raw[: line - 1])) or len(_BOM) * raw[0].startswith(_BOM), line),
            frozenset(name for name, cells in columns.items() if not all(map(is_number, cells))),
            frozenset(name for name, cells in columns.items() if any("." in cell for cell in cells)),
        )


def _first_lines(file: File) -> list[bytes]:
    """Enough whole ones for a preview, with their ends."""
    with file.content() as stream:
        start = stream.read(_PREVIEW_BYTES)
        while (more := stream.read(len(start))) and len(list(islice(_LINE.finditer(start), 4))) < 4:
            if len(start) > MOST_LINE_BYTES:
                raise InputError(f"{file.label} has a line of over {MOST_LINE_BYTES:,} bytes.")
            start += more
    lines = [match[0] for match in islice(_LINE.finditer(start), 10_000) if match[0]]
    return lines[:-1] if more else lines


def decoded(lines: Iterable[bytes | bytearray], file: File, first: int = 1) -> Iterator[str]:
    for number, line in enumerate(lines, start=first):
        try:
            text = line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise InputError(
                f"{file.label} is not UTF-8 text, or is damaged, in line {number}. Save it as CSV in UTF-8."
            )
        yield text.rstrip("\r\n")


def _is_skipped(line: str, in_table: bool = True) -> bool:
    """Comments and empty rows. Among the rows, '#N/A' and '#3' are values. A lone '#' can head a column."""
    return not line.strip(" \t,;") or bool(re.match(r"#(\s|$)" if in_table else r"#(?![,;\t])", line))


def records(
    lines: Iterable[Line], separator: str, file: File, layout: Layout | None, whole: bool = True
) -> Iterator[Record]:
    """All must be as wide as the `layout`, or the first. Unless `whole`, they may end inside a quote."""
    own: list[Line] = []  # The lines of the record being read.
    model = layout and (len(layout.names), layout.first_line)

    def texts() -> Iterator[str]:
        for number, line in lines:
            if own or not model or not _is_skipped(line):
                own.append((number, (line.replace("\t", " ").strip() if separator == " " else line) + "\n"))
                yield own[-1][1]
        if own and (whole or not model):
            raise InputError(f"A quote in line {own[0][0]} of {file.label} is never closed.")
        own.clear()

    try:
        for fields in csv.reader(texts(), delimiter=separator, skipinitialspace=True):
            if not own:
                return
            if len(own) > 1:  # Two stray quotes would pass for a field, and swallow the rows between them.
                next(csv.reader((t for _, t in own), delimiter=separator, skipinitialspace=True, strict=True))
            number, (width, first) = own[0][0], (model := model or (len(fields), own[0][0]))
            if len(fields) != width:
                hint = " Start a title or a comment with '# '." * (1 in (len(fields), width))
                raise InputError(
                    f"There are {counted(len(fields), 'field')} in line {number} of {file.label}, "
                    f"but {width} in line {first}.{hint}"
                )
            own.clear()
            yield number, [field.strip() for field in fields]
    except csv.Error as error:
        raise InputError(
            f"Cannot read line {own[0][0]} of {file.label}: {error}. Is a quote left open?"
        ) from None


def _counts_up(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))


def _separator(lines: Sequence[str]) -> str:
    text = re.sub(r'(?<![^\s,;])"[^"]*"', "q", "\n".join(lines)).split("\n")
    unquoted = [text[0], *(line for line in text[1:] if not _is_skipped(line))][:_PREVIEW_LINES]
    counts = {mark: sum(mark in line for line in unquoted) for mark in "\t;,"}
    # Commas lose a tie, since the others are chosen to leave them free for decimals.
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] > len(unquoted) else " "


def _is_header(records: list[list[str]]) -> bool:
    """Whether the first record names the columns: it has a word above numbers, or there are no numbers."""
    first, *rest = records
    numeric = [any(is_numeral(record[j]) for record in rest) for j in range(len(first))]
    words = [not (is_missing(cell) or is_number(cell) or iso_date(cell)) for cell in first]
    below = {record[j] for record in rest for j, cell in enumerate(first) if is_number(cell)}
    years = [cell for cell in first if _YEAR.fullmatch(cell)]
    if len(years) == sum(map(is_number, first)) > 1 and below and not any(map(_YEAR.match, below)):
        return True
    if len(first) > 2 and first == ["", *map(str, range(len(first) - 1))]:  # As pandas numbers columns.
        return True
    if any(map(is_number, first)):
        # Beside a number, '12x' is a mistyped value and no name.
        words = [word and not is_numeral(cell) for word, cell in zip(words, first, strict=True)]
    return any(map(min, words, numeric)) if any(numeric) else any(words)


def _names(cells: list[str], place: str) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, start=1):
        name = cell or f"c{position}"
        if name in names:
            raise InputError(f"Two columns are called {name!r} in {place}.")
        names[name] = None
    return tuple(names)
