"""The S-estimate: a start for Tukey's loss that bad rows cannot move (Rousseeuw and Yohai, 1984).

It minimises the scale s at which Σ ρ(rᵢ / s) = (n − p) / 2, where ρ is the bisquare with k = 1.54764, rising
to 1. Up to half the rows can then be anywhere. The minimum is searched on a sample, from exact fits of p
random rows and from fits of the rows that are central in x (Salibián-Barrera and Yohai, 2006). The best is
refined on all the rows. Going on from there with a larger k, and that scale, gives the MM-estimate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._problem.losses import Bisquare, Huber
from .._problem.moments import Block, joined_blocks, weights_of, written_out
from .irls import IRLSProblem, Point, quantile_scale, reweight

K = 1.54764  # It makes s the standard deviation of normal noise.
_MEAN_WEIGHT = 0.56  # Of normal noise under that k. A penalty is weakened as much as the rows are.
_SAMPLE_ROWS = 1000
_SUBSETS = 1000
_FLOPS = 3e7  # For the exact fits. With many terms, a subset is unlikely to be clean anyway.
_FINALISTS = (40, 40, 8, 8, 8, 8, 3, 3, 3, 3)  # In each step on the sample.


def s_estimate(rows: IRLSProblem, coef: DD, df: float) -> tuple[DD, float]:
    """The coefficients and the scale, given those of least squares and its degrees of freedom."""

    rough = reweight(rows.under(Huber()), coef, enough=0.1)
    bisquare = replace(rows.under(Bisquare(K)), problem=rows.problem.scaled(_MEAN_WEIGHT))
    count = rows.observations
    share = max(count - df, 1) / count / 2
    starts = [rough.step.coef + _Sample.of(rows, rows.point(rough.step.coef, rough.scale), share).best()]
    # The sample knows nothing of a penalty or constraint, and so can mislead.
    starts += [rough.step.coef] * (not rows.problem.is_plain)
    scale_at = partial(_m_scale, share=share)
    # The scale is stationary at its minimum, so it is right to the square of the last step.
    found = min((reweight(bisquare, start, scale_at, 1e-7) for start in starts), key=lambda one: one.scale)
    point = rows.point(found.step.coef, found.scale)
    return point.coef, scale_at(rows, point, found.scale, enough=1e-8)


def _squares(sizes: Array, scale: Array | float) -> Array:
    """(r / ks)², up to 1. Then ρ = 1 − (1 − t)³, and a row's weight is (1 − t)²."""
    return np.minimum(sizes / (K * scale), 1) ** 2


def _m_scale(rows: IRLSProblem, point: Point, scale: float, share: float, enough: float = 0.03) -> float:
    """At which ρ has the mean `share`, by Newton's method on log s. A step of `enough` is the last."""
    least = rows.least_scale(point)
    scale = max(scale if scale < np.inf else quantile_scale(rows, point, scale), least)

    def sums(block: Block) -> Array:
        t = _squares(rows.sizes(point, block), scale)
        counts, rest = rows.counts(block), (1 - t) ** 2
        return np.array(
            [counts.sum(), np.einsum("i,i,i", counts, rest, 1 - t), np.einsum("i,i,i", counts, rest, t)]
        )

    low, high = -np.inf, np.inf  # Of log s.
    for _ in range(200):
        total, left, slope = rows.matrix.for_residuals(sums, point.precise, 6)
        excess, at = total * (1 - share) - left, math.log(scale)
        low, high = (at, high) if excess > 0 else (low, at)
        step = float(np.clip(excess / (6 * slope + 1e-300), -3, 3))
        step = step if low <= at + step <= high else (low + high) / 2 - at
        scale = max(scale * math.exp(step), least)
        if abs(step) < enough or scale == least:
            break
    return scale


