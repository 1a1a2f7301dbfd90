"""The lasso and the elastic net, beside their optimality conditions in exact arithmetic."""

import json

import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from exact import exactly, mp, product
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import linear_model

import leastwise as lw
from leastwise import _thresholds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 8)) + 0.7 * RANDOM.normal(size=(60, 1))
Y = X @ [3, -2, 0, 0, 1, 0, 0.3, 0] + RANDOM.normal(size=60)
W, WIDE = RANDOM.uniform(0.2, 5, 60), np.c_[X, RANDOM.normal(size=(60, 110))]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "g": list("pqrs") * 15, "w": W, "y": Y})


def solved(system, right):
    """Refinement in float64 is far quicker than a factor in many digits, where it converges."""
    answer, rounded = 0 * right, system.astype(float)
    for _ in range(30 if np.linalg.cond(rounded) < 1e14 else 0):
        answer += (step := exactly(np.linalg.solve(rounded, (right - product(system, answer)).astype(float))))
        if abs(step).max() <= abs(answer).max() * 1e-64:
            return answer
    return exact.solved(system, right)


def certified(fit, columns, y, weights=None, lower=-np.inf, upper=np.inf):
    """The exact answer that has the fit's zeros, signs and bounds. It asserts that this is the optimum."""
    penalty, first = fit.penalty, int("intercept" in fit.names)
    with mp.workdps(150):
        A, y = exactly(np.c_[np.ones((len(y), first)), columns]), exactly(y)
        w = exactly(np.ones(len(y)) if weights is None else weights)
        w = w / w.sum()
        v = np.ones(A.shape[1], object)
        if penalty.standardize:
            varies, centred = (A[0] != A).any(axis=0), A - product(A.T, w)
            v[varies] = list(map(mp.sqrt, product((centred * centred).T, w)[varies]))
        v *= [k >= first and name not in penalty.keep for k, name in enumerate(fit.names)]
        strength, mix = mp.mpf(penalty.strength), mp.mpf(penalty.mix)
        heights, ridge, signs = strength * mix * v, strength * (1 - mix) * v**2, np.sign(fit.coef).astype(int)
        coef, free = exactly(fit.coef), ((fit.coef != 0) | (v == 0)) & ~fit.at_bound
        coef[free] = 0
        system = product(A[:, free].T * w, A[:, free]) + np.diag(ridge[free])
        right = product(A[:, free].T, w * (y - product(A, coef))) - (heights * signs)[free]
        sizes = np.array([mp.sqrt(one) for one in system.diagonal()])
        if free.any():
            coef[free] = solved(system / sizes / sizes[:, None], right / sizes) / sizes
        pull = product(A.T, w * (y - product(A, coef))) - ridge * coef
        lower, upper = (
            np.r_[[far] * first, np.full(len(v) - first, end)]
            for end, far in ((lower, -np.inf), (upper, np.inf))
        )
        for j in np.flatnonzero(~free):
            slack = 1e-12 * heights[j]
            assert coef[j] >= upper[j] or pull[j] <= heights[j] * (1 if coef[j] >= 0 else -1) + slack
            assert coef[j] <= lower[j] or pull[j] >= heights[j] * (1 if coef[j] > 0 else -1) - slack
        assert all(one * sign > 0 for one, sign, own in zip(coef, signs, v, strict=True) if sign and own)
        assert all(low <= one <= high for low, one, high in zip(lower, coef, upper, strict=True))
    return coef.astype(float)


def check(fit, columns, y, least=12, **options):
    right = certified(fit, columns, y, **options)
    assert_array_equal(fit.coef == 0, right == 0)
    found = exact.digits(fit.coef[right != 0], right[right != 0]) if right.any() else 15
    assert found >= fit.digits - 0.1
    assert found >= least


PENALTIES = [
    lw.Lasso(0.1),
    lw.Lasso(0.02, standardize=False),
    lw.Lasso(0.3, keep=["x3", "x4"]),
    lw.ElasticNet(0.2),
    lw.ElasticNet(0.1, 0.05, False, "x1"),
    lw.Lasso(99),
]


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("x", [X, WIDE[:, :70]], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options", [{}, {"weights": W}, {"intercept": False}], ids=["plain", "weights", "origin"]
)
def test_it_is_the_exact_optimum(penalty, x, options, any_size):
    fit = lw.fit(x, Y, penalty=penalty, **options)
    check(fit, x, Y, 12 if any_size == "one block" else 10, weights=options.get("weights"))
    assert fit.digits > 9
    assert fit.selected == [
        name for name, one in zip(fit.names, fit.coef, strict=True) if one and name[0] == "x"
    ]


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("standardize", [True, False])
def test_units_and_offsets(x, standardize):
    units = 10.0 ** np.resize([-90, 0, 90, 5, -5, 2], x.shape[1])
    x = (x + np.resize([0, 1e9, 2000], x.shape[1])) * units
    check(lw.fit(x, Y * 1e20 + 1e25, penalty=lw.Lasso(2e19, standardize)), x, Y * 1e20 + 1e25, 11)


