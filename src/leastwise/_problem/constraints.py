"""Constraints on the user's coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._design.calculus import numeric_input
from .._design.design import Design
from .._errors import InputError, check_count, counted
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._public import public
from .checks import PerTerm, matched, not_negative, numbers, per_term, switch, written

_constraint = dataclass(frozen=True, eq=False, init=False, repr=False)


@public
class Constraint:
    """A limit on the coefficients. Join constraints with `&`."""

    @property
    def parts(self) -> tuple[Constraint, ...]:
        return (self,)

    def __and__(self, other: Constraint) -> Constraint:
        return Joined(self.parts + other.parts) if isinstance(other, Constraint) else NotImplemented


@dataclass(frozen=True, eq=False, repr=False)
class Joined(Constraint):
    members: tuple[Constraint, ...]

    def __post_init__(self) -> None:
        for kind in (Ball, Counted):
            if len(alike := parts_of(self, kind)) > 1:
                names = " or ".join(dict.fromkeys(type(part).__name__ for part in alike))
                raise InputError(f"There can be only one {names} in a constraint. Keep the tighter.")

    @property
    def parts(self) -> tuple[Constraint, ...]:
        return self.members

    def __repr__(self) -> str:
        return " & ".join(map(repr, self.members))


def parts_of[Part: "Constraint"](constraint: Constraint | None, kind: type[Part]) -> list[Part]:
    return [part for part in constraint.parts if isinstance(part, kind)] if constraint else []


def has_any(constraint: Constraint | None, *kinds: type[Constraint]) -> bool:
    return any(parts_of(constraint, kind) for kind in kinds)


@public
@_constraint
class Equal(Constraint):
    """C · coef = d.

    `C` has a row for each equality and a column for every term, the intercept included. One equality may
    be a vector, or a dict by term. `d` is one number, or one for each equality, or (equalities, targets).
    """

    C: PerTerm
    d: Array

    def __init__(self, C: ArrayLike | dict[str, float], d: ArrayLike = 0) -> None:
        vars(self).update(C=per_term("C in Equal", C, (1, 2)), d=numbers("d in Equal", d, (0, 1, 2)))

    def equalities(self, names: Sequence[str], targets: int) -> tuple[DD, Array]:
        """C and d, as (equalities, terms) and (equalities, targets)."""
        rows = np.atleast_2d(matched("C in Equal", self.C, names))
        count = len(rows)
        if self.d.shape not in ((), (count,), (count, 1), (count, targets)):
            raise InputError(
                f"Equal has {counted(count, 'row')} in C and there is {counted(targets, 'target')}, so d "
                f"needs shape ({count},) or ({count}, {targets}), not {self.d.shape}."
            )
        return DD.of(rows), np.broadcast_to(self.d[:, None] if self.d.ndim == 1 else self.d, (count, targets))

    def __repr__(self) -> str:
        return written(self, self.C, self.d)


@public
@_constraint
class Subspace(Constraint):
    """coef lies in the span of the columns of `P`, such as an orthogonal projection matrix.

    `P` has a row for every term, the intercept included.
    """

    P: Array

    def __init__(self, P: ArrayLike) -> None:
        vars(self).update(P=numbers("The matrix of a Subspace", P, (1, 2)))

    def span(self, names: Sequence[str]) -> Array:
        """Independent columns that span it, as (terms, directions)."""
        span = matched("The matrix of a Subspace", self.P.reshape(len(self.P), -1), names, axis=0)
        if span.shape[1] == len(span) and abs(span @ span - span).max() < 1e-5:
            # A computed projection has rounding for zeros, so its rank is read from its trace.
            from scipy.linalg import qr

            span = span[:, qr(span, mode="r", pivoting=True)[1][: round(span.trace())]]
        return span

    def __repr__(self) -> str:
        return written(self, self.P)


@dataclass(frozen=True, repr=False)
class Counted(Constraint):
    """It keeps so many components or terms. Where the number is left out, `select` finds it."""

    setting: ClassVar[str]  # The field that has the number.

    def __post_init__(self) -> None:
        if self.number is not None:
            what = "The size of a Subset" if self.setting == "size" else "The number of components"
            check_count(what, self.number, 0, 1_000_000)

    @property
    def number(self) -> int | None:
        return getattr(self, self.setting)

    def at(self, number: int | None) -> Self:
        """The same constraint with another number."""
        return replace(self, **{self.setting: number})

    def count(self, terms: int) -> int | None:
        """How many to keep of so many terms beside the intercept, or None if it is all of them."""
        if self.number is None:
            kind = type(self).__name__
            raise InputError(f"{kind}() has no number. Give one, as in {kind}(3), or let select find it.")
        if self.number > terms:
            raise InputError(
                f"{self!r} asks for more {'terms' if self.setting == 'size' else 'components'} than the "
                f"{counted(terms, 'term')} beside the intercept. Ask for fewer."
            )
        return None if self.number == terms else self.number

    def __repr__(self) -> str:
        number = None if self.number is None else int(self.number)
        return written(self, number, standardize=getattr(self, "standardize", None) or None)


@dataclass(frozen=True, repr=False)
class Components(Counted):
    components: int | None = None
    standardize: bool = False

    setting = "components"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(standardize=switch("standardize", self.standardize))


@public
class Principal(Components):
    """coef, but for the intercept, lies in the span of the first principal components of the terms.

    The terms are centred and, with `standardize`, divided by their standard deviations. Leave out
    `components` in `select`, which then tries them all.
    """


@public
class PLS(Components):
    """Partial least squares: like `Principal`, with components that covary most with the target.

    Each target has its own components.
    """


@public
@dataclass(frozen=True, repr=False)
class Subset(Counted):
    """Only the `size` terms that fit best have a coefficient, beside the intercept.

    A category counts as one term, and so does a spline. The search is exact for up to 40 terms. Leave out
    `size` in `select`, which then finds it.
    """

    size: int | None = None

    setting = "size"


@public
@dataclass(frozen=True, init=False, repr=False)
class Ball(Constraint):
    """‖coef‖ ≤ radius, counting the intercept only if `shrink_intercept`.

    The fit's `equivalent_strength` is that of the `Ridge` with the same effect.
    """

    radius: float
    shrink_intercept: bool

    def __init__(self, radius: float, shrink_intercept: bool = False) -> None:
        vars(self).update(
            radius=float(not_negative("The radius", radius)),
            shrink_intercept=switch("shrink_intercept", shrink_intercept),
        )

    def __repr__(self) -> str:
        return written(self, self.radius, shrink_intercept=self.shrink_intercept or None)


@public
@_constraint
class Bounds(Constraint):
    """lower ≤ coef ≤ upper. `Bounds(0)` is non-negative least squares.

    Each is a number, which leaves the intercept free; a value for every term, the intercept included; or
    a dict by term, with `...` for the others. None or infinity is no bound, and equal bounds fix a
    coefficient.
    """

    lower: PerTerm
    upper: PerTerm

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        low, high = per_term("A bound", lower, (0, 1), -np.inf), per_term("A bound", upper, (0, 1), np.inf)
        if np.ndim(lower) == np.ndim(upper) == 0 and not (isinstance(low, dict) or isinstance(high, dict)):
            check_order(low[None], high[None], ["the coefficients"])
        vars(self).update(lower=low, upper=high)

    def limits(self, names: Sequence[str], intercept: bool) -> tuple[Array, Array]:
        """The lower and the upper bound of each term."""

        def side(what: str, values: PerTerm, open_end: float) -> Array:
            if isinstance(values, dict) or values.ndim:
                return matched(what, values, names, open_end)
            return np.where(np.arange(len(names)) < intercept, open_end, values)

        return side("The lower bound", self.lower, -np.inf), side("The upper bound", self.upper, np.inf)

    def __repr__(self) -> str:
        return written(self, self.lower, self.upper)


@public
@_constraint
class Between(Constraint):
    """lower ≤ C · coef ≤ upper.

    `C` is as for `Equal`. Each end is one number, or one for each row of `C`. None or infinity is no limit.
    """

    C: PerTerm
    lower: Array
    upper: Array

    def __init__(self, C: ArrayLike | dict[str, float], lower: Any = None, upper: Any = None) -> None:
        if lower is None and upper is None:
            raise InputError("Between needs a lower or an upper limit.")
        vars(self).update(
            C=per_term("C in Between", C, (1, 2)),
            lower=numbers("A limit in Between", lower, (0, 1), -np.inf),
            upper=numbers("A limit in Between", upper, (0, 1), np.inf),
        )

    def limits(self, names: Sequence[str]) -> tuple[Array, Array, Array]:
        """C, and the lower and the upper end for each of its rows."""
        rows = np.atleast_2d(matched("C in Between", self.C, names))
        if wrong := {self.lower.shape, self.upper.shape} - {(), (len(rows),)}:
            raise InputError(
                f"Between has {counted(len(rows), 'row')} in C, but {counted(min(wrong)[0], 'limit')}."
            )
        lower, upper = (np.broadcast_to(end, len(rows)) for end in (self.lower, self.upper))
        check_order(lower, upper, [f"row {row} of C" for row in range(len(rows))])
        return rows, lower, upper

    def __repr__(self) -> str:
        return written(self, self.C, self.lower, self.upper)


@dataclass(frozen=True, repr=False)
class Shape(Constraint):
    """One sign for a derivative of the curve in one input."""

    input: str | None = None

    order: ClassVar[int]
    sign: ClassVar[int]

    def __post_init__(self) -> None:
        if not isinstance(self.input, str | None):
            raise InputError(f"{type(self).__name__} takes the name of an input, not {self.input!r:.80}.")

    def along(self, design: Design) -> str:
        return numeric_input(design, self.input, repr(self))

    def __repr__(self) -> str:
        return written(self, self.input)


@public
class Increasing(Shape):
    """The curve never falls as this input rises, anywhere in the range of the data.

    The name can be left out if the model has one numeric input, as for the other three shapes.
    """

    order, sign = 1, 1


@public
class Decreasing(Shape):
    """The curve never rises as this input rises, anywhere in the range of the data."""

    order, sign = 1, -1


@public
class Convex(Shape):
    """The slope never falls as this input rises, anywhere in the range of the data."""

    order, sign = 2, 1


@public
class Concave(Shape):
    """The slope never rises as this input rises, anywhere in the range of the data."""

    order, sign = 2, -1


def check_order(lower: Array, upper: Array, names: Sequence[str]) -> None:
    if (wrong := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        at = int(wrong.argmax())
        raise InputError(
            f"The bounds on {names[at]} contradict each other: no number is at least {lower[at]:g} and at "
            f"most {upper[at]:g}. Keep the lower bound at or below the upper."
        )
