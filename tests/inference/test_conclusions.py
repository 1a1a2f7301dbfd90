"""Defaults under which the arithmetic could be exact, and the conclusion still wrong."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exact import digits, exactly, mp, solved
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit
from sklearn.model_selection import GridSearchCV

import leastwise as lw
from leastwise import _thresholds
from leastwise._api.result import model_of
from leastwise.sklearn import LeastSquares


def test_no_wild_curve_wins_on_the_calibration_runs(shared):
    def logistic(x, low, high, middle, width):
        return low + (high - low) / (1 + np.exp((middle - np.log(x)) / width))

    lines = ["poly(conc, 1..7)", "spline(conc, 0..6)", "spline(log(conc), 0..6)"]
    for _, run in pd.read_csv(shared / "real" / "dnase.csv").groupby("Run"):
        grid = np.linspace(run.conc.min(), run.conc.max(), 500)
        right = logistic(grid, *curve_fit(logistic, run.conc, run.density, [0, 2, 1, 1])[0])
        for line in lines:
            assert abs(lw.select(f"density ~ {line}", run).best.predict(grid) - right).max() < 0.2, line


@pytest.mark.parametrize("terms", ["", " + z", " + g"])
@pytest.mark.parametrize("weights", [None, "1/x"])
def test_a_curve_that_swings_between_twins_cannot_win(terms, weights, source):
    random, x = np.random.default_rng(0), np.repeat(2.0 ** np.arange(8), 4)
    frame = pd.DataFrame({"x": x, "z": random.normal(size=32), "g": [*"ab"] * 16})
    frame["y"] = np.log(x) + random.normal(0, 0.01, 32)
    choice = lw.select(f"y ~ poly(x, 1..7){terms}", source(frame), weights=weights)
    assert (np.argmin(choice.loss) > choice.best_index, "pin its curve" in str(choice)) == (True, True)
    lowest = lw.fit(str(choice.candidates[np.argmin(choice.loss)]), frame, weights=weights)
    ours, wild = (
        abs(fit.predict({"x": [96], "z": [0], "g": ["a"]}) - np.log(96)) for fit in (choice.best, lowest)
    )
    assert ours < wild / 100


def test_curves_that_the_data_do_hold_can_win():
    dose, gapped = np.repeat([0.0, 1, 10], 40), np.r_[np.linspace(0, 1, 12), 10]
    y = (dose - 4) ** 2 + np.random.default_rng(0).normal(size=120)
    assert lw.select(dose, y, basis=[lw.Polynomial(1), lw.Polynomial(2)]).best_index == 1
    x = np.repeat([0, 1, 2, 5, 10, 100], 3)
    assert (
        lw.select(
            "y ~ poly(x, 1..2)", {"x": x, "y": x - 0.004 * x**2 + np.tile([-0.1, 0, 0.1], 6)}
        ).best_index
        == 1
    )
    assert lw.select(gapped, gapped**3 - 9 * gapped**2, basis=map(lw.Polynomial, range(4))).best_index == 3


def test_knots_lie_at_quantiles_of_the_distinct_values(source):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.r_[np.zeros(50), random.lognormal(0, 2, 150).round(2)]})
    frame["y"] = np.log1p(frame.x) + random.normal(0, 0.1, 200)
    knots = np.quantile(frame.x.unique(), np.arange(1, 11) / 11)
    right, grid = lw.fit(frame.x, frame.y, basis=lw.Spline(knots)), np.linspace(0, frame.x.max(), 99)
    assert_allclose(lw.fit("y ~ spline(x, 10)", source(frame)).coef, right.coef, rtol=1e-9)
    assert abs(right.predict(grid) - np.log1p(grid)).max() < 1
    even = lw.fit(frame.x, frame.y, basis=lw.Spline([frame.x.max() / 2]))
    assert_allclose(lw.fit("y ~ spline(x, 1, spacing='even')", source(frame)).coef, even.coef, rtol=1e-9)


def test_knots_of_many_values_depend_on_no_order(monkeypatch):
    x = np.random.default_rng(0).lognormal(size=300_000)
    knots = model_of(lw.fit(x, x, basis=lw.Spline(9))).design.owners[0].knots
    assert_allclose(knots[1:-1], np.quantile(x, np.arange(1, 10) / 10), rtol=0.03)
    monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 40_000)
    assert_array_equal(model_of(lw.fit(np.sort(x), x, basis=lw.Spline(9))).design.owners[0].knots, knots)


@pytest.mark.parametrize("rows", [50, 100_000])
def test_evenly_spaced_values_get_even_knots(rows):
    x = np.arange(rows) * 0.1
    assert_array_equal(*(lw.fit(x, np.sin(x), basis=lw.Spline(7, own)).coef for own in ("quantile", "even")))


def test_folds_share_the_knots_unless_they_forecast():
    random = np.random.default_rng(0)
    x = np.r_[0, 50, random.lognormal(size=58)]
    y, knots = np.log1p(x) + random.normal(0, 0.1, 60), np.quantile(x, [0.25, 0.5, 0.75])
    for cv in (lw.LeaveOneOut(), lw.KFold(4)):
        assert_allclose(*(lw.cross_validate(x, y, basis=lw.Spline(own), cv=cv).loss for own in (3, knots)))
    left = y[40:] - lw.fit(x[:40], y[:40], basis=lw.Spline(3)).predict(x[40:])
    assert_allclose(lw.cross_validate(x, y, basis=lw.Spline(3), cv=lw.HoldOut(last=20)).residuals, left)


DOSES = ["placebo", "low", "high"]
TRIAL = pd.DataFrame(
    {"dose": pd.Categorical(["high", "low", "placebo"] * 2, ["none", *DOSES]), "y": [9, 4, 1] * 2}
)


def parquet(folder):
    TRIAL.to_parquet(folder / "trial.parquet", row_group_size=2)
    return folder / "trial.parquet"


@pytest.mark.parametrize(
    "data",
    [
        lambda _: TRIAL,
        lambda _: dd.from_pandas(TRIAL, 3),
        lambda _: pl.DataFrame({"dose": list(TRIAL.dose), "y": TRIAL.y.to_numpy()}).cast(
            {"dose": pl.Enum(DOSES)}
        ),
        lambda _: pa.table(TRIAL.assign(dose=TRIAL.dose.cat.as_ordered())),
        parquet,
    ],
)
def test_categories_keep_their_declared_order(data, tmp_path):
    fit = lw.fit("y ~ dose", data(tmp_path))
    assert dict(zip(fit.names, fit.coef, strict=True)) == {"intercept": 1, "dose[low]": 3, "dose[high]": 8}
    assert lw.fit_groups("y ~ 1", data(tmp_path), "dose").keys.tolist() == DOSES


def test_bins_and_accumulators_keep_that_order(tmp_path):
    bins = pd.cut([150, 30, 7] * 2, [5, 20, 100, 200])
    assert lw.fit({"age": bins}, TRIAL.y).names[1:] == ["age[(20, 100]]", "age[(100, 200]]"]
    sums = lw.Accumulator()
    for row in range(6):
        sums.add(TRIAL[["dose"]][row : row + 1], TRIAL.y[row : row + 1])
        sums.save(tmp_path / "sums.json")
        sums = lw.load(tmp_path / "sums.json")
    assert_allclose(sums.fit().coef, [1, 3, 8])


@pytest.mark.parametrize("index", [np.arange(40)[::-1] * 3, [f"r{k % 39}" for k in range(40)]])
def test_results_for_each_row_keep_its_label(index):
    frame = pd.DataFrame(
        {"x": np.arange(40.0), "y": np.sin(np.arange(40) ** 2) + 99 * (np.arange(40) == 7)}, index
    )
    fit = lw.fit("y ~ x", frame)
    rows = fit.diagnose(frame)
    assert_allclose(frame.assign(r=rows.to_frame().residuals).r, frame.y - fit.predict(frame))
    assert f"the row labelled {frame.index.tolist()[7]!r}" in " ".join(rows.notes)
    assert lw.fit_rolling("y ~ x", frame, 5).to_frame().index.equals(frame.index)


def test_an_outlier_is_found_behind_rows_that_stand_alone(any_size):
    y = np.sin(np.arange(2000.0) ** 2) + 1000 * (np.arange(2000) == 777)
    data = {"g": [*"bcdefg", *"a" * 1994], "y": y}
    assert any("outlier in row 777" in note for note in lw.fit("y ~ g", data).diagnose(data).notes)


def shops():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=60), "g": [*"abc"] * 18 + [*"uvwxyz"]})
    return X, 3 * X.x + (X.g == "a") + random.normal(0, 0.1, 60)


def test_an_unseen_level_is_the_weighted_mean_to_scikit_learn():
    (X, y), weights = shops(), 1.0 + np.arange(60) % 4
    model = LeastSquares().fit(X, y, weights)
    right = [
        np.average(model.predict(X.assign(x=2.0)), weights=weights),
        model.fit_.predict({"x": 1, "g": "a"})[0],
    ]
    assert_allclose(model.predict(pd.DataFrame({"x": [2.0, 1], "g": ["new", "a"]})), right)
    search = GridSearchCV(LeastSquares(penalty=lw.Ridge(1)), {"penalty__strength": [100, 1e-3]}, cv=3).fit(
        X, y
    )
    assert search.best_estimator_.penalty == lw.Ridge(1e-3)
    with pytest.raises(ValueError, match="no parameter 'alpha'"):
        search.best_estimator_.set_params(penalty__alpha=1)


def test_integer_labels_go_by_position_in_scikit_learn():
    X = pd.DataFrame([[1, 0], [2, 5], [4, 1], [7, 3]], columns=[1, 0])
    model = LeastSquares().fit(X, X[1] * 2)
    assert_allclose(model.predict(pd.DataFrame([[3, 9]])), [6])


def test_rows_that_cannot_be_predicted_can_be_nan(source, run):
    X, y = shops()
    fit, new = lw.fit("y ~ x + g", X.assign(y=y)), pd.DataFrame({"x": [1, np.nan, 2], "g": ["a", "b", "new"]})
    assert_array_equal(
        np.asarray(fit.predict(source(new), missing="nan")), [*fit.predict(new[:1]), np.nan, np.nan]
    )
    fit.save("fit.json")
    new.to_csv("new.csv", index=False)
    code, out, err = run("predict", "fit.json", "new.csv")
    assert (code, len(out.splitlines()), "no prediction for 2 rows" in err) == (0, 4, True)


def test_a_duration_is_no_count_of_rows():
    with pytest.raises(lw.InputError, match="counts months"):
        lw.fit_rolling(range(9), range(9), np.timedelta64(3, "M"))


@pytest.mark.parametrize(
    ("terms", "intercept"),
    [("(x + z - 1):w", False), ("w*(0 + x)", False), ("(x - 1):w + 1", True), ("(x + z):w", True)],
)
def test_the_intercept_goes_as_in_r(terms, intercept):
    data = dict(zip("xzwy", np.random.default_rng(0).normal(size=(4, 9)), strict=True))
    assert ("intercept" in lw.fit(f"y ~ {terms}", data).names) == intercept


def test_a_plot_marks_the_curve_beyond_the_fitted_range():
    figure = lw.fit([0, 1, 2], [0, 1, 3]).plot([0, 1, 5], [0, 1, 9])
    assert "beyond the data" in [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert (
        np.nanmax(figure.axes[0].lines[0].get_xdata()[np.isfinite(figure.axes[0].lines[0].get_ydata())]) <= 2
    )


def test_notes_advise_only_what_the_fit_can_take():
    x = np.linspace(0, 1, 400)
    y = 9 * x + x * np.random.default_rng(0).normal(size=400)
    plain, penalised = (
        " ".join(lw.fit(x, y, penalty=own).diagnose(x, y).notes) for own in (None, lw.Ridge(1e-6))
    )
    assert ("HC3" in plain, "HC3" in penalised, "Consider weights" in penalised) == (True, False, True)


@pytest.mark.parametrize("errors", [lw.HC3(), lw.Clustered("g")], ids=str)
def test_the_winner_gets_the_errors_that_were_asked_for(errors, source):
    X, y = shops()
    frame = X.assign(y=y, k=np.arange(60) % 4)
    best = lw.select("y ~ poly(x, 0..1)", source(frame), cv=lw.GroupFold("k"), errors=errors).best
    assert_allclose(best.stderr, lw.fit("y ~ x", frame, errors=errors).stderr)
    with pytest.raises(lw.InputError, match="plain least squares"):
        lw.select("y ~ x", frame, penalty=lw.Ridge(), errors=errors)


@pytest.mark.parametrize("heavy", [1e12, 1e20])
def test_one_heavy_row_does_not_change_the_rank_of_an_accumulator(heavy):
    t, weights = 1.7e9 + np.arange(50) / 1000, np.r_[heavy, np.ones(49)]
    y, sums = 40 * (t - t[0]) + np.sin(np.arange(50) ** 2) / 10, lw.Accumulator()
    for some in (slice(20), slice(20, None)):
        sums.add(t[some], y[some], weights[some])
    assert_allclose(sums.fit().coef, lw.fit(t, y, weights=weights).coef, rtol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_digits_do_not_flatter_a_wide_fit_with_a_rounded_multiple(seed):
    random = np.random.default_rng(seed)
    X, y = 1.7e9 + random.normal(size=(5, 8)), random.normal(size=5)
    X[:, 1] = 60 * X[:, 0]
    with pytest.warns(lw.RankWarning):
        fit = lw.fit(X, y, intercept=False)
    with mp.workdps(120):
        A = exactly(X)
        assert 12 < fit.digits <= digits(fit.coef, A.T @ solved(A @ A.T, exactly(y)))


@pytest.mark.parametrize("seed", [878, 1102, 3, 4])
def test_constraints_that_leave_no_room_can_be_met(seed):
    random = np.random.default_rng(seed)
    terms = random.integers(3, 9)
    U, V = (np.linalg.qr(random.normal(size=(rows, terms)))[0] for rows in (30, terms))
    X, corner = (
        U * np.geomspace(1, 5e-9, terms) @ V,
        random.choice([0, 3.0, 1, 2], terms, p=[0.4, 0.4, 0.1, 0.1]),
    )
    shape = random.integers(1, terms), terms
    C = random.integers(-3, 4, shape) * random.normal(size=shape).round(seed % 5 + 1)
    X = X * [1, 10.0 ** random.integers(-3, 4, terms)][seed % 4 > 1]
    if seed % 3:
        C[0] = np.select([corner == 3, corner == 0], [1, -1], 0) * random.integers(seed % 3 - 1, 4, terms)
    y = random.normal(size=30) + X @ random.normal(size=terms) * 9
    fit = lw.fit(X, y, intercept=False, constraint=lw.Bounds(0, 3) & lw.Equal(C, C @ corner))
    assert_allclose(C @ fit.coef, C @ corner, atol=1e-12)
    assert fit.train_loss <= np.mean((y - X @ corner) ** 2) * (1 + 1e-12)
