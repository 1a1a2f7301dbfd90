"""Descent as the textbooks give it: a fixed step against the gradient of a random row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._controls.sgd import SGD
from .._errors import InputError
from .._numerics.block import Block, weights_of
from .._numerics.jit import Array
from .landscape import Landscape, Pass, Position
from .mixing import best_mixture, orthonormal
from .updates import Updates

_ENTRIES_AT_ONCE = 2**20
_DIVERGED = 100  # Times the squares that it began with.
_PLATEAU = 10  # Passes with no new lowest loss.


@dataclass
class Textbook:
    land: Landscape
    options: SGD
    random: np.random.Generator
    multiplier: float = 0
    flat_somewhere: bool = False

    @property
    def most_passes(self) -> int:
        return int(np.clip(10**6 / self.land.rows.rows, 100, 10_000))

    def passes(self, here: Position) -> Iterator[Pass]:
        land, tol, count = self.land, self.options.tol, self.land.rows.rows
        if land.ball:
            raise InputError("SGD keeps within a Ball only when it chooses its own step. Leave out step.")
        variance = land.survey(0 * here.coef, here.scale).squares
        worst, lowest, stale = _DIVERGED * max(here.squares, variance), np.inf, 0
        while True:
            coef = self._pass(here)
            if not abs(coef).max() < 1e100:
                raise self._divergence(here)
            before, here = here, land.survey(coef, land.scale_at(coef))
            if here.squares > worst:
                raise self._divergence(before)
            objective = here.loss * land.unit**2 + land.charge(coef)
            lowest, stale = (objective, 0) if objective < lowest * (1 - 1e-6) else (lowest, stale + 1)
            change = np.linalg.norm(coef - before.coef)
            done = stale >= _PLATEAU if tol is None else change <= tol * variance**0.5
            updates = -(-count // (self.options.batch or 1))
            yield Pass(here, updates, self._shortfall(here, variance) if done else None)

    def _pass(self, here: Position) -> Array:
        rows, coef = self.land.rows, here.coef
        size = max(int(_ENTRIES_AT_ONCE / rows.entries) // (batch := self.options.batch or 1), 1) * batch
        for done in range(0, rows.rows, size):
            block = rows.draw(min(size, rows.rows - done), self.random)
            whole = block.rows == rows.rows
            order = (
                self.random.integers(rows.rows, size=rows.rows)
                if whole
                else self.random.permutation(block.rows)
            )
            coef = self._updated(block, order, coef, here.scale)
        return coef

    def _updated(self, block: Block, order: Array, coef: Array, scale: float) -> Array:
        land, step, batch = self.land, self.options.step or 0, self.options.batch or 1
        weights, updates = weights_of(block) * (land.rows.rows / land.rows.weight), Updates(land.rows, block)
        targets, coupled = land.rows.targets(block, land.target), land.penalty and land.penalty.couples
        if not (land.loss or coupled or land.flat.freedom < len(coef)):
            drift = -land.strength * land.penalty.gradient(0 * coef) if land.penalty else 0
            updates.aim(step, drift, land.stiffness(0))
            return updates.run(coef, targets, weights, order, batch, False)[0]
        # What the kernel lacks is done between its updates, one at a time.
        for first in range(0, len(order), batch):
            some = block.take(chosen := order[first : first + batch])
            pulls = land.linearised(land.residuals(some, coef), some, scale)[0] * weights[chosen]
            downhill = land.downhill(
                Position(coef, scale, land.rows.back(some, pulls / len(chosen)), 0, 0, 0), 0
            )
            coef = coef + step * downhill
            if not abs(coef).max() < 1e100:
                break
        return coef

    def _divergence(self, here: Position) -> InputError:
        land = self.land
        block = land.rows.draw(int(_ENTRIES_AT_ONCE / land.rows.entries) + 1, self.random)
        weights = weights_of(block) * (land.rows.rows / land.rows.weight)
        longest = (weights * land.rows.squared_lengths(block)).max() * max(here.curvature, land.loss is None)
        safe = 0.2 / (longest + (land.stiffness(0).sum() if land.penalty and land.penalty.couples else 0))
        return InputError(
            f"SGD diverges with a step of {self.options.step:g}. Try step={safe:.1g}, "
            f"or leave it out to have it chosen."
        )

    def _shortfall(self, here: Position, variance: float) -> str:
        """A small change can also mean a small step, far from the answer."""
        land = self.land
        gain = best_mixture(land, here, orthonormal([land.downhill(here, 0)], 1, land.flat)).gain
        if gain <= max(0.25 * land.at_stake(here), 1e-3 * variance * here.curvature):
            return ""
        return "stopped while the loss could still fall a good deal. Change the step, or lower tol"
