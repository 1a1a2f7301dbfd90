"""A fitted model as an expression that gives the same predictions when it is pasted elsewhere.

Plain powers of x are the easiest to read, but their terms can cancel every digit. So the plainest
form that does not cancel is chosen: powers of x, powers of x shifted and scaled, or the Chebyshev
polynomials that `predict` uses, as products of their roots.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from .._design.design import ProductDesign
from .._design.expression import (
    Constant,
    Expression,
    Name,
    Notation,
    call,
    minus,
    power,
    product,
    weighted_sum,
)
from .._design.families import Family
from .._design.powers import Ladder
from .._inference.model import Estimates
from .._inference.predictor import Curve
from .._kernels.float64 import ROUNDOFF
from .._solvers.cholesky import NEGLIGIBLE

_MOST_CANCELLATION = 100  # Of the terms beside their sum, which then keeps 13 digits.
_ONE = Fraction(1)
_UNIT = Constant(1.0)


class _Piece(NamedTuple):
    """weight · factors · member, where the product of the factors gets about as large as `size`."""

    weight: Fraction
    factors: tuple[Expression, ...] = ()
    size: float = 1.0
    members: tuple[tuple[Family, int], ...] = ()

    def times(self, other: _Piece) -> _Piece:
        return _Piece(
            self.weight * other.weight,
            self.factors + other.factors,
            self.size * other.size,
            self.members + other.members,
        )


class _Pasteable(Notation):
    signs = Notation.signs | {"^": "**"}


def equation(fit: Estimates, target: int) -> str:
    right, rounding = expression(fit.curve, target)
    # Points in clusters far apart can leave no form that float64 evaluates well.
    caveat = f"  # terms cancel: off by up to {rounding:.0e}, unlike predict" if rounding else ""
    return f"{_Pasteable().text(fit.responses[target])} = {_Pasteable().text(right)}{caveat}"


def expression(curve: Curve, target: int) -> tuple[Expression, float]:
    """The right side, and its rounding error if that is more than a billionth of the target's size."""
    coef = curve.coef[:, target].fractions()
    design, target_size = curve.design, Fraction(curve.sizes[1][target])
    forms = _product_forms(design, coef) if isinstance(design, ProductDesign) else _plain_forms(curve, coef)
    tried = []
    for pieces in forms:
        shares = [abs(piece.weight) * Fraction(piece.size) / target_size for piece in pieces]
        kept = [piece for piece, share in zip(pieces, shares, strict=True) if share > NEGLIGIBLE]
        tried.append((sum(shares), kept))
        if sum(shares) <= _MOST_CANCELLATION:
            break
    cancellation, pieces = min(tried, key=lambda form: form[0])
    rounding = 10 * ROUNDOFF * float(cancellation)
    return _written(pieces), rounding * float(target_size) if rounding > 1e-9 else 0


def _plain_forms(curve: Curve, coef: list[Fraction]) -> Iterator[list[_Piece]]:
    scaling, design = curve.scaling, curve.design
    own = slice(design.intercept, scaling.terms)
    means, spreads = scaling.shift[own].tolist(), (1 / scaling.scale[own]).tolist()
    nearby = [
        round(mean, 1 - math.floor(math.log10(spread))) for mean, spread in zip(means, spreads, strict=True)
    ]
    for centres in ([0.0] * len(means), nearby):
        constant = coef[0] * design.intercept + sum(
            b * Fraction(c) for b, c in zip(coef[own], centres, strict=True)
        )
        columns = zip(design.inputs, coef[own], centres, means, spreads, strict=True)
        yield [
            _Piece(constant),
            *(
                _Piece(b, (minus(Name(name), c),), abs(mean - c) + spread)
                for name, b, c, mean, spread in columns
            ),
        ]


def _product_forms(design: ProductDesign, coef: list[Fraction]) -> Iterator[list[_Piece]]:
    for form in (_plain_powers, _shifted_powers, _chebyshev_roots):
        tables = {owner: form(owner) for owner in design.owners if isinstance(owner, Ladder)}
        like: dict[object, _Piece] = {}
        for weight, stand_in in zip(coef, design.substitution.stand_ins, strict=True):
            choices = [
                tables[owner][index - owner.lowest]
                if isinstance(owner, Ladder)
                else [_Piece(_ONE, members=((owner, index),))]
                for owner, index in stand_in
            ]
            for chosen in itertools.product(*choices):
                piece = reduce(_Piece.times, chosen, _Piece(weight))
                key = piece.factors, piece.members
                like[key] = piece._replace(weight=piece.weight + like[key].weight) if key in like else piece
        yield list(like.values())


def _plain_powers(ladder: Ladder) -> list[list[_Piece]]:
    """Each stand-in of the ladder as a sum of pieces. The other forms give the same."""
    x = ladder.variable
    return [
        [_Piece(weight, _raised(x.expression, k), x.size**k) for k, weight in enumerate(row, ladder.lowest)]
        for row in ladder.in_powers()
    ]


def _shifted_powers(ladder: Ladder) -> list[list[_Piece]]:
    base, t = _raised(ladder.variable.expression, ladder.lowest), _mapped(ladder)
    return [
        [_Piece(weight, base + _raised(t, k), ladder.size()) for k, weight in enumerate(row)]
        for row in ladder.in_powers(*ladder.frame)
    ]


def _chebyshev_roots(ladder: Ladder) -> list[list[_Piece]]:
    base, t = _raised(ladder.variable.expression, ladder.lowest), _mapped(ladder)

    def piece(degree: int) -> _Piece:
        roots = [math.sin(math.pi * (2 * k + 1 - degree) / (2 * degree)) for k in range(degree)]
        lead = 2 ** max(degree - 1, 0)
        return _Piece(Fraction(lead), base + tuple(minus(t, root) for root in roots), ladder.size() / lead)

    return [[piece(degree)] for degree in range(ladder.highest - ladder.lowest + 1)]


def _raised(base: Expression, exponent: int) -> tuple[Expression, ...]:
    return (power(base, exponent),) if exponent else ()


def _mapped(ladder: Ladder) -> Expression:
    centre, radius = ladder.frame
    return call("/", minus(ladder.variable.expression, centre), radius)


def _written(pieces: list[_Piece]) -> Expression:
    """Pieces that differ only in the member of their last family are written by that family, together."""
    groups: dict[tuple[tuple[Expression, ...], Family | None], dict[int, float]] = defaultdict(dict)
    for piece in pieces:
        others = tuple(_alone(*member) for member in piece.members[:-1])
        family, index = piece.members[-1] if piece.members else (None, 0)
        groups[piece.factors + others, family][index] = float(piece.weight)
    terms = [
        (weight, product([factor for factor in (*factors, term) if factor != _UNIT]))
        for (factors, family), weights in groups.items()
        for weight, term in (family.combination(weights) if family else [(weights[0], _UNIT)])
        if weight
    ]
    return weighted_sum(terms) if terms else Constant(0.0)


def _alone(family: Family, index: int) -> Expression:
    terms = [term for term in family.combination({index: 1.0}) if term[0]]
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else weighted_sum(terms)
