"""What our own algebra, our thread handling and numba's private interfaces buy, end to end.

Each row times a call as it is, and with that one piece replaced by the library's plain way.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

import numpy as np
from timing import describe_machine, milliseconds, timed

import leastwise as lw
from leastwise._kernels import dense, threads


@contextmanager
def replaced(ours, plain):
    """In every module that has imported it."""
    name = ours.__name__
    homes = [one for key, one in sys.modules.items() if "leastwise." in key and vars(one).get(name) is ours]
    for home in homes:
        setattr(home, name, plain)
    yield
    for home in homes:
        setattr(home, name, ours)


def call_on(rows, terms, function, **options):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, terms))
    y = x.sum(axis=1) + random.normal(size=rows)
    function(x, y, **options)  # It imports all that it needs.
    return lambda: function(x, y, **options)


def row(piece, work, ours, plain):
    print(
        f"| {piece} | {work} | {milliseconds(ours)} | {milliseconds(plain)} | {plain / ours:.2f}× |",
        flush=True,
    )


def compare(piece, work, call, *replacements):
    """Taking turns."""
    ours = plain = np.inf
    for _ in range(3):
        ours = min(ours, timed(call, 0.7)[0])
        with ExitStack() as stack:
            for pair in replacements:
                stack.enter_context(replaced(*pair))
            plain = min(plain, timed(call, 0.7)[0])
    row(piece, work, ours, plain)


def seconds_for(change, cache):
    """Of a new Python that makes a change and then runs the demo."""
    script = f"import leastwise._kernels.jit as jit\n{change}\nfrom leastwise.__main__ import start\nstart()"
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", script, "demo"], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def numbas_private_parts():
    cold = []
    for change in ("jit._OPTIONS.pop('_nrt')", ""):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(seconds_for(change, cache))
            if not change:
                plain = "from leastwise._kernels.disk_cache import KernelCache\ndel KernelCache.load_overload"
                warm = [min(seconds_for(one, cache) for _ in range(7)) for one in ("", plain)]
    row("No reference counting", "The demo, compiling", cold[1], cold[0])
    row("The disk cache", "The demo", warm[0], cold[1])
    row("Loading from it directly", "The demo", *warm)


if __name__ == "__main__":
    describe_machine("numpy", "numba")
    print("| Piece | Work | With it, ms | Without, ms | Gain |\n|---|---|--:|--:|--:|")
    ridge = {"function": lw.select, "penalty": lw.Ridge()}
    one_out, folds = call_on(10**6, 20, **ridge), call_on(100_000, 100, **ridge, cv=10)
    compare("`product`", "Ridge by leave-one-out, 1M × 20", one_out, (dense.product, np.matmul))
    compare("`product`", "Ridge by 10 folds, 100k × 100", folds, (dense.product, np.matmul))
    compare("`eigen`", "The same", folds, (dense.eigen, np.linalg.eigh))
    pool = threads.ThreadPoolExecutor
    waiting = threads._first_answer, lambda pending, _: pending.popleft()[1].result()
    one_more = pool, lambda count, name: pool(count + 1, name)
    for work, rows in (("A fit, 300k × 20", 300_000), ("A fit, 1M × 20", 10**6)):
        compare("The calling thread works too", work, call_on(rows, 20, lw.fit), waiting, one_more)
    numbas_private_parts()
