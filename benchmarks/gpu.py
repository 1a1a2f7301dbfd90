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


def problem(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows // SHRINK, columns))
    return X, X @ random.normal(size=columns) + random.normal(size=len(X))


def row(work, library, ours, right, peers):
    seconds, found = timed(ours)
    left = f"| {work} | {library.name} | {milliseconds(seconds)} | {exact.digits(found, right):.1f}"
    for name, peer in peers.items():
        try:
            peer_seconds, found = timed(peer)
        except (MemoryError, RuntimeError) as error:
            print(f"{left} | {name} | {type(error).__name__} | | |")
            continue
        digits = f"{exact.digits(found, right):.1f}" if found.shape == right.shape else ""
        print(f"{left} | {name} | {milliseconds(peer_seconds)} | {digits} | {peer_seconds / seconds:.1f}× |")


def plain(library, rows, columns):
    X, y = problem(rows, columns)
    x, A, b = map(library.put, (X, np.c_[np.ones(len(X)), X], y))
    peers = {"lstsq": lambda: library.lstsq(A, b), "X.T @ X": lambda: library.fetched(x.T @ x)}
    row(f"{len(X):,} × {columns}", library, lambda: lw.fit(x, b).coef, lw.fit(X, y).coef, peers)


def beside_the_cpu(library, work, X, y, call):
    x, b = library.put(X), library.put(y)
    row(work, library, lambda: call(x, b), call(X, y), {"leastwise on the CPU": lambda: call(X, y)})


def main(libraries):
    describe_machine("numpy", "array-api-compat")
    print(*(f"{one.name} {one.module.__version__} on {one.card()}" for one in libraries), sep="\n")
    print("\nDigits are beside leastwise on the CPU.\n")
    print("| Work | Arrays | leastwise, ms | digits | Peer | ms | digits | Ratio |\n" + "|---" * 8 + "|")
    ridges = [lw.Ridge(strength) for strength in np.geomspace(1e-6, 1, 50)]
    for library in libraries:
        for shape in [(20_000_000, 20), (5_000_000, 100), (500_000, 1000)]:
            plain(library, *shape)
        x = np.random.default_rng(0).uniform(-3, 3, 10**8 // SHRINK)
        y = np.sin(x) + np.random.default_rng(1).normal(0, 0.1, len(x))
        work = f"Degree 10, {len(x):,} points"
        beside_the_cpu(library, work, x, y, lambda x, y: lw.fit(x, y, basis=lw.Polynomial(10)).coef)
        X, y = problem(5_000_000, 100)
        work = f"10 folds × 50 strengths, {len(X):,} × 100"
        beside_the_cpu(library, work, X, y, lambda x, y: lw.select(x, y, penalty=ridges, cv=10).loss)


if __name__ == "__main__":
    found = [Library(name) for name in ("torch", "cupy") if importlib.util.find_spec(name)]
    if not (usable := [one for one in found if one.module.cuda.is_available()]):
        sys.exit("This needs a CUDA device, and PyTorch or CuPy.")
    main(usable)
