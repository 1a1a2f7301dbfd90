"""Counts are repeated rows, in every call."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.sklearn import LeastSquares

_RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": _RANDOM.uniform(1, 3, 40), "g": list("abcd") * 10, "n": _RANDOM.integers(0, 6, 40)}
)
TABLE = TABLE.assign(y=TABLE.x**2 + _RANDOM.standard_t(3, 40), w=_RANDOM.uniform(1, 9, 40))
TABLE = TABLE.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(40), "D"))
TABLE = TABLE.assign(
    slow=np.sin(np.arange(40) / 4) + _RANDOM.normal(size=40) / 9, y=TABLE.y.mask(TABLE.index == 3)
)
RAW = TABLE.loc[TABLE.index.repeat(TABLE.n)].reset_index(drop=True)
NUMBERS = [
    "coef",
    "stderr",
    "p_values",
    "residual_sd",
    "residual_df",
    "r_squared",
    "train_loss",
    "aic",
    "bic",
    "chi_squared",
    "scale",
]
NUMBERS += ["rows", "rows_dropped", "effective_df"]
CHOICES = [
    {},
    {"weights": "w"},
    {"sigma": "0.1 * x"},
    {"errors": lw.HC3()},
    {"errors": lw.HC3(), "weights": "w"},
    {"errors": lw.Clustered("g")},
    {"errors": lw.NeweyWest(2)},
    {"loss": lw.Huber()},
    {"loss": lw.Huber(), "weights": "w"},
    {"loss": lw.Bisquare()},
    {"loss": lw.Quantile(0.3)},
    {"penalty": lw.Ridge(0.1, standardize=True)},
    {"solver": lw.SGD()},
]


def both(call, formula, data=TABLE, **options):
    return call(formula, data, counts="n", missing="drop", **options), call(
        formula, RAW, missing="drop", **options
    )


def assert_same(ours, right, names):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(right, name), rtol=1e-6, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("options", CHOICES, ids=str)
def test_a_fit_is_that_of_the_repeated_rows(options, source):
    assert_same(*both(lw.fit, "y ~ poly(x, 2)", source(TABLE), **options), NUMBERS)


def test_serial_errors_and_intervals():
    fit, right = both(lw.fit, "slow ~ day")
    assert fit.errors == right.errors == lw.Autoregressive(fit.errors.order)
    assert_same(fit, right, NUMBERS)
    assert_allclose(fit.interval(TABLE), right.interval(TABLE))


@pytest.mark.parametrize(
    "cv", [None, 4, lw.GroupFold("g", 2), lw.Forward(3), lw.HoldOut(fraction=0.3)], ids=str
)
def test_validation(cv, source):
    found = both(lw.select, "y ~ poly(x, 1..3)", source(TABLE), cv=cv, weights="w")
    assert_same(*found, ["loss", "loss_se", "best_index", "rows"])
    assert_same(*(choice.best for choice in found), NUMBERS)


def test_held_out_residuals_have_a_row_for_each_copy():
    found, right = both(lw.cross_validate, "y ~ x")
    assert_allclose(found.residuals, right.residuals)
    assert_array_equal(TABLE.x[found.held_out], RAW.x[right.held_out])


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"loss": lw.Huber()}], ids=str)
def test_groups(options, source):
    found = both(lw.fit_groups, "y ~ x", source(TABLE), groups="g", **options)
    assert_same(*found, ["coef", "stderr", "rows", "rows_dropped", "residual_sd"])


def test_windows_end_at_the_last_copy():
    found, right = both(lw.fit_rolling, "y ~ x", window=20)
    used = TABLE.n > 0
    assert_allclose(found.coef[used], right.coef[TABLE.n.cumsum()[used] - 1])


def test_an_accumulator():
    sums = lw.Accumulator(missing="drop")
    for rows in (TABLE[:9], TABLE[9:]):
        sums.add(rows.x, rows.y, rows.w, counts=rows.n)
    assert_same(sums.fit(), both(lw.fit, "y ~ x", weights="w")[1], NUMBERS)


def test_diagnostics_are_those_of_one_copy_also_after_saving(tmp_path):
    fit, right = both(lw.fit, "y ~ x")
    fit.save(tmp_path / "model.json")
    found = lw.load(tmp_path / "model.json").diagnose(TABLE).to_frame()
    assert_allclose(found.loc[found.index.repeat(TABLE.n)], right.diagnose(RAW).to_frame())
    unnamed = lw.fit(TABLE.x, TABLE.slow, counts=TABLE.n)
    with pytest.raises(lw.InputError, match="same counts="):
        unnamed.diagnose(TABLE.x, TABLE.slow)
    unnamed.report(TABLE.x, TABLE.slow, counts=TABLE.n, path=tmp_path / "report.html")
    assert f"{TABLE.n.sum()} rows by their counts" in (tmp_path / "report.html").read_text()


def test_huge_counts_cost_nothing_unless_copies_must_be_told_apart():
    counts = np.full(40, 10**12)
    fit, once = lw.fit(TABLE.x, TABLE.slow, counts=counts), lw.fit(TABLE.x, TABLE.slow)
    assert fit.rows == counts.sum()
    assert_allclose(fit.stderr, once.stderr * (38 / fit.residual_df) ** 0.5)
    with pytest.raises(lw.InputError, match="counts add up to 40,000,000,000,000"):
        lw.cross_validate(TABLE.x, TABLE.slow, counts=counts)


@pytest.mark.parametrize(("count", "message"), [(0.5, "whole number"), (-1, "negative"), (np.nan, "missing")])
def test_a_bad_count_is_named(count, message):
    with pytest.raises(lw.InputError, match=f"{message}.* row 2"):
        lw.fit([1, 2, 3, 4], [1, 3, 2, 5], counts=[1, 2, count, 1])


def test_the_flag_and_the_estimator(run):
    TABLE[["x", "n", "y"]].to_csv("table.csv", index=False)
    assert_allclose(
        json.loads(run("fit", "table.csv", "--counts", "n", "--json")[1])["stderr"],
        both(lw.fit, "y ~ x")[1].stderr,
    )
    robust = LeastSquares(loss=lw.Huber()).fit(TABLE[["x"]], TABLE.slow, TABLE.n)
    assert_same(robust.fit_, both(lw.fit, "slow ~ x", loss=lw.Huber())[1], NUMBERS[:4])