@pytest.mark.parametrize("strength", [1e-2, 1e-5, 1e-8, 1e-11])
def test_powers_of_years(strength):
    data = lw.olympics()
    fit = lw.fit("time ~ poly(year, 5)", data, penalty=lw.Lasso(strength))
    year = exactly(np.asarray(data["year"]))
    check(fit, np.array([year**k for k in range(1, 6)]).T, np.asarray(data["time"]), 11)


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(("lower", "upper"), [(0, np.inf), (-0.5, 1), (0.01, 2), (-np.inf, 0)])
@pytest.mark.parametrize("penalty", [lw.Lasso(0.05), lw.ElasticNet(0.1)], ids=repr)
def test_bounds(x, lower, upper, penalty):
    fit = lw.fit(x, Y, penalty=penalty, constraint=lw.Bounds(lower, upper))
    check(fit, x, Y, 11, lower=lower, upper=upper)
    assert_array_equal(fit.at_bound[1:], np.isin(fit.coef[1:], [lower, upper]))


@given(st.integers(0, 10**6), st.sampled_from([1, 0.5]), st.sampled_from([0.3, 0.03, 1e-4]), st.booleans())
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_ties_and_dependent_terms(seed, mix, strength, standardize):
    """Few rows of small whole numbers have many of both."""
    random = np.random.default_rng(seed)
    x = random.integers(0, 2, (random.integers(3, 12), random.integers(1, 12))) * 1.0
    x, y = np.c_[x, x[:, :1], 1 - x[:, -1:], x[:, :2].mean(axis=1)], random.integers(0, 4, len(x)) * 1.0
    check(lw.fit(x, y, penalty=lw.ElasticNet(strength, mix, standardize)), x, y, 8)


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
def test_of_two_copies_the_first_is_selected_and_the_other_named(x):
    both = np.c_[x, -3 * x[:, 0]]
    with pytest.warns(lw.RankWarning, match=f"span 'x{both.shape[1]}'"):
        fit = lw.fit(both, Y, penalty=lw.Lasso(0.1))
    assert_allclose(fit.coef, [*lw.fit(x, Y, penalty=lw.Lasso(0.1)).coef, 0], rtol=1e-12)
    assert "could take the place" in str(fit)
    shared = lw.fit(both, Y, penalty=lw.ElasticNet(0.1)).coef
    assert_allclose(shared[1], -3 * shared[-1], rtol=1e-12)


def test_the_strength_at_which_a_term_enters_leaves_it_out():
    fit = lw.fit([-1, -1, 1, 1], [0, 1, 3, 4], penalty=lw.Lasso(1.5))
    assert (fit.coef.tolist(), fit.digits) == ([2, 0], 15)


def test_the_ends_are_ridge_and_least_squares_and_alpha_is_scikit_learns():
    for ours, theirs in [(lw.ElasticNet(0.3, 0), lw.Ridge(0.3, standardize=True)), (lw.Lasso(0), None)]:
        fit, right = (lw.fit(X, Y, penalty=one) for one in (ours, theirs))
        assert_allclose([fit.coef, fit.stderr], [right.coef, right.stderr], rtol=1e-14)
        assert_allclose(fit.interval(X), right.interval(X))
    peer = linear_model.ElasticNet(0.1, l1_ratio=0.7, tol=1e-15, max_iter=10**5).fit(X, Y)
    assert_allclose(lw.fit(X, Y, penalty=lw.ElasticNet(0.1, 0.7, False)).coef[1:], peer.coef_, rtol=1e-9)


