"""Lazy frames, streams, grids, records and filtered files give the fit of the same rows in a frame."""

import json
import tracemalloc
from decimal import Decimal

import dask
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pyarrow import dataset

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.engine import Dask
from leastwise._design.filters import files_store


def frame(rows=90):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, rows))
    return pd.DataFrame(
        {
            "a": a,
            "b": np.where(np.arange(rows) % 7 == 3, np.nan, b),
            "country": random.choice(["US", "France", "Japan"], rows),
            "partner": random.choice(["US", "France", None], rows),
            "date": pd.date_range("2019-12-01", periods=rows),
            "n": np.arange(rows) % 5,
            "treated": random.random(rows) < 0.5,
            "y": 1 + 2 * a - b + noise,
        }
    )


FRAME = frame()
ARROW = pa.Table.from_pandas(FRAME)
FORMULA = "y ~ a + country + date"


class Stream:
    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(11).__arrow_c_stream__(requested_schema)


SOURCES = {
    "polars": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": duckdb.from_arrow,
    "dataset": dataset.dataset,
    "scanner": lambda table: dataset.dataset(table).scanner(),
    "reader": lambda table: table.to_reader(7),
    "stream": Stream,
}


@pytest.fixture(params=["held", "streamed"])
def any_route(request, streamed):
    if request.param == "streamed":
        streamed()


def assert_same(fit, right):
    assert (fit.names, fit.rows, fit.rows_dropped) == (right.names, right.rows, right.rows_dropped)
    assert_allclose(fit.coef, right.coef, rtol=1e-9)
    assert_allclose(fit.stderr, right.stderr, rtol=1e-9)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_is_fitted_and_predicted_as_its_frame_is(kind, any_route):
    source, right = SOURCES[kind](ARROW), lw.fit(FORMULA, FRAME)
    assert_same(fit := lw.fit(FORMULA, source), right)
    assert_allclose(fit.predict(source), right.predict(FRAME))
    assert_allclose(fit.diagnose(source).residuals, right.diagnose(FRAME).residuals)


@pytest.mark.parametrize("kind", ["duckdb", "reader"])
def test_a_source_serves_the_other_calls(kind, streamed):
    def answers(new):
        sums = lw.Accumulator()
        sums.add(new(ARROW.select(["a", "n"])), FRAME.y.to_numpy())
        sums.add(new(ARROW), new(ARROW.select(["y"])))
        gaps = lw.fit("cbind(y, b) ~ a", new(ARROW), missing="drop", weights="n + 1")
        return [
            lw.select("y ~ poly(a, 1..3)", new(ARROW), cv=3).best.coef,
            lw.fit_groups("y ~ a", new(ARROW), "country").coef,
            sums.fit().coef,
            gaps.interval(new(ARROW)),
        ]

    right = answers(lambda table: table)
    streamed()
    for found, expected in zip(answers(SOURCES[kind]), right, strict=True):
        assert_allclose(found, expected, rtol=1e-9)


def test_sources_that_are_cut_differently_are_paired_by_position(streamed):
    streamed()
    x = pd.DataFrame(np.random.default_rng(1).normal(size=(90, 9)), columns=list("abcdefghi"))
    assert_same(lw.fit(pl.from_pandas(x).lazy(), ARROW.select(["y"]).to_reader()), lw.fit(x, FRAME[["y"]]))


def test_declared_orders_zones_decimals_and_nulls_are_those_of_the_eager_frame(any_route):
    eager = pl.from_pandas(FRAME).with_columns(
        pl.col("country").cast(pl.Enum(["US", "Japan", "France", "Peru"])),
        pl.col("date").dt.replace_time_zone("Asia/Tokyo"),
        price=pl.Series([Decimal(k * k % 97) / 100 for k in range(90)]),
        n=pl.when(pl.col("a") < 1).then("n"),
    )
    formula = "y ~ country + date + price + n + b"
    right = lw.fit(formula, eager, missing="drop")
    assert right.names[1:3] == ["country[Japan]", "country[France]"]
    typed = "* replace (country::varchar::enum('US', 'Japan', 'France', 'Peru') as country)"
    for source in (
        eager.lazy(),
        eager.to_arrow().to_reader(9),
        duckdb.from_arrow(eager.to_arrow()).select(typed),
    ):
        assert_same(fit := lw.fit(formula, source, missing="drop"), right)
        assert fit.units == right.units


