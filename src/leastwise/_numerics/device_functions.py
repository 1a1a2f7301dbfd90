"""NumPy's functions for `OnDevice`. Each first gets one such array, which tells the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .device import FUNCTIONS, OnDevice
from .double_double import DD


def _standing_for(*functions: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda twin: FUNCTIONS.update(dict.fromkeys(functions, twin))


@_standing_for(np.empty, np.zeros)
def _zeros(own: OnDevice, shape: Any) -> Any:
    return own.like(own.xp.zeros(shape, dtype=own.xp.float64, device=own.native.device))


@_standing_for(np.broadcast_to)
def _broadcast_to(own: OnDevice, array: OnDevice, shape: Any) -> Any:
    return own.like(own.xp.broadcast_to(array.native, shape if isinstance(shape, tuple) else (shape,)))


@_standing_for(np.concatenate, np.vstack)
def _concatenate(own: OnDevice, pieces: Any, axis: int = 0) -> Any:
    alike = len({piece.dtype for piece in pieces}) == 1
    return own.like(own.xp.concat(list(map(own.brought if alike else own.floats, pieces)), axis=axis))


@_standing_for(np.where)
def _where(own: OnDevice, condition: Any, chosen: Any, other: Any) -> Any:
    return own.like(own.xp.where(own.brought(condition), own.floats(chosen), own.floats(other)))


@_standing_for(np.nan_to_num)
def _nan_to_num(own: OnDevice, array: Any, posinf: float = 0) -> Any:
    return np.where(np.isfinite(array), array, np.where(array > 0, posinf, 0))


@_standing_for(np.flatnonzero)
def _flatnonzero(own: OnDevice, array: OnDevice) -> Any:
    return array.nonzero()[0]


@_standing_for(np.argmax)
def _argmax(own: OnDevice, array: OnDevice) -> Any:
    return array.argmax()


@_standing_for(np.delete)
def _delete(own: OnDevice, array: OnDevice, rows: Any, axis: int = -1) -> Any:
    return array[..., np.delete(np.arange(array.shape[axis]), rows)]


@_standing_for(np.sort)
def _sort(own: OnDevice, array: OnDevice) -> Any:
    return own.like(own.xp.sort(array.native, axis=-1))


@_standing_for(np.diff)
def _diff(own: OnDevice, array: OnDevice) -> Any:
    return array[..., 1:] - array[..., :-1]


@_standing_for(np.median)
def _median(own: OnDevice, array: Any, axis: int, keepdims: bool = False) -> Any:
    count = array.shape[axis]
    return np.sort(array)[..., (count - 1) // 2 : count // 2 + 1].mean(axis, keepdims=keepdims)


@_standing_for(np.searchsorted)
def _searchsorted(own: OnDevice, ordered: Any, values: OnDevice, side: str) -> Any:
    return own.like(own.xp.searchsorted(own.floats(ordered), values.native, side=side))


@_standing_for(np.einsum)
def _einsum(own: OnDevice, subscripts: str, first: Any, second: Any) -> Any:
    """For a sum along one axis, where the second operand's axes are the last of the first's."""
    operands, _, kept = subscripts.partition("->")
    (axis,) = (k for k, letter in enumerate(operands.split(",")[0]) if letter not in kept)
    return (first * second).sum(axis)


@_standing_for(np.fmod)
def _fmod(own: OnDevice, x: Any, period: float) -> Any:
    """The libraries' own remainders need not be exact."""
    return (x - DD.of(np.trunc(x / period)) * period).hi
