"""Best subsets beside trying them all, and partial least squares beside exact arithmetic."""

import itertools
import json

import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from exact import exactly, mp, product
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 7)) + RANDOM.normal(size=(40, 1))
Y, W = X @ [3, -2, 0, 0, 1, 0, 0.3] + RANDOM.normal(size=40), RANDOM.uniform(0.2, 5, 40)
WIDE = np.c_[X, RANDOM.normal(size=(40, 60))]


def rss(columns, y, intercept=True):
    A = np.c_[np.ones((len(y), int(intercept))), columns]
    return ((y - A @ np.linalg.lstsq(A, y)[0]) ** 2).sum()


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_no_other_subset_fits_better(seed, intercept, redundant):
    random = np.random.default_rng(seed)
    x = random.normal(size=(random.integers(6, 30), 8)) @ random.normal(size=(8, 8)) ** 3
    if redundant:
        x[:, 5], x[:, 6], x[:, 7] = x[:, 0], x[:, 1] + x[:, 2], 4
    y, size = random.normal(size=len(x)), random.integers(0, 5)
    fit = lw.fit(x, y, constraint=lw.Subset(size), intercept=intercept)
    best = min(rss(x[:, list(some)], y, intercept) for some in itertools.combinations(range(8), size))
    assert_allclose(fit.train_loss * len(y), best, rtol=1e-8)
    assert len(fit.selected) == size
    assert "branch and bound" in fit.method


@pytest.mark.parametrize("exactly_searched", [True, False])
def test_a_category_or_a_spline_counts_as_one(exactly_searched, source, monkeypatch):
    if not exactly_searched:
        monkeypatch.setattr("leastwise._solvers.subset.MOST_EXACT_SUBSET", 0)
    data = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "g": list("pqrs") * 10, "h": list("uvwxy") * 8}
    )
    data = data.assign(w=W, y=Y + 9 * (data.g == "r"))
    terms = ["a", "b", "spline(c, 1)", "g", "h"]
    for size in range(1, 6):
        fit = lw.fit("y ~ " + " + ".join(terms), source(data), constraint=lw.Subset(size), weights="w")
        each = (
            lw.fit("y ~ " + " + ".join(some), data, weights="w")
            for some in itertools.combinations(terms, size)
        )
        best = min(each, key=lambda one: one.train_loss)
        assert fit.selected == best.names[1:]
        assert_allclose(fit.coef[fit.coef != 0], best.coef, rtol=1e-11)


def test_powers_of_years_are_told_apart():
    data, powers = lw.olympics(), [f"I(year^{k})" for k in range(1, 8)]
    for size in (3, 5):
        each = (lw.fit("time ~ " + " + ".join(some), data) for some in itertools.combinations(powers, size))
        fit = lw.fit("time ~ poly(year, 7)", data, constraint=lw.Subset(size))
        assert_allclose(fit.train_loss, min(one.train_loss for one in each), rtol=1e-5)


@pytest.mark.parametrize("rows", [40, 90])
@pytest.mark.parametrize("storage", [np.array, scipy.sparse.csr_array])
def test_beyond_40_terms_no_swap_gains(rows, storage, monkeypatch):
    monkeypatch.setattr(_thresholds, "SCREENED_TERMS", 10)
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, 60))
    y = x[:, :4].sum(axis=1) + 0.3 * random.normal(size=rows)
    x[:, 9] = y + random.normal(size=rows)  # Forward steps alone would keep it.
    fit = lw.fit(storage(x), y, constraint=lw.Subset(4))
    assert fit.selected == ["x1", "x2", "x3", "x4"]
    assert "forward steps and swaps" in fit.method
    (chosen,) = lw.fit(storage(x), y, constraint=lw.Subset(7)).coef[1:].nonzero()
    swapped = (rss(x[:, [*np.delete(chosen, k), j]], y) for k in range(7) for j in range(60))
    assert min(swapped) > rss(x[:, chosen], y) * (1 - 1e-12)


def test_a_subset_under_a_ridge_and_a_robust_loss():
    fit = lw.fit(X, Y, penalty=lw.Ridge(0.5), constraint=lw.Subset(3))
    each = [lw.fit(X[:, some], Y, penalty=lw.Ridge(0.5)) for some in itertools.combinations(range(7), 3)]
    best = min(each, key=lambda one: one.train_loss + 0.5 * one.coef[1:] @ one.coef[1:])
    assert_allclose(fit.coef[fit.coef != 0], best.coef, rtol=1e-13)
    spoiled = Y + 300 * (np.arange(40) == X[:, 3].argmax())
    fit = lw.fit(X, spoiled, loss=lw.Huber(), constraint=lw.Subset(2))
    assert_allclose(fit.coef[:3], lw.fit(X[:, :2], spoiled, loss=lw.Huber()).coef, rtol=1e-9)


@exact.remembered
@mp.workdps(300)
def exact_pls(x, y, count, standardize=False, weights=None, intercept=True):
    """Least squares on the powers of the covariance times Xᵀy."""
    x, y, w = exactly(x), exactly(y), exactly(np.ones(len(y)) if weights is None else weights)
    w = w / w.sum()
    means = product(x.T, w)
    scales = np.array([mp.sqrt(one) for one in product(((x - means) ** 2).T, w)]) if standardize else 1
    Z, centred = (x - means * intercept) / scales, y - w @ y * intercept
    basis = [product(Z.T, w * centred)]
    while len(basis) < count:
        basis.append(product(Z.T, w * product(Z, basis[-1])))
    T = product(Z, np.transpose(basis))
    along = mp.lu_solve(mp.matrix((T.T * w @ T).tolist()), (T.T * w @ centred).tolist())
    slopes = np.transpose(basis) @ list(along) / scales
    return np.array([w @ y - means @ slopes] * intercept + list(slopes), float)


