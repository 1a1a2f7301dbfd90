"""The rows that a fit's methods are given, with their weights."""

from typing import Any

from .._design.expression import names_in
from .._errors import InputError
from .._model.estimates import Estimates
from .._model.matching import as_new, is_one_text, matched_inputs, matched_rows
from .._model.opening import as_store, open_table
from .._sources.device import on_cpu
from .._sources.partitioned import source_of
from .._sources.row_labels import check_same_index
from .._sources.rows import Rows
from .._sources.source import Source
from .._sources.store import Store
from .arguments import weights_in, weights_or_sigma


def new_rows(fit: Estimates, x: Any, weights: Any, sigma: Any) -> Rows:
    """With no targets. Their weights are of the same kind as the fit's."""
    x, given, _ = _with_columns(fit, as_new(fit.curve.design, x), [], own_weights(fit, weights, sigma))
    inputs = on_cpu(matched_inputs(fit.curve.design, x))
    return Rows(
        inputs, inputs.only(()), weights_in(given, fit.weighting, x if isinstance(given, str) else inputs)
    )


def fitted_rows(fit: Estimates, x: Any, y: Any, weights: Any, sigma: Any) -> Source:
    """Those that lack a value are left out, as they were in fitting."""
    check_same_index(x=x, y=y, weights=weights, sigma=sigma)
    targets = names_in(list(fit.responses)) * (y is None)
    x, given, groups = _with_columns(
        fit, x, targets, own_weights(fit, weights, sigma), getattr(fit.errors, "groups", None)
    )
    if given is None and fit.weighting != "none":
        raise InputError(f"The fit needs the same {fit.weighting}= as it was made with.")
    rows = matched_rows(fit.curve.design, fit.responses, x, y)
    table = weights_in(given, fit.weighting, x if isinstance(given, str) else rows.x)
    rows = rows._replace(weights=table, groups=x.only([groups]) if groups else None)
    return source_of(rows, drop_missing=True, sigma=fit.weighting == "sigma")


def own_weights(fit: Estimates, weights: Any, sigma: Any) -> Any:
    """Whichever is given. Weights have no unit, so one kind cannot stand for the other."""
    role, given = weights_or_sigma(weights, sigma)
    if given is not None and role != fit.weighting:
        raise InputError(f"The fit had no {role}, so that of other rows has nothing to compare with.")
    return given


def _with_columns(
    fit: Estimates, x: Any, targets: list[str], weights: Any, groups: str | None = None
) -> tuple[Any, Any, str | None]:
    """x, the weights and the groups. Those that were named in fitting count if x has such a column."""
    design = fit.curve.design
    check_same_index(x=x, weights=weights)
    if (groups or (weights is None and fit._weight_column)) and not is_one_text(design, x):
        x = as_store(x) or x
        known = x.blank() if isinstance(x, Store) else open_table(x, "x")
        column, groups = (n if n and known.has(n) else None for n in (fit._weight_column, groups))
        weights = column if weights is None else weights
    if named := [name for name in (weights, groups) if isinstance(name, str)]:
        x = open_table(x, "x", [*design.inputs, *targets, *named], design)
    return x, weights, groups
