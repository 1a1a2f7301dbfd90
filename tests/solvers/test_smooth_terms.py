"""Smooth terms, against REML by dense algebra and a general optimiser, and on awkward data."""

import json

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.interpolate import BSpline
from scipy.optimize import minimize

import leastwise as lw
from leastwise import _thresholds
from leastwise._api.result import model_of

_RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": _RANDOM.random(300), "z": _RANDOM.lognormal(size=300), "g": list("abc") * 100})
DATA = DATA.assign(
    w=_RANDOM.uniform(1, 4, 300), noise=_RANDOM.normal(size=300), hour=_RANDOM.uniform(-30, 70, 300)
)
DATA = DATA.assign(y=np.sin(6 * DATA.x) + np.log1p(DATA.z) + (DATA.g == "b") + 0.3 * DATA.noise)
GRID = np.linspace(0.01, 0.99, 50)


def spline_and_roughness(x, count):
    """Without the first B-spline, by SciPy."""
    knots = np.quantile(x, np.linspace(0, 1, count + 2))
    splines = BSpline(np.pad(knots, 3, mode="edge"), np.eye(count + 4)[:, 1:], 3)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    halves = np.diff(knots)[:, None] / 2
    second = splines((knots[:-1, None] + halves * (1 + nodes)).ravel(), 2)
    return splines(x), (second.T * (halves * weights).ravel()) @ second * np.ptp(x) ** 3


def reml(columns, y, weights, penalties):
    """The strengths, the fitted values, their errors, and the diagonal of the hat matrix of the terms."""
    gram, ranks = (
        (columns.T * weights) @ columns,
        [np.linalg.matrix_rank(s / np.outer(*[np.sqrt(s.diagonal() + 1e-99)] * 2), 1e-9) for s in penalties],
    )

    def solved(logs):
        penalty = sum(np.exp(log) * weights.sum() * s for log, s in zip(logs, penalties, strict=True))
        coef = np.linalg.solve(gram + penalty, columns.T @ (weights * y))
        return gram + penalty, coef, weights @ (y - columns @ coef) ** 2, coef @ penalty @ coef

    def criterion(logs):
        system, _, rss, roughness = solved(logs)
        return (
            (len(y) - len(gram) + sum(ranks)) * np.log(rss + roughness)
            + np.linalg.slogdet(system)[1]
            - logs @ ranks
        )

    logs = minimize(criterion, np.full(len(ranks), -9.0), method="Nelder-Mead").x
    system, coef, rss, _ = solved(logs)
    df = np.linalg.solve(system, gram).diagonal()
    errors = np.sqrt(
        np.einsum("ij,ji->i", columns, np.linalg.solve(system, columns.T)) * rss / (len(y) - df.sum())
    )
    return np.exp(logs), columns @ coef, errors, df


def errors_of(fit, rows):
    return (fit.interval(rows, "confidence")[1] - fit.predict(rows)) / model_of(fit).critical_value(0.95)


@pytest.mark.parametrize("weights", [None, "w"])
def test_strengths_curves_and_bands_are_those_of_dense_reml(weights, source):
    fit = lw.fit("y ~ smooth(x, 12) + s(z, 8) + g", source(DATA), weights=weights)
    (a, s), (b, t) = spline_and_roughness(DATA.x, 12), spline_and_roughness(DATA.z, 8)
    columns, penalties = np.hstack([a, b, pd.get_dummies(DATA.g)]).astype(float), np.zeros((2, 29, 29))
    penalties[0, :15, :15], penalties[1, 15:26, 15:26] = s, t
    strengths, fitted, errors, df = reml(
        columns, DATA.y.values, DATA.w.values if weights else np.ones(300), penalties
    )
    assert list(fit.strengths) == ["smooth(x)", "smooth(z)"]
    assert_allclose(list(fit.strengths.values()), strengths, rtol=0.05)
    assert_allclose(list(fit.term_df.values()), [df[:15].sum(), df[15:26].sum()], rtol=0.01)
    assert abs((fit.predict(DATA) - fitted) / errors).max() < 0.03
    assert_allclose(errors_of(fit, DATA), errors, rtol=0.01)
    assert_allclose(fit.effective_df, 3 + sum(fit.term_df.values()))


