"""A pass over the rows: a function's answers for all their blocks, added up.

A least-squares problem as a solver sees it: passes over numeric blocks, each giving a small answer.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from .._data.dataset import blocks
from .._data.selection import Selection, within
from .._kernels.dense import orthonormalise
from .._kernels.double_double import DD, FLOOR, taken
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .moments import Block, Extent, Scaling, SparseSums, State, residual_state, scale_for

OfBlock = Callable[[Block], Any]
Among = Selection | list[Selection] | None


@dataclass(frozen=True)
class Reduce:
    run: Callable[[OfBlock, bool, int, Among], Any]  # It takes the arguments of a call, and the `rows`.
    rows: Among = None

    def __call__(self, function: OfBlock, precise: bool, holds: int = 0) -> Any:
        """Blocks are in double-double if `precise`. The function `holds` about so many values a row."""
        return self.run(function, precise, holds, self.rows)

    @staticmethod
    def held(block: Block) -> Reduce:
        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            if isinstance(rows, list):
                return [run(function, precise, holds, some) for some in rows]
            whole = block if rows is None else block.take(within(rows, 0, block.rows))
            parts = blocks(whole.rows, 1, holds) if holds else []
            return reduce(add, map(function, map(whole.take, parts))) if len(parts) > 1 else function(whole)

        return Reduce(run)

    def among(self, rows: Among) -> Reduce:
        """Over some rows only, or over each of a list of them for a list of answers."""
        return replace(self, rows=rows)

    def through(
        self, change: Callable[[Block], Block], copied: int = 0, always_precise: bool = False
    ) -> Reduce:
        """Over changed blocks, which take so many `copied` values for each row."""

        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            return self.run(
                lambda block: function(change(block)), precise or always_precise, holds + copied, rows
            )

        return replace(self, run=run)


_ROWS_TO_SCALE_BY = 101
_MOST_GROWTH = 500  # Of the squared errors of the sums beside the noise, before one pass may be too few.
_LEAST_GAIN = 4  # In the targets' squares, for a guess to be worth its cost.
_MOST_INFLATION_TO_GUESS = 1e5


Probe = Callable[[Callable[[Block], Any]], Any]  # Gives a function's answer for a sample of the rows.


class NotFinite(ArithmeticError):
    """Some value is NaN or infinite, or overflows. The caller knows the names, and finds the place."""


@dataclass(frozen=True)
class Problem:
    reduce: Reduce
    scaling: Scaling
    small: bool  # Whether it is cheap enough to take to the limit of float64.
    weighted: bool
    # Where columns are computed, the error of each working term in float64, as a count of roundings.
    roundings: Array | None = None
    probe: Probe | None = None
    held: bool = False  # Whether the rows are one block in memory.
    sparse: Reduce | None = None  # Over the same rows as sparse blocks, for `state` and `residuals`.

    @staticmethod
    def of_block(block: Block, intercept: bool, small: bool, computed: bool) -> Problem:
        """`computed` columns must be in double-double already."""
        sampled = _ROWS_TO_SCALE_BY if small else _ROWS_TO_SCALE_BY // 20
        scaling = Scaling.of(Extent.of(block, block.rows // sampled | 1), intercept, len(block.targets))
        return Problem.holding(block, scaling, small, computed)

    @staticmethod
    def holding(block: Block, scaling: Scaling, small: bool, computed: bool) -> Problem:
        roundings = np.zeros(scaling.terms) if computed else None
        return Problem(Reduce.held(block), scaling, small, block.weights is not None, roundings, held=True)

    @property
    def product_error(self) -> float:
        """The error of a `state` and of its factor, relative to the columns' norms.

        Typical errors are a tenth of this. Repeated values can round the same way 64 times in a row.
        """
        return (48 + self.scaling.terms**0.5) * ROUNDOFF

    def blur(self, state: State, precise: bool) -> Array:
        """How far rounding may put off each working term, as a norm over the rows."""
        norms, terms = state.norms, self.scaling.terms
        blur = FLOOR * norms if precise else (2 + terms**0.5) * ROUNDOFF * norms
        if self.roundings is None:
            return blur
        # A computed column is rounded before its shift comes off.
        unshifted = np.hypot(norms, (self.scaling.shift * self.scaling.scale)[:terms] * state.weight**0.5)
        return blur + (FLOOR if precise else FLOOR + ROUNDOFF * self.roundings) * unshifted

    def relative_blur(self, state: State, precise: bool) -> float:
        """The worst `blur` that comes from computing a column, as a share of the column."""
        if self.roundings is None:
            return FLOOR
        return float((self.blur(state, precise) / np.where(state.norms, state.norms, np.inf)).max())

    def only_block(self) -> Block:
        """Of a problem that is held whole."""
        return self.reduce(lambda block: block, True)

    @property
    def _sparse(self) -> Reduce | None:
        return self.sparse if self.sparse and self.scaling.suits_sparse_sums else None

    def state(self, basis: DD | None = None, guess: Array | None = None) -> State:
        if basis is None and self._sparse:
            sums = self._sparse(lambda block: SparseSums.of(block, self.scaling, guess), False)
            return State.of_sums(sums, self.scaling, guess)
        return self.reduce(
            lambda block: State.of(block, self.scaling, basis, guess), basis is not None
        ).fetched()

    def states(self, selections: list[Selection], guess: Array | None) -> list[State]:
        reduce = (self._sparse or self.reduce).among(selections)
        states = reduce(lambda block: State.of(block, self.scaling, None, guess), False)
        return [state.fetched() for state in states]

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        """The gradient AᵀWr, and Σ w r²."""
        sums = (self._sparse or self.reduce)(lambda block: residual_state(block, self.scaling, coef), True)
        return sums[:-1], sums.hi[-1]

    def rescaled(self) -> Problem:
        """With a shift and scale from all the rows, not from a sample."""
        extent = self.reduce(Extent.of, False)
        if not np.isfinite(extent.summary - extent.summary[0]).all():
            raise NotFinite
        return replace(
            self, scaling=Scaling.of(extent, self.scaling.intercept, len(self.scaling.target_scale))
        )

    def first_pass(self, state: State | None = None) -> tuple[Problem, State]:
        """The state, taken again if it shows that the sample misled or that some value is not finite."""
        state = state or self.state(guess=self.guess())
        if state.well_scaled(self.scaling.intercept):
            return self._within_scale(state)
        problem = self.rescaled()
        state = problem.state()
        if not (np.isfinite(state.gram).all() and np.isfinite(state.squares).all()):
            raise NotFinite
        return problem, state

    def guess(self) -> Array | None:
        """Coefficients from the sample, if taking them off the targets is likely to spare a second pass."""
        scaling = self.scaling
        state = self.probe and self.probe(
            lambda block: block.rows >= 2 * scaling.terms and State.of(block, scaling).fetched()
        )
        if not state:
            return None
        step, inflation = orthonormalise(state.gram, np.zeros((1, self.scaling.terms)), 1e-12)
        explained = step.T @ state.cross
        guess, left = step @ explained, state.squares - (explained**2).sum(axis=0)
        if not 0 < inflation < _MOST_INFLATION_TO_GUESS:
            return None
        needed = (inflation * state.squares > _MOST_GROWTH * left) & (state.squares > _LEAST_GAIN * left)
        tame = state.gram.diagonal() @ guess**2 <= 2 * _MOST_GROWTH * state.squares
        return guess if needed.any() and tame.all() else None

    def _within_scale(self, state: State) -> tuple[Problem, State]:
        """Scale down, exactly, the columns that are larger than the sample showed."""
        squares = np.concatenate([state.gram.diagonal(), state.without_guess().squares])
        if squares.max() < 4 * state.weight:
            return self, state
        factors = scale_for(np.maximum(np.sqrt(squares / state.weight) / 2, 0.5))
        scaling = replace(self.scaling, scale=self.scaling.scale * factors)
        return replace(self, scaling=scaling), state.scaled(factors)

    def select(self, terms: Array, targets: Array | None = None) -> Problem:
        """The problem on some terms, the intercept among them. Other terms may serve as the `targets`."""
        offset = self.scaling.intercept

        def chosen(block: Block) -> Block:
            columns = written_out(block.columns)
            wanted = block.targets if targets is None else columns[targets - offset]
            return Block(taken(columns.T, terms[offset:] - offset).T, wanted, block.weights)

        own_targets = np.arange(self.scaling.terms, len(self.scaling.shift))
        scaling = self.scaling.select(terms, own_targets if targets is None else targets)
        roundings = None if self.roundings is None else self.roundings[terms]
        return replace(self._through(chosen, self.scaling.terms), scaling=scaling, roundings=roundings)

    def of_targets(self, targets: Array) -> Problem:
        scaling = self.scaling.select(np.arange(self.scaling.terms), self.scaling.terms + targets)
        return replace(
            self._through(lambda block: block._replace(targets=block.targets[targets])), scaling=scaling
        )

    def of_rows(self, rows: Selection) -> Problem:
        """With the same shift and scale, so that states of different rows merge."""
        return self._over(self.reduce.among(rows))

    def with_intercept(self) -> Problem:
        roundings = None if self.roundings is None else np.append(0, self.roundings)
        targets = len(self.scaling.target_scale)
        scaling = Scaling.of(self.reduce(Extent.of, False), True, targets)
        return replace(self, scaling=scaling, roundings=roundings)

    def gradient_of_shifts(self, vectors: DD) -> DD:
        """How `residuals` changes its gradient if these vectors are added to the coefficients."""
        count, terms = vectors.shape[1], self.scaling.terms
        shift, scale = self.scaling.shift[:terms], self.scaling.scale[:terms]
        scaling = replace(
            self.scaling, shift=np.append(shift, [0] * count), scale=np.append(scale, [1] * count)
        )
        blank = self._through(lambda block: block._replace(targets=np.broadcast_to(0.0, (count, block.rows))))
        return replace(blank, scaling=scaling).residuals(vectors)[0]

    def unweighted(self) -> Problem:
        return replace(self._through(lambda block: block._replace(weights=None)), weighted=False)

    def changed(self, change: Callable[[Block], Block], precise: bool) -> Problem:
        """With other targets or weights, which are computed from `precise` columns or any."""
        if self.held:
            return replace(self, reduce=Reduce.held(self.reduce(change, True)))

        return self._over(self.reduce.through(change, always_precise=precise))

    def _over(self, reduce: Reduce) -> Problem:
        return replace(self, reduce=reduce, probe=None, sparse=None)

    def _through(self, change: Callable[[Block], Block], copied: int = 0) -> Problem:
        return self._over(self.reduce.through(change, copied))
