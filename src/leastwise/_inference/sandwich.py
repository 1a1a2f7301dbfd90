"""Sandwich standard errors, from the rows' own residuals.

A row's score is sᵢ = wᵢ·rᵢ·zᵢ, for its orthonormal coordinates zᵢ. The middle of the covariance, N·Nᵀ, is

    HC3          Σ sᵢsᵢᵀ / (1 − hᵢ)², for the leverages h            (MacKinnon and White, 1985)
    Newey-West   Σ sᵢsⱼᵀ·(1 − |i − j| / (lags + 1)), within the lags   (Newey and West, 1987)
    Clustered    c·Σ SₘSₘᵀ, where Sₘ sums the scores of group m        (Liang and Zeger, 1986)

with c = g / (g − 1) · (n − 1) / (n − p) for g groups; `clusters.py` crosses several ways. For Newey-West,
rows of one time are summed first (Driscoll and Kraay, 1998). With smooth terms, the part of the covariance
that stands for their bias grows alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np

from .._data.dataset import Rows
from .._data.gpu import on_cpu
from .._data.groups import Time
from .._errors import InputError, counted
from .._kernels.dense import eigen, square_root
from .._kernels.float64 import Array
from .._kernels.gram import cross_products
from .._kernels.sparse import SparseRows
from .._problem.checks import name_of
from .._problem.frame import MOST_RANK, ModelFrame
from .._problem.moments import weights_of, written_out
from .clusters import Clusters
from .covariance import HC3, Clustered, Errors, NeweyWest, Sandwich
from .leverage import Projection, squared_lengths
from .model import FittedModel
from .new_rows import robust_weights

FULL_LEVERAGE = 1 - 1e-9
_MOST_GROWTH = 1e4  # Of rounding errors, for scores to be summed before they become directions.


def with_sandwich(fit: FittedModel, frame: ModelFrame, errors: Errors) -> FittedModel:
    """With HC3, Newey-West or clustered errors, by one more pass over the fitted rows."""
    on_cpu(frame.dataset.rows.x)
    if fit.biased.any():
        raise InputError(
            f"The penalty or constraint biases the coefficients, so {errors!r} errors would be invalid."
        )
    if len(fit.coef) > MOST_RANK:
        raise InputError(
            f"{errors!r} errors take at most {MOST_RANK:,} terms. Absorb a large category: 'y ~ x | g'."
        )
    lengths, fit = Projection.of(fit), fit.written_out
    if (freedom := int(fit.noise_df.min())) < 1:
        raise InputError(f"{errors!r} needs more rows than terms, and there are {counted(fit.rows, 'row')}.")
    if frame.absorption and isinstance(errors, HC3):
        frame = frame.absorbing(leverages=True)
        if frame.absorption and frame.absorption.root is None:
            raise InputError(
                "HC3 needs each row's leverage, and there are too many levels for that. Use Clustered."
            )
    scores, units = (
        _Scores(frame, Projection.of(fit, residuals=True), fit.weight),
        fit.predictor.scaling.target_scale,
    )
    if isinstance(errors, Clustered):
        groups = (clusters := Clusters.of(frame.dataset)).fewest
        if fit.absorbed_rank:  # As in fixest, effects that lie within the clusters are not counted.
            crossing = sum(len(one.levels) - 1 for one in fit.design.absorbed if not clusters.hold(one))
            freedom += max(fit.absorbed_rank - 1 - crossing, 0)
        products = scores.clustered(clusters) * (1 + 1 / (groups - 1)) * (fit.rows - 1) / freedom
        errors, freedom = Clustered(name_of(errors.groups)), groups - 1  # A fit holds no rows.
    elif isinstance(errors, NeweyWest):
        products, errors, freedom = _newey_west(fit, scores, errors)
    else:
        products = scores.hc3(lengths)
    if fit.is_shrunk:
        products = with_bias(products, smoothing_bias(fit, frame))
    roots = np.array(list(map(square_root, products))) / units[:, None, None]
    return fit.with_covariance(sandwich=Sandwich(errors, roots, np.full(len(units), float(freedom))))


def smoothing_bias(fit: FittedModel, frame: ModelFrame) -> Array:
    """I − Σ w·z·zᵀ: the penalty's share of the posterior covariance, for unit noise. It takes a pass."""
    projection = Projection.of(fit)

    def of_rows(rows: Rows) -> Array:
        directions = projection.directions(frame.columns(rows, projection.precise))
        return _gram(directions, np.sqrt(frame.weights(rows))[None])

    gram = frame.dataset.reduce(of_rows, held=2 * frame.width)
    return np.eye(len(gram)) - gram


