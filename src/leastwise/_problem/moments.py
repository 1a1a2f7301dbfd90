"""Some rows of a problem, as numbers.

The shift and scale that make columns safe to multiply.

The state: all that a solver needs of the rows. States of different blocks merge by `+`.

Sums over sparse rows, in time that grows with their entries alone.

Shifting the columns would fill them in. So the sums are of the columns as they are, after a column of ones,
and in double-double, which leaves digits to spare for shifting the sums instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._kernels import device_kernels
from .._kernels.dense import product, row_norms
from .._kernels.device import device_of
from .._kernels.double_double import DD, Numbers, Pair, concatenate, normalised, ones, plus, rounded, times
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import Chebyshev, Columns, written_out
from .._kernels.gram import cross_products, widest
from .._kernels.jit import INTEGER, OUT, STRIDED, helper, kernel
from .._kernels.precise import Sparse, combine, matmul, parts, residual_products, transposed
from .._kernels.simd import prefetch_entry
from .._kernels.sparse import ROWS, SparseRows, entry


class Block(NamedTuple):
    """The intercept's column of ones is not among the `columns`."""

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

    def arrays(self) -> tuple[Numbers, Numbers, Numbers]:
        """The columns, targets and weights, each written out in full."""
        return written_out(self.columns), self.targets, self.weights_or_ones()

    def weights_or_ones(self) -> Numbers:
        if self.weights is not None:
            return self.weights
        return (
            device.like(device.brought(ones(self.rows)))
            if (device := device_of(self.targets))
            else ones(self.rows)
        )


def weights_of(block: Block) -> Array:
    return rounded(block.weights_or_ones())[0]


def joined(blocks: Sequence[Block]) -> Block:
    """The rows of them all. Sparse rows must come from one matrix."""

    def of(parts: list[Numbers]) -> Numbers:
        return concatenate([part.T for part in parts]).T

    sparse = [block.columns for block in blocks if isinstance(block.columns, SparseRows)]
    columns: Columns
    if len(sparse) == len(blocks):
        starts, ends = np.hstack([(rows.starts, rows.ends) for rows in sparse])
        columns = replace(sparse[0], starts=starts, ends=ends)
    else:
        columns = of([written_out(block.columns) for block in blocks])
    weighted = any(block.weights is not None for block in blocks)
    weights = of([block.weights_or_ones() for block in blocks]) if weighted else None
    return Block(columns, of([block.targets for block in blocks]), weights)


_STRIP_ROWS = 16  # So few that the sums of several columns overlap in the processor.


def scale_for(sizes: Any) -> Any:
    """The powers of two that bring each size to between 1/2 and 1, and so round nothing."""
    return np.ldexp(1.0, -np.frexp(sizes)[1])


@dataclass(frozen=True)
class Extent:
    """Where the columns, then the targets, lie."""

    weight: float
    summary: Array  # The weighted means, the lows and the highs, as three rows.

    @staticmethod
    def of(block: Block, step: int = 1) -> Extent:
        """From every `step`-th row."""
        columns, targets = rounded(written_out(block.columns)), rounded(block.targets)
        if device_of(targets):
            values, weights = np.concatenate([columns, targets]), rounded(block.weights_or_ones())
            return Extent(*device_kernels.extent(values[:, ::step], weights[:, ::step]))
        summary = np.empty((3, len(columns) + len(targets)))
        return Extent(_summarise(columns, targets, rounded(block.weights_or_ones()), step, summary), summary)

    def __add__(self, other: Extent) -> Extent:
        weight, ours, theirs = self.weight + other.weight, self.summary, other.summary
        mean = ours[0] * (self.weight / weight) + theirs[0] * (other.weight / weight)
        return Extent(
            weight, np.array([mean, np.minimum(ours[1], theirs[1]), np.maximum(ours[2], theirs[2])])
        )


