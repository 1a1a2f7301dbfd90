"""What `Fit.invert` does and returns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.column import Kind, dates_of
from .._data.convert import as_table, weights_in
from .._data.dataset import Rows, check_finite
from .._data.table import Table
from .._design.expression import names_in
from .._errors import InputError, listing
from .._inference.intervals import Band
from .._inference.inversion import NoiseVariance, Section, ends, solve
from .._inference.matching import as_kind
from .._inference.model import FittedModel
from .._inference.new_rows import given_rule, given_weights, row_variances, rule_at, variances_of
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.checks import numbers
from .._public import public

_MARGIN = 0.05  # Of the range. Noise puts half the readings at an end of it just outside.


@public
class Inversion(NamedTuple):
    """The ends are infinite where the data set no limit, and NaN if the fit has no intervals."""

    x: float | np.datetime64 | Array
    lower: float | np.datetime64 | Array
    upper: float | np.datetime64 | Array


@np.errstate(all="ignore")
def invert(
    fit: FittedModel, y: Any, level: float, repeats: float, within: Any, given: Any, weights: Any, sigma: Any
) -> Inversion:
    if len(fit.targets) > 1:
        raise InputError("invert needs a fit of one target.")
    if not (count := float(numbers("repeats", repeats, [0], np.inf))) >= 1:
        raise InputError(f"repeats counts readings, so it must be 1 or more, not {repeats!r}.")
    section, measured = _section(fit, given), numbers("y", y, (0, 1))
    kind, values = fit.design.kinds[fit.inputs.index(section.along)], measured.ravel()

    def in_kind(x: Array) -> Array:
        return dates_of(x) if kind.is_date else x

    def shown(x: float) -> str:
        return (
            f"{x:.10g}"
            if (value := in_kind(np.array(x))).dtype == float
            else str(np.datetime_as_string(value, "s"))
        )

    low, high = fit.ranges[section.along] if within is None else _range(within, section.along, kind)
    margin = _MARGIN * (high - low) * (within is None)
    x, limits = solve(section, values, low, high, margin, shown), np.full((2, len(values)), np.nan)
    if not (fit.why_no_errors or (fit.loss and count < np.inf)):
        noise = _noise(fit, section, given_weights(fit, weights, sigma), values, count)
        limits = ends(section, Band.of(fit, level), noise, x, values, high - low)
    found = [in_kind(part) for part in (x, *limits)]
    return Inversion(
        *(part if measured.ndim else float(part[0]) if part.dtype == float else part[0] for part in found)
    )


def _noise(fit: FittedModel, section: Section, given: Any, y: Array, count: float) -> NoiseVariance:
    """Of the mean of `count` readings. The fit's rule for weights is evaluated at each x that is tried."""
    rule, others = fit.response.weight_rule, section.others.names
    known = {*fit.inputs, *others, *fit.predictable}
    if given is not None:
        given, rule = given_rule(fit, given, others)
        if given is not None and rule:
            raise InputError(
                "Here sigma can be carried through the left side only if it is one number or a rule."
            )
    if count == np.inf:
        return lambda at, _: np.zeros(at.size)
    if rule and known.issuperset(names_in([rule])):

        def by_rule(at: Array, _: Array) -> Array:
            values = rule_at(fit, rule, section.table(at), section.table(at, others), True)
            return variances_of(fit, abs(values)) / count

        return by_rule
    table = as_table(y, "y")
    variances = np.full(
        len(y), row_variances(fit, Rows(table, table, weights_in(given, fit.weighting, table))) / count
    )
    return lambda _, which: variances[which]


def _section(fit: FittedModel, given: Any) -> Section:
    design, table = fit.design, as_table({} if given is None else given, "given")
    if unknown := [name for name in table.names if name not in (*design.inputs, *fit.weight_columns)]:
        raise InputError(f"given names {listing(unknown)}, but the inputs are {listing(design.inputs)}.")
    free = [name for name in design.inputs if name not in table.names]
    if (
        len(free) != 1
        or free[0] not in fit.ranges
        or free[0] in design.categories
        or (table.names and table.rows != 1)
    ):
        raise InputError(
            f"invert finds one numeric input, and needs one value given for each of the others. "
            f"The inputs without a value are {listing(free) or 'none'}."
        )
    kinds = dict(zip(design.inputs, design.kinds, strict=True))
    others = Table(table.names, 1, lambda name: as_kind(table[name], name, kinds.get(name, Kind.NUMBER)))
    check_finite(others, "")
    return Section(fit.predictor, free[0], others)


def _range(within: Any, name: str, kind: Kind) -> tuple[float, float]:
    table = as_table(within, "within")
    if (table.rows, len(table.names)) == (2, 1):
        low, high = rounded(as_kind(table[table.names[0]], name, kind).numbers()).tolist()
        if -np.inf < low < high < np.inf:
            return low, high
    raise InputError(f"within must be a finite low end and a higher one, not {within!r:.80}.")
