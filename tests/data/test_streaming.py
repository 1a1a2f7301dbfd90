"""The same calls give the same answers from memory, from files in pieces, and from Dask."""

import bz2
import gzip
import io
import json
import lzma
import os
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import ShuffleSplit

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.dataset import Rows
from leastwise._data.selection import shuffled


def table(rows=150):
    """Sorted, with gaps, with rows of no weight, and with a level that comes only at the end."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.uniform(1900, 2000, rows)), random.normal(size=rows)
    g = np.where(np.arange(rows) >= rows - 9, "A", random.choice(["b", "None"], rows))
    y = np.sin(x / 9) + z + (g == "A") + 0.1 * random.standard_t(3, rows)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "s")
    y[[0, 17, 18, 100]], w = np.nan, random.integers(0, 9, rows)
    return pd.DataFrame({"x": x, "z": z, "g": g, "t": when, "site": np.arange(rows) % 7, "w": w, "y": y})


DATA = table()


@pytest.fixture(params=["csv", "glob", "parquet", "dask"])
def data(request, tmp_path, streamed):
    streamed()
    if request.param == "dask":
        with dask.config.set(scheduler="synchronous"):
            yield dd.from_pandas(DATA, npartitions=3)
    elif request.param == "glob":
        for number, rows in ((10, DATA[90:]), (1, DATA[:40]), (2, DATA[40:90].iloc[:, ::-1]), (3, DATA[:0])):
            rows.to_csv(tmp_path / f"part-{number}.csv.gz", index=False)
        yield str(tmp_path / "part-*.csv.gz")
    else:
        path = tmp_path / f"data.{request.param}"
        DATA.to_csv(path, index=False) if request.param == "csv" else DATA.to_parquet(path, row_group_size=60)
        yield path


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - x", {}),
        ("y ~ poly(x, 7) + z*g", {"weights": "w"}),
        ("y ~ spline(x, 6) + z", {"penalty": lw.Smooth(1e-6), "weights": np.arange(150)}),
        ("cbind(y, log(x)) ~ t + C(site)", {"constraint": lw.Ball(50)}),
        ("y ~ 1", {}),
        ("y ~ poly(x, 3) + z", {"loss": lw.Huber(), "weights": "w"}),
        ("y ~ x + z", {"loss": lw.Quantile(0.7)}),
        ("y ~ x + z + g", {"solver": lw.SGD(), "penalty": lw.Ridge(0.1, standardize=True)}),
    ],
    ids=str,
)
def test_fits(data, formula, options):
    fit, right = (lw.fit(formula, one, missing="drop", **options) for one in (data, DATA))
    assert (fit.names, fit.rows, fit.rows_dropped) == (right.names, right.rows, right.rows_dropped)
    assert_allclose(fit.coef, right.coef, rtol=1e-6 if "solver" in options else 1e-12)
    assert_allclose(
        [fit.r_squared, fit.train_loss], [right.r_squared, right.train_loss], rtol=1e-8, atol=1e-15
    )
    assert_allclose(fit.stderr, right.stderr, rtol=1e-10)
    assert_allclose(np.asarray(right.predict(data)), right.predict(DATA), rtol=1e-13)
    assert_allclose(np.asarray(right.robust_weights(data)), right.robust_weights(DATA), rtol=1e-11)


SCHEMES = [
    None,
    lw.KFold(4),
    lw.KFold(3, False),
    lw.HoldOut(fraction=0.3, seed=1),
    lw.Forward(2),
    lw.GroupFold("site", 3),
]


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("cv", SCHEMES, ids=str)
def test_folds_do_not_depend_on_the_pieces(data, cv):
    formulas, options = (
        ["y ~ poly(x, 2..3) + z", "y ~ spline(x, 2) + g"],
        {"missing": "drop", "weights": "w", "cv": cv},
    )
    found, right = (
        lw.select(formulas, one, penalty=[None, lw.Ridge(0.1)], **options) for one in (data, DATA)
    )
    assert_allclose(
        [found.loss, found.loss_se, found.train_loss],
        [right.loss, right.loss_se, right.train_loss],
        rtol=1e-9,
    )
    assert_allclose(found.best.coef, right.best.coef, rtol=1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {"constraint": lw.Bounds(0), "cv": 3},
        {"loss": lw.Huber(), "cv": lw.GroupFold("site", 2)},
        {"cv": ShuffleSplit(2, random_state=0)},
    ],
    ids=["bounds", "Huber", "splitter"],
)
def test_refitted_folds(data, options):
    found, right = (lw.cross_validate("z ~ x + w", one, **options) for one in (data, DATA))
    assert (found.loss, found.rows, found.residuals) == (
        pytest.approx(right.loss, rel=1e-10),
        right.rows,
        None,
    )


@pytest.mark.parametrize("options", [{}, {"penalty": lw.Ridge(0.1)}], ids=str)
def test_groups_and_plots(data, options, tmp_path):
    found, right = (
        lw.fit_groups("y ~ poly(x, 2) + g", one, "site", missing="drop", **options) for one in (data, DATA)
    )
    assert_allclose(found.coef, right.coef, rtol=1e-11)
    assert (found.rows.tolist(), found.rows_dropped) == (right.rows.tolist(), 4)
    points = (
        lw.fit("y ~ x", DATA, missing="drop").plot(data, path=tmp_path / "fit.png").axes[0].collections[0]
    )
    assert_array_equal(points.get_offsets(), DATA[["x", "y"]].dropna())


def test_all_the_folds_share_one_pass_over_a_file(tmp_path, streamed, monkeypatch):
    streamed()
    monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    table(6000).to_parquet(tmp_path / "data.parquet", row_group_size=500)
    read, original = [], lw._data.files.columnar.Table
    monkeypatch.setattr(
        "leastwise._data.files.columnar.Table", lambda *own: read.append(own[:2]) or original(*own)
    )
    lw.select("z ~ x + w", tmp_path / "data.parquet", penalty=[lw.Ridge(1), lw.Ridge(2)], cv=10)
    assert read.pop(0) == (("w",), 38)  # One piece tells that these whole numbers are no dates.
    assert {frozenset(names) for names, _ in read} == {frozenset("xwz")}
    assert 6000 < sum(rows for _, rows in read) < 6500


@pytest.mark.parametrize("rows", [1, 2, 7, 64, 65, 1000])
def test_the_shuffle_is_a_permutation_in_any_stretches(rows):
    whole = shuffled(rows, 5, 0, rows)
    assert sorted(whole) == list(range(rows))
    assert_array_equal(shuffled(rows, 5, rows // 2, rows - rows // 2), whole[rows // 2 :])


def test_the_shuffle_keeps_neighbours_together_no_more_than_chance_does():
    folds = shuffled(100_000, 0, 0, 100_000) // 10_000
    assert_allclose([np.mean(folds[lag:] == folds[:-lag]) for lag in (1, 2, 10, 256, 1024)], 0.1, atol=0.005)


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, lambda b: pa.compress(b, "zstd", True)]
)
def test_compressed_files_are_read_whole_or_not_at_all(pack, tmp_path):
    path, packed = tmp_path / "data", pack(DATA.to_csv(index=False).encode())
    path.write_bytes(packed)
    assert_array_equal(lw.fit("z ~ x", path).coef, lw.fit("z ~ x", DATA).coef)
    path.write_bytes(packed[:-40])
    with pytest.raises(lw.InputError, match="data: it is damaged or cut short"):
        lw.fit("z ~ x", path)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-30], lambda b: b[:40] + bytes(200) + b[240:], lambda b: b""]
)
def test_a_damaged_parquet_file_is_named(damage, tmp_path):
    DATA.to_parquet(path := tmp_path / "data.parquet", write_page_checksum=True)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lw.InputError, match=r"data\.parquet: it is damaged or cut short"):
        lw.fit("z ~ x", path)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("x,z\n1,2\n", r"columns differ: .*b\.csv has 'z', and .*a\.csv does not"),
        ("x,y\n" + "1,2\n" * 5000 + "1,2O\n3,4\n", r"Column 'y' has '2O' in line 5002 of .*b\.csv"),
        ("x,y\n" + "1,2\n" * 5000 + "1", r"1 field in line 5002 of .*b\.csv"),
        ("x,y\n" + "1,2\n" * 5000 + "1,\n", r"'y' has a missing value .* line 5002 of .*b\.csv"),
        ("x,y\n" + "1,2\n" * 5000 + "1,2\0\0\0\0", r"b\.csv is no text file, or is damaged, in line 5002"),
        ("x,y\nnorth,1\n", r"'x' has numbers in line 2 of .*a\.csv, but 'north' in line 2 of .*b\.csv"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_fault_deep_in_one_of_the_files_is_named(second, message, in_pieces, tmp_path, streamed):
    if in_pieces:
        streamed()
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n")
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(lw.InputError, match=message):
        lw.fit("y ~ x", tmp_path / "*.csv")


def test_text_that_comes_late_makes_the_whole_column_text(tmp_path, streamed):
    streamed(chunk_bytes=50)
    (tmp_path / "a.csv").write_text("g,h,y\n" + "1,NA,1\n02,NA,2\n" * 40 + "3+,EU,6\n3+,NA,5\n")
    fit = lw.fit("y ~ C(g) + h", tmp_path / "a.csv")
    assert dict(zip(fit.names, fit.coef, strict=True)) == {
        "intercept": 3,
        "g[1]": -1,
        "g[3+]": 3,
        "h[NA]": -1,
    }


def test_parquet_files_that_disagree_and_globs_that_match_nothing(tmp_path):
    DATA.to_parquet(tmp_path / "a.parquet")
    DATA.assign(x=DATA.g).to_parquet(tmp_path / "b.parquet")
    assert lw.fit("z ~ w", tmp_path).rows == 300
    with pytest.raises(
        lw.InputError, match=r"'x' has numbers in .*a\.parquet, but categories in .*b\.parquet"
    ):
        lw.fit("z ~ x", tmp_path)
    with pytest.raises(lw.InputError, match="No file matches"):
        lw.fit("z ~ x", tmp_path / "*.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_memory_is_flat(suffix, tmp_path, streamed, monkeypatch):
    streamed(2**17, 2**15)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    peaks = []
    for rows in (1000, 100_000, 1_000_000):
        path, x = tmp_path / f"{rows}.{suffix}", np.arange(rows) % 977
        columns = pa.table({"x": x, "y": x * 31 % 101})
        pytest.importorskip(f"pyarrow.{suffix}")
        pa.csv.write_csv(columns, path) if suffix == "csv" else pa.parquet.write_table(columns, path)
        tracemalloc.start()
        for cv in (None, 3):
            lw.select("y ~ poly(x, 1..2)", path, cv=cv, missing="drop")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 700_000  # Less than a byte for each further row.


def test_dask_arrays_in_unlike_chunks():
    X, y, w = DATA[["x", "z"]].to_numpy(), DATA.site.to_numpy(), DATA.w.to_numpy()
    lazy = da.from_array(X, chunks=(40, 1))
    for targets in (da.from_array(y, chunks=33), y, dd.from_pandas(DATA, npartitions=2).site):
        fit = lw.fit(lazy, targets, weights=da.from_array(w, chunks=70), basis=lw.Polynomial(2))
        assert_allclose(fit.coef, lw.fit(X, y, weights=w, basis=lw.Polynomial(2)).coef, rtol=1e-13)
    assert_allclose(fit.predict(lazy).compute(), fit.predict(X), rtol=1e-12)
    kept = lazy[:, 1] > 0
    assert_allclose(
        lw.fit(lazy[kept][:, 0], lazy[kept][:, 1]).coef, lw.fit(*X[X[:, 1] > 0].T).coef, rtol=1e-13
    )
    with pytest.raises(lw.InputError, match=r"'y' has a missing value \(NaN\) in row 100"):
        lw.fit(lazy, da.from_array(np.append(y[:100], DATA.y[100:]), chunks=33))


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


def test_no_rows_come_to_the_client(cluster, monkeypatch):
    frame, options = dd.from_pandas(DATA, npartitions=5), {"missing": "drop", "weights": "w"}
    right = lw.select("y ~ poly(x, 2..4) + g", DATA, penalty=lw.Smooth(1e-3), cv=3, **options)
    by_site = lw.fit_groups("y ~ x", DATA, "site", **options).coef
    with distributed.Client(cluster) as client, monkeypatch.context() as patch:
        frame = frame.persist()
        # Whatever rows reached this process would have to be cut into blocks, or joined.
        patch.setattr(Rows, "joined", None)
        patch.setattr("leastwise._data.dataset.InMemory.block", None)
        found = lw.select("y ~ poly(x, 2..4) + g", frame, penalty=lw.Smooth(1e-3), cv=3, **options)
        assert_allclose(lw.fit_groups("y ~ x", frame, "site", **options).coef, by_site, rtol=1e-13)
        assert len(client.scheduler_info()["workers"]) == 2
    assert_allclose(found.loss, right.loss, rtol=1e-10)


def test_a_worker_that_dies_mid_fit_changes_nothing(cluster, tmp_path):
    X, y, mark = DATA[["x", "z"]].to_numpy(), DATA.site.to_numpy(), tmp_path / "died"
    client_process = os.getpid()

    def fatal(block, block_id=None):
        if block_id and block_id[0] == 3 and os.getpid() != client_process and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    with distributed.Client(cluster):
        lazy = da.from_array(X, chunks=(30, 2))
        right = lw.fit(lazy, y).coef
        assert_array_equal(lw.fit(lazy.map_blocks(fatal, dtype=float), y).coef, right)
    assert mark.exists()


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "leastwise", *map(str, arguments)], capture_output=True, **options
    )


def test_the_command_on_a_cluster(cluster, tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    DATA.to_parquet(tmp_path / "data.parquet", row_group_size=40)
    right = lw.fit("y ~ poly(x, 3) + g", DATA, missing="drop").coef
    for name, flags in (
        ("data.csv", ["--scheduler", cluster.scheduler_address]),
        ("data.parquet", ["--workers", 2]),
    ):
        done = command("fit", name, "y ~ poly(x, 3) + g", "--json", *flags, cwd=tmp_path)
        assert done.stderr == b""
        assert_allclose(json.loads(done.stdout)["coef"], right, rtol=1e-13)


def test_workers_name_the_line_of_a_bad_cell(cluster, tmp_path, streamed):
    streamed()
    (tmp_path / "a.csv").write_text("# title\nx,y\n" + "1,2\n" * 5000 + "1,2O\n3,4\n")
    with distributed.Client(cluster), pytest.raises(lw.InputError, match="'2O' in line 5003"):
        lw.fit("y ~ x", lw._data.convert.open_files(lw.DataFile(tmp_path / "a.csv"), lw._data.engine.Dask()))


def test_an_unreachable_scheduler_is_one_message(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # It is ours, and does not listen.
        done = command(
            "fit", "data.csv", "--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}", timeout=60
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"Cannot reach a Dask scheduler" in done.stderr


@pytest.mark.parametrize(
    "write", [lambda: DATA.to_csv(index=False).encode(), DATA.to_parquet], ids=["csv", "parquet"]
)
def test_standard_input_is_a_file_that_leaves_nothing_behind(write, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = command("fit", "-", "y ~ x", "--loss", "huber", "--json", input=write(), env=environment)
    assert_allclose(
        json.loads(done.stdout)["coef"], lw.fit("y ~ x", DATA, loss=lw.Huber(), missing="drop").coef
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_stops_with_no_output_no_traceback_and_no_file_left(name, tmp_path):
    (tmp_path / "old.svg").write_text("<svg>")
    arguments = [sys.executable, "-m", "leastwise", "fit", "-", "--plot", "old.svg"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
    ) as process:
        while not list(Path(tmp_path).glob("leastwise-*")) and process.poll() is None:
            time.sleep(0.02)
        time.sleep(0.1)
        process.send_signal(number := getattr(signal, name))
        process.wait(30)
        assert (process.returncode, process.stdout.read(), process.stderr.read().strip()) == (
            128 + number,
            b"",
            b"",
        )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.svg", "<svg>")]


@pytest.mark.parametrize(
    "mix",
    [
        lambda frame: frame.sort_values("g"),
        lambda frame: frame.set_index("g"),
        lambda frame: frame.shuffle("g"),
        lambda frame: frame.merge(frame[["g"]].drop_duplicates(), on="g", broadcast=False),
    ],
)
def test_columns_of_a_shuffled_frame_stay_paired(mix):
    x = np.random.default_rng(0).normal(size=2000)
    frame = mix(dd.from_pandas(pd.DataFrame({"x": x, "y": 1 + 2 * x, "g": np.arange(2000) % 50}), 6))
    assert_allclose(lw.fit(frame.x, frame.y).coef, [1, 2], rtol=1e-12)


def test_columns_that_dask_cuts_differently(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 4)), columns=list("abcy"))
    dd.from_pandas(frame, 8).to_parquet(tmp_path / "parts")
    lazy = dd.read_parquet(tmp_path / "parts")
    fits = [lw.fit(one[["a", "b"]], one.y, weights=one.c.abs()).coef for one in (lazy, frame)]
    assert_allclose(*fits, rtol=1e-13)


def test_a_null_in_an_arrow_dictionary_is_missing():
    table = pa.table({"g": pa.array(["a", "b", None, "a", "b"]).dictionary_encode(), "y": [1, 2, 100, 1, 2]})
    assert lw.fit("y ~ g", table, missing="drop").coef.tolist() == [1, 1]
