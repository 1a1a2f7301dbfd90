"""Any loss with any penalty and constraint, a target at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._controls.constraints import Constraint
from .._controls.losses import MAD_OF_NORMAL, Criterion, Huber, Quantile
from .._controls.penalties import Penalty
from .._errors import listing
from .._numerics.block import Block, weights_of
from .._numerics.dense import row_norms
from .._numerics.double_double import DD, concatenate
from .._numerics.jit import Array
from .._numerics.maps import apply_maps
from .._solvers.joining import side_by_side
from .._solvers.solution import Run, Solution, to_user
from .._solvers.solver import Solver
from .iteration import Settled, reweight
from .reweighted import Point, Reweighted
from .screening import solve_quantile


def solve_robust(
    solver: Solver, loss: Criterion, penalty: Penalty | None, constraint: Constraint | None
) -> Solution:
    solutions = []
    for target in range(solver.targets):
        own, limits = penalty and penalty.for_target(target, solver.targets), constraint
        limits = limits and limits.for_target(target, solver.targets)
        alone = solver.of_target(target)
        start = alone.solve(own, limits)
        problem, totals = replace(alone.problem, scaling=start.scaling), start.totals
        rows = Reweighted(alone, problem, own, limits, totals.rows, totals.weight)
        coef = rows.coef_of(start)
        found = solve_quantile(rows, loss, coef) if isinstance(loss, Quantile) else reweight(rows, loss, coef)
        if not loss.convex and _abandoned(start, found).any():
            # Least squares was so far off that all the rows of some category, say, looked like outliers.
            found = reweight(rows, loss, reweight(rows, Huber(), coef).step.coef)
        solutions.append(_finished(rows, loss, start, found))
    return side_by_side(solutions)


def _abandoned(start: Solution, found: Settled) -> Array:
    """Which coefficients rest only on rows that the loss rejects."""
    before, after = (row_norms(solution.estimate.root) for solution in (start, found.step.solution))
    return (after > 1e7 * before) & (before > 0)


def _finished(rows: Reweighted, loss: Criterion, start: Solution, found: Settled) -> Solution:
    """The coefficients are the last step's. The rank and the shape of the covariance are the start's."""
    point, last = rows.point(found.step.coef, found.scale), found.step.solution
    scaling = point.scaled_for(found.scale)
    unit, estimate = scaling.target_scale, last.estimate
    ratio, maps = unit / last.scaling.target_scale, to_user(rows.solver.design, scaling)
    doubts = abs(apply_maps(maps, DD.of(concatenate([doubt.T for doubt in found.doubts])).T).hi).sum(axis=1)
    doubts += loss.blur(found.scale) * found.scale * rows.weight**0.5 * row_norms(start.estimate.root)
    error = estimate.error * ratio + np.where(estimate.error > 0, doubts[:, None] * unit, 0)
    # An iteration nears an exact 0 without reaching it.
    sizes = abs(apply_maps(maps, np.random.default_rng(0).normal(size=(scaling.terms, 4))).hi).max(
        axis=1, keepdims=True
    )
    zero = abs(estimate.coef * ratio) <= np.minimum(4 * error, 1e-18 * sizes)
    coef, error, root = (
        np.where(zero, 0, estimate.coef * ratio),
        np.where(zero, 0, error),
        start.estimate.root,
    )
    run, squares = _statistics(rows, loss, point, found, start.rank, float(unit[0]))
    if not loss.convex and (abandoned := _abandoned(start, found)).any():
        names = listing([rows.solver.design.names[j] for j in abandoned.nonzero()[0]])
        run = replace(
            run,
            ambiguity=f"{loss!r} rejects every row that bears on {names}, so the data do not determine it.",
        )
        root = np.where(abandoned[:, None], np.nan, root)
    estimate = replace(
        start.estimate, working=point.coef * unit, coef=coef, error=error, root=root, squares=squares
    )
    totals = start.totals.scaled(
        np.append(np.ones(len(start.totals.gram)), unit / start.scaling.target_scale)
    )
    rank = last.rank if last.control and last.control.at_bound.any() else start.rank
    return replace(
        start, scaling=scaling, estimate=estimate, totals=totals, rank=rank, control=last.control, runs=(run,)
    )


def _statistics(
    rows: Reweighted, loss: Criterion, point: Point, found: Settled, rank: int, unit: float
) -> tuple[Run, Array]:
    """And Σ w r² in this `unit`. The noise is Huber's (1981), with his correction for few rows."""
    scale = rows.size_of_residuals(point, 0.5) / MAD_OF_NORMAL if isinstance(loss, Quantile) else found.scale

    def sums(block: Block) -> Array:
        residuals = point.residuals(block)
        curvatures, pulls = loss.curvatures(residuals, scale), loss.linearised(residuals, scale)[0]
        terms = [
            loss.values(residuals, scale),
            (residuals * unit) ** 2,
            (pulls * unit) ** 2,
            curvatures,
            curvatures**2,
        ]
        return np.einsum("ki,i->k", terms, weights_of(block))

    value, squares, pulls, first, second = rows.problem.reduce(sums, point.precise, 10)
    count, curvature = rows.rows, first / rows.weight
    variance = (second / rows.weight - curvature**2) * count / np.float64(count - 1)
    noise = np.sqrt(pulls / (count - rank)) / unit * (1 + rank * variance / count / curvature**2) / curvature
    exact = scale <= 4 * rows.least_scale(point)
    run = Run(
        shortfall=""
        if found.converged
        else f"The fit with {loss!r} had not settled after {found.rounds:,} rounds.",
        passes=found.rounds,
        loss=value / rows.weight,
        scale=0.0 if exact else scale,
        noise=noise if loss.has_errors and curvature > 0 and count > rank and not exact else np.nan,
    )
    return run, np.array([squares])
