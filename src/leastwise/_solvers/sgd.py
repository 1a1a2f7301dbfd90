"""From the user's choices to a descent for each target, and from its end to a solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from .._data.engine import progress
from .._errors import counted, listing
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._problem.constraints import Ball, Constraint, parts_of
from .._problem.losses import RowLoss
from .._problem.moments import Block, State
from .._problem.penalties import Penalty, Ridge
from .cholesky import Estimate
from .dispatch import SGD
from .sgd_methods import Automatic, Textbook
from .sgd_objective import Flat, Landscape, Length, Position, Standard
from .solution import Control, Run, Solution, side_by_side, to_user


@dataclass(frozen=True)
class Descender:
    rows: Standard
    loss: RowLoss | None
    options: SGD

    def solve(
        self, penalty: Penalty | None, constraint: Constraint | None, resistant: list[tuple[DD, float]] | None
    ) -> Solution:
        """`resistant` has each target's robust start, for the design's columns, and its scale."""
        scaling, count = self.rows.scaling, len(self.rows.scaling.target_scale)
        starts, solutions = self.options.start_for(self.rows.design.names, count), []
        for target in range(count):
            own = (
                penalty and penalty.for_target(target, count),
                constraint and constraint.for_target(target, count),
            )
            land, origin = self._landscape(target, *own), scaling.origin[:, target]
            start = 0 * origin
            if starts is not None:
                start = (
                    apply_maps(self.rows.from_user, starts[:, target : target + 1] * land.unit)[:, 0] - origin
                ).hi
            elif resistant:
                start = (
                    scaling.redo.times(resistant[target][0] * land.unit)[:, 0] - origin
                ).hi * self.rows.spreads
            start = _feasible(land, start, origin)
            if resistant:
                land = replace(land, held_scale=resistant[target][1])
            elif (
                self.loss and not self.loss.criterion.convex and starts is None and self.options.step is None
            ):
                start = self._least_squares(replace(land, loss=None), start)
            solutions.append(self._descend(land, start))
        return side_by_side(solutions)

    def strength_range(self, penalty: Penalty) -> tuple[float, float]:
        """Roughly where a penalty begins to matter, and where it leaves nothing."""
        diagonal = Length.of(self.rows, penalty, 0 * self.rows.spreads).diagonal
        return (0.1 / diagonal.max(), 10 / diagonal[diagonal > 0].min()) if diagonal.any() else (0, 0)

    def _landscape(self, target: int, penalty: Penalty | None, constraint: Constraint | None) -> Landscape:
        rows, strength = self.rows, penalty.strengths(1)[0] if penalty else 0
        origin, ball = rows.scaling.origin[:, target], next(iter(parts_of(constraint, Ball)), None)
        length = Length.of(rows, penalty, origin) if penalty else None
        reach = Length.of(rows, Ridge(1, ball.shrink_intercept), origin) if ball else None
        flat = Flat.of(rows, constraint, origin, rows.scaling.target_scale[target])
        return Landscape(rows, target, self.loss, strength, length if strength else None, ball, reach, flat)

    def _least_squares(self, land: Landscape, start: Array) -> Array:
        """Where the direct solver begins too, so that both find the same one of several minima."""
        method = Automatic(land, SGD(tol=1e-6), np.random.default_rng(self.options.seed))
        for latest in islice(
            method.passes(land.survey(start, np.nan)), self.options.epochs or method.most_passes
        ):
            if latest.ending is not None:
                break
        return latest.here.coef

    def _descend(self, land: Landscape, start: Array) -> Solution:
        options, scale = self.options, land.scale_at(start)
        if self.loss:
            self.loss.criterion.check(scale / land.unit * self.loss.typical)
        method = (Automatic if options.step is None else Textbook)(
            land, options, np.random.default_rng(options.seed)
        )
        here, most = land.survey(start, scale), options.epochs or method.most_passes
        history, ending = [(0, here.loss)], None
        with progress("SGD", "passes", options.epochs) as advance:
            for here, updates, ending in islice(method.passes(here), most):  # noqa: B020
                history.append((history[-1][0] + updates, here.loss))
                advance(f"loss {here.loss:.6g}")
                if ending is not None:
                    break
        if ending is None:
            done = counted(most, "pass", "passes")
            ending = f"had not converged after {done}. Raise epochs, or go on with start=fit"
        shortfall, ambiguity = ending and f"SGD {ending}.", self._ambiguity(land, method)
        run = Run(
            shortfall,
            len(history) - 1,
            here.loss,
            here.scale / land.unit * (self.loss.typical if self.loss else 1),
            np.nan,
            np.array(history),
            bool(self.loss and self.loss.root),
            ambiguity,
        )
        return self._solution(land, here, method.multiplier, run)

    def _ambiguity(self, land: Landscape, method: Automatic | Textbook) -> str:
        """Only the plainest kinds show without a terms × terms matrix."""
        rows, names = self.rows, self.rows.design.names
        idle = [names[1 + j] for j in np.flatnonzero(rows.deviations == 0)] if rows.design.intercept else []
        if land.penalty or method.multiplier:
            return ""
        if land.flat.freedom > rows.rows:
            cause = f"There are {len(names):,} terms but only {counted(rows.rows, 'row')}"
            return f"{cause}, so many fits are equally good. Add a Ridge."
        if idle and land.flat.freedom == len(names):
            return f"The data do not determine the coefficients of constant terms: {listing(idle)}."
        if method.flat_somewhere and (self.loss is None or self.loss.criterion.has_errors):
            return "Some terms are too nearly combinations of others for SGD. Solve directly, or add a Ridge."
        return ""

    def _solution(self, land: Landscape, here: Position, multiplier: float, run: Run) -> Solution:
        rows, target = self.rows, land.target
        terms = np.arange(rows.scaling.terms)
        scaling = rows.scaling.select(terms, np.array([len(terms) + target]))
        working = DD.of((here.coef / rows.spreads)[:, None]) + scaling.origin
        coef = np.where(land.flat.zeros[:, None], 0, apply_maps(to_user(rows.design, scaling), working).hi)
        squares = np.array([here.squares * rows.weight])
        estimate = Estimate(
            working, coef, np.full(coef.shape, np.inf), np.empty((len(coef), 0)), squares, 0, None
        )
        constant = scaling.select(terms[: scaling.intercept], np.array([len(terms)]))

        def totals(block: Block) -> State:
            return State.of(
                Block(np.empty((0, block.rows)), block.targets[target : target + 1], block.weights), constant
            )

        rank, biased = min(land.flat.freedom, rows.rows), bool(land.penalty or multiplier)
        control = Control.of(np.nan if biased else rank, biased, coef.shape)
        control.equivalent_strength[:] = multiplier
        return Solution(scaling, estimate, rows.reduce(totals, False), rank, False, None, control, (run,))


def _feasible(land: Landscape, start: Array, origin: Array) -> Array:
    start = land.flat.nearest(start)
    length = np.linalg.norm(land.reach.values(start)) if land.reach else 0
    return start if length <= land.radius else (start + origin) * (land.radius / length) - origin
