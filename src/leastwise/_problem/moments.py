"""Blocks of rows, their working columns, and the moments that are all a solver needs of them.

With X the design's columns, solvers see the working matrix A = ([1 X] − shift) · scale, and the targets Y
shifted and scaled likewise. The shifts are near the means, so sums of products keep their digits (Chan,
Golub and LeVeque, 1983). The scales are powers of two, so they round nothing. For weights W the moments are

    G = AᵀWA,   C = AᵀWY,   s = diag(YᵀWY),   so that   RSS(β) = s − 2βᵀC + βᵀGβ.

Those of different rows add up, which is how threads, files, Dask and folds all share one pass.
Arrays of data have the rows on their last axis, and coefficients are (terms, targets).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.dense import product, row_norms
from .._kernels.double_double import DD, Numbers, concatenate, device_of, ones, rounded
from .._kernels.float64 import Array
from .._kernels.functions import ChebyshevColumns
from .._kernels.gram import cross_products, means_and_limits, shifts_and_scales, widest
from .._kernels.matvec import combinations
from .._kernels.pointers import ColumnPointers
from .._kernels.precise import Sparse, combine, matmul, residual_products, transposed
from .._kernels.sparse import Bands, SparseRows, sparse_gradient, sparse_gram

type Columns = Numbers | ChebyshevColumns | ColumnPointers | SparseRows | Bands


def written_out(columns: Columns) -> Numbers:
    """As a dense (columns, rows) array, however they are stored."""
    return columns if isinstance(columns, np.ndarray | DD) or device_of(columns) else columns.dense()  # type: ignore[return-value]


class Block(NamedTuple):
    """Some rows, as numbers. The intercept's column of ones is not among the `columns`."""

    columns: Columns  # (columns, rows)
    targets: Numbers  # (targets, rows)
    weights: Numbers | None  # (1, rows), at most about 1

    @property
    def rows(self) -> int:
        return self.targets.shape[1]

    def take(self, rows: slice | Array) -> Block:
        weights = None if self.weights is None else self.weights[:, rows]
        columns = self.columns
        columns = columns.take(rows) if isinstance(columns, SparseRows) else written_out(columns)[:, rows]
        return Block(columns, self.targets[:, rows], weights)

    def weights_or_ones(self) -> Numbers:
        if self.weights is not None:
            return self.weights
        return device.array(ones(self.rows)) if (device := device_of(self.targets)) else ones(self.rows)

    def arrays(self) -> tuple[Numbers, Numbers, Numbers]:
        """The columns, targets and weights, each written out in full."""
        return written_out(self.columns), self.targets, self.weights_or_ones()


def weights_of(block: Block) -> Array:
    """(rows,), in float64."""
    return rounded(block.weights_or_ones())[0]


def joined_blocks(blocks: Sequence[Block]) -> Block:
    """The rows of them all. Sparse rows must come from one matrix."""

    def stacked(pieces: list[Numbers]) -> Numbers:
        return concatenate([piece.T for piece in pieces]).T

    sparse = [block.columns for block in blocks if isinstance(block.columns, SparseRows)]
    columns: Columns
    if len(sparse) == len(blocks):
        starts, ends = np.hstack([(rows.starts, rows.ends) for rows in sparse])
        columns = replace(sparse[0], starts=starts, ends=ends)
    else:
        columns = stacked([written_out(block.columns) for block in blocks])
    weighted = any(block.weights is not None for block in blocks)
    weights = stacked([block.weights_or_ones() for block in blocks]) if weighted else None
    return Block(columns, stacked([block.targets for block in blocks]), weights)


@dataclass(frozen=True)
class Extent:
    """The centre and range of the columns, and then of the targets. Extents merge by `+`."""

    weight: float
    summary: Array  # The weighted means, the lows and the highs, as three rows.

    @staticmethod
    def of(block: Block, step: int = 1) -> Extent:
        """From every `step`-th row."""
        columns, targets, weights = map(rounded, block.arrays())
        return Extent(*means_and_limits(columns, targets, weights, step))

    def __add__(self, other: Extent) -> Extent:
        weight, ours, theirs = self.weight + other.weight, self.summary, other.summary
        mean = ours[0] * (self.weight / weight) + theirs[0] * (other.weight / weight)
        lows, highs = np.minimum(ours[1], theirs[1]), np.maximum(ours[2], theirs[2])
        return Extent(weight, np.array([mean, lows, highs]))


