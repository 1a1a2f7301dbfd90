"""Fits with unknowns, beside general optimisers, 40-digit arithmetic and NIST's certified values."""

import json
import warnings

import exact
import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from nist_nonlinear import NAMES, Problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import leastwise as lw
from leastwise import _thresholds

RANDOM = np.random.default_rng(0)
T, NOISE = np.sort(RANDOM.uniform(0, 8, 60)), RANDOM.normal(size=(4, 60))
DATA = pd.DataFrame({"t": T, "w": RANDOM.uniform(0.5, 4, 60), "g": list("abc") * 20, "n": [1, 2, 3, 1] * 15})
DATA["y"], DATA["z"] = 1 + 3 * np.exp(-0.7 * T) + 0.05 * NOISE[0], -2 * np.exp(-0.7 * T) + 0.1 * NOISE[1]
DECAY, RATE = "y ~ exp(-k*t)", {"k": (0.01, 10)}


def decay(t, a, b, k):
    return a + b * np.exp(-k * t)


def jacobian(curve, t, coef):
    """By complex steps, which are exact to rounding."""
    return np.transpose([curve(t, *(coef + 1e-30j * step)).imag * 1e30 for step in np.eye(len(coef))])


def gauss_newton(curve, t, y, coef, weights=1.0):
    """The estimates, and their covariance for unit noise."""
    roots = np.broadcast_to(np.sqrt(weights), len(y))
    for _ in range(60):
        inverse = np.linalg.pinv(jacobian(curve, t, coef := np.array(coef, float)) * roots[:, None])
        coef = coef + inverse @ ((y - curve(t, *coef)) * roots)
    return coef, inverse @ inverse.T


@pytest.fixture(params=["all rows", "a sample"])
def sampled(request, monkeypatch):
    if request.param == "a sample":
        for name, size in {"SEARCHED_ROWS": 25, "REFINED_ROWS": 0, "BLOCK_ROWS": 32}.items():
            monkeypatch.setattr(_thresholds, name, size)


# Reference values


@pytest.mark.parametrize("name", NAMES)
def test_nist_problems_from_both_starts_and_from_ranges(shared, name):
    problem = Problem.read(shared, name)
    values, errors = problem.certified
    for unknown in (problem.starts(0), problem.starts(1)):
        fit = problem.fit(unknown, problem.data)
        assert exact.digits(fit.coef, values) >= 10
        # The residuals of Lanczos1 are 1e-13, so its data need more digits than float64 has.
        assert exact.digits(fit.stderr, errors) >= (6 if np.finfo(np.longdouble).eps < 1e-18 else 3)
    with warnings.catch_warnings(action="ignore", category=lw.RankWarning):
        fit = problem.fit(problem.ranges(np.random.default_rng(0)))
    assert exact.digits(np.sort(fit.coef), np.sort(values)) >= 9


def test_a_logistic_standard_curve_is_that_of_nls(shared):
    data = pd.read_csv(shared / "real" / "dnase.csv").query("Run == 1")
    reference = json.loads((shared / "references.json").read_text())["dnase_run_1"]["coef"]
    unknown = {"mid": (-5, 5), "width": (0.1, 10)}
    fit = lw.fit("density ~ I(1/(1 + exp((mid - log(conc))/width)))", data, unknown=unknown)
    found = [
        fit.estimate(
            f"intercept + `{fit.names[1]}`"
            if one["_row"] == "high"
            else one["_row"].replace("low", "intercept")
        )
        for one in reference
    ]
    assert_allclose([one.value for one in found], [one["Estimate"] for one in reference], rtol=2e-5)
    assert_allclose([one.stderr for one in found], [one["Std. Error"] for one in reference], rtol=2e-5)


@pytest.mark.parametrize("noise", [1e-11, 0.01])
@pytest.mark.parametrize("rates", [(0.3, 2), (1, 1.2)])
def test_digits_are_many_and_no_more_than_are_right(sampled, noise, rates):
    t = T[::2]
    y = 1 + 2 * np.exp(-rates[0] * t) + 3 * np.exp(-rates[1] * t) + noise * NOISE[0, ::2] * np.ptp(rates) ** 3
    fit = lw.fit("y ~ exp(-p*t) + exp(-q*t)", {"t": t, "y": y}, unknown={"p": 0.2, "q": 3})
    with mpmath.workdps(50):
        coef = mpmath.matrix(fit.coef)
        for _ in range(25):
            a, b, c, p, q = coef
            rows = [(x, mpmath.exp(-p * x), mpmath.exp(-q * x)) for x in map(mpmath.mpf, t)]
            slopes = mpmath.matrix([[1, u, v, -b * x * u, -c * x * v] for x, u, v in rows])
            left = mpmath.matrix([own - a - b * u - c * v for own, (_, u, v) in zip(y, rows, strict=True)])
            coef += mpmath.lu_solve(slopes, left)
    assert exact.digits(fit.coef, np.array(coef, float).ravel()) >= fit.digits >= (11 if rates[0] < 1 else 7)


