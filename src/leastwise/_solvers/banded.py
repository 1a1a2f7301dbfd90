"""Penalised least squares by a banded factor, in time and memory that are linear in the knots or levels.

With the moments G and c in the shape of `_kernels/bordered.py`, the coefficients solve

    (G + Σₖ λₖ·PₖᵀPₖ)·β = c,   where λₖ is a strength times Σ w.

Both the sums and the factor have digits to spare, so what is left of the error of `cholesky.py` is that of
the columns, which were rounded to float64 by a share ε. For the root S of the covariance, and the sum κ of
the variance inflation factors, coefficient k is off by about

    ‖Sₖ‖·ε·(√κ·‖r‖ + √(‖y‖² + Σⱼ Gⱼⱼβⱼ²)).

If that is too much, it is refined as there. The factor leaves out terms that depend on the others, and the
shortest solution follows as in `rank_deficient.py`. Terms that nearly do are left to the dense solver.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from .. import _thresholds
from .._design.design import Design
from .._kernels.bordered import BandedRoot, BorderedFactor, BorderedMatrix
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, FLOOR, Numbers
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse, apply_maps, matmul, transposed
from .._kernels.sparse import SparseRows
from .._problem.bordered_moments import BorderedMoments
from .._problem.matrix import ModelMatrix, input_noise, to_user
from .._problem.problem import QuadraticPenalty
from .cholesky import FOR_LARGE, MOST_REFINEMENTS, NEGLIGIBLE, TO_THE_LIMIT
from .rank_deficient import Dependence, minimum_norm
from .solution import Coefficients, Regularisation, Solution, flushed_to_zero

_LEAST_PIVOT = 1e-12  # Of a column's own square. Below it, the column may be redundant.
_MOST_INFLATION = 1e12
_MOST_REDUNDANT = 256
_NARROW_BORDER = 100  # With a wider one, a banded covariance would save little.


@dataclass(frozen=True)
class PenalisedMoments:
    """Moments, and the rows of some penalties in the same order of the terms."""

    moments: BorderedMoments
    matrix: Sparse  # All the Pₖ, stacked.
    rows: SparseRows  # The same, without the empty rows.
    owners: Array  # The k of each row of the `matrix`,
    row_owners: Array  # and of the `rows`.

    @staticmethod
    def of(moments: BorderedMoments, maps: Sequence[list[Sparse]]) -> PenalisedMoments:
        """Each list of `maps` leads from the working coefficients to Pₖβ."""
        terms = len(moments.order)
        each = [reduce(lambda first, then: then.after(first), own) for own in maps]
        stacked = Sparse.stacked([Sparse.of(np.zeros((0, terms))), *each], terms)
        (kept,) = stacked.values.hi.nonzero()
        columns = moments.order.argsort()[stacked.columns[kept]]
        matrix = Sparse(stacked.rows[kept], columns, stacked.values[kept], stacked.shape)
        owners = np.arange(len(each)).repeat([(one.shape or [terms])[0] for one in each])
        rows, used = SparseRows.of_map(matrix, terms), np.bincount(matrix.rows, minlength=len(owners)) > 0
        if len(kept) and not moments.gram.holds(rows).all():
            moments = moments.without_band()
        return PenalisedMoments(moments, matrix, rows, owners, owners[used])

    def system(self, multipliers: Array, precise: bool = True) -> BorderedMatrix:
        """G + Σ λₖ·PₖᵀPₖ"""
        return self.moments.gram.plus_rows(self.rows, multipliers[self.row_owners], precise)

    def floors(self, system: BorderedMatrix) -> Array:
        """The pivots at which a term counts as redundant."""
        return _LEAST_PIVOT * self.moments.gram.diagonal().hi + 2**10 * FLOOR * system.diagonal().hi

    def shrinkage(self, factor: BorderedFactor, multipliers: Array) -> Array:
        """λₖ·tr(H⁻¹·PₖᵀPₖ): the degrees of freedom that each penalty takes away."""
        return multipliers * np.bincount(
            self.row_owners, factor.inverse.quadratic_forms(self.rows), len(multipliers)
        )

    def pull(self, values: Numbers) -> DD:
        """Pᵀ·values"""
        return apply_maps(transposed([self.matrix]), values)


def solve_banded(
    matrix: ModelMatrix, system: PenalisedMoments, design: Design, penalties: Sequence[QuadraticPenalty]
) -> Solution | None:
    """None if terms are nearly redundant, or so under a penalty. The matrix has the moments' targets."""
    moments, multipliers = (
        system.moments,
        system.moments.weight * np.array([one.strength for one in penalties]),
    )
    scaling, order, places = moments.scaling, moments.order, moments.order.argsort()
    whole, squares = system.system(multipliers), moments.gram.diagonal().hi
    factor = whole.factorise(system.floors(whole))
    inflations = squares * (variances := factor.inverse.diagonal().hi)
    if not inflations.max() < _MOST_INFLATION or (multipliers.any() and not factor.kept.all()):
        return None
    noise = input_noise(design, scaling, np.sqrt(squares[places]), moments.weight)
    if not (null := _null_vectors(replace(matrix, scaling=scaling), factor, order, noise, moments)):
        return None
    maps, banded = to_user(design, scaling), BandedRoot(factor, order)
    working_root = (
        None
        if len(order) > _thresholds.BANDED_ROOT_TERMS and len(order) - whole.lead <= _NARROW_BORDER
        else DD.of(banded.dense())
    )
    if working_root:
        root = apply_maps(maps, working_root).hi
    else:
        to_users = SparseRows.of_map(
            reduce(lambda first, then: then.after(first), design.to_user()), len(order)
        )
        root = np.sqrt(banded.squared_lengths(to_users))[:, None]
    sizes, tolerance = row_norms(root)[:, None], TO_THE_LIMIT if matrix.thorough else FOR_LARGE
    weights, origin = multipliers[system.owners, None], scaling.origin[order]
    rounding, growth = (
        ROUNDOFF * (2 + np.max(cast(Array, matrix.roundings))),
        inflations[order >= scaling.intercept].sum() ** 0.5,
    )
    floor = FLOOR * ((whole.diagonal().hi * variances).sum() * whole.diagonal().hi) ** 0.5

    working, gradient, rss, refinements = DD.zeros(*origin.shape), moments.cross, moments.squares, 0
    while True:
        values = system.matrix.times(working + origin)
        forward = factor.forward(gradient - system.pull(values * weights))
        step = factor.backward(forward)
        working, values = working + step, values + system.matrix.times(step)
        # With G·step = gradient − Pᵀ·λ·values, RSS falls by stepᵀ(2·gradient − G·step).
        rss -= _sums(step * (gradient + system.pull(values * weights)))
        residual, coef = np.sqrt(np.maximum(rss.hi, 0)), apply_maps(maps, (working + origin)[places]).hi
        if refinements:
            moved = row_norms((forward.hi * np.sqrt(factor.inverse_pivots.hi)[:, None]).T)
            of_columns = rounding * (1 + growth) * moved
        else:
            of_columns = rounding * (
                growth * residual + np.sqrt(moments.squares.hi + squares @ working.hi**2)
            )
        least = 2**10 * FLOOR * (growth * residual + np.sqrt(moments.squares.hi)) + row_norms(
            (floor[:, None] * working.hi).T
        )
        allowed = np.maximum(
            tolerance.of_size * abs(coef) / sizes, tolerance.of_stderr * residual / moments.rows**0.5
        )
        settled = (of_columns <= np.maximum(allowed, least)).all() and (
            2 * of_columns <= np.maximum(tolerance.of_squares * residual, 2 * least)
        ).all()
        if settled or refinements == MOST_REFINEMENTS:
            break
        gradient, found = replace(matrix, scaling=scaling).gradient(working[places])
        gradient, rss, refinements = gradient[order], DD.of(found), refinements + 1

    of_penalty = max((one.error or 2 * ROUNDOFF for one in penalties), default=0) * row_norms(
        (values.hi * np.sqrt(weights)).T
    )
    coef, error = flushed_to_zero(
        coef, sizes * (of_columns + least + of_penalty), NEGLIGIBLE * sizes * moments.weight**0.5
    )
    rss_left = np.where(residual > 2 * least, residual**2, 0)
    estimate = Coefficients(
        (working + origin)[places],
        coef,
        error,
        root,
        rss_left,
        refinements,
        working_root,
        banded_root=None if working_root else banded,
    )
    df = len(order) - system.shrinkage(factor, multipliers).sum()
    effect = Regularisation.of(df, True, coef.shape) if multipliers.any() else None
    solution = Solution(scaling, estimate, moments.totals(), int(factor.kept.sum()), False, None, effect)
    if factor.kept.all():
        return solution
    kept, dropped = np.flatnonzero(factor.kept[places]), order[~factor.kept]
    dependence = Dependence(kept, dropped, -null[0][kept], noise, sizes[:, 0], scaling, design)
    errors = np.sqrt(variances[places][kept, None]) * (of_columns + least)
    return minimum_norm(solution, dependence, estimate.working[kept], errors, null[1][kept])


