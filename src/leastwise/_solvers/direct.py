"""Any penalty and constraint on one problem. What they need of the rows is learned once, and shared.

The direct solver: one pass and a Cholesky factor, then as many more passes as accuracy needs.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._design.curvature import curvature
from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import product
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse, apply_maps, matmul
from .._problem.constraints import Ball, Bounds, Constraint, Linear, check_order, has_any, parts_of
from .._problem.matrix import Problem
from .._problem.moments import State
from .._problem.penalties import Penalty, Ridge, Smooth
from .augmented import Affine, Equalities, PenaltyRows, Restricted, ridge_matrix, solve_restricted
from .cholesky import factorise, refine, with_zeros
from .dual import RowSpace, solve_dual, solve_interpolating
from .inequalities import solve_bounded, solve_in_ball
from .principal import Rotation, Spread
from .problem import bounds_of, components_of, equalities_of
from .rank_deficient import solve_dependent, solve_wide
from .solution import Solution, Terms, rounding_noise, side_by_side, to_user

MOST_RANK = 12_000  # The solver holds about ten square matrices of this size.
_FEW_TERMS = 300  # Up to here a wide basis keeps its well-scaled form, which the dual would give up.


@dataclass
class Solver:
    problem: Problem
    design: Design
    wide: bool  # Whether there are more terms than rows, all in one block.
    known: tuple[Problem, State] | None = None  # The first pass, once it has been made.
    learner: Solver | None = None  # If the rows have been reweighted, the one that has them as they came.
    _curvatures: dict[str | None, Sparse] = field(default_factory=dict)
    _row_spaces: dict[tuple[bool, bool], RowSpace] = field(default_factory=dict)

    @property
    def first(self) -> tuple[Problem, State]:
        if len(self.design.names) > MOST_RANK:
            raise InputError(
                f"With over {MOST_RANK:,} terms there can be only Ridge without a matrix, Ball and "
                f"Principal, and standardize only without a constraint."
            )
        self.known = self.known or self.problem.first_pass()
        return self.known

    @property
    def targets(self) -> int:
        return len(self.problem.scaling.target_scale)

    def solve(self, penalty: Penalty | None = None, constraint: Constraint | None = None) -> Solution:
        targets = np.arange(self.targets)
        if penalty is None and constraint is None:
            return self._plain(targets)
        strengths = (0.0,) * self.targets if penalty is None else penalty.strengths(self.targets)
        apart = len(set(strengths)) > 1 or has_any(constraint, Ball, Bounds)
        groups = targets[:, None] if apart else targets[None]
        return side_by_side(
            [self._solve(g, penalty and penalty.at(strengths[g[0]]), constraint) for g in groups]
        )

    def of_target(self, target: int) -> Solver:
        if self.targets == 1:
            return self
        chosen = np.array([target])
        known = None if self.wide else self._of_targets(chosen)
        return Solver(self.problem.of_targets(chosen), self.design, self.wide, known, self)

    def _plain(self, targets: Array) -> Solution:
        if self.wide:
            problem = self.problem if len(targets) == self.targets else self.problem.of_targets(targets)
            problem = problem.rescaled()
            quick = None if problem.small else solve_interpolating(problem, self.design)
            return quick or solve_wide(problem, self.design)
        return solve_tall(*self._of_targets(targets), self.design)

    def _of_targets(self, targets: Array) -> tuple[Problem, State]:
        problem, state = self.first
        return (
            self.first
            if len(targets) == self.targets
            else (problem.of_targets(targets), state.of_targets(targets))
        )

    def _solve(self, targets: Array, penalty: Penalty | None, constraint: Constraint | None) -> Solution:
        count = components_of(constraint, self.design)
        if count is not None and self.rotates(penalty, constraint):
            rotation, turned = self.rotation
            turned.spread.axes(count)
            solution = turned._within(targets, penalty, constraint, count)
            return rotation.back(solution, self.problem, self.design)
        return self._within(targets, penalty, constraint, count)

    def _within(
        self, targets: Array, penalty: Penalty | None, constraint: Constraint | None, count: int | None
    ) -> Solution:
        """In the span of `count` principal components, if there is a count."""
        if count is None:
            return self._in_ball(targets, penalty, constraint, None)
        axes = self.spread.axes(count)
        leading, others = axes.working[:, :count], axes.working[:, count:]
        solution = self._in_ball(targets, penalty, constraint, self.span(leading))
        # Solve again with the axes turned by as much as rounding may have turned them.
        entries = abs(self.spread.quick_axes.spectrum.vectors)
        turns = axes.spectrum.angles(count) + 16 * ROUNDOFF * product(
            entries[:, count:].T, entries[:, :count]
        )
        turns *= np.random.default_rng(0).choice([-1, 1], turns.shape)
        jolted = self._in_ball(targets, penalty, constraint, self.span(leading + matmul(others, turns)))
        estimate, control = solution.estimate, solution.control
        assert control
        error = estimate.error + 4 * abs(jolted.estimate.coef - estimate.coef)
        control = replace(control, biased=np.ones(len(targets), dtype=bool))
        return replace(solution, estimate=replace(estimate, error=error), control=control)

    def _in_ball(
        self, targets: Array, penalty: Penalty | None, constraint: Constraint | None, span: DD | None
    ) -> Solution:
        equalities = equalities_of(constraint, self.design, self.targets)
        lower, upper = bounds_of(constraint, self.design)
        equalities = equalities._replace(values=equalities.values[:, targets])
        ball = next(iter(parts_of(constraint, Ball)), None)
        free_intercept = self.design.intercept and not (ball and ball.shrink_intercept)
        in_ball = slice(int(free_intercept), None)
        if ball and not ball.radius:
            lower[in_ball], upper[in_ball] = np.maximum(lower[in_ball], 0), np.minimum(upper[in_ball], 0)
            check_order(lower, upper, [repr(name) for name in self.design.names])
        (pinned,) = (lower == upper).nonzero()
        equalities = equalities.fixing(pinned, lower[pinned])
        bounded = has_any(constraint, Bounds)

        def solve(strength: float) -> Solution:
            penalties = [p for p in (penalty, ball and Ridge(strength, ball.shrink_intercept)) if p]
            if not (bounded or len(equalities.rows) or span):
                return self._penalised(targets, penalties)
            if not bounded:
                return self._restricted(targets, penalties, equalities, span).solution
            return solve_bounded(
                lambda held: self._restricted(targets, penalties, held, span),
                lambda: self._restricted(targets, [*penalties, self._faint_ridge], equalities, span),
                equalities,
                lower,
                upper,
            )

        return solve_in_ball(solve, ball.radius, in_ball) if ball else solve(0)

    def _penalised(self, targets: Array, penalties: list[Penalty]) -> Solution:
        strength = sum(penalty.strengths(1)[0] for penalty in penalties)
        if not strength:
            for penalty in penalties:
                self.check(penalty)
            return self._plain(targets)
        space = self.row_space(penalties[0]) if len({penalty.form for penalty in penalties}) == 1 else None
        none = equalities_of(None, self.design, len(targets))
        return (space and solve_dual(space, strength, targets)) or self._restricted(
            targets, penalties, none, None
        ).solution

    def _restricted(
        self, targets: Array, penalties: list[Penalty], equalities: Equalities, span: DD | None
    ) -> Restricted:
        problem, first = self._of_targets(targets)
        affine = Affine.of(equalities, problem.scaling, to_user(self.design, problem.scaling), span)
        rows = tuple(rows for rows in map(self.penalty_rows, penalties) if rows.weight.hi.any())
        return solve_restricted(problem, first, self.design, rows, affine)

    @cached_property
    def _faint_ridge(self) -> Ridge:
        return Ridge(1e-8 * np.median(self.spread.deviations[0]) ** 2)

    def check(self, penalty: Penalty) -> None:
        """Refuse a penalty that does not suit the terms, even where its strength is 0."""
        if isinstance(penalty, Smooth):
            self._curvature(penalty)
        elif isinstance(penalty, Ridge) and penalty.matrix is not None:
            ridge_matrix(penalty, self.design)

    def penalty_rows(self, penalty: Penalty, deviations: Array | None = None) -> PenaltyRows:
        """Standardised, if at all, by these `deviations` or else by those of all the rows."""
        problem, first = self.first
        weight, error = DD.of(np.array(penalty.strengths(1))) * first.weight, 2 * ROUNDOFF * problem.weighted
        if isinstance(penalty, Smooth):
            return PenaltyRows([problem.scaling.undo, self._curvature(penalty)], weight, 32 * ROUNDOFF)
        assert isinstance(penalty, Ridge)
        maps = to_user(self.design, problem.scaling)
        if penalty.standardize:
            deviations, error = self.spread.deviations if deviations is None else (deviations, 0)
            maps.append(Sparse.diagonal(np.append([1.0] * self.design.intercept, deviations)))
        return PenaltyRows([*maps, ridge_matrix(penalty, self.design)], weight, error)

    def _curvature(self, smooth: Smooth) -> Sparse:
        if self.learner:
            return self.learner._curvature(smooth)
        if smooth.on not in self._curvatures:
            self._curvatures[smooth.on] = Sparse.of(curvature(self.design, smooth.on))
        return self._curvatures[smooth.on]

    @cached_property
    def spread(self) -> Spread:
        if self.learner:
            return self.learner.spread
        problem, first = self.first if self.design.intercept else self.problem.with_intercept().first_pass()
        return Spread(problem, first, self.design, self.design.intercept)

    def span(self, components: DD) -> DD:
        """Principal components as working coefficients, with the intercept in front."""
        scaling = self.first[0].scaling
        return self.spread.span(components, scaling.scale[: scaling.terms])

    @property
    def _has_row_space(self) -> bool:
        return self.wide and (self.design.plain or len(self.design.names) > _FEW_TERMS)

    def row_space(self, penalty: Penalty | None) -> RowSpace | None:
        """The rows × rows form, if it serves this penalty and is the smaller."""
        if not (self._has_row_space and isinstance(penalty, Ridge) and penalty.matrix is None):
            return None
        if self.learner and penalty.standardize:
            return None
        options = penalty.shrink_intercept, penalty.standardize
        if options not in self._row_spaces:
            self._row_spaces[options] = RowSpace(self.problem, self.design, *options)
        return self._row_spaces[options]

    def rotates(self, penalty: Penalty | None, constraint: Constraint | None) -> bool:
        """Whether principal components are better found after a `rotation`, which must change no meaning."""
        round_penalty = penalty is None or (
            isinstance(penalty, Ridge) and penalty.matrix is None and not penalty.standardize
        )
        return (
            self._has_row_space
            and round_penalty
            and not (self.learner or has_any(constraint, Linear, Bounds))
        )

    @cached_property
    def rotation(self) -> tuple[Rotation, Solver]:
        rotation = Rotation.of(self.problem, self.design)
        return rotation, Solver(rotation.problem, rotation.design, False)


def solve_tall(problem: Problem, state: State, terms: Terms) -> Solution:
    """Minimise Σ w r², given the first pass."""
    scaling = problem.scaling
    noise = None if terms.independent else rounding_noise(terms, scaling, state.norms, state.weight)
    factor = factorise(problem, state, noise)
    if len(factor.kept) < scaling.terms:
        # Which terms depend on which is a matter of the rows alone, however unequal their weights.
        plain = problem.unweighted()
        state = plain.state() if problem.weighted else state
        noise = rounding_noise(terms, scaling, state.norms, state.weight)
        factor = factorise(plain, state, noise) if problem.weighted else factor
        return solve_dependent(problem, terms, factor.kept, noise, None if problem.weighted else state)
    if factor.state.exact:
        state = factor.state.with_guess(factor.step @ (factor.step.T @ factor.state.cross))
        factor = replace(factor, state=state)
    expand = partial(apply_maps, to_user(terms, scaling))
    estimate = with_zeros(refine(problem, factor, expand, scaling.origin), expand)
    return Solution(scaling, estimate, factor.first, scaling.terms, factor.precise)
