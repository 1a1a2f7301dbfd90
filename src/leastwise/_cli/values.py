"""The rows that --at spells out."""

import math
import re
from datetime import timedelta
from decimal import Decimal

import numpy as np

from .._errors import InputError, listing
from .._files.cells import typed
from .._files.style import Style
from .._model.opening import uses_of
from .._sources.column import Column, Kind, iso_date
from .._sources.table import Table
from .._workflows.result import Fit

_MOST_STEPS = 100_000


def values_at(fit: Fit, settings: list[str]) -> Table:
    """One value stands for every row. A category that has a comma in it is not split."""
    levels = fit.curve.design.categories
    known, texts = [*fit.inputs, *filter(None, [fit._weight_column])], {}
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    for setting in (one for text in settings for one in re.split(f",\\s*(?=(?:{names})=)", text)):
        if not (match := re.fullmatch(f"\\s*({names})\\s*=(.*)", setting, re.DOTALL)):
            raise InputError(f"--at takes NAME=VALUE for one of {listing(fit.inputs)}, not {setting!r}.")
        if match[1] in texts:
            raise InputError(f"--at is given twice for {match[1]!r}. List its values with commas.")
        name, known_levels = match[1], levels.get(match[1], ())
        items = [match[2]] if match[2] in known_levels else match[2].split(",")
        texts[name] = [
            one for item in items for one in ([item] if item in known_levels else _spelled_out(item))
        ]
    rows = max(map(len, texts.values()), default=1)
    if any(len(own) not in (1, rows) for own in texts.values()):
        raise InputError("Each --at needs one value, or as many as the others.")

    def column(name: str) -> Column:
        text = Column(Kind.CATEGORY, np.arange(rows) % len(texts[name]), tuple(texts[name]))
        return (
            text if name in uses_of(fit.curve.design).text else typed(text, name, lambda _: "--at", Style())
        )

    return Table(tuple(texts), rows, column, lambda _: "--at")


def _spelled_out(item: str) -> list[str]:
    """FIRST..LAST or FIRST..LAST..STEP, in decimals, so that 0..1..0.1 ends on 1. Dates step in days."""
    if ".." not in item:
        return [item]
    try:
        first, last, *rest = map(str.strip, item.split(".."))
        (step,) = map(Decimal, rest or ["1"])
        if "-" in first[1:5] and (start := iso_date(first)) and (end := iso_date(last)):
            gap = timedelta(days=float(step))
            count, at = (end - start) // gap + 1, lambda k: (start + k * gap).isoformat()
        else:
            low = Decimal(first)
            count, at = math.floor((Decimal(last) - low) / step) + 1, lambda k: f"{low + k * step:f}"
    except (ValueError, TypeError, ArithmeticError):
        count = 0
    if not 0 < count <= _MOST_STEPS:
        raise InputError(
            f"A range in --at is FIRST..LAST or FIRST..LAST..STEP, in numbers or dates such as 2024-01-31, "
            f"with 1 to {_MOST_STEPS:,} values. {item!r} is not."
        )
    return list(map(at, range(count)))
