"""Penalised and constrained fits, beside the optimality conditions in high precision."""

import warnings
from functools import reduce
from operator import and_

import exact
import numpy as np
import pandas as pd
import pytest
from exact import digits, powers, with_ones
from exact_control import controlled, polynomial_curvature
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import leastwise as lw

YEAR, TIME = lw.olympics().values()


def sample(rows=20, columns=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    return X, 2 + X @ np.linspace(-1, 2, columns) + 0.3 * random.normal(size=rows)


def assert_right(fit, right, least=11):
    found = digits(fit.coef, right)
    assert found >= least
    assert fit.digits <= found + 0.05, "digits flatters"


PENALTIES = [
    None,
    lw.Ridge(0.3),
    lw.Ridge(1e-13),
    lw.Ridge(0.3, shrink_intercept=True),
    lw.Ridge(0.3, standardize=True),
    lw.Ridge(2, matrix=[0, 1, 0, 3, 0.1]),
    lw.Ridge(2, matrix=np.diff(np.eye(5), axis=0)),
]
CONSTRAINTS = [
    None,
    lw.Equal([[0, 1, 1, 1, 1], [1, 0, 2, 0, 0]], [1, 2]),
    lw.Subspace(np.vander(np.arange(5.0), 3)),
    lw.Principal(2),
    lw.Ball(1),
    lw.Ball(1, shrink_intercept=True),
    lw.Bounds(0, 1.5),
    lw.Bounds(0) & lw.Equal([0, 1, 1, 1, 1], 1),
    lw.Bounds(0.1) & lw.Ball(1),
    lw.Principal(3) & lw.Ball(1.2) & lw.Equal([1, 1, 0, 0, 0], 1),
]


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=str)
@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_every_penalty_with_every_constraint(penalty, constraint):
    X, y = sample()
    w = np.linspace(0.2, 3, len(y))
    fit = lw.fit(X, y, weights=w, penalty=penalty, constraint=constraint)
    assert_right(fit, controlled(with_ones(X), y, w, penalty, constraint, hint=fit.coef))


def random_case(seed):
    """In wild units, with offsets, nearly parallel columns or more terms than rows."""
    random = np.random.default_rng(seed)
    columns, intercept = int(random.integers(2, 7)), bool(random.random() < 0.8)
    wide = random.random() < 0.25
    rows = int(random.integers(2, columns + 1) if wide else random.integers(columns + 3, 25))
    X = random.normal(size=(rows, columns))
    X = X if wide else exact.conditioned(random, rows, columns, 10 ** random.choice([0, 1, 6])) * rows**0.5
    y = X @ random.normal(size=columns) + random.normal(size=rows) * 10.0 ** random.choice([-6, -1])
    units, size = (
        10.0 ** (random.integers(-3, 4, columns) * random.integers(2)),
        10.0 ** random.integers(-9, 9),
    )
    X, y = (X + intercept * random.choice([0, 1e6])) * units, y * size
    natural, terms = np.append([1.0] * intercept, 1 / units) * size, columns + intercept
    strength, free = 10.0 ** random.uniform(-10, 2), random.random() < 0.7
    penalty = lw.Ridge(strength, not free, random.random() < 0.3) if wide or random.random() < 0.5 else None
    parts = [
        lw.Bounds(np.where(np.arange(terms) < intercept, -np.inf, -0.3 * natural)),
        lw.Equal(np.round(random.normal(size=terms), 2) / natural, 0),
        lw.Ball(0.3 * natural[intercept:].min()),
        lw.Principal(1),
    ]
    parts = [parts[k] for k in random.permutation(4)[: random.integers(0, 3)]]
    weights = 10 ** random.uniform(-3, 3, rows) if random.random() < 0.4 else None
    constraint = reduce(and_, parts) if parts else None
    return X, y, {"weights": weights, "penalty": penalty, "constraint": constraint, "intercept": intercept}