@dataclass(frozen=True)
class Scaling:
    """The shift and scale that turn columns and targets into working values: (value − shift) · scale."""

    intercept: bool
    terms: int  # The intercept included.
    shift: Array  # (terms + targets,). Without an intercept it is 0, since a shift would change the model.
    scale: Array

    @staticmethod
    def of(extent: Extent, intercept: bool, targets: int) -> Scaling:
        chosen = shifts_and_scales(extent.summary, intercept)
        return Scaling(intercept, chosen.shape[1] - targets, chosen[0], chosen[1])

    @staticmethod
    def identity(terms: int, targets: int) -> Scaling:
        return Scaling(False, terms, np.zeros(terms + targets), np.ones(terms + targets))

    @property
    def target_scale(self) -> Array:
        return self.scale[self.terms :]

    def select(self, terms: Array, targets: Array) -> Scaling:
        """For some terms and targets, both given by their places in `shift`."""
        chosen = np.concatenate([terms, targets])
        return Scaling(self.intercept, len(terms), self.shift[chosen], self.scale[chosen])

    def with_targets(self, shift: ArrayLike, scale: ArrayLike) -> Scaling:
        """The same for the terms, and this for the targets."""
        terms = self.terms
        return replace(
            self, shift=np.append(self.shift[:terms], shift), scale=np.append(self.scale[:terms], scale)
        )

    def without_terms(self) -> Scaling:
        """The same for the targets. The columns stay as they are, and so keep their zeros."""
        shift, scale = self.shift.copy(), self.scale.copy()
        shift[: self.terms], scale[: self.terms] = 0, 1
        return replace(self, shift=shift, scale=scale)

    def apply(self, values: Numbers, are_targets: bool = False) -> Array:
        """The working values of the columns, or of the targets, in float64."""
        places = slice(self.terms, None) if are_targets else slice(self.intercept, self.terms)
        # Shift before rounding: the low parts may hold all the variation there is.
        shifted = rounded(values) - self.shift[places, None]
        if isinstance(values, DD):
            shifted += values.lo
        shifted *= self.scale[places, None]
        return shifted

    def matvec(self, coef: Numbers, columns: Columns, precise: bool = True) -> Numbers:
        """The fitted values A·coef, as (combinations, rows).

        In double-double if `precise` or the columns are.
        """
        columns = columns.sparse() if isinstance(columns, Bands) else columns
        if isinstance(columns, SparseRows):
            return self._add_fitted(coef, columns, DD.zeros(coef.shape[1], len(columns.starts)))
        if isinstance(columns := written_out(columns), DD) or precise:
            return combine(coef.T, columns, self.shift, self.scale, self.intercept)
        coef, slopes = rounded(coef), slice(self.intercept, self.terms)
        constants = coef[0] if self.intercept else None
        return combinations(columns, self.shift[slopes], coef[slopes] * self.scale[slopes, None], constants)

    def residuals(self, coef: DD, block: Block, precise: bool = True) -> Array:
        """Y − A·coef, as (models, targets, rows). `coef` has each model's targets side by side."""
        fitted, shape = self.matvec(coef, block.columns, precise), (-1, *block.targets.shape)
        if not isinstance(fitted, DD):
            return self.apply(block.targets, are_targets=True) - fitted.reshape(shape)
        observed = self._precise_targets(block)
        # Where they are close, the high parts cancel exactly.
        return (observed.hi - fitted.hi.reshape(shape)) + (observed.lo - fitted.lo.reshape(shape))

    def sparse_residuals(self, coef: DD, block: Block) -> DD:
        """Y − A·coef for sparse rows, as (targets, rows) in double-double."""
        assert isinstance(block.columns, SparseRows)
        return self._add_fitted(-coef, block.columns, self._precise_targets(block))

    def _precise_targets(self, block: Block) -> DD:
        shifted, scale = DD.of(block.targets) - self.shift[self.terms :, None], self.target_scale[:, None]
        return DD(shifted.hi * scale, shifted.lo * scale)

    def _add_fitted(self, coef: Numbers, columns: SparseRows, sums: DD) -> DD:
        coef = self.undo.times(coef)
        columns.add_times(coef[self.intercept :], coef[0] * float(self.intercept), sums)
        return sums

    @property
    def suits_sparse_sums(self) -> bool:
        """Whether sums of the unshifted columns neither overflow nor lose their digits to the shift."""
        shift, scale = self.shift[: self.terms], self.scale[: self.terms]
        return bool(((abs(shift * scale) < 2**10) & (scale > 1e-60) & (scale < 1e60)).all())

    @property
    def origin(self) -> Array:
        """What to add to the coefficients of the shifted targets, to get those of the unshifted ones."""
        origin = np.zeros((self.terms, len(self.shift) - self.terms))
        origin[0] = (self.shift * self.scale)[self.terms :]
        return origin

    @property
    def undo(self) -> Sparse:
        """The map from coefficients of the working terms to those of the design's columns."""
        return self._diagonal_and_top(self.scale, -self.shift * self.scale)

    @property
    def redo(self) -> Sparse:
        """The inverse of `undo`."""
        return self._diagonal_and_top(1 / self.scale, self.shift)

    def _diagonal_and_top(self, diagonal: Array, top: Array) -> Sparse:
        terms = self.terms
        rows, columns = places = np.zeros((2, 2 * terms), dtype=np.int64)
        places[:, :terms] = columns[terms:] = np.arange(terms)
        return Sparse(rows, columns, DD.of(np.concatenate([diagonal[:terms], top[:terms]])))


