"""Fits of arrays that are already on the GPU, beside the lstsq of PyTorch and of CuPy.

An argument divides the rows, for a smaller card.
"""

import importlib
import importlib.util
import sys

import numpy as np
from timing import describe_machine, exact, milliseconds, timed

import leastwise as lw

SHRINK = int(sys.argv[1]) if sys.argv[1:] else 1
SECONDS = 0.3  # For each timing.
PLAIN = [
    ("", (100_000, 10)),
    ("", (8_000_000, 20)),
    ("", (20_000_000, 20)),
    ("", (5_000_000, 100)),
    ("", (1_000_000, 300)),
    ("", (500_000, 1000)),
    (", float32", (5_000_000, 100, 1.0, np.float32)),
    (", no noise", (5_000_000, 100, 0.0)),
]


class Library:
    def __init__(self, name):
        self.name, self.module = name, importlib.import_module(name)

    def put(self, array):
        return self.module.asarray(array, **{"device": "cuda"} if self.name == "torch" else {})

    def fetched(self, array):
        """It waits for the device to finish."""
        return array.cpu().numpy() if self.name == "torch" else array.get()

    def card(self):
        if self.name == "torch":
            return self.module.cuda.get_device_name()
        return self.module.cuda.runtime.getDeviceProperties(0)["name"].decode()

    def lstsq(self, A, y):
        return self.fetched(self.module.linalg.lstsq(A, y[:, None], rcond=None)[0])[:, 0]


def problem(rows, columns, noise=1.0, dtype=float):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows // SHRINK, columns), dtype)
    return X, (X @ random.normal(size=columns) + noise * random.normal(size=len(X))).astype(dtype)


def row(work, library, ours, right, peers):
    seconds, found = timed(ours, SECONDS)
    left = f"| {work} | {library.name} | {milliseconds(seconds)} | {exact.digits(found, right):.1f}"
    for name, peer in peers.items():
        try:
            peer_seconds, found = timed(peer, SECONDS)
        except (MemoryError, RuntimeError) as error:
            print(f"{left} | {name} | {type(error).__name__} | | |", flush=True)
        else:
            digits = f"{exact.digits(found, right):.1f}" if found.shape == right.shape else ""
            ratio = f"{peer_seconds / seconds:.2g}×"
            print(f"{left} | {name} | {milliseconds(peer_seconds)} | {digits} | {ratio} |", flush=True)
        left = "| | | |"


def beside_lstsq(library, work, X, y, right):
    x, b = library.put(X), library.put(y)
    A = library.module.concatenate([x[:, :1] * 0 + 1, x], axis=1)
    peers = {"lstsq": lambda: library.lstsq(A, b)}
    peers |= {"X.T @ X": lambda: library.fetched(x.T @ x)} if library.name == "torch" else {}
    row(work, library, lambda: lw.fit(x, b).coef, right, peers)


def beside_the_cpu(library, work, X, y, call):
    x, b = library.put(X), library.put(y)
    row(work, library, lambda: call(x, b), call(X, y), {"leastwise on the CPU": lambda: call(X, y)})


def main(libraries):
    describe_machine("numpy", "array-api-compat")
    print(*(f"{one.name} {one.module.__version__} on {one.card()}" for one in libraries), sep="\n")
    print("\nDigits are beside leastwise on the CPU.\n")
    print("| Work | Arrays | leastwise, ms | digits | Peer | ms | digits | Ratio |\n" + "|---" * 8 + "|")
    for label, (rows, columns, *options) in PLAIN:
        X, y = problem(rows, columns, *options)
        right = lw.fit(X, y).coef
        for library in libraries:
            beside_lstsq(library, f"{len(X):,} × {columns}{label}", X, y, right)
    for rows in (30_000_000, 100_000_000):  # The larger needs a pass in double-double.
        x = np.random.default_rng(0).uniform(-3, 3, rows // SHRINK)
        y = np.sin(x) + np.random.default_rng(1).normal(0, 0.1, len(x))
        work = f"Degree 10, {len(x):,} points"
        beside_the_cpu(libraries[0], work, x, y, lambda x, y: lw.fit(x, y, basis=lw.Polynomial(10)).coef)
    X, y = problem(5_000_000, 100)
    ridges = [lw.Ridge(strength) for strength in np.geomspace(1e-6, 1, 50)]
    work = f"10 folds × 50 strengths, {len(X):,} × 100"
    beside_the_cpu(libraries[0], work, X, y, lambda x, y: lw.select(x, y, penalty=ridges, cv=10).loss)


if __name__ == "__main__":
    found = [Library(name) for name in ("torch", "cupy") if importlib.util.find_spec(name)]
    if not (usable := [one for one in found if one.module.cuda.is_available()]):
        sys.exit("This needs a CUDA device, and PyTorch or CuPy.")
    main(usable)
