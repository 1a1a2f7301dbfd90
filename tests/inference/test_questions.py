"""Slopes, areas, peaks and functions of the coefficients."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import leastwise as lw
from leastwise._api.result import model_of
from leastwise._kernels.precise import apply_maps
from leastwise._problem.matrix import from_user

_RANDOM = np.random.default_rng(0)
X = np.sort(_RANDOM.uniform(1, 9, 80))
DATA = pd.DataFrame({"x": X, "z": _RANDOM.uniform(1, 2, 80), "g": list("ab") * 40})
DATA = DATA.assign(y=5 - (X - 4) ** 2 / 5 + 0.3 * _RANDOM.normal(size=80))
GIVEN = {"z": 1.5, "g": "b"}
TERMS = [
    "x + z",
    "poly(x, 5)",
    "x^2 + x^3 - 1",
    "spline(x, 5) * g",
    "smooth(x, by=z)",
    "smooth(x, period=5)",
    "smooth(x, z, 2)",
    "fourier(x, 2, period=7) * x",
    "gaussian(x, 5, 2)",
    "spline(log(x), 3) + I(x*z)",
    "poly(x, z, 3)",
    "sqrt(x) + exp(-x) + atan(x/z) + I(1/x) + tanh(x - 5)",
    "x + max(x - 4.1, 0) + abs(x - 6.1) + I(x > 3.1) + floor(x)",
]


def at(x):
    return pd.DataFrame({"x": x} | GIVEN)


def as_functional(fit, of_curve):
    """The value and error of a linear function of the curve, from the curve of each coefficient alone."""
    model = model_of(fit)
    predictor, weights = model.predictor, []
    for column in np.eye(len(fit.names))[..., None]:
        working = (
            apply_maps(from_user(model.design, predictor.scaling), column) * predictor.scaling.target_scale
        )
        alone = lw.Fit(replace(model, predictor=replace(predictor, working=working)))
        weights.append(of_curve(lambda x, alone=alone: alone.predict(at(x))))
    weights = np.array(weights)
    return fit.coef @ weights, np.sqrt(np.einsum("i...,ij,j...->...", weights, fit.cov, weights))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("terms", TERMS)
def test_derivatives_equal_differences(terms, order):
    fit, x, step = lw.fit(f"y ~ {terms}", DATA), np.array([0.55, 2.3, 5.55, 11.55]), 2e-4
    stencil = np.array([[-0.5, 0, 0.5], [1, -2, 1]][order - 1]) / step**order
    right = as_functional(fit, lambda f: stencil @ [f(x + k * step) for k in (-1, 0, 1)])
    found = fit.derivative(at(x), order, "x")
    assert_allclose([found.value, found.stderr], right, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("terms", TERMS)
def test_integrals_equal_quadrature(terms):
    fit = lw.fit(f"y ~ {terms}", DATA)
    found = fit.integral([0.5, 7], [10, 2], given={name: GIVEN[name] for name in fit.inputs if name != "x"})
    kinks = [*range(1, 10), 3.1, 4.1, 6.1]
    assert_allclose(
        found.value[0],
        quad(lambda x: np.ravel(fit.predict({"x": x} | GIVEN))[0], 0.5, 10, points=kinks, limit=999)[0],
    )
    middles = 2 + 5 * (np.arange(5000) + 0.5) / 5000
    assert_allclose(
        [found.value[1], found.stderr[1]], as_functional(fit, lambda f: -5 * f(middles).mean()), rtol=1e-5
    )


def test_they_keep_their_digits_far_from_zero_and_take_dates():
    years = 2000 + np.arange(12.0)
    fit = lw.fit(years, (years - 2005) ** 5, basis=lw.Polynomial(5))
    assert_allclose(
        [fit.derivative(2007, order).value for order in range(7)], [32, 80, 160, 240, 240, 120, 0], rtol=1e-11
    )
    assert_allclose(fit.integral(2005, 2008).value, 3**6 / 6, rtol=1e-13)
    days = np.datetime64("2024-01-01") + np.arange(11)
    fit = lw.fit(days, 25 - (np.arange(11) - 4.5) ** 2, basis=lw.Polynomial(2))
    assert_allclose(
        [fit.derivative("2024-01-01").value, fit.integral("2024-01-05", "2024-01-06").value], [9, 25 - 1 / 12]
    )
    assert abs(fit.maximum().value - np.datetime64("2024-01-05T12")) < np.timedelta64(1, "s")


def test_an_integral_up_to_a_pole():
    fit = lw.fit("y ~ log(x) - 1", DATA)
    assert_allclose(fit.integral(0, 1).value, -fit.coef[0], rtol=1e-12)
    for terms, start in [("log(x)", -1), ("I(1/x)", 0)]:
        with pytest.raises(lw.InputError, match="no integral for x"):
            lw.fit(f"y ~ {terms}", DATA).integral(start, 1)


def test_the_peak_of_a_parabola_has_the_delta_error_and_fiellers_interval():
    fit = lw.fit("y ~ poly(x, 2)", DATA[::4])
    peak, vertex = fit.maximum(), fit.estimate("-x / (2*x^2)")
    assert_allclose([peak.value, peak.stderr], [vertex.value, vertex.stderr], rtol=1e-10)
    slopes = fit.derivative([peak.lower, peak.upper])
    assert_allclose([slopes.lower[0], slopes.upper[1]], 0, atol=1e-7)
    assert_allclose([peak.height.lower, peak.height.upper], fit.interval(peak.value, "confidence"))
    trough = fit.minimum()
    assert (trough.value, trough.lower, np.isnan(trough.stderr)) == (X[::4][-1], X[::4][-1], True)
    assert fit.maximum(within=(5, 7)).value == 5


def test_a_peak_at_a_kink_and_one_with_a_rival():
    tent = lw.fit("y ~ x + abs(x - 4.321)", DATA).maximum()
    assert_allclose([tent.value, tent.lower, tent.upper], 4.321)
    twins = lw.fit(
        "y ~ smooth(x)", DATA.assign(y=np.cos(1.5 * (X - 3)) + DATA.y - 5 + (X - 4) ** 2 / 5)
    ).maximum()
    assert (twins.lower < 3, twins.upper > 3 + 2 * np.pi / 1.5) == (True, True)


def test_the_interval_of_a_peak_covers():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        peak = lw.fit("y ~ s(x)", {"x": X, "y": X * np.exp(-X / 3) + 0.05 * random.normal(size=80)}).maximum()
        covered.append([peak.lower < 3 < peak.upper, peak.height.lower < 3 / np.e < peak.height.upper])
    assert (np.mean(covered, axis=0) > 0.88).all()


def test_the_peak_of_a_response_surface():
    fit = lw.fit("y ~ poly(x, 2) + poly(z, 2) + g", DATA.assign(y=DATA.y - 9 * (DATA.z - 1.4) ** 2))
    peak, vertices = fit.maximum(given={"g": "a"}), [fit.estimate(f"-{name}/2/{name}^2") for name in "xz"]
    assert peak.inputs == ["x", "z"]
    assert_allclose(
        [peak.value, peak.stderr], np.transpose([[one.value, one.stderr] for one in vertices]), rtol=1e-6
    )
    with pytest.raises(lw.InputError, match=r"maximum goes along.*'g'"):
        fit.maximum()


@pytest.mark.parametrize("errors", [None, lw.HC3()], ids=str)
def test_an_estimate_is_the_delta_method(errors):
    fit = lw.fit("y ~ x*g + log(z)", DATA, errors=errors)
    coef = dict(zip(fit.names, fit.coef, strict=True))
    found, gradient = fit.estimate("exp(log(z)) * (x + x:g[b]) / `g[b]`", 0.9), dict.fromkeys(fit.names, 0)
    value = np.exp(coef["log(z)"]) * (coef["x"] + coef["x:g[b]"]) / coef["g[b]"]
    gradient |= dict.fromkeys(["x", "x:g[b]"], value / (coef["x"] + coef["x:g[b]"])) | {
        "log(z)": value,
        "g[b]": -value / coef["g[b]"],
    }
    gradient = np.array(list(gradient.values()))
    assert_allclose([found.value, found.stderr], [value, np.sqrt(gradient @ fit.cov @ gradient)])
    assert_allclose(
        [fit.estimate("x", 0.9).lower, fit.estimate("x", 0.9).upper], np.array(fit.coef_interval(0.9))[:, 1]
    )
    with pytest.raises(lw.InputError, match="no term 'slope'"):
        fit.estimate("2*slope")


def test_what_the_fit_cannot_say_is_nan():
    with pytest.warns(lw.RankWarning):
        twice = lw.fit("y ~ x + u", DATA.assign(u=2 * X))
    right = lw.fit("y ~ x", DATA)
    assert_allclose(
        [twice.estimate("x + 2*u").value, twice.estimate("x + 2*u").stderr], [right.coef[1], right.stderr[1]]
    )
    assert np.isnan([twice.estimate("x").value, twice.derivative({"x": 1, "u": 2}, of="x").value[0]]).all()
    median = lw.fit("y ~ poly(x, 2)", DATA, loss=lw.Quantile())
    assert np.isnan([median.derivative(2).stderr, median.maximum().lower, median.integral(1, 2).upper]).all()
    ridge = lw.fit("y ~ poly(x, 2)", DATA, penalty=lw.Ridge(0.01))
    assert (np.isnan(ridge.estimate("x").stderr), ridge.derivative(2).stderr > 0) == (True, True)
    assert ridge.invert(2, within=(4, 9)).lower > 7


def test_several_targets():
    both, one = lw.fit("cbind(z, y) ~ s(x)", DATA), lw.fit("y ~ s(x)", DATA)
    for ask in (
        lambda f: f.derivative([2, 3]),
        lambda f: f.integral(2, 3),
        lw.Fit.maximum,
        lambda f: f.estimate("intercept"),
    ):
        assert_allclose(ask(both).upper[..., 1], ask(one).upper)


def test_the_command(run):
    (fit := lw.fit("y ~ poly(x, 2)", DATA)).save("model.json")
    found = json.loads(
        run("estimate", "model.json", "x^2 * 2", "--integral", "1,2", "--maximum", "--json")[1]
    )
    assert found["what"] == ["x^2 * 2", "integral", "x at the maximum", "maximum"]
    assert_allclose(
        found["upper"],
        [
            2 * fit.coef_interval()[1][2],
            fit.integral(1, 2).upper,
            fit.maximum().upper,
            fit.maximum().height.upper,
        ],
    )
    assert run("estimate", "model.json", "--slope", "x", "--at", "x=1,2")[1].count("slope in x at x=") == 2
    assert run("estimate", "model.json")[0] == 2