def test_an_interval_of_duckdb_is_a_duration():
    rows = duckdb.from_arrow(ARROW).select("y, date + to_hours(n) - timestamp '2020-01-01' as age")
    assert_same(lw.fit("y ~ age", rows), lw.fit("y ~ age", rows.df()))
    with pytest.raises(lw.InputError, match="'age' counts months"):
        lw.fit("y ~ age", duckdb.from_arrow(ARROW).select("y, to_months(n::int) as age"))


def test_a_query_is_run_once_so_its_order_may_change(streamed):
    streamed()
    rows = duckdb.from_arrow(ARROW).order("random()")
    assert_allclose(lw.fit(FORMULA, rows, loss=lw.Huber()).coef, lw.fit(FORMULA, FRAME, loss=lw.Huber()).coef)
    runs = []
    lazy = pl.LazyFrame(ARROW).map_batches(lambda rows: runs.append(rows.height) or rows)
    lw.select("y ~ poly(a, 1..3)", lazy, cv=3)
    assert sum(runs) == 90


def test_only_the_columns_in_use_are_computed_and_an_engine_says_why_it_failed():
    broken = {
        "Conversion Error.*US|France|Japan": duckdb.from_arrow(ARROW).select("*, country::int as bad"),
        "conversion from `str`": pl.LazyFrame(ARROW).with_columns(bad=pl.col("country").cast(int)),
    }
    for cause, source in broken.items():
        assert_same(lw.fit("y ~ a", source), lw.fit("y ~ a", FRAME))
        with pytest.raises(lw.InputError, match=f"could not be read.*({cause})"):
            lw.fit("y ~ bad", source)
    with pytest.raises(lw.InputError, match=r"LazyFrame could not be read\. ColumnNotFoundError"):
        lw.fit("y ~ a", pl.LazyFrame(ARROW).select("nothing"))
    with pytest.raises(lw.InputError, match="no rows to fit"):
        lw.fit(FORMULA, pl.LazyFrame(ARROW).head(0))


def test_an_error_leaves_the_connection_of_a_query_free(streamed):
    streamed()
    with duckdb.connect() as connection:
        rows = connection.sql("select [i] as x, i as y from range(1000000) t(i)")
        with pytest.raises(lw.InputError, match="one value per row") as kept:  # As a notebook keeps it.
            lw.fit("y ~ x", rows)
        assert connection.sql("select 1").fetchall() == [(1,)], kept


def test_a_reader_that_is_used_up_never_gives_a_fit_of_other_rows():
    (drained := ARROW.to_reader()).read_all()
    with pytest.raises(lw.InputError, match="empty or used up"):
        lw.fit("y ~ a", drained)
    lw.fit("y ~ a", reader := ARROW.to_reader())
    with pytest.raises(lw.InputError, match="used up: it was read for 'a', 'y'"):
        lw.fit("y ~ n", reader)

    def batches():
        yield from ARROW.to_batches(9)[:2]
        raise ConnectionError("the line went dead")

    reader = pa.RecordBatchReader.from_batches(ARROW.schema, batches())
    for message in ("the line went dead", "used up"):
        with pytest.raises(lw.InputError, match=message):
            lw.fit("y ~ a", reader)


def test_a_place_in_a_source_counts_all_its_rows(streamed):
    streamed()
    with pytest.raises(lw.InputError, match=r"'a' has a missing value .* in row 77\."):
        lw.fit("y ~ a", pl.from_pandas(FRAME.assign(a=FRAME.a.mask(FRAME.index == 77))).lazy())


@pytest.mark.parametrize("filtered", [False, True])
def test_memory_does_not_grow_with_the_rows(filtered, streamed, tmp_path):
    streamed(cells=2**15)

    def peak(rows):
        data = duckdb.sql(f"select sin(i) as x, cos(i) as y from range({rows}) t(i)")
        if filtered:
            data.write_parquet(path := str(tmp_path / "rows.parquet"))
            data = lw.DataFile(path, where="x > -0.9")
        tracemalloc.start()
        lw.fit("y ~ x", data)
        most = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes()
        tracemalloc.stop()
        return most

    peak(20_000)
    assert peak(600_000) < 600_000 * 16 / 3


def grid():
    random = np.random.default_rng(0)
    return xr.Dataset(
        {
            "rain": (("site", "time"), random.normal(size=(5, 12))),
            "height": ("site", random.normal(size=5)),
            "soil": (
                "site",
                pd.Categorical(["sand", "clay", "sand", "loam", "clay"], ["sand", "loam", "clay"]),
            ),
            "y": (("time", "site"), random.normal(size=(12, 5))),
            "salt": ("depth", [1.0, 2, 4]),
        },
        {"time": pd.date_range("2020-01-01", periods=12), "site": list("abcde")},
    )


