"""Stochastic gradient descent, beside the direct solver and a loop over rows."""

import io
import sys
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import lsqr

import leastwise as lw
from leastwise import _thresholds

YEAR, TIME = lw.olympics().values()


def sample(rows=200, columns=4, correlation=0.5):
    random = np.random.default_rng(rows)
    X = (
        random.normal(size=(rows, columns)) * (1 - correlation) ** 0.5
        + random.normal(size=(rows, 1)) * correlation**0.5
    )
    y = 2 + X @ np.linspace(-1, 2, columns) + 0.5 * random.standard_t(4, size=rows)
    return X * np.geomspace(0.1, 30, columns) + 5, y


def excess(x, y, solver=None, **options):
    """The mean squared distance from the direct fit, as a share of its mean squared residual."""
    fit, direct = lw.fit(x, y, solver=solver or lw.SGD(), **options), lw.fit(x, y, **options)
    assert fit.converged
    return np.mean((fit.predict(x) - direct.predict(x)) ** 2) / np.mean((y - direct.predict(x)) ** 2)


@pytest.fixture(params=["small", "large"])
def any_route(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
        monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 60)
        monkeypatch.setattr(_thresholds, "SMALL_SGD_ENTRIES", 0)


def test_raw_years_need_no_tuning():
    assert lw.fit(YEAR, TIME, solver=lw.SGD()).predict(2012) == pytest.approx(9.59471385205, rel=1e-9)


@pytest.mark.parametrize("unit", [1, 1e-3, 1e-150, 1e150])
def test_neither_step_nor_stopping_depends_on_units(unit, any_route):
    x = np.arange(100, 2001, 100)
    assert_allclose(lw.fit(x, (3 + 0.02 * x) * unit, solver=lw.SGD()).coef / unit, [3, 0.02], rtol=1e-7)
    assert_allclose(lw.fit(x * unit, 3 + 0.02 * x, solver=lw.SGD()).coef, [3, 0.02 / unit], rtol=1e-7)


BASES = [
    lw.Polynomial(8),
    lw.Spline(6),
    lw.Fourier(3, 150),
    lw.Gaussian(6, 20),
    lw.Functions(np.log, np.sqrt),
]


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: type(basis).__name__)
@pytest.mark.parametrize("penalty", [None, lw.Ridge(0.01), lw.Ridge(0.01, standardize=True)], ids=str)
def test_every_basis_on_raw_years(basis, penalty):
    assert excess(YEAR, TIME, basis=basis, penalty=penalty, weights=1 + YEAR % 3) < 1e-6


CONTROLS = [
    {"intercept": False},
    {"penalty": lw.Ridge(0.1, True)},
    {"penalty": lw.Ridge(0.1, matrix=np.diff(np.eye(5), axis=0))},
    {"constraint": lw.Subspace(np.diag([1, 1, 0, 1, 0]))},
    {"constraint": lw.Subspace(np.vander(np.arange(5.0), 3)) & lw.Equal([1, 0, 1, 0, 0], 2)},
    {"constraint": lw.Ball(0.5)},
    {"constraint": lw.Ball(100)},
    {"constraint": lw.Ball(0)},
    {"constraint": lw.Ball(0.5, True) & lw.Subspace(np.eye(5)[:, :4]), "penalty": lw.Ridge(0.1)},
]


# The routes take turns, so that each of them meets every control and every loss.
@pytest.mark.parametrize(
    ("options", "loss", "any_route"),
    [
        (options, loss, ["large", "small"][(j + k) % 2])
        for j, options in enumerate(CONTROLS)
        for k, loss in enumerate([None, lw.Huber(), lw.Bisquare()])
    ],
    indirect=["any_route"],
    ids=str,
)
def test_penalties_constraints_and_losses(options, loss, any_route):
    assert excess(*sample(), weights=np.arange(200) % 5, loss=loss, **options) < 2e-5


def test_constraints_hold_exactly_enough_and_a_ball_reports_its_ridge():
    X, y = sample()
    fit, direct = (
        lw.fit(X, y, constraint=lw.Ball(0.5), solver=solver) for solver in (lw.SGD(start=[9] * 5), None)
    )
    assert np.linalg.norm(fit.coef[1:]) == pytest.approx(0.5, rel=1e-12)
    assert fit.equivalent_strength == pytest.approx(direct.equivalent_strength, rel=1e-6)
    assert lw.fit(X, y, constraint=lw.Subspace(np.diag([0, 1, 0, 1, 1])), solver=lw.SGD()).coef[
        [0, 2]
    ].tolist() == [0, 0]
    assert excess(YEAR, TIME, basis=lw.Spline(20), penalty=lw.Smooth(1e-4)) < 1e-8


