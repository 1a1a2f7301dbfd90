"""Whatever the user passes, as tables with their row labels, and those as the dataset that suits them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from .._errors import InputError, counted, listing
from .._kernels.double_double import LARGEST_EXACT_INTEGER, device_of
from .._kernels.float64 import Array
from .._kernels.sparse import SparseRows
from .column import Column, Kind, column_of, is_single_value
from .dask_store import FrameStore, dask_table, is_dask
from .dataset import Dataset, InMemory, Rows
from .engine import Engine
from .files.columnar import ColumnarStore, format_of
from .files.options import DataFile
from .files.paths import files_of, refuse_managed_tables
from .files.text import TextStore
from .gpu import CPU, OnDevice, array_of, check_one_device, fetched, is_tensor, place_of
from .partitioned import Partitioned, refuse_chance_order
from .store import Parts, Store
from .table import Table


def open_table(data: Any, stem: str) -> Table:
    """A table of any data, be they in memory, in files or in Dask. Only those in memory are read at once."""
    if isinstance(data, np.ndarray):
        return as_table(data, stem)
    if store := as_store(data):
        store.seek(())
        return store.open()
    return dask_table(data, partial(as_table, stem=stem)) if is_dask(data) else as_table(data, stem)


def as_table(data: object, stem: str) -> Table:
    """Columns without names of their own are called `stem`, or `stem1`, `stem2`, ..."""
    if isinstance(data, Table):
        return data
    if isinstance(data, list | tuple) and are_records(data):
        return _records_table(data, stem)
    if isinstance(data, np.ndarray | list | tuple | range | float | int):
        return _array_table(_as_array(data, stem), stem)
    if is_tensor(data):
        return _array_table(array_of(data, stem), stem)
    if hasattr(type(data), "tocsr"):  # First, since the DOK format is a dict too.
        return _sparse_table(data, stem)
    if isinstance(data, Mapping):
        return _mapping_table(data)
    from .frames import frame_table

    table = frame_table(data, stem) or _array_table(_as_array(data, stem), stem)
    table.place = place_in(data)
    return table


def _as_array(data: object, name: str) -> Array:
    if isinstance(data, np.ma.MaskedArray) and data.mask.any():
        return data
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if isinstance(data, Sequence) and not isinstance(data, str):
        # NumPy turns numbers that stand beside text into text, and rounds large integers beside floats.
        if array.dtype.kind in "US" or (
            array.dtype.kind == "f" and (abs(array) >= LARGEST_EXACT_INTEGER).any()
        ):
            return np.array(data, dtype=object)
        if array.ndim == 2 and any(isinstance(row, np.ma.MaskedArray) for row in data):
            return np.ma.array(data)
    if array.ndim == 0 and array.dtype == object and not is_single_value(data):
        raise InputError(f"{name} must be a list, an array or a data frame, not {type(data).__name__}.")
    return array


def _array_table(array: Array, stem: str) -> Table:
    if array.dtype.names:
        return _mapping_table({name: array[name] for name in array.dtype.names})
    if array.ndim > 2:
        raise InputError(f"{stem} must have 1 or 2 dimensions; its shape is {array.shape}.")
    matrix = array.T if array.ndim == 2 else array.reshape(1, -1)
    names = _numbered(stem, len(matrix))
    table = Table(names, matrix.shape[1], None, labelled=False, flat=array.ndim < 2)
    if matrix.dtype.kind in "biuf" and not isinstance(matrix, np.ma.MaskedArray):
        table.matrix = matrix
        table.devices = (place_of(matrix),) if device_of(matrix) else ()
    else:
        columns = dict(zip(names, matrix, strict=True))
        table.load = lambda name: column_of(columns[name], name)
    return table


def _sparse_table(given: Any, stem: str) -> Table:
    from scipy.sparse import csr_array

    if given.ndim != 2 or given.dtype.kind not in "biuf":
        return _array_table(given.toarray(), stem)
    try:
        matrix = csr_array(given, dtype=np.float64)
        matrix.check_format()  # The kernels trust the indices.
    except ValueError as error:
        raise InputError(f"{stem} is a damaged sparse matrix: {error}.") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    (rows, width), sparse = matrix.shape, SparseRows.of_scipy(matrix)
    return Table(_numbered(stem, width), rows, None, labelled=False, sparse=sparse)


@lru_cache(maxsize=4)
def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple([f"{stem}{j}" for j in range(1, count + 1)])


def _mapping_table(mapping: Mapping[Any, Any]) -> Table:
    if lazy := [
        key
        for key, value in mapping.items()
        if hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None
    ]:
        raise InputError(
            f"Column {lazy[0]!r} is in Dask. Pass a Dask array or data frame, not a dict of them."
        )
    values = {str(key): [v] if isinstance(v, str | None) else v for key, v in mapping.items()}
    check_same_index(**{repr(name): value for name, value in values.items()})
    tables = {name: as_table(value, name) for name, value in values.items()}
    first = next(iter(tables), "")
    for name, table in tables.items():
        if len(table.names) != 1:
            raise InputError(f"Column {name!r} must have one dimension.")
        check_same_rows(repr(first), tables[first], repr(name), table)

    def load(name: str) -> Column:
        return tables[name][tables[name].names[0]]

    devices = {place for table in tables.values() for place in table.devices or [CPU]}
    return Table(
        tuple(tables),
        tables[first].rows if tables else 0,
        load,
        place_in(values),
        devices=() if devices == {CPU} else tuple(sorted(devices)),
    )


def are_records(data: object) -> bool:
    """Whether it is a list with a dict for each row."""
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def _records_table(records: Sequence[Any], stem: str) -> Table:
    """A key that a row lacks is a missing value."""
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"The rows of {stem} are dicts, but row {row} is {record!r:.80}.")
    keys = {str(key): key for key in dict.fromkeys(chain.from_iterable(records))}

    def load(name: str) -> Column:
        return _mapping_table({name: [record.get(keys[name]) for record in records]})[name]

    return Table(tuple(keys), len(records), load)


def check_same_rows(name: str, table: Table, other_name: str, other: Table) -> None:
    if table.rows != other.rows:
        raise InputError(f"{name} has {counted(table.rows, 'row')} but {other_name} has {other.rows:,}.")


def check_same_index(**arguments: object) -> None:
    """Refuse pandas objects whose rows pair up one way by label and another by position."""
    labelled = [(name, index) for name, data in arguments.items() if (index := index_of(data)) is not None]
    for name, index in labelled[1:]:
        first, expected = labelled[0]
        if len(index) == len(expected) and not index.equals(expected):
            raise InputError(
                f"{first} and {name} have different row labels, so it is unclear which rows belong together. "
                f"Use .reindex to pair them by label, or .to_numpy() to pair them by position."
            )


def labels_of_rows(*arguments: Any) -> Any:
    """The index of the first pandas object, be it in a dict, unless that only counts the rows."""
    flat = (item for data in arguments for item in (data.values() if isinstance(data, dict) else [data]))
    index = next((item for item in map(index_of, flat) if item is not None), None)
    counts = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)  # type: ignore[union-attr]
    return None if counts else index


def place_in(data: Any) -> Callable[[int], str]:
    """It says where a row is, by its label if it has one."""
    index = labels_of_rows(data)
    return "row {}".format if index is None else partial(_labelled, index)


def _labelled(index: Any, row: int) -> str:
    (label,) = index[row : row + 1].tolist()
    return f"the row labelled {label!r}" if isinstance(label, str) else f"the row labelled {label}"


def index_of(data: Any) -> Any:
    """The row labels of a pandas object, else None."""
    pandas = hasattr(data, "iloc") and sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.DataFrame | pandas.Series) else None


def open_files(options: DataFile, engine: Engine | None = None) -> Store:
    """The rows of all the files that match, in order. Their columns are matched by name."""
    if options.where is not None:  # It takes the language of formulas, and so `store_of`.
        raise InputError("A DataFile with where= can be the data of a formula, or the rows given to a fit.")
    files, engine = files_of(options.path), engine or Engine()
    formats = {format_of(file): file for file in reversed(files)}
    if (form := next(filter(None, formats), None)) and len(formats) > 1:
        label = formats.pop(form).label
        raise InputError(f"{label} is {form.name}, but {formats.popitem()[1].label} is not.")
    if form:
        refuse_managed_tables(files)
    store = ColumnarStore(files, form, engine, options) if form else TextStore(files, engine, options)
    for file, names in zip(files, store.columns, strict=True):
        for one, other, extra in (
            (file, files[0], set(names) - set(store.names)),
            (files[0], file, set(store.names) - set(names)),
        ):
            if extra:
                raise InputError(
                    f"The files' columns differ: {one.label} has {listing(sorted(extra))}, "
                    f"and {other.label} does not."
                )
    return store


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
    if isinstance(data, Store):
        return data
    if is_dask(data):
        is_frame = hasattr(data, "columns") and data.ndim == 2
        return FrameStore(data, partial(as_table, stem="x")) if is_frame else None
    if (xarray := sys.modules.get("xarray")) and isinstance(data, xarray.Dataset):
        from .grids import grid_store

        return grid_store(data)
    # What is plainly in memory need not wait for narwhals.
    if isinstance(data, Table | Mapping | Sequence | np.ndarray | float | int) or index_of(data) is not None:
        return None
    from .queries import query_store

    return query_store(data)


def dataset_of(rows: Rows, drop_missing: bool = False, sigma: bool = False, origin: str = "") -> Dataset:
    stores = list(dict.fromkeys(table.parts for table in rows if table and table.parts))
    if any(table and table.devices for table in (*rows[:3], rows.counts)):
        check_one_device(x=rows.x, y=rows.y, weights=rows.weights, counts=rows.counts)
        return OnDevice(rows, drop_missing, sigma)
    if not stores:
        return InMemory(rows, drop_missing, sigma, origin)
    # One weight for all the rows goes with any order.
    paired = [
        table for table in rows if table and (table.parts or getattr(table.matrix, "strides", (1,))[-1])
    ]
    if len({table.parts.shuffles if table.parts else frozenset() for table in paired}) > 1:
        refuse_chance_order()
    homes = tuple(stores.index(table.parts) if table and table.parts else None for table in rows)
    return Partitioned(
        rows,
        drop_missing,
        sigma,
        origin,
        stores=tuple(_cut_like(stores[0], parts) for parts in stores),
        homes=homes,
    )


def _cut_like(first: Parts, parts: Parts) -> Parts:
    if parts is first:
        return parts
    if not (parts.recut and first.recut and parts.engine.remote == first.engine.remote):
        raise InputError("Columns that go with a large file must be in that file, or in memory.")
    return parts if list(parts.counts) == list(first.counts) else parts.recut(first.counts)


def weights_in(given: object, role: str, data: Table) -> Table | None:
    if isinstance(given, int | float | np.number):
        given = np.broadcast_to(given, data.rows)
    if table := one_column(given, role, data):
        check_numeric(table, role)
    return table


def one_column(given: object, role: str, data: Table) -> Table | None:
    if given is None:
        return None
    # A series keeps the name of the column that it was computed from, so that name says nothing.
    table = data.only([given]) if isinstance(given, str) else replace(open_table(given, role), labelled=False)
    table = (
        fetched(table) if role in ("groups", "by") and table.devices else table
    )  # Labels only choose the rows.
    if len(table.names) != 1:
        raise InputError(f"{role} must have one value per row, not {counted(len(table.names), 'column')}.")
    check_same_rows("x", data, role, table)
    return table


def check_numeric(table: Table, role: str) -> None:
    if not table.names:
        raise InputError(f"{role} has no columns.")
    for name, kind in zip(table.names, table.kinds(), strict=True):
        if kind is not Kind.NUMBER:
            table[name].refuse_if_ambiguous()
            raise InputError(f"{role} must hold numbers, but {name!r} holds {kind}.")


def in_parts_of(extended: Table, rows: Rows, table: Table) -> Rows:
    """With the columns that were read from the parts of a table read from those of its extension."""
    shared = {
        role: one for role, one in rows._asdict().items() if one and one.parts and one.parts is table.parts
    }
    return rows._replace(**{role: replace(one, parts=extended.parts) for role, one in shared.items()})
