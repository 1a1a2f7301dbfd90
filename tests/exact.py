"""The slow, obvious twin: least squares by the normal equations, in exact or 900-digit arithmetic."""

from fractions import Fraction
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
        return mp.mpf(numerator) / denominator

    values = np.asarray(values)
    return np.array([convert(v) for v in values.ravel().tolist()], dtype=object).reshape(values.shape)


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
    return from_products((A.T * w) @ A, (A.T * w) @ y, (w * y) @ y, len(y))


@mp.workdps(1500)
def ridge_limit(A, y, intercept=True, weights=None):
    """Ridge with a strength far below anything that matters, and a free intercept."""
    A, y = exactly(A), exactly(y)
    w = exactly(np.ones(len(y)) if weights is None else weights)
    penalty = np.diag([mp.mpf(10) ** -450 * (j >= intercept) for j in range(A.shape[1])])
    return _inverse((A.T * w) @ A + penalty) @ ((A.T * w) @ y)


def products_of_many_rows(columns):
    """All products of the columns. Each is cut into 15-bit pieces, whose products float64 sums exactly."""
    assert len(columns[0]) <= 2**23
    pieces, units, owners = [], [], []
    for owner, left in enumerate(columns):
        while left.any():
            unit = 2.0 ** (np.frexp(abs(left).max())[1] - 15)
            pieces.append(np.rint(left / unit))
            left = left - pieces[-1] * unit
            units.append(unit)
            owners.append(owner)
    pieces = np.array(pieces)
    joined = exactly(np.eye(len(columns))[:, owners] * units)
    return joined @ exactly(pieces @ pieces.T) @ joined.T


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
