"""One column of the user's data, from NumPy or Arrow, and its reading as numbers or as categories."""

from __future__ import annotations

import datetime
import numbers
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from typing import Any

import numpy as np

from .._errors import InputError
from .._kernels.double_double import DD, LARGEST_EXACT_INTEGER, Numbers, exact_numbers, rounded
from .._kernels.float64 import Array

Index = slice | Array

MOST_LEVELS = 500_000  # Of a category that has coefficients. One that is absorbed has no limit.
EXCEL_SERIAL_OF_1970 = 25569
PACKED_DATE = "%Y%m%d"


class Kind(StrEnum):
    NUMBER = "numbers"
    DATE = "dates"
    ZONED_DATE = "dates with a time zone"
    DURATION = "durations"
    CATEGORY = "categories"

    @property
    def is_date(self) -> bool:
        return self in DATE_KINDS


DATE_KINDS = frozenset({Kind.DATE, Kind.ZONED_DATE})

UNITS = {
    Kind.DATE: "days since 1970-01-01",
    Kind.ZONED_DATE: "days since 1970-01-01 UTC",
    Kind.DURATION: "days",
}


@dataclass(frozen=True)
class Column:
    kind: Kind
    stored: Array  # Or something that gives an array when it is indexed.
    levels: tuple[Any, ...] = ()
    masked: Array | None = None  # Missing values that `values` cannot mark with NaN or NaT.
    ambiguity: str = ""  # Why it may be misread, if it may.
    spellings: frozenset[str] = frozenset()  # The text of numbers that label rows, in which 01 is not 1.
    clues: Counter[str] | None = None  # To a convention, if knowing that is all it takes to end the doubt.
    declared: bool = False  # Whether its type says categories, so that its text is never read as dates.
    order: tuple[Any, ...] = ()  # Of the levels, if its type declares one that is not the sorted one.

    @property
    def values(self) -> Array:
        """For categories, positions in `levels`."""
        return self.stored[:]

    @property
    def exact(self) -> bool:
        """Whether the values are counts, which no rounding has touched."""
        return self.stored.dtype.kind != "f"

    def take(self, index: Index) -> Column:
        masked = None if self.masked is None else self.masked[index]
        return Column(self.kind, self.stored[index], self.levels, masked, self.ambiguity, order=self.order)

    def refuse_if_ambiguous(self) -> None:
        if self.ambiguity:
            raise InputError(self.ambiguity)

    def missing(self) -> Array:
        values = self.values
        unequal = values != values
        return unequal if self.masked is None else unequal | self.masked

    def numbers(self) -> Numbers:
        """The values with none of their digits lost, and NaN where missing. Dates count days."""
        values = _days(self.values) if self.kind in UNITS else exact_numbers(self.values)
        return (
            values + np.where(self.masked, np.nan, 0)
            if self.masked is not None and self.masked.any()
            else values
        )

    def categories(self) -> tuple[Array, tuple[Any, ...]]:
        """A code for each row, and the level of each code."""
        if self.kind is Kind.CATEGORY:
            return self.values, self.levels
        levels, codes = distinct(self.values)
        if self.kind.is_date:
            return codes, tuple(np.datetime_as_string(levels, "auto").tolist())
        return codes, tuple((rounded(_days(levels)) if self.kind in UNITS else levels).tolist())


def distinct(values: Array) -> tuple[Array, Array]:
    """Sorted, and the place of each value among them. Whole numbers close together need no sorting."""
    if (
        values.dtype.kind == "i"
        and len(values)
        and int(values.max()) - int(low := values.min()) < len(values)
    ):
        offsets = np.subtract(values, low, dtype=np.int64)
        present = np.bincount(offsets) > 0
        return np.flatnonzero(present) + low, offsets if present.all() else (present.cumsum() - 1)[offsets]
    return np.unique(values, return_inverse=True)


def _days(values: Array) -> Numbers:
    ticks = exact_numbers(values.astype(np.int64)) + np.where(np.isnat(values), np.nan, 0)
    return ticks if (per_day := ticks_per_day(values)) == 1 else DD.of(ticks) / per_day


def ticks_per_day(values: Array) -> float:
    return float(np.timedelta64(1, "D") / np.ones((), values.dtype.str.replace("M8", "m8")))


def dates_of(days: Array) -> Array:
    """To the microsecond. What is not finite is NaT."""
    return np.where(abs(days) < 1e8, np.round(days * 86_400e6), np.nan).astype("datetime64[us]")


