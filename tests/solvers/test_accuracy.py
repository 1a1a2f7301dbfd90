"""Generated problems against exact arithmetic."""

import warnings

import exact
import numpy as np
import pytest
from exact import conditioned, digits, exactly, least_squares, mp, powers, with_ones
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds

seeds = st.integers(0, 2**32)


def assert_at_the_limit(fit, right):
    assert digits(fit.coef, right.coef) >= max(14.9, fit.digits)
    assert digits(fit.stderr, right.stderr) >= 12
    assert digits(fit.residual_sd, right.residual_sd) >= 12


def assert_promise_for_large(fit, right):
    error = abs(exactly(fit.coef) - right.coef)
    assert ((error <= 1e-12 * abs(right.coef)) | (error <= 1e-9 * right.stderr)).all()
    assert fit.digits <= digits(fit.coef, right.coef)
    assert digits(fit.stderr, right.stderr) >= 7


@given(seeds, st.integers(0, 12), st.integers(1, 9), st.sampled_from([1e-9, 1, 1e6]), st.booleans())
def test_any_condition_in_any_units(seed, log_condition, columns, noise, intercept):
    random = np.random.default_rng(seed)
    X = conditioned(random, 30, columns, 10.0**log_condition)
    y = X @ random.normal(size=columns) + noise * random.normal(size=30) + intercept
    X *= 10.0 ** random.integers(-30, 30, columns)
    assert_at_the_limit(lw.fit(X, y, intercept=intercept), least_squares(with_ones(X) if intercept else X, y))


@given(seeds, st.sampled_from([0, -50, 2000, 1.75e9, 1e13]), st.integers(1, 14), st.booleans())
def test_polynomials_at_any_offset(seed, offset, degree, intercept):
    random = np.random.default_rng(seed)
    x, y = offset + random.uniform(0, 100, 40), random.normal(size=40)
    fit = lw.fit(x, y, basis=lw.Polynomial(degree), intercept=intercept)
    right = least_squares(A := powers(x, degree, 1 - intercept), y)
    assert_at_the_limit(fit, right)
    assert_allclose(fit.predict(x), (A @ right.coef).astype(float), atol=1e-11)


@pytest.mark.parametrize(
    ("x", "degree"),
    [(np.arange(60.0), 30), (np.geomspace(1e-3, 1e6, 30), 10), (np.r_[np.linspace(0, 1, 20), 1e3], 5)],
    ids=["high degree", "nine decades", "far outlier"],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_polynomials_on_awkward_points(x, degree, intercept):
    y = np.random.default_rng(0).normal(size=len(x))
    fit = lw.fit(x, y, basis=lw.Polynomial(degree), intercept=intercept)
    assert_at_the_limit(fit, least_squares(powers(x, degree, 1 - intercept), y))


@pytest.mark.parametrize("outlier", [1e4, 1e5])
def test_a_polynomial_past_the_reach_of_double_double_keeps_its_rank_and_admits_the_loss(outlier):
    x, y = np.r_[np.linspace(0, 1, 20), outlier], np.random.default_rng(0).normal(size=21)
    fit = lw.fit(x, y, basis=lw.Polynomial(5))
    assert fit.rank == 6
    assert digits(fit.coef, least_squares(powers(x, 5), y).coef) >= max(10, fit.digits)


@pytest.mark.parametrize("intercept", [True, False])
def test_polynomial_in_several_columns(intercept):
    random = np.random.default_rng(1)
    X, y = random.normal(size=(50, 2)) + np.array([2000, 1e6]), random.normal(size=50)
    a, b = exactly(X).T
    A = np.column_stack([a**0, a, b, a**2, a * b, b**2, a**3, a**2 * b, a * b**2, b**3])
    fit = lw.fit(X, y, basis=lw.Polynomial(3), intercept=intercept)
    assert fit.names[intercept:][:5] == ["x1", "x2", "x1^2", "x1:x2", "x2^2"]
    assert_at_the_limit(fit, least_squares(A[:, 1 - intercept :], y))


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ t + t^2 + I(t^3)", lambda t, b: [t**0, t, t**2, t**3]),
        ("y ~ poly(t, 2)*g", lambda t, b: [t**0, t, t**2, b, t * b, t**2 * b]),
        ("y ~ g + poly(t, 3) - 1", lambda t, b: [1 - b, b, t, t**2, t**3]),
        ("y ~ g + g:poly(t, 2)", lambda t, b: [t**0, b, (1 - b) * t, b * t, (1 - b) * t**2, b * t**2]),
        ("y ~ t^2 + t^3", lambda t, b: [t**0, t**2, t**3]),
    ],
)
def test_powers_of_timestamps_however_they_are_written(formula, columns):
    random = np.random.default_rng(2)
    t, b, y = 1.75e9 + 600 * np.arange(30), np.arange(30) % 2, random.normal(size=30)
    fit = lw.fit(formula, {"t": t, "g": np.array(["a", "b"])[b], "y": y})
    assert_at_the_limit(fit, least_squares(np.column_stack(columns(exactly(t), exactly(b))), y))


