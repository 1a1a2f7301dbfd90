"""Weights and sigmas mean the same to every loss and every interval, and bad rows cannot steer a fit."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import leastwise as lw
from leastwise._data.convert import as_table
from leastwise._design.derivative import derivative
from leastwise._design.expression import FUNCTIONS, evaluate
from leastwise._design.formula import read_expression
from leastwise._design.variables import numbers_of
from leastwise._kernels.double_double import rounded
from leastwise.sklearn import LeastSquares

X, Y = np.arange(1.0, 9), np.array([3.4, 4.1, 7.9, 8.3, 11.6, 12.5, 15.7, 17.0])
SIGMA = np.array([1] * 7 + [0.1])


def computed(values):
    return np.asarray(values.compute() if hasattr(values, "compute") else values)


@pytest.mark.parametrize("solver", [None, lw.SGD()])
@pytest.mark.parametrize("given", [{"sigma": SIGMA}, {"weights": SIGMA**-2}, {"weights": 1e9 * SIGMA**-2}])
def test_huber_is_rlm_with_inverse_variances(given, solver):
    fit = lw.fit(X, Y, loss=lw.Huber(), solver=solver, **given)
    assert_allclose(fit.coef, [1.03203719, 1.99646379], rtol=1e-4 if solver else 1e-8)
    assert fit.robust_weights(X, Y, **given).min() > 0.5


@pytest.mark.parametrize("loss", [lw.Huber(), lw.Bisquare(), lw.Huber(scale=0.5), lw.Quantile(0.3)])
def test_a_loss_with_sigma_is_that_of_the_divided_rows(loss, source):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(1, 20, 61)})
    frame["y"] = 1 + 2 * frame.x + frame.x * random.standard_t(2, 61)
    divided = np.column_stack([1 / frame.x, np.ones(61)]), frame.y / frame.x
    fit, right = (
        lw.fit("y ~ x", source(frame), sigma="x", loss=loss),
        lw.fit(*divided, intercept=False, loss=loss),
    )
    assert_allclose([*fit.coef, *fit.stderr, fit.scale], [*right.coef, *right.stderr, right.scale], rtol=1e-5)
    if not isinstance(loss, lw.Quantile):
        assert_allclose(
            computed(fit.robust_weights(source(frame))), right.robust_weights(*divided), atol=1e-5
        )


def test_weights_multiply_a_quantile_and_repeat_rows_for_scikit_learn():
    counts = np.array([1, 3, 2, 1, 5, 1, 2, 4])
    repeated = X.repeat(counts), Y.repeat(counts)
    assert_allclose(
        lw.fit(X, Y, weights=counts, loss=lw.Quantile(0.4)).coef,
        lw.fit(*repeated, loss=lw.Quantile(0.4)).coef,
    )
    model = LeastSquares(loss=lw.Huber()).fit(X[:, None], Y, counts)
    assert_allclose(model.fit_.coef, lw.fit(*repeated, loss=lw.Huber()).coef, rtol=1e-9)


def test_robust_weights_need_the_weights_of_the_rows():
    fit = lw.fit(X, Y, sigma=SIGMA, loss=lw.Huber())
    with pytest.raises(lw.InputError, match="Pass their sigma="):
        fit.robust_weights(X, Y)


def test_huber_covers_when_sigma_grows_with_x():
    random, x, held = np.random.default_rng(0), np.linspace(1, 50, 40), 0
    for _ in range(150):
        lower, upper = lw.fit(x, 1 + 2 * x + random.normal(0, x), sigma=x, loss=lw.Huber()).coef_interval()
        held += (lower < [1, 2]) & (upper > [1, 2])
    assert (held >= 0.9 * 150).all()


@pytest.mark.parametrize("solver", [None, lw.SGD()])
@pytest.mark.parametrize("name", ["stars", "hbk", "stackloss"])
def test_bisquare_is_lmrob(name, solver, shared):
    right = json.loads((shared / "references.json").read_text())["lmrob"][name]
    fit = lw.fit(right["formula"], shared / "real" / f"{name}.csv", loss=lw.Bisquare(), solver=solver)
    assert_allclose(
        [*fit.coef, fit.scale], [*right["coef"].values(), right["scale"]], rtol=1e-3 if solver else 1e-5
    )
    rejected = fit.robust_weights(shared / "real" / f"{name}.csv") < 1e-3
    assert rejected.nonzero()[0].tolist() == right["rejected_rows_from_0"]


def test_bisquare_has_the_errors_of_lmrob_with_its_weighted_covariance(shared):
    fit = lw.fit("log.light ~ log.Te", shared / "real" / "stars.csv", loss=lw.Bisquare())
    assert_allclose(fit.stderr, [1.995141, 0.454035], rtol=0.02)


@pytest.mark.parametrize(("rows", "terms", "bad"), [(40, 1, 0.4), (200, 5, 0.3), (5000, 10, 0.2)])
def test_bisquare_rejects_bad_rows_far_out_in_x(rows, terms, bad):
    random, count = np.random.default_rng(0), int(rows * bad)
    x = random.normal(size=(rows, terms))
    y = x.sum(axis=1) + random.normal(0, 0.3, rows)
    x[:count, 0], y[:count] = random.normal(10, 0.5, count), random.normal(-20, 0.5, count)
    fit = lw.fit(x, y, loss=lw.Bisquare())
    assert not fit.robust_weights(x, y)[:count].any()
    assert abs(fit.coef[1:] - 1).max() < 0.2
    assert_array_equal(fit.coef, lw.fit(x, y, loss=lw.Bisquare()).coef)


def calibration(random):
    conc = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 2)
    return pd.DataFrame({"conc": conc, "area": 0.5 + 3 * conc + random.normal(0, 0.1 * conc), "n": 2.0})


RULES = [
    ("weights", "1/conc^2", lambda conc, area: conc**-2),
    ("sigma", "0.1*conc", lambda conc, area: 0.1 * conc),
    ("sigma", "conc", lambda conc, area: conc),
    ("weights", "n / conc", lambda conc, area: 2 / conc),
    ("weights", "1/area^2", lambda conc, area: area**-2),
]


@pytest.mark.parametrize(("role", "rule", "values"), RULES)
def test_a_rule_gives_the_weights_of_fitted_and_new_rows(role, rule, values, source, tmp_path):
    frame, new = calibration(np.random.default_rng(0)), pd.DataFrame({"conc": [3.0, 70], "n": 2.0})
    own = {role: values(frame.conc, frame.area)}
    right = lw.fit("area ~ conc", frame, **own)
    lw.fit("area ~ conc", source(frame), **{role: rule}).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    assert_allclose([fit.coef, fit.stderr], [right.coef, right.stderr], rtol=1e-12)
    expected = right.interval(new, **{role: values(new.conc, right.predict(new))})
    assert_allclose(list(map(computed, fit.interval(source(new)))), expected, rtol=1e-12)
    assert_allclose(fit.diagnose(source(frame)).studentised, right.diagnose(frame, **own).studentised)
    # An end of the inversion is where the prediction interval just reaches the reading.
    _, lower, upper = fit.invert(30, given={"n": 2} if "n " in rule else None)
    ends = fit.interval({"conc": [lower, upper], "n": [2, 2]})
    assert_allclose([ends[1][0], ends[0][1]], 30)


def test_a_rule_follows_arrays_by_position():
    frame = calibration(np.random.default_rng(0))
    fit, conc = lw.fit("area ~ conc", frame, weights="1/area^2"), frame.conc.to_numpy()
    assert_array_equal(fit.interval(conc), fit.interval(frame))
    assert_array_equal(fit.diagnose(conc, frame.area.to_numpy()).leverage, fit.diagnose(frame).leverage)
    fit = lw.fit("area ~ .", frame[["conc", "area"]], weights="1/conc^2")
    assert_allclose(fit.interval(0.0), fit.interval(0.0, "confidence"))


def test_a_new_row_of_unknown_weight_has_no_prediction_interval():
    frame = calibration(np.random.default_rng(0)).assign(w=lambda own: own.conc**-2)
    for weights, advice in [("w", "a value of 'w'"), (frame.w, "a rule such as")]:
        fit = lw.fit("area ~ conc", frame, weights=weights)
        for call in (fit.interval, fit.invert):
            with pytest.raises(lw.InputError, match=f"Pass their weights=, or .*{advice}"):
                call(30.0)
            assert np.isfinite(call(30.0, weights=0.01)).all()
        assert np.isfinite([*fit.interval(30.0, "confidence"), *fit.invert(30.0, repeats=np.inf)]).all()
    alike = lw.fit("area ~ conc", frame, weights="n")
    assert_allclose(alike.interval(30.0), lw.fit("area ~ conc", frame).interval(30.0))


def test_inversion_covers_across_the_range():
    random, conc, held = np.random.default_rng(0), np.array([1.5, 10, 80]), 0
    for _ in range(120):
        fit = lw.fit("area ~ conc", calibration(random), weights="1/conc^2")
        _, lower, upper = fit.invert(0.5 + 3 * conc + random.normal(0, 0.1 * conc), within=(0, 200))
        held += (lower < conc) & (conc < upper)
    assert (held >= 0.9 * 120).all()


DECAY = pd.DataFrame({"t": range(6), "n": [1010, 489, 251, 118, 63, 29]}).assign(s=lambda own: own.n**0.5)


def test_sigma_is_carried_through_the_left_side(source):
    decay = partial(lw.fit, "log(n) ~ t", source(DECAY))
    with pytest.raises(lw.InputError, match=r"Is sigma that of n or of log\(n\)"):
        decay(sigma="s")
    for sigma in ({"n": "s"}, {"n": "sqrt(n)"}, {"log(n)": "s / n"}):
        fit = decay(sigma=sigma)
        assert (fit.coef[1].round(3), fit.stderr[1].round(3)) == (-0.704, 0.019)
        assert not fit.diagnose(source(DECAY)).notes[2:]
    assert_allclose(lw.fit("log(n) ~ t", DECAY, sigma={"n": DECAY.s}).stderr, fit.stderr)
    with pytest.raises(lw.InputError, match="can be that of"):
        decay(sigma={"t": "s"})


@pytest.mark.parametrize(
    "text",
    [f"{name}(u / 2)" for name in FUNCTIONS if name not in ("min", "max")]
    + ["u^v", "v^u", "1/u - u*v + 3", "-u", "max(u, v)", "min(u, v)", "u * (u > v)"],
)
def test_derivatives_are_the_limits_of_differences(text):
    def at(node, shift):
        table = as_table({"u": np.array([0.3, 0.9, 1.7]) + shift, "v": np.array([1.1, 0.4, 2.5])}, "x")
        return rounded(numbers_of(node, table))

    node = read_expression(text, as_table({"u": [1], "v": [1]}, "x"))
    assert_allclose(
        at(derivative(node, "u"), 0), (at(node, 1e-6) - at(node, -1e-6)) / 2e-6, rtol=1e-7, atol=1e-9
    )


def test_the_command_takes_rules(run, tmp_path):
    DECAY.to_csv(path := tmp_path / "decay.csv", index=False)
    found = json.loads(run("fit", path, "log(n) ~ t", "--sigma", "n=sqrt(n)", "--json")[1])
    assert_allclose(found["stderr"], lw.fit("log(n) ~ t", DECAY, sigma={"n": "s"}).stderr)
    (frame := calibration(np.random.default_rng(0))[["conc", "area"]]).to_csv(path, index=False)
    run("fit", path, "--weights", "1/conc^2", "--save", model := tmp_path / "model.json")
    right = lw.fit("area ~ conc", frame, weights="1/conc^2")
    assert_allclose(json.loads(run("invert", model, "30", "--json")[1])["conc_lower"], right.invert(30).lower)
    found = json.loads(run("predict", model, path, "--interval", "prediction", "--json")[1])
    assert_allclose(found["area_upper"], right.interval(frame)[1])


@pytest.mark.parametrize("side", ["log(n)", "log10(2*n + 1)", "sqrt(n)", "I(1/n)", "I(n^0.3)"])
def test_a_new_row_has_the_sigma_of_its_predicted_column(side):
    fit = lw.fit(f"{side} ~ t", DECAY[:3], sigma={"n": "sqrt(n)"})
    left = read_expression(side, as_table(DECAY, "x"))
    n = brentq(lambda n: evaluate(left, lambda _: n) - fit.predict(1.0), 100, 2000)
    own = abs(evaluate(derivative(left, "n"), lambda _: n)) * n**0.5
    for sigma in ({"n": n**0.5}, {fit.targets[0]: own}):
        assert_allclose(fit.interval(1.0, sigma=sigma), fit.interval(1.0))
    assert_allclose(
        fit.invert(fit.interval(1.0)[0], sigma={"n": "sqrt(n)"}), fit.invert(fit.interval(1.0)[0])
    )
    for call in (fit.interval, lambda _, sigma: fit.invert(fit.predict(1.0), sigma=sigma)):
        with pytest.raises(lw.InputError, match="Is sigma that of n"):
            call(1.0, sigma=1)


def test_rejected_rows_do_not_make_bisquare_look_surer():
    random, held = np.random.default_rng(0), 0
    for _ in range(120):
        x = np.r_[random.normal(size=48), random.normal(10, 0.5, 12)]
        y = np.where(x > 6, -20, x) + random.normal(size=60)
        lower, upper = lw.fit(x, y, loss=lw.Bisquare()).coef_interval()
        held += (lower < [0, 1]) & (upper > [0, 1])
    assert (held >= 0.9 * 120).all()
