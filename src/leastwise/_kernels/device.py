"""The backend for a GPU, through the Python array API. Nothing loads it until an array on a device is seen.

`Device` holds the library's namespace, and the twins of the compiled kernels, which call it directly and do
nearly all the work. A kernel that reads rows asks `device_of` its data, and hands over to its twin.

Bases, formulas and validation are written once, with NumPy's operators. `DeviceArray` lets them run here too,
by NumPy's dispatch protocols. As everywhere, the last axis is the rows. An answer that has lost that axis is
small, and comes to the host. Of the others only masks may, and whatever would copy the rows is an error.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, NoReturn

import array_api_compat as compat
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._errors import InputError
from .float64 import Array

# NumPy's names for what the standard calls something else.
_STANDARD = {"absolute": "abs", "power": "pow", "rint": "round", "invert": "bitwise_invert"}
_STANDARD |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan")}
_KEEPING_TYPES = ("bitwise", "add", "subtract", "negative", "remainder")
# Not division, which PyTorch does by the reciprocal of a number.
_OPERATORS = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
_MOST_KEPT_VALUES = 2048


_TWINS: dict[Any, Callable[..., Any]] = {}  # NumPy's, as they are done on a device.


@dataclass(frozen=True)
class Device:
    """One GPU, as an array API namespace sees it.

    All that goes to it or comes from it passes through here.
    """

    xp: Any
    place: Any  # The library's own name for it.
    kernels: ModuleType  # The twins of the compiled kernels.

    def array(self, value: Any) -> Any:
        """As a `DeviceArray`, for reading only."""
        return self.wrap(self.native(value))

    def wrap(self, native: Any) -> Any:
        return DeviceArray(native, self)

    def native(self, value: Any) -> Any:
        """As the library's own array on this device, for reading only."""
        if isinstance(value, DeviceArray):
            return value.native
        array, xp = np.asarray(value), self.xp
        # What is broadcast is sent once.
        stored = np.array(array[tuple(slice(None if stride else 1) for stride in array.strides)])
        if stored.size <= 1:  # Filling it in place needs no upload.
            sent = xp.full(
                stored.shape,
                stored.item() if stored.size else 0,
                dtype=getattr(xp, stored.dtype.name),
                device=self.place,
            )
        elif stored.size <= _MOST_KEPT_VALUES:
            sent = _constant(xp, _Named(self.place), stored.dtype, stored.shape, stored.tobytes())
        else:
            sent = xp.asarray(stored, device=self.place)
        return sent if stored.shape == array.shape else xp.broadcast_to(sent, array.shape)

    def floats(self, value: Any) -> Any:
        return self.xp.astype(self.native(value), self.xp.float64, copy=False)

    def zeros(self, shape: Any) -> Any:
        return DeviceArray(self.xp.zeros(shape, dtype=self.xp.float64, device=self.place), self)

    def refuse(self) -> NoReturn:
        raise InputError(
            f"This needs the rows on the CPU, and they are on {self.place}. There fit, "
            f"cross_validate, select and predict take numbers and the built-in bases. Move the arrays."
        )


class _Named:
    """A library's device, as a key. CuPy's own cannot be hashed."""

    def __init__(self, place: Any) -> None:
        self.place = place

    def __hash__(self) -> int:
        return hash(str(self.place))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Named) and str(self.place) == str(other.place)


@lru_cache(maxsize=256)
def _constant(xp: Any, device: _Named, dtype: Any, shape: tuple[int, ...], content: bytes) -> Any:
    """Every block needs the same shifts and scales, and each upload makes the host wait for the device."""
    return xp.asarray(np.frombuffer(content, dtype).reshape(shape).copy(), device=device.place)


