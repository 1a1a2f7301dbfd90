"""The solver that descends: a start and a method for each target, and from where it ends to a solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from .. import _thresholds
from .._data.engine import progress
from .._errors import InputError, counted, listing
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._kernels.threads import kept_threads
from .._problem.frame import ModelFrame
from .._problem.matrix import MapReduce, to_user
from .._problem.moments import Block, Moments, joined_blocks
from .._problem.problem import Problem, QuadraticPenalty
from .._problem.sgd_options import SGD
from .direct import DirectSolver
from .robust import RobustSolver
from .sgd_methods import SVRG, FixedStep
from .sgd_objective import AffineSet, Iterate, Objective, PenaltyNorm, StandardisedMatrix
from .solution import Coefficients, IterationInfo, Regularisation, Solution, Solver, side_by_side


@dataclass(frozen=True)
class SGDSolver(Solver):
    rows: StandardisedMatrix
    options: SGD
    frame: ModelFrame
    starts_directly: bool  # Whether the direct solver can afford an S-estimate, for a loss that needs one.

    @staticmethod
    @kept_threads()
    def of(frame: ModelFrame, options: SGD, starts_directly: bool) -> SGDSolver:
        usable = replace(frame, dataset=frame.dataset.only_usable())
        dataset, weighted = usable.dataset, frame.weighted
        passes = usable.passes(dataset.width)
        if dataset.in_memory and dataset.count * frame.width <= _thresholds.SMALL_CELLS // 4:
            passes = MapReduce.held(joined_blocks([usable.block(dataset.block(), False)]))
        rows = StandardisedMatrix.of(passes, usable.on_sample, frame.design, weighted)
        return SGDSolver(rows, options, frame, starts_directly)

    @kept_threads()
    def solve(self, problem: Problem) -> Solution:
        rows, loss, solutions = self.rows, problem.loss and problem.loss.criterion, []
        scaling, count = rows.scaling, self.frame.targets
        robust = (
            self._robust.s_estimates(problem) if loss and loss.resistant and self.starts_directly else None
        )
        response = self.frame.response
        if loss and loss.resistant and not robust and self.options.start is None:
            raise InputError(
                f"With so many terms SGD cannot find {loss!r} a start that bad rows leave alone. "
                f"Solve directly, use Huber(), or pass SGD(start=...)."
            )
        given = self.options.start_for(rows.design.names, len(response.whole))
        given = given if given is None or not response.among else given[:, response.places]
        for target in range(count):
            objective, origin = (
                self._objective(target, problem.of_targets([target])),
                scaling.origin[:, target],
            )
            start = 0 * origin
            if given is not None:
                start = (apply_maps(rows.from_user, given[:, [target]] * objective.unit)[:, 0] - origin).hi
            elif robust:
                start = (
                    scaling.redo.times(robust[target][0] * objective.unit)[:, 0] - origin
                ).hi * rows.spreads
            start = _feasible(objective, start, origin)
            if robust:
                objective = replace(objective, held_scale=robust[target][1])
            elif loss and not loss.convex and given is None and self.options.step is None:
                start = self._least_squares(replace(objective, loss=None), start)
            solutions.append(self._descend(objective, start))
        return side_by_side(solutions)

    @cached_property
    def _robust(self) -> RobustSolver:
        frame = self.frame
        return RobustSolver(DirectSolver(frame.model_matrix(), frame.design, frame.wide))

    def strength_range(self, penalty: QuadraticPenalty) -> tuple[float, float]:
        diagonal = PenaltyNorm.of(self.rows, [penalty.at(1)], 0 * self.rows.spreads).diagonal
        return (0.1 / diagonal.max(), 10 / diagonal[diagonal > 0].min()) if diagonal.any() else (0, 0)

    def _objective(self, target: int, problem: Problem) -> Objective:
        rows, ball = self.rows, problem.ball
        origin, strength = (
            rows.scaling.origin[:, target],
            max((p.strength for p in problem.penalties), default=0),
        )
        penalty = PenaltyNorm.of(rows, problem.penalties, origin) if strength else None
        ball_norm = PenaltyNorm.of(rows, [ball.ridge(1)], origin) if ball else None
        feasible = AffineSet.of(rows, problem, origin, rows.scaling.target_scale[target])
        loss = problem.loss and problem.loss.on(rows.weight / rows.rows)
        return Objective(rows, target, loss, strength, penalty, ball, ball_norm, feasible)

    def _least_squares(self, objective: Objective, start: Array) -> Array:
        """The least-squares fit.

        The direct solver begins there too, so both find the same of several minima.
        """
        method = SVRG(objective, SGD(tol=1e-6), np.random.default_rng(self.options.seed))
        for latest in islice(
            method.passes(objective.evaluate(start, np.nan)), self.options.epochs or method.most_passes
        ):
            if latest.ending is not None:
                break
        return latest.current.coef

    def _descend(self, objective: Objective, start: Array) -> Solution:
        options, scale = self.options, objective.scale_at(start)
        if objective.loss:
            objective.loss.criterion.check(scale / objective.unit * objective.loss.typical)
        method = (SVRG if options.step is None else FixedStep)(
            objective, options, np.random.default_rng(options.seed)
        )
        current, most = objective.evaluate(start, scale), options.epochs or method.most_passes
        history, ending = [(0, current.loss)], None
        with progress("SGD", "passes", options.epochs) as advance:
            for current, updates, ending in islice(method.passes(current), most):  # noqa: B020
                history.append((history[-1][0] + updates, current.loss))
                advance(f"loss {current.loss:.6g}")
                if ending is not None:
                    break
        if ending is None:
            done = counted(most, "pass", "passes")
            ending = f"had not converged after {done}. Raise epochs, or go on with start=fit"
        failure, ambiguity = ending and f"SGD {ending}.", self._ambiguity(objective, method)
        info = IterationInfo(
            failure,
            len(history) - 1,
            current.loss,
            current.scale / objective.unit * (objective.loss.typical if objective.loss else 1),
            np.nan,
            np.array(history),
            bool(objective.loss and objective.loss.root),
            ambiguity,
        )
        return self._solution(objective, current, method.multiplier, info)

    def _ambiguity(self, objective: Objective, method: SVRG | FixedStep) -> str:
        """Why other coefficients would fit as well.

        Only the plainest causes show without a terms × terms matrix.
        """
        rows, names = self.rows, self.rows.design.names
        idle = [names[1 + j] for j in np.flatnonzero(rows.deviations == 0)] if rows.design.intercept else []
        if objective.penalty or method.multiplier:
            return ""
        if objective.feasible.freedom > rows.rows:
            cause = f"There are {len(names):,} terms but only {counted(rows.rows, 'row')}"
            return f"{cause}, so many fits are equally good. Add a Ridge."
        if idle and objective.feasible.freedom == len(names):
            return f"The data do not determine the coefficients of constant terms: {listing(idle)}."
        if method.flat_somewhere and (objective.loss is None or objective.loss.criterion.has_errors):
            return "Some terms are too nearly combinations of others for SGD. Solve directly, or add a Ridge."
        return ""

    def _solution(
        self, objective: Objective, current: Iterate, multiplier: float, info: IterationInfo
    ) -> Solution:
        rows, target = self.rows, objective.target
        terms = np.arange(rows.scaling.terms)
        scaling = rows.scaling.select(terms, np.array([len(terms) + target]))
        working = DD.of((current.coef / rows.spreads)[:, None]) + scaling.origin
        coef = np.where(
            objective.feasible.zeros[:, None], 0, apply_maps(to_user(rows.design, scaling), working).hi
        )
        squares = np.array([current.squares * rows.weight])
        estimate = Coefficients(
            working, coef, np.full(coef.shape, np.inf), np.empty((len(coef), 0)), squares, 0, None
        )
        constant = scaling.select(terms[: scaling.intercept], np.array([len(terms)]))

        def totals(block: Block) -> Moments:
            return Moments.of(
                Block(np.empty((0, block.rows)), block.targets[target : target + 1], block.weights), constant
            )

        rank, biased = min(objective.feasible.freedom, rows.rows), bool(objective.penalty or multiplier)
        regularisation = Regularisation.of(np.nan if biased else rank, biased, coef.shape)
        regularisation.equivalent_strength[:], regularisation.restricted[:] = multiplier, biased
        return Solution(
            scaling, estimate, rows.reduce(totals, False), rank, False, None, regularisation, (info,)
        )


def _feasible(objective: Objective, start: Array, origin: Array) -> Array:
    start = objective.feasible.nearest(start)
    length = np.linalg.norm(objective.ball_norm.values(start)) if objective.ball_norm else 0
    return start if length <= objective.radius else (start + origin) * (objective.radius / length) - origin
