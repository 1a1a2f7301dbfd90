"""Eigenvectors of a covariance matrix, with a bound on how far rounding may have turned them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .dense import eigen, row_norms
from .jit import Array

_LIKE_SIZE = 30


@dataclass(frozen=True)
class Spectrum:
    values: Array  # Descending.
    vectors: Array
    blur: Array  # Between vectors j and k, the matrix is off by blur[j] · blur[k].

    @staticmethod
    def of(matrix: Array, blur: Array) -> Spectrum:
        """The quick way if the columns are of like size. Its errors are relative to the largest value."""
        if blur.max() > _LIKE_SIZE * blur[blur > 0].min(initial=np.inf):
            return Spectrum.of_graded(matrix, blur)
        values, vectors = eigen(matrix)
        worst = max(blur.max(), 2.0**-25 * abs(values[-1]) ** 0.5)
        return Spectrum(values[::-1], vectors[:, ::-1], np.full(len(values), worst))

    @staticmethod
    def of_graded(matrix: Array, blur: Array) -> Spectrum:
        """By Jacobi's method, which columns of unlike size do not harm (Demmel and Veselić, 1992)."""
        from scipy.linalg import lapack

        sizes = np.where(blur > 0, blur, 1)
        upper, order, rank, _ = lapack.dpstrf(matrix / sizes / sizes[:, None])
        root = np.zeros_like(matrix)
        root[:rank, order - 1] = np.triu(upper[:rank]) * sizes[order - 1]
        # Job C keeps every small value. Asked to skip the left vectors, some LAPACKs write out of bounds.
        singular, _, vectors, scale, _, _ = lapack.dgejsv(root, joba=0, jobr=0, jobp=0)
        return Spectrum((singular * (scale[0] / scale[1])) ** 2, vectors, row_norms(vectors.T * blur))

    def angles(self, count: int) -> Array:
        """How far each of the first `count` vectors may lean on each later one, as (later, first)."""
        gaps = self.values[:count] - self.values[count:, None]
        return np.where(gaps > 0, self.blur[count:, None] * self.blur[:count] / gaps, np.inf)

    def angle(self, count: int) -> float:
        """The error in the span of the first `count` vectors."""
        return float(self.angles(count).max(initial=0))
