"""What `Fit.invert` does and returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._data.column import dates_of
from .._data.convert import as_table, check_numeric, weights_in
from .._data.dataset import Rows
from .._design.expression import names_in
from .._errors import InputError
from .._inference.intervals import Band
from .._inference.inversion import NoiseVariance, Section, ends, solve
from .._inference.model import FittedModel
from .._inference.new_rows import given_rule, given_weights, row_variances, rule_at, variances_of
from .._inference.original import in_original_units, on_fitted_scale
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.checks import numbers
from .._public import public
from .sections import range_of, section_of

if TYPE_CHECKING:
    import pandas as pd

_MARGIN = 0.05  # Of the range. Noise puts half the readings at an end of it just outside.


class _Ends(NamedTuple):
    x: float | np.datetime64 | Array
    lower: float | np.datetime64 | Array
    upper: float | np.datetime64 | Array


@public
class Inversion(_Ends):
    """(x, lower, upper). An end is infinite if the data set no limit, and NaN if the fit has no intervals.

    Attributes
    ----------
    reasons
        For each reading, why it has no x, or else an empty text.
    """

    reasons: list[str]

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each reading."""
        import pandas as pd

        return pd.DataFrame(
            {**{name: np.ravel(own) for name, own in self._asdict().items()}, "reason": self.reasons}
        )


@np.errstate(all="ignore")
def invert(
    fit: FittedModel,
    y: Any,
    level: float,
    repeats: float,
    within: Any,
    given: Any,
    weights: Any,
    sigma: Any,
    original: bool,
) -> Inversion:
    if len(fit.targets) > 1:
        raise InputError("invert needs a fit of one target.")
    if not (count := float(numbers("repeats", repeats, [0], np.inf))) >= 1:
        raise InputError(f"repeats counts readings, so it must be 1 or more, not {repeats!r}.")
    section, readings = section_of(fit, given, "invert"), _readings(y)
    values = on_fitted_scale(fit.response.expressions[0], readings) if original else readings
    kind = fit.design.kinds[fit.inputs.index(section.along)]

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
    roots = solve(section, values, low, high, margin, shown)
    reach = np.sort(in_original_units(fit.response, roots.reach[:, None])[:, 0]) if original else roots.reach

    def reason(k: int) -> str:
        if np.isnan(readings[k]):
            return "The reading is missing."
        if not (many := roots.counts[k]) and reach[0] < readings[k] < reach[1]:
            return f"The curve jumps past {readings[k]:.10g} for {roots.span}."
        if not many:
            return (
                f"The curve never reaches {readings[k]:.10g} for {roots.span}, where it stays between "
                f"{reach[0]:.6g} "
                f"and {reach[1]:.6g}."
            )
        some = ", ".join(map(shown, roots.every[roots.firsts[k] :][: min(many, 6)])) + ", ..." * int(many > 6)
        return f"The curve reaches {readings[k]:.10g} at {many} values of {section.along}: {some}."

    x, limits = roots.single, np.full((2, len(values)), np.nan)
    reasons = ["" if own == 1 else reason(k) for k, own in enumerate(roots.counts.tolist())]
    if not np.ndim(y) and reasons[0]:
        advice = (
            "Choose one by searching within a narrower"
            if roots.counts[0]
            else "To extrapolate, search within a wider"
        )
        raise InputError(f"{reasons[0]} {advice} range (within=, or --within).")
    if not (fit.why_no_intervals or (fit.loss and count < np.inf)):
        noise, (solved,) = (
            _noise(fit, section, given_weights(fit, weights, sigma), values, count),
            np.isfinite(x).nonzero(),
        )
        limits[:, solved] = ends(
            section,
            Band.of(fit, level),
            lambda at, k: noise(at, solved[k]),
            x[solved],
            values[solved],
            high - low,
        )
    found = [in_kind(part) for part in (x, *limits)]
    answer = Inversion(
        *(part if np.ndim(y) else float(part[0]) if part.dtype == float else part[0] for part in found)
    )
    answer.reasons = reasons
    return answer


def _readings(y: Any) -> Array:
    """Of several, some may be missing."""
    if not np.ndim(y):
        return numbers("y", y, [0])[None]
    check_numeric(table := as_table(y, "y"), "y")
    if len(table.names) != 1 or not table.rows:
        raise InputError(f"y must be one reading or a list of them, not {y!r:.80}.")
    return rounded(table.numbers())[0]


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
