"""The default errors of a model in one date, which allow for noise that is correlated from date to date.

The rows of a date are summed, with Σ w r / √Σ w as their residual, and `autoregression` models that series.
What varies within a date, as the level of one shop beside another, can last too. There each direction's
scores are summed by date, and its variance grows by the ratio of their long-run variance to their own.

A trend can also bend in ways that no such noise explains, so beyond the fitted dates a new row's noise is at
least what forecasts from earlier dates missed by.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._data.dataset import Rows
from .._data.groups import Time
from .._kernels.dense import square_root
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.frame import ModelFrame
from .autoregression import SerialNoise, are_correlated, autocovariances, completed
from .covariance import Autoregressive, Sandwich
from .leverage import Projection
from .model import FittedModel
from .new_rows import residuals
from .sandwich import smoothing_bias, with_bias

LEAST_DATES = 20
MOST_STREAMED_ROWS = 2**21
_MOST_CELLS = 2**26  # Dates times terms.
_ORIGINS = 8


def with_serial_errors(fit: FittedModel, frame: ModelFrame) -> FittedModel:
    """As it is, if there is nothing to test or the rows cannot be put in order."""
    dataset = frame.dataset
    if fit.why_no_intervals or dataset.rows.x.devices:
        return fit
    time = Time.of(dataset.rows.x.only(fit.inputs), False)
    if not (time and (dataset.in_memory or dataset.count <= MOST_STREAMED_ROWS)):
        return fit
    series = _Series(fit, frame, time)
    if (length := series.residuals.shape[1]) < LEAST_DATES:
        return fit
    # Of residuals that are only rounding there is nothing to learn.
    real, left = fit.residual_norm > 1e-13 * fit.target_norm, autocovariances(series.residuals)
    # On a long series the terms absorb too little to hide a correlation, or to make one.
    rank = fit.rank - fit.absorbed_rank
    is_long, is_panel = length > 100 * rank**2, length < fit.rows
    if is_long and not is_panel and not (are_correlated(left, length) & real).any():
        return fit.with_covariance(independence="tested")
    if length * rank * (1 + is_panel * len(real)) > _MOST_CELLS:
        return fit
    # An effect for each date leaves only rounding between the dates.
    between = real & (abs(series.residuals).max(axis=1) > 1e-6)
    noises = SerialNoise.of_each(left, series.directions, between, is_long)
    growths = {k: growth for k in real.nonzero()[0].tolist() if is_panel and (growth := series.growth(k))}
    if not (noises or growths):
        return fit.with_covariance(independence="tested")
    return fit.written_out.with_covariance(sandwich=series.sandwich(noises, growths))


class _Growth(NamedTuple):
    """Of the variance within dates."""

    ratios: Array  # For each direction.
    order: int
    freedom: float


@dataclass(frozen=True)
class _Series:
    """Residuals are in units of the fit's `row_noise`, and under a robust loss are as it limits them."""

    fit: FittedModel
    frame: ModelFrame
    time: Time

    def _limited(self, rows: Rows) -> tuple[Array, Array]:
        """The residuals, as (targets, rows), and the weights."""
        fit, weights = self.fit, self.frame.weights(rows)
        left = residuals(fit, rows._replace(x=rows.x.only(fit.inputs)))[0].T
        if fit.loss:
            loss, scales = fit.response.row_loss(fit.loss), fit.scale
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

        return self.time.sums(self.frame.dataset, of_rows, 8 * len(self.fit.targets) + 4)

    @cached_property
    def residuals(self) -> Array:
        return self._sums[1 : 1 + len(self.fit.targets)] / np.sqrt(self._sums[0])

    @cached_property
    def _means(self) -> Array:
        """(1 + targets, directions, dates): their means, and in a panel those plus each mean score."""
        frame, projection, length = self.frame, Projection.of(self.fit.written_out), self._sums.shape[1]
        count = 1 + len(self.fit.targets) * (length < self.fit.rows)

        # The directions are affine in the columns, so the means can come first, unless they lose digits.
        def of_rows(rows: Rows) -> Array:
            columns = frame.columns(rows, projection.precise)
            values = projection.directions(columns) if projection.precise else rounded(columns)
            values = values * frame.weights(rows)
            if count == 1:
                return values
            return np.vstack([values, *(values * left for left in self._limited(rows)[0])])

        sums = self.time.sums(frame.dataset, of_rows, (1 + count) * frame.width)
        sums = sums.reshape(count, -1, length) / self._sums[0]
        sums[1:] += sums[0] * (1 - self._sums[1:count, None] / self._sums[0])
        return sums if projection.precise else np.array(list(map(projection.directions, sums)))

    @cached_property
    def directions(self) -> Array:
        return self._means[0] * np.sqrt(self._sums[0])

    @cached_property
    def _within(self) -> Array:
        """What the dates' means leave of the directions' cross-products."""
        return self._unseen - self._bias

    @cached_property
    def _unseen(self) -> Array:
        return np.eye(len(self.directions)) - np.einsum("it,jt->ij", self.directions, self.directions)

    @cached_property
    def _bias(self) -> Array:
        """The part of that which a penalty accounts for. With one row a date, it is all of it."""
        if not self.fit.is_shrunk or self.directions.shape[1] == self.fit.rows:
            return self._unseen * self.fit.is_shrunk
        return smoothing_bias(self.fit.written_out, self.frame)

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
            [SerialNoise.of(*pair, absorbing) for pair in zip(left[usable], each, strict=True)],
            np.ones(len(self._within)),
        )
        ratios[varying[usable]] = [one.covariance[0, 0] for one in noises] / (left[usable, 0] / length)
        lasting = [
            one
            for one, ratio in zip(noises, ratios[varying[usable]], strict=True)
            if ratio >= ratios.max() ** 0.5
        ] or noises
        return _Growth(
            ratios,
            round(np.median([one.order for one in lasting])),
            float(np.median([one.freedom for one in lasting])),
        )

    def sandwich(self, noises: dict[int, SerialNoise], growths: dict[int, _Growth]) -> Sandwich:
        fit, directions, targets = self.fit, self.directions, len(self.fit.targets)
        identity, within, length = np.eye(len(directions)), self._within, directions.shape[1]
        roots, scatter = identity * fit.noise[:, None, None], np.tile(fit.row_noise, (2, 1))
        freedom, order, spare = (
            fit.noise_df.copy(),
            1,
            fit.rows - length - np.trace(within) - max(fit.absorbed_rank - 1, 0),
        )
        for k in noises.keys() | growths.keys():
            series, squares = self.residuals[k], self._sums[1 + targets + k].sum()
            between, plain = np.einsum("t,t", series, series), squares / fit.noise_df[k]
            covariance = (
                with_bias(noises[k].covariance, self._bias) if k in noises else (identity - within) * plain
            )
            spreads = np.sqrt(growths[k].ratios) if k in growths else np.ones(len(within))
            covariance = covariance + within * np.outer(spreads, spreads) * (
                max(squares - between, 0) / spare if spare >= 1 else 0
            )
            # A robust fit's errors keep their ratio to those of the limited residuals.
            unit = fit.noise[k] / np.sqrt(plain) if fit.loss else fit.row_noise[k]
            roots[k], variance = square_root(covariance) * unit, (squares + np.trace(covariance)) / fit.rows
            # A date's residual stands for all its rows.
            ahead = (squares - between + _forecast_variance(series, directions) * length) / fit.rows
            scatter[:, k] *= np.sqrt([variance, max(variance, ahead)])
            parts: list[SerialNoise | _Growth] = [found[k] for found in (noises, growths) if k in found]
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
