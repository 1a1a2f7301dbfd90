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
from functools import cache, reduce
from typing import ClassVar, NamedTuple

import numpy as np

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
from .._design.families import Family, Indicators
from .._design.powers import ChebyshevBasis
from .._design.splines import BSplines
from .._errors import InputError
from .._inference.model import FittedModel
from .._inference.predictor import LinearPredictor
from .._kernels.float64 import ROUNDOFF
from .._problem.absorption import Numbering
from .._solvers.cholesky import NEGLIGIBLE

MOST_CANCELLATION = 100  # Of the terms beside their sum, which then keeps 13 digits.
MOST_EFFECTS = 10_000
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
    templates: ClassVar = {"ifelse": "({b} if {a} else {c})"}


def equation(fit: FittedModel, target: int) -> str:
    if np.isnan(fit.coef[:1, target]).any():  # It had no rows.
        return f"{_Pasteable().text(fit.response.expressions[target])} = nan"
    right, rounding = expression(fit.pruned.predictor, target)
    # Points in clusters far apart can leave no form that float64 evaluates well.
    caveat = f"  # terms cancel: off by up to {rounding:.0e}, unlike predict" if rounding else ""
    return f"{_Pasteable().text(fit.response.expressions[target])} = {_Pasteable().text(right)}{caveat}"


def expression(
    predictor: LinearPredictor,
    target: int,
    branches: bool = False,
    most_cancellation: float = MOST_CANCELLATION,
) -> tuple[Expression, float]:
    """The right side, and its rounding error if that is more than a billionth of the target's size.

    With `branches`, a spline chooses its piece.
    """
    coef = predictor.coef[:, target].fractions()
    design, target_size = predictor.design, Fraction(predictor.sizes[1][target])
    forms = (
        _product_forms(design, coef) if isinstance(design, ProductDesign) else _plain_forms(predictor, coef)
    )
    tried = []
    for pieces in forms:
        shares = [abs(piece.weight) * Fraction(piece.size) / target_size for piece in pieces]
        kept = [piece for piece, share in zip(pieces, shares, strict=True) if share > NEGLIGIBLE]
        tried.append((sum(shares), kept))
        if sum(shares) <= most_cancellation:
            break
    cancellation, pieces = min(tried, key=lambda form: form[0])
    rounding = 10 * ROUNDOFF * float(cancellation)
    pieces = pieces + ([_Piece(_ONE, (design.offset,))] if design.offset else [])
    if predictor.effects:
        pieces += _effects(predictor, target)
    return _written(pieces, branches), rounding * float(target_size) if rounding > 1e-9 else 0


def _effects(predictor: LinearPredictor, target: int) -> list[_Piece]:
    assert predictor.effects
    if (count := len(predictor.effects.values)) > MOST_EFFECTS:
        raise InputError(f"{count:,} absorbed effects are too many to write out. They are in fit.effects.")
    return [
        _Piece(Fraction(value), members=((family, k),))
        for category, span in Numbering.of(predictor.design).spans.items()
        for family, values in [(Indicators(category), predictor.effects.values[span, target])]
        for k, value in enumerate(np.nan_to_num(values, nan=np.nanmean(values)).tolist())
    ]


def _plain_forms(predictor: LinearPredictor, coef: list[Fraction]) -> Iterator[list[_Piece]]:
    scaling, design = predictor.scaling, predictor.design
    slopes = slice(design.intercept, scaling.terms)
    means, spreads = scaling.shift[slopes].tolist(), (1 / scaling.scale[slopes]).tolist()
    nearby = [
        round(mean, 1 - math.floor(math.log10(spread))) for mean, spread in zip(means, spreads, strict=True)
    ]
    for centres in ([0.0] * len(means), nearby):
        constant = coef[0] * design.intercept + sum(
            b * Fraction(c) for b, c in zip(coef[slopes], centres, strict=True)
        )
        columns = zip(design.inputs, coef[slopes], centres, means, spreads, strict=True)
        yield [
            _Piece(constant),
            *(
                _Piece(b, (minus(Name(name), c),), abs(mean - c) + spread)
                for name, b, c, mean, spread in columns
            ),
        ]


