"""Dates in bulk: those that a frame holds as text or whole numbers, and Arrow's quick parse of digits."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import add
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._kernels.float64 import Array
from ..column import PACKED_DATE, Column, Kind, arrow_column, column_of, packed_date
from ..table import Table
from .options import SERIAL
from .spellings import MISSING_MARKS, is_date, is_missing
from .style import NAMED_AS_DATES, CellFormat, clues_in

_SAMPLE = 50  # Levels of each piece, which decide whether its text is dates.
_MANY_LEVELS = 2000  # Fewer are read sooner than Arrow is imported.
_LABEL = "dates that could be labels"
_DATES, _OTHERS, _PACKED, _ZONED = "dates", "other values", "packed dates", "zoned dates"

_DateEvidence = Counter[
    tuple[str, str]
]  # By column: those counts, and the clues to the order of day and month.


def with_dates(table: Table, names: Sequence[str], order: str | None = None) -> Table:
    """With those of these columns that spell dates as dates, or the table itself if none does.

    Text must be mostly dates, and then any other cell is an error. Numbers must all be like 20240131.
    `order` is the `dates` of a `DataFile`.
    """
    if table.devices or table.sparse or (table.matrix is not None and not table.labelled):
        return table
    if not (convert := date_conversion(table, names, order)):
        return table
    return replace(convert(table), parts=table.parts and table.parts.through(convert))


def date_conversion(table: Table, names: Sequence[str], order: str | None) -> Callable[[Table], Table] | None:
    """What does that to the table or to any piece of it, if there is something to do."""
    if order == "none" or not (names := [name for name in names if _may_be_dates(table, name)]):
        return None
    if order == SERIAL:
        raise InputError("Only the dates of a text file or a workbook can be Excel's day numbers.")
    names, style = list(map(table.find, names)), CellFormat(dates=order or "")
    evidence = _survey(table, names, style, first_piece=True)
    names = [name for name in names if _are_dates(table[name], name, evidence)]
    if names and table.parts:
        evidence = _survey(table, names, style, first_piece=False)
    styles, kinds = {}, {}
    for name in names:
        if evidence[name, _DATES] and _are_dates(table[name], name, evidence):
            if evidence[name, _LABEL] == evidence[name, _DATES] and not (
                order or NAMED_AS_DATES.search(name)
            ):
                raise InputError(
                    f"{name!r} could hold dates, or labels such as versions or seasons. Convert the column "
                    f"to dates yourself or, if it holds categories, write C(...) around its name."
                )
            clues = Counter({clue: count for (whose, clue), count in evidence.items() if whose == name})
            packed = evidence[name, _PACKED] and not evidence[name, _OTHERS]
            styles[name] = CellFormat(dates=PACKED_DATE) if packed else style.settled(clues)
            kinds[name] = Kind.ZONED_DATE if evidence[name, _ZONED] else Kind.DATE
    return partial(_converted, styles, kinds) if styles else None


def _may_be_dates(table: Table, name: str) -> bool:
    if table.matrix is not None:
        return NAMED_AS_DATES.search(name) is not None
    if (column := table[name]).kind is Kind.CATEGORY:
        return not column.declared
    # pandas turns whole numbers into floats where one is missing.
    whole = column.stored.dtype.kind in "iu" and column.stored.dtype.itemsize >= 4
    return (
        column.kind is Kind.NUMBER and table.labelled and (whole or NAMED_AS_DATES.search(name) is not None)
    )


def _are_dates(column: Column, name: str, evidence: _DateEvidence) -> bool:
    """As far as the evidence goes."""
    others = evidence[name, _OTHERS]
    return not others or (column.kind is Kind.CATEGORY and others < evidence[name, _DATES])


def _survey(table: Table, names: list[str], style: CellFormat, first_piece: bool) -> _DateEvidence:
    def of_pieces(pieces: Iterable[Table]) -> _DateEvidence:
        found: _DateEvidence = Counter()
        for piece in islice(pieces, 1 if first_piece else None):
            for name in names:
                found.update({(name, key): count for key, count in _evidence(piece[name], style).items()})
        return found

    if not table.parts:
        return of_pieces([table])
    readers = table.parts.readers[: 1 if first_piece else None]
    return table.parts.engine.reduce(
        lambda read: of_pieces(read(tuple(names))), [[one] for one in readers], add
    )


def _evidence(column: Column, style: CellFormat) -> dict[str, int]:
    if column.kind is not Kind.CATEGORY:
        if (first := column.take(slice(1))).values.size and not (
            first.missing()[0] or 18e6 < first.values[0] < 22e6
        ):
            return {_OTHERS: 1}
        unread = np.isnat(_unpacked(column.values[~column.missing()]))
        return {_DATES: int((~unread).sum()), _PACKED: 1, _OTHERS: int(unread.sum())}
    cells = [cell.strip() for cell in column.levels[:: len(column.levels) // _SAMPLE + 1]]
    if not re.search(r"\d", "".join(cells := [cell for cell in cells if not is_missing(cell)])):
        return {_OTHERS: len(cells)}
    if all(map(packed_date, cells)):
        return {_DATES: len(cells), _PACKED: 1}
    dates = [cell for cell in cells if is_date(cell) or style.date(cell)]
    found = {_DATES: len(dates), _OTHERS: len(cells) - len(dates), _LABEL: sum(map(_may_be_label, dates))}
    found[_ZONED] = sum(
        getattr(CellFormat(dates=style.dates or "dmy").date(cell), "tzinfo", None) is not None
        for cell in dates[:1]
    )
    return found | (clues_in(column.levels) if dates and not all(map(style.date, dates)) else clues_in(dates))


def _may_be_label(date: str) -> bool:
    """Like the version 3.10.12, the grade 10-10-10 or the season 2009-10."""
    if season := re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", date):
        return int(season[2]) == int(season[1]) + 1
    return re.fullmatch(r"\d\d?[-.]\d\d?[-.]\d\d", date) is not None


def _unpacked(numbers: Array) -> Array:
    """The days that the likes of 20240131 stand for, from 1800 to 2199, or else NaT."""
    whole = np.where((numbers > 18e6) & (numbers < 22e6), numbers, 0).astype(np.int64)
    month = ((whole // 10_000 - 1970) * 12 + whole // 100 % 100 - 1).astype("datetime64[M]")
    days = month.astype("datetime64[D]") + (whole % 100 - 1)
    valid = (whole == numbers) & (whole // 100 % 100 - 1 == month.astype(np.int64) % 12)
    return np.where(valid & (days.astype(month.dtype) == month), days, np.datetime64("NaT", "D"))


def _converted(styles: dict[str, CellFormat], kinds: dict[str, Kind], table: Table) -> Table:
    def load(name: str) -> Column:
        return _as_dates(table, name, styles[name], kinds[name]) if name in styles else table[name]

    return replace(table, load=load, matrix=None, picked=None, _columns={})


def _as_dates(table: Table, name: str, style: CellFormat, kind: Kind) -> Column:
    column = table[name]
    if column.kind is not Kind.CATEGORY or not column.levels:
        return Column(kind, _unpacked(np.where(column.missing(), 0, column.values)))
    cells = [cell.strip() for cell in column.levels]
    if len(cells) > _MANY_LEVELS:
        import pyarrow as pa

        parsed = quick_dates(pa.array(cells, pa.string()), style)
        if parsed is not None and (distinct := arrow_column(parsed, name)).kind is kind:
            return replace(distinct.take(column.values), masked=column.masked)
    found = np.array([style.date(cell) for cell in cells], dtype=object)
    for code, (cell, date) in enumerate(zip(cells, found, strict=True)):
        if not is_missing(cell) and (not date or (date.tzinfo is None) != (kind is Kind.DATE)):
            _refuse(table, name, code, style)
    distinct = column_of(found, name)
    if not distinct.kind.is_date:  # They are all missing.
        return Column(kind, np.full(len(column.values), "NaT", "datetime64[D]"))
    return replace(taken := distinct.take(column.values), masked=taken.missing() | column.missing())


def _refuse(table: Table, name: str, code: int, style: CellFormat) -> None:
    if (rows := (table[name].values == code) & ~table[name].missing()).any():
        cell = table[name].levels[code]
        cause = style.ambiguity(cell).partition(" Pass")[0] or "is no date like the others."
        raise InputError(
            f"{name!r} has {cell!r} in {table.place(int(rows.argmax()))}, which {cause} "
            f"Convert the column to dates yourself, or name a file's order with --dates. "
            f"If it holds categories, write C(...) around its name."
        )


_SPELLINGS = {
    "ymd": (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1-\2-\3"),
    "dmy": (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\2-\1"),
    "mdy": (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\1-\2"),
}
_LONE_DIGIT = r"([- ])(\d)([- :]|$)", r"\10\2\3"


def quick_dates(column: Any, style: CellFormat) -> Any:
    """None unless every cell of Arrow's column is such a date, or is missing."""
    import pyarrow as pa

    if column.type != pa.string() or "%" in style.dates:
        return None
    firsts, orders = column[:9].to_pylist(), [order for order in ("ymd", style.dates) if order in _SPELLINGS]
    order = next((one for one in orders for cell in firsts if re.match(_SPELLINGS[one][0], cell)), None)
    if not order:
        return None
    from pyarrow import compute

    missing = compute.is_in(compute.ascii_lower(column), pa.array(sorted(MISSING_MARKS)))
    column = compute.if_else(missing, None, column)
    # Each rewriting is tried only if those before it did not make ISO 8601.
    for rewriting in (None, _SPELLINGS[order], _LONE_DIGIT, _LONE_DIGIT):
        column = compute.replace_substring_regex(column, *rewriting) if rewriting else column
        for unit, zone in itertools.product(("us", "ns"), (None, "UTC")):
            try:
                column[:9].cast(pa.timestamp(unit, zone))  # A cast goes on to the end before it fails.
                return column.cast(pa.timestamp(unit, zone))
            except pa.ArrowInvalid:
                continue
    return None
