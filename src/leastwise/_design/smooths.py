"""Smooth terms: splines with plenty of knots, whose flexibility a roughness penalty sets (Wood, 2017).

A curve is a cubic spline, and a surface is the tensor product of two. Beside a category or another input, a
term has one curve for each level or product.

No penalty touches a constant or a straight line, so those must be in the model only once. A term leaves out
its first B-spline for the constant, and its last if the line is there already. That changes no fitted curve.
The user's coefficients are those of the B-splines less their means, so the intercept and the levels are
averages over the range, and not the values at its low end.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, check_count
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import Sparse
from .bases import MOST_TERMS, Basis, Product, length_of
from .expression import Expression
from .families import Family, Indicators
from .splines import BSplines, PeriodicSplines
from .variables import Spacing, Variable

_KNOTS = {1: 30, 2: 6}  # To begin with, for a curve and for each side of a surface.
MOST_KNOTS = {1: 2000, 2: 24}  # That the data can call for.
_MOST_SURFACE_KNOTS = 40
USAGE = "Write this as smooth(x), smooth(x, z) or smooth(x, 40), with any of period=, by= and df=."


@dataclass(frozen=True)
class SmoothBasis(Basis):
    """What `smooth(...)` is in a formula."""

    knots: int | None = None  # Interior ones, or all those of a period. None is as many as the data call for.
    period: float | None = None
    df: float | None = None
    by: Expression | None = None  # It keeps the term apart from that of the same x with no `by`.
    growth: float = 1  # Of the number of knots, once a fit has shown that it needs more.
    positions: tuple[tuple[float, ...], ...] = ()  # For each variable, once the spacing is known.

    @staticmethod
    def of(
        inputs: int, knots: Any = None, period: Any = None, df: Any = None, by: Expression | None = None
    ) -> SmoothBasis:
        if inputs not in _KNOTS or (inputs == 2 and period is not None):
            raise InputError(f"A smooth term takes one input, or two if it has no period. {USAGE}")
        if knots is not None:
            least, most = 0 if period is None else 4, MOST_TERMS if inputs == 1 else _MOST_SURFACE_KNOTS
            check_count("The number of knots", knots, least, most)
        return SmoothBasis(
            knots,
            None if period is None else length_of("The period", period),
            None if df is None else length_of("df", df),
            by,
        )

    def _label(self, inputs: str) -> str:
        return term_name([inputs])

    def count(self, inputs: int) -> int:
        """Of its knots along each input, if the data have as many values."""
        if self.knots is not None:
            return self.knots
        wanted = max(_KNOTS[inputs] * self.growth, (2 * (self.df or 0)) ** (1 / inputs))
        return min(round(wanted), MOST_KNOTS[inputs])

    @property
    def follows_spacing(self) -> bool:
        return self.period is None

    def placed(self, spacings: list[Spacing]) -> Basis:
        """With a knot at every value, a spline is already the smoothest curve through any points."""
        counts = (max(min(self.count(len(spacings)), len(x.values) - 2), 0) for x in spacings)
        knots = (x.quantiles(count + 2)[1:-1] for x, count in zip(spacings, counts, strict=True))
        return replace(self, positions=tuple(tuple(own.tolist()) for own in knots))

    def products(self, variables: list[Variable]) -> list[Product]:
        for x in variables:
            if x.high - x.low <= 1000 * x.noise:
                name = term_name([one.label for one in variables])
                raise InputError(f"{name} needs {x.label!r} to vary, but it is {x.low:g} in every row.")
        if self.period:
            families: list[BSplines] = [PeriodicSplines.of(variables[0], self.count(1), self.period)]
        else:
            pairs = zip(variables, self.positions, strict=True)
            families = [
                BSplines(x, np.unique(np.clip([x.low, *own, x.high], x.low, x.high))) for x, own in pairs
            ]
        members: list[list[Any]] = [[(one, k) for k in range(len(one.names))] for one in families]
        return list(itertools.product(*members))[1:]


def term_name(inputs: Sequence[str]) -> str:
    return f"smooth({', '.join(inputs)})"


class SmoothTerm(NamedTuple):
    """One curve or surface of a design."""

    label: str
    columns: Array  # Among the design's terms.
    families: tuple[BSplines, ...]
    basis: SmoothBasis  # As the formula had it. Of a loaded fit, only its df is known.

    def members(self, products: Sequence[Product]) -> Array:
        """(families, columns): the B-splines that each column is made of."""
        own = [dict(products[place]) for place in self.columns.tolist()]
        return np.array([[product[family] for product in own] for family in self.families])

    def multiplier(self, products: Sequence[Product]) -> Product:
        """The level or the other inputs that it is multiplied by."""
        return tuple(atom for atom in products[self.columns[0]] if atom[0] not in self.families)


class Draft(NamedTuple):
    """A smooth term whose columns are yet to be placed."""

    basis: SmoothBasis
    families: tuple[BSplines, ...]
    multiplier: Product
    columns: list[Product]


def repeated_lines(drafts: Sequence[Draft], others: Iterable[Product]) -> set[Product]:
    """The columns to leave out, so that no straight line is in the model twice.

    Plain terms keep theirs, then curves, and then curves by level and surfaces.
    """
    spanned, left_out = set(map(frozenset, others)), set()
    for _, families, multiplier, columns in sorted(
        drafts, key=lambda one: len(one.families) + len(one.multiplier)
    ):
        if isinstance(families[0], PeriodicSplines):
            continue
        for ends in list(itertools.product((False, True), repeat=len(families)))[1:]:
            line = frozenset(
                {*((one.variable, 1) for one, end in zip(families, ends, strict=True) if end), *multiplier}
            )
            if as_sum(line, spanned):
                corner = {(one, end * (len(one.names) - 1)) for one, end in zip(families, ends, strict=True)}
                left_out.add(next(column for column in reversed(columns) if corner <= set(column)))
            spanned.add(line)
    return left_out


Atoms = frozenset[tuple[Variable | Family, int]]


def as_sum(product: Atoms, present: Collection[Atoms]) -> dict[Atoms, int]:
    """A product as a signed sum of those that are present, since levels add up to 1. Empty if it is none."""
    if product in present:
        return {product: 1}
    for family in {owner for one in present for owner, _ in one if isinstance(owner, Indicators)}:
        rest = frozenset(atom for atom in product if atom[0] is not family)
        signs = {rest: 1} | {rest | {(family, k)}: -1 for k in range(len(family.names))}
        if all(one in present for one in signs if one != product):
            return {one: -sign * signs[product] for one, sign in signs.items() if one != product}
    return {}


def centring(smooths: Sequence[SmoothTerm], products: Sequence[Product], sign: int) -> Sparse:
    """The map that moves each curve's mean into the terms that it is multiplied by. With −1, back again."""
    everywhere = np.arange(len(products))
    plain = np.delete(everywhere, np.concatenate([term.columns for term in smooths])).tolist()
    places = {frozenset(products[place]): place for place in plain}
    rows, columns, values = [everywhere], [everywhere], [np.ones(len(products))]
    for term in smooths:
        members = zip(term.families, term.members(products), strict=True)
        means = np.prod([family.means()[own] for family, own in members], axis=0)
        for product, weight in as_sum(frozenset(term.multiplier(products)), places).items():
            rows.append(np.full(len(term.columns), places[product]))
            columns.append(term.columns)
            values.append(sign * weight * means)
    return Sparse(np.concatenate(rows), np.concatenate(columns), DD.of(np.concatenate(values)))
