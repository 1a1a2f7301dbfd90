"""The sums of many small least-squares problems, in double-double: of groups of rows, or of targets.

A problem's sums are the lower triangle of the Gram matrix of [1, columns, targets], row by row, for values
that are scaled and shifted. Forming it squares the condition number, which 32 digits can afford with no
second pass. `batched_ldl.py` solves them, and `windows.py` makes those of moving windows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .double_double import DD, Numbers, Pair, normalised, plus, times
from .float64 import Array
from .jit import INDICES, INTEGER, OUT, OUT_INDICES, STRIDED, helper, kernel
from .precise import VECTORS_PER_SUM, get, parts, put
from .simd import (
    LANES,
    fma,
    gather,
    gather_padded,
    lanes,
    load,
    prefetch,
    root,
    splat,
    store,
)


class Shape(NamedTuple):
    """What the problems share."""

    intercept: bool
    columns: int
    targets: int
    transform: Array  # For each column and target: its scale, and then the shift that comes off.

    @property
    def size(self) -> int:
        return 1 + self.columns + self.targets

    @property
    def entries(self) -> int:
        return self.size * (self.size + 1) // 2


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
    data, counts = [*parts(columns), *parts(targets), *parts(weights)], np.array([targets.shape[1]])
    if codes is not None:
        counts = np.bincount(codes, minlength=groups)
        data = data if (codes[1:] >= codes[:-1]).all() else _sorted(data, codes, counts)
    hi, lo = np.empty((2, groups, padded := shape.entries + -shape.entries % LANES))
    scratch = map(pairs, (shape.size * _PANEL, shape.size * _PANEL, shape.size, padded))
    _group_sums(*[*data, shape.transform, counts, *scratch, hi, lo])
    return DD(hi, lo).T[: shape.entries]


def _sorted(data: list[Array], codes: Array, counts: Array) -> list[Array]:
    """By a counting sort. Each row is written in one piece, so it costs only one cache miss."""
    moved = [k for k, values in enumerate(data) if values.size and values.strides[1]]
    ends, places = np.cumsum([len(data[k]) for k in moved]), np.empty(len(codes), np.int64)
    _places(np.ascontiguousarray(codes, np.int64), counts.cumsum() - counts, places)
    rows, data = np.empty((len(codes), ends[-1])), data.copy()
    for k, end in zip(moved, ends.tolist(), strict=True):
        _scatter(data[k], places, first := end - len(data[k]), rows)
        data[k] = rows.T[first:end]
    return data


@kernel(INDICES, OUT_INDICES, OUT_INDICES)
def _places(codes: Array, free: Array, places: Array) -> None:
    for row in range(len(codes)):
        places[row] = free[codes[row]]
        free[codes[row]] += 1


@kernel(STRIDED, INDICES, INTEGER, OUT)
def _scatter(values: Array, places: Array, first: int, rows: Array) -> None:
    for row in range(len(places)):
        prefetch(rows, places[min(row + 16, len(places) - 1)], first)
        for j in range(len(values)):
            rows[np.uint64(places[row]), np.uint64(first + j)] = values[j, row]


def pairs(count: int) -> Array:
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
def _pack(
    hi: Array, lo: Array, transform: Array, picks: Picks, weight: Pair, slot: int, panels: Pair
) -> None:
    for j in range(len(hi)):
        given, scale = _picked(hi, lo, j, picks), splat(transform[0, j])
        value = given[0] * scale, given[1] * scale
        if transform[1, j]:
            value = normalised(plus(value, (splat(-transform[1, j]), splat(0.0))))
        put(panels[0], j * _PANEL + slot, value)
        put(panels[1], j * _PANEL + slot, times(value, weight))


@helper
def _add_panel(values: Array, weighted: Array, vectors: int, norms: Array, sums: Array) -> None:
    """Each sum starts from a bias that no product can outweigh, so one more `fma` gives its rounding."""
    entry = 0
    for i in range(len(norms)):
        squares = splat(0.0)
        for slot in range(vectors):
            squares = fma(load(weighted, i * _PANEL + slot, 0), load(values, i * _PANEL + slot, 0), squares)
        store(norms, i, 0, root(splat(3.0) * squares))
        for j in range(i + 1):
            bias = load(norms, i, 0) * load(norms, j, 0)
            hi, lo = bias, splat(0.0)
            for slot in range(vectors):
                a, b = get(weighted, i * _PANEL + slot), get(values, j * _PANEL + slot)
                larger = fma(a[0], b[0], hi)
                lo += fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], hi - larger)))
                hi = larger
            put(sums, entry, normalised(plus(get(sums, entry), (hi - bias, lo))))
            entry += 1


@kernel(*[STRIDED] * 7, INDICES, *[OUT] * 6)
def _group_sums(
    columns_hi: Array,
    columns_lo: Array,
    targets_hi: Array,
    targets_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    transform: Array,
    counts: Array,
    values: Array,
    weighted: Array,
    norms: Array,
    sums: Array,
    sums_hi: Array,
    sums_lo: Array,
) -> None:
    end, zero, terms, panels, row = 0, splat(0.0), len(columns_hi) + 1, (values, weighted), np.uint64
    across = sums.T
    for group in range(len(counts)):
        first, end = end, end + counts[group]
        for start in range(first, end, _PANEL * LANES):
            vectors = min(_PANEL, (end - start + LANES - 1) // LANES)
            for slot in range(vectors):
                # Lanes past the end repeat the last row, with no weight.
                at, last = start + slot * LANES, end - 1
                picks = row(at), row(min(at + 1, last)), row(min(at + 2, last)), row(min(at + 3, last))
                inside = lanes(1.0, 1.0 * (at + 1 < end), 1.0 * (at + 2 < end), 1.0 * (at + 3 < end))
                weight = times(_picked(weights_hi, weights_lo, 0, picks), (inside, zero))
                put(values, slot, (splat(1.0), zero))
                put(weighted, slot, weight)
                _pack(columns_hi, columns_lo, transform, picks, weight, _PANEL + slot, panels)
                _pack(
                    targets_hi,
                    targets_lo,
                    transform[:, terms - 1 :],
                    picks,
                    weight,
                    terms * _PANEL + slot,
                    panels,
                )
            _add_panel(values, weighted, vectors, norms, sums)
        for entry in range(0, len(sums), LANES):  # The lanes of four sums are added up at once.
            whole = gather(across, 0, entry), gather(across, LANES, entry)
            for lane in range(1, LANES):
                whole = plus(whole, (gather(across, lane, entry), gather(across, LANES + lane, entry)))
            hi, lo = normalised(whole)
            store(sums_hi, group, entry, hi)
            store(sums_lo, group, entry, lo)
            for k in range(LANES):
                put(sums, entry + k, (zero, zero))


def group_limits(values: Array, codes: Array, groups: int) -> Array:
    """(2, columns, groups): the lowest and highest value of each of some columns in each group."""
    limits = np.tile([np.inf, -np.inf], (groups, len(values)))
    _group_limits(values, np.ascontiguousarray(codes, np.int64), limits)
    return limits.reshape(groups, -1, 2).T if len(values) else np.empty((2, 0, groups))


@kernel(STRIDED, INDICES, OUT)
def _group_limits(values: Array, codes: Array, limits: Array) -> None:
    for row in range(len(codes)):
        own = limits[np.uint64(codes[row])]
        for j in range(len(values)):
            own[2 * j], own[2 * j + 1] = min(own[2 * j], values[j, row]), max(own[2 * j + 1], values[j, row])


def target_sums(products: DD, targets: Numbers, weights: Numbers, transform: Array) -> DD:
    """The sums of each target, as (entries, targets). The targets and their weights are (rows, targets).

    `products` has those of the terms with each other, for each row, as (entries, rows). `transform` has each
    target's own scale and shift. Weights that the targets share may be one column.
    """
    terms, count = int((2 * len(products)) ** 0.5), targets.shape[1]
    hi, lo = np.empty((2, len(products) + terms + 1, count + -count % LANES))
    data = products.hi, products.lo, *parts(targets), *parts(weights), transform
    _target_sums(*data, terms, pairs(2 * _PANEL), pairs(len(hi)), hi, lo)
    return DD(hi, lo)[:, :count]


@helper
def _across(hi: Array, lo: Array, row: int, at: int) -> Pair:
    """Four targets in one row. A lone column stands for them all."""
    if hi.shape[1] == 1:
        return splat(hi[row, 0]), splat(lo[row, 0] if lo.shape[1] else 0.0)
    return gather_padded(hi, row, at), gather_padded(lo, row, at) if lo.shape[1] else splat(0.0)


@helper
def _add_products(
    hi: Array,
    lo: Array,
    product: int,
    start: int,
    rows: int,
    panel: Array,
    first: int,
    sums: Array,
    entry: int,
) -> None:
    recent = splat(0.0), splat(0.0)
    for k in range(rows):
        row = np.uint64(start + k)
        recent = plus(
            recent, times(get(panel, first + k), (splat(hi[product, row]), splat(lo[product, row])))
        )
    put(sums, entry, normalised(plus(get(sums, entry), recent)))


@kernel(*[STRIDED] * 7, INTEGER, *[OUT] * 4)
def _target_sums(
    hi: Array,
    lo: Array,
    targets_hi: Array,
    targets_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    transform: Array,
    terms: int,
    panel: Array,
    sums: Array,
    sums_hi: Array,
    sums_lo: Array,
) -> None:
    zero, cross = splat(0.0), len(hi)
    for at in range(0, targets_hi.shape[1], LANES):
        own = cross if at == 0 or weights_hi.shape[1] > 1 else 0  # Shared weights give the same Gram matrix.
        scale, shift = gather_padded(transform, 0, at), gather_padded(transform, 1, at)
        for entry in range(cross - own, len(sums)):
            put(sums, entry, (zero, zero))
        for start in range(0, hi.shape[1], _PANEL):
            rows, squares = min(_PANEL, hi.shape[1] - start), (zero, zero)
            for k in range(rows):
                weight = _across(weights_hi, weights_lo, start + k, at)
                given = _across(targets_hi, targets_lo, start + k, at)
                value = normalised(plus((given[0] * scale, given[1] * scale), (-shift, zero)))
                put(panel, k, weight)
                weighted = times(value, weight)
                put(panel, _PANEL + k, weighted)
                squares = plus(squares, times(weighted, value))
            put(sums, cross + terms, normalised(plus(get(sums, cross + terms), squares)))
            for entry in range(own):
                _add_products(hi, lo, entry, start, rows, panel, 0, sums, entry)
            for j in range(terms):
                _add_products(hi, lo, j * (j + 1) // 2, start, rows, panel, _PANEL, sums, cross + j)
        for entry in range(len(sums)):
            store(sums_hi, entry, at, get(sums, entry)[0])
            store(sums_lo, entry, at, get(sums, entry)[1])


def picked_sums(coef: DD, picks: Array, columns: Numbers) -> Array:
    """(rows, targets): each row's columns times the coefficients of the problem that it picks.

    `coef` is (1 + columns, targets, problems), with the constant first.
    """
    sums, flat = np.empty((len(picks), coef.shape[1])), (len(coef) * coef.shape[1], -1)
    picks = np.ascontiguousarray(picks, np.int64)
    _picked_sums(coef.hi.reshape(flat), coef.lo.reshape(flat), *parts(columns), picks, sums)
    return sums


@kernel(*[STRIDED] * 4, INDICES, OUT)
def _picked_sums(coef_hi: Array, coef_lo: Array, hi: Array, lo: Array, picks: Array, sums: Array) -> None:
    targets = sums.shape[1]
    for row in range(len(picks)):
        pick = np.uint64(picks[row])
        for target in range(targets):
            value = coef_hi[target, pick], coef_lo[target, pick]
            for j in range(len(hi)):
                at, column = (j + 1) * targets + target, (hi[j, row], lo[j, row] if lo.shape[1] else 0.0)
                value = plus(value, times((coef_hi[at, pick], coef_lo[at, pick]), column))
            sums[row, target] = value[0] + value[1]
