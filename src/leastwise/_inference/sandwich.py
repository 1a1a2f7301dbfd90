"""Standard errors from the rows' own residuals, by one more pass.

A row's score is its weight times its residual times its directions. The covariance in those directions is
a sum of products of scores, so it never meets the condition number of the terms.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._data.dataset import Rows
from .._data.gpu import on_cpu
from .._data.groups import GroupSums, Time, present_labels
from .._errors import InputError, counted
from .._kernels.dense import eigen, square_root
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.gram import cross_products
from .._problem.checks import name_of
from .._problem.moments import weights_of
from .._solvers.frame import Task
from .covariance import Autoregressive, Clustered, Errors, Independent, NeweyWest
from .leverage import Projection, squared_lengths
from .model import Estimates, Sandwich
from .new_rows import robust_weights
from .serial import with_serial_errors

Result = TypeVar("Result", bound=Estimates)

FULL_LEVERAGE = 1 - 1e-9


def with_errors(fit: Result, task: Task, errors: Errors | None) -> Result:
    if errors is None or isinstance(errors, Autoregressive | Independent):
        fit = (
            replace(fit, _independence="given") if errors == Independent() else with_serial_errors(fit, task)
        )
        return (
            _without_rejected(fit, task) if fit.loss and fit.loss.resistant and not fit.why_no_errors else fit
        )
    on_cpu(task.source.rows.x)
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
        errors = Clustered(name_of(errors.groups))  # A fit holds no rows.
    elif isinstance(errors, NeweyWest):
        products, errors, freedom = _newey_west(fit, scores, errors)
    else:
        products = task.source.reduce(scores.left_out, held=scores.held)
    roots = list(map(square_root, products))
    return replace(
        fit,
        _sandwich=Sandwich(
            errors, np.array(roots) / units[:, None, None], np.full(len(units), float(freedom))
        ),
    )


def _without_rejected(fit: Result, task: Task) -> Result:
    """A rejected row, however far out in x, must not make the fit look surer.

    The cross-products of the terms count each row by its robust weight, over the mean of those.
    """
    projection = Projection.of(fit)

    def of_rows(rows: Rows) -> Array:
        """For each target, the cross-products of the directions and of 1."""
        rows = rows._replace(x=rows.x.only(fit.inputs))
        directions = projection.directions(task.design.columns(rows.x, projection.precise))
        weights = task.weights(rows)
        both = np.vstack([directions, 1 / np.sqrt(np.ones_like(weights) if task.repeats else weights)])
        return np.array([_gram(both, np.sqrt(own * weights)[None]) for own in robust_weights(fit, rows).T])

    def growth(products: Array) -> Array:
        values, vectors = eigen(
            products[:-1, :-1] * (fit._weight if task.repeats else fit.rows) / products[-1, -1]
        )
        return (vectors / np.sqrt(np.maximum(values, 1e-9))) @ vectors.T

    grams = task.source.reduce(of_rows, held=2 * task.width + 8 * len(fit.responses))
    plain = np.eye(grams.shape[1] - 1) * fit._noise[:, None, None]
    sandwich = fit._sandwich or Sandwich(fit.errors, plain, np.full(len(grams), float(fit.residual_df)))
    return replace(
        fit, _sandwich=sandwich._replace(roots=np.array(list(map(growth, grams))) @ sandwich.roots)
    )


def _newey_west(fit: Estimates, scores: _Scores, errors: NeweyWest) -> tuple[Array, NeweyWest, int]:
    """The sum of products, the errors with their lags, and the degrees of freedom."""
    source, summed = scores.task.source, None
    time = Time.of(source.rows.x.only(fit.inputs), errors.by is not None)
    if time and not time.rises(source):
        summed = time.sums(source, lambda rows: scores.of(rows).reshape(-1, rows.x.rows), scores.held)
    count = fit.rows if summed is None else summed.shape[1]
    lags = int(4 * (count / 100) ** (2 / 9)) if errors.lags is None else int(errors.lags)
    if lags >= count:
        unit = "rows" if count == fit.rows else "times"
        raise InputError(f"{errors!r} needs more {unit} than lags, and there are {count:,}.")
    if summed is None:
        products = source.reduce(lambda rows: _Stretch.of(scores.of(rows), lags), held=scores.held).products
    else:
        products = _bartlett(summed.reshape(len(fit.responses), -1, count), lags)
    freedom = fit.residual_df if count == fit.rows else min(fit.residual_df, count - 1)
    return products, NeweyWest(lags, name_of(errors.by)), freedom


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
