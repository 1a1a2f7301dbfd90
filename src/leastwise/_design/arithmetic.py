"""Reading the arithmetic in a formula, and the constants that are the settings of its functions."""

from __future__ import annotations

import difflib
import math
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from .._data.column import Kind, days_to, packed_date
from .._data.table import Table
from .._errors import InputError
from .expression import (
    BINDING,
    COMPARISONS,
    FUNCTIONS,
    OPERATIONS,
    Call,
    Constant,
    Expression,
    Name,
    as_typed,
    call,
    evaluate,
    floats_of,
    names_in,
    walk,
)
from .parser import refuse
from .spellings import TRUTHS, bound, canonical, definitions, expanded
from .summaries import Summaries, Totals
from .unknowns import UNKNOWN_ADVICE, unknowns_in

CONSTANTS = {"pi": math.pi, "Inf": math.inf} | TRUTHS
TERM_CALLS = ("poly", "fourier", "spline", "gaussian", "bs", "ns", "smooth", "offset")
CATEGORY_CALLS = ("C", "ordered", "relevel", "cut", "interaction")
_TAKING_DATES = {"+", "min", "max", *COMPARISONS}
_COUNTS = ("no argument", "one argument", "two arguments", "three arguments")
_MOST_NODES = 10_000
_MOST_LISTED = 10_000


def resolved(node: Expression, table: Table) -> Expression:
    """With functions under their own names, and columns as the table spells them."""

    def spelled(node: Expression) -> Expression:
        if isinstance(node, Call):
            return replace(node, arguments=tuple(map(spelled, node.arguments)))
        if isinstance(node, Name) and (node.name not in CONSTANTS or len(node.name) == 1):
            return replace(node, name=table.find(node.name))
        return node

    return spelled(canonical(node))


def is_text(node: Expression) -> bool:
    return isinstance(node, Constant) and isinstance(node.value, str)


def named(expression: Expression, typed: Call) -> Expression:
    """Labelled as the user typed it."""
    return expression if isinstance(expression, Name) else replace(expression, alias=as_typed(typed))


