"""Published and independently computed answers."""

import json

import numpy as np
import pytest
from exact import digits
from numpy.testing import assert_allclose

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
    losses = [lw.fit(YEAR, TIME, basis=lw.Polynomial(degree)).train_loss for degree in range(1, 9)]
    right = [
        0.05030711,
        0.037958547,
        0.029611321,
        0.027060311,
        0.02349551,
        0.022016387,
        0.019702633,
        0.016981388,
    ]
    assert_allclose(losses, right, rtol=1e-7)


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
