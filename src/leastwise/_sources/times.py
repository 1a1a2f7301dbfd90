"""The times of rows, which need not come in that order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .column import ticks_per_day
from .rows import Rows, check_finite
from .source import Source
from .table import Table


class Time(NamedTuple):
    """Called with rows, it gives their times."""

    name: str | None  # Of an input, or None for the rows' `groups`.

    @staticmethod
    def of(x: Table, named: bool) -> Time | None:
        """The groups if the user `named` the time, or else the one input that holds dates."""
        dates = [] if named else [name for name, kind in zip(x.names, x.kinds(), strict=True) if kind.is_date]
        return Time(None) if named else Time(dates[0]) if len(dates) == 1 else None

    def __call__(self, rows: Rows) -> Array:
        table = rows.x.only([self.name]) if self.name else rows.groups
        assert table
        check_finite(table)
        column = table[table.names[0]]
        # Their order needs none of the digits that make `numbers` slow for dates.
        return (
            column.values.view(np.int64) / ticks_per_day(column.values)
            if column.kind.is_date
            else rounded(column.numbers())
        )

    def rises(self, source: Source) -> bool:
        """Whether each row is later than the one before."""

        def span(rows: Rows) -> tuple[float, float, bool]:
            times = self(rows)
            return times[0], times[-1], _rise(times)

        return bool(
            source.reduce(span, held=4, merge=lambda a, b: (a[0], b[1], a[2] and b[2] and a[1] < b[0]))[2]
        )

    def ranks(self, source: Source) -> Array:
        """For each row, how many distinct times come before its own."""
        times = np.concatenate(source.reduce(lambda rows: [self(rows)], held=4))
        return np.unique(times, return_inverse=True)[1]

    def sums(self, source: Source, function: Callable[[Rows], Array], held: int) -> Array:
        """(entries, times): of a function that gives (entries, rows), for each time in order."""
        pieces = source.reduce(lambda rows: [_summed(self(rows), function(rows))], held=held)
        return (_summed(*map(np.hstack, zip(*pieces, strict=True))) if pieces[1:] else pieces[0])[1]


def _rise(times: Array) -> bool:
    return bool((times[:-1] < times[1:]).all())


def _summed(times: Array, values: Array) -> tuple[Array, Array]:
    if _rise(times):
        return times, values
    if not (times[:-1] <= times[1:]).all():
        times, values = times[order := times.argsort()], values.take(order, axis=1)
    (firsts,) = np.diff(times, prepend=-np.inf).nonzero()
    return times[firsts], values if len(firsts) == len(times) else np.add.reduceat(values, firsts, axis=1)
