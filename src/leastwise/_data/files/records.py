"""From lines to records of fields by the `csv` module, and which sign separates the fields."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..._errors import InputError
from .options import SEPARATORS, override
from .spellings import is_missing, is_value

BLANKS = ' \t,;|"\x1a'  # An empty row has nothing else.
COMMENT_STARTS = ("#", "# ")  # A comment's first two signs. Among the rows, '#N/A' and '#3' are values.
DITTO_ADVICE = "If it means 'the same as above', write the value out."

_BLANK = re.compile(rf"[\s{BLANKS}]*")
Line = tuple[int, str]  # With its number.


class Record(NamedTuple):
    line: int  # Its first.
    cells: list[str]


def decoded(lines: Iterable[bytes | bytearray], label: str, first: int = 1) -> Iterator[Line]:
    for number, line in enumerate(lines, start=first):
        try:
            text = line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            raise InputError(
                f"{label} begins as UTF-8 text, but is not in line {number}. "
                f"Pass {override('encoding', 'NAME')}."
            ) from None
        if "\0" in text:
            raise InputError(f"{label} is no text file, or is damaged, in line {number}.")
        yield number, text.rstrip("\r\n")


def is_blank(line: str) -> bool:
    return _BLANK.fullmatch(line) is not None and not line.count('"') % 2


class _Unreadable(InputError):
    # Unpickling, as Dask does, calls this with the message alone.
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def records(lines: Iterable[Line], separator: str, label: str) -> Iterator[Record]:
    """Without empty rows and comments."""
    record_lines: list[Line] = []  # The lines of the record being read.

    def texts() -> Iterator[str]:
        for number, line in lines:
            if record_lines or not (is_blank(line) or line[:2] in COMMENT_STARTS):
                record_lines.append(
                    (number, (line.replace("\t", " ").strip() if separator == " " else line) + "\n")
                )
                yield record_lines[-1][1]
        if record_lines:
            raise _Unreadable(
                f"A quote in line {record_lines[0][0]} of {label} is never closed.", record_lines[0][0]
            )

    try:
        for fields in csv.reader(texts(), delimiter=separator, skipinitialspace=True):
            if (
                len(record_lines) > 1
            ):  # Two stray quotes would pass for a field, and swallow the rows between them.
                _refuse_stray_quotes(record_lines[0], record_lines[-1], separator, label)
                text = (re.sub(r'" +(?=[,;|\t\n])', '"', line) for _, line in record_lines)
                next(csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True))
            line = record_lines[0][0]
            record_lines.clear()
            yield Record(line, [field.strip() for field in fields])
    except csv.Error as error:
        line = record_lines[0][0]
        raise _Unreadable(
            f"Cannot read line {line} of {label}: {error}. Is a quote left open?", line
        ) from None


def _refuse_stray_quotes(first: Line, last: Line, separator: str, label: str) -> None:
    """If the line that closes a quote is as much a row as the one that opens it."""
    upper, lower = (
        [cell.strip() for cell in text.split(separator.strip() or None)] for _, text in (first, last)
    )
    below_values = [other for cell, other in zip(upper, lower, strict=False) if is_value(cell)]
    alike = any(map(is_value, below_values)) and all(
        is_value(cell) or is_missing(cell) for cell in below_values
    )
    if len(upper) == len(lower) and alike:
        raise _Unreadable(
            f"Lines {first[0]} and {last[0]} of {label} each have a lone quote. {DITTO_ADVICE}", first[0]
        )


def lenient_records(lines: list[Line], separator: str, most: int) -> list[Record]:
    """For a preview. A line that cannot be read is one cell, so that a quote in a title does no harm."""
    found: list[Record] = []
    start, first, cells = 0, lines[0][0] if lines else 0, 0
    for _ in range(9):
        try:
            for record in records(lines[start:], separator, ""):
                found.append(record)
                if (cells := cells + len(record.cells)) > most and len(found) > 2:
                    return found
            break
        except _Unreadable as error:
            start = error.line - first + 1
            found.append(Record(lines[start - 1][0], [lines[start - 1][1]]))
    return found


def filled_width(cells: list[str]) -> int:
    return next((len(cells) - k for k, cell in enumerate(reversed(cells)) if cell), 0)


def line_ends(data: bytes | bytearray | memoryview, newline: bytes) -> int:
    """Ten times as fast as `bytes.count`."""
    pieces = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**18 + 1)
    return sum(int(np.count_nonzero(piece == newline[0])) for piece in pieces)


_GROUPED = re.compile(r"-?\d{1,3} \d{3}")
_CELLS, _LINES = 4000, 999
_FIRST_COLUMNS = 12


def find_separator(lines: list[Line], decimal: str | None) -> str:
    """The one that makes the most rows alike, with a header to match, and then the most cells values."""
    lines = lines[:_LINES]
    text = "".join(line for _, line in lines)
    signs = [sign for sign in SEPARATORS.values() if sign in text or (sign == " " and "\t" in text)]
    if decimal == "," and '"' not in text:
        signs = [sign for sign in signs if sign != ","]
    tried = {sign: lenient_records(lines, sign, _CELLS) for sign in signs}
    end = min((found[-1].line for found in tried.values() if found), default=0)
    scores = {sign: _score([one for one in found if one.line <= end]) for sign, found in tried.items()}
    if "\t" in tried and _are_tabbed(tried["\t"]):
        del scores[" "]  # It would gain only the settings above the table, and lose the empty fields.
    best = max(scores, key=scores.__getitem__, default=" ")
    if not (scores and scores[best][0]):  # One column, whose cells may have spaces in them.
        return (";" if decimal == "," else ",") if best == " " else best
    return best


def _are_tabbed(found: list[Record]) -> bool:
    """Whether tabs alone make the last rows alike, with values, under words that are no fewer."""
    rows = [cells for _, cells in found[-5:]]
    alike = len(set(map(len, rows))) == 1 and all(_values_in(cells) > 1 for cells in rows)
    headed = alike and any(len(cells) >= len(rows[0]) and not _values_in(cells) for _, cells in found)
    return headed and not any(" " in cell for cells in rows for cell in cells)


def usual_width(found: list[Record]) -> int:
    """That of the rows with the most values between them, so that titles and notes have no say."""
    weights: dict[int, float] = defaultdict(float)
    for _, cells in found[:400]:
        weights[len(cells)] += _values_in(cells) + 1e-3
    return max(weights, key=weights.__getitem__)


def _values_in(cells: list[str]) -> int:
    """In '1 200,5' the space is likelier to part two numbers than the digits of one."""
    return sum(is_value(cell) and not _GROUPED.match(cell) for cell in cells[:_FIRST_COLUMNS])


def _score(found: list[Record]) -> tuple[bool, bool, int, float]:
    """Whether it makes a table, and one with values; its rows; and the share of values in them."""
    if not found or (width := usual_width(found)) < 2:
        return False, False, 0, 0
    counts = {place: _values_in(cells) for place, (_, cells) in enumerate(found) if len(cells) == width}
    rows = [place for place, count in counts.items() if count] or list(counts)
    # A title above the header may have a number in it, and the right width by chance.
    header = next((place for place in counts if not counts[place] and place < rows[len(rows) // 2]), -1)
    rows = [place for place in rows if place > header or not any(counts.values())]
    headed = rows[0] - 1 in counts
    share = sum(counts[place] for place in rows) / len(rows) / min(width, _FIRST_COLUMNS)
    under_one_name = not headed and rows[0] == 1 and len(found[0].cells) == 1 and share <= 0.5
    is_table = 2 * len(rows) > len(found) - rows[0] or len(rows) > 5
    return is_table and not under_one_name, share > 0, len(rows) + headed, share
