"""Time `lw.fit` beside its peers, with accuracy beside time, and print Markdown tables.

Run it on a quiet machine: `python benchmarks/fit.py [WORD ...]`. Words choose cases by name.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge
from timing import describe_machine, exact, speed

import leastwise as lw

# Exact arithmetic is too slow for more columns than this.
MOST_EXACT_COLUMNS = 25


def linear_data(rows, columns, condition=1, noise=1):
    random = np.random.default_rng(rows + columns)
    if condition == 1:
        X = random.normal(size=(rows, columns))
    else:
        X = exact.conditioned(random, rows, columns, condition) * rows**0.5
    return X, 3 + X @ random.normal(size=columns) + noise * random.normal(size=rows)


def reference(X, y):
    """Exact coefficients or, for many columns, ones refined with residuals in extended precision."""
    if X.shape[1] <= MOST_EXACT_COLUMNS:
        return exact.least_squares_of_many_rows(X, y).coef
    A = np.column_stack([np.ones(len(y)), X])
    gram, coef = A.T @ A, np.zeros(A.shape[1], dtype=np.longdouble)
    for _ in range(3):
        blocks = ((A[k : k + 999].astype(np.longdouble), y[k : k + 999]) for k in range(0, len(y), 999))
        coef += np.linalg.solve(gram, sum((b - a @ coef) @ a for a, b in blocks).astype(float))
    return coef


def scikit_learn(estimator, X, y):
    def run():
        model = estimator.fit(X, y)
        return np.r_[model.intercept_, model.coef_]

    return run


def polars_ds(X, y):
    frame = pl.DataFrame({**{f"x{j}": column.copy() for j, column in enumerate(X.T)}, "y": y})
    query = pds.lin_reg(*frame.columns[:-1], target="y", add_bias=True)
    return lambda: np.roll(frame.select(query).item().to_numpy(), 1)


def lstsq(X, y):
    A = np.column_stack([np.ones(len(y)), X])
    return lambda: np.linalg.lstsq(A, y)[0]


PEERS = {
    "polars-ds": polars_ds,
    "Ridge": partial(scikit_learn, Ridge(alpha=0)),
    "LinearRegression": partial(scikit_learn, LinearRegression()),
    "statsmodels": lambda X, y: lambda: sm.OLS(y, sm.add_constant(X)).fit().params,
    "lstsq": lstsq,
    "X.T @ X": lambda X, y: lambda: (X.T @ X, None)[1],
}


def linear(rows, columns, peers, condition=1, noise=1):
    X, y = linear_data(rows, columns, condition, noise)
    return lambda: lw.fit(X, y).coef, {name: PEERS[name](X, y) for name in peers}, reference(X, y)


def polynomial(rows, degree, bell=False):
    random = np.random.default_rng(degree)
    x = random.normal(6, 1, rows) if bell else random.uniform(2, 10, rows)
    x = np.rint(x * 2**11) / 2**11  # On a grid, so that the exact answer is quick.
    y = np.sin(x) + 0.1 * random.normal(size=rows)
    grid, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    means = exact.exactly(np.bincount(inverse, (y := np.rint(y * 2**30) / 2**30))) / counts
    right = exact.least_squares(exact.powers(grid, degree), means, counts).coef
    peers = {"Polynomial.fit": lambda: np.polynomial.Polynomial.fit(x, y, degree).convert().coef}
    return lambda: lw.fit(x, y, basis=lw.Polynomial(degree)).coef, peers, right


def wide(rows, columns):
    """Without an intercept, both answers are Xᵀ(XXᵀ)⁻¹y. Whole numbers make XXᵀ exact."""
    random = np.random.default_rng(rows)
    X, y = random.integers(-999, 999, (rows, columns)).astype(float), random.normal(size=rows)
    dual = np.zeros(rows, dtype=np.longdouble)
    for _ in range(3):
        dual += np.linalg.solve(X @ X.T, (y - (X @ X.T) @ dual).astype(float))
    return lambda: lw.fit(X, y, intercept=False).coef, {"lstsq": lambda: np.linalg.lstsq(X, y)[0]}, dual @ X


TALL = ["polars-ds", "Ridge"]
SMALL = ["LinearRegression", "statsmodels"]
CASES = {
    "5M × 5": partial(linear, 5_000_000, 5, TALL),
    "3M × 9": partial(linear, 3_000_000, 9, TALL),
    "1M × 20": partial(linear, 1_000_000, 20, TALL),
    "1M × 20, noise 0.01": partial(linear, 1_000_000, 20, TALL, noise=0.01),
    "1M × 20, no noise": partial(linear, 1_000_000, 20, TALL, noise=0),
    "1M × 32": partial(linear, 1_000_000, 32, TALL),
    "700k × 64": partial(linear, 700_000, 64, TALL),
    "500k × 100": partial(linear, 500_000, 100, TALL),
    "300k × 128": partial(linear, 300_000, 128, TALL),
    "100k × 500": partial(linear, 100_000, 500, ["lstsq", "X.T @ X"]),
    "50k × 1000": partial(linear, 50_000, 1000, ["lstsq", "X.T @ X"]),
    "1M × 20, condition 1e9": partial(linear, 1_000_000, 20, ["lstsq"], 1e9),
    "2M × 12, condition 1e11": partial(linear, 2_000_000, 12, ["lstsq"], 1e11),
    "Degree 10, 5M points": partial(polynomial, 5_000_000, 10),
    "Degree 6, 3M points": partial(polynomial, 3_000_000, 6),
    "Degree 15, 2M points": partial(polynomial, 2_000_000, 15),
    "Degree 10, 5M points, bell-shaped x": partial(polynomial, 5_000_000, 10, bell=True),
    "200 × 20,000": partial(wide, 200, 20_000),
    "30 × 2": partial(linear, 30, 2, SMALL),
    "200 × 5": partial(linear, 200, 5, SMALL),
    "1000 × 10": partial(linear, 1000, 10, SMALL),
    "5000 × 20": partial(linear, 5000, 20, SMALL),
}


def memory():
    print("\n| Work | X, MB | Peak extra memory, MB |\n|---|--:|--:|")
    X, y = linear_data(500_000, 100)
    for name, inputs in {"float64": X, "float32": X.astype(np.float32)}.items():
        tracemalloc.start()
        lw.fit(inputs, y)
        peak = tracemalloc.get_traced_memory()[1]
        print(f"| 500k × 100, {name} | {inputs.nbytes / 1e6:.0f} | {peak / 1e6:.1f} |")
        tracemalloc.stop()


def demo():
    print("\n| `leastwise demo` | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache:
        for run in ("First run, compiling", "Later runs"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "leastwise", "demo"]
            subprocess.run(
                command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True, capture_output=True
            )
            print(f"| {run} | {time.perf_counter() - start:.1f} |")


def nist():
    """Needs NIST's data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared/data/nist"
    if not folder.is_dir():
        return
    print("\n| NIST set | float64 limit | leastwise | its stderr | lstsq | statsmodels | LinearRegression |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, right in json.loads((folder / "certified.json").read_text()).items():
        table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        X, y, degree, intercept = table[:, 1:], table[:, 0], right.get("degree"), right["intercept"]
        fit = lw.fit(X, y, basis=degree and lw.Polynomial(degree), intercept=intercept)
        X = X ** np.arange(1, degree + 1) if degree else X
        A = sm.add_constant(X) if intercept else X
        model = scikit_learn(LinearRegression(fit_intercept=intercept), X, y)
        peers = [np.linalg.lstsq(A, y)[0], sm.OLS(y, A).fit().params, model()[1 - intercept :]]
        pairs = [(fit.coef, "coef"), (fit.stderr, "stderr"), *((coef, "coef") for coef in peers)]
        cells = [f"{max(0, exact.digits(found, right[key], 15)):.1f}" for found, key in pairs]
        print(f"| {name} | {right['float64_limit_digits']:.1f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    words = sys.argv[1:]
    describe_machine("numpy", "numba", "scikit-learn", "statsmodels", "polars", "polars-ds")
    speed(CASES, words)
    for section in (memory, demo, nist):
        if not words or section.__name__ in words:
            section()
