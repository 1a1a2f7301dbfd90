"""Smooth terms beside R's mgcv and scam, many knots, and the coverage of bands. It needs those R packages."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import make_lsq_spline
from scipy.signal import lfilter
from timing import describe_machine, milliseconds, timed

import leastwise as lw

TRIALS = 400
ONE_BLAS = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Its threads would fight those of mgcv.
IN_R = """suppressMessages(library({package})); d <- readRDS("rows.rds"); times <- c()
while (length(times) < 2 || sum(times) < 2) {{
    start <- Sys.time(); m <- {call}; times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    if (sum(times) > 20) break
}}
cat(min(times), sqrt(mean((fitted(m) - d$truth)^2)))"""


def in_r(package, calls, data):
    """For each call, its least time and its error against the true curve."""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(data).to_csv(Path(folder) / "rows.csv", index=False)
        subprocess.run(["Rscript", "-e", 'saveRDS(read.csv("rows.csv"), "rows.rds")'], cwd=folder, check=True)
        scripts = {name: IN_R.format(package=package, call=call) for name, call in calls.items()}
        return {
            name: tuple(
                map(
                    float,
                    subprocess.check_output(["Rscript", "-e", script], cwd=folder, env=ONE_BLAS).split(),
                )
            )
            for name, script in scripts.items()
        }


def four_curves(rows, power=1, seed=0):
    """Gu and Wahba's (1991) test functions. The fourth is flat."""
    random = np.random.default_rng(seed)
    a, b, c, d = random.random((4, rows)) ** power
    truth = (
        2 * np.sin(np.pi * a) + np.exp(2 * b) + 0.2 * c**11 * (10 * (1 - c)) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    )
    return {"a": a, "b": b, "c": c, "d": d, "truth": truth, "y": truth + 2 * random.normal(size=rows)}


def show(work, formula, data, peers, **options):
    """`peers` gives theirs, from our fit."""
    seconds, fit = timed(lambda: lw.fit(formula, data, **options))
    error = np.sqrt(np.mean((fit.predict(data) - data["truth"]) ** 2))
    left = f"| {work} | {milliseconds(seconds)} | {error:.4f}"
    for name, (theirs, error) in peers(fit).items():
        print(
            f"{left} | {name} | {milliseconds(theirs)} | {error:.4f} | {theirs / seconds:.1f}× |", flush=True
        )
        left = "| | |"


def beside_r():
    print(
        "| Smooth terms | leastwise, ms | Error | Peer | ms | Error | Ratio |\n|---|--:|--:|---|--:|--:|--:|"
    )
    for rows, power in [(400, 1), (10_000, 1), (10_000, 4), (1_000_000, 1)]:
        data = four_curves(rows, power)

        def mgcv(fit, data=data, rows=rows):
            sizes = {name: 1 + sum(term.endswith(f"({name})") for term in fit.names) for name in "abcd"}
            formula = "y ~ " + " + ".join(f's({name}, bs = "cr", k = {size})' for name, size in sizes.items())
            calls = {"gam": f'gam({formula}, data = d, method = "REML")'} if rows <= 10_000 else {}
            calls |= {"bam": f"bam({formula}, data = d)"}
            calls |= {"bam, discrete": f"bam({formula}, data = d, discrete = TRUE, nthreads = 2)"}
            return in_r("mgcv", calls, data)

        show(f"Four, {rows:,} rows{', skewed x' * (power > 1)}", "y ~ s(a) + s(b) + s(c) + s(d)", data, mgcv)
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 10_000)
    data = {"x": x, "truth": np.tanh(3 * x), "y": np.tanh(3 * x) + 0.3 * random.normal(size=len(x))}
    call = {"scam": 'scam(y ~ s(x, bs = "mpi", k = 34), data = d)'}
    show(
        "Increasing, 10,000 rows",
        "y ~ s(x)",
        data,
        lambda _: in_r("scam", call, data),
        constraint=lw.Increasing(),
    )


