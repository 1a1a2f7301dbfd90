"""Each basis against its columns written out in the obvious way."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import leastwise as lw

RANDOM = np.random.default_rng(0)
X = np.r_[1.0, 9.0, RANDOM.uniform(1, 9, 60)]
Y = np.sin(X) + 0.1 * RANDOM.normal(size=len(X))
BEYOND = np.linspace(-2, 12, 57)


def b_splines(x, interior):
    splines = BSpline(np.r_[[1] * 4, interior, [9] * 4], np.eye(len(interior) + 4), 3)
    inside = x.clip(1, 9)
    return (splines(inside) + splines(inside, 1) * (x - inside)[:, None]).T[1:]


BASES = {
    "polynomial": (lw.Polynomial(4), lambda x: [x**k for k in range(1, 5)]),
    "fourier": (
        lw.Fourier(3, 11),
        lambda x: [f(2 * np.pi * k * x / 11) for k in (1, 2, 3) for f in (np.sin, np.cos)],
    ),
    "gaussian": (lw.Gaussian([2, 4, 7], 1.5), lambda x: [np.exp(-((x - c) ** 2) / 4.5) for c in (2, 4, 7)]),
    "gaussian count": (lw.Gaussian(3, 2), lambda x: [np.exp(-((x - c) ** 2) / 8) for c in (1, 5, 9)]),
    "spline": (lw.Spline(3, "even"), lambda x: b_splines(x, [3, 5, 7])),
    "spline knots": (lw.Spline([6, 2.5]), lambda x: b_splines(x, [2.5, 6])),
    "no knots": (lw.Spline(0), lambda x: b_splines(x, [])),
    "functions": (lw.Functions(np.tanh, lambda x: x > 4), lambda x: [np.tanh(x), x > 4]),
    "sum": (
        lw.Polynomial(2) + lw.Fourier(1, 6),
        lambda x: [x, x**2, np.sin(np.pi * x / 3), np.cos(np.pi * x / 3)],
    ),
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("basis", "columns"), BASES.values(), ids=BASES)
def test_a_basis_is_its_columns(basis, columns, intercept):
    def matrix(x):
        return np.column_stack([np.ones(len(x))] * intercept + list(columns(x)))

    fit, right = lw.fit(X, Y, basis=basis, intercept=intercept), np.linalg.lstsq(matrix(X), Y)[0]
    assert_allclose(fit.coef, right, rtol=1e-9)
    assert_allclose(fit.predict(BEYOND), matrix(BEYOND) @ right, rtol=1e-9, atol=1e-12)
    assert_allclose([fit.predict(x) for x in BEYOND[:5]], fit.predict(BEYOND)[:5], rtol=1e-13)


def test_bases_on_several_columns():
    x = RANDOM.uniform(0, 1, (len(Y), 2))
    assert lw.fit(x, Y, basis=lw.Fourier(1, 2)).names[1:] == ["sin1(x1)", "cos1(x1)", "sin1(x2)", "cos1(x2)"]
    centres = np.array([[0, 0], [1, 0.5]])
    bumps = np.exp(-((x[:, None] - centres) ** 2).sum(axis=2) / 2)
    assert_allclose(lw.fit(x, Y, basis=lw.Gaussian(centres, 1)).coef, lw.fit(bumps, Y).coef, rtol=1e-12)
    by_function = lw.fit(x, Y, basis=lw.Functions(lambda x: x[:, 0] * x[:, 1]))
    assert_allclose(by_function.coef, lw.fit(x.prod(axis=1), Y).coef, rtol=1e-14)


def test_names_are_distinct():
    names = lw.fit(
        X, Y, basis=lw.Fourier(1, 3) + lw.Fourier(1, 7) + lw.Functions(np.log, lambda x: 1 / x)
    ).names
    assert names == ["intercept", "sin1(x)", "cos1(x)", "sin1(x)#2", "cos1(x)#2", "log(x)", "f2(x)"]


def test_periods_and_knots_for_dates():
    hours = np.arange(0, 200, 5)
    moments = np.datetime64("2025-01-01") + hours.astype("timedelta64[h]")
    y = 3 * np.cos(2 * np.pi * hours / 24)
    for day in (1, datetime.timedelta(days=1), np.timedelta64(24, "h")):
        assert_allclose(lw.fit(moments, y, basis=lw.Fourier(1, day)).coef, [0, 0, 3], atol=1e-14)
    by_date, by_hour = (
        lw.fit(moments, y, basis=lw.Spline(["2025-01-04"])),
        lw.fit(hours, y, basis=lw.Spline([72])),
    )
    assert_allclose(by_date.coef, by_hour.coef, rtol=1e-9)


def test_a_function_cannot_change_the_users_array():
    def doubled_in_place(x):
        x *= 2
        return x

    x = X.copy()
    lw.fit(x, Y, basis=lw.Functions(doubled_in_place))
    assert (x == X).all()


@pytest.mark.parametrize("function", [lambda x: x - x.mean(), lambda x: x / x.max(), np.cumsum, np.sort])
def test_a_function_of_the_whole_batch_is_refused(function):
    with pytest.raises(lw.InputError, match="depends on the other rows"):
        lw.fit(X, Y, basis=lw.Functions(function))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lw.Polynomial(-1), "degree must be a whole number"),
        (lambda: lw.Polynomial(2.5), "degree must be a whole number"),
        (lambda: lw.Polynomial(10**9), "from 0 to 100"),
        (lambda: lw.Fourier(2, 0), "period must be a positive number"),
        (lambda: lw.Fourier(2, np.nan), "period must be finite"),
        (lambda: lw.Gaussian([], 1), "at least one position"),
        (lambda: lw.Gaussian([[1, 2]], 1), r"needs shape \(count, 1\)"),
        (lambda: lw.Spline([2, 2]), "2 is there twice"),
        (lambda: lw.Spline([20]), "knot at 20 is outside the data: 'x' runs from 1 to 9"),
        (lambda: lw.Functions(3), "one or more functions"),
        (lambda: lw.Functions(lambda x: x[:3]), "one real number per row"),
        (lambda: lw.Functions(lambda x: x * 1j), "one real number per row"),
        (lambda: lw.Functions(lambda x: np.log(x - 2)), r"f1\(x\) is undefined in row 0, where x = 1"),
    ],
)
def test_bad_bases(make, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(X, Y, basis=make())


def test_too_many_terms_are_refused_before_they_are_made():
    with pytest.raises(lw.InputError, match="over 1,000,000 terms"):
        lw.fit(np.ones((3, 50)), [1, 2, 3], basis=lw.Polynomial(10))
