"""Data frames and series of any library that narwhals knows, as tables."""

from dataclasses import replace
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array
from .column import Column, Index, Kind, arrow_column, column_of, declared_order, factorised
from .table import Table

_INTERVAL = "month_day_nano_interval"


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


def frame_table(data: object, stem: str) -> Table | None:
    """None unless it is a frame or a series."""
    frame: Any = as_narwhals(data)
    if frame is None:
        return None
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"{stem} cannot be a lazy frame here. Collect it first.")
    if not hasattr(frame, "columns"):
        named = isinstance(frame.name, str) and frame.name != ""
        name = frame.name if named else stem
        return Table((name,), len(frame), lambda _: _series_column(frame, name), labelled=named, flat=True)
    keys = {str(key): key for key in frame.columns}
    if len(keys) == len(frame.columns) and (matrix := _matrix_of(frame)) is not None:
        return Table(tuple(keys), len(frame), None, matrix=matrix)
    return Table(tuple(keys), len(frame), lambda name: _series_column(frame.get_column(keys[name]), name))


def batch_table(batch: Any) -> Table:
    """The same for one of many record batches, sooner than through narwhals, and mostly without pandas."""

    def load(name: str) -> Column:
        return (_durations if batch[name].type == _INTERVAL else arrow_column)(batch[name], name)

    return Table(tuple(batch.schema.names), batch.num_rows, load)


def as_narwhals(data: object) -> nw.DataFrame[Any] | nw.LazyFrame[Any] | nw.Series[Any] | None:
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(data, arrow.Array | arrow.RecordBatch):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    if (pandas := nw.dependencies.get_pandas()) and isinstance(data, pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data)
    try:
        wrapped = nw.from_native(cast(Any, data), allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Column names must be unique. {error}") from None
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def _series_column(series: nw.Series[Any], name: str) -> Column:
    dtype = series.dtype
    native = series.to_native()
    # pandas can keep text, or anything else, as objects.
    if dtype in (nw.Categorical, nw.Enum, nw.String) and getattr(native, "dtype", None) != np.dtype(object):
        if not series.implementation.is_pandas():
            column = arrow_column(series.to_arrow(), name)
            return (
                replace(column, order=declared_order(dtype.categories))
                if isinstance(dtype, nw.Enum)
                else column
            )
        codes, levels, masked = factorised(native, name)
        order = declared_order(_named(native.cat.categories)) if hasattr(native, "cat") else ()
        return Column(Kind.CATEGORY, codes, _named(levels), masked, declared=dtype != nw.String, order=order)
    if dtype in (nw.Int128, nw.UInt128):
        return column_of(np.array(series.to_list(), dtype=object), name)
    if isinstance(dtype, nw.Decimal):
        return arrow_column(series.to_arrow(), name)  # NumPy would get an object for each.
    if series.implementation.is_pyarrow() and native.type == _INTERVAL:
        return _durations(native.combine_chunks(), name)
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


def _durations(intervals: Any, name: str) -> Column:
    """Of Arrow's calendar intervals, which is what DuckDB makes of the time between two dates."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    fields = np.frombuffer(intervals.buffers()[1] or b"", layout)[intervals.offset :][: len(intervals)]
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    if fields["months"][~missing].any():
        raise InputError(f"{name!r} counts months or years, which vary in length. Pass days.")
    unit = "ns" if (fields["nanoseconds"] % 1000).any() else "us"  # Nanoseconds reach only 292 years.
    values = fields["days"].astype("m8[D]") + fields["nanoseconds"].astype("m8[ns]").astype(f"m8[{unit}]")
    return column_of(np.ma.array(values, mask=missing), name)


def _named(levels: Any) -> tuple[Any, ...]:
    """Other levels than text and numbers, such as the intervals of pandas.cut, go by their text."""
    return tuple(level if isinstance(level, str | int | float) else str(level) for level in levels.tolist())


def _matrix_of(frame: nw.DataFrame[Any]) -> Array | None:
    """All the columns, if pandas holds them as one array of floats. It marks such a view as read-only."""
    native = frame.to_native()
    head = native.iloc[:2].to_numpy() if frame.implementation.is_pandas() else None
    if head is None or head.flags.writeable or head.dtype != float:
        return None
    # It marks the values of a lone column so too, be they categories.
    return native.to_numpy().T if head.shape[1] != 1 or native.dtypes.iloc[0] == head.dtype else None


def _lacks_view(series: nw.Series[Any]) -> bool:
    native = series.to_native()
    if series.implementation.is_polars():
        return native.n_chunks() > 1
    return series.implementation.is_pyarrow() and native.num_chunks > 1
