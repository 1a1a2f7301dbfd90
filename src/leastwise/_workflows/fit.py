"""The public `fit`."""

import math
import warnings
from typing import Any, Literal

import numpy as np

from .._controls.constraints import Constraint
from .._controls.losses import Criterion, Quantile
from .._controls.penalties import Penalty
from .._controls.sgd import SGD
from .._design.bases import Basis
from .._errors import ConvergenceWarning, InputError, RankWarning, counted, listing
from .._model.curve import Curve
from .._model.task import Task
from .._numerics.jit import ROUNDOFF
from .._solvers.solution import Solution
from .arguments import Reading, check_kinds, formulas_in, read_inputs
from .result import Fit

_MOST_DIGITS = 15.0


def fit(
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
) -> Fit:
    """Minimise Σ wᵢ·loss(yᵢ − f(xᵢ)) / Σ wᵢ, plus any penalty, over the coefficients of f.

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
    weights : array or column name, optional
        Precision weights: a row's variance is proportional to 1 / weight. Their scale does not matter to
        coefficients or standard errors, and rows of weight 0 are not observations.
    sigma : array, number or column name, optional
        Known standard deviations of y. Standard errors then follow from them, not from the residuals.
    penalty : Ridge or Smooth, optional
    constraint : Subspace, Principal, Ball, Bounds or Equal, optional
        Or several, joined with `&`.
    loss : Huber, Bisquare, Quantile or Loss, optional
        The square, by default.
    solver : SGD, optional
        Direct, by default.
    missing : "raise" or "drop"
        What to do about rows with NaN, null or masked values. Infinity is always an error.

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
    if len(formulas := formulas_in(x, basis)) > 1:
        raise InputError("A list of formulas is several models. To compare them, use select.")
    # Overflow and NaN are looked for in the results, which costs no pass over the rows.
    with np.errstate(all="ignore"):
        inputs = read_inputs(x, y, formulas, Reading(data, intercept, weights, sigma, missing))
        task = inputs.task(formulas[0] if formulas else basis, loss, solver)
        with task.naming_bad_values():
            return report(task, task.solve(penalty, constraint), penalty, constraint)


def report(
    task: Task,
    solution: Solution,
    penalty: Penalty | None,
    constraint: Constraint | None,
    stacklevel: int = 3,
) -> Fit:
    """Back to the units of y and of the weights."""
    scaling, estimate, totals = solution.scaling, solution.estimate, solution.totals
    scale = scaling.target_scale
    coef = estimate.coef / scale
    sizes = abs(coef)
    if not ((sizes < 1e305) & ((sizes > 1e-305) | (estimate.coef == 0))).all():
        raise InputError("The coefficients are beyond the range of float64. Change the units of x or y.")

    variation = totals.squares - totals.cross[0] ** 2 / totals.weight if scaling.intercept else totals.squares
    worst = float((estimate.error / np.maximum(abs(estimate.coef), 1e-320)).max()) + ROUNDOFF
    result = Fit(
        rank=solution.rank,
        rows=totals.rows,
        rows_dropped=task.source.dropped(totals.rows),
        digits=min(math.floor(-10 * math.log10(worst)) / 10, _MOST_DIGITS) if worst < 1 else 0.0,
        method=_method(task, solution),
        weighting=task.weighting,
        penalty=penalty,
        constraint=constraint,
        loss=task.loss,
        solver=task.sgd,
        curve=Curve(task.design, scaling, estimate.working, solution.null_space),
        responses=task.responses,
        single=task.single,
        _coef=coef,
        _root=estimate.root,
        _residual_norm=np.sqrt(estimate.squares) / scale,
        _total_norm=np.sqrt(variation) / scale,
        _weight=totals.weight,
        _root_weight=task.root_weight,
        _control=solution.control,
        _runs=solution.runs,
    )
    if solution.null_space:
        warnings.warn(_redundancy_message(result), RankWarning, stacklevel=stacklevel)
    for message in {run.ambiguity for run in solution.runs} - {""}:
        warnings.warn(message, RankWarning, stacklevel=stacklevel)
    for message in {run.shortfall for run in solution.runs} - {""}:
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
    return result


def _method(task: Task, solution: Solution) -> str:
    if task.sgd:
        return "variance-reduced SGD" if task.sgd.step is None else "SGD with a fixed step"
    if task.loss:
        return "interior point" if isinstance(task.loss, Quantile) else "reweighted least squares"
    steps = ["preconditioned Cholesky" if solution.preconditioned else "Cholesky"]
    if solution.estimate.refinements:
        steps.append("refined")
    if solution.null_space:
        steps.append("shortest solution")
    return ", ".join(steps)


def _redundancy_message(result: Fit) -> str:
    names = result.redundant
    own = [name for name in names if name != "intercept"]
    if len(result.names) > result.rows:
        cause = f"There are {len(result.names):,} terms but only {counted(result.rows, 'row')}"
    elif len(own) == 1:
        cause = f"{own[0]!r} is {'constant' if len(names) == 2 else 'zero'}, to within rounding"
    else:
        cause = "Some terms are combinations of others"
    return (
        f"{cause}, so the data do not determine the coefficient{'s' * (len(names) > 1)} of {listing(names)}. "
        f"The shortest of the equally good solutions is reported, without standard errors for these."
    )
