"""One pass in any chunks, beside fitting all the rows at once."""

import json
import pickle
from functools import reduce
from pathlib import Path

import exact
import numpy as np
import pandas as pd
import pytest
from exact import digits
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise._output.saving import VERSION

YEAR, TIME = lw.olympics().values()
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(40, 3)), RANDOM.normal(size=40)
FRAME = pd.DataFrame({"x": np.arange(40.0), "g": list("ccccdd" * 5 + "abcdabcdab"), "h": list("uuuv" * 10)})

CASES = {
    "plain": (X, X @ [1, 2, 3] + NOISE, {}),
    "no intercept": (X + 5, NOISE, {"intercept": False}),
    "two targets": (X, np.c_[NOISE, 1e-9 * NOISE[::-1] + 1], {}),
    "timestamps": (1_750_000_000 + np.arange(40), NOISE, {"basis": lw.Polynomial(4)}),
    "nanoseconds": (np.datetime64("2025-01-01", "ns") + 1000 * np.arange(40), NOISE, {}),
    "years": (YEAR, TIME, {"basis": lw.Polynomial(10)}),
    "years, no intercept": (YEAR, TIME, {"basis": lw.Polynomial(5), "intercept": False}),
    "from zero": (1e-9 * np.arange(40), NOISE, {"basis": lw.Polynomial(5)}),
    "products": (X[:, :2] + 100, NOISE, {"basis": lw.Polynomial(3)}),
    "products, no intercept": (X + 1, NOISE, {"basis": lw.Polynomial(3), "intercept": False}),
    "spline": (YEAR - 1896, TIME, {"basis": lw.Spline([30, 55, 90])}),
    "sum": (
        YEAR,
        TIME,
        {"basis": lw.Polynomial(1) + lw.Fourier(2, 50) + lw.Gaussian([1950], 9) + lw.Functions(np.log)},
    ),
    "late levels": (FRAME, NOISE, {"basis": lw.Polynomial(2)}),
    "late levels, no intercept": (FRAME, NOISE, {"intercept": False}),
    "extreme units": (X * [1e-150, 1, 1e150], NOISE * 1e100, {}),
}


def accumulated(x, y, size, weights=None, **options):
    sums = lw.Accumulator(**options)
    for start in range(0, len(y), size):
        own = slice(start, start + size)
        sums.add(x[own], y[own], None if weights is None else weights[own])
    return sums


def assert_same(fit, right, least=12):
    assert (fit.names, fit.rows, fit.rank) == (right.names, right.rows, right.rank)
    assert digits(fit.coef.ravel(), right.coef.ravel()) >= max(least, min(fit.digits, right.digits) - 0.4)
    for name in ("stderr", "r_squared", "residual_sd", "train_loss", "effective_df"):
        assert_allclose(getattr(fit, name), getattr(right, name), rtol=1e-9)


@pytest.mark.parametrize("size", [1, 7, 99])
@pytest.mark.parametrize("case", CASES)
def test_any_chunks_give_the_fit_of_all_the_rows(case, size):
    x, y, options = CASES[case]
    weights = (np.arange(len(y)) + 1) % 5 * 1e100 if size == 7 else None
    fit, right = accumulated(x, y, size, weights, **options).fit(), lw.fit(x, y, weights=weights, **options)
    assert_same(fit, right)
    assert_allclose(fit.predict(x), right.predict(x), rtol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_accumulators_of_different_ranges_merge(case):
    x, y, options = CASES[case]
    parts = [
        accumulated(x[own], y[own], 99, **options)
        for own in (slice(20, None), slice(0), slice(1), slice(1, 20))
    ]
    assert_same(reduce(lw.Accumulator.merge, parts).fit(), lw.fit(x, y, **options))
    assert [part.rows for part in parts] == [len(y) - 20, 0, 1, 19]


@pytest.mark.parametrize(("condition", "least"), [(1e4, 14.5), (1e8, 13), (1e12, 5)])
def test_ill_conditioned_rows_and_honest_digits(condition, least):
    x = exact.conditioned(np.random.default_rng(1), 300, 5, condition)
    y = x.sum(axis=1) + 1e-6 * np.cos(np.arange(300))
    fit = accumulated(x, y, 11).fit()
    found = digits(fit.coef, exact.least_squares(exact.with_ones(x), y).coef)
    assert found >= max(least, fit.digits)
    assert fit.digits > least - 2


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("plain", {"penalty": lw.Ridge(0.1, standardize=True), "constraint": lw.Bounds(1.5)}),
        ("plain", {"constraint": lw.Principal(2)}),
        ("spline", {"penalty": lw.Smooth(1e-4)}),
        ("years", {"penalty": lw.Smooth(1e-4)}),
    ],
)
def test_penalties_and_constraints(case, options):
    x, y, model = CASES[case]
    assert_same(accumulated(x, y, 5, **model).fit(**options), lw.fit(x, y, **model, **options))


