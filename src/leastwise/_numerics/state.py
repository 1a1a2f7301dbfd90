"""Blocks of numbers, and the small summaries of them that merge by `+`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .double_double import DD, Numbers, concatenate, rounded
from .gram import cross_products
from .jit import ROUNDOFF, Array
from .precise import Sparse, combine, residual_products

_ONE = np.ones(1)
_ONE.flags.writeable = False


class Block(NamedTuple):
    """Some rows of a problem. The intercept's column of ones is not among the `columns`."""

    columns: Numbers  # (columns, rows)
    targets: Numbers  # (targets, rows)
    weights: Numbers | None  # (1, rows), at most about 1

    @property
    def rows(self) -> int:
        return self.targets.shape[1]


@dataclass(frozen=True)
class Extent:
    """Where the columns, then the targets, lie."""

    weight: float
    mean: Array
    low: Array
    high: Array

    @staticmethod
    def of(block: Block) -> Extent:
        values = np.concatenate([rounded(block.columns), rounded(block.targets)])
        weights = np.ones(block.rows) if block.weights is None else rounded(block.weights)[0]
        weight = float(weights.sum()) or np.finfo(np.float64).tiny
        return Extent(
            weight, (values * (weights / weight)).sum(axis=1), values.min(axis=1), values.max(axis=1)
        )

    def __add__(self, other: Extent) -> Extent:
        weight = self.weight + other.weight
        mean = self.mean * (self.weight / weight) + other.mean * (other.weight / weight)
        return Extent(weight, mean, np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class Scaling:
    """Working values are (value − shift) · scale, for the terms and then the targets.

    The shift is near the mean, so that products keep their digits, and the scale is a power of two.
    """

    intercept: bool
    terms: int
    shift: Array
    scale: Array

    @staticmethod
    def of(extent: Extent, intercept: bool, targets: int) -> Scaling:
        low, high = extent.low, extent.high
        shift, scale = np.zeros(intercept + len(low)), np.ones(intercept + len(low))
        centre = shift[intercept:]
        if intercept:
            # Clipping makes a constant column exactly zero, however its mean rounds.
            np.minimum(np.maximum(extent.mean, low), high, out=centre)
        spread = np.maximum(np.maximum(high - centre, centre - low), ROUNDOFF * abs(centre))
        scale[intercept:] = np.ldexp(1.0, -np.frexp(spread)[1])
        return Scaling(intercept, len(shift) - targets, shift, scale)

    def select(self, terms: Array, targets: Array) -> Scaling:
        chosen = np.concatenate([terms, targets])
        return Scaling(self.intercept, len(terms), self.shift[chosen], self.scale[chosen])

    @cached_property
    def undo(self) -> Sparse:
        """From coefficients of the working terms to those of the terms as they came."""
        scale = self.scale[: self.terms]
        return self._diagonal_and_top(scale, -self.shift[: self.terms] * scale)

    @property
    def redo(self) -> Sparse:
        """The inverse of `undo`."""
        return self._diagonal_and_top(1 / self.scale[: self.terms], self.shift[: self.terms])

    def _diagonal_and_top(self, diagonal: Array, top: Array) -> Sparse:
        index = np.arange(self.terms)
        rows, columns = np.concatenate([index, 0 * index]), np.concatenate([index, index])
        return Sparse(rows, columns, DD.of(np.concatenate([diagonal, top])))


@dataclass(frozen=True)
class State:
    """The weighted cross-products of working terms A and targets Y: all that a solver needs of the rows."""

    rows: int
    weight: float
    gram: Array  # AᵀWA
    cross: Array  # AᵀWY
    squares: Array  # The diagonal of YᵀWY.

    @staticmethod
    def of(block: Block, scaling: Scaling, basis: DD | None = None) -> State:
        """Summarise a block. With a `basis`, A is replaced by A · basis, formed in double-double."""
        columns, targets, weights = block
        intercept, terms, shift, scale = scaling.intercept, scaling.terms, scaling.shift, scaling.scale
        if basis is not None:
            columns = combine(basis.T, columns, shift, scale, intercept).hi
            intercept, shift, scale = False, shift.copy(), scale.copy()
            shift[:terms], scale[:terms] = 0, 1
        if isinstance(columns, DD) or isinstance(targets, DD):
            # Shift before rounding: the low parts may hold all the variation there is.
            both = DD.of(concatenate([columns, targets]))
            shifted = (both.hi - shift[intercept:, None]) + both.lo
            columns, targets, shift = shifted[: len(columns)], shifted[len(columns) :], np.zeros(len(shift))
        roots = _ones(block.rows) if weights is None else np.sqrt(rounded(weights))
        weight = block.rows if weights is None else float(rounded(weights).sum())
        return State(block.rows, weight, *cross_products(columns, targets, roots, shift, scale, intercept))

    def __add__(self, other: State) -> State:
        return State(
            self.rows + other.rows,
            self.weight + other.weight,
            self.gram + other.gram,
            self.cross + other.cross,
            self.squares + other.squares,
        )


def residual_state(block: Block, scaling: Scaling, coef: DD) -> DD:
    """The last two parts of a `State`, stacked, with the residuals of `coef` as Y and in double-double."""
    weights = _ones(block.rows) if block.weights is None else block.weights
    return residual_products(
        coef, block.columns, block.targets, weights, scaling.shift, scaling.scale, scaling.intercept
    )


def _ones(rows: int) -> Array:
    """A row of ones that takes no memory."""
    return np.ndarray((1, rows), buffer=_ONE, strides=(0, 0))
