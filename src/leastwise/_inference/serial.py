"""The default errors of a model in one date, which allow for noise that is correlated from date to date.

The rows of a date are summed, with Σ w r / √Σ w as their residual, and `autoregression` models that series.
What varies within a date is taken as independent. A trend can also bend in ways that no such noise explains,
so beyond the fitted dates a new row's noise is at least what forecasts from earlier dates missed by.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from .._controls.errors import Autoregressive
from .._model.estimates import Estimates, Sandwich
from .._model.residuals import residuals
from .._model.task import Task
from .._numerics.dense import square_root
from .._numerics.elementary import written_out
from .._numerics.jit import Array
from .._sources.rows import Rows
from .._sources.times import Time
from .autoregression import Noise, are_correlated, autocovariances
from .projection import Projection

Result = TypeVar("Result", bound=Estimates)

LEAST_DATES = 20
MOST_STREAMED_ROWS = 2**21
_MOST_CELLS = 2**26  # Dates times terms.
_ORIGINS = 8


def with_serial_errors(fit: Result, task: Task) -> Result:
    """As it is, if there is nothing to test or the rows cannot be put in order."""
    source = task.source
    time = (
        None
        if not fit.dated or fit.why_no_errors or source.rows.x.devices
        else Time.of(source.rows.x.only(fit.inputs), False)
    )
    if not (time and (source.in_memory or fit.rows <= MOST_STREAMED_ROWS)):
        return fit
    series = _Series(fit, task, time)
    if (length := series.residuals.shape[1]) < LEAST_DATES:
        return fit
    # Of residuals that are only rounding there is nothing to learn.
    real, left = fit._residual_norm > 1e-13 * fit._plain_norm, autocovariances(series.residuals)
    # On a long series the terms absorb too little to hide a correlation, or to make one.
    if (is_long := length > 100 * fit.rank**2) and not (are_correlated(left, length) & real).any():
        return replace(fit, _independence="tested")
    if length * fit.rank > _MOST_CELLS:
        return fit
    absorbed = autocovariances(series.directions, 0 if is_long else left.shape[1] - 1).sum(axis=0)
    completed = left if is_long else left + left[:, :1] / (length - absorbed[0]) * absorbed
    if (
        length - absorbed[0] < LEAST_DATES / 2
        or not (correlated := are_correlated(completed, length) & real).any()
    ):
        return replace(fit, _independence="tested")
    noises = {k: Noise.of(left[k], completed[k], series.directions) for k in correlated.nonzero()[0].tolist()}
    return replace(fit, _sandwich=series.sandwich(noises))


@dataclass(frozen=True)
class _Series:
    """Residuals are in units of the fit's `row_noise`, and under a robust loss are as it limits them."""

    fit: Estimates
    task: Task
    time: Time

    @cached_property
    def _sums(self) -> Array:
        """For each date, Σ w, and then Σ w r and Σ w r² of each target."""
        fit, task, loss = self.fit, self.task, self.task.row_loss
        units = fit.row_noise[:, None]

        def of_rows(rows: Rows) -> Array:
            left, weights = residuals(fit, rows._replace(x=rows.x.only(fit.inputs)))[0].T, task.weights(rows)
            if loss:
                left = np.array(
                    [
                        loss.linearised(r, weights, scale)[0]
                        for r, scale in zip(left, np.atleast_1d(fit.scale), strict=True)
                    ]
                )
            left = left / units
            return np.vstack([weights, weights * left, weights * left * left])

        return self.time.sums(task.source, of_rows, 8 * len(units) + 4)

    @cached_property
    def residuals(self) -> Array:
        return self._sums[1 : 1 + len(self.fit.responses)] / np.sqrt(self._sums[0])

    @cached_property
    def directions(self) -> Array:
        task, projection = self.task, Projection.of(self.fit)

        def of_rows(rows: Rows) -> Array:
            columns = written_out(task.design.columns(rows.x, projection.precise))
            return projection.directions(columns) * task.weights(rows)

        return self.time.sums(task.source, of_rows, 2 * task.width) / np.sqrt(self._sums[0])

    def sandwich(self, noises: dict[int, Noise]) -> Sandwich:
        fit, directions, targets = self.fit, self.directions, len(self.fit.responses)
        identity, length = np.eye(len(directions)), directions.shape[1]
        within = identity - np.einsum("it,jt->ij", directions, directions)
        roots, scatter = identity * fit._noise[:, None, None], np.tile(fit.row_noise, (2, 1))
        for k, noise in noises.items():
            series, squares = self.residuals[k], self._sums[1 + targets + k].sum()
            spare = fit.rows - length - np.trace(within)
            covariance = noise.covariance + within * (
                max(squares - np.einsum("t,t", series, series), 0) / spare if spare >= 1 else 0
            )
            # A robust fit's errors keep their ratio to those of the limited residuals.
            unit = fit._noise[k] / np.sqrt(squares / fit.residual_df) if fit.loss else fit.row_noise[k]
            roots[k], variance = square_root(covariance) * unit, (squares + np.trace(covariance)) / fit.rows
            # A date's residual stands for all its rows.
            surplus = (_forecast_variance(series, directions) - np.mean(series**2)) * length / fit.rows
            scatter[:, k] *= np.sqrt([variance, max(variance, squares / fit.rows + surplus)])
        order, freedom = (
            max(one.order for one in noises.values()),
            min(one.freedom for one in noises.values()),
        )
        return Sandwich(Autoregressive(order), roots, int(min(round(freedom), fit.residual_df)), scatter)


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
