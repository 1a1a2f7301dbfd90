"""Shapes and general inequalities, against the same limits on a fine grid by another method."""

import json

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import leastwise as lw

_RANDOM = np.random.default_rng(0)
X = np.sort(_RANDOM.uniform(1, 9, 150))
DATA = pd.DataFrame({"x": X, "z": _RANDOM.random(150), "g": list("ab") * 75, "year": X + 2000})
DATA = DATA.assign(y=np.tanh(3 * (X - 5)) + 0.3 * _RANDOM.normal(size=150))
FINE = np.linspace(X[0], X[-1], 20_001)
SHAPES = {lw.Increasing: (1, 1), lw.Decreasing: (1, -1), lw.Convex: (2, 1), lw.Concave: (2, -1)}
TERMS = [
    "smooth(x)",
    "spline(x, 6)",
    "poly(x, 7)",
    "x + fourier(x, 2, period=12)",
    "gaussian(x, 6, 1.5)",
    "spline(log(x), 4)",
]
TERMS += ["x + max(x - 4, 0) + abs(x - 6) + I(x > 3)", "x"]


def assert_has_shape(values, shape):
    order, sign = SHAPES[shape]
    assert (sign * np.diff(values, order)).min() > -1e-12 * abs(values).max()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("terms", TERMS)
def test_a_shape_holds_between_the_points_too(terms, shape):
    assert_has_shape(lw.fit(f"y ~ {terms}", DATA, constraint=shape()).predict(FINE), shape)


@pytest.mark.parametrize("shape", [lw.Increasing, lw.Convex])
@pytest.mark.parametrize("terms", TERMS[1:])
def test_no_curve_of_that_shape_fits_much_better(terms, shape):
    """The twin asks for the shape only on a grid, which is less."""
    fit, (order, _) = lw.fit(f"y ~ {terms}", DATA, constraint=shape("x")), SHAPES[shape]
    each = lw.fit(
        f"cbind({', '.join(f'y{k}' for k in range(40))}) ~ {terms}",
        DATA.assign(**{f"y{k}": _RANDOM.normal(size=150) for k in range(40)}),
    )
    _, values, turn = np.linalg.svd(each.predict(X), full_matrices=False)
    basis = turn[: len(fit.names)].T / values[: len(fit.names)]
    columns, grids = each.predict(X) @ basis, (FINE[::50], FINE[:3], FINE[-3:])
    rows = np.vstack([np.diff(each.predict(grid) @ basis, order, axis=0) for grid in grids])
    rows = rows[(sizes := np.linalg.norm(rows, axis=1)) > 1e-9] / sizes[sizes > 1e-9, None]
    coef = columns.T @ DATA.y
    coef += rows.T @ lsq_linear(rows.T, -coef, (0, np.inf), "bvls", tol=1e-14).x if len(rows) else 0
    least = np.mean((DATA.y - columns @ coef) ** 2)
    assert least * (1 - 1e-7) <= fit.train_loss <= least * 1.002
    assert_allclose(fit.train_loss, np.mean((DATA.y - fit.predict(X)) ** 2))


def test_a_shape_that_the_data_have_changes_nothing_and_years_are_no_harder():
    data = DATA.assign(y=X**2 + DATA.y)
    free, held = (
        lw.fit("y ~ poly(x, 3)", data, constraint=one) for one in (None, lw.Increasing() & lw.Convex())
    )
    assert_allclose([held.coef, held.stderr], [free.coef, free.stderr], rtol=1e-13)
    near, far = (lw.fit(f"y ~ poly({name}, 7)", DATA, constraint=lw.Increasing()) for name in ("x", "year"))
    assert_allclose(far.predict(DATA), near.predict(DATA), atol=1e-7)


@pytest.mark.parametrize("terms", ["s(x, by=g)", "s(x, z, 3)", "spline(x, 4) * z + g", "s(x) + s(z)"])
def test_a_shape_holds_whatever_the_other_inputs_are(terms):
    fit = lw.fit(f"y ~ {terms}", DATA, constraint=lw.Increasing("x"))
    for z, g in [(DATA.z.min(), "a"), (0.37, "b"), (DATA.z.max(), "b")]:
        assert_has_shape(fit.predict(pd.DataFrame({"x": FINE, "z": z, "g": g})), lw.Increasing)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": lw.Huber()},
        {"loss": lw.Quantile(0.8)},
        {"weights": "z"},
        {"constraint": lw.Increasing() & lw.Equal({"intercept": 1})},
    ],
    ids=str,
)
def test_with_other_choices(options, source):
    fit = lw.fit("y ~ smooth(x)", source(DATA), **{"constraint": lw.Increasing()} | options)
    assert_has_shape(fit.predict(FINE), lw.Increasing)
    assert np.std(fit.predict(X) - np.tanh(3 * (X - 5))) < 0.15


