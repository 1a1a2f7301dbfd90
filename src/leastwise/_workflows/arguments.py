"""From the arguments of a call to rows and terms."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._controls.constraints import Constraint
from .._controls.losses import Criterion
from .._controls.penalties import Penalty, switch
from .._controls.sgd import SGD
from .._design.bases import Basis
from .._design.design import Recipe, learn_design
from .._design.expression import Expression, Name, names_in
from .._design.formula import Formula, columns_of, read_formula, terms_of_basis
from .._design.variable import Survey
from .._errors import InputError, counted
from .._model.task import Task, root_weight
from .._sources.column import Kind
from .._sources.convert import as_table, check_same_rows
from .._sources.frames import check_same_index
from .._sources.source import Rows, Source
from .._sources.table import Table

_KINDS = {
    "basis": (Basis, "a basis such as Polynomial(3)"),
    "penalty": (Penalty, "a penalty such as Ridge(0.1)"),
    "constraint": (Constraint, "a constraint such as Bounds(0)"),
    "loss": (Criterion, "a loss such as Huber()"),
    "solver": (SGD, "SGD(), or left out to solve directly"),
}


_FOR_LISTS = {
    "basis": " Join bases with +, or compare them with select.",
    "penalty": " To compare several, use select.",
    "constraint": " Join constraints with &, or compare them with select.",
}


class Reading(NamedTuple):
    """The arguments that say how to take the rows."""

    data: object
    intercept: bool
    weights: object
    sigma: object
    missing: str


@dataclass(frozen=True)
class Inputs:
    """The rows of a call, and how to make terms of them."""

    source: Source
    data: Table  # All the columns that were passed as x, or to a formula.
    responses: tuple[Expression, ...]
    single: bool
    intercept: bool
    formulas: dict[str, Formula]

    def recipe(self, model: Basis | str | None) -> Recipe:
        if isinstance(model, str):
            return Recipe(tuple(self.formulas[model].terms), self.formulas[model].intercept)
        terms = tuple(terms_of_basis(model, self.source.rows.x)) if model and self.data.rows else None
        return Recipe(terms, self.intercept)

    def task(self, model: Basis | str | None, loss: Criterion | None, sgd: SGD | None) -> Task:
        design = learn_design(Survey(self.source), self.recipe(model))
        return Task(self.source, design, self.responses, self.single, root_weight(self.source), loss, sgd)


def check_kinds(**values: object) -> None:
    for name, value in values.items():
        kind, example = _KINDS[name]
        if value is not None and not isinstance(value, kind):
            advice = _FOR_LISTS.get(name, "") if isinstance(value, list | tuple) else ""
            raise InputError(f"{name} must be {example}, not {value!r:.80}.{advice}")


def formulas_in(x: object, basis: object) -> list[str]:
    """Those that x is, or lists. A list of text without a '~' is a column of categories."""
    listed = isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], str) and "~" in x[0]
    formulas: Any = [x] if isinstance(x, str) else list(x) if listed else []  # type: ignore[call-overload]
    if formulas and basis is not None:
        raise InputError(
            "A formula cannot be combined with basis. Write the basis in it, as in 'y ~ poly(x, 3)'."
        )
    return list(map(str, formulas))


def read_inputs(x: object, y: object, texts: list[str], reading: Reading, groups: object = None) -> Inputs:
    """With the `texts` of formulas, the rows have the columns of them all, and x is not read."""
    data, intercept, weights, sigma, missing = reading
    if (y is None) == (data is None):
        raise InputError("Call fit(x, y) or fit(formula, data). cross_validate and select take the same.")
    if missing not in ("raise", "drop"):
        raise InputError(f'missing must be "raise" or "drop", not {missing!r}.')
    if weights is not None and sigma is not None:
        raise InputError("Pass weights or sigma, not both. A row's weight is 1 / sigma².")
    y, intercept = y if data is None else data, switch("intercept", intercept)
    role, given = ("weights", weights) if sigma is None else ("sigma", sigma)
    check_same_index(x=x, y=y, groups=groups, **{role: given})
    reserved = [name for name in (given, groups) if isinstance(name, str)]

    formulas: dict[str, Formula] = {}
    if texts:
        table = as_table(y, "x")
        if not table.labelled or table.flat:
            raise InputError("A formula needs named columns: a data frame, a dict of columns or a path.")
        formulas = {text: read_formula(text, table, intercept, reserved) for text in texts}
        responses = formulas[texts[0]].targets
        if other := next((text for text in texts if formulas[text].targets != responses), None):
            raise InputError(
                f"Losses compare only for the same left side, unlike in {texts[0]!r} and {other!r}."
            )
        inputs = table.only(columns_of([term for formula in formulas.values() for term in formula.terms]))
        targets, single = table.only(names_in(responses)), len(responses) == 1
    else:
        if isinstance(x, os.PathLike) or isinstance(y, str):
            raise InputError("To name columns or read a file, pass a formula first: fit('y ~ x', data).")
        table, targets = as_table(x, "x"), as_table(y, "y")
        check_same_rows("x", table, "y", targets)
        inputs = table.only([name for name in table.names if name not in reserved]) if reserved else table
        responses, single = list(map(Name, targets.names)), targets.flat
    check_numeric(targets, "y")

    source = Source(Rows(inputs, targets, _weights(given, role, table)), missing == "drop", sigma is not None)
    return Inputs(source, table, tuple(responses), single, intercept, formulas)


def _weights(given: object, role: str, data: Table) -> Table | None:
    if given is None:
        return None
    if isinstance(given, int | float | np.number):
        given = np.broadcast_to(given, data.rows)
    table = data.only([given]) if isinstance(given, str) else as_table(given, role)
    if len(table.names) != 1:
        raise InputError(f"{role} must have one value per row, not {counted(len(table.names), 'column')}.")
    check_same_rows("x", data, role, table)
    check_numeric(table, role)
    return table


def check_numeric(table: Table, role: str) -> None:
    if not table.names:
        raise InputError(f"{role} has no columns.")
    for name, kind in zip(table.names, table.kinds(), strict=True):
        if kind is not Kind.NUMBER:
            table[name].refuse_if_doubtful()
            raise InputError(f"{role} must hold numbers, but {name!r} holds {kind}.")
