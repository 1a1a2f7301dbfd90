"""Robust, quantile and custom losses, beside plain iteration in high precision and linear programming."""

import numpy as np
import pytest
from exact import digits, exactly, mp, powers, product, solved, with_ones
from exact_control import controlled, polynomial_curvature
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import leastwise as lw
from leastwise import _thresholds
from leastwise._problem.matrix import MapReduce
from leastwise._problem.moments import Block
from leastwise._solvers.irls import quantile

YEAR, TIME = lw.olympics().values()
ROBUST = [lw.Huber(), lw.Bisquare()]


def spoiled(rows=25, columns=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, 1 + X @ np.linspace(-1, 2, columns) + 0.3 * random.standard_t(2, size=rows)


def reweighted(A, y, loss, coef, rounds=1, scale=None):
    """Plain iteration as R's rlm does it, with no rounding."""
    A, y, coef = exactly(A), exactly(y), exactly(coef)
    for _ in range(rounds):
        sizes = abs(y - product(A, coef))
        middle = np.sort(sizes)[[(len(y) - 1) // 2, len(y) // 2]].sum() / 2
        u = sizes / (exactly(loss.k) * (exactly(scale) if scale else middle / exactly(0.6745)))
        w = np.array([1 / max(v, 1) if isinstance(loss, lw.Huber) else max(1 - v * v, 0) ** 2 for v in u])
        before, coef = coef, solved(product(weighted := A.T * w, A), product(weighted, y))
        if all(abs(coef - before) < abs(coef) * 1e-25):
            break
    return coef


@pytest.mark.parametrize("loss", ROBUST, ids=str)
@pytest.mark.parametrize("kind", ["plain", "offsets", "powers of years", "far outlier"])
def test_robust_fits_equal_plain_iteration(loss, kind, any_size):
    X, y = spoiled(seed=len(kind))
    X, y = (X + 1e9, 1e-9 * y + 1e-3) if kind == "offsets" else (X, y)
    y[3] = 1e15 if kind == "far outlier" else y[3]
    (X, y), basis = ((YEAR, TIME), lw.Polynomial(6)) if kind == "powers of years" else ((X, y), None)
    A, fit = powers(X, 6) if basis else with_ones(X), lw.fit(X, y, basis=basis, loss=loss)
    with mp.workdps(80):
        # The bisquare keeps the scale of its start, and has several minima.
        start, scale = (fit.coef, fit.scale) if loss.resistant else (solved(A.T @ A, A.T @ exactly(y)), None)
        right = reweighted(A, y, loss, start, 200, scale)
    assert digits(fit.coef, right) >= (13 if any_size == "one block" else 8)
    assert 7 < fit.digits <= digits(fit.coef, right) + 0.05


@pytest.mark.parametrize("loss", [*ROBUST, lw.Quantile(0.3)], ids=str)
@pytest.mark.parametrize("outlier", [1e3, 9.97e36, 1e120])
def test_the_size_of_an_outlier_does_not_matter(loss, outlier, any_size):
    X, y = spoiled(60)
    near, far = (lw.fit(X, np.append(value, y[1:]), loss=loss) for value in (100, outlier))
    assert_allclose(far.coef, near.coef, rtol=1e-8)
    assert_allclose(far.predict(X), near.predict(X), rtol=1e-7)
    assert far.equation.count("*") == 3


@pytest.mark.parametrize("loss", [*ROBUST, lw.Quantile()], ids=str)
@pytest.mark.parametrize("offset", [0, 1_750_000_000])
def test_a_scale_of_zero_is_a_success(loss, offset, any_size):
    k = np.arange(10)
    y = np.where(k == 4, 100, 1 + 2 * k)
    fit = lw.fit(offset + k, y, loss=loss)
    assert_allclose([fit.coef[1], fit.predict(offset + 10)], [2, 21], rtol=1e-13)
    assert (fit.converged, fit.scale < 1e-13) == (True, True)
    assert_allclose(fit.robust_weights(offset + k, y), k != 4, atol=1e-12)


@pytest.mark.parametrize("loss", [*ROBUST, lw.Quantile(0.6)], ids=str)
@pytest.mark.parametrize("y", [[0] * 9, [3] * 9, [0, 0, 0, 0, 7, 0, 0, 0, 0], range(9)], ids=str)
def test_exact_data(loss, y):
    fit = lw.fit(range(9), y, loss=loss)
    assert_allclose(fit.predict([0, 8]), [y[0], y[8]], atol=1e-14)


@pytest.mark.parametrize("loss", [*ROBUST, lw.Quantile(0.3)], ids=str)
def test_counts_are_repeated_rows_and_units_do_not_matter(loss, any_size):
    (X, y), w = spoiled(), np.arange(25) % 4
    repeated = lw.fit(X.repeat(w, axis=0), y.repeat(w), loss=loss, penalty=lw.Ridge(0.05, standardize=True))
    fit = lw.fit(X, y, counts=w, loss=loss, penalty=repeated.penalty)
    assert_allclose(
        [*fit.coef, fit.scale, fit.train_loss],
        [*repeated.coef, repeated.scale, repeated.train_loss],
        rtol=1e-8,
    )
    assert_allclose(lw.fit(X, y * 1e-120, loss=loss).coef * 1e120, lw.fit(X, y, loss=loss).coef, rtol=1e-8)


CONTROLS = [
    {"penalty": lw.Ridge(0.1)},
    {"penalty": lw.Ridge(0.1, True)},
    {"constraint": lw.Bounds(0, 1)},
    {"constraint": lw.Ball(1) & lw.Equal([1, 1, 0, 0], 0.5)},
]


@pytest.mark.parametrize("loss", ROBUST, ids=str)
@pytest.mark.parametrize("options", CONTROLS, ids=str)
@pytest.mark.parametrize("shape", [(25, 3), (3, 3)])
def test_a_controlled_fit_is_least_squares_with_its_own_weights(loss, options, shape, any_size):
    X, y = spoiled(*shape)
    fit = lw.fit(X, y, loss=loss, **options)
    w = fit.robust_weights(X, y)
    penalty = fit.penalty and fit.penalty.at(fit.penalty.strength / w.mean())
    right = controlled(with_ones(X), y, w, penalty, fit.constraint, hint=fit.coef)
    assert_allclose(fit.coef, right.astype(float), rtol=1e-8, atol=1e-12)
    if not loss.resistant:
        assert fit.scale == pytest.approx(np.median(abs(y - fit.predict(X))) / 0.6745, rel=1e-8)


def test_scales_and_components_are_learned_from_the_rows_as_they_came():
    X, y = spoiled()
    standardized = lw.fit(X, y, loss=lw.Huber(), penalty=lw.Ridge(0.3, standardize=True))
    by_hand = lw.fit(X / X.std(axis=0), y, loss=lw.Huber(), penalty=lw.Ridge(0.3))
    assert_allclose(standardized.predict(X), by_hand.predict(X / X.std(axis=0)), rtol=1e-11)
    scores = X @ np.linalg.eigh(np.cov(X.T))[1][:, 1:]
    principal = lw.fit(X, y, loss=lw.Huber(), constraint=lw.Principal(2))
    assert_allclose(principal.predict(X), lw.fit(scores, y, loss=lw.Huber()).predict(scores), rtol=1e-11)


def test_a_smooth_robust_curve():
    fit = lw.fit(YEAR, TIME, basis=lw.Polynomial(5), loss=lw.Huber(), penalty=lw.Smooth(1e-4))
    w = fit.robust_weights(YEAR, TIME)
    right = controlled(
        powers(YEAR, 5), TIME, w, lw.Smooth(1e-4 / w.mean()), curvature=polynomial_curvature(YEAR, 5)
    )
    assert digits(fit.coef, right) > 10


def test_a_huge_constant_gives_least_squares_with_its_standard_errors():
    X, y = spoiled()
    w = np.arange(1.0, 26)
    fit, plain = lw.fit(X, y, weights=w, loss=lw.Huber(1e9)), lw.fit(X, y, weights=w)
    for name in ("coef", "stderr", "train_loss", "r_squared", "residual_sd"):
        assert_allclose(getattr(fit, name), getattr(plain, name), rtol=1e-12)


def test_a_category_whose_rows_all_look_like_outliers():
    X, y = spoiled(60)
    X = np.c_[X, np.arange(60) < 3]
    assert abs(lw.fit(X, y + np.r_[5, 5, 100, [0] * 57], loss=lw.Bisquare()).coef[4] - 5) < 1
    with pytest.warns(lw.RankWarning, match="at most one of the rows that bear on 'x4'"):
        fit = lw.fit(X[1:], y[1:] + np.r_[-50, 50, [0] * 57], loss=lw.Bisquare())
    assert np.isnan(fit.stderr).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("last", [6, 10, 100])
def test_a_slow_creep_towards_a_scale_of_zero(last):
    assert_allclose(lw.fit([1, 2, 3, 4, 5], [1, 2, 3, 4, last], loss=lw.Huber()).coef, [0, 1], atol=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_tied_quantiles_beside_many_zeros(seed):
    random = np.random.default_rng(seed)
    g, q = np.arange(3).repeat(random.integers(1, 5, 3) * [12, 4, 4]), random.choice([0.25, 0.5])
    A, y = np.c_[np.ones(len(g)), g == 1, g == 2], random.exponential(10, len(g)) * (g > 0)
    fit = lw.fit(A[:, 1:], y, loss=lw.Quantile(q))
    assert fit.train_loss == pytest.approx(by_linear_programming(A, y, q)[1], rel=1e-10)
    assert fit.coef[0] == 0


@pytest.mark.parametrize("loss", [lw.Huber(), lw.Quantile(0.3)], ids=str)
def test_redundant_terms_and_several_targets(loss):
    X, y = spoiled()
    with pytest.warns(lw.RankWarning, match="'x1', 'x4'"):
        fit = lw.fit(np.c_[X, X[:, 0]], np.c_[y, 1e6 * y[::-1]], loss=loss)
    for target, values in enumerate([y, 1e6 * y[::-1]]):
        alone = lw.fit(X, values, loss=loss)
        assert_allclose(fit.coef[:, target], alone.coef[[0, 1, 2, 3, 1]] / [1, 2, 1, 1, 2], rtol=1e-11)
        assert_allclose(
            [fit.stderr[2, target], fit.scale[target]], [alone.stderr[2], alone.scale], rtol=1e-11
        )


def by_linear_programming(A, y, q, w=1, lower=None):
    rows, terms = A.shape
    costs = np.concatenate([np.zeros(terms), q * w * np.ones(rows), (1 - q) * w * np.ones(rows)])
    equalities = sparse.hstack([A, sparse.eye(rows), -sparse.eye(rows)])
    bounds = [(None, None)] + [(lower, None)] * (terms - 1) + [(0, None)] * 2 * rows
    found = optimize.linprog(costs, A_eq=equalities, b_eq=y, bounds=bounds, method="highs-ipm")
    return found.x[:terms], found.fun / (w * np.ones(rows)).sum()


@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("rows", [31, 2501], ids=["held", "screened"])
@pytest.mark.parametrize("kind", ["plain", "weights", "bounds", "sorted curve"])
def test_quantiles_are_the_exact_vertex(kind, rows, q):
    X, y = spoiled(rows)
    X, y = (
        (np.sort(X, axis=0), y * np.arange(rows) + np.arange(rows) ** 2 / 9)
        if kind == "sorted curve"
        else (X, y)
    )
    w = np.random.default_rng(0).uniform(0.01, 5, rows) if kind == "weights" else None
    bounds, A = lw.Bounds(0) if kind == "bounds" else None, np.c_[np.ones(rows), X]
    fit = lw.fit(X, y, weights=w, constraint=bounds, loss=lw.Quantile(q))
    coef, value = by_linear_programming(A, y, q, 1 if w is None else w, 0 if bounds else None)
    assert fit.train_loss == pytest.approx(value, rel=1e-9)
    free = coef != 0
    on_curve = np.argsort(abs(y - A @ coef))[: free.sum()]
    found = digits(fit.coef[free], solved(exactly(A[on_curve][:, free]), exactly(y[on_curve])))
    assert found >= max(13, fit.digits - 0.05)
    assert (fit.coef[~free] == 0).all()


@pytest.mark.parametrize("rows", [40, 4000])
@pytest.mark.parametrize("q", [0.25, 0.5])
def test_quantiles_of_tied_values_with_a_rare_category(rows, q, monkeypatch):
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 1000)
    random = np.random.default_rng(rows)
    X = np.c_[random.integers(0, 4, rows), np.arange(rows) < 2, random.integers(0, 2, rows)]
    y = random.poisson(1 + X[:, 0]) + 40 * X[:, 1] * np.arange(rows)
    fit = lw.fit(X, y, loss=lw.Quantile(q))
    assert fit.train_loss == pytest.approx(by_linear_programming(np.c_[np.ones(rows), X], y, q)[1], rel=1e-11)


@pytest.mark.parametrize("rows", [30, 2000])
def test_a_penalised_quantile_meets_its_optimality_conditions(rows):
    X, y = spoiled(rows)
    fit = lw.fit(X, y, loss=lw.Quantile(0.3), penalty=lw.Ridge(0.02))
    A, residuals = np.c_[np.ones(rows), X], y - fit.predict(X)
    on_curve = abs(residuals) < 1e-12
    wanted = 2 * 0.02 * rows * fit.coef * [0, 1, 1, 1] - A[~on_curve].T @ (0.3 - (residuals < 0))[~on_curve]
    pulls = np.linalg.lstsq(A[on_curve].T, wanted)[0]
    assert_allclose(A[on_curve].T @ pulls, wanted, atol=1e-9)
    assert ((pulls > -0.7) & (pulls < 0.3)).all()


CUSTOM = {
    "square": (lambda r: r**2, lambda r: 2 * r),
    "log cosh": (lambda r: np.logaddexp(r, -r), np.tanh),
    "fourth power": (lambda r: r**4, lambda r: 4 * r**3),
    "expectile": (lambda r: r**2 * np.where(r > 0, 9, 1), lambda r: 2 * r * np.where(r > 0, 9, 1)),
    "linex": (lambda r: np.exp(r) - r, np.expm1),
    "dead zone": (lambda r: np.maximum(abs(r) - 0.3, 0) ** 2, lambda r: 2 * (r - np.clip(r, -0.3, 0.3))),
    "Cauchy": (lambda r: np.log1p(r**2), lambda r: 2 * r / (1 + r**2)),
}


@pytest.mark.parametrize("name", CUSTOM)
@pytest.mark.parametrize("solver", [None, lw.SGD()], ids=str)
def test_a_custom_loss_has_no_gradient_at_the_fit(name, solver):
    (X, y), (value, derivative) = spoiled(), CUSTOM[name]
    fit = lw.fit(X, y, loss=lw.Loss(value, derivative), penalty=lw.Ridge(0.01), solver=solver)
    residuals = y - fit.predict(X)
    pulls = np.c_[np.ones(25), X].T @ derivative(residuals) / 25
    assert_allclose(pulls, 0.02 * fit.coef * [0, 1, 1, 1], atol=1e-6 if solver else 1e-12)
    assert fit.train_loss == pytest.approx(value(residuals).mean())


def test_a_scaled_custom_loss_and_one_with_a_kink():
    X, y = spoiled()
    huber = lw.Loss(lambda r: lw.Huber().values(r, 1), lambda r: 2 * np.clip(r, -1.345, 1.345), scaled=True)
    assert_allclose(lw.fit(X, y, loss=huber).coef, lw.fit(X, y, loss=lw.Huber()).coef, rtol=1e-12)
    kinked = lw.fit(X, y, loss=lw.Loss(abs, np.sign))
    assert digits(kinked.coef, lw.fit(X, y, loss=lw.Quantile()).coef) >= max(5, kinked.digits)


@pytest.mark.parametrize("solver", [None, lw.SGD(), lw.SGD(step=0.01)], ids=str)
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (
            lambda: lw.Loss(np.square, lambda r: np.where(r > 0, 2 * r, np.nan)),
            "derivative of the custom Loss is NaN",
        ),
        (lambda: lw.Loss(np.log, lambda r: 2 * r), "value of the custom Loss is NaN at the residual -"),
        (lambda: lw.Loss(lambda r: (r**2).sum(), lambda r: 2 * r), r"value of .* returned shape \(\)"),
        (lambda: lw.Loss(np.square, lambda r: 2 * r[:, None]), r"derivative of .* returned shape \(\d+, 1\)"),
        (lambda: lw.Loss(np.square, lambda r: -2 * r), "does not match its value"),
        (lambda: lw.Loss(lambda r: -(r**2), lambda r: -2 * r), "must rise"),
        (lambda: lw.Loss(np.square, 2), "takes two functions"),
        (lambda: lw.Huber(0), "must be positive"),
        (lambda: lw.Quantile(50), "between 0 and 1"),
        (lambda: "huber", r"such as Huber\(\)"),
    ],
)
def test_bad_losses_are_named(loss, message, solver):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(*spoiled(), loss=loss(), solver=solver)


@pytest.mark.parametrize(
    ("loss", "measure", "score"),
    [
        (lw.Bisquare(), "mean absolute residual", lambda r, w: (abs(r), w**0.5)),
        (lw.Quantile(0.8), "mean quantile loss", lambda r, w: (np.maximum(0.8 * r, -0.2 * r), w)),
        (lw.Loss(*CUSTOM["fourth power"]), "mean of the custom loss", lambda r, w: (w * r**4, w)),
    ],
)
def test_candidates_are_scored_by_one_measure(loss, measure, score):
    bases, folds, w = [lw.Polynomial(1), lw.Spline(1)], np.split(np.arange(27), 3), 1.0 + np.arange(27) % 2
    choice = lw.select(YEAR, TIME, weights=w, basis=bases, loss=loss, cv=lw.KFold(3, shuffle=False))
    for basis, found in zip(bases, choice.loss, strict=True):
        kept = [np.delete([YEAR, TIME, w], test, axis=1) for test in folds]
        fits = [lw.fit(x, y, weights=weights, basis=basis, loss=loss) for x, y, weights in kept]
        held = np.concatenate([fit.predict(YEAR[test]) for fit, test in zip(fits, folds, strict=True)])
        scores, weights = score(TIME - held, w)
        assert found == pytest.approx(np.average(scores, weights=weights), rel=1e-9)
    assert (choice.measure, choice.best.loss, measure in str(choice)) == (measure, loss, True)
    assert lw.cross_validate(YEAR, TIME, loss=loss).cv == lw.KFold(10)


@pytest.mark.parametrize("loss", [lw.Huber(), lw.Quantile()], ids=str)
def test_the_search_for_smoothness_sees_through_outliers(loss):
    x = np.linspace(0, 1, 120)
    y = np.sin(7 * x) + 0.1 * np.random.default_rng(0).normal(size=120) + 30 * (np.arange(120) % 17 == 5)
    best = lw.select(x, 1e9 * y, basis=lw.Spline(15), penalty=lw.Smooth(), loss=loss, cv=3).best
    assert np.mean((best.predict(x) / 1e9 - np.sin(7 * x)) ** 2) < 0.004


@given(st.integers(0, 2**32), st.integers(1, 300), st.sampled_from([3, 10**6]), st.booleans(), st.booleans())
def test_the_median_by_passes(seed, rows, gathered, weighted, tied):
    random = np.random.default_rng(seed)
    values = random.integers(0, 3, rows) * 1.5 if tied else 10 ** random.uniform(-3, 3, rows)
    w = random.integers(1, 4, rows) if weighted else np.ones(rows, dtype=int)
    block = Block(np.empty((0, rows)), values[None], w[None] / 4 if weighted else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_thresholds, "SORTED_ROWS", {weighted: gathered})
        patch.setattr(_thresholds, "BLOCK_ROWS", 50)
        found = quantile(
            MapReduce.held(block), lambda some: some.targets[0].copy(), 0.5, rows, weighted, False
        )
    assert found == np.median(values.repeat(w))


def test_not_settling_is_reported():
    X, y = spoiled()
    with pytest.warns(lw.ConvergenceWarning, match="had not settled"):
        assert not lw.fit(X, np.append(1e200, y[1:]), loss=lw.Quantile(0.3)).converged


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_the_order_of_the_targets_does_not_change_their_standard_errors():
    y = np.sin(np.arange(40.0) ** 2)
    data = {"g": [*"a" * 38, *"bb"], "y": y, "u": y + np.r_[np.zeros(38), 1000, -1000]}
    first, second = (
        lw.fit(f"cbind({pair}) ~ g", data, loss=lw.Bisquare()).stderr for pair in ("u, y", "y, u")
    )
    assert np.isnan(first[1, 0])
    assert_allclose(first, second[:, ::-1], rtol=1e-9)
