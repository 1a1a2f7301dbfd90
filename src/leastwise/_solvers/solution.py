"""The interface of every solver, and what it answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._kernels.bordered import BandedRoot
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._problem.moments import Moments, Scaling
from .._problem.problem import Problem, QuadraticPenalty

_MOST_ROOT_CELLS = 2**24  # In all the covariances, for targets that each have a strength of their own.


class Solver(ABC):
    """It belongs to one model matrix, and keeps what it learns of it for the next problem."""

    @abstractmethod
    def solve(self, problem: Problem) -> Solution: ...

    def solve_for_intervals(self, problem: Problem) -> Solution:
        """The same, with any covariance that takes work of its own."""
        return self.solve(problem)

    @abstractmethod
    def strength_range(self, penalty: QuadraticPenalty) -> tuple[float, float]:
        """Roughly the strength at which a penalty begins to matter, and that at which it leaves nothing."""

    def path(self, problem: Problem, strengths: Iterable[float]) -> Iterator[Solution]:
        """The solutions with the problem's penalties multiplied by each of these."""
        return (self.solve(problem.scaled(strength)) for strength in strengths)


@dataclass(frozen=True)
class Coefficients:
    """For the scaled targets. Each array but the roots has a last axis for the targets."""

    working: DD  # Of the working terms, with the targets' shift put back.
    coef: Array  # Of the user's terms.
    error: Array  # A cautious estimate of the error of `coef`, before its last rounding.
    root: Array  # root · rootᵀ is the covariance of `coef` for unit noise. It may have no columns.
    squares: Array  # RSS
    refinements: int
    working_root: DD | None  # The same root for the working terms: A · working_root is orthonormal.
    # With very many knots or levels, this stands for that, and `root` has only the lengths of its rows.
    banded_root: BandedRoot | None = field(default=None, kw_only=True)


def flushed_to_zero(coef: Array, error: Array, negligible: Array) -> tuple[Array, Array]:
    """The coefficients and their errors, with exact zeros where |coef| ≤ error ≤ negligible.

    No relative accuracy can be had for a true 0. Each solver says what is far too small for data to show.
    """
    zero = (abs(coef) <= error) & (error <= negligible)
    return np.where(zero, 0.0, coef), np.where(zero, 0.0, error)


@dataclass(frozen=True)
class NullSpace:
    """What the data leave undetermined, if the terms depend on each other."""

    undetermined: Array  # Which of the user's coefficients.
    kept: Array  # The working terms that span the others.
    probes: Array  # (terms, a few): random working coefficients that change no fitted value.
    noise: Array  # The rounding in one value of each working term.


@dataclass(frozen=True)
class Regularisation:
    """What a penalty or constraint did. Each array has a last axis for the targets."""

    effective_df: Array  # The trace of the hat matrix.
    biased: Array  # Whether the usual standard errors are invalid.
    equivalent_strength: Array  # The ridge strength that does what a ball did.
    at_bound: Array  # Which coefficients a bound holds.
    restricted: Array  # Whether components or a limit on the coefficients make intervals invalid too.
    tied: Array  # Which terms could take the place of others that a sparse model has selected.

    @staticmethod
    def of(effective_df: float, biased: bool, shape: tuple[int, ...]) -> Regularisation:
        """The same for every target, given the `shape` of the coefficients."""
        df = np.full(shape[1], float(effective_df))
        flags = np.zeros(shape, bool), np.zeros(len(df), bool), np.zeros(shape, bool)
        return Regularisation(df, np.full(len(df), biased), np.zeros(len(df)), *flags)


class TermFit(NamedTuple):
    """What the data made of one penalised term, for one target."""

    label: str
    strengths: tuple[float, ...]  # One, or two for a surface.
    df: float
    test_df: float  # Those of the test that it is flat.
    gain: float  # The root of the rise in penalised RSS without it, in the units of y. NaN for a ridge.


@dataclass(frozen=True)
class IterationInfo:
    """How the iteration for one target went. Its numbers are in the units of y."""

    failure: str  # Why it did not converge, if it did not.
    passes: int
    loss: float
    scale: float  # The robust one of the residuals.
    noise: float  # What takes the place of their standard deviation in standard errors.
    history: Array | None = None  # The updates so far and the loss, before the first pass and after each.
    standardised: bool = False  # Whether the loss saw r·√w, which is then what `scale` measures.
    ambiguity: str = ""  # Why other coefficients would fit as well, if no null space says so.


