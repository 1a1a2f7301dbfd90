"""From the arguments of a call to rows and terms."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .._controls.constraints import Constraint
from .._controls.errors import Errors
from .._controls.losses import Criterion
from .._controls.penalties import Penalty
from .._controls.sgd import SGD
from .._controls.values import switch
from .._design.bases import Basis
from .._design.design import Design, Recipe
from .._design.expression import Expression, Name, names_in
from .._design.formula import Formula, columns_of, read_formula, terms_of_basis
from .._design.parser import parse
from .._errors import InputError, counted
from .._files.implicit_dates import with_dates
from .._files.options import DataFile
from .._model.opening import as_store, open_table
from .._model.subject import Weighing
from .._model.task import Task
from .._sources.column import Kind
from .._sources.convert import check_same_rows
from .._sources.device import fetched
from .._sources.partitioned import source_of
from .._sources.row_labels import check_same_index
from .._sources.rows import Rows
from .._sources.source import Source
from .._sources.store import Store, Uses
from .._sources.table import Table

_KINDS = {
    "basis": (Basis, "a basis such as Polynomial(3)"),
    "penalty": (Penalty, "a penalty such as Ridge(0.1)"),
    "constraint": (Constraint, "a constraint such as Bounds(0)"),
    "loss": (Criterion, "a loss such as Huber()"),
    "errors": (Errors, "HC3(), NeweyWest() or Clustered(groups)"),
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
    responses: tuple[Expression, ...]
    single: bool
    intercept: bool
    formulas: dict[str, Formula]

    def recipe(self, model: Basis | str | None) -> Recipe:
        if isinstance(model, str):
            return Recipe(tuple(self.formulas[model].terms), self.formulas[model].intercept)
        terms = (
            tuple(terms_of_basis(model, self.source.rows.x)) if model and self.source.rows.x.rows else None
        )
        return Recipe(terms, self.intercept)

    def task(self, design: Design, loss: Criterion | None = None, sgd: SGD | None = None) -> Task:
        return Task(self.source, design, self.responses, self.single, Weighing.of(self.source), loss, sgd)


def check_kinds(**values: object) -> None:
    for name, value in values.items():
        kind, example = _KINDS[name]
        if value is not None and not isinstance(value, kind):
            advice = _FOR_LISTS.get(name, "") if isinstance(value, list | tuple) else ""
            raise InputError(f"{name} must be {example}, not {value!r:.80}.{advice}")


def check_missing(missing: object) -> None:
    if missing not in ("raise", "drop"):
        raise InputError(f'missing must be "raise" or "drop", not {missing!r}.')


def model_in(x: object, basis: Basis | None) -> tuple[list[str], Basis | str | None]:
    """For a call that takes one model: its formula, if any, as a list; and that or the basis."""
    if len(formulas := formulas_in(x, basis)) > 1:
        raise InputError("A list of formulas is several models. To compare them, use select.")
    return formulas, formulas[0] if formulas else basis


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
    check_missing(missing)
    y, intercept = y if data is None else data, switch("intercept", intercept)
    role, given = weights_or_sigma(weights, sigma)
    check_same_index(x=x, y=y, groups=groups, **{role: given})
    reserved = [name for name in (given, groups) if isinstance(name, str)]

    formulas: dict[str, Formula] = {}
    if texts:
        store = as_store(list(map(Path, y)) if _are_paths(y) else y)
        table = _table_for(texts, store, intercept, given, groups) if store else open_table(y, "x")
        if not table.labelled or table.flat:
            raise InputError("A formula needs named columns: a data frame, a dict of columns or a path.")
        if any("." in text for text in texts) and table.origin:  # A file's empty columns are no inputs.
            reserved += [name for name in table.names if table.is_empty(name)]
        formulas = {text: read_formula(text, table, intercept, reserved) for text in texts}
        own = [
            name for one in formulas.values() for name in columns_of(one.terms) if name not in one.declared
        ]
        # A table has been through this, or has a fit's kinds.
        if (
            not isinstance(y, Table)
            and (dated := with_dates(table, own, store.dates if store else None)) is not table
        ):
            table = dated
            formulas = {text: read_formula(text, table, intercept, reserved) for text in texts}
        responses = formulas[texts[0]].targets
        if other := next((text for text in texts if formulas[text].targets != responses), None):
            raise InputError(
                f"Losses compare only for the same left side, unlike in {texts[0]!r} and {other!r}."
            )
        inputs = table.only(columns_of([term for formula in formulas.values() for term in formula.terms]))
        targets, single = table.only(names_in(responses)), len(responses) == 1
    else:
        if isinstance(x, os.PathLike | DataFile) or isinstance(y, str):
            raise InputError("To name columns or read a file, pass a formula first: fit('y ~ x', data).")
        table, targets = open_table(x, "x"), open_table(y, "y")
        check_same_rows("x", table, "y", targets)
        table = table if isinstance(x, Table) else with_dates(table, table.names)
        inputs = (
            table.only([name for name in table.names if name not in map(table.find, reserved)])
            if reserved
            else table
        )
        responses, single = list(map(Name, targets.names)), targets.flat
    check_numeric(targets, "y")

    rows = Rows(inputs, targets, weights_in(given, role, table), _column(groups, "groups", table))
    source = source_of(rows, missing == "drop", sigma is not None, table.origin)
    return Inputs(source, tuple(responses), single, intercept, formulas)


def _are_paths(data: Any) -> TypeGuard[list[str]]:
    return isinstance(data, list | tuple) and len(data) > 0 and all(isinstance(path, str) for path in data)


def _table_for(texts: list[str], store: Store, intercept: bool, weights: object, groups: object) -> Table:
    """Of a store, only what the formulas use is read. A trial on columns of no rows shows what that is."""
    store.seek(set(names_in(list(parse(texts[0])))) - {".", "pi"})
    blank = store.blank()
    reserved = blank.only([name for name in (weights, groups) if isinstance(name, str)]).names
    formulas = [read_formula(text, blank, intercept, reserved) for text in texts]
    factors = [factor for formula in formulas for term in formula.terms for factor in term]
    plain = names_in(formulas[0].targets) + columns_of([(factor,) for factor in factors if factor.basis])
    plain += [blank.find(weights)] if isinstance(weights, str) else []
    used = {*plain, *columns_of([tuple(factors)]), *reserved}
    declared = columns_of([(factor,) for factor in factors if not factor.basis])
    table = store.open(
        used, Uses(set(plain), {*declared, *reserved} - set(plain), terms=columns_of([tuple(factors)]))
    )
    # A formula can mention a column that it does not use, as in '. - id'.
    return Table(
        store.names,
        table.rows,
        lambda name: (table if name in used else blank)[name],
        table.place,
        parts=table.parts,
        origin=table.origin,
        row_labels=store.row_labels,
    )


def weights_or_sigma(weights: object, sigma: object) -> tuple[str, object]:
    if weights is not None and sigma is not None:
        raise InputError("Pass weights or sigma, not both. A row's weight is 1 / sigma².")
    return ("weights", weights) if sigma is None else ("sigma", sigma)


def weights_in(given: object, role: str, data: Table) -> Table | None:
    if isinstance(given, int | float | np.number):
        given = np.broadcast_to(given, data.rows)
    if table := _column(given, role, data):
        check_numeric(table, role)
    return table


def _column(given: object, role: str, data: Table) -> Table | None:
    if given is None:
        return None
    # A series keeps the name of the column that it was computed from, so that name says nothing.
    table = data.only([given]) if isinstance(given, str) else replace(open_table(given, role), labelled=False)
    table = fetched(table) if role == "groups" and table.devices else table  # Labels only choose the rows.
    if len(table.names) != 1:
        raise InputError(f"{role} must have one value per row, not {counted(len(table.names), 'column')}.")
    check_same_rows("x", data, role, table)
    return table


def check_numeric(table: Table, role: str) -> None:
    if not table.names:
        raise InputError(f"{role} has no columns.")
    for name, kind in zip(table.names, table.kinds(), strict=True):
        if kind is not Kind.NUMBER:
            table[name].refuse_if_doubtful()
            raise InputError(f"{role} must hold numbers, but {name!r} holds {kind}.")