@given(seeds, st.integers(0, 30), st.booleans())
def test_widely_spread_weights(seed, decades, few_heavy):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(25, 4)) + 100, random.normal(size=25)
    weights = 10.0 ** (
        decades * (np.arange(25) < 2) if few_heavy else random.uniform(-decades, decades, 25) / 2
    )
    fit = lw.fit(X, y, weights=weights)
    assert fit.rank == 5
    assert_at_the_limit(fit, least_squares(with_ones(X), y, weights))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.float16, np.float32, np.longdouble])
def test_every_real_dtype_is_taken_exactly(dtype):
    random = np.random.default_rng(3)
    X = (random.integers(0, 2, (20, 2)) * random.integers(1, 300, (20, 2)).astype(np.longdouble) / 3).astype(
        dtype
    )
    y = random.normal(size=20).astype(np.float32)
    assert_at_the_limit(lw.fit(X, y), least_squares(with_ones(X), y))


@pytest.mark.parametrize(
    "start", [np.int64(1_750_000_000_123_456_789), np.uint64(2**64 - 20), np.int64(-(2**63))]
)
@pytest.mark.parametrize("degree", [None, 2])
def test_integers_that_float64_would_round(start, degree):
    x, y = start + np.arange(12).astype(start.dtype), np.random.default_rng(4).normal(size=12)
    fit = lw.fit(x, y, basis=degree and lw.Polynomial(degree))
    right = least_squares(A := powers(x, degree or 1), y)
    assert_at_the_limit(fit, right)
    assert_allclose(fit.predict(x), (A @ right.coef).astype(float), atol=1e-12)


def test_fourier_and_gaussian_columns_are_exact_too():
    random = np.random.default_rng(5)
    x, y = 1e6 + random.uniform(0, 3, 40), random.normal(size=40)
    angles = exactly(x) * 2 * mp.pi / 9.5
    waves = [[wave(k * angle) for k in range(1, 7) for wave in (mp.sin, mp.cos)] for angle in angles]
    assert_at_the_limit(lw.fit(x, y, basis=lw.Fourier(6, 9.5)), least_squares(with_ones(waves), y))
    centres = 1e6 + np.linspace(0, 3, 9)
    bumps = [[mp.exp(-((value - centre) ** 2) / 8) for centre in centres] for value in exactly(x)]
    assert_at_the_limit(lw.fit(x, y, basis=lw.Gaussian(centres, 2)), least_squares(with_ones(bumps), y))


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1e200, 1), (1e-200, 1), (1, 1e200), (1e-200, 1e-200), (1e200, 1e200)]
)
@pytest.mark.parametrize("weight_unit", [1e-200, 1, 1e200])
def test_extreme_magnitudes_fit(x_unit, y_unit, weight_unit):
    random = np.random.default_rng(6)
    X, y = random.normal(size=(12, 2)) * x_unit, random.normal(size=12) * y_unit
    weights = random.uniform(1, 2, 12) * weight_unit
    fit, right = lw.fit(X, y, weights=weights), least_squares(with_ones(X), y, weights)
    assert digits(fit.coef, right.coef) >= 15
    assert digits(fit.stderr, right.stderr) >= 12
    assert_allclose(fit.predict(X), (with_ones(X) @ right.coef).astype(float), atol=1e-14 * y_unit)


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "degree"), [(1e200, 1e-200, 1), (1e-200, 1e200, 1), (1e200, 1, 2), (1e-200, 1, 2)]
)
def test_coefficients_beyond_float64_are_refused(x_unit, y_unit, degree):
    with pytest.raises(lw.InputError, match="beyond the range of float64"):
        lw.fit(np.arange(1, 6) * x_unit, np.array([1, 3, 2, 5, 4]) * y_unit, basis=lw.Polynomial(degree))


@pytest.mark.parametrize("value", [1e-200, 1e200])
def test_a_column_that_the_sample_misses_still_counts(value):
    x, y = np.zeros(2000), np.random.default_rng(7).normal(size=2000)
    x[1] = value
    assert_at_the_limit(lw.fit(x, y), least_squares(with_ones(x), y))


def test_an_exact_fit_has_exact_zeros():
    x = np.arange(2000, 2020)
    fit = lw.fit(x, 3 * x**2, basis=lw.Polynomial(4))
    assert fit.coef.tolist() == [0, 0, 3, 0, 0]
    assert (fit.residual_sd, fit.r_squared, fit.digits) == (0, 1, 15)


def test_a_light_group_is_not_rounded_to_zero():
    X = np.eye(2).repeat(3, axis=0)
    fit = lw.fit(X, [1, 2, 3, 4, 5, 9], weights=[1e80] * 3 + [1] * 3, intercept=False)
    assert_allclose(fit.coef, [2, 6], rtol=1e-14)