@dataclass(frozen=True)
class Moments:
    """G, C and s of some rows. They merge by `+`.

    With a `guess` at the coefficients, Y stands for its residuals, whose sums cancel less in RSS(β).
    """

    rows: int
    weight: float  # Σ w
    gram: Array  # G, (terms, terms)
    cross: Array  # C, (terms, targets)
    squares: Array  # s, (targets,)
    guess: Array | None = None
    limits: Array | None = None  # The lowest and highest value of each column, if the pass saw them.
    exact: tuple[DD, DD] | None = None  # G, and C with s as one more row, if the pass had 24 digits of them.

    @staticmethod
    def of(block: Block, scaling: Scaling, basis: DD | None = None, guess: Array | None = None) -> Moments:
        """Of a block. With a `basis`, A is replaced by A·basis, which is formed in double-double."""
        columns, targets, weights = block
        assert not isinstance(columns, Bands)
        if isinstance(columns, SparseRows):
            if basis is None and scaling.suits_sparse_sums:
                return replace(SparseMoments.of(block, scaling, guess).shifted(scaling, guess), exact=None)
            columns = columns.dense()
        terms, shift, scale = scaling.terms, scaling.shift.copy(), scaling.scale.copy()
        # The kernel takes float64. What fits that only after its shift is made working values here.
        if isinstance(targets, DD):
            targets, shift[terms:], scale[terms:] = scaling.apply(targets, are_targets=True), 0, 1
        if basis is not None:
            columns, shift[:terms], scale[:terms] = rounded(scaling.matvec(basis, columns)), 0, 1
            shift, scale = shift[terms - len(columns) :], scale[terms - len(columns) :]
        elif isinstance(columns, DD):
            columns, shift[:terms], scale[:terms] = scaling.apply(columns), 0, 1
        needs_ones = scaling.intercept and basis is None
        roots = None if weights is None else np.sqrt(rounded(weights))
        weight = block.rows if weights is None else float(rounded(weights).sum())
        gram, cross, squares, limits = cross_products(
            columns, targets, roots, shift, scale, needs_ones, guess
        )
        as_they_came = columns is block.columns and not isinstance(columns, ChebyshevColumns)
        return Moments(block.rows, weight, gram, cross, squares, guess, limits if as_they_came else None)

    def __add__(self, other: Moments) -> Moments:
        products = self.gram + other.gram, self.cross + other.cross, self.squares + other.squares
        limits = None if self.limits is None or other.limits is None else widest(self.limits, other.limits)
        return Moments(self.rows + other.rows, self.weight + other.weight, *products, self.guess, limits)

    def fetched(self) -> Moments:
        """On the host. The moments of a device's blocks stay there while they are merged."""
        if not device_of(self.gram):
            return self
        arrays: dict[str, Any] = {
            name: getattr(self, name) for name in ("gram", "cross", "squares", "limits")
        }
        return replace(self, **{name: array.fetched() for name, array in arrays.items() if array is not None})

    @property
    def norms(self) -> Array:
        """√Gⱼⱼ, the weighted length of each working term."""
        return np.sqrt(self.gram.diagonal())

    def about(self, coef: Array) -> Moments:
        """The moments whose targets are the residuals of `coef`: C − Gβ, and RSS(β)."""
        change = coef if self.guess is None else coef - self.guess
        fitted = product(self.gram, change) if change.size > 256 else np.vecdot(self.gram[:, None], change.T)
        cross = self.cross - fitted
        squares = self.squares - (change * (cross + self.cross)).sum(axis=0)
        return Moments(self.rows, self.weight, self.gram, cross, squares, None, self.limits)

    def rss_error_scale(self, coef: Array) -> Array:
        """s + Σⱼ Gⱼⱼ βⱼ², for each target. RSS(β) cancels, so its error is about u times this, not u·RSS."""
        change = coef if self.guess is None else coef - self.guess
        return self.squares + (self.gram.diagonal()[:, None] * change**2).sum(axis=0)

    def without_guess(self) -> Moments:
        return self if self.guess is None else self.about(np.zeros_like(self.guess))

    def with_guess(self, change: Array) -> Moments:
        """With `change` added to the guess, from the `exact` sums. Unchanged if they would cancel too far."""
        assert self.exact
        (gram, stacked), old = self.exact, 0.0 if self.guess is None else self.guess
        step = DD.of(guess := change + old) - old
        cross = stacked[:-1] - matmul(gram, step)
        squares = (stacked[-1:] - matmul(np.ones((1, len(step))), step * (cross + stacked[:-1]))).hi[0]
        if (squares < 1e-9 * self.rss_error_scale(guess)).any():
            return self
        return replace(self, cross=cross.hi, squares=squares, guess=guess, exact=None)

    def transformed(self, basis: Array) -> tuple[Moments, Array]:
        """Those of A·basis, and the norms that their errors are relative to. There must be no guess."""
        gram = product(basis.T, product(self.gram, basis))
        moments = Moments(self.rows, self.weight, gram, product(basis.T, self.cross), self.squares)
        return moments, row_norms(basis.T * self.norms)

    def of_terms(self, terms: Array) -> Moments:
        moments, guess = self, self.guess
        if guess is not None:
            kept = np.zeros_like(guess)
            kept[terms] = guess = guess[terms]
            moments = self.about(kept)
        gram = self.gram[terms][:, terms]
        return Moments(self.rows, self.weight, gram, moments.cross[terms], moments.squares, guess)

    def of_targets(self, targets: Array) -> Moments:
        guess = None if self.guess is None else self.guess[:, targets]
        return replace(
            self, cross=self.cross[:, targets], squares=self.squares[targets], guess=guess, exact=None
        )

    def between_terms(self, terms: Array, targets: Array) -> Moments:
        """For regressing some terms, as the `targets`, on others."""
        rows = self.gram[terms]
        return Moments(
            self.rows, self.weight, rows[:, terms], rows[:, targets], self.gram.diagonal()[targets]
        )

    def scaled(self, factors: Array) -> Moments:
        """With each term, and then each target, multiplied by a factor."""
        terms, targets = factors[: len(self.gram), None], factors[len(self.gram) :]
        products = self.gram * terms * terms.T, self.cross * terms * targets, self.squares * targets**2
        guess = None if self.guess is None else self.guess * targets / terms
        exact = self.exact and (
            self.exact[0] * (terms * terms.T),
            self.exact[1] * (np.vstack([terms * targets, targets**2])),
        )
        return Moments(self.rows, self.weight, *products, guess, self.limits, exact)

    def well_scaled(self, intercept: bool) -> bool:
        """Whether every column is finite, far from overflow and underflow, and shifted to near its mean."""
        if self.guess is not None:
            plain = self.without_guess()
            # A wild guess would cancel the targets' own digits.
            tame = (self.gram.diagonal() @ self.guess**2 < 1e4 * plain.squares).all()
            return bool(tame) and plain.well_scaled(intercept)
        squares = self.gram.diagonal().tolist() + self.squares.tolist()
        sums = self.gram[0].tolist() + self.cross[0].tolist()
        means = zip(sums[1:], squares[1:], strict=True) if intercept else ()
        in_range = all(1e-100 < square < 1e100 for square in squares)
        return in_range and all(total * total < 0.9 * self.weight * square for total, square in means)


