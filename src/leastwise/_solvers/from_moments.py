"""Fitting from moments alone, when the rows are gone.

In double-double, the Gram matrix of [1 X Y] is factored as L·D·Lᵀ. For any v, vᵀLDLᵀv is the weighted sum of
squares of [1 X Y]·v, so Lᵀ with the weights D answers every question that a solver could ask of the rows.
This is the triangle that QR would leave, in Gentleman's (1973) form without square roots.

The sums are themselves rounded, as if by E = F + Fᵀ, where the Fᵢⱼ are independent with deviations aᵢ·bⱼ.
In the columns that were summed, let r be the combination that gives the residuals, and p the one whose
product with y gives a coefficient. For ordinary least squares of full rank, that coefficient moves by pᵀ·E·r
to first order, which has the variance

    ‖p∘a‖²·‖r∘b‖²  +  ‖p∘b‖²·‖r∘a‖²  +  2·(Σ pᵢ·rᵢ·aᵢ²)·(Σ pᵢ·rᵢ·bᵢ²).

Any other problem is solved again with E added, since its rank or its active constraints may change. So is one
in which rounding hides a pivot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._data.column import UNITS
from .._design.design import Design
from .._design.splines import BSplines
from .._kernels.dense import row_norms, times_transposed
from .._kernels.double_double import DD, LARGEST_EXACT_INTEGER
from .._kernels.float64 import Array
from .._kernels.ldl import LDL
from .._problem.frame import WeightScale
from .._problem.matrix import MapReduce, ModelMatrix, NotFinite
from .._problem.moments import Block, Extent, Moments, Scaling
from .._problem.problem import Problem
from .direct import DirectSolver
from .solution import Solution, flushed_to_zero

_ROUNDING = 2.0**-99  # Of a sum of products, beside the norms of its two columns. Empirical.
_NEGLIGIBLE = 4e-24  # Beside the largest coefficient.


class PreciseMoments(NamedTuple):
    """All that is left of some rows."""

    design: Design
    gram: DD  # Of ([1, columns, targets] − shift) · scale, with the weights as a block holds them.
    shift: Array
    scale: Array
    rows: int
    limits: Array  # The lowest and highest value of each input of a plain design.
    weight_scale: WeightScale


@dataclass(frozen=True, kw_only=True)
class TriangularMatrix(ModelMatrix):
    """Lᵀ in the place of a model matrix.

    Its `reduce` is over the working values, the intercept's included.
    """

    triangle: DD  # (1 + columns + targets, pivots), neither shifted nor scaled.
    pivots: DD  # D, as (1, pivots). The first is Σ w.
    rows: int
    stretch: Array  # For each pivot, how much longer its column would be without the rows' weights.

    @staticmethod
    def of(
        triangle: DD, pivots: DD, rows: int, stretch: Array, scaling: Scaling, computed: bool
    ) -> TriangularMatrix:
        values = triangle[not scaling.intercept :] - scaling.shift[:, None] * triangle.hi[0]
        working, terms = values * scaling.scale[:, None], scaling.terms
        reduce = MapReduce.held(Block(working[:terms], working[terms:], pivots))
        shared = reduce, scaling, True, True, np.zeros(terms) if computed else None
        return TriangularMatrix(*shared, triangle=triangle, pivots=pivots, rows=rows, stretch=stretch)

    @property
    def _working(self) -> ModelMatrix:
        return ModelMatrix(
            self.reduce, Scaling.identity(self.scaling.terms, len(self.scaling.target_scale)), True, True
        )

    def moments(self, basis: DD | None = None, guess: Array | None = None) -> Moments:
        return replace(
            self._working.moments(basis, guess), rows=self.rows, weight=self.pivots.hi[0, 0], limits=None
        )

    def gradient(self, coef: DD) -> tuple[DD, Array]:
        return self._working.gradient(coef)

    def gradient_change(self, vectors: DD) -> DD:
        return self._working.gradient_change(vectors)

    def first_pass(self, moments: Moments | None = None) -> tuple[ModelMatrix, Moments]:
        moments = self.moments()
        if not (np.isfinite(moments.gram).all() and np.isfinite(moments.squares).all()):
            raise NotFinite
        return self, moments

    def select(self, terms: Array, targets: Array | None = None) -> ModelMatrix:
        scaling = self.scaling
        targets = np.arange(scaling.terms, len(scaling.shift)) if targets is None else targets
        places = np.concatenate([terms, targets]) + (not scaling.intercept)
        triangle = self.triangle[np.append(0, places[scaling.intercept :])]
        return self._with(triangle, self.pivots, scaling.select(terms, targets))

    def of_targets(self, targets: Array) -> ModelMatrix:
        return self.select(np.arange(self.scaling.terms), self.scaling.terms + targets)

    def with_intercept(self) -> ModelMatrix:
        return self._with(
            self.triangle,
            self.pivots,
            _scaling(self.triangle, self.pivots, True, len(self.scaling.target_scale)),
        )

    def unweighted(self) -> ModelMatrix:
        return replace(self._with(self.triangle, self.pivots * self.stretch**2, self.scaling), weighted=False)

    def _with(self, triangle: DD, pivots: DD, scaling: Scaling) -> TriangularMatrix:
        return self.of(triangle, pivots, self.rows, self.stretch, scaling, self.roundings is not None)


def solve_moments(moments: PreciseMoments, problem: Problem) -> Solution:
    solution, all_pivots = _solved(moments, problem)
    estimate, ordinary = solution.estimate, problem.is_plain and all_pivots and solution.null_space is None
    largest = abs(estimate.coef).max(axis=0)
    moved = _deviations(moments, solution) if ordinary else _change(moments, problem, solution)
    moved += _knot_rounding(moments.design) * largest
    coef, error = flushed_to_zero(estimate.coef, 4 * moved, _NEGLIGIBLE * largest)
    return solution.with_estimate(coef=coef, error=np.where(coef == 0, 0, estimate.error + error))


def _solved(moments: PreciseMoments, problem: Problem, keep_faint: bool = False) -> tuple[Solution, bool]:
    """Also whether the constant and every term have a pivot.

    One that rounding hides is left out. With `keep_faint` it counts as the most that it could be instead.
    """
    design = moments.design
    terms = len(design.names) + (not design.intercept)
    lower, pivots, kept = LDL.of(moments.gram, 64 * _ROUNDING, terms * keep_faint)
    triangle = lower / moments.scale[:, None]
    triangle[:, 0] += moments.shift
    scaling = _scaling(triangle, pivots, design.intercept, len(triangle) - terms)
    stretch = _stretch(moments)[kept]
    matrix = TriangularMatrix.of(triangle, pivots, moments.rows, stretch, scaling, not design.plain)
    return DirectSolver(matrix, design, False).solve(problem), (kept < terms).sum() == terms


def _rounding(moments: PreciseMoments) -> tuple[Array, Array]:
    """a and b."""
    norms = np.sqrt(moments.gram.hi.diagonal())
    # A computed column is rounded before its shift comes off.
    unshifted = np.hypot(norms, moments.shift * moments.scale * norms[0] * (not moments.design.plain))
    return norms, _ROUNDING * unshifted


def _deviations(moments: PreciseMoments, solution: Solution) -> Array:
    """Of the user's coefficients under E, for ordinary least squares of full rank."""
    scaling, estimate, size = solution.scaling, solution.estimate, len(moments.gram)
    assert estimate.working_root is not None
    first, terms, targets = not scaling.intercept, scaling.terms, len(scaling.target_scale)
    raw = DD.zeros(size, terms + targets)
    raw[first:-targets, :terms] = scaling.undo.times(estimate.working_root)
    raw[first:-targets, terms:] = -scaling.undo.times(estimate.working)
    raw[-targets:, terms:] = np.diag(scaling.target_scale)
    summed = Scaling(True, size, moments.shift, moments.scale).redo.times(raw).hi
    p, r = times_transposed(estimate.root, summed[:, :terms]), summed[:, terms:].T
    a, b = _rounding(moments)
    apart = np.hypot(*(np.outer(row_norms(p * u), row_norms(r * v)) for u, v in [(a, b), (b, a)]))
    # As shares, since the variance itself may be past the range of float64.
    by_a, by_b = (times_transposed(p * u, r * u) / np.where(apart, apart, 1) for u in (a, b))
    return apart * np.sqrt(abs(1 + 2 * by_a * by_b))


