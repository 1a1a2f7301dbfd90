"""A linear model's value for each row, at the speed of memory and with no digit cancelled."""

import numpy as np

from .double_double import DD
from .error_free import plus, times
from .jit import FLOAT, OUT, STRIDED, VECTOR, Array, kernel
from .simd import LANES, gather, gather_padded, greater, lesser, prefetch, splat, store, times_plus, total

_ROWS_AHEAD = 48


def predict_into(values: Array, columns: Array, coef: DD, least: float) -> None:
    """coef · [1, columns]. Where that is smaller than `least`, it is summed again in double-double."""
    _predict(columns, coef.hi.copy(), coef.lo.copy(), least, np.empty((1, LANES)), values[None])


@kernel(STRIDED, VECTOR, VECTOR, FLOAT, OUT, OUT)
def _predict(columns: Array, hi: Array, lo: Array, least: float, spare: Array, values: Array) -> None:
    rows = columns.shape[1]
    for at in range(0, rows, LANES):
        sums, whole = splat(hi[0]), at + LANES <= rows
        if whole:
            for j in range(len(columns)):
                prefetch(columns, j, at + _ROWS_AHEAD + (j & (LANES - 1)))
                sums = times_plus(gather(columns, j, at), splat(hi[np.uint64(j + 1)]), sums)
            store(values, 0, at, sums)
        else:
            for j in range(len(columns)):
                sums = times_plus(gather_padded(columns, j, at), splat(hi[np.uint64(j + 1)]), sums)
            store(spare, 0, 0, sums)
            for lane in range(rows - at):
                values[0, at + lane] = spare[0, lane]
        if total(lesser(greater(sums, -sums) - splat(least), splat(0.0))) < 0:
            exact = splat(hi[0]), splat(lo[0])
            for j in range(len(columns)):
                own = gather_padded(columns, j, at), splat(0.0)
                exact = plus(exact, times(own, (splat(hi[j + 1]), splat(lo[j + 1]))))
            store(spare, 0, 0, exact[0] + exact[1])
            for lane in range(min(LANES, rows - at)):
                if abs(values[0, at + lane]) < least:
                    values[0, at + lane] = spare[0, lane]
