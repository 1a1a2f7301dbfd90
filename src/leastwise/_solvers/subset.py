"""The best subsets of the terms, by RSS. A category's columns come and go together.

Up to 40 candidates the search is exact, by branch and bound (Furnival and Wilson, 1974). A node of the tree
is a model in which some terms may still be dropped. They are put in order of what dropping each would cost,
the dearest first. Child i drops term i, keeps those before it for good, and may drop those after it. Dropping
never lowers RSS, so a child is skipped if it is already worse than the best of every size that it could
reach.

With R the triangular factor and z = R⁻ᵀc, dropping some columns costs the squared length of z's projection on
their rows of R⁻¹. Taking that projection off z and off the other rows gives the child's.

With more candidates, terms are added one at a time. After each, a chosen term is swapped for another while
any swap gains (Miller, 2002).
"""

from __future__ import annotations

import itertools

import numpy as np

from .._kernels.dense import orthonormalise, product, triangle
from .._kernels.float64 import Array
from .._kernels.jit import INDICES, OUT, OUT_INDICES, helper, kernel
from .._kernels.simd import LANES, load, splat, store, times_plus, total
from .._kernels.threads import check_not_stopped
from .._problem.problem import MOST_EXACT_SUBSET
from .centred import RESOLUTION, CentredTerms, TermPath

_DEPENDENT = 1e-13  # A pivot of R this small is rounding.
_FAINT = 1e-7  # The ridge rows that then stand in for it.
_TIE = 1e-12  # A subset must gain this share of RSS to replace another.


def best_subsets(terms: CentredTerms, groups: Array, sizes: Array) -> Array:
    """For one target, which columns the subset of each size has.

    `groups` numbers each column's term from 0.
    """
    count = int(groups.max(initial=-1)) + 1
    search = _by_branch_and_bound if count <= MOST_EXACT_SUBSET else _by_swaps
    return search(terms, groups, count, sizes)[:, groups]


def subset_path(terms: CentredTerms, groups: Array, sizes: Array) -> TermPath:
    """The same with their coefficients."""
    chosen = best_subsets(terms, groups, sizes) & terms.varies
    (used,) = chosen.any(axis=0).nonzero()
    gram, coef, probes = terms.gram(used, used), np.zeros(chosen.shape), np.zeros(chosen.shape)
    pulls = np.array([terms.cross[0, used], np.random.default_rng(0).choice([-1, 1], len(used))])
    for model, own in enumerate(chosen[:, used]):
        r_inv = _inverse_root(gram[own][:, own])
        solved = np.vecdot(np.vecdot(pulls[:, None, own], r_inv.T)[:, None], r_inv)
        coef[model, used[own]], probes[model, used[own]] = solved
        probes[model] += 0 if r_inv.diagonal().all() else np.nan
    errors = probes * (terms.error * np.sqrt(terms.squares + np.vecdot(coef, coef)))[:, None]
    return TermPath(coef, errors, chosen.sum(axis=1))


def _inverse_root(gram: Array) -> Array:
    """R⁻¹ for part of C, with a zero column for each term that the earlier ones span."""
    return orthonormalise(gram, np.full((1, len(gram)), 2 * RESOLUTION**0.5), RESOLUTION)[0]


