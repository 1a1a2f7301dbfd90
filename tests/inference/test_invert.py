"""x from a measured y."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw

X, NOISE = np.linspace(1, 10, 19), np.random.default_rng(0).normal(size=19)


@pytest.mark.parametrize("repeats", [1, 3, np.inf])
def test_a_line_gives_fiellers_interval(repeats):
    fit = lw.fit(X, 5 - 2 * X + NOISE)
    (a, b), cov, t = fit.coef, fit.cov, stats.t.isf(0.05, 17)
    ends = np.roots(
        [
            b**2 - t**2 * cov[1, 1],
            2 * b * (a + 13) - 2 * t**2 * cov[0, 1],
            (a + 13) ** 2 - t**2 * (cov[0, 0] + fit.residual_sd**2 / repeats),
        ]
    )
    assert_allclose(fit.invert(-13, 0.9, repeats=repeats), [(-13 - a) / b, *sorted(ends)], rtol=1e-13)


@pytest.mark.parametrize("terms", ["poly(x, 3)", "log(x)", "I(1/x)", "spline(x, 2)"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_it_undoes_predict_and_interval(terms, offset):
    terms = terms if terms[0] in "ps" else terms.replace("x", f"(x - {offset})")
    fit, x = (
        lw.fit(f"y ~ {terms}", {"x": X + offset, "y": np.sqrt(X) + NOISE / 99}),
        offset + np.array([1, 1.7, 2]),
    )
    y = fit.predict(x)
    found = fit.invert(y)
    assert_allclose(found.x, x, rtol=1e-14)
    assert_allclose([fit.interval(found.lower)[1], fit.interval(found.upper)[0]], [y, y], rtol=1e-6)


def test_coverage():
    random, hits = np.random.default_rng(1), []
    for _ in range(150):
        found = lw.fit(X, X + random.normal(0, 0.3, 19)).invert(6 + random.normal(0, 0.3, 20), 0.8)
        hits.append((found.lower < 6) & (found.upper > 6))
    assert np.mean(hits) == pytest.approx(0.8, abs=0.03)


def test_no_solution_or_several_is_said():
    fit = lw.fit(X, (X - 4.1) ** 2, basis=lw.Polynomial(2))
    with pytest.raises(lw.InputError, match=r"reaches 4 at 2 values of x: 2.1, 6.1\."):
        fit.invert(4)
    with pytest.raises(lw.InputError, match="at 2 values"):
        fit.invert(1e-10)
    with pytest.raises(lw.InputError, match="never reaches 100 for x from 1 to 10"):
        fit.invert(100)
    assert_allclose(fit.invert([4, 100], within=(5, 20)).x, [6.1, 14.1])
    with pytest.raises(lw.InputError, match="jumps past 0"):
        lw.fit("y ~ I(1/(x - 4.2))", {"x": X, "y": 1 / (X - 4.2)}).invert(0)


def test_a_slope_that_may_be_0_sets_no_limits():
    fit = lw.fit(X, NOISE - np.polyfit(X, NOISE, 1)[0] * 0.9 * X)
    assert fit.invert(fit.predict(5)) == (pytest.approx(5), -np.inf, np.inf)


def test_dates_other_inputs_and_fits_without_intervals():
    days = np.datetime64("2024-01-01") + np.arange(19)
    data = {"day": days, "site": list("ab" * 9 + "a"), "y": np.arange(19) + 10 * (np.arange(19) % 2)}
    assert lw.fit("y ~ .", data).invert(12.5, given={"site": "b"}).x == np.datetime64("2024-01-03T12")
    with pytest.raises(lw.InputError, match="without a value are 'day', 'site'"):
        lw.fit("y ~ .", data).invert(12.5)
    assert_allclose(lw.fit(X, 2 * X, loss=lw.Quantile(0.5)).invert(4), [2, np.nan, np.nan])


def test_the_readings_at_the_ends_of_a_calibration_can_be_inverted():
    x, y = [0, 1, 2, 3], [-0.04, 1.04, 1.96, 3.04]
    fit = lw.fit(x, y)
    assert_allclose(fit.invert(y).x, (np.array(y) - fit.coef[0]) / fit.coef[1], rtol=1e-12)
    with pytest.raises(lw.InputError, match="never reaches"):
        fit.invert(y[-1] + 0.01, within=(0, 3))
