"""The public `fit`."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._data.dataset import Dataset
from .._design.bases import Basis
from .._design.design import TermList, learn_design
from .._design.variables import VariableStats
from .._inference.covariance import Autoregressive, Errors, Independent, NeweyWest
from .._inference.joint import joined
from .._inference.model import FittedModel
from .._inference.sandwich import with_sandwich, without_rejected
from .._inference.serial import with_serial_errors
from .._problem.checks import labelling
from .._problem.constraints import Constraint
from .._problem.frame import ModelFrame
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._public import public
from .._solvers.dispatch import Estimator
from .arguments import Inputs, RowOptions, check_errors, check_kinds, model_in, read_inputs
from .result import Fit


@public
def fit(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    penalty: Penalty | None = None,
    constraint: Constraint | None = None,
    loss: BaseLoss | None = None,
    solver: SGD | None = None,
    errors: Errors | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Minimise Σ wᵢ·(yᵢ − f(xᵢ))² / Σ wᵢ, or another loss, plus any penalty, over the coefficients of f.

    Call it as `fit(x, y)` or as `fit(formula, data)`. Inputs are never modified.

    Parameters
    ----------
    x : list, array, sparse matrix or data frame, of shape (rows,) or (rows, columns); or a formula
        Text columns are categories. Dates count days since 1970-01-01.
    y : list, array or data frame, of shape (rows,) or (rows, targets)
    data : data frame, dict of columns or path of a delimited file
        What a formula is fitted to. It can stand in the place of y.
    basis : Basis, optional
        Functions of the numeric columns to fit, in place of the columns themselves.
    intercept : bool
        Whether there is a constant term.
    weights : array, column name or expression such as "1/x^2", optional
        Precision weights: a row's variance is proportional to 1 / weight. Their scale does not matter to
        coefficients or standard errors, and rows of weight 0 are not observations.
    sigma : array, number, column name or expression, optional
        Known standard deviations of y. Standard errors then follow from them, not from the residuals.
        With `log(n)` on the left, say whose they are: `{"n": ...}` or `{"log(n)": ...}`. Several
        targets may each have one, in such a dict or in an array of y's shape.
    counts : array or column name, optional
        How many rows each row stands for. Every result is that of repeating them.
    penalty : Ridge or Smooth, optional
    constraint : Subspace, Principal, Ball, Bounds or Equal, optional
        Or several, joined with `&`.
    loss : Huber, Bisquare, Quantile or Loss, optional
        The square, by default.
    solver : SGD, optional
        Direct, by default.
    errors : Independent, HC3, NeweyWest or Clustered, optional
        What the standard errors take the noise to be. By default it is independent and of one size, except
        that a model in one date allows for any clear serial correlation.
    missing : "raise" or "drop"
        What to do about rows with NaN, null or masked values. Each target keeps the rows that it has a
        value in. Infinity is always an error.

    Raises
    ------
    InputError
        For input that cannot be fitted. It is a `ValueError`.

    Warns
    -----
    RankWarning
        If some terms depend on each other. Of the equally good fits, the shortest `coef` is returned.
    ConvergenceWarning
        If an iteration stops short of the answer.

    Examples
    --------
    >>> fit([2018, 2019, 2020, 2021], [3, 5, 7, 9]).coef
    array([-4.033e+03,  2.000e+00])
    """
    check_kinds(basis=basis, penalty=penalty, constraint=constraint, loss=loss, solver=solver)
    check_errors(errors, penalty, loss, solver)
    formulas, model = model_in(x, basis)
    # Overflow and NaN are looked for in the results, which costs no pass over the rows.
    with np.errstate(all="ignore"):
        options = RowOptions(data, intercept, weights, sigma, missing, counts)
        inputs = read_inputs(x, y, formulas, options, labelling(errors), isinstance(errors, NeweyWest))
        estimator = Estimator(penalty, constraint, loss, solver)
        return published(fit_inputs(inputs, inputs.term_list(model), estimator, errors))


def fit_inputs(
    inputs: Inputs, term_list: TermList, estimator: Estimator, errors: Errors | None
) -> FittedModel:
    """Each target on its own rows, with the design of the rows that any of them uses."""
    inputs = inputs.suited_to(estimator.loss, errors)
    design, models = learn_design(VariableStats(inputs.dataset), term_list), []
    for part in inputs.parts:
        frame = part.frame(design, bool(estimator.sgd))
        with frame.naming_bad_values():
            models.append(with_errors(estimate(frame, estimator), frame, errors))
    return of_all_targets(models, inputs.dataset)


def of_all_targets(models: Sequence[FittedModel], dataset: Dataset) -> FittedModel:
    """The dataset has the rows that any of them used."""
    if len(models) == 1:
        return models[0]
    rows = round(dataset.total_count())
    return joined(models, rows, dataset.dropped(rows))


def estimate(frame: ModelFrame, estimator: Estimator) -> FittedModel:
    """With the textbook errors."""
    return FittedModel.of(frame, estimator, estimator.solve(frame))


def with_errors(model: FittedModel, frame: ModelFrame, errors: Errors | None) -> FittedModel:
    """With the standard errors that were asked for or, by default, those that the noise calls for."""
    if isinstance(errors, Independent):
        model = model.with_covariance(independence="given")
    elif errors and not isinstance(errors, Autoregressive):
        return with_sandwich(model, frame, errors)
    elif model.design.dates:
        model = with_serial_errors(model, frame)
    rejects_rows = model.loss and model.loss.resistant
    return without_rejected(model, frame) if rejects_rows and not model.why_no_errors else model


def published(model: FittedModel) -> Fit:
    """As users get it. Its warnings point at their call."""
    for warning in model.warnings():
        warnings.warn(warning, stacklevel=3)
    return Fit(model)
