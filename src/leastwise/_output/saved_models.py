"""Fits as plain data, and back. Reading checks that the parts agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.cubes import Axis
from .._design.design import Design, ProductDesign
from .._design.tangents import LinearisedDesign
from .._design.unknowns import unknowns_in
from .._inference.covariance import Covariance, Errors, Sandwich
from .._inference.effects import Effects
from .._inference.joint import joined
from .._inference.model import FittedModel
from .._inference.predictor import LinearPredictor
from .._kernels.bordered import BAND, BandedRoot, BorderedFactor, BorderedMatrix
from .._problem.frame import Response, WeightScale
from .._problem.losses import BaseLoss
from .._problem.moments import Scaling
from .._problem.penalties import Penalty
from .._problem.problem import RIDGE
from .._problem.sgd_options import SGD
from .._solvers.dispatch import Estimator
from .._solvers.solution import IterationInfo, NullSpace, Regularisation, TermFit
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
    return {
        **sides_record(fit.response),
        "design": design_record(fit.design.base if isinstance(fit.design, LinearisedDesign) else fit.design),
        "unknown": list(fit.unknown),
        "rows": int(fit.rows),
        "rows_dropped": int(fit.rows_dropped),
        "parts": list(map(_part_record, fit.parts)),
    }


def sides_record(response: Response) -> dict[str, Any]:
    axes = [
        {"name": name, "type": labels.dtype.str, "labels": labels.astype(str).tolist()}
        for name, labels in response.axes
    ]
    return {
        "targets": list(map(expression_record, response.whole)),
        "single": bool(response.single),
        "axes": axes,
    }


def sides_from(record: dict[str, Any]) -> Response:
    sides, axes = tuple(map(expression_from, typed(record["targets"], list))), []
    for axis in listed(record["axes"], dict):
        labels, kind = np.array(listed(axis["labels"], str), dtype=str), np.dtype(typed(axis["type"], str))
        labels = labels == "True" if kind.kind == "b" else labels
        labels = labels.astype(kind) if kind.kind in "iufM" else labels
        axes.append(Axis(typed(axis["name"], str), labels))
    if axes and math.prod(len(axis.labels) for axis in axes) != len(sides):
        raise ValueError("its axes are not those of its targets")
    return Response(sides, typed(record["single"], bool), axes=tuple(axes))


def weights_record(response: Response) -> dict[str, Any]:
    return {
        "counts": response.counts,
        "weighting": response.weighting,
        "weight_rule": response.weight_rule and expression_record(response.weight_rule),
        "root_weight": float(response.weight_scale.root),
        "log_weight": float(response.weight_scale.logs),
    }


def weights_from(record: dict[str, Any], response: Response) -> Response:
    return response._replace(
        weighting=typed(record["weighting"], str),
        weight_rule=None if record["weight_rule"] is None else expression_from(record["weight_rule"]),
        counts=typed(record["counts"], str | bool),
        weight_scale=WeightScale(number_from(record["root_weight"]), number_from(record["log_weight"])),
    )


def estimator_record(estimator: Estimator) -> dict[str, Any]:
    choices = {"penalty": estimator.penalty, "loss": estimator.loss, "solver": estimator.sgd}
    return {name: choice_record(one) for name, one in choices.items()} | {
        "constraint": constraint_record(estimator.constraint)
    }


def estimator_from(record: dict[str, Any]) -> Estimator:
    return Estimator(
        choice_from(record["penalty"], Penalty),
        constraint_from(typed(record["constraint"], list)),
        choice_from(record["loss"], BaseLoss),
        choice_from(record["solver"], SGD),
    )


def fit_from(record: dict[str, Any], some: Response | None = None) -> FittedModel:
    """It may be of only `some` of its targets."""
    design, whole = design_from(record["design"]), sides_from(record)
    expected = sorted(some.places if some and some.among else range(len(whole.expressions)))
    saved = listed(record["parts"], dict)
    places = [listed(part["places"], int) for part in saved]
    if sorted(place for own in places for place in own) != expected:
        raise ValueError("its parts do not have each target once")
    responses = map(whole.of_targets, places) if saved[1:] or (some and some.among) else [whole]
    designs = (_with_tangents(design, listed(record["unknown"], str), part) for part in saved)
    parts = list(map(_part_from, saved, designs, responses))
    return joined(parts, typed(record["rows"], int), typed(record["rows_dropped"], int))


def _with_tangents(design: Design, unknown: tuple[str, ...], part: dict[str, Any]) -> Design:
    held = unknowns_in(*(one.expression for one in getattr(design, "variables", ())))
    if (
        sorted(unknown) != sorted(held)
        or not (unknown or design.names)
        or (unknown and len(part["places"]) > 1)
    ):
        raise ValueError("its unknowns are not those of its terms")
    if not unknown:
        return design
    coef = array_from(part["coef"], len(design.names) + len(unknown), 1)[:, 0]
    linearised = LinearisedDesign.of(typed(design, ProductDesign), unknown, coef)
    if list(linearised.unknown.values()) != coef[-len(unknown) :].tolist():
        raise ValueError("its unknowns have two values")
    return linearised


def _part_record(fit: FittedModel) -> dict[str, Any]:
    predictor, response, (root, working_root, sandwich, independence, banded) = (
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
        "places": response.places or list(range(len(response.expressions))),
        **{name: kind(getattr(fit, name)) for name, kind in _FACTS.items()},
        **weights_record(response),
        "digits": fit.digits,
        **estimator_record(fit.estimator),
        "errors": choice_record(fit.errors),
        "weight": float(fit.weight),
        **{name: array_record(values) for name, values in arrays.items()},
        "limits": array_record(fit.limits),
        "shift": predictor.scaling.shift.tolist(),
        "scale": predictor.scaling.scale.tolist(),
        "working": precise_record(predictor.working),
        "axes": working_root and precise_record(working_root),
        "banded_axes": banded and _banded_record(banded),
        "curves": [
            {name: own if name == "label" else array_record(own) for name, own in one._asdict().items()}
            for one in fit.terms
        ],
        "sandwich": sandwich and _sandwich_record(sandwich),
        "independence": independence,
        "null_space": predictor.null_space and _fields(predictor.null_space),
        "effects": predictor.effects and _fields(predictor.effects),
        "control": fit.regularisation and _fields(fit.regularisation),
        "doubts": fit.doubts,
        "runs": [_fields(info, failure="shortfall") for info in fit.iterations],
    }


def _sandwich_record(sandwich: Sandwich) -> dict[str, Any]:
    roots, scatter = array_record(sandwich.roots), array_record(sandwich.scatter)
    return {"roots": roots, "df": sandwich.freedom.tolist(), "scatter": scatter}


def _banded_record(root: BandedRoot) -> dict[str, Any]:
    upper, pivots = root.factor.upper, root.factor.inverse_pivots
    return {
        "order": root.order.tolist(),
        "lead": upper.lead,
        "upper": precise_record(upper.entries),
        "pivots": precise_record(pivots),
    }


def _banded_from(record: dict[str, Any], terms: int) -> BandedRoot:
    order, lead = np.array(listed(record["order"], int)), typed(record["lead"], int)
    if not (0 <= lead <= terms and np.array_equal(np.sort(order), np.arange(terms))):
        raise ValueError("its factor is not of its terms")
    upper = BorderedMatrix.zeros(terms, lead)
    upper.entries[:] = precise_from(record["upper"], *upper.entries.shape)
    if any(upper.entries.hi[max(lead - offset, 0) :, offset].any() for offset in range(BAND)):
        raise ValueError("its factor reaches past its band")
    return BandedRoot(BorderedFactor(upper, precise_from(record["pivots"], terms), True), order)


def _term_from(record: dict[str, Any]) -> TermFit:
    numbers = (number_from(record[name], finite=name != "gain") for name in ("df", "test_df", "gain"))
    return TermFit(typed(record["label"], str), tuple(array_from(record["strengths"], -1).tolist()), *numbers)


def _fields(value: object, **keys: str) -> dict[str, Any]:
    """Each under its own name, unless it has another among the `keys`."""
    fields = vars(value).items()
    return {keys.get(name, name): one if isinstance(one, str) else array_record(one) for name, one in fields}


def _part_from(record: dict[str, Any], design: Design, response: Response) -> FittedModel:
    shape = terms, targets = len(design.names), len(response.expressions)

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
    effects = _effects_from(record["effects"], design, targets, null_space) if design.absorbed else None
    fit = FittedModel(
        LinearPredictor(design, scaling, precise_from(record["working"], *shape), null_space, effects),
        weights_from(record, response),
        estimator_from(record),
        Covariance(
            root,
            optional("axes", lambda saved: precise_from(saved, *root.shape)),
            optional("sandwich", sandwich),
            typed(record["independence"], str),
            optional("banded_axes", lambda saved: _banded_from(saved, terms)),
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
        terms=tuple(map(_term_from, listed(record["curves"], dict))),
        iterations=tuple(map(_iteration_from, typed(record["runs"], list))),
        doubts=listed(record["doubts"], str),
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
        and (fit.covariance.has_directions or fit.why_no_errors)
        and not (fit.covariance.banded_root and (fit.design.plain or fit.covariance.sandwich))
        and (not fit.terms or (targets == 1 and fit.strengths.keys() - {RIDGE} == fit.curve_columns.keys()))
        and all(info.history is None or len(info.history) == info.passes + 1 for info in fit.iterations)
    ):
        raise ValueError("its parts do not agree")


def _effects_from(
    record: dict[str, Any], design: Design, targets: int, null_space: NullSpace | None
) -> Effects:
    levels = sum(len(one.levels) for one in design.absorbed)
    values, probes = (
        array_from(record["values"], levels, targets, finite=False),
        array_from(record["probes"], levels, -1),
    )
    if np.isinf(values).any():
        raise ValueError("an effect is infinite")
    ranks, norms = (array_from(record[name], targets) for name in ("ranks", "within_norms"))
    compensations = array_from(
        record["compensations"], levels, null_space.probes.shape[1] if null_space else 0
    )
    return Effects(values, probes, ranks.astype(int), norms, compensations)


def _null_space_from(record: dict[str, Any], terms: int) -> NullSpace:
    undetermined, kept = (
        array_from(record["undetermined"], terms) > 0,
        array_from(record["kept"], -1).astype(int),
    )
    probes, noise = array_from(record["probes"], terms, -1), array_from(record["noise"], terms)
    return NullSpace(undetermined, np.arange(terms)[kept], probes, noise)


def _regularisation_from(record: dict[str, Any], shape: tuple[int, int]) -> Regularisation:
    df, biased, strength, restricted = (
        array_from(record[name], shape[1], finite=False)
        for name in ("effective_df", "biased", "equivalent_strength", "restricted")
    )
    at_bound, tied = (array_from(record[name], *shape) > 0 for name in ("at_bound", "tied"))
    return Regularisation(df, biased > 0, strength, at_bound, restricted > 0, tied)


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
