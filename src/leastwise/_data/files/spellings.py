"""The ways that people write a number, a price, a date, a duration, or that there is no value."""

import datetime
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache, lru_cache

MISSING_MARKS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", "-", "--", "–", "—"}
    | {"#div/0!", "#num!", "#value!", "-nan", "+nan", r"\n"}
)
# Those that are missing among labels too. Case counts here: Na is sodium, and Nan and Null are names.
TEXT_MARKS = frozenset(
    {
        "NA",
        "na",
        "N/A",
        "N/a",
        "n/a",
        "n.a.",
        "N.A.",
        "<NA>",
        "NaN",
        "nan",
        "NAN",
        "NaT",
        "null",
        "NULL",
        r"\N",
    }
    | {"#N/A", "#n/a", "#DIV/0!", "#NUM!", "#VALUE!"}
)
TRUTHS = {"true": 1, "false": 0}

_MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {name[:length]: k for k, name in enumerate(_MONTHS, start=1) for length in (3, 4, 9)}
_MONTH = "|".join(name[:3] for name in _MONTHS)
_SIGNS = r"[A-Z]{0,3}\$(?:US)?|[¢-¥฿元円\u20a0-\u20c0]"
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KRW|MXN|MYR|NGN|NOK|NZD|PLN"
)
_CODES += "|K[Ss]h|BDT|BGN|EGP|GHS|KES|KWD|KZT|LKR|NPR|PKR|QAR|SAR|TZS|UGX"
_CODES += r"|RMB|RON|RUB|SEK|SGD|THB|TWD|UAH|USD|VND|ZAR|[kK]r\.?|Kč|zł|Ft|Rs\.?|Rp|S?Fr\.|lei"
_CENTS = r"\s?[-(]?\d[\d.,' ]*[.,]\d\d\)?$"
# CAD1 and 'RM 101' are labels, so letters need a space or two digits after them, and some need cents.
_BEFORE = rf"{_SIGNS}|(?:{_CODES})(?=\s|[1-9][\d.,])|(?:{_CODES}|RM?|PHP|TRY)(?={_CENTS})"
_MONEY = re.compile(rf"([-+(]?)\s*({_BEFORE})\s*(.+)|(.*?[-\d)])\s*({_SIGNS}|{_CODES})(\)?)")
_DURATION = re.compile(
    r"(?:(-?\d{1,4}) days?,? \+?)?(-?)(\d{1,6}):([0-5]\d):([0-5]\d)(?:[.,](\d+))?", re.ASCII
)
# Such as 25-34, 75+, <18, (0,10], 1st, '1. White' and '2 - Fair'.
_NUMBERED_LABEL = re.compile(
    r"""[<>≤≥]=?\s?\d.* | [\d.,]+\s?\+[^\d/]* | [(\[][^,]+,[^,]+[)\]] | \d+(st|nd|rd|th)(\W\D*)?
    | \d{1,3}([.):]|\s?[-=])\s*[^\d\s].* | [$€£]?\d[\d.,]*[^\d+]{0,3}\s?(-|–|to)\s?[$€£]?\d[\d.,]*[^\d:]*""",
    re.VERBOSE | re.IGNORECASE,
)
NUMERAL = rf"[^\w\n]*\d|[^\n]{{0,20}}\b({_MONTH})[a-z]*[^\w\n]+\d"
NUMERAL += rf"|[^\w\n]*(?-i:{_BEFORE})[^\w\n]*\d|[^\W\d]{{1,4}}\.?(?= ){_CENTS}"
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
    """C's libraries may add to NaN, as in -nan(ind)."""
    return (cell := cell.casefold()) in MISSING_MARKS or not cell.strip("*") or "nan(" in cell[:5]


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number or a date, however mistyped: '1.5x', '$3', '2 kg', 'May 4'."""
    return _NUMERAL.match(cell) is not None


def is_numbered_label(cell: str) -> bool:
    """Whether a numeral is a range, a rank or a numbered answer, and so no mistyped number or date."""
    other = rf"(?i)\W({_MONTH})\b|^\d\.\d{{3,}}-\d\d?$"  # A date, or Fortran's exponent without its E.
    return _NUMBERED_LABEL.fullmatch(cell) is not None and not re.search(other, cell)


def is_number(cell: str) -> bool:
    return number_in(cell, ".") is not None or number_in(cell, ",") is not None


@lru_cache(maxsize=2**13)  # Each step of finding the layout asks about the same cells.
def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a duration, by any convention. (1) and (2) number the columns."""
    if is_number(cell):
        return not (cell[0] == "(" and cell[1:-1].isdigit() and len(cell) < 5)
    return is_date(cell) or duration_in(cell) is not None


def is_date(cell: str) -> bool:
    return any(date_in(cell, order) for order in ("dmy", "mdy"))


def without_currency(cell: str) -> tuple[str, str]:
    """Its amount, less any star for a footnote, and its currency if it has one."""
    cell = cell.rstrip("*†‡ ")
    if len(cell) > _LONGEST or not (match := _MONEY.fullmatch(cell)):
        return cell, ""
    before, currency, after = match.groups()[:3] if match[2] else match.groups()[3:]
    # Accountants write a dash for 0, and for no cents as in 12.-
    return re.sub(
        r"^[-–]$|(?<=\d)[.,][-–]$", lambda dash: "0" * (len(dash[0]) == 1), before + after
    ), currency


def duration_in(cell: str) -> datetime.timedelta | None:
    """Such as 24:14:00, and '1 days 00:14:00' as pandas writes it."""
    if not (match := _DURATION.fullmatch(cell)):
        return None
    days, sign, hours, minutes, seconds, fraction = match.groups()
    clock = datetime.timedelta(
        hours=int(hours), minutes=int(minutes), seconds=float(f"{seconds}.{fraction or 0}")
    )
    return datetime.timedelta(int(days or 0)) + (-clock if sign else clock)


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
    """Also with a currency, with a star for a footnote, or in the brackets that make it negative."""
    if decimal == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell) if "." in cell else int(cell)
    cell = cell if cell.isascii() else cell.translate(_MINUS)
    if (number := _bare_number(cell, decimal)) is not None:
        return number
    amount = without_currency(cell)[0]
    amount = f"-{amount[1:-1].strip()}" if amount.startswith("(") and amount.endswith(")") else amount
    return None if amount == cell else _bare_number(amount, decimal)


def _bare_number(cell: str, decimal: str) -> float | None:
    """It is rewritten as plain text and rounded once, so 12% is the float nearest to 0.12."""
    if len(cell) > _LONGEST or not (match := _number_pattern(decimal).fullmatch(cell)):
        return float(cell) if re.fullmatch("(?ai)[-+]?inf(inity)?", cell) else None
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


def marks_among_codes(labels: Collection[str]) -> frozenset[str]:
    """NA, if the other labels are codes such as EU and US, among which it is Namibia or North America."""
    others = [label for label in labels if label not in TEXT_MARKS]
    for mark, in_case in (("NA", str.isupper), ("na", str.islower)):
        pairs = sum(len(label) == 2 and label.isalpha() for label in others)
        regions = {"EMEA", "APAC", "LATAM"}.intersection(map(str.upper, others))
        if (2 * pairs > len(others) or regions) and all(in_case(label) and label[1:] for label in others):
            return frozenset({mark})
    return frozenset()
