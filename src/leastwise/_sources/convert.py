"""Whatever the user passes, as a table."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._errors import InputError, counted
from .._numerics.device import device_of
from .._numerics.jit import Array
from .._numerics.sparse_rows import SparseRows
from .column import LARGEST_EXACT_INTEGER, Column, column_of, is_single_value
from .row_labels import check_same_index, place_in
from .table import Table
from .tensors import CPU, array_of, is_tensor, place_of


def as_table(data: object, stem: str) -> Table:
    """Columns without names of their own are called `stem`, or `stem1`, `stem2`, ..."""
    if isinstance(data, Table):
        return data
    if isinstance(data, np.ndarray | list | tuple | range | float | int):
        return _array_table(_as_array(data, stem), stem)
    if is_tensor(data):
        return _array_table(array_of(data, stem), stem)
    if hasattr(type(data), "tocsr"):  # First, since the DOK format is a dict too.
        return _sparse_table(data, stem)
    if isinstance(data, Mapping):
        return _mapping_table(data)
    from .frames import frame_table  # Importing narwhals takes as long as a small fit of a file.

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
        table.devices = (place_of(device),) if (device := device_of(matrix)) else ()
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
    (rows, width), bounds = matrix.shape, matrix.indptr.astype(np.int64)
    arrays = np.ascontiguousarray(matrix.data), np.ascontiguousarray(matrix.indices, np.int32)
    sparse = SparseRows(*arrays, bounds[:-1], bounds[1:], width)
    return Table(_numbered(stem, width), rows, None, labelled=False, sparse=sparse)


@lru_cache(maxsize=4)
def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple([f"{stem}{j}" for j in range(1, count + 1)])


def _mapping_table(mapping: Mapping[Any, Any]) -> Table:
    if lazy := [key for key, value in mapping.items() if hasattr(value, "__dask_graph__")]:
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


def check_same_rows(name: str, table: Table, other_name: str, other: Table) -> None:
    if table.rows != other.rows:
        raise InputError(f"{name} has {counted(table.rows, 'row')} but {other_name} has {other.rows:,}.")
