"""Time large files, Dask, groups and windows beside their peers.

Run it on a quiet machine: `python benchmarks/scale.py [WORD ...]`. Words choose cases by name. It
writes 3 GB of files to the temporary folder.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
from pyarrow import parquet
from timing import describe_machine, exact, run, speed

import leastwise as lw

PEERS = {
    "pandas + scikit-learn": """
import pandas as pd
from sklearn.linear_model import LinearRegression
table = pd.read_{kind}(path)
model = LinearRegression().fit(table.drop(columns="y"), table["y"])
coef = [model.intercept_, *model.coef_]
""",
    "Polars + polars-ds": """
import polars as pl, polars_ds as pds
table = pl.read_{kind}(path)
*slopes, bias = table.select(pds.lin_reg(*table.columns[:-1], target="y", add_bias=True)).item()
coef = [bias, *slopes]
""",
}


def linear_data(rows, columns):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, columns))
    return X, 3 + X @ np.linspace(1, 2, columns) + random.normal(size=rows)


def frame_of(X, y):
    return pl.DataFrame({**{f"x{j}": column for j, column in enumerate(X.T)}, "y": y})


def files(folder):
    print("| Whole command | Seconds | Peak MB | Digits in common with ours | Ratio |\n|---|--:|--:|--:|--:|")
    for kind, size, rows in (("csv", "1 GB CSV", 2_450_000), ("parquet", "2 GB Parquet", 11_700_000)):
        path = Path(folder) / f"benchmark.{kind}"
        # In a process of its own, whose memory the others do not inherit.
        subprocess.run([sys.executable, __file__, "--write", path, str(rows)], check=True)
        seconds, peak, right = run("-m", "leastwise", "fit", path, "--json")
        print(f"| {size}: leastwise | {seconds:.2f} | {peak:,.0f} | | |", flush=True)
        for peer, script in PEERS.items():
            lines = (
                f"import json\npath = {str(path)!r}",
                script.format(kind=kind),
                "print(json.dumps(dict(coef=coef)))",
            )
            theirs, peak, coef = run("-c", "".join(lines))
            common = exact.digits(coef, right)
            print(f"| {peer} | {theirs:.2f} | {peak:,.0f} | {common:.1f} | {theirs / seconds:.1f}× |")
        seconds, peak, _ = run("-m", "leastwise", "fit", *[path] * 10, "--json")
        print(f"| Ten such files: leastwise | {seconds:.2f} | {peak:,.0f} | | |", flush=True)
    print()


def write(path, rows):
    frame = frame_of(*linear_data(rows, 20))
    frame.write_csv(path) if path.endswith("csv") else parquet.write_table(frame.to_arrow(), path)


def dask_array(rows, columns):
    X, y = linear_data(rows, columns)
    right = exact.least_squares_of_many_rows(X[: 2**23], y[: 2**23]).coef if rows <= 2**23 else refined(X, y)
    A = da.from_array(np.c_[np.ones(rows), X], chunks=(500_000, -1), name=False).persist()
    lazy, targets = (da.from_array(v, chunks=(500_000, -1)[: v.ndim], name=False).persist() for v in (X, y))
    return (
        lambda: lw.fit(lazy, targets).coef,
        {"dask lstsq": lambda: da.linalg.lstsq(A, targets)[0].compute()},
        right,
    )


def refined(X, y):
    """With the gradient in extended precision."""
    coef, cuts = np.zeros(X.shape[1] + 1, np.longdouble), range(0, len(y), 10_000)
    blocks = [(np.c_[np.ones(len(y[k : k + 10_000])), X[k : k + 10_000]], y[k : k + 10_000]) for k in cuts]
    gram = sum(A.T @ A for A, _ in blocks)
    for _ in range(2):
        coef += np.linalg.solve(gram, sum((b - A @ coef) @ A for A, b in blocks).astype(float))
    return coef


def accumulator(rows, columns, chunk):
    X, y = linear_data(rows, columns)

    def ours():
        sums = lw.Accumulator()
        for start in range(0, rows, chunk):
            sums.add(X[start : start + chunk], y[start : start + chunk])
        return sums.fit().coef

    def peer():
        triangle = np.empty((0, columns + 2))
        for start in range(0, rows, chunk):
            more = np.c_[np.ones(chunk), X[start : start + chunk], y[start : start + chunk]]
            triangle = np.linalg.qr(np.vstack([triangle, more]), mode="r")
        return np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1])

    return ours, {"NumPy QR by chunks": peer}, exact.least_squares_of_many_rows(X, y).coef


CASES = {
    "Dask array, 20M × 20": partial(dask_array, 20_000_000, 20),
    "Accumulator, 1M × 20 in chunks of 50,000": partial(accumulator, 1_000_000, 20, 50_000),
    "Accumulator, 1000 × 5 row by row": partial(accumulator, 1000, 5, 1),
}

if __name__ == "__main__":
    words = sys.argv[1:]
    if words[:1] == ["--write"]:
        sys.exit(write(words[1], int(words[2])))
    describe_machine("numpy", "numba", "pyarrow", "pandas", "scikit-learn", "polars", "polars-ds", "dask")
    if not words or "files" in words:
        with tempfile.TemporaryDirectory() as folder:
            files(folder)
    speed(CASES, words)
