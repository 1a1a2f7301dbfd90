"""Derivatives of a design's columns with respect to one input, and the points where they are not smooth.

A column is a product of owners, and each owner is a function of an expression u(x). Derivatives are carried
through both as truncated Taylor series, whose kth entry is f⁽ᵏ⁾ / k! (Griewank and Walther, 2008):

    (f·g)ₘ = Σₖ fₖ·gₘ₋ₖ,   f(u) = Σₖ f⁽ᵏ⁾(u₀) / k! · (u − u₀)ᵏ.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._data.column import Kind
from .._data.table import Table, folded
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .derivative import derivative
from .design import Design, ProductDesign
from .expression import COMPARISONS, Call, Constant, Expression, Name, call, names_in, walk
from .families import Family, RadialBasis
from .powers import ChebyshevBasis
from .splines import BSplines
from .variables import numbers_of

Owner = ChebyshevBasis | Family
Series = Array  # (order + 1, columns, rows)
Along = Callable[[Array], Table]  # The inputs at some values of one of them.

_GRID = np.linspace(0, 1, 4097)
_MOST_BREAKS = 100_000


def numeric_input(design: Design, name: str | None, asker: str) -> str:
    """The one that is named, or the only one."""
    kinds = zip(design.inputs, design.kinds, strict=True)
    numeric = [one for one, kind in kinds if kind is not Kind.CATEGORY and one not in design.categories]
    found = [one for one in numeric if name is None or folded(one) == folded(str(name))]
    if name in numeric or len(found) == 1:
        return name if name in numeric else found[0]
    raise InputError(
        f"{asker} needs the name of one numeric input, and the model has {listing(numeric) or 'none'}."
    )


def depends_on(owner: Owner, name: str) -> bool:
    return name in names_in([variable.expression for variable in owner.variables])


def derivative_columns(
    design: Design, table: Table, name: str, order: int, held: Mapping[Owner, Array] | None = None
) -> Array:
    """Of all the terms, as (terms, rows), and then of any offset whose inputs the table has.

    Owners that are `held` have these values, and need no input.
    """
    found = np.zeros((len(design.names) + bool(design.offset), table.rows))
    if design.offset and set(names_in([design.offset])) <= set(table.names):
        found[-1] = _of_expression(design.offset, table, name, order)[order] * math.factorial(order)
    found[: int(design.intercept)] = order == 0
    if not isinstance(design, ProductDesign):
        if order == 0:
            found[design.intercept :] = rounded(table.numbers())
        elif order == 1:
            found[design.intercept + design.inputs.index(name)] = 1
        return found
    series = {owner: values[None] for owner, values in (held or {}).items()}
    for owner in (one for one in design.owners if one not in series):
        varies = order and depends_on(owner, name) and not owner.variables[0].levels
        series[owner] = (
            _of_owner(owner, table, name, order) if varies else rounded(owner.values(table, False))[None]
        )
    start = int(design.intercept)
    for run in design.runs:
        product = reduce(_times, (series[owner][:, rows] for owner, rows in run))
        if len(product) > order:
            found[start : start + product.shape[1]] = product[order] * math.factorial(order)
        start += product.shape[1]
    return found


def _times(a: Series, b: Series) -> Series:
    """A series of one entry is a constant."""
    if min(len(a), len(b)) == 1:
        return a * b
    return np.array([sum(a[k] * b[m - k] for k in range(m + 1)) for m in range(len(a))])


def _of_owner(owner: Owner, table: Table, name: str, order: int) -> Series:
    inner = [_of_expression(variable.expression, table, name, order) for variable in owner.variables]
    if not isinstance(owner, RadialBasis):
        outer = owner.derivatives(owner.variables[0].values(table, False), order)
        return _composed(outer, inner[0])
    exponent = np.zeros((order + 1, len(owner.centres), table.rows))
    for series, centres in zip(inner, owner.centres.T, strict=True):
        offset = series.repeat(len(centres), axis=1)
        offset[0] -= centres[:, None]
        exponent -= _times(offset, offset) / (2 * owner.width**2)
    return _composed(np.broadcast_to(np.exp(exponent[0]), exponent.shape), exponent)


def _of_expression(expression: Expression, table: Table, name: str, order: int) -> Series:
    found = np.zeros((order + 1, 1, table.rows))
    for k in range(order + 1):
        found[k] = rounded(numbers_of(expression, table)) / math.factorial(k)
        expression = derivative(expression, name) if k < order else expression
    return found


def _composed(outer: Array, inner: Series) -> Series:
    """From the derivatives of the outer function at the inner one's value, by Horner's rule."""
    change, found = np.concatenate([0 * inner[:1], inner[1:]]), np.zeros(outer.shape)
    for k in reversed(range(len(outer))):
        found = _times(found, change)
        found[0] = outer[k] / math.factorial(k)
    return found


class Breaks(NamedTuple):
    knots: Array  # Where a third derivative jumps.
    kinks: Array  # Where the value or the slope may.


def breaks(design: Design, along: Along, name: str, low: float, high: float) -> Breaks:
    """Strictly inside a range of one input."""
    knots, kinks = [np.empty(0)], [np.empty(0)]
    owners = (
        [one for one in design.owners if depends_on(one, name)] if isinstance(design, ProductDesign) else []
    )
    expressions = [variable.expression for owner in owners for variable in owner.variables]
    for node in (node for one in filter(None, [*expressions, design.offset]) for node in walk(one)):
        if isinstance(node, Call) and not node.function and name in names_in([node]):
            kinks += [_crossings(*switch, along, low, high) for switch in _switches(node)]
    for spline in (one.underlying for one in owners if isinstance(one, Family)):
        if isinstance(spline, BSplines):
            crossings = _crossings(spline.variable.expression, spline.knots_within, along, low, high)
            (knots if np.diff(spline.knots).all() else kinks).append(crossings)
    inside = (np.unique(np.concatenate(points)) for points in (knots, kinks))
    return Breaks(*(points[(points > low) & (points < high)] for points in inside))


def narrow_places(design: Design, along: Along, name: str, low: float, high: float) -> Array:
    """Points that close in on the top of each bump or decay, which a coarse rule would miss altogether."""
    owners = [one for one in getattr(design, "owners", ()) if depends_on(one, name)]
    expressions = [variable.expression for owner in owners for variable in owner.variables]
    nodes = (node for one in filter(None, [*expressions, design.offset]) for node in walk(one))
    exponents = {node.arguments[0] for node in nodes if isinstance(node, Call) and node.name == "exp"}
    points = [np.empty(0)]
    for exponent in (one for one in exponents if name in names_in([one])):
        left, right = low, high
        for _ in range(4):
            grid = left + _GRID * (right - left)
            top = int(np.nan_to_num(rounded(numbers_of(exponent, along(grid))), nan=-np.inf).argmax())
            left, right = grid[max(top - 1, 0)], grid[min(top + 1, len(grid) - 1)]
        points.append(grid[top] + (high - low) * np.outer([-1, 1], 4.0 ** -np.arange(1, 21)).ravel())
    for bumps in (one for one in owners if isinstance(one, RadialBasis)):
        for centres, variable in zip(bumps.centres.T, bumps.inputs, strict=True):
            if variable.expression == Name(name):
                points.append(np.add.outer(centres, bumps.width * np.array([-9, -3, 3, 9])).ravel())
    return (found := np.concatenate(points))[(found > low) & (found < high)]


_Levels = Callable[[float, float], Array]  # Those from one value to another.


def _switches(node: Call) -> list[tuple[Expression, _Levels]]:
    """An expression, and the values of it at which this function changes its form."""
    if node.name in ("floor", "ceil"):
        return [
            (
                node.arguments[0],
                lambda low, high: math.ceil(low) + np.arange(min(high - low + 1, _MOST_BREAKS)),
            )
        ]
    if node.name in ("abs", "min", "max", *COMPARISONS):
        return [(call("-", *(*node.arguments, Constant(0.0))[:2]), lambda *_: np.zeros(1))]
    return []


def _crossings(expression: Expression, levels: _Levels, along: Along, low: float, high: float) -> Array:
    """Where it has those values: bracketed on a grid, and then bisected."""
    if isinstance(expression, Name):
        return levels(low, high)

    def at(x: Array) -> Array:
        return rounded(numbers_of(expression, along(x)))

    values = at(grid := low + _GRID * (high - low))
    if not len(known := values[np.isfinite(values)]):
        return np.empty(0)
    wanted = levels(known.min(), known.max())
    passed: Array = wanted.searchsorted(np.nan_to_num(values), "right")
    counts: Array = abs(np.diff(passed))
    cells = np.arange(len(grid) - 1).repeat(counts)
    if not len(cells):
        return np.empty(0)
    level = wanted[
        np.minimum(passed[:-1], passed[1:])[cells] + np.arange(len(cells)) - (counts.cumsum() - counts)[cells]
    ]
    left, right, starts_below = grid[cells], grid[cells + 1], values[cells] < level
    for _ in range(60):
        as_left = (at(middle := left / 2 + right / 2) < level) == starts_below
        left, right = np.where(as_left, middle, left), np.where(as_left, right, middle)
    return np.where(starts_below, right, left)