@pytest.mark.parametrize("seed", range(50))
def test_awkward_problems_are_right_and_digits_never_flatters(seed, any_size):
    X, y, options = random_case(seed)
    fit = lw.fit(X, y, **options)
    right = controlled(with_ones(X) if options["intercept"] else X, y, hint=fit.coef, **options)
    assert_right(fit, right, least=7)


@pytest.mark.parametrize(
    ("strength", "right"),
    [
        (0, [11.88431396, 10.25922615, 9.67716003, 9.27734866]),
        (0.01, [11.62433386, 10.31726816, 9.78597013, 9.79497459]),
        (1, [11.62419026, 10.31723363, 9.78608863, 9.79532371]),
        (100, [11.62412795, 10.31719972, 9.78603179, 9.79520647]),
    ],
)
def test_ridge_on_raw_powers_of_years(strength, right):
    penalty = lw.Ridge(strength, shrink_intercept=True)
    fit = lw.fit(YEAR, TIME, basis=lw.Polynomial(7), penalty=penalty)
    assert_allclose(fit.predict([1896, 1950, 2008, 2012]), right, atol=6e-9, rtol=0)
    assert_right(fit, controlled(powers(YEAR, 7), TIME, penalty=penalty))


def test_the_loss_is_a_mean_and_the_intercept_is_free():
    x, y = [1, 2, 3, 4, 5], np.array([102, 104, 105, 109, 110])
    assert_allclose(lw.fit(x, y, penalty=lw.Ridge(1)).coef, [101.8, 1.4], rtol=1e-15)
    assert_allclose(lw.fit(x, y, penalty=lw.Ridge(1 / 5)).coef, [1103 / 11, 21 / 11], rtol=1e-15)
    assert lw.fit(x, y + 10**9, penalty=lw.Ridge(1)).coef[1] == 1.4
    assert_allclose(lw.fit(x, y, penalty=lw.Ridge(1, True)).coef, [20.36, 21.76], atol=0.005)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e120])
def test_bounds_do_not_depend_on_units(unit, any_size):
    X, y = np.array([[1, 2, 0], [2, 1, 1], [3, 4, 1], [1, 0, 2], [0, 1, 1]]), np.array([1, 5, 5, 6, 0])
    fit = lw.fit(X * unit, y * unit, intercept=False, constraint=lw.Bounds(0))
    assert_allclose(fit.coef, [5 / 4, 0, 53 / 28], rtol=1e-13)
    assert fit.at_bound.tolist() == [False, True, False]
    fixed = lw.fit(X * unit, y * unit, intercept=False, constraint=lw.Bounds({"x1": 0.1}, {"x1": 0.1}))
    assert fixed.coef[0] == 0.1


def test_principal_components_of_timestamps(any_size):
    k = np.arange(20)
    fit = lw.fit(np.c_[10**9 + k, 10**9 + k % 4], 3 * k + k % 4, constraint=lw.Principal(1))
    assert_allclose(fit.coef[1:] / np.linalg.norm(fit.coef[1:]), [0.99924025, 0.03897344], atol=1e-8)
    assert fit.predict([10**9 + 20, 10**9 + 1]) == pytest.approx(61.8018888, abs=1e-7)


def test_smooth_bridges_a_gap_in_the_data():
    x = np.r_[0:2.1:0.25, 8:10.1:0.25]
    fit = lw.fit(x, 1 + 2 * x, basis=lw.Spline(range(1, 10)), penalty=lw.Smooth(1e-6))
    assert_allclose(fit.predict([1, 3, 7, 9, 12]), [3, 7, 15, 19, 25], rtol=1e-13)


@pytest.mark.parametrize("strength", [1e-9, 1e-3, 1e6])
def test_smooth_polynomials(strength, any_size):
    fit = lw.fit(YEAR, TIME, basis=lw.Polynomial(7), penalty=lw.Smooth(strength))
    assert_right(
        fit, controlled(powers(YEAR, 7), TIME, None, fit.penalty, curvature=polynomial_curvature(YEAR, 7))
    )


