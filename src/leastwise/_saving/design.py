"""A design as plain data, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._design.bases import MOST_DEGREE
from .._design.design import Design, ProductDesign
from .._design.expression import OPERATIONS, Call, Constant, Expression, Name, names_in
from .._design.families import BSplines, Bumps, Family, Harmonics, Indicators
from .._design.variable import Variable
from .._sources.column import Kind
from .values import array_from, listed, number_from, refuse_function, typed


def expression_record(node: Expression) -> Any:
    """A number, a column's name, or a list of an operation and its arguments."""
    if not isinstance(node, Call):
        return node.name if isinstance(node, Name) else node.value
    if node.function:
        refuse_function("saved")
    return [node.name, *map(expression_record, node.arguments)]


def expression_from(record: Any) -> Expression:
    if not isinstance(record, list):
        return Name(record) if isinstance(record, str) else Constant(number_from(record))
    name, *arguments = record
    if len(arguments) != OPERATIONS[name].nin and not (name == "+" and arguments):
        raise ValueError(f"{name} has {len(arguments)} arguments")
    return Call(name, tuple(map(expression_from, arguments)))


def design_record(design: Design) -> dict[str, Any]:
    record = {name: getattr(design, name) for name in ("inputs", "kinds", "labelled", "intercept", "names")}
    record["exact"] = design.exact.tolist()
    if not isinstance(design, ProductDesign):
        return record
    families = [o for o in dict(atom for term in design.products for atom in term) if isinstance(o, Family)]
    places = {owner: place for place, owner in enumerate([*design.variables, *families])}
    return record | {
        "variables": list(map(_variable_record, design.variables)),
        "families": [_family_record(one) | {"of": [places[v] for v in one.variables]} for one in families],
        "terms": [[[places[owner], index] for owner, index in term] for term in design.products],
    }


def design_from(record: dict[str, Any]) -> Design:
    inputs, names = listed(record["inputs"], str), listed(record["names"], str)
    kinds, exact = tuple(map(Kind, record["kinds"])), np.array(listed(record["exact"], bool), dtype=bool)
    intercept = typed(record["intercept"], bool)
    fields = inputs, kinds, intercept, names, exact, typed(record["labelled"], bool)
    terms = len(record["terms"]) if "terms" in record else intercept + len(inputs)
    if not (len(set(inputs)) == len(inputs) == len(kinds) == len(exact) and terms == len(names) > 0):
        raise ValueError("its inputs and terms do not agree")
    if "terms" not in record:
        return Design(*fields)
    variables = list(map(_variable_from, record["variables"]))
    families = [_family_from(one, [variables[k] for k in one["of"]], terms) for one in record["families"]]
    owners: list[Variable | Family] = [*variables, *families]
    indices = [range(1, 4 * MOST_DEGREE)] * len(variables) + [range(len(one.names)) for one in families]
    products = [tuple((owners[k], typed(index, int)) for k, index in term) for term in record["terms"]]
    if (
        any(index not in indices[k] for term in record["terms"] for k, index in term)
        or [not term for term in products] != [intercept] + [False] * (terms - 1)
        or not set(names_in([variable.expression for variable in variables])) <= set(inputs)
    ):
        raise ValueError("a term is not made of its inputs")
    return ProductDesign(*fields, products, variables)


def _variable_record(variable: Variable) -> dict[str, Any]:
    facts = ("levels",) if variable.levels else ("low", "high", "noise", "distinct")
    return {"is": expression_record(variable.expression), **{name: getattr(variable, name) for name in facts}}


def _variable_from(record: dict[str, Any]) -> Variable:
    if "levels" in record:
        return Variable(Name(typed(record["is"], str)), levels=listed(record["levels"], str | int | float))
    low, high, noise = (number_from(record[name]) for name in ("low", "high", "noise"))
    if not low <= high or noise < 0:
        raise ValueError("a range is upside down")
    return Variable(expression_from(record["is"]), low, high, noise, typed(record["distinct"], int))


def _family_record(family: Family) -> dict[str, Any]:
    match family:
        case Harmonics():
            return {"type": "fourier", "harmonics": int(family.count), "period": family.period}
        case Bumps():
            centres = family.centres.tolist()
            return {"type": "gaussian", "centers": centres, "width": family.width, "spread": family.spread}
        case BSplines():
            return {"type": "spline", "knots": family.knots.tolist()}
    return {"type": "category"}


def _family_from(record: dict[str, Any], variables: list[Variable], terms: int) -> Family:
    match record["type"], variables:
        case "category", [x] if x.levels:
            return Indicators(x)
        case "fourier", [x] if 0 < typed(record["harmonics"], int) <= terms and record["period"] > 0:
            return Harmonics(x, record["harmonics"], number_from(record["period"]))
        case "gaussian", [_, *_] if record["width"] > 0:
            centres = array_from(record["centers"], -1, len(variables))
            return Bumps(
                tuple(variables), centres, number_from(record["width"]), typed(record["spread"], bool)
            )
        case "spline", [x] if len(knots := array_from(record["knots"], -1)) > 1 and np.diff(knots).min() > 0:
            return BSplines(x, knots)
    raise ValueError(f"a family of type {record['type']!r} is malformed")
