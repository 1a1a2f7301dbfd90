"""The solver for other losses than the square, with any penalty and constraint, a target at a time.

Each starts from least squares. Huber's and custom losses go on by reweighting, the bisquare by Yohai's (1987)
MM-estimate, and quantiles by an interior point. Standard errors are Huber's (1981): for n rows and p terms,
the standard deviation of the noise is replaced by

    κ · √(Σ ψ(r)² / (n − p)) / mean ψ′,   where   κ = 1 + (p / n) · var ψ′ / (mean ψ′)².
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._errors import listing
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._kernels.threads import kept_threads
from .._problem.losses import Huber, Quantile, RowLoss
from .._problem.matrix import ModelMatrix, to_user
from .._problem.moments import Block, weights_of, written_out
from .._problem.problem import Problem, QuadraticPenalty
from .direct import DirectSolver
from .irls import IRLSProblem, IRLSResult, Point, Scale, quantile_scale, reweight
from .quantile import solve_quantile
from .reml import with_terms
from .s_estimate import s_estimate
from .solution import IterationInfo, Solution, Solver, flushed_to_zero, side_by_side

_NEGLIGIBLE = 1e-18  # Beside the size that a coefficient naturally has.
_MOST_STRENGTH_ROUNDS = 8


class RobustSolver(Solver):
    def __init__(self, direct: DirectSolver) -> None:
        self._direct = direct

    @kept_threads()
    def solve(self, problem: Problem) -> Solution:
        found = (_solve(rows, start) for rows, start in self._targets(problem))
        return side_by_side([with_terms(one, one.terms, problem) if one.terms else one for one in found])

    def strength_range(self, penalty: QuadraticPenalty) -> tuple[float, float]:
        return self._direct.strength_range(penalty)

    def s_estimates(self, problem: Problem) -> list[tuple[DD, float]]:
        """For each target, the coefficients of the design's columns, and the scale."""
        found = [(rows, *_s_estimate(rows, start)) for rows, start in self._targets(problem)]
        return [(rows.matrix.scaling.undo.times(coef), scale) for rows, coef, scale in found]

    def _targets(self, problem: Problem) -> Iterator[tuple[IRLSProblem, Solution]]:
        """Each with its fit by least squares."""
        assert problem.loss
        for target in range(self._direct.targets):
            solver, squared = self._direct.of_target(target), problem.of_targets([target])._replace(loss=None)
            yield (_with_strengths_found if squared.has_curves else _started)(solver, squared, problem.loss)


def _started(solver: DirectSolver, problem: Problem, loss: RowLoss) -> tuple[IRLSProblem, Solution]:
    start = solver.solve(problem)
    matrix, count, weight = (
        replace(solver.matrix, scaling=start.scaling),
        start.totals.rows,
        start.totals.weight,
    )
    return IRLSProblem(solver, matrix, problem, count, weight, loss.on(weight / count)), start