def waves(x):
    angles = 2 * np.pi / 7 * np.arange(1, 4)
    values = np.stack([np.sin(np.outer(x, angles)), np.cos(np.outer(x, angles))], axis=2).reshape(len(x), -1)
    return values, -values * angles.repeat(2) ** 2


def bumps(x):
    z = np.subtract.outer(x, [1.0, 3.0, 4.5]) / 0.8
    return np.exp(-(z**2) / 2), (z**2 - 1) * np.exp(-(z**2) / 2) / 0.64


def splines(x):
    curves = BSpline(np.pad([0.0, 1, 2.5, 4, 6], 3, mode="edge"), np.eye(7)[:, 1:], 3)
    return curves(x), curves(x, 2)


@pytest.mark.parametrize(
    ("basis", "twin"),
    [(lw.Fourier(3, 7), waves), (lw.Gaussian([1, 3, 4.5], 0.8), bumps), (lw.Spline([1, 2.5, 4]), splines)],
)
def test_smooth_integrates_each_basis_and_counts_its_degrees_of_freedom(basis, twin):
    x = np.linspace(0, 6, 40)
    y = np.sin(2 * x) + x
    nodes, weights = np.polynomial.legendre.leggauss(20)
    second = np.pad(twin((np.arange(12)[:, None] / 2 + (nodes + 1) / 4).ravel())[1], [(0, 0), (1, 0)])
    curvature = (second.T * np.tile(weights / 4, 12)) @ second * 6**3
    A = np.c_[np.ones(40), twin(x)[0]]
    inverse = np.linalg.solve(A.T @ A + 40 * 1e-4 * curvature, A.T)
    fit = lw.fit(x, y, basis=basis, penalty=lw.Smooth(1e-4))
    assert_allclose(fit.coef, inverse @ y, rtol=1e-9)
    assert fit.effective_df == pytest.approx(np.trace(A @ inverse), rel=1e-10)
    assert fit.train_loss == pytest.approx(np.mean((y - A @ inverse @ y) ** 2), rel=1e-9)


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=str)
def test_targets_are_fitted_as_if_alone(constraint, any_size):
    X, y = sample()
    Y, strengths = np.c_[y, 1e-3 * y[::-1], -y], [0.1, 0.1, 2]
    together = lw.fit(X, Y, penalty=lw.Ridge(strengths), constraint=constraint)
    for k in range(3):
        alone = lw.fit(X, Y[:, k], penalty=lw.Ridge(strengths[k]), constraint=constraint)
        for name in ("coef", "effective_df", "train_loss", "r_squared", "equivalent_strength"):
            assert_allclose(getattr(together, name)[..., k], getattr(alone, name), rtol=1e-9, atol=1e-13)
        assert_allclose(together.predict(X)[:, k], alone.predict(X), rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": lw.Ridge(0.1)},
        {"penalty": lw.Ridge(1e-15, shrink_intercept=True)},
        {"penalty": lw.Ridge(0.1, standardize=True)},
        {"constraint": lw.Ball(0.5)},
        {"constraint": lw.Principal(3), "penalty": lw.Ridge(0.01)},
    ],
    ids=str,
)
def test_more_terms_than_rows(options, any_size):
    X, y = sample(rows=7, columns=16)
    X, w = X + 1000, np.arange(1.0, 8)
    fit = lw.fit(X, y, weights=w, **options)
    assert_right(fit, controlled(with_ones(X), y, w, **options), least=10)


def test_a_ball_reports_the_ridge_that_equals_it():
    X, y = sample()
    fit = lw.fit(X, y, constraint=lw.Ball(0.7))
    assert np.linalg.norm(fit.coef[1:]) == pytest.approx(0.7, rel=1e-15)
    assert_allclose(lw.fit(X, y, penalty=lw.Ridge(fit.equivalent_strength)).coef, fit.coef, rtol=1e-14)


