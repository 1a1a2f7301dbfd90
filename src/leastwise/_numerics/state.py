"""The state: all that a solver needs of the rows. States of different blocks merge by `+`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .block import Block
from .dense import product, row_norms
from .device import device_of
from .double_double import DD, rounded
from .elementary import Chebyshev, written_out
from .gram import cross_products
from .jit import Array
from .limits import widest
from .precise import matmul, residual_products
from .scaling import Scaling
from .sparse_rows import SparseRows
from .sparse_sums import SparseSums, residual_pulls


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
