"""Time SGD and the robust losses beside their peers, with the loss that each leaves beside its time.

Run it on a quiet machine: `python benchmarks/iterative.py [WORD ...]`. Words choose cases by name.
"""

import sys
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import HuberRegressor, QuantileRegressor, SGDRegressor
from sklearn.preprocessing import StandardScaler
from timing import describe_machine, milliseconds, timed

import leastwise as lw


def raw_data(rows, columns, correlation=0.0, tails=None):
    """In mixed units, with noise of variance 1 unless it has heavy `tails`."""
    random = np.random.default_rng(rows + columns)
    X = random.normal(size=(rows, columns)) * (1 - correlation) ** 0.5
    X += correlation**0.5 * random.normal(size=(rows, 1))
    noise = random.standard_t(tails, size=rows) if tails else random.normal(size=rows)
    y = 3 + X @ random.normal(size=columns) + noise
    return X * np.geomspace(0.01, 1000, columns) + 100, y


def descent(rows, columns, correlation=0.0):
    X, y = raw_data(rows, columns, correlation)
    Z, best = StandardScaler().fit_transform(X), lw.fit(X, y).predict(X)
    peers = {"SGDRegressor": (lambda: SGDRegressor(random_state=0).fit(Z, y), Z)}
    return (lambda: lw.fit(X, y, solver=lw.SGD()), X), peers, lambda fitted: np.mean((fitted - best) ** 2)


def sparse_descent(rows, columns, entries, skewed=False):
    """The peer has no penalty either, and the step that served it best. Ours goes on to a lower loss."""
    random = np.random.default_rng(columns)
    places = (columns * random.random(rows * entries) ** (3 if skewed else 1)).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * entries
    X = sparse.csr_array((random.normal(size=len(places)), places, starts), shape=(rows, columns))
    X.sum_duplicates()
    y = 3 + X @ random.normal(size=columns) + random.normal(size=rows)
    A = sparse.hstack([np.ones((rows, 1)), X], format="csr")
    A = A / sparse.linalg.norm(A, axis=0)
    best = A @ lsqr(A, y, atol=1e-10, btol=1e-10)[0]
    options = {"penalty": None, "random_state": 0}
    peers = {
        "SGDRegressor": (lambda: SGDRegressor(**options).fit(X, y), X),
        "the same, tuned": (
            lambda: SGDRegressor(learning_rate="constant", eta0=0.02, average=2 * rows, **options).fit(X, y),
            X,
        ),
    }
    return (lambda: lw.fit(X, y, solver=lw.SGD()), X), peers, lambda fitted: np.mean((fitted - best) ** 2)


def huber(rows, columns, correlation=0.0):
    """The peer has another rule for its scale, so the loss is that at the scale of rlm's rule."""
    X, y = raw_data(rows, columns, correlation, tails=3)
    Z, A = StandardScaler().fit_transform(X), sm.add_constant(StandardScaler().fit_transform(X))
    exact = sm.RLM(y, A).fit(tol=1e-13, conv="coefs", maxiter=200)

    def excess(fitted):
        losses = [
            lw.Huber().values(y - values, exact.scale).mean() for values in (fitted, exact.fittedvalues)
        ]
        return losses[0] - losses[1]

    peers = {
        "HuberRegressor": (lambda: HuberRegressor().fit(Z, y), Z),
        "RLM": (lambda: sm.RLM(y, A).fit(), A),
    }
    return (lambda: lw.fit(X, y, loss=lw.Huber()), X), peers, excess


def quantile(rows, columns, q, correlation=0.0):
    X, y = raw_data(rows, columns, correlation, tails=3)
    A, loss = sm.add_constant(StandardScaler().fit_transform(X)), lw.Quantile(q)
    lowest = lw.fit(X, y, loss=loss).train_loss
    peers = {"QuantReg": (lambda: sm.QuantReg(y, A).fit(q), A)}
    if rows <= 5000:  # Beyond, it takes minutes.
        peers["QuantileRegressor"] = lambda: QuantileRegressor(quantile=q, alpha=0).fit(A[:, 1:], y), A[:, 1:]
    return (lambda: lw.fit(X, y, loss=loss), X), peers, lambda fitted: loss.scores(y - fitted).mean() - lowest


CASES = {
    "SGD, 1M × 20": partial(descent, 1_000_000, 20),
    "SGD, 1M × 20, correlation 0.99": partial(descent, 1_000_000, 20, 0.99),
    "SGD, 200k × 200, correlation 0.5": partial(descent, 200_000, 200, 0.5),
    "SGD, 1000 × 10": partial(descent, 1000, 10),
    "SGD, sparse 1M × 100,000, 20 a row": partial(sparse_descent, 1_000_000, 100_000, 20),
    "SGD, sparse 300k × 20,000, 50 a row, skewed": partial(sparse_descent, 300_000, 20_000, 50, True),
    "Huber, 200k × 20": partial(huber, 200_000, 20),
    "Huber, 2M × 5, correlation 0.9": partial(huber, 2_000_000, 5, 0.9),
    "Huber, 200 × 5": partial(huber, 200, 5),
    "Median, 200k × 20": partial(quantile, 200_000, 20, 0.5),
    "Quantile 0.95, 1M × 5, correlation 0.9": partial(quantile, 1_000_000, 5, 0.95, 0.9),
    "Median, 3000 × 20": partial(quantile, 3000, 20, 0.5),
    "Median, 200 × 5": partial(quantile, 200, 5, 0.5),
}


def measured(function, x, excess):
    seconds, model = timed(function)
    left = excess(model.predict(x))
    return seconds, f"{milliseconds(seconds)} | {f'{left:.0e}' if left > 1e-14 else '< 1e-14'}"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|statsmodels")
    describe_machine("numpy", "scipy", "numba", "scikit-learn", "statsmodels")
    print(
        "| Work | leastwise, ms | excess loss | Peer | ms | excess loss | Ratio |\n"
        "|---|--:|--:|---|--:|--:|--:|"
    )
    for name in (name for name in CASES if not sys.argv[1:] or any(word in name for word in sys.argv[1:])):
        ours, peers, excess = CASES[name]()
        seconds, cells = measured(*ours, excess)
        left = f"| {name} | {cells}"
        for peer, theirs in peers.items():
            peer_seconds, cells = measured(*theirs, excess)
            print(f"{left} | {peer} | {cells} | {peer_seconds / seconds:.1f}× |", flush=True)
            left = "| | |"