def test_a_projection_equals_the_columns_that_span_it():
    X, y = sample()
    span = np.vander(np.arange(5.0), 2)
    by_columns, by_projection = (
        lw.fit(X, y, constraint=lw.Subspace(P)) for P in (span, span @ np.linalg.pinv(span))
    )
    assert_allclose(by_projection.coef, by_columns.coef, rtol=1e-12)


def test_equalities_keep_valid_standard_errors():
    X, y = sample()
    tied = lw.fit(X, y, constraint=lw.Equal({"x1": 1, "x2": -1}) & lw.Equal({"x4": 1}, 2))
    reduced = lw.fit(np.c_[X[:, 0] + X[:, 1], X[:, 2]], y - 2 * X[:, 3])
    assert_allclose(tied.stderr, [*reduced.stderr[[0, 1, 1, 2]], 0], rtol=1e-12)
    assert (tied.residual_df, np.isnan(tied.p_values[4])) == (17, True)


@pytest.mark.parametrize("constraint", [lw.Ball(100), lw.Bounds(-100, 100), lw.Principal(4), None], ids=str)
def test_what_does_not_act_changes_nothing(constraint):
    X, y = sample()
    fit, plain = lw.fit(X, y, penalty=lw.Ridge(0), constraint=constraint), lw.fit(X, y)
    assert_array_equal(fit.coef, plain.coef)
    assert_allclose(fit.stderr, plain.stderr, rtol=1e-13)


@pytest.mark.parametrize(
    "options",
    [{"penalty": lw.Ridge(0.1)}, *({"constraint": c} for c in (lw.Ball(1), lw.Bounds(0), lw.Principal(2)))],
    ids=str,
)
def test_invalid_standard_errors_are_withheld(options):
    fit = lw.fit(*sample(), **options)
    assert np.isnan([fit.stderr, fit.p_values, fit.cov[0]]).all()
    assert "stderr" not in str(fit)
    assert "No standard errors" in str(fit)


@pytest.mark.parametrize("constraint", [lw.Ball(0), lw.Principal(0), lw.Bounds(0, 0)], ids=str)
def test_nothing_but_the_intercept_is_left(constraint, any_size):
    X, y = sample()
    assert_allclose(lw.fit(X, y, constraint=constraint).coef, [y.mean(), 0, 0, 0, 0], rtol=1e-13)


def test_every_coefficient_can_be_fixed(any_size):
    X, y = sample()
    fit = lw.fit(X, y, constraint=lw.Equal(np.eye(5), np.arange(5)))
    assert fit.coef.tolist() == [0, 1, 2, 3, 4]
    assert fit.train_loss == pytest.approx(np.mean((y - X @ np.arange(1, 5)) ** 2), rel=1e-12)