def test_the_band_of_a_monotone_curve_covers():
    random, truth, covered = np.random.default_rng(0), np.tanh(3 * (X - 5)), []
    for _ in range(100):
        fit = lw.fit(
            "y ~ s(x)", {"x": X, "y": truth + 0.3 * random.normal(size=150)}, constraint=lw.Increasing()
        )
        lower, upper = fit.interval(X, "confidence")
        covered.append(np.mean((lower < truth) & (truth < upper)))
    assert 0.93 < np.mean(covered) < 0.995
    assert_allclose(fit.effective_df, 1 + fit.term_df["smooth(x)"])


def test_between_equals_the_equalities_that_hold_it():
    between = lw.Between([[0, 1, 1, 0], [0, 1, -1, 0]], [-np.inf, -9], [0.1, 9])
    fit = lw.fit("y ~ x + z + g", DATA, constraint=between & lw.Bounds({"g[b]": 0.5}))
    right = lw.fit("y ~ x + z + g", DATA, constraint=lw.Equal([[0, 1, 1, 0], [0, 0, 0, 1]], [0.1, 0.5]))
    assert exact.digits(fit.coef, right.coef) >= fit.digits > 12
    assert_allclose([fit.train_loss, fit.effective_df], [right.train_loss, 2])
    assert (fit.at_bound.tolist(), np.isnan(fit.stderr).all()) == ([False, False, False, True], True)
    loose = lw.fit("y ~ x + z", DATA, constraint=lw.Between({"x": 1, "z": -1}, upper=99))
    assert_allclose(loose.stderr, lw.fit("y ~ x + z", DATA).stderr)


@pytest.mark.parametrize(
    ("terms", "constraint", "message"),
    [
        ("x + z", lambda: lw.Increasing(), r"Increasing\(\) needs the name of one numeric input.*'x'.*'z'"),
        ("x + g", lambda: lw.Convex("g"), "one numeric input"),
        ("I(x*z)", lambda: lw.Increasing("x"), "mixes it with another input"),
        ("x * poly(z, 2)", lambda: lw.Increasing("x"), "multiplied by a curve in 'z'"),
        ("x", lambda: lw.Increasing() & lw.Equal({"x": 1}, -1), "contradict"),
        ("x + z", lambda: lw.Between({"x": 1, "z": 1}, 1) & lw.Bounds(None, 0), "contradict"),
        ("x", lambda: lw.Between([0, 1], 2, 1), "row 0 of C contradict"),
        ("x", lambda: lw.Between([0, 1], [1, 2]), "1 row in C, but 2 limits"),
        ("x", lambda: lw.Between([0, 1]), "a lower or an upper"),
    ],
)
def test_what_makes_no_sense_is_named(terms, constraint, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(f"y ~ {terms}", DATA, constraint=constraint())


def test_validation_and_the_flags(run):
    losses = lw.select("y ~ spline(x, 12)", DATA, constraint=[None, lw.Increasing(), lw.Concave()]).loss
    assert losses.argmin() == 1
    DATA.to_csv("rows.csv", index=False)
    found = json.loads(
        run(
            "fit",
            "rows.csv",
            "y ~ s(x) + z",
            "--increasing",
            "x",
            "--between",
            "1 <= 2*z + 1 <= 1.1",
            "--json",
        )[1]
    )
    right = lw.fit("y ~ s(x) + z", DATA, constraint=lw.Increasing("x") & lw.Between({"z": 2}, 0, 0.1))
    assert_allclose(found["coef"], right.coef, atol=1e-12)
    assert_allclose(
        json.loads(run("fit", "rows.csv", "y ~ x + z", "--between", "z >= x + 1", "--json")[1])["coef"]
        @ np.array([0, -1, 1]),
        1,
    )
    assert "at the strength" in run("fit", "rows.csv", "y ~ x + z", "--ridge", "auto")[1]


@pytest.mark.parametrize("seed", [1, 3, 4, 11])
def test_long_flat_stretches_in_several_levels(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, 200)
    data = {"x": x, "y": np.sin(x) + random.normal(0, 0.2, 200), "g": random.choice(list("abc"), 200)}
    fit = lw.fit("y ~ s(x, by=g)", data, constraint=lw.Increasing("x"))
    for level in "abc":
        assert (
            np.diff(fit.predict({"x": np.linspace(x.min(), x.max(), 999), "g": [level] * 999})).min() > -1e-10
        )
    assert np.isnan(list(fit.term_p_values.values())).all()


def test_what_a_shape_forbids_calls_for_no_more_knots():
    x = np.linspace(0, 1, 1000)
    data = {"x": x, "y": np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=1000)}
    assert len(lw.fit("y ~ s(x)", data, constraint=lw.Increasing()).names) == 34
