"""Regressions on the first few principal components of many terms, in float64.

The components are the leading eigenvectors of M·C·M, as in `pls.py`. Where few are wanted, Lanczos's method
with full reorthogonalisation finds them from products alone, for all the folds in step (Parlett, 1998).
Rounding turns their span by the error of M·C·M over the gap to the next eigenvalue (Davis and Kahan, 1970).

Lanczos's method sees a repeated eigenvalue only once. So a twin starts from another vector, which makes it
disagree if that happens. Whatever is not accurate here goes to `principal.py`, which can read the rows again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.dense import eigen, row_norms
from .._kernels.float64 import ROUNDOFF, Array
from .centred import CentredTerms, TermPath

_FEW = 8  # Lanczos's method serves if there are so many times more terms and rows than components.
_WIDEST_ANGLE = 1e-4


class LeadingAxes(NamedTuple):
    """The first principal components, as b. The last is only what the others may have turned towards."""

    directions: Array  # (components, terms), with dᵀCd = 1
    angles: Array  # How far rounding may have turned the span of the first 0, 1, 2 and so on,
    avoidable: Array  # and the same without the mixing of close neighbours, which a refit would have too.

    @staticmethod
    def of(values: Array, vectors: Array, metric: Array, error: float, count: int) -> LeadingAxes:
        """From descending eigenvalues, whose `error` is a share of the first, and their vectors as rows."""
        values = np.append(np.maximum(values, 0), np.zeros(count + 1))[: count + 1]
        directions, (found,) = np.zeros((count + 1, len(metric))), values.nonzero()
        directions[found] = vectors[found] * metric / np.sqrt(values[found])[:, None]
        # Rounding is spread over all the pairs of directions, so each pair gets only a share.
        angles = np.append(0, error * min(4 / len(metric) ** 0.5, 1) * values[0] / -np.diff(values))
        angles = np.where(abs(angles) < _WIDEST_ANGLE, angles, np.nan)
        return LeadingAxes(
            directions, angles, np.minimum(angles, np.append(0, 30 * error * values[0] / values[:-1]))
        )

    def path(self, terms: CentredTerms, counts: Array, for_folds: bool = False) -> TermPath:
        effects = np.vecdot(self.directions, terms.cross)
        coef = np.vstack([0 * terms.cross, (self.directions * effects[:, None]).cumsum(axis=0)])[counts]
        sides = self.directions[counts - 1] + self.directions[counts]
        sizes = np.hypot(effects[counts - 1], effects[counts]) + np.sqrt(terms.squares / terms.rows)
        return TermPath(
            coef, sides * ((self.avoidable if for_folds else self.angles)[counts] * sizes)[:, None], counts
        )


def leading_axes(each: Sequence[CentredTerms], standardize: bool, count: int) -> list[LeadingAxes]:
    """Of each, and then of a twin of the first."""
    every, random = [*each, each[0]], np.random.default_rng(0)
    metric = np.array([terms.metric(standardize) for terms in every])
    metric[-1] *= 1 + each[0].error * random.normal(size=metric.shape[1])
    if _FEW * count < min(metric.shape[1], *(terms.rows for terms in each)):
        return _by_lanczos(every, metric, count, random)
    found = []
    for terms, own in zip(every, metric, strict=True):
        matrix, lifted = terms.smaller_gram(own)
        values, vectors = (part[..., : -count - 2 : -1] for part in eigen(matrix))
        found.append(LeadingAxes.of(values, lifted(vectors).T, own, terms.error, count))
    return found


def _by_lanczos(
    each: Sequence[CentredTerms], metric: Array, count: int, random: np.random.Generator
) -> list[LeadingAxes]:
    times, most = type(each[0]).multiplier(each), min(metric.shape[1], *(terms.rows for terms in each))
    basis, vector = np.empty((len(each), 0, metric.shape[1])), random.normal(size=metric.shape) * metric
    diagonal, beside = np.zeros((2, len(each), most))
    length = row_norms(vector)
    while True:
        done = basis.shape[1]
        size = min(max(2 * count + 10, done + done // 3), most)
        basis = np.concatenate([basis, np.empty((len(each), size - done, metric.shape[1]))], axis=1)
        for step in range(done, size):
            basis[:, step] = vector / np.maximum(length, 1e-300)[:, None]
            vector = metric * times(metric * basis[:, step])
            diagonal[:, step] = np.vecdot(vector, basis[:, step])
            for earlier in (basis[:, max(step - 1, 0) : step + 1], basis[:, : step + 1]):
                vector -= np.vecmat(np.matvec(earlier, vector), earlier)
            beside[:, step] = length = row_norms(vector)
        ritz = (_ritz(*own, count + 1) for own in zip(diagonal[:, :size], beside[:, : size - 1], strict=True))
        values, vectors = map(np.array, zip(*ritz, strict=True))
        residuals = abs(vectors[:, -1]).max(axis=1) * length / values[:, 0]
        if size == most or not (residuals > 8 * ROUNDOFF).any():
            break
    return [
        LeadingAxes.of(values[k], vectors[k].T @ basis[k], metric[k], terms.error + residuals[k], count)
        for k, terms in enumerate(each)
    ]


def _ritz(diagonal: Array, beside: Array, count: int) -> tuple[Array, Array]:
    """The greatest eigenvalues of a tridiagonal matrix, and their vectors. This driver starts no threads."""
    from scipy.linalg import eigh_tridiagonal

    leading = len(diagonal) - count, len(diagonal) - 1
    values, vectors = eigh_tridiagonal(diagonal, beside, False, "i", leading, False, lapack_driver="stemr")
    return values[::-1], vectors[:, ::-1]