def _with_strengths_found(
    solver: DirectSolver, problem: Problem, loss: RowLoss
) -> tuple[IRLSProblem, Solution]:
    """By REML on the pseudo-data f + ψ(r) / mean ψ′, whose least-squares fit is the robust one.

    They are made anew from each robust fit, until the degrees of freedom settle (Oh, Nychka and Lee, 2007).
    """
    settled, terms = solver.strengths_for(problem)
    rows, start = _started(solver, settled, loss)
    coef, slope = rows.coef_of(start), 1.0
    is_quantile = isinstance(loss.criterion, Quantile)
    least = _spread_of_ties(rows) if is_quantile else 0

    def scale_at(rows: IRLSProblem, point: Point, scale: float) -> float:
        return max(quantile_scale(rows, point, scale, share=0.05 if is_quantile else 0.5), least)

    given = np.array([penalty.strength for penalty in problem.penalties])
    for round_number in range(_MOST_STRENGTH_ROUNDS):
        # A loss with several minima goes by way of Huber's.
        gently = not loss.criterion.convex and round_number < 2
        current = rows.under(Huber()) if gently else rows
        if is_quantile and not round_number:
            slope = _mean_slope(
                current, rows.point(coef, np.inf), scale_at(rows, rows.point(coef, np.inf), 0)
            )
        current = replace(current, problem=_scaled(settled, given, slope))
        found = reweight(current, coef, scale_at, 0.1 if is_quantile else 0.01)
        point = rows.point(coef := found.step.coef, found.scale)
        slope = _mean_slope(current, point, found.scale)
        pseudo = DirectSolver(
            _pseudo_data(current, point, found.scale, slope), solver.design, solver.wide, solver
        )
        before, latest = terms, np.array([penalty.strength for penalty in settled.penalties])
        inflation = problem.noise_inflation * (
            _hidden_noise(current, point, found.scale) if is_quantile else 1
        )
        wanted = problem.scaled(1 / slope)._replace(noise_inflation=inflation)
        settled, terms = pseudo.strengths_for(wanted, latest if round_number else None)
        if (
            not gently
            and round_number
            and all(abs(a.df - b.df) < 0.02 * b.df for a, b in zip(before, terms, strict=True))
        ):
            break
    # The covariance is that of the pseudo-data, and the loss meets a penalty that is weaker by its slope.
    terms = tuple(term._replace(strengths=tuple(slope * one for one in term.strengths)) for term in terms)
    rows, start = _started(solver, settled, loss)
    working = apply_maps([point.scaling.undo, start.scaling.redo], coef) * start.scaling.target_scale
    return replace(rows, problem=settled.scaled(slope)), replace(
        start.with_estimate(working=working), terms=terms
    )


def _spread_of_ties(rows: IRLSProblem) -> float:
    """About the gap between tied values of y, and 0 if there are none.

    Rows that tie on the curve would pass for data without noise. So they count as spread over that gap.
    """
    step = rows.rows // 2000 | 1
    y = np.hstack(rows.matrix.for_residuals(lambda block: [rounded(block.targets)[0, ::step]], False, 2))
    counts, apart = np.unique(y, return_counts=True)[1], abs(y - np.median(y))
    tie_chance = counts @ (counts - 1) / len(y) ** 2
    return float(tie_chance * np.median(apart[apart > 0])) if apart.any() else 0.0


def _hidden_noise(rows: IRLSProblem, point: Point, scale: float) -> float:
    """How many times larger the variance of a quantile's ψ is known to be than it looks.

    A curve far in a tail can pass through the few rows beyond it, and the noise would then seem to vanish.
    """

    def sums(block: Block) -> Array:
        residuals, weights = point.residuals(block), weights_of(block)
        far = 1e3 * scale / rows.loss.sizes(np.ones(block.rows), weights)
        psi, above, below = (rows.loss.linearised(one, weights, scale)[0] for one in (residuals, far, -far))
        return np.array([-above * below, psi * psi]) @ weights

    known, seen = rows.matrix.for_residuals(sums, point.precise, 8)
    return float(known / seen) if 0 < seen < known else 1.0


def _scaled(settled: Problem, given: Array, slope: float) -> Problem:
    """With the strengths that were `given`, and the others times the slope."""
    pairs = zip(settled.penalties, given.tolist(), strict=True)
    return settled._replace(
        penalties=tuple(p.at(p.strength * slope if math.isnan(own) else own) for p, own in pairs)
    )


def _mean_slope(rows: IRLSProblem, point: Point, scale: float) -> float:
    """Of ψ, by differences so wide that a kink in the loss counts too."""
    spread = max(quantile_scale(rows, point, scale), scale, rows.least_scale(point))
    step, scale = 1.5 * spread * rows.observations**-0.2, max(scale, rows.least_scale(point))

    def total(block: Block) -> float:
        residuals, weights = point.residuals(block), weights_of(block)
        steps = step / rows.loss.sizes(np.ones(block.rows), weights)
        above, below = (rows.loss.linearised(residuals + sign * steps, weights, scale)[0] for sign in (1, -1))
        return float((weights * (above - below) / (2 * steps)).sum())

    typical = float(rows.loss.linearised(np.array([-spread, spread]), None, scale)[1].mean())
    return max(rows.matrix.for_residuals(total, point.precise, 8) / rows.weight, 0.01 * typical)


