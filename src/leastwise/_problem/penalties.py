"""Penalties: `strength` times a sum of squares or of sizes, added to the mean squared residual."""

from __future__ import annotations

from collections.abc import Iterable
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
from .checks import PerTerm, not_negative, numbers, per_term, switch, written


@public
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Penalty:
    """`Ridge`, `Smooth`, `Lasso` or `ElasticNet`."""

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
    def selects(self) -> bool:
        # Whether it can make coefficients exactly 0.
        return False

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
        switches = {name: getattr(self, name) or None for name in ("shrink_intercept", "standardize")}
        return written(self, self.strength, **switches, matrix=self.matrix)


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


@public
@dataclass(frozen=True, eq=False, init=False, repr=False)
class ElasticNet(Penalty):
    """Adds strength · (2 · mix · ‖coef‖₁ + (1 − mix) · ‖coef‖²) to the mean squared residual.

    The first part makes some coefficients exactly 0. The second lets correlated terms share an effect.

    Parameters
    ----------
    strength : number, or one for each target
        It is scikit-learn's `alpha`. Left out, `select` finds it.
    mix : number from 0 to 1
        0 is `Ridge`, and 1 is `Lasso`.
    standardize : bool
        Penalise each coefficient times the standard deviation of its term, so that units do not matter.
        `coef` stays in your units.
    keep : name or list of names, optional
        Terms that are never penalised, like the intercept. A category's name stands for all its levels.
    """

    mix: float
    standardize: bool
    keep: tuple[str, ...]

    def __init__(
        self,
        strength: ArrayLike | None = None,
        mix: float = 0.5,
        standardize: bool = True,
        keep: str | Iterable[str] | None = None,
    ) -> None:
        super().__init__(strength)
        if not 0 <= (mix := float(numbers("The mix", mix, [0]))) <= 1:
            raise InputError(f"The mix must lie from 0, a ridge, to 1, a lasso, but it is {mix:g}.")
        names = () if keep is None else keep if isinstance(keep, Iterable) else [keep]
        names = (keep,) if isinstance(keep, str) else tuple(names)
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"keep takes the names of terms, as in ['x1', 'x2'], not {keep!r:.80}.")
        vars(self).update(
            mix=mix, standardize=switch("standardize", standardize), keep=tuple(map(str, names))
        )

    @cached_property
    def form(self) -> tuple[object, ...]:
        return ElasticNet, self.mix, self.standardize, self.keep

    @property
    def selects(self) -> bool:
        return self.mix > 0 and self.strength != 0

    @property
    def follows_rows(self) -> bool:
        return self.standardize

    def _written(self, **options: object) -> str:
        scales = None if self.standardize else False
        return written(self, self.strength, **options, standardize=scales, keep=list(self.keep) or None)

    def __repr__(self) -> str:
        return self._written(mix=self.mix)


@public
class Lasso(ElasticNet):
    """Adds 2 · strength · ‖coef‖₁ to the mean squared residual, which makes some coefficients exactly 0.

    It is the `ElasticNet` of mix 1, and has the same other parameters.

    Examples
    --------
    >>> import leastwise as lw
    >>> data = {"a": [1, 2, 3, 4], "b": [1, 0, 0, 1], "y": [2.1, 3.9, 6.0, 8.1]}
    >>> lw.fit("y ~ a + b", data, penalty=lw.Lasso(0.1)).selected
    ['a']
    """

    def __init__(
        self,
        strength: ArrayLike | None = None,
        standardize: bool = True,
        keep: str | Iterable[str] | None = None,
    ) -> None:
        super().__init__(strength, 1, standardize, keep)

    def __repr__(self) -> str:
        return self._written()