def with_bias(middle: Array, bias: Array) -> Array:
    """The rows' part of a sandwich's middle, and the penalty's for noise of the same mean variance."""
    variance = np.trace(middle, axis1=-2, axis2=-1) / max(len(bias) - np.trace(bias), 1e-9)
    return middle + bias * variance[..., None, None]


def without_rejected(fit: FittedModel, frame: ModelFrame) -> FittedModel:
    """The errors of a loss that rejects rows.

    A rejected row, however far out in x, must not make them smaller.

    The cross-products of the terms count each row by its robust weight, over the mean of those.
    """
    projection = Projection.of(fit := fit.written_out)

    def of_rows(rows: Rows) -> Array:
        """For each target, the cross-products of the directions and of 1."""
        rows = rows._replace(x=rows.x.only(fit.inputs))
        directions = projection.directions(frame.design.columns(rows.x, projection.precise))
        weights = frame.weights(rows)
        both = np.vstack([directions, np.sqrt(rows.copies() / weights)])
        return np.array(
            [_gram(both, np.sqrt(robust * weights)[None]) for robust in robust_weights(fit, rows).T]
        )

    prior = smoothing_bias(fit, frame) if fit.is_shrunk else 0

    def growth(products: Array) -> Array:
        values, vectors = eigen(products[:-1, :-1] * fit.rows / products[-1, -1] + prior)
        return (vectors / np.sqrt(np.maximum(values, 1e-9))) @ vectors.T

    grams = frame.dataset.reduce(of_rows, held=2 * frame.width + 8 * len(fit.targets))
    plain = np.eye(grams.shape[1] - 1) * fit.noise[:, None, None]
    sandwich = fit.covariance.sandwich or Sandwich(fit.errors, plain, fit.noise_df)
    return fit.with_covariance(
        sandwich=sandwich._replace(roots=np.array(list(map(growth, grams))) @ sandwich.roots)
    )


def _newey_west(fit: FittedModel, scores: _Scores, errors: NeweyWest) -> tuple[Array, NeweyWest, int]:
    """The sum of products, the errors with their lags, and the degrees of freedom."""
    dataset, summed = scores.frame.dataset, None
    time = Time.of(dataset.rows.x.only(fit.inputs), errors.by is not None)
    if time and not time.rises(dataset):
        summed = time.sums(dataset, lambda rows: scores.of(rows).reshape(-1, rows.x.rows), scores.held)
    count = fit.rows if summed is None else summed.shape[1]
    lags = int(4 * (count / 100) ** (2 / 9)) if errors.lags is None else int(errors.lags)
    if lags >= count:
        unit = "rows" if count == fit.rows else "times"
        raise InputError(f"{errors!r} needs more {unit} than lags, and there are {count:,}.")
    if summed is None:
        products = dataset.reduce(lambda rows: _Stretch.of(scores.of(rows), lags), held=scores.held).products
    else:
        products = _bartlett(summed.reshape(len(fit.targets), -1, count), lags)
    freedom = int(fit.noise_df.min() if count == fit.rows else min(fit.noise_df.min(), count - 1))
    return products, NeweyWest(lags, name_of(errors.by)), freedom


