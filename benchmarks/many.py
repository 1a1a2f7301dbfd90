"""Many fits at once, beside the peers: `python benchmarks/many.py [WORD ...]`."""

import sys
import warnings
from functools import partial

import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols as pls
import xarray as xr
from scipy.optimize import nnls
from timing import describe_machine, exact, milliseconds, speed, timed

import leastwise as lw

RANDOM = np.random.default_rng(0)


def rows_of(rows, columns):
    X = RANDOM.normal(size=(rows, columns))
    y = X @ RANDOM.uniform(1, 2, columns) + 3 + RANDOM.normal(size=rows)
    return X, y, pl.DataFrame({f"x{j}": X[:, j] for j in range(columns)}).with_columns(y=y)


def right_of(X, y):
    return exact.least_squares(exact.with_ones(X), y).coef


def groups(rows, columns, count, ridge=0):
    (X, y, frame), labels = rows_of(rows, columns), RANDOM.permutation(rows) % count
    frame, size = frame.with_columns(g=labels), rows // count
    fit = pds.lin_reg(*frame.columns[:columns], target="y", add_bias=True, l2_reg=ridge * size)
    penalty, own = lw.Ridge(ridge) if ridge else None, labels == 0
    A = np.r_[np.c_[np.ones(size), X[own]], (ridge * size) ** 0.5 * np.eye(columns + 1)[1:]]
    return (
        lambda: lw.fit_groups("y ~ .", frame, "g", penalty=penalty).coef[0],
        {"polars-ds": lambda: np.roll(frame.group_by("g").agg(fit).filter(g=0).row(0)[1], 1)},
        exact.least_squares(A, np.r_[y[own], np.zeros(columns)]).coef,
    )


def rolling(rows, columns, window, offset=None):
    X, y, frame = rows_of(rows, columns)
    X[:, 0] = X[:, 0] if offset is None else offset + np.arange(rows)
    frame = frame.with_columns(x0=X[:, 0])
    fit = pds.rolling_lin_reg(*frame.columns[:columns], target="y", window_size=window, add_bias=True)
    peers = {"polars-ds": lambda: np.roll(frame.select(fit).row(-1)[0]["coeffs"], 1)}
    return lambda: lw.fit_rolling(X, y, window).coef[-1], peers, right_of(X[-window:], y[-window:])


def panel(tickers, days, window):
    """The peers count rows, which comes to the same where no day is missing."""
    X, y, frame = rows_of(tickers * days, 3)
    dates = np.tile(np.datetime64("2015-01-01") + np.arange(days), tickers)
    names, frame = frame.columns[:3], frame.with_columns(date=dates, ticker=np.arange(tickers).repeat(days))
    by_ds = pds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True).over("ticker")
    options = {
        "add_intercept": True,
        "mode": "coefficients",
        "rolling_kwargs": pls.RollingKwargs(window_size=window),
    }
    by_ols = pls.compute_rolling_least_squares("y", *map(pl.col, names), **options).over("ticker")
    peers = {
        "polars-ds": lambda: np.roll(frame.select(by_ds).row(-1)[0]["coeffs"], 1),
        "polars-ols": lambda: np.roll(list(frame.select(by_ols).row(-1)[0].values()), 1),
    }
    ours = partial(lw.fit_rolling, "y ~ .", frame, f"{window}D", by="date", groups="ticker")
    return lambda: ours().coef[-1], peers, right_of(X[-window:], y[-window:])


def unmixing(rows, columns, targets):
    X = RANDOM.uniform(size=(rows, columns))
    shares = RANDOM.uniform(size=(columns, targets)) * (RANDOM.uniform(size=(columns, targets)) < 0.5)
    spectra = (X @ shares + 0.05 * RANDOM.normal(size=(rows, targets))).T.copy()
    free = nnls(X, spectra[0])[0] > 0
    return (
        lambda: lw.fit(X, spectra.T, intercept=False, constraint=lw.Bounds(0)).coef[free, 0],
        {"nnls in a loop": lambda: next(iter([nnls(X, one)[0] for one in spectra]))[free]},
        exact.least_squares(X[:, free], spectra[0]).coef,
    )


