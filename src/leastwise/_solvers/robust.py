"""Any loss with any penalty and constraint, a target at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._errors import listing
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.precise import apply_maps
from .._problem.constraints import Constraint
from .._problem.losses import Huber, Quantile, RowLoss
from .._problem.moments import Block, weights_of
from .._problem.penalties import Penalty
from .direct import Solver
from .irls import Reweighted, Scale, Settled, quantile_scale, reweight
from .quantile import solve_quantile
from .s_estimate import s_estimate
from .solution import Run, Solution, side_by_side, to_user


def solve_robust(
    solver: Solver, loss: RowLoss, penalty: Penalty | None, constraint: Constraint | None
) -> Solution:
    solutions = []
    for rows, start in _targets(solver, loss, penalty, constraint):
        coef, criterion, mean_loss = rows.coef_of(start), loss.criterion, None
        if isinstance(criterion, Quantile):
            linear = _linearly_weighted(rows)
            found = solve_quantile(linear, criterion, coef)
            mean_loss = None if linear is rows else _statistics(linear, found, start.rank, 1)[0].loss
        elif criterion.resistant:
            found = _mm_estimate(rows, start)
        else:
            found = reweight(rows, coef)
        if not criterion.convex and _abandoned(start, found).any():
            # The start was so far off that all the rows of some category, say, looked like outliers.
            coef = reweight(replace(rows, loss=replace(rows.loss, criterion=Huber())), coef).step.coef
            found = reweight(rows, coef, _held_at(found.scale) if criterion.resistant else quantile_scale)
        solutions.append(_finished(rows, start, found, mean_loss))
    return side_by_side(solutions)


def resistant_starts(
    solver: Solver, loss: RowLoss, penalty: Penalty | None, constraint: Constraint | None
) -> list[tuple[DD, float]]:
    """Each target's S-estimate: coefficients of the design's columns, and the scale."""
    found = [(rows, *_s_estimate(rows, start)) for rows, start in _targets(solver, loss, penalty, constraint)]
    return [(rows.problem.scaling.undo.times(coef), scale) for rows, coef, scale in found]


def _targets(
    solver: Solver, loss: RowLoss, penalty: Penalty | None, constraint: Constraint | None
) -> Iterator[tuple[Reweighted, Solution]]:
    """Each with its fit by least squares."""
    for target in range(solver.targets):
        own, limits = penalty and penalty.for_target(target, solver.targets), constraint
        limits = limits and limits.for_target(target, solver.targets)
        alone = solver.of_target(target)
        start = alone.solve(own, limits)
        problem, count, weight = (
            replace(alone.problem, scaling=start.scaling),
            start.totals.rows,
            start.totals.weight,
        )
        yield Reweighted(alone, problem, own, limits, count, weight, loss.on(weight / count)), start


def _s_estimate(rows: Reweighted, start: Solution) -> tuple[DD, float]:
    return s_estimate(
        rows, rows.coef_of(start), start.control.effective_df[0] if start.control else start.rank
    )


def _mm_estimate(rows: Reweighted, start: Solution) -> Settled:
    coef, scale = _s_estimate(rows, start)
    return reweight(rows, coef, _held_at(scale))


def _held_at(scale: float) -> Scale:
    return lambda *_: scale


def _linearly_weighted(rows: Reweighted) -> Reweighted:
    """A quantile's loss of r·√w is √w times that of r."""
    if not rows.loss.root:
        return rows
    problem = rows.problem.changed(
        lambda block: block._replace(weights=np.sqrt(weights_of(block))[None]), False
    )
    weight = problem.reduce(lambda block: weights_of(block).sum(), False)
    return replace(rows, problem=problem, weight=weight, loss=RowLoss(rows.loss.criterion))


def _abandoned(start: Solution, found: Settled) -> Array:
    """Which coefficients rest only on rows that the loss rejects."""
    before, after = (row_norms(solution.estimate.root) for solution in (start, found.step.solution))
    return (after > 1e7 * before) & (before > 0)


