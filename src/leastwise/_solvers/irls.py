"""Iteratively reweighted least squares for a robust loss (Holland and Welsch, 1977).

With ψ half the derivative of the loss, and the residuals r of the last fit, each round solves a weighted
least-squares problem with the weights v = ψ(r) / r and the working response f + ψ(r) / v. Those squares have
the loss's slope at r and lie above it, so the loss falls. The scale is median |r| / 0.6745 unless it is held.

That iteration converges linearly, so it is sped up by Anderson's (1965) mixing of the last few steps.
On many rows the median is exact all the same: histograms of its leading bits narrow it down, pass by pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .. import _thresholds
from .._data.engine import progress
from .._kernels.dense import row_norms, scale_for
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._problem.losses import MAD_OF_NORMAL, BaseLoss, RowLoss
from .._problem.matrix import MapReduce, ModelMatrix
from .._problem.moments import Block, Scaling, weights_of
from .._problem.problem import Problem
from .direct import DirectSolver
from .solution import Solution

# From residuals and weights to half the loss's derivative, and the weights of squares with those slopes.
Linearise = Callable[[Array, Array], tuple[Array, Array]]

_LEAST_WEIGHT = 2.0**-60  # Such a row holds in place what no other row determines, and does no more.


@dataclass(frozen=True)
class Point:
    """A fit, as coefficients of the working terms in the units of y."""

    coef: DD  # (terms, 1)
    scaling: Scaling
    precise: bool  # Whether its residuals need double-double.

    def split(self, block: Block) -> tuple[Numbers, Array]:
        """The fitted values as (1, rows), and the residuals as (rows,)."""
        fitted = self.scaling.matvec(self.coef, block.columns, self.precise)
        return fitted, rounded(block.targets - fitted)[0]

    def residuals(self, block: Block) -> Array:
        return self.split(block)[1]

    @property
    def size(self) -> float:
        return float(abs(self.coef.hi).sum())

    def scaled_for(self, scale: float) -> Scaling:
        """With a shift and scale of y that follow the fit, so that outliers have no say in them."""
        scaling, coef = self.scaling, self.coef.hi[:, 0]
        spread = max(abs(coef[scaling.intercept :]).max(initial=0), scale, ROUNDOFF * abs(coef[0]))
        return scaling.with_targets(coef[0] * scaling.intercept, scale_for(spread))


class Step(NamedTuple):
    """One weighted least-squares solve."""

    solution: Solution
    coef: DD  # As a `Point` holds it.


@dataclass(frozen=True)
class IRLSProblem:
    """One target's rows under a loss. `rows` is their count, and `weight` their Σ w."""

    solver: DirectSolver  # Of the rows as they came, for what is learned of the terms.
    matrix: ModelMatrix  # Of one target.
    problem: Problem  # Its penalties and constraints.
    rows: int
    weight: float
    loss: RowLoss

    @property
    def observations(self) -> float:
        """How many rows they stand for."""
        return max(self.weight, self.rows) if self.loss.counted else self.rows

    @property
    def counted(self) -> bool:
        """Whether the weights count in the scale, as repeated rows would."""
        return self.matrix.weighted and not self.loss.root

    def counts(self, block: Block) -> Array:
        """How often each row counts in the scale."""
        return weights_of(block) if self.counted else np.ones(block.rows)

    def under(self, loss: BaseLoss) -> IRLSProblem:
        return replace(self, loss=replace(self.loss, criterion=loss))

    def coef_of(self, solution: Solution) -> DD:
        """A solution's coefficients, as a `Point` holds them."""
        ours, theirs = self.matrix.scaling, solution.scaling
        return apply_maps([theirs.undo, ours.redo], solution.estimate.working) / theirs.target_scale

    def point(self, coef: DD, scale: float) -> Point:
        """A fit whose residuals are good to a small share of this `scale`."""
        precise = self.matrix.thorough or bool(ROUNDOFF * abs(coef.hi).sum() > 1e-12 * scale)
        return Point(coef, self.matrix.scaling, precise)

    def size_of_residuals(self, point: Point, share: float) -> float:
        """The quantile of |r| at this share."""
        return quantile(
            self.matrix.for_residuals,
            partial(self.sizes, point),
            share,
            self.rows,
            self.counted,
            point.precise,
        )

    def sizes(self, point: Point, block: Block) -> Array:
        return self.loss.sizes(point.residuals(block), weights_of(block))

    def least_scale(self, point: Point) -> float:
        """The scale below which residuals are 0 for all that float64 can tell."""
        return max(2.0**-60 * max(point.size, self._least_target), 1e-290)

    @cached_property
    def _least_target(self) -> float:
        def least(block: Block) -> list[float]:
            sizes = abs(rounded(block.targets))
            return [float(sizes.min(initial=np.inf, where=sizes > 0))]

        return float(np.nan_to_num(min(self.matrix.for_residuals(least, False, 2)), posinf=1))

    def step(
        self, point: Point, scale: float, linearise: Linearise, unit: float, least: float = _LEAST_WEIGHT
    ) -> Step:
        """One round from a point: minimise the squares that majorise the loss.

        Their weights are up to `unit`.
        """

        def reweighted(block: Block) -> Block:
            fitted, residuals = point.split(block)
            psi, weights = linearise(residuals, weights_of(block))
            weights = np.maximum(weights / unit, least)
            return Block(block.columns, fitted + psi / unit / weights, (weights * weights_of(block))[None])

        matrix = self.matrix.changed(reweighted, point.precise)
        matrix = replace(matrix, scaling=point.scaled_for(scale), weighted=True)
        solver = DirectSolver(matrix, self.solver.design, self.solver.wide, self.solver)
        if solver.has_bands_for(self.problem) and (sums := solver.band_moments):
            weight = sums.weight
        elif solver.wide:
            weight = matrix.reduce(lambda block: weights_of(block).sum(), True)
        else:
            guess = (point.coef * matrix.scaling.target_scale - matrix.scaling.origin).hi
            moments = matrix.moments(guess=None if matrix.thorough else guess)
            # Far outliers would inflate the standard errors that a large problem's accuracy is judged by.
            inflated = (
                moments.squares[0] > moments.weight * (100 * scale * matrix.scaling.target_scale[0]) ** 2
            )
            solver.start_from(replace(matrix, thorough=matrix.thorough or inflated), moments)
            weight = moments.weight
        # The solver takes a mean over the new weights, and the objective is one over the old.
        ratio = self.weight / (weight * unit)
        solution = solver.solve(self.problem.scaled(ratio))
        if solution.regularisation:
            solution = solution.with_effect(equivalent_strength=solution.effect.equivalent_strength / ratio)
        return Step(solution, self.coef_of(solution))


