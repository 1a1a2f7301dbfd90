"""Quantile regression on any number of rows, holding only those near the curve (Portnoy and Koenker, 1997).

Rows that stay on one side count only through their mean, so each side's become one heavy row. The answer
is exact once none of them has crossed over.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._controls.losses import Quantile
from .._numerics.block import Block, joined, weights_of
from .._numerics.double_double import DD, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import Array
from .._numerics.scaling import Scaling
from .._solvers.problem import Problem
from .interior import solve_held
from .iteration import Settled, quantile_scale, reweight
from .order import quantile
from .reweighted import Point, Reweighted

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
