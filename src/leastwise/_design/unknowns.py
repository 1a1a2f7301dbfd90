"""Unknowns in a formula, such as the k of exp(−k·t): their ranges or starts, and their place in a tree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.column import Kind, column_of, parsed_dates
from .._errors import InputError
from .._kernels.double_double import rounded
from .expression import Call, Constant, Expression, Name

MOST_UNKNOWNS = 50
UNKNOWN_ADVICE = "To have it found, pass unknown={{{0!r}: (low, high)}} or --unknown {0}=LOW..HIGH."


@dataclass(frozen=True)
class Unknown(Constant):
    """A constant whose value is being found. Its `alias` is its name."""


class Sought(NamedTuple):
    """An unknown with a range to search, or with a start and no bounds."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    start: float | None = None


def read_unknowns(given: object) -> tuple[Sought, ...]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(
            f"unknown must be a dict of ranges or starts by name, such as {{'k': (0.01, 10)}}, not "
            f"{given!r:.80}."
        )
    if len(given) > MOST_UNKNOWNS:
        raise InputError(f"There are {len(given):,} unknowns, and {MOST_UNKNOWNS} is the most.")
    return tuple(_sought(name, value) for name, value in given.items())


def _sought(name: str, value: Any) -> Sought:
    ends = list(value) if isinstance(value, list | tuple | np.ndarray) and np.shape(value) else [value]
    try:
        columns = [parsed_dates(column_of(np.array([end]), name), name) for end in ends[:3]]
        numbers = [None if one.kind is Kind.CATEGORY else rounded(one.numbers()).item() for one in columns]
    except (ValueError, TypeError):
        numbers = []
    match numbers:
        case [float() as start] if math.isfinite(start) and ends[0] is value:
            return Sought(name, start=start)
        case [float() as low, float() as high] if -math.inf < low < high < math.inf:
            return Sought(name, low, high)
    raise InputError(
        f"The unknown {name!r} needs a range, as a finite low end and a higher one, or a number to start "
        f"from; not {value!r:.80}."
    )


def unknowns_in(*nodes: Expression | None) -> list[str]:
    """Their names, in order of first use."""
    return list(values_in(nodes))


def values_in(nodes: Iterable[Expression | None]) -> dict[str, float]:
    found: dict[str, float] = {}
    for node in nodes:
        if isinstance(node, Unknown):
            found[node.alias] = float(node.value)
        elif isinstance(node, Call):
            found |= values_in([*node.arguments, *dict(node.keywords).values()])
    return found


def declared(node: Expression, names: Iterable[str]) -> Expression:
    """With these names as unknowns. Their value for now is one that no rule of formulas singles out."""
    if isinstance(node, Name) and node.name in names:
        return Unknown(0.5, node.at, node.name)
    if not isinstance(node, Call):
        return node
    keywords = tuple((key, declared(value, names)) for key, value in node.keywords)
    return replace(node, arguments=tuple(declared(one, names) for one in node.arguments), keywords=keywords)


def at_values(node: Expression, values: Mapping[str, float]) -> Expression:
    if isinstance(node, Unknown):
        return replace(node, value=float(values[node.alias]))
    if not isinstance(node, Call):
        return node
    return replace(node, arguments=tuple(at_values(one, values) for one in node.arguments))
