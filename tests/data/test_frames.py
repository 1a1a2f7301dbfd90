"""Tables in memory and in Dask give the rows and columns that were meant."""

import copy
import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import leastwise as lw

DAYS = pd.Series(pd.date_range("2023-11-01", periods=90))
Y = np.arange(90.0)


@pytest.fixture(params=["pandas", "polars", "dict", "dask", "parquet"])
def held(request, tmp_path, streamed):
    def hold(frame):
        streamed()
        frame.to_parquet(tmp_path / "a.parquet", row_group_size=20)
        return {
            "pandas": lambda: frame,
            "polars": lambda: pl.read_parquet(tmp_path / "a.parquet"),
            "dict": lambda: {name: frame[name].tolist() for name in frame},
            "dask": lambda: dd.from_pandas(frame, npartitions=3),
            "parquet": lambda: tmp_path / "a.parquet",
        }[request.param]()

    with dask.config.set(scheduler="synchronous"):
        yield hold


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%b %d, %Y", "%Y%m%d", int, float]
)
def test_dates_as_text_or_numbers_are_dates(held, spelling):
    text = DAYS.dt.strftime(spelling if isinstance(spelling, str) else "%Y%m%d")
    frame = pd.DataFrame({"date": text if isinstance(spelling, str) else text.astype(spelling), "y": Y})
    fit = lw.fit("y ~ .", held(frame))
    assert (fit.names, fit.coef[1], list(fit.units)) == (["intercept", "date"], 1, ["date"])
    assert_allclose(np.asarray(fit.predict(held(frame))), Y, atol=1e-9)
    assert len(lw.fit("y ~ C(date)", held(frame.iloc[[0, 1, 2] * 9])).names) == 3


def test_dates_as_text_without_a_formula():
    many = pd.date_range("2020-01-01", periods=5000, freq="h")
    assert lw.fit(many.astype(str).tolist(), np.arange(5000)).coef[1] == 24
    sums = lw.Accumulator()
    for rows in (slice(40), slice(40, None)):
        sums.add(pd.DataFrame({"day": DAYS.astype(str)[rows]}), Y[rows])
    assert sums.fit().coef[1] == 1


def test_what_is_no_date_stays_as_it_is(held):
    numbers = DAYS.dt.strftime("%Y%m%d").astype(int)
    numbers[89] = 20240132
    assert lw.fit("y ~ n", held(pd.DataFrame({"n": numbers, "y": Y}))).units == {}
    declared = pd.DataFrame({"day": DAYS[Y.astype(int) % 3].astype(str).astype("category").array, "y": Y})
    if not isinstance(held(declared), dict):
        assert len(lw.fit("y ~ day", held(declared)).names) == 3


def test_doubtful_dates_are_named(held):
    for text, message in [
        (DAYS.astype(str).where(Y != 70, "unknown"), "'unknown' in row 70"),
        (DAYS[Y.astype(int) % 9].dt.strftime("%d/%m/%Y").array, r"could be \d November 2023 or 11"),
    ]:
        with pytest.raises(lw.InputError, match=message):
            lw.fit("y ~ day", held(pd.DataFrame({"day": text, "y": Y})))


def test_a_model_of_numbers_or_labels_keeps_taking_them_so():
    frame = pd.DataFrame({"n": [20240131, 20240201], "day": ["2024-01-31", "2024-02-01"], "y": [0, 70]})
    assert_allclose(lw.fit(frame.n.to_numpy(), frame.y).predict(frame[["n"]]), [0, 70], atol=1e-9)
    assert_allclose(lw.fit("y ~ C(day)", frame).predict(frame), [0, 70], atol=1e-9)


@pytest.fixture
def shuffled():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"k": random.integers(0, 50, 4000), "x": random.normal(size=4000)})
    return dd.from_pandas(frame.assign(y=1 + 2 * frame.x, w=1.0 + frame.k), npartitions=8)


