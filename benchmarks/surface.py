"""Time each kind of input and each feature through each interface, beside what a user would otherwise call.

Digits are those of the worst of some fitted values, or of the worst loss, beside an answer in long double.
"""

import json
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import statsmodels.formula.api as smf
from pyarrow import csv as arrow_csv
from scipy import sparse
from scipy.interpolate import BSpline, make_lsq_spline, make_smoothing_spline
from sklearn import model_selection
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from timing import LONG, command, describe_machine, long_products, long_solve, speed, timed

import leastwise as lw
from leastwise.sklearn import LeastSquares, LeastSquaresCV

MANY = 1_000_000


@cache
def linear_data(rows, columns, targets=0):
    random = np.random.default_rng(rows + columns)
    X = random.normal(size=(rows, columns))
    y = 3 + X @ random.uniform(1, 2, (columns, targets or 1)) + random.normal(size=(rows, targets or 1))
    return X, y if targets else y[:, 0]


@cache
def curve_data(rows):
    random = np.random.default_rng(rows)
    x = random.uniform(2, 10, rows)
    return x, 3 + np.sin(x) + 0.1 * random.normal(size=rows)


def coefficients(A, y, weights=None):
    """Intercept first, with residuals in long double."""
    A = sparse.hstack([np.ones((len(y), 1)), A], "csr") if sparse.issparse(A) else np.c_[np.ones(len(y)), A]
    pulled = A.T if weights is None else A.T * weights
    gram, coef = pulled @ A, np.zeros(A.shape[1], LONG)
    for _ in range(3):
        gradient = pulled.astype(LONG) @ (y - A.astype(LONG) @ coef)
        coef += np.linalg.solve(gram.toarray() if sparse.issparse(gram) else gram, gradient.astype(float))
    return coef


def of_estimator(estimator, *data, **options):
    return lambda: np.r_[estimator.fit(*data, **options).intercept_, estimator.coef_]


def of_polars_ds(frame, **options):
    inputs = [name for name in frame.columns if name.startswith("x")]
    query = pds.lin_reg(*inputs, target="y", add_bias=True, **options)
    return lambda: np.roll(frame.select(query).item().to_numpy(), 1)


def columns_of(X, y, **more):
    return {**{f"x{j}": column.copy() for j, column in enumerate(X.T)}, "y": y, **more}


def array(change, rows=MANY, columns=20):
    X, y = linear_data(rows, columns)
    X = change(X)
    peers = {"Ridge": of_estimator(Ridge(0), X, y)}
    return lambda: lw.fit(X, y).coef, peers, coefficients(X if sparse.issparse(X) else np.asarray(X), y)


def frame(library, rows=MANY, columns=20, formula=False):
    X, y = linear_data(rows, columns)
    data = library.DataFrame(columns_of(X, y))
    inputs = data[list(data.columns[:-1])]
    peers = (
        {"polars-ds": of_polars_ds(data)}
        if library is pl
        else {"statsmodels": lambda: smf.ols("y ~ " + "+".join(inputs.columns), data).fit().params.to_numpy()}
        if formula
        else {"Ridge": of_estimator(Ridge(0), inputs, data["y"])}
    )
    arguments = ("y ~ .", data) if formula else (inputs, data["y"])
    return lambda: lw.fit(*arguments).coef, peers, coefficients(X, y)


def weighted(rows=MANY, columns=20):
    (X, y), w = linear_data(rows, columns), np.random.default_rng(0).uniform(0.1, 9, rows)
    peers = {"Ridge": of_estimator(Ridge(0), X, y, sample_weight=w)}
    return lambda: lw.fit(X, y, weights=w).coef, peers, coefficients(X, y, w)


def several_targets(rows, columns, targets):
    X, y = linear_data(rows, columns, targets)
    peers = {"Ridge": lambda: Ridge(0).fit(X, y).coef_[0]}
    return lambda: lw.fit(X, y).coef[1:, 0], peers, coefficients(X, y[:, 0])[1:]


