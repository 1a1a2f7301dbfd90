"""Strengths by restricted maximum likelihood, from the moments alone (Wood, 2011).

A penalty λ‖Pβ‖² is a normal prior on β, and REML makes the data as likely as they can be once β is integrated
out. With S = Σ λₖ·PₖᵀPₖ, H = G + S, the penalised RSS D, and m rows more than unpenalised directions, it
minimises

    V(ρ) = m·log D + log |H| − log |S|₊   over   ρ = log λ.

For the noise σ² = D / m, its gradient is qₖ − eₖ, where qₖ = λₖ‖Pₖβ‖² / σ² is the roughness that was found
and

    eₖ = ∂ log |S|₊ / ∂ρₖ − λₖ·tr(H⁻¹PₖᵀPₖ)

is the degrees of freedom that the penalty leaves, which is the roughness to expect. Newton's method takes the
average information for the second derivatives (Gilmour, Thompson and Cullis, 1995), which needs only solves:

    Aⱼₖ = δⱼₖ·qₖ − λⱼλₖ·βᵀPⱼᵀPⱼH⁻¹PₖᵀPₖβ / σ² − qⱼqₖ / m.

Noise that lasts from row to row counts as fewer rows, so m is divided by its inflation of the variance.
The search starts from a rough curve and smooths it, so that no wiggle in the data is passed over unseen. With
few rows and little noise, V can be least for a curve through them all, which says that there is no noise. So
the curves are then smoothed until a few degrees of freedom are left to estimate it from.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from .._design.curvature import Curve
from .._errors import InputError
from .._kernels.bordered import BorderedFactor, BorderedMatrix
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse, matmul
from .._problem.bordered_moments import BorderedMoments
from .._problem.moments import Scaling
from .._problem.problem import RIDGE, Problem, QuadraticPenalty
from .banded import PenalisedMoments
from .dual import DualForm
from .solution import Solution, TermFit

_ROUGHEST = -18  # log λ, from where the penalty is as large as the moments.
_LONGEST_STEP = 5
_STRAIGHT = 2e-3  # A curve with no more degrees of freedom beyond a line is not smoothed further.
_ENOUGH = 1e-3  # A fall in V. It leaves log λ within a fiftieth of its standard error.
_MOST_STEPS = 100
_SELECTION = 0.6  # Empirical: it makes the test of a flat curve hold its level.
_LEAST_RESIDUAL_DF = 4  # Or a third of those that straight lines would leave.
_ROUNDING_IN_V = 1e-5  # With more, the factor is taken in double-double.


class _Point(NamedTuple):
    """V and its parts at some log strengths."""

    logs: Array
    value: float
    found: Array  # q
    expected: Array  # e
    information: Array
    shrinkage: Array
    squares: float  # D
    factor: BorderedFactor

    @property
    def gradient(self) -> Array:
        return self.found - self.expected


class Criterion:
    """V for one target."""

    def __init__(
        self, system: PenalisedMoments, curves: Sequence[Curve], rows: float, inflation: float
    ) -> None:
        """There is a curve for each penalty, and those of one surface are next to each other."""
        self.system, self.curves = system, list({id(curve): curve for curve in curves}.values())
        self.spans = list(
            itertools.starmap(slice, pairwise(np.cumsum([0, *(c.eigenvalues.shape[1] for c in self.curves)])))
        )
        self.balance = self._balance(len(curves))
        balanced = system.system(np.exp(self.balance))
        kept = balanced.factorise(
            system.floors(balanced) + 64 * system.moments.error * balanced.diagonal().hi
        ).kept
        self._floors, self._precise = np.where(kept, 0, np.inf), False
        self.kept = kept[system.moments.order.argsort()]
        self._freedom = (
            max(rows - kept.sum() + sum(len(curve.eigenvalues) for curve in self.curves), 1e-9) / inflation
        )

    def _balance(self, count: int) -> Array:
        """The log strengths at which each penalty's diagonal is about that of the moments."""
        matrix, squares = self.system.matrix, self.system.moments.gram.diagonal().hi
        places = self.system.owners[matrix.rows] * len(squares) + matrix.columns
        diagonals = np.bincount(places, matrix.values.hi**2, count * len(squares)).reshape(count, -1)
        both = (diagonals > 1e-30 * diagonals.max(axis=1, keepdims=True)) & (squares > 0)
        ratios = np.log(np.where(both, squares, 1) / np.where(both, diagonals, 1))
        return ratios.sum(axis=1) / np.maximum(both.sum(axis=1), 1)

    def at(self, logs: Array) -> _Point:
        system, multipliers = self.system, np.exp(logs)
        whole = system.system(multipliers, self._precise)
        factor = whole.factorise(self._floors, self._precise)
        forward, squares = self._solved(factor)
        coef, diagonal = factor.backward(forward), whole.diagonal().hi
        if not self._precise:
            inflation = (diagonal * factor.inverse.diagonal().hi).sum()
            rounding = ROUNDOFF * (
                inflation
                + self._freedom * (diagonal @ coef.hi[:, 0] ** 2 + system.moments.squares.hi[0]) / squares
            )
            if not (rounding < _ROUNDING_IN_V and factor.kept.sum() == self.kept.sum()):
                self._precise = True
                return self.at(logs)
        variance, values = squares / self._freedom, system.matrix.times(coef)
        found = multipliers * np.bincount(system.owners, values.hi[:, 0] ** 2, len(logs)) / variance
        each = np.where(system.owners[:, None] == np.arange(len(logs)), multipliers, 0)
        pulls = factor.forward(system.pull(DD(values.hi * each, values.lo * each))).hi
        shared = np.einsum("ij,i,ik->jk", pulls, factor.inverse_pivots.hi, pulls) / variance
        information = np.diag(found) - shared - np.outer(found, found) / self._freedom
        log_determinant, ranks = 0.0, np.empty(len(logs))
        for curve, span in zip(self.curves, self.spans, strict=True):
            totals = (scaled := curve.eigenvalues * multipliers[span]).sum(axis=1)
            log_determinant, ranks[span] = (
                log_determinant + np.log(totals).sum(),
                (scaled.T / totals).sum(axis=1),
            )
        shrinkage = system.shrinkage(factor, multipliers)
        value = self._freedom * math.log(squares) + factor.log_determinant - log_determinant
        return _Point(logs, value, found, ranks - shrinkage, information, shrinkage, squares, factor)

    def _solved(self, factor: BorderedFactor) -> tuple[DD, float]:
        """U⁻ᵀc, and D. What is under the rounding of the sums counts as noise, so that V stays finite."""
        moments = self.system.moments
        forward = factor.forward(moments.cross)
        left = (moments.squares - matmul(factor.inverse_pivots[None], forward * forward)[0]).hi[0]
        return forward, max(left, 0) + moments.error * moments.squares.hi[0] + 1e-200

    def df(self, point: _Point) -> Array:
        """Of each curve."""
        pairs = zip(self.curves, self.spans, strict=True)
        return np.array(
            [self.kept[curve.columns].sum() - point.shrinkage[span].sum() for curve, span in pairs]
        )

    def gain(self, point: _Point, curve: Curve) -> float:
        """The rise in D without a curve. It is βᵀ·cov⁻¹·β of its coefficients, for unit noise."""
        floors = self._floors.copy()
        floors[self.system.moments.order.argsort()[curve.columns]] = np.inf
        whole = self.system.system(np.exp(point.logs), self._precise)
        return max(self._solved(whole.factorise(floors, self._precise))[1] - point.squares, 0)

    def minimum(self, point: _Point, free: Array) -> _Point:
        """Over the `free` strengths, from a point."""
        lowest, corrections = self.balance + _ROUGHEST, np.ones(len(free))
        for _ in range(_MOST_STEPS):
            gradient = point.gradient
            at_end = np.where(gradient < 0, point.expected < _STRAIGHT, point.logs <= lowest)
            if not (moving := free & ~at_end).any():
                break
            step = np.zeros(len(free))
            step[moving] = _newton_step(
                (point.information * np.outer(corrections, corrections) ** 0.5)[np.ix_(moving, moving)],
                gradient[moving],
            )
            step = np.where(moving, np.maximum(step, lowest - point.logs), 0)
            if -gradient @ step < 2 * _ENOUGH:
                break
            while (trial := self.at(point.logs + step)).value > point.value + 10 * _ROUNDING_IN_V:
                if -gradient @ (step := step / 3) < 2 * _ENOUGH:
                    return point
            # Far from the minimum, the change in gradient says how far the information is off the curvature.
            predicted = (point.information + trial.information) @ step / 2
            ratios = (trial.gradient - gradient) / np.where(predicted == 0, np.inf, predicted)
            point, corrections = trial, np.where(abs(step) > 0.1, ratios.clip(0.2, 3), 1)
        return point

    def with_noise_left(self, point: _Point, free: Array, rows: float) -> _Point:
        """With the `free` strengths raised alike, if too few residual degrees of freedom are left."""
        unused = rows - self.kept.sum()
        at_most = unused + (point.shrinkage + point.expected * free).sum()
        wanted = min(_LEAST_RESIDUAL_DF, at_most / 3)
        for _ in range(_MOST_STEPS):
            if (left := unused + point.shrinkage.sum()) >= 0.99 * wanted:
                break
            # They grow no faster than in proportion to the strengths.
            point = self.at(point.logs + free * min(math.log(wanted / max(left, 1e-9)), _LONGEST_STEP))
        return point

    def with_df(self, point: _Point, wanted: Array) -> _Point:
        """With the degrees of freedom of some curves as `wanted`, which is NaN for the others."""
        free = np.array([self.kept[curve.columns].sum() - len(curve.eigenvalues) for curve in self.curves])
        slopes, sizes = np.full(len(wanted), -0.3), [span.stop - span.start for span in self.spans]

        def misses(point: _Point) -> Array:
            """They are nearly linear in log λ."""
            return np.nan_to_num(
                np.log(np.maximum(self.df(point) - free, 1e-9) / np.maximum(wanted - free, 1e-7))
            )

        for _ in range(_MOST_STEPS):
            if np.nanmax(abs(self.df(point) - wanted)) < 1e-6:
                break
            step = (-misses(point) / slopes).clip(-_LONGEST_STEP, _LONGEST_STEP)
            before, point = (
                point,
                self.at(np.maximum(point.logs + step.repeat(sizes), self.balance + 1.3 * _ROUGHEST)),
            )
            slopes = np.where(abs(step) > 1e-9, (misses(point) - misses(before)) / step, slopes).clip(
                -1, -1e-9
            )
            if (point.logs == before.logs).all():
                break
        return point


