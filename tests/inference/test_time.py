"""Rows count in the order of their dates, and intervals allow for noise that lasts."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import leastwise as lw
from leastwise._inference.autoregression import _Autoregression

START = np.datetime64("2020-01-01")


def noise(random, coef, *shape):
    return signal.lfilter([1], [1, *np.negative(coef)], random.normal(size=(*shape[:-1], shape[-1] + 300)))[
        ..., 300:
    ]


def panel(days=60, shops=4):
    """Sorted by shop, and then by date."""
    random, k = np.random.default_rng(0), np.tile(np.arange(days), shops)
    frame = pd.DataFrame({"day": START + k, "k": k, "x": random.normal(size=len(k))})
    return frame.assign(y=0.1 * k + frame.x + noise(random, [0.8], days)[k] + random.normal(0, 0.3, len(k)))


@pytest.mark.parametrize("shops", [1, 4])
@pytest.mark.parametrize("scheme", [lw.Forward(5), lw.HoldOut(last=10), lw.Forward(5, by="k")], ids=str)
def test_folds_follow_the_dates(scheme, shops, source):
    frame = panel(shops=shops).sample(frac=1, random_state=0)
    cuts = range(10, 61, 10) if isinstance(scheme, lw.Forward) else [50 if shops == 1 else 57, 60]
    left = []
    for cut, end in pairwise(cuts):
        test = frame[frame.k.between(cut, end - 1)]
        left += [*(test.y - lw.fit("y ~ day + x", frame[frame.k < cut]).predict(test))]
    for rows in (frame, frame.sort_values("day")):
        assert_allclose(
            lw.cross_validate("y ~ day + x", source(rows), cv=scheme).loss, np.mean(np.square(left))
        )


def test_a_time_can_be_given_by_its_values():
    frame = panel()
    right = lw.cross_validate("y ~ x", frame, cv=lw.Forward(3, by="day")).loss
    for by in (frame.k, frame.day.to_numpy(), frame.day.dt.strftime("%d %b %Y")):
        assert lw.cross_validate(frame.x, frame.y, cv=lw.Forward(3, by)).loss == right
    with pytest.raises(lw.InputError, match="by must hold dates or numbers"):
        lw.cross_validate(frame.x, frame.y, cv=lw.Forward(3, ["a", "b"] * 120))
    with pytest.raises(lw.InputError, match="at least 4 times"):
        lw.cross_validate(frame.x, frame.y, cv=lw.Forward(3, frame.k % 2))


@pytest.mark.parametrize("shops", [1, 4])
@pytest.mark.parametrize(("formula", "by"), [("y ~ day + x", None), ("y ~ k + x", "k"), ("y ~ k + x", "day")])
def test_newey_west_is_driscoll_and_kraay_in_date_order(formula, by, shops, source, tmp_path):
    frame = panel(shops=shops)
    options = {"time": frame.k.to_numpy(), "maxlags": 3, "use_correction": False}
    right = smf.ols("y ~ k + x", frame).fit(cov_type="hac-groupsum", cov_kwds=options)
    fit = lw.fit(formula, source(frame.sample(frac=1, random_state=0)), errors=lw.NeweyWest(by=by))
    assert_allclose(fit.stderr[1:], right.bse[1:], rtol=1e-9)
    fit.save(tmp_path / "fit.json")
    assert (repr(lw.load(tmp_path / "fit.json").errors), fit.errors.by) == (repr(lw.NeweyWest(3, by)), by)


def test_the_recursion_gives_the_covariance():
    gamma = 0.5 ** np.arange(300) * 2 + (-0.3) ** np.arange(300) * 0.4
    model = _Autoregression.each_order(gamma[:31])[30]
    assert_allclose(model.coef, linalg.solve_toeplitz(gamma[:30], gamma[1:31]), atol=1e-12)
    filtered = model.filtered(terms := np.random.default_rng(0).normal(size=(3, 300)))
    assert_allclose(filtered @ filtered.T, terms @ linalg.toeplitz(gamma) @ terms.T, rtol=1e-7)


@pytest.mark.parametrize("coef", [[0], [0.5], [0.9], [0.5, 0.3], [1.3, -0.7]], ids=str)
def test_a_trend_is_covered(coef):
    days, held = START + np.arange(200), 0
    for y in noise(np.random.default_rng(1), coef, 400, 200):
        lower, upper = lw.fit(days, y).coef_interval()
        held += lower[1] < 0 < upper[1]
    assert 0.92 <= held / 400 <= 0.98


@pytest.mark.parametrize(
    "options", [{"loss": lw.Huber()}, {"sigma": np.tile([1.0, 3], 200)}], ids=["Huber", "sigma"]
)
def test_a_panel_is_covered_with_a_loss_or_weights(options):
    random, k, held = np.random.default_rng(0), np.arange(400) // 2, 0
    for common in noise(random, [0.8], 200, 200):
        lower, upper = lw.fit(START + k, common[k] + random.normal(0, 0.3, 400), **options).coef_interval()
        held += lower[1] < 0 < upper[1]
    assert held >= 180


def test_the_default_changes_only_the_errors_and_says_so(source, tmp_path):
    frame = panel(200)
    fit, plain = lw.fit("y ~ day + x", frame), lw.fit("y ~ day + x", frame, errors=lw.Independent())
    assert_array_equal(fit.coef, plain.coef)
    assert_allclose(plain.stderr[1:], lw.fit("y ~ k + x", frame).stderr[1:])
    assert fit.stderr[1] > 4 * plain.stderr[1]
    assert fit.stderr[2] == pytest.approx(
        plain.stderr[2], rel=0.1
    )  # x does not last, so neither does its error.
    assert ("allow for serial correlation" in str(fit), "serial" in str(plain)) == (True, False)
    other = lw.select(["y ~ day + x", "y ~ x"], source(frame.sample(frac=1, random_state=0))).best
    other.save(tmp_path / "fit.json")
    new = {"day": START + np.array([100, 210]), "x": [0, 0]}
    assert_allclose(lw.load(tmp_path / "fit.json").interval(new), fit.interval(new), rtol=1e-8)
    with pytest.raises(lw.InputError, match=r"serially correlated.*Independent"):
        lw.f_test(lw.fit("y ~ day", frame), fit)
    assert lw.f_test(lw.fit("y ~ day", frame, errors=lw.Independent()), plain).p_value < 1e-9


def test_what_is_no_series_keeps_the_textbook_errors():
    frame = panel(200)
    for formula in ("y ~ C(day) + x", "I(2 * k) ~ day", "x ~ day", "x ~ spline(day, 40)"):
        assert lw.fit(formula, frame).errors is None, formula
    assert "assume" not in str(lw.fit("x ~ day", frame))
    (sums := lw.Accumulator()).add(frame.day, frame.y)
    assert "assume independent noise" in str(sums.fit())


@pytest.mark.parametrize(
    ("name", "trend"),
    [
        ("co2_monthly", "value ~ poly(date, 2)"),
        ("air_passengers", "log(value) ~ date"),
        ("nottingham", "value ~ date"),
    ],
)
def test_forecasts_are_covered(name, trend, shared):
    frame, found = pd.read_csv(shared / "real" / f"{name}.csv", parse_dates=["date"]), []
    y, formula = np.log(frame.value) if "log" in trend else frame.value, f"{trend} + fourier(date, 3, 365.25)"
    for origin in range(len(frame) // 2, len(frame) - 23, 6):
        new, seen = frame[origin : origin + 24], y[origin : origin + 24]
        (low, high), textbook = (
            lw.fit(formula, frame[:origin], errors=own).interval(new) for own in (None, lw.Independent())
        )
        found.append(
            [np.mean((low < seen) & (seen < high)), np.mean(high - low), np.diff(textbook, axis=0).mean()]
        )
    covered, width, narrow = np.mean(found, axis=0)
    assert covered >= 0.85
    assert width <= 2 * narrow


def test_the_command_takes_times_and_errors(run):
    (frame := panel()).to_csv("panel.csv", index=False)
    found = json.loads(
        run(
            "select",
            "panel.csv",
            "y ~ poly(k, 1..2)",
            "--cv",
            "forward:3:day",
            "--errors",
            "newey-west:2:day",
            "--json",
        )[1]
    )
    right = lw.select("y ~ poly(k, 1..2)", frame, cv=lw.Forward(3, "day"), errors=lw.NeweyWest(2, "day"))
    assert_allclose(found["best"]["stderr"], right.best.stderr)
    assert (
        json.loads(run("fit", "panel.csv", "y ~ day", "--errors", "independent", "--json")[1])["errors"]
        == "Independent()"
    )


@pytest.mark.parametrize("rows", [25, 300, 20_000])
@pytest.mark.parametrize(
    "shape", [np.square, np.sin, np.sign, lambda t: np.sin(40 * t), lambda t: (-1.0) ** np.arange(len(t))]
)
def test_a_misfit_with_no_noise_has_errors_of_its_own_size(shape, rows):
    y = shape(np.linspace(-4, 5, rows))
    fit = lw.fit(START + np.arange(rows), y)
    assert 0 < fit.stderr[1] * rows < 20 * np.ptp(y)
    assert 0 < np.ptp(fit.interval(START + np.timedelta64(rows, "D"))) < 60 * np.ptp(y)


def test_each_group_is_tested_as_a_series():
    frame = panel(100).assign(shop=np.arange(400) // 100)
    for errors in (None, lw.Independent()):
        right = lw.fit("y ~ day + x", frame[frame.shop == 2], errors=errors)
        assert_allclose(lw.fit_groups("y ~ day + x", frame, "shop", errors=errors).stderr[2], right.stderr)


@pytest.mark.parametrize("coef", [0, 0.8])
def test_differences_between_shops_are_covered(coef):
    random, k, held = np.random.default_rng(0), np.tile(np.arange(200), 4), []
    for _ in range(150):
        data = {"day": START + k, "g": np.repeat([*"abcd"], 200), "x": random.normal(size=800)}
        lower, upper = lw.fit(
            "y ~ day*g + x", data | {"y": noise(random, [coef], 4, 200).ravel()}
        ).coef_interval()
        held.append((lower < 0) & (upper > 0))
    assert 0.92 < np.mean(held) < 0.98
    assert np.mean(held, axis=0).min() > 0.88


def test_a_target_does_not_change_the_tests_of_another(tmp_path):
    random, days = np.random.default_rng(0), START + np.arange(100)
    Y = np.c_[random.normal(size=100) + 0.01 * np.arange(100), random.normal(size=100).cumsum()]
    lw.fit(days, Y).save(tmp_path / "fit.json")
    both, later = lw.load(tmp_path / "fit.json"), days + np.timedelta64(50, "D")
    for k, alone in enumerate(lw.fit(days, y) for y in Y.T):
        assert_allclose(both.p_values[:, k], alone.p_values)
        assert_allclose(np.array(both.interval(later))[..., k], alone.interval(later))
    assert "98, 4 degrees of freedom" in str(both)