@pytest.mark.parametrize("correlation", [0, 0.99, 1 - 1e-9])
@pytest.mark.parametrize("batch", [None, 16])
def test_many_sorted_rows_of_correlated_columns(correlation, batch):
    X, y = sample(150_000, 10, correlation)
    y, order = (
        y
        + 0.2 * (X[:, 0] - 5) / 0.1 / (1 - correlation) ** 0.5
        - 0.2 * (X[:, -1] - 5) / 30 / (1 - correlation) ** 0.5,
        y.argsort(),
    )
    assert excess(X[order], y[order], lw.SGD(batch=batch)) < 1e-5


def test_timestamps_categories_missing_rows_and_several_targets(any_route):
    X, y = sample()
    when = np.datetime64("2025-06-01") + np.arange(200).astype("timedelta64[ms]")
    data = {
        "t": when,
        "x": X[:, 0],
        "g": list("aaab" * 50),
        "y": np.append(np.nan, y[1:]),
        "z": 1e9 + y[::-1],
    }
    fit, direct = (
        lw.fit("cbind(y, z) ~ t + x*g", data, missing="drop", solver=s) for s in (lw.SGD(tol=1e-12), None)
    )
    assert_allclose(fit.predict(data), direct.predict(data), rtol=0, atol=1e-4)
    assert_allclose(fit.r_squared, direct.r_squared, rtol=1e-6)
    assert (fit.rows, *fit.target_rows, fit.history.shape) == (200, 199, 200, (fit.passes + 1, 2))


def test_nearly_parallel_terms_are_solved_or_reported():
    x = np.random.default_rng(0).random(20_000)
    y = np.sin(8 * x) + 0.01 * np.cos(1e5 * x)
    assert excess(x, y, basis=lw.Gaussian(16, 0.1)) < 1e-6
    with pytest.warns(lw.ConvergenceWarning), pytest.warns(lw.RankWarning, match="too nearly combinations"):
        lw.fit((1900 + 100 * x[:, None]) ** np.arange(1, 15), y, solver=lw.SGD(epochs=50))


def test_a_stiff_spline_of_many_knots():
    x = np.linspace(0, 1, 400)
    assert excess(x, np.sin(8 * x) + np.cos(1e5 * x**2), basis=lw.Spline(200), penalty=lw.Smooth(1e-4)) < 1e-8


def test_terms_that_are_only_rounding_get_no_coefficient():
    t = np.arange(24) + 24_000
    with pytest.warns(lw.RankWarning, match=r"constant terms: 'sin6\(x\)'"):
        fit = lw.fit(t, 10 + 3 * np.cos(2 * np.pi * t / 12) + t % 5, basis=lw.Fourier(6, 12), solver=lw.SGD())
    assert fit.predict(24_000.5) == pytest.approx(13.7740186819, abs=1e-6)
    with pytest.warns(lw.RankWarning, match="5 terms but only 3 rows"):
        lw.fit(*sample(3), solver=lw.SGD())


def sparse_sample(rows, columns, entries):
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=entries / columns, rng=random, format="csr")
    return X, 1 + X @ random.normal(size=columns) + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("solver", [None, lw.SGD(tol=1e-14)], ids=str)
def test_sparse_matrices_give_what_dense_ones_do(form, solver, any_route):
    X, y = sparse_sample(300, 12, 3)
    dense = np.c_[X.toarray(), 1.75e9 + np.arange(300)]
    options = {"weights": np.arange(300) % 3, "penalty": lw.Ridge(1e-3, standardize=True)}
    fit, right = lw.fit(form(dense), y, solver=solver, **options), lw.fit(dense, y, **options)
    assert_allclose(fit.coef, right.coef, rtol=1e-5)
    assert_allclose(fit.predict(form(dense)), fit.predict(dense), rtol=1e-12)
    folds = lw.KFold(3)
    found = lw.cross_validate(form(dense), y, solver=solver, cv=folds, **options)
    assert found.loss == pytest.approx(lw.cross_validate(dense, y, cv=folds, **options).loss, rel=1e-5)


