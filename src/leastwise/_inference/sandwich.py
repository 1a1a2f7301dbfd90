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

import itertools
from dataclasses import dataclass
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
from .._problem.frame import ModelFrame
from .._problem.moments import weights_of, written_out
from .clusters import Clusters
from .covariance import Clustered, Errors, NeweyWest, Sandwich
from .leverage import Projection, squared_lengths
from .model import FittedModel
from .new_rows import robust_weights

FULL_LEVERAGE = 1 - 1e-9


def with_sandwich(fit: FittedModel, frame: ModelFrame, errors: Errors) -> FittedModel:
    """With HC3, Newey-West or clustered errors, by one more pass over the fitted rows."""
    on_cpu(frame.dataset.rows.x)
    if fit.biased.any():
        raise InputError(
            f"The penalty or constraint biases the coefficients, so {errors!r} errors would be invalid."
        )
    fit = fit.written_out
    if (freedom := int(fit.noise_df.min())) < 1:
        raise InputError(f"{errors!r} needs more rows than terms, and there are {counted(fit.rows, 'row')}.")
    scores, units = _Scores(frame, Projection.of(fit, residuals=True)), fit.predictor.scaling.target_scale
    if isinstance(errors, Clustered):
        groups = (clusters := Clusters.of(frame.dataset)).fewest
        products = scores.clustered(clusters) * (1 + 1 / (groups - 1)) * (fit.rows - 1) / freedom
        errors, freedom = Clustered(name_of(errors.groups)), groups - 1  # A fit holds no rows.
    elif isinstance(errors, NeweyWest):
        products, errors, freedom = _newey_west(fit, scores, errors)
    else:
        products = frame.dataset.reduce(scores.left_out, held=scores.held)
    if fit.is_shrunk:
        products = with_bias(products, smoothing_bias(fit, frame))
    roots = np.array(list(map(square_root, products))) / units[:, None, None]
    return fit.with_covariance(sandwich=Sandwich(errors, roots, np.full(len(units), float(freedom))))


def smoothing_bias(fit: FittedModel, frame: ModelFrame) -> Array:
    """I − Σ w·z·zᵀ: the penalty's share of the posterior covariance, for unit noise. It takes a pass."""
    projection = Projection.of(fit)

    def of_rows(rows: Rows) -> Array:
        directions = projection.directions(frame.design.columns(rows.x, projection.precise))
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

    def left_out(self, rows: Rows) -> Array:
        """The sum for HC3, as (targets, directions, directions)."""
        directions, weights, weighted_residuals = self._factors(rows)
        copies = rows.copies()
        if (leverages := squared_lengths(directions) * weights / copies).max() > FULL_LEVERAGE:
            raise InputError(
                f"HC3 is undefined, since {rows.x.place(int(leverages.argmax()))} alone determines some "
                f"coefficient, and so says nothing of its own noise. Leave out that row or that term."
            )
        factors = weighted_residuals / ((1 - leverages) * np.sqrt(copies))
        return np.array([_gram(directions, target[None]) for target in factors])

    def clustered(self, clusters: Clusters) -> Array:
        """Σ SₘSₘᵀ, as (targets, directions, directions)."""
        frame, targets = self.frame, self.frame.targets
        entries = frame.dataset.on_sample(lambda rows: frame.design.entries(rows.x))
        if not entries or self.projection.precise or frame.design.plain:
            found = clusters.sums(lambda rows: self.of(rows).reshape(-1, rows.x.rows).T, self.held)
            return sum(sign * _products(sums.T.reshape(targets, -1, len(sums))) for sign, sums in found)  # type: ignore[return-value]
        # Sparse columns are summed as they are, and only the sums become directions.
        scaling, axes = self.projection.predictor.scaling, self.projection.axes.hi
        slopes = axes[scaling.intercept :] * scaling.scale[scaling.intercept : scaling.terms, None]
        constant = (
            axes[: int(scaling.intercept)].sum(axis=0)
            - scaling.shift[scaling.intercept : scaling.terms] @ slopes
        )
        matrix, found = (
            np.vstack([constant, slopes]),
            clusters.sums(self._sparse, 4 * (entries + 1) * targets),
        )
        products = np.zeros((targets, axes.shape[1], axes.shape[1]))
        for (sign, sums), target in itertools.product(found, range(targets)):
            own = sums[:, target * len(matrix) : (target + 1) * len(matrix)]
            products[target] += sign * matrix.T @ ((own.T @ own) @ matrix)
        return products

    def _sparse(self, rows: Rows) -> Any:
        """The scores of 1 and of the design's columns, as a sparse matrix with the targets side by side."""
        from scipy.sparse import csr_array, hstack

        block = self.frame.block(rows, False, sparse=True)
        assert isinstance(block.columns, SparseRows)
        units = self.projection.predictor.scaling.target_scale[:, None]
        columns = hstack([csr_array(np.ones((block.rows, 1))), block.columns.as_scipy()], "csr")
        factors = self.projection.residuals(block) * units * weights_of(block)
        return hstack([columns * own[:, None] for own in factors], "csr")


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
