"""Readings of y, from a file or as typed, beside the x that each stands for."""

from collections.abc import Callable

import numpy as np

from .._api.invert import Inversion
from .._data.column import Column, Kind, column_of
from .._data.convert import check_numeric
from .._data.store import Store, in_memory
from .._data.table import Table
from .._design.expression import names_in
from .._design.products import distinct_names
from .._errors import InputError, listing
from .._inference.matching import opened_for, type_hints
from .._inference.model import FittedModel
from .._inference.predictor import categories_of
from .._kernels.double_double import rounded
from .._kernels.float64 import Array

REASON = "reason"
_MOST_CURVES = 1000


def column_of_readings(fit: FittedModel, store: Store, named: str | None) -> tuple[str, bool]:
    """Its name, and whether it is the column that the left side is a function of."""
    (target, *_), (own, *_) = fit.targets, names_in(list(fit.response.expressions))
    store.seek([named or own])
    blank = store.blank()
    found = named or next(filter(blank.has, [target, own]), blank.names[0] if len(blank.names) == 1 else None)
    if found is None:
        raise InputError(
            f"The file has no column {own!r}. Say which of {listing(blank.names)} has the readings, by "
            f"--column."
        )
    return blank.require(found), own != target and blank.require(found) == blank.find(own)


def readings_in(
    fit: FittedModel, store: Store, column: str, kept: list[str], typed: Table
) -> tuple[Table, list[str]]:
    """The `kept` columns, those that choose a reading's curve, and the readings; and which choose."""
    blank, others = store.blank(), [name for name in fit.inputs if name not in typed.names]
    if both := list(filter(blank.has, typed.names)):
        raise InputError(f"The file has its own {listing(both)}, so --at cannot give that too.")
    choosing = [name for name in others if blank.has(name) and len(others) > 1]
    if choosing == others:  # The file has the answers too, as it does for standards.
        choosing = [name for name in others if name in fit.design.categories]
    choosing += [name for name in fit.weight_columns if blank.has(name) and name not in typed.names]
    names, hints = list(dict.fromkeys([*map(blank.require, kept), *choosing, column])), type_hints(fit.design)
    copied = [name for name in names[:-1] if name not in choosing]
    hints = hints._replace(numbers=[column], text=[*hints.text, *copied], verbatim=[*hints.verbatim, *copied])
    table = in_memory(opened_for(fit.design, store, names, hints).only(names))
    check_numeric(table.only([column]), "The readings")
    return table.only(names).renamed(tuple(names)), choosing


def inverted(
    fit: FittedModel,
    table: Table,
    choosing: list[str],
    typed: Table,
    invert: Callable[[Array, Table], Inversion],
) -> Table:
    """The table, whose last column has the readings, with x, its interval, and why a row has none."""
    y, given = rounded(table[table.names[-1]].numbers()), table.only(choosing)
    (along, *_) = [name for name in fit.inputs if name not in (*choosing, *typed.names)] or ["x"]
    reasons = np.where(given.missing(), "An input is missing.", "").astype(object)
    for category in (one for one in categories_of(fit.design) if one.label in choosing):
        (complete,) = (reasons == "").nonzero()
        reasons[complete[category.positions(given.take(complete)) < 0]] = (
            f"The fit never saw this {category.label}."
        )
    (usable,) = (reasons == "").nonzero()
    codes = np.array([np.zeros(table.rows), *(given[name].categories()[0] for name in choosing)])[:, usable]
    curves = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
    if curves.max(initial=0) >= _MOST_CURVES:
        raise InputError(
            f"{listing(choosing)} take over {_MOST_CURVES:,} values, and each is a curve of its own."
        )

    is_date = along in fit.design.dates
    found = np.full((3, table.rows), np.datetime64("NaT", "us") if is_date else np.nan)
    for rows in (usable[curves == curve] for curve in range(curves.max(initial=-1) + 1)):
        own = {name: given[name].take(rows[:1]) for name in choosing} | {
            name: typed[name] for name in typed.names
        }
        answer = invert(y[rows], Table.of(own, typed.rows))
        found[:, rows], reasons[rows] = answer, answer.reasons
    texts, places = np.unique(reasons, return_inverse=True)
    results = [
        *(column_of(part, along) for part in found),
        Column(Kind.CATEGORY, places, tuple(texts), reasons == ""),
    ]
    names = distinct_names([*table.names, along, f"{along}_lower", f"{along}_upper", REASON])
    return Table.of(
        dict(zip(names, [*map(table.__getitem__, table.names), *results], strict=True)), table.rows
    )
