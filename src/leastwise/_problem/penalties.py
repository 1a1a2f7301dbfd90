"""Penalties: `strength` times a sum of squares, added to the mean squared residual."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._design.curvature import CURVE_KINDS
from .._design.design import Design
from .._design.variables import Variable
from .._errors import InputError, counted, listing
from .._public import public
from .checks import PerTerm, not_negative, per_term, switch, written


@public
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Penalty:
    """`Ridge` or `Smooth`."""

    strength: float | tuple[float, ...] | None

    def __init__(self, strength: ArrayLike | None = None) -> None:
        given = None if strength is None else not_negative("The strength", strength, (0, 1)).tolist()
        vars(self).update(strength=tuple(given) if isinstance(given, list) else given)

    def at(self, strength: ArrayLike | None) -> Self:
        """The same penalty with another strength."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        Penalty.__init__(other, strength)
        return other

    def strengths(self, targets: int) -> tuple[float, ...]:
        kind = type(self).__name__
        assert self.strength is not None
        if isinstance(self.strength, tuple) and len(self.strength) != targets:
            raise InputError(
                f"{kind} has {counted(len(self.strength), 'strength')} for {counted(targets, 'target')}. "
                f"To compare strengths, pass select a list such as [{kind}(0.1), {kind}(1)]."
            )
        return self.strength if isinstance(self.strength, tuple) else (self.strength,) * targets

    @cached_property
    def form(self) -> tuple[object, ...]:
        """Equal for penalties that differ only in strength."""
        return (type(self),)

    @property
    def follows_rows(self) -> bool:
        # Whether its matrix changes with any row, so that each fold needs its own.
        return False

    def ranged(self, design: Design) -> list[Variable]:
        # The variables whose ranges its matrix depends on.
        return []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Penalty) and (self.form, self.strength) == (other.form, other.strength)

    def __hash__(self) -> int:
        return hash((self.form, self.strength))


@public
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Ridge(Penalty):
    """Adds strength · ‖coef‖² to the mean squared residual. scikit-learn's `alpha` is rows · strength.

    Parameters
    ----------
    strength : number, or one for each target
        Left out, `fit` finds it by REML, and `select` by validation.
    shrink_intercept : bool
        Whether the intercept counts in ‖coef‖.
    standardize : bool
        Penalise each coefficient times the standard deviation of its term, so that units do not matter.
        `coef` stays in your units.
    matrix : matrix, vector or dict by term, optional
        Penalise ‖matrix · coef‖², with a column for every term, the intercept included. A vector or dict
        is a diagonal: the square roots of per-coefficient strengths.
    """

    shrink_intercept: bool
    standardize: bool
    matrix: PerTerm | None

    def __init__(
        self,
        strength: ArrayLike | None = None,
        shrink_intercept: bool = False,
        standardize: bool = False,
        matrix: ArrayLike | dict[str, float] | None = None,
    ) -> None:
        super().__init__(strength)
        vars(self).update(
            shrink_intercept=switch("shrink_intercept", shrink_intercept),
            standardize=switch("standardize", standardize),
            matrix=None if matrix is None else per_term("The ridge matrix", matrix, (1, 2)),
        )

    @cached_property
    def form(self) -> tuple[object, ...]:
        matrix = self.matrix
        held = (matrix.shape, matrix.tobytes()) if isinstance(matrix, np.ndarray) else repr(matrix)
        return Ridge, self.shrink_intercept, self.standardize, held

    @property
    def follows_rows(self) -> bool:
        return self.standardize

    def __repr__(self) -> str:
        options = {name: getattr(self, name) for name in ("shrink_intercept", "standardize", "matrix")}
        return written(self, self.strength, **options)


@public
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Smooth(Penalty):
    """Adds strength · ∫ f″² to the mean squared residual, with the range of x mapped to [0, 1].

    It suits polynomial, Fourier, Gaussian and spline curves, and never penalises a straight line. With
    no `strength`, `fit` finds one for each curve by REML, and `select` one for all by validation. With
    `on` as "poly", "spline", "fourier" or "gaussian", only such terms count: `on="spline"` smooths a trend
    and leaves its seasons alone.
    """

    on: str | None

    def __init__(self, strength: ArrayLike | None = None, on: str | None = None) -> None:
        super().__init__(strength)
        if on not in (None, *CURVE_KINDS):
            raise InputError(f"on must be one of {listing(list(CURVE_KINDS))}, not {on!r}.")
        vars(self).update(on=on)

    @cached_property
    def form(self) -> tuple[object, ...]:
        return Smooth, self.on

    def ranged(self, design: Design) -> list[Variable]:
        return [variable for curve in design.curves(self.on) for variable in curve.variables]

    def __repr__(self) -> str:
        return written(self, self.strength, on=self.on)
