"""The ways that people write a number, a date, or that there is no value."""

import datetime
import re
from contextlib import suppress
from functools import cache, lru_cache

MISSING_MARKS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", "-", "--", "–", "—"}
    | {"#div/0!", "#num!", "#value!"}
)
TRUTHS = {"true": 1, "false": 0}

_MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {name[:length]: k for k, name in enumerate(_MONTHS, start=1) for length in (3, 4, 9)}
_MONTH = "|".join(name[:3] for name in _MONTHS)
NUMERAL = rf"[^\w\n]*\d|[^\n]{{0,20}}\b({_MONTH})[a-z]*[^\w\n]+\d"
_NUMERAL = re.compile(NUMERAL, re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,99})?")  # Most are, and need no closer look.
_MINUS = str.maketrans("−–", "--")
_LONGEST = 400  # Characters of a number or a date.
_LAST_SHORT_YEAR = 49  # As in Excel, 49 is 2049 and 50 is 1950.

_DATE = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?
    (\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? ([-/.]\s?|\s)
    (?:(\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? (?:[-/]|[.,]?\s|[.,]))?
    (\d{1,4})
    (?:(?:t|,?\s+) (\d{1,2}):(\d\d) (?::(\d\d)(?:[.,](\d+))?)?
        \s?([ap]m)? \s?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?
    """,
    re.VERBOSE | re.ASCII,
)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_MARKS or not cell.strip("*")


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number or a date, however mistyped: '1.5x', '$3', '2 kg', 'May 4'."""
    return _NUMERAL.match(cell) is not None


def is_number(cell: str) -> bool:
    return number_in(cell, ".") is not None or number_in(cell, ",") is not None


@lru_cache(maxsize=2**13)  # Each step of finding the layout asks about the same cells.
def is_value(cell: str) -> bool:
    """Whether it is a number or a date, by any convention."""
    return is_number(cell) or any(date_in(cell, order) for order in ("dmy", "mdy"))


@cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    mark, other = re.escape(decimal), "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other} '’\xa0\u202f\u2009])(?:\d{{2}}(?P=group))*\d{{3}}"
    return re.compile(
        rf"""(?P<sign>[+-]?) (?={mark}?\d) (?P<whole>\d*|{grouped}(?:(?P=group)\d{{3}})*)
        (?P<part>{mark}\d*(?<!,))?
        (?:(?:[ed]|\s?[*×x]\s?10(?:\*\*|\^)) (?P<power>[+-]?\d+))? (?P<percent>[ \xa0\u202f]?%)?""",
        re.VERBOSE | re.IGNORECASE | re.ASCII,
    )


def number_in(cell: str, decimal: str) -> float | None:
    """It is rewritten as plain text and rounded once, so 12% is the float nearest to 0.12."""
    if decimal == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell) if "." in cell else int(cell)
    cell = cell if cell.isascii() else cell.translate(_MINUS)
    if len(cell) > _LONGEST or not (match := _number_pattern(decimal).fullmatch(cell)):
        return float(cell) if cell.casefold().removeprefix("-") in ("inf", "infinity") else None
    sign, whole, group, part, power, percent = match.groups()
    whole = whole.replace(group, "") if group else whole
    if not (part or power or percent) and len(whole) < 40:
        return int(sign + whole)
    return float(f"{sign}{whole}.{(part or '')[1:]}e{int(power or 0) - 2 * bool(percent)}")


def date_in(cell: str, order: str) -> datetime.datetime | None:
    """The `order` of day, month and year decides only where the spelling does not. It may be a format."""
    with suppress(ValueError, KeyError):
        if "%" in order:
            return date_by_format(cell, order)
        if not (match := len(cell) < _LONGEST and _DATE.fullmatch(cell.lower())):
            return None if cell.isdigit() else datetime.datetime.fromisoformat(cell)
        first, mark, middle, last, hour, minute, second, fraction, half, zone = match.groups()
        year, month, day = _parts(first, mark, middle, last, order)
        if half and not 1 <= int(hour) <= 12:
            return None
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
        offset = "Z" if zone in ("z", "utc", "gmt") else zone or ""
        time = f"{hours:02}:{minute or '00'}:{second or '00'}.{fraction or 0}"
        return datetime.datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{time}{offset}")
    return None


def date_by_format(cell: str, form: str) -> datetime.datetime | None:
    """`strptime` alone would take 101325 for %Y%m%d."""
    with suppress(ValueError, re.error):
        date = datetime.datetime.strptime(cell, form)
        return None if cell.isdigit() and date.strftime(form) != cell else date
    return None


def _parts(first: str, mark: str, middle: str | None, last: str, order: str) -> tuple[int, int, int]:
    """The year, the month and the day."""
    if middle is None:  # A month alone. 'Jan 24' could as well be a day, and 2024.1 is a number.
        year, month, day = (first, last, "1") if len(first) == 4 and first.isdigit() else (last, first, "1")
        if len(year) != 4 or (month.isdigit() and (mark not in "-/" or len(month) != 2)):
            raise ValueError
    elif first.isalpha() or middle.isalpha():
        order = "mdy" if first.isalpha() else "ymd" if len(first) == 4 or order == "ymd" else "dmy"
    elif mark.isspace():
        raise ValueError
    elif len(first) == 4:
        order = "ymd"
    elif order not in ("dmy", "mdy") and (len(last) == 4 or order != "ymd"):
        raise ValueError
    if middle is not None:
        year, month, day = ((first, middle, last)[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        raise ValueError
    century = 0 if len(year) == 4 else 2000 if int(year) <= _LAST_SHORT_YEAR else 1900
    return century + int(year), int(month) if month.isdigit() else _MONTH_NUMBERS[month], int(day)
