"""The pass that learns the ranges and levels of variables."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics.double_double import rounded
from .._numerics.jit import ROUNDOFF, Array
from .._sources.column import check_level_count, in_order, joined_orders
from .._sources.rows import Rows, check_finite
from .._sources.source import Source
from .._sources.table import Table
from .expression import Call, Constant, Expression, Name, evaluate, floats_of
from .notation import label
from .spacing import Spacing, uneven_spacing
from .variable import Variable, check_defined, numbers_of


@dataclass(frozen=True)
class _Found:
    low: Array
    high: Array
    levels: list[set[Any]]
    orders: list[tuple[Any, ...]]

    def __add__(self, other: _Found) -> _Found:
        levels = [ours | theirs for ours, theirs in zip(self.levels, other.levels, strict=True)]
        orders = list(map(joined_orders, self.orders, other.orders))
        return _Found(np.minimum(self.low, other.low), np.maximum(self.high, other.high), levels, orders)


@dataclass(frozen=True)
class Survey:
    """What has been learned of some rows. Designs that share a survey share its passes and variables."""

    source: Source
    numbers: dict[Expression, Variable] = field(default_factory=dict)
    categories: dict[Expression, Variable] = field(default_factory=dict)
    partial: bool = False
    spacing_of: Survey | None = None  # The rows whose quantiles place the knots, if not these.
    spacings: dict[Expression, Spacing | None] = field(default_factory=dict)

    def uneven_spacing(self, expression: Expression) -> Spacing | None:
        """Of a variable that has been surveyed. The first call takes a pass."""
        if self.spacing_of:
            return self.spacing_of.uneven_spacing(expression)
        if expression not in self.spacings:
            self.spacings[expression] = uneven_spacing(self.source, self.numbers[expression])
        return self.spacings[expression]

    def of(
        self, numeric: list[Expression], categorical: list[Name]
    ) -> tuple[dict[Expression, Variable], dict[Expression, Variable]]:
        new_numeric = [expression for expression in numeric if expression not in self.numbers]
        new_categorical = [name for name in categorical if name not in self.categories]
        if new_numeric or new_categorical:
            numbers, categories = _surveyed(self.source, new_numeric, new_categorical)
            self.numbers.update(
                {e: replace(one, partial=True) for e, one in numbers.items()} if self.partial else numbers
            )
            self.categories.update(categories)
        return {e: self.numbers[e] for e in numeric}, {e: self.categories[e] for e in categorical}


def _surveyed(
    source: Source, numeric: list[Expression], categorical: list[Name]
) -> tuple[dict[Expression, Variable], dict[Expression, Variable]]:
    """Learn ranges and levels in one pass, which also checks the inputs."""
    columns_alone = not categorical and all(isinstance(expression, Name) for expression in numeric)

    def look(rows: Rows) -> _Found:
        low, high = np.empty((2, len(numeric)))
        for position, expression in enumerate(numeric):
            values = rounded(numbers_of(expression, rows.x))
            low[position], high[position] = values.min(), values.max()
        # A plain column's range already shows its NaN or infinity.
        if not (columns_alone and np.isfinite(low).all() and np.isfinite(high).all()):
            check_finite(rows.x)
            for position in np.flatnonzero(~(np.isfinite(low) & np.isfinite(high))).tolist():
                check_defined(numeric[position], rows.x)
        names = [name.name for name in categorical]
        return _Found(
            low, high, [_levels_in(rows.x, name) for name in names], [rows.x[name].order for name in names]
        )

    found = source.reduce(look, held=0 if columns_alone else source.width)

    def grain(sample: Rows) -> list[tuple[float, int]]:
        sizes = np.maximum(-found.low, found.high).tolist()
        return [_grain(expression, size, sample.x) for expression, size in zip(numeric, sizes, strict=True)]

    facts = zip(numeric, found.low.tolist(), found.high.tolist(), source.probe(grain), strict=True)
    numbers = {expression: Variable(expression, low, high, *own) for expression, low, high, own in facts}
    categories: dict[Expression, Variable] = {}
    for name, levels, order in zip(categorical, found.levels, found.orders, strict=True):
        check_level_count(name.name, len(levels))
        categories[name] = Variable(name, levels=in_order(levels, order), order=order)
    return numbers, categories


def _grain(expression: Expression, size: float, sample: Table) -> tuple[float, int]:
    """Its `noise`, and its `distinct` values in the sample."""
    _check_row_by_row(expression, sample)
    noise, gaps = _noise(expression, size, sample), np.diff(np.sort(rounded(numbers_of(expression, sample))))
    return noise, 1 + int((gaps > 1000 * noise).sum())


def _levels_in(table: Table, name: str) -> set[Any]:
    codes, levels = table[name].categories()
    present = np.flatnonzero(np.bincount(codes % len(levels)))
    check_level_count(name, len(present))
    return {levels[code] for code in present}


def _check_row_by_row(expression: Expression, sample: Table) -> None:
    """Refuse a user's function, such as x − mean(x), whose predictions would depend on the batch."""
    if not (isinstance(expression, Call) and expression.function):
        return
    column = floats_of(sample)
    with np.errstate(all="ignore"):
        together = evaluate(expression, column)
        for part in (slice(1), slice(-1, None), slice(sample.rows // 2, None)):
            apart = evaluate(expression, floats_of(sample.take(part)))
            if not (abs(apart - together[part]) <= 1e-9 * abs(together).max()).all():
                raise InputError(
                    f"The value of {label(expression)} for a row depends on the other rows, so "
                    f"predictions would depend on their batch. Compute means and scales outside it."
                )


def _noise(expression: Expression, size: float, sample: Table) -> float:
    """The effect of one rounding of each input, such as the 1e-16 that is all there is of sin(πk)."""
    if isinstance(expression, Name | Constant):
        return 0.0 if isinstance(expression, Name) and sample[expression.name].exact else ROUNDOFF * size
    column, nudge = floats_of(sample), 2.0**-44
    with np.errstate(all="ignore"):
        exact, near, far = (
            evaluate(expression, lambda name, k=k: column(name) * (1 + k * nudge))  # type: ignore[misc]
            for k in range(3)
        )
        # Only a change that grows with the nudge is a slope. A jump, as in x > 3, is no noise.
        slopes = np.where(abs(far - exact) > 1.9 * abs(near - exact), abs(near - exact) / nudge, 0)
    return ROUNDOFF * max(size, float(np.nan_to_num(slopes, posinf=0).max()))
