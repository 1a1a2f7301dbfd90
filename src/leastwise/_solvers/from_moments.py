"""Fitting from moments alone, when the rows are gone.

In double-double, the Gram matrix of [1 X Y] is factored as L·D·Lᵀ. For any v, vᵀLDLᵀv is the weighted sum of
squares of [1 X Y]·v, so Lᵀ with the weights D answers every question that a solver could ask of the rows.
This is the triangle that QR would leave, in Gentleman's (1973) form without square roots.

The sums are themselves rounded. Their effect on the coefficients is found by solving again with them
perturbed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._data.column import UNITS
from .._design.design import Design
from .._design.splines import BSplines
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, LARGEST_EXACT_INTEGER
from .._kernels.float64 import Array
from .._kernels.precise import matmul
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
    design, stretch = moments.design, _stretch(moments)
    targets = len(moments.gram) - len(design.names) - (not design.intercept)

    def solve(gram: DD, keep_faint: bool) -> Solution:
        lower, pivots, kept = _ldl(gram, len(gram) - targets if keep_faint else 0)
        triangle = lower / moments.scale[:, None] + moments.shift[:, None] * lower.hi[0]
        scaling = _scaling(triangle, pivots, design.intercept, targets)
        matrix = TriangularMatrix.of(triangle, pivots, moments.rows, stretch[kept], scaling, not design.plain)
        return DirectSolver(matrix, design, False).solve(problem)

    norms = np.sqrt(moments.gram.hi.diagonal())
    # A computed column is rounded before its shift comes off.
    unshifted = np.hypot(norms, moments.shift * moments.scale * norms[0] * (not design.plain))
    errors = np.random.default_rng(0).normal(size=moments.gram.shape) * (
        _ROUNDING * unshifted * norms[:, None]
    )
    solution = solve(moments.gram, False)
    perturbed = solve(moments.gram + errors + errors.T, solution.null_space is None)
    estimate, ratio = solution.estimate, solution.scaling.target_scale / perturbed.scaling.target_scale
    largest = abs(estimate.coef).max(axis=0)
    moved = abs(perturbed.estimate.coef * ratio - estimate.coef) + _knot_rounding(design) * largest
    coef, error = flushed_to_zero(estimate.coef, 4 * moved, _NEGLIGIBLE * largest)
    return solution.with_estimate(coef=coef, error=np.where(coef == 0, 0, estimate.error + error))


def _ldl(gram: DD, faint_until: int) -> tuple[DD, DD, list[int]]:
    """The columns of L, the pivots as a row, and their places. A pivot that rounding hides is left out.

    Before `faint_until`, it counts as the most that it could be instead, so that the rank stays full.
    """
    size = len(gram)
    lower, rest, kept = DD.zeros(size, size), gram * 1.0, []
    loads = np.diag(np.sqrt(gram.hi.diagonal()))  # How much of each column has gone into each remainder.
    for p in range(size):
        if not rest.hi[p, p] > (faint := 64 * _ROUNDING * (loads[p] ** 2).sum()):
            if not (faint and p < faint_until):
                continue
            rest[p, p] = faint
        kept.append(p)
        lower[p:, p], later = rest[p, p:] / rest[p, p], slice(p + 1, None)
        rest[later, later] -= matmul(lower[later, p : p + 1], rest[p : p + 1, later])
        loads[later] -= np.outer(lower.hi[later, p], loads[p])
    return lower[:, kept], rest[kept, kept][None], kept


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
