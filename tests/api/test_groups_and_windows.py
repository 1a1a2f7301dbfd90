"""Groups and moving windows, beside a fresh fit of each."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.convert import as_table

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(700, 3)), RANDOM.normal(size=700)
Y, STAMPS = X @ [1, 2, 3] + NOISE, 1_750_000_000 + np.arange(700)

CASES = {
    "plain": (X, Y, {}),
    "no intercept": (X, Y, {"intercept": False}),
    "weights": (X, Y, {"weights": 10 ** RANDOM.uniform(-6, 6, 700)}),
    "sigma": (X, Y, {"sigma": RANDOM.uniform(1e3, 2e3, 700)}),
    "two targets": (X, np.c_[Y, 1e9 + NOISE], {}),
    "timestamps": (np.c_[STAMPS, X], Y, {}),
    "dates": (STAMPS.astype("datetime64[ms]"), Y, {}),
    "cubic in timestamps": (STAMPS, Y, {"basis": lw.Polynomial(3)}),
    "degree 7": (STAMPS, Y, {"basis": lw.Polynomial(7)}),
    "outliers": (
        X + 1e13 * (np.arange(700) == 20)[:, None] * [1, 0, 0],
        Y + 1e30 * (np.arange(700) % 300 == 48),
        {},
    ),
    "nearly parallel": (np.c_[X[:, 0], X[:, 0] + 1e-11 * X[:, 1]], Y, {}),
    "extreme units": (X * [1e-140, 1, 1e140], Y * 1e-100, {}),
}


def fresh(case, rows):
    x, y, options = CASES[case]
    own = {name: value[rows] if np.ndim(value) else value for name, value in options.items()}
    return lw.fit(x[rows], y[rows], **own)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", ["sorted", "mixed"])
def test_each_group_equals_a_fresh_fit(case, order, any_size):
    x, y, options = CASES[case]
    groups = np.arange(700) // 50 if order == "sorted" else np.arange(700) ** 2 % 29
    fits = lw.fit_groups(x, y, -groups, **options)
    assert (fits.keys.tolist(), fits.problems) == (sorted(set(-groups)), {})
    for place, key in enumerate(fits.keys):
        right = fresh(case, groups == -key)
        assert (fits.names, fits.rows[place]) == (right.names, right.rows)
        assert_allclose(fits.coef[place], right.coef, rtol=1e-11 if any_size == "one block" else 1e-7)
        for name in ("stderr", "residual_sd", "r_squared"):
            assert_allclose(getattr(fits, name)[place], getattr(right, name), rtol=1e-6)


def test_a_group_that_cannot_be_fitted_is_marked():
    data = pd.DataFrame(
        {"g": [*"aaabccc", None], "x": [1, 2, 3, 1, 5, 5, 5, 1], "y": [3, 5, 7, 1, 1, 2, 6, 0]}
    )
    fits = lw.fit_groups("y ~ .", data, "g", missing="drop")
    assert_allclose(fits.coef, [[1, 2], [np.nan, np.nan], [3, 0]])
    assert (list(fits.problems), fits.rows_dropped) == (["b", "c"], 1)
    assert "* b: Too few rows: 1 for 2 terms." in str(fits)
    assert "'x' is constant" in fits.problems["c"]
    assert lw.fit_groups("y ~ x", data[:7], "g", penalty=lw.Ridge(1)).coef[1].tolist() == [1, 0]
    with pytest.raises(lw.InputError, match=r"row 7\. Every row needs a group"):
        lw.fit_groups("y ~ x", data, "g")


@pytest.mark.parametrize(
    "options", [{"penalty": lw.Ridge(0.1), "constraint": lw.Bounds(1.2)}, {"loss": lw.Huber()}], ids=str
)
def test_groups_take_penalties_constraints_and_losses(options):
    fits = lw.fit_groups(X, Y, np.arange(700) % 3, **options)
    assert_allclose(fits.coef, [lw.fit(X[k::3], Y[k::3], **options).coef for k in range(3)], rtol=1e-13)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("window", "expanding"), [(12, False), (256, False), (300, False), (12, True)])
def test_each_window_equals_a_fresh_fit(case, window, expanding):
    x, y, options = CASES[case]
    fits = lw.fit_rolling(x, y, window, expanding=expanding, **options)
    assert np.isnan(fits.coef[: window - 1]).all()
    assert np.isfinite(fits.coef[window - 1 :]).all()
    for end in [*range(window - 1, 700, 17), window, 2 * window - 1, 2 * window, 699]:
        right = fresh(case, slice(0 if expanding else end + 1 - window, end + 1))
        assert_allclose(fits.coef[end], right.coef, rtol=1e-11)
        assert_allclose(fits.residual_sd[end], right.residual_sd, rtol=1e-9)


def test_windows_across_blocks_skip_unusable_rows(monkeypatch):
    monkeypatch.setattr(_thresholds, "WINDOW_ROWS", 1)
    y, w = np.where(np.arange(700) % 50 == 3, np.nan, Y), np.arange(700) % 7
    (usable,) = (np.isfinite(y) * w).nonzero()
    fits = lw.fit_rolling(X, y, 9, weights=w, missing="drop")
    assert np.isnan(np.delete(fits.coef, usable[8:], axis=0)).all()
    windows = np.lib.stride_tricks.sliding_window_view(usable, 9)
    assert_allclose(
        fits.coef[usable[8:]], [lw.fit(X[k], y[k], weights=w[k]).coef for k in windows], rtol=1e-13
    )


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_windows_that_leave_a_coefficient_open():
    x = np.c_[X[:60, 0], np.arange(60) > 30, np.where(np.arange(60) < 15, 3 * X[:60, 0], X[:60, 1])]
    with pytest.warns(lw.RankWarning, match=r"In 42 windows \(the first ends in row 9\)"):
        fits = lw.fit_rolling(x, Y[:60], 10)
    for end in range(9, 60):
        right = lw.fit(x[end - 9 : end + 1], Y[end - 9 : end + 1])
        assert_allclose(fits.coef[end], right.coef, rtol=1e-12)
        assert fits.undetermined[end] == bool(right.redundant)


@pytest.mark.parametrize(
    ("x", "window", "message"),
    [
        (X, 3, "3 rows cannot determine 4 terms"),
        (X, 701, "never fills"),
        (X, 2.5, "whole number"),
        (np.where(STAMPS[5] == STAMPS, np.nan, Y), 9, "missing value .* row 5"),
        (np.c_[X, X.sum(axis=1)], 9, "No window can determine"),
    ],
)
def test_bad_windows_are_named(x, window, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit_rolling(x, Y, window)


@pytest.mark.parametrize("large", [1e10, 1e15, 9.97e36])
def test_huge_values_in_other_groups_do_no_harm(large):
    fits = lw.fit_groups(X[:40], np.where(np.arange(40) < 30, large, Y[:40]), np.arange(40) >= 30)
    right = lw.fit(X[30:40], Y[30:40])
    assert_allclose([fits.coef[1], fits.stderr[1]], [right.coef, right.stderr], rtol=1e-12)


@pytest.mark.parametrize("large", [1e12, 1e15])
def test_a_far_point_on_the_line_hides_no_scatter(large):
    x = np.append(large, np.arange(39.0))
    y = 2 * x + NOISE[:40]
    found = lw.fit_groups(x, y, x >= 0).residual_sd[0], lw.fit_rolling(x, y, np.int8(40)).residual_sd[-1]
    assert_allclose(found, lw.fit(x, y).residual_sd, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_redundant_powers_in_a_window_get_the_shortest_solution():
    x, basis = (np.arange(40) % 3 == 0) * 1.0, lw.Polynomial(2)
    assert_allclose(
        lw.fit_rolling(x, Y[:40], 10, basis=basis).coef[-1], lw.fit(x[30:], Y[30:40], basis=basis).coef
    )


def test_durations_and_long_integers_as_groups():
    days = pd.to_timedelta([1, 2, 10] * 2, unit="D")
    assert lw.fit_groups(X[:6, 0], Y[:6], days).keys.tolist() == days[:3].tolist()
    numbers = pd.array([2**62, 2**62 + 1, None] * 2)
    assert lw.fit_groups(X[:6, 0], Y[:6], numbers, missing="drop").keys.tolist() == [2**62, 2**62 + 1]


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_a_level_that_a_window_lacks_gets_no_coefficient():
    data = pd.DataFrame({"x": X[:40, 0] + 5, "y": Y[:40], "g": [*"ab" * 15, *"c" * 10]})
    right = [*lw.fit("y ~ x + g - 1", data[15:21]).coef, 0]
    assert_allclose(lw.fit_rolling("y ~ x + g - 1", data, 6).coef[20], right, rtol=1e-12)


def test_a_group_with_as_many_rows_as_there_are_levels():
    data = {"x": X[:40, 0], "y": Y[:40], "g": [*"aabb", *"abcd" * 9], "k": [0] * 4 + [1] * 36}
    assert np.isfinite(lw.fit_groups("y ~ x + g", data, "k", penalty=lw.Ridge(1)).coef).all()


RARE = np.where(np.arange(700) % 37 == 0, 1.0, 0.0)
SHAKY = np.c_[X[:, :2], RARE, np.where(np.arange(700) < 300, X[:, 0] + 2 * X[:, 1] + 7, X[:, 2])]
CHOICES = {
    "rare and redundant": (SHAKY, {}),
    "redundant, no intercept": (np.c_[SHAKY, 3 * SHAKY[:, 0]][:, [0, 2, 4]], {"intercept": False}),
    "ridge": (SHAKY, {"penalty": lw.Ridge(0.3), "weights": 1.0 + np.arange(700) % 5}),
    "standardised": (SHAKY * [1, 1e3, 1e-3, 1], {"penalty": lw.Ridge(0.3, standardize=True)}),
    "ridge on powers": (X[:, 0] + 3, {"penalty": lw.Ridge(0.01), "basis": lw.Polynomial(3)}),
    "shrunk intercept": (X, {"penalty": lw.Ridge(0.3, shrink_intercept=True)}),
    "bounds": (X, {"constraint": lw.Bounds(1.1, 2.5)}),
    "equality": (X, {"constraint": lw.Equal({"x1": 1, "x2": 2}, 4)}),
    "simplex": (
        X,
        {"constraint": lw.Bounds(0) & lw.Equal({"x1": 1, "x2": 1, "x3": 1}, 2), "intercept": False},
    ),
}
NUMBERS = ("coef", "stderr", "residual_sd", "r_squared")


def fresh_choice(case, rows):
    x, options = CHOICES[case]
    return lw.fit(x[rows], Y[rows], **options | {k: v[rows] for k, v in options.items() if k == "weights"})


def forbid_refits(monkeypatch):
    for module in ("group_fitting", "fit_rolling"):
        monkeypatch.setattr(f"leastwise._api.{module}.estimate", None)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("case", CHOICES)
def test_groups_are_solved_together_and_each_is_a_whole_fit(case, monkeypatch, tmp_path):
    (x, options), groups = CHOICES[case], np.arange(700) // 25
    if case != "shrunk intercept":
        forbid_refits(monkeypatch)
    fits = lw.fit_groups(x, Y, groups, **options)
    fits.save(tmp_path / "fits.json")
    loaded, predicted = lw.load(tmp_path / "fits.json"), fits.predict(x, groups)
    assert str(loaded) == str(fits)
    assert_allclose(loaded.predict(x, groups), predicted, rtol=0)
    for key in range(0, 28, 3):
        right = fresh_choice(case, groups == key)
        for name in NUMBERS:
            assert_allclose(getattr(fits, name)[key], getattr(right, name), rtol=1e-11, atol=1e-14)
        for name in (*NUMBERS, "log_likelihood", "effective_df", "rows", "rank"):
            assert_allclose(getattr(loaded[key], name), getattr(right, name), rtol=1e-11, atol=1e-14)
        assert_allclose(predicted[groups == key], right.predict(x[groups == key]), rtol=1e-11)
        assert (key in fits.problems, fits[key].ranges) == (bool(right.redundant), right.ranges)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("case", [case for case in CHOICES if "constraint" not in CHOICES[case][1]])
def test_windows_are_solved_together_with_their_forecasts(case, monkeypatch):
    x, options = CHOICES[case]
    if case not in ("shrunk intercept", "redundant, no intercept"):
        forbid_refits(monkeypatch)
    count = 700 if case == "rare and redundant" else 120
    own = options | {k: v[:count] for k, v in options.items() if k == "weights"}
    fits = lw.fit_rolling(x[:count], Y[:count], 20, **own)
    for end in [36, 73, *range(19, count - 1, 23)]:
        right = fresh_choice(case, slice(end - 19, end + 1))
        for name in NUMBERS:
            assert_allclose(getattr(fits, name)[end], getattr(right, name), rtol=1e-10, atol=1e-14)
        values, is_open = right._model.predictor.evaluate(as_table(x[end + 1 : end + 2], "x"))
        assert_allclose(fits.forecast[end + 1], np.where(is_open, np.nan, values[0]), rtol=1e-11)
    assert np.isnan(fits.forecast[:20]).all()


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("large", [1e18, 9.97e36])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + k", "y ~ x*k"])
def test_huge_inputs_in_other_groups_make_no_term_seem_constant(large, formula):
    x = np.where(np.arange(40) < 30, large * (1 + X[:40, 1] / 9), X[:40, 0])
    data = pd.DataFrame({"x": x, "y": Y[:40], "k": [*"ab"] * 20, "g": np.arange(40) >= 30})
    right = lw.fit(formula, data[30:]).coef
    assert_allclose(lw.fit_groups(formula, data, "g").coef[1], right, rtol=1e-12)
    assert_allclose(lw.fit_rolling(formula, data, 10).coef[-1], right, rtol=1e-12)


@pytest.mark.parametrize("degree", [5, 6, 8])
def test_high_powers_in_short_windows_are_not_refitted(degree, monkeypatch):
    right = lw.fit(STAMPS[380:400], Y[380:400], basis=lw.Polynomial(degree))
    forbid_refits(monkeypatch)
    assert_allclose(
        lw.fit_rolling(STAMPS, Y, 20, basis=lw.Polynomial(degree)).coef[399], right.coef, rtol=1e-11
    )


PANEL = pd.DataFrame(
    {
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM.integers(0, 200, 700), "D"),
        "shop": RANDOM.choice(["n", "s", "e"], 700, p=[0.6, 0.3, 0.1]),
        "year": RANDOM.choice([2021, 2020], 700),
        "x": X[:, 0],
        "y": Y,
    },
    index=RANDOM.permutation(700) + 1000,
)


@pytest.mark.parametrize("window", ["30D", "30 days", "4w", pd.Timedelta(hours=700), np.timedelta64(30, "D")])
@pytest.mark.parametrize("expanding", [False, True])
def test_windows_in_time_within_groups_on_unsorted_rows_with_ties(window, expanding, monkeypatch):
    monkeypatch.setattr(_thresholds, "WINDOW_ROWS", 1)
    fits = lw.fit_rolling("y ~ x", PANEL, window, by="day", groups="shop", expanding=expanding)
    frame, length = fits.to_frame(), pd.Timedelta("28D" if window == "4w" else window)
    assert frame.index.equals(PANEL.index)

    def until(shop, day):
        own = PANEL[(PANEL.shop == shop) & (PANEL.day <= day)]
        is_full = not expanding or own.day.min() <= day - length
        own = own if expanding else own[own.day > day - length]
        return own, lw.fit("y ~ x", own) if is_full and len(own) > 1 else None

    for label, row in PANEL[::29].iterrows():
        (own, right), found = until(row.shop, row.day), frame.loc[label]
        expected = [*right.coef, *right.stderr, right.r_squared] if right else np.nan
        assert_allclose(
            found[["intercept", "x", "stderr(intercept)", "stderr(x)", "r_squared"]], expected, rtol=1e-11
        )
        before = until(row.shop, own.day[own.day < row.day].max())[1]
        assert_allclose(
            [found.rows, found.forecast], [len(own), before.predict(row.x) if before else np.nan], rtol=1e-11
        )


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_the_time_is_the_index_or_the_one_date_and_rows_follow_by():
    right = lw.fit_rolling("y ~ x", PANEL, "30D", by="day").coef
    assert_allclose(lw.fit_rolling("y ~ x", PANEL.set_index("day"), "30D").coef, right, rtol=0)
    assert_allclose(*(lw.fit_rolling("y ~ day", PANEL, "30D", by=by).coef for by in (None, "day")), rtol=0)
    ordered = lw.fit_rolling("y ~ x", PANEL.sort_values("day", kind="stable"), 9).to_frame()
    assert_allclose(
        lw.fit_rolling("y ~ x", PANEL, 9, by="day").to_frame(), ordered.loc[PANEL.index], rtol=1e-13
    )


@pytest.mark.parametrize("halflife", [2.5, 40, "10D"])
@pytest.mark.parametrize("case", ["plain", "nearly parallel", "outliers"])
def test_decay_equals_a_fit_with_those_weights(halflife, case):
    x, y, _ = CASES[case]
    count = 700 if case == "plain" else 90
    days = np.cumsum(1 + np.arange(count) % 3)
    fits = lw.fit_rolling(x[:count], y[:count], halflife=halflife, by=days.astype("datetime64[D]"))
    for end in range(9, count - 1, count // 9):
        decays = 0.5 ** (
            (days[end] - days[: end + 1]) / 10 if halflife == "10D" else np.arange(end, -1, -1) / halflife
        )
        right = lw.fit(x[: end + 1], y[: end + 1], weights=decays)
        assert_allclose(fits.coef[end], right.coef, rtol=1e-9)
        assert_allclose(fits.forecast[end + 1], right.predict(x[end + 1 : end + 2])[0], rtol=1e-7)
        assert_allclose(fits.rows[end], decays.sum() ** 2 / (decays**2).sum())


def test_errors_under_decay_cover_however_long_the_series():
    x, noise = np.random.default_rng(1).normal(size=(2, 200_000))
    fits = lw.fit_rolling(x, 2 * x + noise, halflife=15)
    assert 0.935 < (abs(fits.coef[:, 1] - 2) < 2 * fits.stderr[:, 1])[100:].mean() < 0.965
    assert_allclose((fits.residual_sd[100:] ** 2).mean(), 1, rtol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "3M", "by": "day"}, "'3M' counts months"),
        ({"window": np.timedelta64(3, "M"), "by": "day"}, "counts months"),
        ({"window": "soon", "by": "day"}, "not 'soon'"),
        ({"window": "-3D", "by": "day"}, "not '-3D'"),
        ({"window": "20", "by": "day"}, "not '20'"),
        ({"window": "3D"}, "'3D' is a length of time, but by= .* must"),
        ({"window": "3D", "by": "year"}, "by holds numbers"),
        ({"window": "3D", "by": "shop"}, "'shop' holds categories"),
        ({"window": 9, "groups": "shops"}, "no column 'shops'"),
        ({"window": 600, "groups": "shop"}, "600 rows never fills"),
        ({"halflife": 0}, "halflife must be a positive"),
        ({"halflife": 3, "window": 9}, "one or the other"),
        ({"window": 9, "penalty": lw.Lasso(1)}, "not Lasso"),
    ],
    ids=str,
)
def test_a_window_that_makes_no_sense_is_named(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit_rolling("y ~ x", PANEL, **options)


def test_several_keys_of_their_own_types(tmp_path):
    data = PANEL.assign(month=PANEL.day.dt.to_period("M").dt.to_timestamp()).drop(columns="day")
    lw.fit_groups("y ~ . - year", data, ["shop", "month"]).save(tmp_path / "fits.json")
    fits, right = (
        lw.load(tmp_path / "fits.json"),
        lw.fit("y ~ x", data[(data.shop == "s") & (data.month == "2020-02-01")]),
    )
    assert (fits.keys[0], len(fits), next(iter(fits))) == (("e", datetime.date(2020, 1, 1)), 21, fits.keys[0])
    for month in (
        "2020-02-01",
        pd.Timestamp("2020-02-01"),
        datetime.date(2020, 2, 1),
        np.datetime64("2020-02"),
    ):
        assert_allclose(fits["s", month].interval(1), right.interval(1), rtol=1e-12)
    assert fits.to_frame().index.names == ["shop", "month"]
    data.to_csv(tmp_path / "rows.csv")
    assert_allclose(fits.predict(tmp_path / "rows.csv"), fits.predict(data), rtol=1e-13)
    for groups in (
        [data.shop, data.month],
        data[["shop", "month"]],
        list(zip(data.shop, data.month, strict=True)),
    ):
        assert_allclose(lw.fit_groups(data.x, data.y, groups).coef, fits.coef, rtol=0)
    with pytest.raises(KeyError, match=r"no group 's'\. A key is a tuple of 'shop'"):
        fits["s"]
    new = data[:2].assign(shop=["n", "w"])
    with pytest.raises(lw.InputError, match=rf"no group \('w', .* labelled {new.index[1]}"):
        fits.predict(new)
    assert np.isnan(fits.predict(new, missing="nan")).tolist() == [False, True]


def test_a_group_with_no_usable_row_is_listed(any_size):
    data = PANEL.assign(y=PANEL.y.where((PANEL.shop != "e") & (PANEL.x < 2)))
    fits = lw.fit_groups("y ~ x", data, "shop", missing="drop")
    assert (fits.keys.tolist(), fits.rows[0], fits.problems) == (["e", "n", "s"], 0, {"e": "No usable rows."})
    assert np.isnan(fits.predict(data)).tolist() == (data.shop == "e").tolist()
    assert fits["n"].rows_dropped == data.y[data.shop == "n"].isna().sum() > 0
    with pytest.raises(lw.InputError, match=r"'e' has no fit\. No usable"):
        fits["e"]


@pytest.mark.parametrize("errors", [lw.HC3(), lw.Clustered("day"), lw.NeweyWest(3, "day")], ids=repr)
def test_groups_have_other_errors(errors, tmp_path):
    lw.fit_groups("y ~ x", PANEL, "shop", errors=errors).save(tmp_path / "fits.json")
    fits, right = lw.load(tmp_path / "fits.json"), lw.fit("y ~ x", PANEL[PANEL.shop == "s"], errors=errors)
    assert_allclose([fits.stderr[2], fits["s"].stderr], [right.stderr] * 2, rtol=1e-12)


def test_groups_with_unknowns_or_own_gaps_predict_and_are_saved(tmp_path):
    data = PANEL.assign(
        z=np.exp(PANEL.x * (1 + (PANEL.shop == "s"))) + NOISE / 9, w=PANEL.y.where(PANEL.x > -1)
    )
    for formula, options in (
        ("z ~ exp(k*x)", {"unknown": {"k": (0.1, 3)}}),
        ("cbind(w, z) ~ x", {"missing": "drop"}),
    ):
        lw.fit_groups(formula, data, "shop", **options).save(tmp_path / "fits.json")
        fits, own = lw.load(tmp_path / "fits.json"), data[data.shop == "s"]
        right = lw.fit(formula, own, **options)
        assert_allclose([fits.coef[2], fits["s"].coef], [right.coef] * 2, rtol=1e-9)
        assert_allclose(fits.predict(own), right.predict(own), rtol=1e-9)


def test_pictures_of_groups_and_windows(tmp_path):
    figure = lw.fit_groups("y ~ x", PANEL, ["shop", "year"]).plot(PANEL, path=tmp_path / "groups.png")
    assert [panel.get_title() for panel in figure.axes][:3] == ["e, 2020", "e, 2021", "n, 2020"]
    assert len(figure.axes[0].collections[0].get_offsets()) == len(
        PANEL.query("shop == 'e' and year == 2020")
    )
    fits = lw.fit_rolling("y ~ x", PANEL, 30, by="day", groups="shop")
    slopes = fits.plot(path=tmp_path / "windows.png").axes[1]
    assert sorted(np.hstack([line.get_ydata() for line in slopes.lines])) == sorted(
        fits.coef[fits.rows == 30, 1]
    )


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_slopes_of_rare_levels_are_not_refitted(monkeypatch):
    data = PANEL.assign(x=PANEL.x + 3)
    forbid_refits(monkeypatch)
    fits = lw.fit_rolling("y ~ x*shop", data, 12)
    columns = np.c_[data.x, data.shop == "n", data.shop == "s"]
    columns = np.c_[columns, columns[:, :1] * columns[:, 1:]]
    for end in range(11, 700, 31):
        right = lw.fit(columns[end - 11 : end + 1], Y[end - 11 : end + 1])
        assert_allclose([fits.coef[end], fits.stderr[end]], [right.coef, right.stderr], rtol=1e-9, atol=1e-12)


def test_keys_in_a_file_are_read_as_they_were_in_fitting(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,x,y\n01,1,3\n01,2,5\n1,1,1\n1,2,0\n")
    fits = lw.fit_groups("y ~ x", path, "id")
    assert_allclose(fits.predict(path), [3, 5, 1, 0], atol=1e-15)
    path.write_text("id,x\n1,10\n")
    assert fits.predict(path).tolist() == [-8]


def test_each_target_shows_its_own_rows():
    data = PANEL.assign(z=PANEL.y.where(PANEL.x > 0))
    frame = lw.fit_groups("cbind(y, z) ~ x", data, "shop", missing="drop").to_frame()
    assert frame.rows.tolist() == data.groupby("shop")[["y", "z"]].count().to_numpy().ravel().tolist()


def test_windows_of_a_trend_in_lasting_noise_have_no_false_errors():
    days = np.datetime64("2020-01-01") + np.arange(700)
    assert np.isfinite(lw.fit_rolling(days, NOISE, "60D").stderr[2:]).all()
    lasting = np.convolve(NOISE, np.ones(9), "same")
    assert np.isnan(lw.fit_rolling(days, lasting, "60D").stderr[19:]).all()
    found = lw.fit_rolling(days, lasting, "60D", errors=lw.Independent()).stderr[-1]
    assert_allclose(found, lw.fit(days[-60:], lasting[-60:], errors=lw.Independent()).stderr)