# The fit and its errors


@pytest.mark.parametrize("given", [{}, {"weights": "w"}, {"sigma": "0.1/sqrt(w)"}, {"counts": "n"}])
@pytest.mark.parametrize("unknown", [RATE, {"k": 3}, {"k": 0}])
def test_estimates_and_covariance_are_those_of_gauss_and_newton(sampled, given, unknown):
    fit = lw.fit(DECAY, DATA, unknown=unknown, **given)
    weights = {"weights": DATA.w, "sigma": 100 * DATA.w, "counts": DATA.n}.get(next(iter(given), ""), 1.0)
    coef, unit = gauss_newton(decay, T, DATA.y.values, [1, 3, 0.7], np.array(weights))
    squares, df = (
        (weights * (DATA.y - decay(T, *coef)) ** 2).sum(),
        (DATA.n.sum() if "counts" in given else 60) - 3,
    )
    assert (fit.names, fit.unknown, fit.residual_df) == (
        ["intercept", "exp(-k*t)", "k"],
        {"k": fit.coef[2]},
        df,
    )
    assert_allclose(fit.coef, coef, rtol=1e-12)
    assert_allclose(fit.cov, unit * (1 if "sigma" in given else squares / df), rtol=1e-9)
    assert_allclose(fit.residual_sd, np.sqrt(squares / df), rtol=1e-12)
    assert_allclose(fit.aic, 6 - 2 * fit.log_likelihood)


CURVES = {
    "y ~ fourier(t, 2, period=P)": (
        {"P": (0.5, 20)},
        lambda t, a, b, c, d, e, P: (
            a
            + sum(
                u * np.sin(k * 2 * np.pi * t / P) + v * np.cos(k * 2 * np.pi * t / P)
                for k, u, v in [(1, b, c), (2, d, e)]
            )
        ),
        [1, 2, -1, 0.5, 0.8, 2.3],
    ),
    "y ~ t + gaussian(t, m, w)": (
        {"m": (-50, 50), "w": (0.01, 10)},
        lambda t, a, b, c, m, w: a + b * t + c * np.exp(-(((t - m) / w) ** 2) / 2),
        [1, 0.2, 2, 5, 0.4],
    ),
    "y ~ gaussian(t, c(m, 6), width=w) - 1": (
        {"m": (0, 8), "w": (0.1, 5)},
        lambda t, a, b, m, w: a * np.exp(-(((t - m) / w) ** 2) / 2) + b * np.exp(-(((t - 6) / w) ** 2) / 2),
        [1, 2, 2.5, 0.7],
    ),
    "y ~ gaussian(t, 2, w)": (
        {"w": 1},
        lambda t, a, b, c, w: (
            a + b * np.exp(-(((t - T[0]) / w) ** 2) / 2) + c * np.exp(-(((t - T[-1]) / w) ** 2) / 2)
        ),
        [1, 2, 3, 1.5],
    ),
    "y ~ poly(t, 2) + t:exp(-k*t)": (
        {"k": (0, 30)},
        lambda t, a, b, c, d, k: a + b * t + c * t * t + d * t * np.exp(-k * t),
        [1, 0.1, 0.05, 9, 1.5],
    ),
    "y ~ poly(exp(-k*t), 2)": (
        {"k": 0.5},
        lambda t, a, b, c, k: a + b * np.exp(-k * t) + c * np.exp(-2 * k * t),
        [1, 8, -9, 0.6],
    ),
    "y ~ offset(v*t/(K + t)) - 1": (
        {"v": (0.1, 1e3), "K": (0.01, 100)},
        lambda t, v, K: v * t / (K + t),
        [4, 1.5],
    ),
    "y ~ t + offset(exp(-k*t))": (RATE, lambda t, a, b, k: a + b * t + np.exp(-k * t), [1, 0.3, 1.2]),
}


