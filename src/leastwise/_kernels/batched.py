"""Many small least-squares problems in double-double, four at a time: their sums, and their solutions.

A problem's sums are the lower triangle of the Gram matrix of [1, columns, targets]. It is factored as L·D·Lᵀ.
The targets' rows of L then give the coefficients by back-substitution, and their pivots are the residual sums
of squares. Forming the Gram matrix squares the condition number, which 32 digits can afford with no second
pass. `data` is (columns + targets + 1, rows), with the weights last.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .double_double import DD, Numbers, Pair, normalised, plus, times
from .float64 import Array
from .jit import INDICES, INTEGER, OUT, STRIDED, helper, kernel
from .precise import VECTORS_PER_SUM, get, lane_total, parts, put
from .simd import LANES, gather_padded, lanes, prefetch, splat

SOLVED, HAS_CONSTANT, UNSURE = range(3)

_LEAST_PIVOT = 1e-19  # Of the squares that cancel in it. A smaller one would leave under 13 digits.
_TILE = 256  # Windows whose older rows' sums are held at once.


class Shape(NamedTuple):
    """What the problems share."""

    intercept: bool
    columns: int
    targets: int
    transform: (
        Array  # For each column and target: its scale, its shift, and its noise, relative and absolute.
    )

    @property
    def size(self) -> int:
        return 1 + self.columns + self.targets

    @property
    def entries(self) -> int:
        return self.size * (self.size + 1) // 2

    def scratch(self, states: int) -> tuple[Array, Array, Array]:
        """For a row and a solution, for the shifts, and for sums."""
        rows = np.zeros((2, 2 * self.size + 2, 2 * LANES))
        return rows[0], rows[1], np.zeros((states * self.entries, 2 * LANES))

    def answers(self, count: int) -> Array:
        return np.empty((2 * self.columns * self.targets + 3 * self.targets + 1, count))


class Answers(NamedTuple):
    coef: DD  # (intercept and columns, targets, problems), for scaled values that are not shifted.
    squares: Array  # (targets, problems)
    status: Array

    @staticmethod
    def of(shape: Shape, found: Array) -> Answers:
        hi, lo = found[: -shape.targets - 1].reshape(2, shape.columns + 1, shape.targets, -1)
        return Answers(DD(hi, lo)[not shape.intercept :], found[-shape.targets - 1 : -1], found[-1])


def solve_sums(shape: Shape, sums: DD) -> tuple[Answers, Array]:
    """Also the factors: L below the diagonal and D on it, as (entries, problems)."""
    found, factors = shape.answers(sums.shape[1]), np.empty(sums.shape)
    _solve_sums(
        sums.hi, sums.lo, shape.transform, shape.intercept, shape.columns, *shape.scratch(1), found, factors
    )
    return Answers.of(shape, found), factors


def solve_windows(shape: Shape, data: Numbers, window: int, first: int) -> Answers:
    """For the `window` rows that end at each row from `first` on, which is 0 or a multiple of it."""
    tile = min(window, _TILE)
    found, scratch = shape.answers(data.shape[1] - first), shape.scratch(3 + tile + window // tile)
    _solve_windows(
        *parts(data), shape.transform, shape.intercept, shape.columns, window, first, tile, *scratch, found
    )
    return Answers.of(shape, found)


@helper
def _minus(a: Pair, b: Pair) -> Pair:
    return normalised(plus(a, (-b[0], -b[1])))


@helper
def _read(hi: Array, lo: Array, transform: Array, picks: tuple[int, ...], row: Array) -> None:
    """A row into each lane, scaled. One outside the data gets no weight."""
    for lane in range(LANES):
        pick, inside = np.uint64(min(max(picks[lane], 0), hi.shape[1] - 1)), 0 <= picks[lane] < hi.shape[1]
        for j in range(len(hi)):
            scale = transform[0, j] if j + 1 < len(hi) else 1.0 if inside else 0.0
            row[j + 1, lane], row[j + 1, LANES + lane] = (
                hi[j, pick] * scale,
                lo[j, pick] * scale if lo.shape[1] else 0.0,
            )


@helper
def _add(row: Array, shifts: Array, size: int, sums: Array, source: int, target: int) -> None:
    """The sums from `target` on become those from `source` on, plus the row's products."""
    put(row, 0, (splat(1.0), splat(0.0)))
    weight, entry = get(row, size), 0
    for i in range(size):
        value = _minus(get(row, i), get(shifts, i))
        put(row, i, value)
        weighted = times(value, weight)
        for j in range(i + 1):
            put(
                sums,
                target + entry,
                normalised(plus(get(sums, source + entry), times(weighted, get(row, j)))),
            )
            entry += 1


