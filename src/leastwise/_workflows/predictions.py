"""New rows beside their predictions, a piece at a time, so that memory stays flat."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._design.products import distinct_names
from .._inference.intervals import Band, check_kind, interval
from .._model.estimates import Estimates
from .._model.matching import conformed
from .._numerics.double_double import rounded
from .._sources.column import Column, Kind
from .._sources.rows import Rows
from .._sources.source import blocks
from .._sources.table import Table
from .new_rows import new_rows

OUTSIDE = "outside_range"


def predictions(fit: Estimates, data: Any, kind: str | None, level: float) -> Iterator[Table]:
    """The inputs, each target with the ends of any interval, and last whether some input is out of range.

    A row that lacks an input gets no prediction.
    """
    if kind:
        check_kind(fit, kind)
    band, (rows, sigma) = Band.of(fit, level) if kind else None, new_rows(fit, data, None, None)
    ends = ("", "_lower", "_upper") if kind else ("",)
    names = distinct_names([*fit.inputs, *(target + end for target in fit.targets for end in ends), OUTSIDE])
    for piece in _pieces(rows if kind == "prediction" else rows._replace(weights=None)):
        piece = piece._replace(x=conformed(fit.curve.design, piece.x))
        x, (complete,) = piece.x, (~piece.incomplete()).nonzero()
        values = np.full((x.rows, len(ends), len(fit.targets)), np.nan)
        some = piece if len(complete) == x.rows else piece.take(complete)
        if len(complete):
            values[complete] = (
                interval(band, kind, some, sigma) if band and kind else fit.curve.predict(some.x)[:, None]
            )
        outside = np.zeros(x.rows, dtype=bool)
        for name, (low, high) in fit.ranges.items():
            own = rounded(x[name].numbers())
            outside |= (own < low) | (own > high)
        results = (Column(Kind.NUMBER, own) for own in [*values.T.reshape(-1, x.rows), outside])
        columns = dict(zip(names, [*map(x.__getitem__, x.names), *results], strict=True))
        yield Table(names, x.rows, columns.__getitem__)


def _pieces(rows: Rows) -> Iterator[Rows]:
    x, _, weights, _ = rows
    if not x.parts:
        yield from map(rows.take, blocks(x.rows, x.width, 8 * x.width) or [slice(0)])
        return
    names = tuple(dict.fromkeys(x.names + (weights.names if weights else ())))
    for table in (table for reader in x.parts.readers for table in reader(names)):
        yield Rows(table.only(x.names), table.only(()), weights and table.only(weights.names))
