"""All that a fit needs of some rows, from one look at them: their cross-products in double-double."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._design.bases import Basis, Spline
from .._design.design import Design, Recipe, learn_design
from .._design.expression import Expression, Name
from .._design.formula import terms_of_basis
from .._design.survey import Survey
from .._design.variable import Variable
from .._model.subject import Subject, Weighing
from .._model.task import Task
from .._numerics.batched import Shape
from .._numerics.dense import row_norms
from .._numerics.double_double import DD
from .._numerics.group_sums import group_sums
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.limits import widest
from .._numerics.maps import Sparse
from .._numerics.scaling import Extent, Scaling, scale_for
from .._solvers.problem import NotFinite
from .._sources.column import Column, Kind, in_order, joined_orders
from .._sources.rows import Rows
from .._sources.source import InMemory
from .._sources.table import Table
from .rebasing import rebased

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
            return rows.x.rows, group_sums(shape, task.block(rows, True))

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