@pytest.mark.parametrize("descends", [False, True])
@pytest.mark.parametrize("penalty", [lw.Lasso(0.02), lw.ElasticNet(0.03, keep="x2")], ids=repr)
@pytest.mark.parametrize(
    "options", [{"weights": np.resize(W, 300)}, {"intercept": False}, {"constraint": lw.Bounds(0, 1)}]
)
def test_a_sparse_matrix_stays_sparse(penalty, options, descends, monkeypatch):
    x = scipy.sparse.random_array((300, 90), density=0.08, rng=0).toarray()
    x[:, 5], x[:, 6] = 1e6 * options.get("intercept", 1) + np.resize(X[:, 3:], 300), 0
    y = x[:, :5] @ [4, -3, 2, 1, 1] + np.resize(X[:, :5], 300) / 3
    right = lw.fit(x, y, penalty=penalty, **options)
    monkeypatch.setattr(_thresholds, "SCREENED_TERMS", 10)
    if descends:
        monkeypatch.setattr(_thresholds, "FACTORED_TERMS", {True: 0})
        monkeypatch.setattr(_thresholds, "REFINED_TERMS", 0)
        monkeypatch.setattr("leastwise._kernels.sparse.SparseRows.dense", None)
    fit = lw.fit(scipy.sparse.csr_array(x), y, penalty=penalty, **options)
    ends = {"lower": 0, "upper": 1} if "constraint" in options else {}
    check(fit, x, y, 10, weights=options.get("weights"), **ends)
    assert ("descent" in fit.method) == descends
    assert_allclose([fit.r_squared, fit.train_loss], [right.r_squared, right.train_loss], rtol=1e-10)
    assert_array_equal(fit.at_bound, right.at_bound)


def test_a_matrix_too_large_to_be_dense():
    x = scipy.sparse.random_array((30_000, 20_000), density=2e-4, rng=0, format="csr")
    y = x[:, :3] @ [9, 9, -9] + np.random.default_rng(0).normal(0, 0.01, 30_000)
    assert lw.fit(x, y, penalty=lw.Lasso(1e-3)).selected == ["x1", "x2", "x3"]


def test_categories_products_and_kept_inputs(source):
    dummies = (FRAME.g.to_numpy()[:, None] == [*"qrs"]) * 1.0
    formula, columns = "y ~ a + b + g + a:b", np.c_[X[:, :2], dummies, exactly(X[:, 0]) * exactly(X[:, 1])]
    check(lw.fit(formula, source(FRAME), penalty=lw.Lasso(0.1), weights="w"), columns, Y, 10, weights=W)
    kept = lw.fit(formula, source(FRAME), penalty=lw.Lasso(99, keep="g"))
    assert kept.selected == ["g[q]", "g[r]", "g[s]"]


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{"penalty": lw.ElasticNet(0.1)}, {"constraint": lw.Subset(2)}, {"constraint": lw.PLS(2)}],
    ids=str,
)
def test_each_target_is_as_it_would_be_alone(x, options):
    targets = np.c_[Y, 100 * X[:, 5] + Y]
    fit = lw.fit(x, targets, **options)
    assert_allclose(fit.coef.T, [lw.fit(x, y, **options).coef for y in targets.T], rtol=1e-10)
    assert_allclose(fit.predict(x), np.c_[np.ones(60), x] @ fit.coef, atol=1e-11)


def test_a_strength_for_each_target():
    fit = lw.fit(X, np.c_[Y, Y], penalty=lw.Lasso([0, 0.5]))
    assert_allclose(fit.coef.T, [lw.fit(X, Y).coef, lw.fit(X, Y, penalty=lw.Lasso(0.5)).coef], rtol=1e-13)


@pytest.mark.parametrize(
    "options",
    [{"penalty": lw.Lasso(0.1)}, {"constraint": lw.Subset(3)}, {"constraint": lw.PLS(3, True)}],
    ids=str,
)
@pytest.mark.parametrize("intercept", [True, False])
def test_from_an_accumulator(options, intercept):
    sums = lw.Accumulator(intercept=intercept)
    for rows in (slice(25), slice(25, None)):
        sums.add(X[rows] + 5, Y[rows], weights=W[rows])
    right = lw.fit(X + 5, Y, weights=W, intercept=intercept, **options)
    assert_allclose(sums.fit(**options).coef, right.coef, rtol=1e-12)


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
def test_with_hubers_loss_the_gradient_is_that_of_the_clipped_residuals(x):
    y = Y + 50 * (np.arange(60) % 15 == 0)
    fit = lw.fit(x, y, penalty=lw.Lasso(0.3), loss=lw.Huber(scale=1))
    pull = x.T @ np.clip(y - fit.predict(x), -1.345, 1.345) / 60 / x.std(axis=0) / 0.3
    assert_allclose(pull[fit.coef[1:] != 0], np.sign(fit.coef[1:][fit.coef[1:] != 0]), rtol=1e-9)
    assert abs(pull).max() < 1 + 1e-9
    assert 2 <= len(fit.selected) < 20


