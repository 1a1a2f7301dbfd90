"""The public `fit`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._data.dataset import Dataset
from .._design.bases import Basis, Factor
from .._design.design import learn_design
from .._design.formula import TermList
from .._design.products import has_smooths
from .._design.variables import VariableStats
from .._inference.covariance import Autoregressive, Errors, Independent
from .._inference.joint import joined, with_parts
from .._inference.knots import knot_shortages, with_more_knots
from .._inference.model import FittedModel
from .._inference.sandwich import with_sandwich, without_rejected
from .._inference.serial import with_serial_errors
from .._nonlinear.fitting import fit_unknowns
from .._nonlinear.separable import Separable
from .._problem.checks import labelling
from .._problem.constraints import Bounds, Constraint, has_any
from .._problem.frame import ModelFrame
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._public import public
from .._solvers.dispatch import Estimator
from .arguments import Inputs, RowOptions, check_errors, check_kinds, model_in, read_inputs
from .result import Fit

_MOST_SERIAL_ROUNDS = 8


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
    unknown: Mapping[str, Any] | None = None,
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
    y : list, array or data frame, of shape (rows,) or (rows, ...)
        Any further axes are targets, and the results keep them.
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
    unknown : dict, optional
        For each name in a formula that is a number to be found, such as the k of `exp(-k*t)`: a range
        (low, high), which is searched whole and bounds the answer, or a number to start from.
    penalty : Ridge, Smooth, Lasso or ElasticNet, optional
    constraint : Bounds, Equal, Subset, Principal, PLS or another Constraint, optional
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
        Also if an unknown ends on a bound, is not determined, or has a second minimum nearly as good.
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
        options = RowOptions(data, intercept, weights, sigma, missing, counts, unknown)
        inputs = read_inputs(x, y, formulas, options, labelling(errors), errors)
        estimator = Estimator(penalty, constraint, loss, solver)
        return published(fit_inputs(inputs, inputs.term_list(model), estimator, errors))


def fit_inputs(
    inputs: Inputs, term_list: TermList, estimator: Estimator, errors: Errors | None
) -> FittedModel:
    """Each target on its own rows, with the design of the rows that any of them uses."""
    inputs = inputs.suited_to(estimator.loss, errors)
    stats = VariableStats(inputs.dataset)
    differ = inputs.has_many_targets and (inputs.apart or has_any(estimator.constraint, Bounds))
    if differ and not (term_list.unknown or has_smooths(term_list.terms)):
        from .target_fitting import fitted_together  # Most fits need not wait for it to load.

        def fit_alone(frame: ModelFrame) -> FittedModel:
            return with_errors(estimate(frame, estimator), frame, errors)

        if model := fitted_together(inputs, learn_design(stats, term_list), estimator, errors, fit_alone):
            return model
    _, fits = _with_knots_settled(inputs, term_list, stats, estimator)
    return of_all_targets([with_errors(model, frame, errors) for model, frame in fits], inputs.dataset)


def with_enough_knots(
    inputs: Inputs, term_list: TermList, stats: VariableStats, loss: BaseLoss | None
) -> TermList:
    """With as many knots in its smooth terms as a fit of all the rows would give them."""
    if not has_smooths(term_list.terms):
        return term_list
    return _with_knots_settled(inputs, term_list, stats, Estimator(loss=loss))[0]


def _with_knots_settled(
    inputs: Inputs, term_list: TermList, stats: VariableStats, estimator: Estimator
) -> tuple[TermList, list[tuple[FittedModel, ModelFrame]]]:
    """Smooth terms get more knots while they need them. They keep those only if they then bend more."""
    tried = []
    while True:
        fits, shortages = _fits(inputs, term_list, stats, estimator), dict[Factor, float]()
        design = fits[0][0].design
        for model, frame in fits:
            shortages |= knot_shortages(model, frame, stats) if design.smooth_curves and model.terms else {}
        tried.append((term_list, fits))
        if not (shortages and (grown := with_more_knots(term_list, shortages, design))):
            break
        if estimator.constraint:  # The signal that is left may be one that it forbids.
            term_list = _with_knots_settled(inputs, term_list, stats, estimator._replace(constraint=None))[0]
            return term_list, fits if term_list == tried[0][0] else _fits(inputs, term_list, stats, estimator)
        term_list = grown
    if len(tried) == 1:
        return tried[0]
    df = [np.hstack([model.effective_df for model, _ in fits]) for _, fits in tried]
    return next(one for one, own in zip(tried, df, strict=True) if (df[-1] < 1.02 * own).all())


def _fits(
    inputs: Inputs, term_list: TermList, stats: VariableStats, estimator: Estimator
) -> list[tuple[FittedModel, ModelFrame]]:
    """One for each set of targets that share their rows or, with unknowns, for each target."""
    if term_list.unknown:
        separable = Separable(term_list, stats)
        return fit_unknowns(separable, [part.frame(separable.design) for part in inputs.parts], estimator)
    design, fits = learn_design(stats, term_list), []
    for part in inputs.parts:
        frame = part.frame(design, estimator.keeps_sparse(design)).absorbing()
        with frame.naming_bad_values():
            fits.append((estimate(frame, estimator), frame))
    return fits


def of_all_targets(models: Sequence[FittedModel], dataset: Dataset) -> FittedModel:
    """The dataset has the rows that any of them used."""
    if len(models) == 1:
        return models[0]
    rows = round(dataset.total_count())
    return joined(models, rows, dataset.dropped(rows))


def estimate(frame: ModelFrame, estimator: Estimator, noise_inflation: float = 1) -> FittedModel:
    """With the textbook errors."""
    solution = estimator.solve(frame, noise_inflation)
    model = FittedModel.of(frame, estimator, solution)
    return with_parts(model, solution, frame.absorption) if solution.parts else model


def with_errors(model: FittedModel, frame: ModelFrame, errors: Errors | None) -> FittedModel:
    """With the standard errors that were asked for or, by default, those that the noise calls for."""
    if len(model.parts) > 1:
        parts = [
            with_errors(part, replace(frame, design=part.design, response=part.response).absorbing(), errors)
            for part in model.parts
        ]
        return joined(parts, model.rows, model.rows_dropped)
    if isinstance(errors, Independent):
        model = model.with_covariance(independence="given")
    elif errors and not isinstance(errors, Autoregressive):
        return with_sandwich(model, frame, errors)
    elif model.design.dates:
        model = _smoothed_for_lasting_noise(with_serial_errors(model, frame), frame)
    rejects_rows = model.loss and model.loss.resistant
    return without_rejected(model, frame) if rejects_rows and not model.why_no_intervals else model


def _smoothed_for_lasting_noise(model: FittedModel, frame: ModelFrame) -> FittedModel:
    """REML takes noise that lasts for signal. So the strengths are found again for the noise that is left.

    A smoother curve leaves more of it, so this goes on until the noise's effect stops growing.
    """
    used = 1.0
    for _ in range(_MOST_SERIAL_ROUNDS if model.curve_columns and not model.unknown else 0):
        if not (inflation := model.inflation(np.hstack(list(model.curve_columns.values())))) > 1.1 * used:
            break
        model = with_serial_errors(estimate(frame, model.estimator, used := inflation), frame)
    return model


def published(model: FittedModel) -> Fit:
    """As users get it. Its warnings point at their call."""
    for warning in model.warnings():
        warnings.warn(warning, stacklevel=3)
    return Fit(model)