@pytest.mark.parametrize("formula", ["y ~ rain + height + time + soil", "y ~ site + rain", "y ~ . - salt"])
def test_a_dataset_has_a_row_for_each_point_of_the_variables_in_use(formula, streamed):
    long = grid().drop_vars("salt").to_dataframe(["site", "time"])
    right = lw.fit(formula.removesuffix(" - salt"), long if "." in formula else long.reset_index())
    assert_same(lw.fit(formula, grid()), right)
    streamed(cells=30)
    assert_same(fit := lw.fit(formula, grid()), right)
    assert_allclose(fit.predict(grid()), right.predict(long.reset_index()))


def test_a_place_in_a_dataset_is_its_coordinates(any_route):
    data = grid()
    data["y"][3, 2] = np.nan
    with pytest.raises(lw.InputError, match=r"in the row at site=c, time=2020-01-04\."):
        lw.fit("y ~ rain", data)


def test_a_list_of_dicts_is_a_table_in_which_a_missing_key_is_a_missing_value():
    records = [row.dropna().to_dict() for _, row in FRAME.iterrows()]
    formula = "y ~ a + b + partner + date"
    assert_same(lw.fit(formula, records, missing="drop"), lw.fit(formula, FRAME, missing="drop"))
    sparse = lw.fit("y ~ a + n", FRAME, constraint=lw.Subset(1))
    assert_allclose(sparse.predict([{"a": 1}, {"a": 2}]), sparse.predict({"a": [1, 2]}))
    with pytest.raises(lw.InputError, match=r"'b' has a missing value .* in row 3\."):
        lw.fit("y ~ b", records)
    with pytest.raises(lw.InputError, match="are dicts, but row 1 is 5"):
        lw.fit("y ~ a", [records[0], 5])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    FRAME.to_csv(folder / "rows.csv", index=False)
    FRAME.assign(date=FRAME.date.astype(str)).to_parquet(folder / "rows.parquet", row_group_size=25)
    return folder


F = FRAME
CONDITIONS = {
    'country == "US"': F.country == "US",
    "'US' != Country & a > -1": (F.country != "US") & (F.a > -1),
    'date >= "2020-01-01" and not date == 2020-01-09': (F.date >= "2020") & (F.date != "2020-01-09"),
    "date < 20200115 or n %in% c(1, 2)": (F.date < "2020-01-15") | F.n.isin([1, 2]),
    'country in ("US", "Japan") AND n not in [0]': F.country.isin(["US", "Japan"]) & (F.n != 0),
    "!(b > 0)": F.b <= 0,
    "b > 0 | treated": (F.b > 0) | F.treated,
    "not (b > 0 and treated == true)": (F.b <= 0) | ~F.treated,
    'partner != "US"': F.partner == "France",
    "partner != country": F.partner.notna() & (F.partner != F.country),
    "abs(a - b) < 1": abs(F.a - F.b) < 1,
}


@pytest.mark.parametrize("where", CONDITIONS)
def test_where_gives_the_fit_of_those_rows(where, files, streamed):
    right = lw.fit("y ~ a + date", FRAME[CONDITIONS[where]])
    assert_same(lw.fit("y ~ a + date", lw.DataFile(files / "rows.csv", where=where)), right)
    streamed()
    assert_same(lw.fit("y ~ a + date", lw.DataFile(files / "rows.parquet", where=where)), right)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_where_holds_on_every_route(name, files, streamed):
    streamed()
    data, rows = lw.DataFile(files / name, where='country != "US"'), FRAME[FRAME.country != "US"]
    fit, right = lw.fit(FORMULA, data, weights="n + 1"), lw.fit(FORMULA, rows, weights="n + 1")
    assert_same(fit, right)
    assert f'where country != "US" ({len(rows)} of 90 rows)' in fit.origin
    assert_allclose(fit.predict(data), right.predict(rows))
    assert_allclose(fit.interval(data), right.interval(rows))
    assert_allclose(fit.diagnose(data).residuals, right.diagnose(rows).residuals)
    assert_allclose(*(lw.fit_groups("y ~ a", one, "country").coef for one in (data, rows)))
    assert_same(*(lw.fit("y ~ . - partner", one, missing="drop") for one in (data, rows)))
    with dask.config.set(scheduler="synchronous"):
        assert_same(lw.fit(FORMULA, files_store(data, Dask()), weights="n + 1"), right)
    with pytest.raises(lw.InputError, match="with where="):
        lw.fit(FRAME.a, data)


