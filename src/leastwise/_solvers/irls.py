"""One target's rows, and the weighted least-squares problem that stands in for a loss near some fit.

Reweighting until the fit stands still, sped up by Anderson's mixing of the last few steps.

An exact weighted quantile of a value per row, in passes whose memory does not grow with the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .. import _thresholds
from .._data.engine import progress
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._kernels.matvec import combinations
from .._kernels.precise import apply_maps
from .._problem.constraints import Constraint
from .._problem.losses import MAD_OF_NORMAL, RowLoss
from .._problem.matrix import Problem, Reduce
from .._problem.moments import Block, Scaling, scale_for, weights_of
from .._problem.penalties import Penalty
from .direct import Solver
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
        """The fitted values and the residuals."""
        columns, scaling, coef = written_out(block.columns), self.scaling, self.coef.hi
        own = slice(scaling.intercept, scaling.terms)
        fitted: Numbers
        if self.precise or isinstance(columns, DD):
            fitted = scaling.combine(self.coef.T, columns)
        else:
            fitted = combinations(columns, scaling.shift[own], coef[own] * scaling.scale[own, None])
            fitted += coef[0] * scaling.intercept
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
        return replace(
            scaling,
            shift=np.append(scaling.shift[: scaling.terms], coef[0] * scaling.intercept),
            scale=np.append(scaling.scale[: scaling.terms], scale_for(spread)),
        )


class Step(NamedTuple):
    solution: Solution
    coef: DD  # As a `Point` holds it.


@dataclass(frozen=True)
class Reweighted:
    solver: Solver  # Of the rows as they came, for what is learned of the terms.
    problem: Problem  # Of one target.
    penalty: Penalty | None
    constraint: Constraint | None
    rows: int
    weight: float
    loss: RowLoss

    @property
    def counted(self) -> bool:
        """Whether the weights count in the scale, as repeated rows would."""
        return self.problem.weighted and not self.loss.root

    def coef_of(self, solution: Solution) -> DD:
        ours, theirs = self.problem.scaling, solution.scaling
        return apply_maps([theirs.undo, ours.redo], solution.estimate.working) / theirs.target_scale

    def point(self, coef: DD, scale: float) -> Point:
        """Its residuals are good to a small share of this `scale`."""
        precise = self.problem.small or bool(ROUNDOFF * abs(coef.hi).sum() > 1e-12 * scale)
        return Point(coef, self.problem.scaling, precise)

    def size_of_residuals(self, point: Point, share: float) -> float:
        """What this share of them does not exceed."""
        return quantile(
            self.problem.reduce, partial(self.sizes, point), share, self.rows, self.counted, point.precise
        )

    def sizes(self, point: Point, block: Block) -> Array:
        return self.loss.sizes(point.residuals(block), weights_of(block))

    def least_scale(self, point: Point) -> float:
        """Below it, residuals are 0 for all that float64 can tell."""
        return max(2.0**-60 * max(point.size, self._least_target), 1e-290)

    @cached_property
    def _least_target(self) -> float:
        def least(block: Block) -> list[float]:
            sizes = abs(rounded(block.targets))
            return [sizes.min(initial=np.inf, where=sizes > 0)]

        return float(np.nan_to_num(min(self.problem.reduce(least, False, 2)), posinf=1))

    def step(
        self, point: Point, scale: float, linearise: Linearise, unit: float, least: float = _LEAST_WEIGHT
    ) -> Step:
        """Minimise the squares that stand in for the loss at a point. Their weights are up to `unit`."""

        def reweighted(block: Block) -> Block:
            fitted, residuals = point.split(block)
            pulls, weights = linearise(residuals, weights_of(block))
            weights = np.maximum(weights / unit, least)
            return Block(block.columns, fitted + pulls / unit / weights, (weights * weights_of(block))[None])

        problem = self.problem.changed(reweighted, point.precise)
        problem = replace(problem, scaling=point.scaled_for(scale), weighted=True)
        solver = Solver(problem, self.solver.design, self.solver.wide, learner=self.solver)
        if solver.wide:
            weight = problem.reduce(lambda block: weights_of(block).sum(), True)
        else:
            guess = (point.coef * problem.scaling.target_scale - problem.scaling.origin).hi
            state = problem.state(guess=None if problem.small else guess)
            # Far outliers would inflate the standard errors that a large problem's accuracy is judged by.
            inflated = state.squares[0] > state.weight * (100 * scale * problem.scaling.target_scale[0]) ** 2
            solver.known, weight = (replace(problem, small=problem.small or inflated), state), state.weight
        # The solver takes a mean over the new weights, and the objective is one over the old.
        ratio = self.weight / (weight * unit)
        solution = solver.solve(
            self.penalty and self.penalty.at(self.penalty.strengths(1)[0] * ratio), self.constraint
        )
        if control := solution.control:
            control = replace(control, equivalent_strength=control.equivalent_strength / ratio)
        return Step(replace(solution, control=control), self.coef_of(solution))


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


_BITS = 14  # Settled by each histogram.


def quantile(
    reduce: Reduce, sizes: Callable[[Block], Array], share: float, rows: int, weighted: bool, precise: bool
) -> float:
    """Of sizes, which are not negative and so sort as their bits do. Between two, it is their midpoint."""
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
