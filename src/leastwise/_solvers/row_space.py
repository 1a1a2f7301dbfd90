"""A wide problem with its rows and terms trading places.

With K = A·Aᵀ, ridge's coefficients are Aᵀα where (K + strength·Σw / w)·α = y, and a free intercept asks
that α sum to 0. That system is the `objective` of a least-squares problem whose terms are our rows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from typing import Any

import numpy as np

from .._numerics.block import Block
from .._numerics.dense import eigen, row_norms
from .._numerics.double_double import DD, Numbers, concatenate, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.maps import apply_maps, transposed
from .._numerics.precise import matmul
from .._numerics.scaling import Scaling, scale_for
from .._numerics.state import State
from .._sources.column import Index
from .._sources.source import blocks
from .._sources.threads import ordered_map
from .objective import Objective, PenaltyRows
from .passes import Reduce
from .problem import NotFinite, Problem
from .solution import Terms, rounding_noise


def in_users_terms(block: Block, terms: Terms, intercept: bool) -> Block:
    columns = written_out(block.columns)
    if maps := terms.from_user():
        ones = np.ones((int(intercept), block.rows))
        columns = apply_maps(transposed(maps), concatenate([ones, columns]))[intercept:]
    return block._replace(columns=columns)


def users_block(problem: Problem, terms: Terms) -> Block:
    """The one block of a wide problem."""
    return in_users_terms(problem.only_block(), terms, problem.scaling.intercept)


@dataclass(frozen=True)
class RowSpace:
    primal: Problem
    terms: Terms
    shrink_intercept: bool
    standardize: bool
    training: Index = field(default_factory=lambda: slice(None))  # The rows to standardise by.

    @cached_property
    def block(self) -> Block:
        return users_block(self.primal, self.terms)

    @property
    def free_intercept(self) -> bool:
        return self.primal.scaling.intercept and not self.shrink_intercept

    @cached_property
    def columns(self) -> Numbers:
        """The penalised terms."""
        columns = written_out(self.block.columns)
        ones = np.ones((int(self.primal.scaling.intercept and self.shrink_intercept), self.block.rows))
        return concatenate([ones, columns]) if len(ones) else columns

    @cached_property
    def weights(self) -> DD:
        return DD.of(self.block.weights_or_ones()).T

    @cached_property
    def pivot(self) -> int:
        """The row that the others are measured from."""
        return int(self.weights.hi.argmax())

    @cached_property
    def targets(self) -> DD:
        """(rows, targets), scaled."""
        return DD.of(self.block.targets).T * self.primal.scaling.target_scale

    @cached_property
    def moves(self) -> Array:
        """The targets in float64, less any constant that the intercept takes."""
        return (self.targets - self.targets[self.pivot] * float(self.free_intercept)).hi

    @cached_property
    def reach(self) -> Array:
        """Each term counts in K times this, as a column or for all. It keeps K near 1 too."""
        sample = rounded(self.columns)[:, :: self.block.rows // 3 + 1] / self._deviations
        return scale_for(row_norms(sample.T).max()) / self._deviations

    @cached_property
    def _deviations(self) -> Array:
        if not self.standardize:
            return np.ones((1, 1))
        weights, columns = self.weights.hi[self.training], self.columns[:, self.training]
        shares, moved = weights / weights.sum(), rounded(columns - columns[:, weights.argmax(), None])
        deviations = row_norms((moved - moved @ shares) * np.sqrt(shares.T))
        scaling = self.primal.scaling
        noise = (
            rounding_noise(self.terms, scaling, np.zeros(scaling.terms), 1) / scaling.scale[: scaling.terms]
        )
        noise = np.maximum(noise[self.free_intercept :], 4 * ROUNDOFF * abs(rounded(columns)[:, 0]))
        return np.where(deviations > noise, deviations, 1)[:, None]

    @cached_property
    def _unit(self) -> float:
        return math.ldexp(1, round(math.log2(self.reach[0, 0] * self._deviations[0, 0])))

    def charges(self, strength: float) -> DD:
        """What a strength adds to the diagonal of K, as a column."""
        return DD.of(strength * self._unit) * self._unit * float(self.weights.hi.sum()) / self.weights

    def _map(self, function: Callable[[Block], Any]) -> Iterator[Any]:
        def answer(part: slice) -> Any:
            columns, weights = (
                self.columns[part].T,
                self._deviations.T[:, part] ** -2 if self.standardize else None,
            )
            with np.errstate(all="ignore"):
                return function(Block(columns, np.zeros((1, columns.shape[1])), weights))

        return ordered_map(answer, blocks(len(self.columns), 1, 2 * self.block.rows))

    @cached_property
    def _as_they_stand(self) -> bool:
        """Whether the terms can be multiplied with no shift or scale, and so with no copy."""
        if self.standardize or isinstance(self.columns, DD) or not 1e-100 < self._unit < 1e100:
            return False
        apart = row_norms(self.columns[None, :, self.pivot - 1] - self.columns[:, self.pivot])[0]
        return not self.free_intercept or apart * self._unit > 0.25

    def _rounded(self) -> Iterator[tuple[Array, float]]:
        """Stretches of the terms in float64, and the factor that they still lack of their `reach`."""
        if self._as_they_stand:
            yield rounded(self.columns), self._unit
            return
        for part in blocks(len(self.columns), 1, 4 * self.block.rows):
            # Since α sums to 0, a shift changes nothing but the rounding.
            values = rounded(self.columns[part] - self.columns[part, self.pivot, None] * self.free_intercept)
            values *= self.reach[part if self.standardize else 0]
            yield values, 1.0

    @cached_property
    def kernel(self) -> Array:
        """K. This product is BLAS's, since the eigenvectors that often follow start its threads anyway."""
        kernel = functools.reduce(add, (values.T @ values * scale**2 for values, scale in self._rounded()))
        if not (np.isfinite(kernel).all() and np.isfinite(self.targets.hi).all()):
            raise NotFinite
        return kernel

    def objective(self, strength: float, thorough: bool = False) -> Objective:
        """Its factor is good to a few roundings if `thorough`, and otherwise good enough to refine with."""
        passes = Reduce(lambda function, *_: functools.reduce(add, self._map(function)))
        rows, span = self.block.rows, None
        if self.free_intercept:
            contrasts = np.delete(np.eye(rows), self.pivot, axis=1)
            contrasts[self.pivot] = -1
            span = DD.of(contrasts)
        scaling = Scaling(False, rows, np.zeros(rows + 1), np.full(rows + 1, self._unit))
        problem = Problem(passes, scaling, thorough, self.standardize)
        state = State(len(self.columns), len(self.columns), self.kernel, np.zeros((rows, 1)), np.zeros(1))
        return Objective.of(
            problem, state, (PenaltyRows([], self.charges(strength)),), DD.zeros(rows, 1), span
        )

    @property
    def has_spectrum(self) -> bool:
        return "spectrum" in vars(self)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, float]:
        """Directions Z and values v with the inverse Z·diag(1 / (v + charge·w))·Zᵀ, and the error of v."""
        roots = np.sqrt(self.weights.hi)
        matrix = self.kernel * roots * roots.T
        size = matrix.diagonal().max()
        if self.free_intercept:
            # Project out the constant, and send it to the bottom of the spectrum.
            constant = roots / np.sqrt(self.weights.hi.sum())
            pulled = np.vecdot(matrix, constant.T)[:, None]
            pulled -= constant * ((pulled * constant).sum() - size) / 2
            matrix -= pulled * constant.T + constant * pulled.T
        values, vectors = eigen(matrix)
        own = slice(self.free_intercept, None)
        return roots * vectors[:, own], np.maximum(values[own], 0), 8 * ROUNDOFF * max(size, values[-1])

    def coef(self, alpha: DD) -> DD:
        """Of the penalised terms."""
        scaled = alpha.T * self._unit * self._unit
        coef = DD.of(concatenate(list(self._map(lambda block: matmul(scaled, written_out(block.columns)).T))))
        return coef * self._deviations**-2 if self.standardize else coef

    def rounded_coef(self, alpha: Array) -> Array:
        """The same in float64."""
        found = np.hstack(
            [[vector * scale @ values.T for vector in alpha.T] for values, scale in self._rounded()]
        )
        return found.T * self.reach
