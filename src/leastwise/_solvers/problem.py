"""A least-squares problem as a solver sees it: passes over numeric blocks, each giving a small answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._numerics.block import Block
from .._numerics.double_double import DD
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.scaling import Extent, Scaling
from .._numerics.state import State, residual_state

# Up to this many cells, a problem is held in one block and refined to the float64 limit.
SMALL_CELLS = 1_200_000

_SAMPLE_ROWS = 101

# Sums a function over all blocks. The flag asks for columns in double-double.
Reduce = Callable[[Callable[[Block], Any], bool], Any]


class NotFinite(ArithmeticError):
    """Some value is NaN or infinite, or overflows. The caller knows the names, and finds the place."""


@dataclass(frozen=True)
class Problem:
    reduce: Reduce
    scaling: Scaling
    small: bool
    weighted: bool
    roundings: float = 0  # The error of the columns when they are not asked for in double-double.

    @staticmethod
    def of_block(block: Block, intercept: bool) -> Problem:
        scaling = Scaling.of(Extent.of(block, block.rows // _SAMPLE_ROWS | 1), intercept, len(block.targets))
        small = block.rows * scaling.terms <= SMALL_CELLS
        return Problem(lambda function, _: function(block), scaling, small, block.weights is not None)

    @property
    def product_error(self) -> float:
        """The error of a `state` and of its factor, relative to the columns' norms, with a margin."""
        return (16 + self.scaling.terms**0.5 + self.roundings) * ROUNDOFF

    def state(self, basis: DD | None = None) -> State:
        return self.reduce(lambda block: State.of(block, self.scaling, basis), basis is not None)

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        """The gradient AᵀWr, and Σ w r²."""
        sums = self.reduce(lambda block: residual_state(block, self.scaling, coef), True)
        return sums[:-1], sums.hi[-1]

    def rescaled(self) -> Problem:
        """With a shift and scale from all the rows, not from a sample."""
        extent = self.reduce(Extent.of, False)
        if not np.isfinite(extent.summary - extent.summary[0]).all():
            raise NotFinite
        targets = len(self.scaling.shift) - self.scaling.terms
        return replace(self, scaling=Scaling.of(extent, self.scaling.intercept, targets))

    def first_pass(self) -> tuple[Problem, State]:
        """The state, taken again if it shows that the sample misled or that some value is not finite."""
        state = self.state()
        if state.well_scaled(self.scaling.intercept):
            return self._within_scale(state)
        problem = self.rescaled()
        state = problem.state()
        if not (np.isfinite(state.gram).all() and np.isfinite(state.squares).all()):
            raise NotFinite
        return problem, state

    def _within_scale(self, state: State) -> tuple[Problem, State]:
        """Scale down, exactly, the columns that are larger than the sample showed."""
        if max(*state.gram.diagonal().tolist(), *state.squares.tolist()) < 4 * state.weight:
            return self, state
        sizes = np.sqrt(np.concatenate([state.gram.diagonal(), state.squares]) / state.weight)
        factors = np.ldexp(1.0, -np.frexp(np.maximum(sizes / 2, 0.5))[1])
        return replace(self, scaling=replace(self.scaling, scale=self.scaling.scale * factors)), state.scaled(
            factors
        )

    def select(self, terms: Array, targets: Array | None = None) -> Problem:
        """The problem on some terms, the intercept among them. Other terms may serve as the `targets`."""
        offset = self.scaling.intercept

        def chosen(block: Block) -> Block:
            columns = written_out(block.columns)
            wanted = block.targets if targets is None else columns[targets - offset]
            return Block(columns[terms[offset:] - offset], wanted, block.weights)

        own_targets = np.arange(self.scaling.terms, len(self.scaling.shift))
        return replace(
            self._through(chosen),
            scaling=self.scaling.select(terms, own_targets if targets is None else targets),
        )

    def unweighted(self) -> Problem:
        return replace(self._through(lambda block: block._replace(weights=None)), weighted=False)

    def _through(self, change: Callable[[Block], Block]) -> Problem:
        return replace(
            self, reduce=lambda function, precise: self.reduce(lambda b: function(change(b)), precise)
        )
