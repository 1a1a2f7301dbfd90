"""Intervals, other standard errors, tests and diagnostics, beside statsmodels and exact arithmetic."""

import dask.array as da
import exact
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from exact import digits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import leastwise as lw
from leastwise import _thresholds

YEAR, TIME = lw.olympics().values()
RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(3, size=(60, 3)), RANDOM.normal(3, size=(5, 3))
Y, W, GROUPS = (
    X @ [1, 2, 0.1] + RANDOM.normal(size=60) * X[:, 0],
    RANDOM.uniform(1, 900, 60),
    np.arange(60) % 7,
)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=Y, w=W, g=GROUPS)
ERRORS = {
    "plain": (None, {}),
    "HC3": (lw.HC3(), {"cov_type": "HC3"}),
    "4 lags": (lw.NeweyWest(4), {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}),
    "no lags": (lw.NeweyWest(0), {"cov_type": "HC0"}),
    "default lags": (lw.NeweyWest(), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    "clustered": (lw.Clustered(GROUPS), {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
}


def peer(weights=None, columns=X, **options):
    """On rows multiplied by the roots of their weights, since its own weighted leverages ignore them."""
    roots = np.ones(60) if weights is None else np.sqrt(weights)
    return sm.OLS(Y * roots, sm.add_constant(columns) * roots[:, None]).fit(use_t=True, **options)


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("weights", [None, W], ids=["unweighted", "weighted"])
def test_errors_and_intervals_agree_with_statsmodels(kind, weights, any_size):
    errors, options = ERRORS[kind]
    fit, right = lw.fit(X, Y, weights=weights, errors=errors), peer(weights, **options)
    assert_allclose(fit.cov, right.cov_params(), rtol=1e-9)
    assert_allclose([fit.stderr, fit.p_values], [right.bse, right.pvalues], rtol=1e-9)
    assert_allclose(np.transpose(fit.coef_interval(0.9)), right.conf_int(0.1), rtol=1e-9)
    assert_allclose(
        np.transpose(fit.interval(NEW, "confidence")), right.t_test(sm.add_constant(NEW)).conf_int()
    )


@pytest.mark.parametrize("weights", [None, W], ids=["unweighted", "weighted"])
def test_prediction_intervals_and_criteria_agree_with_statsmodels(weights):
    fit, right = (
        lw.fit(X, Y, weights=weights),
        sm.WLS(Y, sm.add_constant(X), 1 if weights is None else W).fit(),
    )
    own = {} if weights is None else {"weights": W[:5]}
    ends = right.get_prediction(sm.add_constant(NEW), **own).conf_int(obs=True)
    assert_allclose(np.transpose(fit.interval(NEW, **own)), ends, rtol=1e-11)
    assert_allclose([fit.log_likelihood, fit.aic, fit.bic], [right.llf, right.aic, right.bic], rtol=1e-13)


def test_new_rows_have_their_named_weight():
    fit = lw.fit("y ~ a", FRAME, weights="w")
    assert_array_equal(fit.interval(FRAME), fit.interval(X[:, 0], weights=W))
    assert_allclose(
        fit.interval(3.0, weights=2), lw.fit(X[:, 0], Y, weights=1e-99 * W).interval(3.0, weights=2e-99)
    )


def test_known_sigma():
    fit, right = lw.fit(X, Y, sigma=3.5), peer(cov_type="fixed scale", cov_kwds={"scale": 3.5**2})
    misfit, spread = right.ssr / 3.5**2, right.t_test(sm.add_constant(NEW)).sd
    assert_allclose([fit.chi_squared, fit.chi_squared_p], [misfit, stats.chi2.sf(misfit, 56)])
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(right.resid, scale=3.5).sum())
    for sigma, own in [(3.5, {}), (9, {"sigma": 9})]:
        assert_allclose(fit.interval(NEW, **own)[1] - fit.predict(NEW), 1.959963985 * np.hypot(spread, sigma))
    test = lw.f_test(lw.fit(X[:, :1], Y, sigma=3.5), fit)
    assert_allclose(test.p_value, stats.chi2.sf(peer(columns=X[:, :1]).ssr / 3.5**2 - misfit, 2))
    assert f"χ² {misfit:.6g}" in str(fit)
    assert np.isnan(lw.fit(X, Y).chi_squared)


STAMPS = 1_750_000_000 + np.arange(27) ** 2
PARALLEL = exact.conditioned(RANDOM, 27, 4, 1e11)
HARD = {
    "degree 8 in years": (YEAR, TIME, lw.Polynomial(8), exact.powers(YEAR, 8)),
    "cubic in timestamps": (STAMPS, 1e9 + TIME, lw.Polynomial(3), exact.powers(STAMPS, 3)),
    "nearly parallel": (PARALLEL, TIME, None, exact.with_ones(PARALLEL)),
    "almost no noise": (X[:27], X[:27] @ [1, 2, 3] + 1e-12 * TIME, None, exact.with_ones(X[:27])),
    "extreme units": (1e150 * X[:27], 1e200 * TIME, None, exact.with_ones(1e150 * X[:27])),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_problems_agree_with_exact_arithmetic(case):
    x, y, basis, A = HARD[case]
    right, roots = exact.least_squares(A, y), np.vectorize(exact.mp.sqrt)
    bread, left = right.cov / right.residual_sd**2, exact.exactly(y) - A @ right.coef
    leverage, lags = ((A @ bread) * A).sum(axis=1), abs(np.subtract.outer(range(27), range(27)))
    middles = {
        lw.HC3(): np.diag((left / (1 - leverage)) ** 2),
        lw.NeweyWest(3): np.outer(left, left) * np.maximum(1 - lags / 4, 0),
        lw.Clustered(np.arange(27) % 9): np.outer(left, left)
        * (lags % 9 == 0)
        * 9
        / 8
        * 26
        / (27 - len(bread)),
    }
    for errors, middle in middles.items():
        found = lw.fit(x, y, basis=basis, errors=errors).stderr
        assert digits(found, roots((bread @ A.T @ middle @ A @ bread).diagonal())) > 11
    fit = lw.fit(x, y, basis=basis)
    reach = stats.t.isf(0.025, fit.residual_df) * right.residual_sd * roots(leverage)
    assert digits(fit.interval(x, "confidence")[1], A @ right.coef + reach) > 12.5
    rows = fit.diagnose(x, y)
    assert digits(rows.leverage, leverage) > 12
    assert (
        digits(rows.cooks_distance, (left / right.residual_sd / (1 - leverage)) ** 2 * leverage / len(bread))
        > 9
    )


def test_intervals_cover_as_often_as_they_say():
    """Each of 4000 targets is a trial, so a share has a standard error of 0.005."""
    random, x = np.random.default_rng(1), np.linspace(1990, 2020, 12)
    noise = random.normal(size=(13, 4000))
    fit = lw.fit(x, 2 * x[:, None] + noise[:12], basis=lw.Polynomial(2))
    for (lower, upper), truth in [
        (fit.interval(2025, level=0.9), 4050 + noise[12]),
        (fit.interval(2025, "confidence", 0.9), 4050),
        ([end[1] for end in fit.coef_interval(0.9)], 2),
    ]:
        assert ((lower < truth) & (truth < upper)).mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("kind", ["HC3", "Newey-West", "clustered"])
def test_other_errors_cover_where_plain_ones_do_not(kind):
    random, groups = np.random.default_rng(2), np.arange(1500) // 15
    x, noise = random.normal(size=1500), random.normal(size=(1500, 1000))
    if kind == "HC3":
        errors, noise = lw.HC3(), noise * x[:, None]
    else:
        errors = lw.NeweyWest(60) if kind == "Newey-West" else lw.Clustered(groups)
        x, noise = x[groups], noise + noise[groups][::-1]
    plain, other = (lw.fit(x, noise, errors=own).coef_interval() for own in (None, errors))
    assert (plain[0] * plain[1] < 0)[1].mean() < 0.8
    assert (other[0] * other[1] < 0)[1].mean() == pytest.approx(0.94, abs=0.035)


@pytest.mark.parametrize("errors", [lw.HC3(), lw.NeweyWest(25), lw.Clustered("g")], ids=str)
def test_errors_and_diagnostics_of_a_streamed_file(errors, streamed, tmp_path):
    data = FRAME.assign(a=FRAME.a.where(FRAME.index != 9), z=Y[::-1])
    data.to_csv(tmp_path / "data.csv", index=False)
    streamed()
    options = {"weights": "w", "missing": "drop", "errors": errors}
    fit, right = (lw.fit("cbind(y, z) ~ a + b", own, **options) for own in (tmp_path / "data.csv", data))
    assert_allclose(fit.cov, right.cov, rtol=1e-10)
    assert_allclose(right.stderr[:, 1], lw.fit("z ~ a + b", data, **options).stderr)
    found, rows = fit.diagnose(tmp_path / "data.csv"), right.diagnose(data)
    pd.testing.assert_frame_equal(found.to_frame(), rows.to_frame())
    assert_allclose(found.autocorrelation, rows.autocorrelation)
    assert np.isnan(rows.leverage).any(axis=1).nonzero()[0].tolist() == [9]


def test_intervals_under_dask():
    fit = lw.fit(da.from_array(X, (9, 3)), da.from_array(Y, 11), errors=lw.NeweyWest(4))
    assert_allclose(
        fit.interval(da.from_array(NEW, 2))[0].compute(), lw.fit(X, Y, errors=fit.errors).interval(NEW)[0]
    )


def test_equalities_and_redundant_terms_keep_their_intervals():
    tied = lw.fit(X, Y, constraint=lw.Equal({"x1": 1, "x2": -1}), errors=lw.HC3())
    right = lw.fit(X @ [[1, 0], [1, 0], [0, 1]], Y, errors=lw.HC3())
    assert_allclose(tied.interval(NEW), right.interval(NEW @ [[1, 0], [1, 0], [0, 1]]))
    with pytest.warns(lw.RankWarning):
        twice = lw.fit(X[:, [0, 0, 1]], Y)
    assert_allclose(twice.interval(NEW[:, [0, 0, 1]]), lw.fit(X[:, :2], Y).interval(NEW[:, :2]))
    with pytest.warns(lw.RankWarning):
        assert np.isinf(twice.interval(NEW)).all()
    both = lw.fit(X, np.c_[Y, 5 * Y], constraint=lw.Bounds(-99))
    assert_allclose(np.array(both.interval(NEW))[..., 1], lw.fit(X, 5 * Y).interval(NEW))


def test_a_robust_fit_has_a_band_for_its_curve():
    fit, A = lw.fit(X, Y, loss=lw.Huber()), sm.add_constant(NEW)
    reach = stats.t.isf(0.025, 56) * np.sqrt(((A @ fit.cov) * A).sum(axis=1))
    assert_allclose(fit.interval(NEW, "confidence")[1], fit.predict(NEW) + reach)


def test_f_test_agrees_with_statsmodels():
    statistic, p, extra = peer(W).compare_f_test(peer(W, X[:, :2]))
    small, large = (lw.fit(formula, FRAME, weights="w") for formula in ("y ~ b + a", "y ~ a + b + c"))
    assert lw.f_test(large, small) == (pytest.approx(statistic), pytest.approx(p), (extra, 56))


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("y ~ a", "y ~ spline(a, 3)", True),
        ("y ~ spline(a, 1)", "y ~ spline(a, 3)", True),
        ("y ~ I(a + b) - 1", "y ~ a*b + C(g)", True),
        ("y ~ g", "y ~ C(g)", True),
        ("y ~ 1", "y ~ log(w)", True),
        ("y ~ spline(a, 1)", "y ~ spline(a, 4)", False),
        ("y ~ c", "y ~ a + b", False),
        ("y ~ log(w)", "y ~ w + a + I(2*a)", False),
        ("y ~ a", "y ~ w + a + I(2*a)", True),
        ("y ~ log(w)", "y ~ poly(w, 2) + a + b", False),
    ],
)
def test_f_test_knows_what_is_nested(small, large, nested):
    fits = lw.fit(small, FRAME), lw.fit(large, FRAME)
    if nested:
        assert lw.f_test(*fits).df == (fits[1].rank - fits[0].rank, fits[1].residual_df)
    else:
        with pytest.raises(lw.InputError, match="special case"):
            lw.f_test(*fits)


@pytest.mark.parametrize("weights", [None, W], ids=["unweighted", "weighted"])
def test_diagnostics_agree_with_statsmodels(weights, any_size):
    fit, right = lw.fit(X, Y, weights=weights), peer(weights)
    found, influence = fit.diagnose(X, Y, weights=weights), right.get_influence()
    assert_allclose([found.fitted, found.residuals], [fit.predict(X), Y - fit.predict(X)])
    assert_allclose(found.studentised, influence.resid_studentized_external)
    assert_allclose(
        [found.leverage, found.cooks_distance], [influence.hat_matrix_diag, influence.cooks_distance[0]]
    )
    assert_allclose(found.durbin_watson, sm.stats.durbin_watson(right.resid))
    assert f"row {found.cooks_distance.argmax()} " in str(found).split("\n")[1]
    assert ["larger in some rows" in note for note in found.notes] == [True]  # Y's noise grows with a.


def test_leverages_under_a_penalty_sum_to_its_degrees_of_freedom():
    fit = lw.fit(YEAR, TIME, basis=lw.Spline(9), penalty=lw.Smooth(1e-5))
    assert_allclose(fit.diagnose(YEAR, TIME).leverage.sum(), fit.effective_df)


def test_notes_name_autocorrelation_and_rows_that_stand_alone():
    x = np.arange(200.0)
    assert "autocorrelated" in lw.fit(x, np.sin(x / 9)).diagnose(x, np.sin(x / 9)).notes[0]
    noise = np.random.default_rng(3).normal(size=(200, 500))
    assert len(lw.fit(x, noise[:, 0]).diagnose(x, noise[:, 0]).notes) == 0
    data = {"x": [1, 2, 3, 4, 5, 6], "d": [0, 0, 0, 0, 0, 1], "y": [1, 3, 2, 5, 4, 12]}
    found = lw.fit("y ~ .", data).diagnose(data)
    assert (found.notes[0], np.isnan(found.studentised).tolist()) == (
        "Some coefficient rests on row 5 alone, so nothing checks it.",
        [False] * 5 + [True],
    )
    with pytest.raises(lw.InputError, match="HC3 is undefined, since row 5"):
        lw.fit("y ~ .", data, errors=lw.HC3())


def test_weekly_co2_is_autocorrelated(shared):
    data = pd.read_csv(shared / "real" / "co2_weekly.csv", parse_dates=["date"], date_format="%Y%m%d")
    fit = lw.fit("co2 ~ poly(date, 2) + fourier(date, 2, 365.25)", data, missing="drop")
    assert "intervals allow for that" in fit.diagnose(data).notes[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": lw.SGD()}, {"loss": lw.Huber()}, {"basis": lw.Functions(lambda x: x[:, 0] ** 2)}],
    ids=" ".join,
)
def test_ranges_are_those_of_the_rows_used(options, any_size):
    y, w = np.where(X[:, 0].argmax() == np.arange(60), np.nan, Y), np.arange(60) != X[:, 1].argmin()
    used = X[np.isfinite(y) & w]
    ranges = lw.fit(X, y, weights=w, missing="drop", **options).ranges
    assert ranges == {f"x{k + 1}": (used[:, k].min(), used[:, k].max()) for k in range(3)}


def test_an_accumulator_and_a_winner_have_the_same_statistics():
    sums, right = lw.Accumulator(), lw.fit(X, Y, weights=W)
    for some in np.split(np.arange(60), 4):
        sums.add(X[some], Y[some], W[some])
    for fit in (sums.fit(), lw.select(X, Y, weights=W, penalty=[None], cv=5).best):
        assert (fit.ranges, fit.aic) == (right.ranges, pytest.approx(right.aic, rel=1e-13))
        assert_allclose(fit.interval(NEW, weights=2), right.interval(NEW, weights=2), rtol=1e-12)


def test_degenerate_cases_report_no_rounding_as_a_finding():
    assert np.isnan(lw.fit("y ~ C(g)", FRAME, errors=lw.Clustered("g")).stderr).all()
    assert lw.fit(X, 0.3 * X[:, 0], sigma=1).diagnose(X, 0.3 * X[:, 0], sigma=1).notes == []
    both = lw.fit(X, np.c_[Y, Y], penalty=lw.Ridge([0, 99]))
    assert_allclose(both.diagnose(X, np.c_[Y, Y]).leverage.sum(axis=0), both.effective_df)
    rows = lw.fit(X, Y, loss=lw.Quantile(0.9)).diagnose(X, Y)
    assert_allclose(rows.autocorrelation, sm.tsa.acf(rows.residuals)[1])


def test_a_row_of_a_frame_and_a_dropped_cluster():
    data = FRAME.assign(g=FRAME.g.where(FRAME.index > 0))
    fit = lw.fit("y ~ a", data, weights="w", errors=lw.Clustered("g"), missing="drop")
    assert_array_equal(fit.interval(data.iloc[3]), fit.interval(data[3:4]))
    assert np.isnan(fit.diagnose(data).leverage).sum() == 1


FIT = lw.fit(X, Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.interval(NEW, level=95), "between 0 and 1"),
        (lambda: FIT.interval(NEW, "mean"), "kind must be"),
        (lambda: FIT.interval(NEW, weights=2), "had no weights"),
        (lambda: lw.fit(X, Y, weights=W).interval(NEW, sigma=2), "had no sigma"),
        (lambda: lw.f_test(FIT, lw.fit(X[:, 0], 2 * Y, intercept=False)), "differ in their targets"),
        (lambda: lw.f_test(*(lw.fit(own, 0.3 * X[:, 0]) for own in (X, X[:, 0]))), "only rounding"),
        (lambda: lw.fit("y ~ a + b", FRAME).invert(9, given={"b": []}), "one value given"),
        (lambda: lw.fit(X, Y, sigma=1).interval(NEW, sigma=-1), "must be positive"),
        (lambda: lw.fit(X, Y, penalty=lw.Ridge(1)).coef_interval(), "biases"),
        (lambda: lw.fit(X, Y, solver=lw.SGD()).coef_interval(), "SGD"),
        (lambda: lw.fit(X, Y, loss=lw.Huber()).interval(NEW), "outliers"),
        (lambda: lw.fit([1, 2], [3, 7]).interval(3), "no scatter"),
        (lambda: lw.fit(X, Y, errors="hc3"), "errors must be HC3"),
        (lambda: lw.fit(X, Y, errors=lw.HC3(), loss=lw.Huber()), "plain least squares"),
        (lambda: lw.fit(X, Y, errors=lw.HC3(), constraint=lw.Bounds(1)), "biases"),
        (lambda: lw.fit(X, Y, errors=lw.NeweyWest(60)), "more rows than lags"),
        (lambda: lw.fit(X, Y, errors=lw.Clustered([1] * 60)), "two groups"),
        (lambda: FIT.diagnose(X[1:], Y[1:]), "not the 60 rows"),
        (lambda: FIT.diagnose(X, Y + 1), "not the 60 rows"),
        (lambda: lw.fit(X, Y, weights=W).diagnose(X, Y), "needs the same weights"),
        (lambda: lw.f_test(FIT, lw.fit(X[1:, 0], Y[1:])), "59 and 60 rows"),
        (lambda: lw.f_test(FIT, lw.fit(X[:, 0], 2 * Y)), "differ in their targets"),
        (lambda: lw.f_test(FIT, FIT), "special case"),
    ],
)
def test_what_is_undefined_is_refused(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()


@pytest.mark.parametrize("role", ["weights", "sigma"])
def test_weights_computed_from_a_column_are_not_that_column(role):
    data = pd.DataFrame(lw.olympics())
    computed = (data.year - 1800) ** -2.0
    with pytest.raises(lw.InputError, match="noise of these rows is unknown"):
        lw.fit("time ~ year", data, **{role: computed}).interval(data)


@pytest.mark.parametrize(
    ("noise", "shuffled", "unequal"),
    [
        (np.ones_like, False, False),
        (lambda x: 0.1 + x, True, True),
        (lambda x: 0.1 + (abs(x - 0.5) < 0.2), False, True),
    ],
)
def test_a_note_on_unequal_noise(noise, shuffled, unequal, monkeypatch):
    monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 70)
    random = np.random.default_rng(0)
    x = random.random(400) if shuffled else np.linspace(0, 1, 400)
    y = 1e9 + 9 * x + noise(x) * random.normal(size=400)
    assert any("larger in some rows" in note for note in lw.fit(x, y).diagnose(x, y).notes) == unequal
    assert not lw.fit(x, y, sigma=noise(x)).diagnose(x, y, sigma=noise(x)).notes


def test_a_note_on_an_outlier_that_has_little_pull():
    x, y = np.arange(200.0), np.random.default_rng(0).normal(size=200)
    y[100] = 30
    assert [note.split(" (")[0] for note in lw.fit(x, y).diagnose(x, y).notes] == [
        "There is an outlier in row 100"
    ]
