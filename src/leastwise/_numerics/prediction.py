"""A linear model's value for each row, at the speed of memory and with no digit cancelled."""

import numpy as np

from .double_double import DD
from .elementary import STRETCH, Chebyshev
from .error_free import plus, times
from .jit import FLOAT, OUT, STRIDED, VECTOR, Array, kernel
from .simd import LANES, gather, gather_padded, greater, lesser, prefetch, splat, store, times_plus, total

_ROWS_AHEAD = 48


def predict_into(values: Array, columns: Array, coef: DD, least: float) -> None:
    """coef · [1, columns]. Where that is smaller than `least`, it is summed again in double-double."""
    _predict(columns, coef.hi.copy(), coef.lo.copy(), least, np.empty((1, LANES)), values[None])


def sum_series_into(values: Array, series: Chebyshev, coef: Array) -> None:
    """coef · [1, T₁, T₂, ...] in float64."""
    _sum_series(
        series.x[None], series.centre, series.radius, coef.copy(), np.empty((3, STRETCH)), values[None]
    )


@kernel(STRIDED, FLOAT, FLOAT, VECTOR, OUT, OUT)
def _sum_series(x: Array, centre: float, radius: float, coef: Array, scratch: Array, values: Array) -> None:
    for start in range(0, x.shape[1], STRETCH):
        t, earlier, last, sums = scratch[0], scratch[1], scratch[2], values[0, start : start + STRETCH]
        for i in range(len(sums)):
            t[i] = last[i] = (x[0, np.uint64(start + i)] - centre) * (1 / radius)
            earlier[i], sums[i] = 1.0, times_plus(coef[1], t[i], coef[0])
        for weight in coef[2:]:
            for i in range(len(sums)):
                earlier[i] = times_plus(2 * t[i], last[i], -earlier[i])
                sums[i] = times_plus(weight, earlier[i], sums[i])
            earlier, last = last, earlier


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