def _pseudo_data(rows: IRLSProblem, point: Point, scale: float, slope: float) -> ModelMatrix:
    def change(block: Block) -> Block:
        fitted, residuals = point.split(block)
        return block._replace(
            targets=fitted + rows.loss.linearised(residuals, weights_of(block), scale)[0] / slope
        )

    return replace(rows.matrix.changed(change, point.precise), scaling=point.scaled_for(scale))


def _solve(rows: IRLSProblem, start: Solution) -> Solution:
    coef, loss, mean_loss = rows.coef_of(start), rows.loss.criterion, None
    if isinstance(loss, Quantile):
        linear = _linearly_weighted(rows)
        found = solve_quantile(linear, loss, coef)
        mean_loss = None if linear is rows else _statistics(linear, found, start.rank, 1)[0].loss
    elif loss.resistant:
        found = _mm_estimate(rows, start)
    else:
        found = reweight(rows, coef)
    if not loss.convex and _abandoned(start, found).any():
        # The start was so far off that all the rows of some category, say, looked like outliers.
        coef = reweight(rows.under(Huber()), coef).step.coef
        found = reweight(rows, coef, _held_at(found.scale) if loss.resistant else quantile_scale)
    return _finished(rows, start, found, mean_loss)


def _s_estimate(rows: IRLSProblem, start: Solution) -> tuple[DD, float]:
    return s_estimate(rows, rows.coef_of(start), start.effect.effective_df[0])


def _mm_estimate(rows: IRLSProblem, start: Solution) -> IRLSResult:
    """Reweighting from the S-estimate, with its scale held."""
    coef, scale = _s_estimate(rows, start)
    return reweight(rows, coef, _held_at(scale))


def _held_at(scale: float) -> Scale:
    return lambda *_: scale


def _linearly_weighted(rows: IRLSProblem) -> IRLSProblem:
    """With the weights √w in the place of w, since a quantile's loss of r·√w is √w times that of r."""
    if not rows.loss.root:
        return rows
    matrix = rows.matrix.changed(
        lambda block: block._replace(weights=np.sqrt(weights_of(block))[None]), False
    )
    weight = matrix.reduce(lambda block: weights_of(block).sum(), False)
    return replace(rows, matrix=matrix, weight=weight, loss=RowLoss(rows.loss.criterion))


def _abandoned(start: Solution, found: IRLSResult) -> Array:
    """Which coefficients rest only on rows that the loss rejects."""
    before, after = (row_norms(solution.estimate.root) for solution in (start, found.step.solution))
    return (after > 1e7 * before) & (before > 0)


def _unchecked(rows: IRLSProblem, start: Solution, found: IRLSResult) -> Array:
    """Which coefficients rest on one row, the others being rejected, as when a level's two disagree."""
    last, point = found.step.solution, rows.point(found.step.coef, found.scale)
    before, after = (row_norms(solution.estimate.root) for solution in (start, last))
    halved = (after > 1.35 * before) & (not start.terms)  # A penalty holds a curve where rows are rejected.
    if not (rows.loss.criterion.resistant and halved.any()) or any(
        one.estimate.working_root is None for one in (start, last)
    ):
        return np.zeros_like(halved)

    def lone_rows(block: Block) -> list[Array]:
        columns, weights = written_out(block.columns), weights_of(block)
        kept = weights * rows.loss.linearised(point.residuals(block), weights, found.scale)[1]
        then, now = (
            rounded(one.scaling.matvec(one.estimate.working_root, columns)) * np.sqrt(counted)  # type: ignore[arg-type]
            for one, counted in ((start, weights), (last, kept))
        )
        return [now[:, ((now**2).sum(axis=0) > 0.999) & ((then**2).sum(axis=0) < 0.9)]]

    directions = np.hstack(rows.matrix.reduce(lone_rows, point.precise, 3 * len(halved)))
    return halved & (row_norms(last.estimate.root @ directions) > 0.5 * after)


