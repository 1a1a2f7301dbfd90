"""The sums of an accumulator as plain data, and back. Reading checks that the parts agree."""

from __future__ import annotations

from typing import Any

from .._data.column import Kind
from .._design.bases import Basis
from .._design.expression import Name
from .._design.variables import Variable
from .._problem.frame import WeightScale
from .._problem.streaming import StreamingMoments, StreamSchema, StreamState
from .saved_values import (
    array_from,
    listed,
    number_from,
    precise_from,
    precise_record,
    typed,
)


def state_record(state: StreamState) -> dict[str, Any]:
    return {
        "targets": state.schema.targets,
        "rows": state.rows,
        "parts": list(map(_moments_record, state.parts)),
    }


def state_from(record: dict[str, Any], basis: Basis | None, intercept: bool) -> StreamState:
    parts = tuple(_moments_from(part, basis, intercept) for part in listed(record["parts"], dict))
    schema = parts[0].schema.of_targets(listed(record["targets"], str))
    summed = [name for part in parts for name in part.schema.targets]
    if (
        len(set(summed)) < len(summed)
        or not set(summed) <= set(schema.targets)
        or any(part.design.names != schema.design.names for part in parts)
    ):
        raise ValueError("its parts do not agree")
    return StreamState(schema, parts, typed(record["rows"], int))


def _moments_record(moments: StreamingMoments) -> dict[str, Any]:
    schema = moments.schema
    return {
        **{
            name: getattr(schema, name)
            for name in ("inputs", "kinds", "labelled", "targets", "single", "exact")
        },
        "ranges": {one.label: [one.low, one.high, one.noise] for one in schema.numbers.values()},
        "levels": {one.label: one.levels for one in schema.categories.values()},
        "orders": {one.label: one.order for one in schema.categories.values()},
        **{name: getattr(moments, name) for name in ("rows", "weighting")},
        "root_weight": moments.weight_scale.root,
        "log_weight": moments.weight_scale.logs,
        "limits": moments.limits.tolist(),
        "shift": moments.shift.tolist(),
        "scale": moments.scale.tolist(),
        "sums": precise_record(moments.gram),
    }


def _moments_from(record: dict[str, Any], basis: Basis | None, intercept: bool) -> StreamingMoments:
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
