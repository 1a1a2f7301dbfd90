"""An xarray Dataset as a source: a row for each point of the grid that the variables in use span."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from .column import Column, column_of
from .frames import frame_table
from .sources import Source, SourceStore
from .table import Table


def grid_store(dataset: Any) -> SourceStore:
    """Its coordinates are no part of '.', as a frame's index is not."""
    labels = dict.fromkeys([*dataset.coords, *dataset.sizes])
    keys = {str(key): key for key in (*labels, *dataset.data_vars)}
    # In the order of the fullest variable, so that an answer for each row can take that one's shape.
    fullest = sorted(dataset.data_vars.values(), key=lambda variable: -variable.ndim)
    order = dict.fromkeys([*(dim for variable in fullest for dim in variable.dims), *dataset.sizes])

    def pieces(names: tuple[str, ...], size: int) -> Generator[Table]:
        variables = {name: dataset[keys[name]].variable for name in names}
        dims = [dim for dim in order if any(dim in variable.dims for variable in variables.values())]
        ticks = {dim: dataset.get_index(dim) for dim in dims}
        for cuts in product(*_cuts([len(ticks[dim]) for dim in dims], size)):
            window = dict(zip(dims, cuts, strict=True))
            own = {dim: ticks[dim][cut] for dim, cut in window.items()}
            sizes = {dim: len(index) for dim, index in own.items()}
            columns = {
                name: _column(variable.isel(window, missing_dims="ignore"), sizes, name)
                for name, variable in variables.items()
            }
            yield Table.of(columns, math.prod(sizes.values()), place=partial(_place, own))

    return SourceStore(Source(tuple(map(str, dataset.data_vars)), pieces, tuple(map(str, labels))))


def _cuts(shape: list[int], size: int) -> Iterator[list[slice]]:
    """For each axis, so that the blocks have at most `size` points and follow each other in C's order."""
    for axis, length in enumerate(shape):
        step = max(size // max(math.prod(shape[axis + 1 :]), 1), 1)
        yield [slice(start, start + step) for start in range(0, length, step)]


def _column(variable: Any, sizes: dict[Any, int], name: str) -> Column:
    """It is classified before it is broadcast, so that each text is looked at once."""
    if isinstance(variable.dtype, np.dtype):
        column = column_of(variable.values.ravel(), name)
    else:  # One of pandas' types, such as categories, or dates with a time zone.
        table = frame_table(variable.to_index().array, name)
        assert table
        column = table[name]
    if variable.dims == tuple(sizes):
        return column
    import xarray

    places: Any = xarray.Variable(variable.dims, np.arange(variable.size).reshape(variable.shape))
    return replace(column.take(places.set_dims(sizes).values.ravel()), declared=column.declared)


def _place(ticks: dict[Any, Any], row: int) -> str:
    places = np.unravel_index(row, [len(index) for index in ticks.values()] or 1)
    point = (f"{dim}={index[k]}" for (dim, index), k in zip(ticks.items(), places, strict=False))
    return f"the row at {', '.join(point).replace(' 00:00:00', '')}" if ticks else "row 0"