@pytest.mark.parametrize("formula", CURVES)
def test_each_kind_of_term_has_exact_derivatives(formula, tmp_path):
    unknown, curve, truth = CURVES[formula]
    y = curve(T, *truth) + 0.05 * NOISE[0]
    fit, (coef, unit) = lw.fit(formula, {"t": T, "y": y}, unknown=unknown), gauss_newton(curve, T, y, truth)
    assert_allclose(fit.coef, coef, rtol=1e-10)
    assert_allclose(fit.cov, unit * fit.residual_sd**2, rtol=1e-8)
    assert_allclose(fit.predict(T), curve(T, *coef), atol=1e-11)
    assert_allclose(
        fit.r_squared,
        1 - ((y - curve(T, *coef)) ** 2).sum() / ((y - y.mean() * ("intercept" in fit.names)) ** 2).sum(),
    )
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    assert_array_equal(loaded.interval(T), fit.interval(T))
    assert (str(loaded), loaded.unknown) == (str(fit), fit.unknown)
    assert_allclose(
        eval(
            fit.equation.partition("=")[2],
            {"t": T, "pi": np.pi, **{f: getattr(np, f) for f in ("exp", "sin", "cos")}},
        ),
        fit.predict(T),
        atol=1e-12,
    )


def test_intervals_questions_and_diagnostics_are_those_of_the_linearised_model():
    fit, new = lw.fit(DECAY, DATA, unknown=RATE), np.array([0.5, 3, 12])
    (_, b, k), slopes = fit.coef, jacobian(decay, T, fit.coef)
    linear = sm.OLS(DATA.y.values - fit.predict(T), slopes).fit()
    reach = stats.t.ppf(0.975, 57) * np.sqrt(
        np.diag((own := jacobian(decay, new, fit.coef)) @ fit.cov @ own.T) + fit.residual_sd**2
    )
    assert_allclose(fit.interval(new), [fit.predict(new) - reach, fit.predict(new) + reach])
    assert_allclose(fit.estimate("log(2)/k").stderr, np.log(2) / k**2 * fit.stderr[2])
    assert_allclose(fit.test("k = 0.6").statistic, ((k - 0.6) / fit.stderr[2]) ** 2)
    assert_allclose(fit.derivative(0.0).stderr, np.sqrt([0, k, b] @ fit.cov @ [0, k, b]))
    area = jacobian(lambda t, a, b, k: a * t + b * (1 - np.exp(-k * t)) / k, np.array([2.0]), fit.coef)[0]
    assert_allclose(fit.integral(0, 2).stderr, np.sqrt(area @ fit.cov @ area))
    assert_allclose(fit.interval(np.array(fit.invert(2.5)[1:]))[0][0], 2.5)
    found, influence = fit.diagnose(DATA), linear.get_influence()
    assert_allclose(found.leverage, influence.hat_matrix_diag)
    assert_allclose(found.cooks_distance, influence.cooks_distance[0])
    assert_allclose(lw.fit(DECAY, DATA, unknown=RATE, errors=lw.HC3()).stderr, linear.HC3_se)
    clustered = linear.get_robustcov_results("cluster", groups=pd.factorize(DATA.g)[0])
    assert_allclose(lw.fit(DECAY, DATA, unknown=RATE, errors=lw.Clustered("g")).stderr, clustered.bse)
    assert np.isnan(fit.overall.p_value)
    assert fit.anova().terms == fit.selected == list(fit.vif) == ["exp(-k*t)"]


def test_intervals_cover_the_truth():
    random, t, groups = np.random.default_rng(1), np.linspace(0, 6, 15), np.arange(2000).repeat(15)
    data = {"t": np.tile(t, 2000), "y": np.tile(decay(t, 1, 3, 0.7), 2000) + random.normal(0, 0.1, 30_000)}
    fits = lw.fit_groups(DECAY, data, groups, unknown=RATE)
    assert_allclose(
        (abs(fits.coef - [1, 3, 0.7]) < stats.t.ppf(0.975, 12) * fits.stderr).mean(axis=0), 0.95, atol=0.013
    )


def test_a_category_can_have_its_own_heights_and_means():
    data = DATA.assign(y=DATA.y + (DATA.g == "b") * (1 + np.exp(-0.7 * T)))
    fit, levels = lw.fit("y ~ g + g:exp(-k*t)", data, unknown=RATE), pd.get_dummies(DATA.g).values.T

    def curve(t, a, b, c, *rest):
        return a + b * levels[1] + c * levels[2] + np.dot(rest[:3], levels) * np.exp(-rest[3] * t)

    coef, unit = gauss_newton(curve, T, data.y.values, fit.coef)
    assert_allclose(fit.cov, unit * fit.residual_sd**2, rtol=1e-8)
    lower, _ = fit.interval({"g": list("abc"), "t": [T.mean()] * 3}, "confidence")
    assert_allclose([fit.coef[-1], *fit.means("g").lower], [coef[-1], *lower])


