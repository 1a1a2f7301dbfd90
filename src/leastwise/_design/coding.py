"""Which columns a term of categories has, so that it adds to the terms before it and repeats none of them.

Think of a term as a table with a cell for each combination of levels, times its numeric factors. The same
factors with fewer categories are its margins. A cell is left out if the categories in which it is not at
the base level form a margin that the model already spans. For a main effect that is the base level, and
for `a*b` the first row and column, as in R (Chambers and Hastie, 1992). Unlike R's rule, it never leaves a
redundant column.

If one margin is all that is spanned, as for `a:b` alone or `a/b`, the cells that have no rows are left out,
and the first of the others in each part of that margin is the base.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError, listing
from .._kernels.float64 import Array
from .bases import Factor, Product, Term
from .expression import Call, Expression
from .families import Combinations, Indicators
from .levels import CELLS, Coding, shown_level
from .variables import Variable

_MOST_CONTRASTS = {"poly": 95, "sum": 1000, "helmert": 1000}
_DEGREES = {1: "linear", 2: "quadratic", 3: "cubic"}

Margins = list[frozenset[Expression]]


def categories_of_term(term: Term) -> list[Expression]:
    return [factor.expressions[0] for factor in term if not factor.basis]


def spanned_margins(terms: Sequence[Term], constant: bool) -> Iterator[Margins]:
    """For each term, the largest of its margins that the terms before it span."""
    earlier: dict[frozenset[Factor], set[frozenset[Expression]]] = defaultdict(set)
    earlier[frozenset()].update([frozenset()] * constant)
    for term in terms:
        own, alike = frozenset(categories_of_term(term)), earlier[frozenset(f for f in term if f.basis)]
        shared = {own & other for other in alike}
        yield [margin for margin in shared if not any(margin < other for other in shared)]
        alike.add(own)


def cells_to_learn(term: Term, margins: Margins) -> Expression | None:
    """The crossing of its categories, if its columns depend on which cells have rows."""
    categories = categories_of_term(term)
    contrasted = any(factor.coding.contrasts != "treatment" for factor in term)
    is_table = len(categories) > 1 and len(margins) <= 1 and not contrasted
    return Call(CELLS, tuple(categories)) if is_table else None


def in_coded_order(family: Indicators, coding: Coding) -> list[Product]:
    """A column for each level, the base first."""
    variable, places = family.variable, list(range(len(family.variable.levels)))
    chooses_base = coding.base is not None or coding.position is not None
    known = (
        {shown_level(level): k for k, level in enumerate(variable.levels)}
        if chooses_base or coding.order
        else {}
    )
    if order := dict.fromkeys(map(shown_level, coding.order)):
        if lacking := [name for name in known if name not in order]:
            raise InputError(
                f"levels= must list every level of {variable.label!r}, and lacks {listing(lacking)}."
            )
        places = [known[name] for name in order if name in known]
    if chooses_base:
        by_place = places[coding.position or 0] if coding.position in range(len(places)) else None
        if (
            base := by_place if coding.base is None else known.get(shown_level(coding.base), by_place)
        ) is None:
            named = "such level" if coding.base is None else f"level {coding.base!r}"
            raise InputError(
                f"{variable.label!r} has no {named} for a base. Its levels are {listing(variable.levels)}."
            )
        places.sort(key=lambda place: place != base)
    return [((family, place),) for place in places]


def compared(levels: list[Product], coding: Coding) -> list[Product]:
    """The columns that compare these levels: one fewer than there are."""
    if (contrasts := coding.contrasts) == "treatment" or len(levels) == 1:
        return levels[1:] or levels * coding.keeps_lone
    family, places, count = levels[0][0][0], [place for ((_, place),) in levels], len(levels)
    assert isinstance(family, Indicators)
    if count > _MOST_CONTRASTS[contrasts]:
        raise InputError(f"{contrasts.title()} contrasts take at most {_MOST_CONTRASTS[contrasts]:,} levels.")
    names = [shown_level(family.variable.levels[place]) for place in places]
    if contrasts == "sum":
        rows, names = np.eye(count)[:-1] - np.eye(count)[-1], [f"S.{name}" for name in names[:-1]]
    elif contrasts == "helmert":
        rows, names = (
            (np.diag(np.arange(count)) - np.tri(count, k=-1))[1:],
            [f"H.{name}" for name in names[1:]],
        )
    else:
        rows, names = _orthonormal_powers(count), [_DEGREES.get(k, f"degree {k}") for k in range(1, count)]
    combined = Combinations(family, rows[:, np.argsort(places)], [f"{family.stem}[{name}]" for name in names])
    return [((combined, k),) for k in range(count - 1)]


def _orthonormal_powers(count: int) -> Array:
    """Of evenly spaced levels, from the first power up, by Arnoldi's process."""
    rows, scores = np.full((1, count), count**-0.5), np.arange(count) - (count - 1) / 2
    for _ in range(1, count):
        row = scores * rows[-1]
        for _ in range(2):
            row -= rows @ row @ rows
        rows = np.vstack([rows, row / np.linalg.norm(row)])
    return np.where(abs(rows[1:]) < 1e-15 * (count < 30), 0, rows[1:])


def coded(
    term: Term,
    margins: Margins,
    columns: Mapping[Factor, list[Product]],
    contrasts: dict[Factor, list[Product]],
) -> list[list[Product]]:
    """The columns of each factor. A category is `compared` where the rest of the term is spanned."""
    own = set(categories_of_term(term))
    choices = []
    for factor in term:
        if factor.basis or not any(own - {factor.expressions[0]} <= margin for margin in margins):
            choices.append(columns[factor])
        else:
            if factor not in contrasts:
                contrasts[factor] = compared(columns[factor], factor.coding)
            choices.append(contrasts[factor])
    return choices


def kept_cells(
    term: Term, margins: Margins, columns: Mapping[Factor, list[Product]], cells: Variable | None
) -> list[tuple[Product, ...]] | None:
    """A column of each category for each cell that is kept. None if `coded` says all there is to say."""
    factors, categories = [factor for factor in term if not factor.basis], categories_of_term(term)
    if not cells and all(len(margin) >= len(set(categories)) - 1 for margin in margins):
        return None
    levels = [columns[factor] for factor in factors]
    if not cells:
        every = (cell[::-1] for cell in itertools.product(*reversed(levels)))
        return [
            cell
            for cell in every
            if not any(
                all(
                    name in margin or one is own[0]
                    for name, one, own in zip(categories, cell, levels, strict=True)
                )
                for margin in margins
            )
        ]
    ranks: list[dict[Any, int]] = [
        {family.variable.levels[place]: rank for rank, ((family, place),) in enumerate(own)}  # type: ignore[union-attr]
        for own in levels
    ]
    present = sorted(
        ([own[level] for own, level in zip(ranks, cell, strict=True)] for cell in cells.levels),
        key=lambda cell: cell[::-1],
    )
    if margins:
        bases: dict[tuple[int, ...], list[int]] = {}
        for cell in present:
            part = tuple(k for k, name in zip(cell, categories, strict=True) if name in margins[0])
            bases.setdefault(part, cell)
        left_out = set(map(tuple, bases.values()))
        present = [cell for cell in present if tuple(cell) not in left_out]
    return [tuple(own[k] for own, k in zip(levels, cell, strict=True)) for cell in present]