def _unchecked(rows: Reweighted, start: Solution, found: Settled) -> Array:
    """Which rest on one row since the others were rejected, as when a category's two rows disagree."""
    last, point = found.step.solution, rows.point(found.step.coef, found.scale)
    before, after = (row_norms(solution.estimate.root) for solution in (start, last))
    halved = after > 1.35 * before
    if not (rows.loss.criterion.resistant and halved.any()) or any(
        one.estimate.axes is None for one in (start, last)
    ):
        return np.zeros_like(halved)

    def lone_rows(block: Block) -> list[Array]:
        columns, weights = written_out(block.columns), weights_of(block)
        kept = weights * rows.loss.linearised(point.residuals(block), weights, found.scale)[1]
        then, now = (
            one.scaling.combine(one.estimate.axes.T, columns).hi * np.sqrt(own)  # type: ignore[union-attr]
            for one, own in ((start, weights), (last, kept))
        )
        return [now[:, ((now**2).sum(axis=0) > 0.999) & ((then**2).sum(axis=0) < 0.9)]]

    directions = np.hstack(rows.problem.reduce(lone_rows, point.precise, 3 * len(halved)))
    return halved & (row_norms(last.estimate.root @ directions) > 0.5 * after)


def _finished(rows: Reweighted, start: Solution, found: Settled, mean_loss: float | None) -> Solution:
    """The coefficients are the last step's. The rank and the shape of the covariance are the start's."""
    loss = rows.loss.criterion
    point, last = rows.point(found.step.coef, found.scale), found.step.solution
    scaling = point.scaled_for(found.scale)
    unit, estimate = scaling.target_scale, last.estimate
    ratio, maps = unit / last.scaling.target_scale, to_user(rows.solver.design, scaling)
    doubts = abs(apply_maps(maps, DD.of(concatenate([doubt.T for doubt in found.doubts])).T).hi).sum(axis=1)
    doubts += (
        loss.blur(found.scale * rows.loss.typical)
        * found.scale
        * rows.weight**0.5
        * row_norms(start.estimate.root)
    )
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
    run, squares = _statistics(rows, found, start.rank, float(unit[0]))
    run = run if mean_loss is None else replace(run, loss=mean_loss)
    if not loss.convex and (abandoned := _abandoned(start, found) | _unchecked(rows, start, found)).any():
        names = listing([rows.solver.design.names[j] for j in abandoned.nonzero()[0]])
        run = replace(
            run,
            ambiguity=f"{loss!r} leaves at most one of the rows that bear on {names}, "
            f"so the data do not determine it.",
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


def _statistics(rows: Reweighted, found: Settled, rank: int, unit: float) -> tuple[Run, Array]:
    """And Σ w r² in this `unit`. The noise is Huber's (1981), with his correction for few rows."""
    loss, point, each = rows.loss.criterion, rows.point(found.step.coef, found.scale), rows.loss
    scale = quantile_scale(rows, point, found.scale) if isinstance(loss, Quantile) else found.scale

    def sums(block: Block) -> Array:
        residuals, weights = point.residuals(block), weights_of(block)
        curvatures, pulls = (
            each.curvatures(residuals, weights, scale),
            each.linearised(residuals, weights, scale)[0],
        )
        weighted = [each.values(residuals, weights, scale), (residuals * unit) ** 2, (pulls * unit) ** 2]
        counts = weights if rows.counted else np.ones(block.rows)
        counted = [np.ones(block.rows), curvatures, curvatures**2]
        return np.append(np.einsum("ki,i->k", weighted, weights), np.einsum("ki,i->k", counted, counts))

    value, squares, pulls, total, first, second = rows.problem.reduce(sums, point.precise, 12)
    count, curvature = rows.rows, first / total
    variance = (second / total - curvature**2) * count / np.float64(count - 1)
    noise = np.sqrt(pulls / (count - rank)) / unit * (1 + rank * variance / count / curvature**2) / curvature
    exact = scale <= 4 * rows.least_scale(point)
    run = Run(
        shortfall=""
        if found.converged
        else f"The fit with {loss!r} had not settled after {found.rounds:,} rounds.",
        passes=found.rounds,
        loss=value / rows.weight,
        scale=0.0 if exact else scale * each.typical,
        standardised=bool(each.root),
        noise=noise if loss.has_errors and curvature > 0 and count > rank and not exact else np.nan,
    )
    return run, np.array([squares])
