"""The model matrix as a solver sees it: never whole, but as passes over its blocks that give small answers.

For the working matrix A and targets Y of `moments.py`, a solver can ask for

    moments(B)     the moments of A·B, in float64
    gradient(β)    AᵀW(Y − Aβ) and RSS(β), in double-double

and for bounds on the rounding in them. Each call is one pass over the rows, wherever they lie.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from .._data.dataset import blocks
from .._data.selection import Selection, within
from .._design.design import Design
from .._kernels.dense import orthonormalise, scale_for
from .._kernels.double_double import DD, FLOOR, taken
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse
from .._kernels.sparse import Bands
from .moments import Block, Extent, Moments, Scaling, SparseMoments, gradient_sums, written_out

_ROWS_TO_SCALE_BY = 101
# These three are empirical. They say when subtracting a sample's fit from y spares a second pass.
_MOST_GROWTH = 500  # Of the squared errors of the sums beside the noise, before one pass may be too few.
_LEAST_GAIN = 4  # In the targets' squares, for a guess to be worth its cost.
_MOST_INFLATION_TO_GUESS = 1e5

# A term is redundant if it is within this many roundings of a combination of the others.
_NOISE_MARGIN = 4

OfBlock = Callable[[Block], Any]
OnSample = Callable[[OfBlock], Any]  # Gives a function's answer for a sample of the rows.
Among = Selection | list[Selection] | None


class NotFinite(ArithmeticError):
    """Some value is NaN or infinite, or overflows. The caller knows the names, and finds the place."""


class Pass(Protocol):
    def __call__(self, function: OfBlock, precise: bool, holds: int, rows: Among, /) -> Any: ...


@dataclass(frozen=True)
class MapReduce:
    """Call it with a function of a block, to get the sum of that function's answers for all the blocks."""

    run: Pass
    rows: Among = None

    def __call__(self, function: OfBlock, precise: bool, holds: int = 0) -> Any:
        """Blocks are in double-double if `precise`.

        The function `holds` about so many values for each row.
        """
        return self.run(function, precise, holds, self.rows)

    @staticmethod
    def held(block: Block) -> MapReduce:
        """Over one block in memory."""

        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            if isinstance(rows, list):
                return [run(function, precise, holds, some) for some in rows]
            whole = block if rows is None else block.take(within(rows, 0, block.rows))
            cuts = blocks(whole.rows, 1, holds) if holds else []
            return reduce(add, map(function, map(whole.take, cuts))) if len(cuts) > 1 else function(whole)

        return MapReduce(run)

    def among(self, rows: Among) -> MapReduce:
        """Over some rows only, or over each of a list of selections for a list of answers."""
        return replace(self, rows=rows)

    def through(
        self, change: Callable[[Block], Block], copied: int = 0, always_precise: bool = False
    ) -> MapReduce:
        """Over changed blocks, which take so many `copied` values for each row."""

        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            return self.run(
                lambda block: function(change(block)), precise or always_precise, holds + copied, rows
            )

        return replace(self, run=run)


