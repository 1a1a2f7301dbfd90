"""From terms to the model's columns, each a product of powers and family members."""

import itertools
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from .._data.column import check_level_count
from .._data.dataset import Dataset
from .._errors import InputError, listing
from .._kernels.float64 import Array
from .bases import Factor, Product, Term, check_term_count
from .coding import Margins, cells_to_learn, coded, in_coded_order, kept_cells, spanned_margins
from .expression import Expression, Name, is_loose, level_tested, power, text, walk
from .families import Family, Indicators
from .formula import TermList, variables_of
from .levels import parts_of_cells
from .smooths import Draft, SmoothBasis, SmoothTerm, as_sum, repeated_lines, term_name
from .splines import BSplines
from .variables import Variable, VariableStats


class ModelTerm(NamedTuple):
    """A term as the formula has it, such as a category or `poly(x, 3)`, with all its columns."""

    factors: tuple[str, ...]
    columns: Array

    @property
    def label(self) -> str:
        return ":".join(self.factors)


class Products(NamedTuple):
    products: list[Product]  # In order, any intercept (the empty product) first.
    variables: list[Variable]
    smooths: tuple[SmoothTerm, ...]
    terms: tuple[ModelTerm, ...]


def learn_products(stats: VariableStats, term_list: TermList) -> Products:
    """Learn the variables, and list the columns."""
    terms, factors = list(term_list.terms or ()), term_list.factors
    spaced = {e for one in factors if one.basis and one.basis.follows_spacing for e in one.expressions}
    sampled = not (stats.partial or stats.dataset.in_memory or stats.dataset.rows.x.devices)
    margins = list(spanned_margins(terms, term_list.intercept or bool(term_list.absorbed)))
    tables = list(map(cells_to_learn, terms, margins))
    numeric, categorical = variables_of(factors)
    extra = [table for table in dict.fromkeys(tables) if table and table not in categorical]
    with_means = not term_list.absorbed
    numbers, categories = stats.of(
        numeric, categorical + extra, spaced, sampled and has_smooths(terms), with_means
    )
    for category in term_list.absorbed if not stats.partial else ():
        _refuse_measurement(categories[category], stats.dataset)
    _check_tested_levels(numeric + categorical, categories)
    families = {expression: Indicators(variable) for expression, variable in categories.items()}
    columns: dict[Factor, list[Product]] = {}
    for factor in dict.fromkeys(factor for term in terms for factor in term):
        if basis := factor.basis:
            basis = (
                basis.placed(list(map(stats.spacing, factor.expressions))) if basis.follows_spacing else basis
            )
            columns[factor] = basis.products([numbers[e] for e in factor.expressions])
        else:
            family = families[factor.expressions[0]]
            check_level_count(family.variable.label, len(family.variable.levels))
            if not stats.partial:
                _refuse_identifier(family.variable, stats.dataset, alone=len(terms) == 1)
            columns[factor] = in_coded_order(family, factor.coding)

    products: dict[object, Product] = {frozenset(): ()} if term_list.intercept else {}
    drafts, contrasts, ends = list[Draft](), dict[Factor, list[Product]](), [len(products)]
    for term, spanned, table in zip(terms, margins, tables, strict=True):
        choices = _choices(term, spanned, columns, contrasts, categories[table] if table else None)
        check_term_count(len(products) + prod(map(len, choices)))
        own = _drafts(term, choices)
        drafts += own
        for column in [column for draft in own for column in draft.columns] or _crossed(choices):
            products.setdefault(column if len(column) == 1 else frozenset(column), column)
        ends.append(len(products))
    kept, smooths = _placed(listed := list(products.values()), drafts, [()] * bool(term_list.absorbed))
    if len(kept) < len(listed):
        ends = np.append(0, np.cumsum(list(map(set(kept).__contains__, listed))))[ends].tolist()
    numeric_labels = {factor.label for factor in columns if factor.basis}
    labels = {f: f"C({f.label})" if not f.basis and f.label in numeric_labels else f.label for f in columns}
    spans = zip(terms, itertools.pairwise(ends), strict=True)
    model_terms = tuple(
        ModelTerm(tuple(map(labels.__getitem__, term)), np.arange(*span)) for term, span in spans
    )
    # A table with empty cells stays a variable, so that a new row in one of them is refused.
    for table in extra:
        if len(categories[table].levels) == prod(
            len(categories[one].levels) for one in parts_of_cells(table)
        ):
            del categories[table]
    return Products(kept, [*numbers.values(), *categories.values()], smooths, model_terms)


def _check_tested_levels(expressions: list[Expression], categories: dict[Expression, Variable]) -> None:
    for name, level in filter(None, (level_tested(node) for one in expressions for node in walk(one))):
        if level not in (variable := categories[Name(name)]).places:
            raise InputError(f"{name!r} is never {level!r}. Its levels are {listing(variable.levels)}.")


def _choices(
    term: Term,
    margins: Margins,
    columns: dict[Factor, list[Product]],
    contrasts: dict[Factor, list[Product]],
    cells: Variable | None,
) -> list[list[Product]]:
    """The columns of each factor. If only some cells are kept, the first category has those."""
    check_term_count(0 if cells else prod(len(columns[factor]) for factor in term if not factor.basis))
    if (kept := kept_cells(term, margins, columns, cells)) is None:
        return coded(term, margins, columns, contrasts)
    first = next(factor for factor in term if not factor.basis)
    return [
        list(map(_multiplied, kept)) if factor is first else columns[factor] if factor.basis else [()]
        for factor in term
    ]


def _crossed(choices: list[list[Product]]) -> list[Product]:
    """As in R, the first factor varies fastest."""
    if len(choices) == 1:
        return choices[0]
    return [_multiplied(chosen[::-1]) for chosen in itertools.product(*reversed(choices))]


def _drafts(term: Term, choices: list[list[Product]]) -> list[Draft]:
    """If the term has a smooth factor: a curve for each column of the other factors."""
    for place, (basis, *_) in enumerate(term):
        if isinstance(basis, SmoothBasis):
            own, others = choices[place], choices[:place] + choices[place + 1 :]
            families = cast(tuple[BSplines, ...], tuple(family for family, _ in own[0]))
            return [Draft(basis, families, by, [column + by for column in own]) for by in _crossed(others)]
    return []


def _placed(
    products: list[Product], drafts: list[Draft], implied: list[Product]
) -> tuple[list[Product], tuple[SmoothTerm, ...]]:
    """The columns that are kept, and the smooth terms among them. The model spans the `implied` too."""
    if not drafts:
        return products, ()
    smooth = {column for draft in drafts for column in draft.columns}
    plain = implied + [column for column in products if column not in smooth]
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


def _refuse_measurement(variable: Variable, dataset: Dataset) -> None:
    """Some packages put instruments after the bar. As categories, they would absorb nearly every row."""
    count, levels = len(variable.levels), variable.levels
    fractional = isinstance(levels[0], float) and any(level % 1 for level in levels[:99])
    if 2 * count > dataset.count and not dataset.counted and (fractional or count == dataset.count):
        raise InputError(
            f"What follows the bar is absorbed as categories, but {variable.label!r} has {count:,} values in "
            f"{dataset.count:,} rows. Instrumental variables are not supported."
        )


def product_names(products: list[Product]) -> tuple[str, ...]:
    def name(owner: Variable | Family, index: int, alone: bool) -> str:
        if not isinstance(owner, Variable):
            return owner.names[index]
        if index > 1:
            return text(power(owner.expression, index))
        return f"({owner.label})" if not alone and is_loose(owner.expression) else owner.label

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
