"""Leverage, and rows in a fit's own orthonormal coordinates.

With M·Mᵀ = (AᵀWA)⁻¹, a row a has the coordinates z = Mᵀa. Its leverage is w·‖z‖², and the variance of its
fitted value is σ²·‖z‖². Sums in these coordinates never meet the condition number of the terms.

A fitted row has a leverage of at most 1. A point between two rows can have far more, if the curve is free to
swing there. Held-out rows do not show this when each has a twin among the training rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.column import Column, Kind
from .._data.dataset import Rows
from .._data.gpu import fetched
from .._data.table import Table, joined_tables
from .._design.design import ProductDesign
from .._kernels.bordered import BandedRoot
from .._kernels.dense import triangle
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import Array
from .._kernels.matvec import image_lengths
from .._kernels.precise import matmul
from .._kernels.sparse import Bands
from .._problem.frame import ModelFrame
from .._problem.moments import Block, Columns, written_out
from .model import FittedModel
from .predictor import LinearPredictor, categories_of

_MOST_GROWTH = 1e3  # Of rounding errors, before the sums are taken in double-double.


@dataclass(frozen=True)
class Projection:
    """The map from a row's columns to z."""

    predictor: LinearPredictor
    axes: DD  # (working terms, directions)
    precise: bool  # Whether the columns must be in double-double.
    banded: BandedRoot | None = None  # In the place of the axes. It gives lengths, and no directions.

    @staticmethod
    def of(fit: FittedModel, residuals: bool = False) -> Projection:
        """In double-double if float64 would lose three digits of z, or of the `residuals` if wanted."""
        predictor, terms = fit.predictor, fit.predictor.scaling.terms
        axes = DD.zeros(terms, 0) if fit.covariance.working_root is None else fit.covariance.working_root
        sizes = (
            1 if predictor.design.plain else (predictor.sizes[0] * predictor.scaling.scale[:terms])[:, None]
        )
        precise = abs(axes.hi * sizes).max(initial=0) * fit.weight**0.5 > _MOST_GROWTH
        if residuals:
            moves = abs((predictor.working - predictor.scaling.origin).hi * sizes).sum(axis=0)
            typical = fit.residual_norm * predictor.scaling.target_scale / fit.weight**0.5
            precise |= (moves > _MOST_GROWTH * typical).any()
        return Projection(predictor, axes, bool(precise), fit.covariance.banded_root)

    def directions(self, columns: Numbers) -> Array:
        """z, as (directions, rows)."""
        if not self.axes.shape[1]:
            return np.empty((0, columns.shape[1]))
        return rounded(self.predictor.scaling.matvec(self.axes, columns, self.precise))

    def columns(self, table: Table) -> Columns:
        """Of some rows, in the form that suits `lengths`."""
        design = self.predictor.design
        if self.banded and isinstance(design, ProductDesign):
            return design.layout.bands(table, self.precise)
        return design.columns(table, self.precise)

    @property
    def width(self) -> int:
        """About how many values those hold for each row."""
        design = self.predictor.design
        return (
            4 * design.layout.entries if self.banded and isinstance(design, ProductDesign) else design.width
        )

    def lengths(self, columns: Columns) -> Array:
        """‖z‖², as (rows,)."""
        scaling = self.predictor.scaling
        if self.banded and isinstance(columns, Bands):
            return self.banded.squared_lengths(
                (columns.with_constant() if scaling.intercept else columns).sparse()
            )
        columns = written_out(columns)
        if self.precise or isinstance(columns, DD):
            return squared_lengths(self.directions(columns))
        matrix = np.zeros((scaling.terms + (not scaling.intercept), self.axes.shape[1]))
        matrix[-scaling.terms :] = self.axes.hi * scaling.scale[: scaling.terms, None]
        return image_lengths(columns, scaling.shift[scaling.intercept : scaling.terms], matrix)

    def times(self, root: Array) -> Projection:
        """One whose `lengths` are ‖rootᵀz‖². Its directions are turned so that the product is a triangle."""
        return replace(self, axes=matmul(self.axes, triangle(root.T[:, ::-1])[::-1, ::-1].T))

    def residuals(self, block: Block) -> Array:
        """(targets, rows), in the units of y."""
        scaling = self.predictor.scaling
        working = scaling.residuals(self._shifted_coef, block, self.precise)
        return working[0] / scaling.target_scale[:, None]

    @cached_property
    def _shifted_coef(self) -> DD:
        return self.predictor.working - self.predictor.scaling.origin


def squared_lengths(directions: Array) -> Array:
    return np.einsum("ki,ki->i", directions, directions)


_STEPS = np.linspace(0, 1, 129)
_MOST_INPUTS = 20


def greatest_leverage(fit: FittedModel, frame: ModelFrame) -> float:
    """That of a point with the least weight, on the line from the lowest row to the highest in any input."""
    design = fit.design
    numeric = [name for name in fit.ranges if name not in design.categories]
    if design.plain or design.absorbed or not numeric or not fit.covariance.has_directions:
        return 0  # Leverage is convex in the terms.
    if len(design.inputs) == 1:
        ends = Table.of({numeric[0]: Column(Kind.NUMBER, np.array(fit.ranges[numeric[0]]))}, 2)
    else:
        ends = _extreme_rows(frame, numeric[:_MOST_INPUTS])

    def column(name: str) -> Column:
        if name not in numeric:
            return ends[name].take(np.zeros(ends.rows // 2 * len(_STEPS), int))
        low, high = rounded(ends[name].numbers()).reshape(-1, 2, 1).swapaxes(0, 1)
        return Column(Kind.NUMBER, (low + _STEPS * (high - low)).ravel())

    projection, points = Projection.of(fit), Table(design.inputs, ends.rows // 2 * len(_STEPS), column)
    columns = projection.columns(points)
    if (
        fit.predictor.null_space
        and not fit.is_shrunk
        and not fit.penalty
        and fit.predictor.evaluate(points)[1].any()
    ):
        return np.inf
    least = 1.0
    if fit.weighting != "none":
        least = frame.dataset.reduce(
            lambda rows: float(frame.weights(rows._replace(counts=None)).min()), merge=min
        )
    return float(np.fmax.reduce(projection.lengths(columns), initial=0)) * least


def _extreme_rows(frame: ModelFrame, names: list[str]) -> Table:
    """For each of these inputs, the row where it is lowest and that where it is highest.

    They are among the rows with the commonest levels, since a rare level pins no curve down.
    """
    inputs, categories = frame.design.inputs, categories_of(frame.design)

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

    levels = frame.dataset.on_sample(commonest) if categories else []
    found = frame.dataset.reduce(
        of_rows, held=len(names), merge=lambda a, b: extremes(joined_tables(a + b)) if a and b else a + b
    )
    return found[0]
