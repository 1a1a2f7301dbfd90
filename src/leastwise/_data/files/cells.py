"""What a file's column of text holds: numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._kernels.double_double import rounded
from ..._kernels.float64 import Array
from ..column import EXCEL_SERIAL_OF_1970, Column, Kind, column_of, dates_of
from .options import SERIAL, override
from .records import DITTO_ADVICE
from .spellings import NUMERAL, TRUTHS, duration_in, is_numbered_label, is_numeral, is_value
from .style import CellFormat, clues_in, currency_of

Place = Callable[[int], str]  # Gives words for a row.

_SAMPLE = 500
_SERIALS = range(61, 2_958_466)  # From March 1900, since Excel takes that year for a leap year, to 9999.
_DITTO_MARKS = ('"', "''", "〃")
_ANY_VALUE = re.compile(rf"^(?:{NUMERAL}|-?inf|true|false)", re.IGNORECASE | re.MULTILINE)


def typed(column: Column, name: str, place: Place, style: CellFormat, advice: Place = lambda _: "") -> Column:
    """Text that may be numbers or dates comes with a doubt, so that it never passes for categories.

    `advice` says, for a row, which override may help if it is no part of the table.
    """
    is_text = column.kind is Kind.CATEGORY
    column = _of_text(column, name, place, style, advice) if is_text else without_sentinels(column, style)
    if column.kind is not Kind.NUMBER or not (style.may_be_serials or style.dates == SERIAL):
        return column
    serials = rounded(column.numbers())
    # A spreadsheet keeps times to the millisecond.
    dates = dates_of(serials - EXCEL_SERIAL_OF_1970 + 0.5 / 86_400e3).astype("datetime64[ms]")
    usable = (serials >= _SERIALS.start) & (serials < _SERIALS.stop)
    if style.dates == SERIAL:
        if (wrong := ~usable & ~np.isnan(serials)).any():
            raise InputError(
                f"Column {name!r} has {serials[wrong][0]:.12g} in {place(int(wrong.argmax()))}, which "
                f"is no date of Excel's. If it marks a missing value, pass {override('na', 'TEXT')}."
            )
        return Column(Kind.DATE, dates)
    if not usable.any():
        return column
    row = int(usable.argmax())
    ambiguity = (
        f"Column {name!r} has {serials[row]:.12g} in {place(row)}, which could be a number or Excel's "
        f"{dates[row].astype('datetime64[D]')}. Pass --dates none or {override('dates', SERIAL)}."
    )
    return replace(column, ambiguity=ambiguity)


def _of_text(column: Column, name: str, place: Place, style: CellFormat, advice: Place) -> Column:
    column = stripped(column, style)
    cells, codes = column.levels, column.values
    if all(map(style.is_missing, cells)):
        return Column(Kind.NUMBER, np.full(len(codes), np.nan))
    if not _ANY_VALUE.search("\n".join(cells)):
        return column
    present = ~(column.missing() | _each(style.is_missing, cells)[codes])
    some = cells[:: len(cells) // _SAMPLE + 1]
    if (
        some != cells
        and clues_in(some)
        and (unsure := next(filter(lambda cell: not style.date(cell) and style.ambiguity(cell), some), ""))
    ):
        # Reading them all can wait until their convention is known.
        row = int((codes == cells.index(unsure)).argmax())
        return replace(column, ambiguity=_ambiguity(name, unsure, place(row), style), clues=clues_in(some))
    failures = []
    for values in _readings(cells, style):
        if not (unread := _each(lambda value: value is None, values)[codes] & present).any():
            found = column_of(np.where(present, np.array(values, dtype=object)[codes], np.array(None)), name)
            return _checked_for_midnight(found, name, place) if found.kind is Kind.DURATION else found
        failures.append(unread)
    unread = min(failures[:3], key=np.count_nonzero)
    if unread[present].all():
        numerals = _each(
            lambda cell: is_numeral(cell) and (is_value(cell) or not is_numbered_label(cell)), cells
        )
        if numerals[codes][present].mean() <= 0.5:
            return column
    # Under a convention that is not known yet, a cell that no convention reads is the real fault.
    wrong = unread & ~_each(style.ambiguity, cells)[codes]
    row = int((wrong if wrong.any() else unread).argmax())
    ambiguity = _ambiguity(name, cells[codes[row]], place(row), style, advice(row))
    return replace(column, ambiguity=ambiguity, clues=None if wrong.any() else clues_in(cells))


def _checked_for_midnight(column: Column, name: str, place: Place) -> Column:
    """Times that rise, but for falls of half a day, may come from a clock that passed midnight."""
    (rows,) = (~column.missing()).nonzero()
    days = rounded(column.numbers())[rows]
    falls = (steps := np.diff(days)) < 0
    if not (len(days) > 2 and days.max() < 1 and falls.any() and (steps[falls] < -0.5).all()):
        return column
    ambiguity = (
        f"The time in {name!r} falls in {place(rows[falls.argmax() + 1])}, as a clock's does at midnight. "
        f"Write the dates with the times or, for the time of day alone, pass {override('dates', '%H:%M:%S')}."
    )
    return replace(column, ambiguity=ambiguity)


def _ambiguity(name: str, cell: str, place: str, style: CellFormat, advice: str = "") -> str:
    return f"Column {name!r} has {cell!r} in {place}, which {_fault(cell, style, advice)}"


def _each(test: Callable[[Any], object], values: Collection[Any]) -> Array:
    return np.fromiter(map(bool, map(test, values)), bool, len(values))


def _readings(cells: tuple[str, ...], style: CellFormat) -> Any:
    def dates() -> list[Any]:
        """They count only if they agree with the first in having a time zone or not."""
        found: list[Any] = list(map(style.date, cells))
        zoned = next((date.tzinfo is not None for date in found if date), False)
        return [date if date and (date.tzinfo is not None) == zoned else None for date in found]

    def numbers() -> list[Any]:
        return list(map(style.number, cells))

    yield (dates if "%" in style.dates else numbers)()
    yield dates()
    yield list(map(duration_in, cells))
    yield [TRUTHS.get(cell.casefold()) for cell in cells]


def _fault(cell: str, style: CellFormat, advice: str) -> str:
    if ambiguity := style.ambiguity(cell):
        return ambiguity
    if "%" in style.dates:
        return f"is no date of the form {style.dates}."
    if (currency := currency_of(cell)) not in ("", style.currency):
        return f"is in {currency}, where the others are in {style.currency}. Convert them to one currency."
    if re.fullmatch(r"\d\d?:\d\d", cell):
        return f"could begin with hours or with minutes. Pass --dates %H:%M or {override('dates', '%M:%S')}."
    if style.number(cell) is not None or style.date(cell) or duration_in(cell) is not None:
        return "is unlike the others. They must all be numbers, or dates with or without a time zone."
    if is_value(cell):
        return "does not follow the others' decimal mark, or order of day and month."
    return "is neither a number nor a date. " + (
        advice
        or f"If it marks a missing value, pass {override('na', 'TEXT')}. "
        f"If the column holds categories, write C(...) around its name."
    )


def without_sentinels(column: Column, style: CellFormat) -> Column:
    if not style.na or column.kind not in (Kind.NUMBER, Kind.CATEGORY):
        return column
    if column.kind is Kind.CATEGORY:
        return stripped(column, style)
    return replace(column, masked=column.missing() | np.isin(rounded(column.numbers()), style.sentinels))


def stripped(column: Column, style: CellFormat) -> Column:
    """Text without the spaces around it. An empty cell is missing, as is one of the user's marks."""
    cells = [level.strip() for level in column.levels]
    cells = ["" if style.is_sentinel(cell) else cell for cell in cells] if style.na else cells
    levels = {cell: code for code, cell in enumerate(dict.fromkeys(filter(None, cells)))}
    codes = np.array([*(levels.get(cell, -1) for cell in cells), -1], dtype=np.int32)[column.values]
    return Column(
        Kind.CATEGORY, codes, tuple(levels), codes < 0 if (codes < 0).any() else None, order=column.order
    )


