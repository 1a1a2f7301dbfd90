"""What the reported numbers mean."""

import numpy as np
import pytest
from exact import digits, exactly, least_squares, with_ones
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw

pytestmark = pytest.mark.usefixtures("any_size")

RANDOM = np.random.default_rng(0)
X, Y, WEIGHTS = RANDOM.normal(size=(20, 3)), RANDOM.normal(size=20), RANDOM.integers(1, 5, 20)


def test_a_line_agrees_with_scipy():
    fit, line = lw.fit(X[:, 0], Y), stats.linregress(X[:, 0], Y)
    assert_allclose(fit.stderr, [line.intercept_stderr, line.stderr], rtol=1e-12)
    assert_allclose([fit.p_values[1], fit.r_squared], [line.pvalue, line.rvalue**2], rtol=1e-11)


def test_weighted_statistics():
    fit = lw.fit(X, Y, weights=WEIGHTS)
    assert_allclose(fit.cov, least_squares(with_ones(X), Y, WEIGHTS).cov.astype(float), rtol=1e-11)
    repeated = lw.fit(X.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS))
    for name in ("coef", "train_loss", "r_squared"):
        assert_allclose(getattr(fit, name), getattr(repeated, name), rtol=1e-12)


def test_rows_of_zero_weight_are_not_observations():
    fit = lw.fit([1, 2, 3, 4, 5, 6], [2, 3, 7, 8, 50, 60], weights=[1, 2, 3, 1, 0, 0])
    assert_allclose(fit.coef, [-0.95, 2.425], rtol=1e-13)
    assert_allclose(fit.stderr[1], 0.5785218, rtol=1e-7)
    assert (fit.rows, fit.rows_dropped, fit.residual_df) == (4, 0, 2)
    assert "precision weights" in str(fit)


def test_rows_of_zero_weight_set_no_knots_or_levels():
    data = {"x": np.r_[X[:, 0], 1e9], "g": [*"ab" * 10, "c"], "y": np.r_[Y, 0], "w": [1] * 20 + [0]}
    without = {name: values[:20] for name, values in data.items()}
    formula = "y ~ spline(x, 2) + g"
    assert_allclose(lw.fit(formula, data, weights="w").coef, lw.fit(formula, without).coef, rtol=1e-11)


def test_known_sigma_sets_the_errors():
    sigma = WEIGHTS / 7
    fit, right = lw.fit(X, Y, sigma=sigma), least_squares(with_ones(X), Y, 1 / exactly(sigma) ** 2)
    assert digits(fit.coef, right.coef) >= fit.digits > 11
    assert digits(fit.stderr, right.stderr / right.residual_sd) >= 12
    assert digits(fit.residual_sd, right.residual_sd) >= 12
    assert_allclose(fit.p_values, 2 * stats.norm.sf(abs(fit.t_values)), rtol=1e-12)
    assert_allclose(lw.fit([0, 1], [3, 7], sigma=0.5).stderr, [0.5, 0.5**0.5])


def test_r_squared_says_which_kind_it_is():
    fit = lw.fit([1, 2, 3, 4], [10, 9, 11, 10], intercept=False)
    assert_allclose(fit.r_squared, 0.845854, rtol=1e-6)
    assert "(uncentred)" in str(fit)
    assert "(centred)" in str(lw.fit(X, Y))


def test_a_constant_target_has_no_r_squared():
    fit = lw.fit(X, np.full(20, 0.1))
    assert fit.coef.tolist() == [0.1, 0, 0, 0]
    assert np.isnan(fit.r_squared)


def test_the_mean_alone():
    for fit in (lw.fit("y ~ 1", {"y": Y}), lw.fit(X[:, 0], Y, basis=lw.Polynomial(0))):
        assert_allclose([*fit.coef, *fit.stderr], [Y.mean(), stats.sem(Y)], rtol=1e-13)
        assert_allclose(fit.predict([1, 2]), [Y.mean()] * 2, rtol=1e-13)
        assert fit.r_squared == pytest.approx(0, abs=1e-15)
