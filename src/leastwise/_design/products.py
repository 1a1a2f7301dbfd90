"""From terms to the model's columns, each a product of powers and family members."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import cast

import numpy as np

from .._data.dataset import Dataset
from .._errors import InputError, listing
from .bases import Factor, Product, check_term_count, members_of
from .expression import BINDING, Call, Expression, Name, names_in, power, text
from .families import Family, Indicators
from .formula import Term
from .smooths import Draft, SmoothBasis, SmoothTerm, as_sum, repeated_lines, term_name
from .splines import BSplines
from .variables import Variable, VariableStats


def variables_of(terms: Sequence[Term]) -> tuple[list[Expression], list[Name]]:
    """The numeric ones, and the categories."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    numeric = list(dict.fromkeys(e for factor in factors if factor.basis for e in factor.expressions))
    # The range of x is wanted also where the model has only log(x).
    return list(dict.fromkeys([*numeric, *map(Name, names_in(numeric))])), [
        e for factor in factors if not factor.basis for e in factor.expressions if isinstance(e, Name)
    ]


def learn_products(
    stats: VariableStats, terms: list[Term], intercept: bool
) -> tuple[list[Product], tuple[SmoothTerm, ...], list[Variable]]:
    """Learn the variables, and list the columns in order, the intercept (the empty product) first."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    spaced = {e for basis, expressions in factors if basis and basis.follows_spacing for e in expressions}
    sampled = not (stats.partial or stats.dataset.in_memory or stats.dataset.rows.x.devices)
    numbers, categories = stats.of(*variables_of(terms), spaced, sampled and has_smooths(terms))
    columns: dict[Factor, list[Product]] = {}
    for factor in factors:
        if basis := factor.basis:
            basis = (
                basis.placed(list(map(stats.spacing, factor.expressions))) if basis.follows_spacing else basis
            )
            columns[factor] = basis.products([numbers[e] for e in factor.expressions])
        else:
            variable = categories[factor.expressions[0]]
            if not stats.partial:
                _refuse_identifier(variable, stats.dataset, alone=len(terms) == 1)
            columns[factor] = members_of(Indicators(variable))

    products: dict[object, Product] = {frozenset(): ()} if intercept else {}
    drafts: list[Draft] = []
    for term, choices in zip(terms, _coded(terms, columns, intercept), strict=True):
        check_term_count(len(products) + prod(map(len, choices)))
        own = _drafts(term, choices)
        drafts += own
        for column in [column for draft in own for column in draft.columns] or _crossed(choices):
            products.setdefault(column if len(column) == 1 else frozenset(column), column)
    return *_placed(list(products.values()), drafts), [*numbers.values(), *categories.values()]


def _crossed(choices: list[list[Product]]) -> list[Product]:
    """As in R, the first factor varies fastest."""
    if len(choices) == 1:
        return choices[0]
    return [_multiplied(chosen[::-1]) for chosen in itertools.product(*reversed(choices))]


def _drafts(term: Term, choices: list[list[Product]]) -> list[Draft]:
    """If the term has a smooth factor: a curve for each column of the other factors."""
    for place, (basis, _) in enumerate(term):
        if isinstance(basis, SmoothBasis):
            own, others = choices[place], choices[:place] + choices[place + 1 :]
            families = cast(tuple[BSplines, ...], tuple(family for family, _ in own[0]))
            return [Draft(basis, families, by, [column + by for column in own]) for by in _crossed(others)]
    return []


def _placed(products: list[Product], drafts: list[Draft]) -> tuple[list[Product], tuple[SmoothTerm, ...]]:
    """The columns that are kept, and the smooth terms among them."""
    if not drafts:
        return products, ()
    smooth = {column for draft in drafts for column in draft.columns}
    plain = [column for column in products if column not in smooth]
    left_out = repeated_lines(drafts, plain)
    products = [column for column in products if column not in left_out]
    places = dict(zip(products, itertools.count()))
    multipliers = [product_names([one.multiplier])[0] if one.multiplier else "" for one in drafts]
    names = [term_name([family.variable.label for family in one.families]) for one in drafts]
    periods = {
        name: {one.basis.period for one, other in zip(drafts, names, strict=True) if other == name}
        for name in set(names)
    }
    names = [
        f"{name[:-1]}, period={one.basis.period:g})" if one.basis.period and len(periods[name]) > 1 else name
        for name, one in zip(names, drafts, strict=True)
    ]
    labels = distinct_names(
        [f"{name}:{by}" if by else name for name, by in zip(names, multipliers, strict=True)]
    )
    present = set(map(frozenset, plain))
    for label, by, one in zip(labels, multipliers, drafts, strict=True):
        if not as_sum(frozenset(one.multiplier), present):
            raise InputError(
                f"{label} takes its height from {by or 'the intercept'}, which the model lacks. Add it."
            )
    return products, tuple(
        SmoothTerm(label, np.array([places[c] for c in one.columns if c in places]), one.families, one.basis)
        for label, one in zip(labels, drafts, strict=True)
    )


def _coded(
    terms: list[Term], columns: dict[Factor, list[Product]], intercept: bool
) -> Iterator[list[list[Product]]]:
    """The columns of each term's factors. A category loses its first level where other terms cover it."""
    covered: set[frozenset[Factor]] = {frozenset()} if intercept else set()
    for term in terms:
        whole = frozenset(term)
        yield [
            # A lone level stays, to be reported as constant.
            columns[factor][1:] or columns[factor]
            if not factor.basis and whole - {factor} in covered
            else columns[factor]
            for factor in term
        ]
        # A term also spans what is left of it without a category, since the levels add up to one.
        covered |= {whole, *(whole - {factor} for factor in term if not factor.basis)}


def _multiplied(parts: tuple[Product, ...]) -> Product:
    exponents: dict[Variable | Family, int] = {}
    for part in parts:
        for owner, index in part:
            exponents[owner] = exponents.get(owner, 0) + index
    return tuple(exponents.items())


def _refuse_identifier(variable: Variable, dataset: Dataset, alone: bool) -> None:
    """A few levels with nothing beside them may be meant as a table of means."""
    count = len(variable.levels)
    if (
        count > (10 if alone else 3)
        and not dataset.counted
        and 2 * count > dataset.count
        and count == dataset.only_usable().count
    ):
        raise InputError(
            f"{variable.label!r} differs in every row ({listing(variable.levels, 2)}), "
            f"so as a category it would fit any data. "
            f"Leave it out, as in '. - {text(variable.expression)}', or convert it to numbers or dates."
        )


def product_names(products: list[Product]) -> tuple[str, ...]:
    def name(owner: Variable | Family, index: int, alone: bool) -> str:
        if not isinstance(owner, Variable):
            return owner.names[index]
        if index > 1:
            return text(power(owner.expression, index))
        loose = isinstance(owner.expression, Call) and owner.expression.name in BINDING
        return f"({owner.label})" if loose and not alone else owner.label

    names = [
        name(*product[0], True) if len(product) == 1 else ":".join(name(*atom, False) for atom in product)
        for product in products
    ]
    return distinct_names([name or "intercept" for name in names])


def distinct_names(names: list[str]) -> tuple[str, ...]:
    """Number the repeats: sin1(t), sin1(t)#2."""
    if len(set(names)) == len(names):
        return tuple(names)
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return tuple(numbered)


def has_smooths(terms: Sequence[Term] | None) -> bool:
    return any(isinstance(factor.basis, SmoothBasis) for term in terms or () for factor in term)