def without_marks(column: Column, marks: Collection[str], kept: Array | bool) -> Column:
    """Categories in which these levels are missing values, except in the `kept` rows."""
    gaps = column.missing() | _each(marks.__contains__, column.levels)[column.values] & np.logical_not(kept)
    used = np.bincount(column.values[~gaps], minlength=len(column.levels)) > 0
    codes = np.where(gaps, -1, (used.cumsum() - 1)[column.values]).astype(np.int32)
    return replace(column, stored=codes, levels=tuple(compress(column.levels, used)), masked=gaps)


def collide(spellings: Collection[str], style: CellFormat) -> bool:
    """Whether two of them are the same number, as 01 and 1 are."""
    numbers = [number for cell in {*map(str.strip, spellings)} if (number := style.number(cell)) is not None]
    return len(set(numbers)) < len(numbers)


def lookalikes(name: str, levels: dict[str, str]) -> str:
    """A doubt about levels, given with their places, that may stand for others."""
    first: dict[str, str] = {}
    for level, place in levels.items():
        if level in _DITTO_MARKS:
            return f"Column {name!r} has {level} in {place}. {DITTO_ADVICE} If not, use C(...)."
        earlier = first.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip(".,;"), level)
        if earlier != level:
            return (
                f"Column {name!r} has {level!a} in {place}, and also {earlier!a}. "
                f"Spell them alike or, if they differ, write C(...) around its name."
            )
    return ""
