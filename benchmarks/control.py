"""Time `lw.select` and constrained fits beside their peers, with accuracy beside time.

Run it on a quiet machine: `python benchmarks/control.py [WORD ...]`. Words choose cases by name.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from cvmatrix.cvmatrix import CVMatrix
from scipy.optimize import nnls
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from timing import LONG, describe_machine, long_products, long_solve, speed

import leastwise as lw
from leastwise._data.selection import shuffled

ALPHAS = np.logspace(-3, 5, 50)
CHECKED = [0, 25, 49]  # The strengths whose losses are compared with the reference.


def linear_data(rows, columns, correlation=0.0):
    random = np.random.default_rng(rows + columns)
    X = random.normal(size=(rows, columns)) * (1 - correlation) ** 0.5
    X += correlation**0.5 * random.normal(size=(rows, 1))
    return X, 3 + X @ random.normal(size=columns) + random.normal(size=rows) * columns**0.5 / 3


def fold_losses(products, penalties, sizes=None):
    """From each fold's products of [1 X y], in extended precision."""
    losses = []
    for penalty, size in zip(penalties, sizes or [len(products[0]) - 1] * len(penalties), strict=True):
        total = 0
        for own in products:
            train, coef = sum(products) - own, np.zeros(len(own), dtype=LONG)
            gram = train[:size, :size] + penalty * train[0, 0] * np.diag(np.arange(size) > 0)
            coef[:size], coef[-1] = long_solve(gram, train[:size, -1]), -1
            total += coef @ own @ coef
        losses.append(total / sum(products)[0, 0])
    return np.array(losses)


def shuffled_folds(rows):
    """Those of `KFold(10)`, which the peers get ready-made."""
    labels = shuffled(rows, 0, 0, rows) // (rows // 10)
    return [np.flatnonzero(labels == fold) for fold in range(10)]


def ridge_folds(rows, columns, correlation=0.0):
    X, y = linear_data(rows, columns, correlation)
    folds, strengths = shuffled_folds(rows), ALPHAS / rows

    def peer():
        matrices = CVMatrix(center_X=True, center_Y=True, scale_X=False, scale_Y=False, copy=False)
        matrices.fit(X, y)
        total = 0
        for test in folds:
            (gram, cross), (mean_x, _, mean_y, _) = matrices.training_XTX_XTY(test)
            values, vectors = np.linalg.eigh(gram)
            coef = vectors @ (vectors.T @ cross / (values[:, None] + strengths * (rows - len(test))))
            total += ((y[test, None] - mean_y - (X[test] - mean_x) @ coef) ** 2).sum(axis=0)
        return total[CHECKED] / rows

    ridges = list(map(lw.Ridge, strengths))
    right = fold_losses([long_products(X[test], y[test]) for test in folds], strengths[CHECKED])
    return (
        lambda: lw.select(X, y, penalty=ridges, cv=lw.KFold(10)).loss[CHECKED],
        {"cvmatrix + eigh": peer},
        right,
    )


def floor(X, with_eigenvectors):
    """What no method avoids, if there are more columns than rows."""

    def work():
        products = X @ X.T
        if with_eigenvectors:
            np.linalg.eigh(products)

    return {"eigh(X @ X.T)" if with_eigenvectors else "X @ X.T": work} if len(X) < X.shape[1] else {}


def ridge_leave_one_out(rows, columns, correlation=0.0):
    X, y = linear_data(rows, columns, correlation)
    ridges, right = list(map(lw.Ridge, ALPHAS / (rows - 1))), []
    centred, targets = X.astype(LONG) - X.mean(axis=0, dtype=LONG), y - y.mean(dtype=LONG)
    gram = centred.T @ centred if rows > columns else centred @ centred.T
    for alpha in ALPHAS[CHECKED]:
        identity = np.eye(len(gram), dtype=LONG)
        if rows > columns:
            solved = centred @ long_solve(gram + alpha * identity, identity)
            residuals = (targets - solved @ (centred.T @ targets)) / (
                1 - 1 / LONG(rows) - (solved * centred).sum(axis=1)
            )
        else:
            inverse = long_solve(gram + alpha * identity + columns, identity - 1 / LONG(rows))
            residuals = inverse @ targets / inverse.diagonal()
        right.append((residuals**2).mean())

    def peer():
        return RidgeCV(ALPHAS, store_cv_results=True).fit(X, y).cv_results_[:, CHECKED].mean(axis=0)

    return lambda: lw.select(X, y, penalty=ridges).loss[CHECKED], {"RidgeCV": peer} | floor(X, True), right


def degrees(rows, most):
    random = np.random.default_rng(most)
    x = random.uniform(2, 10, rows)
    y, folds = np.sin(x) + 0.1 * random.normal(size=rows), shuffled_folds(rows)

    def peer():
        total = np.zeros(most + 1)
        for test in folds:
            train = np.delete(x, test), np.delete(y, test)
            for degree in range(most + 1):
                total[degree] += (
                    (y[test] - np.polynomial.Polynomial.fit(*train, degree)(x[test])) ** 2
                ).sum()
        return total / rows

    terms = np.polynomial.legendre.legvander((x.astype(LONG) - 6) / 4, most)[:, 1:]
    right = fold_losses(
        [long_products(terms[test], y[test]) for test in folds], [0] * (most + 1), range(1, most + 2)
    )
    bases = list(map(lw.Polynomial, range(most + 1)))
    return lambda: lw.select(x, y, basis=bases, cv=lw.KFold(10)).loss, {"Polynomial.fit loop": peer}, right