@pytest.mark.parametrize("shape", [(60, 8), (20, 45)])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_ridge_finds_its_strength_too(shape, standardize):
    random = np.random.default_rng(3)
    x = random.normal(size=shape) * random.uniform(0.5, 2, shape[1])
    x += 2 * random.normal(size=(shape[0], 3)) @ random.normal(size=(3, shape[1]))
    y = x @ random.normal(size=shape[1]) + 9 * random.normal(size=shape[0])
    fit = lw.fit(x, y, penalty=lw.Ridge(standardize=standardize))
    penalty = np.diag([0, *(x.var(axis=0) if standardize else np.ones(shape[1]))])
    strengths, fitted, errors, _ = reml(np.c_[np.ones(len(x)), x], y, np.ones(len(x)), [penalty])
    assert_allclose(fit.strengths["ridge"], strengths[0], rtol=0.06)
    assert abs((fit.predict(x) - fitted) / errors).max() < 0.05
    assert_allclose(errors_of(fit, x), errors, rtol=0.02)
    assert np.isnan(fit.stderr).all()
    assert_allclose(
        fit.coef, lw.fit(x, y, penalty=lw.Ridge(fit.strengths["ridge"], standardize=standardize)).coef
    )


def test_smooth_with_no_strength_is_a_smooth_term_also_in_an_accumulator():
    right, sums = (
        lw.fit("y ~ smooth(x, 12)", DATA),
        lw.Accumulator(lw.Spline(np.quantile(DATA.x, np.arange(1, 13) / 13))),
    )
    sums.add(DATA.x, DATA.y)
    for fit in (lw.fit("y ~ spline(x, 12)", DATA, penalty=lw.Smooth()), sums.fit(lw.Smooth())):
        assert_allclose(fit.predict(GRID), right.predict(GRID), atol=1e-5)
    given = lw.fit("y ~ smooth(x, 12)", DATA, penalty=lw.Smooth(right.strengths["smooth(x)"]))
    assert_allclose(given.coef, right.coef)
    both = lw.fit("y ~ poly(x, 9) + gaussian(z, 8, 2)", DATA, penalty=lw.Smooth())
    assert 4 < both.term_df["smooth(x)"] < 9


def test_the_references_of_mgcv(shared):
    right = json.loads((shared / "references.json").read_text())["mgcv"]
    fit, cycle = lw.fit("accel ~ smooth(times)", shared / "real" / "mcycle.csv"), right["mcycle"]
    assert (abs(fit.predict(cycle["times"]) - cycle["curve"]) < 0.2 * np.array(cycle["stderr"])).all()
    assert_allclose(errors_of(fit, cycle["times"]), cycle["stderr"], rtol=0.1)
    fit = lw.fit("wage ~ s(year) + s(age) + education", shared / "real" / "wage.csv")
    assert_allclose(list(fit.term_df.values()), list(right["wage"]["term_df"].values()), rtol=0.04)
    assert_allclose(fit.residual_sd, right["wage"]["residual_sd"], rtol=1e-4)


@pytest.mark.parametrize("power", [1, 4], ids=["even", "skewed"])
def test_bands_cover_and_a_flat_curve_is_seldom_called_bent(power):
    random, covered, p_values = np.random.default_rng(power), [], []
    for _ in range(150):
        x, z = random.random((2, 200)) ** power
        fit = lw.fit(
            "y ~ s(x) + s(z)", data := {"x": x, "z": z, "y": np.sin(6 * x) + 0.4 * random.normal(size=200)}
        )
        lower, upper = fit.interval(data, "confidence")
        covered.append(np.mean((lower < np.sin(6 * x)) & (np.sin(6 * x) < upper)))
        p_values.append(list(fit.term_p_values.values()))
    assert 0.92 < np.mean(covered) < 0.98
    bent, flat = np.mean(np.array(p_values) < 0.05, axis=0)
    assert (bent, flat < 0.1) == (1, True)


def test_a_periodic_curve_repeats_smoothly():
    data = DATA.assign(y=np.cos(DATA.hour * np.pi / 12) ** 3 + 0.1 * DATA.noise)
    fit, hours = lw.fit("y ~ smooth(hour, period=24)", data), np.linspace(0, 24, 49)
    assert_allclose(fit.predict(hours), np.cos(hours * np.pi / 12) ** 3, atol=0.1)
    assert_allclose(fit.predict(hours - 2400), fit.predict(hours), atol=1e-12)
    assert_allclose(*fit.derivative([-1e-9, 1e-9], 2).value, rtol=1e-6)
    roughness = quad(
        lambda hour: fit.derivative(hour, 2).value ** 2, 0, 24, points=np.arange(30) * 0.8, limit=99
    )[0]
    (matrix,), model = model_of(fit).design.smooth_curves[0].roughness, model_of(fit)
    assert_allclose((matrix.times(model.predictor.coef).hi ** 2).sum(), roughness * 24**3)


