"""The linear approximation of a model with unknowns, as a design (Bates and Watts, 1988, chapter 2).

Near the estimates, f(x; β, θ + δ) ≈ Σⱼ βⱼ·φⱼ(x; θ) + Σₖ δₖ·∂f/∂θₖ. So each unknown adds a column, its
tangent, whose coefficient δₖ is 0 and has the uncertainty of θₖ. Every interval, test and diagnostic of a
linear model then counts that uncertainty.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from .._kernels.double_double import Numbers, rounded
from .._kernels.float64 import Array
from .bases import Product
from .derivative import derivative
from .design import ProductDesign
from .expression import OR_ZERO, Constant, Expression, call, power, product, weighted_sum
from .families import OfOneVariable
from .unknowns import unknowns_in, values_in
from .variables import Variable


class Tangent(OfOneVariable):
    """One column, which is its variable as it stands."""

    @property
    def identity(self) -> Hashable:
        return self.variable

    @property
    def names(self) -> list[str]:
        return [self.variable.label]

    def at(self, *x: Numbers) -> Numbers:
        return x[0][None]

    def derivatives(self, x: Numbers, order: int) -> Array:
        return np.array([rounded(x), *(np.full(len(x), float(k == 0)) for k in range(order))])[:, None]

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        return [(weights[0], self.variable.expression)]


def moving_columns(design: ProductDesign) -> dict[int, Expression]:
    """The user's columns that hold an unknown, by their places."""
    moving = {variable for variable in design.variables if unknowns_in(variable.expression)}

    def written(column: Product) -> Expression:
        # The fixed factors come first, so that their product is a part of the tree.
        return product(
            [
                power(owner.expression, index)
                if isinstance(owner, Variable)
                else weighted_sum(owner.combination({index: 1.0}))
                for owner, index in sorted(column, key=lambda atom: atom[0] in moving)
            ]
        )

    return {k: written(one) for k, one in enumerate(design.products) if moving.intersection(dict(one))}


@dataclass(frozen=True, eq=False)
class LinearisedDesign(ProductDesign):
    base: ProductDesign  # Without the tangents.

    @staticmethod
    def of(base: ProductDesign, names: Sequence[str], coef: Array) -> LinearisedDesign:
        """At these coefficients of one target, with a tangent for each of the unknowns so named."""
        terms = [(float(coef[place]), column) for place, column in moving_columns(base).items()]
        terms += [(1.0, base.offset)] if base.offset else []

        def tangent(name: str) -> Product:
            # Where a term is finite and its slope is not, as x^k at 0, the term does not move.
            slopes = [
                (b, call(OR_ZERO, derivative(one, name))) for b, one in terms if name in unknowns_in(one)
            ]
            return ((Tangent(Variable(weighted_sum(slopes) if slopes else Constant(0.0))), 0),)

        own: dict[str, Any] = {
            "names": (*base.names, *names),
            "products": [*base.products, *map(tangent, names)],
        }
        return LinearisedDesign(
            **{one.name: getattr(base, one.name) for one in fields(base)} | own, base=base
        )

    @cached_property
    def unknown(self) -> dict[str, float]:
        values = values_in(variable.expression for variable in self.variables)
        return {name: values[name] for name in self.names[len(self.base.names) :]}
