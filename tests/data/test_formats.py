"""Typed files, data sets of many files, and files that are damaged or change."""

import bz2
import datetime
import gzip
import lzma
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import dataset, parquet

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.convert import open_files

DATA = pd.DataFrame(
    {
        "x": [1.5, 2, np.nan, 4, 5.5, 7, 8, 9.5],
        "g": ["a", "b", "a", None, "b", "a", "b", "a"],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 3, 4, 9, 20, 22, 40, 41], "D"),
        "y": [4.1, 5.2, 7.9, 9.1, 12.2, 14.8, 15, 21],
    },
    index=[7, 3, 9, 1, 0, 12, 5, 6],
)


def as_stream(path):
    table = pa.Table.from_pandas(DATA)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "a.feather": lambda path: DATA.to_feather(path, chunksize=3),
    "a.arrows": as_stream,
    "a.jsonl": lambda path: DATA.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.jsonl.gz": lambda path: DATA.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.dta": DATA.to_stata,
    "b.dta": lambda path: DATA.astype({"g": "category"}).to_stata(path, version=118, write_index=False),
}


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", WRITERS)
def test_typed_files_give_the_fit_of_the_frame(name, size, tmp_path, streamed):
    if size == "large":
        streamed(cells=8)
    WRITERS[name](path := tmp_path / name)
    fit, right = (lw.fit("y ~ .", data, missing="drop") for data in (path, DATA))
    assert (fit.names, fit.rows, fit.units) == (right.names, right.rows, right.units)
    assert_allclose(fit.coef, right.coef, rtol=1e-12)
    assert lw.fit("y ~ 1", path).rows == 8
    path.write_bytes(path.read_bytes()[:-90])
    with pytest.raises(lw.InputError, match=f"Cannot read .*{name}"):
        lw.fit("y ~ .", path, missing="drop")


def test_stata_numbers_with_a_few_labels_stay_numbers(tmp_path):
    pd.DataFrame({"x": [1, 2, 9], "y": [3, 5, 19]}).to_stata(
        tmp_path / "a.dta", value_labels={"x": {9: "top"}}
    )
    assert lw.fit("y ~ x", tmp_path / "a.dta").coef.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "a SAS file"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "a SAS file"),
        (b"$FL2@(#) IBM SPSS STATISTICS", "an SPSS file"),
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "R's own"),
        (b'[{"x": 1}]', "a JSON array"),
    ],
)
def test_other_formats_are_refused_by_name(start, name, tmp_path):
    (tmp_path / "data").write_bytes(start)
    with pytest.raises(lw.InputError, match=name):
        lw.fit("y ~ x", tmp_path / "data")


def part(path, x, slope=2.0, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table({"x": x, "y": np.multiply(x, slope), **columns}), path)


@pytest.fixture
def hive(tmp_path):
    root = tmp_path / "table"
    for k, folder in enumerate(["year=2023/site=a%2Fb", "year=2023/site=c", "year=2024/site=a%2Fb"]):
        part(root / folder / "part-0.parquet", np.arange(3.0) + k * k, 2 + k)
    part(root / "year=2024" / "site=__HIVE_DEFAULT_PARTITION__" / "part-0.parquet", [5.0, 6])
    part(root / "_temporary" / "0" / "year=2023" / "site=c" / "part-0.parquet", [9.0, 99])
    (root / "_SUCCESS").touch()
    return root


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize(
    "named", [str, "{}/**/*.parquet".format, "{}/**".format, lambda root: list(root.rglob("*.parquet"))]
)
def test_a_hive_folder_is_what_arrow_reads(hive, named, size, streamed):
    if size == "large":
        streamed(cells=8)
    frame = dataset.dataset(hive, partitioning="hive").to_table().to_pandas()
    for formula in ("y ~ .", "year ~ site"):
        fit, right = (lw.fit(formula, data, missing="drop") for data in (named(hive), frame))
        assert (fit.names, fit.rows, fit.rows_dropped) == (right.names, 9, 2)
        assert_allclose(fit.coef, right.coef, rtol=1e-10)


