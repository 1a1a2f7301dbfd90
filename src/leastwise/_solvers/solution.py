"""What a solver is told about the terms, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._numerics.jit import ROUNDOFF, Array
from .._numerics.maps import Sparse
from .._numerics.scaling import Scaling
from .._numerics.state import State
from .refine import Estimate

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
