"""The cross-products of each group of rows in double-double, as `batched` solves them."""

from typing import Any

import numpy as np

from .batched import Shape
from .block import Block
from .double_double import DD
from .elementary import written_out
from .error_free import Pair, normalised, plus, times
from .jit import INDICES, OUT, STRIDED, Array, helper, kernel
from .precise import VECTORS_PER_SUM, get, lane_total, parts, put
from .simd import LANES, lanes, prefetch, splat

_PANEL = VECTORS_PER_SUM

Picks = tuple[Any, Any, Any, Any]


def group_sums(shape: Shape, block: Block, codes: Array | None = None, groups: int = 1) -> DD:
    """As (entries, groups), about the frame's shifts. With no `codes`, the rows are one group."""
    if codes is None:
        order, counts = np.arange(block.rows), np.array([block.rows])
    else:
        # NumPy sorts short integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(groups)), kind="stable")
        counts = np.bincount(codes, minlength=groups)
    data = *parts(written_out(block.columns)), *parts(block.targets), *parts(block.weights_or_ones())
    hi, lo = np.zeros((2, groups, shape.entries))
    values, weighted = _pairs(shape.size * _PANEL), _pairs(shape.size * _PANEL)
    _group_sums(*data, shape.frame, order, counts, values, weighted, _pairs(shape.entries), hi, lo)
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
    hi: Array, lo: Array, frame: Array, picks: Picks, ahead: Picks, weight: Pair, slot: int, panels: Pair
) -> None:
    for j in range(len(hi)):
        prefetch(hi, j, np.int64(ahead[0]))
        prefetch(hi, j, np.int64(ahead[1]))
        prefetch(hi, j, np.int64(ahead[2]))
        prefetch(hi, j, np.int64(ahead[3]))
        given, scale = _picked(hi, lo, j, picks), splat(frame[0, j])
        value = normalised(plus((given[0] * scale, given[1] * scale), (splat(-frame[1, j]), splat(0.0))))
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
    frame: Array,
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
                _pack(columns_hi, columns_lo, frame, picks, ahead, weight, _PANEL + slot, panels)
                _pack(
                    targets_hi,
                    targets_lo,
                    frame[:, terms - 1 :],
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
