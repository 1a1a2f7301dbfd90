"""Variables, which are the expressions that bases act on, and the pass that learns their ranges and levels.

Knots go at quantiles of a variable's distinct values. Of very many values, those with the smallest hashes are
kept (Bar-Yossef and others, 2002). They are a uniform sample of the distinct values, and the same one in
whatever order and blocks the rows come.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._data.column import Column, Kind, in_order, joined_orders
from .._data.dataset import Dataset, Rows, check_finite
from .._data.level_index import LevelIndex
from .._data.table import Table
from .._errors import InputError, listing
from .._kernels.double_double import DD, Numbers, concatenate, device_of, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .expression import Call, Constant, Expression, Name, evaluate, floats_of, is_condition, label, names_in
from .levels import categories_in, labels_of, levels_in, parts_of_cells


@dataclass(frozen=True, eq=False)
class Variable:
    expression: Expression
    low: float = 0
    high: float = 0
    noise: float = 0  # How far rounding may have moved a value before it came here.
    distinct: int = 0  # It takes at least this many values that differ by more than noise.
    levels: tuple[Any, ...] = ()  # For a category: sorted, or in the `order` that its type declares.
    order: tuple[Any, ...] = ()
    partial: bool = False  # Whether it was learned from a part of the rows.

    @cached_property
    def label(self) -> str:
        return label(self.expression)

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def values(self, table: Table, precise: bool) -> Numbers:
        """In double-double if `precise`, or if float64 would round the column itself."""
        values = numbers_of(self.expression, table)
        return DD.of(values) if precise else values

    def positions(self, table: Table) -> Array:
        """Of each row's level, or −1 if it is none of these."""
        return self.index.positions(levels_in(self.expression, table))

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex.listing(self.levels)

    @cached_property
    def places(self) -> dict[Any, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def codes(self, table: Table) -> Array:
        """The same, but an unknown level is an error."""
        if (positions := self.positions(table)).min() < 0:
            row, (codes, levels) = int(positions.argmin()), categories_in(self.expression, table)
            raise InputError(
                f"{self.label!r} is {levels[codes[row]]!r} in {table.place(row)}, "
                f"a category that the fit never saw. It knows {listing(self.levels)}."
            )
        return positions


def numbers_of(expression: Expression, table: Table) -> Numbers:
    if isinstance(expression, Name) and table[expression.name].kind is not Kind.CATEGORY:
        return table[expression.name].numbers()
    return np.broadcast_to(evaluate(expression, floats_of(table)), table.rows)


def rows_of(expressions: Sequence[Expression], table: Table) -> Numbers:
    """As (expressions, rows)."""
    return concatenate([numbers_of(expression, table)[None] for expression in expressions])


def check_defined(expression: Expression, table: Table) -> None:
    """Name the first row where an expression of finite columns is not finite."""
    values = rounded(numbers_of(expression, table))
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        names = [name for name in names_in([expression]) if table[name].kind is not Kind.CATEGORY]
        given = ", ".join(f"{name} = {floats_of(table)(name)[row]:g}" for name in names[:5])
        state = "undefined" if np.isnan(values[row]) else "infinite"
        raise InputError(
            f"{label(expression)} is {state} in {table.place(row)}{given and f', where {given}'}."
        )


_KEPT = 2**16
_PROBES = 129
SAMPLED = 2048
_MULTIPLIER = 0x9E3779B97F4A7C15  # Odd, so that the hash can be undone.


class Spacing(NamedTuple):
    values: Array  # Distinct and ascending, with both ends. They may be on a GPU.
    even: bool = False

    def quantiles(self, count: int) -> Array:
        """So many, evenly spread from the lowest value to the highest."""
        places = np.linspace(0, last := len(self.values) - 1, count)
        below = places.astype(int)
        low, high = (self.values[index] for index in (below, np.minimum(below + 1, last)))
        low, high = (end.fetched() if device_of(end) else end for end in (low, high))
        return low + (places - below) * (high - low)


def _distinct_values(expression: Expression, rows: Rows) -> Array:
    """As hashes. On a GPU they are the values themselves."""
    values = rounded(numbers_of(expression, rows.x)) + 0.0
    if device_of(values):
        return values
    hashes = values.view(np.uint64)
    hashes ^= hashes >> np.uint64(32)
    hashes *= np.uint64(_MULTIPLIER)
    return _smallest(hashes)


def _merged_values(ours: Array, theirs: Array) -> Array:
    both = np.concatenate([ours, theirs])
    return both if device_of(both) else _smallest(both)


def _spacing(found: Any, variable: Variable) -> Spacing:
    """From the `_distinct_values` of all the rows."""
    if device_of(found):
        values = found.like(found.xp.sort(found.xp.unique_values(found.native)))
    else:
        bits = found * np.uint64(pow(_MULTIPLIER, -1, 2**64))
        values = (bits ^ bits >> np.uint64(32)).view(np.float64)
        values = np.sort(np.append(values, [variable.low, variable.high]))
        # Values within rounding of each other count once, however long a chain of them is.
        width = max(1000 * variable.noise, np.spacing(variable.high - variable.low))
        cells = np.floor((values - variable.low) / width)
        values = values[np.diff(cells, prepend=-1) > 0]
        values = values[np.diff(values, prepend=-np.inf) > 100 * variable.noise]
    # A sample of even values strays by Kolmogorov's distance.
    slack = 1e-9 if len(values) < _KEPT else 2.5 / _KEPT**0.5
    strays = abs(Spacing(values).quantiles(_PROBES) - np.linspace(variable.low, variable.high, _PROBES)).max()
    return Spacing(values, bool(strays <= slack * (variable.high - variable.low) + 1000 * variable.noise))


def _smallest(hashes: Array) -> Array:
    """The first so many that are distinct. Unless many are equal, they lie in a small part of the range."""
    if len(hashes) > 2 * _KEPT:
        low = _distinct(hashes[hashes < np.uint64(2**64 * 1.2 * _KEPT / len(hashes))])
        if len(low) >= _KEPT:
            return low[:_KEPT]
    return _distinct(hashes)[:_KEPT]


def _distinct(hashes: Array) -> Array:
    hashes = np.sort(hashes)
    return hashes[np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]]


