"""Quantile regression on rows held in memory, by Mehrotra's primal-dual interior-point method.

Each residual is `over` − `under`. Its pull lies between q − 1 and q, and has `room` to each end. At the
optimum a part is 0 unless its room is. Each Newton step is a weighted least-squares problem.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.block import Block, weights_of
from .._numerics.double_double import DD, rounded
from .._numerics.jit import ROUNDOFF, Array
from .iteration import MOST_ROUNDS, Settled
from .reweighted import Point, Reweighted, Step

_CLOSED = 1e-11  # A smaller gap, beside the residuals, would let rounding decide between fits that tie.
_SIDES = np.array([[1.0], [-1.0]])


class _Iterate(NamedTuple):
    parts: Array  # `over` and `under`, as two rows.
    rooms: Array

    def typical_residual(self, spread: float) -> float:
        """Of the rows clearly off the curve. At first these may be outliers, so y's `spread` caps it."""
        sizes, off = self.parts.sum(axis=0), self.rooms.min(axis=0) < 1e-4 * self.rooms.max(axis=0)
        return float(max(np.median(sizes), min(np.median(sizes[off]), spread) if off.any() else 0))

    def moved(self, change: _Iterate, margin: float) -> tuple[_Iterate, float]:
        """As far as stays positive, and how far that is."""
        worst = max((-change.parts / self.parts).max(), (-change.rooms / self.rooms).max())
        share = (1 - margin) / max(worst, 1 - margin)
        return _Iterate(self.parts + share * change.parts, self.rooms + share * change.rooms), share


def solve_held(rows: Reweighted, q: float, coef: DD) -> Settled:
    block = rows.problem.only_block()
    shares = weights_of(block) / rows.weight

    def gap_of(iterate: _Iterate) -> float:
        return float((iterate.parts * iterate.rooms * shares).sum() / 2)

    y = rounded(block.targets)[0]
    apart = abs(y - np.median(y))
    point, spread = rows.point(coef, 0), float(np.median(apart[apart > 0])) if apart.any() else 0
    residuals = point.residuals(block)
    parts = np.maximum(_SIDES * residuals, 0) + max((abs(residuals) * shares).sum(), rows.least_scale(point))
    now, earlier = _Iterate(parts, np.full(parts.shape, 0.5)), coef
    for rounds in range(1, MOST_ROUNDS + 1):  # noqa: B007
        point, gap, scale = rows.point(coef, 0), gap_of(now), now.typical_residual(spread)
        # Aiming straight at a gap of 0 gives the answer, once the rows on the curve stand out.
        answer, straight = _newton(rows, block, q, point, scale, now, 0 * parts)
        change, earlier = answer.coef - earlier, answer.coef
        still = abs(change.hi).max() <= ROUNDOFF * scale and gap < 1e-6 * scale
        if converged := still or gap <= max(_CLOSED * scale, 64 * rows.least_scale(point)):
            break
        centring = (gap_of(now.moved(straight, 0)[0]) / gap) ** 3
        aims = max(centring, 1e-4) * gap - straight.parts * straight.rooms
        step, corrected = _newton(rows, block, q, point, scale, now, aims)
        now, share = now.moved(corrected, 0.005)
        coef += (step.coef - coef) * share
    return Settled(answer, [change], scale, rounds, converged)


def _newton(
    rows: Reweighted, block: Block, q: float, point: Point, scale: float, now: _Iterate, aims: Array
) -> tuple[Step, _Iterate]:
    """Towards parts · rooms = aims."""
    parts, rooms = now
    weights, offsets = 1 / (parts / rooms).sum(axis=0), (_SIDES * aims / rooms).sum(axis=0)
    pulls = np.where(rooms[0] < rooms[1], q - rooms[0], q - 1 + rooms[1])

    def linearise(residuals: Array, _: Array) -> tuple[Array, Array]:
        return (pulls + weights * (residuals - offsets)) / 2, weights / 2

    step = rows.step(point, scale, linearise, weights.max(), 2.0**-110)
    closing = _SIDES * weights * (rows.point(step.coef, 0).residuals(block) - offsets)
    return step, _Iterate((aims + parts * closing) / rooms - parts, -closing)
