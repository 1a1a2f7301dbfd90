"""Columns that were costly to get, kept for further passes: in memory, and beyond a limit on disk."""

from __future__ import annotations

import json
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.float64 import Array
from .column import Column
from .store import Reader
from .table import Table


@dataclass(frozen=True)
class Spooled:
    tables: list[Table]

    def __call__(self, names: tuple[str, ...]) -> list[Table]:
        return self.tables


class Spool:
    def __init__(self) -> None:
        self._lock, self._held = threading.Lock(), 0
        self._file = tempfile.SpooledTemporaryFile(1, prefix="leastwise-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, table: Table) -> Reader:
        with self._lock:
            self._held += sum(
                table[name].stored.nbytes + 64 * len(table[name].levels) for name in table.names
            )
            if self._held <= _thresholds.SPOOLED_BYTES:
                return Spooled([table])
        loaders = {name: self._column(table[name]) for name in table.names}
        rows, place = table.rows, table.place
        return lambda names: [Table(names, rows, lambda name: loaders[name](), place)]

    def _column(self, column: Column) -> Callable[[], Column]:
        if column.stored.dtype == object:
            return lambda: column
        values, masked = self._array(column.values), column.masked is not None and self._array(column.masked)
        levels = (
            self._array(np.frombuffer(json.dumps(column.levels).encode(), np.uint8))
            if column.levels
            else None
        )
        bare = Column(
            column.kind, np.empty(0), ambiguity=column.ambiguity, declared=column.declared, order=column.order
        )
        return lambda: replace(
            bare,
            stored=values(),
            masked=masked() if masked else None,
            levels=tuple(json.loads(levels().tobytes())) if levels else (),
        )

    def _array(self, array: Array) -> Callable[[], Array]:
        dtype, size = array.dtype, array.nbytes
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                self._file.write(np.ascontiguousarray(array).view(np.uint8).data)
        except OSError as error:
            raise InputError(
                f"Cannot keep the parsed columns in {tempfile.gettempdir()}: {error.strerror}. "
                f"Set TMPDIR to a larger disk."
            ) from None

        def load() -> Array:
            with self._lock:
                self._file.seek(start)
                return np.frombuffer(self._file.read(size), dtype)

        return load
