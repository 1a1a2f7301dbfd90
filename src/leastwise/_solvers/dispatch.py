"""From the user's choices to a numeric problem and the solver that suits it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset
from .._data.gpu import OnDevice
from .._design.design import Design
from .._errors import InputError
from .._problem.constraints import (
    PLS,
    Ball,
    Between,
    Bounds,
    Constraint,
    Counted,
    Equal,
    Shape,
    Subset,
    has_any,
    parts_of,
)
from .._problem.frame import ModelFrame, Response
from .._problem.losses import BaseLoss, Quantile
from .._problem.penalties import Penalty
from .._problem.problem import Problem
from .._problem.sgd_options import SGD
from .direct import DirectSolver
from .solution import Solution, Solver

_MOST_TERMS_TO_START = 300  # Up to here, SGD takes its robust start from the direct solver.


class Estimator(NamedTuple):
    """How the user has chosen to estimate the coefficients."""

    penalty: Penalty | None = None
    constraint: Constraint | None = None
    loss: BaseLoss | None = None
    sgd: SGD | None = None

    @property
    def iterates(self) -> bool:
        return bool(self.loss or self.sgd)

    def keeps_sparse(self, design: Design) -> bool:
        """Whether it never needs the moments of all the terms, which a sparse matrix may have too many of."""
        if self.sgd or len(design.names) <= _thresholds.SCREENED_TERMS:
            return bool(self.sgd)
        if self.penalty:
            return self.penalty.selects and all(
                isinstance(part, Bounds) for part in parts_of(self.constraint, Constraint)
            )
        return isinstance(self.constraint, Subset | PLS)

    def problem(self, design: Design, response: Response) -> Problem:
        if self.sgd:
            self.check_for_sgd()
        if self.loss and design.absorbed:
            raise InputError(
                f"Categories are absorbed only under the squared loss. With {self.loss!r}, write C(g)."
            )
        loss = response.row_loss(self.loss) if self.loss else None
        problem = Problem.of(design, len(response.whole), self.penalty, self.constraint, loss)
        if self.sgd and any(np.isnan(penalty.strengths).any() for penalty in problem.penalties):
            raise InputError(
                "SGD cannot find a strength. Solve directly, give it one as in Smooth(0.1), or use select."
            )
        return problem.of_targets(list(response.places)) if response.among else problem

    def solver(self, frame: ModelFrame) -> Solver:
        """It serves any penalty and constraint. Most fits need not wait for the iterative ones to load."""
        self.check_place(frame.dataset)
        if self.sgd:
            from .sgd import SGDSolver

            return SGDSolver.of(frame, self.sgd, len(frame.design.names) <= _MOST_TERMS_TO_START)
        direct = DirectSolver(frame.model_matrix(), frame.design, frame.wide or frame.screened)
        if self.loss:
            from .robust import RobustSolver

            return RobustSolver(direct)
        return direct

    def solve(self, frame: ModelFrame, noise_inflation: float = 1) -> Solution:
        problem = self.problem(frame.design, frame.response)._replace(noise_inflation=noise_inflation)
        return self.solver(frame).solve_for_intervals(problem)

    def check_place(self, dataset: Dataset) -> None:
        if (choice := self.loss or self.sgd) and isinstance(dataset, OnDevice):
            raise InputError(f"{choice!r} does not run on a GPU. Move the arrays to the CPU.")

    def check_for_sgd(self) -> None:
        loss, constraint = self.loss, self.constraint
        if isinstance(loss, Quantile):
            raise InputError(
                f"SGD needs a loss with a derivative, and {loss!r} has a kink. Solve directly, or use Huber."
            )
        if self.penalty and self.penalty.selects:
            raise InputError(
                f"SGD cannot reach the exact zeros of {self.penalty!r}. Solve directly, which keeps a sparse "
                f"matrix sparse."
            )
        if has_any(constraint, Bounds, Counted, Between, Shape) or (
            has_any(constraint, Ball) and has_any(constraint, Equal)
        ):
            raise InputError(
                f"SGD takes Subspace, and Equal or Ball, but not {constraint!r}. "
                f"Only the direct solver takes that."
            )
