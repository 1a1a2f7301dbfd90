"""Threads, processes and memory."""

import multiprocessing
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(1_500_000, 3)), RANDOM.normal(size=1_500_000)


def coefficients(_=None):
    return lw.fit(X, Y).coef.tolist()


def threads_used():
    seen = set()
    lw.fit(X[:, 0], Y, basis=lw.Functions(lambda x: seen.add(threading.get_ident()) or x))
    return seen


def test_results_are_the_same_on_any_number_of_threads():
    with threadpool_limits(1):
        alone = coefficients()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(coefficients, range(8))) == [alone] * 8


def test_thread_limits_are_honoured_and_left_as_found(monkeypatch):
    coefficients()
    before, running = threadpool_info(), threading.active_count()
    coefficients()
    assert (threadpool_info(), threading.active_count()) == (before, running)
    with threadpool_limits(1):
        assert threads_used() == {threading.get_ident()}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads_used() == {threading.get_ident()}


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_fit_after_its_parent_has():
    right = coefficients()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(coefficients, range(2)).get(timeout=120) == [right] * 2


def in_chunks(X):
    frame = pl.DataFrame(X)
    return pl.concat([frame[:1000], frame[1000:]], rechunk=False)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.asarray, {}),
        (np.float32, {}),
        (pd.DataFrame, {}),
        (in_chunks, {}),
        (np.asarray, {"missing": "drop", "weights": np.arange(150_000) % 9}),
        (lambda X: X[:, 0], {"basis": lw.Spline(96)}),
        (lambda X: np.c_[X, X[:, 0]], {}),
    ],
    ids=["array", "float32", "pandas", "chunks", "dropped rows", "spline", "redundant"],
)
def test_a_hundred_columns_need_little_memory(form, options, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = form(RANDOM.uniform(size=(150_000, 100)))
    lw.fit(x, Y[:150_000], **options)
    tracemalloc.start()
    lw.fit(x, Y[:150_000], **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("cv", [lw.LeaveOneOut(), lw.KFold(10)], ids=str)
def test_memory_does_not_grow_as_rows_times_candidates(cv, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    ridges = list(map(lw.Ridge, np.logspace(-6, 1, 200)))
    lw.select(X[:99], Y[:99], penalty=ridges, cv=cv)
    tracemalloc.start()
    lw.select(X[:400_000], Y[:400_000], penalty=ridges, cv=cv)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # The residuals would take 640 MB.


def test_fitting_arrays_imports_nothing_heavy():
    script = "import sys, leastwise as lw; print(lw.fit([1, 2, 3], [1, 2, 4]), *sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "numpy" in loaded
    assert not {"matplotlib", "pandas", "polars", "sklearn", "click"} & set(loaded)