MOST_ROUNDS = 1000
_MEMORY = 5
_NEAR = 0.02  # A loss with several minima is hurried only once its steps are this small beside the scale.
_STALLED_ROUNDS = 6


class IRLSResult(NamedTuple):
    """The last step, and how the iteration got there."""

    step: Step
    error_vectors: list[DD]  # Changes to the coefficients that their error may be as large as.
    scale: float
    rounds: int
    converged: bool


# Gives the scale at a point. It is told the last one, which at first is infinite.
Scale = Callable[[IRLSProblem, Point, float], float]


def quantile_scale(rows: IRLSProblem, point: Point, _: float, share: float = 0.5) -> float:
    """The `Scale` from a quantile of |r|. For the median it is the standard deviation of normal noise."""
    return rows.size_of_residuals(point, share) / MAD_OF_NORMAL


def reweight(rows: IRLSProblem, coef: DD, scale_at: Scale = quantile_scale, enough: float = 0) -> IRLSResult:
    """Iterate from `coef` until a step is under `enough` of the scale, or by default until it is rounding."""
    loss = rows.loss
    enough = enough or (2 * ROUNDOFF if rows.matrix.thorough else 3e-9 / rows.rows**0.5)
    anderson, scale, converged = _Anderson(), np.inf, False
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
            coef = anderson.next(coef, move, loss.criterion.convex or sizes[-1] < _NEAR * scale)
            advance(f"scale {scale:.4g}")
    error_vectors = [DD.of(anderson.error_ratio * change) for change in (move, (coef - step.coef).hi)]
    return IRLSResult(step, error_vectors, scale, len(sizes), converged)


