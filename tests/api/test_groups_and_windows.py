"""Groups and moving windows, beside a fresh fit of each."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds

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
    assert lw.fit_groups(X[:6, 0], Y[:6], days).keys.tolist() == [1, 2, 10]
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
