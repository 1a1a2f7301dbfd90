"""The Gram kernel, AᵀA and AᵀY in float64, where a large fit spends its time. Also the columns' ranges.

It is blocked as in Goto and van de Geijn (2008). Rows are shifted, scaled and transposed into a panel that
stays in cache. The panel interleaves its columns in groups of three, and each pair of groups gives a 3 × 3
tile of sums held in registers. BLAS's own product would first need a shifted copy of all the rows.
"""

from __future__ import annotations

import math

import numpy as np

from .double_double import device_of, ones
from .float64 import ROUNDOFF, Array
from .functions import ChebyshevColumns
from .jit import FLOAT, INDICES, INTEGER, OUT, STRIDED, VECTOR, helper, kernel
from .pointers import ALL_ROWS, ColumnPointers, fetch
from .simd import (
    LANES,
    gather,
    gather_padded,
    greater,
    lesser,
    load,
    prefetch,
    prefetch_entry,
    splat,
    store,
    times_plus,
    totals,
)

_PANEL_ROWS = 256
_LINE = 8  # Values in a cache line.
_STRIP_ROWS = 32  # Rows packed at a time, few enough to suit row-major and column-major input.
_CACHED_GROUPS = 36  # Groups that fit the second-level cache with room to spare.
_NOTHING = np.empty((0, 0))
_PANELS_PER_SUM = 16  # Summing in two levels keeps rounding from growing with the rows.


