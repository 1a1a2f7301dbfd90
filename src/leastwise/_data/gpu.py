"""Rows that stay on a GPU: CuPy arrays, PyTorch tensors, and others that follow the array API.

They are recognised without importing their libraries, and answers go back in kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.double_double import device_of
from .._kernels.threads import serially
from .column import Column
from .dataset import InMemory, Rows, even_cuts
from .table import Table

CPU = "the CPU"


def _library(data: object) -> str:
    known = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in known if name in ("cupy", "torch", "array_api_strict")), "")


def is_tensor(data: object) -> bool:
    return hasattr(data, "device") and not isinstance(data, np.ndarray) and bool(_library(data))


def is_on_cpu(data: Any) -> bool:
    """Then the compiled kernels can read it where it lies."""
    return getattr(data.device, "type", "") == "cpu"


def array_of(data: Any, name: str) -> Any:
    """A NumPy array or an `DeviceArray`. It shares the memory, and takes no part in gradients."""
    if _library(data) == "torch":
        if data.is_sparse or "sparse" in str(data.layout):
            raise InputError(f"{name} is a sparse tensor. Make it dense, or a SciPy sparse matrix.")
        data = data.detach()
        if is_on_cpu(data):
            return (data.float() if "bfloat" in str(data.dtype) else data).numpy(force=True)
    try:
        from array_api_compat import array_namespace
    except ImportError:
        raise InputError(f"{name} is on {data.device}. Install the extra for that: leastwise[gpu].") from None
    from .._kernels import device_kernels
    from .._kernels.device import Device, DeviceArray

    array: Any = DeviceArray(data, Device(array_namespace(data), data.device, device_kernels))
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} has type {array.dtype}; expected real numbers.")
    try:
        np.zeros(1, like=array)
    except (TypeError, ValueError):
        raise InputError(f"{name} is on {data.device}, which has no float64. Move it to the CPU.") from None
    return array


def place_of(array: Any) -> str:
    return f"{array.native.device} in {_library(array.native)}"


def like_input(values: Any, given: Any) -> Any:
    """In the library, and on the device, of what the user gave."""
    if device_of(values):
        return values.native
    if is_tensor(given) and isinstance(values, np.ndarray) and _library(given) == "torch":
        import torch

        return torch.from_numpy(values).to(given.device)
    return values


_SHARE_OF_X = 0.08
_COPIES = 2  # Of each value, that are alive at once in a pass in float64,
_PRECISE_COPIES = 17  # and more of each term for double-double, which is what holds more than it reads.


def arrays_of(table: Table | None) -> list[Any]:
    """Those that hold its columns, if any of them may be on a device."""
    if table is None or not table.devices:
        return []
    return [table.matrix] if table.matrix is not None else [table[name].stored for name in table.names]


def check_one_device(**tables: Table | None) -> None:
    """Weights that are the same for all the rows can be anywhere."""
    places: dict[str, str] = {}
    for role, table in tables.items():
        if table and table.names and getattr(table.matrix, "strides", (1,))[-1]:
            places |= {place: role for place in table.devices or [CPU] if place not in places}
    if len(places) > 1:
        (first, one), (second, other), *_ = places.items()
        raise InputError(f"{one} is on {first}, but {other} is on {second}. Move them to one device.")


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
class OnDevice(InMemory):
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

    def on_sample[Result](self, function: Callable[[Rows], Result]) -> Result:
        with naming_a_full_device():
            return super().on_sample(function)

    def block(self, index: slice | None = None) -> Rows:
        """All the rows are asked for only if there are more terms, whose sums would be larger still."""
        if index is not None:
            return super().block(index)
        return Rows(*(table and fetched(table) for table in super().block()))  # type: ignore[arg-type]


def device_blocks(x: Table, rows: int, read: int, held: int, copied: int = 0) -> list[slice]:
    size = sum(array.size * array.dtype.itemsize for array in arrays_of(x))
    room = max(size * _SHARE_OF_X, _thresholds.DEVICE_BLOCK_BYTES) / 8
    cells = _COPIES * (read + 2 + held + copied) + _PRECISE_COPIES * min(max(held - read, 0), read)
    return even_cuts(rows, max(int(room / cells), 16))


def fetched(table: Table) -> Table:
    def of(array: Any) -> Any:
        return array.fetched() if device_of(array) else array

    def column(name: str) -> Column:
        return replace(table[name], stored=of(table[name].stored))

    return replace(table, matrix=of(table.matrix), load=column, devices=(), _columns={})
