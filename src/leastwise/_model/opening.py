"""Whatever the user passes as a table, be it in memory, in files or in Dask."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._design.design import Design
from .._files.implicit_dates import with_dates
from .._files.opening import open_files
from .._files.options import DataFile
from .._files.spellings import TEXT_MARKS
from .._sources.column import Kind
from .._sources.convert import as_table
from .._sources.dask_store import FrameStore, dask_table, is_dask
from .._sources.store import Store, Uses
from .._sources.table import Table


def _as_files(data: Any) -> DataFile | None:
    several = isinstance(data, list | tuple) and data and all(isinstance(path, os.PathLike) for path in data)
    if several or isinstance(data, str | os.PathLike):
        return DataFile(data)
    return data if isinstance(data, DataFile) else None


def with_every_row(data: Any) -> Any:
    """Files with their totals, unless the user has said otherwise."""
    return replace(files, totals=files.totals or "keep") if (files := _as_files(data)) else data


def as_store(data: Any) -> Store | None:
    """The store, if the data are in one whose columns have names."""
    if files := _as_files(data):
        return open_files(files)
    if is_dask(data) and hasattr(data, "columns") and data.ndim == 2:
        return FrameStore(data, partial(as_table, stem="x"))
    return data if isinstance(data, Store) else None


def open_table(
    data: Any, stem: str, names: Sequence[str] | None = None, design: Design | None = None
) -> Table:
    """Of a store, only these `names` can be read if it has them all. A `design` says which are categories."""
    if store := as_store(data):
        store.seek(names if names and design and design.labelled else ())
        has_all = names is not None and all(map(store.blank().has, names))
        return opened_for(design, store, names if has_all else None, uses_of(design) if design else Uses())
    return dask_table(data, partial(as_table, stem=stem)) if is_dask(data) else as_table(data, stem)


def opened_for(design: Design | None, store: Store, names: Sequence[str] | None, uses: Uses) -> Table:
    """With dates wherever the design has them, however the store spells them."""
    table = store.open(names, uses)
    kinds = zip(design.inputs, design.kinds, strict=True) if design else ()
    return with_dates(table, [name for name, kind in kinds if kind.is_date and table.has(name)], store.dates)


def uses_of(design: Design) -> Uses:
    kinds, levels = dict(zip(design.inputs, design.kinds, strict=True)), design.categories
    text = [name for name in levels if kinds[name] is Kind.CATEGORY and isinstance(levels[name][-1], str)]
    return Uses(
        labels=levels, text=text, verbatim=[name for name in text if TEXT_MARKS.intersection(levels[name])]
    )
