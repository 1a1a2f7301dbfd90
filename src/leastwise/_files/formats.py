"""The formats whose columns have types, each read by its library: Parquet, Feather, JSON Lines and Stata."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .._errors import InputError
from .._sources.threads import may_use_threads
from .file import File
from .paths import is_parquet
from .workbook import is_workbook

_UNNAMED = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|")
_INDEX = b"leastwise.index"  # In a schema's metadata.

# Gives Arrow's record batches of some columns, of at most so many rows.
Batches = Callable[[list[str], int], Iterable[Any]]


class Contents(NamedTuple):
    schema: Any  # Arrow's
    parts: list[tuple[int, Batches]]  # With the rows in each.

    @property
    def row_labels(self) -> list[str]:
        """The columns that hold a frame's index, if that had no name."""
        index = (self.schema.metadata or {}).get(_INDEX)
        return [name for name in self.schema.names if _UNNAMED.fullmatch(name) or name.encode() == index]


@dataclass(frozen=True)
class Format:
    name: str
    open: Callable[[File, bool], Contents]  # The flag says that the parts will be read on other machines.


@contextmanager
def _reading(file: File) -> Iterator[None]:
    import pyarrow as pa

    with file.reading():
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            file.check_unchanged()
            raise error if isinstance(error, OSError) else OSError(str(error)) from None


def _parquet_file(file: File, metadata: Any = None, unit: str = "us") -> Any:
    from pyarrow import parquet

    # Unbuffered, a whole row group would be read at once.
    options = {"pre_buffer": False, "buffer_size": 2**16, "page_checksum_verification": True}
    return parquet.ParquetFile(file.path, metadata=metadata, coerce_int96_timestamp_unit=unit, **options)


def _parquet(file: File, remote: bool) -> Contents:
    with _reading(file), _parquet_file(file) as opened:
        metadata, schema = opened.metadata, opened.schema_arrow
        int96 = {column.path for column in opened.schema if column.physical_type == "INT96"}
    read = partial(_row_group, file, None if remote else metadata, int96)
    groups = range(metadata.num_row_groups)
    return Contents(schema, [(metadata.row_group(k).num_rows, partial(read, k)) for k in groups])


def _row_group(
    file: File, metadata: Any, int96: set[str], group: int, names: list[str], size: int
) -> Iterator[Any]:
    def batches(names: list[str], unit: str) -> Iterator[Any]:
        with _reading(file), _parquet_file(file, metadata, unit) as opened:
            yield from opened.iter_batches(size, [group], names, use_threads=may_use_threads())

    if not (times := [name for name in names if name in int96]):
        return batches(names, "us")
    return map(_finest, batches(names, "us"), batches(times, "ns"))


def _finest(micro: Any, nano: Any) -> Any:
    """Spark's and Impala's INT96 times have nanoseconds, which Arrow wraps around beyond 1677 to 2262."""
    from pyarrow import compute

    for name in nano.schema.names:
        if (compute.max(compute.abs(micro[name].cast("int64"))).as_py() or 0) < 9e15:
            micro = micro.set_column(micro.schema.get_field_index(name), name, nano[name])
    return micro


@contextmanager
def _feather_file(file: File, fields: list[int]) -> Iterator[Any]:
    import pyarrow as pa

    with _reading(file), pa.OSFile(str(file.path)) as stream:
        yield pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=fields))


def _feather(file: File, remote: bool) -> Contents:
    with _feather_file(file, []) as opened:
        schema = opened.schema
    with _feather_file(file, [0]) as opened:
        counts = [opened.get_batch(k).num_rows for k in range(opened.num_record_batches)]
    return Contents(
        schema, [(n, partial(_record_batch, file, schema.names, k)) for k, n in enumerate(counts)]
    )


def _record_batch(file: File, fields: list[str], number: int, names: list[str], size: int) -> list[Any]:
    with _feather_file(file, list(map(fields.index, names)) or [0]) as opened:
        return [opened.get_batch(number)]


def _whole(read: Callable[[Any], Any], file: File, remote: bool) -> Contents:
    """For a format that its library reads at once, from a stream to an Arrow table."""
    with _reading(file), file.content() as stream:
        table = read(stream)
    return Contents(table.schema, [(table.num_rows, partial(_slices, table))])


def _slices(table: Any, names: list[str], size: int) -> list[Any]:
    return table.select(names).to_batches(size)


def _arrow_stream(stream: Any) -> Any:
    from pyarrow import ipc

    return ipc.open_stream(stream).read_all()


def _json_lines(stream: Any) -> Any:
    from pyarrow import json

    return json.read_json(stream)


def _stata(stream: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    data = stream.read()
    try:
        frame, codes = (
            pd.read_stata(io.BytesIO(data), convert_categoricals=named) for named in (True, False)
        )
    except Exception as error:  # A damaged file can raise anything.
        raise OSError(str(error).strip().partition("\n")[0]) from None
    for name in frame.select_dtypes("category"):
        if frame[name].cat.categories.inferred_type != "string":  # Such as ages, with a label for 99 alone.
            frame[name] = codes[name]
    text = {
        name: own.mask(own == "") for name, own in frame.items() if own.dtype.kind == "O"
    }  # "" is missing.
    first = frame.iloc[:, 0]
    is_index = first.name == "index" and first.dtype.kind != "f" and first.is_unique  # As pandas writes one.
    table = pa.Table.from_pandas(frame.assign(**text), preserve_index=False)
    return table.replace_schema_metadata({_INDEX: "index"} if is_index else {})


PARQUET = Format("Parquet", _parquet)
_SIGNATURES = {
    rb"ARROW1": Format("Feather", _feather),
    rb"\xff{4}": Format("an Arrow stream", partial(_whole, _arrow_stream)),
    rb'(\xef\xbb\xbf)?\s*\{\s*"(?![^\n]*\}\s*\n\s*[^\s{])': Format(
        "JSON Lines", partial(_whole, _json_lines)
    ),
    rb"<stata_dta>|[f-s][\x01\x02]\x01": Format("Stata", partial(_whole, _stata)),
}
_UNREAD = {
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file",
    rb"\$FL[23]|.{40}ASCII SPSS PORT FILE": "an SPSS file",
    rb"(RD[XA]\d\n)?X\n\0\0\0[\x02\x03]": "one of R's own files",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or netCDF file",
    rb"\x93NUMPY": "a NumPy file",
    rb"SQLite format|.{8}DUCK.\0": "a database",
    rb"FEA1\0": "Feather of version 1",
    rb"\s*\[\s*\{": "a JSON array, and not JSON Lines",
}


def format_of(file: File) -> Format | None:
    """None for delimited text and workbooks."""
    if is_parquet(file):
        return PARQUET
    if is_workbook(file):
        return None
    with file.content() as stream:
        start = stream.read(2**16)
    for signature, name in _UNREAD.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(
                f"{file.label} is {name}, which leastwise does not read. "
                f"Save it as CSV or Parquet, or load it in Python and pass the table."
            )
    return next((own for signature, own in _SIGNATURES.items() if re.match(signature, start)), None)
