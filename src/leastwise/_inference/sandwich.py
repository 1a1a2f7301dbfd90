"""Standard errors from the rows' own residuals, by one more pass.

A row's score is its weight times its residual times its directions. The covariance in those directions is
a sum of products of scores, so it never meets the condition number of the terms.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._controls.errors import Clustered, Errors, NeweyWest
from .._errors import InputError, counted
from .._model.estimates import Estimates, Sandwich
from .._model.task import Task
from .._numerics.block import weights_of
from .._numerics.dense import eigen
from .._numerics.double_double import DD
from .._numerics.elementary import written_out
from .._numerics.gram import cross_products
from .._numerics.jit import Array
from .._sources.groups import GroupSums, present_labels
from .._sources.rows import Rows
from .projection import Projection, squared_lengths

Result = TypeVar("Result", bound=Estimates)

FULL_LEVERAGE = 1 - 1e-9


def with_errors(fit: Result, task: Task, errors: Errors) -> Result:
    if fit.biased.any():
        raise InputError(
            f"The penalty or constraint biases the coefficients, so {errors!r} errors would be invalid."
        )
    if fit.residual_df < 1:
        raise InputError(f"{errors!r} needs more rows than terms, and there are {counted(fit.rows, 'row')}.")
    projection, units = Projection.of(fit, residuals=True), fit.curve.scaling.target_scale
    scores, freedom = _Scores(task, projection), fit.residual_df
    if isinstance(errors, Clustered):
        sums = GroupSums.over(task.source, scores.by_group, scores.held)
        if (freedom := len(sums.labels) - 1) < 1:
            raise InputError("Clustered errors need at least two groups, and every row is in the same one.")
        correction = (1 + 1 / freedom) * (fit.rows - 1) / fit.residual_df
        products = _products(sums.sums.hi.reshape(len(units), -1, freedom + 1)) * correction
        errors = Clustered(errors.groups if isinstance(errors.groups, str) else None)  # A fit holds no rows.
    elif isinstance(errors, NeweyWest):
        lags = int(4 * (fit.rows / 100) ** (2 / 9)) if errors.lags is None else int(errors.lags)
        if lags >= fit.rows:
            raise InputError(f"{errors!r} needs more rows than lags, and there are {fit.rows:,}.")
        stretch = task.source.reduce(lambda rows: _Stretch.of(scores.of(rows), lags), held=scores.held)
        products, errors = stretch.products, NeweyWest(lags)
    else:
        products = task.source.reduce(scores.left_out, held=scores.held)
    roots = [vectors * np.sqrt(np.maximum(values, 0)) for values, vectors in map(eigen, products)]
    return replace(fit, _sandwich=Sandwich(errors, np.array(roots) / units[:, None, None], freedom))


@dataclass(frozen=True)
class _Scores:
    task: Task
    projection: Projection

    @property
    def held(self) -> int:
        return self.task.width * (1 + len(self.task.responses))

    def _factors(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The directions, the weights, and these times the residuals of the scaled targets."""
        block = self.task.block(rows, self.projection.precise)
        directions, weights = self.projection.directions(written_out(block.columns)), weights_of(block)
        units = self.projection.curve.scaling.target_scale[:, None]
        return directions, weights, self.projection.residuals(block) * units * weights

    def of(self, rows: Rows) -> Array:
        """(targets, directions, rows)"""
        directions, _, pulls = self._factors(rows)
        return directions * pulls[:, None]

    def left_out(self, rows: Rows) -> Array:
        directions, weights, pulls = self._factors(rows)
        if (leverages := squared_lengths(directions) * weights).max() > FULL_LEVERAGE:
            raise InputError(
                f"HC3 is undefined, since {rows.x.place(int(leverages.argmax()))} alone determines some "
                f"coefficient, and so says nothing of its own noise. Leave out that row or that term."
            )
        return np.array([_gram(directions, own[None]) for own in pulls / (1 - leverages)])

    def by_group(self, rows: Rows) -> GroupSums:
        codes, labels, counts = present_labels(rows)
        sums = [np.bincount(codes, own) for own in self.of(rows).reshape(-1, len(codes))]
        return GroupSums(labels, counts, DD.of(np.reshape(sums, (-1, len(labels)))))


@dataclass(frozen=True)
class _Stretch:
    """Rows that follow each other: their Newey-West sum, and the scores that neighbours can reach."""

    lags: int
    products: Array
    head: Array
    tail: Array

    @staticmethod
    def of(scores: Array, lags: int) -> _Stretch:
        ends = scores[..., :lags].copy(), scores[..., max(scores.shape[2] - lags, 0) :].copy()
        return _Stretch(lags, _bartlett(scores, lags), *ends)

    def __add__(self, later: _Stretch) -> _Stretch:
        lags, sides = self.lags, (self.tail, later.head)
        across = _bartlett(np.concatenate(sides, axis=2), lags) - sum(_bartlett(one, lags) for one in sides)
        head, tail = np.dstack([self.head, later.head]), np.dstack([self.tail, later.tail])
        products = self.products + later.products + across
        return _Stretch(lags, products, head[..., :lags], tail[..., max(tail.shape[2] - lags, 0) :])


def _bartlett(scores: Array, lags: int) -> Array:
    """Two rows k apart share lags + 1 − k of the windows of lags + 1 rows, which is Bartlett's weight."""
    totals = np.pad(scores, [(0, 0), (0, 0), (lags + 1, lags)]).cumsum(axis=2)
    return _products(totals[..., lags + 1 :] - totals[..., : -lags - 1]) / (lags + 1)


def _products(scores: Array) -> Array:
    return np.array([_gram(own, None) for own in scores])


def _gram(values: Array, factors: Array | None) -> Array:
    count, nothing = len(values), np.empty((0, values.shape[1]))
    return cross_products(values, nothing, factors, np.zeros(count), np.ones(count), False, None)[0]