@pytest.mark.parametrize(
    ("options", "loss", "conditions"),
    [
        (
            {"constraint": lw.Equal([0] + [1] * 8, 0)},
            np.square,
            [{"type": "eq", "fun": lambda c: c[1:].sum()}],
        ),
        (
            {"constraint": lw.Equal({"x3": 1, "x4": 2}, 1)},
            np.square,
            [{"type": "eq", "fun": lambda c: c[3] + 2 * c[4] - 1}],
        ),
        ({"constraint": lw.Ball(2)}, np.square, [{"type": "ineq", "fun": lambda c: 4 - c[1:] @ c[1:]}]),
        (
            {"constraint": lw.Bounds({"intercept": 2})},
            np.square,
            [{"type": "ineq", "fun": lambda c: c[0] - 2}],
        ),
        ({"loss": lw.Quantile(0.5)}, lambda r: np.sqrt(r**2 + 1e-12) / 2, []),
    ],
    ids=["sum", "equal", "ball", "intercept", "median"],
)
@pytest.mark.parametrize("strength", [0.05, 5])
def test_a_general_optimiser_gets_no_lower(options, loss, conditions, strength):
    fit = lw.fit(X, Y, penalty=lw.Lasso(strength, standardize=False), **options)

    def objective(parts):
        return (
            loss(Y - parts[0] + parts[9] - X @ (parts[1:9] - parts[10:])).mean()
            + 2 * strength * (parts[1:9] + parts[10:]).sum()
        )

    limits = [one | {"fun": lambda parts, one=one: one["fun"](parts[:9] - parts[9:])} for one in conditions]
    twin = minimize(
        objective,
        np.ones(18),
        bounds=[(0, None)] * 18,
        constraints=limits,
        tol=1e-13,
        options={"maxiter": 999},
    )
    assert objective(np.r_[fit.coef, -fit.coef].clip(0)) < twin.fun + 1e-6
    assert all(
        abs(min(one["fun"](fit.coef), 0 if one["type"] == "ineq" else np.inf)) < 1e-12 for one in conditions
    )
    assert_array_equal(fit.coef[1:] == 0, abs(twin.x[1:9] - twin.x[10:]) < 1e-5)


def test_smooth_terms_keep_their_own_penalty():
    fit = lw.fit("y ~ smooth(a) + b + c", FRAME, penalty=lw.Lasso(0.5))
    assert fit.coef[fit.names.index("c")] == 0 != fit.coef[fit.names.index("b")]
    assert_allclose(fit.predict(FRAME[["a", "b"]]).mean(), Y.mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.Lasso(-1), "strength cannot be negative, but it is -1"),
        (lambda: lw.ElasticNet(1, 1.5), "mix must lie from 0.* 1.5"),
        (lambda: lw.ElasticNet(1, np.nan), "mix must be finite"),
        (lambda: lw.Lasso(1, keep=3), "keep takes the names"),
        (lambda: lw.fit(X, Y, penalty=lw.Lasso(1, keep="z")), "keep names 'z'"),
        (lambda: lw.fit(X, Y, penalty=lw.Lasso()), r"Lasso\(\) has no strength"),
        (lambda: lw.cross_validate(X, Y, penalty=lw.ElasticNet()), "has no strength"),
        (lambda: lw.fit(X, Y, penalty=lw.Lasso(1), solver=lw.SGD()), "SGD cannot reach"),
        (lambda: lw.select(X, Y, penalty=lw.Lasso(), solver=lw.SGD()), "SGD cannot reach"),
        (lambda: lw.fit(X, Y, penalty=lw.Lasso(1), constraint=lw.PLS(2)), r"combined with PLS\(2\)"),
        (lambda: lw.fit(X, Y, penalty=lw.Lasso(0.1)).interval(X), "data chose the terms"),
        (lambda: lw.fit(np.where(WIDE > 3, np.nan, WIDE), Y, penalty=lw.Lasso(1)), "missing value"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()


def test_prostate_equals_glmnet(shared):
    right = json.loads((shared / "references.json").read_text())["prostate"]
    data = pd.read_csv(next(shared.rglob("prostate.csv"))).loc[:, "lcavol":"lpsa"]
    for strength, coef in zip(*right["lasso"].values(), strict=True):
        assert_allclose(lw.fit("lpsa ~ .", data, penalty=lw.Lasso(strength)).coef, coef, rtol=1e-7)
    for size, subset in enumerate(right["best_subsets"], start=1):
        fit = lw.fit("lpsa ~ .", data, constraint=lw.Subset(size))
        assert fit.selected == subset["terms"]
        assert_allclose(fit.train_loss * fit.rows, subset["rss"], rtol=1e-10)