def _newton_step(information: Array, gradient: Array) -> Array:
    """Downhill, and no longer in any strength than the information can be trusted."""
    # Where a strength has next to no information, this leaves it the longest step.
    least = abs(gradient) / _LONGEST_STEP + 1e-300
    damped = information + np.diag(np.maximum(least - information.diagonal(), 0))
    roots = np.sqrt(damped.diagonal())
    values, vectors = np.linalg.eigh(damped / roots / roots[:, None])
    step = -vectors @ (vectors.T @ (gradient / roots) / np.maximum(abs(values), 0.05)) / roots
    return step * min(1, _LONGEST_STEP / max(abs(step).max(), 1e-300))


def estimate_strengths(
    system: PenalisedMoments,
    penalties: Sequence[QuadraticPenalty],
    rows: float,
    start: Array | None,
    inflation: float = 1,
) -> tuple[Array, tuple[TermFit, ...]]:
    """For one target and so many rows: every penalty's strength, as given or found, and each term's fit."""
    weight, given = system.moments.weight, np.array([penalty.strength for penalty in penalties])
    criterion = Criterion(system, [cast(Curve, penalty.curve) for penalty in penalties], rows, inflation)
    wanted = np.array([curve.df or np.nan for curve in criterion.curves])
    free = np.isnan(given) & [cast(Curve, penalty.curve).df is None for penalty in penalties]
    logs = criterion.balance if start is None else np.log(np.maximum(start * weight, 1e-200))
    point = criterion.at(np.where(np.isnan(given), logs, np.log(np.maximum(given * weight, 1e-200))))
    if np.isnan(wanted).all():
        point = criterion.with_noise_left(criterion.minimum(point, free), free, rows)
    else:
        point = criterion.with_df(point, wanted)
        for _ in range(2 * free.any()):
            point = criterion.with_df(criterion.minimum(point, free), wanted)
    strengths, terms = np.where(np.isnan(given), np.exp(point.logs) / weight, given), []
    for curve, span, df in zip(criterion.curves, criterion.spans, criterion.df(point), strict=True):
        straight = int(criterion.kept[curve.columns].sum()) - len(curve.eigenvalues)
        if curve.df and abs(df - curve.df) > 0.01:
            limit = (
                f"at least {straight}" if curve.df < df else f"at most {round(df)} on these rows and knots"
            )
            raise InputError(f"{curve.label} cannot have df={curve.df:g}: it has {limit}.")
        gain = (
            criterion.gain(point, curve) ** 0.5 / system.moments.scaling.target_scale[0]
            if curve.roughness
            else np.nan
        )
        # A strength that was chosen to fit makes the gain larger than its df alone would.
        test_df = float(max(df + _SELECTION * free[span].any() * (df - straight), 1))
        terms.append(TermFit(curve.label, tuple(strengths[span].tolist()), float(df), test_df, float(gain)))
    return strengths, tuple(terms)


