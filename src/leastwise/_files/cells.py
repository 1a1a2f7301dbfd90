"""What a file's column of text holds: numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from .._numerics.jit import Array
from .._sources.column import Column, Kind, column_of, iso_date

MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-"})
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_TRUTHS = {"true": 1, "false": 0}
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMERAL = re.compile(rf"\W*\d|.*\b({_MONTH})[a-z]*\W+\d", re.IGNORECASE)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_MARKS


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number or a date, in any spelling: '1,5', '$3', '2 kg', 'May 4'."""
    return _NUMERAL.match(cell) is not None


def typed(column: Column, name: str, place: Callable[[int], str]) -> Column:
    """Text that may be numbers or dates comes with a doubt, so that it never passes for categories."""
    if column.kind is not Kind.CATEGORY:
        return column
    cells = [level.strip() for level in column.levels]
    missing = column.missing() | np.array([is_missing(cell) for cell in cells], dtype=bool)[column.values]
    if missing.all():
        return Column(Kind.NUMBER, np.full(len(missing), np.nan))

    def with_levels(levels: Sequence[object], masked: Array) -> Column:
        return column_of(
            np.where(masked, np.array(None), np.array(levels, dtype=object)[column.values]), name
        )

    readings: list[list[object]] = [
        [_number(cell) for cell in cells],
        _dates(cells),
        [_TRUTHS.get(cell.casefold()) for cell in cells],
    ]
    unread = [
        np.array([value is None for value in reading])[column.values] & ~missing for reading in readings
    ]
    best = int(unread[1].sum() < unread[0].sum()) if unread[2].any() else 2
    if not unread[best].any():
        return with_levels(readings[best], missing)
    categories = stripped(column)
    numerals = np.array([is_numeral(cell) for cell in cells])[column.values][~missing]
    if unread[best][~missing].all() and numerals.mean() <= 0.5:
        return categories
    row = int(unread[best].argmax())
    if best and iso_date(cells[column.values[row]]):
        return replace(
            categories, doubt=f"Column {name!r} mixes dates with and without a time zone in {place(row)}."
        )
    doubt = (
        f"Column {name!r} has {cells[column.values[row]]!r} in {place(row)}, which is neither a number "
        f"such as 1234.5 nor a date such as 2024-01-31. If it holds categories, write C(...) around its name."
    )
    return replace(categories, doubt=doubt)


def stripped(column: Column) -> Column:
    """Text without the spaces around it. An empty cell is missing."""
    cells = [level.strip() for level in column.levels]
    levels = {cell: code for code, cell in enumerate(dict.fromkeys(filter(None, cells)))}
    codes = np.array([levels.get(cell, -1) for cell in cells], dtype=np.int32)[column.values]
    return Column(Kind.CATEGORY, codes, tuple(levels), codes < 0 if (codes < 0).any() else None)


def _number(cell: str) -> float | None:
    if not is_number(cell):
        return None
    return int(cell) if cell.lstrip("+-").isdigit() and len(cell) < 40 else float(cell)


def _dates(cells: list[str]) -> list[object]:
    """Dates count only if they agree with the first in having a time zone or not."""
    dates = list(map(iso_date, cells))
    zoned = next((date.tzinfo is not None for date in dates if date), False)
    return [date if date and (date.tzinfo is not None) == zoned else None for date in dates]


def collide(spellings: Collection[str]) -> bool:
    """Whether two of them are the same number, as 01 and 1 are."""
    numbers = [_number(cell) for cell in {cell.strip() for cell in spellings} if is_number(cell)]
    return len(set(numbers)) < len(numbers)


def lookalikes(name: str, levels: dict[str, str]) -> str:
    """A doubt about levels, given with their places, that differ only in case or in their encoding."""
    first: dict[str, str] = {}
    for level, place in levels.items():
        earlier = first.setdefault(unicodedata.normalize("NFKC", level).casefold(), level)
        if earlier != level:
            return (
                f"Column {name!r} has {level!a} in {place}, and also {earlier!a}. "
                f"Spell them alike or, if they differ, write C(...) around its name."
            )
    return ""