@dataclass(frozen=True)
class Scaling:
    """Working values are (value − shift) · scale, for the terms and then the targets.

    The shift is near the mean, so that products keep their digits, and the scale is a power of two.
    """

    intercept: bool
    terms: int
    shift: Array
    scale: Array

    @staticmethod
    def of(extent: Extent, intercept: bool, targets: int) -> Scaling:
        chosen = np.empty((2, intercept + extent.summary.shape[1]))
        _choose(extent.summary, intercept, chosen)
        return Scaling(intercept, chosen.shape[1] - targets, chosen[0], chosen[1])

    def select(self, terms: Array, targets: Array) -> Scaling:
        chosen = np.concatenate([terms, targets])
        return Scaling(self.intercept, len(terms), self.shift[chosen], self.scale[chosen])

    def apply(self, values: Numbers, are_targets: bool = False) -> Array:
        """The working values of the columns, or of the targets."""
        own = slice(self.terms, None) if are_targets else slice(self.intercept, self.terms)
        # Shift before rounding: the low parts may hold all the variation there is.
        shifted = rounded(values) - self.shift[own, None]
        if isinstance(values, DD):
            shifted += values.lo
        shifted *= self.scale[own, None]
        return shifted

    def combine(self, matrix: Numbers, columns: Columns) -> DD:
        """`matrix` times the working terms, in double-double."""
        if not isinstance(columns, SparseRows):
            return combine(matrix, written_out(columns), self.shift, self.scale, self.intercept)
        return self.add_combined(matrix, columns, DD.zeros(len(matrix), len(columns.starts)))

    def add_combined(self, matrix: Numbers, columns: SparseRows, sums: DD) -> DD:
        """The same for sparse rows, added to `sums` in place."""
        coef = self.undo.times(matrix.T)
        columns.add_times(coef[self.intercept :], coef[0] * float(self.intercept), sums)
        return sums

    @property
    def suits_sparse_sums(self) -> bool:
        """Whether sums of the terms as they came neither overflow nor lose their digits to the shift."""
        shift, scale = self.shift[: self.terms], self.scale[: self.terms]
        return bool(((abs(shift * scale) < 2**10) & (scale > 1e-60) & (scale < 1e60)).all())

    @property
    def target_scale(self) -> Array:
        return self.scale[self.terms :]

    @property
    def origin(self) -> Array:
        """The working coefficients that give the targets their shift back."""
        origin = np.zeros((self.terms, len(self.shift) - self.terms))
        origin[0] = (self.shift * self.scale)[self.terms :]
        return origin

    @property
    def undo(self) -> Sparse:
        """From coefficients of the working terms to those of the terms as they came."""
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


