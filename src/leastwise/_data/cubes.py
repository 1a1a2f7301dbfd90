"""A y with several axes of targets, such as the cells of a map, as one with a column for each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array


class Axis(NamedTuple):
    name: str
    labels: Array  # An xarray's coordinates, or else positions.


def is_xarray(data: Any) -> bool:
    return hasattr(type(data), "dims") and hasattr(type(data), "variable")


def named(x: Any) -> Any:
    """A coordinate as a column of its name."""
    return {x.name: x.values} if is_xarray(x) and x.ndim == 1 and x.name else x


def flattened(y: Any, x: Any = None) -> tuple[Any, tuple[Axis, ...]]:
    """As (rows, targets), and the axes that the targets had. Any other y stays as it is, with no axes.

    The rows of an xarray run along the dimension that those of x do, wherever that is.
    """
    y = np.asarray(y) if _is_nested(y) else y
    if is_xarray(y) and y.ndim > 1:
        y = y.transpose(_dimension_of_rows(y, x), ...)
        axes, y = tuple(Axis(str(name), np.array(y[name])) for name in y.dims[1:]), y.data
    elif len(getattr(y, "shape", ())) > 2:
        axes = tuple(Axis(f"axis{k}", np.arange(size)) for k, size in enumerate(y.shape[1:], 1))
    else:
        return y, ()
    return y.reshape(y.shape[0], int(np.prod(y.shape[1:]))), axes


def flattened_like(values: Any, y: Any, x: Any) -> Array:
    """Of something that has a value for each of y's."""
    if np.shape(values) != np.shape(y) and not (is_xarray(values) and is_xarray(y)):
        raise InputError(f"sigma has the shape {np.shape(values)}, but y has {np.shape(y)}.")
    if is_xarray(y):
        values = values.reindex_like(y).transpose(*y.dims) if is_xarray(values) else y.copy(data=values)
    return np.asarray(flattened(values, x)[0])


def _is_nested(y: Any) -> bool:
    return isinstance(y, list) and len(y) > 0 and np.ndim(y[0]) > 1 and len({np.shape(one) for one in y}) == 1


def _dimension_of_rows(y: Any, x: Any) -> Any:
    first: Any = next(iter(x.values()), None) if isinstance(x, dict) else x
    if not is_xarray(first):
        matching = (
            [name for name in y.dims if y.sizes[name] == len(first)] if hasattr(first, "__len__") else []
        )
        return matching[0] if len(matching) == 1 else y.dims[0]
    if not (shared := [name for name in first.dims if name in y.dims]):
        raise InputError(
            f"x runs along {first.dims[0]!r}, but y has the dimensions {', '.join(map(repr, y.dims))}."
        )
    if all(shared[0] in one.indexes for one in (first, y)) and not y.indexes[shared[0]].equals(
        first.indexes[shared[0]]
    ):
        raise InputError(
            f"x and y have different coordinates along {shared[0]!r}. Use xarray.align to pair them."
        )
    return shared[0]
