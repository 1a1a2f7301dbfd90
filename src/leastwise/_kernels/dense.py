"""Small dense algebra: products, eigenvectors, and a Cholesky factor that reveals rank.

It stays off BLAS's threads. After any threaded call those spin for about a tenth of a second, which nearly
doubles the time of the next pass over the rows. BLAS gets only matrices large enough to repay that. A limit
on those threads would do as well, but it is process-wide, and these functions run on several of ours at once.

`orthonormalise` is Gram-Schmidt in the inner product uᵀGv, on the unit vectors. That gives R⁻¹ for G = RᵀR
a column at a time, so each column can be tested against its own rounding, and dropped, as it comes. A second
sweep restores orthogonality where the first cancels (Giraud, Langou and Rozložník, 2005).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .double_double import device_of
from .float64 import Array
from .jit import FLOAT, OUT, STRIDED, VECTOR, helper, kernel
from .simd import LANES, gather_padded, load, splat, store, times_plus, total

_WORTH_THREADS = 300
_TRIDIAGONAL_SIZES = range(26, 129)
_STRIP = 3 * LANES


def times_transposed(a: Array, b: Array) -> Array:
    """`a @ b.T`, with no kernel to compile."""
    if max(len(a), len(b)) <= _WORTH_THREADS:
        return np.vecdot(np.ascontiguousarray(a)[:, None], np.ascontiguousarray(b))
    from scipy.linalg import blas  # NumPy's would compete with the threads that the factor has just used.

    return blas.dgemm(1, a.T, b.T, trans_a=True)


def product(a: Array, b: Array) -> Array:
    """`a @ b`, at BLAS's speed on one thread. `b` may have any number of columns."""
    (height, inner), width = a.shape, b.shape[1]
    if min(height, inner) > _WORTH_THREADS or device_of(b):
        return a @ b
    left = np.zeros((-(-height // 4) * 4, inner))
    left[:height] = a
    result = np.empty((len(left), -(-width // _STRIP) * _STRIP))
    _product(b, left, np.empty((inner, _STRIP)), result)
    return result[:height, :width]


def square_root(matrix: Array) -> Array:
    """R with R·Rᵀ equal to a symmetric matrix that has no negative eigenvalue but for rounding."""
    values, vectors = eigen(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def eigen(matrix: Array) -> tuple[Array, Array]:
    """`numpy.linalg.eigh`, of which only the last step would start threads at these sizes."""
    if len(matrix) not in _TRIDIAGONAL_SIZES or not np.isfinite(matrix).all():
        return np.linalg.eigh(matrix)
    from scipy.linalg import eigh_tridiagonal, lapack

    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(matrix, lower=True)
    values, vectors = eigh_tridiagonal(diagonal, beside, check_finite=False)
    padded = np.zeros((len(matrix), -(-len(matrix) // _STRIP) * _STRIP))
    padded[:, : len(matrix)] = vectors
    _reflect(reflectors, factors, padded)
    return values, padded[:, : len(matrix)]


def triangle(matrix: Array) -> Array:
    """The R of its QR."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def row_norms(matrix: Array) -> Array:
    """The length of each row. It is safe from overflow and underflow, which the user's units could cause."""
    norms = np.empty((len(matrix), 1))
    _row_norms(matrix, norms)
    return norms[:, 0]


def orthonormalise(gram: Array, noise: Array, resolution: float) -> tuple[Array, float]:
    """An upper triangular M with MᵀGM = I, which is R⁻¹, and the worst variance inflation factor.

    A column of M is zero where what the earlier columns leave is within the noise of the combination c, which
    is ‖noise · c‖. A `noise` of one row is a diagonal. Rounding hides a squared remainder below `resolution`
    of the columns involved. Then M is only a preconditioner, and the inflation is infinite.
    """
    size = len(gram)
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    if size > _WORTH_THREADS and (
        found := _by_cholesky(gram / norms / norms[:, None], noise / norms, resolution)
    ):
        return found[0] / norms[:, None], found[1]
    unit, noises, combinations = np.zeros((3, size + 1, size + LANES))
    inflation = _gram_schmidt(gram, noise, norms, resolution, unit, noises, combinations)
    return (combinations[:size, :size] / norms).T, inflation


def _by_cholesky(gram: Array, noise: Array, resolution: float) -> tuple[Array, float] | None:
    """The usual case, where every column is resolved and above the noise."""
    from scipy.linalg import lapack

    upper, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    if failed:
        return None
    inverse, _ = lapack.dtrtri(upper, overwrite_c=True)
    squares = inverse**2
    noises = noise[0] ** 2 @ squares if len(noise) == 1 else ((noise @ inverse) ** 2).sum(axis=0)
    fine = squares.sum(axis=0).max() * resolution < 1 and noises.max() < 1
    return (inverse, squares.sum(axis=1).max()) if fine else None


@helper
def _dot(a: Array, i: int, b: Array, j: int, count: int) -> float:
    """Of a[i] and b[j], one of which is zero from `count` on."""
    sums = splat(0.0)
    for at in range(0, count, LANES):
        sums = times_plus(load(a, i, at), load(b, j, at), sums)
    return total(sums)


@kernel(STRIDED, STRIDED, VECTOR, FLOAT, OUT, OUT, OUT)
def _gram_schmidt(
    gram: Array,
    noise: Array,
    norms: Array,
    resolution: float,
    unit: Array,
    noises: Array,
    combinations: Array,
) -> float:
    """Row j of `combinations` becomes column j of M, for columns scaled to unit length."""
    size = len(gram)
    for i in range(size):
        for j in range(size):
            unit[i, j] = gram[i, j] / norms[i] / norms[j]
            noises[i, j] = noise[i, j] / norms[j] if i < len(noise) else 0.0
    # The spare last rows serve as scratch.
    is_pivot, inflations, products, resolved = unit[size], combinations[size], noises[size:], True
    easy = True
    for j in range(size):
        combinations[j, j] = 1
        for k in range(j):
            products[0, k] = unit[j, k]
        # One sweep leaves overlaps that grow with the cube of the condition number.
        for _ in range(2):
            for k in range(j):
                overlap = splat(-is_pivot[k] * _dot(combinations, k, products, 0, k + 1))
                for at in range(0, k + 1, LANES):
                    store(
                        combinations,
                        j,
                        at,
                        times_plus(overlap, load(combinations, k, at), load(combinations, j, at)),
                    )
            for k in range(j + 1):
                products[0, k] = _dot(combinations, j, unit, k, j + 1)
            easy = easy and _dot(combinations, j, combinations, j, j + 1) < 8 * products[0, j]
            if easy:
                break
        left, squared_noise = _dot(combinations, j, products, 0, j + 1), 0.0
        for k in range(j + 1):
            part = (
                noises[0, k] * combinations[j, k]
                if len(noise) == 1
                else _dot(combinations, j, noises, k, j + 1)
            )
            squared_noise += part * part
        hidden = resolution * _dot(combinations, j, combinations, j, j + 1) * unit[j, j]
        redundant = max(left, 0.0) + hidden <= squared_noise
        is_pivot[j] = not redundant and left > hidden
        resolved = resolved and (redundant or left > hidden)
        length = np.inf if redundant else np.sqrt(max(left, hidden))
        for k in range(j + 1):
            combinations[j, k] /= length
            inflations[k] += combinations[j, k] ** 2
    worst = 0.0 if resolved else np.inf
    for k in range(size):
        worst = max(worst, inflations[k])
    return worst


@helper
def _plus_multiple(sums: Any, factor: float, strip: Any) -> Any:
    lanes = splat(factor)
    return (
        times_plus(lanes, strip[0], sums[0]),
        times_plus(lanes, strip[1], sums[1]),
        times_plus(lanes, strip[2], sums[2]),
    )


@kernel(STRIDED, OUT, OUT, OUT)
def _product(right: Array, left: Array, strip: Array, result: Array) -> None:
    """Four rows by three vectors of the result stay in registers."""
    for at in range(0, right.shape[1], _STRIP):
        for j in range(len(right)):
            for lane in range(0, _STRIP, LANES):
                store(strip, j, lane, gather_padded(right, j, at + lane))
        for i in range(0, len(left), 4):
            a, b, c, d = left[i], left[i + 1], left[i + 2], left[i + 3]
            first = second = third = fourth = splat(0.0), splat(0.0), splat(0.0)
            for j in range(len(right)):
                row = _strip(strip, j, 0)
                first, second = _plus_multiple(first, a[j], row), _plus_multiple(second, b[j], row)
                third, fourth = _plus_multiple(third, c[j], row), _plus_multiple(fourth, d[j], row)
            for k, sums in enumerate((first, second, third, fourth)):
                for vector in range(3):
                    store(result, i + k, at + vector * LANES, sums[vector])


@helper
def _strip(matrix: Array, row: int, at: int) -> Any:
    return load(matrix, row, at), load(matrix, row, at + LANES), load(matrix, row, at + 2 * LANES)


@kernel(STRIDED, VECTOR, OUT)
def _reflect(reflectors: Array, factors: Array, vectors: Array) -> None:
    """Apply each I − factor · v·vᵀ, the last first. v is 1 just below the diagonal, and then as stored."""
    for at in range(0, vectors.shape[1], _STRIP):
        for k in range(len(factors) - 1, -1, -1):
            sums = _strip(vectors, k + 1, at)
            for i in range(k + 2, len(vectors)):
                sums = _plus_multiple(sums, reflectors[i, k], _strip(vectors, i, at))
            for i in range(k + 1, len(vectors)):
                entry = reflectors[i, k] if i > k + 1 else 1.0
                moved = _plus_multiple(_strip(vectors, i, at), -factors[k] * entry, sums)
                for vector in range(3):
                    store(vectors, i, at + vector * LANES, moved[vector])


@kernel(STRIDED, OUT)
def _row_norms(matrix: Array, norms: Array) -> None:
    for i in range(len(matrix)):
        largest, squares = 1e-300, 0.0
        for j in range(matrix.shape[1]):
            largest = max(largest, abs(matrix[i, j]))
        for j in range(matrix.shape[1]):
            squares += (matrix[i, j] * (1 / largest)) ** 2
        norms[i, 0] = largest * np.sqrt(squares)


_LIKE_SIZE = 30


@dataclass(frozen=True)
class Spectrum:
    """The eigenvectors of a covariance matrix, with a bound on how far rounding may have turned them."""

    values: Array  # Descending.
    vectors: Array
    errors: Array  # Between vectors j and k, the matrix is off by blur[j] · blur[k].

    @staticmethod
    def of(matrix: Array, errors: Array) -> Spectrum:
        """Entry (j, k) of the matrix is off by errors[j]·errors[k].

        LAPACK's usual way errs by a share of the largest value, so it serves only columns of like size.
        """
        if errors.max() > _LIKE_SIZE * errors[errors > 0].min(initial=np.inf):
            return Spectrum.of_graded(matrix, errors)
        values, vectors = eigen(matrix)
        worst = max(errors.max(), 2.0**-25 * abs(values[-1]) ** 0.5)
        return Spectrum(values[::-1], vectors[:, ::-1], np.full(len(values), worst))

    @staticmethod
    def of_graded(matrix: Array, errors: Array) -> Spectrum:
        """By Jacobi's method, which columns of unlike size do not harm (Demmel and Veselić, 1992)."""
        from scipy.linalg import lapack

        sizes = np.where(errors > 0, errors, 1)
        upper, order, rank, _ = lapack.dpstrf(matrix / sizes / sizes[:, None])
        root = np.zeros_like(matrix)
        root[:rank, order - 1] = np.triu(upper[:rank]) * sizes[order - 1]
        # Job C keeps every small value. Asked to skip the left vectors, some LAPACKs write out of bounds.
        singular, _, vectors, scale, _, _ = lapack.dgejsv(root, joba=0, jobr=0, jobp=0)
        return Spectrum((singular * (scale[0] / scale[1])) ** 2, vectors, row_norms(vectors.T * errors))

    def angles(self, count: int) -> Array:
        """How far each of the first `count` vectors may lean on each later one, as (later, first)."""
        gaps = self.values[:count] - self.values[count:, None]
        return np.where(gaps > 0, self.errors[count:, None] * self.errors[:count] / gaps, np.inf)

    def angle(self, count: int) -> float:
        """The error in the span of the first `count` vectors."""
        return float(self.angles(count).max(initial=0))


def scale_for(sizes: Any) -> Any:
    """The powers of two that bring each size to between 1/2 and 1, and so round nothing."""
    return np.ldexp(1.0, -np.frexp(sizes)[1])
