"""Sparse models and components where the moments of all the terms would be too large.

The terms are chosen in float64, from the rows. Those few are then fitted as a problem of their own, with all
its digits, and the other coefficients are 0. Where coefficients come straight from an iteration, passes in
double-double give the intercept and RSS.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _thresholds
from .._design.design import Design
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, FLOOR
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, transposed
from .._kernels.sparse import SparseRows
from .._problem.frame import MOST_RANK
from .._problem.matrix import MapReduce, ModelMatrix, from_user, to_user
from .._problem.moments import Block, Extent, Moments, Scaling, written_out
from .._problem.problem import Problem
from .centred import RowTerms
from .descent import MOST_SWEEPS, descend, solve_free, sweeps_worth_a_factor
from .dual import users_block
from .dual_net import DualNet
from .lasso import LassoProblem
from .solution import Coefficients, Regularisation, Solution

_NEARLY = (
    1 - 1e-7
)  # A term whose gradient is this share of the penalty may enter, for all that float64 can tell.

# Solves a problem on some of the terms, given their places beside the intercept.
OnTerms = Callable[[Array, Problem], Solution]


def matrix_of_terms(matrix: ModelMatrix, design: Design, chosen: Array) -> tuple[ModelMatrix, Design]:
    """Some of the user's terms, and any intercept, as a plain design. Sparse rows stay sparse."""
    names = tuple(design.names[design.intercept + j] for j in chosen.tolist())
    exact = design.exact[chosen] if design.plain else np.zeros(len(chosen), bool)
    own = Design(names, (), design.intercept, design.names[: design.intercept] + names, exact, True)
    block = matrix.only_block() if design.plain else users_block(matrix, design)
    thorough = block.rows * len(own.names) <= _thresholds.SMALL_CELLS
    if not isinstance(block.columns, SparseRows):
        block = block._replace(columns=written_out(block.columns)[chosen])
        return ModelMatrix.of_block(block, design.intercept, thorough, not design.plain), own
    block = block._replace(columns=SparseRows.of_scipy(block.columns.as_scipy()[:, chosen]))
    sparse = MapReduce.held(block)
    dense = sparse.through(lambda some: some._replace(columns=written_out(some.columns)), len(own.names))
    scaling = Scaling.of(dense(Extent.of, False), design.intercept, len(block.targets))
    return ModelMatrix(dense, scaling, thorough, matrix.weighted, sparse=sparse), own


def widened(solution: Solution, chosen: Array, matrix: ModelMatrix, design: Design) -> Solution:
    """From a solution on the chosen terms to one on them all."""
    own, estimate, effect = solution.scaling, solution.estimate, solution.effect
    places = np.append(np.arange(design.intercept), design.intercept + chosen)

    def spread(values: Array) -> Array:
        wide = np.zeros((len(design.names), 1), values.dtype)
        wide[places] = values
        return wide

    precise = own.undo.times(estimate.working) * (estimate.coef != 0)
    scaling = matrix.scaling.with_targets(own.shift[own.terms :], own.target_scale)
    working = apply_maps(from_user(design, scaling), DD(spread(precise.hi), spread(precise.lo)))
    root = np.empty((len(working), 0))
    estimate = Coefficients(
        working,
        spread(estimate.coef),
        spread(estimate.error),
        root,
        estimate.squares,
        estimate.refinements,
        None,
    )
    tied = effect.tied | (solution.null_space.undetermined[:, None] if solution.null_space else False)
    return replace(
        solution,
        scaling=scaling,
        estimate=estimate,
        totals=replace(solution.totals, limits=None),
        null_space=None,
        regularisation=replace(effect, at_bound=spread(effect.at_bound), tied=spread(tied)),
    ).restricted()


def solution_at(
    coef: DD, error: Array, df: float, method: str, terms: RowTerms, matrix: ModelMatrix, design: Design
) -> Solution:
    """For one target, from b and its error."""
    scaling, first, block = matrix.scaling, int(design.intercept), matrix.only_block()
    working = terms.as_working(coef[None], scaling, design)
    for _ in range(1 + first):
        gradient, squares = matrix.gradient(working)
        working[:first] += gradient[:first] / terms.weight
    working += scaling.origin
    slopes, error = (coef / terms.lengths).hi, error / terms.lengths
    constant = apply_maps(to_user(design, scaling), working).hi[:first, 0]
    means = terms.held.shift + terms.means * terms.held.units
    of_constant = row_norms((means * error)[None]) + FLOOR * np.vecdot(abs(means), abs(slopes))
    estimate = Coefficients(
        working,
        np.append(constant, slopes)[:, None],
        np.append(of_constant[:first], error)[:, None],
        np.empty((len(working), 0)),
        squares,
        0,
        None,
    )
    only_constant = scaling.select(np.arange(first), np.array([scaling.terms]))
    totals = Moments.of(Block(np.empty((0, block.rows)), block.targets, block.weights), only_constant)
    effect = Regularisation.of(df + first, True, estimate.coef.shape)
    totals = replace(totals, limits=None)
    return Solution(
        scaling, estimate, totals, round(df) + first, False, None, effect, by_iteration=method
    ).restricted()