def _null_vectors(
    matrix: ModelMatrix, factor: BorderedFactor, order: Array, noise: Array, moments: BorderedMoments
) -> tuple[DD, Array] | None:
    """One for each term that the factor left out, and their errors. None unless they leave only noise.

    Each is that term less its regression on the others, by steps of refinement from 0.
    """
    dropped, places = order[~factor.kept], order.argsort()
    if not 0 < len(dropped) <= _MOST_REDUNDANT:
        return None if len(dropped) else (DD.zeros(len(order), 0), np.empty((len(order), 0)))
    blank = matrix.changed(
        lambda block: block._replace(targets=np.broadcast_to(0.0, (len(dropped), block.rows))), True
    )
    blank = replace(blank, scaling=matrix.scaling.with_targets([0] * len(dropped), [1] * len(dropped)))
    vectors = DD.zeros(len(order), len(dropped))
    vectors[dropped, np.arange(len(dropped))] = 1.0
    for _ in range(2):
        gradient, squares = blank.gradient(vectors)
        vectors += (step := factor.backward(factor.forward(gradient[order]))[places])
    allowed = noise**2 @ vectors.hi**2
    if matrix.weighted or (squares > allowed).any():  # A light row could tell the terms apart.
        squares = blank.changed(lambda block: block._replace(weights=None), True).gradient(vectors)[1]
        squares *= moments.weight / moments.rows
    errors = 1e-6 * abs(step.hi) + FLOOR * abs(vectors.hi).max(axis=0)
    return (vectors, errors) if (squares <= allowed).all() else None


def _sums(values: DD) -> DD:
    """Of each column."""
    return matmul(np.ones((1, len(values))), values)[0]
