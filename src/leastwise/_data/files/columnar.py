"""Parquet, Feather, JSON Lines and Stata files as a store. Only the columns asked for are read."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, starmap
from typing import Any, NamedTuple

import numpy as np

from ... import _thresholds
from ..._errors import InputError
from ..._kernels.threads import may_use_threads
from ..column import Column, arrow_column
from ..engine import Engine
from ..store import ColumnSchema, Parts, Store, TypeHints
from ..table import Table
from .cells import without_sentinels
from .decoding import is_workbook
from .file import File, origin_of
from .options import DataFile
from .paths import is_parquet
from .style import CellFormat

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
        name: column.mask(column == "") for name, column in frame.items() if column.dtype.kind == "O"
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
    return next((form for signature, form in _SIGNATURES.items() if re.match(signature, start)), None)


class ColumnarStore(Store):
    def __init__(self, files: Sequence[File], form: Format, engine: Engine, options: DataFile) -> None:
        if options != DataFile(
            options.path, na=options.na, dates=options.dates, totals=options.totals and "keep"
        ):
            raise InputError(f"{files[0].label} is {form.name}, which says itself how it is to be read.")
        self._style, self.origin, self.dates = (
            CellFormat(na=options.na),
            origin_of(files, form.name),
            options.dates,
        )
        self._files, self._engine = files, engine
        self._contents = [form.open(file, engine.remote) for file in files]
        self._partitions = _partition_columns(files)
        stored = [each.schema.names for each in self._contents]
        if len(set(stored[0])) < len(stored[0]):
            raise InputError(f"Two columns of {files[0].label} have the same name.")
        labels = [each.row_labels for each in self._contents]
        self.row_labels = tuple(name for name in labels[0] if all(name in each for each in labels))
        self.columns = [
            tuple(name for name in dict.fromkeys([*each, *self._partitions]) if name not in unnamed)
            for each, unnamed in zip(stored, labels, strict=True)
        ]
        self.names = self.columns[0]

    def _constants(self, number: int) -> dict[str, Any]:
        """A file's value of each partition column that it does not hold itself, as an array of one."""
        held = self._contents[number].schema.names
        return {
            key: values[number : number + 1] for key, values in self._partitions.items() if key not in held
        }

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        readers = []
        for number, (file, (_, groups)) in enumerate(zip(self._files, self._contents, strict=True)):
            firsts = accumulate((rows for rows, _ in groups), initial=0)
            readers += [
                _Part(file, batches, first, rows, self._constants(number), self._style)
                for first, (rows, batches) in zip(firsts, groups, strict=False)
            ]
        parts = Parts(self._engine, readers, [reader.rows for reader in readers])
        return parts, {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        import pyarrow as pa

        def schema(kind: Any, file: File) -> ColumnSchema:
            column = arrow_column(pa.nulls(0, kind), name)
            return ColumnSchema(name, column, "" if kind == pa.null() else f"{column.kind} in {file.label}")

        kinds = {
            (schema.field(name) if name in schema.names else self._partitions[name]).type: file
            for (schema, _), file in zip(self._contents, self._files, strict=True)
        }
        first, *others = starmap(schema, kinds.items())
        return sum(others, first).unmixed()


def _partition_columns(files: Sequence[File]) -> dict[str, Any]:
    """For Hive's folders, such as year=2024: an Arrow array with each file's value of each key."""
    folders = [file.path.parent.relative_to(file.root).parts if file.root else () for file in files]
    if not (
        keys := dict.fromkeys(name.partition("=")[0] for entry in folders for name in entry if "=" in name)
    ):
        return {}
    import pyarrow as pa
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    found = [dataset.get_partition_keys(hive.parse("/".join([*entry, ""]))) for entry in folders]
    columns = {key: pa.array([entry.get(key) for entry in found], pa.string()) for key in keys}
    for key, texts in columns.items():
        for kind in (pa.float64(), pa.int64()):
            with suppress(pa.ArrowInvalid):
                columns[key] = texts.cast(kind)
    return columns


@dataclass(frozen=True)
class _Part:
    file: File
    batches: Batches
    first: int
    rows: int
    constants: dict[str, Any]
    style: CellFormat

    def __call__(self, names: tuple[str, ...]) -> Iterator[Table]:
        first, size = self.first, _thresholds.PIECE_CELLS // max(len(names), 4) + 1
        for batch in self.batches([name for name in names if name not in self.constants], size):
            self.file.check_unchanged()
            yield Table(
                names, batch.num_rows, partial(self._column, batch), partial(_place, self.file.label, first)
            )
            first += batch.num_rows
        with self.file.reading():
            if first != self.first + self.rows:
                raise OSError(
                    f"the part from row {self.first:,} has {first - self.first:,} of its {self.rows:,} rows"
                )

    def _column(self, batch: Any, name: str) -> Column:
        if name in self.constants:
            column = arrow_column(self.constants[name], name).take(np.zeros(batch.num_rows, np.intp))
        else:
            column = arrow_column(batch[name], name, ordered=b"pandas" in (batch.schema.metadata or ()))
        return without_sentinels(column, self.style)


def _place(label: str, first: int, row: int) -> str:
    return f"row {first + row} of {label}"