def test_a_surface_bends_only_along_the_input_that_calls_for_it():
    truth = np.sin(5 * DATA.x) * DATA.w
    fit = lw.fit("y ~ smooth(x, w)", DATA.assign(y=truth + 0.2 * DATA.noise))
    assert np.std(fit.predict(DATA) - truth) < 0.06
    along_x, along_w = fit.strengths["smooth(x, w)"]
    assert along_w > 300 * along_x


def test_each_level_has_its_own_curve_and_its_mean_as_its_coefficient():
    truth = np.where(
        DATA.g == "a", np.sin(2 * np.pi * DATA.x), np.where(DATA.g == "b", 2 + 5 * (DATA.x - 0.5), 0)
    )
    fit = lw.fit("y ~ smooth(x, by=g)", DATA.assign(y=truth + 0.1 * DATA.noise))
    df = fit.term_df
    assert df["smooth(x):g[a]"] > 5 > 2.5 > max(df["smooth(x):g[b]"], df["smooth(x):g[c]"])
    means = [fit.predict({"x": DATA.x, "g": [level] * 300}).mean() for level in "abc"]
    assert_allclose(fit.coef[:3], [means[0], means[1] - means[0], means[2] - means[0]], atol=0.02)


@pytest.mark.parametrize(
    "terms",
    [
        "x + s(x)",
        "poly(x, 1) + s(x) + s(x, by=g)",
        "s(x) + s(z) + s(x, z)",
        "g * s(x)",
        "s(x, by=w) + s(x)",
        "x*g + s(x, by=g)",
        "s(x, z) + s(x, w) + x:z",
        "g + s(x) - 1",
        "s(log(z)) + s(x)",
    ],
)
def test_no_line_is_in_the_model_twice(terms):
    fit = lw.fit(f"y ~ {terms}", DATA)
    assert fit.rank == len(fit.names)
    exact = DATA.assign(y=3 + 2 * DATA.x)
    assert_allclose(lw.fit(f"y ~ {terms}", exact).predict(exact), exact.y, atol=1e-9)


def test_a_fixed_df():
    fit = lw.fit(
        "y ~ smooth(x, df=4) + smooth(z) + smooth(hour, period=24, df=2.5) + s(w, noise, df=7)", DATA
    )
    assert_allclose(
        [fit.term_df[name] for name in fit.term_df if name != "smooth(z)"], [4, 2.5, 7], atol=1e-4
    )
    assert_allclose(
        lw.fit("y ~ s(x, df=1)", DATA).predict(GRID), lw.fit("y ~ x", DATA).predict(GRID), atol=1e-4
    )
    assert_allclose(lw.fit("y ~ s(x, df=50)", DATA).term_df["smooth(x)"], 50)


@pytest.mark.parametrize(("cycles", "noise"), [(12, 0.05), (40, 0.5), (90, 0.3)])
def test_too_few_knots_are_mended(cycles, noise, source):
    random = np.random.default_rng(cycles)
    x = random.random(1500)
    truth = np.sin(2 * np.pi * cycles * x)
    fit = lw.fit(
        "y ~ smooth(x)", source(pd.DataFrame({"x": x, "y": truth + noise * random.normal(size=1500)}))
    )
    assert np.std(fit.predict(x) - truth) < 0.55 * noise
    assert len(lw.fit("y ~ smooth(x)", DATA).names) == 34


_X = np.linspace(0, 1, 60)
_GAP = np.where(_X < 0.5, _X, _X + 9)


