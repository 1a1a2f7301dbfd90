"""Delimited text files. pandas parses them; this module works out their layout."""

import csv
import io
import os
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw

from .._errors import InputError, counted
from .._numerics.jit import Array
from .cells import is_missing, is_number, is_numeral, typed
from .column import Column, iso_date
from .frames import series_column
from .table import Table

_PREVIEW_LINES = 50


def read_delimited(path: str | os.PathLike[str]) -> Table:
    """A UTF-8 table separated by commas, semicolons, tabs or spaces, with or without a header."""
    import pandas as pd

    numbers, lines = _content(path)
    separator = _separator(lines[:_PREVIEW_LINES])

    def place(record: int) -> str:
        return f"line {numbers[_first_line(lines, separator, record)]} of {path}"

    def check_widths(lines: Sequence[str]) -> list[list[str]]:
        records: list[list[str]] = []
        try:
            for record in _records(lines, separator):
                if records and len(record) != len(records[0]):
                    hint = (
                        " Start a title or a comment with '# '."
                        if 1 in (len(record), len(records[0]))
                        else ""
                    )
                    raise InputError(
                        f"There are {counted(len(record), 'field')} in {place(len(records))}, but "
                        f"{len(records[0])} in line {numbers[0]}.{hint}"
                    )
                records.append([field.strip() for field in record])
        except csv.Error as error:
            raise InputError(f"Cannot read {place(len(records))}: {error}.") from None
        return records

    preview = check_widths(lines[:_PREVIEW_LINES])
    header = _is_header(preview)
    if len(lines) == header:
        raise InputError(f"{path} has a header but no rows.")
    names = _names(preview[0] if header else [""] * len(preview[0]), place(0))
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(lines[_first_line(lines, separator, header) :]).encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            dtype_backend="numpy_nullable",  # An empty cell must not round large integers.
        )
    except pd.errors.ParserError as error:
        check_widths(lines)
        odd = (number for number, line in zip(numbers, lines, strict=True) if line.count('"') % 2)
        unclosed = (f"a quote in line {number} of {path} is never closed" for number in odd)
        raise InputError(f"Cannot read the table: {next(unclosed, error)}.") from None
    if frame.iloc[:, -1].hasnans:  # pandas pads a short line silently.
        check_widths(lines)

    def place_of_row(row: int) -> str:
        return place(row + header)

    def load(name: str) -> Column:
        return typed(series_column(nw.from_native(frame[name], series_only=True), name), name, place_of_row)

    frame.columns = names
    # pandas and R write the row numbers as a first column without a name.
    numbered = header and not preview[0][0] and _counts_up(frame[names[0]].to_numpy())
    return Table(names[numbered:], len(frame), load, place_of_row)


def _counts_up(values: Array) -> bool:
    return values.dtype.kind == "i" and bool((values[1:] > values[:-1]).all())


def _content(path: str | os.PathLike[str]) -> tuple[list[int], list[str]]:
    """The lines that hold data, and their numbers."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    numbers: list[int] = []
    lines: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        # Among the rows, '#N/A' and '#3' are values. A lone '#' can head a column.
        comment = line.startswith("#") and re.match(r"#(\s|$)" if lines else r"#(?![,;\t])", line)
        if not comment and line.strip(" \t,;"):
            numbers.append(number)
            lines.append(line)
    if not lines:
        raise InputError(f"{path} has no rows.")
    return numbers, lines


def _separator(lines: Sequence[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    counts = {mark: sum(mark in line for line in unquoted) for mark in "\t;,"}
    # Commas lose a tie, since the others are chosen to leave them free for decimals.
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] > len(lines) else " "


def _records(lines: Sequence[str], separator: str) -> Any:
    spaced = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def _first_line(lines: Sequence[str], separator: str, record: int) -> int:
    """Where a record starts, given that a quoted field can span lines."""
    reader = _records(lines, separator)
    with suppress(csv.Error):
        deque(islice(reader, record), maxlen=0)
    return min(reader.line_num, len(lines) - 1)


def _is_header(records: list[list[str]]) -> bool:
    """Whether the first record names the columns: it has a word above numbers, or there are no numbers."""
    first, *rest = records
    numeric = [any(is_numeral(record[j]) for record in rest) for j in range(len(first))]
    words = [not (is_missing(cell) or is_number(cell) or iso_date(cell)) for cell in first]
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
