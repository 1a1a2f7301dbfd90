"""Leave-one-out without refitting: a held-out residual is the ordinary one over 1 − leverage."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._kernels.dense import product
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._problem.moments import Block, weights_of
from .folds import Fold, Plan
from .paths import Frame, Path
from .scores import TOLERANCE, Held, Tally, allowed, residuals_of

_HIGH_LEVERAGE = 0.9  # Above it, a row is judged on its own. There are few such rows.
_HEAVY = 0.5  # A row with more than this share of the weight is refitted.


@dataclass(frozen=True)
class Leverages:
    frame: Frame
    path: Path  # Of all the rows.
    chosen: Array  # Which of its models.
    errors: Array  # (chosen, targets): of their fitted values, as a norm over the rows.
    spread: Array  # Of each target, per row.

    def run(self, models: Array, plan: Plan, tally: Tally) -> None:
        rows = self.frame.rows
        units = tally.units(rows.scaling)

        def of_block(block: Block) -> Held:
            (residuals, leverages), weights = self._of(block), weights_of(block)
            (high,) = (leverages.max(axis=0) > _HIGH_LEVERAGE).nonzero()
            marked = [
                (row, np.c_[residuals[..., row], leverages[:, row], [weights[row]] * len(models)])
                for row in high
            ]
            residuals *= units / (1 - leverages[:, None])
            if len(high):
                residuals, weights = np.delete(residuals, high, axis=2), np.delete(weights, high)
            return replace(tally.held(residuals, weights, marked), rows=block.rows)

        holds = 3 * rows.scaling.terms + 3 * len(models) * (len(units) + 1)
        reduce = rows.reduce.among(plan.single_rows() if plan.all_but else None)
        held = reduce(of_block, self.frame.precise, holds)
        marked = {plan.row_of_single(int(number)): facts for number, facts in held.marked}
        tally.add_rows(Fold(plan.single_rows(*marked)), models, held, plan.rows)
        for row, facts in marked.items():
            self._judge(plan.single(row), facts, models, plan, tally)

    def _judge(self, fold: Fold, facts: Array, models: Array, plan: Plan, tally: Tally) -> None:
        """Near a leverage of 1, both the residual and its divisor are mostly rounding."""
        room, weight = 1 - facts[:, -2:-1], facts[0, -1:]
        residuals = facts[:, :-2] / room
        divisor_error = self.frame.error * self.path.leverage_errors[self.chosen, None]
        errors = self.errors / np.sqrt(weight * len(self.path.gains)) / room
        fine = (divisor_error < TOLERANCE * room) & (errors <= allowed(abs(residuals), self.spread))
        sound = fine.all(axis=1)
        if sound.any():
            scaled = residuals[sound, :, None] * tally.units(self.frame.rows.scaling)
            tally.add_rows(fold, models[sound], tally.held(scaled, weight), plan.rows)
        if not sound.all():
            tally.pending[fold] += models[~sound].tolist()

    @cached_property
    def _directions(self) -> Array:
        span = self.frame.rows.span
        return self.path.directions.T if span is None else product(span.hi, self.path.directions).T

    def _of(self, block: Block) -> tuple[Array, Array]:
        """The residuals as (models, targets, rows), and the leverages as (models, rows)."""
        rows, path, weights = self.frame.rows, self.path, weights_of(block)
        scaling, columns = rows.scaling, written_out(block.columns)
        if self.frame.precise:
            scores = product(path.directions.T, scaling.combine(rows.directions.T, columns).hi)
        else:
            scores = product(self._directions[:, scaling.intercept :], scaling.apply(columns))
            scores += self._directions[:, :1] if scaling.intercept else 0
        targets = scaling.apply(block.targets, are_targets=True)
        targets = residuals_of(block, scaling, rows.start)[0] if rows.start.hi.any() else targets

        gains, shrinkage = path.gains[:, self.chosen], path.shrinkage[:, self.chosen]
        shares = weights / rows.first.weight * (rows.weighted and shrinkage.any())
        heavy = shares > _HEAVY
        shares[heavy] = 0
        leverages = _gained(gains[..., None], shrinkage, scores * scores, shares)[:, 0]
        fitted = _gained(gains[..., None] * path.explained[:, self.chosen], shrinkage, scores, shares)
        if shares.any() and path.pull.any():
            fitted -= shares * _gained(
                gains[..., None] * path.pull[:, self.chosen], shrinkage, scores, shares
            )
        if rows.weighted:
            leverages *= weights
            leverages[:, heavy] = 1
        return np.subtract(targets, fitted, out=fitted), leverages


def _gained(gains: Array, shrinkage: Array, values: Array, shares: Array) -> Array:
    """Σ values · gains / (1 − share · shrinkage) over the directions, as (models, targets, rows).

    A fold's penalty counts only its own rows' weight, so it lacks the held-out row's share. As a geometric
    series in that share, the sum is a few matrix products.
    """
    most = shares.max()
    total = None
    for power in reversed(range(math.ceil(math.log(8 * ROUNDOFF, most)) if most else 1)):
        term = product((gains * shrinkage[..., None] ** power).reshape(len(gains), -1).T, values)
        total = term if total is None else np.add(term, total * shares, out=term)
    assert total is not None
    return total.reshape(*gains.shape[1:], -1)
