"""Chebyshev polynomials in the place of powers, and the exact map between their coefficients.

Powers of years or timestamps are nearly parallel. Wherever the model also holds the lower powers, xᵏ is
replaced by Tₖ(t), where t is x with its range mapped to [−1, 1]. That changes the coefficients and not the
model (Forsythe, 1957). If it holds them only from xᵐ up, as without an intercept, the working column is
xᵐ·Tₖ₋ₘ(t). The map back to plain powers is triangular, and is worked out in rational arithmetic.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from operator import mul
from typing import cast

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from .._data.table import Table
from .._errors import InputError
from .._kernels.double_double import DD, Numbers, concatenate, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import chebyshev
from .._kernels.precise import Sparse
from .bases import Product
from .families import Family, Indicators
from .variables import Variable

_CONSTANT = -1  # Its place, where it is no column.
_LARGEST = 1e290  # Beyond this or its inverse, double-double runs out of exponent.


@dataclass(frozen=True, eq=False)
class ChebyshevBasis:
    """The working columns for xᵐ, xᵐ⁺¹, ... x^highest, where m is `lowest`."""

    variable: Variable
    lowest: int
    highest: int

    @cached_property
    def domain(self) -> tuple[float, float]:
        """A centre and a radius that cover the range, with few digits so that equations read well."""
        low, high = self.variable.low, self.variable.high
        half = high / 2 - low / 2 or abs(high) * ROUNDOFF or 1.0
        places = 2 - math.floor(math.log10(half))
        centre = round(low / 2 + high / 2, places) if high > low else low
        return centre, round(max(high - centre, centre - low, half), places + 1)

    @property
    def first(self) -> int:
        """The exponent of the first row of `values`. The constant needs no row."""
        return max(self.lowest, 1)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    @property
    def identity(self) -> Hashable:
        return self.variable, self.lowest

    def panels(self, most: int) -> tuple[Array, int]:
        return np.empty(0), self.highest

    def values(self, table: Table, precise: bool) -> Numbers:
        return self.at(self.variable.values(table, precise))

    def at(self, x: Numbers) -> Numbers:
        steps = self.highest - self.lowest
        if not self.lowest:
            return chebyshev(x, *self.domain, steps)
        base = x
        for _ in range(1, self.lowest):
            base = base * x
        return concatenate([base[None], chebyshev(x, *self.domain, steps) * base]) if steps else base[None]

    def derivatives(self, x: Numbers, order: int) -> Array:
        """The columns and their derivatives, as (order + 1, columns, rows), by Leibniz's rule."""
        (centre, radius), steps, lowest = self.domain, self.highest - self.lowest, self.lowest
        t, series = rounded(x - centre) / radius, np.eye(steps + 1)[:, not lowest :]
        own = [chebval(t, chebder(series, k)) / radius**k for k in range(order + 1)]
        powers = [math.perm(lowest, k) * rounded(x) ** max(lowest - k, 0) for k in range(order + 1)]
        return np.array(
            [sum(math.comb(m, k) * own[k] * powers[m - k] for k in range(m + 1)) for m in range(order + 1)]
        )

    def size(self) -> float:
        return self.variable.size**self.lowest

    def noise(self, exponent: int) -> float:
        """How far the rounding of x may have moved a working column."""
        x = self.variable
        relative = x.noise / self.domain[1] if exponent > self.lowest else x.noise / (x.size or 1)
        return self.size() * relative

    def in_powers(self, origin: float = 0, unit: float = 1) -> list[list[Fraction]]:
        """Row k holds the coefficients of T_k in powers of (x − origin) / unit."""
        centre, radius = map(Fraction, self.domain)
        slope, offset = Fraction(unit) / radius, (Fraction(origin) - centre) / radius
        # The recurrence runs on numerators over a power of q, since fractions are ten times slower.
        q = math.lcm(slope.denominator, offset.denominator)
        a, b = int(slope * q), int(offset * q)
        rows = [[1], [b, a]]
        while len(rows) <= self.highest - self.lowest:
            steps = zip([*rows[-1], 0], [0, *rows[-1]], [*rows[-2], 0, 0], strict=True)
            rows.append([2 * (b * same + a * lower) - q * q * earlier for same, lower, earlier in steps])
        return [[Fraction(numerator, q**k) for numerator in row] for k, row in enumerate(rows)]


# One working column: like a `Product`, with Chebyshev bases in place of variables.
WorkingTerm = tuple[tuple[ChebyshevBasis | Family, int], ...]
_Columns = dict[int, dict[int, Fraction]]  # Of a matrix, by place. The others are the identity's.


