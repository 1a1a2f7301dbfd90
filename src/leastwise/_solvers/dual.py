"""Ridge with more terms than rows, through a rows × rows system.

With K = A·Aᵀ, the coefficients are Aᵀα where (K + strength·Σw / w)·α = y, and a free intercept asks that
α sum to 0. That system is factorised as a least-squares problem in which rows and terms trade places.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add
from typing import Any, cast

import numpy as np

from .._numerics.block import Block
from .._numerics.dense import row_norms
from .._numerics.double_double import DD, FLOOR, Numbers, concatenate, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.precise import apply_maps, matmul, transposed
from .._numerics.scaling import Scaling
from .._numerics.state import State
from .._sources.column import Index
from .._sources.source import blocks
from .._sources.threads import ordered_map
from .factor import Factorisation
from .objective import Objective, PenaltyRows
from .problem import NotFinite, Problem, Reduce
from .refine import FOR_LARGE, MOST_REFINEMENTS, TO_THE_LIMIT, Estimate
from .solution import Control, Solution, Terms, from_user, rounding_noise


def users_block(problem: Problem, terms: Terms) -> Block:
    """The one block of a wide problem, with the user's terms for columns."""
    block: Block = problem.reduce(lambda block: block, True)
    columns, offset = written_out(block.columns), problem.scaling.intercept
    if maps := terms.from_user():
        columns = apply_maps(transposed(maps), concatenate([np.ones((offset, block.rows)), columns]))[offset:]
    return block._replace(columns=columns)


