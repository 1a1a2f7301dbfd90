"""Arrays, designs and the user's choices as plain data, and back. Reading checks every type and shape."""

from __future__ import annotations

import inspect
from collections import defaultdict
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any, NoReturn

import numpy as np

from .._data.column import Kind
from .._design.bases import MOST_DEGREE, Basis, Fourier, Gaussian, Polynomial, Product, Spline, parts_of_basis
from .._design.design import Design, ProductDesign
from .._design.expression import OPERATIONS, Call, Constant, Expression, Name, names_in
from .._design.families import Combinations, Family, Harmonics, Indicators, RadialBasis
from .._design.levels import CELLS, LABELLED, labels_of, parts_of_cells
from .._design.products import ModelTerm
from .._design.smooths import SmoothBasis, SmoothTerm
from .._design.splines import BSplines, PeriodicSplines
from .._design.unknowns import Unknown
from .._design.variables import Variable
from .._errors import InputError
from .._inference.covariance import HC3, Autoregressive, Clustered, Independent, NeweyWest
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import Array
from .._problem.constraints import (
    PLS,
    Ball,
    Between,
    Bounds,
    Concave,
    Constraint,
    Convex,
    Decreasing,
    Equal,
    Increasing,
    Principal,
    Subset,
    Subspace,
)
from .._problem.losses import Bisquare, Huber, Quantile
from .._problem.penalties import ElasticNet, Lasso, Ridge, Smooth
from .._problem.sgd_options import SGD

_KINDS = {
    kind.__name__: kind
    for kind in (
        *(Polynomial, Fourier, Gaussian, Spline, Ridge, Smooth, Ball, Bounds, Equal, Principal, Subspace),
        *(Between, Increasing, Decreasing, Convex, Concave, Lasso, ElasticNet, Subset, PLS),
        *(Huber, Bisquare, Quantile, SGD, HC3, NeweyWest, Clustered, Independent, Autoregressive),
    )
}


def refuse_function(verb: str) -> NoReturn:
    raise InputError(
        f"A model that holds a Python function cannot be {verb}. Write its terms in a formula, as in "
        f"'y ~ log(x)', and use a built-in loss."
    )


def choice_record(choice: Any) -> dict[str, Any] | None:
    """The name of its class, and the arguments that make it."""
    if choice is None:
        return None
    if type(choice) not in _KINDS.values():
        refuse_function("saved")
    names = inspect.signature(type(choice)).parameters
    return {
        "type": type(choice).__name__,
        **{name: _argument_record(getattr(choice, name)) for name in names},
    }


def choice_from(record: dict[str, Any] | None, kind: Any) -> Any:
    if record is None:
        return None
    arguments = {name: _argument_from(value) for name, value in record.items() if name != "type"}
    return typed(_KINDS[record["type"]](**arguments), kind)


def _argument_record(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            "by_term": [[None if key is ... else key, array_record(entry)] for key, entry in value.items()]
        }
    if isinstance(value, tuple) and all(isinstance(name, str) for name in value):
        return list(value)
    if isinstance(value, np.ndarray | tuple | DD):
        return {"array": array_record(rounded(value))}  # type: ignore[arg-type]
    return value.item() if isinstance(value, np.generic) else value


