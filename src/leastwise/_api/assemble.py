"""From a solution to the `Fit` that users get."""

import math
import warnings

import numpy as np

from .._errors import ConvergenceWarning, InputError, RankWarning, counted, listing
from .._inference.predictor import Curve
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.constraints import Constraint
from .._problem.losses import Quantile
from .._problem.moments import State
from .._problem.penalties import Penalty
from .._solvers.frame import Subject
from .._solvers.solution import Solution
from .result import Fit

_MOST_DIGITS = 15.0
_MOST_RANGES = 1000  # With more inputs, almost any new row is outside the range of one.


def assembled(
    subject: Subject,
    solution: Solution,
    penalty: Penalty | None,
    constraint: Constraint | None,
    stacklevel: int = 3,
) -> Fit:
    result, doubts = described(subject, solution, penalty, constraint)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=stacklevel)
    return result


def described(
    subject: Subject, solution: Solution, penalty: Penalty | None, constraint: Constraint | None
) -> tuple[Fit, list[Warning]]:
    """The fit, back in the units of y and of the weights, and what to warn of."""
    scaling, estimate, totals = solution.scaling, solution.estimate, solution.totals
    scale = scaling.target_scale
    coef = estimate.coef / scale
    sizes = abs(coef)
    if not ((sizes < 1e305) & ((sizes > 1e-305) | (estimate.coef == 0))).all():
        raise InputError("The coefficients are beyond the range of float64. Change the units of x or y.")

    variation = totals.squares - totals.cross[0] ** 2 / totals.weight if scaling.intercept else totals.squares
    mean = scaling.origin[0] + totals.cross[0] / totals.weight if scaling.intercept else 0
    worst = float((estimate.error / np.maximum(abs(estimate.coef), 1e-320)).max()) + ROUNDOFF
    result = Fit(
        rank=solution.rank,
        rows=totals.rows,
        rows_dropped=subject.dropped(totals.rows),
        digits=min(math.floor(-10 * math.log10(worst)) / 10, _MOST_DIGITS) if worst < 1 else 0.0,
        method=_method(subject, solution),
        origin=subject.origin,
        weighting=subject.weighting,
        penalty=penalty,
        constraint=constraint,
        loss=subject.loss,
        solver=subject.sgd,
        curve=Curve(subject.design, scaling, estimate.working, solution.null_space),
        responses=subject.responses,
        single=subject.single,
        _coef=coef,
        _root=estimate.root,
        _residual_norm=np.sqrt(estimate.squares) / scale,
        _total_norm=np.sqrt(variation) / scale,
        _plain_norm=np.hypot(np.sqrt(abs(variation)), mean * totals.weight**0.5) / scale,
        _weight=totals.weight,
        _root_weight=subject.weighing.root,
        _log_weight=subject.weighing.logs,
        _weight_rule=subject.weight_rule,
        _axes=estimate.axes,
        _limits=_limits(subject, totals),
        _sandwich=None,
        _independence="assumed",
        _control=solution.control,
        _runs=solution.runs,
    )
    doubts: list[Warning] = [RankWarning(_redundancy_message(result))] if solution.null_space else []
    doubts += map(RankWarning, {run.ambiguity for run in solution.runs} - {""})
    doubts += map(ConvergenceWarning, {run.shortfall for run in solution.runs} - {""})
    return result, doubts


def _limits(subject: Subject, totals: State) -> Array | None:
    design = subject.design
    if not design.plain or not 0 < len(design.inputs) <= _MOST_RANGES:
        return None
    seen = totals.limits is not None and totals.limits.shape[1] == len(design.inputs)
    return totals.limits if seen else subject.limits()


def _method(subject: Subject, solution: Solution) -> str:
    if subject.sgd:
        return "variance-reduced SGD" if subject.sgd.step is None else "SGD with a fixed step"
    if subject.loss:
        return "interior point" if isinstance(subject.loss, Quantile) else "reweighted least squares"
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
