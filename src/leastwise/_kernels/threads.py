"""Running blocks on the threads that the user allows. No limit is ever changed."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

_AHEAD = 2  # Items for each thread, at most, that are taken before their answers are used.


class _Thread(threading.local):
    busy = False  # With an item, so that a map inside it stays on this thread.
    stop: threading.Event | None = None  # Set once the map that it works for is given up.
    pools: dict[int, ThreadPoolExecutor] | None = None


_here = _Thread()


@contextmanager
def kept_threads() -> Iterator[None]:
    """Maps inside this share their threads, since a new one takes a millisecond to reach a free core.

    The threads end with it, so a forked process inherits none.
    """
    outer, _here.pools = _here.pools, {} if _here.pools is None else _here.pools
    try:
        yield
    finally:
        pools, _here.pools = _here.pools, outer
        for pool in pools.values() if outer is None else ():
            pool.shutdown()


@contextmanager
def serially(stop: threading.Event | None = None) -> Iterator[None]:
    before, _here.busy, _here.stop = (_here.busy, _here.stop), True, stop
    try:
        yield
    finally:
        _here.busy, _here.stop = before


def may_use_threads() -> bool:
    return not _here.busy and thread_limit() > 1


def check_not_stopped() -> None:
    """For a long item, so that an error or Ctrl-C elsewhere need not wait for it."""
    if _here.stop and _here.stop.is_set():
        raise CancelledError


def ordered_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in parallel. The calling thread works too."""
    workers = 1 if _here.busy or (isinstance(items, Sized) and len(items) < 2) else thread_limit()
    if workers == 1:
        yield from map(function, items)
        return

    def run(item: Item) -> Result:
        with serially(stop):
            return function(item)

    stop = threading.Event()
    pools = _here.pools
    pool = ThreadPoolExecutor(workers - 1, "leastwise")
    pool = pool if pools is None else pools.setdefault(workers, pool)
    pending: deque[list[Any]] = deque()
    try:
        for item in items:
            pending.append([item, pool.submit(run, item)])
            if len(pending) > _AHEAD * workers:
                yield _first_answer(pending, run)
        while pending:
            yield _first_answer(pending, run)
    finally:
        stop.set()
        for _, future in pending:
            future.cancel()
        if pools is None:
            pool.shutdown()


def _first_answer[Result](pending: deque[list[Any]], run: Callable[[Any], Result]) -> Result:
    """While it is not ready, take over the items that no thread has begun. Errors still come in order."""
    for entry in pending:
        if not pending[0][1].done() and entry[1].cancel():
            entry[1] = Future()
            try:
                entry[1].set_result(run(entry[0]))
            except Exception as error:
                entry[1].set_exception(error)
    return pending.popleft()[1].result()


def merged[Result](
    ours: Result | None, theirs: Result | None, merge: Callable[[Result, Result], Result]
) -> Result | None:
    return theirs if ours is None else ours if theirs is None else merge(ours, theirs)


def merge_pairwise[Result](
    results: Iterable[Result | None], merge: Callable[[Result, Result], Result]
) -> Result | None:
    """Merge as a balanced tree, so that rounding grows with the logarithm of the count. None is nothing."""
    pending: list[Result] = []
    for count, result in enumerate((one for one in results if one is not None), start=1):
        pending.append(result)
        while len(pending) > count.bit_count():
            pending[-2:] = [merge(*pending[-2:])]
    while len(pending) > 1:
        pending[-2:] = [merge(*pending[-2:])]
    return pending[0] if pending else None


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