def solve_lasso_on_rows(
    terms: RowTerms, guess: Array, problem: Problem, on_terms: OnTerms, matrix: ModelMatrix, design: Design
) -> Solution:
    """For one target, given b from `lasso_path`."""
    assert problem.l1
    lasso = LassoProblem.of(terms, problem.l1, problem.bounds, np.array(problem.l1.strengths))
    pieces, coef, chosen = lasso.pieces, guess, (guess != 0) | (lasso.pieces.weights == 0)
    if np.count_nonzero(chosen) > _thresholds.REFINED_TERMS and (
        solution := _by_iteration(terms, lasso, guess, problem, matrix, design)
    ):
        return _with_bounds_marked(solution, problem)
    solution = None
    while True:
        entering = ~chosen & (pieces.thresholds(terms.gradient(coef[None])[0]) > _NEARLY * lasso.levels[0])
        if solution and not entering.any():
            return _with_bounds_marked(solution, problem)
        chosen |= entering
        chosen[0] |= not chosen.any()
        (places,) = chosen.nonzero()
        solution = widened(
            on_terms(places, problem.of_terms(places, design.intercept)), places, matrix, design
        )
        unit = terms.target_scale / solution.scaling.target_scale
        coef = solution.estimate.coef[design.intercept :, 0] * terms.lengths * unit


def _by_iteration(
    terms: RowTerms, lasso: LassoProblem, coef: Array, problem: Problem, matrix: ModelMatrix, design: Design
) -> Solution | None:
    """A step of refinement by conjugate gradients. None if that fails, and a factor can take over."""
    pieces, (level,), (ridge,) = lasso
    first, penalties = int(design.intercept), ridge * pieces.weights**2
    for tolerance in (1e-11, 1e-13, 0):
        (free,), exact = pieces.is_free(coef).nonzero(), DD.of(coef.copy())
        working = solution_at(exact, 0 * coef, 0, "", terms, matrix, design).estimate.working
        gradient = matrix.gradient(working - matrix.scaling.origin)[0]
        gradient = (
            apply_maps(transposed(from_user(design, matrix.scaling)), gradient)[first:, 0] / terms.lengths
        )
        slopes = level * pieces.weights * np.sign(coef) + penalties * coef
        step, steps = solve_free(terms, free, penalties[free], (gradient - slopes).hi[free], 1e-8)
        exact[free] += step
        entering = (coef == 0) & (pieces.thresholds(terms.gradient(exact.hi[None])[0]) > level * (1 + 1e-12))
        settled = (
            steps < MOST_SWEEPS
            and not entering.any()
            and (exact.hi.clip(*pieces.around(coef)) == exact.hi).all()
        )
        if settled or not tolerance:
            break
        (coef,), _ = descend(terms, *lasso, coef[None], tolerance, sweeps_worth_a_factor(terms, free))
    if not settled and len(free) < MOST_RANK:
        return None
    # What is left is the rounding of the penalty, with its standard deviations.
    rounding = (terms.error + 4 * ROUNDOFF) * slopes[free]
    signs = np.random.default_rng(0).choice([-1, 1], (2, len(free)))
    probes = [solve_free(terms, free, penalties[free], rounding * one, 1e-3)[0] for one in signs]
    error = np.zeros(len(coef))
    error[free] = (
        2 * np.max(np.abs(probes), axis=0)
        + abs(rounding) / (1 + penalties[free])
        + abs(step) * (1e-5 if settled else 1e3)
    )
    df = (1 / (1 + penalties[free])).sum()
    df = DualNet(terms, pieces).df(ridge, coef) if ridge and DualNet.serves(terms, pieces) else df
    solution = solution_at(exact, error, df, "coordinate descent", terms, matrix, design)
    coef, terms_only = solution.estimate.coef.copy(), slice(first, None)
    for own, given in zip(pieces[1:], problem.bounds or (), strict=False):
        coef[terms_only, 0] = np.where(
            exact.hi == own, given[terms_only] * terms.target_scale, coef[terms_only, 0]
        )
    return solution.with_estimate(coef=coef, refinements=1)


def _with_bounds_marked(solution: Solution, problem: Problem) -> Solution:
    """A term that was screened out is at a bound too, if that is 0."""
    coef = solution.estimate.coef / solution.scaling.target_scale
    return (
        solution.with_effect(at_bound=(coef == np.transpose(problem.bounds)).any(axis=1, keepdims=True))
        if problem.bounds
        else solution
    )
