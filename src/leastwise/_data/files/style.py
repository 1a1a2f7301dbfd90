"""The conventions of a column's cells, and the clues in them that settle which it has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ..._errors import InputError, listing
from ..column import PACKED_DATE, packed_date
from .options import ORDERS, SERIAL, override
from .spellings import date_by_format, date_in, is_missing, is_number, number_in, without_currency

_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+\W+)?\d\d?([-/.]) ?\d\d?[-/.]")
_SURELY_POINTED = re.compile(r"-?[0-9]{1,99}\.([0-9]{1,2}|[0-9]{4,99})")
_SHORT_DATE = re.compile(r"(\d\d)[-/]\d\d[-/](\d\d)(?!\d)")
NAMED_AS_DATES = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=D))(?i:dates?|datetime|timestamp|day|datum|fecha)(?![a-z])"
)
_SERIAL = re.compile(r"[1-6][0-9]{4}([.,][0-9]*)?")  # From 1927 to 2091.
CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy")}
EITHER = "either mark"
_PRICED = "in "  # Before a currency, as a clue.


@dataclass(frozen=True)
class CellFormat:
    decimal: str = ""  # Like `dates`, it is empty until it is known.
    dates: str = ""
    na: tuple[str, ...] = ()
    trusts_points: bool = True  # Whether 1.234 is taken at its face until something says otherwise.
    years_last: bool = True  # Whether 24-01-15 is taken to end in its year.
    may_be_serials: bool = False  # Whether its numbers look like a spreadsheet's dates.
    currency: str = ""
    labels: frozenset[str] = frozenset()  # Marks of a missing value that are labels in this column.

    @cached_property
    def sentinels(self) -> list[float]:
        numbers = (number_in(mark.replace(",", "."), ".") for mark in self.na)
        return [number for number in numbers if number is not None]

    @cached_property
    def _marks(self) -> set[str]:
        return {mark.casefold() for mark in self.na}

    def is_sentinel(self, cell: str) -> bool:
        return cell.casefold() in self._marks or any(
            number_in(cell, mark) in self.sentinels for mark in (self.decimal or ".,") * bool(self.sentinels)
        )

    def is_missing(self, cell: str) -> bool:
        return is_missing(cell) or (bool(self.na) and self.is_sentinel(cell))

    def number(self, cell: str) -> float | None:
        """None also if it depends on a convention that is not known."""
        return self._amount(cell) if currency_of(cell) in ("", self.currency) else None

    def _amount(self, cell: str) -> float | None:
        if self.decimal:
            return number_in(cell, self.decimal)
        if "," in cell or ("." in cell and not self.trusts_points and number_in(cell, ",") is not None):
            return None
        return number_in(cell, ".")

    def date(self, cell: str) -> object:
        if self.dates:
            return date_in(cell, self.dates)
        if not self.years_last and _SHORT_DATE.match(cell):
            return None
        date = date_in(cell, "dmy")
        return None if _DAY_AND_MONTH.match(cell) and date != date_in(cell, "mdy") else date

    def settled(self, clues: Counter[str]) -> CellFormat:
        """By the majority. The other cells are then errors."""
        # One mistyped comma must not turn a column of 1.234 into thousands.
        style, held = (
            self,
            {"decimal": clues["."] < clues[","] < min(3, clues[EITHER]), "dates": not self.years_last},
        )
        for name, (one, other) in CHOICES.items():
            if not getattr(self, name) and clues[one] != clues[other] and not held[name]:
                style = replace(style, **{name: one if clues[one] > clues[other] else other})  # type: ignore[arg-type]
        prices = [clue.removeprefix(_PRICED) for clue, _ in clues.most_common() if clue.startswith(_PRICED)]
        return replace(style, currency=prices[0]) if prices and not self.currency else style

    def ambiguity(self, cell: str) -> str:
        """What a cell that it could not read may be, if a convention would settle that."""
        numbers = (
            []
            if self.decimal or self._amount(cell) is not None
            else [number_in(cell, mark) for mark in CHOICES["decimal"]]
        )
        if known := [f"{number:.15g}" for number in numbers if number is not None]:
            return f"could be {' or '.join(known)}. Pass --decimal point or {override('decimal', 'comma')}."
        dates = (
            [] if self.dates or not _DAY_AND_MONTH.match(cell) else [date_in(cell, order) for order in ORDERS]
        )
        if known := [f"{date:%d %B %Y}".lstrip("0") for date in dates if date]:
            return f"could be {' or '.join(known)}. Pass --dates dmy, mdy or {override('dates', 'ymd')}."
        return "has a currency, unlike the others." * bool(not self.currency and currency_of(cell))


def currency_of(cell: str) -> str:
    """Nothing unless it is a price."""
    currency = "" if cell[:1].isdigit() and cell[-1:].isdigit() else without_currency(cell)[1]
    return currency if currency and is_number(cell) else ""


def clues_in(cells: Iterable[str]) -> Counter[str]:
    """How many can be read by one convention and not by its rival."""
    clues: Counter[str] = Counter()
    for cell in cells:
        if _SURELY_POINTED.fullmatch(cell):  # Most are, and need no closer look.
            clues["."] += 1
            continue
        if currency := currency_of(cell):
            clues[_PRICED + currency] += 1
        if match := _DAY_AND_MONTH.match(cell):
            fitting = [order for order in CHOICES["dates"] if date_in(cell, order)]
            fitting = fitting[:1] if match[1] == "." else fitting  # With points, the day comes first.
        else:
            marks = CHOICES["decimal"] if "." in cell or "," in cell else ()
            fitting = [mark for mark in marks if number_in(cell, mark) is not None]
        if len(fitting) == 1 or fitting == [".", ","]:
            clues[EITHER if fitting[1:] else fitting[0]] += 1
    return clues


def styles_of(
    columns: dict[str, list[str]], base: CellFormat, separator: str, dates: str | None
) -> dict[str, CellFormat]:
    """A column goes by its own clues, and without any by those of the others, if they agree."""
    clues = {name: clues_in(cells) for name, cells in columns.items()}
    shared = sum(clues.values(), Counter[str]())
    rivals = [*CHOICES.values(), *(pair[::-1] for pair in CHOICES.values())]
    agreed = Counter(
        {one: shared[one] for one, rival in rivals if not shared[rival]} | {EITHER: shared[EITHER]}
    )
    if separator == "," and agreed.pop(",", 0):  # There "1,2" may as well be a list.
        base = replace(base, trusts_points=False)
    undated = {
        name: column
        for name, column in columns.items()
        if column and dates != "none" and "%" not in base.dates
    }
    packed = {name for name, column in undated.items() if all(map(packed_date, column))}
    serials = _serial_columns(
        {name: column for name, column in undated.items() if name not in packed}, dates == SERIAL
    )

    def style_of(name: str, cells: list[str]) -> CellFormat:
        if name in packed:
            return replace(base, dates=PACKED_DATE)
        style = _before_clues(base, cells, separator).settled(clues[name]).settled(agreed)
        if name not in serials:
            return style
        return replace(style, dates=SERIAL) if dates == SERIAL else replace(style, may_be_serials=True)

    return {name: style_of(name, cells) for name, cells in columns.items()}


def _serial_columns(columns: dict[str, list[str]], promised: bool) -> list[str]:
    """Those that look like a spreadsheet's dates. If some are `promised`, a name or the values will do."""

    def mostly(test: Callable[[str], object], names: Iterable[str]) -> list[str]:
        return [name for name in names if 2 * len(list(filter(test, columns[name]))) > len(columns[name])]

    named = list(filter(NAMED_AS_DATES.search, columns))
    if not promised:
        return mostly(_SERIAL.fullmatch, named)
    if found := mostly(is_number, named):
        return found
    if len(found := mostly(_SERIAL.fullmatch, columns)) != 1:
        cause = f"{listing(found)} could each be meant" if found else "no column has numbers such as 45292"
        raise InputError(f"The dates are said to be Excel's, but {cause}. Put 'date' in the column's name.")
    return found


def _before_clues(base: CellFormat, cells: list[str], separator: str) -> CellFormat:
    style, form = base, PACKED_DATE if base.dates == "ymd" else base.dates
    if "%" in form:
        suits = 2 * sum(date_by_format(cell, form) is not None for cell in cells) > len(cells)
        style = replace(style, dates=form if suits else base.dates * (base.dates == "ymd"))
    # No format writes both 950 and 1.050, unless the point is for thousands.
    if (
        separator == "\t"
        and any(map(str.isdigit, cells))
        and any(re.search(r"\.\d\d0$", cell) for cell in cells)
    ):
        style = replace(style, trusts_points=False)
    # In 24-01-15, 24-01-16, what changes least is likely the year.
    if short := [match.groups() for match in map(_SHORT_DATE.match, cells) if match]:
        firsts, lasts = (len(set(part)) for part in zip(*short, strict=True))
        style = replace(style, years_last=firsts >= lasts)
    return style
