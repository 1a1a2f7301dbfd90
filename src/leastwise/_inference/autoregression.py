"""An autoregressive model of the noise in a series, fitted to the residuals of a regression.

The noise is eₜ = φ₁ eₜ₋₁ + … + φₚ eₜ₋ₚ + an innovation of variance σ². For orthonormal terms D, the
coefficients have the covariance DᵀΣD = σ² UᵀU, where U is D put through that recursion.

A regression absorbs some of the noise, and a trend absorbs most of the slow noise, so residuals look less
correlated than the noise is. Their autocovariances are therefore completed by those of σU, and the
Yule-Walker equations are solved again until they settle. That is restricted maximum likelihood in Whittle's
approximation. The order is chosen by BIC (Brockwell and Davis, 1991).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._kernels.float64 import Array
from .._kernels.jit import OUT, VECTOR, kernel

_MOST_ORDER = 14  # It reaches past a year of months, and over two weeks of days.
_MOST_ROUNDS = 12
_LEAST_FREEDOM = 4
_LEAST_LEFT = 10  # Degrees of freedom that the terms must leave a series.


def autocovariances(series: Array, lags: int | None = None) -> Array:
    """(series, lags + 1), as sums of products. By default there are as many lags as their length supports."""
    length = series.shape[1]
    lags = min(_MOST_ORDER, length // 10) if lags is None else lags
    return np.array(
        [np.einsum("kt,kt->k", series[:, k:], series[:, : length - k]) for k in range(lags + 1)]
    ).T


def are_correlated(covariances: Array, length: int, tries: int = 1) -> Array:
    """For each series, whether some order beats independence by BIC, as it is for small correlations.

    The bar is higher if one of so many `tries` would do.
    """
    gains = length * (covariances[:, 1:] / covariances[:, :1]) ** 2 - math.log(length)
    return gains.cumsum(axis=1).max(axis=1) > 2 * math.log(tries)


def completed(left: Array, directions: Array) -> Array:
    """The residuals' `autocovariances`, with what these directions would absorb of independent noise."""
    absorbed = autocovariances(directions, left.shape[1] - 1).sum(axis=0)
    return left + left[:, :1] / (directions.shape[1] - absorbed[0]) * absorbed


class SerialNoise(NamedTuple):
    order: int
    covariance: Array  # Of the coefficients of the directions.
    freedom: float  # Satterthwaite's, for the variance of a long mean.

    @staticmethod
    def of_each(left: Array, directions: Array, wanted: Array, is_long: bool) -> dict[int, SerialNoise]:
        """For the `wanted` series that are correlated. Of a long one, too little is absorbed to matter."""
        length = directions.shape[1]
        if length - np.einsum("kt,kt", directions, directions) < _LEAST_LEFT:
            return {}
        whole = left if is_long else completed(left, directions)
        (correlated,) = (are_correlated(whole, length) & wanted).nonzero()
        return {k: SerialNoise.of(left[k], whole[k], directions) for k in correlated.tolist()}

    @staticmethod
    def of(left: Array, whole: Array, directions: Array) -> SerialNoise:
        """From the residuals' `autocovariances`, and those as completed for independent noise."""
        length, models = directions.shape[1], _Autoregression.each_order(whole / directions.shape[1])
        criteria = [length * math.log(one.innovation) + len(one.coef) * math.log(length) for one in models]
        model = models[order := int(np.argmin(criteria[1:])) + 1]
        for _ in range(_MOST_ROUNDS):
            filtered, before = model.filtered(directions), model
            gamma = (left[: order + 1] + autocovariances(filtered, order).sum(axis=0)) / (
                length - np.arange(order + 1)
            )
            model = (models := _Autoregression.each_order(gamma))[order]
            if abs(model.gap - before.gap) < 0.02 * before.gap:
                break
        # The variance of Σφ is σ² 1ᵀΓ⁻¹1 / length, and the lower orders factorise Γ.
        variance = model.innovation * sum(one.gap**2 / one.innovation for one in models[:order]) / length
        freedom = 1 / (1 / length + 2 * variance / model.gap**2)
        return SerialNoise(order, np.einsum("it,jt->ij", filtered, filtered), max(freedom, _LEAST_FREEDOM))


class _Autoregression(NamedTuple):
    coef: Array
    innovation: float  # Its variance.

    @staticmethod
    def each_order(covariances: Array) -> list[_Autoregression]:
        """From 0 up, by the Durbin-Levinson recursion."""
        gamma, coef = covariances.tolist(), list[float]()
        found = [_Autoregression(np.empty(0), variance := gamma[0])]
        for k in range(1, len(gamma)):
            last = (gamma[k] - sum(c * gamma[k - 1 - j] for j, c in enumerate(coef))) / variance
            # Smooth residuals leave next to no innovation, and further lags would fit its rounding.
            last = min(max(last, -0.9999), 0.9999) if variance > 1e-3 * gamma[0] else 0.0
            coef = [c - last * other for c, other in zip(coef, coef[::-1], strict=True)] + [last]
            found.append(_Autoregression(np.array(coef), variance := variance * (1 - last * last)))
        return found

    @property
    def gap(self) -> float:
        """1 − Σφ, which is small for noise that lasts long."""
        return 1 - math.fsum(self.coef)

    def filtered(self, series: Array) -> Array:
        """σU. It goes on past their end until it has died away, for at most their length again."""
        length = series.shape[1]
        found = np.zeros((len(series), length + int(min(length, 200 + 10 / self.gap))))
        np.multiply(series, self.innovation**0.5, out=found[:, :length])
        _recur(found, self.coef)
        return found


@kernel(OUT, VECTOR)
def _recur(series: Array, coef: Array) -> None:
    for t in range(1, series.shape[1]):
        for k in range(len(series)):
            total = series[k, t]
            for j in range(min(len(coef), t)):
                total += coef[j] * series[k, t - 1 - j]
            series[k, t] = total if abs(total) > 1e-200 else 0.0  # Subnormal numbers are slow.
