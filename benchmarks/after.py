"""Standard errors, intervals, prediction and the estimator, beside their peers. Words select the cases."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import Ridge
from timing import describe_machine, speed

import leastwise as lw
from leastwise._api.result import model_of
from leastwise.sklearn import LeastSquares


def problem(rows, columns):
    random = np.random.default_rng(0)
    X, new = random.normal(size=(2, rows, columns))
    return X, X @ random.normal(size=columns) + random.normal(size=rows) * (1 + abs(X[:, 0])), new


def in_long_double(X, y):
    """The terms, the inverse of their cross-products, the coefficients and the residuals."""
    A = sm.add_constant(X).astype(np.longdouble)
    gram = np.einsum("ij,ik->jk", A, A)
    inverse = np.linalg.inv(gram.astype(float)).astype(np.longdouble)
    inverse += inverse @ (np.eye(len(gram)) - gram @ inverse)
    coef = inverse @ (y @ A)
    return A, inverse, coef, y - A @ coef


def errors(rows, columns, kind):
    (X, y, _), groups = problem(rows, columns), np.arange(rows) // 10
    (A, inverse, _, left), ones = in_long_double(X, y), sm.add_constant(X)
    moves = A @ inverse
    scores = moves * left[:, None]
    if kind == "HC3":
        ours, options = lw.HC3(), {"cov_type": "HC3"}
        variances = ((scores / (1 - (moves * A).sum(axis=1))[:, None]) ** 2).sum(axis=0)
    elif kind == "clustered":
        ours, options = lw.Clustered(groups), {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
        variances = (scores.reshape(-1, 10, columns + 1).sum(axis=1) ** 2).sum(axis=0)
        variances *= rows / (rows - 10) * (rows - 1) / (rows - columns - 1)
    else:
        ours, options = lw.NeweyWest(9), {"cov_type": "HAC", "cov_kwds": {"maxlags": 9}}
        lagged = [(scores[k:] * scores[:-k]).sum(axis=0) * (10 - k) / 5 for k in range(1, 10)]
        variances = (scores**2).sum(axis=0) + sum(lagged)
    peers = {"statsmodels": lambda: sm.OLS(y, ones).fit(**options).bse}
    return lambda: lw.fit(X, y, errors=ours).stderr, peers, np.sqrt(variances)


def intervals(rows, columns, with_fit):
    """Confidence intervals under HC3, or prediction intervals from a plain fit that is ready."""
    X, y, new = problem(rows, columns)
    (A, inverse, coef, left), ones, more = in_long_double(X, y), sm.add_constant(X), sm.add_constant(new)
    fit, peer = lw.fit(X, y), sm.OLS(y, ones).fit()
    if with_fit:
        moves = A @ inverse
        scores = moves * (left / (1 - (moves * A).sum(axis=1)))[:, None]
        cov, noise = np.einsum("ij,ik->jk", scores, scores), 0
    else:
        cov = inverse * (noise := left @ left / fit.residual_df)
    right = more[:99] @ coef + model_of(fit).critical_value(0.95) * np.sqrt(
        (more[:99] @ cov * more[:99]).sum(axis=1) + noise
    )

    def ours():
        if with_fit:
            return lw.fit(X, y, errors=lw.HC3()).interval(new, "confidence")[1][:99]
        return fit.interval(new)[1][:99]

    def theirs():
        own = sm.OLS(y, ones).fit(cov_type="HC3", use_t=True) if with_fit else peer
        return own.get_prediction(more).conf_int(obs=not with_fit)[:99, 1]

    return ours, {"statsmodels": theirs}, right


def diagnostics(rows, columns):
    X, y, _ = problem(rows, columns)
    (A, inverse, _, left), ones, fit = in_long_double(X, y), sm.add_constant(X), lw.fit(X, y)
    leverage, peer = (A[:99] @ inverse * A[:99]).sum(axis=1), sm.OLS(y, ones).fit()
    right = (left[:99] / (1 - leverage)) ** 2 * leverage / (left @ left / fit.residual_df) / (columns + 1)
    peers = {"statsmodels": lambda: peer.get_influence().cooks_distance[0][:99]}
    return lambda: fit.diagnose(X, y).cooks_distance[:99], peers, right


def prediction(rows, columns, order="C"):
    X, y, new = problem(rows, columns)
    fit, new = lw.fit(X, y, intercept=False), np.asarray(new, order=order)
    precise = model_of(fit).precise_coef()[:, 0]
    right = new[:999] @ (precise.hi.astype(np.longdouble) + precise.lo)
    return lambda: fit.predict(new)[:999], {"X @ w": lambda: (new @ fit.coef)[:999]}, right


def estimator(rows, columns):
    X, y, _ = problem(rows, columns)
    peers = {"Ridge": lambda: Ridge(alpha=0).fit(X, y).coef_}
    return lambda: LeastSquares().fit(X, y).coef_, peers, in_long_double(X, y)[2][1:]


CASES = {
    "HC3 fit, then intervals for as many rows, 1M × 20": lambda: intervals(10**6, 20, True),
    "HC3 fit, 1M × 20": lambda: errors(10**6, 20, "HC3"),
    "HC3 fit, 200 × 5": lambda: errors(200, 5, "HC3"),
    "Newey-West fit, 9 lags, 1M × 20": lambda: errors(10**6, 20, "Newey-West"),
    "Clustered fit, 100k groups, 1M × 20": lambda: errors(10**6, 20, "clustered"),
    "Prediction intervals, 1M × 20": lambda: intervals(10**6, 20, False),
    "Prediction intervals, 100k × 100": lambda: intervals(10**5, 100, False),
    "Prediction intervals, 200 × 5": lambda: intervals(200, 5, False),
    "Diagnostics, 1M × 20": lambda: diagnostics(10**6, 20),
    "predict, 1M × 20": lambda: prediction(10**6, 20),
    "predict, 1M × 20, column-major": lambda: prediction(10**6, 20, "F"),
    "predict, 5M × 5": lambda: prediction(5 * 10**6, 5),
    "predict, 200k × 100": lambda: prediction(200_000, 100),
    "predict, 200 × 5": lambda: prediction(200, 5),
    "LeastSquares().fit, 1M × 20": lambda: estimator(10**6, 20),
    "LeastSquares().fit, 200 × 5": lambda: estimator(200, 5),
}


def reports():
    print("\n| Report | Seconds | kB |\n|---|--:|--:|")
    for rows in (100, 10**7):
        X, y, _ = problem(rows, 5)
        with tempfile.TemporaryDirectory() as folder:
            fit, path, start = lw.fit(X, y), Path(folder) / "report.html", time.perf_counter()
            fit.report(X, y, path=path)
            print(f"| {rows:,} × 5 | {time.perf_counter() - start:.1f} | {path.stat().st_size / 1e3:.0f} |")


if __name__ == "__main__":
    describe_machine("numpy", "numba", "statsmodels", "scikit-learn")
    speed(CASES, sys.argv[1:])
    if not sys.argv[1:]:
        reports()
