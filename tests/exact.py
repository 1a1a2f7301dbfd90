"""The slow, obvious twin: least squares by the normal equations, in exact or 900-digit arithmetic."""

import math
import pickle
from fractions import Fraction
from functools import wraps
from typing import NamedTuple

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 900
ZERO = mp.mpf(10) ** -330


def exactly(values):
    """An object array of the values, with no rounding."""

    def convert(value):
        if isinstance(value, mp.mpf):
            return value
        numerator, denominator = (
            (int(value), 1) if isinstance(value, int | np.integer) else value.as_integer_ratio()
        )
        if denominator.bit_count() == 1:  # As for any float. It spares a long division.
            return mp.mpf((numerator, 1 - denominator.bit_length()))
        return mp.mpf(numerator) / denominator

    values = np.asarray(values)
    return np.array([convert(v) for v in values.ravel().tolist()], dtype=object).reshape(values.shape)


def remembered(twin):
    """For a twin that is asked the same question once for each route of the library."""
    answers = {}

    @wraps(twin)
    def answer(*arguments, **options):
        if (key := pickle.dumps((arguments, options))) not in answers:
            answers[key] = twin(*arguments, **options)
        return answers[key]

    return answer


def _as_integers(rows):
    """Whole numbers, and for each row the power of 2 that is their unit."""
    rows = [[value._mpf_ for value in row] for row in exactly(rows)]
    assert all(digits or not power for row in rows for _, digits, power, _ in row), "not finite"
    units = [min((power for _, digits, power, _ in row if digits), default=0) for row in rows]
    whole = [
        [digits and (-digits if negative else digits) << power - unit for negative, digits, power, _ in row]
        for row, unit in zip(rows, units, strict=True)
    ]
    return whole, units


def product(left, right):
    """`left @ right` for a matrix on the left, rounded once. Whole numbers are far quicker than mpmath's."""
    if right.ndim == 1:
        return product(left, right[:, None])[:, 0]
    rows, columns = (list(zip(*_as_integers(one), strict=True)) for one in (left, right.T))
    sums = [mp.mpf((math.sumprod(a, b), unit + other)) for a, unit in rows for b, other in columns]
    return np.array(sums, dtype=object).reshape(len(rows), len(columns))


def with_ones(X):
    X = exactly(X).reshape(len(X), -1)
    return np.column_stack([exactly(np.ones(len(X))), X])


def powers(x, degree, lowest=0):
    return np.column_stack([exactly(x) ** k for k in range(lowest, degree + 1)])


class Answer(NamedTuple):
    coef: np.ndarray
    stderr: np.ndarray
    residual_sd: object
    cov: np.ndarray


def solved(matrix, right):
    """Gaussian elimination with pivoting."""
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = i + np.argmax(abs(rows[i:, i]))
        rows[[i, pivot]] = rows[[pivot, i]]
        rows[i, i:] /= rows[i, i]
        below = i + 1 + np.flatnonzero(rows[i + 1 :, i])
        rows[below, i + 1 :] -= np.outer(rows[below, i], rows[i, i + 1 :])
    for i in reversed(range(len(rows))):
        rows[:i, -1] -= rows[:i, i] * rows[i, -1]
    return rows[:, -1]


def _inverse(matrix):
    # Scaled, since mpmath judges singularity against the matrix's norm.
    scale = np.array([1 / mp.sqrt(d) for d in matrix.diagonal()])
    scales = np.outer(scale, scale)
    return np.array(mp.inverse(mp.matrix((matrix * scales).tolist())).tolist(), dtype=object) * scales


def from_products(gram, cross, squares, rows):
    inverse = _inverse(gram)
    coef = inverse @ cross
    variance = abs(squares - coef @ cross) / max(rows - len(coef), 1)
    cov = inverse * variance
    return Answer(coef, np.array([mp.sqrt(v) for v in cov.diagonal()]), mp.sqrt(variance), cov)


def least_squares(A, y, weights=None):
    A, y = exactly(A), exactly(y)
    w = exactly(np.ones(len(y)) if weights is None else weights)
    weighted = A.T * w
    return from_products(product(weighted, A), product(weighted, y), (w * y) @ y, len(y))


@mp.workdps(1500)
def ridge_limit(A, y, intercept=True, weights=None):
    """Ridge with a strength far below anything that matters, and a free intercept."""
    A, y = exactly(A), exactly(y)
    w = exactly(np.ones(len(y)) if weights is None else weights)
    penalty = np.diag([mp.mpf(10) ** -450 * (j >= intercept) for j in range(A.shape[1])])
    return solved(product(A.T * w, A) + penalty, product(A.T * w, y))


def products_of_many_rows(columns):
    """All products of the columns."""
    blocks = np.array_split(np.array(columns), len(columns[0]) // 2**15 + 1, axis=1)  # Each stays in cache.
    return sum(map(_products_of_rows, blocks))


def _products_of_rows(columns):
    """Each column is cut into 19-bit pieces, whose products float64 sums exactly."""
    assert columns.shape[1] <= 2**15
    pieces, units, owners = [], [], []
    for owner, left in enumerate(columns):
        while largest := abs(left).max():
            unit = 2.0 ** (np.frexp(largest)[1] - 19)
            pieces.append(np.rint(left / unit))
            left = left - pieces[-1] * unit
            units.append(unit)
            owners.append(owner)
    pieces, joined = np.array(pieces), np.eye(len(columns))[:, owners] * units
    return product(product(joined, pieces @ pieces.T), joined.T)


def least_squares_of_many_rows(X, y):
    """With an intercept."""
    sums = products_of_many_rows([np.ones(len(y)), *X.T, y])
    return from_products(sums[:-1, :-1], sums[:-1, -1], sums[-1, -1], len(y))


def digits(found, right, most=16):
    """The log relative error of the worst entry. Where `right` is 0, the error is absolute."""
    right = np.atleast_1d(right)
    right = exactly([Fraction(r) for r in right] if right.dtype.kind == "U" else right)
    found = exactly(np.atleast_1d(found))
    errors = [abs(f - r) / (abs(r) if abs(r) > ZERO else 1) for f, r in zip(found, right, strict=True)]
    return float(min(most, -mp.log10(max(errors) + mp.mpf(10) ** -99)))


def conditioned(random, rows, columns, condition):
    """A matrix with singular values from 1 down to 1 / condition."""
    left = np.linalg.qr(random.normal(size=(rows, columns)))[0]
    right = np.linalg.qr(random.normal(size=(columns, columns)))[0]
    return left * np.geomspace(1, 1 / condition, columns) @ right
