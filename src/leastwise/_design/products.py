"""From terms to the model's columns, each a product of powers and family members."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

from .._data.dataset import Dataset
from .._errors import InputError, listing
from .bases import Factor, Product, check_term_count
from .expression import BINDING, Call, Expression, Name, names_in, power, text
from .families import Family, Indicators
from .formula import Term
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
) -> tuple[list[Product], list[Variable]]:
    """Learn the variables, and list the columns in order, the intercept (the empty product) first."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    numbers, categories = stats.of(*variables_of(terms))

    columns: dict[Factor, list[Product]] = {}
    for factor in factors:
        if factor.basis:
            basis = factor.basis.placed(partial(stats.uneven_spacing, factor.expressions[0]))
            columns[factor] = basis.products([numbers[e] for e in factor.expressions])
        else:
            variable = categories[factor.expressions[0]]
            if not stats.partial:
                _refuse_identifier(variable, stats.dataset, alone=len(terms) == 1)
            family = Indicators(variable)
            columns[factor] = [((family, level),) for level in range(len(variable.levels))]

    products: dict[frozenset[object], Product] = {frozenset(): ()} if intercept else {}
    for choices in _coded(terms, columns, intercept):
        check_term_count(len(products) + prod(map(len, choices)))
        # As in R, the first factor varies fastest.
        for chosen in itertools.product(*reversed(choices)):
            column = _multiplied(chosen[::-1])
            products.setdefault(frozenset(column), column)
    return list(products.values()), [*numbers.values(), *categories.values()]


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
    members = {
        owner: owner.names
        for owner in dict(atom for p in products for atom in p)
        if isinstance(owner, Family)
    }

    def name(owner: Variable | Family, index: int, alone: bool) -> str:
        if isinstance(owner, Family):
            return members[owner][index]
        if index > 1:
            return text(power(owner.expression, index))
        loose = isinstance(owner.expression, Call) and owner.expression.name in BINDING
        return f"({owner.label})" if loose and not alone else owner.label

    names = [":".join(name(*atom, len(product) == 1) for atom in product) for product in products]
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