def cross_products(
    columns: Array | ChebyshevColumns | ColumnPointers,
    targets: Array,
    roots: Array | None,
    shift: Array,
    scale: Array,
    intercept: bool,
    guess: Array | None,
) -> tuple[Array, Array, Array, Array]:
    """AᵀA, AᵀY and the diagonal of YᵀY, for [A Y] = roots · ([1 columns targets] − shift) · scale.

    `columns`, `targets` and `roots` are (count, rows) in any layout, and `scale` holds powers of two.
    The column of ones is there only if `intercept`. With a `guess`, Y − A · guess stands for Y.
    Last come the limits of the columns, which cost little while they are being packed.
    """
    if device := device_of(targets):
        return device.kernels.cross_products(columns, targets, roots, shift, scale, intercept, guess)
    roots = ones(targets.shape[1]) if roots is None else roots
    polynomial, addresses, positions, fetched = (0.0, 0.0, 0), ALL_ROWS, ALL_ROWS, _NOTHING
    if isinstance(columns, ChebyshevColumns):
        values, polynomial = columns.x[None], columns[1:]
    elif isinstance(columns, ColumnPointers):
        addresses, positions = columns.addresses, columns.positions
        values = fetched = np.zeros((len(addresses), _PANEL_ROWS + _LINE))
    else:
        values = columns
    terms = intercept + (polynomial[2] or len(values))
    width = terms + len(targets)
    groups, term_groups = -(-width // 3), -(-terms // 3)
    sums, recent = np.zeros((2, 3 * groups, 3 * term_groups + LANES))
    # The spare line keeps groups out of each other's cache sets.
    panel = np.zeros((groups + 1, 3 * min(_PANEL_ROWS, -(-roots.shape[1] // _LINE) * _LINE) + _LINE))
    guess = _NOTHING if guess is None else guess
    limits = no_limits(width)
    data = values, *polynomial, addresses, positions, targets, roots
    _accumulate(*data, shift, scale, intercept, guess, fetched, panel, recent, sums, limits)
    squares = np.array([sums[j, min(j, 3 * term_groups + j % 3)] for j in range(terms, width)])
    return sums[:terms, :terms], sums[terms:width, :terms].T, squares, limits_in(limits[intercept:terms])


@helper
def _following(group: int, member: int) -> tuple[int, int]:
    return (group, member + 1) if member < 2 else (group + 1, 0)


@helper
def _pack(
    values: Array,
    start: int,
    count: int,
    first: int,
    shift: Array,
    scale: Array,
    panel: Array,
    skip: int,
    limits: Array,
) -> None:
    """Put `count` rows from `start` into the panel's columns from `first` on."""
    roots = len(panel) - 1
    for strip in range(0, count, _STRIP_ROWS):
        group, member = divmod(first, 3)
        for j in range(len(values)):
            column = np.uint64(first + j)
            factor, offset = splat(scale[column]), splat(-shift[column] * scale[column])
            at = skip + 3 * strip + member * LANES
            if strip + _STRIP_ROWS <= count:
                low, high = load(limits, first + j, 0), load(limits, first + j, LANES)
                for i in range(0, _STRIP_ROWS, LANES):
                    given = gather(values, j, start + strip + i)
                    low, high, scaled = (
                        lesser(low, given),
                        greater(high, given),
                        times_plus(given, factor, offset),
                    )
                    store(panel, group, at + 3 * i, scaled * load(panel, roots, skip + strip + i))
                store(limits, first + j, 0, low)
                store(limits, first + j, LANES, high)
            else:
                widen(limits[first:], values, j, start + strip, start + count)
                for i in range(0, count - strip, LANES):
                    scaled = times_plus(gather_padded(values, j, start + strip + i), factor, offset)
                    store(panel, group, at + 3 * i, scaled * load(panel, roots, skip + strip + i))
            group, member = _following(group, member)


@helper
def _pack_chebyshev(
    x: Array,
    centre: float,
    radius: float,
    degree: int,
    start: int,
    count: int,
    shift: Array,
    scale: Array,
    panel: Array,
    skip: int,
) -> None:
    """Put T₁ to T_degree of `count` rows from `start` into the panel, after the ones."""
    for i in range(0, count, LANES):
        t = (gather_padded(x, 0, start + i) - splat(centre)) * splat(1 / radius)
        earlier, value, root = splat(1.0), t, load(panel, len(panel) - 1, skip + i)
        group, member = 0, 1
        for k in range(1, degree + 1):
            scaled = (value - splat(shift[np.uint64(k)])) * (splat(scale[np.uint64(k)]) * root)
            store(panel, group, skip + 3 * i + member * LANES, scaled)
            earlier, value = value, times_plus(t + t, value, -earlier)
            group, member = _following(group, member)


@helper
def _subtract_fitted(guess: Array, count: int, panel: Array, skip: int) -> None:
    terms, targets = guess.shape
    for target in range(targets):
        target_group, place = (terms + target) // 3, skip + (terms + target) % 3 * LANES
        for group in range((terms + 2) // 3):
            j = 3 * group
            first = splat(-guess[j, target])
            second = splat(-guess[j + 1, target] if j + 1 < terms else 0.0)
            third = splat(-guess[j + 2, target] if j + 2 < terms else 0.0)
            for at in range(0, 3 * count, 3 * LANES):
                left = times_plus(first, load(panel, group, skip + at), load(panel, target_group, place + at))
                left = times_plus(second, load(panel, group, skip + at + LANES), left)
                left = times_plus(third, load(panel, group, skip + at + 2 * LANES), left)
                store(panel, target_group, place + at, left)


@helper
def _add_tile(panel: Array, skip: int, left: int, right: int, count: int, sums: Array, slot: int) -> None:
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = splat(0.0)
    for vector in range((count + LANES - 1) // LANES):
        at = skip + 3 * LANES * vector
        a0, a1, a2 = load(panel, left, at), load(panel, left, at + LANES), load(panel, left, at + 2 * LANES)
        b0, b1, b2 = (
            load(panel, right, at),
            load(panel, right, at + LANES),
            load(panel, right, at + 2 * LANES),
        )
        s00, s10, s20 = times_plus(a0, b0, s00), times_plus(a1, b0, s10), times_plus(a2, b0, s20)
        s01, s11, s21 = times_plus(a0, b1, s01), times_plus(a1, b1, s11), times_plus(a2, b1, s21)
        s02, s12, s22 = times_plus(a0, b2, s02), times_plus(a1, b2, s12), times_plus(a2, b2, s22)
    row, column = 3 * left, 3 * slot
    store(sums, row, column, load(sums, row, column) + totals(s00, s01, s02))
    store(sums, row + 1, column, load(sums, row + 1, column) + totals(s10, s11, s12))
    store(sums, row + 2, column, load(sums, row + 2, column) + totals(s20, s21, s22))


@helper
def _prefetch(values: Array, start: int, done: int, lines: int) -> None:
    """Fetch some lines of the next panel's rows, so that memory works while the tiles compute."""
    row_major = len(values) > 1 and values.strides[0] < values.strides[1]
    for line in range(done, min(done + lines, len(values) * _PANEL_ROWS // _LINE)):
        if row_major:
            prefetch(values, line * _LINE, start)
        else:
            prefetch(values, line * _LINE // _PANEL_ROWS, start + line * _LINE % _PANEL_ROWS)


@kernel(
    *(STRIDED, FLOAT, FLOAT, INTEGER, INDICES, INDICES, STRIDED, STRIDED),
    *(VECTOR, VECTOR, INTEGER, STRIDED, OUT, OUT, OUT, OUT, OUT),
)
def _accumulate(
    columns: Array,
    centre: float,
    radius: float,
    degree: int,
    addresses: Array,
    positions: Array,
    targets: Array,
    roots: Array,
    shift: Array,
    scale: Array,
    intercept: int,
    guess: Array,
    fetched: Array,
    panel: Array,
    recent: Array,
    sums: Array,
    limits: Array,
) -> None:
    """With `addresses`, each panel's rows are first `fetched`, which is then the same array as `columns`."""
    rows = targets.shape[1]
    groups, term_groups = len(panel) - 1, (sums.shape[1] - LANES) // 3
    # Start on a cache line: a vector that straddles two loads at half speed.
    skip = int(-np.int64(panel.ctypes.data) // 8 % _LINE)
    lines = len(columns) * _PANEL_ROWS // _LINE // (groups * (term_groups + 1) // 2 + 1) + 1
    lines = 0 if len(addresses) else lines  # `fetch` looks ahead itself.
    for start in range(0, rows, _PANEL_ROWS):
        count = min(_PANEL_ROWS, rows - start)
        if roots.strides[1] != 0 or start == 0 or count < _PANEL_ROWS:
            for i in range(0, count, LANES):
                root = gather_padded(roots, 0, start + i)
                store(panel, groups, skip + i, root)
                store(panel, 0, skip + 3 * i, root)  # The ones, unless a column takes their place.
        if degree:
            _pack_chebyshev(columns, centre, radius, degree, start, count, shift, scale, panel, skip)
        else:
            fetch(addresses, positions, start, count, fetched)
            _pack(
                columns, 0 if len(addresses) else start, count, intercept, shift, scale, panel, skip, limits
            )
        _pack(targets, start, count, len(shift) - len(targets), shift, scale, panel, skip, limits)
        _subtract_fitted(guess, count, panel, skip)
        _prefetch(targets, start + _PANEL_ROWS, 0, _PANEL_ROWS // _LINE)
        done = 0
        for cached in range(0, term_groups + 1, _CACHED_GROUPS):
            for left in range(cached, groups):
                for slot in range(cached, min(cached + _CACHED_GROUPS, left + 1, term_groups + 1)):
                    _prefetch(columns, start + _PANEL_ROWS, done, lines)
                    done += lines
                    # Targets meet only themselves, in one slot past the terms.
                    _add_tile(panel, skip, left, slot if slot < term_groups else left, count, recent, slot)
        if (start // _PANEL_ROWS + 1) % _PANELS_PER_SUM == 0 or start + count == rows:
            for i in range(sums.shape[0]):
                for j in range(sums.shape[1]):
                    sums[i, j] += recent[i, j]
                    recent[i, j] = 0.0
    for i in range(3 * term_groups):
        for j in range(i):
            sums[j, i] = sums[i, j]


_LIMIT_ROWS = 64


def limits_of(columns: Array) -> Array:
    """The lowest and the highest value of each of (columns, rows), as two rows."""
    if device := device_of(columns):
        return device.kernels.limits_of(columns)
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
    for start in range(0, columns.shape[1], _LIMIT_ROWS):
        for j in range(len(columns)):
            widen(lanes, columns, j, start, min(start + _LIMIT_ROWS, columns.shape[1]))


_EXTENT_ROWS = 16  # So few that the sums of several columns overlap in the processor.


def means_and_limits(columns: Array, targets: Array, weights: Array, step: int) -> tuple[float, Array]:
    """From every `step`-th row: Σ w, and each one's weighted mean, low and high as three rows."""
    if device := device_of(targets):
        return device.kernels.means_and_limits(
            np.concatenate([columns, targets])[:, ::step], weights[:, ::step]
        )
    summary = np.empty((3, len(columns) + len(targets)))
    return _summarise(columns, targets, weights, step, summary), summary


def shifts_and_scales(summary: Array, intercept: bool) -> Array:
    """As two rows, from `means_and_limits`. With an intercept they begin with its own, 0 and 1."""
    chosen = np.empty((2, intercept + summary.shape[1]))
    _choose(summary, intercept, chosen)
    return chosen


@kernel(STRIDED, STRIDED, STRIDED, INTEGER, OUT)
def _summarise(columns: Array, targets: Array, weights: Array, step: int, summary: Array) -> float:
    """Any NaN or infinity shows in the mean."""
    weight = 1e-300
    for row in range(0, targets.shape[1], step):
        weight += weights[0, row]
    for j in range(summary.shape[1]):
        summary[0, j], summary[1, j], summary[2, j] = 0.0, np.inf, -np.inf
    for start in range(0, targets.shape[1], _EXTENT_ROWS * step):
        for j in range(summary.shape[1]):
            values = columns[j] if j < len(columns) else targets[j - len(columns)]
            mean, low, high = summary[0, j], summary[1, j], summary[2, j]
            for k in range(min(_EXTENT_ROWS, (len(values) - start + step - 1) // step)):
                i = np.uint64(start + k * step)
                prefetch_entry(values, start + (k + 2 * _EXTENT_ROWS) * step)
                mean += values[i] * (weights[0, i] * (1 / weight))
                low, high = min(low, values[i]), max(high, values[i])
            summary[0, j], summary[1, j], summary[2, j] = mean, low, high
    return weight


@kernel(STRIDED, INTEGER, OUT)
def _choose(summary: Array, intercept: int, chosen: Array) -> None:
    chosen[0, 0], chosen[1, 0] = 0.0, 1.0
    for j in range(summary.shape[1]):
        mean, low, high = summary[0, j], summary[1, j], summary[2, j]
        # Clipping makes a constant column exactly zero, however its mean rounds.
        shift = min(max(mean, low), high) if intercept else 0.0
        spread = max(max(high - shift, shift - low), ROUNDOFF * abs(shift))
        chosen[0, intercept + j], chosen[1, intercept + j] = shift, math.ldexp(1.0, -math.frexp(spread)[1])