class ArithmeticReader:
    """It checks expressions against a table, and writes them in the operations that `evaluate` has."""

    def __init__(self, text: str, table: Table, summaries: Summaries | None) -> None:
        self._text, self.table, self._summaries = text, table, summaries
        self.takes_unknowns = False  # Whether a name that is no column may have been meant as one.

    def fail(self, node: Expression, problem: str) -> NoReturn:
        refuse(self._text, node.at, problem)

    def require(self, node: Name, advice: str = UNKNOWN_ADVICE) -> Name:
        try:
            return replace(node, name=self.table.require(node.name))
        except InputError as error:
            self.fail(node, f"{error} {advice.format(node.name) * self.takes_unknowns}".rstrip())

    def refuse_unknowns(self, node: Expression) -> None:
        if names := unknowns_in(node):
            self.fail(
                node,
                f"The unknown {names[0]!r} cannot stand here. It can be part of arithmetic, also inside "
                f"poly, "
                f"or be a period of fourier, or a centre or width of gaussian.",
            )

    def arguments(self, node: Call, usage: str, *parameters: str) -> dict[str, Expression]:
        """By their parameters' names. The first is required."""
        given = bound(node, *parameters)
        return given if given and parameters[0] in given else self.fail(node, f"Write this as {usage}.")

    def summaries(self, node: Call) -> Summaries:
        return self._summaries or self.fail(
            node, f"{node.name}(...) looks at all the rows, which only the formula of a fit can do."
        )

    @property
    def is_trial(self) -> bool:
        """Whether what it takes from the data are placeholders."""
        return bool(self._summaries and self._summaries.columns and not self._summaries.real)

    def uses_columns(self, node: Expression) -> bool:
        """Row by row, unlike `mean(x)`."""
        if not isinstance(node, Call):
            return isinstance(node, Name) and node.name in self.table.positions
        if _is_summary(node) or node.name in ("mean", "median", "var", "sd", "std", "IQR", "range"):
            return False
        return any(map(self.uses_columns, node.arguments))

    def arithmetic(self, node: Expression) -> Expression:
        if isinstance(node, Name):
            is_constant = node.name in CONSTANTS and node.name not in self.table.positions
            return Constant(CONSTANTS[node.name], node.at) if is_constant else self.require(node)
        if is_text(node):
            self.fail(node, "Text has no place here. Put `backticks` around the name of a column.")
        if not isinstance(node, Call):
            return node
        if node.name in (":", *TERM_CALLS, *CATEGORY_CALLS):
            self.fail(
                node, f"{node.name!r} makes terms, so it cannot be part of arithmetic or of the left side."
            )
        if _is_summary(node):
            if isinstance(value := self._summary(node), list):
                self.fail(node, "This gives several numbers, where one is needed.")
            return named(Constant(value), node)
        if (meaning := expanded(node) or self._membership(node)) is not None:
            if next(islice(walk(meaning := self.arithmetic(meaning)), _MOST_NODES, None), None):
                self.fail(node, "This nests too many functions.")
            return named(_folded(meaning), node)
        return self._text_comparison(node) or self._operation(node)

    def _operation(self, node: Call) -> Expression:
        if node.name != "I" and node.name not in OPERATIONS:
            self._refuse_function(node)
        needed = 1 if node.name == "I" else OPERATIONS[node.name].nin
        if node.keywords or (len(node.arguments) != needed and node.name != "+"):
            self.fail(node, f"{node.name} takes {_COUNTS[needed]}.")
        arguments = tuple(map(self.arithmetic, node.arguments))
        numbers = [evaluate(one, floats_of(self.table)) for one in arguments if _is_fixed(one)]
        if len(numbers) < len(arguments) and not (self.is_trial or np.isfinite(numbers).all()):
            self.fail(node, "A number in this is infinite or undefined.")
        if any(map(self._is_date, arguments)):
            if node.name == "/" and arguments[1] == Constant(10_000):
                self.fail(node, "This column holds dates, which count days, so this is not their year.")
            arguments = tuple(map(_unpacked, arguments)) if node.name in _TAKING_DATES else arguments
        return arguments[0] if node.name == "I" else replace(node, arguments=arguments)

    def _refuse_function(self, node: Call) -> NoReturn:
        if node.name in definitions():
            self.fail(node, f"Write this as {' or '.join(as_typed(h) for h, _ in definitions()[node.name])}.")
        known = {*FUNCTIONS, *definitions(), *TERM_CALLS, *CATEGORY_CALLS, "I", "ifelse"} - BINDING.keys()
        nearest = difflib.get_close_matches(node.name.lower(), known, n=1, cutoff=0.7)
        nearest = ["smooth"] if node.name in ("te", "ti", "t2") else nearest  # mgcv's surfaces.
        listed = ", ".join(sorted(known, key=str.casefold))
        hint = f"Did you mean {nearest[0]}?" if nearest else f"The functions are {listed}."
        self.fail(node, f"Formulas have no function {node.name!r}. {hint}")

    def _is_date(self, node: Expression) -> bool:
        match node:
            case Name(name) | Call("neg", (Name(name),)):
                return self.table[name].kind.is_date
        return False

    def _membership(self, node: Call) -> Expression | None:
        if node.name != "%in%":
            return None
        members = dict.fromkeys(self.constants(node.arguments[1]))
        tests = (Constant(one if isinstance(one, str) else float(one), node.at) for one in members)
        return call("+", *(Call("==", (node.arguments[0], one), at=node.at) for one in tests))

    def _text_comparison(self, node: Call) -> Expression | None:
        """`g == "a"`, with the column first. Beside a column of numbers, "4" is a number, as in R."""
        match node.name, sorted(node.arguments, key=is_text):
            case "==" | "!=", [Name() as name, Constant(str() as text)]:
                name, level = self.require(name, ""), Constant(text)
                if (
                    self.table[name.name].kind is Kind.NUMBER
                    and text.lstrip("-").replace(".", "", 1).isdecimal()
                ):
                    return call(node.name, name, float(text))
                same = call("==", name, level)
                return same if node.name == "==" else named(call("==", same, 0), node)
        return None

    def _summary(self, node: Call) -> Any:
        self.refuse_unknowns(node)
        given = self.arguments(node, f"{node.name}(x)", "x", *["probs"] * (node.name == "quantile"))
        if not names_in([of := self.arithmetic(given["x"])]):
            self.fail(node, f"{node.name}(...) needs a column.")
        if node.name != "quantile":
            return getattr(self.summaries(node).totals(of), node.name)
        shares = np.array(self.numbers(given["probs"]) if "probs" in given else np.linspace(0, 1, 5))
        if not ((shares >= 0) & (shares <= 1)).all():
            self.fail(node, "The share of a quantile lies between 0 and 1.")
        found = self.summaries(node).frequencies(of).quantiles(shares).tolist()
        return found if found[1:] else found[0]

    def constant(self, node: Expression) -> Any:
        """A number, a text, or a list of them."""
        self.refuse_unknowns(node)
        match node:
            case Constant(str() as text):
                return text
            case Name(name) if name in TRUTHS:
                return int(TRUTHS[name])
            case Call("c", arguments):
                return [one for argument in arguments for one in self.constants(argument)]
            case Call("range", (of,)):
                return [self.constant(Call(end, (of,), at=node.at)) for end in ("min", "max")]
            case Call(":" | "seq"):
                return self._sequence(node)
            case Call("quantile"):
                return self._summary(node)
            case Call("/", (Call(":") as sequence, divisor)):
                return [one / self.number(divisor) for one in self._sequence(sequence)]
        expression = self.arithmetic(node)
        value = float(
            evaluate(expression, lambda _: self.fail(node, "Expected a number here, not a column."))
        )
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def constants(self, node: Expression) -> list[Any]:
        return value if isinstance(value := self.constant(node), list) else [value]

    def numbers(self, node: Expression) -> list[float]:
        if any(isinstance(one, str) or math.isnan(one) for one in self.constants(node)):
            self.fail(node, "Expected numbers here.")
        return self.constants(node)

    def number(self, node: Expression) -> float:
        first, *others = self.numbers(node)
        return self.fail(node, "Expected one number here.") if others else first

    def _sequence(self, node: Call) -> list[float]:
        usage = "seq(from, to, by) or seq(from, to, length.out=)"
        given = self.arguments(node, usage, "from", "to", "by", "length.out", "length")
        values = {name.removesuffix(".out"): self.number(value) for name, value in given.items()}
        start, end = values["from"], values.get("to", math.nan)
        step = values.get("by", math.copysign(1, end - start))
        count = values.get("length") or (end - start) / (step or math.nan) + 1 + 1e-10
        if not 1 <= count <= _MOST_LISTED:
            if not self.is_trial:
                self.fail(node, f"Write this as {usage}, for at most {_MOST_LISTED:,} numbers.")
            return [1.0, 2.0]
        step = (end - start) / max(count - 1, 1) if "length" in values else step
        return (start + step * np.arange(int(count))).tolist()


def _is_summary(node: Call) -> bool:
    return node.name == "quantile" or (node.name in Totals._fields and len(node.arguments) == 1)


def _is_fixed(expression: Expression) -> bool:
    return not (names_in([expression]) or unknowns_in(expression))


def _folded(expression: Expression) -> Expression:
    """One number, if it uses no column or unknown."""
    return Constant(float(evaluate(expression, lambda _: np.nan))) if _is_fixed(expression) else expression  # type: ignore[arg-type, return-value]


def _unpacked(node: Expression) -> Expression:
    """Beside a date, the likes of 20240306 are one too."""
    match node:
        case Constant(float(value)) if date := packed_date(repr(value).removesuffix(".0")):
            return Constant(days_to(date), node.at)
        case Call("neg", (inner,)):
            return replace(node, arguments=(_unpacked(inner),))
    return node
