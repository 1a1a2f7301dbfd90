"""The bases that users choose from. Each turns its variables into products of powers and family members."""

from __future__ import annotations

import datetime
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .._data.column import Kind, column_of, parsed_dates
from .._errors import InputError, check_count
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._public import public
from .expression import Call, Expression, label, power, text
from .families import Family, Harmonics, RadialBasis
from .levels import Coding
from .splines import BSplines
from .variables import Spacing, Variable

MOST_DEGREE = 100
MOST_TERMS = 1_000_000

# One column of a model: a product of powers of variables and of members of families.
Product = tuple[tuple[Variable | Family, int], ...]


class Factor(NamedTuple):
    """A basis and the expressions it acts on. No basis means one column taken as categories."""

    basis: Basis | None
    expressions: tuple[Expression, ...]
    coding: Coding = Coding()

    @property
    def label(self) -> str:
        if isinstance(self.basis, Power) and self.basis.exponent > 1:
            return text(power(self.expressions[0], self.basis.exponent))
        inputs = ", ".join(map(label, self.expressions))
        return self.basis._label(inputs) if self.basis else inputs


# Factors multiplied together. The empty term is the intercept.
Term = tuple[Factor, ...]


@public
class Basis:
    """A set of functions of the inputs. Join bases with `+`. None of them holds a constant term."""

    def __add__(self, other: Basis) -> Basis:
        return _Sum(self, other) if isinstance(other, Basis) else NotImplemented

    def factors(self, inputs: tuple[Expression, ...]) -> list[Factor]:
        """How the basis applies to the numeric inputs: by default, to each on its own."""
        return [Factor(self, (expression,)) for expression in inputs]

    def _label(self, inputs: str) -> str:
        """Of its term, in a table of tests."""
        return inputs

    @property
    def follows_spacing(self) -> bool:
        # Whether it has positions that follow the data.
        return False

    def placed(self, spacings: list[Spacing]) -> Basis:
        """With those positions, given the spacing of each variable."""
        return self

    def products(self, variables: list[Variable]) -> list[Product]:
        """The columns of one of its `factors`, once the variables' ranges are known."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class _Sum(Basis):
    left: Basis
    right: Basis

    def factors(self, inputs: tuple[Expression, ...]) -> list[Factor]:
        return self.left.factors(inputs) + self.right.factors(inputs)

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


@public
@dataclass(frozen=True)
class Polynomial(Basis):
    """x, x², ... up to `degree`. Given several columns, all their products up to that total degree.

    Coefficients are those of plain powers of x, however large x is.
    """

    degree: int

    def __post_init__(self) -> None:
        check_count("The degree", self.degree, 0, MOST_DEGREE)

    def _label(self, inputs: str) -> str:
        return f"poly({inputs}, {self.degree})"

    def factors(self, inputs: tuple[Expression, ...]) -> list[Factor]:
        return [Factor(self, inputs)]

    def products(self, variables: list[Variable]) -> list[Product]:
        check_term_count(math.comb(len(variables) + self.degree, self.degree))
        degrees = range(1, self.degree + 1)
        choices = (
            chosen for degree in degrees for chosen in combinations_with_replacement(variables, degree)
        )
        return [tuple(Counter(chosen).items()) for chosen in choices]


@dataclass(frozen=True)
class Power(Basis):
    """One power of one variable, as `x^2` is in a formula."""

    exponent: int

    def products(self, variables: list[Variable]) -> list[Product]:
        return [((variables[0], self.exponent),)]


@public
@dataclass(frozen=True, init=False)
class Fourier(Basis):
    """sin(2πkx / period) and cos(2πkx / period) for k = 1 to `harmonics`: sin 1, cos 1, sin 2, ...

    For dates, `period` is in days or is a `timedelta`.
    """

    harmonics: int
    period: float

    def __init__(self, harmonics: int, period: float | datetime.timedelta | np.timedelta64) -> None:
        check_count("The number of harmonics", harmonics, 0, MOST_TERMS // 2)
        _freeze(self, harmonics=harmonics, period=length_of("The period", period))

    def _label(self, inputs: str) -> str:
        return f"fourier({inputs}, {self.harmonics})"

    def products(self, variables: list[Variable]) -> list[Product]:
        return members_of(Harmonics(variables[0], self.harmonics, self.period))


@public
@dataclass(frozen=True, init=False)
class Gaussian(Basis):
    """exp(−‖x − centre‖² / 2·width²) for each centre.

    `centers` lists positions, a row each if there are several columns. For one column it may be a
    count, to be spread evenly over the data.
    """

    centers: int | tuple[tuple[float, ...], ...]
    width: float

    def __init__(self, centers: ArrayLike, width: float | datetime.timedelta | np.timedelta64) -> None:
        if np.isscalar(centers):
            check_count("The number of centres", centers, 1, MOST_TERMS)
        else:
            points = _positions("centers", centers)
            if points.ndim not in (1, 2) or not points.size:
                raise InputError(f"centers must list at least one position; its shape is {points.shape}.")
            centers = tuple(map(tuple, points.reshape(len(points), -1).tolist()))
        _freeze(self, centers=centers, width=length_of("The width", width))

    def _label(self, inputs: str) -> str:
        return f"gaussian({inputs}, {len(self.centers) if isinstance(self.centers, tuple) else self.centers})"

    def factors(self, inputs: tuple[Expression, ...]) -> list[Factor]:
        return [Factor(self, inputs)]

    def products(self, variables: list[Variable]) -> list[Product]:
        if isinstance(self.centers, tuple):
            centres = np.array(self.centers)
        else:
            even = np.linspace(0, 1, self.centers) if self.centers > 1 else np.array([0.5])
            centres = variables[0].low + even[:, None] * (variables[0].high - variables[0].low)
        if centres.shape[1] != len(variables):
            raise InputError(
                f"With {len(variables)} input columns, centers needs shape (count, {len(variables)})."
            )
        return members_of(
            RadialBasis(tuple(variables), centres, self.width, spread=not isinstance(self.centers, tuple))
        )


@public
@dataclass(frozen=True, init=False, repr=False)
class Spline(Basis):
    """A cubic spline that goes on as a straight line outside the data.

    `knots` is the number of interior knots, or their positions. A number of them lie at quantiles of the
    distinct values of x or, with `spacing="even"`, evenly over its range. The coefficients are those of
    B-splines, less the first: the intercept is the value at the lowest x.
    """

    knots: int | tuple[float, ...]
    spacing: str

    def __init__(self, knots: ArrayLike, spacing: Literal["quantile", "even"] = "quantile") -> None:
        if spacing not in ("quantile", "even"):
            raise InputError(f'spacing must be "quantile" or "even", not {spacing!r}.')
        if np.isscalar(knots):
            check_count("The number of knots", knots, 0, MOST_TERMS)
        else:
            positions = np.sort(_positions("knots", knots).ravel())
            if (repeats := positions[1:][np.diff(positions) == 0]).size:
                raise InputError(f"Knots must differ, but {repeats[0]:g} is there twice.")
            knots = tuple(positions.tolist())
        _freeze(self, knots=knots, spacing=spacing)

    def __repr__(self) -> str:
        return f"Spline(knots={self.knots!r}{f', spacing={self.spacing!r}' * (self.spacing == 'even')})"

    def _label(self, inputs: str) -> str:
        return f"spline({inputs}, {len(self.knots) if isinstance(self.knots, tuple) else self.knots})"

    @property
    def follows_spacing(self) -> bool:
        return not isinstance(self.knots, tuple) and self.knots > 0 and self.spacing != "even"

    def placed(self, spacings: list[Spacing]) -> Basis:
        (x,) = spacings
        return self if x.even else Spline(np.unique(x.quantiles(cast(int, self.knots) + 2)[1:-1]))

    def products(self, variables: list[Variable]) -> list[Product]:
        (x,) = variables
        if isinstance(self.knots, tuple):
            # A fold does without the knots that its rows do not reach.
            if not x.partial and (outside := [knot for knot in self.knots if not x.low <= knot <= x.high]):
                raise InputError(
                    f"The knot at {outside[0]:g} is outside the data: "
                    f"{x.label!r} runs from {x.low:g} to {x.high:g}."
                )
            knots = np.clip([x.low, *self.knots, x.high], x.low, x.high)
        else:
            knots = np.linspace(x.low, x.high, self.knots + 2)
        if x.low == x.high:
            raise InputError(f"A spline needs {x.label!r} to vary, but it is {x.low:g} in every row.")
        return members_of(BSplines(x, np.unique(knots)))[1:]


@public
@dataclass(frozen=True, init=False)
class Functions(Basis):
    """One term per function.

    Each gets x as a float64 array (1-D for one column, else rows × columns) and returns a value per
    row. It is called on blocks of rows, perhaps from several threads, so it must treat rows alone.
    """

    functions: tuple[Callable[[Array], Any], ...]

    def __init__(self, *functions: Callable[[Array], Any]) -> None:
        if not functions or not all(map(callable, functions)):
            raise InputError(
                "Functions takes one or more functions, as in Functions(np.sin, lambda x: 1 / x)."
            )
        _freeze(self, functions=functions)

    def factors(self, inputs: tuple[Expression, ...]) -> list[Factor]:
        def named(position: int, function: Callable[[Array], Any]) -> Call:
            name = getattr(function, "__name__", "")
            return Call(name if name.isidentifier() else f"f{position}", inputs, function=function)

        return [Factor(Power(1), (named(*pair),)) for pair in enumerate(self.functions, start=1)]


def parts_of_basis(basis: Basis | None) -> list[Basis]:
    if isinstance(basis, _Sum):
        return parts_of_basis(basis.left) + parts_of_basis(basis.right)
    return [basis] if basis else []


def check_term_count(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(
            f"The model would have over {MOST_TERMS:,} terms. Use a lower degree or fewer columns."
        )


def members_of(family: Family) -> list[Product]:
    return [((family, index),) for index in range(len(family.names))]


def _freeze(basis: Basis, **fields: object) -> None:
    vars(basis).update(fields)


def _positions(name: str, values: Any) -> Array:
    """Numbers, or dates as days."""
    array = np.asarray(values)
    column = parsed_dates(column_of(array.ravel(), name), name)
    if column.kind is Kind.CATEGORY or not np.isfinite(points := rounded(column.numbers())).all():
        raise InputError(f"{name} must be finite numbers or dates, not {values!r}.")
    return points.reshape(array.shape)


def length_of(what: str, value: object) -> float:
    lengths: Sequence[float] = _positions(what, [value]).ravel().tolist()
    if len(lengths) != 1 or lengths[0] <= 0:
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return lengths[0]
