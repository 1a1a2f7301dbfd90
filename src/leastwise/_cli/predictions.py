"""New rows beside their predictions, a piece at a time, and the rows that --at spells out."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from .._api.fit_groups import GroupFits, table_of
from .._api.group_rows import keyed_rows, opened_with_keys
from .._data.column import Column, Kind
from .._data.dataset import Rows, blocks
from .._data.files.cells import typed
from .._data.files.style import CellFormat
from .._data.gaps import places_by
from .._data.store import Store
from .._data.table import Table
from .._design.products import distinct_names
from .._errors import InputError, listing
from .._inference.intervals import Band, check_kind, interval
from .._inference.joint import in_target_order
from .._inference.matching import conformed, opened_for, type_hints
from .._inference.model import FittedModel
from .._inference.new_rows import new_rows
from .._inference.original import in_original_units, original_names
from .._inference.predictor import unseen
from .._kernels.double_double import rounded
from .._kernels.float64 import Array

OUTSIDE = "outside_range"
OBSERVED = "_observed"  # Ends the name of a kept column that is also predicted.


def predictions(
    fit: FittedModel, data: Store | Table, kept: list[str], kind: str | None, level: float, original: bool
) -> Iterator[Table]:
    """The `kept` columns, the inputs, each target with any interval, and whether some input is out of range.

    A row that lacks an input, or has a level that the fit never saw, gets no prediction.
    """
    if kind:
        check_kind(fit, kind)
    design, parts = fit.design, fit.parts if kind else [fit]
    bands = [Band.of(part, level) if kind else None for part in parts]
    targets = original_names(fit.response) if original else fit.targets
    if isinstance(data, Store):
        hints = type_hints(design)
        data.seek(design.inputs * design.labelled)
        kept = [name for name in kept if name not in fit.inputs]
        names = [*kept, *fit.inputs, *filter(data.blank().has, fit.weight_columns)]
        text = [*hints.text, *(name for name in kept if name not in targets)]
        hints = hints._replace(text=text, verbatim=[*hints.verbatim, *kept])
        data = opened_for(design, data, names if design.labelled else None, hints)
    each = [new_rows(part, data, None, None)._replace(y=data.only(kept)) for part in parts]
    ends = ("", "_lower", "_upper") if kind else ("",)
    results = [target + end for target in targets for end in ends]
    copied = [name + OBSERVED * (name in targets) for name in kept]
    names = list(distinct_names([*copied, *fit.inputs, *results, OUTSIDE]))
    if not each[0].x.rows:
        raise InputError("There are no rows to predict.")
    each = each if kind == "prediction" else [rows._replace(weights=None) for rows in each]
    for pieces in zip(*map(_pieces, each), strict=True):
        carried, x = pieces[0].y, conformed(design, pieces[0].x)
        values = in_target_order(
            [
                (part.response, _values(part, band, kind, Rows(x, x.only(()), piece.weights), original))
                for part, band, piece in zip(parts, bands, pieces, strict=True)
            ]
        )
        outside = _is_outside(fit.ranges, x)
        numbers = (Column(Kind.NUMBER, column) for column in [*values.T.reshape(values[0].size, -1), outside])
        given = [table[name] for table in (carried, x) for name in table.names]
        yield Table.of(dict(zip(names, [*given, *numbers], strict=True)), x.rows)


def group_predictions(fits: GroupFits, data: Store, kept: list[str], original: bool) -> Table:
    """Likewise, with the keys, each row by its own group's fit. The rows are read into memory."""
    table = table_of(fits)
    given = list(dict.fromkeys([*kept, *table.by.names, *table.design.inputs]))
    rows = opened_with_keys(table, data, given, table.by.names)
    if not rows.rows:
        raise InputError("There are no rows to predict.")
    values = fits.predict(rows, missing="nan", original=original).reshape(rows.rows, -1)
    targets = original_names(table.response) if original else table.targets
    names = distinct_names([*(name + OBSERVED * (name in targets) for name in given), *targets, OUTSIDE])
    keyed, outside = keyed_rows(table, rows, None, None, False), np.zeros(rows.rows, dtype=bool)
    for own in places_by(keyed.codes.tolist()):
        if (code := keyed.codes[own[0]]) >= 0:
            outside[own] = _is_outside(
                table.ranges(keyed.labels[code]), conformed(table.design, keyed.x.take(own))
            )
    columns = [
        *map(rows.__getitem__, given),
        *(Column(Kind.NUMBER, one) for one in [*values.T.copy(), outside]),
    ]
    return Table.of(dict(zip(names, columns, strict=True)), rows.rows)


def _is_outside(ranges: dict[str, tuple[float, float]], x: Table) -> Array:
    outside = np.zeros(x.rows, dtype=bool)
    for name, (low, high) in ranges.items():
        column = rounded(x[name].numbers())
        outside |= (column < low) | (column > high)
    return outside


def _values(fit: FittedModel, band: Band | None, kind: str | None, rows: Rows, original: bool) -> Array:
    """(rows, 1 or 3, targets): the prediction, and the ends of any interval."""
    (complete,) = (~(rows.incomplete() | unseen(fit.design, rows.x))).nonzero()
    values = np.full((rows.x.rows, 3 if band else 1, len(fit.targets)), np.nan)
    some = rows if len(complete) == rows.x.rows else rows.take(complete)
    if len(complete) and band and kind:
        values[complete] = interval(band, kind, some, original)
    elif len(complete):
        predicted = fit.predictor.predict(some.x)[:, None]
        values[complete] = in_original_units(fit.response, predicted) if original else predicted
    return values


def _pieces(rows: Rows) -> Iterator[Rows]:
    """The rows in pieces that fit in memory, none of which is empty."""
    x, kept, weights, *_ = rows
    if not x.parts:
        yield from map(rows.take, blocks(x.rows, x.width, 8 * x.width))
        return
    names = tuple(dict.fromkeys(x.names + kept.names + (weights.names if weights else ())))
    for table in (table for reader in x.parts.readers for table in reader(names) if table.rows):
        yield Rows(table.only(x.names), table.only(kept.names), weights and table.only(weights.names))


_MOST_STEPS = 100_000


def values_at(fit: FittedModel, settings: list[str]) -> Table:
    """One value stands for every row. A category that has a comma in it is not split."""
    levels, dated = fit.design.categories, fit.design.dates
    known, texts = [*fit.inputs, *fit.weight_columns], {}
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
    if any(len(listed) not in (1, rows) for listed in texts.values()):
        raise InputError("Each --at needs one value, or as many as the others.")

    def column(name: str) -> Column:
        text = Column(Kind.CATEGORY, np.arange(rows) % len(texts[name]), tuple(texts[name]))
        return (
            text if name in type_hints(fit.design).text else typed(text, name, lambda _: "--at", CellFormat())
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
