"""A loss on rows of unequal precision.

A row of weight w has noise of size 1/√w, so whether it is an outlier is a matter of r·√w. It costs
loss(r·√w) / w here, which the solvers multiply by w (Venables and Ripley's `rlm`, with inverse variances).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.jit import Array
from .losses import Criterion, Loss


@dataclass(frozen=True)
class RowLoss:
    """Its methods take a block's weights, or None for a row of the mean weight.

    Their `scale` is in the units of y, as for such a row.
    """

    criterion: Criterion
    root: float = (
        0  # √(a weight as given / as a block has it). With 0, the loss sees r, and weights multiply it.
    )
    repeats: float = 0  # The rows that a block's weight of 1 stands for, if weights are counts.
    typical: float = 1  # √w of a row of the mean weight.

    def on(self, mean_weight: float) -> RowLoss:
        """For rows whose blocks' weights have this mean."""
        return replace(self, typical=self.root * mean_weight**0.5) if self.root else self

    @property
    def fixed_scale(self) -> float | None:
        return self.criterion.scale and self.criterion.scale / self.typical

    def _roots(self, weights: Array | None) -> Array | float:
        return self.root * np.sqrt(weights) if self.root and weights is not None else self.typical

    def sizes(self, residuals: Array, weights: Array) -> Array:
        """What the scale is estimated from."""
        return abs(residuals) * (self._roots(weights) / self.typical) if self.root else abs(residuals)

    def values(self, residuals: Array, weights: Array, scale: float) -> Array:
        roots = self._roots(weights)
        return self.criterion.values(residuals * roots, scale * self.typical) / roots / roots

    def linearised(self, residuals: Array, weights: Array | None, scale: float) -> tuple[Array, Array]:
        if not self.root:
            return self.criterion.linearised(residuals, scale)
        roots = self._roots(weights)
        slopes, factors = self.criterion.linearised(residuals * roots, scale * self.typical)
        return slopes / roots, factors

    def curvatures(self, residuals: Array, weights: Array, scale: float) -> Array:
        return self.criterion.curvatures(residuals * self._roots(weights), scale * self.typical)

    def scores(self, residuals: Array, weights: Array) -> tuple[Array, Array]:
        """To compare models by, and the weights of their mean. Sizes of residuals count by √w."""
        if not self.root:
            return self.criterion.scores(residuals), weights
        if isinstance(self.criterion, Loss) and not self.criterion.scaled:
            return self.values(residuals, weights, 1), weights
        return self.criterion.scores(residuals), np.sqrt(weights)