def test_files_beside_the_partitions(hive):
    part(hive / "000000_0", [1.0, 2])
    part(hive / "_staging" / "part-0.parquet", [1.0, 2])
    (hive / "README.md").write_text("Sales")
    assert lw.fit("y ~ x", hive).rows == 13
    assert lw.fit("y ~ x", f"{hive}/**/*.parquet").rows == 11
    assert lw.fit("y ~ .", hive / "year=2023").inputs == ["x", "site"]
    assert lw.fit("y ~ .", hive / "year=2023" / "site=c" / "part-0.parquet").inputs == ["x"]


def test_a_partition_column_that_the_files_hold_too(tmp_path):
    for year in (2023, 2024):
        part(tmp_path / f"year={year}" / "0.parquet", [1.0, 2], year - 2020, year=[year, year])
    assert lw.fit("y ~ .", tmp_path).inputs == ["x", "year"]


@pytest.mark.parametrize(
    ("sign", "name"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
def test_a_table_whose_log_says_which_files_count_is_refused(sign, name, tmp_path):
    paths = [tmp_path / "data" / f"{k}.parquet" for k in range(2)]
    part(paths[0], [1.0, 2], 100)
    part(paths[1], [1.0, 2])
    (tmp_path / sign).parent.mkdir()
    (tmp_path / sign).write_text("{}")
    for data in (tmp_path, tmp_path / "data", f"{tmp_path}/*/*.parquet", paths):
        with pytest.raises(lw.InputError, match=f"{name} table"):
            lw.fit("y ~ x", data)
    assert lw.fit("y ~ x", paths[1]).coef[1] == 2


def test_int96_times_keep_their_year_and_their_nanoseconds(tmp_path):
    def fitted(times, **options):
        table = pa.table({"t": times, "y": [0, 1, 2, 3]})
        parquet.write_table(
            table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False, **options
        )
        return lw.fit("y ~ t", tmp_path / "a.parquet")

    days = [
        datetime.datetime(2024, 1, 1),
        datetime.datetime(2024, 1, 2),
        datetime.datetime(1, 1, 1),
        datetime.datetime(9999, 12, 31),
    ]
    assert fitted(days).ranges == fitted(days, row_group_size=2).ranges == {"t": (-719_162, 2_932_896)}
    assert fitted(np.datetime64("2024-01-01", "ns") + np.arange(4)).coef[1] == 86_400e9


@pytest.mark.parametrize("how", ["renamed over", "rewritten"])
def test_a_file_that_is_replaced_during_a_fit_is_named(how, tmp_path, streamed, monkeypatch):
    streamed()
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    part(path := tmp_path / "a.parquet", np.arange(999.0), 1)
    part(other := tmp_path / "b.parquet", np.arange(999.0), 5)
    store = open_files(lw.DataFile(path))
    assert lw.fit("y ~ x", store).coef[1] == 1
    os.replace(other, path) if how == "renamed over" else path.write_bytes(other.read_bytes())
    with pytest.raises(lw.InputError, match=r"a\.parquet changed while"):
        lw.fit("y ~ x", store)


def test_text_may_grow_but_not_change(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,y\n1,2\n2,4\n")
    grown, changed = open_files(lw.DataFile(path)), open_files(lw.DataFile(path))
    with path.open("a") as log:
        log.write("4,8\n")
    assert lw.fit("y ~ x", grown).coef[1] == 2
    path.write_text("y,x\n2,1\n4,2\n8,4\n")
    with pytest.raises(lw.InputError, match=r"log\.csv changed while"):
        lw.fit("y ~ x", changed)


@pytest.mark.parametrize("module", [bz2, lzma, gzip])
def test_no_damage_to_a_later_stream_goes_unseen(module, tmp_path):
    rows = "".join(f"{k},{k * k % 17}\n" for k in range(999))
    first, second = module.compress(b"x,y\n1,2\n2,4\n4,7\n"), module.compress(rows.encode())
    (path := tmp_path / "data").write_bytes(first + bytes(4 * (module is lzma)) + second)
    right = lw.fit("y ~ x", path)
    assert right.rows == 1002
    for place in [0, 1, 2, 11, 20, len(second) // 2, len(second) - 6]:
        damaged = bytearray(second)
        damaged[place] ^= 4
        path.write_bytes(first + damaged)
        with pytest.raises(lw.InputError, match="Cannot read"):
            lw.fit("y ~ x", path)