@dataclass(frozen=True)
class Dual:
    primal: Problem
    terms: Terms
    shrink_intercept: bool
    standardize: bool
    training: Index = field(default_factory=lambda: slice(None))  # The rows to standardise by.

    @cached_property
    def block(self) -> Block:
        return users_block(self.primal, self.terms)

    @property
    def _free(self) -> bool:
        return self.primal.scaling.intercept and not self.shrink_intercept

    @cached_property
    def _columns(self) -> Numbers:
        """The penalised terms."""
        columns = written_out(self.block.columns)
        ones = np.ones((int(self.primal.scaling.intercept and self.shrink_intercept), self.block.rows))
        return concatenate([ones, columns]) if len(ones) else columns

    @cached_property
    def weights(self) -> DD:
        return DD.of(self.block.weights_or_ones()).T

    @cached_property
    def _pivot(self) -> int:
        """The row that the others are measured from."""
        return int(self.weights.hi.argmax())

    @cached_property
    def _precisions(self) -> Array | None:
        """The inverse of each term's penalty, as a row."""
        if not self.standardize:
            return None
        weights, columns = self.weights.hi[self.training], self._columns[:, self.training]
        shares, moved = weights / weights.sum(), rounded(columns - columns[:, weights.argmax(), None])
        deviations = row_norms((moved - moved @ shares) * np.sqrt(shares.T))
        scaling = self.primal.scaling
        noise = rounding_noise(self.terms, scaling, np.zeros(scaling.terms), 1) / scaling.scale[: scaling.terms]
        noise = np.maximum(noise[self._free :], 4 * ROUNDOFF * abs(rounded(self._columns)[:, self._pivot]))
        return np.where(deviations > noise, deviations, 1)[None] ** -2.0

    @cached_property
    def _row_size(self) -> float:
        """The length of a typical row, offsets included."""
        sample = rounded(self._columns)[:, :: self.block.rows // 3 + 1].T
        return float(row_norms(sample if self._precisions is None else sample * self._precisions**0.5).max())

    @cached_property
    def _unit(self) -> float:
        return math.ldexp(1, -math.frexp(self._row_size)[1])

    def _map(self, function: Callable[[Block], Any], precise: bool) -> Any:
        def answer(part: slice) -> Any:
            columns = self._columns[part].T
            with np.errstate(all="ignore"):
                # Since α sums to 0, this changes nothing but the rounding.
                columns = columns - columns[self._pivot] if self._free and not precise else columns
                weights = None if self._precisions is None else self._precisions[:, part]
                return function(Block(columns, np.zeros((1, columns.shape[1])), weights))

        return ordered_map(answer, blocks(len(self._columns), 1, 2 * self.block.rows))

    @cached_property
    def _traded(self) -> tuple[Problem, State]:
        def reduce(function: Callable[[Block], Any], precise: bool, *_: object) -> Any:
            return functools.reduce(add, self._map(function, precise))

        rows = self.block.rows
        scaling = Scaling(False, rows, np.zeros(rows + 1), np.full(rows + 1, self._unit))
        problem = Problem(cast(Reduce, reduce), scaling, False, self.standardize)
        state = problem.state()
        if not (np.isfinite(state.gram).all() and np.isfinite(self.targets.hi).all()):
            raise NotFinite
        return problem, state

    @cached_property
    def targets(self) -> DD:
        """(rows, targets), scaled."""
        return DD.of(self.block.targets).T * self.primal.scaling.target_scale

    def objective(self, strength: float, thorough: bool = False) -> Objective:
        """Its factor is good to a few roundings if `thorough`, and otherwise only good enough to refine with."""
        problem, state = self._traded
        rows, span = self.block.rows, None
        if self._free:
            contrasts = np.delete(np.eye(rows), self._pivot, axis=1)
            contrasts[self._pivot] = -1
            span = DD.of(contrasts)
        weight = DD.of(strength * self._unit) * self._unit * float(self.weights.hi.sum()) / self.weights
        return Objective.of(replace(problem, small=thorough), state, (PenaltyRows([], weight),), DD.zeros(rows, 1), span)

    def solve(self, strength: float, targets: Array) -> Solution | None:
        """None if the rows are so nearly dependent that this strength does not tell them apart."""
        objective = self.objective(strength)
        factor = objective.factorise(0)
        if len(factor.kept) < len(factor.step):
            return None
        y, scaling = self.targets[:, targets], self.primal.of_targets(targets).scaling
        alpha, coef, error, refinements = self._refined(objective, factor, y)
        residuals = alpha * objective.penalties[0].weight
        if self._free:
            row = self._columns[:, self._pivot][None]
            intercept = (y - residuals)[self._pivot][None] - matmul(row, coef)
            doubt = row_norms((error * abs(rounded(row).T)).T) + FLOOR * abs(y.hi[self._pivot])
            coef, error = DD.of(concatenate([intercept, coef])), np.vstack([doubt, error])
        squares = (residuals.hi**2 * self.weights.hi).sum(axis=0)
        working = apply_maps(from_user(self.terms, scaling), coef)
        root = np.empty((len(coef), 0))
        estimate = Estimate(working, coef.hi, error, root, squares, refinements, factor, np.empty(0))
        constant = scaling.select(np.arange(scaling.intercept), scaling.terms + np.arange(len(targets)))
        totals = State.of(Block(np.empty((0, len(y))), self.block.targets[targets], self.block.weights), constant)
        control = Control.of(len(y) - objective.leverage(factor), True, coef.shape)
        return Solution(scaling, estimate, totals, scaling.terms, factor.precise, None, control)

    def _refined(self, objective: Objective, factor: Factorisation, y: DD) -> tuple[DD, DD, Array, int]:
        """α, the penalised coefficients and their errors, and the count of refinements."""
        reach = 1.0 if self._precisions is None else self._precisions.T**0.5
        tolerance = (TO_THE_LIMIT if self.primal.small else FOR_LARGE).of_size
        norms, orthonormal = factor.state.norms[:, None], factor.lift(factor.step)
        inflation, size = np.linalg.norm(norms * factor.step), self._row_size * self._unit
        alpha, gradient = DD.zeros(*y.shape), y
        for refinements in range(MOST_REFINEMENTS + 1):
            along = gradient if factor.basis is None else matmul(factor.basis.T, gradient)
            change = factor.step @ (factor.step.T @ along.hi)
            alpha += factor.lift(change)
            # As lengths of the error in the coefficients, which no one coefficient's error exceeds.
            slack = factor.error * inflation * row_norms((norms * change).T)
            if refinements:
                coef = self._combined(alpha)
                length = row_norms((coef.hi / reach).T) / self._unit
                floor = FLOOR * size * (row_norms(alpha.hi.T) + length * row_norms(orthonormal.hi).max())
                error = np.zeros(coef.shape) + reach * self._unit * (slack + floor)
                if (slack <= floor).all() or (error <= tolerance * abs(coef.hi)).all():
                    break
            gradient = y + objective.gradient_of_shifts(alpha)
        zero = (abs(coef.hi) <= error) & (error <= 1e-22 * reach * self._unit * length)
        coef[zero], error[zero] = 0.0, 0.0
        # Rounded deviations, or a rounded total weight, turn the coefficients a little.
        rounding = 8 * self.standardize + (self.block.weights is not None)
        return alpha, coef, error + rounding * ROUNDOFF * reach * self._unit * length * ~zero, refinements

    def _combined(self, alpha: DD) -> DD:
        scaled = alpha.T * self._unit * self._unit
        coef = DD.of(concatenate(list(self._map(lambda block: matmul(scaled, block.columns).T, True))))
        return coef if self._precisions is None else coef * self._precisions.T
