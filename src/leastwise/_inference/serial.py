"""The default errors of a model in one date, which allow for noise that is correlated from date to date.

The rows of a date are summed, with Σ w r / √Σ w as their residual, and `autoregression` models that series.
What varies within a date, as the level of one shop beside another, can last too. There each direction's
scores are summed by date, and its variance grows by the ratio of their long-run variance to their own.

A trend can also bend in ways that no such noise explains,
so beyond the fitted dates a new row's noise is at least what forecasts from earlier dates missed by.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np

from .._data.dataset import Rows
from .._data.groups import Time
from .._kernels.dense import square_root
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._solvers.frame import Task
from .autoregression import Noise, are_correlated, autocovariances, completed
from .covariance import Autoregressive
from .leverage import Projection
from .model import Estimates, Sandwich
from .new_rows import residuals

Result = TypeVar("Result", bound=Estimates)

LEAST_DATES = 20
MOST_STREAMED_ROWS = 2**21
_MOST_CELLS = 2**26  # Dates times terms.
_ORIGINS = 8


def with_serial_errors(fit: Result, task: Task) -> Result:
    """As it is, if there is nothing to test or the rows cannot be put in order."""
    source = task.source
    if not fit.dated or fit.why_no_errors or source.rows.x.devices:
        return fit
    time = Time.of(source.rows.x.only(fit.inputs), False)
    if not (time and (source.in_memory or fit.rows <= MOST_STREAMED_ROWS)):
        return fit
    series = _Series(fit, task, time)
    if (length := series.residuals.shape[1]) < LEAST_DATES:
        return fit
    # Of residuals that are only rounding there is nothing to learn.
    real, left = fit._residual_norm > 1e-13 * fit._plain_norm, autocovariances(series.residuals)
    # On a long series the terms absorb too little to hide a correlation, or to make one.
    is_long, is_panel = length > 100 * fit.rank**2, length < fit.rows
    if is_long and not is_panel and not (are_correlated(left, length) & real).any():
        return replace(fit, _independence="tested")
    if length * fit.rank * (1 + is_panel * len(real)) > _MOST_CELLS:
        return fit
    noises = Noise.of_each(left, series.directions, real, is_long)
    growths = {k: own for k in real.nonzero()[0].tolist() if is_panel and (own := series.growth(k))}
    if not (noises or growths):
        return replace(fit, _independence="tested")
    return replace(fit, _sandwich=series.sandwich(noises, growths))


class _Growth(NamedTuple):
    """Of the variance within dates."""

    ratios: Array  # For each direction.
    order: int
    freedom: float


@dataclass(frozen=True)
class _Series:
    """Residuals are in units of the fit's `row_noise`, and under a robust loss are as it limits them."""

    fit: Estimates
    task: Task
    time: Time

    def _limited(self, rows: Rows) -> tuple[Array, Array]:
        """The residuals, as (targets, rows), and the weights."""
        fit, loss, weights = self.fit, self.task.row_loss, self.task.weights(rows)
        left = residuals(fit, rows._replace(x=rows.x.only(fit.inputs)))[0].T
        if loss:
            scales = np.atleast_1d(fit.scale)
            left = np.array(
                [loss.linearised(r, weights, scale)[0] for r, scale in zip(left, scales, strict=True)]
            )
        return left / fit.row_noise[:, None], weights

    @cached_property
    def _sums(self) -> Array:
        """For each date, Σ w, and then Σ w r and Σ w r² of each target."""

        def of_rows(rows: Rows) -> Array:
            left, weights = self._limited(rows)
            return np.vstack([weights, weights * left, weights * left * left])

        return self.time.sums(self.task.source, of_rows, 8 * len(self.fit.responses) + 4)

    @cached_property
    def residuals(self) -> Array:
        return self._sums[1 : 1 + len(self.fit.responses)] / np.sqrt(self._sums[0])

    @cached_property
    def _means(self) -> Array:
        """(1 + targets, directions, dates): their means, and in a panel those plus each mean score."""
        task, projection, length = self.task, Projection.of(self.fit), self._sums.shape[1]
        count = 1 + len(self.fit.responses) * (length < self.fit.rows)

        # The directions are affine in the columns, so the means can come first, unless they lose digits.
        def of_rows(rows: Rows) -> Array:
            columns = task.design.columns(rows.x, projection.precise)
            values = projection.directions(columns) if projection.precise else rounded(columns)
            values = values * task.weights(rows)
            if count == 1:
                return values
            return np.vstack([values, *(values * left for left in self._limited(rows)[0])])

        sums = self.time.sums(task.source, of_rows, (1 + count) * task.width)
        sums = sums.reshape(count, -1, length) / self._sums[0]
        sums[1:] += sums[0] * (1 - self._sums[1:count, None] / self._sums[0])
        return sums if projection.precise else np.array(list(map(projection.directions, sums)))

    @cached_property
    def directions(self) -> Array:
        return self._means[0] * np.sqrt(self._sums[0])

    @cached_property
    def _within(self) -> Array:
        """What the dates' means leave of the directions' cross-products."""
        return np.eye(len(self.directions)) - np.einsum("it,jt->ij", self.directions, self.directions)

    def growth(self, target: int) -> _Growth | None:
        """None unless the scores within dates are clearly correlated from date to date."""
        (varying,) = (self._within.diagonal() > 1e-3).nonzero()
        scores = (self._means[1 + target] - self._means[0])[varying] * self._sums[0]
        length, left = scores.shape[1], autocovariances(scores)
        # A term for a level absorbs the mean of its scores, and one for its slope their trend.
        trend = np.linspace(-1, 1, length)
        absorbing = np.array([np.full(length, length**-0.5), trend / np.linalg.norm(trend)])
        if not len(varying) or not (usable := left[:, 0] > 1e-20).any():
            return None
        each = completed(left[usable], absorbing)
        pooled = (each / each[:, :1]).mean(axis=0, keepdims=True)
        if not (
            are_correlated(each, length, len(each)).any() or are_correlated(pooled, length * len(each)).any()
        ):
            return None
        noises, ratios = (
            [Noise.of(*pair, absorbing) for pair in zip(left[usable], each, strict=True)],
            np.ones(len(self._within)),
        )
        ratios[varying[usable]] = [one.covariance[0, 0] for one in noises] / (left[usable, 0] / length)
        lasting = [
            one
            for one, ratio in zip(noises, ratios[varying[usable]], strict=True)
            if ratio >= ratios.max() ** 0.5
        ] or noises
        return _Growth(
            ratios, round(median(one.order for one in lasting)), median(one.freedom for one in lasting)
        )

    def sandwich(self, noises: dict[int, Noise], growths: dict[int, _Growth]) -> Sandwich:
        fit, directions, targets = self.fit, self.directions, len(self.fit.responses)
        identity, within, length = np.eye(len(directions)), self._within, directions.shape[1]
        roots, scatter = identity * fit._noise[:, None, None], np.tile(fit.row_noise, (2, 1))
        freedom, order, spare = (
            np.full(targets, float(fit.residual_df)),
            1,
            fit.rows - length - np.trace(within),
        )
        for k in noises.keys() | growths.keys():
            series, squares = self.residuals[k], self._sums[1 + targets + k].sum()
            between, plain = np.einsum("t,t", series, series), squares / fit.residual_df
            covariance = noises[k].covariance if k in noises else (identity - within) * plain
            spreads = np.sqrt(growths[k].ratios) if k in growths else np.ones(len(within))
            covariance = covariance + within * np.outer(spreads, spreads) * (
                max(squares - between, 0) / spare if spare >= 1 else 0
            )
            # A robust fit's errors keep their ratio to those of the limited residuals.
            unit = fit._noise[k] / np.sqrt(plain) if fit.loss else fit.row_noise[k]
            roots[k], variance = square_root(covariance) * unit, (squares + np.trace(covariance)) / fit.rows
            # A date's residual stands for all its rows.
            ahead = (squares - between + _forecast_variance(series, directions) * length) / fit.rows
            scatter[:, k] *= np.sqrt([variance, max(variance, ahead)])
            parts: list[Noise | _Growth] = [own[k] for own in (noises, growths) if k in own]
            for part in parts:
                freedom[k], order = min(freedom[k], part.freedom), max(order, part.order)
        return Sandwich(Autoregressive(order), roots, freedom.round(), scatter)


def _forecast_variance(series: Array, directions: Array) -> float:
    """The mean squared miss over the next tenth of the dates, from origins in the later half.

    Refitting the residuals misses by as much as refitting y would.
    """
    length, count = len(series), len(directions)
    horizon, both = length // 10, np.vstack([directions, series])
    origins = [length // 2 + k * (length - length // 2 - horizon) // (_ORIGINS - 1) for k in range(_ORIGINS)]
    sums = np.cumsum(
        [np.einsum("it,jt->ij", *[both[:, a:b]] * 2) for a, b in pairwise([0, *origins])], axis=0
    )
    # What the earlier dates leave open, such as a spline's last piece, stays as all the dates have it.
    changes = np.linalg.solve(sums[:, :count, :count] + 1e-3 * np.eye(count), sums[:, :count, count:])[..., 0]
    ahead = np.array([both[:, origin : origin + horizon] for origin in origins])
    misses = ahead[:, count] - np.einsum("ok,okt->ot", changes, ahead[:, :count])
    return float(np.einsum("ot,ot", misses, misses)) / misses.size