def _length(vector: Array) -> float:
    return float(row_norms(vector.T)[0])


@dataclass
class _Anderson:
    """Given each point and the move that reweighting makes from it, it says where to go next.

    That is the mixture of the last few points whose mixed move is shortest. A leap that makes the move longer
    is undone, and the next is trusted less.
    """

    points: list[DD] = field(default_factory=list)
    moves: list[Array] = field(default_factory=list)
    damping: float = 1
    mixed: bool = False
    trust: float = 1e3  # How many times its move a leap may be.
    error_ratio: float = 4  # How many times its move a point may be from the answer.

    def next(self, point: DD, move: Array, hurry: bool) -> DD:
        size = _length(move)
        if self.moves and size:
            last = self.moves[-1]
            travelled, changed = _length((point - self.points[-1]).hi), _length(move - last)
            self.error_ratio = min(max(self.error_ratio, 4 * travelled / (changed + 1e-300)), 1e6)
            if size > _length(last) and self.mixed:
                self.trust = max(travelled / _length(last) / 4, 2)
                point, move, size, self.points, self.moves = self.points[-1], last, _length(last), [], []
            elif self.mixed:
                self.trust *= 2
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
        return point + leap * min(1, self.trust * size / _length(leap))


_BITS = 14  # Settled by each histogram.


def quantile(
    reduce: MapReduce, sizes: Callable[[Block], Array], share: float, rows: int, weighted: bool, precise: bool
) -> float:
    """The exact weighted quantile of `sizes`, in memory that does not grow with the rows.

    Sizes are not negative, and so sort as their bits do. Between two of them, the quantile is their midpoint.
    """
    low, width = 0, 63  # The answer's bits lie from `low` up to low + 2^width.

    def placed(block: Block) -> tuple[Array, Array, Array]:
        values = sizes(block)
        return values, weights_of(block) if weighted else np.ones(block.rows), values.view(np.int64) - low

    def histogram(block: Block) -> Array:
        _, weights, bits = placed(block)
        bins = np.clip(bits >> width, -1, 2**_BITS) + 1
        return np.array([np.bincount(bins, w, 2**_BITS + 2) for w in (weights, None)])

    while rows > _thresholds.SORTED_ROWS[weighted] and width:
        width = max(width - _BITS, 0)
        weights, counts = reduce(histogram, precise, 6)
        chosen = int(np.clip(np.searchsorted(weights.cumsum(), share * weights.sum()), 1, 2**_BITS))
        low, rows = low + ((chosen - 1) << width), counts[chosen]
    if width == 63 and not weighted:
        return _unweighted(np.concatenate(reduce(lambda block: [sizes(block)], precise, 2)), share)

    def gathered(block: Block) -> list[Array]:
        """The rows in range. One entry stands for all those below, and one for all those above."""
        values, weights, bits = placed(block)
        below, above = bits < 0, bits >> width > 0
        inside = np.array([values, weights])[:, ~(below | above)]
        inside = inside if width or not inside.size else np.array([inside[0, :1], inside[1:].sum(axis=1)])
        ends = [[0, values[above].min(initial=np.inf)], [weights[below].sum(), weights[above].sum()]]
        return [inside, np.array(ends)]

    values, weights = np.hstack(reduce(gathered, precise, 6))
    order = np.flatnonzero(weights)[values[weights > 0].argsort()]
    reached = weights[order].cumsum()
    first, last = np.searchsorted(reached, share * reached[-1] * np.array([1 - 1e-14, 1 + 1e-14]))
    return float(values[order[first]] / 2 + values[order[min(last, len(order) - 1)]] / 2)


def _unweighted(values: Array, share: float) -> float:
    place = min(int(share * len(values)), len(values) - 1)
    values.partition(place)
    return float(
        values[place] / 2 + values[:place].max() / 2 if place == share * len(values) > 0 else values[place]
    )
