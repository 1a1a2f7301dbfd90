"""What every export shares: the expressions, and names and comments that stay text."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from .._design.design import ProductDesign
from .._design.expression import (
    BINDING,
    COMPARISONS,
    FUNCTIONS,
    PIECES,
    Call,
    Constant,
    Expression,
    Name,
    Notation,
    call,
    label,
    names_in,
    signed,
    walk,
)
from .._design.levels import has_level
from .._errors import InputError
from .._inference.model import FittedModel
from .._inference.original import original_names, undone
from .._kernels.double_double import LARGEST_EXACT_INTEGER
from .equation import MOST_CANCELLATION, expression
from .saved_values import refuse_function

DEFAULT_NAME = "predict"

# What Excel and SQL write alike.
CAPITALISED = {
    **{name: f"{name.upper()}({{a}})" for name in FUNCTIONS},
    "^": "POWER({a},{b})",
    "log": "LN({a})",
    "log2": "(LN({a})/LN(2))",
    # Neither has this or log1p, and the obvious forms lose the digits of a small argument.
    "expm1": "(2*SINH({A}/2)*EXP({A}/2))",
}
EQUATION_SIGNS = {sign: {"==": "=", "!=": "<>"}.get(sign, sign) for sign in COMPARISONS}

BELOW = "below"  # The template for: {c} if {a} < {b}, or else {d}.
_COMPARING = {*COMPARISONS, "min", "max", "ifelse", PIECES}
_LONGEST_SUM = 100  # Compilers and databases limit the depth of an expression, and a long sum is deep.


class Language(Notation, ABC):
    most_cancellation: ClassVar[float] = MOST_CANCELLATION

    def __init__(self, fit: FittedModel, function: str, original: bool) -> None:
        self.check_name(function)
        self.function = function
        self.all_inputs, fit = fit.inputs, fit.pruned
        design = fit.design
        self.fit, self.variables = fit, design.variables if isinstance(design, ProductDesign) else []
        if any(getattr(node, "function", None) for one in self.variables for node in walk(one.expression)):
            refuse_function("exported")
        for name, levels in design.categories.items():
            if any(isinstance(level, int) and abs(level) > LARGEST_EXACT_INTEGER for level in levels):
                raise InputError(f"The levels of {name!r} are too long for float64. Fit them as text.")
        self.sums, errors = zip(
            *(
                expression(fit.predictor, k, BELOW in self.templates, self.most_cancellation)
                for k in range(len(fit.targets))
            ),
            strict=True,
        )
        self.sides = fit.response.expressions
        if original:
            self.sums = tuple(map(undone, self.sides, self.sums))
            self.sides = tuple(map(Name, original_names(fit.response)))
        self.targets = list(map(label, self.sides))
        self.notes = [self.unit_note(name, unit) for name, unit in fit.units.items()]
        self.notes += [f"Its terms cancel, so it can be off by {max(errors):.0e}."] * any(errors)
        self.notes += ["Some terms were redundant, so new rows must relate them as the data did."] * bool(
            fit.redundant
        )

    def unit_note(self, name: str, unit: str) -> str:
        return f"{name} is in {unit}."

    def check_name(self, function: str) -> None:
        if function != DEFAULT_NAME:
            raise InputError("Only an export to C or Python is a function, and so has a name.")

    @abstractmethod
    def source(self) -> str: ...

    @cached_property
    def texts(self) -> set[str]:
        """The inputs that are text."""
        categories = self.fit.design.categories
        return {name for name in categories.keys() - self.fit.units if isinstance(categories[name][-1], str)}

    @property
    def known(self) -> str:
        """What is 0 for a category never seen, or a missing number that a comparison would hide."""
        categories = self.fit.design.categories
        counts = [
            self.text(_shallow(call("+", *(has_level(one.expression, k) for k in one.levels))), BINDING["^"])
            for one in self.variables
            if one.levels
        ]
        compared = (
            node for one in self.sums for node in walk(one) if getattr(node, "name", "") in _COMPARING
        )
        return "*".join(counts + self.presence(set(names_in(list(compared))) - categories.keys()))

    def presence(self, hidden: set[str]) -> list[str]:
        """Factors that are 0 if one of these inputs is missing."""
        return [self.text(call("==", Name(name), Name(name))) for name in self.fit.inputs if name in hidden]

    def _written(self, node: Expression) -> tuple[str, int]:
        match node:
            case Call("==", (Name(name) as date, Constant(str() as level))) if name in self.fit.units:
                days = (np.datetime64(level) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
                node = call("==", date, days)
            case Call("ifelse", (test, yes, no)):
                node = (
                    Call(BELOW, (Constant(0.0), call("abs", test), yes, no))
                    if BELOW in self.templates
                    else node
                )
            case Call("*", (Constant(1), factor)):
                return self._written(factor)
            case Call(name, (x, *pieces)) if name == PIECES:
                # By bisection, which keeps the nesting shallow and finds a piece quickly.
                middle = len(pieces) // 4 * 2 + 1 - 2 * (len(pieces) % 4 == 1)
                sides = (
                    Call(name, (x, *side)) if side[1:] else side[0]
                    for side in (pieces[:middle], pieces[middle + 1 :])
                )
                node = Call(BELOW, (x, pieces[middle], *sides))
        return super()._written(node)

    def value(self, target: int, line_break: str = "") -> str:
        return self.broken(self.sums[target], line_break)

    def broken(self, node: Expression, line_break: str) -> str:
        """With that between the terms of its sum."""
        node = _shallow(node)
        first, *rest = node.arguments if isinstance(node, Call) and node.name == "+" else [node]
        terms = [signed(self.text(term, BINDING["*"])) for term in rest]
        return line_break.join([self.text(first, BINDING["+"]), *terms])

    def template(self, node: Call) -> str | None:
        compares_text = any(isinstance(getattr(argument, "value", 0), str) for argument in node.arguments)
        return (compares_text and self.templates.get("same text")) or super().template(node)


def _shallow(node: Expression) -> Expression:
    while isinstance(node, Call) and node.name == "+" and len(terms := node.arguments) > _LONGEST_SUM:
        node = call(
            "+", *(call("+", *terms[k : k + _LONGEST_SUM]) for k in range(0, len(terms), _LONGEST_SUM))
        )
    return node


def identifiers(names: Sequence[str], reserved: Container[str]) -> list[str]:
    """Distinct, of ASCII letters, digits and underscores, and beginning with a letter."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or f"x{position}"
        word = word if word[0].isalpha() else f"x{word}"
        while word in reserved or word in found:
            word += f"_{position}" if word in found else "_"
        found[word] = None
    return list(found)


def comment(text: str) -> str:
    """One line of ASCII that can neither end a comment nor begin one."""
    escaped = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)
