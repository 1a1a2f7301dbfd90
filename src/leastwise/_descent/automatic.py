"""Descent that needs no tuning.

Each pass takes the gradient over all the rows, and then updates on random rows with that gradient as their
guide, which removes their noise (SVRG: Johnson and Zhang, 2013). The move is the best mixture of where they
lead, the gradient and the last moves, so it cannot diverge.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._controls.sgd import SGD
from .._numerics.block import weights_of
from .._numerics.jit import Array
from .landscape import Landscape, Pass, Position
from .mixing import best_mixture, orthonormal
from .updates import Updates

_SMALL_ENTRIES = 2**18
_SAMPLE_ENTRIES = 2**20
_MOST_ENTRIES = 2**23  # Updated in one pass.
_UPDATES_PER_TERM = 1000
_THOROUGH_DIRECTIONS = 64
_QUICK_DIRECTIONS = 4


@dataclass
class Automatic:
    land: Landscape
    options: SGD
    random: np.random.Generator
    multiplier: float = 0  # The ball's.
    flat_somewhere: bool = False  # Whether it met a direction whose curvature is lost in rounding.
    _last_change: float = 0  # That the robust scale called for,
    _damping: float = 1  # and the share of such a change that is made.

    @property
    def most_passes(self) -> int:
        return 1000

    def passes(self, here: Position) -> Iterator[Pass]:
        land, rows, freedom = self.land, self.land.rows, self.land.flat.freedom
        coupled = any(length.couples for length in (land.penalty, land.reach) if length)
        thorough = coupled or rows.rows * rows.entries <= _SMALL_ENTRIES
        sample = _Sample(land, self.options.batch or 1, self.random)
        # Where updates reach every direction, what they would gain is what is left. Elsewhere some may hide.
        trusted = not thorough and sample.lengthen_until_it_forgets(here)
        thorough = thorough or (not trusted and freedom <= _THOROUGH_DIRECTIONS)
        tol, patience = (1e-6, 1) if trusted else (1e-14, 8) if thorough else (1e-9, 3)
        tol = tol if self.options.tol is None else self.options.tol
        earlier: list[Array] = []
        quiet, (led, steepest, _) = 0, self._proposals(sample, here)
        while True:
            outwards = [here.coef - land.flat.point] if land.ball else []
            most = min((_THOROUGH_DIRECTIONS if thorough else _QUICK_DIRECTIONS) + len(outwards), freedom)
            directions = orthonormal([led, *earlier[:1], steepest, *outwards, *earlier[1:]], most, land.flat)
            mixture = best_mixture(land, here, directions)
            self.multiplier, earlier = mixture.multiplier, [mixture.move, *directions.T]
            self.flat_somewhere |= mixture.flat
            here = self._moved(here, mixture.move)
            (led, steepest, hope), enough = self._proposals(sample, here), tol * land.at_stake(here)
            quiet = quiet + 1 if (hope if trusted else mixture.gain) <= enough else 0
            done = quiet >= patience or (quiet and directions.shape[1] == freedom)
            yield Pass(here, sample.updates, "" if done else None)

    def _proposals(self, sample: _Sample, here: Position) -> tuple[Array, Array, float]:
        """Where the updates lead, where the gradient does, and what the first should gain."""
        downhill, stiffness = self.land.downhill(here, self.multiplier), self.land.stiffness(self.multiplier)
        led = sample.lead(here, downhill, stiffness)
        penalty, curvature = self.land.penalty, here.curvature or 1
        if penalty and penalty.couples:
            steepest = penalty.resisted(downhill, curvature, self.land.strength)
        else:
            steepest = downhill / (curvature + stiffness)
        return led, steepest, abs(np.einsum("j,j", downhill, led))

    def _moved(self, here: Position, move: Array) -> Position:
        """A loss of the user's may steepen faster than the squares that stood in for it."""
        land = self.land

        def slope(at: Position) -> float:
            return float(np.einsum("j,j", land.downhill(at, self.multiplier), move))

        for _ in range(30 if land.loss and not land.loss.criterion.bounded_by_squares else 0):
            if slope(land.survey(here.coef + move, here.scale)) >= -0.5 * abs(slope(here)):
                break
            move = move / 2
        scale = land.scale_at(here.coef + move)
        change = scale - here.scale
        if abs(change + self._last_change) < 0.2 * abs(change):  # It swings to and fro.
            self._damping = max(self._damping / 2, 1 / 16)
        self._last_change = change
        return land.survey(here.coef + move, scale - (1 - self._damping) * change)


class _Sample:
    """Random rows to update on. One draw serves all the passes, since the gradient guides them."""

    def __init__(self, land: Landscape, batch: int, random: np.random.Generator) -> None:
        rows, terms = land.rows, len(land.flat.point)
        self._land, self._batch, self._random = land, batch, random
        self._block = rows.draw(int(_SAMPLE_ENTRIES / rows.entries) + 1, random)
        self._updates, self._zeros = Updates(rows, self._block), np.zeros(self._block.rows)
        # Standard terms give a row the squared length `terms`, on average.
        self._step = min(0.5 * batch / terms, 0.5)
        self._count = max(
            min(_UPDATES_PER_TERM * terms, int(_SAMPLE_ENTRIES / rows.entries), 50 * rows.rows), 1
        )

    @property
    def updates(self) -> int:
        return -(-self._count // self._batch)

    def lead(self, here: Position, downhill: Array, stiffness: Array) -> Array:
        return self._run(here, 0 * downhill, downhill, stiffness)[1]

    def lengthen_until_it_forgets(self, here: Position) -> bool:
        """Whether a run can be long enough to forget a random start, in every direction."""
        start, stiffness, shortest = (
            self._random.normal(size=len(here.coef)),
            self._land.stiffness(0),
            self._count,
        )
        if self._block.rows < 20 * len(start):
            return False
        while (left := np.linalg.norm(self._run(here, start, 0, stiffness)[0])) > 1e-3:
            if 3 * self._count * self._land.rows.entries > _MOST_ENTRIES or not np.isfinite(left):
                self._count = shortest
                return False
            self._count *= 3
        return True

    def _run(self, here: Position, start: Array, drift: Array | float, decay: Array) -> tuple[Array, Array]:
        land, weights = self._land, weights_of(self._block)
        if land.loss:
            weights = (
                weights * land.linearised(land.residuals(self._block, here.coef), self._block, here.scale)[1]
            )
        curvature = here.curvature or 1
        self._updates.aim(self._step, drift / curvature, decay / curvature)
        order = self._random.integers(self._block.rows, size=self._count)
        return self._updates.run(
            start, self._zeros, weights / (weights.mean() or 1), order, self._batch, True
        )
