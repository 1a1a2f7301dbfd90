"""One target's rows, and the weighted least-squares problem that stands in for a loss near some fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._controls.constraints import Constraint
from .._controls.penalties import Penalty
from .._controls.row_loss import RowLoss
from .._numerics.block import Block, weights_of
from .._numerics.double_double import DD, Numbers, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.linear import combinations
from .._numerics.maps import apply_maps
from .._numerics.scaling import Scaling, scale_for
from .._solvers.problem import Problem
from .._solvers.solution import Solution
from .._solvers.solver import Solver
from .order import quantile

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