def test_it_can_be_fitted_at_any_time():
    sums = lw.Accumulator(basis=lw.Polynomial(2))
    with pytest.raises(lw.InputError, match="no rows"):
        sums.fit()
    for count, (x, y) in enumerate([(1, 2), (2, 5)], start=1):
        sums.add(x, y)
        with pytest.warns(lw.RankWarning):
            assert (sums.fit().rank, sums.fit().predict(x)) == (count, pytest.approx(y))
    sums.add(3, 10)
    assert sums.fit().coef.tolist() == [1, 0, 1]


def test_redundant_and_constant_columns():
    x = np.c_[X[:, 0], 0.1 * X[:, 0], [0.1] * 40]
    with pytest.warns(lw.RankWarning):
        fit, right = accumulated(x, NOISE, 3).fit(), lw.fit(x, NOISE)
    assert (fit.redundant, fit.rank) == (right.redundant, 2)
    assert_allclose(fit.coef, right.coef, rtol=1e-12)


def test_single_rows_and_columns_by_name():
    sums, frame = lw.Accumulator(), pd.DataFrame(X, columns=list("abc"))
    sums.add(frame.iloc[0], NOISE[0])
    sums.add(X[1], NOISE[1], weights=1)
    sums.add(frame[2:][["c", "a", "b"]], NOISE[2:])
    assert_same(sums.fit(), lw.fit(frame, NOISE))


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (([[1, 2, 3], [9, np.nan, 9]], [1, 2]), "'x2' has a missing value"),
        (([[1, 2, 99]], [np.inf]), "infinite"),
        (([[1, 2]], [1]), "takes 3 columns"),
        (([[1, 2, "a"]], [1]), "fitted with numbers"),
        (([[1, 2, 3]], [1], [-1]), "cannot be negative"),
        (([[1, 2, 3]], [1, 2]), "1 row but y has 2"),
    ],
)
@pytest.mark.parametrize("basis", [None, lw.Polynomial(2)], ids=str)
def test_a_rejected_chunk_changes_nothing(chunk, message, basis):
    sums = accumulated(X, NOISE, 99, basis=basis)
    before = pickle.dumps(sums.fit().coef)
    with pytest.raises(lw.InputError, match=message):
        sums.add(*chunk)
    assert (sums.rows, pickle.dumps(sums.fit().coef)) == (40, before)


def test_missing_rows_can_be_dropped():
    y = np.where(np.arange(40) % 9, NOISE, np.nan)
    fit = accumulated(X, y, 1, missing="drop").fit()
    assert_same(fit, lw.fit(X, y, missing="drop"))
    assert fit.rows_dropped == 5


def test_unlike_accumulators_do_not_merge():
    sums = accumulated(X, NOISE, 99)
    others = {
        "same model": lw.Accumulator(lw.Polynomial(1)),
        "intercept=False": lw.Accumulator(intercept=False),
        "inputs differ": accumulated(X[:, :2], NOISE, 99),
        "targets differ": accumulated(X, X, 99),
        "another Accumulator": sums.fit(),
    }
    for message, other in others.items():
        with pytest.raises(lw.InputError, match=message):
            sums.merge(other)
    with pytest.raises(lw.InputError, match="List the positions"):
        lw.Accumulator(lw.Spline(5))


@pytest.mark.parametrize("case", [case for case in CASES if case != "sum"])
def test_saving_and_resuming_loses_nothing(case, tmp_path):
    x, y, options = CASES[case]
    sums = accumulated(x[:15], y[:15], 4, **options)
    sums.save(tmp_path / "sums.json")
    copies = [lw.load(tmp_path / "sums.json"), pickle.loads(pickle.dumps(sums))]
    for one in (sums, *copies):
        one.add(x[15:], y[15:])
    for copy in copies:
        assert_array_equal(copy.fit().coef, sums.fit().coef)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_format_resumes(version):
    sums = lw.load(Path(__file__).parents[1] / "saved" / f"accumulator-{version}.json")
    sums.add(FRAME[20:], NOISE[20:])
    assert_same(sums.fit(), lw.fit(FRAME, NOISE, basis=lw.Spline([9]) + lw.Fourier(1, 7)))


