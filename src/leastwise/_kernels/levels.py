"""Sums and sweeps over the levels of absorbed categories. `_problem/absorption.py` has the mathematics.

Codes are (categories, rows), and number the levels of all the categories in one sequence. Passes over
the rows take one column at a time, in loops so short that many of their reads are under way at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .double_double import DD, Numbers, normalised, plus, rounded
from .float64 import Array
from .jit import COLUMNS, INDICES, INTEGER, OUT, OUT_COLUMNS, OUT_INDICES, STRIDED, VECTOR, helper, kernel
from .precise import parts
from .simd import LANES, load, splat, store

SWEPT = LANES  # Columns in one sweep.


@kernel(STRIDED, VECTOR, OUT_COLUMNS, VECTOR, OUT)
def add_by_level(values: Array, shift: Array, codes: Array, weights: Array, sums: Array) -> None:
    """Add w·(value − shift) to the `sums` of each row's levels, which are (columns, levels + 1).

    The last place gets the weighted squares. With no `weights`, they are 1.
    """
    for j in range(len(values)):
        for k in range(len(codes)):
            column, levels, own, centre, squares = values[j], codes[k], sums[j], shift[j], 0.0
            for i in range(len(levels)):
                value = column[i] - centre
                weighted = value * weights[i] if len(weights) else value
                own[np.uint32(levels[i])] += weighted
                squares += weighted * value
        sums[j, -1] += squares


def less_effects(values: Numbers, codes: Array, effects: Numbers, precise: bool) -> Numbers:
    """(columns, rows), less each row's (columns, levels) `effects`. In double-double nothing is lost."""
    exactly = precise or isinstance(effects, DD) or isinstance(values, DD)
    if not exactly:
        _subtract(rounded(values), codes, rounded(effects), left := np.empty(values.shape))
        return left
    hi, lo = np.array(rounded(values), order="C"), np.array(DD.of(values).lo, order="C")
    _subtract_exactly(codes, parts(effects)[0], parts(effects)[1], hi, lo)
    return DD(hi, lo) if precise else hi


@kernel(STRIDED, OUT_COLUMNS, OUT, OUT)
def _subtract(values: Array, codes: Array, effects: Array, left: Array) -> None:
    for j in range(len(values)):
        column, own, out = values[j], effects[j], left[j]
        for i in range(len(out)):
            out[i] = column[i] - own[np.uint32(codes[0, i])]
        for k in range(1, len(codes)):
            for i in range(len(out)):
                out[i] -= own[np.uint32(codes[k, i])]


@kernel(OUT_COLUMNS, STRIDED, STRIDED, OUT, OUT)
def _subtract_exactly(codes: Array, effects: Array, effects_lo: Array, hi: Array, lo: Array) -> None:
    for j in range(len(hi)):
        for k in range(len(codes)):
            for i in range(hi.shape[1]):
                level = np.uint32(codes[k, i])
                effect = -effects[j, level], -effects_lo[j, level] if len(effects_lo) else 0.0
                hi[j, i], lo[j, i] = normalised(plus((hi[j, i], lo[j, i]), effect))


@kernel(OUT_COLUMNS, OUT_INDICES)
def count_first(codes: Array, counts: Array) -> None:
    for level in codes[0]:
        counts[level] += 1


@kernel(OUT_COLUMNS, VECTOR, INTEGER, OUT_INDICES, OUT_COLUMNS, OUT)
def sort_by_first(
    codes: Array,
    weights: Array,
    levels: int,
    nexts: Array,
    others: Array,
    sorted_weights: Array,
) -> None:
    """A counting sort by the first category, which has so many `levels`."""
    for i in range(codes.shape[1]):
        at = nexts[codes[0, i]]
        nexts[codes[0, i]] = at + 1
        for k in range(1, len(codes)):
            others[k - 1, at] = codes[k, i] - levels
        if len(weights):
            sorted_weights[0, at] = weights[i]


@helper
def _total(effects: Array, others: Array, i: Any) -> Any:
    total = load(effects, np.int64(others[0, i]), 0)
    for k in range(1, len(others)):
        total = total + load(effects, np.int64(others[k, i]), 0)
    return total


@kernel(INDICES, OUT_COLUMNS, VECTOR, VECTOR, OUT, OUT, OUT)
def sweep(
    starts: Array, others: Array, weights: Array, inverses: Array, effects: Array, firsts: Array, sums: Array
) -> None:
    """For some levels of the first category, whose rows begin at `starts`, given the `effects` of the others.

    Unless it is empty, `firsts` holds their sums and gets their effects. `sums` gains the weighted fit.
    """
    simple = len(others) == 1 and not len(weights)
    for level in range(len(inverses)):
        own = load(firsts, level, 0) if len(firsts) else splat(0.0)
        rows = np.uint64(starts[level]), np.uint64(starts[level + 1])
        if simple:  # The same steps, in half the time.
            for i in range(*rows):
                own = own - load(effects, np.int64(others[0, i]), 0)
            own = own * splat(inverses[level])
            for i in range(*rows):
                at = np.int64(others[0, i])
                store(sums, at, 0, load(sums, at, 0) + (own + load(effects, at, 0)))
        else:
            for i in range(*rows):
                own = own - _total(effects, others, i) * splat(weights[i] if len(weights) else 1.0)
            own = own * splat(inverses[level])
            for i in range(*rows):
                fitted = (own + _total(effects, others, i)) * splat(weights[i] if len(weights) else 1.0)
                for k in range(len(others)):
                    at = np.int64(others[k, i])
                    store(sums, at, 0, load(sums, at, 0) + fitted)
        if len(firsts):
            store(firsts, level, 0, own)


@helper
def _root(parents: Array, node: Any) -> Any:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel(COLUMNS, COLUMNS, INTEGER, OUT_INDICES)
def join(ours: Array, theirs: Array, nodes: int, parents: Array) -> None:
    """Union-find on these edges, which touch so many `nodes`. Each node gets the least of its component."""
    for i in range(len(ours)):
        if nodes == 1:
            break
        a, b = _root(parents, np.int64(ours[i])), _root(parents, np.int64(theirs[i]))
        if a != b:
            parents[max(a, b)] = min(a, b)
            nodes -= 1
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
