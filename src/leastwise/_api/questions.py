"""What `Fit.derivative`, `integral`, `maximum`, `minimum` and `estimate` do and return."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._data.column import Column, Kind, dates_of, is_single_value
from .._data.gpu import on_cpu
from .._data.store import in_memory
from .._data.table import Table
from .._design.calculus import numeric_input
from .._design.expression import Expression
from .._design.formula import read_expression
from .._errors import InputError, check_count, counted
from .._inference.inversion import Section
from .._inference.matching import as_new, conformed, matched_inputs
from .._inference.model import FittedModel, check_level
from .._inference.questions import (
    by_design,
    derivatives,
    function_of_coef,
    integrals,
    peak_along,
    peak_in_box,
)
from .._kernels.float64 import Array
from .._public import public
from .sections import free_inputs, range_of, section_of, values_of

_MOST_ORDER = 10


@public
@dataclass(frozen=True, eq=False)
class Estimate:
    """A number that follows from a fit, with its standard error and the ends of its confidence interval.

    Each is one number, or an array with a last axis for any targets. Those that the fit cannot give are NaN.
    """

    value: Any
    stderr: Any
    lower: Any
    upper: Any


ESTIMATE_FIELDS = tuple(field.name for field in fields(Estimate))


@public
@dataclass(frozen=True, eq=False)
class Extremum(Estimate):
    """Where a peak or a trough lies, and its `height`. Over several `inputs`, each number has a first axis.

    At an end of the range or at a kink there is no `stderr`. A place among dates is a date.
    """

    height: Estimate
    inputs: list[str]


def _reach(fit: FittedModel, level: float) -> Array | float:
    check_level(level)
    return np.nan if fit.why_no_intervals else fit.critical_value(level)


def estimate_from(fit: FittedModel, found: Array, level: float) -> Estimate:
    """From the values and their errors, as (2, ..., targets)."""
    (value, stderr), reach = found, _reach(fit, level)
    return Estimate(*map(fit.shaped, (value, stderr, value - reach * stderr, value + reach * stderr)))


def derivative_of(fit: FittedModel, x: Any, order: int, of: str | None, level: float) -> Estimate:
    check_count("The order", order, 0, _MOST_ORDER)
    if not order:
        fit.refuse_if_absorbed("The curve's height")
    design, name = fit.design, numeric_input(fit.design, of, "derivative, in of=,")
    table = on_cpu(matched_inputs(design, as_new(design, x)))
    table = conformed(design, in_memory(table))
    design.check(table, "")
    found = derivatives(fit, table, name, order)
    return estimate_from(fit, found[:, 0] if is_single_value(x) and table.rows == 1 else found, level)


def integral_of(fit: FittedModel, a: Any, b: Any, given: Any, level: float) -> Estimate:
    section = section_of(fit, given, "integral")
    ends = [values_of(fit, section.along, end, "An end of the integral") for end in (a, b)]
    if len({len(one) for one in ends} - {1}) > 1:
        raise InputError(f"There are {counted(len(ends[0]), 'lower end')} but {len(ends[1]):,} upper ones.")
    found = by_design(fit, lambda part: integrals(part, section, *np.broadcast_arrays(*ends)))
    return estimate_from(fit, found if np.ndim(a) or np.ndim(b) else found[:, 0], level)


def estimate_of(fit: FittedModel, text: str, level: float) -> Estimate:
    if not isinstance(text, str):
        raise InputError(
            f"estimate takes an expression of the coefficients, such as '-intercept/x', not {text!r:.80}."
        )
    expression = expression_of_coef(fit, with_names_quoted(fit, text))
    found = [function_of_coef(fit.alone(target), expression) for target in range(len(fit.targets))]
    return estimate_from(fit, np.transpose(found), level)


def with_names_quoted(fit: FittedModel, text: str) -> str:
    """A term's name is taken whole, the longest first, even if it looks like arithmetic."""
    odd = sorted(
        (name for name in fit.names if not name.isidentifier() and name in text), key=len, reverse=True
    )
    spelled = "|".join(["`[^`]*`", *(rf"(?<![\w.]){re.escape(name)}" + r"(?![\w.])" for name in odd)])
    return re.sub(spelled, lambda match: match[0] if match[0][0] == "`" else f"`{match[0]}`", text)


def expression_of_coef(fit: FittedModel, quoted: str) -> Expression:
    blank = Column(Kind.NUMBER, np.empty(0))
    try:
        return read_expression(quoted, Table(tuple(fit.names), 0, lambda _: blank))
    except InputError as error:
        raise InputError(
            str(error).replace("no column", "no term").replace("The columns", "The terms")
        ) from None


def extremum_of(fit: FittedModel, sign: int, within: Any, given: Any, level: float) -> Extremum:
    asker = "maximum" if sign > 0 else "minimum"
    free, others = free_inputs(fit, given, asker, several=within is None)
    reaches, peaks = np.broadcast_to(_reach(fit, level), len(fit.targets)), []

    def table_at(points: Array) -> Table:
        columns = {name: Column(Kind.NUMBER, row) for name, row in zip(free, points, strict=True)}
        columns |= {name: others[name].take(np.zeros(points.shape[1], int)) for name in others.names}
        return Table.of(columns, points.shape[1]).only(fit.inputs)

    for target, reach in enumerate(reaches):
        alone = fit.alone(target)
        if len(free) > 1:
            peaks.append(
                peak_in_box(alone, table_at, free, np.array([fit.ranges[name] for name in free]), sign, reach)
            )
        else:
            ends = fit.ranges[free[0]] if within is None else range_of(fit, free[0], within)
            peaks.append(peak_along(alone, Section(alone.predictor, free[0], others), *ends, sign, reach))
    places, heights = (np.stack(own, axis=-1) for own in zip(*peaks, strict=True))
    numbers = [fit.shaped(one if len(free) > 1 else one[0]) for one in places]
    if len(free) == 1 and free[0] in fit.design.dates:
        numbers = [one if k == 1 else dates_of(np.asarray(one))[()] for k, one in enumerate(numbers)]
    return Extremum(*numbers, height=estimate_from(fit, heights, level), inputs=free)  # type: ignore[misc]
