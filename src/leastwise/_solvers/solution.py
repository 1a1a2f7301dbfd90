"""What a solver is told about the terms, and what it answers.

One solution from those of targets that were solved apart.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace
from typing import Protocol

import numpy as np

from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import Sparse, apply_maps
from .._problem.moments import Scaling, State
from .cholesky import Estimate

# A term is redundant if it is within this many roundings of a combination of the others.
_NOISE_MARGIN = 4


class Terms(Protocol):
    """What a solver must know of the design."""

    @property
    def independent(self) -> bool: ...
    def noise(self, means: Array) -> Array: ...
    def to_user(self) -> list[Sparse]: ...
    def from_user(self) -> list[Sparse]: ...


@dataclass(frozen=True)
class NullSpace:
    """What the data leave open."""

    undetermined: Array  # Which of the user's coefficients.
    kept: Array  # The working terms that span the others.
    probes: Array  # Working coefficients that change no fitted value.
    noise: Array  # Of one value of each working term.


@dataclass(frozen=True)
class Control:
    """What a penalty or constraint did. Each array has a last axis for the targets."""

    effective_df: Array
    biased: Array  # Whether the usual standard errors are invalid.
    equivalent_strength: Array  # The ridge strength that does what a ball did.
    at_bound: Array  # Which coefficients a bound holds.

    @staticmethod
    def of(effective_df: float, biased: bool, shape: tuple[int, ...]) -> Control:
        """The same for every target, given the `shape` of the coefficients."""
        targets = shape[1]
        return Control(
            np.full(targets, float(effective_df)),
            np.full(targets, biased),
            np.zeros(targets),
            np.zeros(shape, bool),
        )


@dataclass(frozen=True)
class Run:
    """How the iteration for one target went. Its numbers are in the units of y."""

    shortfall: str  # Why it stopped short of the answer, if it did.
    passes: int
    loss: float
    scale: float  # The robust one of the residuals.
    noise: float  # What takes the place of their standard deviation in standard errors.
    history: Array | None = None  # The updates so far and the loss, before the first pass and after each.
    standardised: bool = False  # Whether the loss saw r·√w, which is then what `scale` measures.
    ambiguity: str = ""  # Why other coefficients would fit as well, if no null space says so.


@dataclass(frozen=True)
class Solution:
    """Targets are in working units here, as `scaling` gives them."""

    scaling: Scaling
    estimate: Estimate
    totals: State  # Its first term is the intercept, if there is one.
    rank: int
    preconditioned: bool
    null_space: NullSpace | None = None
    control: Control | None = None
    runs: tuple[Run, ...] = ()


def to_user(terms: Terms, scaling: Scaling) -> list[Sparse]:
    """The maps from working coefficients to the user's."""
    return [scaling.undo, *terms.to_user()]


def from_user(terms: Terms, scaling: Scaling) -> list[Sparse]:
    return [*terms.from_user(), scaling.redo]


def rounding_noise(terms: Terms, scaling: Scaling, norms: Array, weight: float) -> Array:
    """How far rounding may have moved each working term. Like `norms`, a norm over rows of total `weight`."""
    own = slice(scaling.intercept, scaling.terms)
    noise = ROUNDOFF * norms
    noise[own] = np.hypot(noise[own], terms.noise(scaling.shift[own]) * scaling.scale[own] * weight**0.5)
    return _NOISE_MARGIN * noise


def side_by_side(solutions: list[Solution]) -> Solution:
    controls = [s.control or Control.of(s.rank, False, s.estimate.coef.shape) for s in solutions]
    if len(solutions) == 1:
        return replace(solutions[0], control=controls[0])
    # A null space is written in its own solution's shift and scale, so the others take those.
    base = next((solution for solution in solutions if solution.null_space), solutions[0])
    terms, null_space = base.scaling.terms, base.null_space
    scaling = replace(
        base.scaling,
        shift=np.hstack([base.scaling.shift[:terms], *(s.scaling.shift[terms:] for s in solutions)]),
        scale=np.hstack([base.scaling.scale[:terms], *(s.scaling.target_scale for s in solutions)]),
    )
    working = [apply_maps([s.scaling.undo, scaling.redo], s.estimate.working).T for s in solutions]
    # Where standard errors are valid, nothing that depends on the target has acted, so they share one root.
    valid = [s for s, control in zip(solutions, controls, strict=True) if not control.biased[0]]
    axes = valid[0].estimate.axes if len(valid) == len(solutions) else None
    # A loss can reject all the rows behind a term. It then has no standard error for any target.
    abandoned = np.any([np.isnan(s.estimate.root).any(axis=1) for s in valid or [base]], axis=0)
    estimate = replace(
        base.estimate,
        working=DD.of(concatenate(working)).T,
        root=np.where(abandoned[:, None], np.nan, (valid or [base])[0].estimate.root),
        axes=axes and apply_maps([valid[0].scaling.undo, scaling.redo], axes),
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
    control = Control(*map(np.hstack, zip(*map(astuple, controls), strict=True)))
    rank, precise = max(s.rank for s in solutions), any(s.preconditioned for s in solutions)
    return Solution(
        scaling, estimate, totals, rank, precise, null_space, control, sum((s.runs for s in solutions), ())
    )
