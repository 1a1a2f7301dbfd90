"""Fitting a summary, through a few made-up rows that have the same cross-products."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data.column import UNITS
from .._design.design import Design
from .._design.families import BSplines
from .._kernels.double_double import DD, LARGEST_EXACT_INTEGER, concatenate
from .._kernels.float64 import Array
from .._kernels.precise import matmul
from .._problem.constraints import Constraint
from .._problem.matrix import Problem
from .._problem.moments import Block, scale_for
from .._problem.penalties import Penalty
from .direct import Solver
from .solution import Solution
from .streaming import Summary

_ROUNDING = 2.0**-99  # Of a sum of products, beside the norms of its two columns.


def solve_summary(summary: Summary, penalty: Penalty | None, constraint: Constraint | None) -> Solution:
    """The sums' own rounding is allowed for by solving again with them jolted by as much."""

    def solve(gram: DD, keep_faint: bool) -> Solution:
        block = _rows_with(
            gram, summary.shift, summary.scale, len(summary.responses), keep_faint, _reaches(summary)
        )
        problem = Problem.of_block(block, summary.design.intercept, True, not summary.design.plain)
        return Solver(problem, summary.design, False).solve(penalty, constraint)

    norms, jolts = (
        np.sqrt(summary.gram.hi.diagonal()),
        np.random.default_rng(0).normal(size=summary.gram.shape),
    )
    # A computed column is rounded before its shift comes off.
    unshifted = np.hypot(norms, summary.shift * summary.scale * norms[0] * (not summary.design.plain))
    jolts *= _ROUNDING * unshifted * norms[:, None]
    solution = solve(summary.gram, False)
    jolted = solve(summary.gram + jolts + jolts.T, solution.null_space is None)
    estimate, ratio = solution.estimate, solution.scaling.target_scale / jolted.scaling.target_scale
    moved = abs(jolted.estimate.coef * ratio - estimate.coef)
    moved += _knot_rounding(summary.design) * abs(estimate.coef).max(axis=0)
    zero = (abs(estimate.coef) <= moved) & (moved < 1e-24 * abs(estimate.coef).max(axis=0))
    coef, error = (
        np.where(zero, 0, estimate.coef),
        np.where(zero | (estimate.coef == 0), 0, estimate.error + 4 * moved),
    )
    return replace(
        solution,
        estimate=replace(estimate, coef=coef, error=error),
        totals=replace(solution.totals, rows=summary.rows),
    )


def _knot_rounding(design: Design) -> float:
    """Where x has more digits than float64, a row can lie past an end knot that later rows moved."""
    splines = [o for o in getattr(design, "owners", ()) if isinstance(o, BSplines)]
    finer = [o for o in splines if o.variable.size > LARGEST_EXACT_INTEGER or set(design.kinds) & set(UNITS)]
    return max((np.spacing(o.variable.size) / np.diff(o.knots).min() for o in finer), default=0)


def _reaches(summary: Summary) -> Array:
    """For each column, how much farther the rows spread than their weights let them count for.

    Rank is judged by the rows as they lie. Beside one very heavy row, the others would seem to lie on it.
    """
    gram, rows, design = summary.gram.hi, summary.rows, summary.design
    logs = np.log(gram[0, 0] / rows) + 2 * np.log(summary.weighing.root) - summary.weighing.logs / rows
    means, terms = summary.gram[0] / summary.gram[0, 0], slice(1, -len(summary.responses))
    variances = gram.diagonal() / gram[0, 0] - means.hi**2
    ranges = np.diff(summary.extremes, axis=0)[0] if design.plain else 1
    reaches = np.ones(len(gram))
    reaches[terms] = ranges * summary.scale[terms] / np.sqrt(abs(variances[terms]) * len(gram) * rows)
    return np.nan_to_num(reaches, nan=1).clip(1, np.exp(np.clip(logs / 2, 0, 200)))


def _rows_with(gram: DD, shift: Array, scale: Array, targets: int, keep_faint: bool, reaches: Array) -> Block:
    """The mean, and a row on either side of it for each column of L in the gram's LDLᵀ.

    A term's pivot that rounding hides counts as 0 or, to `keep_faint` ones, as the most that it could be.
    Each pair lies `reaches` times as far out as would give it an even share of the weight.
    """
    size, total = len(gram), gram[0, 0]
    left, loads = gram * 1.0, np.diag(np.sqrt(gram.hi.diagonal()))
    rows: list[DD] = []
    weights: list[DD] = []
    for p in range(size):
        if not left.hi[p, p] > (faint := 64 * _ROUNDING * (loads[p] ** 2).sum()):
            if not (keep_faint and faint and p < size - targets):
                continue
            left[p, p] = faint
        column = DD.zeros(1, size)
        column[0, p:] = left[p, p:] / left[p, p]
        stretch = 1 / scale_for(np.sqrt(left.hi[p, p] / total.hi * size) * reaches[p])
        rows += [rows[0] + column * stretch, rows[0] - column * stretch] if p else [column]
        weights += [left[p : p + 1, p] / (2 * stretch**2)] * 2 * bool(p)
        later = slice(p + 1, None)
        left[later, later] -= matmul(column[:, later].T, left[p : p + 1, later])
        loads[later] -= np.outer(column.hi[0, later], loads[p])
    shares = DD.of(concatenate([np.empty(0), *weights]))[None]
    middle = total - matmul(shares, np.ones((shares.shape[1], 1)))
    values = (DD.of(concatenate(rows)) / scale + shift).T
    return Block(values[1:-targets], values[-targets:], concatenate([middle.T, shares.T]).T)