def column_of(values: Array, name: str) -> Column:
    """Classify a 1-D array. `name` is for messages."""
    if isinstance(values, np.ma.MaskedArray):
        masked = np.ma.getmaskarray(values)
        if values.dtype.kind in "biufMm":
            return replace(column_of(values.data, name), masked=masked if masked.any() else None)
        values = np.where(masked, np.array(None), values.data)
    match values.dtype.kind:
        case "b" | "i" | "u" | "f":
            return Column(Kind.NUMBER, values)
        case "M" | "m":
            unit = np.datetime_data(values.dtype)[0]
            if unit in ("Y", "M") and values.dtype.kind == "m":
                raise InputError(f"{name!r} counts months or years, which vary in length. Pass days.")
            if unit in ("ps", "fs", "as"):
                raise InputError(f"{name!r} is in units finer than a nanosecond. Pass it as numbers.")
            # Coarser units than a day become days, which keeps the later division exact.
            values = (
                values.astype(f"{values.dtype.kind}8[D]") if unit in ("Y", "M", "W", "generic") else values
            )
            return Column(Kind.DATE if values.dtype.kind == "M" else Kind.DURATION, values)
        case "O" | "U" | "T":
            return _column_of_objects(values.astype(object, copy=False), name)
        case "S":
            return column_of(np.char.decode(values, errors="backslashreplace"), name)
        case "c":
            raise InputError(f"{name!r} holds complex numbers. Fit the real and imaginary parts separately.")
    raise InputError(f"{name!r} has type {values.dtype}; expected numbers, dates or text.")


def level_order(level: Any) -> tuple[bool, Any]:
    """The key that sorts levels, numbers first. Saved models depend on it."""
    return isinstance(level, str), level


def declared_order(levels: Sequence[Any]) -> tuple[Any, ...]:
    """Nothing if they are sorted, as they are when a frame has found them itself."""
    return () if list(levels) == sorted(levels, key=level_order) else tuple(levels)


