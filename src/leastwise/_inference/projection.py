"""Rows in a fit's own coordinates, in which the terms of the fitted rows are orthonormal."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._model.curve import Curve
from .._model.estimates import Estimates
from .._numerics.block import Block
from .._numerics.dense import triangle
from .._numerics.double_double import DD, Numbers, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import Array
from .._numerics.lengths import image_lengths
from .._numerics.linear import combinations
from .._numerics.precise import matmul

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
