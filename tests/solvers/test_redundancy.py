"""Terms that depend on each other, and more terms than rows."""

import tracemalloc

import numpy as np
import pytest
from exact import digits, exactly, least_squares, powers, ridge_limit, with_ones
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds
from leastwise._api.result import model_of
from leastwise._data.convert import as_table


def fit_warning(match, *arguments, **options):
    with pytest.warns(lw.RankWarning, match=match):
        return lw.fit(*arguments, **options)


def assert_undetermined(fit, x):
    with pytest.warns(lw.RankWarning, match="do not determine the prediction"):
        fit.predict(x)


@pytest.mark.usefixtures("any_size")
class TestAtAnySize:
    def test_dummies_that_add_up_to_one(self):
        x, g, y = np.array([1, 2, 4, 1, 3, 5]), np.array([0, 0, 0, 1, 1, 1]), [2, 3, 7, 6, 8, 13]
        fit = fit_warning("'g', 'h'", {"x": x, "g": g, "h": 1 - g}, y)
        assert (fit.rank, fit.residual_df, fit.redundant) == (3, 3, ["intercept", "g", "h"])
        assert_allclose(fit.coef[1:], [33 / 19, 73 / 38, -73 / 38], rtol=1e-13)
        assert np.isnan(fit.stderr).tolist() == np.isnan(fit.p_values).tolist() == [True, False, True, True]
        assert_allclose(fit.stderr[1], lw.fit(np.c_[x, g], y).stderr[1], rtol=1e-12)
        assert_allclose(fit.predict([[2, 1, 0]]), 138 / 19, rtol=1e-13)
        assert_undetermined(fit, [[2, 0, 0]])

    @pytest.mark.parametrize("x", [[0.1] * 7, [0.3, 0.1 + 0.2] * 3 + [0.3], [1.75e9] * 7, [7] * 7])
    @pytest.mark.parametrize("basis", [None, lw.Polynomial(1)])
    def test_a_constant_column(self, x, basis):
        fit = fit_warning("'x' is constant", x, [1, 2, 4, 3, 5, 9, 5], basis=basis)
        assert fit.coef[1] == 0
        assert_allclose([fit.coef[0], fit.predict(x[0])], 29 / 7, rtol=1e-14)
        assert_undetermined(fit, [x[0] * 1.001])

    def test_the_same_quantity_in_two_units(self):
        random = np.random.default_rng(0)
        celsius, other, y = random.uniform(10, 30, (3, 50))
        X = {"celsius": celsius, "other": other, "fahrenheit": 1.8 * celsius + 32}
        fit, reduced = fit_warning("'celsius', 'fahrenheit'", X, y), lw.fit(np.c_[celsius, other], y)
        assert_allclose(fit.coef[[1, 3]], reduced.coef[1] * np.array([1, 1.8]) / (1 + 1.8**2), rtol=1e-11)
        assert_allclose([fit.coef[2], fit.stderr[2]], [reduced.coef[2], reduced.stderr[2]], rtol=1e-11)
        assert_allclose(fit.predict(X), reduced.predict(np.c_[celsius, other]), rtol=1e-13)

    def test_a_small_difference_of_large_columns(self):
        random = np.random.default_rng(1)
        start, duration, y = 1.75e9 + random.uniform(0, 1e5, 30), *random.uniform(0, 1, (2, 30))
        X = {"start": start, "end": start + duration, "duration": duration}
        fit = fit_warning("'start', 'end', 'duration'", X, y)
        assert_allclose(
            fit.predict(X), lw.fit(np.c_[start, duration], y).predict(np.c_[start, duration]), atol=1e-6
        )

    @pytest.mark.parametrize("shift", [0, 24_000])
    @pytest.mark.parametrize("step", [1, 0.1])
    def test_a_sine_that_is_zero_at_every_sample(self, shift, step):
        k = np.arange(24)
        y = 10 + 3 * np.cos(2 * np.pi * k / 12) + k % 5
        fit = fit_warning(r"'sin6\(x\)' is zero", (k + shift) * step, y, basis=lw.Fourier(6, 12 * step))
        assert fit.redundant == ["sin6(x)"]
        assert_allclose(fit.predict((24 + shift) * step), 14, rtol=1e-10)
        with pytest.warns(lw.RankWarning):
            assert_allclose(fit.predict((0.5 + shift) * step), 13.7740186819, rtol=1e-10)

    @pytest.mark.parametrize("shift", [0, 24_000])
    def test_rounding_noise_from_a_function_is_no_feature(self, shift):
        data = {"t": np.arange(24.0) + shift, "y": np.arange(24) % 5}
        by_formula = fit_warning("is zero", "y ~ sin(pi*t)", data)
        by_function = fit_warning(
            "is zero", data["t"], data["y"], basis=lw.Functions(lambda t: np.sin(np.pi * t))
        )
        assert by_formula.coef[1] == by_function.coef[1] == 0

    def test_knots_in_a_gap(self):
        x = np.r_[0:2.1:0.25, 8:10.1:0.25]
        fit = fit_warning("spline", x, 1 + 2 * x, basis=lw.Spline(range(1, 10)))
        assert_allclose(fit.predict([1, 9, 12, -1]), [3, 19, 25, -1], rtol=1e-13)
        for inside in (2.1, 3, 5, 7):
            assert_undetermined(fit, inside)

    def test_weights_do_not_change_what_is_redundant(self):
        random = np.random.default_rng(2)
        a, b, y = random.integers(-9, 9, (3, 12))
        X, weights = np.c_[a, b, a + b], np.r_[1e24, np.ones(11)]
        fit = fit_warning("'x1', 'x2', 'x3'", X, y, weights=weights)
        assert fit.rank == 3
        assert digits(fit.coef, ridge_limit(with_ones(X), y, weights=weights)) >= max(9, fit.digits)


