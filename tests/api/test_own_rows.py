"""Each target has its own complete rows and its own sigma, and gets what it would get alone."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw

_RANDOM = np.random.default_rng(1)
NAMES = ["a", "b", "c", "d"]
DATA = pd.DataFrame({"x": _RANDOM.uniform(1, 3, 60), "g": list("pqr") * 20, "w": _RANDOM.uniform(1, 4, 60)})
DATA = DATA.assign(**{name: k * DATA.x + _RANDOM.normal(size=60) for k, name in enumerate(NAMES)})
DATA = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(60), "D"), s=DATA.w / 3)
DATA.loc[[4, 9, 30], ["a", "c"]] = DATA.loc[10:25, "b"] = DATA.loc[50, NAMES] = DATA.loc[55, "x"] = np.nan
ALL = f"cbind({', '.join(NAMES)})"
NUMBERS = [
    "coef",
    "stderr",
    "cov",
    "p_values",
    "residual_sd",
    "residual_df",
    "r_squared",
    "train_loss",
    "aic",
    "bic",
    "chi_squared_p",
    "scale",
]
NUMBERS += ["target_rows", "effective_df"]
CHOICES = [
    {},
    {"weights": "1/x^2"},
    {"sigma": "s"},
    {"errors": lw.HC3()},
    {"errors": lw.Clustered("g")},
    {"loss": lw.Bisquare()},
    {"penalty": lw.Ridge(0.1)},
    {"constraint": lw.Bounds(0.5)},
]


def together_and_alone(call, terms, data=DATA, **options):
    alone = [call(f"{name} ~ {terms}", DATA, missing="drop", **options) for name in NAMES]
    return call(f"{ALL} ~ {terms}", data, missing="drop", **options), alone


def assert_side_by_side(together, alone, names):
    for name in names:
        right = np.stack([getattr(one, name) for one in alone], axis=-1)
        assert_allclose(np.broadcast_to(getattr(together, name), right.shape), right, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("options", CHOICES, ids=str)
def test_a_fit_and_its_saved_copy(options, source, tmp_path):
    fit, alone = together_and_alone(lw.fit, "poly(x, 2) + g", source(DATA), **options)
    fit.save(tmp_path / "model.json")
    new = DATA[:9]
    for one in (fit, lw.load(tmp_path / "model.json")):
        assert (one.rows, one.rows_dropped) == (58, 2)
        assert_side_by_side(one, alone, NUMBERS)
        assert_allclose(one.predict(new).T, [own.predict(new) for own in alone])
        assert "of which each target has 42 to 58" in str(one)


@pytest.mark.parametrize("options", CHOICES[:5], ids=str)
def test_what_follows_a_fit(options, tmp_path):
    fit, alone = together_and_alone(lw.fit, "x", **options)
    assert_allclose(
        np.transpose(fit.interval(DATA[:9]), (2, 0, 1)), [one.interval(DATA[:9]) for one in alone]
    )
    assert_allclose(np.transpose(fit.coef_interval(), (2, 0, 1)), [one.coef_interval() for one in alone])
    found = fit.diagnose(DATA), [one.diagnose(DATA) for one in alone]
    assert_side_by_side(*found, ["residuals", "leverage", "cooks_distance", "durbin_watson"])
    assert "most influential" in str(found[0])
    figure = fit.plot(DATA, path=tmp_path / "fit.png")
    assert [len(ax.collections[0].get_offsets()) for ax in figure.axes] == 2 * fit.target_rows.tolist()


def test_the_report_robust_weights_and_the_f_test(tmp_path):
    fit, alone = together_and_alone(lw.fit, "x", loss=lw.Huber())
    assert_allclose(fit.robust_weights(DATA).T, [one.robust_weights(DATA) for one in alone])
    fit.report(DATA, path=tmp_path / "report.html")
    assert "Residuals of c" in (tmp_path / "report.html").read_text()
    (small, smalls), (large, larges) = (together_and_alone(lw.fit, terms) for terms in ("x", "x + g"))
    assert_side_by_side(
        lw.f_test(small, large), list(map(lw.f_test, smalls, larges)), ["statistic", "p_value"]
    )


def test_many_targets_with_a_few_gaps_each_keep_their_slopes():
    x = _RANDOM.normal(size=120)
    y = np.outer(x, np.ones(500)) + _RANDOM.normal(size=(120, 500))
    y[_RANDOM.random(y.shape) < 0.005] = np.nan
    fit = lw.fit(x, y, missing="drop")
    assert_array_equal(fit.target_rows, np.isfinite(y).sum(axis=0))
    assert_allclose(fit.coef[1], [np.polyfit(x[~np.isnan(own)], own[~np.isnan(own)], 1)[0] for own in y.T])
    assert_array_equal(np.isnan(fit.diagnose(x, y).residuals), np.isnan(y))


def test_a_level_that_one_target_lacks_costs_the_others_nothing():
    data = DATA.assign(b=DATA.b.where(DATA.g != "r"))
    with pytest.warns(lw.RankWarning, match="For 'b'"):
        fit = lw.fit("cbind(a, b) ~ x + g", data, missing="drop")
    assert_allclose(fit.stderr[:, 0], lw.fit("a ~ x + g", data, missing="drop").stderr)
    assert np.isnan(fit.stderr[:, 1]).tolist() == [False, False, False, True]
    with pytest.raises(lw.InputError, match="every row lacks a value for 'b'"):
        lw.fit("cbind(a, b) ~ x", data.assign(b=np.nan), missing="drop")


def test_choices_that_are_given_for_each_target():
    strengths, slopes = [0.1, 0.2, 0.3, 0.4], [[0, 1, 2, 3]]
    options = {"missing": "drop", "penalty": lw.Ridge(strengths), "constraint": lw.Equal({"x": 1}, slopes)}
    fit = lw.fit(f"{ALL} ~ x + w", DATA, **options)
    options = {"missing": "drop", "penalty": lw.Ridge(0.3), "constraint": lw.Equal({"x": 1}, 2)}
    assert_allclose(fit.coef[:, 2], lw.fit("c ~ x + w", DATA, **options).coef)


@pytest.mark.parametrize("cv", [None, 5, lw.GroupFold("g")], ids=str)
def test_validation(cv, source):
    choice, alone = together_and_alone(lw.select, "poly(x, 0..2)", source(DATA), cv=cv)
    assert_allclose(choice.target_loss.T, [one.loss for one in alone])
    assert_allclose(choice.loss, choice.target_loss.mean(axis=1))
    errors = np.array([one.loss_se for one in alone])
    assert (np.linalg.norm(errors, axis=0) / 4 <= choice.loss_se * (1 + 1e-9)).all()
    assert (choice.loss_se <= errors.mean(axis=0) * (1 + 1e-9)).all()
    assert choice.best.target_rows.tolist() == [55, 42, 55, 58]


def test_residuals_paths_and_a_strength_for_each_target():
    found, alone = together_and_alone(lw.cross_validate, "x")
    for residuals, one in zip(found.residuals.T, alone, strict=True):
        assert_array_equal(found.held_out[~np.isnan(residuals)], one.held_out)
        assert_allclose(residuals[~np.isnan(residuals)], one.residuals)
    grid = [lw.Ridge(strength) for strength in (0.001, 0.1, 10)]
    choice, alone = together_and_alone(lw.select, "x", penalty=grid, per_target=True)
    assert choice.best_index.tolist() == [one.best_index[0] for one in alone]
    assert_side_by_side(choice.best, [one.best for one in alone], ["coef"])
    fits, alone = together_and_alone(lw.fit_each, "x", penalty=grid)
    assert_side_by_side(fits[1], [one[1] for one in alone], ["coef"])


def test_groups_and_windows(source):
    found = together_and_alone(lw.fit_groups, "x", source(DATA), groups="g")
    assert_side_by_side(*found, ["coef", "stderr", "r_squared"])
    assert found[0].rows.sum() == 58
    assert_side_by_side(*together_and_alone(lw.fit_rolling, "x", window=9), ["coef", "residual_sd"])


def test_an_accumulator_splits_its_targets_as_their_gaps_come(tmp_path):
    halves = [lw.Accumulator(lw.Polynomial(2), missing="drop") for _ in range(2)]
    for start in range(0, 60, 4):
        halves[start >= 12].add(DATA.x[start : start + 4], DATA[NAMES][start : start + 4])
    halves[1].save(tmp_path / "sums.json")
    fit = halves[0].merge(lw.load(tmp_path / "sums.json")).fit()
    assert (fit.rows, fit.rows_dropped) == (58, 2)
    assert_side_by_side(fit, together_and_alone(lw.fit, "poly(x, 2)")[1], NUMBERS)


def test_a_sigma_for_each_target(source):
    data, sigmas = DATA.assign(d=DATA.d + 9, s=DATA.s.mask(DATA.index == 2)), {"a": "s", "d": "0.1 * x"}
    fit = lw.fit("cbind(a, log(d)) ~ x", source(data), sigma=sigmas, missing="drop")
    sides = [("a", {"a": "s"}), ("log(d)", {"d": "0.1 * x"})]
    alone = [lw.fit(f"{side} ~ x", data, sigma=sigma, missing="drop") for side, sigma in sides]
    assert_side_by_side(fit, alone, NUMBERS)
    assert_allclose(
        np.transpose(fit.interval(data[5:9]), (2, 0, 1)), [one.interval(data[5:9]) for one in alone]
    )
    with pytest.raises(lw.InputError, match="one entry for each target, but has 0 for b"):
        lw.fit("cbind(a, b) ~ x", data, sigma={"a": "s"})


def test_sigmas_in_the_shape_of_y():
    x, y, sigma = np.arange(9), _RANDOM.normal(size=(9, 2)), _RANDOM.uniform(1, 2, (9, 2))
    fit, alone = lw.fit(x, y, sigma=sigma), [lw.fit(x, y[:, k], sigma=sigma[:, k]) for k in (0, 1)]
    assert_side_by_side(fit, alone, NUMBERS)
    assert_allclose(fit.interval(x, sigma=sigma)[0][:, 1], alone[1].interval(x, sigma=sigma[:, 1])[0])


def test_the_command(run):
    DATA.to_csv("own.csv", index=False)
    run("fit", "own.csv", "cbind(a, b) ~ x", "--sigma", "a=s", "--sigma", "b=2*x", "--save", "model.json")
    found = json.loads(
        run("predict", "model.json", "--at", "x=2", "--at", "s=1", "--interval", "prediction", "--json")[1]
    )
    assert_allclose(found["b_upper"], lw.fit("b ~ x", DATA, sigma="2*x", missing="drop").interval([2])[1])
