"""Arithmetic on columns as a tree, which can be evaluated and written out. It is data, never code."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._data.column import Kind
from .._data.table import Table
from .._errors import InputError
from .._kernels.double_double import rounded
from .._kernels.float64 import Array

FUNCTIONS: dict[str, Any] = {
    "abs": np.abs,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "max": np.maximum,
    "min": np.minimum,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


class _Choice:
    """`ifelse`, as a ufunc would be. The branch that is not taken may be undefined."""

    nin = 3

    def __call__(self, test: Array, yes: Array, no: Array) -> Array:
        return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


class _OrZero:
    """Likewise for 0 in the place of NaN and infinity. Users cannot type its name."""

    nin = 1

    def __call__(self, values: Array) -> Array:
        return np.where(np.isfinite(values), values, 0.0)


OR_ZERO = "or zero"
OPERATIONS: dict[str, Any] = FUNCTIONS | COMPARISONS | _ARITHMETIC
OPERATIONS |= {"neg": np.negative, "ifelse": _Choice(), OR_ZERO: _OrZero()}

# Only exports have this call. It takes x, and then each piece in turn with the x at which the next begins.
PIECES = "pieces"


@dataclass(frozen=True)
class Constant:
    value: float | str
    at: int = field(default=0, compare=False)  # The place in the formula, for messages.
    alias: str = ""  # What the user typed for it, such as mean(x). An operator is in brackets.


@dataclass(frozen=True)
class Name:
    name: str
    at: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Call:
    """An operator or a function. A `function` from the user stands in for those on the list."""

    name: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()
    function: Callable[[Array], Any] | None = None
    at: int = field(default=0, compare=False)
    alias: str = ""


type Expression = Constant | Name | Call


def call(name: str, *arguments: Expression | float) -> Call:
    return Call(
        name, tuple(a if isinstance(a, Constant | Name | Call) else Constant(float(a)) for a in arguments)
    )


def minus(expression: Expression, amount: float) -> Expression:
    if amount == 0:
        return expression
    return call("-", expression, amount) if amount > 0 else call("+", expression, -amount)


def power(expression: Expression, exponent: int) -> Expression:
    return expression if exponent == 1 else call("^", expression, exponent)


def product(factors: list[Expression]) -> Expression:
    return reduce(lambda left, right: call("*", left, right), factors) if factors else Constant(1.0)


def weighted_sum(terms: Sequence[tuple[float, Expression]]) -> Expression:
    """Σ weight · term, as one node however many terms there are."""
    return call(
        "+", *(weight if term == Constant(1.0) else call("*", weight, term) for weight, term in terms)
    )


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)


def names_in(expressions: list[Expression]) -> list[str]:
    """The columns that are read, in order of first use."""
    nodes = (node for expression in expressions for node in walk(expression))
    return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Name)))


class Level(NamedTuple):
    """As a column, it is 1 where the column of this name holds this text, and otherwise 0."""

    name: str
    text: str


def is_condition(node: Expression) -> bool:
    """Whether it is a comparison, or several joined by `&`, `|` or `%in%`."""
    joins = isinstance(node, Call) and node.name in ("min", "max", "+") and bool(node.alias)
    return isinstance(node, Call) and (
        node.name in COMPARISONS or (joins and all(map(is_condition, node.arguments)))
    )


def level_tested(node: Expression) -> Level | None:
    match node:
        case Call("==", (Name(name), Constant(str() as text))):
            return Level(name, text)
    return None


def evaluate(expression: Expression, column: Callable[[Any], Array]) -> Array:
    """The value in float64, given the values of each column or `Level`. NaN and infinity are passed on."""
    match expression:
        case Constant(value):
            return np.array(float(value))
        case Name(name):
            return column(name)
    if level := level_tested(expression):
        return column(level)
    arguments = [evaluate(argument, column) for argument in expression.arguments]
    if expression.function is not None:
        return _call_users(expression.name, expression.function, arguments)
    with np.errstate(all="ignore"):
        return operate(expression.name, arguments)


def operate(name: str, arguments: list[Array]) -> Array:
    operation = OPERATIONS[name]
    if name in COMPARISONS:
        return np.where(np.isnan(arguments[0]) | np.isnan(arguments[1]), np.nan, operation(*arguments))
    return operation(*arguments) if len(arguments) == operation.nin else reduce(operation, arguments)


def floats_of(table: Table) -> Callable[[str | Level], Array]:
    """The `column` argument of `evaluate`."""

    def column(name: str | Level) -> Array:
        if isinstance(name, Level):
            codes, levels = table[name.name].categories()
            matches = np.array([*(level == name.text for level in levels), False])[codes]
            return np.where(table[name.name].missing(), np.nan, matches)
        if table[name].kind is Kind.CATEGORY:
            table[name].refuse_if_ambiguous()
            raise InputError(f"{name!r} holds text, so it can only be used as a category.")
        return rounded(table[name].numbers())

    return column


def _call_users(name: str, function: Callable[[Array], Any], arguments: list[Array]) -> Array:
    # A copy, since the function may write to its argument.
    x = np.stack(arguments, axis=1)
    try:
        result = np.ma.asarray(function(x[:, 0] if len(arguments) == 1 else x))
    except Exception as error:
        error.add_note(
            f"The function {name} gets an array of rows, so it needs NumPy's operations, not math's."
        )
        raise
    if result.dtype.kind not in "biuf" or result.shape not in ((), (len(x),), (len(x), 1)):
        raise InputError(
            f"The function {name} must return one real number per row. "
            f"For {len(x):,} rows it returned shape {result.shape} and type {result.dtype}."
        )
    return np.broadcast_to(np.ma.filled(result.astype(np.float64), np.nan).ravel(), len(x))


# How tightly each operator binds. ':' joins terms of a formula, and has no value of its own.
_LOOSEST_FIRST = ["|"], ["&"], ["!"], COMPARISONS, "+-", "*/", ["%%", "%/%", "%in%"], ":", ["neg"], "^"
BINDING = {symbol: binding for binding, alike in enumerate(_LOOSEST_FIRST, 1) for symbol in alike}
_TIGHTEST = len(_LOOSEST_FIRST) + 1


class Notation:
    """How to write an expression. This one reads back as a formula, the same to the last bit."""

    signs: ClassVar[dict[str, str]] = {"*": "*", "/": "/", "^": "^", ":": ":"}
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
            for letter, (written, holds) in zip("abcd", map(self._written, arguments), strict=False):
                fields[letter] = written
                fields[letter.upper()] = written if holds == _TIGHTEST else self.brackets.format(written)
            return template.format(**fields), _TIGHTEST if self.is_unit(template) else BINDING["^"]
        if name not in BINDING or node.function is not None:
            named = (f"{key}={self.text(value)}" for key, value in node.keywords)
            return f"{name}({', '.join([*map(self.text, arguments), *named])})", _TIGHTEST
        binding = BINDING[name]
        if name in ("neg", "!"):
            return name.replace("neg", "-") + self.text(arguments[0], binding + 1), binding
        first = self.text(arguments[0], binding + (name == "^" or name in COMPARISONS))
        # a*(b*c) is written a*b*c, which differs only by a rounding.
        rest = [self.text(argument, binding + (name != "*")) for argument in arguments[1:]]
        if name == "+":
            return first + "".join(map(signed, rest)), binding
        return self.signs.get(name, f" {name} ").join([first, *rest]), binding


def signed(term: str) -> str:
    return f" - {term[1:]}" if term[0] == "-" else f" + {term}"


class _AsTyped(Notation):
    def _written(self, node: Expression) -> tuple[str, int]:
        return (alias, _TIGHTEST) if (alias := getattr(node, "alias", "")) else super()._written(node)


text = _AsTyped().text


def as_typed(expression: Expression) -> str:
    """In brackets, if it is an operator's."""
    return text(expression, _TIGHTEST)


def label(expression: Expression) -> str:
    """What to call an expression in tables and messages."""
    if isinstance(expression, Name):
        return expression.name
    return expression.alias[1:-1] if expression.alias.startswith("(") else text(expression)


def is_loose(expression: Expression) -> bool:
    """Whether its `label` needs brackets beside other text."""
    return isinstance(expression, Call) and label(expression) != as_typed(expression)
