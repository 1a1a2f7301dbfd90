"""The public `DataFile`."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ..._errors import InputError, check_count, listing
from ..._public import public

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
DECIMALS = {"point": ".", "comma": ","}
ORDERS = ("dmy", "mdy", "ymd")
SERIAL = "excel"  # Dates as a spreadsheet's day numbers.


@public
@dataclass(frozen=True)
class DataFile:
    """A path, a glob or a list of them, with overrides for what the reader would otherwise work out.

    It can stand wherever a path can. Lines count from 1, as an editor or a spreadsheet shows them.

    Parameters
    ----------
    where : a condition, such as 'country == "US" and date >= "2020-01-01"'
        Only the rows that meet it are used. It is written as in a formula, and may also have `and`, `or`,
        `not` and `in`.
    separator : one character, or "tab", "semicolon", "bar", "comma" or "space"
        "space" is any run of spaces and tabs.
    decimal : "point" or "comma"
        The other one then separates thousands.
    dates : "dmy", "mdy", "ymd", or a format for `strptime` such as "%Y%m%d"
        With "excel", the likes of 45292 are a spreadsheet's dates.
        With "none", these and the likes of 19580329 are numbers.
    na : a value or a list of them
        More marks of a missing value. Numbers match by value, so -999 matches -999.0.
    labels : a text or a list of them
        Labels that would be taken for missing values, such as "NA".
    totals : "drop" or "keep"
        What to do with a row that holds the sums of others. By default it is dropped, or is an error
        where it could be a coincidence.
    header : a line, or False if there is none
    first_line, last_line
        Of the rows.
    encoding : the name of a Python codec
    sheet : a name, or a position from 1
    """

    path: Any
    _: KW_ONLY
    where: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    na: Any = ()
    labels: Any = ()
    totals: str | None = None
    header: int | Literal[False] | None = None
    first_line: int | None = None
    last_line: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        paths = self.path if isinstance(self.path, list | tuple) else [self.path]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(f"DataFile takes a path or a list of them, not {self.path!r:.80}.")
        if self.where is not None and not (isinstance(self.where, str) and self.where.strip()):
            raise InputError(f"where must be a condition in text, such as 'x > 0', not {self.where!r:.80}.")
        vars(self).update(
            path=tuple(paths),
            na=_texts(self.na),
            labels=_texts(self.labels),
            totals=_one_of("choice for totals", self.totals, {"drop": "drop", "keep": "keep"}, False),
            separator=_one_of("separator", self.separator, SEPARATORS | {"pipe": "|", r"\t": "\t"}, True),
            decimal=_one_of("decimal mark", self.decimal, DECIMALS, False),
        )
        if self.dates is not None and "%" not in str(self.dates):
            known = {one: one for one in (*ORDERS, SERIAL, "none")}
            vars(self)["dates"] = _one_of("order of dates", self.dates, known, False)
        lines = {"header": self.header or None, "first_line": self.first_line, "last_line": self.last_line}
        least = 1
        for name, line in lines.items():
            if line is not None:
                check_count(f"The {name.removesuffix('_line')} line", line, least, 2**62)
                least = line + (name == "header")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"There is no text encoding {self.encoding!r}. Try one such as cp1251."
            ) from None


def _texts(given: Any) -> tuple[str, ...]:
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(str(value).strip() for value in values if value is not None)


def _one_of(what: str, given: object, named: dict[str, str], any_sign: bool) -> str | None:
    text = named.get(str(given).lower(), str(given))
    if given is None or text in named.values() or (any_sign and len(text) == 1 and text in "!$%&*/:@\\^_~"):
        return None if given is None else text
    raise InputError(f"The {what} must be one of {listing(list(named)[:5])}, not {given!r}.")


def override(name: str, example: str) -> str:
    """How to pass one, for a message."""
    return f"--{name.replace('_', '-')} {example} (in Python, DataFile has {name}=)"
