"""Delimited text files. pandas parses them; this module works out their layout."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._errors import InputError, counted
from .cells import is_missing, is_number, is_numeral, typed
from .column import iso_date
from .table import Table

_PREVIEW_LINES = 50


def read_delimited(path: str | os.PathLike[str]) -> Table:
    """A UTF-8 table separated by commas, semicolons, tabs or spaces, with or without a header."""
    import pandas as pd

    numbers, lines = _content(path)
    separator = _separator(lines[:_PREVIEW_LINES])

    def place(index: int) -> str:
        return f"line {numbers[index]} of {path}"

    def check_widths(lines: Sequence[str]) -> list[list[str]]:
        records: list[list[str]] = []
        try:
            for record in _records(lines, separator):
                if records and len(record) != len(records[0]):
                    raise InputError(
                        f"There are {counted(len(record), 'field')} in {place(len(records))}, but "
                        f"{len(records[0])} in line {numbers[0]}. Start a title or a comment with '# '."
                    )
                records.append(record)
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
            io.StringIO("\n".join(lines[header:])),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        check_widths(lines)
        unclosed = (
            f"a quote in {place(k)} is never closed" for k, line in enumerate(lines) if line.count('"') % 2
        )
        raise InputError(f"Cannot read the table: {next(unclosed, error)}.") from None
    if frame.iloc[:, -1].hasnans:  # pandas pads a short line silently.
        check_widths(lines)

    def place_of_row(row: int) -> str:
        return place(row + header)

    frame.columns = names
    return Table(
        names, len(frame), lambda name: typed(frame[name].to_numpy(), name, place_of_row), place_of_row
    )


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
        # Among the rows, '#N/A' and '#3' are values.
        comment = line.startswith("#") and (not lines or not line[1:2].strip())
        if not comment and line.strip(" \t,;"):
            numbers.append(number)
            lines.append(line)
    if not lines:
        raise InputError(f"{path} has no rows.")
    return numbers, lines


def _separator(lines: Sequence[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    # Commas come last, since the others are chosen to leave them free for decimals.
    return next((mark for mark in "\t;," if 2 * sum(mark in line for line in unquoted) > len(lines)), " ")


def _records(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    for record in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield [field.strip() for field in record]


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