def cube(*shape):
    years = 1850.0 + np.arange(shape[0])
    values = 0.01 * years[:, None, None] + RANDOM.normal(size=shape)
    values[RANDOM.uniform(size=shape) < 0.03] = np.nan
    data, known = xr.DataArray(values, {"year": years}, ("year", "lat", "lon")), ~np.isnan(values[:, 0, 0])
    return (
        lambda: lw.fit(data.year, data, missing="drop").coef[:, 0, 0],
        {"xarray polyfit": lambda: data.polyfit("year", 1).polyfit_coefficients.values[::-1, 0, 0]},
        right_of(years[known, None], values[known, 0, 0]),
    )


CASES = {
    "Bounds(0), 200 × 8, 20,000 targets": partial(unmixing, 200, 8, 20_000),
    "Trends in a 150 × 120 × 200 cube, 3% missing": partial(cube, 150, 120, 200),
    **{
        f"{count:,} groups in {rows // 1000:,}k × {columns}{', ridge' * bool(ridge)}": partial(
            groups, rows, columns, count, ridge
        )
        for rows, columns, count in [
            (10**6, 2, 100_000),
            (10**6, 5, 10_000),
            (300_000, 12, 300),
            (300_000, 30, 1000),
        ]
        for ridge in (0, 0.25)
    },
    "Window of 90 days, 500 groups × 2,500 × 3": partial(panel, 500, 2500, 90),
    "Window 250 on 1M × 5": partial(rolling, 1_000_000, 5, 250),
    "Window 60 on 1M × 2, timestamps": partial(rolling, 1_000_000, 2, 60, 1_750_000_000),
    "Window 5000 on 200k × 10": partial(rolling, 200_000, 10, 5000),
}


def awkward():
    X, y, _ = rows_of(20_000, 3)
    rare, labels, times = (
        np.c_[X[:, :2], RANDOM.uniform(size=20_000) < 0.02],
        np.arange(20_000) // 10,
        np.arange(1e4),
    )
    twin, (wide, far, _) = (
        np.c_[X[:, :2], np.where(labels % 2, X[:, 2], X[:, 0] - X[:, 1])],
        rows_of(2000, 1000),
    )

    def by_group(x, **options):
        return partial(lw.fit_groups, x, y, labels, **options)

    def accumulated():
        (sums := lw.Accumulator()).add(wide, far)
        return sums.fit()

    def powers(degree):
        return partial(lw.fit_rolling, times, y[:10_000], 20, basis=lw.Polynomial(degree))

    pairs = {
        "2,000 groups of 10, a rare 0/1 column": (by_group(rare), by_group(X)),
        "The same, a term redundant in half": (by_group(twin), by_group(X)),
        "The same, a ridge": (by_group(X, penalty=lw.Ridge(0.1)), by_group(X)),
        "The same, Bounds(0)": (by_group(X - 1, constraint=lw.Bounds(0)), by_group(X)),
        "Window 20 on 10,000 rows, degree 5 beside 4": (powers(5), powers(4)),
        "The same, degree 6": (powers(6), powers(4)),
        "Accumulator beside fit, 2,000 × 1,000": (
            accumulated,
            partial(lw.fit, wide, far),
        ),
    }
    print("\n| Awkward work | ms | Its plain neighbour, ms | Ratio |\n|---|--:|--:|--:|")
    for name, calls in pairs.items():
        ours, plain = (timed(call, 0.5)[0] for call in calls)
        print(f"| {name} | {milliseconds(ours)} | {milliseconds(plain)} | {ours / plain:.1f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    describe_machine("numpy", "numba", "scipy", "polars", "polars-ds", "polars-ols", "xarray")
    speed(CASES, sys.argv[1:])
    if "awkward" in sys.argv or not sys.argv[1:]:
        awkward()
