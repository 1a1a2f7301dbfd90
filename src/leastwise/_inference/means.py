"""Marginal means (Searle, Speed and Milliken, 1980), and Tukey's comparisons of them.

The mean of a level is the fit averaged over the levels of the other categories, each counting alike, with
the numeric inputs at their means. It is aᵀβ for the average a of the design's columns on that grid. A
category that no other is tied to is averaged on its own, so the grid stays small.

The largest t among the pairs of k means, times √2, has the studentised range's distribution:

    P(Q > q) = E[R(q·s)],   R(w) = k·∫ φ(z)·(Φ(z)ᵏ⁻¹ − (Φ(z) − Φ(z − w))ᵏ⁻¹) dz,

where s² is χ² over its degrees of freedom. With unequal errors that is cautious (Kramer, 1956).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from .._data.column import Column, Kind
from .._data.table import Table
from .._design.calculus import Owner, derivative_columns
from .._design.design import Design, ProductDesign
from .._design.expression import is_condition, names_in
from .._design.families import Combinations
from .._design.levels import parts_of_cells
from .._design.variables import Variable
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .model import FittedModel
from .predictor import categories_of

_MOST_CELLS = 2**25


def mean_columns(
    design: ProductDesign,
    asked: Sequence[Variable],
    levels: Mapping[Variable, int],
    numbers: Mapping[str, float],
) -> tuple[Array, Array]:
    """The codes of each combination of the `asked` categories, and its a, which is NaN if a cell is empty.

    Other categories can be held at `levels`, and numeric inputs at `numbers`.
    """
    categories = {one.expression: one for one in categories_of(design)}
    tables = {
        one: [categories[p] for p in parts]
        for one in categories.values()
        if (parts := parts_of_cells(one.expression))
    }
    computed = [v.expression for o in design.owners for v in o.variables if not v.levels] + [design.offset]
    read = names_in(list(filter(None, computed)))
    tied = [part for parts in tables.values() for part in parts] + [
        one for one in categories.values() if one.label in read
    ]
    gridded = list(dict.fromkeys([*asked, *levels, *tied]))
    choices = [[levels[one]] if one in levels else range(len(one.levels)) for one in gridded]
    if math.prod(map(len, choices)) * len(design.names) > _MOST_CELLS:
        raise InputError(
            f"{listing([one.label for one in gridded])} have too many levels to list their means."
        )
    codes = {
        one: axis.ravel() for one, axis in zip(gridded, np.meshgrid(*choices, indexing="ij"), strict=True)
    }
    rows = len(codes[asked[0]])
    kept, empty = np.ones(rows, bool), np.zeros(rows, bool)
    for table, crossed in tables.items():
        cells = zip(*(map(part.levels.__getitem__, codes[part].tolist()) for part in crossed), strict=True)
        codes[table] = np.array([table.places.get(cell, -1) for cell in cells])
        # Where one category is nested in another, the empty cells cannot exist.
        if len(table.levels) == max(len(part.levels) for part in crossed) or set(crossed) <= set(asked):
            kept &= codes[table] >= 0
        else:
            empty |= codes[table] < 0
    codes, empty = {one: own[kept] for one, own in codes.items()}, empty[kept]
    if not len(empty):
        raise InputError("No row had the given levels together.")

    def held(owner: Owner) -> Array:
        variable = owner.variables[0]
        matrix = owner.matrix if isinstance(owner, Combinations) else np.eye(len(variable.levels))
        return matrix[:, codes[variable]] if variable in codes else matrix.mean(axis=1, keepdims=True)

    values = {owner: held(owner) for owner in design.owners if owner.variables[0].levels}
    for owner in design.owners:
        if at_its_share(variable := owner.variables[0], design, numbers) and len(owner.variables) == 1:
            values[owner] = rounded(owner.at(np.array([design.means[variable.label]])))
    inputs = {one.label: _column(one, own) for one, own in codes.items() if one.label in read}
    means = design.means | dict(numbers)
    if lacking := [name for name in read if name not in inputs and name not in means]:
        raise InputError(f"This fit has not kept the mean of {listing(lacking)}. Pass a value, in given=.")
    inputs |= {
        name: Column(Kind.NUMBER, np.full(len(empty), means[name])) for name in read if name not in inputs
    }
    columns = derivative_columns(design, Table.of(inputs, len(empty)), "", 0, values)
    columns[:, empty] = np.nan
    # The grid is sorted by the asked levels.
    (starts,) = np.diff([codes[one] for one in asked], prepend=-1).any(axis=0).nonzero()
    averages = np.add.reduceat(columns, starts, axis=1) / np.diff(starts, append=len(empty))
    return np.array([codes[one][starts] for one in asked]), averages


def mean_columns_of(
    fit: FittedModel, asked: Sequence[Variable], levels: Mapping[Variable, int], numbers: Mapping[str, float]
) -> tuple[Array, dict[Design, Array]]:
    """The same for each design that the parts of a fit have."""
    designs = dict.fromkeys(part.design for part in (fit, *fit.parts))
    each = {one: mean_columns(cast(ProductDesign, one), asked, levels, numbers) for one in designs}
    return each[fit.design][0], {design: columns for design, (_, columns) in each.items()}


def at_its_share(variable: Variable, design: ProductDesign, given: Container[str]) -> bool:
    """Whether it is a condition such as x > 5, which is held at its own mean, as a column of booleans is."""
    averaged = is_condition(variable.expression) and variable.label in design.means
    return averaged and not any(
        name in given or name in design.categories for name in names_in([variable.expression])
    )


def _column(category: Variable, codes: Array) -> Column:
    if any(isinstance(level, str) for level in category.levels):
        return Column(Kind.CATEGORY, codes, category.levels)
    return Column(Kind.NUMBER, np.array(category.levels, float)[codes])


_WIDEST = 54.0  # Beyond this, R(w) underflows.


@lru_cache(maxsize=8)
def _log_range_tail(count: int) -> Callable[[Array], Any]:
    """log R(w), interpolated. The trapezoid rule is exact to rounding for so smooth an integrand."""
    from scipy.interpolate import make_interp_spline
    from scipy.special import log_ndtr, logsumexp

    widths = np.linspace(0, _WIDEST, 1081)
    z = np.arange(-9, 9, 0.05) + widths[1:, None] / 2 * (widths[1:, None] > 8) + 1
    below = log_ndtr(z)
    with np.errstate(divide="ignore"):
        others = np.log(-np.expm1((count - 1) * np.log1p(-np.exp(log_ndtr(z - widths[1:, None]) - below))))
    logs = logsumexp((count - 1) * below + others - z * z / 2, axis=1) + math.log(
        0.05 * count / math.tau**0.5
    )
    return make_interp_spline(widths, np.append(0, logs), 7)


def range_tail(q: Array, count: int, df: float) -> Array:
    """P(Q > q) for the studentised range of so many means. SciPy's takes a thousand times as long."""
    if not df > 0:
        return q * np.nan
    log_s, log_weights = np.zeros(1), np.zeros(1)
    if df < np.inf:
        log_s = np.arange(-40 / df - 9 / df**0.5, 6 / df**0.5, min(0.03, 0.3 / df**0.5))
        log_s = np.append(
            np.arange(log_s[0] - 200 * (step := log_s[1] - log_s[0]), log_s[0] - step / 2, step), log_s
        )
        log_weights = df * (log_s - np.expm1(2 * log_s) / 2)
    tail, total = _log_range_tail(count), np.exp(log_weights).sum()
    found = [
        np.exp(tail(np.minimum(np.outer(some, np.exp(log_s)), _WIDEST)) + log_weights).sum(axis=1)
        for some in np.array_split(np.ravel(q), np.size(q) // 500 + 1)
    ]
    return np.minimum(np.concatenate(found) / total, 1).reshape(np.shape(q))


@lru_cache(16)
def range_quantile(level: float, count: int, df: float) -> float:
    from scipy.optimize import brentq

    if not df > 0:
        return np.nan
    return math.exp(brentq(lambda log_q: range_tail(np.exp([log_q]), count, df)[0] - (1 - level), -40, 40))