@dataclass(frozen=True)
class SparseMoments:
    """The moments of sparse rows before their shift, which would fill in the zeros. They merge by `+`.

    They are summed in double-double, which leaves digits to spare for shifting the sums instead.
    """

    rows: int
    gram: DD  # Of [1 X], with each product on one side of the diagonal only.
    cross: DD  # [1 X]ᵀWY, with s as one more row.

    @staticmethod
    def of(block: Block, scaling: Scaling, guess: Array | None) -> SparseMoments:
        assert isinstance(block.columns, SparseRows)
        weights = block.weights_or_ones()
        if guess is None:
            targets: Numbers = scaling.apply(block.targets, are_targets=True)
        else:
            targets = scaling.sparse_residuals(DD.of(guess), block)
        gram = sparse_gram(block.columns, rounded(weights))
        return SparseMoments(block.rows, gram, sparse_gradient(block.columns, targets, weights, False))

    def __add__(self, other: SparseMoments) -> SparseMoments:
        return SparseMoments(self.rows + other.rows, self.gram + other.gram, self.cross + other.cross)

    def shifted(self, scaling: Scaling, guess: Array | None) -> Moments:
        """Those of the working terms."""
        terms, (to_working,) = slice(1 - scaling.intercept, None), transposed([scaling.undo])
        gram = self.gram + self.gram.T
        gram[np.diag_indices(len(gram))] *= 0.5
        gram, cross = to_working.times(to_working.times(gram[terms, terms]).T), _shifted(self.cross, scaling)
        np.fill_diagonal(
            gram.hi, abs(gram.hi.diagonal())
        )  # A column that equals its shift can round below 0.
        weight = self.gram.hi[0, 0] + self.gram.lo[0, 0]
        return Moments(self.rows, weight, gram.hi, cross.hi[:-1], cross.hi[-1], guess, None, (gram, cross))


def gradient_sums(block: Block, scaling: Scaling, coef: DD) -> DD:
    """AᵀWr for the residuals r of `coef`, with Σ w r² as one more row, all in double-double."""
    if isinstance(block.columns, SparseRows) and scaling.suits_sparse_sums:
        residuals = scaling.sparse_residuals(coef, block)
        return _shifted(sparse_gradient(block.columns, residuals, block.weights_or_ones(), True), scaling)
    return residual_products(coef, *block.arrays(), scaling.shift, scaling.scale, scaling.intercept)


def _shifted(sums: DD, scaling: Scaling) -> DD:
    """From [1 X]ᵀWr to AᵀWr. The last row, of squares, stays."""
    (to_working,) = transposed([scaling.undo])
    return DD.of(concatenate([to_working.times(sums[1 - scaling.intercept : -1]), sums[-1:]]))
