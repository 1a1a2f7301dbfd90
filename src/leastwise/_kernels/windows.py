"""The sums of moving windows, each solved as it is made.

Windows whose ends never move back are cut into stretches that have one row in common (van Herk, 1992). A
window is then some rows before that one, and some from it on. So sums are only ever added to, and a row that
has left leaves no trace. They are taken about the common row, and each lane takes one stretch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .batched import Shape, pairs
from .batched_ldl import SCRATCH, SYSTEM, Answers, Scratch, System, answer_rows, minus, solve
from .double_double import Numbers, normalised, plus, times
from .float64 import Array
from .jit import FLOAT, INDICES, INTEGER, OUT, OUT_INDICES, STRIDED, VECTOR, helper, kernel
from .precise import get, parts, put
from .simd import LANES, splat

_TILE = 256  # Windows whose older rows' sums are held at once.

Four = tuple[int, int, int, int]


def solve_windows(
    shape: Shape, system: System, data: Numbers, starts: Array, ends: Array, clock: Array, halflife: float
) -> Answers:
    """`data` is (columns + targets + 1, rows), with the weights last, and the windows are ranges of its rows.

    With a `halflife`, the weights decay by the `clock`, and are as given at the end of each window.
    """
    found, scratch = np.empty((answer_rows(shape), len(starts))), tuple(Scratch.of(shape, system))
    row, held = (
        pairs(shape.size + 1),
        pairs((3 + min(_TILE, len(starts)) + len(starts) // _TILE) * shape.entries),
    )
    rows = *parts(data), shape.transform, clock, halflife
    _solve_windows(*rows, starts, ends, shape.intercept, tuple(system), scratch, row, held, found)
    return Answers.of(shape, found)


@helper
def _read(data: Any, firsts: Four, ends: Four, step: int, cuts: Four, row: Array) -> None:
    """A row into each lane, scaled. One past the end gets no weight."""
    hi, lo, transform, clock, halflife = data
    for lane in range(LANES):
        inside = firsts[lane] + step < ends[lane]
        pick, share = np.uint64(firsts[lane] + step if inside else cuts[lane]), 1.0 * inside
        if halflife:
            share *= np.exp2((clock[pick] - clock[cuts[lane]]) / halflife)
        for j in range(len(hi)):
            scale = transform[0, j] if j + 1 < len(hi) else share
            row[j + 1, lane] = hi[j, pick] * scale
            row[j + 1, LANES + lane] = lo[j, pick] * scale if lo.shape[1] else 0.0


@helper
def _add(
    data: Any,
    firsts: Four,
    ends: Four,
    cuts: Four,
    row: Array,
    shifts: Array,
    sums: Array,
    source: int,
    target: int,
) -> None:
    """The sums from `target` on become those from `source` on, plus the products of each lane's rows."""
    size = len(row) - 1
    for step in range(
        max(1, ends[0] - firsts[0], ends[1] - firsts[1], ends[2] - firsts[2], ends[3] - firsts[3])
    ):
        _read(data, firsts, ends, step, cuts, row)
        put(row, 0, (splat(1.0), splat(0.0)))
        weight, entry = get(row, size), 0
        for i in range(size):
            value = minus(get(row, i), get(shifts, i))
            put(row, i, value)
            weighted = times(value, weight)
            for j in range(i + 1):
                put(
                    sums,
                    target + entry,
                    normalised(plus(get(sums, source + entry), times(weighted, get(row, j)))),
                )
                entry += 1
        source = target


@helper
def _stretch_end(starts: Array, ends: Array, first: int) -> int:
    end = first
    while end < len(starts) and starts[end] < ends[first]:
        end += 1
    return end


@helper
def _edges(edges: Array, firsts: Four, ends: Four, k: int, outside: Four) -> Four:
    """Of window k in each lane's stretch, where it has one."""
    return (
        edges[firsts[0] + k] if 0 <= k < ends[0] - firsts[0] else outside[0],
        edges[firsts[1] + k] if 0 <= k < ends[1] - firsts[1] else outside[1],
        edges[firsts[2] + k] if 0 <= k < ends[2] - firsts[2] else outside[2],
        edges[firsts[3] + k] if 0 <= k < ends[3] - firsts[3] else outside[3],
    )


@helper
def _place(firsts: Four, ends: Four, k: int, lane: int) -> int:
    return firsts[lane] + k if firsts[lane] + k < ends[lane] else 2**62


