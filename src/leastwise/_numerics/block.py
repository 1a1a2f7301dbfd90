"""Some rows of a problem, as numbers."""

from typing import NamedTuple

import numpy as np

from .double_double import Numbers
from .elementary import Chebyshev, written_out
from .jit import Array

_ONE = np.ones(1)
_ONE.flags.writeable = False


class Block(NamedTuple):
    """The intercept's column of ones is not among the `columns`."""

    columns: Numbers | Chebyshev  # (columns, rows)
    targets: Numbers  # (targets, rows)
    weights: Numbers | None  # (1, rows), at most about 1

    @property
    def rows(self) -> int:
        return self.targets.shape[1]

    def take(self, rows: slice | Array) -> "Block":
        weights = None if self.weights is None else self.weights[:, rows]
        return Block(written_out(self.columns)[:, rows], self.targets[:, rows], weights)

    def weights_or_ones(self) -> Numbers:
        return ones(self.rows) if self.weights is None else self.weights


def ones(rows: int) -> Array:
    """A row of ones that takes no memory."""
    return np.ndarray((1, rows), buffer=_ONE, strides=(0, 0))
