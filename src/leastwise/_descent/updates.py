"""The updates themselves: draw a row, and step against its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._numerics.block import Block
from .._numerics.jit import FLOAT, INDICES, OUT, VECTOR, Array, helper, kernel
from .._numerics.linear import SPARSE
from .._numerics.simd import prefetch_entry
from .standard import Standard

# All that an update needs of a term lies in one cache line.
_COEF, _AVERAGE, _DRIFT, _DECAY, _RATE, _SHIFT, _FACTOR = range(7)


class Updates:
    """On some rows, for the weighted mean of ½r², less drift · coef, plus ½ decay · coef².

    The last two act on a term only in the rows that store it, and so much the more there.
    """

    def __init__(self, rows: Standard, block: Block) -> None:
        self._rows, (self._entries, shift) = rows, rows.stored(block)
        self._slots = np.zeros((len(shift) + 1, 8))
        self._own = self._slots[not rows.design.intercept :]
        self._slots[1:, _SHIFT], self._own[:, _FACTOR] = shift, rows.factors

    def aim(self, step: float, drift: Array | float, decay: Array | float) -> None:
        presence = np.maximum(self._rows.presence, 1 / self._rows.rows)
        self._own[:, _DRIFT], self._own[:, _DECAY] = drift / presence, decay / presence
        self._own[:, _RATE], self._step = step / (1 + step * decay / presence), step

    def run(
        self, coef: Array, targets: Array, weights: Array, order: Array, batch: int, cautious: bool
    ) -> tuple[Array, Array]:
        """The last coefficients, and their mean over the second half. A `cautious` step cannot overshoot."""
        self._own[:, _COEF] = self._own[:, _AVERAGE] = coef
        pulls, caution = np.empty((1, min(batch, len(order)))), self._step * cautious
        _update(*self._entries.arrays, targets, weights, order, caution, self._slots, pulls)
        return self._own[:, _COEF].copy(), self._own[:, _AVERAGE].copy()


@helper
def _move(slots: Array, j: Any, pull: float, share: float, lasting: float) -> None:
    change = share * slots[j, _RATE] * (pull + slots[j, _DRIFT] - slots[j, _DECAY] * slots[j, _COEF])
    slots[j, _COEF] += change
    slots[j, _AVERAGE] += change * lasting


@kernel(*SPARSE, VECTOR, VECTOR, INDICES, FLOAT, OUT, OUT)
def _update(
    values: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    targets: Array,
    weights: Array,
    order: Array,
    caution: float,
    slots: Array,
    pulls: Array,
) -> None:
    """Slot 0 is the intercept's, and stays 0 without one."""
    for first in range(0, len(order), pulls.shape[1]):
        count = min(pulls.shape[1], len(order) - first)
        for member in range(count):
            i, fitted, length = order[first + member], slots[0, _COEF], slots[0, _FACTOR]
            # Random rows are far apart, so ask for them early: first where they lie, and then what they hold.
            later, soon = (
                order[min(first + member + 8, len(order) - 1)],
                order[min(first + member + 4, len(order) - 1)],
            )
            prefetch_entry(starts, later), prefetch_entry(ends, later)
            prefetch_entry(targets, later), prefetch_entry(weights, later)
            for k in range(starts[soon], ends[soon], 8):
                prefetch_entry(values, k), prefetch_entry(columns, k)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                j = np.uint64(columns[k] + 1)
                term = (values[k] - slots[j, _SHIFT]) * slots[j, _FACTOR]
                fitted, length = fitted + term * slots[j, _COEF], length + term * term
            pulls[0, member] = weights[i] * (targets[i] - fitted) / (1 + caution * weights[i] * length)
        share, lasting = 1 / count, min(1.0, 2 - 2 * first / len(order))
        for member in range(count):
            i, pull = order[first + member], pulls[0, member]
            _move(slots, np.uint64(0), pull, share, lasting)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                j = np.uint64(columns[k] + 1)
                _move(slots, j, pull * (values[k] - slots[j, _SHIFT]) * slots[j, _FACTOR], share, lasting)
