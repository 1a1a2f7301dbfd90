"""The elastic net of `lasso.py` where it selects many more terms than there are rows, in its dual form.

Given the residuals r, each coefficient is bⱼ(r) = soft(zⱼᵀr, t·vⱼ) / (ρ·vⱼ²), within its bounds. So r is the
root of F(r) = r − y + Z·b(r), which is piecewise linear and the gradient of a convex function. Newton's
method solves

    (I + K / ρ)·Δ = −F,   where   K = Σ zⱼzⱼᵀ / vⱼ²   over the free terms,

and ends once a step leaves every term on its piece (Li, Sun and Toh, 2018). K is rows × rows, and follows the
terms as they come and go.
"""

from __future__ import annotations

import numpy as np

from .._kernels.dense import product
from .._kernels.float64 import Array
from .._kernels.threads import check_not_stopped
from .centred import RowTerms
from .descent import Pieces

_MOST_ROWS, _MOST_CELLS = 2000, 2**25
_MOST_STEPS = 50


class DualNet:
    """For one target of one fold."""

    @staticmethod
    def serves(terms: RowTerms, pieces: Pieces) -> bool:
        """A term with no penalty has no bⱼ(r)."""
        return (
            terms.rows <= _MOST_ROWS
            and terms.rows * len(terms.lengths) <= _MOST_CELLS
            and bool(pieces.weights.all())
        )

    def __init__(self, terms: RowTerms, pieces: Pieces) -> None:
        root = terms.root()[terms.weights > 0]
        self._columns, self._target, self._pieces = np.ascontiguousarray(root.T[:-1]), root[:, -1], pieces
        self._free, self._kernel = np.zeros(len(self._columns), bool), np.zeros((len(root), len(root)))

    def solve(self, level: float, ridge: float, coef: Array) -> tuple[Array, bool]:
        """From a start. It also says whether it ended."""
        from scipy.linalg import cho_factor, cho_solve

        columns, (weights, lower, upper) = self._columns, self._pieces

        def at(overlaps: Array) -> Array:
            soft = overlaps - overlaps.clip(-level * weights, level * weights)
            return (soft / (ridge * weights**2)).clip(lower, upper)

        def pieces_of(coef: Array) -> Array:
            return np.sign(coef) + 2 * (coef == upper) - 2 * (coef == lower)

        residuals = self._target - np.einsum("j,ji->i", coef, columns)
        overlaps = np.vecdot(columns, residuals)
        # The first step keeps the start's pieces, which are a far better guess than its residuals give.
        signs, free = np.sign(coef), self._pieces.is_free(coef)
        coef = np.where(free, (overlaps - level * weights * signs) / (ridge * weights**2), coef)
        pieces = np.where(free, signs, pieces_of(coef))
        for count in range(_MOST_STEPS):
            check_not_stopped()
            excess = residuals - self._target + np.einsum("j,ji->i", coef, columns)
            step = -cho_solve(
                cho_factor(self._system(free, ridge), check_finite=False), excess, check_finite=False
            )
            moves, share = np.vecdot(columns, step), 1.0
            if np.array_equal(pieces_of(moved := at(overlaps + moves)), pieces):
                return moved, True
            # The slope along the step rises, so halving finds a point before it turns.
            base, curvature = np.vecdot(residuals - self._target, step), np.vecdot(step, step)
            while (
                count
                and share > 1e-9
                and base + share * curvature + np.vecdot(moved, moves) > -np.vecdot(excess, step) / 4
            ):
                moved = at(overlaps + (share := share / 2) * moves)
            residuals, overlaps, coef = residuals + share * step, overlaps + share * moves, moved
            free, pieces = self._pieces.is_free(coef), pieces_of(coef)
        return coef, False

    def df(self, ridge: float, coef: Array) -> float:
        """The trace of the hat matrix."""
        system = self._system(self._pieces.is_free(coef), ridge)
        return float(len(system) - np.linalg.inv(system).trace())

    def _system(self, free: Array, ridge: float) -> Array:
        (changed,) = (free != self._free).nonzero()
        columns = self._columns[changed] / self._pieces.weights[changed, None]
        self._kernel += product(columns.T * np.where(free[changed], 1, -1), columns)
        self._free = free
        return np.eye(len(self._kernel)) + self._kernel / ridge