@kernel(STRIDED, STRIDED, STRIDED, VECTOR, FLOAT, INDICES, INDICES, INTEGER, SYSTEM, SCRATCH, OUT, OUT, OUT)
def _solve_windows(
    hi: Array,
    lo: Array,
    transform: Array,
    clock: Array,
    halflife: float,
    starts: Array,
    ends: Array,
    intercept: int,
    system: Any,
    scratch: Any,
    row: Array,
    held: Array,
    found: Array,
) -> None:
    data, sums, shifts, tile = (
        (hi, lo, transform, clock, halflife),
        scratch[0],
        scratch[1],
        min(_TILE, len(starts)),
    )
    entries, d = len(sums), 0
    # The sums of no rows are held first. Mark t has the older rows of the first window beyond tile t.
    newer, older, marks = entries, 2 * entries, (2 + tile) * entries
    while d < len(starts):
        first, a = d, _stretch_end(starts, ends, d)
        b = _stretch_end(starts, ends, a)
        c = _stretch_end(starts, ends, b)
        d = _stretch_end(starts, ends, c)
        firsts, lasts, most = (first, a, b, c), (a, b, c, d), max(a - first, b - a, c - b, d - c)
        past = _edges(ends, firsts, lasts, 0, (1, 1, 1, 1))
        cuts = past[0] - 1, past[1] - 1, past[2] - 1, past[3] - 1
        if intercept:
            _read(data, cuts, past, 0, cuts, shifts)
        has_older, source = _edges(starts, firsts, lasts, 0, cuts) != cuts, 0
        for k in range(most - 1 if has_older else 0, tile - 1, -1):
            span = _edges(starts, firsts, lasts, k, cuts), _edges(starts, firsts, lasts, k + 1, cuts)
            _add(data, span[0], span[1], cuts, row, shifts, held, source, marks + (k // tile - 1) * entries)
            source = marks + (k // tile - 1) * entries
        for start in range(0, most, tile):
            end = min(start + tile, most)
            source = marks + start // tile * entries if end < most else 0
            for k in range(end - 1 if has_older else -1, start - 1, -1):
                span = _edges(starts, firsts, lasts, k, cuts), _edges(starts, firsts, lasts, k + 1, cuts)
                _add(data, span[0], span[1], cuts, row, shifts, held, source, older + (k - start) * entries)
                source = older + (k - start) * entries
            for k in range(start, end):
                span = _edges(ends, firsts, lasts, k - 1, cuts), _edges(ends, firsts, lasts, k, cuts)
                _add(data, span[0], span[1], cuts, row, shifts, held, newer if k else 0, newer)
                source = older + (k - start) * entries if has_older else 0
                for lane in range(LANES if halflife else 0):
                    row[0, lane] = np.exp2(
                        (clock[cuts[lane]] - clock[max(span[1][lane] - 1, cuts[lane])]) / halflife
                    )
                decay = get(row, 0)[0], splat(0.0)
                for entry in range(entries):
                    both = plus(get(held, newer + entry), get(held, source + entry))
                    put(sums, entry, times(both, decay) if halflife else both)
                places = (
                    _place(firsts, lasts, k, 0),
                    _place(firsts, lasts, k, 1),
                    _place(firsts, lasts, k, 2),
                    _place(firsts, lasts, k, 3),
                )
                solve(system, scratch, intercept, False, places, found)


def starts_within(ticks: Array, firsts: Array, ends: Array, far: Array) -> Array:
    """For each window, its first row that is later than `far`, but not before the first of its group."""
    starts = np.empty(len(ends), np.int64)
    _starts_within(ticks, firsts, ends, far, starts)
    return starts


@kernel(INDICES, INDICES, INDICES, INDICES, OUT_INDICES)
def _starts_within(ticks: Array, firsts: Array, ends: Array, far: Array, starts: Array) -> None:
    start = 0
    for k in range(len(ends)):
        start = max(start, firsts[k])
        while start + 1 < ends[k] and ticks[start] <= far[k]:
            start += 1
        starts[k] = start


def decayed_counts(clock: Array, firsts: Array, halflife: float) -> Array:
    """(2, rows): Σ d and Σ d² over a row's group so far, where d is the decay of a row by its time."""
    sums = np.empty((2, len(clock)))
    _decayed_counts(clock, firsts, halflife, sums)
    return sums


@kernel(VECTOR, INDICES, FLOAT, OUT)
def _decayed_counts(clock: Array, firsts: Array, halflife: float, sums: Array) -> None:
    plain = squared = 0.0
    for row in range(len(clock)):
        decay = np.exp2((clock[row - 1] - clock[row]) / halflife) if row > firsts[row] else 0.0
        plain, squared = plain * decay + 1, squared * decay * decay + 1
        sums[0, row], sums[1, row] = plain, squared
