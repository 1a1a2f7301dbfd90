"""Sums of powers in Horner's form, a + x·(b + x·(c + ...)), which needs no `pow` and rounds least."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from .._design.bases import MOST_DEGREE
from .._design.expression import Call, Constant, Expression, call, product

Monomial = Counter[Expression]  # The exponent of each factor.


def nested(node: Expression, bases: list[Expression]) -> Expression:
    """The same function. What its outermost sums are polynomials in is added to the `bases`."""
    if not isinstance(node, Call):
        return node
    if node.name == "+":
        terms = list(map(_monomial, node.arguments))
        if max(max(term.values()) for term in terms) > 1:
            return _horner(terms, bases)
    # A spline has a polynomial for each piece, and only one of them is needed.
    inner = bases if len(node.arguments) < 3 else []
    return replace(node, arguments=tuple(nested(one, inner) for one in node.arguments))


def _monomial(node: Expression) -> Monomial:
    match node:
        case Call("*", (left, right)):
            return _monomial(left) + _monomial(right)
        case Call("^", (base, Constant(float() as exponent))) if exponent in range(2, MOST_DEGREE + 1):
            return Counter({base: int(exponent)})
    return Counter([node])


def _horner(terms: list[Monomial], bases: list[Expression]) -> Expression:
    """In the factor with the highest power. Its coefficients are polynomials in the others."""
    powers = [(k, base) for term in terms for base, k in term.items() if not isinstance(base, Constant)]
    degree, base = max(powers, key=lambda pair: pair[0], default=(0, Constant(0.0)))
    if degree < 2:
        products = [product([nested(one, []) for one in term.elements()]) for term in terms]
        return call("+", *products) if products[1:] else products[0]
    bases.append(x := nested(base, []))
    by_exponent = defaultdict(list)
    for term in terms:
        by_exponent[term.pop(base, 0)].append(term)
    found = _horner(by_exponent[degree], bases)
    for exponent in reversed(range(degree)):
        found = call("*", x, found)
        if exponent in by_exponent:
            lower = _horner(by_exponent[exponent], bases)
            found = call(
                "+", *(lower.arguments if isinstance(lower, Call) and lower.name == "+" else [lower]), found
            )
    return found
