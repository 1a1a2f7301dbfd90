"""One target's objective, as a function of the standard coefficients. All of it is in y's working units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._controls.constraints import Ball
from .._controls.losses import MAD_OF_NORMAL
from .._controls.row_loss import RowLoss
from .._numerics.block import Block, weights_of
from .._numerics.jit import Array
from .._numerics.scaling import Scaling
from .._numerics.state import State
from .._robust.order import quantile
from .limits import Flat, Length
from .standard import Standard

_FINEST = 1e-11  # Beside the fit, residuals this small are 0 to descent.


class Position(NamedTuple):
    """What a pass finds at some coefficients. Each is a weighted mean over the rows."""

    coef: Array
    scale: float
    downhill: Array  # Minus half the gradient of the loss.
    loss: float  # In the units of y.
    squares: float
    curvature: float  # Of the squares that stand in for the loss.


class Pass(NamedTuple):
    here: Position
    updates: int
    ending: str | None  # None to go on. Otherwise why it stops short of the answer, or nothing.


@dataclass(frozen=True)
class Landscape:
    rows: Standard
    target: int
    loss: RowLoss | None
    strength: float
    penalty: Length | None
    ball: Ball | None
    reach: Length | None  # What the ball limits.
    flat: Flat
    held_scale: float | None = None  # In the units of y, if it is not found anew at each pass.

    @cached_property
    def unit(self) -> float:
        return float(self.rows.scaling.target_scale[self.target])

    @property
    def radius(self) -> float:
        return self.ball.radius * self.unit if self.ball else np.inf

    def residuals(self, block: Block, coef: Array) -> Array:
        targets = self.rows.targets(block, self.target)
        return targets - self.rows.times(block, coef[:, None])[0] if coef.any() else targets

    def linearised(self, residuals: Array, block: Block, scale: float) -> tuple[Array, Array | float]:
        if self.loss is None:
            return residuals, 1.0
        pulls, weights = self.loss.linearised(residuals / self.unit, weights_of(block), scale / self.unit)
        return pulls * self.unit, weights

    def scale_at(self, coef: Array) -> float:
        if (loss := self.loss) is None:
            return np.nan
        if loss.fixed_scale:
            return self.unit * loss.fixed_scale
        if self.held_scale:
            return max(self.unit * self.held_scale, _FINEST * float(abs(coef).max()), 1e-60)
        rows = self.rows
        size = quantile(
            rows.reduce,
            lambda block: loss.sizes(self.residuals(block, coef), weights_of(block)),
            0.5,
            rows.rows,
            rows.weighted and not loss.root,
            False,
        )
        return max(size / MAD_OF_NORMAL, _FINEST * float(abs(coef).max()), 1e-60)

    def survey(self, coef: Array, scale: float) -> Position:
        def sums(block: Block) -> Array:
            residuals, weights = self.residuals(block, coef), weights_of(block)
            pulls, curvatures = self.linearised(residuals, block, scale)
            squares = np.einsum("i,i,i", residuals, residuals, weights)
            loss = squares / self.unit / self.unit
            if self.loss:
                loss = np.einsum(
                    "i,i", self.loss.values(residuals / self.unit, weights, scale / self.unit), weights
                )
            return np.append(
                self.rows.back(block, pulls * weights), [loss, squares, (curvatures * weights).sum()]
            )

        means = self.rows.reduce(sums, False, 5) / self.rows.weight
        return Position(coef, scale, means[:-3], *means[-3:])

    def downhill(self, here: Position, multiplier: float) -> Array:
        """With the penalty's part, and that of the ball's `multiplier`."""
        downhill = here.downhill
        for length, strength in ((self.penalty, self.strength), (self.reach, multiplier)):
            downhill = downhill - strength * length.gradient(here.coef) if length and strength else downhill
        return self.flat.projected(downhill)

    def stiffness(self, multiplier: float) -> Array:
        """The diagonal of the same two parts' curvature."""
        pairs = (self.penalty, self.strength), (self.reach, multiplier)
        return sum((strength * length.diagonal for length, strength in pairs if length), 0 * self.flat.point)

    def charge(self, coef: Array) -> float:
        return self.strength * float((self.penalty.values(coef) ** 2).sum()) if self.penalty else 0

    def at_stake(self, here: Position) -> float:
        """What a gain is judged against: the objective, less any outliers."""
        typical = here.squares if self.loss is None else min(here.squares, here.scale**2)
        return (typical + (_FINEST * abs(here.coef).max()) ** 2 * 1e6) * here.curvature + self.charge(
            here.coef
        )

    def quadratic(self, here: Position, directions: Array) -> Array:
        """The curvature of the loss between each two directions."""

        def sums(block: Block) -> Array:
            moves, weights = self.rows.times(block, directions), weights_of(block)
            if self.loss:
                weights = weights * self.linearised(self.residuals(block, here.coef), block, here.scale)[1]
            return State.of(
                Block(moves, moves[:1], weights[None] if self.loss or self.rows.weighted else None), plain
            ).gram

        count = directions.shape[1]
        plain = Scaling(False, count, np.zeros(count + 1), np.ones(count + 1))
        return self.rows.reduce(sums, False, count + 4) / self.rows.weight
