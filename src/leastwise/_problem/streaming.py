"""Moments for an accumulator, which sees each row once: the Gram matrix of [1 X Y], in double-double.

With no second pass to refine in, the digits must be in the sums. Two such matrices merge as T₁ᵀG₁T₁ +
T₂ᵀG₂T₂, where each T writes the merged columns as combinations of that side's own. T moves the shift to the
new mean. It also follows the design when later rows widen a polynomial's range, move an end knot or bring a
new level.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .._data.column import Column, Kind, in_order, joined_orders
from .._data.dataset import InMemory, Rows, even_cuts
from .._data.gaps import places_by
from .._data.table import Table
from .._design.bases import Basis, Spline
from .._design.design import Design, ProductDesign, learn_design, spelled_out
from .._design.expression import Expression, Name
from .._design.families import Family, Indicators
from .._design.formula import TermList, terms_of_basis
from .._design.levels import Coding
from .._design.powers import ChebyshevBasis
from .._design.splines import BSplines
from .._design.variables import Variable, VariableStats
from .._kernels.batched import Shape, group_sums
from .._kernels.dense import row_norms, scale_for
from .._kernels.double_double import DD, Numbers, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import chebyshev
from .._kernels.gram import widest
from .._kernels.precise import EXACT_INPUT, Sparse, eliminate, matmul
from .._kernels.threads import ordered_map
from .._problem.matrix import NotFinite
from .frame import ModelFrame, Response, Weighting, WeightScale
from .moments import Block, Extent, Scaling

_LARGEST_SCALE = 2.0**1000  # Subnormal values would call for an infinite one.
_PRODUCTS_AT_ONCE = 2**26
_ROWS_WORTH_MERGING = 1024  # Merging two sets of sums takes as long as summing about 50 rows.


@dataclass(frozen=True)
class StreamSchema:
    """The model, and the ranges and levels that have been seen of its inputs.

    The design follows from these.
    """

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
    growing: bool = True  # Whether more rows may come.

    @property
    def header(self) -> Table:
        kinds = zip(self.inputs, self.kinds, self.exact, strict=True)
        columns = {name: Column(kind, np.empty(0, int if exact else float)) for name, kind, exact in kinds}
        return Table(self.inputs, 0, columns.__getitem__, labelled=self.labelled)

    @property
    def term_list(self) -> TermList:
        terms = spelled_out(
            tuple(terms_of_basis(self.basis, self.header)) if self.basis else None, self.header
        )
        if terms and self.growing:
            terms = tuple((f if f.basis else f._replace(coding=Coding(keeps_lone=True)),) for (f,) in terms)
        return TermList(terms, self.intercept)

    @cached_property
    def design(self) -> Design:
        splined = {
            f.expressions[0]
            for term in self.term_list.terms or ()
            for f in term
            if isinstance(f.basis, Spline)
        }
        numbers = {e: _with_width(one) if e in splined else one for e, one in self.numbers.items()}
        return learn_design(
            VariableStats(InMemory(Rows(self.header, self.header)), numbers, self.categories), self.term_list
        )

    def of_targets(self, names: tuple[str, ...]) -> StreamSchema:
        return self if names == self.targets else replace(self, targets=names)

    def __or__(self, other: StreamSchema) -> StreamSchema:
        """One that covers both. It is this very one, if that does."""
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
class StreamingMoments:
    """All that a fit needs of the rows so far, for targets that share those."""

    schema: StreamSchema
    shift: Array  # Of 1, the design's columns and the targets.
    scale: Array
    gram: DD
    rows: int
    weighting: Weighting
    weight_scale: WeightScale
    limits: Array  # The limits of the columns, if the design is plain.

    @staticmethod
    def of(schema: StreamSchema, frame: ModelFrame) -> StreamingMoments:
        """The frame has the schema's design."""
        dataset, targets = frame.dataset, frame.targets
        extent = dataset.reduce(lambda rows: Extent.of(frame.block(rows, False)), held=2 * frame.width)
        if not np.isfinite(extent.summary - extent.summary[0]).all():
            raise NotFinite
        scaling = Scaling.of(extent, True, targets)
        scaling = replace(scaling, scale=np.minimum(scaling.scale, _LARGEST_SCALE))
        transform = np.array([scaling.scale, scaling.shift * scaling.scale])[:, 1:]
        shape = Shape(True, scaling.terms - 1, targets, transform)

        def of_rows(rows: Rows) -> tuple[int, DD]:
            return rows.x.rows, _sums(shape, Block(*frame.block(rows, True).arrays()))

        rows, sums = dataset.reduce(
            of_rows, held=2 * frame.width, merge=lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        gram, lower = DD.zeros(shape.size, shape.size), np.tril_indices(shape.size)
        gram[lower] = gram[lower[::-1]] = sums[:, 0]
        return StreamingMoments(
            schema,
            scaling.shift,
            scaling.scale,
            gram,
            round(dataset.total_count()) if dataset.counted else rows,
            frame.response.weighting,
            frame.response.weight_scale,
            extent.summary[1:, : (scaling.terms - 1) * schema.design.plain],
        )

    @property
    def design(self) -> Design:
        return self.schema.design

    def of_targets(self, names: tuple[str, ...]) -> StreamingMoments:
        if names == (targets := self.schema.targets):
            return self
        places, terms = {name: k for k, name in enumerate(targets)}, len(self.shift) - len(targets)
        kept = np.array([*range(terms), *(terms + places[name] for name in names)])
        schema, gram = self.schema.of_targets(names), self.gram[np.ix_(kept, kept)]
        return replace(self, schema=schema, shift=self.shift[kept], scale=self.scale[kept], gram=gram)

    def for_fitting(self) -> StreamingMoments:
        """Without the columns of categories that still have only one level."""
        if all(len(one.levels) > 1 for one in self.schema.categories.values()):
            return self
        schema, first = replace(self.schema, growing=False), not self.schema.intercept
        gone = np.flatnonzero(~np.isin(self.design.names, schema.design.names)) + first
        kept = np.delete(np.arange(len(self.shift)), gone)
        gram = self.gram[np.ix_(kept, kept)]
        return replace(self, schema=schema, shift=self.shift[kept], scale=self.scale[kept], gram=gram)

    @staticmethod
    def merged(both: Sequence[StreamingMoments], schema: StreamSchema) -> StreamingMoments:
        """Of one or two sets of rows, in a schema that covers them."""
        if len(both) == 1 and both[0].schema == schema:
            return both[0]
        weight_scale = reduce(WeightScale.joined, (one.weight_scale for one in both))
        grams = [one.gram * (one.weight_scale.root / weight_scale.root) ** 2 for one in both]
        maps, weights = [one._columns_of(schema) for one in both], np.array([gram.hi[0, 0] for gram in grams])
        means = [
            np.einsum("i,ij", one.gram.hi[0] / one.gram.hi[0, 0], change.hi)
            for one, change in zip(both, maps, strict=True)
        ]
        heavier = int(weights.argmax())
        shift = means[heavier] + (means[heavier - 1] - means[heavier]) * (weights.min() / weights.sum())
        shift[0] = 0
        for change in maps:
            change[0] = change[0] - shift
        sizes = [
            change.hi.T * np.sqrt(gram.hi.diagonal() / weights.sum())
            for change, gram in zip(maps, grams, strict=True)
        ]
        scale = scale_for(np.maximum(row_norms(np.hstack(sizes)), ROUNDOFF * abs(shift)))
        scale[0] = 1
        moved = (_transformed(gram, change * scale) for gram, change in zip(grams, maps, strict=True))
        weighting: Any = "none" if all(one.weighting == "none" for one in both) else "weights"
        rows, limits = sum(one.rows for one in both), reduce(widest, (one.limits for one in both))
        return StreamingMoments(
            schema, shift, scale, reduce(operator.add, moved), rows, weighting, weight_scale, limits
        )

    def _columns_of(self, schema: StreamSchema) -> DD:
        """T: 1, a wider schema's columns and the targets, as combinations of this one's working columns."""
        only_zero: set[object] = {e for e, one in self.schema.numbers.items() if one.low == one.high == 0}
        change, targets = rebased(self.design, schema.design, only_zero), len(schema.targets)
        matrix = DD.zeros(len(change) + targets, change.shape[1] + targets)
        matrix[:-targets, :-targets], matrix[-targets:, -targets:] = change, np.eye(targets)
        return Scaling(True, len(matrix), self.shift, self.scale).redo.times(matrix)


@dataclass(frozen=True)
class StreamState:
    """The moments of each set of targets that have had the same rows. States merge by `+`."""

    schema: StreamSchema  # It covers those of the parts, and has all the targets.
    parts: tuple[StreamingMoments, ...]  # A target that has had no row is in none.
    rows: int  # That any target has had.

    def __add__(self, other: StreamState) -> StreamState:
        schema = other.schema if (other.schema | self.schema) is other.schema else self.schema | other.schema
        homes = [
            {name: k for k, part in enumerate(one.parts) for name in part.schema.targets}
            for one in (self, other)
        ]
        keys, parts = [tuple(home.get(name) for home in homes) for name in schema.targets], []
        for places in places_by(keys):
            names = tuple(schema.targets[place] for place in places)
            sides = zip((self, other), keys[places[0]], strict=True)
            if both := [one.parts[k].of_targets(names) for one, k in sides if k is not None]:
                parts.append(StreamingMoments.merged(both, schema.of_targets(names)))
        return StreamState(schema, tuple(parts), self.rows + other.rows)

    @property
    def response(self) -> Response:
        return Response(tuple(map(Name, self.schema.targets)), self.schema.single)

    def response_of(self, part: StreamingMoments) -> Response:
        response, targets = self.response, self.schema.targets
        if part.schema.targets != targets:
            response = response.of_targets(map(targets.index, part.schema.targets))
        return response._replace(weighting=part.weighting, weight_scale=part.weight_scale)


def _sums(shape: Shape, block: Block) -> DD:
    """Even one block of many columns is work for several threads. The cuts depend on its shape alone."""
    cuts = even_cuts(block.rows, max(_PRODUCTS_AT_ONCE // shape.entries, _ROWS_WORTH_MERGING))
    pieces = ordered_map(lambda cut: group_sums(shape, *block.take(cut).arrays()), cuts)
    return reduce(operator.add, pieces)


def _transformed(gram: DD, matrix: DD) -> DD:
    sparse = Sparse.of(matrix.T)
    return sparse.times(sparse.times(gram).T)


def rebased(old: Design, new: Design, only_zero: set[object]) -> DD:
    """M in [1, new columns] = [1, old columns]·M on the old rows, where some variables were `only_zero`."""
    if not (isinstance(old, ProductDesign) and isinstance(new, ProductDesign)) or old is new:
        return DD.of(np.eye(len(old.names) + (not old.intercept)))
    matrix = DD.of(np.ones((len(old.names) + (not old.intercept), len(new.names) + (not new.intercept))))
    for ours, theirs in zip(old.owners, new.owners, strict=True):
        rows, columns = _members(old, ours), _members(new, theirs)
        matrix *= _table(ours, theirs, set(rows), ours.variables[0].expression in only_zero)[rows][:, columns]
    return matrix


def _members(design: ProductDesign, owner: ChebyshevBasis | Family) -> list[int]:
    """For the constant and each column, which of the owner's functions it has as a factor. 0 is none."""
    working_terms = [(), *design.working_terms[design.intercept :]]
    return [dict(one).get(owner, owner.first - 1) - owner.first + 1 for one in working_terms]


def _table(
    old: ChebyshevBasis | Family, new: ChebyshevBasis | Family, present: set[int], only_zero: bool
) -> DD:
    """The same for one owner's functions, of which the old design has only those `present`."""
    if isinstance(old, Indicators) and isinstance(new, Indicators):
        same = (
            np.equal.outer(*(np.array([None, *one.variable.levels], dtype=object) for one in (old, new)))
            * 1.0
        )
        if 1 not in present:  # The base level is what the others leave of the constant.
            same += np.outer([1, -1, *[-1] * (len(same) - 2)], same[1])
        return DD.of(same)
    if isinstance(old, ChebyshevBasis) and isinstance(new, ChebyshevBasis):
        (centre, radius), steps = old.domain, old.highest - old.lowest
        x = DD.of(np.cos(np.pi * (np.arange(steps + 1) + 0.5) / (steps + 1)) * radius) + centre
        values = chebyshev(x, *old.domain, steps), chebyshev(x * (not only_zero), *new.domain, steps)
        return _interpolated(*values) if not old.lowest else _inserted(_interpolated(*values), 0)
    if isinstance(old, BSplines) and isinstance(new, BSplines):
        padded = np.pad(old.knots, 2, mode="edge")
        x = (DD.of(padded[:-2]) + padded[1:-1] + padded[2:]) / 3  # Greville's points.
        return _inserted(_interpolated(old.at(x)[1:], new.at(x * (not only_zero))[1:]), 1)
    assert isinstance(old, Family)
    return DD.of(np.eye(len(old.names) + 1))


def _interpolated(old: Numbers, new: Numbers) -> DD:
    """The table of new functions in terms of the old, from their values at as many points as those."""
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
