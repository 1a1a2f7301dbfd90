"""A fit as plain data, and back.

An accumulator's state as plain data, and back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._data.column import Kind
from .._design.bases import Basis
from .._design.expression import Name
from .._design.variables import Variable
from .._inference.covariance import Errors
from .._inference.model import Estimates, Sandwich
from .._inference.predictor import Curve
from .._problem.losses import Criterion
from .._problem.moments import Scaling
from .._problem.penalties import Penalty
from .._solvers.dispatch import SGD
from .._solvers.frame import Weighing
from .._solvers.solution import Control, NullSpace, Run
from .._solvers.streaming import Scope, Summary
from .saved_values import (
    array_from,
    array_record,
    choice_from,
    choice_record,
    constraint_from,
    constraint_record,
    design_from,
    design_record,
    expression_from,
    expression_record,
    listed,
    number_from,
    precise_from,
    precise_record,
    typed,
)

Result = TypeVar("Result", bound=Estimates)

_FACTS: dict[str, type] = {"rank": int, "rows": int, "rows_dropped": int, "single": bool}
_FACTS |= dict.fromkeys(["method", "origin", "weighting"], str)
_CHOICES = {"penalty": Penalty, "loss": Criterion, "solver": SGD}
_WEIGHTS = ("weight", "root_weight", "log_weight")
_ARRAYS = ("coef", "root", "residual_norm", "total_norm", "plain_norm", "limits")


def fit_record(fit: Estimates) -> dict[str, Any]:
    curve, sandwich = fit.curve, fit._sandwich
    return {
        "targets": list(map(expression_record, fit.responses)),
        "design": design_record(curve.design),
        **{name: kind(getattr(fit, name)) for name, kind in _FACTS.items()},
        "digits": fit.digits,
        **{name: choice_record(getattr(fit, name)) for name in (*_CHOICES, "errors")},
        "constraint": constraint_record(fit.constraint),
        "weight_rule": fit._weight_rule and expression_record(fit._weight_rule),
        **{name: float(getattr(fit, f"_{name}")) for name in _WEIGHTS},
        **{name: array_record(getattr(fit, f"_{name}")) for name in _ARRAYS},
        "shift": curve.scaling.shift.tolist(),
        "scale": curve.scaling.scale.tolist(),
        "working": precise_record(curve.working),
        "axes": fit._axes and precise_record(fit._axes),
        "sandwich": sandwich
        and {
            "roots": array_record(sandwich.roots),
            "df": sandwich.freedom.tolist(),
            "scatter": array_record(sandwich.scatter),
        },
        "independence": fit._independence,
        "null_space": curve.null_space and _fields(curve.null_space),
        "control": fit._control and _fields(fit._control),
        "runs": list(map(_fields, fit._runs)),
    }


def _fields(value: object) -> dict[str, Any]:
    return {name: own if isinstance(own, str) else array_record(own) for name, own in vars(value).items()}


def fit_from(kind: type[Result], record: dict[str, Any]) -> Result:
    design, responses = (
        design_from(record["design"]),
        tuple(map(expression_from, typed(record["targets"], list))),
    )
    shape = terms, targets = len(design.names), len(responses)

    def optional(name: str, read: Callable[[Any], Any]) -> Any:
        return None if record[name] is None else read(record[name])

    shift, scale = (array_from(record[name], terms + targets) for name in ("shift", "scale"))
    null_space = optional("null_space", lambda own: _null_space_from(own, terms))
    scaling, root = (
        Scaling(design.intercept, terms, shift, scale),
        array_from(record["root"], terms, -1, finite=False),
    )

    def sandwich(own: Any) -> Sandwich:
        roots = array_from(own["roots"], targets, root.shape[1], root.shape[1], finite=False)
        scatter = None if own["scatter"] is None else array_from(own["scatter"], 2, targets, finite=False)
        return Sandwich(
            choice_from(record["errors"], Errors),
            roots,
            array_from(own["df"], targets),
            scatter,
        )

    fit = kind(
        **{name: typed(record[name], own) for name, own in _FACTS.items()},
        **{name: choice_from(record[name], own) for name, own in _CHOICES.items()},
        **{f"_{name}": number_from(record[name]) for name in _WEIGHTS},  # type: ignore[arg-type]
        digits=number_from(record["digits"]),
        constraint=constraint_from(typed(record["constraint"], list)),
        curve=Curve(design, scaling, precise_from(record["working"], *shape), null_space),
        responses=responses,
        _coef=array_from(record["coef"], *shape),
        _root=root,
        _residual_norm=array_from(record["residual_norm"], targets, finite=False),
        _total_norm=array_from(record["total_norm"], targets, finite=False),
        _plain_norm=array_from(record["plain_norm"], targets, finite=False),
        _weight_rule=optional("weight_rule", expression_from),
        _axes=optional("axes", lambda own: precise_from(own, *root.shape)),
        _limits=optional("limits", lambda own: array_from(own, 2, len(design.inputs))),
        _sandwich=optional("sandwich", sandwich),
        _independence=typed(record["independence"], str),
        _control=optional("control", lambda own: _control_from(own, shape)),
        _runs=tuple(map(_run_from, typed(record["runs"], list))),
    )
    _check(fit)
    return fit


def _check(fit: Estimates) -> None:
    targets = len(fit.responses)
    if not min(fit.curve.scaling.scale.min(), fit._weight, fit._root_weight, fit.rows, targets) > 0:
        raise ValueError("a scale or a count is not positive")
    if not (
        fit.weighting in ("none", "weights", "sigma")
        and np.isfinite(fit.precise_coef().hi).all()
        and np.isfinite(fit.curve.sizes[1]).all()
        and min(fit._residual_norm.min(), fit._total_norm.min()) >= 0
        and fit._independence in ("assumed", "given", "tested")
        and (
            fit._sandwich is None
            or fit._sandwich.scatter is None
            or sum(kind.is_date for kind in fit.curve.design.kinds) == 1
        )
        and (targets == 1 or not fit.single)
        and len(fit._runs) == targets * bool(fit.loss or fit.solver)
        and (fit._axes is not None or fit.why_no_errors)
        and all(run.history is None or len(run.history) == run.passes + 1 for run in fit._runs)
    ):
        raise ValueError("its parts do not agree")


def _null_space_from(record: dict[str, Any], terms: int) -> NullSpace:
    undetermined, kept = (
        array_from(record["undetermined"], terms) > 0,
        array_from(record["kept"], -1).astype(int),
    )
    probes, noise = array_from(record["probes"], terms, -1), array_from(record["noise"], terms)
    return NullSpace(undetermined, np.arange(terms)[kept], probes, noise)


def _control_from(record: dict[str, Any], shape: tuple[int, int]) -> Control:
    df, biased, strength = (
        array_from(record[name], shape[1], finite=False)
        for name in ("effective_df", "biased", "equivalent_strength")
    )
    return Control(df, biased > 0, strength, array_from(record["at_bound"], *shape) > 0)


def _run_from(record: dict[str, Any]) -> Run:
    loss, scale, noise = (number_from(record[name], finite=False) for name in ("loss", "scale", "noise"))
    history = None if record["history"] is None else array_from(record["history"], -1, 2, finite=False)
    shortfall, ambiguity = typed(record["shortfall"], str), typed(record["ambiguity"], str)
    return Run(
        shortfall,
        typed(record["passes"], int),
        loss,
        scale,
        noise,
        history,
        typed(record["standardised"], bool),
        ambiguity,
    )


def summary_record(summary: Summary) -> dict[str, Any]:
    scope = summary.scope
    return {
        **{
            name: getattr(scope, name)
            for name in ("inputs", "kinds", "labelled", "targets", "single", "exact")
        },
        "ranges": {one.label: [one.low, one.high, one.noise] for one in scope.numbers.values()},
        "levels": {one.label: one.levels for one in scope.categories.values()},
        "orders": {one.label: one.order for one in scope.categories.values()},
        **{name: getattr(summary, name) for name in ("rows", "rows_dropped", "weighting")},
        "root_weight": summary.weighing.root,
        "log_weight": summary.weighing.logs,
        "limits": summary.extremes.tolist(),
        "shift": summary.shift.tolist(),
        "scale": summary.scale.tolist(),
        "sums": precise_record(summary.gram),
    }


def summary_from(record: dict[str, Any], basis: Basis | None, intercept: bool) -> Summary:
    ranges = {Name(name): array_from(values, 3).tolist() for name, values in record["ranges"].items()}
    levels = {Name(name): listed(own, str | int | float) for name, own in record["levels"].items()}
    orders = {Name(name): listed(own, str | int | float) for name, own in record["orders"].items()}
    scope = Scope(
        basis,
        intercept,
        listed(record["inputs"], str),
        tuple(map(Kind, record["kinds"])),
        typed(record["labelled"], bool),
        listed(record["targets"], str),
        typed(record["single"], bool),
        listed(record["exact"], bool),
        {name: Variable(name, *values, partial=True) for name, values in ranges.items()},  # type: ignore[misc]
        {name: Variable(name, levels=own, order=orders[name]) for name, own in levels.items()},
    )
    size = len(scope.design.names) + (not intercept) + len(scope.targets)
    summary = Summary(
        scope,
        array_from(record["shift"], size),
        array_from(record["scale"], size),
        precise_from(record["sums"], size, size),
        typed(record["rows"], int),
        typed(record["rows_dropped"], int),
        {"none": "none", "weights": "weights"}[record["weighting"]],  # type: ignore[arg-type]
        Weighing(number_from(record["root_weight"]), number_from(record["log_weight"])),
        array_from(record["limits"], 2, len(scope.inputs) * scope.design.plain),
    )
    if (
        min(
            summary.scale.min(),
            summary.gram.hi[0, 0],
            summary.weighing.root,
            summary.rows,
            len(scope.targets),
        )
        <= 0
    ):
        raise ValueError("a scale or a count is not positive")
    gram, ranges_hold = summary.gram, all(low <= high for low, high, _ in ranges.values())
    sizes = abs(summary.shift * summary.scale).max(), abs(gram.hi).max(), 1 / summary.scale.max()
    if not (
        ranges_hold
        and max(sizes) < 1e100
        and summary.shift[0] == 0
        and (abs(gram.lo) <= 1e-15 * abs(gram.hi)).all()
    ):
        raise ValueError("its ranges or sums cannot be those of any rows")
    return summary
