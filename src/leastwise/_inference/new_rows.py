"""The rows that a fit's methods are given: their weights, residuals and robust weights."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.column import Column, Kind
from .._data.convert import check_same_index, dataset_of, in_parts_of, open_table, weights_in
from .._data.dataset import Dataset, Rows
from .._data.gpu import on_cpu
from .._data.store import Store
from .._data.table import Table
from .._design.expression import Expression, Name, evaluate, label, names_in
from .._design.filters import store_of
from .._design.variables import numbers_of, rows_of
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.checks import labelling, name_of, texts_in, weights_or_sigma
from .._problem.weights import computed, rule_for, sigma_of_each
from .matching import (
    as_new,
    conformed,
    conformed_rows,
    is_one_text,
    matched_inputs,
    matched_rows,
    open_for,
    own_targets,
)
from .model import FittedModel


def new_rows(fit: FittedModel, x: Any, weights: Any, sigma: Any) -> Rows:
    """With no targets. Their weights are of the same kind as the fit's, and None if they are not known."""
    return _rows(fit, as_new(fit.design, x), None, given_weights(fit, weights, sigma), False)


def fitted_rows(fit: FittedModel, x: Any, y: Any, weights: Any, sigma: Any, counts: Any = None) -> Dataset:
    """Those that lack a value are left out, as they were in fitting."""
    if isinstance(counts, str):
        fit, counts = replace(fit, response=fit.response._replace(counts=counts)), None
    rows = observed_rows(fit, x, y, weights, sigma, labelling(fit.errors))
    if counts is not None:
        check_same_index(x=x, counts=counts)
        rows = rows._replace(counts=weights_in(counts, "counts", rows.x))
    if rows.weights is None and fit.weighting != "none":
        raise InputError(f"The fit needs the same {fit.weighting}= as it was made with.")
    if rows.counts is None and fit.response.counts:
        raise InputError("The fit needs the same counts= as it was made with.")
    return dataset_of(rows, drop_missing=True, sigma=fit.weighting == "sigma")


def observed_rows(
    fit: FittedModel, x: Any, y: Any, weights: Any = None, sigma: Any = None, groups: Any = None
) -> Rows:
    """With targets, and with weights if they are given or follow from the columns."""
    check_same_index(x=x, y=y, weights=weights, sigma=sigma)
    labels = {"groups": name_of(groups), "counts": name_of(fit.response.counts)}
    return _rows(
        fit,
        x,
        y,
        given_weights(fit, weights, sigma),
        True,
        **{k: texts_in(v) for k, v in labels.items() if v},
    )


def given_weights(fit: FittedModel, weights: Any, sigma: Any) -> Any:
    """Whichever is given. Weights have no unit, so one kind cannot stand for the other."""
    role, given = weights_or_sigma(weights, sigma)
    if given is not None and role != fit.weighting:
        raise InputError(f"The fit had no {role}, so that of other rows has nothing to compare with.")
    response, blank = fit.response, Column(Kind.NUMBER, np.empty(0))
    columns = Table(tuple(names_in(list(response.whole))), 0, lambda _: blank)
    each = None if sigma is None else sigma_of_each(sigma, response.whole, columns)
    if each and len(response.expressions) > 1:
        raise InputError("The targets shared one sigma in fitting, so they need one here too.")
    return each[response.places[0] if response.among else 0] if each else given


def given_rule(fit: FittedModel, given: Any, names: tuple[str, ...]) -> tuple[Any, Expression | None]:
    """As `rule_for`, for rows with these columns, and with the fit's inputs and targets."""
    known, numbers = (
        tuple(dict.fromkeys([*names, *fit.inputs, *fit.predictable])),
        Column(Kind.NUMBER, np.empty(0)),
    )
    return rule_for(fit.weighting, given, fit.response.expressions, Table(known, 0, lambda _: numbers))


def _rows(fit: FittedModel, x: Any, y: Any, given: Any, observed: bool, **labels: list[str]) -> Rows:
    """`labels` name more columns by their role in the rows, which are taken if x has them."""
    design, targets = fit.design, names_in(list(fit.response.expressions))
    check_same_index(x=x, weights=given)
    rule, extra = fit.response.weight_rule if given is None else None, []
    transformed = (
        given is not None
        and fit.weighting == "sigma"
        and fit.response.expressions != tuple(map(Name, targets))
    )
    if (rule or labels or transformed or isinstance(given, str | dict)) and not is_one_text(design, x):
        x = store_of(x) or x
        known = x.blank() if isinstance(x, Store) else open_table(x, "x")
        if given is not None:
            given, rule = given_rule(fit, given, known.names)
        labels = {role: own for role, own in labels.items() if known.labelled and all(map(known.has, own))}
        ruled = names_in([rule]) if rule and known.labelled else []
        if extra := [
            *(name for name in ruled if known.has(name) and name not in design.inputs),
            *(name for own in labels.values() for name in own),
        ]:
            observed_here = names_in(list(fit.response.whole)) * (observed and y is None)
            x = open_for(design, x, [*design.inputs, *observed_here, *extra])
    if observed:
        rows = matched_rows(design, fit.response.whole, x, y)
        rows = rows._replace(y=own_targets(fit.response, rows.y))
    else:
        rows = Rows(inputs := on_cpu(matched_inputs(design, x)), inputs.only(()))
    rows = rows._replace(**{role: x.only(own) for role, own in labels.items() if extra})
    if rule is None:
        return rows._replace(weights=weights_in(given, fit.weighting, rows.x))
    if given is not None:
        raise InputError("Here sigma can be carried through the left side only if its column is named.")
    return _by_rule(fit, rule, rows, x if extra else rows.x, extra)