class DeviceArray(NDArrayOperatorsMixin):
    """Arithmetic is in float64, and `+=` makes a new array, so the user's own is never written to."""

    def __init__(self, native: Any, home: Device) -> None:
        self.native, self.home, self.xp = native, home, home.xp

    def like(self, native: Any) -> Any:
        return DeviceArray(native, self.home)

    def fetched(self) -> Array:
        """A copy on the host."""
        known = compat.is_torch_array(self.native) or compat.is_cupy_array(self.native)
        host = "cpu" if known else self.xp.__array_namespace_info__().default_device()
        return np.asarray(compat.to_device(self.native, host)).copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.fetched() if self.dtype == bool else self.home.refuse()

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return _TWINS[function](self, *arguments, **options) if function in _TWINS else self.home.refuse()

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if ufunc in _OPERATORS and method == "__call__" and all(map(_is_float64, operands)):
            return self.like(_OPERATORS[ufunc](*(getattr(one, "native", one) for one in operands)))
        if not all(isinstance(one, DeviceArray | np.ndarray | np.generic | int | float) for one in operands):
            return NotImplemented
        name, kinds = _STANDARD.get(ufunc.__name__, ufunc.__name__), set(map(_kind, operands))
        if method != "__call__" or ufunc in _TWINS:
            result = self.__array_function__(ufunc, (), operands, {})
        else:
            keeps = name.startswith(_KEEPING_TYPES) and len(kinds) == 1
            result = self.like(
                getattr(self.xp, name)(*map(self.home.native if keeps else self.home.floats, operands))
            )
        if out and isinstance(out[0], np.ndarray) and result.dtype == bool:
            out[0][...] = result
            return out[0]
        return result

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.native.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _numpy_type(str(self.native.dtype))

    @property
    def T(self) -> Any:
        return self.like(self.xp.permute_dims(self.native, tuple(reversed(range(self.ndim)))))

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: Any) -> Any:
        return self.like(self.xp.astype(self.native, getattr(self.xp, np.dtype(dtype).name)))

    def reshape(self, *shape: Any) -> Any:
        return self.like(self.xp.reshape(self.native, shape[0] if isinstance(shape[0], tuple) else shape))

    def _spelled_out(self, index: Any) -> list[Any]:
        """With an entry for every axis, and slices that stay within them, as the standard asks."""
        entries = list(index) if isinstance(index, tuple) else [index]
        given = sum(entry is not None and entry is not ... for entry in entries)
        at = next((k for k, entry in enumerate(entries) if entry is ...), len(entries))
        entries[at : at + 1] = [slice(None)] * (self.ndim - given)
        lengths = iter(self.shape)

        def bounded(entry: Any, length: int) -> Any:
            if isinstance(entry, slice):
                return slice(*entry.indices(length))
            return int(entry) if isinstance(entry, np.integer) else entry

        return [entry if entry is None else bounded(entry, next(lengths)) for entry in entries]

    def __getitem__(self, index: Any) -> Any:
        entries, native = self._spelled_out(index), self.native
        for axis, entry in enumerate(entries):
            if isinstance(entry, np.ndarray | DeviceArray):
                places = self.xp.reshape(self.home.native(entry), (-1,))
                shape = (*native.shape[:axis], *entry.shape, *native.shape[axis + 1 :])
                native = self.xp.reshape(self.xp.take(native, places, axis=axis), shape)
                entries[axis : axis + 1] = [slice(None)] * entry.ndim
                break
        part = self.like(native[tuple(entries)])
        return part.fetched()[()] if isinstance(entries[-1], int) else part

    def __setitem__(self, index: Any, values: Any) -> None:
        xp, (*others, rows) = self.xp, self._spelled_out(index)
        if isinstance(rows, slice):
            self.native[(*others, rows)] = self.home.floats(values)
            return
        # The standard cannot write to chosen places, so everything is written, with a choice at each.
        if others and isinstance(others[0], DeviceArray):  # One entry of each row.
            chosen = (np.arange(len(self))[:, None] == others[0]).native
        elif rows.dtype == bool:
            chosen = self.home.native(rows)
        else:
            places = np.full(self.shape[-1], -1)
            places[rows] = np.arange(len(rows))
            chosen, values = self.home.native(places >= 0), values[..., np.maximum(places, 0)]
        self.native[...] = xp.where(chosen, self.home.floats(values), self.native)

    def _reduced(self, name: str, axis: int | None, keepdims: bool, counts: bool = True) -> Any:
        native = self.xp.astype(self.native, self.xp.int64) if counts and self.dtype == bool else self.native
        result = self.like(getattr(self.xp, name)(native, axis=axis, keepdims=keepdims))
        return result.fetched()[()] if axis in (None, -1, self.ndim - 1) else result

    def sum(self, axis: int | None = None) -> Any:
        return self._reduced("sum", axis, False)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduced("mean", axis, keepdims)

    def std(self, axis: int | None = None) -> Any:
        return self._reduced("std", axis, False)

    def min(self, axis: int | None = None) -> Any:
        return self._reduced("min", axis, False)

    def max(self, axis: int | None = None, initial: float | None = None) -> Any:
        if initial is None:
            return self._reduced("max", axis, False)
        return np.maximum(self.max(axis), initial) if self.size else initial

    def any(self, axis: int | None = None) -> Any:
        return self._reduced("any", axis, False, counts=False)

    def all(self, axis: int | None = None) -> Any:
        return self._reduced("all", axis, False, counts=False)

    def argmax(self, axis: int | None = None) -> Any:
        return self._reduced("argmax", axis, False)

    def argmin(self, axis: int | None = None) -> Any:
        return self._reduced("argmin", axis, False)

    def nonzero(self) -> tuple[Array, ...]:
        return tuple(self.like(places).fetched() for places in self.xp.nonzero(self.native))


