"""Files whose columns have types, as a store. Only the columns asked for are read, a part at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, starmap
from typing import Any

import numpy as np

from .._errors import InputError
from .._sources.arrow import arrow_column
from .._sources.column import Column
from .._sources.engine import Engine
from .._sources.outline import Outline
from .._sources.store import Parts, Store, Uses
from .._sources.table import Table
from .cells import without_sentinels
from .file import File, origin_of
from .formats import Batches, Format
from .options import DataFile
from .style import Style

PIECE_CELLS = 2**20


class ColumnarStore(Store):
    def __init__(self, files: Sequence[File], form: Format, engine: Engine, options: DataFile) -> None:
        if options != DataFile(
            options.path, na=options.na, dates=options.dates, totals=options.totals and "keep"
        ):
            raise InputError(f"{files[0].label} is {form.name}, which says itself how it is to be read.")
        self._style, self.origin, self.dates = (
            Style(na=options.na),
            origin_of(files, form.name),
            options.dates,
        )
        self._files, self._engine = files, engine
        self._contents = [form.open(file, engine.remote) for file in files]
        self._partitions = _partition_columns(files)
        stored = [own.schema.names for own in self._contents]
        if len(set(stored[0])) < len(stored[0]):
            raise InputError(f"Two columns of {files[0].label} have the same name.")
        labels = [own.row_labels for own in self._contents]
        self.row_labels = tuple(name for name in labels[0] if all(name in own for own in labels))
        self.columns = [
            tuple(name for name in dict.fromkeys([*own, *self._partitions]) if name not in unnamed)
            for own, unnamed in zip(stored, labels, strict=True)
        ]
        self.names = self.columns[0]

    def _constants(self, number: int) -> dict[str, Any]:
        """A file's value of each partition column that it does not hold itself, as an array of one."""
        held = self._contents[number].schema.names
        return {
            key: values[number : number + 1] for key, values in self._partitions.items() if key not in held
        }

    def _open(self, names: tuple[str, ...], uses: Uses) -> tuple[Parts, dict[str, Column]]:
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

        def outline(kind: Any, file: File) -> Outline:
            column = arrow_column(pa.nulls(0, kind), name)
            return Outline(name, column, "" if kind == pa.null() else f"{column.kind} in {file.label}")

        kinds = {
            (schema.field(name) if name in schema.names else self._partitions[name]).type: file
            for (schema, _), file in zip(self._contents, self._files, strict=True)
        }
        first, *others = starmap(outline, kinds.items())
        return sum(others, first).unmixed()


def _partition_columns(files: Sequence[File]) -> dict[str, Any]:
    """For Hive's folders, such as year=2024: an Arrow array with each file's value of each key."""
    folders = [file.path.parent.relative_to(file.root).parts if file.root else () for file in files]
    if not (keys := dict.fromkeys(name.partition("=")[0] for own in folders for name in own if "=" in name)):
        return {}
    import pyarrow as pa
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    found = [dataset.get_partition_keys(hive.parse("/".join([*own, ""]))) for own in folders]
    columns = {key: pa.array([own.get(key) for own in found], pa.string()) for key in keys}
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
    style: Style

    def __call__(self, names: tuple[str, ...]) -> Iterator[Table]:
        first, size = self.first, PIECE_CELLS // max(len(names), 4) + 1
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
