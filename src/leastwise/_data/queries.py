"""Lazy frames, Arrow's datasets and Arrow streams, as sources. Their pieces are read as eager frames are."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import narwhals.stable.v2 as nw

from .._errors import InputError, listing
from .column import Column, declared_order
from .frames import as_narwhals, batch_table, frame_table
from .sources import Source, SourceStore
from .table import Table

# Gives eager frames of some columns, of about so many rows.
Frames = Callable[[list[str], int], Iterable[Any]]

_ADVICE = "A stream can be read only once. Make a new one, or pass the query or the dataset that it is from."

# One call may ask for the rows several times, as a report does, and a reader gives them once.
_READERS: WeakKeyDictionary[Any, SourceStore] = WeakKeyDictionary()


def query_store(data: Any) -> SourceStore | None:
    """None for an eager frame, and for whatever makes no rows."""
    arrow, datasets = sys.modules.get("pyarrow"), sys.modules.get("pyarrow.dataset")
    if arrow and isinstance(data, arrow.RecordBatchReader):
        if data not in _READERS:
            _READERS[data] = _stream_store(data)
        return _READERS[data]
    if datasets and isinstance(data, datasets.Dataset):
        return _store(data, data.schema.names, partial(_scanned, data))
    if datasets and isinstance(data, datasets.Scanner):
        names = data.projected_schema.names
        return _store(data, names, lambda names, size: _regrouped(data.to_batches(), names, size))
    if isinstance(frame := as_narwhals(data), nw.LazyFrame):
        with _running(type(data).__name__):
            schema = frame.collect_schema()
        enums = {name: kind.categories for name, kind in schema.items() if isinstance(kind, nw.Enum)}
        return _store(data, schema.names(), partial(_collected, frame), enums)
    is_stream = hasattr(type(data), "__arrow_c_stream__") and not hasattr(type(data), "__array__")
    return _stream_store(data) if is_stream and frame is None else None


@contextmanager
def _running(label: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each engine has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The {label} could not be read. {type(error).__name__}: {cause}") from error


def _store(data: Any, names: list[str], frames: Frames, enums: dict[str, Any] | None = None) -> SourceStore:
    """`enums` have the categories that some columns declare, whose order DuckDB does not pass on to Arrow."""
    if len(set(names)) < len(names):
        raise InputError(f"Column names must be unique, unlike {max(names, key=names.count)!r}.")
    label, orders = type(data).__name__, {name: declared_order(own) for name, own in (enums or {}).items()}

    def column(table: Table, name: str) -> Column:
        return replace(table[name], order=orders[name]) if name in orders else table[name]

    def pieces(names: tuple[str, ...], size: int) -> Generator[Table]:
        first = 0
        with _running(label):
            for frame in frames(list(names), size):
                table = batch_table(frame) if hasattr(frame, "num_rows") else frame_table(frame, "x")
                assert table
                yield Table(names, table.rows, partial(column, table), partial(_place, first))
                first += table.rows

    return SourceStore(Source(tuple(names), pieces))


def _place(first: int, row: int) -> str:
    return f"row {first + row}"


def _collected(frame: nw.LazyFrame[Any], names: list[str], size: int) -> Iterable[Any]:
    """Narwhals has no way to stream, so each engine is asked in its own."""
    import pyarrow as pa

    frame = frame.select(names)
    native = frame.to_native()
    if frame.implementation.is_polars():
        return native.collect_batches(chunk_size=size)
    if frame.implementation.is_duckdb():
        return native.to_arrow_reader(size)
    if hasattr(native, "__arrow_c_stream__"):
        return _regrouped(pa.RecordBatchReader.from_stream(native), names, size)
    return _regrouped(frame.collect().to_arrow().to_batches(), names, size)


def _scanned(dataset: Any, names: list[str], size: int) -> Iterator[Any]:
    """With threads Arrow would read ahead without limit, and Parquet's buffer would grow with the file."""
    from pyarrow.dataset import ParquetFragmentScanOptions

    options: dict[str, Any] = {"use_threads": False, "batch_readahead": 1, "fragment_readahead": 1}
    own = getattr(getattr(dataset, "format", None), "default_fragment_scan_options", None)
    if isinstance(own, ParquetFragmentScanOptions) and own == ParquetFragmentScanOptions():
        options["fragment_scan_options"] = ParquetFragmentScanOptions(pre_buffer=False)
    return _regrouped(dataset.to_batches(columns=names, **options), names, size)


def _stream_store(data: Any) -> SourceStore:
    import pyarrow as pa

    label = type(data).__name__
    with _running(label):
        unread = [pa.RecordBatchReader.from_stream(data)]
    taken: list[str] = []

    def frames(names: list[str], size: int) -> Iterator[Any]:
        if not unread:  # Going on after an error would give a part of the rows.
            raise InputError(f"The {label} is used up: it was read for {listing(taken)}. {_ADVICE}")
        taken.extend(names)
        batches = _regrouped(unread.pop(), names, size)
        if (first := next(batches, None)) is None:
            raise InputError(f"The {label} gives no rows, so it is empty or used up. {_ADVICE}")
        yield first
        yield from batches

    return _store(data, unread[0].schema.names, frames)


def _regrouped(batches: Iterable[Any], names: list[str], size: int) -> Iterator[Any]:
    """Copies of some columns, which let go of the others, in `size` rows however the batches come."""
    import pyarrow as pa

    waiting, lacking = [], size
    for batch in batches:
        rest = batch.select(names)
        while rest.num_rows:
            waiting.append(rest.slice(0, lacking))
            rest, lacking = rest.slice(waiting[-1].num_rows), lacking - waiting[-1].num_rows
            if not lacking:
                yield pa.concat_batches(waiting)
                waiting, lacking = [], size
    if waiting:
        yield pa.concat_batches(waiting)