@dataclass(frozen=True)
class Solution:
    scaling: Scaling
    estimate: Coefficients
    totals: Moments  # Only its counts, its squares and, with an intercept, its first row need be right.
    rank: int
    preconditioned: bool
    null_space: NullSpace | None = None
    regularisation: Regularisation | None = None
    iterations: tuple[IterationInfo, ...] = ()  # One for each target, if the solver iterates.
    terms: tuple[TermFit, ...] = ()
    parts: tuple[Solution, ...] = ()  # Of each target, if they have covariances of their own.
    by_iteration: str = ""  # The method, if no Cholesky factor gave it.

    @property
    def effect(self) -> Regularisation:
        """`regularisation`, or that of having none."""
        return self.regularisation or Regularisation.of(self.rank, False, self.estimate.coef.shape)

    def with_estimate(self, **changes: Any) -> Solution:
        return replace(self, estimate=replace(self.estimate, **changes))

    def with_effect(self, **changes: Any) -> Solution:
        return replace(self, regularisation=replace(self.effect, **changes))

    def restricted(self, acts: bool = True) -> Solution:
        """Marked as having neither standard errors nor intervals, if a constraint `acts`."""
        return self.with_effect(biased=self.effect.biased | acts, restricted=self.effect.restricted | acts)


def side_by_side(solutions: list[Solution]) -> Solution:
    """One solution from those of targets that were solved apart."""
    effects = [solution.effect for solution in solutions]
    if len(solutions) == 1:
        return replace(solutions[0], regularisation=effects[0])
    # A null space is written in its own solution's shift and scale, so the others take those.
    base = next((solution for solution in solutions if solution.null_space), solutions[0])
    terms, null_space = base.scaling.terms, base.null_space
    scaling = base.scaling.with_targets(
        np.hstack([s.scaling.shift[terms:] for s in solutions]),
        np.hstack([s.scaling.target_scale for s in solutions]),
    )
    working = [apply_maps([s.scaling.undo, scaling.redo], s.estimate.working).T for s in solutions]
    # Where standard errors are valid, nothing that depends on the target has acted, so they share one root.
    valid = [s for s, effect in zip(solutions, effects, strict=True) if not effect.biased[0]]
    working_root = valid[0].estimate.working_root if len(valid) == len(solutions) else None
    # A loss can reject all the rows behind a term. It then has no standard error for any target.
    abandoned = np.any([np.isnan(s.estimate.root).any(axis=1) for s in valid or [base]], axis=0)
    estimate = replace(
        base.estimate,
        working=DD.of(concatenate(working)).T,
        root=np.where(abandoned[:, None], np.nan, (valid or [base])[0].estimate.root),
        working_root=working_root and apply_maps([valid[0].scaling.undo, scaling.redo], working_root),
        coef=np.hstack([s.estimate.coef for s in solutions]),
        error=np.hstack([s.estimate.error for s in solutions]),
        squares=np.hstack([s.estimate.squares for s in solutions]),
    )
    totals = replace(
        base.totals,
        cross=np.hstack([s.totals.cross[:1] for s in solutions]),
        squares=np.hstack([s.totals.squares for s in solutions]),
    )
    if null_space:
        spaces = [s.null_space for s in solutions if s.null_space]
        undetermined = np.any([space.undetermined for space in spaces], axis=0)
        null_space = replace(
            null_space, undetermined=undetermined, probes=np.hstack([s.probes for s in spaces])
        )
    effect = Regularisation(*map(np.hstack, zip(*map(astuple, effects), strict=True)))
    rank, preconditioned = max(s.rank for s in solutions), any(s.preconditioned for s in solutions)
    iterations = sum((s.iterations for s in solutions), ())
    penalised = any(s.effect.effective_df[0] < s.rank and s.estimate.working_root for s in solutions)
    needed = any(s.terms or s.estimate.banded_root for s in solutions)
    parts = (
        tuple(solutions) if needed or (penalised and len(solutions) * terms**2 <= _MOST_ROOT_CELLS) else ()
    )
    return Solution(
        scaling,
        estimate,
        totals,
        rank,
        preconditioned,
        null_space,
        effect,
        iterations,
        (),
        parts,
        base.by_iteration,
    )