@kernel(STRIDED, STRIDED, STRIDED, INTEGER, OUT)
def _summarise(columns: Array, targets: Array, weights: Array, step: int, summary: Array) -> float:
    """Any NaN or infinity shows in the mean."""
    weight = 1e-300
    for row in range(0, targets.shape[1], step):
        weight += weights[0, row]
    for j in range(summary.shape[1]):
        summary[0, j], summary[1, j], summary[2, j] = 0.0, np.inf, -np.inf
    for start in range(0, targets.shape[1], _STRIP_ROWS * step):
        for j in range(summary.shape[1]):
            values = columns[j] if j < len(columns) else targets[j - len(columns)]
            mean, low, high = summary[0, j], summary[1, j], summary[2, j]
            for k in range(min(_STRIP_ROWS, (len(values) - start + step - 1) // step)):
                i = np.uint64(start + k * step)
                prefetch_entry(values, start + (k + 2 * _STRIP_ROWS) * step)
                mean += values[i] * (weights[0, i] * (1 / weight))
                low, high = min(low, values[i]), max(high, values[i])
            summary[0, j], summary[1, j], summary[2, j] = mean, low, high
    return weight


@kernel(STRIDED, INTEGER, OUT)
def _choose(summary: Array, intercept: int, chosen: Array) -> None:
    chosen[0, 0], chosen[1, 0] = 0.0, 1.0
    for j in range(summary.shape[1]):
        mean, low, high = summary[0, j], summary[1, j], summary[2, j]
        # Clipping makes a constant column exactly zero, however its mean rounds.
        shift = min(max(mean, low), high) if intercept else 0.0
        spread = max(max(high - shift, shift - low), ROUNDOFF * abs(shift))
        chosen[0, intercept + j], chosen[1, intercept + j] = shift, math.ldexp(1.0, -math.frexp(spread)[1])


@dataclass(frozen=True)
class State:
    """The weighted cross-products of working terms A and targets Y.

    With a `guess` at the coefficients, Y stands for its residuals, which lose fewer digits in the sums.
    """

    rows: int
    weight: float
    gram: Array  # AᵀWA
    cross: Array  # AᵀWY
    squares: Array  # The diagonal of YᵀWY.
    guess: Array | None = None
    limits: Array | None = None  # Of the columns as they came, if the pass saw them so.
    # If the pass had 24 digits of them: `gram`, and `cross` with `squares` as one more row.
    exact: tuple[DD, DD] | None = None

    @staticmethod
    def of(block: Block, scaling: Scaling, basis: DD | None = None, guess: Array | None = None) -> State:
        """Summarise a block. With a `basis`, A is replaced by A · basis, formed in double-double."""
        columns, targets, weights = block
        if isinstance(columns, SparseRows):
            if basis is None and scaling.suits_sparse_sums:
                return replace(
                    State.of_sums(SparseSums.of(block, scaling, guess), scaling, guess), exact=None
                )
            columns = columns.dense()
        terms, shift, scale = scaling.terms, scaling.shift.copy(), scaling.scale.copy()
        # The kernel takes float64. What fits that only after its shift is made working values here.
        if isinstance(targets, DD):
            targets, shift[terms:], scale[terms:] = scaling.apply(targets, are_targets=True), 0, 1
        if basis is not None:
            columns, shift[:terms], scale[:terms] = scaling.combine(basis.T, columns).hi, 0, 1
            shift, scale = shift[terms - len(columns) :], scale[terms - len(columns) :]
        elif isinstance(columns, DD):
            columns, shift[:terms], scale[:terms] = scaling.apply(columns), 0, 1
        needs_ones = scaling.intercept and basis is None
        roots = None if weights is None else np.sqrt(rounded(weights))
        weight = block.rows if weights is None else float(rounded(weights).sum())
        gram, cross, squares, limits = cross_products(
            columns, targets, roots, shift, scale, needs_ones, guess
        )
        as_they_came = columns is block.columns and not isinstance(columns, Chebyshev)
        return State(block.rows, weight, gram, cross, squares, guess, limits if as_they_came else None)

    @staticmethod
    def of_sums(sums: SparseSums, scaling: Scaling, guess: Array | None) -> State:
        gram, pulls = exact = sums.shifted(scaling)
        # A column that equals its shift can round below 0.
        np.fill_diagonal(gram.hi, abs(gram.hi.diagonal()))
        weight = sums.gram.hi[0, 0] + sums.gram.lo[0, 0]
        return State(sums.rows, weight, gram.hi, pulls.hi[:-1], pulls.hi[-1], guess, None, exact)

    def with_guess(self, change: Array) -> State:
        """With this added to its guess, unless that cancels too much of what is `exact`. It spares a pass."""
        assert self.exact
        (gram, pulls), old = self.exact, 0.0 if self.guess is None else self.guess
        step = DD.of(guess := change + old) - old
        cross = pulls[:-1] - matmul(gram, step)
        squares = (pulls[-1:] - matmul(np.ones((1, len(step))), step * (cross + pulls[:-1]))).hi[0]
        if (squares < 1e-9 * self.uncancelled(guess)).any():
            return self
        return replace(self, cross=cross.hi, squares=squares, guess=guess, exact=None)

    def __add__(self, other: State) -> State:
        products = self.gram + other.gram, self.cross + other.cross, self.squares + other.squares
        limits = None if self.limits is None or other.limits is None else widest(self.limits, other.limits)
        return State(self.rows + other.rows, self.weight + other.weight, *products, self.guess, limits)

    def fetched(self) -> State:
        """On the host. The states of a device's blocks stay there while they are merged."""
        if not device_of(self.gram):
            return self
        parts: dict[str, Any] = {name: getattr(self, name) for name in ("gram", "cross", "squares", "limits")}
        return replace(
            self, **parts | {name: own.fetched() for name, own in parts.items() if own is not None}
        )

    def without_guess(self) -> State:
        return self if self.guess is None else self.about(np.zeros_like(self.guess))

    def about(self, coef: Array) -> State:
        """The state whose targets are the residuals of `coef`. See `uncancelled` for its accuracy."""
        change = coef if self.guess is None else coef - self.guess
        cross = self.cross - (
            product(self.gram, change) if change.size > 256 else np.vecdot(self.gram[:, None], change.T)
        )
        squares = self.squares - (change * (cross + self.cross)).sum(axis=0)
        return State(self.rows, self.weight, self.gram, cross, squares, None, self.limits)

    def uncancelled(self, coef: Array) -> Array:
        """What the errors of the squares `about` some coefficients are relative to."""
        change = coef if self.guess is None else coef - self.guess
        return self.squares + (self.gram.diagonal()[:, None] * change**2).sum(axis=0)

    def combined(self, basis: Array) -> tuple[State, Array]:
        """The state of A · basis, and the norms that its errors are relative to. There must be no guess."""
        gram = product(basis.T, product(self.gram, basis))
        state = State(self.rows, self.weight, gram, product(basis.T, self.cross), self.squares)
        return state, row_norms(basis.T * self.norms)

    def of_terms(self, terms: Array) -> State:
        state, guess = self, self.guess
        if guess is not None:
            kept = np.zeros_like(guess)
            kept[terms] = guess = guess[terms]
            state = self.about(kept)
        gram = self.gram[terms][:, terms]
        return State(self.rows, self.weight, gram, state.cross[terms], state.squares, guess)

    def among_terms(self, terms: Array, targets: Array) -> State:
        """With other terms as the targets."""
        rows = self.gram[terms]
        return State(self.rows, self.weight, rows[:, terms], rows[:, targets], self.gram.diagonal()[targets])

    def of_targets(self, targets: Array) -> State:
        guess = None if self.guess is None else self.guess[:, targets]
        return replace(
            self, cross=self.cross[:, targets], squares=self.squares[targets], guess=guess, exact=None
        )

    def scaled(self, factors: Array) -> State:
        """The state of the terms, and then the targets, each multiplied by a factor."""
        terms, targets = factors[: len(self.gram), None], factors[len(self.gram) :]
        products = self.gram * terms * terms.T, self.cross * terms * targets, self.squares * targets**2
        guess = None if self.guess is None else self.guess * targets / terms
        exact = self.exact and (
            self.exact[0] * (terms * terms.T),
            self.exact[1] * (np.vstack([terms * targets, targets**2])),
        )
        return State(self.rows, self.weight, *products, guess, self.limits, exact)

    @property
    def norms(self) -> Array:
        """Of the terms."""
        return np.sqrt(self.gram.diagonal())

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


def residual_state(block: Block, scaling: Scaling, coef: DD) -> DD:
    """The last two parts of a `State`, stacked, with the residuals of `coef` as Y and in double-double."""
    if isinstance(block.columns, SparseRows) and scaling.suits_sparse_sums:
        return residual_pulls(block, scaling, coef)
    data = written_out(block.columns), block.targets, block.weights_or_ones()
    return residual_products(coef, *data, scaling.shift, scaling.scale, scaling.intercept)


@dataclass(frozen=True)
class SparseSums:
    """For A = [1 columns] and the working targets Y, or the residuals of a guess. They merge by `+`."""

    rows: int
    gram: DD  # AᵀWA, with each product on one side of the diagonal only.
    pulls: DD  # AᵀWY, with the diagonal of YᵀWY as one more row.

    @staticmethod
    def of(block: Block, scaling: Scaling, guess: Array | None) -> SparseSums:
        assert isinstance(block.columns, SparseRows)
        hi, lo = np.zeros((2, block.columns.width + 1, block.columns.width + 1))
        _gram(*block.columns.precise_arrays, rounded(block.weights_or_ones()), hi, lo)
        if guess is None:
            targets: Numbers = scaling.apply(block.targets, are_targets=True)
        else:
            targets = _residuals(block, scaling, DD.of(guess))
        return SparseSums(block.rows, DD(hi, lo), _pulls_of(block, targets, False))

    def __add__(self, other: SparseSums) -> SparseSums:
        return SparseSums(self.rows + other.rows, self.gram + other.gram, self.pulls + other.pulls)

    def shifted(self, scaling: Scaling) -> tuple[DD, DD]:
        """Both, for the working terms."""
        own, (working,) = slice(1 - scaling.intercept, None), transposed([scaling.undo])
        gram = self.gram + self.gram.T
        gram[np.diag_indices(len(gram))] *= 0.5
        return working.times(working.times(gram[own, own]).T), _shifted(self.pulls, scaling)


def residual_pulls(block: Block, scaling: Scaling, coef: DD) -> DD:
    """For the working terms, and to 32 digits."""
    return _shifted(_pulls_of(block, _residuals(block, scaling, coef), True), scaling)


def _residuals(block: Block, scaling: Scaling, coef: DD) -> DD:
    assert isinstance(block.columns, SparseRows)
    shifted = DD.of(block.targets) - scaling.shift[scaling.terms :, None]
    scale = scaling.target_scale[:, None]
    return scaling.add_combined(-coef.T, block.columns, DD(shifted.hi * scale, shifted.lo * scale))


def _pulls_of(block: Block, residuals: Numbers, exactly: bool) -> DD:
    assert isinstance(block.columns, SparseRows)
    hi, lo = np.zeros((2, len(residuals), block.columns.width + 2))
    _pulls(*block.columns.precise_arrays, *parts(residuals), *parts(block.weights_or_ones()), exactly, hi, lo)
    return DD(hi, lo).T


def _shifted(pulls: DD, scaling: Scaling) -> DD:
    (working,) = transposed([scaling.undo])
    return DD.of(concatenate([working.times(pulls[1 - scaling.intercept : -1]), pulls[-1:]]))


@helper
def _add(hi: Array, lo: Array, row: int, column: int, value: Pair, exactly: int = True) -> None:
    """Not `exactly`, a long sum keeps over 24 digits, which is enough to round to float64 after a shift."""
    at = np.uint64(row), np.uint64(column)
    total = plus((hi[at], lo[at]), value)
    hi[at], lo[at] = normalised(total) if exactly else total


@kernel(*ROWS, STRIDED, OUT, OUT)
def _gram(
    values: Array, _: Array, columns: Array, starts: Array, ends: Array, weights: Array, hi: Array, lo: Array
) -> None:
    for i in range(len(starts)):
        _add(hi, lo, 0, 0, (weights[0, i], 0.0), False)
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            weighted = times((weights[0, i], 0.0), (values[k], 0.0))
            _add(hi, lo, columns[k] + 1, 0, weighted, False)
            for other in range(np.uint64(starts[i]), k + np.uint64(1)):
                _add(hi, lo, columns[k] + 1, columns[other] + 1, times(weighted, (values[other], 0.0)), False)


@kernel(*ROWS, *[STRIDED] * 4, INTEGER, OUT, OUT)
def _pulls(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    residuals_hi: Array,
    residuals_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    exactly: int,
    hi: Array,
    lo: Array,
) -> None:
    for target in range(len(hi)):
        for i in range(len(starts)):
            residual = residuals_hi[target, i], residuals_lo[target, i] if len(residuals_lo) else 0.0
            pull = times(residual, (weights_hi[0, i], weights_lo[0, i] if len(weights_lo) else 0.0))
            _add(hi, lo, target, 0, pull, exactly)
            _add(hi, lo, target, hi.shape[1] - 1, times(pull, residual), exactly)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                _add(hi, lo, target, columns[k] + 1, times(pull, entry(values, values_lo, k)), exactly)
        for column in range(hi.shape[1]):
            _add(hi, lo, target, column, (0.0, 0.0))
