"""The lowest and the highest value of each column, as two rows."""

import numpy as np

from . import device_kernels
from .device import device_of
from .jit import OUT, STRIDED, Array, helper, kernel
from .simd import LANES, gather, greater, lesser, load, store

_STRIP_ROWS = 64


def limits_of(columns: Array) -> Array:
    if device_of(columns):
        return device_kernels.limits_of(columns)
    lanes = no_limits(len(columns))
    _limits(columns, lanes)
    return limits_in(lanes)


def no_limits(count: int) -> Array:
    """For a kernel to fill, lane by lane."""
    lanes = np.empty((count, 2 * LANES))
    lanes[:, :LANES], lanes[:, LANES:] = np.inf, -np.inf
    return lanes


def limits_in(lanes: Array) -> Array:
    return np.array([lanes[:, :LANES].min(axis=1), lanes[:, LANES:].max(axis=1)])


def widest(ours: Array, theirs: Array) -> Array:
    return np.concatenate([np.minimum(ours[:1], theirs[:1]), np.maximum(ours[1:], theirs[1:])])


@helper
def widen(lanes: Array, columns: Array, j: int, start: int, end: int) -> None:
    """To take in some rows of one column."""
    low, high, whole = load(lanes, j, 0), load(lanes, j, LANES), end - (end - start) % LANES
    for i in range(start, whole, LANES):
        values = gather(columns, j, i)
        low, high = lesser(values, low), greater(values, high)
    store(lanes, j, 0, low)
    store(lanes, j, LANES, high)
    for i in range(whole, end):
        lanes[j, 0], lanes[j, LANES] = min(lanes[j, 0], columns[j, i]), max(lanes[j, LANES], columns[j, i])


@kernel(STRIDED, OUT)
def _limits(columns: Array, lanes: Array) -> None:
    for start in range(0, columns.shape[1], _STRIP_ROWS):
        for j in range(len(columns)):
            widen(lanes, columns, j, start, min(start + _STRIP_ROWS, columns.shape[1]))
