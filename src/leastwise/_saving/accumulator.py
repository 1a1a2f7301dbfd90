"""An accumulator's state as plain data, and back."""

from __future__ import annotations

from typing import Any

from .._design.bases import Basis
from .._design.expression import Name
from .._design.variable import Variable
from .._model.subject import Weighing
from .._sources.column import Kind
from .._sums.summary import Scope, Summary
from .values import array_from, listed, number_from, precise_from, precise_record, typed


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
