"""What `Fit.invert` does and returns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.column import dates_of
from .._data.convert import as_table, weights_in
from .._data.dataset import Rows
from .._design.expression import names_in
from .._errors import InputError
from .._inference.intervals import Band
from .._inference.inversion import NoiseVariance, Section, ends, solve
from .._inference.model import FittedModel
from .._inference.new_rows import given_rule, given_weights, row_variances, rule_at, variances_of
from .._kernels.float64 import Array
from .._problem.checks import numbers
from .._public import public
from .sections import range_of, section_of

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
    section, measured = section_of(fit, given, "invert"), numbers("y", y, (0, 1))
    kind, values = fit.design.kinds[fit.inputs.index(section.along)], measured.ravel()

    def in_kind(x: Array) -> Array:
        return dates_of(x) if kind.is_date else x

    def shown(x: float) -> str:
        return (
            f"{x:.10g}"
            if (value := in_kind(np.array(x))).dtype == float
            else str(np.datetime_as_string(value, "s"))
        )

    low, high = fit.ranges[section.along] if within is None else range_of(fit, section.along, within)
    margin = _MARGIN * (high - low) * (within is None)
    x, limits = solve(section, values, low, high, margin, shown), np.full((2, len(values)), np.nan)
    if not (fit.why_no_intervals or (fit.loss and count < np.inf)):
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
