"""Fits that were solved together, of groups or of targets, as plain data, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.column import Kind
from .._data.keys import KeyColumns
from .._design.design import Design
from .._inference.batches import SummedFits
from .._inference.groups import NUMBERS, GroupModels, GroupTable
from .._inference.model import FittedModel
from .._inference.targets import BatchedModel, batched_model
from .._kernels.batched import Shape
from .._problem.frame import Response
from .saved_models import (
    estimator_from,
    estimator_record,
    fit_from,
    fit_record,
    sides_from,
    sides_record,
    weights_from,
    weights_record,
)
from .saved_values import (
    array_from,
    array_record,
    design_from,
    design_record,
    listed,
    precise_from,
    precise_record,
    typed,
)

Record = dict[str, Any]


def groups_record(fits: GroupTable) -> Record:
    """A group is referred to by its place among the labels."""
    return {
        **sides_record(fits.response),
        "design": design_record(fits.design),
        "by": fits.by._asdict(),
        "labels": fits.labels,
        "names": fits.names,
        **{name: array_record(getattr(fits, name)) for name in ("rows", "dropped", *NUMBERS)},
        "problems": [[fits.places[label], why] for label, why in fits.problems.items()],
        "parts": [_part_record(part, fits.places) for part in fits.models],
        "rows_dropped": int(fits.rows_dropped),
        "origin": fits.origin,
        "independent": fits.independent,
    }


def _part_record(models: GroupModels, places: dict[Any, int]) -> Record:
    models.settle(models.pending)
    own, summed = list(models.places.values()), models.summed if models.places else None
    return {
        "places": models.response.places,
        **weights_record(models.response),
        "alone": [[places[label], fit_record(model)] for label, model in models.alone.items()],
        "summed": summed
        and {"groups": [places[label] for label in models.places], **_summed_record(summed, own)},
    }


def _summed_record(summed: SummedFits, places: Any) -> Record:
    return {
        **estimator_record(summed.estimator),
        "transform": array_record(summed.shape.transform),
        "sums": precise_record(summed.sums[:, places]),
        **{name: array_record(getattr(summed, name)[..., places]) for name in ("rows", "logs", "limits")},
        "of_targets": array_record(summed.of_targets),
    }


def model_record(model: FittedModel) -> Record:
    """Of any fit."""
    if not isinstance(model, BatchedModel):
        return fit_record(model)
    return {
        **sides_record(model.response),
        **weights_record(model.response),
        "design": design_record(model.design),
        "summed": _summed_record(model.summed, slice(None)),
        "alone": [[target, fit_record(one)] for target, one in model.refitted.items()],
        "rows": int(model.rows),
        "rows_dropped": int(model.rows_dropped),
        "origin": model.origin,
        "independence": model.covariance.independence,
    }


def model_from(record: Record) -> FittedModel:
    if "summed" not in record:
        return fit_from(record)
    response = weights_from(record, sides_from(record))
    summed = _summed_from(
        record["summed"], design_from(record["design"]), response, len(response.expressions)
    )
    alone = {typed(k, int): fit_from(saved, response.of_targets([k])) for k, saved in record["alone"]}
    facts = typed(record["rows"], int), typed(record["rows_dropped"], int), typed(record["origin"], str)
    return batched_model(summed, alone, *facts).with_covariance(
        independence=typed(record["independence"], str)
    )


def groups_from(record: Record) -> GroupTable:
    design, response, saved = design_from(record["design"]), sides_from(record), record["by"]
    by = KeyColumns(
        listed(saved["names"], str), tuple(map(Kind, saved["kinds"])), typed(saved["labelled"], bool)
    )
    level = str | int | float
    labels = [
        listed(one, level) if by.names[1:] else typed(one, level) for one in typed(record["labels"], list)
    ]
    names, groups, targets = list(listed(record["names"], str)), len(labels), len(response.expressions)
    shapes = [(groups, len(names), targets)] * 2 + [(groups, targets)] * 2
    parts = tuple(_part_from(part, design, response, labels) for part in listed(record["parts"], dict))
    owned = sorted(place for part in parts for place in part.response.places or range(targets))
    if owned != list(range(targets)) or len(set(labels)) < groups or len(by.typed(labels)) != groups:
        raise ValueError("its groups and parts do not agree")
    numbers: Any = {
        name: array_from(record[name], *shape, finite=False)
        for name, shape in zip(NUMBERS, shapes, strict=True)
    }
    return GroupTable(
        design,
        response,
        by,
        labels,
        array_from(record["rows"], groups).astype(int),
        array_from(record["dropped"], groups).astype(int),
        names,
        **numbers,
        problems={labels[place]: typed(why, str) for place, why in record["problems"]},
        models=parts,
        rows_dropped=typed(record["rows_dropped"], int),
        origin=typed(record["origin"], str),
        independent=typed(record["independent"], bool),
    )


def _part_from(record: Record, design: Design, whole: Response, labels: list[Any]) -> GroupModels:
    places = listed(record["places"], int)
    response = weights_from(record, whole.of_targets(places) if places else whole)
    alone = {labels[place]: fit_from(saved, response) for place, saved in record["alone"]}
    if (saved := record["summed"]) is None:
        return GroupModels(response, alone=alone)
    own = [labels[place] for place in listed(saved["groups"], int)]
    summed = _summed_from(saved, design, response, len(own))
    if not np.isfinite(summed.solutions.coef).all():
        raise ValueError("its sums give no fit")
    return GroupModels(response, summed, dict(zip(own, range(len(own)), strict=True)), alone)


def _summed_from(saved: Record, design: Design, response: Response, count: int) -> SummedFits:
    of_targets = None if saved["of_targets"] is None else array_from(saved["of_targets"], 2, count)
    columns, targets = (
        len(design.names) - design.intercept,
        len(response.expressions) if of_targets is None else 1,
    )
    shape = Shape(design.intercept, columns, targets, array_from(saved["transform"], 2, columns + targets))
    return SummedFits(
        design,
        response,
        estimator_from(saved),
        shape,
        precise_from(saved["sums"], shape.entries, count),
        array_from(saved["rows"], count).astype(int),
        array_from(saved["logs"], count),
        array_from(saved["limits"], 2, len(design.inputs), count)
        if design.inputs
        else np.empty((2, 0, count)),
        of_targets,
    )