def with_gaps(library=None, rows=MANY, columns=20):
    """One row in a hundred lacks a value."""
    X, y = linear_data(rows, columns)
    X, gaps = X.copy(), np.random.default_rng(0).choice(rows, rows // 100, replace=False)
    X[gaps, gaps % columns] = np.nan
    right = coefficients(np.delete(X, gaps, axis=0), np.delete(y, gaps))
    if library:
        data = library.DataFrame(columns_of(X, y)).fill_nan(None)
        peers = {"polars-ds": of_polars_ds(data, null_policy="skip")}
        return lambda: lw.fit("y ~ .", data, missing="drop").coef, peers, right

    def peer():
        whole = ~np.isnan(X).any(axis=1)
        return of_estimator(Ridge(0), X[whole], y[whole])()

    return lambda: lw.fit(X, y, missing="drop").coef, {"A mask, Ridge": peer}, right


def redundant(rows=MANY, columns=20):
    X, y = linear_data(rows, columns)
    twice, right = np.c_[X, X[:, 0]], coefficients(X, y)
    peers = {"LinearRegression": lambda: LinearRegression().fit(twice, y).coef_[1:-1]}
    return lambda: lw.fit(twice, y).coef[2:-1], peers, right[2:]


def category(rows, levels, kind, formula="y ~ g + x0 + x1 + x2"):
    """The digits are those of the slopes' standard errors."""
    (X, y), codes = linear_data(rows, 3), np.random.default_rng(0).integers(levels, size=rows)
    labels = pd.Series(np.array([f"site {k:04}" for k in range(levels)])[codes], dtype=kind)
    data = pd.DataFrame(columns_of(X, y + codes / levels, g=labels))
    A = sparse.hstack([sparse.eye(levels, format="csr")[codes], X, data[["y"]]], "csr").astype(LONG)
    products = (A.T @ A).toarray()
    variances = long_solve(products, np.eye(len(products))[:, -4:])[-4:]
    scatter = 1 / variances[-1, -1]
    right = np.sqrt(
        (variances.diagonal()[:3] - variances[:3, -1] ** 2 * scatter) * scatter / (rows - levels - 3)
    )
    peers = {"statsmodels": lambda: smf.ols(formula, data).fit().bse.to_numpy()[-3:]}
    return lambda: lw.fit(formula, data).stderr[-3:], peers, right


def spline(rows, knots, ordered=False):
    """The peer needs x in order."""
    x, y = curve_data(rows)
    x, y = (x[x.argsort()], y[x.argsort()]) if ordered else (x, y)
    padded, new = np.pad(np.linspace(x.min(), x.max(), knots + 2), 3, mode="edge"), np.linspace(3, 9, 9)

    def peer(method):
        order = slice(None) if ordered else x.argsort()
        return make_lsq_spline(x[order], y[order], padded, method=method)(new)

    coef = coefficients(BSpline.design_matrix(x, padded, 3)[:, 1:], y)
    right = coef[0] + BSpline.design_matrix(new, padded, 3)[:, 1:] @ coef[1:]
    peers = {"make_lsq_spline": partial(peer, "qr"), "the same, norm-eq": partial(peer, "norm-eq")}
    return lambda: lw.fit(x, y, basis=lw.Spline(knots, "even")).predict(new), peers, right


def smoothing(rows):
    """Each chooses its own smoothness, so the digits are those in common with the true curve."""
    x, new = np.linspace(2, 10, rows), np.linspace(3, 9, 9)  # The peer fails on random x.
    y = 3 + np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=rows)
    peers = {"make_smoothing_spline": lambda: make_smoothing_spline(x, y)(new)}
    return (
        lambda: lw.select(x, y, basis=lw.Spline(30), penalty=lw.Smooth()).best.predict(new),
        peers,
        3 + np.sin(new),
    )


def by_columns(rows, basis, columns):
    x, y = curve_data(rows)
    peers = {"NumPy, Ridge": lambda: of_estimator(Ridge(0), columns(x), y)()}
    return (
        lambda: lw.fit(x, y, basis=basis).coef,
        peers,
        coefficients(columns(x.astype(LONG)).astype(float), y),
    )