def test_many_fixed_columns_and_a_redundant_one():
    data = DATA.assign(site=np.arange(60) % 12, twice=2 * DATA.w)
    fit = lw.fit("y ~ C(site) + w + exp(-k*t)", data, unknown=RATE)
    with pytest.warns(lw.RankWarning, match="'w', 'twice'"):
        again = lw.fit("y ~ C(site) + w + twice + exp(-k*t)", data, unknown=RATE)
    best = optimize.minimize_scalar(
        lambda k: lw.fit(f"y ~ C(site) + w + exp(-{k}*t)", data).train_loss, (0.6, 0.8)
    )
    assert_allclose(
        [fit.coef[-1], again.coef[-1], again.stderr[-1]], [best.x, best.x, fit.stderr[-1]], rtol=1e-6
    )


def test_a_blank_at_zero_concentration_has_no_slope():
    conc = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 2)
    y = 0.1 + 2 * conc**0.8 / (conc**0.8 + 2**0.8) + 0.01 * NOISE[0, :14]
    forms = "I(1/(1 + (c/conc)^h))", "I(conc^h/(conc^h + c^h))", "plogis(h*(log(conc) - log(c)))"
    fits = [
        lw.fit(f"y ~ {form}", {"conc": conc, "y": y}, unknown={"c": (0.01, 100), "h": (0.1, 5)})
        for form in forms
    ]
    near = lw.fit(f"y ~ {forms[0]}", {"conc": conc + 1e-30, "y": y}, unknown={"c": 2, "h": 1})
    for fit in fits:
        assert_allclose([fit.coef, fit.stderr], [near.coef, near.stderr], rtol=1e-9)
        assert_allclose(fit.interval(0.0), near.interval(1e-30), rtol=1e-9)


def test_every_source_gives_the_same(source, sampled):
    data = DATA.assign(y=DATA.y.mask(DATA.index == 3))
    fit, rest = lw.fit(DECAY, source(data), unknown=RATE, weights="w", missing="drop"), data.dropna()
    assert_allclose(
        fit.coef, gauss_newton(decay, rest.t.values, rest.y.values, [1, 3, 0.7], rest.w.values)[0], rtol=1e-11
    )
    assert (fit.rows, fit.rows_dropped) == (59, 1)


# Several targets


@pytest.mark.parametrize("gaps", [False, True])
def test_targets_share_the_unknowns_and_keep_their_own_noise(gaps, tmp_path):
    data = DATA.assign(z=DATA.z.mask(gaps & (DATA.index % 7 == 0)))
    fit = lw.fit("cbind(y, z) ~ exp(-k*t)", data, unknown=RATE, missing="drop")
    observed = np.append(data.y, data.z)
    known, is_z = np.isfinite(observed), np.arange(120) >= 60

    def both(t, a, b, c, d, k):
        return np.append(decay(t, a, b, k), decay(t, c, d, k))[known]

    coef, unit = gauss_newton(both, T, observed[known], [1, 3, 0, -2, 0.7])
    slopes = jacobian(both, T, coef)
    cov = unit @ (slopes.T * fit.residual_sd[1 * is_z[known]] ** 2) @ slopes @ unit
    assert_allclose(fit.coef.T, [coef[[0, 1, 4]], coef[2:]], rtol=1e-10)
    assert_allclose(fit.cov[..., 1], cov[2:, 2:], rtol=1e-8)
    assert_allclose(fit.residual_df.sum(), known.sum() - 5)
    gradient = [0, coef[4], coef[3]]
    assert_allclose(fit.derivative(0.0).stderr[1], np.sqrt(gradient @ cov[2:, 2:] @ gradient))
    fit.save(tmp_path / "fit.json")
    assert_array_equal(lw.load(tmp_path / "fit.json").interval(T), fit.interval(T))


def test_each_target_counts_by_its_sigma():
    fit = lw.fit("cbind(y, z) ~ exp(-k*t)", DATA, unknown=RATE, sigma={"y": 0.05, "z": 0.1})

    def both(t, a, b, c, d, k):
        return np.append(decay(t, a, b, k), decay(t, c, d, k))

    coef, cov = gauss_newton(
        both, T, np.append(DATA.y, DATA.z), [1, 3, 0, -2, 0.7], np.repeat([400, 100], 60)
    )
    assert_allclose([fit.coef[:, 1], fit.stderr[:, 1]], [coef[2:], cov.diagonal()[2:] ** 0.5], rtol=1e-9)


# Other estimators

WILD = DATA.assign(y=DATA.y + 6 * (DATA.index % 10 == 4))


