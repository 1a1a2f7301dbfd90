"""Parquet files as a store. A part is a row group, and only the columns asked for are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, starmap
from typing import Any

from .._errors import InputError
from .._sources.arrow import arrow_column
from .._sources.column import Column
from .._sources.engine import Engine
from .._sources.outline import Outline
from .._sources.store import Parts, Store, Uses
from .._sources.table import Table
from .._sources.threads import may_use_threads
from .cells import without_sentinels
from .options import DataFile
from .paths import File, origin_of
from .style import Style

PIECE_CELLS = 2**20


@contextmanager
def _opened(file: File, metadata: Any = None) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    with file.reading():
        try:
            # Unbuffered, a whole row group would be read at once.
            with parquet.ParquetFile(
                file.path,
                metadata=metadata,
                pre_buffer=False,
                buffer_size=2**16,
                page_checksum_verification=True,
            ) as opened:
                yield opened
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise OSError(str(error)) from None


class ParquetStore(Store):
    def __init__(self, files: Sequence[File], engine: Engine, options: DataFile) -> None:
        if options != DataFile(options.path, na=options.na):
            raise InputError(f"{files[0].label} is Parquet, which says itself how it is to be read.")
        self._style, self.origin = Style(na=options.na), origin_of(files, "Parquet")
        self._files, self._engine, self._metadata, self._schemas = files, engine, [], []
        for file in files:
            with _opened(file) as opened:
                self._metadata.append(opened.metadata)
                self._schemas.append(opened.schema_arrow)
        # pandas saves an index without a name under this one.
        self.columns = [
            tuple(n for n in schema.names if not n.startswith("__index_level_")) for schema in self._schemas
        ]
        self.names = self.columns[0]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Two columns of {files[0].label} have the same name.")

    def _open(self, names: tuple[str, ...], uses: Uses) -> tuple[Parts, dict[str, Column]]:
        readers, counts = [], []
        for file, metadata in zip(self._files, self._metadata, strict=True):
            sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            shared = None if self._engine.remote else metadata
            firsts = accumulate(sizes, initial=0)
            readers += [
                _RowGroup(file, shared, group, first, size, self._style)
                for group, (first, size) in enumerate(zip(firsts, sizes, strict=False))
            ]
            counts += sizes
        return Parts(self._engine, readers, counts), {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        import pyarrow as pa

        def outline(kind: Any, file: File) -> Outline:
            column = arrow_column(pa.nulls(0, kind), name)
            return Outline(name, column, "" if kind == pa.null() else f"{column.kind} in {file.label}")

        kinds = {
            schema.field(name).type: file for schema, file in zip(self._schemas, self._files, strict=True)
        }
        first, *others = starmap(outline, kinds.items())
        return sum(others, first).unmixed()


@dataclass(frozen=True)
class _RowGroup:
    file: File
    metadata: Any
    group: int
    first: int
    rows: int
    style: Style

    def __call__(self, names: tuple[str, ...]) -> Iterator[Table]:
        first, size = self.first, PIECE_CELLS // max(len(names), 4) + 1
        with _opened(self.file, self.metadata) as opened:
            for batch in opened.iter_batches(size, [self.group], list(names), use_threads=may_use_threads()):
                yield Table(
                    names,
                    batch.num_rows,
                    partial(_column, batch, self.style),
                    partial(_place, self.file.label, first),
                )
                first += batch.num_rows
            if first != self.first + self.rows:
                raise OSError(f"row group {self.group} has {first - self.first:,} of its {self.rows:,} rows")


def _column(batch: Any, style: Style, name: str) -> Column:
    return without_sentinels(arrow_column(batch[name], name), style)


def _place(label: str, first: int, row: int) -> str:
    return f"row {first + row} of {label}"
