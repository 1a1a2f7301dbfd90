"""Published and independently computed answers."""

import json

import numpy as np
import pandas as pd
import pytest
from exact import digits
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import leastwise as lw

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]
YEAR, TIME = lw.olympics().values()


def noisy_curves():
    random, x = np.random.default_rng(0), np.linspace(-3, 3, 50)
    quadratic = x**2 + 2 * x + 3 + 0.05 * random.normal(size=50)
    return x, quadratic, np.sinc(x) + 0.1 * x + 0.2 * random.normal(size=50)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("through", ["arrays", "file"])
def test_nist_sets_reach_the_float64_limit(shared, name, through):
    certified = json.loads((shared / "nist/certified.json").read_text())[name]
    path, degree, intercept = shared / f"nist/{name}.csv", certified.get("degree"), certified["intercept"]
    if through == "file":
        fit = lw.fit(f"y ~ poly(x, {degree})" if degree else "y ~ .", path, intercept=intercept)
    else:
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        fit = lw.fit(table[:, 1:], table[:, 0], basis=degree and lw.Polynomial(degree), intercept=intercept)
    assert digits(fit.coef, certified["coef"]) >= certified["float64_limit_digits"] - 0.1
    for statistic in ("stderr", "residual_sd", "r_squared"):
        assert digits(getattr(fit, statistic), certified[statistic]) >= 12


def test_the_embedded_table_is_the_published_one(shared):
    assert (np.loadtxt(shared / "olympics/olympic100m.txt", delimiter=",").T == [YEAR, TIME]).all()


def test_olympic_line():
    fit = lw.fit(YEAR, TIME)
    assert_allclose(fit.coef, [36.41645590250105, -0.013330885710959677], rtol=1e-15)
    assert_allclose(fit.predict([2012]), 9.59471385205, rtol=1e-12)


def test_olympic_line_from_the_printed_table(shared):
    fit = lw.fit("tn ~ xn", shared / "olympics/article_table.txt")
    assert (fit.coef == lw.fit(YEAR, TIME).coef).all()


def test_olympic_polynomials():
    right = [455.59785603469794, -0.44316048576483474, 1.101515520363571e-4]
    assert_allclose(lw.fit(YEAR, TIME, basis=lw.Polynomial(2)).coef, right, rtol=1e-14)
    assert_allclose(lw.fit(YEAR, TIME, basis=lw.Polynomial(3)).predict(2012), 9.58293214522, rtol=1e-12)


def test_olympic_functions():
    right = [36.61013743518503, -0.0134356489674423, -0.1329471520551022]
    basis = lw.Functions(lambda x: x, lambda x: np.sin((x - 2660) / 4.3))
    assert_allclose(lw.fit(YEAR, TIME, basis=basis).coef, right, rtol=1e-13)
    assert_allclose(lw.fit("time ~ year + sin((year - 2660)/4.3)", lw.olympics()).coef, right, rtol=1e-13)


def test_noisy_quadratic():
    x, y, _ = noisy_curves()
    right = [2.98801083004857, 2.00966918350913, 1.00590529857069]
    assert_allclose(lw.fit(x, y, basis=lw.Polynomial(2)).coef, right, rtol=1e-14)


def test_fourier_overfit_at_condition_2e12():
    x, _, y = noisy_curves()
    fit = lw.fit(x, y, basis=lw.Fourier(15, period=4 * np.pi))
    assert fit.rank == 31
    assert_allclose(fit.train_loss, 0.01801343137, rtol=1e-9)
    assert_allclose(fit.predict([-2.95, 0, 1.5]), [6.694282691, 0.9299050886, 0.1046226813], rtol=1e-9)


def test_more_wavelengths_than_samples(shared):
    table = np.loadtxt(shared / "real/gasoline.csv", delimiter=",", skiprows=1)
    with pytest.warns(lw.RankWarning, match="402 terms but only 60 rows"):
        fit = lw.fit("octane ~ .", shared / "real/gasoline.csv")
    centred = table - table.mean(axis=0)
    assert_allclose(fit.coef[1:], np.linalg.pinv(centred[:, 1:], rcond=1e-10) @ centred[:, 0], atol=1e-9)
    assert_allclose(fit.predict(table[:, 1:]), table[:, 0], rtol=1e-13)