@helper
def _clear(sums: Array, start: int, entries: int) -> None:
    for entry in range(start, start + entries):
        put(sums, entry, (splat(0.0), splat(0.0)))


@helper
def _factor(sums: Array, size: int, first: int, terms: int, row: Array) -> None:
    """LDLᵀ in place, for the pivots from `first` up to `terms`. `row` gets the old diagonal."""
    for i in range(size):
        put(row, i, get(sums, i * (i + 3) // 2))
    for p in range(first, terms):
        pivot = get(sums, p * (p + 3) // 2)
        # The tiny addend gives a column of zeros a coefficient of 0.
        rough = splat(1.0) / (pivot[0] + splat(1e-300))
        left = plus((splat(1.0), splat(0.0)), times(pivot, (-rough, splat(0.0))))
        inverse = rough, (left[0] + left[1]) * rough
        for i in range(size - 1, p, -1):
            base = i * (i + 1) // 2
            factor = times(get(sums, base + p), inverse)
            for j in range(p + 1, i + 1):
                put(
                    sums,
                    base + j,
                    _minus(get(sums, base + j), times(factor, get(sums, j * (j + 1) // 2 + p))),
                )
            put(sums, base + p, factor)


@helper
def _status(
    sums: Array, transform: Array, first: int, terms: int, row: Array, shifts: Array, lane: int
) -> int:
    """Whether every pivot stands clear of its rounding and of the noise of the data.

    It overwrites the low parts of the old diagonal in `row` with the sizes that cancel in each pivot.
    """
    status, sizes = SOLVED, LANES + lane
    row[0, sizes] = np.sqrt(row[0, lane])
    for p in range(1, terms):
        base, size = p * (p + 1) // 2, np.sqrt(row[p, lane])
        for j in range(first, p):
            size += abs(sums[base + j, lane]) * row[j, sizes]
        row[p, sizes], mean = size, shifts[p, lane] + sums[base, lane] * (1 - first)
        noise = transform[2, p - 1] * abs(mean) + transform[3, p - 1]
        if size == 0:
            status = max(status, HAS_CONSTANT)
        elif not sums[base + p, lane] > _LEAST_PIVOT * size * size + 1000 * noise * noise * row[0, lane]:
            status = UNSURE
    return status


@helper
def _keeps_residuals(sums: Array, terms: int, target: int, row: Array, lane: int) -> bool:
    """Whether a target's RSS stands clear of what cancelled in it, or that is no more than usual."""
    base, before = target * (target + 1) // 2, row[target, lane]
    variation = squares = sums[base + target, lane]
    for p in range(1, terms):
        variation += sums[base + p, lane] ** 2 * sums[p * (p + 3) // 2, lane]
    usual = before <= 1e5 * min(row[0, lane], variation)
    return abs(squares) < np.inf and (usual or squares > _LEAST_PIVOT * before)


@helper
def _answer(
    sums: Array,
    transform: Array,
    intercept: int,
    columns: int,
    row: Array,
    shifts: Array,
    places: tuple[int, ...],
    found: Array,
) -> None:
    """Solve the first sums, and put each lane's answer in its place, if `found` has that."""
    size, terms, first = transform.shape[1] + 1, columns + 1, 1 - intercept
    targets = size - terms
    _factor(sums, size, first, terms, row)
    for target in range(targets):
        base, constant = (terms + target) * (terms + target + 1) // 2, get(shifts, terms + target)
        for p in range(terms - 1, first - 1, -1):
            value = get(sums, base + p)
            for i in range(p + 1, terms):
                value = _minus(value, times(get(sums, i * (i + 1) // 2 + p), get(row, size + i)))
            constant = _minus(constant, times(value, get(shifts, p))) if p else plus(constant, value)
            put(row, size + p, normalised(value if p else constant))
        for lane in range(LANES):
            if places[lane] < found.shape[1]:
                place, squares = np.uint64(places[lane]), sums[base + terms + target, lane]
                for p in range(terms):
                    found[np.uint64(p * targets + target), place] = row[size + p, lane]
                    found[np.uint64((terms + p) * targets + target), place] = row[size + p, LANES + lane]
                found[2 * terms * targets + target, place] = (
                    0.0 if squares < 1e-28 * row[terms + target, lane] else squares
                )
                sure = target == 0 or found[-1, place] < UNSURE
                sure = sure and _keeps_residuals(sums, terms, terms + target, row, lane)
                found[-1, place] = (
                    _status(sums, transform, first, terms, row, shifts, lane) if sure else UNSURE
                )


@helper
def _load_shifts(transform: Array, shifts: Array) -> None:
    for j in range(transform.shape[1]):
        put(shifts, j + 1, (splat(transform[1, j]), splat(0.0)))


@helper
def _apart(start: int, step: int) -> tuple[int, ...]:
    return start, start + step, start + 2 * step, start + 3 * step


@kernel(STRIDED, STRIDED, STRIDED, INTEGER, INTEGER, OUT, OUT, OUT, OUT, OUT)
def _solve_sums(
    hi: Array,
    lo: Array,
    transform: Array,
    intercept: int,
    columns: int,
    row: Array,
    shifts: Array,
    sums: Array,
    found: Array,
    factors: Array,
) -> None:
    _load_shifts(transform, shifts)
    for at in range(0, hi.shape[1], LANES):
        for entry in range(len(sums)):
            put(sums, entry, (gather_padded(hi, entry, at), gather_padded(lo, entry, at)))
        _answer(sums, transform, intercept, columns, row, shifts, _apart(at, 1), found)
        for entry in range(len(sums)):
            for lane in range(min(LANES, hi.shape[1] - at)):
                factors[entry, at + lane] = sums[entry, lane]


@kernel(STRIDED, STRIDED, STRIDED, *[INTEGER] * 5, OUT, OUT, OUT, OUT)
def _solve_windows(
    hi: Array,
    lo: Array,
    transform: Array,
    intercept: int,
    columns: int,
    window: int,
    first: int,
    tile: int,
    row: Array,
    shifts: Array,
    sums: Array,
    found: Array,
) -> None:
    """The rows are cut every `window`, and each lane takes one stretch (van Herk, 1992).

    A window is the end of the last stretch plus the start of this one. So sums are only ever added to, and
    a row that has left leaves no trace. All are taken about the row at the cut, which is in all of them.
    """
    size = len(hi)
    entries = size * (size + 1) // 2
    newer, older, marks = entries, 2 * entries, (2 + tile) * entries  # After the sums being solved.
    for cut in range(first, hi.shape[1], LANES * window):
        if intercept:
            _read(hi, lo, transform, _apart(cut, window), shifts)
        reach, last = min(window, hi.shape[1] - cut), (window - 1) // tile
        # Mark t sums the rows of the last stretch that lie beyond tile t.
        _clear(sums, marks + last * entries, entries)
        for k in range(window - 1 if window < hi.shape[1] else 0, tile - 1, -1):
            mark = marks + (k // tile - 1) * entries
            _read(hi, lo, transform, _apart(cut - window + k, window), row)
            _add(
                row,
                shifts,
                size,
                sums,
                mark + entries if k == window - 1 or (k + 1) % tile == 0 else mark,
                mark,
            )
        _clear(sums, newer, entries)
        for start in range(0, reach, tile):
            count = min(tile, window - start)
            for entry in range(entries):
                put(
                    sums,
                    older + (count - 1) * entries + entry,
                    get(sums, marks + start // tile * entries + entry),
                )
            for k in range(count - 1, 0, -1):
                _read(hi, lo, transform, _apart(cut - window + start + k, window), row)
                _add(row, shifts, size, sums, older + k * entries, older + (k - 1) * entries)
            for k in range(min(count, reach - start)):
                _read(hi, lo, transform, _apart(cut + start + k, window), row)
                _add(row, shifts, size, sums, newer, newer)
                for entry in range(entries):
                    put(sums, entry, plus(get(sums, newer + entry), get(sums, older + k * entries + entry)))
                _answer(
                    sums,
                    transform,
                    intercept,
                    columns,
                    row,
                    shifts,
                    _apart(cut - first + start + k, window),
                    found,
                )


_PANEL = VECTORS_PER_SUM

Picks = tuple[Any, Any, Any, Any]


def group_sums(
    shape: Shape,
    columns: Numbers,
    targets: Numbers,
    weights: Numbers,
    codes: Array | None = None,
    groups: int = 1,
) -> DD:
    """The sums of each group, as (entries, groups), about the shape's shifts.

    With no `codes` there is one group.
    """
    if codes is None:
        order, counts = np.arange(targets.shape[1]), np.array([targets.shape[1]])
    else:
        # NumPy sorts short integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(groups)), kind="stable")
        counts = np.bincount(codes, minlength=groups)
    data = *parts(columns), *parts(targets), *parts(weights)
    hi, lo = np.zeros((2, groups, shape.entries))
    values, weighted = _pairs(shape.size * _PANEL), _pairs(shape.size * _PANEL)
    _group_sums(*data, shape.transform, order, counts, values, weighted, _pairs(shape.entries), hi, lo)
    return DD(hi, lo).T


def _pairs(count: int) -> Array:
    """Zeros for `get` and `put`, each pair on a cache line, since a vector across two loads slowly."""
    spare = np.zeros((count + 1) * 2 * LANES)
    skip = -spare.ctypes.data // 8 % (2 * LANES)
    return spare[skip : skip + count * 2 * LANES].reshape(count, 2 * LANES)


@helper
def _picked(hi: Array, lo: Array, j: int, picks: Picks) -> Pair:
    a, b, c, d = picks
    low = lanes(lo[j, a], lo[j, b], lo[j, c], lo[j, d]) if lo.shape[1] else splat(0.0)
    return lanes(hi[j, a], hi[j, b], hi[j, c], hi[j, d]), low


@helper
def _picks(order: Array, at: int, end: int) -> Picks:
    """Lanes past the `end` repeat the last row."""
    row, last = np.uint64, end - 1
    a, b, c, d = min(at, last), min(at + 1, last), min(at + 2, last), min(at + 3, last)
    return row(order[row(a)]), row(order[row(b)]), row(order[row(c)]), row(order[row(d)])


@helper
def _pack(
    hi: Array, lo: Array, transform: Array, picks: Picks, ahead: Picks, weight: Pair, slot: int, panels: Pair
) -> None:
    for j in range(len(hi)):
        prefetch(hi, j, np.int64(ahead[0]))
        prefetch(hi, j, np.int64(ahead[1]))
        prefetch(hi, j, np.int64(ahead[2]))
        prefetch(hi, j, np.int64(ahead[3]))
        given, scale = _picked(hi, lo, j, picks), splat(transform[0, j])
        value = normalised(plus((given[0] * scale, given[1] * scale), (splat(-transform[1, j]), splat(0.0))))
        put(panels[0], j * _PANEL + slot, value)
        put(panels[1], j * _PANEL + slot, times(value, weight))


@helper
def _add_panel(values: Array, weighted: Array, vectors: int, sums: Array) -> None:
    entry = 0
    for i in range(0, len(values), _PANEL):
        for j in range(0, i + 1, _PANEL):
            recent = splat(0.0), splat(0.0)
            for slot in range(vectors):
                recent = plus(recent, times(get(weighted, i + slot), get(values, j + slot)))
            put(sums, entry, normalised(plus(get(sums, entry), recent)))
            entry += 1


@kernel(*[STRIDED] * 7, INDICES, INDICES, *[OUT] * 5)
def _group_sums(
    columns_hi: Array,
    columns_lo: Array,
    targets_hi: Array,
    targets_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    transform: Array,
    order: Array,
    counts: Array,
    values: Array,
    weighted: Array,
    sums: Array,
    sums_hi: Array,
    sums_lo: Array,
) -> None:
    end, zero, terms, panels = 0, splat(0.0), len(columns_hi) + 1, (values, weighted)
    for group in range(len(counts)):
        first, end = end, end + counts[group]
        for start in range(first, end, _PANEL * LANES):
            vectors = min(_PANEL, (end - start + LANES - 1) // LANES)
            for slot in range(vectors):
                at = start + slot * LANES
                picks, ahead = _picks(order, at, end), _picks(order, at + 4 * LANES, len(order))
                inside = lanes(1.0, 1.0 * (at + 1 < end), 1.0 * (at + 2 < end), 1.0 * (at + 3 < end))
                weight = times(_picked(weights_hi, weights_lo, 0, picks), (inside, zero))
                put(values, slot, (splat(1.0), zero))
                put(weighted, slot, weight)
                _pack(columns_hi, columns_lo, transform, picks, ahead, weight, _PANEL + slot, panels)
                _pack(
                    targets_hi,
                    targets_lo,
                    transform[:, terms - 1 :],
                    picks,
                    ahead,
                    weight,
                    terms * _PANEL + slot,
                    panels,
                )
            _add_panel(values, weighted, vectors, sums)
        for entry in range(len(sums)):
            sums_hi[group, entry], sums_lo[group, entry] = lane_total(sums, entry)
            put(sums, entry, (zero, zero))
