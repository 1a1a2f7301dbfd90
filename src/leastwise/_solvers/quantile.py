"""Quantile regression on any number of rows, holding only those near the curve (Portnoy and Koenker, 1997).

Rows that stay on one side count only through their mean, so each side's become one heavy row. The answer
is exact once none of them has crossed over.

Quantile regression on rows held in memory, by Mehrotra's primal-dual interior-point method.

Each residual is `over` − `under`. Its pull lies between q − 1 and q, and has `room` to each end. At the
optimum a part is 0 unless its room is. Each Newton step is a weighted least-squares problem.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._problem.losses import Quantile
from .._problem.matrix import Problem
from .._problem.moments import Block, Scaling, joined, weights_of
from .irls import MOST_ROUNDS, Point, Reweighted, Settled, Step, quantile, quantile_scale, reweight

_ROWS_PER_TERM = 100
_CELLS_HELD = 2**21


def solve_quantile(rows: Reweighted, loss: Quantile, coef: DD) -> Settled:
    terms = rows.problem.scaling.terms
    held = max(min(_ROWS_PER_TERM * terms, _CELLS_HELD // terms), 5 * terms, 4 * rows.rows**0.5)
    if rows.rows < 2 * held:
        return solve_held(_holding(rows, rows.problem.reduce(lambda block: [block], True)), loss.q, coef)
    share = held / rows.rows
    rough = reweight(rows, coef, partial(quantile_scale, share=share / 6), enough=0.3)
    first, rounds = rows.point(rough.step.coef, rough.scale), rough.rounds
    screen = _Screen(first, rows.size_of_residuals(first, share))
    while True:
        found = solve_held(_holding(rows, screen.gather(rows.problem)), loss.q, first.coef)
        rounds += found.rounds
        wider = screen.widened(rows, Point(found.step.coef, first.scaling, first.precise), held)
        if wider is None:
            return found._replace(rounds=rounds)
        screen = wider


def _holding(rows: Reweighted, blocks: list[Block]) -> Reweighted:
    problem = rows.problem
    held = Problem.holding(joined(blocks), problem.scaling, True, problem.roundings is not None)
    return replace(rows, problem=held)


@dataclass(frozen=True)
class _Screen:
    first: Point
    band: float
    trials: tuple[tuple[Point, float], ...] = ()  # Rows that cross within some share of the way to each.

    def _held(self, block: Block, residuals: Array) -> Array:
        held = abs(residuals) <= self.band
        for point, way in self.trials:
            held |= _crossings(residuals, point.residuals(block)) <= way
        return held

    def gather(self, problem: Problem) -> list[Block]:
        scaling = problem.scaling

        def of_block(block: Block) -> list[tuple[Block, Array]]:
            residuals = self.first.residuals(block)
            held = self._held(block, residuals)
            sides = weights_of(block) * (~held & np.array([residuals > 0, residuals < 0]))
            values = [
                scaling.apply(written_out(block.columns)),
                rounded(block.targets),
                np.ones((1, block.rows)),
            ]
            return [
                (
                    block.take(np.flatnonzero(held)),
                    np.vstack([np.einsum("ji,si->js", v, sides) for v in values]),
                )
            ]

        blocks, sums = zip(*problem.reduce(of_block, self._precise(problem), 2 * scaling.terms), strict=True)
        return [*blocks, _heavy_rows(np.sum(sums, axis=0), scaling)]

    def _precise(self, problem: Problem) -> bool:
        return self.first.precise or problem.roundings is not None

    def widened(self, rows: Reweighted, point: Point, most: float) -> _Screen | None:
        """With the rows that cross first on the way to a point, or None if none crosses."""
        problem = rows.problem

        def ways(block: Block) -> Array:
            residuals = self.first.residuals(block)
            return np.where(self._held(block, residuals), 2, _crossings(residuals, point.residuals(block)))

        precise = self._precise(problem)
        count = problem.reduce(lambda block: int((ways(block) < 1).sum()), precise, 6)
        if not count:
            return None
        way = 1.0
        if count > most:
            way = quantile(problem.unweighted().reduce, ways, most / rows.rows, rows.rows, False, precise)
        return replace(self, trials=(*self.trials, (point, way * (1 + 1e-9))))


def _crossings(before: Array, after: Array) -> Array:
    """The share of the way at which each residual changes sign, or 2 if it does not."""
    return np.where(np.sign(before) == -np.sign(after), abs(before / (before - after)), 2)


def _heavy_rows(sums: Array, scaling: Scaling) -> Block:
    sums, own = sums[:, sums[-1] > 0], slice(scaling.intercept, scaling.terms)
    means = sums[:-1] / sums[-1]
    return Block(
        DD.of(means[:-1] / scaling.scale[own, None]) + scaling.shift[own, None], means[-1:], sums[-1:]
    )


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
