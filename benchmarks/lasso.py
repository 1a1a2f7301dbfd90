"""Lassos, subsets and components beside glmnet, leaps, scikit-learn, adelie, celer and ikpls.

It needs R with glmnet and leaps. adelie and celer run in the interpreter that PEERS_PYTHON names, since they
have no build for ours. Arguments choose the rows whose names hold them.
"""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse
from timing import describe_machine, milliseconds, timed

import leastwise as lw

OLDER = dict.fromkeys(["adelie", "celer"], os.environ.get("PEERS_PYTHON", sys.executable))
PATIENCE = 60  # Seconds for one peer.
IN_R = """suppressMessages({{library(glmnet); library(leaps)}})
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); folds <- read("folds") + 1; grid <- read("grid")
x <- if (file.exists("x")) matrix(read("x"), length(y), byrow = TRUE) else
    sparseMatrix(read("rows") + 1, read("columns") + 1, x = read("values"), dims = c(length(y), {terms}))
times <- c()
while (length(times) < 2 || sum(times) < 2) {{
    start <- Sys.time(); loss <- {call}; times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    if (sum(times) > 5) break
}}
cat(sprintf("[%s]", paste(format(c(min(times), loss), digits = 17), collapse = ",")))"""
CALLS = {
    "cv.glmnet": "cv.glmnet(x, y, lambda = grid, foldid = folds, standardize = FALSE)$cvm",
    "leaps": """{ search <- function(rows) regsubsets(x[rows, ], y[rows], nvmax = ncol(x)); search(folds > 0)
        rowSums(sapply(1:10, function(k) sapply(coef(search(folds != k), grid), function(b)
            sum((y[folds == k] - b[1] - x[folds == k, names(b)[-1], drop = FALSE] %*% b[-1])^2)
        ))) / length(y) }""",
}


def of_peer(name, x, y, folds, grid):
    """Its least time and its validation losses, or None if it takes too long."""
    with tempfile.TemporaryDirectory() as folder:
        entries = scipy.sparse.coo_array(x) if scipy.sparse.issparse(x) else None
        arrays = (
            {"x": x}
            if entries is None
            else {"rows": entries.row, "columns": entries.col, "values": entries.data}
        )
        for file, values in (arrays | {"y": y, "folds": folds, "grid": grid}).items():
            np.asarray(values, float).tofile(Path(folder) / file)
        call = [
            OLDER.get(name, sys.executable),
            Path(__file__).with_name("sparse_peers.py"),
            name,
            str(x.shape[1]),
        ]
        if name in CALLS:
            script = IN_R.format(call=CALLS[name], terms=x.shape[1])
            script = script.replace("times <- c()", 'colnames(x) <- paste0("x", 1:ncol(x)); times <- c()')
            call = ["Rscript", "-e", script]
        try:
            printed = subprocess.run(
                call, cwd=folder, stdout=subprocess.PIPE, timeout=PATIENCE, check=True
            ).stdout
        except subprocess.TimeoutExpired:
            return None
    seconds, *losses = json.loads(printed)
    return seconds, np.array(losses)


