"""Fits of every kind, for the tests of saving and exporting."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import leastwise as lw

AWKWARD = ["</script>", "=1+1", 'a"; --', "*/", "$x$", "[red]", "it's \\", "??/", "coding: utf_7", "é\nü"]
_ROWS = np.arange(60)
DATA = pd.DataFrame(
    {
        "year": 1896 + 2 * _ROWS,
        "u": 2 + np.sin(_ROWS),
        "n": _ROWS % 3,
        "day": np.datetime64("2024-01-01") + _ROWS**2 % 97,
        "season": np.sin(_ROWS**2 % 97 / 9) + np.sin(_ROWS**3) / 9,
        "site": [AWKWARD[k % 10] for k in _ROWS],
        "w": 1.0 + _ROWS % 5,
        "y": 10 + np.cos(_ROWS / 9) + np.sin(_ROWS**2) / 5,
        **{name: np.cos(_ROWS * (k + 2)) for k, name in enumerate([*AWKWARD, "int", "pow", "lambda", "U"])},
    }
)
_FUNCTIONS = "log1p(u/1e9) + expm1(u) + log2(u) + abs(u - 2) + ceil(u) + floor(-3*u)"
_FUNCTIONS += " + max(u, 2.5) + I((u > 2)/(n < 9))"
MODELS = {
    "degree 8": ("y ~ poly(year, 8)", {}),
    "degree 20": ("y ~ poly(year, 20)", {}),
    "plain": ("y ~ year + u", {"weights": "w", "errors": lw.Clustered("n")}),
    "constant": ("y ~ 1", {"sigma": 2}),
    "no intercept": ("log(y) ~ u + I(-u^2) + I(1 - -n) + I(n/2) - 1", {"errors": lw.HC3()}),
    "bases": ("y ~ spline(year, 3) + fourier(day, 2, 30) + gaussian(u, 3, 0.5)", {"errors": lw.NeweyWest()}),
    "categories": ("y ~ site*u + C(n)", {}),
    "dates as categories": ("y ~ C(day) - 1", {}),
    "functions": (f"y ~ {_FUNCTIONS} + log10(w) + atan(w) + sqrt(w)", {}),
    "spellings": (
        'y ~ ns(year, 3) + ifelse(u > 2, log(u - 2), 0) + I(site == "*/") + round(season) + offset(scale(u))',
        {},
    ),
    "computed categories": (
        "y ~ C(n, Sum) + cut(u, 2):C(w > 2) + bs(year, df=3, degree=1)",
        {"errors": lw.Clustered(["w", "site"])},
    ),
    "absorbed": ("cbind(y, season) ~ poly(u, 2) | site + n", {"weights": "w", "errors": lw.Clustered("w")}),
    "awkward names": ("cbind(y, w) ~ . - site", {}),
    "redundant": ("y ~ u + I(2*u) + n", {}),
    "penalised": (
        "y ~ u + n",
        {"penalty": lw.Ridge(0.1, matrix={"u": 2, ...: 1}), "constraint": lw.Ball(0.01)},
    ),
    "bounded": ("y ~ u + n + w", {"constraint": lw.Bounds({"u": 1}) & lw.Equal([0, 0, 1, -1])}),
    "smooth": ("cbind(y, u) ~ spline(year, 9)", {"penalty": lw.Smooth([1e-4, 1e-6])}),
    "ruled": ("y ~ u", {"loss": lw.Bisquare(), "sigma": "0.1 * u"}),
    "smooths": (
        "y ~ s(year, 5, by=C(n)) + s(day, 6, period=30) + w",
        {"constraint": lw.Between({"w": 1}, -9)},
    ),
    "surface": ("cbind(y, season) ~ smooth(year, u, 1)", {}),
    "shaped": ("y ~ smooth(year)", {"constraint": lw.Decreasing() & lw.Convex("year")}),
    "many knots": ("y ~ spline(year, 450)", {"penalty": lw.Smooth()}),
    "apart": ("cbind(y, season) ~ u", {"sigma": {"y": "w", "season": 0.5}, "counts": "n"}),
    "serial": ("season ~ day", {}),
    "robust": ("y ~ u", {"loss": lw.Huber()}),
    "quantile": ("y ~ u + n", {"loss": lw.Quantile(0.3), "constraint": lw.Principal(1)}),
    "lasso": ("y ~ poly(year, 3) + site + u*w + day", {"penalty": lw.Lasso(0.12, keep="u")}),
    "net": ("cbind(y, season) ~ u + year + n + w + day", {"penalty": lw.ElasticNet([0.08, 0.2], 0.9)}),
    "subset": ("y ~ u + C(n) + spline(year, 2) + site", {"constraint": lw.Subset(2)}),
    "pls": ("y ~ u + year + n", {"constraint": lw.PLS(2, standardize=True)}),
    "unknowns": (
        "cbind(y, season) ~ C(n) + fourier(year, 1, P) + sin((day - 2024-01-01)/c)",
        {"unknown": {"P": 110, "c": (3, 30)}},
    ),
    "unknown offset": (
        "log(y) ~ offset(a + cos((year - 1896)/b)/9) - 1",
        {"unknown": {"a": 2, "b": (9, 30)}, "loss": lw.Huber()},
    ),
    "descent": ("y ~ year", {"solver": lw.SGD(start=[1, 0], seed=3)}),
}


@cache
def fitted(name):
    formula, options = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=lw.RankWarning):
        return lw.fit(formula, DATA, **options)