def _argument_from(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    if "by_term" in record:
        return {... if key is None else key: float(value) for key, value in record["by_term"]}
    return np.array(record["array"], dtype=float)


def basis_record(basis: Basis | None) -> list[Any]:
    return list(map(choice_record, parts_of_basis(basis)))


def basis_from(records: list[Any]) -> Basis | None:
    parts = [choice_from(record, Basis) for record in records]
    return sum(parts[1:], parts[0]) if parts else None


def constraint_record(constraint: Constraint | None) -> list[Any]:
    return list(map(choice_record, constraint.parts if constraint else ()))


def constraint_from(records: list[Any]) -> Constraint | None:
    return reduce(and_, (choice_from(record, Constraint) for record in records)) if records else None


def array_record(values: Any) -> Any:
    """JSON has no NaN or infinity, so those are text."""
    if values is None or np.isfinite(array := np.asarray(values)).all():
        return values if values is None else array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def array_from(values: Any, *shape: int, finite: bool = True) -> Array:
    """A length of −1 is free."""
    array = np.array(typed(values, list | int | float | str), dtype=float)
    if array.ndim != len(shape) or any(
        n not in (-1, length) for n, length in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def number_from(value: Any, finite: bool = True) -> float:
    return float(array_from(value, finite=finite))


def precise_record(values: DD) -> Any:
    return array_record([values.hi, values.lo])


def precise_from(values: Any, *shape: int) -> DD:
    return DD(*array_from(values, 2, *shape))


def typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value


def listed(values: Any, kind: Any) -> tuple[Any, ...]:
    return tuple(typed(value, kind) for value in typed(values, list))


def expression_record(node: Expression) -> Any:
    """A number, a column's name, a list of an operation and its arguments, or a dict for anything else."""
    if isinstance(node, Name):
        return node.name
    if isinstance(node, Unknown):
        return {"unknown": node.alias, "value": node.value}
    if node.alias:
        return {"alias": node.alias, "is": expression_record(replace(node, alias=""))}
    if isinstance(node, Constant):
        return {"text": node.value} if isinstance(node.value, str) else node.value
    if node.function:
        refuse_function("saved")
    return [node.name, *map(expression_record, node.arguments)]


def expression_from(record: Any) -> Expression:
    if isinstance(record, dict) and "unknown" in record:
        return Unknown(number_from(record["value"]), alias=typed(record["unknown"], str))
    if isinstance(record, dict):
        return replace(expression_from(record["is"]), alias=typed(record["alias"], str))
    if not isinstance(record, list):
        return Name(record) if isinstance(record, str) else Constant(number_from(record))
    name, *arguments = record
    match name, arguments:
        case "==", [str() as column, {"text": str() as text}]:
            return Call(name, (Name(column), Constant(text)))
    if len(arguments) != OPERATIONS[name].nin and not (name == "+" and arguments):
        raise ValueError(f"{name} has {len(arguments)} arguments")
    return Call(name, tuple(map(expression_from, arguments)))


def _category_from(record: Any) -> Expression:
    match record:
        case {"alias": str() as alias, "is": [name, code, *texts]} if name == LABELLED:
            labels = (Constant(typed(one["text"], str)) for one in texts)
            return Call(LABELLED, (expression_from(code), *labels), alias=alias)
        case [name, *parts] if name == CELLS:
            return Call(CELLS, tuple(map(_category_from, parts)))
    return expression_from(record)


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
        "smooths": [
            {
                "label": label,
                "columns": columns.tolist(),
                "families": [places[one] for one in own],
                "df": basis.df,
            }
            for label, columns, own, basis in design.smooths
        ],
        "written_terms": [{"factors": one.factors, "columns": one.columns.tolist()} for one in design.terms],
        "means": design.means,
        "absorbed": [places[one] for one in design.absorbed],
        "offset": design.offset and expression_record(design.offset),
    }


def design_from(record: dict[str, Any]) -> Design:
    inputs, names = listed(record["inputs"], str), listed(record["names"], str)
    kinds, exact = tuple(map(Kind, record["kinds"])), np.array(listed(record["exact"], bool), dtype=bool)
    intercept = typed(record["intercept"], bool)
    fields = inputs, kinds, intercept, names, exact, typed(record["labelled"], bool)
    terms = len(record["terms"]) if "terms" in record else intercept + len(inputs)
    if not (
        len(set(inputs)) == len(inputs) == len(kinds) == len(exact)
        and terms == len(names) >= (not record["offset"] if "terms" in record else 1)
    ):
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
        or [not term for term in products] != [True] * intercept + [False] * (terms - intercept)
        or not set(names_in([variable.expression for variable in variables])) <= set(inputs)
    ):
        raise ValueError("a term is not made of its inputs")
    smooths = tuple(_smooth_from(one, owners, terms) for one in listed(record["smooths"], dict))
    written = (
        _terms_by_owners(products)
        if record["written_terms"] is None
        else tuple(
            ModelTerm(listed(one["factors"], str), np.arange(terms)[list(listed(one["columns"], int))])
            for one in listed(record["written_terms"], dict)
        )
    )
    means = {name: number_from(mean) for name, mean in record["means"].items()}
    offset = None if record["offset"] is None else expression_from(record["offset"])
    if offset and offset not in [variable.expression for variable in variables]:
        raise ValueError("its offset is not made of its inputs")
    absorbed = [variables[k] for k in listed(record["absorbed"], int)]
    if (
        not all(one.levels for one in absorbed)
        or (absorbed and intercept)
        or len(set(absorbed)) < len(absorbed)
    ):
        raise ValueError("what it absorbs is no category")
    after_bar = tuple(one.expression for one in absorbed)
    return ProductDesign(*fields, products, variables, smooths, written, means, offset, after_bar)