def test_a_sparse_matrix_is_checked_and_left_as_it_was():
    X = sparse.csr_array(([1.0, 2, 3, 4, 5], [1, 0, 0, 1, 0], [0, 3, 4, 5, 5]), shape=(4, 2))
    assert_allclose(lw.fit(X, [1, 2, 4, 3], solver=lw.SGD()).coef, lw.fit(X.toarray(), [1, 2, 4, 3]).coef)
    assert X.indices.tolist() == [1, 0, 0, 1, 0]
    X.data[3] = np.nan
    with pytest.raises(lw.InputError, match=r"'x2' has a missing value \(NaN\) in row 1"):
        lw.fit(X, [1, 2, 4, 3], solver=lw.SGD())
    assert lw.fit(X, [1, 2, 4, 3], solver=lw.SGD(), missing="drop").rows == 3
    X.indices[0] = 7
    with pytest.raises(lw.InputError, match="damaged sparse matrix"):
        lw.fit(X, [1, 2, 4, 3], solver=lw.SGD())


def test_the_direct_solver_never_makes_a_large_sparse_matrix_dense(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    X, y = sparse_sample(100_000, 300, 3)
    tracemalloc.start()
    fit = lw.fit(X, y, intercept=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # It would take 240 MB.
    assert_allclose(fit.coef, np.linalg.solve((X.T @ X).toarray(), X.T @ y), rtol=1e-11)
    with pytest.raises(lw.InputError, match=r"Use a Lasso, or solver=SGD\(\)"):
        lw.fit(*sparse_sample(2000, 50_000, 3))


def test_very_many_terms_need_little_memory():
    X, y = sparse_sample(40_000, 50_000, 10)
    lw.fit(*sparse_sample(40, 5, 2), solver=lw.SGD())
    tracemalloc.start()
    fit = lw.fit(X, y, intercept=False, penalty=lw.Ridge(1e-5), solver=lw.SGD())
    predicted, peak = fit.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # One terms × terms matrix would take 20 GB.
    assert_allclose(predicted, X @ lsqr(X, y, damp=0.4**0.5, atol=1e-12, btol=1e-12)[0], atol=2e-3)
    assert "more terms" in str(fit)


@pytest.mark.filterwarnings("ignore::leastwise.ConvergenceWarning")
@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("loss", [None, lw.Huber(1, scale=0.2)], ids=str)
def test_a_fixed_step_is_the_textbook_loop(batch, loss):
    fit = lw.fit(YEAR, TIME, loss=loss, solver=lw.SGD(0.05, batch, epochs=3, start=[30, -0.01], seed=7))
    A, random = np.c_[np.ones(27), (YEAR - YEAR.mean()) / YEAR.std()], np.random.default_rng(7)
    coef, limit = np.array([30 - 0.01 * YEAR.mean(), -0.01 * YEAR.std()]), 0.2 if loss else np.inf
    for _ in range(3):
        for rows in np.split(random.integers(27, size=27), range(batch, 27, batch)):
            coef += 0.05 * np.clip(TIME[rows] - A[rows] @ coef, -limit, limit) @ A[rows] / len(rows)
    assert_allclose(fit.predict(YEAR), A @ coef, rtol=1e-13)
    assert fit.updates.tolist() == [k * -(-27 // batch) for k in range(4)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": lw.Ridge(0.1)},
        {"penalty": lw.Ridge(0.001, True)},
        {"constraint": lw.Equal([0, 1, 1, 0, 0], 0)},
    ],
    ids=str,
)
def test_a_fixed_step_approaches_the_direct_fit(options, any_route):
    assert excess(*sample(), lw.SGD(step=0.005), weights=1 + np.arange(200) % 2, **options) < 0.1


def test_a_fixed_step_stops_when_the_change_is_under_tol():
    x = np.linspace(-3, 3, 50)
    fit = lw.fit(
        x, x**2 + 2 * x + 3, basis=lw.Polynomial(2), solver=lw.SGD(step=0.02, tol=1e-9, start=[0, 0, 0])
    )
    assert_allclose(fit.coef, [3, 2, 1], rtol=1e-7)
    assert fit.history[0] == pytest.approx(np.mean((x**2 + 2 * x + 3) ** 2))
    with pytest.warns(lw.ConvergenceWarning, match="could still fall"):
        assert not lw.fit(YEAR, TIME, solver=lw.SGD(step=1e-7, tol=1e-3)).converged


@pytest.mark.parametrize(
    "options", [{}, {"loss": lw.Huber()}, {"basis": lw.Polynomial(3), "penalty": lw.Ridge(1)}], ids=str
)
@pytest.mark.parametrize("step", [2, 1e9])
def test_divergence_is_an_error_with_a_step_that_works(options, step):
    with pytest.raises(lw.InputError, match="SGD diverges") as error:
        lw.fit(YEAR, TIME, solver=lw.SGD(step=step * (1 + 9 * ("loss" in options))), **options)
    suggested = float(str(error.value).split("step=")[1].split(",")[0])
    with pytest.warns(lw.ConvergenceWarning):
        history = lw.fit(YEAR, TIME, solver=lw.SGD(step=suggested, epochs=5), **options).history
    assert history[-1] < history[0]


@pytest.mark.parametrize("step", [None, 0.01])
def test_running_out_is_reported_and_training_goes_on(step):
    X, y = sample(correlation=0.9)
    with pytest.warns(lw.ConvergenceWarning, match="not converged after 1 pass"):
        first, again, other = (lw.fit(X, y, solver=lw.SGD(step, epochs=1, seed=seed)) for seed in (1, 1, 2))
    assert_array_equal(first.coef, again.coef)
    assert (first.coef != other.coef).all()
    assert (first.converged, first.passes, "NOT converged" in str(first)) == (False, 1, True)
    more = lw.fit(X, y, solver=lw.SGD(step, start=first))
    assert more.history[0] == pytest.approx(first.train_loss, rel=1e-12)
    assert more.converged
    assert more.train_loss < first.train_loss


def test_going_on_loses_no_digits_of_raw_powers():
    direct = lw.fit(YEAR, TIME, basis=lw.Polynomial(12))
    fit = lw.fit(YEAR, TIME, basis=lw.Polynomial(12), solver=lw.SGD(start=direct))
    assert fit.history[0] == pytest.approx(direct.train_loss, rel=1e-9)


def test_selection_by_descent_agrees_with_the_direct_one():
    X, y = sample(30, 8)
    found, right = (lw.select(X, y, penalty=lw.Ridge(), cv=3, solver=solver) for solver in (lw.SGD(), None))
    assert found.loss[found.best_index] == pytest.approx(right.loss[right.best_index], rel=1e-4)
    assert (found.best.solver is not None, np.isnan(found.best.stderr).all(), found.best.digits) == (
        True,
        True,
        0,
    )


def test_the_history_is_plotted_against_the_updates():
    fit = lw.fit(YEAR, TIME, solver=lw.SGD(step=0.01))
    assert_array_equal(fit.plot_history().axes[0].lines[0].get_xydata(), np.c_[fit.updates, fit.history])
    plt.close("all")
    with pytest.raises(lw.InputError, match="Only a fit by SGD"):
        lw.fit(YEAR, TIME).plot_history()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_thresholds, "PROGRESS_DELAY", 0)
    lw.fit(YEAR, TIME, solver=lw.SGD())
    assert ("SGD" in stream.getvalue()) == terminal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"solver": lw.SGD(step=0)}, "step must be positive"),
        (lambda: {"solver": lw.SGD(batch=0.5)}, "batch must be a whole number"),
        (
            lambda: {"solver": lw.SGD(start=[1, 2, 3])},
            "start has 3 values, but needs one for each of the 2 terms",
        ),
        (
            lambda: {"solver": lw.SGD(start=lw.fit("time ~ year", lw.olympics()))},
            "fit of the terms 'intercept', 'year'",
        ),
        (lambda: {"solver": lw.SGD(), "loss": lw.Quantile()}, "has a kink"),
        (lambda: {"solver": "sgd"}, r"solver must be SGD\(\)"),
        (lambda: {"solver": lw.SGD(), "constraint": lw.Bounds(0)}, "not Bounds"),
        (lambda: {"solver": lw.SGD(0.1), "constraint": lw.Ball(1)}, "Leave out step"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(YEAR, TIME, **options())


def test_the_bisquare_never_starts_from_least_squares_unasked():
    x = np.random.default_rng(0).normal(size=(700, 301))
    with pytest.raises(lw.InputError, match="start that bad rows leave alone"):
        lw.fit(x, x[:, 0], loss=lw.Bisquare(), solver=lw.SGD())
