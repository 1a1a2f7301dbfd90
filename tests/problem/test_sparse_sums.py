"""Splines, categories and sparse matrices, summed over their entries, against their columns in full."""

import exact
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.interpolate import BSpline

import leastwise as lw
from leastwise import _thresholds
from leastwise._kernels import device_kernels
from leastwise._kernels.double_double import DD
from leastwise._kernels.functions import b_splines
from leastwise._problem.bordered_moments import BorderedMoments
from leastwise._problem.moments import SparseMoments

ROWS = 900
RANDOM = np.random.default_rng(0)
X, Z, W = RANDOM.uniform(0, 9, ROWS), RANDOM.normal(size=ROWS), RANDOM.uniform(0.1, 9, ROWS)
DATA = {
    "x": X,
    "t": 1_750_000_000_000_000_000 + (X * 1e9).astype(int),
    "z": Z + 2000,
    "g": RANDOM.integers(40, size=ROWS),
    "y": 1e6 + np.sin(X) + Z + 0.1 * RANDOM.normal(size=ROWS),
    "close": np.sin(X) + 1e-9 * Z,
}


@pytest.fixture
def large(monkeypatch):
    """Rows are treated as a large problem's are. Calling it turns the sparse sums off, once they have run."""
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 250)
    calls = []
    for kind, name in [(SparseMoments, "of"), (BorderedMoments, "of_bands")]:
        sums_of = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *arguments, f=sums_of: calls.append(1) or f(*arguments))

    def written_out():
        assert calls
        monkeypatch.setattr(_thresholds, "SPARSITY", np.inf)
        monkeypatch.setattr(_thresholds, "SMALL_CELLS", 10**7)

    return written_out


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ spline(x, 20)",
        "y ~ spline(t, 20)",
        "close ~ spline(x, 30)",
        "y ~ spline(x, 20) - 1",
        "y ~ C(g) + poly(z, 2)",
        "y ~ z + C(g) - 1",
        "cbind(y, close) ~ spline(x, 9) + C(g) + z",
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": W}, {"penalty": lw.Ridge(1e-3)}], ids=" ".join)
def test_a_fit_equals_that_of_the_columns_written_out(formula, options, large):
    fit, new = lw.fit(formula, DATA, **options), DATA | {"x": 2 * X - 3}
    predicted = fit.predict(new)
    large()
    twin = lw.fit(formula, DATA, **options)
    stderr = lw.fit(formula, DATA).stderr if "penalty" in options else twin.stderr
    allowed = np.maximum(1e-12 * abs(twin.coef), 1e-9 * stderr)
    assert (abs(fit.coef - twin.coef) <= allowed).all()
    assert exact.digits(fit.coef.ravel(), twin.coef.ravel()) >= fit.digits
    assert_allclose(fit.stderr, twin.stderr, rtol=1e-7)
    assert_allclose(predicted, twin.predict(new), rtol=1e-9, atol=1e-11)


def test_folds_equal_those_of_the_columns_written_out(large):
    formulas = ["y ~ C(g) + poly(z, 2)", "y ~ C(g) + z", "y ~ spline(x, 20) + z"]
    losses = lw.select(formulas, DATA, cv=4).loss
    large()
    assert_allclose(losses, lw.select(formulas, DATA, cv=4).loss, rtol=1e-9)


@pytest.mark.parametrize("dense_column", [2000 + Z, 1.75e9 + Z, 1e200 * Z, np.ones(ROWS) * 0.1], ids="abcd")
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_a_sparse_matrix_with_a_column_of_any_size(dense_column, large):
    matrix = sparse.hstack([sparse.random_array((ROWS, 40), density=0.05, rng=0), dense_column[:, None]])
    lw.fit(matrix.tocsr()[:, :-1], DATA["y"])
    fit = lw.fit(matrix, DATA["y"])
    large()
    twin = lw.fit(matrix.toarray(), DATA["y"])
    assert_allclose(fit.coef, twin.coef, rtol=1e-10)
    assert fit.ranges == twin.ranges


@pytest.mark.parametrize("knots", [np.linspace(0, 9, 2), np.linspace(0, 9, 12), np.geomspace(1e-6, 9, 9)])
def test_the_spline_kernel(knots):
    padded, x = np.pad(knots, 3, mode="edge"), np.r_[knots, X[:50].clip(knots[0]), -3, 14]
    spans, values = b_splines(DD.of(x) + 1e-19 * x, knots)
    twin_spans, twin = device_kernels.b_splines(DD.of(x) + 1e-19 * x, padded)
    assert_array_equal(spans, twin_spans)
    assert (abs((values - twin).hi) <= 1e-30 * np.maximum(abs(twin.hi), 1)).all()
    spans, values = b_splines(x[:-2], knots)
    theirs = np.take_along_axis(BSpline.design_matrix(x[:-2], padded, 3).toarray().T, spans + np.c_[:4], 0)
    assert_allclose(values, theirs, rtol=1e-14)


@pytest.mark.parametrize(
    "column",
    [
        lambda labels: pd.Series(labels, dtype="str"),
        lambda labels: pd.Series(labels, dtype=pd.CategoricalDtype(["z", "a", "b"])),
        lambda labels: pl.Series(labels),
        lambda labels: pl.Series(labels, dtype=pl.Categorical),
        lambda labels: pl.Series(labels, dtype=pl.Enum(["z", "a", "b"])),
        lambda labels: pa.chunked_array([labels[:2], labels[2:]]),
        lambda labels: pa.array(labels).dictionary_encode(),
    ],
)
def test_categories_of_any_library_with_a_gap(column):
    fit = lw.fit({"g": column(["b", "a", None, "b", "a"])}, [4, 1, 99, 6, 3], missing="drop")
    assert (fit.names, fit.coef.tolist()) == (["intercept", "g[b]"], [2, 3])


@pytest.mark.parametrize(("noise", "refined"), [(1e-2, False), (1e-11, True)])
def test_the_sums_spare_a_second_pass_unless_the_residuals_would_cancel(noise, refined, large):
    y = lw.fit(X, np.sin(X), basis=lw.Spline(150)).predict(X) + noise * Z
    fit = lw.fit(X, y, basis=lw.Spline(150))
    large()
    twin = lw.fit(X, y, basis=lw.Spline(150))
    assert ("refined" in fit.method) == refined
    assert exact.digits(fit.coef, twin.coef) >= fit.digits > 8
    assert fit.residual_sd == pytest.approx(twin.residual_sd, rel=1e-7)