def test_a_category_of_one_level_is_summed_and_not_fitted():
    sums = lw.load(Path(__file__).parents[1] / "saved" / "accumulator-5-one-level.json")
    x, y = (
        pd.DataFrame({"x": [1.0, 2, 3, 5, 6, 8], "g": "u", "h": list("pqpqpq"), "k": "z"}),
        [1, 3, 2, 5, 4, 9],
    )
    assert_same(sums.fit(), lw.fit(x, y, basis=lw.Polynomial(2)))
    sums.add(x.assign(g="a"), y[::-1])
    assert_same(
        sums.fit(),
        lw.fit(pd.concat([x, x.assign(g="a")], ignore_index=True), y + y[::-1], basis=lw.Polynomial(2)),
    )


def test_what_cannot_be_saved_or_loaded(tmp_path):
    path = tmp_path / "sums.json"
    accumulated(FRAME, NOISE, 99, basis=lw.Polynomial(2)).save(path)
    text = path.read_text()
    with pytest.raises(lw.InputError, match="Python function"):
        lw.Accumulator(lw.Functions(np.sin)).save(path)
    assert path.read_text() == text
    content = json.loads(text)
    damaged = [
        content | {"state": content["state"] | {"parts": [content["state"]["parts"][0] | {key: value}]}}
        for key in content["state"]["parts"][0]
        for value in (None, [])
    ]
    for other in [
        text[:-9],
        "[]",
        *map(json.dumps, [content | {"version": 99}, content | {"basis": []}, *damaged]),
    ]:
        path.write_text(other)
        with pytest.raises(lw.InputError, match=r"damaged|no file that leastwise saved|Upgrade"):
            lw.load(path)


@pytest.mark.parametrize(
    ("x", "offset", "options"),
    [
        (17 * 10**17 + 501 * np.arange(40), 0, {"basis": lw.Spline([17e17 + 10240])}),
        (1.7e9 + np.arange(40), 1e12, {"basis": lw.Polynomial(3), "intercept": False}),
    ],
)
def test_digits_allow_for_rewriting_the_sums(x, offset, options):
    y, sums = offset + np.sin(np.arange(40)), lw.Accumulator(**options)
    for row in zip(x, y, strict=True):
        sums.add(*row)
    assert_allclose(sums.fit().coef, lw.fit(x, y, **options).coef, rtol=10 ** -sums.fit().digits)


def test_single_rows_of_text_and_of_none():
    sums = lw.Accumulator(missing="drop")
    for x, y in [("a", 1), ("b", 3), (None, 9), ("b", None), ({"x": None}, 2)]:
        sums.add(x, y)
    assert (sums.fit().coef.tolist(), sums.fit().rows_dropped) == ([1, 2], 3)


@pytest.mark.parametrize("weighted", [False, True])
def test_single_rows_that_are_put_by_count_everywhere(weighted, tmp_path):
    random = np.random.default_rng(0)
    X, y, w = random.normal(2000, size=(600, 2)), random.normal(size=600), np.ones(600)
    w[::7] = 3 if weighted else 1
    sums, row = lw.Accumulator(), np.empty(2)
    for k in range(600):
        row[:] = X[k]  # The caller may use one array for every row.
        sums.add(row if k % 2 else row.tolist(), y[k], None if w[k] == 1 else w[k])
        if k == 300:
            with pytest.raises(lw.InputError, match="infinite"):
                sums.add([1.0, np.inf], 1.0)
            sums.add([1.0, 2.0], 1.0, 0.0) if weighted else None
            sums.save(tmp_path / "sums.json")
        if k == 320:
            assert lw.Accumulator().merge(sums).fit().rows == 321
    fit, twin = sums.fit(), lw.fit(X, y, weights=w if weighted else None)
    assert (sums.rows, lw.load(tmp_path / "sums.json").rows, fit.weighting) == (600, 301, twin.weighting)
    assert exact.digits(fit.coef, twin.coef) > 15
    assert (fit.ranges, fit.aic) == (twin.ranges, pytest.approx(twin.aic))


def test_digits_fall_where_one_huge_row_hides_the_others():
    random = np.random.default_rng(0)
    X = random.normal(1000, 1, (30, 2))
    X[7] *= 1e12
    y, sums = X @ [1.0, 2] + random.normal(size=30), lw.Accumulator(intercept=False)
    sums.add(X, y)
    fit = sums.fit()
    assert fit.digits <= max(exact.digits(fit.coef, exact.least_squares(X, y).coef), 0)


def test_a_chunk_of_subnormal_values():
    sums = lw.Accumulator()
    sums.add([1.0, 2, 3], [2.0, 4, 7])
    sums.add([1e-310, 2e-310], [1.0, 1])
    assert exact.digits(sums.fit().coef, np.array([12, 32.5]) / 17) > 15