def _terms_by_owners(products: list[Product]) -> tuple[ModelTerm, ...]:
    """Where a file does not say how the terms were written: columns of the same variables are one term."""
    found = defaultdict(list)
    for place, product in enumerate(products):
        variables = (one for owner, _ in product for one in getattr(owner, "variables", [owner]))
        found[tuple(variable.label for variable in variables)].append(place)
    return tuple(ModelTerm(factors, np.array(places)) for factors, places in found.items() if factors)


def _smooth_from(record: dict[str, Any], owners: list[Variable | Family], terms: int) -> SmoothTerm:
    families = tuple(typed(owners[k], BSplines) for k in listed(record["families"], int))
    basis = SmoothBasis.of(len(families), df=record["df"])
    columns = np.arange(terms)[np.array(listed(record["columns"], int))]
    return SmoothTerm(typed(record["label"], str), columns, families, basis)


def _variable_record(variable: Variable) -> dict[str, Any]:
    facts = ("levels",) if variable.levels else ("low", "high", "noise", "distinct")
    return {"is": expression_record(variable.expression), **{name: getattr(variable, name) for name in facts}}


def _variable_from(record: dict[str, Any]) -> Variable:
    if "levels" in record:
        category = _category_from(record["is"])
        if width := len(parts_of_cells(category)):
            levels = tuple(listed(cell, str | int | float) for cell in record["levels"])
        else:
            levels = listed(record["levels"], str | int | float)
        labels = labels_of(category)
        if (width and set(map(len, levels)) != {width}) or (labels and not set(levels) <= set(labels)):
            raise ValueError("a category cannot have its levels")
        return Variable(category, levels=levels)
    low, high, noise = (number_from(record[name]) for name in ("low", "high", "noise"))
    if not low <= high or noise < 0:
        raise ValueError("a range is upside down")
    return Variable(expression_from(record["is"]), low, high, noise, typed(record["distinct"], int))


def _family_record(family: Family) -> dict[str, Any]:
    match family:
        case Combinations():
            base, matrix = _family_record(family.base), family.matrix.tolist()
            return {"type": "combinations", "base": base, "matrix": matrix, "names": family.names}
        case Harmonics():
            return {"type": "fourier", "harmonics": int(family.count), "period": family.period}
        case RadialBasis():
            centres = family.centres.tolist()
            return {"type": "gaussian", "centers": centres, "width": family.width, "spread": family.spread}
        case PeriodicSplines():
            return {"type": "periodic", "knots": len(family.names), "period": family.period}
        case BSplines():
            return {"type": "spline", "knots": family.knots.tolist()}
    return {"type": "category"}


def _family_from(record: dict[str, Any], variables: list[Variable], terms: int) -> Family:
    match record["type"], variables:
        case "combinations", [_]:
            base = typed(_family_from(record["base"], variables, terms), Indicators | BSplines)
            names = list(listed(record["names"], str))
            return Combinations(base, array_from(record["matrix"], len(names), len(base.names)), names)
        case "category", [x] if x.levels:
            return Indicators(x)
        case "fourier", [x] if 0 < typed(record["harmonics"], int) <= terms and record["period"] > 0:
            return Harmonics(x, record["harmonics"], number_from(record["period"]))
        case "gaussian", [_, *_] if record["width"] > 0:
            centres = array_from(record["centers"], -1, len(variables))
            return RadialBasis(
                tuple(variables), centres, number_from(record["width"]), typed(record["spread"], bool)
            )
        case "periodic", [x] if 4 <= typed(record["knots"], int) <= terms + 1 and record["period"] > 0:
            return PeriodicSplines.of(x, record["knots"], number_from(record["period"]))
        case "spline", [x] if len(knots := array_from(record["knots"], -1)) > 1:
            gaps = np.diff(knots)  # Interior knots can come thrice, for a kink.
            if gaps.min() >= 0 and gaps[0] and gaps[-1] and (knots[3:] > knots[:-3]).all():
                return BSplines(x, knots)
    raise ValueError(f"a family of type {record['type']!r} is malformed")
