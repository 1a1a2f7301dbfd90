"""What the benchmarks share: timing, and the table of times and digits."""

import compileall
import importlib.metadata
import os
import platform
import sys
import time
from pathlib import Path

import numpy as np

import leastwise

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import exact


def timed(function):
    """The fastest of the calls after the first, over about two seconds, and the last answer.

    The first is left out so that what one call costs the next, such as spinning threads, is counted.
    """
    time.sleep(0.3)  # Idle BLAS threads spin for a while, and would slow the next contender.
    times, start = [], time.perf_counter()
    while len(times) < (4 if sum(times) < 6 else 2) or time.perf_counter() - start < 2:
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
