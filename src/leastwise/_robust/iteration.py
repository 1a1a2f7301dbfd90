"""Reweighting until the fit stands still, sped up by Anderson's mixing of the last few steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from .._controls.losses import MAD_OF_NORMAL
from .._numerics.dense import row_norms
from .._numerics.double_double import DD
from .._numerics.jit import ROUNDOFF, Array
from .._sources.progress import progress
from .reweighted import Point, Reweighted, Step

MOST_ROUNDS = 1000
_MEMORY = 5
_NEAR = 0.02  # A loss with several minima is hurried only once its steps are this small beside the scale.
_STALLED_ROUNDS = 6


class Settled(NamedTuple):
    step: Step
    doubts: list[DD]  # Changes to the coefficients that their error may be as large as.
    scale: float
    rounds: int
    converged: bool


# Gives the scale at a point. It is told the last one, which at first is infinite.
Scale = Callable[[Reweighted, Point, float], float]


def quantile_scale(rows: Reweighted, point: Point, _: float, share: float = 0.5) -> float:
    return rows.size_of_residuals(point, share) / MAD_OF_NORMAL


def reweight(rows: Reweighted, coef: DD, scale_at: Scale = quantile_scale, enough: float = 0) -> Settled:
    """A step of `enough` of the scale is the last."""
    loss = rows.loss
    enough = enough or (2 * ROUNDOFF if rows.problem.small else 3e-9 / rows.rows**0.5)
    mixer, scale, converged = _Mixer(), np.inf, False
    sizes: list[float] = []
    with progress("Reweighting", "rounds") as advance:
        while not converged and len(sizes) < MOST_ROUNDS:
            point = rows.point(coef, scale)
            scale = loss.fixed_scale or scale_at(rows, point, scale)
            least = rows.least_scale(point)
            scale = max(scale, least)
            if not sizes:
                loss.criterion.check(scale * loss.typical)
            unit = (
                float(loss.linearised(scale * np.array([-4, -1, -0.1, 0.1, 1, 4]), None, scale)[1].max()) or 1
            )
            step = rows.step(rows.point(coef, scale), scale, partial(loss.linearised, scale=scale), unit)
            move = (step.coef - coef).hi
            sizes.append(_length(move))
            stalled = min(sizes[:-_STALLED_ROUNDS], default=np.inf) < 2 * min(sizes[-_STALLED_ROUNDS:])
            rounding = 1e-9 * scale + 1e-13 * point.size if stalled else least
            converged = sizes[-1] <= max(enough * scale, rounding)
            coef = mixer.next(coef, move, loss.criterion.convex or sizes[-1] < _NEAR * scale)
            advance(f"scale {scale:.4g}")
    doubts = [DD.of(mixer.slowness * change) for change in (move, (coef - step.coef).hi)]
    return Settled(step, doubts, scale, len(sizes), converged)


def _length(vector: Array) -> float:
    return float(row_norms(vector.T)[0])


@dataclass
class _Mixer:
    """Given each point and the move that reweighting makes from it, says where to go next."""

    points: list[DD] = field(default_factory=list)
    moves: list[Array] = field(default_factory=list)
    damping: float = 1
    mixed: bool = False
    boldness: float = 1e3  # How many times its move a leap may be.
    slowness: float = 4  # How many times its move a point may be from the answer.

    def next(self, point: DD, move: Array, hurry: bool) -> DD:
        size = _length(move)
        if self.moves and size:
            last = self.moves[-1]
            travelled, changed = _length((point - self.points[-1]).hi), _length(move - last)
            self.slowness = min(max(self.slowness, 4 * travelled / (changed + 1e-300)), 1e6)
            if size > _length(last) and self.mixed:
                self.boldness = max(travelled / _length(last) / 4, 2)
                point, move, size, self.points, self.moves = self.points[-1], last, _length(last), [], []
            elif self.mixed:
                self.boldness *= 2
            elif size > 0.8 * _length(last) and _length(move + last) < size:
                self.damping /= 2  # It swings to and fro.
        self.points, self.moves = [*self.points[-_MEMORY:], point], [*self.moves[-_MEMORY:], move]
        self.mixed = hurry and len(self.points) > 1 and size > 0
        if not self.mixed:
            return point + self.damping * move
        moves = np.hstack(self.moves[:-1]) - move
        points = np.hstack([(earlier - point).hi for earlier in self.points[:-1]])
        lengths = np.maximum(row_norms(moves.T), 1e-300)
        shares = np.linalg.lstsq(moves / lengths, move / size, rcond=1e-8)[0] * (size / lengths[:, None])
        leap = self.damping * move - (points + self.damping * moves) @ shares
        if np.vdot(leap / size, move / size) <= 0:
            # Going backwards leads to where the loss is flat, and not to where it is least.
            self.mixed = False
            return point + self.damping * move
        return point + leap * min(1, self.boldness * size / _length(leap))
