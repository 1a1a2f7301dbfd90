"""What the benchmarks share: answers in long double, timing, and the table of times and digits."""

import compileall
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import leastwise

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import exact

LONG = np.longdouble


def long_solve(matrix, right):
    """Refined with residuals in extended precision."""
    answer = np.zeros(right.shape, dtype=LONG)
    for _ in range(4):
        answer += np.linalg.solve(matrix.astype(float), (right - matrix @ answer).astype(float))
    return answer


def long_products(*columns):
    A = np.column_stack([np.ones(len(columns[0])), *columns]).astype(LONG)
    return sum(A[k : k + 999].T @ A[k : k + 999] for k in range(0, len(A), 999))


def command(*arguments):
    """What another Python prints."""
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def run(*arguments):
    """The least seconds of three runs, the peak megabytes, and the coefficients that it printed."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
            printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
            process.returncode = 0
        times.append(time.perf_counter() - start)
    return min(times), usage.ru_maxrss / 1024, np.array(json.loads(printed)["coef"])


def timed(function, seconds=1.5):
    """The fastest of the calls after the first, over about so many seconds, and the last answer.

    The first is left out so that what one call costs the next, such as spinning threads, is counted.
    """
    time.sleep(0.3)  # Idle BLAS threads spin for a while, and would slow the next contender.
    times, start = [], time.perf_counter()
    while len(times) < (4 if sum(times) < 6 else 2) or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - before)
    return min(times[1:]), answer


def milliseconds(seconds):
    return f"{float(f'{seconds * 1e3:.3g}'):,g}"


def speed(cases, words):
    """Each case gives our call, the peers' calls by name, and the right answer."""
    print("| Work | leastwise, ms | digits | Peer | ms | digits | Ratio |\n|---|--:|--:|---|--:|--:|--:|")
    for name in (name for name in cases if not words or any(word in name for word in words)):
        ours, peers, right = cases[name]()
        seconds, coef = timed(ours)
        left = f"| {name} | {milliseconds(seconds)} | {exact.digits(coef, right):.1f}"
        for peer, function in peers.items():
            peer_seconds, coef = timed(function)
            correct = "" if coef is None else f"{max(0, exact.digits(np.nan_to_num(coef), right)):.1f}"
            shown = milliseconds(peer_seconds)
            print(f"{left} | {peer} | {shown} | {correct} | {peer_seconds / seconds:.1f}× |", flush=True)
            left = "| | |"


def describe_machine(*packages):
    # As pip does. An editable install that may not write bytecode would compile its source at every start.
    compileall.compile_dir(Path(leastwise.__file__).parent, quiet=1)
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}\n")
