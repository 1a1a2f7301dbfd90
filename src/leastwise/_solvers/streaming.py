"""All that a fit needs of some rows, from one look at them: their cross-products in double-double.

When more rows widen a range or bring a level, the new design's columns in terms of the old one's.

Rows that an accumulator puts by, since summing one costs as much as summing hundreds.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from .._data.column import Column, Kind, in_order, joined_orders
from .._data.dataset import InMemory, Rows
from .._data.table import Table
from .._design.bases import Basis, Spline
from .._design.design import Design, ProductDesign, Recipe, learn_design
from .._design.expression import Expression, Name
from .._design.families import BSplines, Family, Indicators
from .._design.formula import terms_of_basis
from .._design.powers import Ladder
from .._design.variables import Survey, Variable
from .._kernels.batched import Shape, group_sums
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, LARGEST_EXACT_INTEGER, Numbers, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import chebyshev
from .._kernels.gram import widest
from .._kernels.precise import EXACT_INPUT, Sparse, eliminate, matmul
from .._problem.matrix import NotFinite
from .._problem.moments import Extent, Scaling, scale_for
from .._solvers.frame import Subject, Task, Weighing

_LARGEST_SCALE = 2.0**1000  # Subnormal values would call for an infinite one.


@dataclass(frozen=True)
class Scope:
    """The model, and what has been seen of its inputs. The design follows from these."""

    basis: Basis | None
    intercept: bool
    inputs: tuple[str, ...]
    kinds: tuple[Kind, ...]
    labelled: bool
    targets: tuple[str, ...]
    single: bool
    exact: tuple[bool, ...]
    numbers: dict[Expression, Variable] = field(default_factory=dict)
    categories: dict[Expression, Variable] = field(default_factory=dict)

    @property
    def header(self) -> Table:
        kinds = zip(self.inputs, self.kinds, self.exact, strict=True)
        columns = {name: Column(kind, np.empty(0, int if exact else float)) for name, kind, exact in kinds}
        return Table(self.inputs, 0, columns.__getitem__, labelled=self.labelled)

    @property
    def recipe(self) -> Recipe:
        return Recipe(tuple(terms_of_basis(self.basis, self.header)) if self.basis else None, self.intercept)

    @cached_property
    def design(self) -> Design:
        splined = {
            f.expressions[0] for term in self.recipe.terms or () for f in term if isinstance(f.basis, Spline)
        }
        numbers = {e: _with_width(one) if e in splined else one for e, one in self.numbers.items()}
        return learn_design(
            Survey(InMemory(Rows(self.header, self.header)), numbers, self.categories), self.recipe
        )

    def __or__(self, other: Scope) -> Scope:
        """Itself, if that covers the other."""
        numbers = {e: _covering(one, other.numbers[e]) for e, one in self.numbers.items()}
        categories = {e: _covering(one, other.categories[e]) for e, one in self.categories.items()}
        exact = tuple(map(min, self.exact, other.exact))
        union = replace(self, numbers=numbers, categories=categories, exact=exact)
        return self if union == self else union


def _covering(ours: Variable, theirs: Variable) -> Variable:
    order = joined_orders(ours.order, theirs.order)
    levels = in_order({*ours.levels, *theirs.levels}, order)
    both = min(ours.low, theirs.low), max(ours.high, theirs.high), levels
    if both == (ours.low, ours.high, ours.levels) and theirs.noise <= 2 * ours.noise:
        return ours
    return replace(
        ours,
        low=both[0],
        high=both[1],
        noise=max(ours.noise, theirs.noise),
        levels=levels,
        order=order,
        distinct=0,
    )


def _with_width(x: Variable) -> Variable:
    """So that a spline can be laid out after one row."""
    return x if x.low < x.high else replace(x, high=x.low + (abs(x.low) * 2.0**-40 or 1))


@dataclass(frozen=True)
class Summary:
    scope: Scope
    shift: Array  # Of 1, the design's columns and the targets.
    scale: Array
    gram: DD
    rows: int
    rows_dropped: int
    weighting: Literal["none", "weights", "sigma"]
    weighing: Weighing
    extremes: Array  # The limits of the columns, if the design is plain.

    @staticmethod
    def of(scope: Scope, task: Task) -> Summary:
        """The task has the scope's design."""
        source, targets = task.source, len(task.responses)
        extent = source.reduce(lambda rows: Extent.of(task.block(rows, False)), held=2 * task.width)
        if not np.isfinite(extent.summary - extent.summary[0]).all():
            raise NotFinite
        scaling = Scaling.of(extent, True, targets)
        scaling = replace(scaling, scale=np.minimum(scaling.scale, _LARGEST_SCALE))
        frame = np.array([scaling.scale, scaling.shift * scaling.scale])[:, 1:]
        shape = Shape(True, scaling.terms - 1, targets, frame)

        def of_rows(rows: Rows) -> tuple[int, DD]:
            return rows.x.rows, group_sums(shape, *task.block(rows, True).arrays())

        rows, sums = source.reduce(
            of_rows, held=2 * task.width, merge=lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        gram, lower = DD.zeros(shape.size, shape.size), np.tril_indices(shape.size)
        gram[lower] = gram[lower[::-1]] = sums[:, 0]
        return Summary(
            scope,
            scaling.shift,
            scaling.scale,
            gram,
            rows,
            source.dropped(rows),
            task.weighting,
            task.weighing,
            extent.summary[1:, : (scaling.terms - 1) * scope.design.plain],
        )

    @property
    def design(self) -> Design:
        return self.scope.design

    @property
    def responses(self) -> tuple[Expression, ...]:
        return tuple(map(Name, self.scope.targets))

    @property
    def subject(self) -> Subject:
        model = self.design, self.responses, self.scope.single, self.weighting, self.weighing
        return Subject(*model, lambda: self.extremes, lambda _: self.rows_dropped)

    def __add__(self, other: Summary) -> Summary:
        scope = other.scope if (other.scope | self.scope) is other.scope else self.scope | other.scope
        weighing, both = self.weighing.joined(other.weighing), (self, other)
        grams = [one.gram * (one.weighing.root / weighing.root) ** 2 for one in both]
        maps, weights = [one._columns_of(scope) for one in both], np.array([gram.hi[0, 0] for gram in grams])
        means = [
            np.einsum("i,ij", one.gram.hi[0] / one.gram.hi[0, 0], own.hi)
            for one, own in zip(both, maps, strict=True)
        ]
        heavier = int(weights.argmax())
        shift = means[heavier] + (means[1 - heavier] - means[heavier]) * (weights.min() / weights.sum())
        shift[0] = 0
        for own in maps:
            own[0] = own[0] - shift
        sizes = [
            own.hi.T * np.sqrt(gram.hi.diagonal() / weights.sum())
            for own, gram in zip(maps, grams, strict=True)
        ]
        scale = scale_for(np.maximum(row_norms(np.hstack(sizes)), ROUNDOFF * abs(shift)))
        scale[0] = 1
        ours, theirs = (_transformed(gram, own * scale) for gram, own in zip(grams, maps, strict=True))
        weighting: Any = "none" if self.weighting == other.weighting == "none" else "weights"
        counts = self.rows + other.rows, self.rows_dropped + other.rows_dropped
        return Summary(
            scope,
            shift,
            scale,
            ours + theirs,
            *counts,
            weighting,
            weighing,
            widest(self.extremes, other.extremes),
        )

    def _columns_of(self, scope: Scope) -> DD:
        """1, the columns of a wider scope and the targets, each as a combination of what the gram is of."""
        only_zero: set[object] = {e for e, one in self.scope.numbers.items() if one.low == one.high == 0}
        change, targets = rebased(self.design, scope.design, only_zero), len(scope.targets)
        matrix = DD.zeros(len(change) + targets, change.shape[1] + targets)
        matrix[:-targets, :-targets], matrix[-targets:, -targets:] = change, np.eye(targets)
        return Scaling(True, len(matrix), self.shift, self.scale).redo.times(matrix)


def _transformed(gram: DD, matrix: DD) -> DD:
    sparse = Sparse.of(matrix.T)
    return sparse.times(sparse.times(gram).T)


def rebased(old: Design, new: Design, only_zero: set[object]) -> DD:
    """M in [1, new columns] = [1, old columns] · M on the old rows, in which some were `only_zero`."""
    if not (isinstance(old, ProductDesign) and isinstance(new, ProductDesign)) or old is new:
        return DD.of(np.eye(len(old.names) + (not old.intercept)))
    matrix = DD.of(np.ones((len(old.names) + (not old.intercept), len(new.names) + (not new.intercept))))
    for ours, theirs in zip(old.owners, new.owners, strict=True):
        rows, columns = _members(old, ours), _members(new, theirs)
        matrix *= _table(ours, theirs, set(rows), ours.variables[0].expression in only_zero)[rows][:, columns]
    return matrix


def _members(design: ProductDesign, owner: Ladder | Family) -> list[int]:
    """For the constant and each column, which of the owner's functions it has as a factor. 0 is none."""
    stand_ins = [(), *design.substitution.stand_ins[design.intercept :]]
    return [dict(one).get(owner, owner.first - 1) - owner.first + 1 for one in stand_ins]


def _table(old: Ladder | Family, new: Ladder | Family, present: set[int], only_zero: bool) -> DD:
    """The same for one owner's functions, of which the old design has only those `present`."""
    if isinstance(old, Indicators) and isinstance(new, Indicators):
        same = (
            np.equal.outer(*(np.array([None, *one.variable.levels], dtype=object) for one in (old, new)))
            * 1.0
        )
        if 1 not in present:  # The base level is what the others leave of the constant.
            same += np.outer([1, -1, *[-1] * (len(same) - 2)], same[1])
        return DD.of(same)
    if isinstance(old, Ladder) and isinstance(new, Ladder):
        (centre, radius), steps = old.frame, old.highest - old.lowest
        x = DD.of(np.cos(np.pi * (np.arange(steps + 1) + 0.5) / (steps + 1)) * radius) + centre
        values = chebyshev(x, *old.frame, steps), chebyshev(x * (not only_zero), *new.frame, steps)
        return _interpolated(*values) if not old.lowest else _inserted(_interpolated(*values), 0)
    if isinstance(old, BSplines) and isinstance(new, BSplines):
        padded = np.pad(old.knots, 2, mode="edge")
        x = (DD.of(padded[:-2]) + padded[1:-1] + padded[2:]) / 3  # Greville's points.
        return _inserted(_interpolated(old.at(x)[1:], new.at(x * (not only_zero))[1:]), 1)
    assert isinstance(old, Family)
    return DD.of(np.eye(len(old.names) + 1))


def _interpolated(old: Numbers, new: Numbers) -> DD:
    """Given their values at as many points as there are old functions, the constant included."""
    ones = np.ones((1, old.shape[1]))
    inverse = eliminate(DD.of(concatenate([ones, old])).T, EXACT_INPUT).inverse
    table = matmul(inverse, concatenate([ones, new]).T)
    table[:, 0] = np.eye(len(table))[0]
    return table


def _inserted(table: DD, place: int) -> DD:
    """With one more function on each side, which goes to itself."""
    larger = DD.zeros(table.shape[0] + 1, table.shape[1] + 1)
    larger[np.ix_(*(np.delete(np.arange(size), place) for size in larger.shape))], larger[place, place] = (
        table,
        1.0,
    )
    return larger


MOST_ROWS = 256
_NUMBERS = {float, int, np.float64, np.int64}


class Chunk(NamedTuple):
    x: Array
    y: Array
    weights: Array | None

    @staticmethod
    def of(scope: Scope, x: Any, y: Any, weights: Any) -> Chunk | None:
        """A copy, if these are a few plain numbers in which summing could find no fault."""
        if scope.basis or set(scope.kinds) != {Kind.NUMBER}:
            return None
        x, y, given = _rows(x, len(scope.inputs)), _rows(y, len(scope.targets)), _rows(weights, 1)
        if x is None or y is None or len(x) != len(y):
            return None
        usable = weights is None or (given is not None and len(given) == len(x) and given.min() > 0)
        return Chunk(x, y, given) if usable else None

    @staticmethod
    def joined(chunks: tuple[Chunk, ...]) -> Chunk:
        x, y, weights = zip(*chunks, strict=True)
        filled = [np.ones((len(one.x), 1)) if one.weights is None else one.weights for one in chunks]
        return Chunk(
            np.vstack(x), np.vstack(y), np.vstack(filled) if any(w is not None for w in weights) else None
        )


def _rows(values: Any, width: int) -> Array | None:
    """As (rows, width). A list must be flat, since a row of a nested one could have a mask or labels."""
    if (
        type(values) in (list, tuple)
        and len(values) <= MOST_ROWS * width
        and set(map(type, values)) <= _NUMBERS
    ):
        values = np.array(values)
    if type(values) not in _NUMBERS and not (
        type(values) is np.ndarray and 0 < values.size <= MOST_ROWS * width
    ):
        return None
    rows = np.array(values, ndmin=1)
    rows = rows if rows.ndim > 1 else rows[:, None] if width == 1 else rows[None]
    plain = rows.shape[1:] == (width,) and rows.dtype in (np.float64, np.int64)
    return rows if plain and np.abs(rows, dtype=float).max() < LARGEST_EXACT_INTEGER else None