@pytest.mark.parametrize(
    ("options", "right", "error"),
    [
        (
            {"constraint": lw.Subspace(np.diag([1] * 11 + [0] * 20))},
            [0.03591891526, -0.3113898195, 1.03768903, -0.03798043991],
            0.0040,
        ),
        ({"constraint": lw.Principal(16)}, [0.02913687783, -0.3354943395, 0.9954853356, 0.110397396], 0.0105),
        (
            {"penalty": lw.Ridge(0.002, True)},
            [0.02830365264, -0.3284386245, 0.988592237, 0.1098673198],
            0.0108,
        ),
        (
            {"constraint": lw.Ball(0.3, True)},
            [0.0514321313, -0.1672272817, 0.6848626278, 0.09132797581],
            0.0215,
        ),
    ],
    ids=["subspace", "principal", "ridge", "ball"],
)
def test_four_cures_for_the_fourier_overfit(options, right, error):
    (x, _, y), grid = noisy_curves(), np.linspace(-3, 3, 1000)
    fit = lw.fit(x, y, basis=lw.Fourier(15, period=4 * np.pi), **options)
    assert_allclose([fit.train_loss, *fit.predict([-2.95, 0, 1.5])], right, rtol=5e-9)
    assert np.mean((fit.predict(grid) - np.sinc(grid) - 0.1 * grid) ** 2) == pytest.approx(error, abs=5e-5)
    assert fit.equivalent_strength == pytest.approx(
        0.5101547218 * isinstance(fit.constraint, lw.Ball), abs=1e-10
    )


def test_prostate_with_the_usual_centring(shared):
    table = pd.read_csv(shared / "real/prostate.csv")
    x, train = table.loc[:, "lcavol":"pgg45"], table["train"] == "T"
    x, y = ((x - x.mean()) / x.std())[train], table["lpsa"][train]
    strength = brentq(lambda s: lw.fit(x, y, penalty=lw.Ridge(s)).effective_df - 6, 0.1, 1)
    assert_allclose(lw.fit(x, y, penalty=lw.Ridge(strength)).coef[:2], [2.464, 0.421], atol=5e-4)
    assert_allclose(lw.fit(x, y, constraint=lw.Principal(7)).coef[[1, 6]], [0.551, -0.062], atol=5e-4)


@pytest.mark.parametrize("cv", [lw.LeaveOneOut(), lw.KFold(6, shuffle=False)], ids=str)
def test_gasoline_beside_explicit_refits(shared, cv):
    table = np.loadtxt(shared / "real/gasoline.csv", delimiter=",", skiprows=1)
    X, y, strengths, counts = table[:, 1:], table[:, 0], [1e-14, 1e-7, 1e-4, 1], [1, 5, 30]
    losses = np.zeros(7)
    for test in np.split(np.arange(60), getattr(cv, "k", 60)):
        train = np.delete(table, test, axis=0)
        left, values, right = np.linalg.svd(train[:, 1:] - train[:, 1:].mean(axis=0), full_matrices=False)
        gains = [values / (values**2 + len(train) * strength) for strength in strengths]
        gains += [(np.arange(len(train)) < count) / values for count in counts]
        coef = gains * (left.T @ (train[:, 0] - train[:, 0].mean())) @ right
        held = table[test] - train.mean(axis=0)
        losses += ((held[:, 0] - coef @ held[:, 1:].T) ** 2).sum(axis=1) / 60
    assert_allclose(lw.select(X, y, penalty=map(lw.Ridge, strengths), cv=cv).loss, losses[:4], rtol=1e-10)
    assert_allclose(lw.select(X, y, constraint=map(lw.Principal, counts), cv=cv).loss, losses[4:], rtol=1e-10)


@pytest.mark.parametrize(
    ("loss", "coef", "scale"),
    [
        (lw.Huber(), [-41.0265, 0.8294, 0.9261, -0.1278], 2.441),
        (lw.Bisquare(), [-41.5246117, 0.9388455, 0.5795527, -0.1129219], 1.912),
    ],
    ids=["Huber", "bisquare"],
)
@pytest.mark.parametrize("solver", [None, lw.SGD()], ids=str)
def test_stack_loss_as_in_r(shared, loss, coef, scale, solver):
    fit = lw.fit("STACKLOSS ~ .", shared / "real/stackloss.csv", loss=loss, solver=solver)
    assert_allclose(fit.coef, coef, atol=1e-4)
    assert fit.scale == pytest.approx(scale, abs=2e-3)
    assert fit.robust_weights(shared / "real/stackloss.csv").argmin() == 20
    if isinstance(loss, lw.Huber) and not solver:
        assert_allclose(fit.stderr, [9.8073, 0.1112, 0.3034, 0.1289], rtol=5e-4)


def test_engel_median(shared):
    fit = lw.fit("foodexp ~ income", shared / "real/engel.csv", loss=lw.Quantile(0.5))
    assert_allclose(fit.coef, [81.4822474, 0.5601806], atol=5e-8)


def test_descent_on_the_noisy_quadratic():
    x, y, _ = noisy_curves()
    for solver, closeness in ((lw.SGD(), 1e-9), (lw.SGD(step=0.01, start=[1, 1, 1]), 5e-3)):
        fit = lw.fit(x, y, basis=lw.Polynomial(2), solver=solver)
        assert_allclose(fit.coef, [2.98801083004857, 2.00966918350913, 1.00590529857069], rtol=closeness)
