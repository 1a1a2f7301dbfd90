"""Whatever the user passes as a table, be it in memory, in files or in Dask."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from .._files.opening import open_files
from .._sources.convert import as_table
from .._sources.dask_store import FrameStore, dask_table, is_dask
from .._sources.store import Store, Uses
from .._sources.table import Table


def as_store(data: Any) -> Store | None:
    """The store, if the data are in one whose columns have names."""
    if isinstance(data, str | os.PathLike):
        return open_files([data])
    if isinstance(data, list | tuple) and data and all(isinstance(path, os.PathLike) for path in data):
        return open_files(data)
    if is_dask(data) and hasattr(data, "columns") and data.ndim == 2:
        return FrameStore(data, partial(as_table, stem="x"))
    return data if isinstance(data, Store) else None


def open_table(
    data: Any, stem: str, names: Sequence[str] | None = None, labels: Collection[str] = ()
) -> Table:
    """Of a store, only these `names` can be read if it has them all."""
    if store := as_store(data):
        return store.open(
            names if names is not None and set(names) <= set(store.names) else None, Uses(labels=labels)
        )
    return dask_table(data, partial(as_table, stem=stem)) if is_dask(data) else as_table(data, stem)
