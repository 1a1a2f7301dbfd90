"""The moments G, C and s of `moments.py`, in the shape of a band with a border and to 24 digits.

The terms are put in an order that starts with the widest spline or category. With so many digits, RSS(β) can
be taken from the moments however well β fits, so one pass serves every strength.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._design.layout import BandLayout
from .._kernels.bordered import BorderedMatrix
from .._kernels.double_double import DD, ones, rounded
from .._kernels.float64 import Array
from .._kernels.sparse import BandedColumns, Bands
from .matrix import MapReduce, ModelMatrix
from .moments import Block, Moments, Scaling

_BAND_SUM_ERROR = 1e-23  # Empirical.


class _Sums(NamedTuple):
    rows: int
    products: BorderedMatrix

    def __add__(self, other: Any) -> _Sums:
        return _Sums(self.rows + other.rows, self.products + other.products)


@dataclass(frozen=True)
class BorderedMoments:
    order: Array  # The term in each row.
    scaling: Scaling
    rows: int
    weight: float
    gram: BorderedMatrix
    cross: DD  # (terms, targets)
    squares: DD
    error: float  # Of a sum, beside the norms of its two columns.
    of_columns: bool = False  # Whether the working terms are the columns as they are.

    @staticmethod
    def of_bands(passes: MapReduce, scaling: Scaling, layout: BandLayout) -> BorderedMoments | None:
        """By a pass over unshifted columns. None if some sum is beyond float64, or is no number."""
        terms, targets, lead = scaling.terms, len(scaling.target_scale), layout.lead + scaling.intercept
        order = np.append(lead, np.delete(np.arange(terms), lead))
        places = order.argsort()
        # A column of ones gives Σ w. If it is no term, it comes last.
        constant, size = (
            (places[0], terms + targets) if scaling.intercept else (terms + targets, terms + targets + 1)
        )
        of_columns = np.append(places[scaling.intercept :], -1)

        def of_block(block: Block) -> _Sums:
            assert isinstance(block.columns, Bands)
            bands = [band._replace(places=of_columns[band.places]) for band in block.columns.bands]
            dense = [band for band in bands if not len(band.firsts)]
            values = [
                ones(block.rows),
                scaling.apply(block.targets, are_targets=True),
                *(rounded(b.values) for b in dense),
            ]
            own = np.hstack([constant, terms + np.arange(targets), *(band.places for band in dense)])
            sums = BorderedMatrix.zeros(size, len(lead))
            roots = ones(block.rows) if block.weights is None else np.sqrt(rounded(block.weights))
            sums.add_products(
                [*(b for b in bands if len(b.firsts)), BandedColumns.whole(np.vstack(values), own)], roots
            )
            return _Sums(block.rows, sums)

        rows, sums = passes(of_block, False)
        (gram, cross), diagonal = sums.split(terms), sums.diagonal()
        if not (diagonal.hi < 1e200).all():
            return None
        squares, weight = diagonal[terms : terms + targets], float(diagonal.hi[constant])
        return BorderedMoments(
            order, scaling, rows, weight, gram, cross[:, :targets], squares, _BAND_SUM_ERROR, True
        )

    @staticmethod
    def of_dense(matrix: ModelMatrix, moments: Moments) -> BorderedMoments:
        """With no band, and only the digits of float64."""
        moments, order = moments.without_guess(), np.arange(matrix.scaling.terms)
        sums = BorderedMatrix.of(moments.gram), DD.of(moments.cross), DD.of(moments.squares)
        return BorderedMoments(
            order, matrix.scaling, moments.rows, moments.weight, *sums, 8 * matrix.product_error
        )

    def of_targets(self, targets: Array) -> BorderedMoments:
        terms = self.scaling.terms
        scaling = self.scaling.select(np.arange(terms), terms + targets)
        return replace(self, scaling=scaling, cross=self.cross[:, targets], squares=self.squares[targets])

    def without_band(self) -> BorderedMoments:
        return replace(self, gram=BorderedMatrix.of(self.gram.upper()))

    def dense(self) -> Moments:
        """In the terms' own order."""
        upper, places = self.gram.upper().hi, self.order.argsort()
        gram = (upper + np.triu(upper, 1).T)[np.ix_(places, places)]
        return Moments(self.rows, self.weight, gram, self.cross.hi[places], self.squares.hi)

    def totals(self) -> Moments:
        """Of the constant alone."""
        constant = self.cross.hi[self.order == 0]
        return Moments(self.rows, self.weight, np.array([[self.weight]]), constant, self.squares.hi)
