"""How loosely the data hold a curve between the rows that they have.

A fitted row has a leverage of at most 1. A point between two rows can have far more, if the curve is free to
swing there. Held-out rows do not show this when each has a twin among the training rows.
"""

import numpy as np

from .._model.estimates import Estimates
from .._model.task import Task
from .._model.unseen import categories_of
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.column import Column, Kind
from .._sources.device import fetched
from .._sources.joining import joined_tables
from .._sources.rows import Rows
from .._sources.table import Table
from .projection import Projection

_STEPS = np.linspace(0, 1, 129)
_MOST_INPUTS = 20


def greatest_leverage(fit: Estimates, task: Task) -> float:
    """Of a point with the least weight, on the line from the lowest row to the highest in any input."""
    design = fit.curve.design
    numeric = [name for name in fit.ranges if name not in design.categories]
    if design.plain or not numeric or fit._axes is None:
        return 0  # Leverage is convex in the terms.
    if len(design.inputs) == 1:
        ends = Table.of({numeric[0]: Column(Kind.NUMBER, np.array(fit.ranges[numeric[0]]))}, 2)
    else:
        ends = _extreme_rows(task, numeric[:_MOST_INPUTS])

    def column(name: str) -> Column:
        if name not in numeric:
            return ends[name].take(np.zeros(ends.rows // 2 * len(_STEPS), int))
        low, high = rounded(ends[name].numbers()).reshape(-1, 2, 1).swapaxes(0, 1)
        return Column(Kind.NUMBER, (low + _STEPS * (high - low)).ravel())

    projection, points = Projection.of(fit), Table(design.inputs, ends.rows // 2 * len(_STEPS), column)
    columns = design.columns(points, projection.precise)
    if fit.curve.null_space and not fit.penalty and fit.curve.evaluate(points)[1].any():
        return np.inf
    least = 1.0
    if fit.weighting != "none":
        least = task.source.reduce(lambda rows: float(task.weights(rows).min()), merge=min)
    return float(np.fmax.reduce(projection.lengths(columns), initial=0)) * least


def _extreme_rows(task: Task, names: list[str]) -> Table:
    """For each of these inputs, the row where it is lowest and that where it is highest.

    They are among the rows with the commonest levels, since a rare level pins no curve down.
    """
    inputs, categories = task.design.inputs, categories_of(task.design)

    def on_host(rows: Rows) -> Table:
        return (fetched(rows.x) if rows.x.devices else rows.x).only(inputs)

    def commonest(rows: Rows) -> list[int]:
        codes, counts = np.unique(
            [one.codes(on_host(rows)) for one in categories], axis=1, return_counts=True
        )
        return codes[:, counts.argmax()].tolist()

    def extremes(table: Table) -> list[Table]:
        values: Array = rounded(table.only(names).numbers())
        rows = np.column_stack([values.argmin(axis=1), values.argmax(axis=1)])
        return [joined_tables([table.take(rows.ravel())])]

    def of_rows(rows: Rows) -> list[Table]:
        table = on_host(rows)
        for variable, level in zip(categories, levels, strict=True):
            table = table.take(np.flatnonzero(variable.positions(table) == level)) if table.rows else table
        return extremes(table) if table.rows else []

    levels = task.source.probe(commonest) if categories else []
    found = task.source.reduce(
        of_rows, held=len(names), merge=lambda a, b: extremes(joined_tables(a + b)) if a and b else a + b
    )
    return found[0]