@pytest.mark.parametrize(
    ("x", "curve", "noise", "within"),
    [
        (_X, lambda x: 2 + 3 * x, 0, 1e-12),
        (_X, lambda x: 0 * x + 7, 0, 1e-14),
        (_X, lambda x: 0 * x, 0, 0),
        (_X, lambda x: np.sin(7 * x), 0, 1e-3),
        (_X * 1e-9 + 1, lambda x: 1e200 * np.sin((x - 1) * 3e9), 1e198, 3e198),
        (_X * 10 + 1.7e12, lambda x: np.sin(x - 1.7e12), 0.02, 0.06),
        (_GAP, lambda x: x / 3, 0.05, 0.2),
        (np.arange(60) % 2, lambda x: 2 * x, 0.1, 0.1),
        (np.arange(60) % 3, lambda x: x * x, 0.01, 0.2),
        (np.arange(60) % 7, np.sin, 0.05, 0.15),
        (np.where(_X < 0.8, 0, _X), lambda x: 2 * x, 0.05, 0.25),
        (np.array([1, 2]), lambda x: x, 0, 1e-12),
        (np.array([1, 2, 4]), lambda x: x, 0.01, 0.05),
        (np.exp(20 * _X), lambda x: x / 1e8, 0.1, 0.3),
    ],
)
def test_awkward_data_give_a_sensible_curve(x, curve, noise, within):
    fit = lw.fit("y ~ smooth(x)", {"x": x, "y": curve(x) + noise * DATA.noise.values[: len(x)]})
    grid = np.linspace(x.min(), x.max(), 200)
    assert abs(fit.predict(grid) - curve(grid)).max() <= within
    assert "smooth(x)" in str(fit)


@pytest.mark.parametrize(
    ("terms", "label"), [("x + s(x)", "smooth(x)"), ("s(x) + s(x, by=g)", "smooth(x):g[b]")]
)
def test_a_curve_that_adds_nothing_to_other_terms_is_seldom_significant(terms, label):
    random, data = np.random.default_rng(0), {"x": np.linspace(0, 1, 100), "g": ["a", "b"] * 50}
    fits = (lw.fit(f"y ~ {terms}", data | {"y": data["x"] + random.normal(size=100)}) for _ in range(150))
    assert np.mean([fit.term_p_values[label] < 0.05 for fit in fits]) < 0.1


@pytest.mark.parametrize("rows", [8, 12])
def test_a_few_precise_rows_leave_noise_to_estimate(rows):
    random, x, grid = np.random.default_rng(0), np.linspace(0, 10, rows), np.linspace(0, 10, 30)
    fits = [
        lw.fit("y ~ s(x)", {"x": x, "y": np.sin(x / 2) + random.normal(0, 0.03, rows)}) for _ in range(30)
    ]
    lower, upper = np.array([fit.interval(grid, "confidence") for fit in fits]).transpose(1, 0, 2)
    assert np.mean((lower < np.sin(grid / 2)) & (np.sin(grid / 2) < upper)) > 0.9
    assert (upper - lower).max() < 1


@pytest.mark.parametrize("q", [0.5, 0.9])
@pytest.mark.parametrize("ties", [0, 0.7])
def test_neither_a_quantile_nor_ties_pass_for_wiggles(q, ties):
    y = np.where(DATA.z < np.quantile(DATA.z, ties), 0, 1 + DATA.x + DATA.noise / 5)
    fit = lw.fit("y ~ s(x)", {"x": DATA.x, "y": y}, loss=lw.Quantile(q))
    assert (len(fit.names), fit.term_df["smooth(x)"] < 8) == (34, True)


def test_a_curve_far_in_a_tail_does_not_trace_the_lowest_rows():
    random, x, shares = np.random.default_rng(0), np.linspace(0, 10, 130), []
    for noise in random.normal(0, 0.3, (4, 130)):
        fit = lw.fit("y ~ s(x)", {"x": x, "y": np.sin(x) + noise}, loss=lw.Quantile(0.02))
        shares.append(np.mean(np.sin(x) + random.normal(0, 0.3, (99, 130)) < fit.predict(x)))
    assert np.mean(shares) < 0.1


def test_dates_may_be_text():
    days = pd.date_range("2020-01-01", periods=len(DATA))
    fits = [lw.fit("y ~ s(day)", DATA.assign(day=one)) for one in (days, days.strftime("%Y-%m-%d"))]
    assert_allclose(fits[0].coef, fits[1].coef)


def test_a_table_of_groups_leaves_out_the_b_splines():
    fits = lw.fit_groups("y ~ s(x) + z", DATA, groups="g")
    assert str(fits).split()[:5] == ["group", "rows", "intercept", "z", "R²"]
    assert fits.coef.shape[1] == 35


