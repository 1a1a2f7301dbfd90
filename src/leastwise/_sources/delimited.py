"""Delimited text files. pandas parses them; this module works out their layout."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .._errors import InputError, counted
from .._numerics.jit import Array
from .column import Column, Kind, column_of, parsed_dates
from .table import Table

_MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-"})
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
# Digits with only signs around them: a number or a date in a spelling that is not read.
_NUMERAL = re.compile(r"\W*\d[\d\W_]*([de][\d\W]+|[ap]m)?", re.IGNORECASE)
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
            float_precision="round_trip",
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        check_widths(lines)
        raise InputError(f"Cannot read {path}: {error}") from None
    if frame.iloc[:, -1].hasnans:  # pandas pads a short line silently.
        check_widths(lines)

    def load(name: str) -> Column:
        return _typed(frame.iloc[:, table.positions[name]].to_numpy(), name, table)

    table = Table(names, len(frame), load, lambda row: place(row + header))
    return table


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
    starts_with_digit = re.compile(r"\W*\d").match
    numeric = [any(starts_with_digit(record[j]) for record in rest) for j in range(len(first))]
    words = [cell.casefold() not in _MISSING_MARKS and not _NUMBER.fullmatch(cell) for cell in first]
    if any(_NUMBER.fullmatch(cell) for cell in first):
        # Beside a number, '12x' is a mistyped value and no name.
        words = [word and not starts_with_digit(cell) for word, cell in zip(words, first, strict=True)]
    return any(np.logical_and(words, numeric)) if any(numeric) else any(words)


def _names(cells: list[str], place: str) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, start=1):
        name = cell or f"c{position}"
        if name in names:
            raise InputError(f"Two columns are called {name!r} in {place}.")
        names[name] = None
    return list(names)


def _typed(values: Array, name: str, table: Table) -> Column:
    """Numbers, dates or categories. A stray word never turns numbers into categories."""
    column = column_of(values, name)
    if column.kind is not Kind.CATEGORY:
        return column
    cells = [level.strip() for level in column.levels]
    marks = np.array([cell.casefold() in _MISSING_MARKS for cell in cells])
    numbers = np.array([_NUMBER.fullmatch(cell) is not None for cell in cells])
    missing = column.missing() | marks[column.values]

    def expanded(levels: Sequence[object], masked: Array) -> Column:
        return column_of(
            np.where(masked, np.array(None), np.array(levels, dtype=object)[column.values]), name
        )

    if (numbers | marks).all():
        return expanded(
            [float(cell) if number else None for cell, number in zip(cells, numbers, strict=True)], missing
        )
    if dates := parsed_dates(expanded(cells, missing), name):
        return dates
    numerals = np.array([_NUMERAL.fullmatch(cell) is not None for cell in cells])
    if not (numbers.any() or numerals.any()):
        return expanded(cells, column.missing())
    unread = ~(numbers | marks) & [not _is_iso_date(cell) for cell in cells]
    row = int(np.argmax((unread if unread.any() else ~numbers)[column.values] & ~missing))
    raise InputError(
        f"Column {name!r} has {cells[column.values[row]]!r} in {table.place(row)}, which is neither a number "
        f"(such as 1234.5) nor a date (such as 2024-01-31)."
    )


def _is_iso_date(cell: str) -> bool:
    return parsed_dates(Column(Kind.CATEGORY, np.zeros(1, dtype=int), (cell,)), "") is not None