def test_where_keeps_the_lines_of_the_file(files, any_route):
    line = FRAME.index[FRAME.b.isna() & (FRAME.date > "2020-02-01")][0] + 2
    with pytest.raises(lw.InputError, match=f"'b' has a missing value .* in line {line} of"):
        lw.fit("y ~ b", lw.DataFile(files / "rows.csv", where="date > 2020-02-01"))


def test_where_meets_labels_totals_and_columns_that_it_leaves_empty(tmp_path, monkeypatch, any_route):
    monkeypatch.setattr(_thresholds, "CHUNK_BYTES", 2**12)
    rows = "01,NA,1,,31\n01,NA,2,,22\n1,EU,3,5,35\n01,NA,5,,20\n1,EU,7,6,11\nTotal,,18,11,119\n"
    (path := tmp_path / "shops.csv").write_text("zip,zone,x,z,y\n" + rows)
    right = lw.fit([1, 2, 5], [31, 22, 20]).coef
    for where in ('zip == "01"', 'zone == "NA"'):
        assert_allclose(lw.fit("y ~ . - zip - zone", lw.DataFile(path, where=where)).coef, right)
    assert lw.fit("y ~ x", lw.DataFile(path, where='zip != "Total"')).rows == 5


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ('contry == "US"', "no column 'contry'. Did you mean 'country'"),
        ("country == US", 'If it is text, write "US"'),
        ('country = "US"', "write == here"),
        ("a + 1", r"a \+ 1 is no condition"),
        ("a > 0 and n", "n is no condition"),
        ("country > 3", "'country', which holds text, with the number 3"),
        ("country in [1, 2]", "'country', which holds text, with the number 1"),
        ('a > "low"', "'a', which holds numbers, with the text 'low'"),
        ('a > "2020-01-01"', "'a', which holds numbers, with the date"),
        ("date > 2020", "'date', which holds dates, with the number 2020"),
        ('country < "M"', "Text has no order"),
        ("log(country) > 0", "'country' holds text"),
        ("1 < 2", "compares no column"),
        ("n == 9007199254740993", "cannot tell this from its neighbours"),
        ("a > mean(a)", "looks at all the rows"),
        ("a > 99", "a > 99 holds for none of the 90 rows"),
        ('country == "US" or country == "Frnace"', "'country' is never 'Frnace'. Did you mean 'France'"),
        ('country not in ("US", "Peru")', "never 'Peru'. It has 'France', 'Japan', 'US'"),
        ("a >", "The condition ends too soon"),
        (" ", "where must be a condition"),
    ],
)
def test_a_filter_that_makes_no_sense_is_named(where, message, files):
    for name in ("rows.csv", "rows.parquet"):
        with pytest.raises(lw.InputError, match=message):
            lw.fit("y ~ a", lw.DataFile(files / name, where=where))


def test_every_command_that_reads_a_file_takes_where(run):
    def printed(*arguments):
        code, out, errors = run(*arguments)
        assert not code, errors
        return out

    where = ("--where", 'site == "a"', "--where", "x < 2 or x > 4")
    right = lw.fit([1, 5, 6], [3, 12, 13]).coef
    assert_allclose(json.loads(printed("fit", "data.csv", "y ~ x", *where, "--json"))["coef"], right)
    assert "(3 of 6 rows): 3 rows used" in printed("fit", "data.csv", "y ~ x", *where, "--save", "m.json")
    assert "where x != 2 (5 of 6 rows)" in printed("fit", "data.csv", "--where", "x != 2")
    assert "(3 of 6 rows)" in printed("select", "data.csv", "y ~ poly(x, 0..1)", *where)
    predicted = json.loads(
        printed("predict", "m.json", "data.csv", "--keep", "w", "--where", "w > 1", "--json")
    )
    assert (predicted["x"], predicted["w"]) == ([2, 4, 6], [2, 3, 2])
    assert json.loads(printed("invert", "m.json", "data.csv", *where, "--json"))["y"] == [3, 12, 13]
    for command in (("predict", "m.json", "--at", "x=1"), ("invert", "m.json", "5")):
        code, _, errors = run(*command, *where)
        assert code
        assert "--where" in errors


def test_where_compares_at_the_precision_of_the_column(tmp_path):
    share = np.float32([0.1, 0.2, 0.3]).repeat(4)
    pl.DataFrame({"share": share, "x": np.arange(12), "y": np.arange(12) ** 2}).write_parquet(
        path := tmp_path / "a.parquet"
    )
    assert [
        lw.fit("y ~ x", lw.DataFile(path, where=one)).rows for one in ("share <= 0.2", "share == 0.1")
    ] == [8, 4]
