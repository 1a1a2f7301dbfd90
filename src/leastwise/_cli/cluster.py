"""Connecting to a Dask cluster, or starting one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import InputError, check_count
from .._sources.engine import Dask, Engine

_PATIENCE = 5  # Seconds for a scheduler to answer, and again for it to have a worker.


@contextmanager
def cluster(address: str | None, workers: int | None) -> Iterator[Engine]:
    if address is None and workers is None:
        yield Engine()
        return
    if address is not None and workers is not None:
        raise InputError("Pass --scheduler to use a cluster, or --workers to start one, not both.")
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install the extra: leastwise[dask].") from None
    logging.getLogger("distributed").setLevel(
        logging.CRITICAL
    )  # It would repeat our errors, with tracebacks.
    if address is None:
        check_count("--workers", workers, 1, 1024)
        quiet = {
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
            "silence_logs": logging.CRITICAL,
        }
        client = Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **quiet)
    else:
        try:
            client = Client(address, timeout=_PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}: {error}".rstrip(".") + "."
            ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address} has no workers.") from None
        yield Dask()
