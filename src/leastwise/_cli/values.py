"""The rows that --at spells out."""

import math
import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from .._errors import InputError, listing
from .._files.cells import typed
from .._files.style import Style
from .._model.opening import uses_of
from .._sources.column import Column, Kind
from .._sources.table import Table
from .._workflows.result import Fit

_MOST_STEPS = 100_000


def values_at(fit: Fit, settings: list[str]) -> Table:
    """One value stands for every row. A category that has a comma in it is not split."""
    levels = fit.curve.design.categories
    dated = [name for name, kind in zip(fit.inputs, fit.curve.design.kinds, strict=True) if kind.is_date]
    known, texts = [*fit.inputs, *fit._weight_columns], {}
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    for setting in (one for text in settings for one in re.split(f",\\s*(?=(?:{names})=)", text)):
        if not (match := re.fullmatch(f"\\s*({names})\\s*=(.*)", setting, re.DOTALL)):
            raise InputError(f"--at takes NAME=VALUE for one of {listing(fit.inputs)}, not {setting!r}.")
        if match[1] in texts:
            raise InputError(f"--at is given twice for {match[1]!r}. List its values with commas.")
        name, known_levels = match[1], levels.get(match[1], ())
        items = [match[2]] if match[2] in known_levels else match[2].split(",")
        texts[name] = [
            one
            for item in items
            for one in ([item] if item in known_levels else _spelled_out(item, name in dated))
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


def _spelled_out(item: str, dated: bool) -> list[str]:
    """FIRST..LAST or FIRST..LAST..STEP, in decimals, so that 0..1..0.1 ends on 1. Dates step in days."""
    if ".." not in item:
        return [item]
    try:
        ends = [part.strip() for part in re.split(r"(?<!\.)\.\.(?!\.)", item)]
        read: Any = datetime.fromisoformat if dated else Decimal
        first, last = map(read, ends[:2])
        (step,) = map(Decimal, ends[2:] or ["1"])
        gap: Any = timedelta(days=float(step)) if dated else step
        count = math.floor((last - first) / gap) + 1
    except (ValueError, TypeError, ArithmeticError):
        example = "2024-01-01..2024-12-31..7, with a step in days" if dated else "0..1..0.1"
        raise InputError(f"A range in --at is written as {example}, unlike {item!r}.") from None
    if not 0 < count <= _MOST_STEPS:
        fault = f"has over {_MOST_STEPS:,} values" if count > 0 else "needs a step that leads to its end"
        raise InputError(f"A range in --at, {item!r}, {fault}.")
    return [f"{first + k * gap:{'' if dated else 'f'}}" for k in range(count)]