def strengths_by_dual(
    dual: DualForm, penalty: QuadraticPenalty, start: Array | None
) -> tuple[Array, tuple[TermFit, ...]]:
    """Along the kernel's eigenvectors, a ridge with more terms than rows is a diagonal problem."""
    (directions, values, _), unit = dual.spectrum, (dual.ridge_diagonal(1) * dual.weights).hi[0, 0]
    effects, size = directions.T @ dual.centred_targets, len(values)
    gram, every = BorderedMatrix.zeros(size, size), np.arange(size)
    gram.entries[:, 0] = values
    sums = gram, DD.of(np.sqrt(values)[:, None] * effects), DD.of((effects**2).sum(axis=0))
    moments = BorderedMoments(every, Scaling.identity(size, 1), size, unit, *sums, 8 * ROUNDOFF)
    system = PenalisedMoments.of(moments, [[Sparse.diagonal(np.ones(size))]])
    return estimate_strengths(
        system, [penalty._replace(curve=Curve(RIDGE, every, (), (), np.ones((size, 1))))], size, start
    )


def with_terms(solution: Solution, terms: tuple[TermFit, ...], problem: Problem) -> Solution:
    """The solution of a problem, with the fit of each of its curves.

    Their roughness is a prior, which leaves the standard errors valid. A ridge does not. The degrees of
    freedom that a shape took come off the curves that it bears on, in proportion. Those have no
    test, since their gain is that of the curve without the shape.
    """
    curves = {penalty.curve.label: penalty.curve.columns for penalty in problem.penalties if penalty.curve}
    shaped = [
        term
        for term in terms
        if any(one.is_shape and one.rows[:, curves[term.label]].any() for one in problem.inequalities)
    ]
    if before := sum(term.df for term in shaped):
        others = solution.rank - sum(map(len, curves.values())) + sum(term.df for term in terms) - before
        share = float(np.clip((solution.effect.effective_df[0] - others) / before, 0, 1))
        held = shaped if share < 1 - 1e-6 else []
        terms = tuple(one._replace(df=share * one.df, gain=np.nan) if one in held else one for one in terms)
    return replace(solution, terms=terms).with_effect(biased=solution.effect.restricted | (RIDGE in curves))