def test_each_term_is_drawn_with_the_others_at_their_means():
    t = np.arange(len(DATA), dtype=float)
    data = DATA.assign(t=t, y=t / 100 + np.sin(np.pi * t / 6) + DATA.x + (DATA.g == "b") + DATA.noise / 100)
    figure = lw.fit("y ~ s(t) + s(t, period=12) + s(x, z) + g", data).plot_terms(data)
    panels = {ax.get_xlabel(): ax for ax in figure.axes}
    assert set(panels) - {""} == {"t", "t, within its period of 12", "x", "g"}
    for name, curve in [
        ("t", lambda t: t / 100),
        ("t, within its period of 12", lambda t: np.sin(np.pi * t / 6)),
    ]:
        x, y = panels[name].lines[0].get_data()
        assert_allclose(y - y.mean(), curve(x) - curve(x).mean(), atol=0.02)


def test_more_terms_than_rows_and_a_level_of_one_row():
    fit = lw.fit("y ~ s(x) + s(z) + s(w) + s(hour)", DATA[:50])
    assert (len(fit.names), fit.effective_df < 25) == (133, True)
    with pytest.warns(lw.RankWarning):
        rare = lw.fit("y ~ s(x, by=g)", DATA.assign(g=["rare", *DATA.g[1:]]))
    assert_allclose(rare.predict(DATA[1:]), lw.fit("y ~ s(x, by=g)", DATA[1:]).predict(DATA[1:]), atol=0.01)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("smooth(I(0*x))", {}, r"smooth\(0\*x\) needs '0\*x' to vary"),
        ("smooth(g)", {}, "by=g"),
        ("te(x, z)", {}, "Did you mean smooth"),
        ("smooth(x) - 1", {}, r"smooth\(x\) takes its height from the intercept"),
        ("smooth(x):z", {}, r"smooth\(x\):z takes its height from z"),
        ("smooth(x, z, w)", {}, "one input, or two"),
        ("smooth(x, z, period=3)", {}, "no period"),
        ("smooth(x, bs='cr')", {}, "Write this as"),
        ("s(x):s(z)", {}, "cannot be multiplied"),
        ("log(s(x))", {}, "makes terms"),
        ("smooth(x, df=0.5)", {}, r"smooth\(x\) cannot have df=0.5: it has at least 1"),
        ("smooth(x, 3, df=9)", {}, "at most 6"),
        ("smooth(x)", {"solver": lw.SGD()}, "SGD cannot find a strength"),
    ],
)
def test_what_cannot_be_fitted_is_named(terms, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(f"y ~ {terms}", DATA, **options)


def test_dates_counts_and_several_targets():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.x * 900, "D")
    right = lw.fit("y ~ s(x)", DATA)
    assert_allclose(lw.fit("y ~ s(day)", DATA.assign(day=days)).coef, right.coef, atol=1e-6)
    counts = np.arange(300) % 3 + 1
    repeated = lw.fit("y ~ s(x, 20)", DATA.loc[DATA.index.repeat(counts)])
    assert_allclose(lw.fit("y ~ s(x, 20)", DATA, counts=counts).stderr, repeated.stderr, rtol=1e-5)
    both, alone = lw.fit("cbind(noise, y) ~ s(x)", DATA), lw.fit("noise ~ s(x)", DATA)
    assert_allclose(both.term_df["smooth(x)"], [alone.term_df["smooth(x)"], right.term_df["smooth(x)"]])
    assert_allclose(both.interval(GRID)[0].T, [alone.interval(GRID)[0], right.interval(GRID)[0]])


@pytest.mark.parametrize("loss", [lw.Huber(), lw.Bisquare(), lw.Quantile(0.5)], ids=str)
def test_outliers_neither_move_a_robust_curve_nor_flatten_it(loss):
    truth = np.sin(12 * DATA.x)
    data = DATA.assign(y=truth + 0.2 * DATA.noise + 30 * (DATA.index % 15 == 0))
    fit = lw.fit("y ~ smooth(x)", data, loss=loss)
    assert np.std(fit.predict(data) - truth) < 0.09
    assert 8 < fit.term_df["smooth(x)"] < 22