def correlated(rows, terms, correlation=0.5, active=10, noise=3):
    """Neighbouring columns have this correlation."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, terms))
    for j in range(1, terms):
        x[:, j] = correlation * x[:, j - 1] + (1 - correlation**2) ** 0.5 * x[:, j]
    coef = np.zeros(terms)
    coef[random.choice(terms, active, replace=False)] = random.normal(size=active)
    return x, x @ coef + noise * random.normal(size=rows)


def scattered(rows, terms):
    random = np.random.default_rng(0)
    x = scipy.sparse.random_array((rows, terms), density=1e-3, rng=random, format="csr")
    return x, x[:, :200] @ random.normal(0, 3, 200) + random.normal(size=rows)


def spectra(rows, terms):
    """Thirty overlapping peaks, and noise."""
    random = np.random.default_rng(0)
    peaks = np.exp(-(((np.linspace(0, 1, terms) - random.random((30, 1))) / 0.04) ** 2))
    amounts = random.lognormal(size=(rows, 30))
    return amounts @ peaks + 0.05 * random.normal(size=(rows, terms)), amounts[:, 0] + 0.1 * random.normal(
        size=rows
    )


def compare(work, data, choices, grid, peers):
    """Our error is the most by which some losses differ from refitting, and a peer's is that from ours."""
    if sys.argv[1:] and not any(word in work for word in sys.argv[1:]):
        return
    x, y = data()
    grid, folds = grid(x, y), np.arange(len(y)) * 10 // len(y)  # The rows come in tens.

    def ours():
        return lw.select(x, y, cv=lw.KFold(10, shuffle=False), **choices(grid))

    seconds, choice = timed(ours)
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    error = 0
    for k in (choice.best_index, len(grid) - 1):
        own = {name: getattr(choice.candidates[k], name) for name in ("penalty", "constraint")}
        left = [
            y[folds == f] - lw.fit(x[folds != f], y[folds != f], **own).predict(x[folds == f])
            for f in range(10)
        ]
        error = max(error, abs(np.mean(np.concatenate(left) ** 2) / choice.loss[k] - 1))
    left = f"| {work} | {milliseconds(seconds)} | {error:.0e} | {peak:.0f}"
    for name in peers if not os.environ.get("NO_PEERS") else ():
        if found := of_peer(name, x, y, folds, grid):
            theirs, losses = found
            error = abs(losses / choice.loss[: len(losses)] - 1).max()
            print(
                f"{left} | {name} | {milliseconds(theirs)} | {error:.0e} | {theirs / seconds:.1f}× |",
                flush=True,
            )
        else:
            print(f"{left} | {name} | over {milliseconds(PATIENCE)} | | |", flush=True)
        left = "| | | |"
    if left != "| | | |":
        print(f"{left} | | | | |", flush=True)


def strengths(x, y):
    """From the least that selects nothing, down by scikit-learn's factor, or glmnet's if x is wide."""
    greatest = abs((y - y.mean()) @ x).max() / len(y)
    return np.geomspace(greatest, greatest * (1e-2 if x.shape[1] > len(y) else 1e-3), 100)


def lassos(grid):
    """Not every peer can standardise in each fold. That would cost us nothing."""
    return {"penalty": [lw.Lasso(strength, standardize=False) for strength in grid]}


def counts(kind):
    return lambda grid: {"constraint": [kind(int(count)) for count in grid]}


def main():
    describe_machine("numpy", "scipy", "numba")
    print("| Ten folds | leastwise, ms | Error | Extra MB | Peer | ms | Error | Ratio |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    peers = ["cv.glmnet", "LassoCV", "adelie", "celer"]
    for name, shape in {
        "300 × 20": (300, 20),
        "100k × 100": (100_000, 100),
        "1M × 20": (1_000_000, 20),
        "20k × 200, correlation 0.95": (20_000, 200, 0.95),
        "10k × 1000": (10_000, 1000),
        "200 × 10,000": (200, 10_000, 0.5, 10, 1),
    }.items():
        compare(f"Lasso, {name}", lambda shape=shape: correlated(*shape), lassos, strengths, peers)
    compare("Lasso, sparse 100k × 20,000", lambda: scattered(100_000, 20_000), lassos, strengths, peers)
    for name, shape in {
        "60 × 401": (60, 401),
        "1000 × 1000": (1000, 1000),
        "100k × 200": (100_000, 200),
    }.items():
        for kind, own in ((lw.PLS, ["ikpls"]), (lw.Principal, [])):
            compare(
                f"{kind.__name__}, {name}",
                lambda shape=shape: spectra(*shape),
                counts(kind),
                lambda *_: range(1, 21),
                own,
            )
    for terms in (30, 40):
        for active, name in ((10, "10 matter"), (0, "none matters")):
            compare(
                f"Subsets of {terms}, {name}",
                lambda terms=terms, active=active: correlated(500, terms, active=active),
                counts(lw.Subset),
                lambda x, _: range(1, x.shape[1] + 1),
                ["leaps"],
            )


if __name__ == "__main__":
    main()