def _by_rule(fit: FittedModel, rule: Expression, rows: Rows, data: Table, extra: list[str]) -> Rows:
    """With the rule's weights, if it needs only inputs, targets and `extra` columns of the data."""
    inputs, targets, needed = rows.x.names, names_in(list(fit.response.expressions)), names_in([rule])
    apart = rows.y.renamed(tuple(targets)) if rows.y.names and not (data.parts or rows.y.parts) else None
    predicted = [] if rows.y.names else [name for name in needed if name in fit.predictable]
    if not set(needed) <= {*fit.inputs, *extra, *predicted, *(apart.names if apart else ())}:
        return rows
    if isinstance(rule, Name) and rule.name in set(extra) - set(predicted):
        return rows._replace(weights=weights_in(rule.name, fit.weighting, data))
    stored = [data.find(name) for name in extra if name not in predicted]
    is_sigma, is_new = fit.weighting == "sigma", not rows.y.names

    def compute(piece: Table) -> Array:
        x = conformed(fit.design, piece.only(inputs))
        others = apart if apart and not set(needed) <= {*x.names, *extra} else piece
        values = rule_at(fit, rule, x, others, is_new)
        # A rule such as 1/x^2 gives a new row at 0 no noise.
        return (
            values
            if not is_new
            else np.where(values == 0, 1e-150, values)
            if is_sigma
            else values.clip(max=1e300)
        )

    extended, weights = computed(data, label(rule), [*inputs, *stored], compute)
    return in_parts_of(extended, rows, data)._replace(weights=weights)


@np.errstate(all="ignore")
def rule_at(fit: FittedModel, rule: Expression, x: Table, others: Table, is_new: bool) -> Array:
    """For conformed inputs, and `others` with any more columns. New rows' targets are predicted."""

    def column(name: str) -> Column:
        if not (is_new and name in fit.predictable):
            return (x if name in x.names else others)[name]
        (target, undone), values = fit.predictable[name], np.full(x.rows, np.nan)
        (complete,) = (~x.missing()).nonzero()
        values[complete] = fit.predictor.evaluate(x.take(complete))[0][:, target]
        return Column(Kind.NUMBER, evaluate(undone, lambda _: values))

    return np.broadcast_to(
        rounded(numbers_of(rule, Table(tuple(names_in([rule])), x.rows, column, x.place))), x.rows
    )


def variances_of(fit: FittedModel, given: Array) -> Array:
    """Of rows with these weights or sigmas, in units of that of a row of the fit's unit weight."""
    root = fit.root_weight
    with np.errstate(divide="ignore", over="ignore"):
        return (given * root) ** 2 if fit.weighting == "sigma" else root / given * root


def row_variances(fit: FittedModel, rows: Rows) -> Array | float:
    """The same for some rows. Without weights they must be like the fitted rows, which must be alike."""
    if rows.weights is not None:
        rows.with_weight(fit.weighting == "sigma")  # It names a bad one.
        return variances_of(fit, rounded(rows.weights.numbers())[0])
    if fit.equal_weights:
        return fit.rows / fit.weight
    advice = "or fit with a rule such as weights='1/x^2'"
    if fit.response.weight_rule:
        advice = f"or a value of {listing(fit.weight_columns or names_in([fit.response.weight_rule]))}"
    raise InputError(
        f"The fitted rows differ in {fit.weighting}, so the noise of these rows is unknown. "
        f"Pass their {fit.weighting}=, {advice}."
    )


DISCOUNTED = 0.5  # A row with a lower robust weight is pointed out.


def residuals(fit: FittedModel, rows: Rows) -> tuple[Array, Array]:
    """And the predictions, each as (rows, targets). A row that lacks a value gets NaN."""
    predicted = np.full((rows.x.rows, len(fit.targets)), np.nan)
    (complete,) = (~rows.x.missing()).nonzero()
    predicted[complete] = fit.predictor.evaluate(
        rows.x if len(complete) == rows.x.rows else rows.x.take(complete)
    )[0]
    observed = rows_of(fit.response.expressions, rows.y)
    return rounded(observed.T - predicted), predicted


@np.errstate(all="ignore")
def robust_weights(fit: FittedModel, rows: Rows) -> Array:
    left, predicted = residuals(fit, conformed_rows(fit.design, fit.response.expressions, rows))
    # Beside a scale of 0, the rounding of a prediction must not pass for an outlier.
    left[abs(left) <= 8 * ROUNDOFF * np.maximum(abs(predicted), fit.predictor.sizes[1])] = 0
    if fit.standardised:
        present = np.flatnonzero(~rows.weights.missing()) if rows.weights else slice(None)
        roots = np.full(len(left), np.nan)
        roots[present] = fit.root_weight / np.sqrt(row_variances(fit, rows.take(present)))
        left *= roots[:, None]
    known, weights = np.isfinite(left), np.full(left.shape, np.nan)
    for target, scale in enumerate(np.atleast_1d(fit.scale)):
        finite = known[:, target]
        weights[finite, target] = (
            fit.loss.influences(left[finite, target], max(scale, 1e-150)) if fit.loss else 1
        )
    return weights