@dataclass(frozen=True)
class _Scores:
    frame: ModelFrame
    projection: Projection
    weight: float  # Σ w

    @property
    def held(self) -> int:
        return self.frame.width * (1 + self.frame.targets)

    def _factors(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The directions, the weights, and these times the residuals of the scaled targets."""
        block = self.frame.block(rows, self.projection.precise)
        directions, weights = self.projection.directions(written_out(block.columns)), weights_of(block)
        units = self.projection.predictor.scaling.target_scale[:, None]
        return directions, weights, self.projection.residuals(block) * units * weights

    def of(self, rows: Rows) -> Array:
        """(targets, directions, rows)"""
        directions, _, weighted_residuals = self._factors(rows)
        return directions * weighted_residuals[:, None]

    def hc3(self, lengths: Projection) -> Array:
        """Its sum, as (targets, directions, directions). A banded root gives the `lengths` sooner."""
        absorption, sparse = self.frame.absorption, lengths.banded and self._entries

        def of_rows(rows: Rows) -> Any:
            if sparse:
                values, weights, weighted_residuals = self._sparse_factors(rows)
                leverages = lengths.lengths(lengths.columns(rows.x))
            else:
                values, weights, weighted_residuals = self._factors(rows)
                leverages = squared_lengths(values)
            copies, of_effects = rows.copies(), absorption.lengths(rows.x) if absorption else 0
            leverages = (leverages + of_effects) * weights / copies
            # A row that its own effect fits, as the only one of its level, says nothing of the slopes.
            leverages[of_effects * weights / copies > FULL_LEVERAGE] = 0
            if leverages.max() > FULL_LEVERAGE:
                raise InputError(
                    f"HC3 is undefined, since {rows.x.place(int(leverages.argmax()))} alone determines some "
                    f"coefficient, and so says nothing of its own noise. Leave out that row or that term."
                )
            factors = weighted_residuals / ((1 - leverages) * np.sqrt(copies))
            if sparse:
                return [values.T @ (values * target[:, None] ** 2) for target in factors]
            return [_gram(values, target[None]) for target in factors]

        held = 8 * self._entries if sparse else self.held
        found = self.frame.dataset.reduce(of_rows, held=held, merge=lambda a, b: list(map(add, a, b)))
        return np.array(list(map(self._in_directions, found)) if sparse else found)

    def clustered(self, clusters: Clusters) -> Array:
        """Σ SₘSₘᵀ, as (targets, directions, directions)."""
        targets = self.frame.targets
        if not self._entries:
            found = clusters.sums(lambda rows: self.of(rows).reshape(-1, rows.x.rows).T, self.held)
            return sum(sign * _products(sums.T.reshape(targets, -1, len(sums))) for sign, sums in found)  # type: ignore[return-value]
        from scipy.sparse import hstack

        def scores(rows: Rows) -> Any:
            columns, _, factors = self._sparse_factors(rows)
            return hstack([columns * target[:, None] for target in factors], "csr")

        found, width = clusters.sums(scores, 4 * (self._entries + 1) * targets), len(self._map)
        each = (
            [(sign, sums[:, k * width : (k + 1) * width]) for sign, sums in found] for k in range(targets)
        )
        return np.array([self._in_directions(sum(sign * (s.T @ s) for sign, s in own)) for own in each])

    # The columns of a large category are summed as they are, and only the sums become directions.

    @cached_property
    def _entries(self) -> int:
        """Of a row of those, or 0 if the columns are dense or would lose digits."""
        design = self.frame.design
        if design.plain or abs(self._map).max(initial=0) * self.weight**0.5 > _MOST_GROWTH:
            return 0
        return self.frame.dataset.on_sample(lambda rows: design.entries(rows.x))

    def _sparse_factors(self, rows: Rows) -> tuple[Any, Array, Array]:
        """As `_factors`, with a sparse matrix of 1 and the columns in the place of the directions."""
        from scipy.sparse import csr_array, hstack

        block = self.frame.block(rows, self.projection.precise, sparse=True)
        assert isinstance(block.columns, SparseRows)
        units, weights = self.projection.predictor.scaling.target_scale[:, None], weights_of(block)
        columns = hstack([csr_array(np.ones((block.rows, 1))), block.columns.as_scipy()], "csr")
        return columns, weights, self.projection.residuals(block) * units * weights

    @cached_property
    def _map(self) -> Array:
        """From those to the directions."""
        scaling, axes = self.projection.predictor.scaling, self.projection.axes.hi
        own = slice(scaling.intercept, scaling.terms)
        slopes = axes[own] * scaling.scale[own, None]
        return np.vstack([axes[: own.start].sum(axis=0) - scaling.shift[own] @ slopes, slopes])

    def _in_directions(self, products: Any) -> Array:
        return self._map.T @ (products @ self._map)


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
    """The Newey-West sum.

    Rows k apart share lags + 1 − k of the windows of lags + 1 rows: Bartlett's weight.
    """
    totals = np.pad(scores, [(0, 0), (0, 0), (lags + 1, lags)]).cumsum(axis=2)
    return _products(totals[..., lags + 1 :] - totals[..., : -lags - 1]) / (lags + 1)


def _products(scores: Array) -> Array:
    return np.array([_gram(target, None) for target in scores])


def _gram(values: Array, factors: Array | None) -> Array:
    count, nothing = len(values), np.empty((0, values.shape[1]))
    return cross_products(values, nothing, factors, np.zeros(count), np.ones(count), False, None)[0]
