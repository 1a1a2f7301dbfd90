"""Running blocks on the threads that the user allows. No limit is ever changed."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import numba
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "leastwise"


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in parallel. The threads end with the call, so a forked process inherits none."""
    nested = threading.current_thread().name.startswith(_WORKER)
    workers = min(len(items), thread_limit()) if len(items) > 1 and not nested else 1
    if workers == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers, _WORKER) as pool:
        yield from pool.map(function, items)


def thread_limit() -> int:
    """The strictest of the limits set on BLAS, on numba, by OMP_NUM_THREADS and by processor affinity."""
    limits = [numba.config.NUMBA_NUM_THREADS, *(blas.num_threads for blas in _blas().lib_controllers)]
    with suppress(AttributeError):  # Only Linux has it.
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    with suppress(ValueError):
        # Raises unless numba's threads are running. Asking for their number would start them.
        numba.threading_layer()
        limits.append(numba.get_num_threads())
    return max(1, min(limit for limit in limits if limit is not None))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
