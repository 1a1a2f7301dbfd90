"""Expressions as text."""

from __future__ import annotations

import keyword
import math
from typing import ClassVar

from .expression import COMPARISONS, Call, Constant, Expression, Name

# How tightly each operator binds. ':' joins terms of a formula, and has no value of its own.
BINDING = dict.fromkeys(COMPARISONS, 1) | {"+": 2, "-": 2, "*": 3, "/": 3, ":": 4, "neg": 5, "^": 6}


_TIGHTEST = 7


class Notation:
    """How to write an expression. This one reads back as a formula, the same to the last bit."""

    signs: ClassVar[dict[str, str]] = {"*": "*", "/": "/", "^": "^"}
    brackets: ClassVar = "({})"
    # For what is not written as in a formula. {a} and {b} are the arguments, {A} and {B} the same as units.
    templates: ClassVar[dict[str, str]] = {}

    def number(self, value: float) -> str:
        return "pi" if value == math.pi else repr(value).removesuffix(".0")

    def string(self, value: str) -> str:
        return repr(value)

    def name(self, name: str) -> str:
        return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"

    def template(self, node: Call) -> str | None:
        return self.templates.get(node.name)

    def is_unit(self, template: str) -> bool:
        """Whether it can be raised to a power without brackets."""
        return True

    def text(self, expression: Expression, least: int = 0) -> str:
        """In brackets unless it binds at `least` so tightly."""
        written, holds = self._written(expression)
        return written if holds >= least else self.brackets.format(written)

    def _written(self, node: Expression) -> tuple[str, int]:
        match node:
            case Constant(str() as value):
                return self.string(value), _TIGHTEST
            case Constant(value):
                written = self.number(float(value))
                return written, BINDING["neg"] if written[0] == "-" or " " in written else _TIGHTEST
            case Name(name):
                return self.name(name), _TIGHTEST
        name, arguments = node.name, node.arguments
        if node.function is None and (template := self.template(node)):
            fields = {}
            for letter, (written, holds) in zip("ab", map(self._written, arguments), strict=False):
                fields[letter] = written
                fields[letter.upper()] = written if holds == _TIGHTEST else self.brackets.format(written)
            return template.format(**fields), _TIGHTEST if self.is_unit(template) else BINDING["^"]
        if name not in BINDING or node.function is not None:
            return f"{name}({', '.join(map(self.text, arguments))})", _TIGHTEST
        binding = BINDING[name]
        if name == "neg":
            return "-" + self.text(arguments[0], binding + 1), binding
        first = self.text(arguments[0], binding + (name == "^" or name in COMPARISONS))
        # a*(b*c) is written a*b*c, which differs only by a rounding.
        rest = [self.text(argument, binding + (name != "*")) for argument in arguments[1:]]
        if name == "+":
            return first + "".join(map(signed, rest)), binding
        return self.signs.get(name, f" {name} ").join([first, *rest]), binding


def signed(term: str) -> str:
    return f" - {term[1:]}" if term[0] == "-" else f" + {term}"


text = Notation().text


def label(expression: Expression) -> str:
    """What to call an expression in tables and messages."""
    return expression.name if isinstance(expression, Name) else text(expression)
