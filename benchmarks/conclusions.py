"""How often 95% intervals hold the truth, by seeded simulation, and what the safer defaults cost.

Run it on a quiet machine: `python benchmarks/conclusions.py`. R's robustbase must be installed.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import describe_machine, milliseconds, timed

import leastwise as lw

TRIALS = 2000
SERIES = Path(__file__).resolve().parents[2] / "shared" / "data" / "real"
START = np.datetime64("2000-01-01")


def holds(ends, truth):
    return (ends[0] < truth) & (truth < ends[1])


def noise(random, coef, length):
    return lfilter([1], [1, *np.negative(coef)], random.normal(size=length + 300))[300:]


def huber(random):
    x = np.linspace(1, 50, 40)
    return holds(lw.fit(x, 1 + 2 * x + random.normal(0, x), sigma=x, loss=lw.Huber()).coef_interval(), [1, 2])


def bisquare(random):
    x = np.r_[random.normal(size=48), random.normal(10, 0.5, 12)]
    y = np.where(x > 6, -20, x) + random.normal(size=60)
    return holds(lw.fit(x, y, loss=lw.Bisquare()).coef_interval(), [0, 1])


def calibration(random):
    def read(conc):
        return 0.5 + 3 * conc + random.normal(0, 0.1 * conc)

    conc, unknown = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 2), np.array([1.5, 10, 80])
    fit = lw.fit("area ~ conc", {"conc": conc, "area": read(conc)}, weights="1/conc^2")
    return holds(fit.invert(read(unknown), within=(0, 200))[1:], unknown)


def trend(coef, dates=200, rows_each=1):
    def trial(random):
        days = np.arange(dates).repeat(rows_each)
        y = noise(random, coef, dates)[days] + random.normal(size=len(days)) * (rows_each > 1)
        return [
            holds(lw.fit(START + days, y, errors=own).coef_interval(), 0)[1]
            for own in (None, lw.Independent())
        ]

    return trial


def coverage():
    cases = {
        "`Huber`, sigma ∝ x: intercept, slope": huber,
        "`Bisquare`, 20% bad rows far out in x: intercept, slope": bisquare,
        "`invert`, weights 1/conc²: at 1.5, 10 and 80": calibration,
        **{
            f"Trend, φ = {coef}": trend(coef)
            for coef in ([0], [0.2], [0.5], [0.8], [0.95], [0.5, 0.3], [1.3, -0.7])
        },
        "Trend, φ = [0.8], 50 dates": trend([0.8], 50),
        "Trend, φ = [0.8], 2 noisy rows a date": trend([0.8], rows_each=2),
    }
    print("| Case | Covered, % |\n|---|--:|")
    for name, trial in cases.items():
        random = np.random.default_rng(0)
        shares = 100 * np.mean([trial(random) for _ in range(TRIALS)], axis=0)
        shown = (
            "{:.1f} ({:.0f})".format(*shares)
            if "Trend" in name
            else ", ".join(f"{own:.1f}" for own in shares)
        )
        print(f"| {name} | {shown} |", flush=True)


def forecasts():
    trends = {
        "co2_monthly": "value ~ poly(date, 2)",
        "air_passengers": "log(value) ~ date",
        "nottingham": "value ~ date",
    }
    print("| Series | Trend | Covered, % | Width |\n|---|---|--:|--:|")
    for name, formula in trends.items():
        frame, found = pd.read_csv(SERIES / f"{name}.csv", parse_dates=["date"]), []
        y = np.log(frame.value) if "log" in formula else frame.value
        for origin in range(len(frame) // 2, len(frame) - 23):
            for errors in (None, lw.Independent()):
                fit = lw.fit(f"{formula} + fourier(date, 3, 365.25)", frame[:origin], errors=errors)
                ends = fit.interval(frame[origin : origin + 24])
                found.append(
                    [100 * holds(ends, y[origin : origin + 24]).mean(), np.diff(ends, axis=0).mean()]
                )
        (ours, width), (textbook, narrow) = np.reshape(found, (-1, 2, 2)).mean(axis=0)
        print(f"| {name} | `{formula}` | {ours:.0f} ({textbook:.0f}) | {width / narrow:.2f}× |", flush=True)


def by_lmrob(x, y):
    """Its least time of three, and its coefficients."""
    script = """d <- read.csv("rows.csv"); set.seed(1)
    times <- replicate(3, system.time(m <<- robustbase::lmrob(y ~ ., d))[["elapsed"]])
    cat(min(times), coef(m))"""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(x).assign(y=y).to_csv(Path(folder) / "rows.csv", index=False)
        seconds, *coef = map(float, subprocess.check_output(["Rscript", "-e", script], cwd=folder).split())
    return seconds, np.array(coef)


def costs():
    random = np.random.default_rng(0)
    print("| Work | leastwise, ms | Beside | ms | Ratio | Largest difference |\n|---|--:|---|--:|--:|--:|")

    def show(name, ours, beside, theirs):
        difference = abs(ours[1].coef - getattr(theirs[1], "coef", theirs[1])).max()
        times = f"{milliseconds(ours[0])} | {beside} | {milliseconds(theirs[0])}"
        print(f"| {name} | {times} | {theirs[0] / ours[0]:.2f}× | {difference:.0e} |", flush=True)

    x = random.normal(size=(100_000, 10))
    y = x.sum(axis=1) + random.normal(size=100_000)
    x[:20_000, 0], y[:20_000] = random.normal(10, 1, 20_000), random.normal(-20, 1, 20_000)
    x, y = x[order := random.permutation(100_000)], y[order]
    show(
        "`Bisquare`, 100,000 × 10, 20% bad",
        timed(lambda: lw.fit(x, y, loss=lw.Bisquare())),
        "lmrob",
        by_lmrob(x, y),
    )
    for rows, coef in [(200, 0), (200, 0.8), (1_000_000, 0), (1_000_000, 0.8)]:
        data = {"t": START + np.arange(rows).astype("m8[m]"), "y": noise(random, [coef], rows)}
        calls = (lambda d=data, e=own: lw.fit("y ~ t", d, errors=e) for own in (None, lw.Independent()))
        ours, plain = map(timed, calls)
        show(f"Trend, {rows:,} dates, φ = {coef}", ours, "`Independent()`", plain)


if __name__ == "__main__":
    describe_machine("numpy", "scipy", "numba")
    for table in (costs, coverage, *[forecasts] * SERIES.is_dir()):
        table()
        print()
