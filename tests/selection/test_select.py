"""Choosing among candidates, and showing the choice."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise._problem.moments import Moments

YEAR, TIME = lw.olympics().values()
LEAVE_ONE_OUT = [
    0.28911154,
    0.06243185,
    0.05659436,
    0.05295194,
    0.06097492,
    0.0641232,
    0.0789008,
    0.07819261,
    0.0934963,
]
HOLD_OUT = [0.02646883, 0.05307122, 0.04216009, 0.08077907, 0.39260028, 0.13389719, 8.33838106, 9.66228616]
TRAINING = [
    0.05030711,
    0.037958547,
    0.029611321,
    0.027060311,
    0.02349551,
    0.022016387,
    0.019702633,
    0.016981388,
]


def degrees(first, last, **options):
    return lw.select(YEAR, TIME, basis=map(lw.Polynomial, range(first, last + 1)), **options)


def noisy(rows, columns):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, columns)) * np.geomspace(1, 10, columns)
    return X, X @ random.normal(size=columns) / 5 + random.normal(size=rows)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("first", "cv", "right", "best"),
    [
        (0, None, LEAVE_ONE_OUT, 3),
        (1, lw.HoldOut(last=3), HOLD_OUT, 1),
        (1, lw.KFold(5, shuffle=False), [0.0842291571, 0.0786142673, 0.0530239358, 0.183853031], 3),
    ],
)
def test_the_degree_for_raw_years(first, cv, right, best, any_size):
    choice = degrees(first, first + len(right) - 1, cv=cv)
    assert_allclose(choice.loss, right, atol=5e-9, rtol=0)
    assert_allclose(choice.train_loss[1 - first :], TRAINING[: first + len(right) - 1], atol=5e-9, rtol=0)
    assert choice.candidates[choice.best_index].basis == lw.Polynomial(best)
    assert_allclose(choice.best.coef, lw.fit(YEAR, TIME, basis=lw.Polynomial(best)).coef, rtol=1e-11)


def test_candidates_are_a_product_with_the_last_varying_fastest():
    formula = "time ~ poly(year, 0..1) + fourier(year, 1..2, period=50)"
    choice = lw.select(
        formula, lw.olympics(), penalty=[None, lw.Ridge(0.1)], constraint=[None, lw.Ball(0.2)], cv=3
    )
    assert len(choice.candidates) == 16
    assert (
        str(choice.candidates[7])
        == "time ~ poly(year, 0) + fourier(year, 2, period=50), Ridge(0.1), Ball(0.2)"
    )
    for one, loss in zip(choice.candidates, choice.loss, strict=True):
        alone = lw.cross_validate(
            one.formula, lw.olympics(), penalty=one.penalty, constraint=one.constraint, cv=3
        )
        assert loss == pytest.approx(alone.loss, rel=1e-10)


def test_nested_candidates_and_strengths_share_one_pass(monkeypatch):
    read, original = [], Moments.of
    monkeypatch.setattr(Moments, "of", lambda block, *rest: read.append(block.rows) or original(block, *rest))
    x = np.random.default_rng(0).uniform(-1, 1, 400_000)
    y = np.sin(4 * x) + np.cos(1e4 * x)
    lw.select(x, y, basis=map(lw.Polynomial, range(3, 8)), penalty=[None, lw.Ridge(1e-3), lw.Ridge(1)], cv=5)
    assert len(x) <= sum(read) < 1.05 * len(x)


@pytest.mark.parametrize("cv", [None, lw.KFold(5)], ids=str)
@pytest.mark.parametrize("shape", [(40, 10), (25, 60)])
@pytest.mark.parametrize("unit", [1, 1e-30, 1e12])
def test_the_search_finds_the_minimum_in_any_units(unit, shape, cv):
    X, y = noisy(*shape)
    choice = lw.select(X * unit, y, penalty=lw.Ridge(), cv=cv)
    fine = lw.select(X, y, penalty=map(lw.Ridge, np.logspace(-6, 6, 600)), cv=cv)
    assert choice.loss[choice.best_index] <= fine.loss.min() * (1 + 1e-5)
    assert choice.edge == ""


def test_the_search_for_smoothness_recovers_a_curve():
    x = np.linspace(0, 1, 300)
    y = np.sin(9 * x) + 0.3 * np.random.default_rng(0).normal(size=300)
    best = lw.select(1e9 + 1e4 * x, y, basis=lw.Spline(40), penalty=lw.Smooth()).best
    assert 6 < best.effective_df < 14
    assert np.mean((best.predict(1e9 + 1e4 * x) - np.sin(9 * x)) ** 2) < 0.006


@pytest.mark.parametrize("shape", [(40, 8), (20, 50)])
def test_the_search_tries_every_number_of_components(shape):
    random = np.random.default_rng(0)
    scores = random.normal(size=(shape[0], 3))
    X = scores @ random.normal(size=(3, shape[1])) + 0.01 * random.normal(size=shape)
    choice = lw.select(
        X, scores.sum(axis=1) + 0.1 * random.normal(size=shape[0]), constraint=lw.Principal(), rule="1se"
    )
    assert [one.constraint.components for one in choice.candidates] == list(range(1, min(shape[1], 17) + 1))
    assert choice.best.constraint == lw.Principal(3)


def test_a_winner_on_the_edge_of_the_grid_is_reported():
    ridges = [lw.Ridge(alpha / 5) for alpha in (0.001, 1, 1000)]
    choice = lw.select([1, 2, 3, 4, 5, 30], [1, 3, 2, 5, 4, 9], penalty=ridges)
    assert_allclose(choice.loss, [42.352, 32.796, 8.2167], rtol=2e-5)
    assert choice.best_index == 2
    assert "strength 200 is the largest tried" in str(choice)
    assert "degree 3 is the smallest" in degrees(3, 5).edge
    assert degrees(0, 5).edge == ""


def test_the_one_standard_error_rule_prefers_the_simpler():
    choice = degrees(0, 8, rule="1se")
    assert (choice.best_index, choice.lowest_index, len(choice.best.coef)) == (1, 3, 2)
    assert "<- lowest loss" in str(choice)


def test_an_exact_tie_goes_to_the_simpler():
    x = np.arange(30.0)
    assert lw.select(x, 1 + x**2, basis=map(lw.Polynomial, range(7))).best_index == 2


@pytest.mark.parametrize(
    "penalty", [lw.Ridge(), [None, *map(lw.Ridge, np.logspace(-3, 3, 13))]], ids=["search", "grid"]
)
def test_a_strength_for_each_target(penalty):
    X, y = noisy(40, 10)
    Y = np.c_[y, y + 4 * np.cos(np.arange(40) ** 2)]
    choice = lw.select(X, Y, penalty=penalty, per_target=True)
    alone = [lw.select(X, column, penalty=penalty).best for column in Y.T]
    assert choice.best.penalty.strength == pytest.approx([fit.penalty.strength for fit in alone], rel=0.01)
    assert_allclose(choice.best.coef.T, [fit.coef for fit in alone], rtol=0.01)
    assert "best for y2" in str(choice)


@pytest.mark.parametrize("cv", [lw.LeaveOneOut(), lw.KFold(3)], ids=str)
def test_an_unsupported_candidate_does_not_stop_the_others(cv):
    x, y = [1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 7]
    choice = lw.select(x, y, basis=[lw.Polynomial(1), lw.Polynomial(5), lw.Spline([6.5])], cv=cv)
    assert (choice.best_index, list(choice.unsupported)) == (0, [1, 2])
    assert np.isnan(choice.loss).tolist() == [False, True, True]
    assert "knot at 6.5 is outside" in str(choice)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": []}, "candidates for basis is empty"),
        ({"penalty": [0.1, 1]}, "must be a penalty"),
        ({"rule": "best"}, 'rule must be "min" or "1se"'),
        ({"basis": [lw.Polynomial(1), lw.Polynomial(2)], "per_target": True}, "select each target alone"),
        ({"penalty": lw.Smooth()}, "Add a basis"),
        ({"basis": [lw.Polynomial(1)] * 101, "penalty": [lw.Ridge(1)] * 100}, "10,000 is the most"),
    ],
)
def test_bad_candidates_are_named(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.select(YEAR, TIME, **options)


def test_a_range_is_for_select():
    for call in (lw.fit, lw.cross_validate):
        with pytest.raises(lw.InputError, match="select"):
            call("time ~ poly(year, 1..2)", lw.olympics())
    with pytest.raises(lw.InputError, match="range is empty"):
        lw.select("time ~ poly(year, 3..2)", lw.olympics())


def test_fit_each_equals_fitting_each(any_size):
    bases, penalties = [lw.Polynomial(2), lw.Polynomial(5), lw.Spline(3)], [None, lw.Smooth(0.01)]
    fits = lw.fit_each(YEAR, TIME, basis=bases, penalty=penalties)
    for fit, (basis, penalty) in zip(fits, [(b, p) for b in bases for p in penalties], strict=True):
        assert_allclose(fit.coef, lw.fit(YEAR, TIME, basis=basis, penalty=penalty).coef, rtol=1e-10)


def test_schemes_share_axes_with_their_error_bars():
    first, second = degrees(1, 8), degrees(1, 8, cv=lw.HoldOut(last=3))
    (ax,) = first.plot(second).axes
    assert (ax.get_xlabel(), ax.get_yscale()) == ("degree", "log")
    assert_array_equal(ax.lines[0].get_xydata(), np.c_[1:9, first.train_loss])
    for bars, choice in zip(ax.containers, (first, second), strict=True):
        assert bars.get_label() == repr(choice.cv)
        assert_array_equal(bars.lines[0].get_ydata(), choice.loss)
        assert_allclose(
            [ends[1, 1] for ends in bars.lines[2][0].get_segments()], choice.loss + choice.loss_se
        )


def test_paths_and_several_fits_on_one_chart():
    X, y = noisy(40, 3)
    fits = lw.fit_each(X, y, penalty=lw.Ridge())
    (ax,) = fits.plot_path().axes
    assert ax.get_xscale() == "log"
    assert_array_equal(ax.lines[0].get_xydata(), [(fit.penalty.strength, fit.coef[1]) for fit in fits])
    assert (fits[0].effective_df > 3.97, fits[-1].effective_df < 1.03) == (True, True)
    curves = [lw.fit(YEAR, TIME), lw.fit(YEAR, TIME, basis=lw.Spline(2))]
    (ax,) = lw.Fits(curves, labels=["line", "$spline$"]).plot(YEAR, TIME).axes
    assert [(text.get_text(), text.get_parse_math()) for text in ax.get_legend().texts] == [
        ("line", False),
        ("$spline$", False),
    ]
    assert_allclose(ax.lines[1].get_ydata(), curves[1].predict(ax.lines[1].get_xdata()))


def test_a_list_of_formulas_is_compared_on_the_same_rows():
    X, y = noisy(40, 3)
    data = {
        "a": X[:, 0],
        "b": X[:, 1],
        "c": np.append(np.nan, X[1:, 2]),
        "y": 3 + X[:, 0] + 0.1 * np.sin(99 * y),
    }
    formulas = ["y ~ a", "y ~ a - 1", "y ~ b", "y ~ a + c + poly(b, 3..4)"]
    choice = lw.select(formulas, data, missing="drop")
    complete = {name: values[1:] for name, values in data.items()}
    assert_allclose(choice.loss, [lw.cross_validate(one.formula, complete).loss for one in choice.candidates])
    assert (len(choice.loss), choice.best.inputs, choice.best.rows) == (5, ["a"], 39)
    assert "Best: y ~ a (" in str(choice)
    with pytest.raises(lw.InputError, match="same left side"):
        lw.select("I(y^1..2) ~ a", data)


def test_a_few_rows_that_no_fold_can_predict_do_not_rule_a_model_out():
    x, g = np.cos(np.arange(200.0) ** 2), ["z"] * 2 + ["a", "b"] * 99
    data = {"x": x, "g": g, "y": 5 * x**2 * (-1) ** np.arange(200) + 0.1 * np.sin(999 * x)}
    with pytest.warns(lw.RankWarning):
        assert lw.select("y ~ poly(x, 0..2)*g", data).best_index == 2


def test_the_search_does_not_refit_strengths_that_interpolate(monkeypatch):
    refits, original = [], lw._selection.validator._held_out
    monkeypatch.setattr(
        "leastwise._selection.validator._held_out", lambda *all: refits.append(1) or original(*all)
    )
    choice = lw.select("time ~ spline(year, 40)", lw.olympics(), penalty=lw.Smooth())
    assert (3 < choice.best.effective_df < 5, choice.unsupported) == (True, {})
    assert len(refits) < 60


def test_choices_that_vary_different_things_do_not_share_axes():
    with pytest.raises(lw.InputError, match="cannot share axes"):
        degrees(1, 3).plot(lw.select(YEAR, TIME, penalty=lw.Ridge()))


@pytest.mark.parametrize("terms", ["year", "year + I(sin(year))", "spline(year, 1)", "fourier(year, 1, 200)"])
@pytest.mark.parametrize("cv", [None, 4])
def test_candidates_with_and_without_an_intercept(terms, cv, any_size):
    formulas, data = [f"time ~ {terms}", f"time ~ {terms} - 1"], lw.olympics()
    alone = [lw.cross_validate(formula, data, cv=cv).loss for formula in formulas]
    assert_allclose(lw.select(formulas, data, cv=cv).loss, alone, rtol=1e-9)
    assert_allclose(lw.fit_each(formulas, data)[1].coef, lw.fit(formulas[1], data).coef, rtol=1e-11)


def test_a_loss_below_zero_chooses_as_its_shifted_self():
    losses = [lw.Loss(lambda r, less=less: r**2 - less, lambda r: 2 * r) for less in (0, 100)]
    assert [
        lw.select(YEAR, TIME, basis=[lw.Polynomial(0), None], loss=own, cv=3).best_index for own in losses
    ] == [1, 1]


@pytest.mark.parametrize("columns", [2, 12])
def test_a_fold_can_train_on_a_row_several_times(columns):
    (X, y), train, ridge = noisy(6, columns), [0, 0, 0, 1, 2, 3], lw.Ridge(1)
    left = y[4:] - lw.fit(X[train], y[train], penalty=ridge).predict(X[4:])
    assert_allclose(lw.cross_validate(X, y, penalty=ridge, cv=[(train, [4, 5])]).residuals, left, rtol=1e-10)


def test_a_second_scheme_is_not_cut_off_by_the_first_ones_axis():
    X, y = noisy(12, 30)
    ridges = [lw.Ridge(strength) for strength in (1e-9, 1e-3, 1)]
    first, second = (lw.select(X, size * y, penalty=ridges, cv=cv) for size, cv in [(1, None), (1e-3, 3)])
    bottom, top = first.plot(second).axes[0].get_ylim()
    assert first.train_loss.min() < bottom < second.loss.min()
    assert top > first.loss.max()
