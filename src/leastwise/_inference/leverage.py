"""Rows in a fit's own coordinates, in which the terms of the fitted rows are orthonormal.

How loosely the data hold a curve between the rows that they have.

A fitted row has a leverage of at most 1. A point between two rows can have far more, if the curve is free to
swing there. Held-out rows do not show this when each has a twin among the training rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._data.column import Column, Kind
from .._data.dataset import Rows
from .._data.gpu import fetched
from .._data.table import Table, joined_tables
from .._kernels.dense import triangle
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.matvec import combinations, image_lengths
from .._kernels.precise import matmul
from .._problem.moments import Block
from .._solvers.frame import Task
from .model import Estimates
from .predictor import Curve, categories_of

_MOST_GROWTH = 1e3  # Of rounding errors, before the sums are taken in double-double.


@dataclass(frozen=True)
class Projection:
    curve: Curve
    axes: DD  # (working terms, directions)
    precise: bool  # Whether the columns must be in double-double.

    @staticmethod
    def of(fit: Estimates, residuals: bool = False) -> Projection:
        """If it is to give `residuals`, they too must not cancel."""
        curve, terms = fit.curve, fit.curve.scaling.terms
        axes = DD.zeros(terms, 0) if fit._axes is None else fit._axes
        sizes = 1 if curve.design.plain else (curve.sizes[0] * curve.scaling.scale[:terms])[:, None]
        precise = abs(axes.hi * sizes).max(initial=0) * fit._weight**0.5 > _MOST_GROWTH
        if residuals:
            moves = abs((curve.working - curve.scaling.origin).hi * sizes).sum(axis=0)
            typical = fit._residual_norm * curve.scaling.target_scale / fit._weight**0.5
            precise |= (moves > _MOST_GROWTH * typical).any()
        return Projection(curve, axes, bool(precise))

    def directions(self, columns: Numbers) -> Array:
        """(directions, rows). The squares of a row's, times its weight, sum to its leverage."""
        return self._combined(self.axes, columns)

    def lengths(self, columns: Numbers) -> Array:
        """The sum of those squares."""
        scaling = self.curve.scaling
        if self.precise or isinstance(columns, DD):
            return squared_lengths(self.directions(columns))
        matrix = np.zeros((scaling.terms + (not scaling.intercept), self.axes.shape[1]))
        matrix[-scaling.terms :] = self.axes.hi * scaling.scale[: scaling.terms, None]
        return image_lengths(columns, scaling.shift[scaling.intercept : scaling.terms], matrix)

    def times(self, root: Array) -> Projection:
        """With the lengths that the directions have after `root`. They are turned to make it a triangle."""
        return replace(self, axes=matmul(self.axes, triangle(root.T[:, ::-1])[::-1, ::-1].T))

    def residuals(self, block: Block) -> Array:
        scaling, columns = self.curve.scaling, written_out(block.columns)
        if self.precise:
            fitted = scaling.combine(self.curve.working.T, columns) / scaling.target_scale[:, None]
            return rounded(block.targets - fitted)
        moves = self._combined(self.curve.working - scaling.origin, columns)
        return (scaling.apply(block.targets, are_targets=True) - moves) / scaling.target_scale[:, None]

    def _combined(self, coef: DD, columns: Numbers) -> Array:
        scaling = self.curve.scaling
        own = slice(scaling.intercept, scaling.terms)
        if not coef.shape[1]:
            return np.empty((0, columns.shape[1]))
        if self.precise or isinstance(columns, DD):
            return scaling.combine(coef.T, columns).hi
        constants = coef.hi[0] if scaling.intercept else None
        return combinations(columns, scaling.shift[own], coef.hi[own] * scaling.scale[own, None], constants)


def squared_lengths(directions: Array) -> Array:
    return np.einsum("ki,ki->i", directions, directions)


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