@cache
def _numpy_type(spelling: str) -> np.dtype[Any]:
    name = spelling.rpartition(".")[2]
    return np.dtype(name.removeprefix("b") if "float" in name else name)


def _is_float64(value: Any) -> bool:
    return type(value) is float or (type(value) is DeviceArray and value.native.dtype == value.xp.float64)


def _kind(value: Any) -> str:
    return str((value if isinstance(value, DeviceArray) else np.asarray(value)).dtype.kind)


def standing_for(*functions: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda twin: _TWINS.update(dict.fromkeys(functions, twin))


@standing_for(np.empty, np.zeros)
def _zeros(on: DeviceArray, shape: Any) -> Any:
    return on.home.zeros(shape)


@standing_for(np.broadcast_to)
def _broadcast_to(on: DeviceArray, array: DeviceArray, shape: Any) -> Any:
    return on.like(on.xp.broadcast_to(array.native, shape if isinstance(shape, tuple) else (shape,)))


@standing_for(np.concatenate, np.vstack)
def _concatenate(on: DeviceArray, pieces: Any, axis: int = 0) -> Any:
    alike = len({piece.dtype for piece in pieces}) == 1
    return on.like(on.xp.concat(list(map(on.home.native if alike else on.home.floats, pieces)), axis=axis))


@standing_for(np.where)
def _where(on: DeviceArray, condition: Any, chosen: Any, other: Any) -> Any:
    return on.like(on.xp.where(on.home.native(condition), on.home.floats(chosen), on.home.floats(other)))


@standing_for(np.nan_to_num)
def _nan_to_num(on: DeviceArray, array: Any, posinf: float = 0) -> Any:
    return np.where(np.isfinite(array), array, np.where(array > 0, posinf, 0))


@standing_for(np.flatnonzero)
def _flatnonzero(on: DeviceArray, array: DeviceArray) -> Any:
    return array.nonzero()[0]


@standing_for(np.argmax)
def _argmax(on: DeviceArray, array: DeviceArray) -> Any:
    return array.argmax()


@standing_for(np.delete)
def _delete(on: DeviceArray, array: DeviceArray, rows: Any, axis: int = -1) -> Any:
    return array[..., np.delete(np.arange(array.shape[axis]), rows)]


@standing_for(np.sort)
def _sort(on: DeviceArray, array: DeviceArray) -> Any:
    return on.like(on.xp.sort(array.native, axis=-1))


@standing_for(np.diff)
def _diff(on: DeviceArray, array: DeviceArray) -> Any:
    return array[..., 1:] - array[..., :-1]


@standing_for(np.median)
def _median(on: DeviceArray, array: Any, axis: int, keepdims: bool = False) -> Any:
    count = array.shape[axis]
    return np.sort(array)[..., (count - 1) // 2 : count // 2 + 1].mean(axis, keepdims=keepdims)


@standing_for(np.searchsorted)
def _searchsorted(on: DeviceArray, ordered: Any, values: DeviceArray, side: str) -> Any:
    return on.like(on.xp.searchsorted(on.home.floats(ordered), values.native, side=side))


@standing_for(np.einsum)
def _einsum(on: DeviceArray, subscripts: str, first: Any, second: Any) -> Any:
    """For a sum along one axis, where the second operand's axes are the last of the first's."""
    operands, _, kept = subscripts.partition("->")
    (axis,) = (k for k, letter in enumerate(operands.split(",")[0]) if letter not in kept)
    return (first * second).sum(axis)
