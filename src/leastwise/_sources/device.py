"""Rows that stay on a GPU: CuPy arrays, PyTorch tensors, and others that follow the array API."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from .._errors import InputError
from .._numerics.device import OnDevice, device_of
from .column import Column
from .rows import Rows
from .source import InMemory, Result, even_cuts
from .table import Table
from .tensors import CPU
from .threads import serially

LEAST_ROOM = 2**29  # Bytes that a block may take, however small x is.
_SHARE_OF_X = 0.08
_COPIES = 2  # Of each value, that are alive at once in a pass in float64,
_PRECISE_COPIES = 17  # and more of each term for double-double, which is what holds more than it reads.


def arrays_of(table: Table | None) -> list[Any]:
    """Those that hold its columns, if any of them may be on a device."""
    if table is None or not table.devices:
        return []
    return [table.matrix] if table.matrix is not None else [table[name].stored for name in table.names]


def check_one_device(**tables: Table | None) -> bool:
    """Whether the rows are on one. Weights that are the same for all the rows can be anywhere."""
    if not any(table and table.devices for table in tables.values()):
        return False
    places: dict[str, str] = {}
    for role, table in tables.items():
        if table and table.names and getattr(table.matrix, "strides", (1,))[-1]:
            places |= {place: role for place in table.devices or [CPU] if place not in places}
    if len(places) > 1:
        (first, one), (second, other), *_ = places.items()
        raise InputError(f"{one} is on {first}, but {other} is on {second}. Move them to one device.")
    return True


def on_cpu(table: Table) -> Table:
    """For what does not run on a device."""
    if device := device_of(*arrays_of(table)):
        device.refuse()
    return table


@contextmanager
def naming_a_full_device() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "OutOfMemoryError":  # As both CuPy and PyTorch call it.
            raise
        raise InputError(
            "The device ran out of memory. Beside the data, this needs room for about a tenth of x, and for "
            "any predictions. Free some, or move the arrays to the CPU."
        ) from None


@dataclass(frozen=True)
class OnOneDevice(InMemory):
    """Its blocks are as large as the memory allows, and run in turn, since the device works in parallel."""

    in_memory: ClassVar = False

    @property
    def remote(self) -> bool:
        return True

    def cuts(self, read: int, held: int = 0, copied: int = 0) -> list[slice]:
        return device_blocks(self.rows.x, self.count, read, held, copied)

    def answers(self, *arguments: Any) -> list[Any]:
        with serially(), naming_a_full_device():
            return super().answers(*arguments)

    def probe(self, function: Callable[[Rows], Result]) -> Result:
        with naming_a_full_device():
            return super().probe(function)

    def block(self, index: slice | None = None) -> Rows:
        """All the rows are asked for only if there are more terms, whose sums would be larger still."""
        if index is not None:
            return super().block(index)
        return Rows(*(table and fetched(table) for table in super().block()))  # type: ignore[arg-type]


def device_blocks(x: Table, rows: int, read: int, held: int, copied: int = 0) -> list[slice]:
    size = sum(array.size * array.dtype.itemsize for array in arrays_of(x))
    room = max(size * _SHARE_OF_X, LEAST_ROOM) / 8
    cells = _COPIES * (read + 2 + held + copied) + _PRECISE_COPIES * min(max(held - read, 0), read)
    return even_cuts(rows, max(int(room / cells), 16))


def fetched(table: Table) -> Table:
    def of(array: Any) -> Any:
        return array.fetched() if isinstance(array, OnDevice) else array

    def column(name: str) -> Column:
        return replace(table[name], stored=of(table[name].stored))

    return replace(table, matrix=of(table.matrix), load=column, devices=(), _columns={})