@pytest.mark.parametrize(
    "choices",
    [
        {"loss": lw.Huber(scale=0.05)},
        {"loss": lw.Huber(scale=0.05), "weights": "w"},
        {"loss": lw.Bisquare(scale=0.05)},
        {"loss": lw.Quantile(0.5)},
        {"loss": lw.Quantile(0.3), "weights": "w"},
        {"penalty": lw.Ridge(0.01)},
        {"constraint": lw.Bounds(upper={"intercept": 0.95})},
        {"constraint": lw.Equal([1, 1], 3.8)},
        {"constraint": lw.Between([1, 1], 0, 3.8)},
    ],
    ids=str,
)
def test_other_estimators_minimise_their_own_objective(choices):
    data = WILD if "loss" in choices else DATA

    def objective(k):
        fit = lw.fit(f"y ~ exp(-{k}*t)", data, **choices)
        return fit.train_loss + 0.01 * fit.coef[1] ** 2 * ("penalty" in choices)

    fit = lw.fit(DECAY, data, unknown=RATE, **choices)
    best = optimize.minimize_scalar(objective, bounds=(0.2, 3), options={"xatol": 1e-10})
    assert_allclose(fit.unknown["k"], best.x, rtol=1e-6)
    assert_allclose(fit.coef[:2], lw.fit(f"y ~ exp(-{fit.unknown['k']}*t)", data, **choices).coef, rtol=1e-9)


@pytest.mark.parametrize("loss", [lw.Huber(), lw.Bisquare()], ids=str)
def test_a_robust_fit_finds_the_peak_and_not_an_outlier(loss):
    y = np.exp(-(((T - 3) / 0.5) ** 2) / 2) + 0.05 * NOISE[0] + 40 * (np.arange(60) == 50)
    data, unknown = {"t": T, "y": y}, {"m": (0, 8), "w": (0.02, 5)}
    fit = lw.fit("y ~ gaussian(t, m, w)", data, unknown=unknown, loss=loss)
    clean = lw.fit("y ~ gaussian(t, m, w)", data, unknown=unknown, weights=1.0 * (y < 9))
    assert (abs(fit.coef - clean.coef) < clean.stderr).all()
    assert_allclose(fit.stderr, clean.stderr, rtol=0.3)
    slopes = jacobian(lambda t, a, b, m, w: a + b * np.exp(-(((t - m) / w) ** 2) / 2), T, fit.coef)
    assert_allclose(slopes.T @ (fit.robust_weights(data) * (y - fit.predict(T))), 0, atol=1e-8)


def test_bounds_choose_the_peak_over_a_deeper_dip():
    y = np.exp(-(((T - 2) / 0.4) ** 2) / 2) - 1.3 * np.exp(-(((T - 6) / 0.4) ** 2) / 2) + 0.01 * NOISE[0]
    fit = lw.fit(
        "y ~ gaussian(t, m, 0.4) - 1", {"t": T, "y": y}, unknown={"m": (0, 8)}, constraint=lw.Bounds(0)
    )
    assert_allclose(fit.coef, [1, 2], atol=0.02)


def test_a_period_beside_a_smooth_trend():
    t = np.arange(400.0)
    y = np.sin(t / 70) * 3 + np.sin(2 * np.pi * t / 9.3) + np.random.default_rng(0).normal(0, 0.3, 400)
    fit = lw.fit("y ~ smooth(t) + fourier(t, 1, period=P)", {"t": t, "y": y}, unknown={"P": (3, 30)})
    assert abs(fit.unknown["P"] - 9.3) < 3 * fit.stderr[-1] < 0.01
    assert 4 < fit.term_df["smooth(t)"] < 15


# The search


def test_a_period_is_found_among_thousands_and_wins_over_its_aliases():
    t = np.arange(1500.0)
    data = {"t": t, "y": np.sin(2 * np.pi * t / 7.31) + np.random.default_rng(0).normal(0, 2, 1500)}
    fit = lw.fit("y ~ fourier(t, 1, period=P)", data, unknown={"P": (2.1, 1000)})
    assert abs(fit.unknown["P"] - 7.31) < 3 * fit.stderr[-1] < 0.01
    few = {name: values[:100] for name, values in data.items()} | {
        "y": np.sin(2 * np.pi * t[:100] / 7.31) + data["y"][:100] / 9
    }
    with pytest.warns(lw.RankWarning, match="second minimum fits nearly as well, at P = 1.15"):
        fit = lw.fit("y ~ fourier(t, 1, period=P)", few, unknown={"P": (0.05, 100)})
    assert_allclose(fit.unknown["P"], 7.31, rtol=0.01)


