"""The part of the direct solver that chooses terms or components from y as well as from x.

It turns the solver's moments, or its rows, into the centred terms that the searches take, and turns what they
find into what the solver needs next: a guess at a lasso's signs, the terms of a subset, or a span.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from .. import _thresholds
from .._design.design import Design
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul, transposed
from .._problem.matrix import ModelMatrix, to_user
from .._problem.moments import Block, Moments, Scaling
from .._problem.problem import ComponentSpan, Equalities, L1Penalty, Problem, QuadraticPenalty
from .augmented import AugmentedMatrix, PenaltyRows
from .centred import CentredTerms, GramTerms, HeldRows, RowTerms, TermBasis
from .inequalities import Kinks
from .lasso import LassoProblem, greatest_strength, lasso_path
from .leading_axes import leading_axes
from .pls import Krylov, partial_least_squares, precise_least_squares
from .principal import ColumnStatistics, check_rank
from .screening import solution_at, solve_lasso_on_rows, widened
from .solution import Solution, side_by_side
from .subset import best_subsets

_HEAVY = 1e3  # In a guess, an equality is a row that outweighs all the data by so much.
_WEAKEST = {False: 1e-4, True: 1e-2}  # Beside the greatest strength, by whether terms outnumber rows.
# Beside the length of the coefficients: the error past which float64 does not serve for components.
_FINE = 1e-11


class Passes(Protocol):
    """What it needs of the direct solver."""

    matrix: ModelMatrix
    design: Design
    wide: bool
    targets: int

    @property
    def statistics(self) -> ColumnStatistics: ...

    def first_pass(self, targets: Array | None = None) -> tuple[ModelMatrix, Moments]: ...

    def penalty_rows(self, penalty: QuadraticPenalty) -> PenaltyRows: ...

    def of_target(self, target: int) -> Passes: ...

    def on_terms(self, slopes: Array) -> Passes: ...

    def solve(self, problem: Problem) -> Solution: ...


@dataclass
class Selector:
    """Its methods that take `targets` are for one, unless they say otherwise."""

    solver: Passes
    parent: Selector | None  # Of the rows before any reweighting, which the deviations come from.
    # By target and `standardize`: partial least squares and its twin, where validation has left them.
    krylovs: dict[tuple[int, bool], Krylov] = field(default_factory=dict)
    _last_lassos: dict[int, Array] = field(default_factory=dict)  # By target, as a start for the next.
    _row_terms: RowTerms | None = None

    @cached_property
    def basis(self) -> TermBasis:
        return TermBasis.of(self.solver.design, self.solver.first_pass()[0].scaling)

    @cached_property
    def basis_about_means(self) -> TermBasis:
        """For a model with no intercept: the same for the matrix of `statistics`, which has one."""
        statistics = self.solver.statistics
        units = row_norms((columns := statistics.columns.hi).T)
        return TermBasis(columns / units, units[1:], statistics.matrix.scaling)

    @cached_property
    def held(self) -> HeldRows:
        return HeldRows.of(self.solver.matrix, self.solver.design, self.solver.design.intercept)

    @cached_property
    def _held_about_means(self) -> HeldRows:
        return HeldRows.of(self.solver.matrix, self.solver.design, True)

    def terms_of_folds(self, copies: Array) -> list[RowTerms]:
        """Of a wide matrix, for each row of `copies`: how often each row of the data counts."""
        terms = self.held.terms(copies)
        if self.parent:
            terms = [replace(own, deviations=self.parent.row_terms.deviations) for own in terms]
        elif not self.held.intercept:
            pairs = zip(terms, self._held_about_means.terms(copies), strict=True)
            terms = [replace(own, deviations=centred.deviations) for own, centred in pairs]
        if (copies[0] == 1).all():
            self._row_terms = terms[0]
        return terms

    @property
    def row_terms(self) -> RowTerms:
        return self._row_terms or self.terms_of_folds(np.ones((1, len(self.held.weights))))[0]

    def gram_terms(
        self,
        targets: Array,
        standardize: bool,
        penalties: Sequence[QuadraticPenalty] = (),
        more: Moments | None = None,
    ) -> GramTerms:
        """With penalties as more rows, and any other rows."""
        matrix, first = self.solver.first_pass(targets)
        rows = tuple(self.solver.penalty_rows(penalty) for penalty in penalties if penalty.strength)
        moments = AugmentedMatrix.of(matrix, first, rows, DD.zeros(matrix.scaling.terms, 1), None).whole
        deviations = self.solver.statistics.deviations[0] if standardize else None
        basis, error = self.basis._replace(scaling=matrix.scaling), matrix.product_error / 6
        return GramTerms.of(
            replace(moments + more if more else moments, limits=None), basis, error, deviations
        )

    def terms(self, target: int, standardize: bool) -> CentredTerms:
        if self.solver.wide:
            return self.row_terms.of_target(target)
        return self.gram_terms(np.array([target]), standardize)

    def strength_range(self, l1: L1Penalty) -> tuple[float, float]:
        """For all the targets: a strength weak enough for most data, and the least that selects nothing."""
        each = [self.terms(k, l1.standardize) for k in range(self.solver.targets)]
        greatest = [one for one in (greatest_strength(terms, l1) for terms in each) if one > 0] or [0.0]
        least, terms = min(greatest) * l1.mix, each[0]
        if l1.mix < 1 and terms.varies.any():  # The ridge does not grow with y, so it needs its own limit.
            least = min(
                least, float(np.median(terms.scales(l1.standardize)[terms.varies] ** -2.0)) / terms.weight
            )
        return least * _WEAKEST[terms.rows < len(terms.lengths)], max(greatest)

    def rank(self, most: int) -> int:
        """Of the centred terms, up to `most`."""
        if (rank := self.terms(0, False).rank(most)) == most or self.solver.wide:
            return rank
        return min(self.solver.statistics.precise_axes.rank + (not self.solver.design.intercept), most)

    # The lasso

    def _guess(
        self, terms: CentredTerms, target: int, l1: L1Penalty, bounds: tuple[Array, Array] | None
    ) -> Array:
        """b. Where the last answer is known, the search starts from there."""
        problem = LassoProblem.of(terms, l1, bounds, np.array(l1.strengths))
        last, units = (self.parent or self)._last_lassos, terms.lengths * terms.target_scale
        (coef,) = lasso_path(terms, problem, last[target] * units if target in last else None).coef
        last[target] = coef / units
        return coef

    def kinks(
        self,
        targets: Array,
        l1: L1Penalty,
        penalties: list[QuadraticPenalty],
        equalities: Equalities,
        bounds: tuple[Array, Array],
    ) -> Kinks:
        """The penalty as `solve_bounded` takes it."""
        (matrix, first), design = self.solver.first_pass(targets), self.solver.design
        heavy = (
            _as_heavy_rows(equalities, design, matrix.scaling, first.weight) if len(equalities.rows) else None
        )
        terms, (unit,) = (
            self.gram_terms(targets, l1.standardize, penalties, heavy),
            matrix.scaling.target_scale,
        )
        # The ridge is already among the rows.
        lasso = l1._replace(mix=1, strengths=(l1.strengths[0] * l1.mix,))
        coef = self._guess(terms, int(targets[0]), lasso, bounds)
        working = terms.working(coef[None]) + matrix.scaling.origin
        guess, slopes = (
            apply_maps(to_user(design, matrix.scaling), working).hi[:, 0] / unit,
            slice(design.intercept, None),
        )
        guess[slopes] = coef / terms.lengths / unit
        for end in bounds:  # A bound that holds must come out as exactly that.
            guess[slopes] = np.where(coef == end[slopes] * unit * terms.lengths, end[slopes], guess[slopes])
        weights, error = l1.penalised * 1.0, 2 * ROUNDOFF * matrix.weighted  # Σ w is rounded.
        if l1.standardize:
            deviations, error = self.solver.statistics.deviations
            weights[slopes] *= deviations
        height = DD.of(np.array(l1.strengths)) * l1.mix * (first.weight * unit)
        return Kinks(height * weights[:, None], error, guess)

    # Subsets and components

    def subset(self, targets: Array, problem: Problem) -> Array:
        """Which terms it has, any intercept among them."""
        terms, design = self.gram_terms(targets, False, problem.penalties), self.solver.design
        (chosen,) = best_subsets(terms, design.groups, np.array([problem.subset]))
        return np.append(np.ones(int(design.intercept), bool), chosen)

    def _krylov(
        self, terms: CentredTerms, target: int, matrix: ModelMatrix, span: ComponentSpan, precise: bool
    ) -> Krylov:
        """With its twin: in float64, unless it must be `precise` or proves not to be accurate."""
        count, standardize, _ = span
        if not precise:
            known = self.krylovs.get((target, standardize))
            enough = known and known.effects.shape[1] >= count
            krylov = (
                known.take([0, 1], count)
                if known and enough
                else partial_least_squares([terms], standardize, count, 1)
            )
            coef, twin = np.vecmat(krylov.effects, krylov.directions)
            sound = row_norms((twin - coef)[None]) <= _FINE * row_norms(coef[None])
            # It may have stopped early only because float64 cannot see the weakest directions.
            precise = not sound or (krylov.steps[0] < count and terms.rank(count) < count)
        if precise:
            krylov = precise_least_squares(terms, matrix, self.solver.design, standardize, count)
        if krylov.steps[0] < count:
            check_rank(count, self.rank(count), terms.rows)
        return krylov

    def krylov_spans(self, targets: Array, span: ComponentSpan) -> tuple[DD, DD]:
        """Those of PLS and of its twin, as working coefficients with any intercept in front."""
        terms, design = self.gram_terms(targets, span.standardize), self.solver.design
        matrix = self.solver.first_pass(targets)[0]
        krylov, spans = self._krylov(terms, int(targets[0]), matrix, span, matrix.thorough), []
        for problem, steps in enumerate(krylov.steps.tolist()):
            own = DD.zeros(matrix.scaling.terms, design.intercept + steps)
            own[:, design.intercept :] = terms.as_working(
                DD.of(krylov.directions[problem, :steps]), matrix.scaling, design
            )
            own[: design.intercept, : design.intercept] = 1.0
            spans.append(own / row_norms(own.hi.T))
        return spans[0], spans[1]

    # From the rows

    def on_rows(self, targets: Array, problem: Problem) -> Solution | None:
        """For a wide matrix, and a problem that `is_centred`.

        None for principal components that need more.
        """
        span, design = problem.components, self.solver.design
        if span and not span.supervised:
            return self._on_leading_axes(targets, span)
        terms, matrix = (
            self.row_terms.of_target(target := int(targets[0])),
            self.solver.matrix.of_targets(targets),
        )

        def on_terms(slopes: Array, own: Problem) -> Solution:
            return self.solver.on_terms(slopes).of_target(target).solve(own)

        if problem.l1:
            guess = self._guess(terms, target, problem.l1, problem.bounds)
            return solve_lasso_on_rows(terms, guess, problem, on_terms, matrix, design)
        if span:
            directions, effects = krylov = self._krylov(terms, target, matrix, span, False)
            coef, twin = (matmul(effects[k, None], directions[k])[0] for k in (0, 1))
            return solution_at(
                coef, _error(coef.hi, twin.hi), krylov.steps[0], "conjugate gradients", terms, matrix, design
            )
        (chosen,) = best_subsets(terms, design.groups, np.array([problem.subset]))[0].nonzero()
        if not len(chosen):
            nothing = np.zeros(len(terms.lengths))
            return solution_at(DD.of(nothing), nothing, 0, "", terms, matrix, design)
        return widened(on_terms(chosen, Problem()), chosen, matrix, design)

    def finds_leading_axes(self) -> bool:
        """Whether the terms and the rows are so many that it pays to find only the first components."""
        design = self.solver.design
        rows = len(self.held.weights) if self.solver.wide else self.solver.first_pass()[1].rows
        return (
            design.intercept and not self.parent and min(rows, len(design.names)) > _thresholds.ALL_COMPONENTS
        )

    def _on_leading_axes(self, targets: Array, span: ComponentSpan) -> Solution | None:
        """For any targets."""
        terms, counts, solutions = self.row_terms, np.array([span.components]), []
        if not self.finds_leading_axes() or not 0 < span.components < terms.rows - 1:
            return None
        both = leading_axes([terms], span.standardize, span.components)
        for target in targets.tolist():
            own, matrix = terms.of_target(target), self.solver.matrix.of_targets(np.array([target]))
            (coef, errors, _), (twin, _, _) = (axes.path(own, counts) for axes in both)
            if not row_norms(abs(errors) + abs(twin - coef)) <= _FINE * row_norms(coef):
                return None
            error = _error(coef[0], twin[0]) + abs(errors[0])
            solutions.append(
                solution_at(
                    DD.of(coef[0]), error, span.components, "eigenvectors", own, matrix, self.solver.design
                )
            )
        return side_by_side(solutions)


def _error(coef: Array, twin: Array) -> Array:
    """Of b, from a twin's. A coefficient can agree by chance, so the typical difference counts too."""
    apart = abs(twin - coef) + ROUNDOFF * abs(coef)
    return (8 * apart + 4 * np.sqrt(np.mean(apart**2))) * (coef != 0)


def _as_heavy_rows(equalities: Equalities, design: Design, scaling: Scaling, weight: float) -> Moments:
    rows = rounded(apply_maps(transposed(to_user(design, scaling)), equalities.rows.T))
    values = (equalities.values * scaling.target_scale).T - scaling.origin.T @ rows
    factors = _HEAVY * weight**0.5 / np.maximum(row_norms(rows.T), 1e-300)
    moments = Moments.of(Block(rows * factors, values * factors, None), Scaling.identity(scaling.terms, 1))
    return replace(moments, rows=0, weight=0, limits=None)
