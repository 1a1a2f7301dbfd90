import gc
import os
import sys
from functools import partial
from pathlib import Path

import matplotlib as mpl
import pytest
from hypothesis import settings

from leastwise import _thresholds
from leastwise._cli.main import main

mpl.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # For the workers and commands that start from here. Idle BLAS threads would spin on each other's cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    # A full collection searches all that has been imported and compiled, nearly none of which is garbage.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data sets, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data sets are absent")
    return folder


@pytest.fixture(params=["one block", "many blocks"])
def any_size(request, monkeypatch):
    """Run a test as it is, and again with its rows treated as a large problem's are."""
    if request.param == "many blocks":
        monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
        monkeypatch.setattr(_thresholds, "BLOCK_ROWS", 3)
        monkeypatch.setattr(_thresholds, "SAMPLE_ROWS", 2)
    return request.param


def stream(monkeypatch, chunk_bytes=900, cells=150):
    """Have small files treated as large ones are, in pieces of about so many bytes or cells."""
    sizes = {
        "HELD_CELLS": 0,
        "SPOOLED_BYTES": 0,
        "CHUNK_BYTES": chunk_bytes,
        "TAIL_BYTES": 2 * chunk_bytes,
        "STRETCH_BYTES": 3 * chunk_bytes,
        "PIECE_CELLS": cells,
        "LISTED_FOLD_ROWS": 0,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(_thresholds, name, size)


@pytest.fixture
def streamed(monkeypatch):
    return partial(stream, monkeypatch)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("x,site,w,y\n1,a,1,3\n2,b,2,5\n3,a,1,\n4,b,3,9\n5,a,1,12\n6,a,2,13\n")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["leastwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(params=["frame", "file", "streamed", "dask"])
def source(request, tmp_path, streamed):
    """It gives what to pass for a frame's rows."""
    import dask.dataframe as dd

    if request.param == "streamed":
        streamed(chunk_bytes=200)

    def of(frame):
        if request.param in ("frame", "dask"):
            return dd.from_pandas(frame, 3) if request.param == "dask" else frame
        frame.to_csv(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv", index=False)
        if request.param == "streamed":
            streamed(chunk_bytes=max(200, path.stat().st_size // 10))
        return path

    return of
