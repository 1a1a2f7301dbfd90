"""What every export shares: the expressions, and names and comments that stay text."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from functools import cached_property

from .._design.design import ProductDesign
from .._design.expression import BINDING, Call, Constant, Expression, Notation, call, product, signed, walk
from .._model.estimates import Estimates
from .._presentation.equation import expression
from .._saving.values import refuse_function

_LONGEST_SUM = 100  # Compilers and databases limit the depth of an expression, and a long sum is deep.


class Language(Notation, ABC):
    def __init__(self, fit: Estimates) -> None:
        design = fit.curve.design
        self.fit, self.variables = fit, design.variables if isinstance(design, ProductDesign) else []
        if any(getattr(node, "function", None) for one in self.variables for node in walk(one.expression)):
            refuse_function("exported")
        self.sums, errors = zip(*(expression(fit.curve, k) for k in range(len(fit.targets))), strict=True)
        self.notes = [f"{name} is in {unit}." for name, unit in fit.units.items()]
        self.notes += [f"Its terms cancel, so it can be off by {max(errors):.0e}."] * any(errors)
        self.notes += ["Some terms were redundant, so new rows must relate them as the data did."] * bool(
            fit.redundant
        )

    @abstractmethod
    def source(self) -> str: ...

    @cached_property
    def texts(self) -> set[str]:
        """The inputs that are text."""
        return {one.label for one in self.variables if any(isinstance(level, str) for level in one.levels)}

    @property
    def known(self) -> str:
        """What is 0 for a category that the fit never saw, which must not pass for the base level."""
        counts = [
            _shallow(call("+", *(call("==", one.expression, Constant(level)) for level in one.levels)))
            for one in self.variables
            if one.levels
        ]
        return self.text(product(counts)) if counts else ""

    def value(self, target: int, line_break: str = "") -> str:
        node = _shallow(self.sums[target])
        first, *rest = node.arguments if isinstance(node, Call) and node.name == "+" else [node]
        terms = [signed(self.text(term, BINDING["*"])) for term in rest]
        return line_break.join([self.text(first, BINDING["+"]), *terms])

    def template(self, node: Call) -> str | None:
        compares_text = any(isinstance(getattr(own, "value", 0), str) for own in node.arguments)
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
