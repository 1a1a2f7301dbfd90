"""Every kind of input gives the same fit, and bad input gets a clear error."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds

pytestmark = pytest.mark.usefixtures("any_size")

A, B = [1.0, 2, 3, 4, 5, 6, 7], [2.0, 1, 4, 3, 7, 2, 9]
X = np.array([A, B]).T
Y = 1 + 2 * X[:, 0] + 10 * X[:, 1]


def chunked_polars(columns):
    frame = pl.DataFrame(columns)
    return pl.concat([frame[:2], frame[2:]], rechunk=False)


def chunked_arrow(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:2], table[2:]])


FRAMES = [dict, pd.DataFrame, pl.DataFrame, pa.table, chunked_polars, chunked_arrow]


def refused(match, *arguments, **options):
    with pytest.raises(lw.InputError, match=match):
        lw.fit(*arguments, **options)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, dtype=np.uint8)[1:].view(np.float64).reshape(array.shape)
    memory[:] = array
    return memory


LAYOUTS = {
    "list": lambda a: a.tolist(),
    "column-major": np.asfortranarray,
    "strided": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda a: a.astype(">f8"),
    "int32": lambda a: a.astype(np.int32),
    "float32": lambda a: a.astype(np.float32),
    "object": lambda a: a.astype(object),
    "decimal": np.vectorize(Decimal),
    "nothing masked": np.ma.array,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("basis", [None, lw.Polynomial(1)])
def test_any_layout(layout, basis):
    x, y, weights = layout(X), layout(Y), layout(X[:, 0])
    fit = lw.fit(x, y, weights=weights, basis=basis)
    assert_allclose(fit.coef, [1, 2, 10], rtol=1e-12)
    assert_allclose(fit.predict(x), Y, rtol=1e-13)
    assert np.array_equal(np.array(x, dtype=float), X)
    assert np.array_equal(np.array(y, dtype=float), Y)


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert_allclose(lw.fit(np.load(tmp_path / "x.npy", mmap_mode="r"), Y).coef, [1, 2, 10], rtol=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
def test_frames_are_matched_by_name(frame):
    for fit in (lw.fit(frame({"a": A, "b": B}), Y), lw.fit("y ~ a + b", frame({"y": Y, "b": B, "a": A}))):
        assert fit.names == ["intercept", "a", "b"]
        assert_allclose(fit.predict(frame({"extra": ["x"] * 3, "b": [1] * 3, "a": [6] * 3})), 23, rtol=1e-13)
        with pytest.raises(lw.InputError, match="no column 'b'"):
            fit.predict(frame({"a": [6] * 3, "c": [1] * 3}))


@pytest.mark.parametrize(
    "series", [pd.Series, pl.Series, pa.array, lambda values: pa.chunked_array([values]), tuple]
)
def test_series(series):
    assert_allclose(
        lw.fit(series(A), series([2 * a + 1 for a in A]), weights=series(B)).coef, [1, 2], rtol=1e-12
    )


def test_the_shapes_that_predict_takes():
    line, plane = lw.fit(A, Y), lw.fit(pd.DataFrame({"a": A, "b": B}), Y)
    assert isinstance(line.predict(2), float)
    assert line.predict([2]).shape == line.predict([[2]]).shape == (1,)
    assert line.predict([]).shape == (0,)
    for row in ([6, 1], [[6, 1]], {"b": 1, "a": 6}, pd.Series({"b": 1, "a": 6})):
        assert_allclose(plane.predict(row), [23], rtol=1e-13)
    with pytest.raises(lw.InputError, match=r"takes 2 columns \('a', 'b'\), but x has 3"):
        plane.predict([[1, 2, 3]])


def test_pandas_rows_in_another_order_are_refused():
    frame = pd.DataFrame({"a": A, "b": B, "y": Y})
    refused("x and y have different row labels", frame[["a", "b"]], frame.y[::-1])
    refused("weights have different row labels", "y ~ a", frame, weights=frame.b[::-1])
    refused("different row labels", "y ~ a", {"a": frame.a, "y": frame.y[::-1]})


def test_several_targets():
    targets = np.random.default_rng(0).normal(size=(7, 11))
    fit, apart = lw.fit(X, targets, weights=A), [lw.fit(X, y, weights=A) for y in targets.T]
    for name in ("coef", "stderr", "cov", "p_values", "residual_sd", "r_squared", "train_loss"):
        assert_allclose(
            getattr(fit, name), np.stack([getattr(one, name) for one in apart], axis=-1), rtol=1e-11
        )
    assert fit.predict(X).shape == (7, 11)
    assert lw.fit(X, Y[:, None]).coef.shape == (3, 1)


def test_a_fit_is_a_frozen_value_that_can_go_to_another_process():
    fit = lw.fit({"a": A, "g": list("pqpqpqq")}, Y, basis=lw.Polynomial(2) + lw.Fourier(1, 5))
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 1
    with pytest.raises(AttributeError):
        fit.rank = 1
    assert pickle.loads(pickle.dumps(fit)).predict([3, "q"]) == fit.predict({"a": 3, "g": "q"})


@pytest.mark.parametrize("frame", FRAMES)
def test_text_columns_are_categories(frame):
    fit = lw.fit(frame({"x": A, "g": list("cabcabc")}), np.add(A, [7, 0, 5, 7, 0, 5, 7]))
    assert fit.names == ["intercept", "x", "g[b]", "g[c]"]
    assert_allclose(fit.coef, [0, 1, 5, 7], atol=1e-12)
    assert_allclose(fit.predict(frame({"g": ["c"] * 3, "x": [1] * 3})), 8)
    with pytest.raises(lw.InputError, match=r"'g' is 'z' in row 1, a category that the fit never saw"):
        fit.predict(frame({"g": ["c", "z", "a"], "x": [1] * 3}))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([10, 9, 10, 9, None], categories=[8, 9, 10]),
        pl.Series(["9b", "9a", "9b", "9a", None], dtype=pl.Categorical),
    ],
)
def test_categorical_types_use_the_levels_that_occur(column):
    frame = pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    fit = lw.fit(frame({"g": column}), [5, 1, 5, 1, 0], missing="drop")
    assert_allclose(fit.coef, [1, 4])
    assert_allclose(fit.predict({"g": [column[0]]}), 5)


MOMENTS = [datetime.datetime(2024, 3, 1) + datetime.timedelta(hours=6 * k) for k in range(7)]


@pytest.mark.parametrize(
    "dates",
    [
        list,
        pd.Series,
        pd.DatetimeIndex,
        pl.Series,
        pa.array,
        lambda moments: np.array(moments, dtype="datetime64[ns]"),
    ],
)
@pytest.mark.parametrize("basis", [None, lw.Polynomial(1)])
def test_datetimes_count_days(dates, basis):
    fit = lw.fit(dates(MOMENTS), A, basis=basis)
    assert_allclose(fit.coef, [1 - 4 * 19783, 4], rtol=1e-12)
    assert "days since 1970-01-01" in str(fit)
    for later in (
        dates([datetime.datetime(2024, 3, 4)]),
        ["2024-03-04"],
        [datetime.date(2024, 3, 4)],
        np.datetime64("2024-03-04"),
    ):
        assert_allclose(fit.predict(later), 13, rtol=1e-12)
    with pytest.raises(lw.InputError, match="fitted with dates in 'x', but is given numbers"):
        fit.predict([2024])


def test_nanoseconds_survive():
    moments = np.datetime64("2025-06-01T00:00:00", "ns") + np.arange(7).astype("timedelta64[ns]")
    fit = lw.fit(moments, A)
    assert_allclose(fit.coef[1], 86_400e9, rtol=1e-12)
    assert_allclose(fit.predict(moments + np.timedelta64(10, "ns")), np.array(A) + 10, rtol=1e-12)


def test_time_zones_mean_instants():
    moments = pd.Series(MOMENTS).dt.tz_localize("UTC")
    fit = lw.fit(moments.dt.tz_convert("Asia/Tokyo"), A)
    assert_allclose(fit.predict(moments), A, rtol=1e-12)
    assert_allclose(fit.predict(["2024-03-01T09:00+09:00"]), 1, rtol=1e-12)
    with pytest.raises(lw.InputError, match="dates with a time zone"):
        fit.predict(MOMENTS)


def test_durations_and_months():
    assert_allclose(lw.fit(pd.to_timedelta(A, unit="h"), A).coef, [0, 24], atol=1e-12)
    months = np.arange("2024-01", "2024-08", dtype="datetime64[M]")
    assert_allclose(lw.fit(months, months.astype("datetime64[D]").astype(int)).coef, [0, 1], atol=1e-9)


GAPS = {
    "NaN": np.array([3, 5, np.nan, 9, 11]),
    "None": [3, 5, None, 9, 11],
    "masked": np.ma.masked_equal([3, 5, -999, 9, 11], -999),
    "pandas": pd.Series([3, 5, None, 9, 11], dtype="Int64"),
    "polars": pl.Series([3, 5, None, 9, 11]),
    "arrow": pa.chunked_array([[3.0, 5], [None, 9, 11]]),
}


@pytest.mark.parametrize("gappy", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize("basis", [None, lw.Polynomial(1)])
def test_missing_values_are_named_or_dropped(gappy, basis):
    whole = [1, 2, 3, 4, 5]
    refused("'y' has a missing value .* in row 2", whole, gappy, basis=basis)
    refused("'x' has a missing value .* in row 2", gappy, whole, basis=basis)
    refused("'weights' has a missing value .* in row 2", whole, whole, weights=gappy, basis=basis)
    fit = lw.fit(whole, gappy, missing="drop", basis=basis)
    assert_allclose(fit.coef, [1, 2], rtol=1e-12)
    assert (fit.rows, fit.rows_dropped) == (4, 1)
    assert "1 row dropped" in str(fit)
    with pytest.raises(lw.InputError, match=r"missing value .* in row 2"):
        fit.predict(gappy)


def test_missing_text_and_dates():
    refused("'x' has a missing value .* in row 1", ["a", None, "b", "a"], [1, 2, 3, 4])
    refused(
        "'x' has a missing value .* in row 1", np.array(["2020", "NaT", "2022"], dtype="M8[D]"), [1, 2, 3]
    )
    refused("'x2' has a missing value .* in row 4", np.ma.masked_equal(np.c_[A, [1, 2, 4, 3, 9, 1, 1]], 9), Y)


def test_rows_keep_their_numbers_after_others_are_dropped():
    refused("'x' is infinite in row 3", [1, np.nan, 3, np.inf, 5], [1, 2, 3, 4, 5], missing="drop")


@pytest.mark.parametrize("basis", [None, lw.Polynomial(2), lw.Gaussian([1, 2], 1), lw.Functions(np.arctan)])
def test_infinity_is_never_a_value(basis):
    refused("'x' is infinite in row 4", [1, 2, 3, 4, -np.inf, 6, 7], Y, basis=basis)
    refused("'y' is infinite in row 0", A, [np.inf, *A[1:]], basis=basis)
    with pytest.raises(lw.InputError, match="'x' is infinite in row 1"):
        lw.fit(A, Y, basis=basis).predict([1, np.inf])


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (A, Y[:5], {}, "x has 7 rows but y has 5"),
        (A, Y, {"weights": [1, 2]}, "x has 7 rows but weights has 2"),
        ({"a": A, "b": B[:3]}, Y, {}, "'a' has 7 rows but 'b' has 3"),
        ([], [], {}, "no rows"),
        ([], [], {"basis": lw.Polynomial(2)}, "no rows"),
        (np.empty((0, 3)), [], {}, "no rows"),
        ([np.nan] * 2, [1, 2], {"missing": "drop"}, "every row lacks a value"),
        (A, Y, {"weights": [0] * 7}, "no rows to fit with a positive weight"),
        (A, Y, {"weights": [1, 1, 1, 1, -1, 1, 1]}, "cannot be negative, but 'weights' is -1 in row 4"),
        (A, Y, {"sigma": [1, 0, 1, 1, 1, 1, 1]}, "must be positive, but 'sigma' is 0 in row 1"),
        (A, Y, {"sigma": 1, "weights": A}, "not both"),
        (A, Y, {"weights": X}, "one value per row"),
        (X * 1j, Y, {}, "'x1' holds complex numbers"),
        (A, Y * 1j, {}, "'y' holds complex numbers"),
        (pd.DataFrame({"z": Y * 1j}), Y, {}, "'z' holds complex numbers"),
        (A, list("abcdefg"), {}, "y must hold numbers, but 'y' holds categories"),
        ([1, 2, "n/a"], [1, 2, 3], {}, "'x' has 'n/a' in row 2, among numbers"),
        ([[1, 2], [3]], [1, 2], {}, "rows of x differ in length"),
        (np.ones((7, 2, 2)), Y, {}, r"its shape is \(7, 2, 2\)"),
        (None, Y, {}, "x must be a list, an array or a data frame, not NoneType"),
        ({"a": pl.LazyFrame({"a": A})}, Y, {}, "Collect it first"),
        (pd.DataFrame(X, columns=["a", "a"]), Y, {}, "unique"),
        ([f"id{k}" for k in range(20)], range(20), {}, "differs in every row"),
        (A, Y, {"missing": "skip"}, '"raise" or "drop"'),
        (A, Y, {"basis": 3}, "basis must be a basis"),
        (A, Y, {"basis": lw.Polynomial(0), "intercept": False}, "no terms"),
        ([0, 0], [1, 2], {"intercept": False}, "zero in every row"),
        ("y ~ x", X, {}, "needs named columns"),
        ("y ~ x", {"x": A, "y": Y}, {"basis": lw.Polynomial(2)}, "cannot be combined with basis"),
    ],
)
def test_bad_input(x, y, options, message):
    refused(message, x, y, **options)


@pytest.mark.parametrize(
    ("start", "container"),
    [
        (10**25, list),
        (2**62, list),
        (2**62, pa.array),
        (2**62, pl.Series),
        (2**70, lambda v: pl.Series(v, dtype=pl.Int128)),
    ],
)
def test_large_integers_beside_a_missing_value(start, container):
    fit = lw.fit(container([start, start + 1, None, start + 3]), [0, 2, 0, 6], missing="drop")
    assert_allclose(fit.coef[1], 2, rtol=1e-12)


def test_large_integers_beside_floats_in_a_list():
    rows = [[2**60 + int(a), b / 2] for a, b in X]
    assert_allclose(lw.fit(rows, Y).coef[1:], [2, 20], rtol=1e-12)


def test_names_that_partly_match_are_not_taken_by_position():
    with pytest.raises(lw.InputError, match="no column 'x1'"):
        lw.fit(X, Y).predict({"x2": [1], "x3": [2]})
    with pytest.raises(lw.InputError, match="no column 'a'"):
        lw.fit(pd.Series(A, name="a"), Y).predict({"b": [1]})


def test_binned_values_are_categories():
    frame = pd.DataFrame({"bin": pd.cut(A, [0, 3, 7]), "y": [1, 1, 1, 4, 4, 4, 4]})
    assert_allclose(lw.fit("y ~ bin", data=frame).predict(frame), frame.y)


def test_one_date_or_duration_gives_one_number():
    assert lw.fit(MOMENTS, A).predict(pd.Timestamp(MOMENTS[2])) == pytest.approx(3)
    assert isinstance(lw.fit(pd.to_timedelta(A, unit="D"), A).predict(datetime.timedelta(2)), float)


@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame])
def test_large_frames_with_gaps_give_what_their_complete_rows_give(library, monkeypatch):
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 3000)
    values = np.random.default_rng(0).normal(size=(4, 9001))
    values[np.random.default_rng(1).random(values.shape) < 0.01] = np.nan
    data, whole = library(dict(zip("abcy", values, strict=True))), values[:, ~np.isnan(values).any(axis=0)]
    data = data.with_columns(pl.col("a", "y").fill_nan(None)) if library is pl.DataFrame else data
    fit, twin = lw.fit("y ~ .", data, missing="drop"), lw.fit(whole[:3].T, whole[3])
    assert (fit.rows, list(fit.ranges.values())) == (twin.rows, list(twin.ranges.values()))
    assert fit.coef == pytest.approx(twin.coef, rel=1e-12, abs=0)
    with pytest.raises(lw.InputError, match=r"'a' has a missing value \(NaN\) in row"):
        lw.fit("y ~ .", data)
