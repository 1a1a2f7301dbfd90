"""The shift and scale that make columns safe to multiply."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import device_kernels
from .block import Block
from .device import device_of
from .double_double import DD, Numbers, rounded
from .elementary import Columns, written_out
from .jit import INTEGER, OUT, ROUNDOFF, STRIDED, Array, kernel
from .maps import Sparse
from .precise import combine
from .simd import prefetch_entry
from .sparse_rows import SparseRows

_STRIP_ROWS = 16  # So few that the sums of several columns overlap in the processor.


def scale_for(sizes: Any) -> Any:
    """The powers of two that bring each size to between 1/2 and 1, and so round nothing."""
    return np.ldexp(1.0, -np.frexp(sizes)[1])


@dataclass(frozen=True)
class Extent:
    """Where the columns, then the targets, lie."""

    weight: float
    summary: Array  # The weighted means, the lows and the highs, as three rows.

    @staticmethod
    def of(block: Block, step: int = 1) -> Extent:
        """From every `step`-th row."""
        columns, targets = rounded(written_out(block.columns)), rounded(block.targets)
        if device_of(targets):
            values, weights = np.concatenate([columns, targets]), rounded(block.weights_or_ones())
            return Extent(*device_kernels.extent(values[:, ::step], weights[:, ::step]))
        summary = np.empty((3, len(columns) + len(targets)))
        return Extent(_summarise(columns, targets, rounded(block.weights_or_ones()), step, summary), summary)

    def __add__(self, other: Extent) -> Extent:
        weight, ours, theirs = self.weight + other.weight, self.summary, other.summary
        mean = ours[0] * (self.weight / weight) + theirs[0] * (other.weight / weight)
        return Extent(
            weight, np.array([mean, np.minimum(ours[1], theirs[1]), np.maximum(ours[2], theirs[2])])
        )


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
        chosen = np.empty((2, intercept + extent.summary.shape[1]))
        _choose(extent.summary, intercept, chosen)
        return Scaling(intercept, chosen.shape[1] - targets, chosen[0], chosen[1])

    def select(self, terms: Array, targets: Array) -> Scaling:
        chosen = np.concatenate([terms, targets])
        return Scaling(self.intercept, len(terms), self.shift[chosen], self.scale[chosen])

    def apply(self, values: Numbers, are_targets: bool = False) -> Array:
        """The working values of the columns, or of the targets."""
        own = slice(self.terms, None) if are_targets else slice(self.intercept, self.terms)
        # Shift before rounding: the low parts may hold all the variation there is.
        shifted = rounded(values) - self.shift[own, None]
        if isinstance(values, DD):
            shifted += values.lo
        shifted *= self.scale[own, None]
        return shifted

    def combine(self, matrix: Numbers, columns: Columns) -> DD:
        """`matrix` times the working terms, in double-double."""
        if not isinstance(columns, SparseRows):
            return combine(matrix, written_out(columns), self.shift, self.scale, self.intercept)
        return self.add_combined(matrix, columns, DD.zeros(len(matrix), len(columns.starts)))

    def add_combined(self, matrix: Numbers, columns: SparseRows, sums: DD) -> DD:
        """The same for sparse rows, added to `sums` in place."""
        coef = self.undo.times(matrix.T)
        columns.add_times(coef[self.intercept :], coef[0] * float(self.intercept), sums)
        return sums

    @property
    def suits_sparse_sums(self) -> bool:
        """Whether sums of the terms as they came neither overflow nor lose their digits to the shift."""
        shift, scale = self.shift[: self.terms], self.scale[: self.terms]
        return bool(((abs(shift * scale) < 2**10) & (scale > 1e-60) & (scale < 1e60)).all())

    @property
    def target_scale(self) -> Array:
        return self.scale[self.terms :]

    @property
    def origin(self) -> Array:
        """The working coefficients that give the targets their shift back."""
        origin = np.zeros((self.terms, len(self.shift) - self.terms))
        origin[0] = (self.shift * self.scale)[self.terms :]
        return origin

    @property
    def undo(self) -> Sparse:
        """From coefficients of the working terms to those of the terms as they came."""
        return self._diagonal_and_top(self.scale, -self.shift * self.scale)

    @property
    def redo(self) -> Sparse:
        """The inverse of `undo`."""
        return self._diagonal_and_top(1 / self.scale, self.shift)

    def _diagonal_and_top(self, diagonal: Array, top: Array) -> Sparse:
        terms = self.terms
        rows, columns = places = np.zeros((2, 2 * terms), dtype=np.int64)
        places[:, :terms] = columns[terms:] = np.arange(terms)
        return Sparse(rows, columns, DD.of(np.concatenate([diagonal[:terms], top[:terms]])))


@kernel(STRIDED, STRIDED, STRIDED, INTEGER, OUT)
def _summarise(columns: Array, targets: Array, weights: Array, step: int, summary: Array) -> float:
    """Any NaN or infinity shows in the mean."""
    weight = 1e-300
    for row in range(0, targets.shape[1], step):
        weight += weights[0, row]
    for j in range(summary.shape[1]):
        summary[0, j], summary[1, j], summary[2, j] = 0.0, np.inf, -np.inf
    for start in range(0, targets.shape[1], _STRIP_ROWS * step):
        for j in range(summary.shape[1]):
            values = columns[j] if j < len(columns) else targets[j - len(columns)]
            mean, low, high = summary[0, j], summary[1, j], summary[2, j]
            for k in range(min(_STRIP_ROWS, (len(values) - start + step - 1) // step)):
                i = np.uint64(start + k * step)
                prefetch_entry(values, start + (k + 2 * _STRIP_ROWS) * step)
                mean += values[i] * (weights[0, i] * (1 / weight))
                low, high = min(low, values[i]), max(high, values[i])
            summary[0, j], summary[1, j], summary[2, j] = mean, low, high
    return weight


@kernel(STRIDED, INTEGER, OUT)
def _choose(summary: Array, intercept: int, chosen: Array) -> None:
    chosen[0, 0], chosen[1, 0] = 0.0, 1.0
    for j in range(summary.shape[1]):
        mean, low, high = summary[0, j], summary[1, j], summary[2, j]
        # Clipping makes a constant column exactly zero, however its mean rounds.
        shift = min(max(mean, low), high) if intercept else 0.0
        spread = max(max(high - shift, shift - low), ROUNDOFF * abs(shift))
        chosen[0, intercept + j], chosen[1, intercept + j] = shift, math.ldexp(1.0, -math.frexp(spread)[1])
