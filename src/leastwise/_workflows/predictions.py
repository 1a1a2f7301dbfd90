"""New rows beside their predictions, a piece at a time, so that memory stays flat."""

from collections.abc import Iterator

import numpy as np

from .._design.products import distinct_names
from .._errors import InputError
from .._inference.intervals import Band, check_kind, interval
from .._model.estimates import Estimates
from .._model.matching import conformed
from .._model.new_rows import new_rows
from .._model.opening import opened_for, uses_of
from .._model.unseen import unseen
from .._numerics.double_double import rounded
from .._sources.column import Column, Kind
from .._sources.rows import Rows
from .._sources.source import blocks
from .._sources.store import Store
from .._sources.table import Table

OUTSIDE = "outside_range"
OBSERVED = "_observed"  # Ends the name of a kept column that is also predicted.


def predictions(
    fit: Estimates, data: Store | Table, kept: list[str], kind: str | None, level: float
) -> Iterator[Table]:
    """The `kept` columns, the inputs, each target with any interval, and whether some input is out of range.

    A row that lacks an input, or has a level that the fit never saw, gets no prediction.
    """
    if kind:
        check_kind(fit, kind)
    band, design = Band.of(fit, level) if kind else None, fit.curve.design
    if isinstance(data, Store):
        uses = uses_of(design)
        data.seek(design.inputs * design.labelled)
        kept = [name for name in kept if name not in fit.inputs]
        names = [*kept, *fit.inputs, *filter(data.blank().has, fit._weight_columns)]
        text = [*uses.text, *(name for name in kept if name not in fit.targets)]
        uses = uses._replace(text=text, verbatim=[*uses.verbatim, *kept])
        data = opened_for(design, data, names if design.labelled else None, uses)
    rows = new_rows(fit, data, None, None)._replace(y=data.only(kept))
    ends = ("", "_lower", "_upper") if kind else ("",)
    results = [target + end for target in fit.targets for end in ends]
    copied = [name + OBSERVED * (name in fit.targets) for name in kept]
    names = list(distinct_names([*copied, *fit.inputs, *results, OUTSIDE]))
    if not rows.x.rows:
        raise InputError("There are no rows to predict.")
    for piece in _pieces(rows if kind == "prediction" else rows._replace(weights=None)):
        carried, piece = piece.y, piece._replace(x=conformed(design, piece.x), y=piece.x.only(()))
        x, (complete,) = piece.x, (~(piece.incomplete() | unseen(design, piece.x))).nonzero()
        values = np.full((x.rows, len(ends), len(fit.targets)), np.nan)
        some = piece if len(complete) == x.rows else piece.take(complete)
        if len(complete):
            values[complete] = (
                interval(band, kind, some) if band and kind else fit.curve.predict(some.x)[:, None]
            )
        outside = np.zeros(x.rows, dtype=bool)
        for name, (low, high) in fit.ranges.items():
            own = rounded(x[name].numbers())
            outside |= (own < low) | (own > high)
        numbers = (Column(Kind.NUMBER, own) for own in [*values.T.reshape(values[0].size, -1), outside])
        given = [table[name] for table in (carried, x) for name in table.names]
        yield Table.of(dict(zip(names, [*given, *numbers], strict=True)), x.rows)


def _pieces(rows: Rows) -> Iterator[Rows]:
    """None is empty."""
    x, kept, weights, _ = rows
    if not x.parts:
        yield from map(rows.take, blocks(x.rows, x.width, 8 * x.width))
        return
    names = tuple(dict.fromkeys(x.names + kept.names + (weights.names if weights else ())))
    for table in (table for reader in x.parts.readers for table in reader(names) if table.rows):
        yield Rows(table.only(x.names), table.only(kept.names), weights and table.only(weights.names))
