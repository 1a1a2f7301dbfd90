"""From the arguments of a call to rows and terms."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from .._controls.constraints import Constraint
from .._controls.penalties import Penalty, switch
from .._design.bases import Basis
from .._design.design import learn_design
from .._design.expression import Expression, Name, names_in
from .._design.formula import Term, read_formula, terms_of_basis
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
}


@dataclass(frozen=True)
class Inputs:
    """The rows of a call, and how to make terms of them."""

    source: Source
    data: Table  # All the columns that were passed as x, or to a formula.
    responses: tuple[Expression, ...]
    single: bool
    intercept: bool
    reserved: list[str]  # Columns that are no inputs, such as the weights.
    formulas: dict[str, list[Term]]  # The terms of the one that has been read.

    def terms(self, model: Basis | str | None) -> list[Term] | None:
        """Of a basis or formula. None means that each input is a term."""
        if isinstance(model, str):
            return (
                self.formulas.get(model)
                or read_formula(model, self.data, self.intercept, self.reserved).terms
            )
        return terms_of_basis(model, self.source.rows.x) if model and self.data.rows else None

    def task(self, model: Basis | str | None) -> Task:
        design = learn_design(Survey(self.source), self.terms(model), self.intercept)
        return Task(self.source, design, self.responses, self.single, root_weight(self.source))


def check_kinds(**values: object) -> None:
    for name, value in values.items():
        kind, example = _KINDS[name]
        if value is not None and not isinstance(value, kind):
            advice = " To compare several, use select." * isinstance(value, list | tuple)
            raise InputError(f"{name} must be {example}, not {value!r:.80}.{advice}")


def model_of(x: object, basis: Basis | None) -> Basis | str | None:
    if isinstance(x, str) and basis is not None:
        raise InputError(
            "A formula cannot be combined with basis. Write the basis in it, as in 'y ~ poly(x, 3)'."
        )
    return x if isinstance(x, str) else basis


def read_inputs(
    x: object,
    y: object,
    data: object,
    intercept: bool,
    weights: object,
    sigma: object,
    missing: str,
    groups: object = None,
) -> Inputs:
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

    if isinstance(x, str):
        table = as_table(y, "x")
        if not table.labelled or table.flat:
            raise InputError("A formula needs named columns: a data frame, a dict of columns or a path.")
        responses, terms, intercept = read_formula(x, table, intercept, reserved)
        inputs = table.only(names_in([e for term in terms for factor in term for e in factor.expressions]))
        targets, single, formulas = table.only(names_in(responses)), len(responses) == 1, {x: terms}
    else:
        if isinstance(x, os.PathLike) or isinstance(y, str):
            raise InputError("To name columns or read a file, pass a formula first: fit('y ~ x', data).")
        table, targets = as_table(x, "x"), as_table(y, "y")
        check_same_rows("x", table, "y", targets)
        inputs = table.only([name for name in table.names if name not in reserved]) if reserved else table
        responses, single, formulas = list(map(Name, targets.names)), targets.flat, {}
    check_numeric(targets, "y")

    source = Source(Rows(inputs, targets, _weights(given, role, table)), missing == "drop", sigma is not None)
    return Inputs(source, table, tuple(responses), single, intercept, reserved, formulas)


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
