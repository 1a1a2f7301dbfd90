"""Fits and accumulators as plain data, and back. Reading checks that the parts agree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.column import Kind
from .._design.bases import Basis
from .._design.expression import Name
from .._design.variables import Variable
from .._inference.covariance import Covariance, Errors, Sandwich
from .._inference.model import FittedModel
from .._inference.predictor import LinearPredictor
from .._problem.frame import Response, WeightScale
from .._problem.losses import BaseLoss
from .._problem.moments import Scaling
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._problem.streaming import StreamingMoments, StreamSchema
from .._solvers.dispatch import Estimator
from .._solvers.solution import IterationInfo, NullSpace, Regularisation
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

_FACTS: dict[str, type] = {"rank": int, "rows": int, "rows_dropped": int, "method": str, "origin": str}


def fit_record(fit: FittedModel) -> dict[str, Any]:
    """The keys are those of the file format, which outlasts the names in the code."""
    predictor, response, (root, working_root, sandwich, independence) = (
        fit.predictor,
        fit.response,
        fit.covariance,
    )
    arrays = {
        "coef": fit.coef,
        "root": root,
        "residual_norm": fit.residual_norm,
        "total_norm": fit.total_norm,
    }
    arrays |= {"plain_norm": fit.target_norm}
    return {
        "targets": list(map(expression_record, response.expressions)),
        "design": design_record(fit.design),
        **{name: kind(getattr(fit, name)) for name, kind in _FACTS.items()},
        "single": bool(response.single),
        "weighting": response.weighting,
        "digits": fit.digits,
        **{name: choice_record(getattr(fit, name)) for name in ("penalty", "loss", "solver", "errors")},
        "constraint": constraint_record(fit.constraint),
        "weight_rule": response.weight_rule and expression_record(response.weight_rule),
        "weight": float(fit.weight),
        "root_weight": float(response.weight_scale.root),
        "log_weight": float(response.weight_scale.logs),
        **{name: array_record(values) for name, values in arrays.items()},
        "limits": array_record(fit.limits),
        "shift": predictor.scaling.shift.tolist(),
        "scale": predictor.scaling.scale.tolist(),
        "working": precise_record(predictor.working),
        "axes": working_root and precise_record(working_root),
        "sandwich": sandwich and _sandwich_record(sandwich),
        "independence": independence,
        "null_space": predictor.null_space and _fields(predictor.null_space),
        "control": fit.regularisation and _fields(fit.regularisation),
        "runs": [_fields(info, failure="shortfall") for info in fit.iterations],
    }


def _sandwich_record(sandwich: Sandwich) -> dict[str, Any]:
    roots, scatter = array_record(sandwich.roots), array_record(sandwich.scatter)
    return {"roots": roots, "df": sandwich.freedom.tolist(), "scatter": scatter}


def _fields(value: object, **keys: str) -> dict[str, Any]:
    """Each under its own name, unless it has another among the `keys`."""
    fields = vars(value).items()
    return {keys.get(name, name): one if isinstance(one, str) else array_record(one) for name, one in fields}


def fit_from(record: dict[str, Any]) -> FittedModel:
    design, expressions = (
        design_from(record["design"]),
        tuple(map(expression_from, typed(record["targets"], list))),
    )
    shape = terms, targets = len(design.names), len(expressions)

    def optional(name: str, read: Callable[[Any], Any]) -> Any:
        return None if record[name] is None else read(record[name])

    def sandwich(saved: Any) -> Sandwich:
        roots = array_from(saved["roots"], targets, root.shape[1], root.shape[1], finite=False)
        scatter = None if saved["scatter"] is None else array_from(saved["scatter"], 2, targets, finite=False)
        return Sandwich(
            choice_from(record["errors"], Errors), roots, array_from(saved["df"], targets), scatter
        )

    shift, scale = (array_from(record[name], terms + targets) for name in ("shift", "scale"))
    scaling, root = (
        Scaling(design.intercept, terms, shift, scale),
        array_from(record["root"], terms, -1, finite=False),
    )
    null_space = optional("null_space", lambda saved: _null_space_from(saved, terms))
    fit = FittedModel(
        LinearPredictor(design, scaling, precise_from(record["working"], *shape), null_space),
        Response(
            expressions,
            typed(record["single"], bool),
            typed(record["weighting"], str),
            optional("weight_rule", expression_from),
            weight_scale=WeightScale(number_from(record["root_weight"]), number_from(record["log_weight"])),
        ),
        Estimator(
            choice_from(record["penalty"], Penalty),
            constraint_from(typed(record["constraint"], list)),
            choice_from(record["loss"], BaseLoss),
            choice_from(record["solver"], SGD),
        ),
        Covariance(
            root,
            optional("axes", lambda saved: precise_from(saved, *root.shape)),
            optional("sandwich", sandwich),
            typed(record["independence"], str),
        ),
        array_from(record["coef"], *shape),
        **{name: typed(record[name], kind) for name, kind in _FACTS.items()},
        digits=number_from(record["digits"]),
        weight=number_from(record["weight"]),
        residual_norm=array_from(record["residual_norm"], targets, finite=False),
        total_norm=array_from(record["total_norm"], targets, finite=False),
        target_norm=array_from(record["plain_norm"], targets, finite=False),
        limits=optional("limits", lambda saved: array_from(saved, 2, len(design.inputs))),
        regularisation=optional("control", lambda saved: _regularisation_from(saved, shape)),
        iterations=tuple(map(_iteration_from, typed(record["runs"], list))),
    )
    _check(fit)
    return fit


def _check(fit: FittedModel) -> None:
    targets = len(fit.targets)
    if not min(fit.predictor.scaling.scale.min(), fit.weight, fit.root_weight, fit.rows, targets) > 0:
        raise ValueError("a scale or a count is not positive")
    if not (
        fit.weighting in ("none", "weights", "sigma")
        and np.isfinite(fit.precise_coef().hi).all()
        and np.isfinite(fit.predictor.sizes[1]).all()
        and min(fit.residual_norm.min(), fit.total_norm.min()) >= 0
        and fit.covariance.independence in ("assumed", "given", "tested")
        and (
            fit.covariance.sandwich is None
            or fit.covariance.sandwich.scatter is None
            or len(fit.design.dates) == 1
        )
        and (targets == 1 or not fit.response.single)
        and len(fit.iterations) == targets * bool(fit.loss or fit.solver)
        and (fit.covariance.working_root is not None or fit.why_no_errors)
        and all(info.history is None or len(info.history) == info.passes + 1 for info in fit.iterations)
    ):
        raise ValueError("its parts do not agree")


def _null_space_from(record: dict[str, Any], terms: int) -> NullSpace:
    undetermined, kept = (
        array_from(record["undetermined"], terms) > 0,
        array_from(record["kept"], -1).astype(int),
    )
    probes, noise = array_from(record["probes"], terms, -1), array_from(record["noise"], terms)
    return NullSpace(undetermined, np.arange(terms)[kept], probes, noise)


def _regularisation_from(record: dict[str, Any], shape: tuple[int, int]) -> Regularisation:
    df, biased, strength = (
        array_from(record[name], shape[1], finite=False)
        for name in ("effective_df", "biased", "equivalent_strength")
    )
    return Regularisation(df, biased > 0, strength, array_from(record["at_bound"], *shape) > 0)


def _iteration_from(record: dict[str, Any]) -> IterationInfo:
    loss, scale, noise = (number_from(record[name], finite=False) for name in ("loss", "scale", "noise"))
    history = None if record["history"] is None else array_from(record["history"], -1, 2, finite=False)
    failure, ambiguity = typed(record["shortfall"], str), typed(record["ambiguity"], str)
    return IterationInfo(
        failure,
        typed(record["passes"], int),
        loss,
        scale,
        noise,
        history,
        typed(record["standardised"], bool),
        ambiguity,
    )


def moments_record(moments: StreamingMoments) -> dict[str, Any]:
    schema = moments.schema
    return {
        **{
            name: getattr(schema, name)
            for name in ("inputs", "kinds", "labelled", "targets", "single", "exact")
        },
        "ranges": {one.label: [one.low, one.high, one.noise] for one in schema.numbers.values()},
        "levels": {one.label: one.levels for one in schema.categories.values()},
        "orders": {one.label: one.order for one in schema.categories.values()},
        **{name: getattr(moments, name) for name in ("rows", "rows_dropped", "weighting")},
        "root_weight": moments.weight_scale.root,
        "log_weight": moments.weight_scale.logs,
        "limits": moments.limits.tolist(),
        "shift": moments.shift.tolist(),
        "scale": moments.scale.tolist(),
        "sums": precise_record(moments.gram),
    }


def moments_from(record: dict[str, Any], basis: Basis | None, intercept: bool) -> StreamingMoments:
    ranges = {Name(name): array_from(values, 3).tolist() for name, values in record["ranges"].items()}
    levels = {Name(name): listed(saved, str | int | float) for name, saved in record["levels"].items()}
    orders = {Name(name): listed(saved, str | int | float) for name, saved in record["orders"].items()}
    schema = StreamSchema(
        basis,
        intercept,
        listed(record["inputs"], str),
        tuple(map(Kind, record["kinds"])),
        typed(record["labelled"], bool),
        listed(record["targets"], str),
        typed(record["single"], bool),
        listed(record["exact"], bool),
        {name: Variable(name, *values, partial=True) for name, values in ranges.items()},  # type: ignore[misc]
        {name: Variable(name, levels=saved, order=orders[name]) for name, saved in levels.items()},
    )
    size = len(schema.design.names) + (not intercept) + len(schema.targets)
    moments = StreamingMoments(
        schema,
        array_from(record["shift"], size),
        array_from(record["scale"], size),
        precise_from(record["sums"], size, size),
        typed(record["rows"], int),
        typed(record["rows_dropped"], int),
        {"none": "none", "weights": "weights"}[record["weighting"]],  # type: ignore[arg-type]
        WeightScale(number_from(record["root_weight"]), number_from(record["log_weight"])),
        array_from(record["limits"], 2, len(schema.inputs) * schema.design.plain),
    )
    if (
        min(
            moments.scale.min(),
            moments.gram.hi[0, 0],
            moments.weight_scale.root,
            moments.rows,
            len(schema.targets),
        )
        <= 0
    ):
        raise ValueError("a scale or a count is not positive")
    gram, ranges_hold = moments.gram, all(low <= high for low, high, _ in ranges.values())
    sizes = abs(moments.shift * moments.scale).max(), abs(gram.hi).max(), 1 / moments.scale.max()
    if not (
        ranges_hold
        and max(sizes) < 1e100
        and moments.shift[0] == 0
        and (abs(gram.lo) <= 1e-15 * abs(gram.hi)).all()
    ):
        raise ValueError("its ranges or sums cannot be those of any rows")
    return moments
