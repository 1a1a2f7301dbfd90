"""Gauss-Jordan elimination in double-double, for linear equalities in any units."""

from typing import NamedTuple

import numpy as np

from .double_double import DD
from .error_free import normalised, over, plus, times
from .jit import FLOAT, OUT, Array, kernel

# An entry is 0 once it has cancelled to this share of the largest term that went into it.
ROUNDED_INPUT = 2.0**-42
EXACT_INPUT = 2.0**-92


class Elimination(NamedTuple):
    """The solutions of `rows · x = values` are `inverse · values + null · anything`."""

    inverse: DD  # Its columns are zero for the rows that add nothing.
    null: DD  # The identity on the `free` entries of x.
    free: Array
    independent: Array  # Which rows add something to the earlier ones.
    relations: Array  # The combinations of the rows that vanish, one for each of the others.


def eliminate(rows: DD, tolerance: float, sizes: Array | None = None) -> Elimination:
    """`sizes` are those of the terms that were summed to give `rows`, if any were."""
    count, width = rows.shape
    hi, lo = np.hstack([rows.hi, np.eye(count)]), np.hstack([rows.lo, np.zeros((count, count))])
    largest = abs(hi) if sizes is None else np.hstack([sizes, np.eye(count)])
    hi, lo, largest = map(np.ascontiguousarray, (hi, lo, largest))
    found = np.empty((1, count))
    _eliminate(tolerance, hi, lo, largest, found)
    reduced, independent = DD(hi, lo), found[0] >= 0
    reduced[abs(hi) <= tolerance * largest] = 0.0
    pivots = found[0, independent].astype(np.int64)
    free = np.delete(np.arange(width), pivots)
    inverse, null = DD.zeros(width, count), DD.zeros(width, len(free))
    inverse[pivots] = reduced[independent, width:]
    null[pivots], null[free] = -reduced[independent][:, free], np.eye(len(free))
    return Elimination(inverse, null, free, independent, hi[~independent, width:])


@kernel(FLOAT, OUT, OUT, OUT, OUT)
def _eliminate(tolerance: float, hi: Array, lo: Array, largest: Array, pivots: Array) -> None:
    """Row by row, each on its largest entry. A row that has none gets the pivot −1."""
    count, width = hi.shape
    for i in range(count):
        pivot, best = -1, 0.0
        for j in range(width - count):
            if abs(hi[i, j]) <= tolerance * largest[i, j]:
                hi[i, j] = lo[i, j] = 0.0
            elif abs(hi[i, j]) > best:
                pivot, best = j, abs(hi[i, j])
        pivots[0, i] = pivot
        if pivot < 0:
            continue
        divisor = hi[i, pivot], lo[i, pivot]
        for j in range(width):
            hi[i, j], lo[i, j] = normalised(over((hi[i, j], lo[i, j]), divisor))
            largest[i, j] /= best
        for k in range(count):
            factor = -hi[k, pivot], -lo[k, pivot]
            if k != i and abs(factor[0]) > tolerance * largest[k, pivot]:
                for j in range(width):
                    term = times(factor, (hi[i, j], lo[i, j]))
                    largest[k, j] = max(largest[k, j], abs(term[0]))
                    hi[k, j], lo[k, j] = normalised(plus((hi[k, j], lo[k, j]), term))
