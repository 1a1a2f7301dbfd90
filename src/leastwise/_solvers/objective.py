"""Least squares with penalties and linear equalities, by the same factor and refinement as without.

A penalty is more rows. Equalities leave the coefficients `start + span · u`, and u is solved for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._controls.penalties import Ridge
from .._controls.values import matched
from .._design.design import Design
from .._errors import InputError
from .._numerics.block import Block
from .._numerics.double_double import DD, Numbers
from .._numerics.jit import Array
from .._numerics.maps import Sparse, apply_maps, transposed
from .._numerics.precise import matmul
from .._numerics.scaling import Scaling
from .._numerics.state import State
from .factor import Factorisation, factorise_span, noise_floor
from .problem import Problem

_MOST_GROWTH = 1000  # Past this, sums that cancel are taken again from the rows.


class PenaltyRows(NamedTuple):
    """Adds Σ weight · value² to Σ w r², where `maps` lead from the working coefficients to the values."""

    maps: list[Sparse]
    weight: DD  # One for all, or a column.
    error: float = 0  # Of the rows, as a share of each.

    def of(self, coef: Numbers) -> Array:
        """The values, times the roots of their weights."""
        return apply_maps(self.maps, coef).hi * np.sqrt(self.weight.hi)

    def state(self, basis: Numbers, coef: Numbers) -> State:
        """As if they were rows of data, for changes to `coef` along `basis`."""
        block = Block(self.of(basis).T, -self.of(coef).T, None)
        terms, count = basis.shape[1], basis.shape[1] + coef.shape[1]
        state = State.of(block, Scaling(False, terms, np.zeros(count), np.ones(count)))
        return replace(state, rows=0, weight=0, limits=None)

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        values = apply_maps(self.maps, coef)
        weighted = values * self.weight
        return -apply_maps(transposed(self.maps), weighted), (values.hi * weighted.hi).sum(axis=0)


def ridge_matrix(ridge: Ridge, design: Design) -> Sparse:
    if ridge.matrix is None:
        free = design.intercept and not ridge.shrink_intercept
        return Sparse.diagonal(np.arange(len(design.names)) >= free)
    matrix = matched("The ridge matrix", ridge.matrix, design.names)
    return Sparse.of(matrix) if matrix.ndim == 2 else Sparse.diagonal(matrix)


@dataclass(frozen=True, kw_only=True)
class Objective(Problem):
    """A problem whose passes count the penalties too, and whose states are taken at `start`."""

    rows: Problem  # Without the penalties.
    first: State  # Of `rows`.
    penalties: tuple[PenaltyRows, ...]
    start: DD
    span: DD | None  # None is the identity.

    @staticmethod
    def of(
        rows: Problem, first: State, penalties: tuple[PenaltyRows, ...], start: DD, span: DD | None
    ) -> Objective:
        return Objective(**vars(rows), rows=rows, first=first, penalties=penalties, start=start, span=span)

    @property
    def directions(self) -> DD:
        return DD.of(np.eye(self.scaling.terms)) if self.span is None else self.span

    def state(self, basis: DD | None = None, guess: Array | None = None) -> State:
        assert basis is not None
        state = self.rows.state(basis)
        return self._penalised(self._exactly_at_start(state, basis) if self.start.hi.any() else state, basis)

    def residuals(self, coef: DD) -> tuple[DD, Array]:
        return self.with_penalties(*self.rows.residuals(coef), coef + self.scaling.origin)

    def with_penalties(self, gradient: DD, squares: Array, coef: DD) -> tuple[DD, Array]:
        for penalty in self.penalties:
            pull, more = penalty.residuals(coef)
            gradient, squares = gradient + pull, squares + more
        return gradient, squares

    def gradient_of_shifts(self, vectors: DD) -> DD:
        return self.with_penalties(self.rows.gradient_of_shifts(vectors), np.zeros(1), vectors)[0]

    @cached_property
    def whole(self) -> State:
        """Of all the terms, penalties included, at coefficients of 0."""
        state = self.first.without_guess()
        for penalty in self.penalties:
            state += penalty.state(np.eye(self.scaling.terms), self.scaling.origin)
        if not (np.isfinite(state.gram).all() and np.isfinite(state.squares).all()):
            raise InputError(
                "The penalty is beyond the range of float64. Lower its strength, or change the units of x."
            )
        return state

    def factorise(self, rounding: Array | float) -> Factorisation:
        """`rounding` is the noise of the terms as they came."""
        state, growth = self._from_first()
        noise = rounding + noise_floor(self, self.whole)
        return factorise_span(self, self.whole, self.span, state, growth, noise)

    def _from_first(self) -> tuple[State | None, float]:
        """The state without a pass, unless that would cancel too much, and how far its errors grew."""
        state, growth = self.first.about(self.start.hi), 1.0
        before = self.first.uncancelled(self.start.hi)
        if self.span is not None:
            state, norms = state.combined(self.span.hi)
            squares = state.gram.diagonal()
            if (norms**2 > _MOST_GROWTH * squares).any():
                return None, 1.0
            growth = float((norms**2 / np.where(squares, squares, 1)).max(initial=1))
        if (before > _MOST_GROWTH * state.squares).any():
            state = self._exactly_at_start(state, self.span)
        else:
            growth = max(growth, float((before / np.where(before, state.squares, 1)).max()))
        return self._penalised(state, self.directions), growth

    def _exactly_at_start(self, state: State, basis: DD | None) -> State:
        gradient, squares = self.rows.residuals(self.start)
        return replace(
            state, cross=(gradient if basis is None else matmul(basis.T, gradient)).hi, squares=squares
        )

    def _penalised(self, state: State, basis: Numbers) -> State:
        for penalty in self.penalties:
            state += penalty.state(basis, self.start + self.scaling.origin)
        return state

    def leverage(self, factor: Factorisation) -> float:
        """The penalties' share of the trace of the hat matrix."""
        return sum(float((rows.of(factor.orthonormal) ** 2).sum()) for rows in self.penalties)