@pytest.mark.parametrize(
    "x", [X, X * [1, 1e3, 1e-3, 1, 1e6, 1, 1] + 1e4, WIDE, WIDE.cumsum(axis=1)], ids=range(4)
)
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"weights": W}, {"intercept": False}], ids=["plain", "weights", "origin"]
)
def test_partial_least_squares_has_the_digits_that_it_claims(x, count, standardize, options, any_size):
    fit = lw.fit(x, Y, constraint=lw.PLS(count, standardize), **options)
    found = exact.digits(fit.coef, exact_pls(x, Y, count, standardize, **options))
    assert found > max(fit.digits - 0.1, 10)
    assert fit.digits > 7
    assert fit.effective_df == count + options.get("intercept", True)
    assert_allclose(fit.train_loss, np.average((Y - fit.predict(x)) ** 2, weights=options.get("weights")))


def test_once_it_reaches_least_squares_more_components_change_nothing():
    factorial = np.array(list(itertools.product([-1.0, 1.0], repeat=5)))
    assert_allclose(
        lw.fit(factorial, Y[:32], constraint=lw.PLS(3)).coef, lw.fit(factorial, Y[:32]).coef, rtol=1e-13
    )
    assert not lw.fit(X, np.full(40, 2), constraint=lw.PLS(3)).selected


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("leading", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_principal_components_equal_the_svd(x, leading, standardize, monkeypatch):
    monkeypatch.setattr(_thresholds, "ALL_COMPONENTS", 0 if leading else 999)
    x = x * np.resize([1, 3, 0.2], x.shape[1]) + 9
    scales = np.sqrt(np.cov(x.T, aweights=W, ddof=0).diagonal()) if standardize else np.ones(x.shape[1])
    axes = np.linalg.svd((x - np.average(x, 0, W)) / scales * W[:, None] ** 0.5)[2][:3].T / scales[:, None]
    right = lw.fit(x @ axes, np.c_[Y, W], weights=W).coef
    fit = lw.fit(x, np.c_[Y, W], constraint=lw.Principal(3, standardize), weights=W)
    assert_allclose(fit.coef, np.vstack([right[0], axes @ right[1:]]), rtol=1e-9)
    assert fit.digits > 8


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"constraint": lw.PLS(8)}, r"PLS\(8\) asks for more components than the 7 terms"),
        (X[:, [0, 1, 1, 0, 2]], {"constraint": lw.PLS(4)}, "only 3 directions.* rank .* no 4 components"),
        (WIDE, {"constraint": lw.PLS(45)}, "only 39 directions"),
        (
            np.linspace(1896, 2008, 40),
            {"constraint": lw.PLS(7), "basis": lw.Polynomial(8)},
            "standardize=True",
        ),
        (X, {"constraint": lw.Subset(8)}, "more terms than the 7"),
        (X, {"constraint": lw.Subset()}, r"Subset\(\) has no number"),
        (X, {"constraint": lw.Subset(2) & lw.Bounds(0)}, "cannot search beside other constraints"),
        (X, {"constraint": lw.PLS(2), "solver": lw.SGD()}, r"not PLS\(2\)"),
    ],
)
def test_errors_name_their_cause(x, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(x, Y, **options)


def test_gasoline_equals_the_pls_package(shared):
    right = json.loads((shared / "references.json").read_text())["gasoline_pls"]
    data = pd.read_csv(next(shared.rglob("gasoline.csv")))
    choice = lw.select("octane ~ .", data[:50], constraint=map(lw.PLS, range(1, 11)), cv=lw.LeaveOneOut())
    assert_allclose(choice.loss, right["loo_loss"], rtol=1e-9)
    fit = lw.fit("octane ~ .", data[:50], constraint=lw.PLS(2))
    assert_allclose(fit.predict(data[50:]), right["last_ten_with_2"], rtol=1e-11)


@pytest.mark.parametrize("repeated", [False, True])
def test_a_few_components_of_many_terms_equal_those_from_all(repeated, monkeypatch):
    """Lanczos's method alone would miss that the second and third have one variance."""
    random = np.random.default_rng(0)
    left, right = (
        np.linalg.qr(one - one.mean(axis=0))[0]
        for one in (random.normal(size=(size, 110)) for size in (130, 140))
    )
    x = left * np.r_[9, 6, 6 if repeated else 5, 4, np.linspace(3, 1, 106)] @ right.T
    y, options = random.normal(size=130), {"constraint": [lw.Principal(3), lw.Principal(4)], "cv": 3}
    found = lw.select(x, y, **options)
    assert found.best.method == "eigenvectors"
    monkeypatch.setattr(_thresholds, "ALL_COMPONENTS", 999)
    monkeypatch.setattr("leastwise._solvers.leading_axes._FEW", 999)
    right = lw.select(x, y, **options)
    assert_allclose([found.loss, found.train_loss], [right.loss, right.train_loss], rtol=1e-10)
    assert_allclose(found.best.coef[1:], right.best.coef[1:], rtol=1e-8)
