"""General linear inequalities, such as a curve's shape, by projecting the answer that ignores them.

Around that answer β̂, the coefficients β̂ + M·u cost ‖u‖² more, for the root M of its covariance. So the
constrained answer has the shortest u with N·u ≥ h, where N = B·M and h is what B·β̂ falls short by. That
least-distance problem is the dual of non-negative least squares (Lawson and Hanson, 1974, chapter 23), which
takes the many dependent rows of a flat stretch in its stride. Its active rows are then solved as equalities.

A true curve that has the shape is never farther from the projection than from β̂. So the covariance of β̂ is
kept, and intervals err on the wide side.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from .._design.design import Design
from .._kernels.dense import product, row_norms
from .._kernels.double_double import DD, concatenate, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul, transposed
from .._problem.matrix import to_user
from .._problem.moments import Scaling
from .._problem.problem import Inequalities, InfeasibleError, Problem
from .augmented import PenaltyRows
from .solution import Solution

_SLACK = 1e-13  # A row may fall short by this share of the size of its terms.
_MOST_ROUNDS = 10


def projected(
    solution: Solution, design: Design, problem: Problem, penalties: Sequence[PenaltyRows]
) -> Solution:
    """For one target. The solution meets the problem but for its inequalities and bounds."""
    estimate, scaling, maps = solution.estimate, solution.scaling, to_user(design, solution.scaling)
    root = estimate.banded_root.dense() if estimate.banded_root else rounded(cast(DD, estimate.working_root))
    rows, limits, is_shape = _one_sided(problem, design, scaling)

    def shortfall(working: DD) -> Array:
        return (limits[:, None] - matmul(rows, working)).hi[:, 0]

    normals, working = product(rows.hi, root), estimate.working
    rounding = _SLACK * (abs(rows.hi) @ abs(working.hi[:, 0]) + abs(limits))
    # Equalities can leave a row no freedom but for rounding.
    normals[row_norms(normals) <= _SLACK * (abs(rows.hi) @ row_norms(root))] = 0
    if not len(active := _active(normals, shortfall(working) - rounding)):
        return solution
    # Where a stretch is flat, rows that hold with no force can be missed by rounding. They join the others.
    for _ in range(_MOST_ROUNDS):
        lengths = row_norms(normals[active])
        left, values, turn = np.linalg.svd(normals[active] / lengths[:, None], full_matrices=False)
        kept, working, step = values > _SLACK * values[0], estimate.working, np.zeros(root.shape[1])
        left, values, directions = left[:, kept], values[kept], turn[kept].T
        for _ in range(2):
            change = directions @ (left.T @ (shortfall(working)[active] / lengths) / values)
            working, step = working + matmul(root, change[:, None]), step + change
        allowed = 1e4 * (rounding + _SLACK * row_norms(normals) * np.linalg.norm(step))
        if not len(missed := np.flatnonzero(shortfall(working) > allowed)):
            break
        active = np.union1d(active, missed[normals[missed].any(axis=1)])
    else:
        raise InfeasibleError
    moves = product(root, directions)
    lost = len(values) - sum(float((penalty.times(moves) ** 2).sum()) for penalty in penalties)
    rise = sum(
        float((p.times(working) ** 2).sum() - (p.times(estimate.working) ** 2).sum()) for p in penalties
    )
    # M is off by about the moments' error times the worst inflation, and so is the step.
    inflation = (row_norms(root) ** 2).max() * solution.totals.weight + values[0] / values[-1]
    error = (
        estimate.error + 16 * ROUNDOFF * inflation * np.linalg.norm(step) * row_norms(estimate.root)[:, None]
    )
    coef, effect = apply_maps(maps, working).hi, solution.effect
    solution = solution.with_estimate(
        working=working, coef=coef, error=error, squares=np.maximum(estimate.squares + step @ step - rise, 0)
    )
    solution = solution.with_effect(effective_df=effect.effective_df - lost).restricted(
        not is_shape[active].all()
    )
    return _on_bounds(solution, *problem.bounds) if problem.bounds else solution


def _one_sided(problem: Problem, design: Design, scaling: Scaling) -> tuple[DD, Array, Array]:
    """B and b in B·working ≥ b, and which rows are those of a shape."""
    every = [*problem.inequalities]
    every += [Inequalities(np.eye(scaling.terms), *problem.bounds, False)] if problem.bounds else []
    rows, limits, is_shape = [], [], []
    for one in every:
        maps = [scaling.undo] if one.is_shape else to_user(design, scaling)
        for sign, ends in ((1, one.lower), (-1, one.upper)):
            if (given := np.isfinite(ends)).any():
                rows.append(apply_maps(transposed(maps), sign * one.rows[given].T).T)
                limits.append(sign * ends[given] * scaling.target_scale)
                is_shape.append(np.full(given.sum(), one.is_shape))
    nothing = DD.zeros(0, scaling.terms)
    return DD.of(concatenate([nothing, *rows])), np.hstack([[], *limits]), np.hstack([[], *is_shape]) > 0


def _active(normals: Array, shortfall: Array) -> Array:
    """The rows that hold the shortest u with normals·u ≥ shortfall."""
    from scipy.optimize import nnls

    lengths = row_norms(normals)
    if ((lengths == 0) & (shortfall > 0)).any():
        raise InfeasibleError
    (free,) = lengths.nonzero()
    if not (unit := (room := shortfall[free] / lengths[free]).max(initial=0)):
        return np.empty(0, int)
    system = np.vstack([normals[free].T / lengths[free], np.maximum(room / unit, -1e8)])
    # SciPy's `nnls` can stop short where many rows tie exactly.
    system += _SLACK * abs(system).max(axis=0) * np.random.default_rng(0).uniform(-1, 1, system.shape)
    multipliers, gap = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(free) + 100)
    if gap < 1e-10:
        raise InfeasibleError
    return free[multipliers > 0]


def _on_bounds(solution: Solution, lower: Array, upper: Array) -> Solution:
    """With the coefficients that are within their error of a bound exactly on it."""
    coef, scale = solution.estimate.coef, solution.scaling.target_scale
    near, held = solution.estimate.error + 8 * _SLACK * abs(coef).max(), np.zeros(coef.shape, bool)
    for ends in (lower[:, None] * scale, upper[:, None] * scale):
        held |= (at_end := abs(coef - ends) <= near)
        coef = np.where(at_end, ends, coef)
    return solution.with_estimate(coef=coef).with_effect(at_bound=held)