def _finished(rows: IRLSProblem, start: Solution, found: IRLSResult, mean_loss: float | None) -> Solution:
    """The last step's coefficients, with the rank and the shape of the covariance of the start."""
    loss = rows.loss.criterion
    point, last = rows.point(found.step.coef, found.scale), found.step.solution
    scaling = point.scaled_for(found.scale)
    unit, estimate = scaling.target_scale, last.estimate
    ratio, maps = unit / last.scaling.target_scale, to_user(rows.solver.design, scaling)
    moves = apply_maps(maps, DD.of(concatenate([vector.T for vector in found.error_vectors])).T).hi
    from_weights = loss.weight_error(found.scale * rows.loss.typical) * found.scale * rows.weight**0.5
    of_iteration = abs(moves).sum(axis=1) + from_weights * row_norms(start.estimate.root)
    error = estimate.error * ratio + np.where(estimate.error > 0, of_iteration[:, None] * unit, 0)
    # An iteration nears an exact 0 without reaching it, and its error bound need not show how near.
    random = np.random.default_rng(0).normal(size=(scaling.terms, 4))
    negligible = _NEGLIGIBLE * abs(apply_maps(maps, random).hi).max(axis=1, keepdims=True)
    coef, _ = flushed_to_zero(estimate.coef * ratio, np.minimum(4 * error, negligible), negligible)
    error, root = np.where(coef == 0, 0, error), start.estimate.root
    info, squares = _statistics(rows, found, start.effect.effective_df[0], float(unit[0]))
    info = info if mean_loss is None else replace(info, loss=mean_loss)
    if not loss.convex and (abandoned := _abandoned(start, found) | _unchecked(rows, start, found)).any():
        names = listing([rows.solver.design.names[j] for j in abandoned.nonzero()[0]])
        info = replace(
            info,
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
    rank = last.rank if last.effect.at_bound.any() else start.rank
    return replace(
        start,
        scaling=scaling,
        estimate=estimate,
        totals=totals,
        rank=rank,
        regularisation=last.regularisation,
        iterations=(info,),
    )


def _statistics(
    rows: IRLSProblem, found: IRLSResult, rank: float, unit: float
) -> tuple[IterationInfo, Array]:
    """The loss, scale and noise of the final fit, and its RSS in this `unit`."""
    loss, point, each = rows.loss.criterion, rows.point(found.step.coef, found.scale), rows.loss
    scale = quantile_scale(rows, point, found.scale) if isinstance(loss, Quantile) else found.scale

    def sums(block: Block) -> Array:
        residuals, weights = point.residuals(block), weights_of(block)
        curvatures, psi = (
            each.curvatures(residuals, weights, scale),
            each.linearised(residuals, weights, scale)[0],
        )
        weighted = [each.values(residuals, weights, scale), (residuals * unit) ** 2, (psi * unit) ** 2]
        counted = [np.ones(block.rows), curvatures, curvatures**2]
        return np.append(
            np.einsum("ki,i->k", weighted, weights), np.einsum("ki,i->k", counted, rows.counts(block))
        )

    value, squares, psi, total, first, second = rows.matrix.for_residuals(sums, point.precise, 12)
    count, curvature = rows.observations, first / total
    variance = (second / total - curvature**2) * count / np.float64(count - 1)
    noise = np.sqrt(psi / (count - rank)) / unit * (1 + rank * variance / count / curvature**2) / curvature
    exact = scale <= 4 * rows.least_scale(point)
    info = IterationInfo(
        failure=""
        if found.converged
        else f"The fit with {loss!r} had not settled after {found.rounds:,} rounds.",
        passes=found.rounds,
        loss=value / rows.weight,
        scale=0.0 if exact else scale * each.typical,
        standardised=bool(each.root),
        noise=noise if loss.has_errors and curvature > 0 and count > rank and not exact else np.nan,
    )
    return info, np.array([squares])