def waves(x, harmonics=10, period=8):
    angles = x[:, None] * np.arange(1, harmonics + 1) * (8 * np.arctan(x.dtype.type(1)) / period)
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(x), -1)


def bumps(x, centres=range(2, 11), width=0.7):
    return np.exp(-0.5 * ((x[:, None] - np.array(centres)) / width) ** 2)


def products(rows, columns, degree):
    X, y = linear_data(rows, columns)
    terms = PolynomialFeatures(degree, include_bias=False)
    coef, new = coefficients(terms.fit_transform(X), y), abs(X[:9])
    peers = {"PolynomialFeatures, Ridge": lambda: make_pipeline(terms, Ridge(0)).fit(X, y).predict(new)}
    right = coef[0] + terms.transform(new) @ coef[1:]
    return lambda: lw.fit(X, y, basis=lw.Polynomial(degree)).predict(new), peers, right


def validated(name, rows=MANY, columns=20):
    (X, y), groups = linear_data(rows, columns), np.arange(rows) % 5
    ours, theirs = {
        "folds": (lw.KFold(5, shuffle=False), model_selection.KFold(5)),
        "shuffled": (splitter := model_selection.KFold(5, shuffle=True, random_state=0), splitter),
        "last": (lw.HoldOut(last=rows // 5), model_selection.TimeSeriesSplit(2, test_size=rows // 5)),
        "groups": (lw.GroupFold(groups), model_selection.LeaveOneGroupOut()),
        "forward": (lw.Forward(4), model_selection.TimeSeriesSplit(4)),
    }[name]
    splits = list(theirs.split(X, y, groups if name == "groups" else None))[name == "last" :]
    losses = []
    for train, test in splits:
        sums = long_products(X[train], y[train])
        coef = long_solve(sums[:-1, :-1], sums[:-1, -1])
        losses.append(((y[test] - coef[0] - X[test] @ coef[1:]) ** 2).mean())
    scores = partial(model_selection.cross_val_score, Ridge(0), X, y, scoring="neg_mean_squared_error")
    peers = {"cross_val_score": lambda: [-scores(cv=splits).mean()]}
    return lambda: [lw.cross_validate(X, y, cv=ours).loss], peers, [np.mean(losses)]


def predicted(kind, rows=MANY):
    """Beside the same fit, evaluated in another library."""
    (x, y), (X, target) = curve_data(rows), linear_data(rows, 20)
    if kind == "polynomial":
        fit, new = lw.fit(x, y, basis=lw.Polynomial(8)), x
        peers = {"Polynomial": partial(np.polynomial.Polynomial.fit(x, y, 8), x)}
        terms = np.polynomial.legendre.legvander((x - 6) / 4, 8)[:, 1:]
    elif kind == "spline":
        fit, new = lw.fit(x, y, basis=lw.Spline(50, "even")), x
        padded = np.pad(np.linspace(x.min(), x.max(), 52), 3, mode="edge")
        peers = {"BSpline": partial(make_lsq_spline(np.sort(x), y[x.argsort()], padded), x)}
        terms = BSpline.design_matrix(x, padded, 3)[:, 1:]
    else:
        new, terms, y = pd.DataFrame(columns_of(X, target)).drop(columns="y"), X, target + 99
        fit, peers = lw.fit(new, y), {"Ridge": partial(Ridge(0).fit(new, y).predict, new)}
    coef = coefficients(terms, y)
    peers = {name: lambda own=own: own()[:99] for name, own in peers.items()}
    return lambda: fit.predict(new)[:99], peers, coef[0] + terms[:99] @ coef[1:]


def searching(rows, columns):
    """The digits are those of the coefficients, at one strength that both choose."""
    (X, y), alphas = linear_data(rows, columns), [1, 1e5, 1e6, 1e7]
    sums = long_products(X, y)
    right = long_solve(sums[:-1, :-1] + np.diag(np.arange(columns + 1) > 0), sums[:-1, -1])
    ours = LeastSquaresCV(penalty=[lw.Ridge(alpha / rows) for alpha in alphas])
    return of_estimator(ours, X, y), {"RidgeCV": of_estimator(RidgeCV(alphas), X, y)}, right


def estimator_on_frame(rows=MANY, columns=20):
    X, y = linear_data(rows, columns)
    data = pd.DataFrame(columns_of(X, y)).drop(columns="y")
    peers = {"Ridge": of_estimator(Ridge(0), data, y)}
    return of_estimator(LeastSquares(), data, y), peers, coefficients(X, y)


def small_file(rows, whole_command):
    X, y = linear_data(rows, 3)
    path = Path(FOLDER.name) / f"{rows}.csv"
    pd.DataFrame(columns_of(X, y)).to_csv(path, index=False)
    script = (
        "import pandas as pd, statsmodels.formula.api as smf\n"
        f"print(smf.ols('y ~ x0 + x1 + x2', pd.read_csv({str(path)!r})).fit().params.tolist())"
    )
    if whole_command:
        peers = {"pandas, statsmodels": lambda: json.loads(command("-c", script))}
        ours = lambda: json.loads(command("-m", "leastwise", "fit", path, "--json"))["coef"]  # noqa: E731
        return ours, peers, coefficients(X, y)
    peers = {
        "pandas, statsmodels": lambda: smf.ols("y ~ x0 + x1 + x2", pd.read_csv(path)).fit().params.to_numpy()
    }

    def parse():
        arrow_csv.read_csv(path)

    peers |= {"Arrow's parser alone": parse} if rows > 1000 else {}
    return lambda: lw.fit("y ~ .", path).coef, peers, coefficients(X, y)


FOLDER = tempfile.TemporaryDirectory()
CASES = {
    "Column-major, 1M × 20": partial(array, np.asfortranarray),
    "Every other column of 1M × 40": partial(array, lambda X: X[:, ::2], columns=40),
    "float32, 1M × 20": partial(array, lambda X: X.astype(np.float32)),
    "Integers, 1M × 20": partial(array, lambda X: (X * 99).astype(np.int64)),
    "Weights, 1M × 20": weighted,
    "50 targets, 300k × 20": partial(several_targets, 300_000, 20, 50),
    "2000 targets, 5000 × 10": partial(several_targets, 5000, 10, 2000),
    "Missing rows, 1M × 20": with_gaps,
    "Missing rows, Polars 1M × 20": partial(with_gaps, pl),
    "A column twice, 1M × 21": redundant,
    "pandas, 1M × 20": partial(frame, pd),
    "pandas, 200 × 5": partial(frame, pd, 200, 5),
    "Polars, 1M × 20": partial(frame, pl),
    "Polars, 5M × 3": partial(frame, pl, 5 * MANY, 3),
    "Polars, 200 × 5": partial(frame, pl, 200, 5),
    "Formula, 1M × 20": partial(frame, pd, formula=True),
    "Formula, 200 × 5": partial(frame, pd, 200, 5, formula=True),
    "Category of 12 as text, standard errors, 1M rows": partial(category, MANY, 12, "str"),
    "Category of 12 as categorical, 1M rows": partial(category, MANY, 12, "category"),
    "Category of 300, 100k rows": partial(category, 100_000, 300, "str"),
    "Category of 4, 200 rows": partial(category, 200, 4, "str"),
    "Spline, 50 knots, 1M points": partial(spline, MANY, 50),
    "Spline, 50 knots, 1M points in order": partial(spline, MANY, 50, True),
    "Spline, 500 knots, 300k points": partial(spline, 300_000, 500),
    "Spline, 8 knots, 200 points": partial(spline, 200, 8),
    "Smoothness chosen, 10,000 points": partial(smoothing, 10_000),
    "Smoothness chosen, 200 points": partial(smoothing, 200),
    "Fourier, 10 harmonics, 1M points": partial(by_columns, MANY, lw.Fourier(10, 8), waves),
    "Fourier, 10 harmonics, 200 points": partial(by_columns, 200, lw.Fourier(10, 8), waves),
    "9 Gaussians, 1M points": partial(by_columns, MANY, lw.Gaussian(range(2, 11), 0.7), bumps),
    "Degree 3 in 4 columns, 500k rows": partial(products, 500_000, 4, 3),
    "5 folds in order, 1M × 20": partial(validated, "folds"),
    "5 folds of a splitter, 1M × 20": partial(validated, "shuffled"),
    "Hold-out, 1M × 20": partial(validated, "last"),
    "5 groups, 1M × 20": partial(validated, "groups"),
    "Forward, 1M × 20": partial(validated, "forward"),
    "5 folds in order, 200 × 5": partial(validated, "folds", 200, 5),
    "predict, degree 8, 1M points": partial(predicted, "polynomial"),
    "predict, spline, 1M points": partial(predicted, "spline"),
    "predict, pandas 1M × 20": partial(predicted, "frame"),
    "predict, pandas 200 × 20": partial(predicted, "frame", 200),
    "LeastSquares, pandas 1M × 20": estimator_on_frame,
    "LeastSquaresCV, 100k × 20": partial(searching, 100_000, 20),
    "File of 200 rows, in Python": partial(small_file, 200, False),
    "File of 300k rows, in Python": partial(small_file, 300_000, False),
    "File of 200 rows, whole command": partial(small_file, 200, True),
}


def growth():
    """Each feature on 200,000 rows and on ten times as many."""
    print("\n| Feature | 200k rows, ms | 2M rows, ms | Growth |\n|---|--:|--:|--:|")
    features = {
        "Plain": lambda X, y, g: lw.fit(X, y),
        "Weights": lambda X, y, g: lw.fit(X, y, weights=g + 1),
        "Category": lambda X, y, g: lw.fit("y ~ x * C(g)", {"x": X[:, 0], "g": g, "y": y}),
        "Polynomial": lambda X, y, g: lw.fit(X[:, 0], y, basis=lw.Polynomial(5)),
        "Spline": lambda X, y, g: lw.fit(X[:, 0], y, basis=lw.Spline(20), penalty=lw.Smooth(1e-6)),
        "Fourier": lambda X, y, g: lw.fit(X[:, 0], y, basis=lw.Fourier(4, 2)),
        "Bounds": lambda X, y, g: lw.fit(X, y, constraint=lw.Bounds(1.5)),
        "Huber": lambda X, y, g: lw.fit(X, y, loss=lw.Huber()),
        "Quantile": lambda X, y, g: lw.fit(X, y, loss=lw.Quantile(0.8)),
        "SGD": lambda X, y, g: lw.fit(X, y, solver=lw.SGD()),
        "HC3": lambda X, y, g: lw.fit(X, y, errors=lw.HC3()),
        "Clustered": lambda X, y, g: lw.fit(X, y, errors=lw.Clustered(np.arange(len(y)) // 10)),
        "Leave-one-out": lambda X, y, g: lw.cross_validate(X, y),
        "Ridge search, 10 folds": lambda X, y, g: lw.select(X, y, penalty=lw.Ridge(), cv=10),
        "Groups": lambda X, y, g: lw.fit_groups(X, y, np.arange(len(y)) // 100),
        "Windows": lambda X, y, g: lw.fit_rolling(X, y, 100),
        "Accumulator": lambda X, y, g: lw.Accumulator().add(X, y),
        "Intervals": lambda X, y, g: lw.fit(X, y).interval(X),
        "Diagnostics": lambda X, y, g: lw.fit(X, y).diagnose(X, y),
    }
    for name, feature in features.items():
        few, many = (
            timed(partial(feature, *linear_data(rows, 8), np.arange(rows) % 7), 0.5)[0]
            for rows in (200_000, 2_000_000)
        )
        print(f"| {name} | {few * 1e3:.1f} | {many * 1e3:.0f} | {many / few:.1f}× |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    words = sys.argv[1:]
    describe_machine(
        "numpy", "scipy", "numba", "pandas", "polars", "polars-ds", "scikit-learn", "statsmodels"
    )
    speed(CASES, words)
    if not words or "growth" in words:
        growth()
