"""Quantile regression on rows held in memory, by Mehrotra's primal-dual interior-point method.

Each residual is `over` − `under`. Its pull lies between q − 1 and q, and has `room` to each end. At the
optimum a part is 0 unless its room is. Each Newton step is a weighted least-squares problem.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.block import Block, weights_of
from .._numerics.double_double import DD
from .._numerics.jit import ROUNDOFF, Array
from .iteration import MOST_ROUNDS, Settled
from .reweighted import Point, Reweighted, Step

_SIDES = np.array([[1.0], [-1.0]])


class _Iterate(NamedTuple):
    parts: Array  # `over` and `under`, as two rows.
    rooms: Array

    def moved(self, change: _Iterate, margin: float) -> tuple[_Iterate, float]:
        """As far as stays positive, and how far that is."""
        worst = max((-change.parts / self.parts).max(), (-change.rooms / self.rooms).max())
        share = (1 - margin) / max(worst, 1 - margin)
        return _Iterate(self.parts + share * change.parts, self.rooms + share * change.rooms), share


def solve_held(rows: Reweighted, q: float, coef: DD) -> Settled:
    block: Block = rows.problem.reduce(lambda block: block, True)
    shares = weights_of(block) / rows.weight

    def gap_of(iterate: _Iterate) -> float:
        return float((iterate.parts * iterate.rooms * shares).sum() / 2)

    point = rows.point(coef, 0)
    residuals = point.residuals(block)
    parts = np.maximum(_SIDES * residuals, 0) + max((abs(residuals) * shares).sum(), rows.least_scale(point))
    now, earlier = _Iterate(parts, np.full(parts.shape, 0.5)), coef
    for rounds in range(1, MOST_ROUNDS + 1):  # noqa: B007
        point, gap, scale = rows.point(coef, 0), gap_of(now), float(np.median(now.parts.sum(axis=0)))
        # Aiming straight at a gap of 0 gives the answer, once the rows on the curve stand out.
        answer, straight = _newton(rows, block, q, point, scale, now, 0 * parts)
        change, earlier = answer.coef - earlier, answer.coef
        still = abs(change.hi).max() <= ROUNDOFF * scale and gap < 1e-6 * scale
        if converged := still or gap <= max(1e-14 * scale, 64 * rows.least_scale(point)):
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

    def linearise(residuals: Array) -> tuple[Array, Array]:
        return (pulls + weights * (residuals - offsets)) / 2, weights / 2

    step = rows.step(point, scale, linearise, weights.max(), 2.0**-110)
    closing = _SIDES * weights * (rows.point(step.coef, 0).residuals(block) - offsets)
    return step, _Iterate((aims + parts * closing) / rooms - parts, -closing)
