"""Quantile regression (Koenker and Bassett, 1978), by an interior point on the rows near the curve.

With each residual written as u − v for u, v ≥ 0, minimising Σ w·(q·u + (1 − q)·v) is a linear programme. Each
row's dual variable ψ lies between q − 1 and q, with a slack to each end. At the optimum u and v are each 0
unless their slack is. Mehrotra's (1992) predictor-corrector method drives those products to 0, and each of
its Newton steps is a weighted least-squares problem.

On many rows, those far from a rough fit count only through their mean, so each side's become one heavy row
(Portnoy and Koenker, 1997). The answer is exact once a pass shows that none of them has crossed the curve.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.losses import Quantile
from .._problem.matrix import ModelMatrix
from .._problem.moments import Block, Scaling, joined_blocks, weights_of, written_out
from .irls import MOST_ROUNDS, IRLSProblem, IRLSResult, Point, Step, quantile, quantile_scale, reweight

_ROWS_PER_TERM = 100
_CELLS_HELD = 2**21


def solve_quantile(rows: IRLSProblem, loss: Quantile, coef: DD) -> IRLSResult:
    """From a start, on any number of rows."""
    terms = rows.matrix.scaling.terms
    held = max(min(_ROWS_PER_TERM * terms, _CELLS_HELD // terms), 5 * terms, 4 * rows.rows**0.5)
    if rows.rows < 2 * held:
        return solve_held(_holding(rows, rows.matrix.reduce(lambda block: [block], True)), loss.q, coef)
    share = held / rows.rows
    rough = reweight(rows, coef, partial(quantile_scale, share=share / 6), enough=0.3)
    first, rounds = rows.point(rough.step.coef, rough.scale), rough.rounds
    screen = _Screen(first, rows.size_of_residuals(first, share))
    while True:
        found = solve_held(_holding(rows, screen.gather(rows.matrix)), loss.q, first.coef)
        rounds += found.rounds
        wider = screen.widened(rows, Point(found.step.coef, first.scaling, first.precise), held)
        if wider is None:
            return found._replace(rounds=rounds)
        screen = wider


def _holding(rows: IRLSProblem, blocks: list[Block]) -> IRLSProblem:
    matrix = rows.matrix
    held = ModelMatrix.holding(joined_blocks(blocks), matrix.scaling, True, matrix.roundings is not None)
    return replace(rows, matrix=held)


@dataclass(frozen=True)
class _Screen:
    """Which rows are held: those within a `band` of a `first` fit, and those that later trials saw cross."""

    first: Point
    band: float
    trials: tuple[tuple[Point, float], ...] = ()  # Rows that cross within some share of the way to each.

    def _held(self, block: Block, residuals: Array) -> Array:
        held = abs(residuals) <= self.band
        for point, way in self.trials:
            held |= _crossings(residuals, point.residuals(block)) <= way
        return held

    def gather(self, matrix: ModelMatrix) -> list[Block]:
        """The held rows, and a last block with one heavy row for the others on each side."""
        scaling = matrix.scaling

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

        blocks, sums = zip(*matrix.reduce(of_block, self._precise(matrix), 2 * scaling.terms), strict=True)
        return [*blocks, _heavy_rows(np.sum(sums, axis=0), scaling)]

    def _precise(self, matrix: ModelMatrix) -> bool:
        return self.first.precise or matrix.roundings is not None

    def widened(self, rows: IRLSProblem, point: Point, most: float) -> _Screen | None:
        """With the rows that cross first on the way to a point, or None if none crosses."""
        matrix = rows.matrix

        def ways(block: Block) -> Array:
            residuals = self.first.residuals(block)
            return np.where(self._held(block, residuals), 2, _crossings(residuals, point.residuals(block)))

        precise = self._precise(matrix)
        count = matrix.reduce(lambda block: int((ways(block) < 1).sum()), precise, 6)
        if not count:
            return None
        way = 1.0
        if count > most:
            way = quantile(matrix.unweighted().reduce, ways, most / rows.rows, rows.rows, False, precise)
        return replace(self, trials=(*self.trials, (point, way * (1 + 1e-9))))


def _crossings(before: Array, after: Array) -> Array:
    """The share of the way at which each residual changes sign, or 2 if it does not."""
    return np.where(np.sign(before) == -np.sign(after), abs(before / (before - after)), 2)


def _heavy_rows(sums: Array, scaling: Scaling) -> Block:
    sums, slopes = sums[:, sums[-1] > 0], slice(scaling.intercept, scaling.terms)
    means = sums[:-1] / sums[-1]
    return Block(
        DD.of(means[:-1] / scaling.scale[slopes, None]) + scaling.shift[slopes, None], means[-1:], sums[-1:]
    )


_CLOSED = 1e-11  # A smaller gap, beside the residuals, would let rounding decide between fits that tie.
_SIDES = np.array([[1.0], [-1.0]])


class _Iterate(NamedTuple):
    """u and v, and their slacks, each as (2, rows)."""

    parts: Array
    slacks: Array

    def typical_residual(self, spread: float) -> float:
        """The size of those clearly off the curve.

        At first these may be outliers, so y's `spread` caps it.
        """
        sizes, off = self.parts.sum(axis=0), self.slacks.min(axis=0) < 1e-4 * self.slacks.max(axis=0)
        return float(max(np.median(sizes), min(np.median(sizes[off]), spread) if off.any() else 0))

    def moved(self, change: _Iterate, margin: float) -> tuple[_Iterate, float]:
        """Along a change as far as stays positive by a margin, and the share of it that this is."""
        worst = max((-change.parts / self.parts).max(), (-change.slacks / self.slacks).max())
        share = (1 - margin) / max(worst, 1 - margin)
        return _Iterate(self.parts + share * change.parts, self.slacks + share * change.slacks), share


def solve_held(rows: IRLSProblem, q: float, coef: DD) -> IRLSResult:
    """The interior-point method, on rows that are one block."""
    block = rows.matrix.only_block()
    shares = weights_of(block) / rows.weight

    def gap_of(iterate: _Iterate) -> float:
        return float((iterate.parts * iterate.slacks * shares).sum() / 2)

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
        aims = max(centring, 1e-4) * gap - straight.parts * straight.slacks
        step, corrected = _newton(rows, block, q, point, scale, now, aims)
        now, share = now.moved(corrected, 0.005)
        coef += (step.coef - coef) * share
    return IRLSResult(answer, [change], scale, rounds, converged)


def _newton(
    rows: IRLSProblem, block: Block, q: float, point: Point, scale: float, now: _Iterate, aims: Array
) -> tuple[Step, _Iterate]:
    """One Newton step towards parts · slacks = aims: the fit, and the change to the iterate."""
    parts, slacks = now
    weights, offsets = 1 / (parts / slacks).sum(axis=0), (_SIDES * aims / slacks).sum(axis=0)
    psi = np.where(slacks[0] < slacks[1], q - slacks[0], q - 1 + slacks[1])

    def linearise(residuals: Array, _: Array) -> tuple[Array, Array]:
        return (psi + weights * (residuals - offsets)) / 2, weights / 2

    step = rows.step(point, scale, linearise, weights.max(), 2.0**-110)
    closing = _SIDES * weights * (rows.point(step.coef, 0).residuals(block) - offsets)
    return step, _Iterate((aims + parts * closing) / slacks - parts, -closing)