def joined_orders(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> tuple[Any, ...]:
    return ours if ours == theirs else tuple(dict.fromkeys(ours + theirs))


def in_order(levels: Collection[Any], order: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of the declared order first, and any others sorted."""
    places = {level: place for place, level in enumerate(order)}
    return tuple(sorted(levels, key=lambda level: (places.get(level, len(places)), level_order(level))))


def check_level_count(name: str, count: int) -> None:
    if count > MOST_LEVELS:
        raise InputError(
            f"{name!r} has over {MOST_LEVELS:,} categories. "
            f"Absorb it, as in 'y ~ x | g', or if it only labels the rows, leave it out, as in '. - id'."
        )


def is_single_value(value: object) -> bool:
    return _kind_of(value) is not None


def _kind_of(value: object) -> Kind | None:
    if isinstance(value, str):
        return Kind.CATEGORY
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return Kind.DURATION
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return Kind.NUMBER
    if isinstance(value, datetime.date | np.datetime64):
        return Kind.ZONED_DATE if getattr(value, "tzinfo", None) else Kind.DATE
    return None


def factorised(values: Array, name: str) -> tuple[Array, Array, Array | None]:
    """A code for each row, the distinct values, and which rows are missing if any is."""
    import pandas as pd

    try:
        codes, levels = pd.factorize(values)
    except TypeError:
        raise InputError(f"{name!r} must hold one value per row, and rows of equal length.") from None
    return codes, levels, codes < 0 if codes.min(initial=0) < 0 else None


def _column_of_objects(values: Array, name: str) -> Column:
    import pandas as pd

    codes, levels, masked = factorised(values, name)
    kinds = [_kind_of(level) for level in levels]
    for code, kind in enumerate(kinds):
        if kind is None or kind != kinds[0]:
            expected = f"among {kinds[0]}" if code else "which is no real number, date or text"
            expected += ". Use .to_timestamp()" if isinstance(levels[code], pd.Period) else ""
            raise InputError(f"{name!r} has {levels[code]!r} in row {np.argmax(codes == code)}, {expected}.")
    match kinds[0] if kinds else None:
        case None:
            return Column(Kind.NUMBER, np.full(len(values), np.nan))
        case Kind.CATEGORY:
            return Column(Kind.CATEGORY, codes, tuple(map(str, levels)), masked)
        case Kind.NUMBER:
            different = _numbers_array(
                [level.item() if isinstance(level, np.generic) else level for level in levels]
            )
        case Kind.DURATION:
            different = pd.to_timedelta(levels).to_numpy()
        case _:
            # Nanoseconds reach only from 1677 to 2262, so they are for the values that have some.
            fine = any(
                getattr(one, "nanosecond", 0) or getattr(one, "dtype", "") == "M8[ns]" for one in levels
            )
            instants = pd.DatetimeIndex(levels, dtype=f"datetime64[{'ns' if fine else 'us'}, UTC]")
            different = instants.tz_localize(None).to_numpy()
    assert kinds[0] is not None
    return Column(kinds[0], different[codes], masked=masked)


def _numbers_array(values: list[Any]) -> Array:
    """Of Python's numbers, if no NumPy type would hold their integers whole."""
    array = np.array(values)
    if array.dtype.kind in "biu":
        return array
    if not all(abs(value) < 1e308 for value in values):
        return np.array([value if abs(value) < 1e308 else np.inf for value in values], dtype=np.float64)
    large = any(isinstance(value, int) and abs(value) >= LARGEST_EXACT_INTEGER for value in values)
    return np.array(values, dtype=object if large else np.float64)


def days_to(date: datetime.datetime) -> float:
    """Since 1970, in UTC if it has a time zone."""
    return (date - datetime.datetime(1970, 1, 1, tzinfo=date.tzinfo and datetime.UTC)) / datetime.timedelta(1)


def iso_date(text: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None


def packed_date(text: str) -> datetime.datetime | None:
    """Such as 19580329. Few other numbers look like one."""
    return iso_date(text) if len(text) == 8 and text.isdecimal() and "1800" <= text < "2200" else None


def parsed_dates(column: Column, name: str) -> Column:
    """As dates, if its text or whole numbers are all dates in ISO 8601 form. Otherwise as it is."""
    if column.kind is not Kind.CATEGORY and not (column.kind is Kind.NUMBER and column.exact):
        return column
    (codes, levels), read = column.categories(), iso_date if column.kind is Kind.CATEGORY else packed_date
    dates, missing = np.array([read(str(level)) for level in levels], dtype=object), column.missing()
    if not (len(dates) and all(dates[codes[~missing]])):
        return column
    return column_of(np.where(missing, np.array(None), dates[codes]), name)


def arrow_column(array: Any, name: str, ordered: bool = False) -> Column:
    """The usual kinds go straight, since the general way imports pandas and makes an object of each text.

    A dictionary declares the order of its levels if its type says so, or if it is `ordered`.
    """
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) and array.num_chunks != 1 else array
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(kind := array.type):
        entries = arrow_column(array.dictionary, name)
        return _categories(arrow_column(array.indices, name), entries, ordered or kind.ordered)
    if pa.types.is_null(kind):
        return Column(Kind.NUMBER, np.full(len(array), np.nan))
    if pa.types.is_nested(kind):
        raise InputError(f"{name!r} must hold one value per row, not {kind}.")
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        encoded = array.dictionary_encode()
        codes = arrow_column(encoded.indices, name)
        values = codes.values if codes.masked is None else np.where(codes.masked, -1, codes.values)
        return Column(Kind.CATEGORY, values, tuple(encoded.dictionary.to_pylist()), codes.masked)
    if pa.types.is_decimal(kind) and kind.scale > 0:
        array, kind = array.cast(pa.string()).cast(pa.float64()), pa.float64()  # Correctly rounded.
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        (valid, data), window = array.buffers(), slice(array.offset, array.offset + len(array))
        values = np.frombuffer(data or b"", f"{letter}{kind.byte_width}", window.stop)[window]
        if not array.null_count:
            return Column(Kind.NUMBER, values)
        masked = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[window] == 0
        return Column(Kind.NUMBER, values, masked=masked)
    values = array.to_numpy(zero_copy_only=False)
    return Column(Kind.ZONED_DATE, values) if getattr(kind, "tz", None) else column_of(values, name)


def _categories(indices: Column, entries: Column, ordered: bool) -> Column:
    """Each row is an index among the entries, which may repeat or be missing."""
    codes, levels = entries.categories()
    by_index = np.append(np.where(entries.missing(), -1, codes), -1).astype(np.int32)
    values = by_index[np.where(indices.missing(), len(codes), indices.values.astype(np.int64))]
    order = declared_order([levels[code] for code in dict.fromkeys(by_index.tolist()) if code >= 0] * ordered)
    return Column(
        Kind.CATEGORY,
        values,
        levels,
        values < 0 if values.min(initial=0) < 0 else None,
        declared=True,
        order=order,
    )