def test_digits_allows_for_repeated_values_that_round_the_same_way(monkeypatch):
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    for seed in range(60):
        random = np.random.default_rng(seed)
        x = np.r_[-3, 3, random.choice(random.normal(size=3) / 1000, 298)]
        y = np.cos(x) + 1e-3 * random.normal(size=300)
        assert_promise_for_large(lw.fit(x, y, basis=lw.Polynomial(3)), least_squares(powers(x, 3), y))


ROWS = 1_000_000
LARGE = {
    "plain": lambda r: (r.normal(size=(ROWS, 3)), 1),
    "timestamps": lambda r: (np.c_[1.75e9 + 0.001 * np.arange(ROWS), r.normal(size=ROWS)], 1e-3),
    "little noise": lambda r: (r.normal(size=(ROWS, 3)), 1e-3),
    "little noise, on a grid": lambda r: (r.integers(0, 3, (ROWS, 3)) / 10, 1e-3),
    "nearly perfect": lambda r: (r.normal(size=(ROWS, 2)), 1e-10),
    "condition 1e4": lambda r: (conditioned(r, ROWS, 3, 1e4) * 1000, 0.1),
    "condition 1e11": lambda r: (conditioned(r, ROWS, 4, 1e11) * 1000, 1e-6),
    "repeated values": lambda r: (np.c_[np.arange(ROWS) > ROWS / 3, np.arange(ROWS) % 2] * 0.1, 0.01),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_million_rows(kind):
    random = np.random.default_rng(8)
    X, noise = LARGE[kind](random)
    y = 1 + X @ random.normal(size=X.shape[1]) + noise * random.normal(size=ROWS)
    assert_promise_for_large(lw.fit(X, y), exact.least_squares_of_many_rows(X, y))


@pytest.mark.parametrize(("degree", "noise"), [(3, 1), (3, 0.003), (10, 0.1), (10, 1e-7), (20, 0.1)])
def test_a_million_rows_of_a_polynomial(degree, noise):
    random = np.random.default_rng(9)
    grid, which = 2000 + np.sort(random.uniform(0, 20, 40)), random.integers(0, 40, ROWS)
    y = np.rint((np.sin(grid / 9)[which] + noise * random.normal(size=ROWS)) * 2**32) / 2**32
    counts, A = np.bincount(which), powers(grid, degree)
    sums = exactly(np.bincount(which, y))
    right = exact.from_products((A.T * counts) @ A, A.T @ sums, exact.products_of_many_rows([y])[0, 0], ROWS)
    assert_promise_for_large(lw.fit(grid[which], y, basis=lw.Polynomial(degree)), right)


@given(
    seeds, st.integers(0, 11), st.sampled_from([0, 1e3, 1e9]), st.sampled_from([1e-8, 1e-3, 1]), st.booleans()
)
def test_digits_never_overstates_on_the_path_for_large_problems(seed, log_condition, offset, noise, weighted):
    random = np.random.default_rng(seed)
    X = conditioned(random, 60, 4, 10.0**log_condition) + offset * (log_condition < 3) * np.eye(4)[0]
    y = X @ random.normal(size=4) + noise * random.normal(size=60)
    weights = 10 ** random.uniform(-3, 3, 60) if weighted else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_thresholds, "SMALL_CELLS", 0)
        assert_promise_for_large(lw.fit(X, y, weights=weights), least_squares(with_ones(X), y, weights))


@pytest.mark.parametrize("width", [1e3, 1e6])
def test_a_computed_column_that_is_nearly_constant(width, monkeypatch):
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    x, y = np.random.default_rng(10).uniform(size=(2, 50))
    bumps = [mp.exp(-(((value - 0.2) / width) ** 2) / 2) for value in exactly(x)]
    assert_promise_for_large(
        lw.fit(x, y, basis=lw.Gaussian([0.2], width)), least_squares(with_ones(bumps), y)
    )


@given(seeds, st.integers(2, 5), st.integers(2, 7), st.integers(0, 25))
def test_digits_never_overstates_with_a_light_outlier(seed, degree, distance, lightness):
    x, y = np.r_[1:12, 10**distance], np.random.default_rng(seed).normal(size=12)
    weights = np.r_[[1] * 11, 10.0**-lightness]
    with warnings.catch_warnings(action="ignore", category=lw.RankWarning):
        fit = lw.fit(x, y, basis=lw.Polynomial(degree), weights=weights)
    right = least_squares(powers(x, degree), y, weights)
    assert fit.redundant or fit.digits <= max(0, digits(fit.coef, right.coef))


def test_small_predictions_keep_their_digits_beside_large_ones():
    x = np.arange(0, 200_001, 1000)
    fit = lw.fit(x, 1 + x**3, basis=lw.Polynomial(3))
    assert_allclose(fit.predict([0, 1, 2, 1e5]), [1, 2, 9, 1e15 + 1], rtol=1e-13)