@given(st.integers(0, 2**32), st.integers(2, 9), st.integers(1, 5), st.sampled_from([1, 3, 6]), st.booleans())
def test_the_answer_is_the_limit_of_ridge(seed, rows, rank, extra, intercept):
    random = np.random.default_rng(seed)
    X = random.integers(1, 50, (rows, rank)) @ random.integers(1, 9, (rank, rank + extra))
    X, y = X * 2.0 ** random.integers(-12, 12, rank + extra), random.normal(size=rows)
    fit = fit_warning("determine", X, y, intercept=intercept)
    right = ridge_limit(A := with_ones(X) if intercept else exactly(X), y, intercept)
    assert digits(fit.coef, right) >= max(14.9, fit.digits)
    assert_allclose(fit.predict(X), (A @ right).astype(float), atol=1e-11)


@pytest.mark.parametrize(("offset", "least_digits"), [(0, 14.9), (2000, 0), (1.75e9, 0)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_degree_too_high_for_the_distinct_values(offset, least_digits, repeats):
    x = np.tile(offset + np.array([1.0, 2, 4, 7, 8]), repeats)
    y = np.random.default_rng(3).normal(size=len(x))
    fit = fit_warning("determine", x, y, basis=lw.Polynomial(7))
    assert fit.rank == 5
    assert_allclose(fit.predict(x[:5]), y.reshape(-1, 5).mean(axis=0), rtol=1e-12)
    assert max(0, digits(fit.coef, ridge_limit(powers(x, 7), y))) >= max(least_digits, fit.digits)


def test_far_more_terms_than_rows_gives_the_limit_of_ridge_too():
    random = np.random.default_rng(8)
    X, y = random.normal(size=(5, 40)) * 10.0 ** random.integers(-4, 4, 40), random.normal(size=5)
    X[4] = X[3]
    for intercept in (True, False):
        fit = fit_warning("only 5 rows", X, y, intercept=intercept)
        assert digits(fit.coef, ridge_limit(with_ones(X) if intercept else X, y, intercept)) >= max(
            14.9, fit.digits
        )


def test_a_wide_polynomial_in_several_columns():
    random = np.random.default_rng(4)
    X, y = random.normal(size=(6, 9)) + 5, random.normal(size=6)
    columns = exactly(X).T
    A = with_ones(np.array([*columns, *(a * b for i, a in enumerate(columns) for b in columns[i:])]).T)
    fit = fit_warning("55 terms but only 6 rows", X, y, basis=lw.Polynomial(2))
    assert digits(fit.coef, ridge_limit(A, y)) >= max(14.9, fit.digits)


def test_several_targets_share_one_null_space():
    random = np.random.default_rng(5)
    X, Y = random.normal(size=(5, 50)), random.normal(size=(5, 3))
    fit = fit_warning("only 5 rows", X, Y)
    assert_allclose(fit.coef.T, [fit_warning("only 5 rows", X, y).coef for y in Y.T], rtol=1e-14)
    assert_undetermined(fit, random.normal(size=(1, 50)))


def test_a_wide_fit_forms_no_square_matrix():
    random = np.random.default_rng(6)
    X, y = random.normal(size=(10, 8000)), random.normal(size=10)
    fit_warning("only 10 rows", X[:, :50], y)
    tracemalloc.start()
    fit = fit_warning("only 10 rows", X, y)
    str(fit), fit.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 8 / 10
    assert_allclose(fit.coef[1:], np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y, atol=1e-15)


def test_overlapping_bumps_report_the_loss_of_their_own_predictions():
    random = np.random.default_rng(7)
    x = np.linspace(0, 1, 200)
    y = np.sin(9 * x) + 0.1 * random.normal(size=200)
    fit = fit_warning("gauss", x, y, basis=lw.Gaussian(40, 0.3))
    assert_allclose(fit.train_loss, np.mean((y - fit.predict(x)) ** 2), rtol=1e-10)
    assert fit.train_loss < 0.011


def test_as_many_terms_as_rows_leaves_the_errors_undefined():
    fit = lw.fit([1, 2], [3, 7])
    assert fit.coef.tolist() == [-1, 4]
    assert np.isnan([*fit.stderr, *fit.p_values, fit.residual_sd]).all()


def test_one_row():
    assert fit_warning("only 1 row,", [3], [5]).coef.tolist() == [5, 0]


def test_units_are_not_mistaken_for_redundancy():
    X = np.c_[np.arange(1, 9) * 1e6, np.array([3, 1, 4, 1, 5, 9, 2, 6]) / 100]
    fit = lw.fit(X, y := [9, 6, 13, 8, 17, 26, 13, 22])
    assert_allclose(fit.coef, [2, 1e-6, 200], rtol=1e-14)
    assert digits(fit.coef, least_squares(with_ones(X), y).coef) >= 15


@pytest.mark.parametrize("exponent", [-60, 20, 40, 50, 60])
def test_digits_admits_what_sharing_between_unlike_units_cancels(exponent):
    a, y = np.random.default_rng(9).integers(1, 99, (2, 30))
    X = np.c_[a, a * 2.0**exponent]
    fit = fit_warning("'x1', 'x2'", X, y)
    assert fit.digits <= max(0, digits(fit.coef, ridge_limit(with_ones(X), y)))


def test_a_zero_coefficient_does_not_hide_a_missing_value():
    fit = fit_warning("'x2' is zero", np.c_[1e9 + np.arange(5), np.zeros(5)], [1, 3, 2, 5, 4])
    with pytest.raises(lw.InputError, match="'x2' has a missing value"):
        fit.predict([[1e9, np.nan]])


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "offset", "a row twice", "a row alone", "unlike units"])
def test_a_large_wide_fit_equals_the_same_as_a_small_one(kind, intercept, monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(9, 40)) + 1e4 * (kind == "offset"), random.normal(size=(9, 2))
    X[3] = (
        X[2] if kind == "a row twice" else X[2] * intercept + np.eye(40)[5] if kind == "a row alone" else X[3]
    )
    X[:, 0] *= 1e-9 if kind == "unlike units" else 1
    twin = lw.fit(X, Y, intercept=intercept)
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    if kind in ("plain", "offset"):
        monkeypatch.delattr("leastwise._solvers.direct.solve_wide")
    lw.fit(X, Y, intercept=intercept).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    assert_allclose(fit.coef, twin.coef, rtol=1e-12)
    assert (fit.rank, fit.redundant) == (twin.rank, twin.redundant)
    assert_allclose(fit.r_squared, twin.r_squared)
    new = np.vstack([X, (X[0] + X[1]) / 2, X[0] + 1e-3 * X.std(axis=0) * np.eye(40)[0]])
    assert model_of(fit).predictor.evaluate(as_table(new, "x"))[1].tolist() == [False] * 10 + [True]


@pytest.mark.parametrize("gap", [0, 1e-10])
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_one_doubtful_column_among_clear_ones_on_many_rows(gap, monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.normal(50, size=(900, 6)), random.normal(size=900)
    X[:, 3] = 2 * X[:, 1] + gap * X[:, 3]
    twin = lw.fit(X, y)
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    fit = lw.fit(X, y)
    assert (fit.rank, fit.ranges) == (6 + bool(gap), twin.ranges)
    assert digits(fit.coef, twin.coef) >= fit.digits
    assert (abs(fit.coef - twin.coef) <= np.fmax(1e-12 * abs(twin.coef), 1e-9 * twin.stderr)).all()
    assert_allclose(fit.stderr, twin.stderr, rtol=1e-7)