@pytest.mark.parametrize("constraint", [lw.Bounds(0), lw.Equal([0, 0, 0, 1, 1, 0], 1)], ids=str)
def test_redundant_terms_under_a_constraint_get_the_limit_of_ridge(constraint):
    X, y = sample()
    X = np.c_[X, 2 * X[:, 3]]
    with warnings.catch_warnings(action="ignore", category=lw.RankWarning):
        fit = lw.fit(X, y, constraint=constraint)
    assert_right(fit, controlled(with_ones(X), y, constraint=constraint, hint=fit.coef))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"penalty": lw.Ridge(-1)}, "strength cannot be negative"),
        (lambda: {"penalty": lw.Smooth(np.nan)}, "must be finite"),
        (lambda: {"penalty": lw.Ridge([1, 2])}, "2 strengths for 1 target"),
        (lambda: {"penalty": [lw.Ridge(1)]}, "use select"),
        (lambda: {"penalty": 0.1}, r"such as Ridge\(0.1\)"),
        (
            lambda: {"penalty": lw.Ridge(0, matrix=np.eye(4))},
            "4 columns, but needs one for each of the 5 terms",
        ),
        (lambda: {"penalty": lw.Smooth(1)}, "Add a basis"),
        (lambda: {"penalty": lw.Smooth(1), "basis": lw.Polynomial(3)}, "several variables at once"),
        (lambda: {"constraint": lw.Ball(-2)}, "radius cannot be negative"),
        (lambda: {"constraint": lw.Ball(1) & lw.Ball(2)}, "only one Ball"),
        (lambda: {"constraint": lw.Ball(1) & lw.Bounds(1)}, "at 2 or more, so raise the radius"),
        (lambda: {"constraint": lw.Bounds(2, 1)}, "Keep the lower bound at or below"),
        (lambda: {"constraint": lw.Bounds({"x2": 2}, 1)}, "bounds on 'x2' contradict"),
        (lambda: {"constraint": lw.Bounds({"z": 2})}, "names 'z', but the terms are"),
        (lambda: {"constraint": lw.Bounds([0, 0, 0, 0])}, "4 values, but needs one for each of the 5"),
        (lambda: {"constraint": lw.Bounds(0) & lw.Equal([0, 1, 1, 0, 0], -1)}, "contradict"),
        (lambda: {"constraint": lw.Equal([[1, 1, 0, 0, 0], [2, 2, 0, 0, 0]], [1, 3])}, "contradict"),
        (lambda: {"constraint": lw.Equal(np.eye(5), [1, 2])}, r"d needs shape \(5,\)"),
        (lambda: {"constraint": lw.Subspace(np.eye(4))}, "4 rows, but needs one for each"),
        (lambda: {"constraint": lw.Principal(5)}, "more components than the 4 terms"),
        (lambda: {"constraint": lw.Principal()}, "let select find it"),
    ],
)
def test_bad_penalties_and_constraints_are_named(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(*sample(), **options())


def test_tied_components_are_refused():
    with pytest.raises(lw.InputError, match="same variance"):
        lw.fit([[1, 0], [-1, 0], [0, 1], [0, -1]], [1, 2, 3, 5], constraint=lw.Principal(1))


@pytest.mark.parametrize("shape", [(20, 4), (5, 9)])
@pytest.mark.parametrize("options", [{"penalty": lw.Ridge(1)}, {"constraint": lw.Principal(2)}], ids=str)
def test_a_missing_value_is_named_on_every_route(options, shape):
    X, y = sample(*shape)
    X[3, 1] = np.nan
    for call in (lw.fit, lw.cross_validate, lw.select):
        with pytest.raises(lw.InputError, match=r"'x2' has a missing value \(NaN\) in row 3"):
            call(X, y, **options)


def test_labelled_values_are_matched_by_name():
    X, y = sample()
    right = lw.fit(X, y, constraint=lw.Bounds(upper=[None, 0.5, 0.5, 0.5, 1])).coef
    for upper in ({...: 0.5, "x4": 1}, pd.Series({"x4": 1, "x3": 0.5, "x2": 0.5, "x1": 0.5})):
        assert_array_equal(lw.fit(X, y, constraint=lw.Bounds(upper=upper)).coef, right)
    with pytest.raises(lw.InputError, match="named columns"):
        lw.Ridge(1, matrix=pd.DataFrame({"x1": [1], "intercept": [0]}))


def test_a_trend_can_be_smoothed_apart_from_its_seasons_and_steps():
    t = np.arange(400.0)
    data = {"t": t, "y": 0.01 * t + 3 * np.sin(2 * np.pi * t / 12) + 2 * (t > 99)}
    fit = lw.fit(
        "y ~ fourier(t, 1, 12) + I(t > 99) + spline(t, 20)", data, penalty=lw.Smooth(1e3, on="spline")
    )
    assert_allclose(fit.coef[1:4], [3, 0, 2], atol=1e-10)
    assert lw.fit("y ~ I(t > 99) + spline(t, 20)", data, penalty=lw.Smooth(1e3)).effective_df < 3.01