@dataclass(frozen=True)
class ModelMatrix:
    reduce: MapReduce
    scaling: Scaling
    thorough: bool  # Whether to spend passes on reaching the limit of float64, as a small problem can.
    weighted: bool
    # Where columns are computed, the error of each working term in float64, as a count of roundings.
    roundings: Array | None = None
    on_sample: OnSample | None = None
    held: bool = False  # Whether the rows are one block in memory.
    sparse: MapReduce | None = None  # Over the same rows as sparse blocks, for `moments` and `gradient`.
    bands: MapReduce | None = None  # Likewise as `Bands`, if the moments are best kept in their shape.
    observations: float = 0  # How many rows they stand for, if they have counts.

    @staticmethod
    def of_block(block: Block, intercept: bool, thorough: bool, computed: bool) -> ModelMatrix:
        """Scaled by a sample of its rows. `computed` columns must be in double-double already."""
        sampled = _ROWS_TO_SCALE_BY if thorough else _ROWS_TO_SCALE_BY // 20
        scaling = Scaling.of(Extent.of(block, block.rows // sampled | 1), intercept, len(block.targets))
        return ModelMatrix.holding(block, scaling, thorough, computed)

    @staticmethod
    def holding(block: Block, scaling: Scaling, thorough: bool, computed: bool) -> ModelMatrix:
        """Likewise with a given scaling."""
        roundings, weighted = np.zeros(scaling.terms) if computed else None, block.weights is not None
        return ModelMatrix(MapReduce.held(block), scaling, thorough, weighted, roundings, held=True)

    # Passes

    def moments(self, basis: DD | None = None, guess: Array | None = None) -> Moments:
        """Of A·basis, and of the residuals of a guess."""
        scaling = self.scaling
        if basis is None and (sparse := self._sparse):
            return sparse(lambda block: SparseMoments.of(block, scaling, guess), False).shifted(
                scaling, guess
            )
        return self.reduce(
            lambda block: Moments.of(block, scaling, basis, guess), basis is not None
        ).fetched()

    def moments_of_each(self, selections: list[Selection], guess: Array | None) -> list[Moments]:
        """Of several selections of rows, in one pass."""
        reduce = (self._sparse or self.reduce).among(selections)
        each = reduce(lambda block: Moments.of(block, self.scaling, None, guess), False)
        return [moments.fetched() for moments in each]

    def gradient(self, coef: DD) -> tuple[DD, Array]:
        """AᵀWr, which is minus half the gradient of RSS, and RSS itself."""
        sums = (self._sparse or self.reduce)(lambda block: gradient_sums(block, self.scaling, coef), True)
        return sums[:-1], sums.hi[-1]

    def gradient_change(self, vectors: DD) -> DD:
        """−AᵀWA·vectors in double-double: how `gradient` changes if they are added to the coefficients."""
        count = vectors.shape[1]
        blank = self._through(lambda block: block._replace(targets=np.broadcast_to(0.0, (count, block.rows))))
        return replace(blank, scaling=self.scaling.with_targets([0] * count, [1] * count)).gradient(vectors)[
            0
        ]

    @property
    def for_residuals(self) -> MapReduce:
        """The quickest passes for a function that takes the columns only to `Scaling.matvec`."""
        return self.bands or self.reduce

    def only_block(self) -> Block:
        """All the rows of a matrix that is `held`."""
        return self.reduce(lambda block: block, True)

    @property
    def _sparse(self) -> MapReduce | None:
        if not ((self.sparse or self.bands) and self.scaling.suits_sparse_sums):
            return None
        return self.bands.through(_compressed) if self.bands else self.sparse

    # The first pass

    def first_pass(self, moments: Moments | None = None) -> tuple[ModelMatrix, Moments]:
        """The moments, and the matrix with the scaling that they have.

        The scaling came from a sample. If the moments show that it misled, the rows are read again.
        They also show any NaN or infinity, so valid input needs no pass to check it.
        """
        moments = moments or self.moments(guess=self.guess())
        if moments.well_scaled(self.scaling.intercept):
            return self._within_scale(moments)
        matrix = self.rescaled()
        moments = matrix.moments()
        if not (np.isfinite(moments.gram).all() and np.isfinite(moments.squares).all()):
            raise NotFinite
        return matrix, moments

    def guess(self) -> Array | None:
        """Coefficients from the sample, if taking their fit off y is likely to spare a second pass."""
        scaling = self.scaling
        sample = self.on_sample and self.on_sample(
            lambda block: block.rows >= 2 * scaling.terms and Moments.of(block, scaling).fetched()
        )
        if not sample:
            return None
        r_inv, inflation = orthonormalise(sample.gram, np.zeros((1, scaling.terms)), 1e-12)
        effects = r_inv.T @ sample.cross
        guess, rss = r_inv @ effects, sample.squares - (effects**2).sum(axis=0)
        if not 0 < inflation < _MOST_INFLATION_TO_GUESS:
            return None
        needed = (inflation * sample.squares > _MOST_GROWTH * rss) & (sample.squares > _LEAST_GAIN * rss)
        tame = sample.gram.diagonal() @ guess**2 <= 2 * _MOST_GROWTH * sample.squares
        return guess if needed.any() and tame.all() else None

    def rescaled(self) -> ModelMatrix:
        """With a shift and scale from all the rows, not from a sample."""
        extent, scaling = self.reduce(Extent.of, False), self.scaling
        if not np.isfinite(extent.summary - extent.summary[0]).all():
            raise NotFinite
        return replace(self, scaling=Scaling.of(extent, scaling.intercept, len(scaling.target_scale)))

    def _within_scale(self, moments: Moments) -> tuple[ModelMatrix, Moments]:
        """Scale down, exactly, the columns that are larger than the sample showed."""
        squares = np.concatenate([moments.gram.diagonal(), moments.without_guess().squares])
        if squares.max() < 4 * moments.weight:
            return self, moments
        factors = scale_for(np.maximum(np.sqrt(squares / moments.weight) / 2, 0.5))
        scaling = replace(self.scaling, scale=self.scaling.scale * factors)
        return replace(self, scaling=scaling), moments.scaled(factors)

    # Rounding

    @property
    def product_error(self) -> float:
        """ε_G: entry (i, j) of `moments`, and of their factor's product, is off by up to ε_G·‖aᵢ‖·‖aⱼ‖.

        The 48 is empirical. Typical errors are a sixth of this, but repeated values can round the same way
        64 times in a row, which is how many terms a lane of the kernel adds before its sums are merged.
        """
        return (48 + self.scaling.terms**0.5) * ROUNDOFF

    def column_errors(self, moments: Moments, precise: bool) -> Array:
        """‖δaⱼ‖: how far our arithmetic may put off each working term, in double-double if `precise`."""
        norms, terms = moments.norms, self.scaling.terms
        errors = FLOOR * norms if precise else (2 + terms**0.5) * ROUNDOFF * norms
        if self.roundings is None:
            return errors
        # A computed column is rounded before its shift comes off.
        unshifted = np.hypot(norms, (self.scaling.shift * self.scaling.scale)[:terms] * moments.weight**0.5)
        return errors + (FLOOR if precise else FLOOR + ROUNDOFF * self.roundings) * unshifted

    def relative_column_error(self, moments: Moments, precise: bool) -> float:
        """ε_A: the largest ‖δaⱼ‖ / ‖aⱼ‖ that comes from computing a column."""
        if self.roundings is None:
            return FLOOR
        norms = np.where(moments.norms, moments.norms, np.inf)
        return float((self.column_errors(moments, precise) / norms).max())

    def noise_floor(self, moments: Moments) -> Array:
        """For each term, the length below which not even double-double can tell it from the others' span."""
        return 2**10 * self.column_errors(moments, True)

    # Related matrices

    def select(self, terms: Array, targets: Array | None = None) -> ModelMatrix:
        """With some terms only, the intercept among them. Other terms may serve as the `targets`."""
        offset = self.scaling.intercept

        def chosen(block: Block) -> Block:
            columns = written_out(block.columns)
            wanted = block.targets if targets is None else columns[targets - offset]
            return Block(taken(columns.T, terms[offset:] - offset).T, wanted, block.weights)

        all_targets = np.arange(self.scaling.terms, len(self.scaling.shift))
        scaling = self.scaling.select(terms, all_targets if targets is None else targets)
        roundings = None if self.roundings is None else self.roundings[terms]
        return replace(self._through(chosen, self.scaling.terms), scaling=scaling, roundings=roundings)

    def of_targets(self, targets: Array) -> ModelMatrix:
        scaling = self.scaling.select(np.arange(self.scaling.terms), self.scaling.terms + targets)

        def chosen(block: Block) -> Block:
            return block._replace(targets=block.targets[targets])

        return replace(
            self._through(chosen), scaling=scaling, bands=self.bands and self.bands.through(chosen)
        )

    def of_rows(self, rows: Selection) -> ModelMatrix:
        """With the same shift and scale, so that the moments of different rows merge."""
        return self._over(self.reduce.among(rows))

    def with_intercept(self) -> ModelMatrix:
        """For a model that has none, so that its terms can be centred."""
        roundings = None if self.roundings is None else np.append(0, self.roundings)
        scaling = Scaling.of(self.reduce(Extent.of, False), True, len(self.scaling.target_scale))
        return replace(self, scaling=scaling, roundings=roundings)

    def unweighted(self) -> ModelMatrix:
        return replace(self._through(lambda block: block._replace(weights=None)), weighted=False)

    def changed(self, change: Callable[[Block], Block], precise: bool) -> ModelMatrix:
        """With other targets or weights, which are computed from `precise` columns or any."""
        bands = self.bands and self.bands.through(change, 8, precise)
        if self.held:
            return replace(self, reduce=MapReduce.held(self.reduce(change, True)), bands=bands)
        return replace(self._over(self.reduce.through(change, always_precise=precise)), bands=bands)

    def _over(self, reduce: MapReduce) -> ModelMatrix:
        return replace(self, reduce=reduce, on_sample=None, sparse=None, bands=None)

    def _through(self, change: Callable[[Block], Block], copied: int = 0) -> ModelMatrix:
        return self._over(self.reduce.through(change, copied))


def _compressed(block: Block) -> Block:
    assert isinstance(block.columns, Bands)
    return block._replace(columns=block.columns.sparse())


def to_user(design: Design, scaling: Scaling) -> list[Sparse]:
    """The maps, applied in order, from working coefficients to the user's."""
    return [scaling.undo, *design.to_user()]


def from_user(design: Design, scaling: Scaling) -> list[Sparse]:
    return [*design.from_user(), scaling.redo]


def input_noise(design: Design, scaling: Scaling, norms: Array, weight: float) -> Array:
    """How far each working term may have been rounded before it came to us, with a margin.

    A term that lies this near the span of the others is redundant. Like the terms' own `norms`, it is a
    length over rows of this total `weight`.
    """
    slopes, noise = slice(scaling.intercept, scaling.terms), design.resolution * norms
    unshifted = design.noise(scaling.shift[slopes]) * scaling.scale[slopes] * weight**0.5
    noise[slopes] = np.hypot(noise[slopes], unshifted)
    return _NOISE_MARGIN * noise
