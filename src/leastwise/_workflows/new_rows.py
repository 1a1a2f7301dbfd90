"""The rows that a fit's methods are given, with their weights."""

from typing import Any

from .._design.expression import names_in
from .._errors import InputError
from .._model.estimates import Estimates
from .._model.matching import is_one_text, matched_inputs, matched_rows
from .._model.opening import as_store, open_table
from .._sources.frames import check_same_index
from .._sources.partitioned import source_of
from .._sources.rows import Rows
from .._sources.source import Source
from .._sources.store import Store
from .arguments import weights_in, weights_or_sigma


def new_rows(fit: Estimates, x: Any, weights: Any, sigma: Any) -> tuple[Rows, bool]:
    """With no targets, and whether their weights are standard deviations."""
    x, role, given = _with_weights(fit, x, [], weights, sigma)
    inputs = matched_inputs(fit.curve.design, x)
    table = weights_in(given, role, x if isinstance(given, str) else inputs)
    return Rows(inputs, inputs.only(()), table), role == "sigma"


def fitted_rows(fit: Estimates, x: Any, y: Any, weights: Any, sigma: Any) -> Source:
    """Those that lack a value are left out, as they were in fitting."""
    check_same_index(x=x, y=y, weights=weights, sigma=sigma)
    x, role, given = _with_weights(fit, x, names_in(list(fit.responses)) * (y is None), weights, sigma)
    if (given is None) != (fit.weighting == "none"):
        needs = "had no weights or sigma" if fit.weighting == "none" else f"needs the same {fit.weighting}="
        raise InputError(f"The fit {needs}.")
    rows = matched_rows(fit.curve.design, fit.responses, x, y)
    table = weights_in(given, role, x if isinstance(given, str) else rows.x)
    return source_of(rows._replace(weights=table), drop_missing=True, sigma=role == "sigma")


def _with_weights(
    fit: Estimates, x: Any, targets: list[str], weights: Any, sigma: Any
) -> tuple[Any, str, Any]:
    """If they name a column, or x has the one that was used in fitting, x becomes a table that has it."""
    (role, given), design = weights_or_sigma(weights, sigma), fit.curve.design
    check_same_index(x=x, weights=given)
    if given is None and fit._weight_column and not is_one_text(design, x):
        x = as_store(x) or x
        if fit._weight_column in (x if isinstance(x, Store) else open_table(x, "x")).names:
            role, given = fit.weighting, fit._weight_column
    if isinstance(given, str):
        x = open_table(x, "x", [*design.inputs, *targets, given], design.categories)
    return x, role, given
