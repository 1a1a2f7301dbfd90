"""Leave-one-out without refitting, as in Allen's (1974) PRESS.

For a fixed penalty, the held-out residual of row i is rᵢ / (1 − hᵢ), where r are the residuals of all the
rows and h their leverages. Along a path, with zᵢⱼ the row's coordinate in direction j and gⱼ the gains,

    hᵢ = wᵢ·Σⱼ gⱼ·zᵢⱼ²,   fitted value = Σⱼ gⱼ·(dⱼᵀc)·zᵢⱼ,

so one more pass scores every model. A strength multiplies the Σ w of the rows that are trained on, so each
fold's penalty is a little weaker than that of all the rows. With equal weights they are all alike, and the
path is simply found for Σ w − 1. With unequal ones, `_gained` takes each row's share off.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._kernels.dense import product
from .._kernels.double_double import rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.moments import Block, weights_of, written_out
from .folds import Fold, Splits
from .paths import Coordinates, Path
from .scores import TOLERANCE, HeldOutSums, Scores, allowed

_HIGH_LEVERAGE = 0.9  # Above it, a row is judged on its own. There are few such rows.
_HEAVY = 0.5  # A row with more than this share of the weight is refitted.


@dataclass(frozen=True)
class LeaveOneOutScorer:
    """The `chosen` models of a path on all the rows."""

    coords: Coordinates
    path: Path  # Of all the rows.
    chosen: Array  # Which of its models.
    errors: Array  # (chosen, targets): of their fitted values, as a norm over the rows.
    spread: Array  # Of each target, per row.

    def run(self, models: Array, splits: Splits, scores: Scores) -> None:
        """Enter their scores, by one pass. `models` are their numbers."""
        matrix = self.coords.matrix
        units = scores.units(matrix.scaling)

        def of_block(block: Block) -> HeldOutSums:
            (residuals, leverages), weights = self._of(block), weights_of(block)
            (high,) = (leverages.max(axis=0) > _HIGH_LEVERAGE).nonzero()
            marked = [
                (row, np.c_[residuals[..., row], leverages[:, row], [weights[row]] * len(models)])
                for row in high.tolist()
            ]
            residuals *= units / (1 - leverages[:, None])
            if len(high):
                residuals, weights = np.delete(residuals, high, axis=2), np.delete(weights, high)
            return replace(scores.held(residuals, weights, marked), rows=block.rows)

        holds = 3 * matrix.scaling.terms + 3 * len(models) * (len(units) + 1)
        reduce = matrix.reduce.among(splits.single_rows() if splits.loo_except else None)
        held = reduce(of_block, self.coords.precise, holds)
        marked = {splits.row_of_single(int(number)): facts for number, facts in held.marked}
        scores.add_rows(Fold(splits.single_rows(*marked)), models, held, splits.rows)
        for row, facts in marked.items():
            self._judge(splits.single(row), facts, models, splits, scores)

    def _judge(self, fold: Fold, facts: Array, models: Array, splits: Splits, scores: Scores) -> None:
        """Accept or refit one row of high leverage, where both r and 1 − h may be mostly rounding.

        `facts` has a row for each model: its residual for each target, the leverage and the weight.
        """
        divisors, weight = 1 - facts[:, -2:-1], facts[0, -1:]
        residuals = facts[:, :-2] / divisors
        divisor_error = self.coords.error * self.path.leverage_errors[self.chosen, None]
        errors = self.errors / np.sqrt(weight * len(self.path.gains)) / divisors
        fine = (divisor_error < TOLERANCE * divisors) & (errors <= allowed(abs(residuals), self.spread))
        accepted = fine.all(axis=1)
        if accepted.any():
            scaled = residuals[accepted, :, None] * scores.units(self.coords.matrix.scaling)
            scores.add_rows(fold, models[accepted], scores.held(scaled, weight), splits.rows)
        if not accepted.all():
            scores.pending[fold] += models[~accepted].tolist()

    @cached_property
    def _directions(self) -> Array:
        span = self.coords.matrix.span
        return self.path.directions.T if span is None else product(span.hi, self.path.directions).T

    def _of(self, block: Block) -> tuple[Array, Array]:
        """The residuals as (models, targets, rows), and the leverages as (models, rows)."""
        matrix, path, weights = self.coords.matrix, self.path, weights_of(block)
        scaling, columns = matrix.scaling, written_out(block.columns)
        if self.coords.precise:
            coordinates = product(path.directions.T, rounded(scaling.matvec(matrix.directions, columns)))
        else:
            coordinates = product(self._directions[:, scaling.intercept :], scaling.apply(columns))
            coordinates += self._directions[:, :1] if scaling.intercept else 0
        targets = scaling.apply(block.targets, are_targets=True)
        targets = scaling.residuals(matrix.start, block)[0] if matrix.start.hi.any() else targets

        gains, shrinkage = path.gains[:, self.chosen], path.shrinkage[:, self.chosen]
        # Only a penalty on unequal weights changes with the row that is left out.
        changes = matrix.weighted and shrinkage.any()
        shares = weights / matrix.first.weight if changes else 0 * weights
        heavy = shares > _HEAVY
        shares[heavy] = 0
        leverages = _gained(gains[..., None], shrinkage, coordinates * coordinates, shares)[:, 0]
        fitted = _gained(gains[..., None] * path.effects[:, self.chosen], shrinkage, coordinates, shares)
        if shares.any() and path.penalty_gradient.any():
            fitted -= shares * _gained(
                gains[..., None] * path.penalty_gradient[:, self.chosen], shrinkage, coordinates, shares
            )
        if matrix.weighted:
            leverages *= weights
            leverages[:, heavy] = 1  # `_judge` refits such a row.
        return np.subtract(targets, fitted, out=fitted), leverages


def _gained(gains: Array, shrinkage: Array, values: Array, shares: Array) -> Array:
    """Σⱼ valuesⱼ·gainsⱼ / (1 − share·shrinkageⱼ) over the directions, as (models, targets, rows).

    The divisor turns the gains of all the rows into those of a penalty that lacks the held-out row's share of
    Σ w. As a geometric series in that share, the sum is a few matrix products.
    """
    most = shares.max()
    total = None
    for power in reversed(range(math.ceil(math.log(8 * ROUNDOFF, most)) if most else 1)):
        term = product((gains * shrinkage[..., None] ** power).reshape(len(gains), -1).T, values)
        total = term if total is None else np.add(term, total * shares, out=term)
    assert total is not None
    return total.reshape(*gains.shape[1:], -1)
