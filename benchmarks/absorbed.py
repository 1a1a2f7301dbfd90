"""Absorbed categories beside R's fixest on two threads. Arguments choose the rows whose names hold them."""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from timing import describe_machine, milliseconds, timed

import exact  # isort: skip
import leastwise as lw

IN_R = """suppressMessages(library(fixest)); setFixest_nthreads(2); setFixest_notes(FALSE)
read <- function(name, kind = "double") readBin(name, kind, 1e7)
data <- data.frame(y = read("y"), x1 = read("x1"), x2 = read("x2"), x3 = read("x3"))
for (name in c({categories})) data[[name]] <- read(name, "integer")
times <- c()
while (length(times) < 3 && sum(times) < 8) {{
    start <- Sys.time()
    fit <- suppressWarnings(feols({formula}, data, vcov = {errors}, fixef.rm = "none")); errors <- se(fit)
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
cat(sprintf("[%s]", paste(format(c(min(times), coef(fit), errors), digits = 17), collapse = ",")))"""


def panel(rows, counts, movers=None):
    """The slopes are known exactly, as each level of `a` has a twin with the same x and opposite noise.

    With `movers`, each keeps to one level of `b`, but for that share, which also have a neighbouring one.
    """
    random, half, twins = np.random.default_rng(0), rows // 2, counts[0] // 2

    def normal(*shape):  # On a grid, so that sums are not rounded.
        return np.round(random.normal(size=shape) * 2**20) / 2**20

    codes = [random.integers(0, count, half) for count in (twins, *counts[1:])]
    if movers:
        homes, steps = random.integers(0, counts[1], twins), random.integers(1, 4, twins)
        steps *= random.random(twins) < movers
        codes[1] = (homes[codes[0]] + steps[codes[0]] * random.integers(0, 2, half)) % counts[1]
    effects = sum(normal(count)[own] for count, own in zip(counts, codes, strict=True))
    (is_twin, order), x = np.divmod(random.permutation(rows), half), normal(3, half) + effects
    data = {f"x{k + 1}": column[order] for k, column in enumerate(x)}
    data["y"] = (np.array(SLOPES) @ x + effects)[order] + (1 - 2 * is_twin) * normal(half)[order]
    data |= {name: own[order] for name, own in zip("abc", codes, strict=False)}
    return data | {"a": data["a"] + twins * is_twin}


SLOPES = [1.0, -0.5, 0.25]
CASES = {
    "5,000 levels, 500k rows": (500_000, [5000]),
    "The same as `C(a)`": (500_000, [5000]),
    "50,000 × 20 levels, 2M rows": (2_000_000, [50_000, 20]),
    "The same, clustered": (2_000_000, [50_000, 20]),
    "100,000 × 5,000 levels, 2M rows": (2_000_000, [100_000, 5000]),
    "With 5% movers, 1M rows": (1_000_000, [100_000, 5000], 0.05),
    "100,000 × 5,000 × 20 levels, 10M rows": (10_000_000, [100_000, 5000, 20]),
}


def of_fixest(data, formula, clustered):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in data.items():
            values.astype(np.int32 if name in "abc" else float).tofile(Path(folder) / name)
        categories = ", ".join(f'"{name}"' for name in data if name in "abc")
        script = IN_R.format(categories=categories, formula=formula, errors="~a" if clustered else '"iid"')
        printed = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, stdout=subprocess.PIPE, check=True
        ).stdout
    seconds, *numbers = json.loads(printed)
    return seconds, np.array(numbers[:3]), np.array(numbers[3:])


def compare(work, data):
    formula = f"y ~ x1 + x2 + x3 | {' + '.join(name for name in data if name in 'abc')}"
    own = formula.replace("| a", "+ C(a)") if "C(a)" in work else formula
    errors = lw.Clustered("a") if "clustered" in work else None

    def ours():
        fit = lw.fit(own, data, errors=errors)
        slopes = slice(first := fit.names.index("x1"), first + 3)
        return fit.coef[slopes], fit.stderr[slopes]

    seconds, (coef, stderr) = timed(ours)
    line = f"| {work} | {milliseconds(seconds)} | {exact.digits(coef, SLOPES):.1f} | {megabytes(ours):.0f} |"
    if not os.environ.get("NO_PEERS"):
        theirs, coef, their_errors = of_fixest(data, formula, bool(errors))
        apart = abs(their_errors / stderr - 1).max()
        line += f" {milliseconds(theirs)} | {exact.digits(coef, SLOPES):.1f} |"
        line += f" {apart:.0e} | {theirs / seconds:.1f}× |"
    print(line, flush=True)


def awkward():
    """A category as a term, beside the same request on tidy input."""
    random, warned = (
        np.random.default_rng(0),
        warnings.catch_warnings(action="ignore", category=lw.RankWarning),
    )

    def rows(count, levels, alone=0):
        g, x = (
            np.append(levels + np.arange(alone), random.integers(0, levels, count - alone)),
            random.normal(size=count),
        )
        return {
            "g": g,
            "x": x,
            "constant": np.sin(g),
            "state": g // 20,
            "y": x + np.sin(g) + random.normal(size=count),
        }

    data, formula = rows(100_000, 1000), "y ~ x + C(g)"
    cases = {
        "1,000 levels, 100k rows": partial(lw.fit, formula, data),
        "Clustered": partial(lw.fit, formula, data, errors=lw.Clustered("g")),
        "HC3": partial(lw.fit, formula, data, errors=lw.HC3()),
        "With a column that is constant in each level": partial(lw.fit, f"{formula} + constant", data),
        "Nested in 50 levels": partial(lw.fit, f"{formula} + C(state)", data),
        "Huber": partial(lw.fit, formula, data, loss=lw.Huber()),
        "3,000 levels": partial(lw.fit, formula, rows(100_000, 3000)),
        "10,000 levels": partial(lw.fit, formula, rows(100_000, 10_000)),
        "Leave-one-out, 320 levels, 20k rows": partial(lw.cross_validate, formula, rows(20_000, 320)),
        "With 20 more levels of one row": partial(lw.cross_validate, formula, rows(20_000, 320, 20)),
        "With 200": partial(lw.cross_validate, formula, rows(20_000, 320, 200)),
    }
    print("\n| `y ~ x + C(g)` | ms | Extra MB |\n|---|--:|--:|")
    with warned:
        for work, call in cases.items():
            print(f"| {work} | {milliseconds(timed(call, 0.5)[0])} | {megabytes(call):.0f} |", flush=True)


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    describe_machine("numpy", "scipy", "numba")
    print("| Absorbed | leastwise, ms | digits | Extra MB | fixest, ms | digits | Errors apart | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for work, shape in CASES.items():
        if not sys.argv[1:] or any(word in work for word in sys.argv[1:]):
            compare(work, panel(*shape))
    if not sys.argv[1:]:
        awkward()
