"""The problem of `lasso.py`, where too many terms are free to factor.

Coordinate descent (Friedman, Hastie and Tibshirani, 2010) sets each coefficient in turn to

    bⱼ = soft(bⱼ + zⱼᵀr, t·vⱼ) / (1 + ρ·vⱼ²),

within its bounds, and keeps the residuals r up to date. A sweep spends its time in fetching residuals from
all over memory. So eight strengths descend side by side, whose residuals share a cache line. Where correlated
terms slow the sweeps down, conjugate gradients take a Newton step in the free coefficients between them. Both
only ever lower the objective.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels.float64 import Array
from .._kernels.jit import COLUMNS, INDICES, OUT, STRIDED, VECTOR, helper, kernel
from .._kernels.simd import LANES, greater, lesser, load, prefetch, splat, store, times_plus, total
from .._kernels.threads import check_not_stopped
from .._problem.frame import MOST_RANK
from .centred import RowTerms

_SLOW = 0.75  # A sweep whose change is this share of the last one's calls for a Newton step.
MOST_SWEEPS = 20_000
AT_ONCE = 2 * LANES  # Strengths


class Pieces(NamedTuple):
    """Where the objective has kinks: at 0 for a term with a weight v, and at its bounds."""

    weights: Array
    lower: Array
    upper: Array

    def take(self, terms: Array) -> Pieces:
        return Pieces(*(part[terms] for part in self))

    def is_free(self, coef: Array) -> Array:
        """Which coefficients lie between kinks."""
        return ((coef != 0) | (self.weights == 0)) & (self.lower < coef) & (coef < self.upper)

    def around(self, coef: Array) -> tuple[Array, Array]:
        """The kinks on either side of each coefficient. One that is 0 has that on both."""
        kinked = self.weights > 0
        return (
            np.where(kinked & (coef >= 0), np.maximum(self.lower, 0), self.lower),
            np.where(kinked & (coef <= 0), np.minimum(self.upper, 0), self.upper),
        )

    def thresholds(self, gradient: Array) -> Array:
        """The t below which each coefficient would leave 0."""
        rises, falls, inverse = self.upper > 0, self.lower < 0, 1 / np.maximum(self.weights, 1e-300)
        if (rises & falls).all():
            return abs(gradient) * inverse
        return np.maximum(gradient * (rises * inverse), gradient * (falls * -inverse))


def sweeps_worth_a_factor(terms: RowTerms, working: Array) -> int:
    """How many cost about as much as the active-set method would. The constants are empirical."""
    if len(working) > MOST_RANK:
        return MOST_SWEEPS
    entries = np.diff(terms.compressed.indptr)[working].sum() + 30_000
    return int(min(50 + len(working) ** 3 / 100 / entries, MOST_SWEEPS))


def descend(
    terms: RowTerms, pieces: Pieces, levels: Array, ridges: Array, start: Array, tolerance: float, most: int
) -> tuple[Array, Array]:
    """For up to `AT_ONCE` strengths, from a row of `start` each. It also says which of them converged.

    One has if a sweep of all the terms moves b by under `tolerance` of ‖y‖. It takes about the `most` sweeps,
    of which a step of conjugate gradients counts as one.
    """
    values, count = terms.compressed, len(levels)
    means = terms.means * terms.factors * terms.weight**0.5
    rows = values.data, values.indices.astype(np.int32, copy=False), values.indptr.astype(np.int64)
    by_term = np.column_stack([means, terms.varies, *pieces])
    lanes = np.arange(AT_ONCE).clip(max=count - 1)
    coef, by_lane = np.ascontiguousarray(start[lanes].T), np.zeros((4, AT_ONCE))
    by_lane[_LEVEL], by_lane[_RIDGE] = levels[lanes], ridges[lanes]
    residuals, everything = _aligned(len(terms.weights)), np.arange(len(coef))
    working, last, stale = everything, np.full(count, np.inf), True
    converged = np.zeros(count, bool)
    while not converged.all() and (most := most - 1) >= 0:
        check_not_stopped()
        if stale:
            np.subtract((terms.targets * np.sqrt(terms.weights)).T, values.T @ coef, out=residuals)
            by_lane[_OFFSET], stale = np.einsum("j,jk->k", means, coef), False
        _sweep(*rows, working, by_term, by_lane, coef, residuals)
        change = np.sqrt(by_lane[_SQUARES, :count])
        small = change <= tolerance * math.sqrt(terms.squares[0])
        converged, slow = small & (working is everything), ~small & (change > _SLOW * last)
        for lane in slow.nonzero()[0]:
            coef[:, lane], steps = _newton(terms, pieces, levels[lane], ridges[lane], coef[:, lane], most)
            most, stale = most - steps // AT_ONCE - 1, True
        last = np.where(slow, np.inf, change)
        if small.all():
            working, last[:] = everything, np.inf
        elif working is everything and 4 * len(free := coef.any(axis=1).nonzero()[0]) < 3 * len(coef):
            working = free.copy()
    return coef.T[:count], converged


def _aligned(rows: int) -> Array:
    """(rows, `AT_ONCE`), with each row on a cache line."""
    spare = np.empty((rows + 1) * AT_ONCE)
    return spare[-spare.ctypes.data // 8 % AT_ONCE :][: rows * AT_ONCE].reshape(rows, AT_ONCE)


def _newton(
    terms: RowTerms, pieces: Pieces, level: float, ridge: float, coef: Array, most: int
) -> tuple[Array, int]:
    """The step is cut off at the kinks, and halved until it then gains. It comes with its cost in sweeps."""
    (free,) = pieces.is_free(coef).nonzero()
    penalties = ridge * pieces.weights**2
    pull = terms.gradient(coef[None])[0] - level * pieces.weights * np.sign(coef) - penalties * coef
    step, ends = np.zeros(len(coef)), pieces.around(coef)
    step[free], steps = solve_free(terms, free, penalties[free], pull[free], 1e-3, most)
    for _ in range(30):
        change = (moved := (coef + step).clip(*ends)) - coef
        curvature = np.vecdot(terms.fitted(change[None])[0] ** 2, terms.weights) + np.vecdot(
            penalties, change**2
        )
        if np.vecdot(pull, change) > curvature / 2:
            return moved, steps + 3
        step, steps = step / 2, steps + 1
    return coef, steps


def solve_free(
    terms: RowTerms, free: Array, penalties: Array, pull: Array, tolerance: float, most: int = MOST_SWEEPS
) -> tuple[Array, int]:
    """(C + diag(penalties))⁻¹·pull among some terms by conjugate gradients, and how many steps they took."""
    from scipy.sparse.linalg import LinearOperator, cg

    values, means = terms.compressed[free], (terms.means * terms.factors)[free] * terms.weight**0.5
    scales = 1 / np.sqrt(1 + penalties)

    steps = itertools.count()

    def times(scaled: Array) -> Array:
        next(steps)
        step = scaled * scales
        return (values @ (step @ values) - means * np.vecdot(means, step) + penalties * step) * scales

    system = LinearOperator((len(free), len(free)), times, dtype=float)
    found, _ = cg(system, pull * scales, rtol=tolerance, maxiter=max(most, 1))
    return np.nan_to_num(found * scales, posinf=0, neginf=0), next(steps)


# The rows of the kernel's `by_lane`: t, ρ, what centring adds to the residuals, and the sweep's ‖Δb‖².
_LEVEL, _RIDGE, _OFFSET, _SQUARES = range(4)


@helper
def _step(by_term: Array, by_lane: Array, coef: Array, j: int, at: int, overlap: Any) -> Any:
    """Set a coefficient in four lanes, given the product of its uncentred term and the residuals."""
    mean, own, weight = splat(by_term[j, 0]), by_term[j, 1], by_term[j, 2]
    old, threshold = load(coef, j, at), splat(weight) * load(by_lane, _LEVEL, at)
    aim = splat(own) * (old + overlap + mean * load(by_lane, _OFFSET, at))
    soft = aim - lesser(greater(aim, -threshold), threshold)
    new = soft / (splat(1.0) + splat(weight * weight) * load(by_lane, _RIDGE, at))
    new = lesser(greater(new, splat(by_term[j, 3])), splat(by_term[j, 4]))
    change = new - old
    store(coef, j, at, new)
    store(by_lane, _OFFSET, at, times_plus(change, mean, load(by_lane, _OFFSET, at)))
    store(by_lane, _SQUARES, at, times_plus(change, change, load(by_lane, _SQUARES, at)))
    return -change


@kernel(VECTOR, COLUMNS, INDICES, INDICES, STRIDED, OUT, OUT, OUT)
def _sweep(
    values: Array,
    rows: Array,
    starts: Array,
    working: Array,
    by_term: Array,
    by_lane: Array,
    coef: Array,
    residuals: Array,
) -> None:
    """`by_term` has each term's mean, whether it varies, and its `Pieces`. The residuals are not centred."""
    for lane in range(AT_ONCE):
        by_lane[_SQUARES, lane] = 0.0
    for j in working:
        entries = range(np.uint64(starts[j]), np.uint64(starts[j + 1]))
        low = high = splat(0.0)
        for k in entries:
            low = times_plus(splat(values[k]), load(residuals, rows[k], 0), low)
            high = times_plus(splat(values[k]), load(residuals, rows[k], LANES), high)
        low, high = _step(by_term, by_lane, coef, j, 0, low), _step(by_term, by_lane, coef, j, LANES, high)
        if total(low * low + high * high):
            ahead = np.uint64(min(len(entries), len(rows) - starts[j + 1]))
            for k in entries:
                prefetch(residuals, rows[k + ahead], 0)  # Most often those of the next term.
                store(residuals, rows[k], 0, times_plus(splat(values[k]), low, load(residuals, rows[k], 0)))
                store(
                    residuals,
                    rows[k],
                    LANES,
                    times_plus(splat(values[k]), high, load(residuals, rows[k], LANES)),
                )