def components(rows, columns, count):
    X, y = linear_data(rows, columns)
    X *= np.geomspace(3, 1, columns)
    products = long_products(X, y)
    centred = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / rows
    gram, axes = centred[:-1, :-1], np.linalg.eigh(centred[:-1, :-1].astype(float))[1].astype(LONG)
    for _ in range(2):  # Newton's method on the eigenvectors.
        turned, overlaps = axes.T @ gram @ axes, axes.T @ axes
        values = turned.diagonal() / overlaps.diagonal()
        axes += axes @ ((turned - overlaps * values) / (values - values[:, None] + np.eye(columns)))
    axes = axes[:, -count:]
    right = axes @ long_solve(axes.T @ gram @ axes, axes.T @ centred[:-1, -1])

    def peer():
        pca = PCA(count)
        return LinearRegression().fit(pca.fit_transform(X), y).coef_ @ pca.components_

    return (
        lambda: lw.fit(X, y, constraint=lw.Principal(count)).coef[1:],
        {"PCA + LinearRegression": peer},
        right,
    )


def non_negative(rows, columns, correlation=0.0):
    X, y = linear_data(rows, columns, correlation)
    free, products, right = nnls(X, y)[0] > 0, long_products(X, y)[1:, 1:], np.zeros(columns, dtype=LONG)
    right[free] = long_solve(products[:-1, :-1][free][:, free], products[:-1, -1][free])
    return (
        lambda: lw.fit(X, y, intercept=False, constraint=lw.Bounds(0)).coef,
        {"nnls": lambda: nnls(X, y)[0]},
        right,
    )


def ridge(rows, columns):
    X, y = linear_data(rows, columns)
    centred, targets = X.astype(LONG) - X.mean(axis=0, dtype=LONG), y - y.mean(dtype=LONG)
    if rows > columns:
        right = long_solve(centred.T @ centred + rows * np.eye(columns), centred.T @ targets)
    else:
        right = centred.T @ long_solve(centred @ centred.T + rows * np.eye(rows), targets)
    return (
        lambda: lw.fit(X, y, penalty=lw.Ridge(1)).coef[1:],
        {"Ridge": lambda: Ridge(rows).fit(X, y).coef_} | floor(X, False),
        right,
    )


CASES = {
    "10 folds × 50 strengths, 100k × 100": partial(ridge_folds, 100_000, 100),
    "10 folds × 50 strengths, 400k × 30, correlated": partial(ridge_folds, 400_000, 30, 0.95),
    "10 folds × 50 strengths, 1000 × 10": partial(ridge_folds, 1000, 10),
    "Leave-one-out × 50 strengths, 100k × 100": partial(ridge_leave_one_out, 100_000, 100),
    "Leave-one-out × 50 strengths, 300k × 15, correlated": partial(ridge_leave_one_out, 300_000, 15, 0.95),
    "Leave-one-out × 50 strengths, 200 × 10": partial(ridge_leave_one_out, 200, 10),
    "Leave-one-out × 50 strengths, 200 × 20,000": partial(ridge_leave_one_out, 200, 20_000),
    "Leave-one-out × 50 strengths, 500 × 5000": partial(ridge_leave_one_out, 500, 5000),
    "Degrees 0 to 12, 10 folds, 1M points": partial(degrees, 1_000_000, 12),
    "Degrees 0 to 8, 10 folds, 100 points": partial(degrees, 100, 8),
    "10 principal components, 1M × 50": partial(components, 1_000_000, 50, 10),
    "5 principal components, 500 × 20": partial(components, 500, 20, 5),
    "Non-negative, 1M × 20": partial(non_negative, 1_000_000, 20),
    "Non-negative, 200k × 80, correlated": partial(non_negative, 200_000, 80, 0.9),
    "Non-negative, 200 × 10": partial(non_negative, 200, 10),
    "One ridge, 1M × 20": partial(ridge, 1_000_000, 20),
    "One ridge, 200 × 20,000": partial(ridge, 200, 20_000),
    "One ridge, 200 × 10": partial(ridge, 200, 10),
}


def memory():
    print("\n| Leave-one-out on 20 columns | X, MB | Peak extra memory, MB |\n|---|--:|--:|")
    for rows, count in ((100_000, 50), (100_000, 500), (1_000_000, 50)):
        X, y = linear_data(rows, 20)
        tracemalloc.start()
        lw.select(X, y, penalty=map(lw.Ridge, np.logspace(-6, 1, count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {rows:,} rows × {count} strengths | {X.nbytes / 1e6:.0f} | {peak / 1e6:.1f} |")


if __name__ == "__main__":
    words = sys.argv[1:]
    describe_machine("numpy", "scipy", "numba", "scikit-learn", "cvmatrix")
    speed(CASES, words)
    if not words or "memory" in words:
        memory()