@dataclass(frozen=True)
class _Found:
    low: Array
    high: Array
    sums: Array  # Of the variables whose means are wanted, and of 1.
    levels: list[LevelIndex]
    orders: list[tuple[Any, ...]]
    values: list[Array]  # The distinct ones, of the variables that get knots.
    sample: list[Rows]

    def __add__(self, other: _Found) -> _Found:
        levels = [ours | theirs for ours, theirs in zip(self.levels, other.levels, strict=True)]
        orders = list(map(joined_orders, self.orders, other.orders))
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return _Found(
            *ends,
            self.sums + other.sums,
            levels,
            orders,
            list(map(_merged_values, self.values, other.values)),
            self.sample + other.sample,
        )


@dataclass(frozen=True)
class VariableStats:
    """The ranges and levels that have been learned of some rows. Designs that share it share its passes."""

    dataset: Dataset
    numbers: dict[Expression, Variable] = field(default_factory=dict)
    categories: dict[Expression, Variable] = field(default_factory=dict)
    partial: bool = False
    spacing_of: VariableStats | None = None  # The rows whose quantiles place the knots, if not these.
    spacings: dict[Expression, Spacing] = field(default_factory=dict)
    sample: list[Rows] = field(default_factory=list)  # Some thousand rows, if a pass was asked for them.
    means: dict[str, float] = field(default_factory=dict)  # Of columns and conditions beside categories.

    def spacing(self, expression: Expression) -> Spacing:
        """Of a variable that has been learned. It takes a pass, unless that was asked for with the range."""
        if self.spacing_of:
            return self.spacing_of.spacing(expression)
        if expression not in self.spacings:
            found = self.dataset.reduce(partial(_distinct_values, expression), held=4, merge=_merged_values)
            self.spacings[expression] = _spacing(found, self.numbers[expression])
        return self.spacings[expression]

    def of(
        self,
        numeric: list[Expression],
        categorical: list[Expression],
        spaced: Container[Expression] = (),
        sampled: bool = False,
        with_means: bool = True,
    ) -> tuple[dict[Expression, Variable], dict[Expression, Variable]]:
        """The numeric variables and the categories. Those that are new take one pass.

        That also finds the spacing of those that are `spaced`, and can take the `sample`.
        """
        new_numeric = [expression for expression in numeric if expression not in self.numbers]
        new_categorical = [name for name in categorical if name not in self.categories]
        wants_means = with_means and categorical and not self.partial and self.dataset.rows.x.rows
        averaged = [e for e in numeric if wants_means and (isinstance(e, Name) or is_condition(e))]
        averaged = [e for e in averaged if label(e) not in self.means]
        if new_numeric or new_categorical or averaged:
            knotted = [
                expression for expression in new_numeric if expression in spaced and not self.spacing_of
            ]
            found = _look(
                self.dataset, new_numeric, new_categorical, knotted, averaged, sampled and not self.sample
            )
            self.means.update(
                zip(map(label, averaged), (found.sums[:-1] / found.sums[-1]).tolist(), strict=True)
            )
            numbers, categories = _variables(
                self.dataset, found, new_numeric, new_categorical, self.categories
            )
            self.numbers.update(
                {e: replace(one, partial=True) for e, one in numbers.items()} if self.partial else numbers
            )
            self.categories.update(categories)
            self.spacings.update(
                {e: _spacing(values, numbers[e]) for e, values in zip(knotted, found.values, strict=True)}
            )
            self.sample.extend(found.sample)
        return {e: self.numbers[e] for e in numeric}, {e: self.categories[e] for e in categorical}


