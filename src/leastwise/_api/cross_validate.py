"""The public `cross_validate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._data.dataset import InMemory
from .._data.gpu import like_input
from .._design.bases import Basis
from .._errors import InputError, counted
from .._kernels.float64 import Array
from .._problem.constraints import Constraint
from .._problem.losses import Criterion
from .._problem.penalties import Penalty
from .._selection.schemes import kept_positions
from .._solvers.dispatch import SGD
from .arguments import Reading, check_kinds
from .contest import Contest


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How well one model predicts rows that it has not seen.

    Attributes
    ----------
    loss, loss_se
        The weighted mean of the held-out squared residuals, over all folds and targets, and its standard
        error: from the scatter of the folds, or of the rows if there is one fold.
    target_loss
        The same for each target.
    train_loss
        Of the model fitted to all the rows.
    residuals, held_out
        y minus the held-out prediction, in row order, and the position of each such row in the data.
        Both are None for a large file, or under Dask. Residuals stay on the GPU if the rows are there.
    rows
        How many were held out.
    cv, measure
        The scheme that was used, and what the losses are: with another `loss`, not squares.
    """

    loss: float
    loss_se: float
    target_loss: Array
    train_loss: float
    residuals: Any
    held_out: Any
    rows: int
    cv: object
    measure: str

    def __repr__(self) -> str:
        return (
            f"Validation loss {self.loss:.6g} ± {self.loss_se:.2g} ({self.measure}) by {self.cv!r} on "
            f"{counted(self.rows, 'held-out row')}; training loss {self.train_loss:.6g}"
        )


def cross_validate(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    penalty: Penalty | None = None,
    constraint: Constraint | None = None,
    loss: Criterion | None = None,
    solver: SGD | None = None,
    missing: Literal["raise", "drop"] = "raise",
    cv: Any = None,
) -> Validation:
    """The loss of a model on held-out rows. Scales, knots and components are learned inside each fold.

    The arguments are those of `fit`, and `cv`: `LeaveOneOut()`, `KFold`, `HoldOut`, `GroupFold`, `Forward`,
    a number of folds, a scikit-learn splitter, or (train, test) pairs of row positions. The default is
    leave-one-out where that has a closed form, and otherwise `KFold(10)`.

    Warns
    -----
    RankWarning
        If a fold's training rows do not determine a held-out prediction.

    Examples
    --------
    >>> cross_validate([1, 2, 3, 4], [1, 3, 2, 5]).residuals.round(6)
    array([-0.333333,  1.142857, -1.857143,  2.      ])
    """
    check_kinds(basis=basis, penalty=penalty, constraint=constraint)
    with np.errstate(all="ignore"):
        reading = Reading(data, intercept, weights, sigma, missing)
        contest = Contest.of(x, y, basis, penalty, constraint, loss, solver, reading, cv)
        if len(contest.candidates) > 1:
            raise InputError("A range or a list of formulas is several models. To compare them, use select.")
        source = contest.validator.task.source
        with contest.validator.task.naming_bad_values():
            tally = contest.validator.tally(contest.candidates, keep_residuals=isinstance(source, InMemory))
        (score,) = tally.scores()
    if score.failure:
        raise InputError(score.failure)
    contest.warn_about([score], [score])
    residuals = held_out = None
    if tally.keep:
        rows, found = tally.take_residuals()
        residuals = like_input(found[0] if contest.inputs.single else found.T, x)
        held_out = kept_positions(source)[rows]
    return Validation(
        loss=float(score.loss[-1]),
        loss_se=float(score.loss_se[-1]),
        target_loss=score.loss[: tally.targets],
        train_loss=float(score.train_loss[-1]),
        residuals=residuals,
        held_out=held_out,
        rows=contest.validator.plan.held_out,
        cv=contest.cv,
        measure=contest.measure,
    )
