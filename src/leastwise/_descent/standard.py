"""The rows with their terms centred and scaled to unit variance, which is where descent is quick."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._design.design import Design
from .._numerics.block import Block, joined, weights_of
from .._numerics.double_double import DD, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import Array
from .._numerics.linear import combinations, correlations, moments
from .._numerics.maps import Sparse
from .._numerics.scaling import Extent, Scaling, scale_for
from .._numerics.sparse_rows import SparseRows
from .._solvers.passes import Reduce
from .._solvers.problem import NotFinite, Probe
from .._solvers.row_space import in_users_terms
from .._solvers.solution import from_user, to_user


@dataclass(frozen=True)
class Standard:
    """A standard term is (column − shift) · scale / spread. A sparse column is shifted only if it is full."""

    reduce: Reduce
    design: Design
    probe: Probe
    weighted: bool
    rows: int
    weight: float
    entries: float  # In a row, on average.
    scaling: Scaling
    spreads: Array  # Of the working terms.
    deviations: Array  # Of the design's columns, and 0 for those that are constant.
    presence: Array  # The share of the rows that store each term.

    @staticmethod
    def of(reduce: Reduce, probe: Probe, design: Design, weighted: bool) -> Standard:
        shift, scale, middles, reaches = probe(partial(_rough_frame, intercept=design.intercept))

        def sums(block: Block) -> Array:
            weights = weights_of(block)
            columns, left = _floats(block, shift)
            # The last column is for the rows as a whole. Its first entry shows a NaN in y.
            totals = [[(rounded(block.targets) * 0).sum()], [0], [weights.sum()], [block.rows]]
            return np.hstack([moments(columns, left, scale, weights), totals])

        found = reduce(sums, False, 2)
        if not np.isfinite(found).all():
            raise NotFinite
        (first, second, stored, counts), (weight, rows) = found[:, :-1], found[2:, -1]
        absent = np.where(counts < rows, weight - stored, 0) * (shift * scale)
        drift = (first - absent) / weight
        variances = np.maximum((second + absent * (shift * scale)) / weight - drift**2, 1e-15 * drift**2)
        means, deviations = shift + drift / scale, np.sqrt(variances) / scale
        deviations[deviations <= 4 * design.noise(means)] = 0
        centres = np.where(design.intercept & (counts == rows), means, 0)
        # A constant column keeps the size that it came with, so that its rounding stays rounding.
        sizes = np.hypot(deviations, means - centres)
        sizes = np.where(sizes > 0, sizes, np.maximum(abs(means), 1))

        ones = [1.0] * design.intercept
        scales = scale_for(np.concatenate([sizes, reaches]))
        shifts = np.concatenate([[0.0] * design.intercept, centres, middles])
        scaling = Scaling(design.intercept, len(design.names), shifts, np.append(ones, scales))
        spreads, presence = np.append(ones, sizes * scales[: len(sizes)]), np.append(ones, counts / rows)
        entries = max(presence.sum(), 1)
        return Standard(
            reduce,
            design,
            probe,
            weighted,
            int(rows),
            weight,
            entries,
            scaling,
            spreads,
            deviations,
            presence,
        )

    @cached_property
    def shift(self) -> Array:
        return self.scaling.shift[self.design.intercept : self.scaling.terms]

    @cached_property
    def factors(self) -> Array:
        return self.scaling.scale[: self.scaling.terms] / self.spreads

    @property
    def to_user(self) -> list[Sparse]:
        return [Sparse.diagonal(1 / self.spreads), *to_user(self.design, self.scaling)]

    @property
    def from_user(self) -> list[Sparse]:
        return [*from_user(self.design, self.scaling), Sparse.diagonal(self.spreads)]

    @cached_property
    def users_deviations(self) -> Array:
        """Of the user's terms. A constant one counts as 1."""
        deviations, design = self.deviations, self.design
        if not design.plain:
            change = partial(in_users_terms, terms=design, intercept=design.intercept)
            reduce = self.reduce.through(change, 4 * len(design.names), always_precise=True)

            def probe(function: Callable[[Block], Any]) -> Any:
                return self.probe(lambda block: function(change(block)))

            deviations = Standard.of(reduce, probe, design, self.weighted).deviations
        return np.append([1.0] * design.intercept, np.where(deviations > 0, deviations, 1))

    def times(self, block: Block, coef: Array) -> Array:
        """Combinations of the standard terms, as (combinations, rows)."""
        offset = self.design.intercept
        sums = combinations(*_floats(block, self.shift), (coef * self.factors[:, None])[offset:])
        return np.add(sums, coef[:1].T, out=sums) if offset else sums

    def back(self, block: Block, values: Array) -> Array:
        """Σ values · term, for each standard term."""
        sums = correlations(*_floats(block, self.shift), values)
        return np.append([values.sum()] * self.design.intercept, sums) * self.factors

    def targets(self, block: Block, target: int) -> Array:
        """Shifted and scaled."""
        place = self.scaling.terms + target
        return rounded(block.targets[target] - self.scaling.shift[place]) * self.scaling.scale[place]

    def draw(self, count: int, random: np.random.Generator) -> Block:
        """Rows from all over the data, however they are ordered: all of them, if there are no more."""
        positions = None if count >= self.rows else np.sort(random.integers(self.rows, size=count))
        return joined(self.reduce.among(positions)(lambda block: [block], False))

    def squared_lengths(self, block: Block) -> Array:
        entries, shift = self.stored(block)
        (rows, columns, values), factors = entries.entries(), self.factors[self.design.intercept :]
        squares = ((values - shift[columns]) * factors[columns]) ** 2
        return self.design.intercept + np.bincount(rows, squares, block.rows)

    def stored(self, block: Block) -> tuple[SparseRows, Array]:
        """The columns entry by entry, and the shift that they still need."""
        columns, shift = _floats(block, self.shift)
        return columns if isinstance(columns, SparseRows) else SparseRows.of(columns), shift


def _floats(block: Block, shift: Array) -> tuple[Array | SparseRows, Array]:
    """The columns in float64, and the shift that they still need."""
    columns = block.columns if isinstance(block.columns, SparseRows) else written_out(block.columns)
    return ((columns - shift[:, None]).hi, 0 * shift) if isinstance(columns, DD) else (columns, shift)


def _rough_frame(sample: Block, intercept: bool) -> tuple[Array, Array, Array, Array]:
    """A shift and scale under which the columns' squares keep their digits, and y's middle and reach."""
    y, columns = rounded(sample.targets), sample.columns
    middles = np.median(y, axis=1) * intercept
    reaches = np.maximum(abs(y - middles[:, None]).mean(axis=1), 1e-16 * abs(middles))
    if not isinstance(columns, SparseRows):
        scaling = Scaling.of(Extent.of(sample), True, len(y))
        return scaling.shift[1 : scaling.terms], scaling.scale[1 : scaling.terms], middles, reaches
    largest = abs(columns.entries()[2]).max(initial=0) or 1
    return columns.take(slice(1)).dense()[:, 0], np.full(columns.width, 1 / largest), middles, reaches
