"""Reading formulas against the data, of which a store opens only the columns in use."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from .._data.convert import (
    dataset_of,
    open_table,
    weights_in,
)
from .._data.dataset import Dataset, Rows
from .._data.files.dates import with_dates
from .._data.store import Store, TypeHints
from .._data.table import Table
from .._design.arithmetic import CONSTANTS
from .._design.expression import Name, names_in
from .._design.filters import store_of
from .._design.formula import (
    Formula,
    numeric_columns,
    read_expression,
    read_formula,
)
from .._design.parser import parse
from .._design.spellings import canonical
from .._design.summaries import Summaries
from .._design.unknowns import Sought
from .._errors import InputError, listing
from .._problem.checks import texts_in


class Reading(NamedTuple):
    """Formulas, and what else says what they mean."""

    texts: list[str]
    intercept: bool
    unknown: tuple[Sought, ...]

    def on(self, table: Table, reserved: list[str], summaries: Summaries) -> dict[str, Formula]:
        formulas = {
            text: read_formula(text, table, self.intercept, reserved, summaries, self.unknown)
            for text in self.texts
        }
        used = {one for formula in formulas.values() for one in formula.term_list.unknown}
        if unused := [one.name for one in self.unknown if one not in used]:
            raise InputError(f"unknown names {listing(unused)}, which the formula does not use.")
        return formulas


def read_formulas(
    reading: Reading,
    data: object,
    weights: dict[str, Any],
    labels: list[str],
    times: list[str],
) -> tuple[Table, dict[str, Formula]]:
    store = store_of(list(map(Path, data)) if _are_paths(data) else data)
    texts, reserved = reading.texts, [*texts_in(weights), *labels]
    table = _table_for(reading, store, weights, labels) if store else open_table(data, "x")
    if not table.labelled or table.flat:
        raise InputError("A formula needs named columns: a data frame, a dict of columns or a path.")
    if any("." in text for text in texts) and table.origin:  # A file's empty columns are no inputs.
        reserved += [name for name in table.names if table.is_empty(name)]

    def rows_with(names: list[str]) -> Dataset:
        counts = weights_in(weights["counts"], "counts", table)
        return dataset_of(Rows(table.only(names), table.only(()), counts=counts), drop_missing=True)

    formulas, undated = reading.on(table, reserved, placeholders := Summaries()), table
    if not isinstance(data, Table):  # That has been through this, or has a fit's kinds.
        inputs = [
            name for one in formulas.values() for name in one.term_list.columns if name not in one.declared
        ]
        table = with_dates(table, inputs + placeholders.columns + times, store.dates if store else None)
    if table is not undated or placeholders.columns:
        formulas = reading.on(table, reserved, Summaries(rows_with))
    if other := next((text for text in texts if formulas[text].targets != formulas[texts[0]].targets), None):
        raise InputError(f"Losses compare only for the same left side, unlike in {texts[0]!r} and {other!r}.")
    return table, formulas


def _are_paths(data: Any) -> TypeGuard[list[str]]:
    return isinstance(data, list | tuple) and len(data) > 0 and all(isinstance(path, str) for path in data)


def _table_for(reading: Reading, store: Store, weights: object, labels: list[str]) -> Table:
    """Of a store, only what the formulas use is read. A trial on columns of no rows shows what that is."""
    others = {".", *CONSTANTS, *(one.name for one in reading.unknown)}
    store.seek(set(names_in(list(map(canonical, parse(reading.texts[0]))))) - others)
    blank = store.blank()
    rules = [read_expression(text, blank) for text in texts_in(weights)]
    reserved = [
        *(rule.name for rule in rules if isinstance(rule, Name)),
        *map(blank.require, labels),
    ]
    placeholders = Summaries()
    formulas = list(reading.on(blank, reserved, placeholders).values())
    inputs = list(dict.fromkeys(name for formula in formulas for name in formula.term_list.columns))
    factors = [factor for formula in formulas for factor in formula.term_list.factors]
    plain = {*names_in(formulas[0].targets + rules), *numeric_columns(factors), *placeholders.columns}
    absorbed = {name for formula in formulas for name in names_in(list(formula.term_list.absorbed))}
    used = {*plain, *inputs, *reserved}
    table = store.open(used, TypeHints(plain, used - plain, terms=set(inputs) - absorbed))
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