class Substitution:
    """The working column for each of a model's columns, and the maps between their coefficients."""

    def __init__(self, products: list[Product], absorbing: bool = False) -> None:
        """If categories are `absorbing`, their effects take the constant of each Chebyshev polynomial."""
        self._products, self.working_terms = products, list(cast(list[WorkingTerm], products))
        # Only columns with powers change, and a spline may have thousands of others.
        powered = [
            place for place, product in enumerate(products) for owner, _ in product if type(owner) is Variable
        ]
        self._powered = list(dict.fromkeys(powered))
        beside = {owner for place in self._powered for owner, _ in products[place]}
        self._places = {
            frozenset(product): [place]
            for place, product in enumerate(products if powered else ())
            if len(product) != 1 or product[0][0] in beside
        }
        if absorbing:
            self._places[frozenset()] = [_CONSTANT]
        if powered:
            self._add_sums_of_levels()
        lowest = {place: self._lowest_exponents(products[place]) for place in self._powered}
        highest: dict[tuple[Variable, int], int] = defaultdict(int)
        for place, starts in lowest.items():
            for variable, start in starts.items():
                highest[variable, start] = max(highest[variable, start], dict(products[place])[variable])
        self._bases = {key: ChebyshevBasis(*key, top) for key, top in highest.items()}
        for chebyshev_basis in self._bases.values():
            _check_range(chebyshev_basis)
        for place, starts in lowest.items():
            self.working_terms[place] = tuple(
                (self._bases[o, starts[o]] if isinstance(o, Variable) else o, index)
                for o, index in products[place]
            )

    def _add_sums_of_levels(self) -> None:
        """Where all of a category's levels multiply a column, that column is in the model as their sum."""
        found, constant = defaultdict(list), frozenset() in self._places
        for place, product in enumerate(self._products):
            for atom in product if len(product) > 1 or not constant else ():
                if isinstance(atom[0], Indicators):
                    found[frozenset(product) - {atom}, atom[0]].append(place)
        for (rest, family), places in found.items():
            if len(places) == len(family.variable.levels):
                self._places.setdefault(rest, places)

    def _lowest_exponents(self, product: Product) -> dict[Variable, int]:
        """For each variable, how far down its powers go with every combination of them in the model."""
        spans = {owner: range(index, index + 1) for owner, index in product}
        variables = [owner for owner in spans if isinstance(owner, Variable)]
        for variable in reversed(variables):
            while (start := spans[variable].start) > 0:
                face = spans | {variable: range(start - 1, start)}
                if not all(
                    _key(tuple(zip(face, c, strict=True))) in self._places
                    for c in itertools.product(*face.values())
                ):
                    break
                spans[variable] = range(start - 1, spans[variable].stop)
        return {variable: spans[variable].start for variable in variables}

    @cached_property
    def _entries(self) -> _Columns:
        return {
            k: {row: v for row, v in own.items() if row != _CONSTANT} for k, own in self._expansions.items()
        }

    @cached_property
    def constants(self) -> DD:
        """The part of each working column that absorbed effects take."""
        own = (self._expansions.get(k, {}).get(_CONSTANT, Fraction()) for k in range(len(self._products)))
        return DD.of_fractions(own)

    @cached_property
    def _expansions(self) -> _Columns:
        """Each working column with powers as a combination of the user's columns."""
        tables = {basis: basis.in_powers() for basis in self._bases.values()}

        def parts(
            owner: ChebyshevBasis | Family, index: int
        ) -> list[tuple[tuple[Variable | Family, int], Fraction]]:
            if isinstance(owner, Family):
                return [((owner, index), Fraction(1))]
            row = tables[owner][index - owner.lowest]
            return [((owner.variable, k), weight) for k, weight in enumerate(row, owner.lowest) if weight]

        entries: _Columns = {}
        for column in self._powered:
            own = entries[column] = {}
            for chosen in itertools.product(*(parts(*atom) for atom in self.working_terms[column])):
                weight = reduce(mul, (weight for _, weight in chosen))
                for place in self._places[_key(tuple(atom for atom, _ in chosen))]:
                    own[place] = own[place] + weight if place in own else weight
        return entries

    @cached_property
    def to_user(self) -> Sparse:
        """From coefficients of the working columns to those of the user's columns."""
        return _sparse(self._entries, len(self._products))

    @cached_property
    def from_user(self) -> Sparse:
        """The inverse, by substitution: a working column is its own column plus columns of lower degree."""

        def degree(place: int) -> int:
            return sum(k for owner, k in self._products[place] if isinstance(owner, Variable))

        inverse: _Columns = {}
        for place in sorted(self._powered, key=degree):
            diagonal = self._entries[place][place]
            own = inverse[place] = defaultdict(Fraction, {place: 1 / diagonal})
            for lower, weight in self._entries[place].items():
                for row, value in inverse.get(lower, {lower: Fraction(1)}).items() if lower != place else ():
                    own[row] -= weight * value / diagonal
        return _sparse(inverse, len(self._products))


def _key(product: Product) -> frozenset[tuple[Variable | Family, int]]:
    return frozenset(atom for atom in product if atom[1] or isinstance(atom[0], Family))


def _check_range(chebyshev_basis: ChebyshevBasis) -> None:
    x = chebyshev_basis.variable
    for size in (x.size or 1, chebyshev_basis.domain[1]):
        if abs(math.log(size)) * chebyshev_basis.highest > math.log(_LARGEST):
            raise InputError(
                f"{x.label!r} runs from {x.low:g} to {x.high:g}, so its power {chebyshev_basis.highest} is "
                f"beyond the range of float64. Change its unit."
            )


def _sparse(matrix: _Columns, size: int) -> Sparse:
    places = np.array(
        [(row, column) for column, entries in matrix.items() for row in entries], dtype=np.int64
    )
    try:
        values = DD.of_fractions(weight for entries in matrix.values() for weight in entries.values())
    except OverflowError:
        values = DD.of(np.full(len(places), np.inf))
    others = np.delete(np.arange(size), list(matrix))
    rows, columns = (np.append(others, own) for own in places.reshape(-1, 2).T)
    values = DD.of(concatenate([np.ones(len(others)), values]))
    if abs(values.hi).max() > _LARGEST or abs(values.hi[rows == columns]).min() < 1 / _LARGEST:
        raise InputError(
            "The coefficients of these powers are beyond the range of float64. Rescale or shift x."
        )
    return Sparse(rows, columns, values)