@pytest.mark.parametrize("step", ["merge", "sort_values", "set_index"])
def test_answers_for_a_dask_frame_keep_their_rows(shuffled, step):
    other = dd.from_pandas(pd.DataFrame({"k": range(50), "z": range(50)}), npartitions=7)
    frame = (
        shuffled.merge(other, on="k", broadcast=False) if step == "merge" else getattr(shuffled, step)("k")
    )
    fit = lw.fit("y + sin(9*x) ~ x", shuffled, weights="w")
    robust = lw.fit("y + sin(9*x) ~ x", shuffled.compute(), loss=lw.Huber())
    found = frame.assign(
        p=fit.predict(frame),
        q=fit.predict(frame.x),
        lower=fit.interval(frame)[0],
        upper=fit.interval(frame, weights=frame.w * 2)[1],
        counts=robust.robust_weights(frame),
    ).compute()
    assert_allclose(found[["p", "q"]].T, [fit.predict(found)] * 2)
    assert_allclose(found.lower, fit.interval(found)[0])
    assert_allclose(found.upper, fit.interval(found, weights=found.w * 2)[1])
    assert_allclose(found.counts, robust.robust_weights(found))


def test_several_targets_give_a_dask_frame_and_faults_are_named(shuffled):
    fit = lw.fit("cbind(y, w) ~ x", shuffled)
    assert list(fit.predict(shuffled).compute()) == ["y", "w"]
    with pytest.raises(lw.InputError, match="no column 'x'"):
        fit.predict(shuffled[["k", "w"]])
    with pytest.raises(lw.InputError, match=r"In partition .* missing value"):
        fit.predict(shuffled.assign(x=shuffled.x.where(shuffled.k > 0))).compute()


def test_rows_that_dask_orders_by_chance_are_not_paired(shuffled):
    frame = shuffled.set_index("k")
    x, y, both = (own.to_dask_array(lengths=True) for own in (frame.x, frame.y, frame[["x", "y"]]))
    for call in (
        lambda: lw.fit(x, y),
        lambda: lw.fit(frame[["x"]].values, frame.y.values),
        lambda: lw.fit(frame[["x"]], y),
        lambda: lw.fit("y ~ x", frame, weights=frame.w.compute().to_numpy()),
        lambda: lw.cross_validate(both[:, 0], both[:, 1], cv=3),
        lambda: lw.fit([0, 1], [1, 3]).predict(x),
    ):
        with pytest.raises(lw.InputError, match=r"Pass the frame itself .* or persist"):
            call()
    kept = frame.persist()
    for pair in [(both[:, 0], both[:, 1]), (frame.x, frame.y), (kept.x.values, kept.y.values)]:
        assert_allclose(lw.fit(*pair, sigma=2).coef, [1, 2])


@pytest.mark.parametrize("form", ["dok_array", "dok_matrix", "lil_array", "coo_array"])
def test_every_sparse_format_is_a_matrix(form):
    X = np.random.default_rng(0).poisson(0.5, (30, 3)).astype(float)
    fit = lw.fit(getattr(sparse, form)(X), X @ [1, 2, 3])
    assert_allclose(fit.predict(getattr(sparse, form)(X)), X @ [1, 2, 3], atol=1e-13)


def test_a_lone_categorical_of_floats_is_categories():
    dose, y = pd.Series([0.5, 1, 2] * 2, dtype="category", name="dose"), [1, 5, 2, 1, 5, 2]
    assert_array_equal(lw.fit(dose.to_frame(), y).coef, [1, 4, 1])


@pytest.mark.parametrize("size", [10, 500])
def test_threads_can_share_an_accumulator(size):
    x, sums = np.random.default_rng(0).normal(size=(40_000 // size, size)), lw.Accumulator()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda own: sums.add(own, own**2) or (own[0] > 2 and sums.fit()), x))
    for own in (sums, copy.deepcopy(sums), pickle.loads(pickle.dumps(sums))):
        assert own.rows == own.fit().rows == 40_000
    assert_allclose(sums.fit().coef, lw.fit(x.ravel(), x.ravel() ** 2).coef, rtol=1e-12)


@pytest.mark.parametrize("zone", [None, datetime.timezone(datetime.timedelta(hours=-12))])
def test_far_dates_as_objects(zone):
    days = [datetime.datetime(year, 12, 31, tzinfo=zone) for year in (1500, 2024, 9998)]
    low, high = lw.fit(days, [1, 2, 3]).ranges["x"]
    assert (low, high - low) == (-171_300 + 0.5 * bool(zone), (days[2] - days[0]).days)
