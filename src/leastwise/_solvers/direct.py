"""The direct solver: the squared loss, under any penalties and constraints.

A problem is reduced from the outside in, each step solving the next one as often as it needs:

    open strengths         are found from the moments                      reml.py
    a wide sparse model    becomes one on the terms that it selects        screening.py
    a best subset          becomes equalities that hold the others at 0    subset.py
    components             become a span for the coefficients              principal.py, components.py
    a ball                 becomes the ridge that just reaches it          inequalities.py
    bounds and a lasso     become equalities, by an active set             inequalities.py, lasso.py
    other inequalities     are met by projection                           projection.py
    penalties, equalities  become more rows and fewer unknowns             augmented.py, or dual.py if wide
    what is left           is factored and refined                         cholesky.py, rank_deficient.py

With splines or categories and no equalities, `banded.py` takes the last two steps.

The first pass over the rows is made once, and serves every problem on the same matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from .._design.design import Design, ProductDesign
from .._errors import InputError
from .._kernels.dense import orthonormalise, row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._problem.bordered_moments import BorderedMoments
from .._problem.constraints import check_order
from .._problem.frame import MOST_BORDER, MOST_RANK
from .._problem.matrix import ModelMatrix, from_user, input_noise, to_user
from .._problem.moments import Moments
from .._problem.problem import Equalities, Problem, QuadraticPenalty
from .augmented import AugmentedMatrix, AugmentedSolution, FeasibleSet, PenaltyRows, Slopes, solve_augmented
from .banded import PenalisedMoments, solve_banded
from .cholesky import refine, reveal_rank, with_zeros
from .dual import DualForm, solve_dual, solve_interpolating
from .inequalities import solve_bounded, solve_in_ball
from .principal import ColumnStatistics, QRReduction
from .projection import projected
from .rank_deficient import solve_dependent, solve_wide
from .reml import estimate_strengths, strengths_by_dual, with_terms
from .solution import Solution, Solver, TermFit, side_by_side

if TYPE_CHECKING:
    from .selector import Selector

_FEW_TERMS = 300  # Up to here a wide basis keeps its well-scaled form, which the dual would give up.


class DirectSolver(Solver):
    def __init__(
        self, matrix: ModelMatrix, design: Design, wide: bool, parent: DirectSolver | None = None
    ) -> None:
        """A `wide` matrix is one block with more terms than rows, or a sparse one with too many to sum.

        If the rows have been reweighted, the `parent` has them as they came. Standard deviations and
        principal components are then its own.
        """
        self.matrix, self.design, self.wide, self._parent = matrix, design, wide, parent
        self.targets = len(matrix.scaling.target_scale)
        self._first: tuple[ModelMatrix, Moments] | None = None
        self._duals: dict[tuple[bool, bool], DualForm] = {}
        self._reductions: dict[bool, tuple[QRReduction, DirectSolver]] = {}

    @property
    def started(self) -> bool:
        """Whether it has its first pass."""
        return self._first is not None

    def start_from(self, matrix: ModelMatrix, moments: Moments) -> None:
        """Take moments that are at hand as the first pass. The matrix has the scaling that they have."""
        self._first = matrix, moments

    def first_pass(self, targets: Array | None = None) -> tuple[ModelMatrix, Moments]:
        """The matrix with its final scaling, and its moments, for some targets or all."""
        if len(self.design.names) > MOST_RANK:
            raise InputError(
                f"With over {MOST_RANK:,} terms there can be only Ridge without a matrix, Ball and "
                f"Principal, and standardize only without a constraint; Subset or PLS alone; or a Lasso "
                f"or ElasticNet with any Bounds. If a large category makes other terms redundant, "
                f"absorb it, as in 'y ~ x | g'."
            )
        if not self._first:
            summed = vars(self).get("band_moments")
            matrix = replace(self.matrix, scaling=summed.scaling) if summed else self.matrix
            self._first = matrix.first_pass(summed and summed.dense())
        matrix, moments = self._first
        if targets is None or len(targets) == self.targets:
            return matrix, moments
        return matrix.of_targets(targets), moments.of_targets(targets)

    def of_target(self, target: int) -> DirectSolver:
        """For one target alone. It shares this one's passes."""
        if self.targets == 1:
            return self
        alone = DirectSolver(
            self.matrix.of_targets(chosen := np.array([target])), self.design, self.wide, self
        )
        if self.band_moments:
            vars(alone)["band_moments"] = self.band_moments.of_targets(chosen)
        elif not self.wide:
            alone.start_from(*self.first_pass(chosen))
        return alone

    def solve(self, problem: Problem) -> Solution:
        targets = np.arange(self.targets)
        if problem.is_plain:
            return self._unpenalised(targets)
        if problem.has_curves:
            return side_by_side(
                [
                    self.of_target(k)._with_strengths_found(problem.of_targets([k]))
                    for k in range(self.targets)
                ]
            )
        apart = bool(problem.ball or problem.bounds or problem.inequalities or problem.learns_from_y)
        apart = apart or any(len(set(p.strengths)) > 1 for p in problem.penalties)
        groups = targets[:, None] if apart else targets[None]
        return side_by_side([self._solve(some, problem.of_targets(some.tolist())) for some in groups])

    def _solve(self, targets: Array, problem: Problem) -> Solution:
        """For `targets` that share one factor. The problem is theirs alone."""
        if self.screens(problem) and (solution := self.selector.on_rows(targets, problem)):
            return solution
        if problem.subset is not None:
            free = self.selector.subset(targets, problem)
            zeros = np.where(free, -np.inf, 0), np.where(free, np.inf, 0)
            return self._in_span(targets, problem._replace(bounds=None), None, zeros).restricted()
        if not (span := problem.components):
            return self._in_span(targets, problem, None)
        if span.supervised:
            return self._on_spans(targets, problem, self.selector.krylov_spans(targets, span))
        reduction, solver = self.reduction(span.standardize) if self.reduces(problem) else (None, self)
        statistics = solver.statistics_for(span.standardize and not reduction)
        solution = solver._on_spans(
            targets, problem, statistics.spans(span.components, solver.first_pass()[0].scaling)
        )
        return (
            reduction.back(solution, self.matrix.of_targets(targets), self.design) if reduction else solution
        )

    def _on_spans(self, targets: Array, problem: Problem, spans: tuple[DD, DD]) -> Solution:
        """On some components. The error comes from solving again with them turned by their rounding."""
        solution, perturbed = (self._in_span(targets, problem, span) for span in spans)
        error = solution.estimate.error + 4 * abs(perturbed.estimate.coef - solution.estimate.coef)
        return solution.with_estimate(error=error).restricted()

    def _in_span(
        self, targets: Array, problem: Problem, span: DD | None, fixed: tuple[Array, Array] | None = None
    ) -> Solution:
        """With the working coefficients in a span, if one is given.

        `fixed` are bounds that are equal or open.
        """
        names, ball = self.design.names, problem.ball
        unbounded = np.full(len(names), -np.inf), np.full(len(names), np.inf)
        lower, upper = np.array(problem.bounds or fixed or unbounded)
        in_ball = slice(int(self.design.intercept and not (ball and ball.shrink_intercept)), None)
        if ball and not ball.radius:
            lower[in_ball], upper[in_ball] = np.maximum(lower[in_ball], 0), np.minimum(upper[in_ball], 0)
            check_order(lower, upper, list(map(repr, names)))
        (pinned,) = (lower == upper).nonzero()
        equalities = problem.all_equalities(len(names), len(targets)).fixing(pinned, lower[pinned])

        def free(penalties: list[QuadraticPenalty]) -> Solution:
            if not (len(equalities.rows) or span) and (solution := self._unconstrained(targets, penalties)):
                return solution
            return self._augmented(targets, penalties, equalities, span).solution

        def solve(strength: float) -> Solution:
            penalties = [*problem.penalties, *([ball.ridge(strength)] if ball else [])]
            if problem.inequalities:
                found = free(penalties)
                if found.null_space or not (found.estimate.working_root or found.estimate.banded_root):
                    penalties += [self._faint_ridge] * bool(found.null_space)
                    biased = found.effect.biased
                    found = self._augmented(targets, penalties, equalities, span).solution.with_effect(
                        biased=biased
                    )
                rows = [self.penalty_rows(penalty, of=found) for penalty in penalties]
                return projected(found, self.design, problem, rows)
            if problem.bounds or problem.l1:
                return solve_bounded(
                    lambda active, slopes: self._augmented(targets, penalties, active, span, slopes),
                    lambda: self._augmented(targets, [*penalties, self._faint_ridge], equalities, span),
                    equalities,
                    lower,
                    upper,
                    problem.l1
                    and self.selector.kinks(targets, problem.l1, penalties, equalities, (lower, upper)),
                )
            return free(penalties)

        return solve_in_ball(solve, ball.radius, in_ball) if ball else solve(0)

    def _unconstrained(self, targets: Array, penalties: list[QuadraticPenalty]) -> Solution | None:
        """By a route that is cheaper than the augmented matrix, if there is one."""
        if not (strength := sum(penalty.strength for penalty in penalties)):
            return self._unpenalised(targets)
        if solution := self._banded(targets, penalties):
            return solution
        alike = len({(p.matrix is None, p.shrink_intercept, p.standardize) for p in penalties}) == 1
        dual = self.dual(penalties[0]) if alike else None
        return solve_dual(dual, strength, targets) if dual else None

    @cached_property
    def band_moments(self) -> BorderedMoments | None:
        """By a pass, if the matrix has bands."""
        if not (self.matrix.bands and isinstance(self.design, ProductDesign)):
            return None
        return BorderedMoments.of_bands(
            self.matrix.bands, self.matrix.scaling.without_terms(), self.design.layout
        )

    def has_bands_for(self, problem: Problem) -> bool:
        """Whether the banded factor is likely to serve it."""
        if not (self.matrix.bands and isinstance(self.design, ProductDesign)):
            return False
        narrow = len(self.design.names) - len(self.design.layout.lead) <= MOST_BORDER
        return narrow and not any(penalty.standardize for penalty in problem.penalties)

    def _penalised(self, moments: BorderedMoments, penalties: Sequence[QuadraticPenalty]) -> PenalisedMoments:
        maps = [self.penalty_rows(penalty.at(1), of=moments).maps for penalty in penalties]
        # Band moments are of the columns as they are, so the first map is the identity.
        return PenalisedMoments.of(moments, [own[moments.of_columns :] for own in maps])

    def _banded(self, targets: Array, penalties: Sequence[QuadraticPenalty]) -> Solution | None:
        if not (self.has_bands_for(Problem(None, tuple(penalties))) and (moments := self.band_moments)):
            return None
        matrix = self.matrix if len(targets) == self.targets else self.matrix.of_targets(targets)
        system = self._penalised(moments.of_targets(targets), penalties)
        if len(system.moments.order) - system.moments.gram.lead > MOST_BORDER:
            return None
        return solve_banded(matrix, system, self.design, penalties)

    def strengths_for(
        self, problem: Problem, start: Array | None = None
    ) -> tuple[Problem, tuple[TermFit, ...]]:
        """For one target: the problem with every strength as a plain number, and the fit of each term.

        The constraints play no part in choosing them.
        """
        penalties = problem.penalties
        if len(penalties) == 1 and (dual := self.dual(penalties[0])):
            strengths, terms = strengths_by_dual(dual, penalties[0], start)
        else:
            moments = self.band_moments or BorderedMoments.of_dense(*self.first_pass())
            system = self._penalised(moments, penalties)
            strengths, terms = estimate_strengths(
                system, penalties, self.matrix.observations or moments.rows, start, problem.noise_inflation
            )
        found = (
            penalty.at(strength)._replace(curve=None)
            for penalty, strength in zip(penalties, strengths.tolist(), strict=True)
        )
        return problem._replace(penalties=tuple(found)), terms

    def _with_strengths_found(self, problem: Problem) -> Solution:
        settled, terms = self.strengths_for(problem)
        return with_terms(self.solve(settled), terms, problem)

    def solve_for_intervals(self, problem: Problem) -> Solution:
        """The dual form leaves no covariance, so that of a few terms is factored apart."""
        solution = self.solve(problem)
        if (
            solution.estimate.working_root
            or solution.effect.restricted.any()
            or len(self.design.names) > _FEW_TERMS
        ):
            return solution
        if solution.parts or len(problem.penalties) != 1 or not self.dual(penalty := problem.penalties[0]):
            return solution
        strengths = set(solution.terms[0].strengths if solution.terms else penalty.strengths)
        if len(strengths) > 1 or not (strength := strengths.pop()):
            return solution
        matrix, first = self.first_pass()
        rows, zero = (self.penalty_rows(penalty.at(strength)),), DD.zeros(matrix.scaling.terms, self.targets)
        with suppress(InputError):
            factor = AugmentedMatrix.of(replace(matrix, thorough=False), first, rows, zero, None).factorise()
            working_root = apply_maps([matrix.scaling.undo, solution.scaling.redo], factor.orthonormal)
            root = apply_maps(to_user(self.design, solution.scaling), working_root).hi
            return (
                solution.with_estimate(root=root, working_root=working_root) if factor.full_rank else solution
            )
        return solution

    def _augmented(
        self,
        targets: Array,
        penalties: list[QuadraticPenalty],
        equalities: Equalities,
        span: DD | None,
        slopes: Slopes | None = None,
    ) -> AugmentedSolution:
        matrix, first = self.first_pass(targets)
        feasible = FeasibleSet.of(equalities, matrix.scaling, to_user(self.design, matrix.scaling), span)
        rows = tuple(rows for rows in map(self.penalty_rows, penalties) if rows.weight.hi.any())
        return solve_augmented(matrix, first, self.design, rows, feasible, slopes)

    def _unpenalised(self, targets: Array) -> Solution:
        """Ordinary least squares."""
        design = self.design
        if not self.wide and (solution := self._banded(targets, [])):
            return solution
        if self.wide:
            matrix = (
                self.matrix if len(targets) == self.targets else self.matrix.of_targets(targets)
            ).rescaled()
            return (None if matrix.thorough else solve_interpolating(matrix, design)) or solve_wide(
                matrix, design
            )
        matrix, moments = self.first_pass(targets)
        factor, scaling = reveal_rank(matrix, moments, design), matrix.scaling
        if not (factor.matrix is matrix and factor.full_rank):
            noise = input_noise(design, scaling, factor.first.norms, factor.first.weight)
            return solve_dependent(matrix, design, factor.kept, noise, None if matrix.weighted else moments)
        if factor.moments.exact:  # The spare digits of sparse sums stand in for a pass of refinement.
            step = factor.r_inv @ (factor.r_inv.T @ factor.moments.cross)
            factor = replace(factor, moments=factor.moments.with_guess(step))
        expand = partial(apply_maps, to_user(design, scaling))
        estimate = with_zeros(refine(factor, expand, scaling.origin), expand)
        return Solution(scaling, estimate, factor.first, scaling.terms, factor.precise)

    def penalty_rows(
        self,
        penalty: QuadraticPenalty,
        deviations: Array | None = None,
        of: Solution | BorderedMoments | None = None,
    ) -> PenaltyRows:
        """Standardised, if at all, by these `deviations` or else by those of all the rows.

        They take the working coefficients of the first pass, or those `of` something with its own scaling.
        """
        if of is None:
            scaling, weight = self.first_pass()[0].scaling, self.first_pass()[1].weight
        else:
            scaling, weight = of.scaling, (of.totals if isinstance(of, Solution) else of).weight
        error = penalty.error or 2 * ROUNDOFF * self.matrix.weighted  # Σ w is rounded.
        if penalty.standardize:
            deviations, error = self.statistics.deviations if deviations is None else (deviations, 0)
        maps = [scaling.undo, *penalty.maps(self.design, deviations)]
        return PenaltyRows(maps, DD.of(np.array([penalty.strength])) * weight, error)

    @cached_property
    def _faint_ridge(self) -> QuadraticPenalty:
        return QuadraticPenalty((float(1e-8 * np.median(self.statistics.deviations[0]) ** 2),))

    def strength_range(self, penalty: QuadraticPenalty) -> tuple[float, float]:
        """Bounds on the eigenvalues of G relative to PᵀP, from the traces of G⁻¹PᵀP and of its inverse."""
        if dual := self.dual(penalty):
            return dual.strength_range()
        (matrix, first), rows = self.first_pass(), self.penalty_rows(penalty.at(1))
        scaling, zero = matrix.scaling, DD.zeros(matrix.scaling.terms, self.targets)
        factor = AugmentedMatrix.of(matrix, first, (), zero, None).full_rank(self.design, zero).factor
        least = 1 / (rows.times(factor.orthonormal) ** 2).sum()
        # The penalty is inverted where it is well conditioned: after the maps that lead to its own matrix.
        alone = rows._replace(maps=rows.maps[-1:]).moments(np.eye(scaling.terms), zero)
        inverse, _ = orthonormalise(alone.gram, 1e-6 * alone.norms[None], 2.0**-50)
        if penalty.standardize:
            inverse[scaling.intercept :] /= self.statistics.deviations[0][:, None]
        working = apply_maps(
            [scaling.redo] if penalty.on_columns else from_user(self.design, scaling), inverse
        ).hi
        if scaling.intercept and not alone.gram[0, 0]:
            working[0] = 0
        return least, (row_norms(working.T * first.norms) ** 2).sum()

    @cached_property
    def statistics(self) -> ColumnStatistics:
        if self._parent:
            return self._parent.statistics
        design = self.design
        matrix, first = self.first_pass() if design.intercept else self.matrix.with_intercept().first_pass()
        return ColumnStatistics(matrix, first, design)

    def statistics_for(self, standardize: bool) -> ColumnStatistics:
        """With the principal components of the terms, or of the standardised terms."""
        return self._standardised if standardize else self.statistics

    @cached_property
    def _standardised(self) -> ColumnStatistics:
        return self._parent._standardised if self._parent else replace(self.statistics, standardize=True)

    @cached_property
    def selector(self) -> Selector:
        from .selector import Selector  # Most fits need not wait for it to load.

        return Selector(self, self._parent.selector if self._parent else None)

    def screens(self, problem: Problem) -> bool:
        """Whether its terms or components are better chosen from the rows than from the moments."""
        return self.wide and problem.is_centred(self.design.intercept)

    def on_terms(self, slopes: Array) -> DirectSolver:
        """Of a wide matrix, for any intercept and some of the terms after it."""
        from .screening import matrix_of_terms

        parent = self._parent and self._parent.on_terms(slopes)
        return DirectSolver(*matrix_of_terms(self.matrix, self.design, slopes), False, parent)

    @property
    def _has_dual(self) -> bool:
        return self.wide and (self.design.plain or len(self.design.names) > _FEW_TERMS)

    def dual(self, penalty: QuadraticPenalty) -> DualForm | None:
        """The rows × rows form, if it serves this penalty and is the smaller."""
        if not self._has_dual or penalty.matrix is not None or (self._parent and penalty.standardize):
            return None
        if (options := (penalty.shrink_intercept, penalty.standardize)) not in self._duals:
            self._duals[options] = DualForm(self.matrix, self.design, *options)
        return self._duals[options]

    def reduces(self, problem: Problem) -> bool:
        """Whether principal components are better found after a `reduction`, which must change no meaning."""
        isotropic = all(penalty.matrix is None and not penalty.standardize for penalty in problem.penalties)
        if problem.components and problem.components.standardize:
            isotropic = not (problem.penalties or problem.ball)
        by_term = problem.equalities or problem.spans or problem.bounds or problem.inequalities
        return self._has_dual and isotropic and not (self._parent or by_term)

    def reduction(self, standardize: bool) -> tuple[QRReduction, DirectSolver]:
        """A square problem with the same lengths and angles as this wide one, and its solver."""
        if standardize not in self._reductions:
            reduction = QRReduction.of(
                self.matrix, self.design, self.selector.row_terms.deviations if standardize else None
            )
            self._reductions[standardize] = reduction, DirectSolver(reduction.matrix, reduction.design, False)
        return self._reductions[standardize]