def _product_forms(design: ProductDesign, coef: list[Fraction]) -> Iterator[list[_Piece]]:
    for form in (_plain_powers, _shifted_powers, _chebyshev_roots):
        tables = {owner: form(owner) for owner in design.owners if isinstance(owner, ChebyshevBasis)}
        like: dict[object, _Piece] = {}
        for weight, working_term in zip(coef, design.working_terms, strict=True):
            choices = [
                tables[owner][index - owner.lowest]
                if isinstance(owner, ChebyshevBasis)
                else [_Piece(_ONE, members=((owner, index),))]
                for owner, index in working_term
            ]
            for chosen in itertools.product(*choices):
                piece = reduce(_Piece.times, chosen, _Piece(weight))
                key = piece.factors, piece.members
                like[key] = piece._replace(weight=piece.weight + like[key].weight) if key in like else piece
        yield list(like.values())


def _plain_powers(chebyshev_basis: ChebyshevBasis) -> list[list[_Piece]]:
    """Each working column of the basis as a sum of pieces. The other forms give the same."""
    x = chebyshev_basis.variable
    return [
        [
            _Piece(weight, _raised(x.expression, k), x.size**k)
            for k, weight in enumerate(row, chebyshev_basis.lowest)
        ]
        for row in chebyshev_basis.in_powers()
    ]


def _shifted_powers(chebyshev_basis: ChebyshevBasis) -> list[list[_Piece]]:
    base, t = _raised(chebyshev_basis.variable.expression, chebyshev_basis.lowest), _mapped(chebyshev_basis)
    return [
        [_Piece(weight, base + _raised(t, k), chebyshev_basis.size()) for k, weight in enumerate(row)]
        for row in chebyshev_basis.in_powers(*chebyshev_basis.domain)
    ]


def _chebyshev_roots(chebyshev_basis: ChebyshevBasis) -> list[list[_Piece]]:
    base, t = _raised(chebyshev_basis.variable.expression, chebyshev_basis.lowest), _mapped(chebyshev_basis)

    def piece(degree: int) -> _Piece:
        roots = [math.sin(math.pi * (2 * k + 1 - degree) / (2 * degree)) for k in range(degree)]
        lead = 2 ** max(degree - 1, 0)
        return _Piece(
            Fraction(lead), base + tuple(minus(t, root) for root in roots), chebyshev_basis.size() / lead
        )

    return [[piece(degree)] for degree in range(chebyshev_basis.highest - chebyshev_basis.lowest + 1)]


def _raised(base: Expression, exponent: int) -> tuple[Expression, ...]:
    return (power(base, exponent),) if exponent else ()


def _mapped(chebyshev_basis: ChebyshevBasis) -> Expression:
    centre, radius = chebyshev_basis.domain
    return call("/", minus(chebyshev_basis.variable.expression, centre), radius)


def _written(pieces: list[_Piece], branches: bool) -> Expression:
    """Pieces that differ only in the member of their last family are written by that family, together."""
    groups: dict[tuple[tuple[Expression, ...], Family | None], dict[int, float]] = defaultdict(dict)

    def summed(family: Family, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        return family.piecewise(weights) if branches else family.combination(weights)

    @cache
    def alone(family: Family, index: int) -> Expression:
        terms = [term for term in summed(family, {index: 1.0}) if term[0]]
        return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else weighted_sum(terms)

    for piece in pieces:
        members = sorted(piece.members, key=lambda member: isinstance(member[0], BSplines))
        others = tuple(alone(*member) for member in members[:-1])
        family, index = members[-1] if members else (None, 0)
        weights = groups[piece.factors + others, family]
        weights[index] = weights.get(index, 0) + float(piece.weight)
    terms = [
        (weight, product([factor for factor in (*factors, term) if factor != _UNIT]))
        for (factors, family), weights in groups.items()
        for weight, term in (summed(family, weights) if family else [(weights[0], _UNIT)])
        if weight
    ]
    return weighted_sum(terms) if terms else Constant(0.0)