def test_a_sample_too_small_to_show_a_faint_period_grows(monkeypatch):
    monkeypatch.setattr(_thresholds, "SEARCHED_ROWS", 60)
    t = np.arange(4000.0)
    y = 0.25 * np.sin(2 * np.pi * t / 53) + np.random.default_rng(0).normal(size=4000)
    assert_allclose(
        lw.fit("y ~ fourier(t, 1, P)", {"t": t, "y": y}, unknown={"P": (30, 200)}).coef[-1], 53, rtol=0.002
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("term", ["max(t - c, 0)", "I((t - c)*(t > c))"])
def test_a_breakpoint_is_the_best_of_all_between_and_on_the_rows(seed, term):
    y = T - 1.5 * np.maximum(T - 5, 0) + np.random.default_rng(seed).normal(0, 0.4, 60)
    fit = lw.fit(f"y ~ t + {term}", {"t": T, "y": y}, unknown={"c": (1, 7)})
    trials = np.union1d(np.linspace(3, 7, 801), T[(T > 3) & (T < 7)])
    least = min(np.linalg.lstsq(np.c_[np.ones(60), T, np.maximum(T - c, 0)], y)[1][0] for c in trials)
    assert fit.train_loss * 60 <= least * (1 + 1e-9)
    assert np.isfinite(fit.stderr).all()


def test_two_breakpoints_in_dates_come_in_order():
    days = np.arange(300)
    y = np.maximum(days - 80, 0) - 2 * np.maximum(days - 200, 0) + np.random.default_rng(0).normal(0, 3, 300)
    data, span = (
        {"day": np.datetime64("1970-01-01") + days, "y": y},
        ("1970-01-10", np.datetime64("1970-10-01")),
    )
    fit = lw.fit("y ~ max(day - a, 0) + max(day - b, 0)", data, unknown={"a": span, "b": span})
    assert_allclose(fit.coef[-2:], [80, 200], atol=1.5)


def test_a_jump_lies_between_two_rows_and_has_no_error(sampled):
    with pytest.warns(lw.RankWarning, match="'c' between two rows"):
        fit = lw.fit(
            "y ~ t + I(t > c)", {"t": T, "y": T + (T[40] < T) + 0.05 * NOISE[0]}, unknown={"c": (0, 8)}
        )
    assert_allclose((fit.unknown["c"] - T[40]) / (T[41] - T[40]), 0.5, atol=0.15)
    assert_array_equal(np.isnan(fit.stderr), [False, False, False, True])


def test_exchangeable_terms_take_the_order_of_their_names_or_starts():
    data = {"t": T, "y": np.exp(-0.3 * T) + 2 * np.exp(-3 * T)}
    for unknown, expected in [
        ({"p": (0.01, 9), "q": (0.01, 9)}, [1, 2, 0.3, 3]),
        ({"p": 20, "q": 10}, [2, 1, 3, 0.3]),
    ]:
        assert_allclose(
            lw.fit("y ~ exp(-p*t) + exp(-q*t) - 1", data, unknown=unknown).coef, expected, rtol=1e-13
        )


def test_the_search_is_repeatable_and_a_start_finds_its_own_minimum():
    data = {"t": T, "y": np.exp(-((T - 2) ** 2) * 4) + 2 * np.exp(-((T - 6) ** 2) * 4)}
    first, second, near = (
        lw.fit("y ~ exp(-4*(t - m)^2) - 1", data, unknown={"m": m}) for m in [(0, 8), (0, 8), 2.3]
    )
    assert_array_equal(first.coef, second.coef)
    assert_allclose([first.unknown["m"], near.unknown["m"]], [6, 2], atol=1e-6)


# What the user is told


def test_an_unknown_on_a_bound_is_named_and_has_no_errors():
    with pytest.warns(lw.RankWarning, match="'k' ended on the high end of its range, 0.5"):
        fit = lw.fit(DECAY, DATA, unknown={"k": (0.01, 0.5)})
    assert_allclose(fit.coef, [*lw.fit("y ~ exp(-0.5*t)", DATA).coef, 0.5], rtol=1e-13)
    assert (fit.at_bound.tolist(), np.isnan(fit.stderr).all()) == ([False, False, True], True)
    assert "Widen the range" in str(fit)
    with pytest.raises(lw.InputError, match="held at an end of its range"):
        fit.interval(1.0)


def test_an_unknown_that_a_coefficient_stands_in_for_is_named():
    with pytest.warns(lw.RankWarning, match="do not determine 'start'"):
        fit = lw.fit("y ~ exp(-k*(t - start))", DATA, unknown=RATE | {"start": (0, 2)})
    plain = lw.fit(DECAY, DATA, unknown=RATE)
    assert fit.redundant == [fit.names[1], "start"]
    assert_allclose(fit.stderr, [plain.stderr[0], np.nan, plain.stderr[2], np.nan])
    assert_allclose(fit.interval(T), plain.interval(T))
    assert np.isnan(fit.estimate("start").value)


def test_noise_alone_seldom_passes_for_a_period():
    data = {"t": np.tile(T, 200), "y": np.random.default_rng(0).normal(size=12_000)}
    fits = lw.fit_groups("y ~ fourier(t, 1, P)", data, np.arange(200).repeat(60), unknown={"P": (0.2, 8)})
    assert sum("do not determine 'P'" in why for why in fits.problems.values()) >= 180


def test_a_search_that_fails_is_an_error_with_advice():
    with pytest.raises(lw.InputError, match=r"undefined or overflow at every value of 'c'.*Check the ranges"):
        lw.fit("y ~ log(t - c)", DATA, unknown={"c": (9, 10)})
    with pytest.raises(lw.InputError, match=r"no minimum.*Give 'K' a range"):
        lw.fit("y ~ I(t/(K + t)) - 1", {"t": T, "y": 3 * T}, unknown={"K": 1})
    for sign in (1, -1):
        with pytest.raises(lw.InputError, match=r"limits of float64 .* Count the input from the start"):
            lw.fit(DECAY, DATA.assign(t=T + sign * 2000), unknown=RATE)
        with pytest.raises(lw.InputError, match="Change its unit"):
            lw.fit(DECAY, DATA.assign(y=DATA.y * 1e170**sign), unknown=RATE)
    with pytest.raises(lw.InputError, match="over 1,048,576 trials"):
        lw.fit("y ~ fourier(t, 1, P)", DATA, unknown={"P": (1e-7, 1)})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (DECAY, {"unknown": None}, r"no column 'k'.*unknown=\{'k'"),
        (DECAY, {"unknown": ["k"]}, "must be a dict"),
        *(
            (DECAY, {"unknown": {"k": bad}}, "'k' needs a range")
            for bad in [(2, 1), (0, np.inf), (1, 2, 3), [1], "a", None, np.nan]
        ),
        (DECAY, {"unknown": RATE | {"j": 1}}, "'j', which the formula does not use"),
        ("y ~ exp(-w*t)", {"unknown": {"w": 1}}, "both a column and an unknown"),
        ("y ~ a*exp(-k*t)", {}, "no column 'a'.*coefficient of its own"),
        ("y ~ k*t", {}, "'k' is no term"),
        ("y ~ t/(k + t)", {}, r"write I\(a/b\)"),
        ("y^k ~ t", {}, "cannot be on the left"),
        *(
            (f"y ~ {term}", {}, "'k' cannot stand here")
            for term in [
                "poly(t, k)",
                "spline(t*k, 3)",
                "s(t^k)",
                "C(t > k)",
                "scale(t^k)",
                "fourier(t, k, 2)",
            ]
        ),
        ("y ~ exp(-k*t) | g", {}, "not absorbed"),
        (DECAY, {"penalty": lw.Lasso(0.1)}, "Lasso.*needs terms that stay"),
        (DECAY, {"solver": lw.SGD()}, "SGD.*needs terms that stay"),
        (DECAY, {"constraint": lw.Bounds({"k": 0})}, "'k'"),
        (DECAY, {"loss": lw.Quantile(), "penalty": lw.Ridge(1)}, "one target, and no penalty"),
        (DECAY, {"weights": 1.0 * (T[2] > T)}, "Too few rows: 2 for 2 terms and 1 unknown"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(formula, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(formula, DATA, **{"unknown": RATE} | options)


@pytest.mark.parametrize("column", ["t", "y"])
def test_a_missing_value_is_named_with_its_row(sampled, column):
    with pytest.raises(lw.InputError, match=f"'{column}' has a missing value .* row 7"):
        lw.fit(DECAY, DATA.assign(**{column: DATA[column].mask(DATA.index == 7)}), unknown=RATE)


# Folds and groups


@pytest.mark.parametrize("choices", [{}, {"loss": lw.Huber()}], ids=str)
def test_each_fold_finds_the_unknowns_again(choices):
    folds = [(np.flatnonzero(DATA.g != g), np.flatnonzero(DATA.g == g)) for g in "abc"]
    found, expected = lw.cross_validate(DECAY, DATA, unknown=RATE, cv=folds, **choices), np.empty(60)
    for train, test in folds:
        expected[test] = DATA.y[test] - lw.fit(DECAY, DATA.iloc[train], unknown=RATE, **choices).predict(
            T[test]
        )
    assert_allclose(found.residuals, expected, atol=1e-9)


def test_select_compares_models_with_and_without_unknowns():
    formulas = ["y ~ poly(t, 1..2)", DECAY]
    choice = lw.select(formulas, DATA, unknown=RATE, cv=3)
    assert_array_equal(choice.best.stderr, lw.fit(DECAY, DATA, unknown=RATE).stderr)
    assert_allclose(choice.effective_df, [2, 3, 3])
    assert_allclose(choice.loss[0], lw.cross_validate("y ~ t", DATA, cv=3).loss)
    assert_array_equal(lw.fit_each(formulas, DATA, unknown=RATE)[2].coef, choice.best.coef)
    with pytest.raises(lw.InputError, match="F test is approximate"):
        lw.f_test(lw.fit("y ~ 1", DATA), choice.best)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (DECAY, {}),
        (DECAY, {"unknown": {"k": 2}, "sigma": "0.1/w"}),
        ("y ~ exp(-k*t) + poly(w, 2) + offset(w)", {"counts": "n"}),
        ("y ~ offset(a*exp(-k*t))", {"unknown": RATE | {"a": (0.1, 50)}}),
        (DECAY, {"unknown": {"k": (0.1, 0.69)}}),
        ("cbind(y, z) ~ exp(-k*t)", {}),
        (DECAY, {"loss": lw.Huber()}),
    ],
    ids=str,
)
def test_each_group_has_the_fit_that_it_would_have_alone(formula, options):
    data, options = (
        DATA.assign(g=DATA.g.mask(DATA.index % 9 == 0, "b").mask(DATA.index == 1, "few")),
        {"unknown": RATE} | options,
    )
    fits = lw.fit_groups(formula, data, "g", **options)
    assert fits.problems.pop("few").startswith("Too few rows")
    for place, key in enumerate("abc"):
        with warnings.catch_warnings(record=True, action="always") as told:
            alone = lw.fit(formula, data[data.g == key], **options)
        assert (fits.names, fits.problems.get(key, "")) == (
            alone.names,
            " ".join(str(one.message) for one in told),
        )
        for name in ("coef", "stderr", "residual_sd", "r_squared"):
            assert_allclose(getattr(fits, name)[place], getattr(alone, name), rtol=1e-9)


def test_groups_come_from_every_source(source):
    found, expected = (lw.fit_groups(DECAY, data, "g", unknown=RATE) for data in (source(DATA), DATA))
    assert_allclose([found.coef, found.stderr], [expected.coef, expected.stderr], rtol=1e-10)


def test_an_integral_finds_a_narrow_peak_and_a_quick_decay():
    x = np.linspace(0, 20, 400)
    peak = {"x": x, "y": np.exp(-0.5 * ((x - 8.3) / 0.5) ** 2)}
    found = lw.fit("y ~ gaussian(x, c, w) - 1", peak, unknown={"c": (0, 20), "w": (0.1, 5)})
    for fit in (
        found,
        lw.fit(x, peak["y"], basis=lw.Gaussian([8.3], 0.5), intercept=False),
    ):
        assert fit.integral(-1e3, 1e7).value == pytest.approx(0.5 * (2 * np.pi) ** 0.5, rel=1e-7)
    decay = lw.fit("y ~ exp(-0.7*x) - 1", {"x": x, "y": np.exp(-0.7 * x)})
    assert decay.integral(0, 1e9).value == pytest.approx(1 / 0.7, rel=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_short_dilution_series_is_not_taken_for_noise(seed):
    x = np.geomspace(0.5, 16, 6).repeat(2)
    data = {"x": x, "y": 0.1 + 2 / (1 + 3 / x) + np.random.default_rng(seed).normal(0, 0.03, 12)}
    fit = lw.fit("y ~ I(1/(1 + (e/x)^h))", data, unknown={"e": (0.01, 100), "h": (0.2, 5)})
    assert abs(fit.unknown["h"] - 1) < 3 * fit.stderr[-1]


def test_a_jump_lies_in_the_middle_of_a_wide_gap_and_a_fitted_kink_has_its_error():
    data = {"x": [0, 0.5, 1, 5, 6, 7], "y": [0, 0.1, -0.1, 1, 1.1, 0.9]}
    with pytest.warns(lw.RankWarning) as caught:
        assert lw.fit("y ~ I(x > c)", data, unknown={"c": (0, 7)}).unknown["c"] == pytest.approx(3, abs=1e-4)
    assert "between two rows" in str(caught[0].message)
    x = np.linspace(0, 8, 40)
    tent = {"x": x, "y": np.random.default_rng(0).normal(-abs(x - 4), 0.3)}
    fit = lw.fit("y ~ x + max(x - c, 0)", tent, unknown={"c": (1, 7)})
    assert fit.maximum().upper == pytest.approx(fit.coef_interval()[1][-1])


def test_an_even_power_has_no_original_units():
    with pytest.raises(lw.InputError, match="no original units"):
        lw.fit("y^2 ~ x", {"x": [1, 2, 3], "y": [-1, -1.4, -1.75]}).predict(2, original=True)