def many_knots():
    print("| Knots, on 1M rows | leastwise, ms | Extra MB | Beside | ms | Ratio |\n|---|--:|--:|---|--:|--:|")
    random = np.random.default_rng(0)
    x = random.random(1_000_000)
    y = np.sin(9 * x) + random.normal(size=len(x))

    def row(work, ours, beside, theirs):
        seconds, other = timed(ours)[0], timed(theirs)[0]
        tracemalloc.start()
        ours()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"| {work} | {milliseconds(seconds)} | {peak:.0f} | {beside} "
            f"| {milliseconds(other)} | {other / seconds:.2f}× |",
            flush=True,
        )

    def spline(knots, x=x, y=y, **options):
        return lambda: lw.fit(x, y, basis=lw.Spline(knots), **options)

    for penalty in (lw.Smooth(1e-9), lw.Smooth()):
        row(f"5,000, `{penalty}`", spline(5000, penalty=penalty), "Ours with 50", spline(50, penalty=penalty))
    order = x.argsort()
    for knots in (50, 500):
        padded = np.pad(np.linspace(x.min(), x.max(), knots + 2), 3, mode="edge")

        def scipy(x, y, padded=padded):
            return make_lsq_spline(x, y, padded, method="norm-eq")

        row(
            f"{knots}, x in order",
            spline(knots, a := x[order], b := y[order]),
            "`make_lsq_spline`",
            lambda a=a, b=b: scipy(a, b),
        )
        row(
            f"{knots}, x in no order",
            spline(knots),
            "It, after sorting",
            lambda: scipy(x[by := x.argsort()], y[by]),
        )


def coverage():
    print("| 95% band of | Covered, % | Flat term called bent at 5%, % |\n|---|--:|--:|")

    def row(name, formula, draw, flat=None, **options):
        covered, p_values = [], []
        for seed in range(TRIALS):
            fit = lw.fit(formula, data := draw(seed), **options)
            lower, upper = fit.interval(data, "confidence")
            covered.append(np.mean((lower < data["truth"]) & (data["truth"] < upper)))
            p_values += [fit.term_p_values[flat]] if flat else []
        level = f"{100 * np.mean(np.array(p_values) < 0.05):.1f}" if flat else ""
        print(f"| {name} | {100 * np.mean(covered):.1f} | {level} |", flush=True)

    def one_curve(seed, draw_x, curve, rows=300, lasting=0, spoiled=0):
        random = np.random.default_rng(seed)
        x = draw_x(random, rows)
        noise = lfilter([(1 - lasting**2) ** 0.5], [1, -lasting], random.normal(size=rows + 100))[100:]
        day = np.datetime64("2020-01-01") + np.arange(rows)
        return {
            "x": x,
            "day": day,
            "truth": curve(x),
            "y": curve(x) + 0.4 * noise + 9 * (random.random(rows) < spoiled) * np.sign(noise),
        }

    def even(_, rows):
        return np.linspace(0, 1, rows)

    def wave(x):
        return np.sin(6 * x)

    four = "y ~ s(a) + s(b) + s(c) + s(d)"
    row("Four smooths, 400 rows", four, lambda seed: four_curves(400, 1, seed), "smooth(d)")
    row("The same, skewed x", four, lambda seed: four_curves(400, 4, seed), "smooth(d)")
    row("One, even x", "y ~ s(x)", lambda seed: one_curve(seed, even, wave))
    row(
        "One, lognormal x",
        "y ~ s(x)",
        lambda seed: one_curve(seed, lambda r, n: r.lognormal(size=n), np.log1p),
    )
    row(
        "`Increasing`",
        "y ~ s(x)",
        lambda seed: one_curve(seed, even, lambda x: np.tanh(12 * x - 6)),
        constraint=lw.Increasing(),
    )
    row(
        "`Huber`, 5% outliers",
        "y ~ s(x)",
        lambda seed: one_curve(seed, even, wave, spoiled=0.05),
        loss=lw.Huber(),
    )
    for lasting in (0.5, 0.8):
        row(
            f"Dates, φ = {lasting}",
            "y ~ s(day)",
            lambda seed, own=lasting: one_curve(seed, even, wave, lasting=own),
        )


if __name__ == "__main__":
    describe_machine("numpy", "scipy", "numba")
    for table in (beside_r, many_knots, coverage):
        if not sys.argv[1:] or table.__name__ in sys.argv:
            table()
            print()
