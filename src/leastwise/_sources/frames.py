"""Data frames and series of any library that narwhals knows, as columns."""

from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np

from .._errors import InputError
from .._numerics.jit import Array
from .column import Column, Index, Kind, column_of, factorised


class _ChunkedFloats:
    """A float series that has no NumPy view, converted a block at a time so it is never copied whole."""

    def __init__(self, series: nw.Series[Any]) -> None:
        self._series = series
        self.dtype = np.dtype(np.float64)

    def __getitem__(self, index: Index) -> Array:
        if isinstance(index, slice) and index.step is None:
            return self._series[index].to_numpy()
        return self._series[
            np.arange(*index.indices(len(self._series))) if isinstance(index, slice) else index
        ].to_numpy()


def as_narwhals(data: object) -> nw.DataFrame[Any] | nw.Series[Any] | None:
    """The frame or series that `data` is, if it is one."""
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(data, arrow.Array | arrow.RecordBatch):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    if (pandas := nw.dependencies.get_pandas()) and isinstance(data, pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data)
    try:
        wrapped = nw.from_native(cast(Any, data), allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Column names must be unique. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise InputError("A lazy frame cannot be fitted as it is. Collect it first.")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def series_column(series: nw.Series[Any], name: str) -> Column:
    dtype = series.dtype
    native = series.to_native()
    # pandas can keep text, or anything else, as objects.
    if dtype in (nw.Categorical, nw.Enum, nw.String) and getattr(native, "dtype", None) != np.dtype(object):
        if not series.implementation.is_pandas():
            array = series.to_arrow()
            column = arrow_column(array.dictionary_decode() if dtype != nw.String else array, name)
            return Column(
                Kind.CATEGORY, *column.categories(), column.missing() if series.null_count() else None
            )
        codes, levels, masked = factorised(native, name)
        # Other levels, such as the intervals of pandas.cut, go by their text.
        named = tuple(
            level if isinstance(level, str | int | float) else str(level) for level in levels.tolist()
        )
        return Column(Kind.CATEGORY, codes, named, masked)
    if dtype in (nw.Int128, nw.UInt128):
        return column_of(np.array(series.to_list(), dtype=object), name)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Column(Kind.ZONED_DATE, instants.to_numpy())
    if dtype.is_integer() and series.null_count():
        # NaN would turn the integers into floats, and round the large ones.
        return Column(Kind.NUMBER, series.fill_null(0).to_numpy(), masked=series.is_null().to_numpy())
    if (
        dtype.is_float()
        and series.implementation.is_polars()
        and series.null_count()
        and not _lacks_view(series)
    ):
        return arrow_column(series.to_arrow(), name)  # Polars would copy it, to write NaN.
    if dtype.is_float() and _lacks_view(series):
        return Column(Kind.NUMBER, cast(Array, _ChunkedFloats(series)))
    values = series.to_numpy()
    if values.ndim != 1:
        raise InputError(f"{name!r} must hold one value per row, not {dtype}.")
    return column_of(values, name)


def arrow_column(array: Any, name: str) -> Column:
    """The usual kinds go straight, since the general way imports pandas and makes an object of each text."""
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) and array.num_chunks != 1 else array
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_null(kind):
        return Column(Kind.NUMBER, np.full(len(array), np.nan))
    if pa.types.is_nested(kind):
        raise InputError(f"{name!r} must hold one value per row, not {kind}.")
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        encoded = array.dictionary_encode()
        codes = arrow_column(encoded.indices, name)
        values = codes.values if codes.masked is None else np.where(codes.masked, -1, codes.values)
        return Column(Kind.CATEGORY, values, tuple(encoded.dictionary.to_pylist()), codes.masked)
    if pa.types.is_decimal(array.type) and kind.scale > 0:
        array, kind = array.cast(pa.string()).cast(pa.float64()), pa.float64()  # Correctly rounded.
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        (valid, data), own = array.buffers(), slice(array.offset, array.offset + len(array))
        values = np.frombuffer(data or b"", f"{letter}{kind.byte_width}", own.stop)[own]
        if not array.null_count:
            return Column(Kind.NUMBER, values)
        masked = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[own] == 0
        return Column(Kind.NUMBER, values, masked=masked)
    return series_column(nw.from_native(pa.chunked_array([array]), series_only=True), name)


def matrix_of(frame: nw.DataFrame[Any]) -> Array | None:
    """All the columns, if pandas holds them as one array of floats. It marks such a view as read-only."""
    native = frame.to_native()
    head = native.iloc[:2].to_numpy() if frame.implementation.is_pandas() else None
    return None if head is None or head.flags.writeable or head.dtype != float else native.to_numpy().T


def _lacks_view(series: nw.Series[Any]) -> bool:
    native = series.to_native()
    if series.implementation.is_polars():
        return native.n_chunks() > 1
    return series.implementation.is_pyarrow() and native.num_chunks > 1
