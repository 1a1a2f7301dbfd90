"""Some rows of a problem, as numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .device import device_of
from .double_double import Numbers, concatenate, rounded
from .elementary import Columns, written_out
from .jit import Array
from .sparse_rows import SparseRows

_ONE = np.ones(1)
_ONE.flags.writeable = False


class Block(NamedTuple):
    """The intercept's column of ones is not among the `columns`."""

    columns: Columns  # (columns, rows)
    targets: Numbers  # (targets, rows)
    weights: Numbers | None  # (1, rows), at most about 1

    @property
    def rows(self) -> int:
        return self.targets.shape[1]

    def take(self, rows: slice | Array) -> "Block":
        weights = None if self.weights is None else self.weights[:, rows]
        columns = self.columns
        columns = columns.take(rows) if isinstance(columns, SparseRows) else written_out(columns)[:, rows]
        return Block(columns, self.targets[:, rows], weights)

    def weights_or_ones(self) -> Numbers:
        if self.weights is not None:
            return self.weights
        return (
            device.like(device.brought(ones(self.rows)))
            if (device := device_of(self.targets))
            else ones(self.rows)
        )


def weights_of(block: Block) -> Array:
    return rounded(block.weights_or_ones())[0]


def joined(blocks: Sequence[Block]) -> Block:
    """The rows of them all. Sparse rows must come from one matrix."""

    def of(parts: list[Numbers]) -> Numbers:
        return concatenate([part.T for part in parts]).T

    sparse = [block.columns for block in blocks if isinstance(block.columns, SparseRows)]
    columns: Columns
    if len(sparse) == len(blocks):
        starts, ends = np.hstack([(rows.starts, rows.ends) for rows in sparse])
        columns = replace(sparse[0], starts=starts, ends=ends)
    else:
        columns = of([written_out(block.columns) for block in blocks])
    weighted = any(block.weights is not None for block in blocks)
    weights = of([block.weights_or_ones() for block in blocks]) if weighted else None
    return Block(columns, of([block.targets for block in blocks]), weights)


def ones(rows: int) -> Array:
    """A row of ones that takes no memory."""
    return np.ndarray((1, rows), buffer=_ONE, strides=(0, 0))