@dataclass(frozen=True)
class _Sample:
    """Some rows, as a regression of a fit's residuals on orthonormal columns. A candidate is a row."""

    columns: Array  # (rows, directions)
    residuals: Array
    counts: Array  # They sum to 1.
    to_coef: Array  # (terms, directions)
    share: float

    @staticmethod
    def of(rows: IRLSProblem, point: Point, share: float) -> _Sample:
        scaling = point.scaling
        step = rows.rows // max(_SAMPLE_ROWS, 10 * scaling.terms) | 1
        block = joined_blocks(
            rows.matrix.reduce(lambda some: [some.take(np.arange(0, some.rows, step))], point.precise)
        )
        roots, counts = rows.loss.sizes(np.ones(block.rows), weights_of(block)), rows.counts(block)
        terms = np.vstack(
            [np.ones((int(scaling.intercept), block.rows)), scaling.apply(written_out(block.columns))]
        )
        left, values, right = np.linalg.svd((terms * roots).T, full_matrices=False)
        kept = values > 1e-11 * values.max(initial=0)
        residuals = point.residuals(block) * roots
        return _Sample(left[:, kept], residuals, counts / counts.sum(), right[kept].T / values[kept], share)

    def best(self) -> Array:
        """The change to the coefficients that gives the least scale."""
        rows, size = self.columns.shape
        if not 0 < size < rows - 1:
            return np.zeros((len(self.to_coef), 1))
        changes = np.vstack([np.zeros((1, size)), self._central_fits(), self._exact_fits()])
        sizes = abs(self.residuals - changes @ self.columns.T)
        middle = min(int((1 - self.share) * rows), rows - 1)
        scales = np.partition(sizes, middle, axis=1)[:, middle] + 1e-300
        scales = self._scales(sizes, scales) if np.ptp(self.counts) else scales
        for count in _FINALISTS:
            chosen = scales.argsort(kind="stable")[: max(min(count, int(_FLOPS * 10 / rows / size**2)), 1)]
            changes, scales = self._improved(changes[chosen], scales[chosen])
        return self.to_coef @ changes[scales.argmin()][:, None]

    def _improved(self, changes: Array, scales: Array) -> tuple[Array, Array]:
        """By one step of reweighting, and the scales after it."""
        residuals = self.residuals - changes @ self.columns.T
        scales = self._scales(residuals, scales)
        changes = changes + self._fits((1 - _squares(abs(residuals), scales[:, None])) ** 2, residuals)
        return changes, self._scales(self.residuals - changes @ self.columns.T, scales)

    def _scales(self, residuals: Array, scales: Array) -> Array:
        for _ in range(6):
            rest = 1 - _squares(abs(residuals), scales[:, None])
            scales = (
                scales * np.sqrt((1 - (rest * rest * rest) @ self.counts).clip(1e-9) / self.share) + 1e-300
            )
        return scales

    def _fits(self, weights: Array, residuals: Array) -> Array:
        """By weighted least squares. What the weighted rows leave open stays as it is."""
        weighted = self.columns.T * (weights * self.counts * len(self.counts))[:, None]
        gram = weighted @ self.columns + 1e-10 * np.eye(self.columns.shape[1])
        return np.linalg.solve(gram, weighted @ residuals[..., None])[..., 0]

    def _central_fits(self) -> Array:
        """Of the half, and the three quarters, of the rows that lie nearest the middle in x."""
        deviations = abs(self.columns - np.median(self.columns, axis=0))
        distances = (deviations / (np.median(deviations, axis=0) + 1e-300)).clip(max=1e100) ** 2
        ranks = distances.sum(axis=1).argsort(kind="stable").argsort() / len(distances)
        return self._fits(1.0 * (ranks < [[0.5], [0.75]]), self.residuals)

    def _exact_fits(self) -> Array:
        """Each passes through as many random rows as there are terms, with the least change that does."""
        rows, size = self.columns.shape
        count = int(min(_SUBSETS, _FLOPS / size**3, 5 * math.comb(rows, min(size, 3))))
        chosen = np.random.default_rng(0).integers(rows, size=(count, size))
        subsets = self.columns[chosen]
        products = subsets @ subsets.mT + 1e-12 / rows * np.eye(size)
        return (subsets.mT @ np.linalg.solve(products, self.residuals[chosen][..., None]))[..., 0]