def test_a_quantile_curve_leaves_its_share_below():
    data = DATA.assign(y=np.sin(6 * DATA.x) + DATA.x * DATA.noise)
    fit = lw.fit("y ~ smooth(x)", data, loss=lw.Quantile(0.9))
    assert abs(np.mean(data.y < fit.predict(data)) - 0.9) < 0.025
    assert np.std(fit.predict(GRID) - np.sin(6 * GRID) - 1.2816 * GRID) < 0.15


def test_each_fold_finds_its_own_strength():
    found = lw.cross_validate("y ~ smooth(x, 0)", DATA, cv=lw.KFold(3, shuffle=False))
    right = DATA.y[:100] - lw.fit("y ~ smooth(x, 0)", DATA[100:]).predict(DATA[:100])
    assert_allclose(found.residuals[:100], right, atol=1e-8)
    choice = lw.select(["y ~ x + g", "y ~ s(x) + g", "y ~ s(x) + s(z) + g"], DATA)
    assert (choice.best_index, choice.cv) == (2, lw.KFold(10))
    assert lw.cross_validate("y ~ spline(x, 9)", DATA, penalty=lw.Smooth()).cv == lw.KFold(10)
    groups = lw.fit_groups("y ~ s(x)", DATA, "g")
    assert_allclose(groups.residual_sd[1], lw.fit("y ~ s(x)", DATA[DATA.g == "b"]).residual_sd, rtol=0.01)


def test_other_errors_follow_unequal_noise():
    data = DATA.assign(y=np.sin(6 * DATA.x) + DATA.x**2 * DATA.noise)
    plain, robust = (
        errors_of(lw.fit("y ~ s(x)", data, errors=errors), [0.1, 0.95]) for errors in (None, lw.HC3())
    )
    assert (robust[0] < 0.7 * plain[0], robust[1] > 1.3 * plain[1]) == (True, True)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": lw.Smooth(1e-7)}, {"penalty": lw.Ridge(1e-4), "weights": "w"}], ids=str
)
@pytest.mark.parametrize(
    "terms", ["spline(x, 40)", "spline(x, 20):g + g + poly(z, 2)", "g*w + spline(x, 70)"]
)
def test_the_banded_factor_equals_the_dense_one(terms, options, monkeypatch, any_size, tmp_path):
    monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 100)
    monkeypatch.setattr(_thresholds, "BANDED_TERMS", 0)
    monkeypatch.setattr(_thresholds, "BANDED_ROOT_TERMS", 0)
    lw.fit(f"y ~ {terms}", DATA, **options).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    assert model_of(fit).covariance.banded_root
    monkeypatch.setattr(_thresholds, "SPARSITY", np.inf)
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 10**7)
    twin = lw.fit(f"y ~ {terms}", DATA, **options)
    assert (
        exact.digits(fit.coef, twin.coef)
        >= min(fit.digits, twin.digits)
        > (12 if any_size == "one block" else 7)
    )
    for name in ("stderr", "cov", "residual_sd", "effective_df"):
        assert_allclose(getattr(fit, name), getattr(twin, name), rtol=1e-8, atol=1e-12)
    assert_allclose(fit.interval(DATA), twin.interval(DATA))
    assert_allclose(fit.diagnose(DATA).leverage, twin.diagnose(DATA).leverage)
    assert_allclose(fit.derivative(DATA, of="x").stderr, twin.derivative(DATA, of="x").stderr)


def test_thousands_of_knots_give_the_curve_of_a_hundred_in_little_memory():
    import tracemalloc

    x = np.random.default_rng(0).random(20_000)
    y = np.sin(9 * x) + np.random.default_rng(1).normal(size=len(x))
    few = lw.fit(x, y, basis=lw.Spline(100), penalty=lw.Smooth())
    tracemalloc.start()
    many = lw.fit(x, y, basis=lw.Spline(5000), penalty=lw.Smooth())
    ends, peak = many.interval(GRID, "confidence"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_allclose(ends, few.interval(GRID, "confidence"), atol=2e-3)


def test_the_rows_are_read_as_often_as_for_a_parabola():
    import dask.dataframe as dd

    reads = []
    rows = dd.from_pandas(DATA, 4).map_partitions(lambda part: reads.append(1) or part, meta=DATA)
    counts = []
    for terms in ("poly(x, 2) + z", "smooth(x) + smooth(z)"):
        reads.clear()
        lw.fit(f"y ~ {terms}", rows)
        counts.append(len(reads))
    assert counts[1] <= counts[0]