def _by_branch_and_bound(terms: CentredTerms, groups: Array, count: int, sizes: Array) -> Array:
    """Which terms the subset of each size has."""
    from scipy.linalg import lapack

    order, width = groups.argsort(kind="stable"), len(groups)
    root = terms.root()[:, np.append(order, -1)]
    upper = triangle(np.vstack([root, np.zeros((width + 1, width + 1))]))
    if len(root) <= width or abs(upper.diagonal()[:-1]).min() < _DEPENDENT:
        upper = triangle(np.vstack([upper, _FAINT * np.eye(width, width + 1)]))
    rows = np.zeros((count + 2, width + 1, -(-width // LANES) * LANES))
    rows[0, :width, :width], rows[0, width, :width] = lapack.dtrtri(upper[:-1, :-1])[0], upper[:-1, -1]
    best = np.full((1, count + 1), -np.inf)
    best[0, sizes] = np.inf
    subsets, starts = np.zeros(count + 1, np.int64), np.searchsorted(groups[order], np.arange(count + 1))
    subsets[count], costs = 2**count - 1, np.zeros((count + 1, count + 1))
    costs[0, count] = upper[-1, -1] ** 2
    nodes = np.zeros((count + 1) * (count + _FIELDS), np.int64)
    _search(starts, rows.reshape(-1, rows.shape[2]), costs, nodes, best, subsets)
    return (subsets[sizes, None] >> np.arange(count)) & 1 == 1


# After the terms that it may drop, a node has: how many those are, its terms as bits, and its next child.
_DROPPABLE, _TERMS, _NEXT, _FIELDS = range(4)


@helper
def _dot(rows: Array, i: int, j: int) -> float:
    sums = splat(0.0)
    for at in range(0, rows.shape[1], LANES):
        sums = times_plus(load(rows, i, at), load(rows, j, at), sums)
    return total(sums)


@helper
def _without(rows: Array, source: int, first: int, count: int, into: int) -> None:
    """rows[into] becomes rows[source] less its projection on some orthonormal rows."""
    for k in range(first, first + count):
        overlap = splat(-_dot(rows, source, k))
        for at in range(0, rows.shape[1], LANES):
            store(rows, into, at, times_plus(overlap, load(rows, k, at), load(rows, source, at)))
        source = into


@helper
def _orthonormal(rows: Array, first: int, count: int, into: int) -> None:
    """Gram-Schmidt on some rows, into others."""
    for k in range(count):
        _without(rows, first + k, into, k, into + k)
        source = into + k if k else first
        scale = splat(1 / np.sqrt(_dot(rows, source, source)))
        for at in range(0, rows.shape[1], LANES):
            store(rows, into + k, at, scale * load(rows, source, at))


@helper
def _cost(rows: Array, first: int, count: int, z: int, spare: int) -> float:
    if count == 1:
        return _dot(rows, first, z) ** 2 / _dot(rows, first, first)
    _orthonormal(rows, first, count, spare)
    cost = 0.0
    for k in range(count):
        cost += _dot(rows, spare + k, z) ** 2
    return cost


@kernel(INDICES, OUT, OUT, OUT_INDICES, OUT, OUT_INDICES)
def _search(starts: Array, rows: Array, costs: Array, nodes: Array, best: Array, subsets: Array) -> None:
    """Depth first. Each depth has its rows of R⁻¹ and then z, its costs and then its RSS, and its node.

    `best` is the least RSS so far of each size, or −∞ for a size that is not wanted.
    """
    count, width = len(starts) - 1, starts[-1]
    height, stride = width + 1, count + _FIELDS
    spare, depth, entered = (count + 1) * height, 0, True
    for term in range(count):
        nodes[term] = term
    nodes[count + _DROPPABLE], nodes[count + _TERMS] = count, subsets[count]
    while depth >= 0:
        node, base, cost = nodes[depth * stride : (depth + 1) * stride], depth * height, costs[depth]
        droppable = node[count + _DROPPABLE]
        if entered:
            for i in range(droppable):  # An insertion sort, since the parent's order is nearly right.
                term, at = node[i], i
                own = _cost(rows, base + starts[term], starts[term + 1] - starts[term], base + width, spare)
                while at and cost[at - 1] < own:
                    node[at], cost[at], at = node[at - 1], cost[at - 1], at - 1
                node[at], cost[at] = term, own
            node[count + _NEXT], entered = droppable, False
        # The cheapest goes first, which soon gives good bounds.
        child = node[count + _NEXT] - 1
        if child < 0:
            depth -= 1
            continue
        node[count + _NEXT], term, size = child, node[child], count - depth - 1
        rss, kept, left = (
            cost[count] + cost[child],
            node[count + _TERMS] ^ (1 << node[child]),
            droppable - child - 1,
        )
        if rss < best[0, size] * (1 - _TIE):
            best[0, size], subsets[size] = rss, kept
        for smaller in range(size - left, size):
            entered |= rss < best[0, smaller] * (1 - _TIE)
        if entered:
            columns, below = starts[term + 1] - starts[term], nodes[(depth + 1) * stride :]
            _orthonormal(rows, base + starts[term], columns, spare)
            _without(rows, base + width, spare, columns, base + height + width)
            for i in range(left):
                other = below[i] = node[child + 1 + i]
                for row in range(base + starts[other], base + starts[other + 1]):
                    _without(rows, row, spare, columns, row + height)
            depth += 1
            below[count + _DROPPABLE], below[count + _TERMS], costs[depth, count] = left, kept, rss


def _by_swaps(terms: CentredTerms, groups: Array, count: int, sizes: Array) -> Array:
    """Which terms the subset of each size has. It has fewer if no other term would gain."""
    search, found = _Swaps(terms, groups), np.zeros((sizes.max() + 1, count), bool)
    chosen: list[int] = []
    gains = search.gains(chosen)
    for size in range(1, len(found)):
        check_not_stopped()
        least = _TIE * terms.squares[0]
        if gains[-1].max() > least:
            gains = search.gains(chosen := [*chosen, _first_best(gains[-1])])
        while chosen and gains[:-1].max() > least:
            leaving, entering = divmod(_first_best(gains[:-1].ravel()), count)
            before = search.explained
            gains = search.gains(swapped := [*chosen[:leaving], *chosen[leaving + 1 :], entering])
            if search.explained <= before + least / 2:  # Rounding promised more.
                gains = search.gains(chosen)
                break
            chosen = swapped
        found[size, chosen] = True
    return found[sizes]


def _first_best(gains: Array) -> int:
    return int((gains >= gains.max() * (1 - 1e-9)).argmax())


class _Swaps:
    """What each addition and each swap would take off RSS. It keeps the rows of C that it has needed."""

    def __init__(self, terms: CentredTerms, groups: Array) -> None:
        order = groups.argsort(kind="stable")
        self._terms, self._members = terms, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        self._firsts = np.array([own[0] for own in self._members])
        self._several = {k: terms.gram(own, own) for k, own in enumerate(self._members) if len(own) > 1}
        self._rows: dict[int, Array] = {}
        self.explained = 0.0  # By the terms that it was last asked about.

    def gains(self, chosen: list[int]) -> Array:
        """(chosen + 1, terms): of putting each term in the place of each chosen one, and of adding it."""
        terms, members = self._terms, [self._members[term] for term in chosen]
        for term in set(chosen) - self._rows.keys():
            self._rows[term] = terms.gram(self._members[term], slice(None))
        columns = np.hstack([np.empty(0, int), *members])
        rows = np.vstack([np.empty((0, len(terms.lengths))), *(self._rows[term] for term in chosen)])
        r_inv = _inverse_root(rows[:, columns])
        # Every column, and then y, along orthonormal axes of the chosen ones.
        along = product(r_inv.T, np.column_stack([rows, terms.cross[0, columns]]))
        self.explained = float(np.vecdot(along[:, -1], along[:, -1]))
        pulls = terms.cross[0] - np.vecdot(along[:, :-1].T, along[:, -1])
        left = terms.varies - np.vecdot(along[:, :-1].T, along[:, :-1].T)
        # The same along the axes that each chosen term alone provides.
        starts = np.cumsum([0, *map(len, members)])
        axes = [_spanning(r_inv[a:b]) for a, b in itertools.pairwise(starts)]
        own = product(np.vstack([np.empty((0, len(columns))), *axes]), along)
        own = np.vstack([own, np.zeros(own.shape[1])])
        lost, regained, squares = (
            np.add.reduceat(values, starts) if len(columns) > len(chosen) else values
            for values in (own[:, -1:] ** 2, own[:, self._firsts] * own[:, -1:], own[:, self._firsts] ** 2)
        )
        squares += left[self._firsts]
        gains = (pulls[self._firsts] + regained) ** 2 / np.where(squares > 1e3 * RESOLUTION, squares, np.inf)
        for term, gram in self._several.items():
            its = self._members[term]
            rest = gram - along[:, its].T @ along[:, its]
            for place, freed in enumerate(np.split(own, starts[1:])):
                root = _inverse_root(rest + freed[:, its].T @ freed[:, its])
                gains[place, term] = (((pulls[its] + freed[:, -1] @ freed[:, its]) @ root) ** 2).sum()
        gains[:, chosen] = 0
        return gains - lost


def _spanning(rows: Array) -> Array:
    """As many rows, orthonormal or zero, with the same span."""
    if len(rows) == 1:
        return rows / (np.sqrt(np.vecdot(rows, rows)) or 1)
    _, values, axes = np.linalg.svd(rows, full_matrices=False)
    return axes * (values > 1e-12 * values[0])[:, None]