def _change(moments: PreciseMoments, problem: Problem, solution: Solution) -> Array:
    """Of the user's coefficients, for one draw of E that is the same on every run."""
    errors = np.random.default_rng(0).normal(size=moments.gram.shape) * np.outer(*_rounding(moments))
    changed = moments._replace(gram=moments.gram + errors + errors.T)
    perturbed, _ = _solved(changed, problem, keep_faint=solution.null_space is None)
    ratio = solution.scaling.target_scale / perturbed.scaling.target_scale
    return abs(perturbed.estimate.coef * ratio - solution.estimate.coef)


def _scaling(triangle: DD, pivots: DD, intercept: bool, targets: int) -> Scaling:
    """By the means, which the first column of L holds, and by as much as the others could add to them."""
    means, spreads = (
        triangle.hi[1:, 0],
        row_norms(triangle.hi[1:, 1:] * np.sqrt(pivots.hi[:, 1:] / pivots.hi[0, 0])),
    )
    reach = spreads * len(triangle) ** 0.5
    if not np.isfinite(summary := np.array([means, means - reach, means + reach])).all():
        raise NotFinite
    return Scaling.of(Extent(pivots.hi[0, 0], summary), intercept, targets)


def _stretch(moments: PreciseMoments) -> Array:
    """For each column, how much farther the rows spread than their weights let them count for.

    Rank is judged by the rows as they lie. Beside one very heavy row, the others would seem to lie on it.
    """
    gram, rows, design = moments.gram.hi, moments.rows, moments.design
    means, terms = moments.gram[0] / moments.gram[0, 0], slice(1, len(design.names) + (not design.intercept))
    variances = gram.diagonal() / gram[0, 0] - means.hi**2
    ranges = np.diff(moments.limits, axis=0)[0] if design.plain else 1
    stretch = np.ones(len(gram))
    stretch[terms] = ranges * moments.scale[terms] / np.sqrt(abs(variances[terms]) * len(gram) * rows)
    most = math.exp(min(max(moments.weight_scale.inequality(gram[0, 0], rows) / 2, 0), 200))
    return np.nan_to_num(stretch, nan=1).clip(1, most)


def _knot_rounding(design: Design) -> float:
    """Where x has more digits than float64, a row can lie past an end knot that later rows moved."""
    splines = [owner for owner in getattr(design, "owners", ()) if isinstance(owner, BSplines)]
    finer = [s for s in splines if s.variable.size > LARGEST_EXACT_INTEGER or set(design.kinds) & set(UNITS)]
    return max((np.spacing(s.variable.size) / np.diff(s.knots).min() for s in finer), default=0)