def thinned(rows: Rows, total: int) -> list[Rows]:
    """A block's share of a sample of so many rows in `total`, as a copy."""
    return [Rows.joined([rows.take(slice(0, None, total // SAMPLED | 1))])]


def _look(
    dataset: Dataset,
    numeric: list[Expression],
    categorical: list[Expression],
    knotted: list[Expression],
    averaged: list[Expression],
    sampled: bool,
) -> _Found:
    """The pass, which also checks the inputs."""
    columns_alone = all(isinstance(expression, Name) for expression in numeric + categorical)
    total = dataset.count if sampled else 0

    def look(rows: Rows) -> _Found:
        low, high = np.empty((2, len(numeric)))
        for position, expression in enumerate(numeric):
            values = rounded(numbers_of(expression, rows.x))
            low[position], high[position] = values.min(), values.max()
        # A plain column's range already shows its NaN or infinity.
        if np.isfinite(low).all() and np.isfinite(high).all() and columns_alone:
            check_finite(rows.x.only([name for name in names_in(categorical) if not _is_whole(rows.x[name])]))
        else:
            check_finite(rows.x)
            for position in np.flatnonzero(~(np.isfinite(low) & np.isfinite(high))).tolist():
                check_defined(numeric[position], rows.x)
        levels = [LevelIndex.of(levels_in(one, rows.x)) for one in categorical]
        orders = [rows.x[one.name].order if isinstance(one, Name) else labels_of(one) for one in categorical]
        columns = (rounded(numbers_of(expression, rows.x)) for expression in averaged)
        sums = [float((values * rows.copies() if rows.counts else values).sum()) for values in columns]
        sums.append(float(rows.copies().sum()) if rows.counts else rows.x.rows)
        distinct = [_distinct_values(expression, rows) for expression in knotted]
        return _Found(
            low, high, np.array(sums), levels, orders, distinct, thinned(rows, total) if sampled else []
        )

    return dataset.reduce(look, held=max(0 if columns_alone else dataset.width, 2 * bool(knotted)))


def _variables(
    dataset: Dataset,
    found: _Found,
    numeric: list[Expression],
    categorical: list[Expression],
    known: Mapping[Expression, Variable],
) -> tuple[dict[Expression, Variable], dict[Expression, Variable]]:
    def grain(sample: Rows) -> list[tuple[float, int]]:
        sizes = np.maximum(-found.low, found.high).tolist()
        return [_grain(expression, size, sample.x) for expression, size in zip(numeric, sizes, strict=True)]

    facts = zip(numeric, found.low.tolist(), found.high.tolist(), dataset.on_sample(grain), strict=True)
    numbers = {
        expression: Variable(expression, low, high, *rounding) for expression, low, high, rounding in facts
    }
    categories: dict[Expression, Variable] = {}
    for name, levels, order in zip(categorical, found.levels, found.orders, strict=True):
        if parts := [(categories.get(part) or known[part]).places for part in parts_of_cells(name)]:
            ordered = tuple(sorted(levels.values, key=partial(_cell_order, parts)))
        else:
            ordered = (
                in_order(levels.values.tolist(), order) if order else tuple(levels.sorted().values.tolist())
            )
        categories[name] = Variable(name, levels=ordered, order=order)
        if levels.values.dtype != object and not order:
            vars(categories[name])["index"] = levels
    return numbers, categories


def _cell_order(places: list[dict[Any, int]], cell: tuple[Any, ...]) -> list[int]:
    """As in R, the first category varies fastest."""
    return [own[level] for own, level in zip(places, cell, strict=True)][::-1]


def _grain(expression: Expression, size: float, sample: Table) -> tuple[float, int]:
    """A variable's `noise`, and how many `distinct` values the sample has."""
    _check_row_by_row(expression, sample)
    noise, gaps = _noise(expression, size, sample), np.diff(np.sort(rounded(numbers_of(expression, sample))))
    return noise, 1 + int((gaps > 1000 * noise).sum())


def _is_whole(column: Column) -> bool:
    """Whether its type rules out NaN and infinity."""
    return column.masked is None and column.stored.dtype.kind in "biu"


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
