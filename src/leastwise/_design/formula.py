"""What a formula means: its targets, its terms and whether it has an intercept. The rules are R's."""

from __future__ import annotations

import difflib
import inspect
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from .._data.column import Kind, days_to, packed_date
from .._data.files.dates import with_dates
from .._data.table import Table
from .._errors import InputError
from .bases import MOST_DEGREE, Basis, Factor, Fourier, Gaussian, Polynomial, Power, Spline
from .expression import (
    COMPARISONS,
    FUNCTIONS,
    OPERATIONS,
    Call,
    Constant,
    Expression,
    Name,
    evaluate,
    names_in,
)
from .parser import parse, parse_alone, refuse
from .smooths import USAGE, SmoothBasis

# Factors multiplied together. The empty term is the intercept.
Term = tuple[Factor, ...]

_BASES: dict[str, type[Basis]] = {
    "poly": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "gaussian": Gaussian,
}
_CATEGORY_CALLS = ("C", "factor")
_SMOOTH_CALLS = ("smooth", "s")
_TAKING_DATES = {"+", "min", "max", *COMPARISONS}
_MOST_WRITTEN_TERMS = 100_000


class Formula(NamedTuple):
    targets: list[Expression]
    terms: list[Term]
    intercept: bool
    declared: frozenset[str]  # The columns that it takes only as categories, by C(...).


def read_formula(text: str, table: Table, intercept: bool, reserved: Sequence[str]) -> Formula:
    """Interpret a formula on a table. '.' leaves out the `reserved` columns, such as the weights."""
    left, right = (_resolved(side, table) for side in parse(text))
    reader = _Reader(text, table)
    several = isinstance(left, Call) and left.name == "cbind"
    targets = [reader.arithmetic(side) for side in (left.arguments if several else [left])]  # type: ignore[union-attr]
    if not names_in(targets):
        reader.fail(left, "The left side must name a column.")
    taken = {*names_in(targets), *map(table.find, reserved)}
    reader.others = [name for name in table.names if name not in taken]
    terms = reader.terms(right, [()])
    if any(term == (Factor(Power(1), (target,)),) for term in terms for target in targets):
        reader.fail(left, "The left side is also a term on the right, where it would explain itself.")
    declared = frozenset(reader.declared) - set(columns_of([(f,) for term in terms for f in term if f.basis]))
    # Only now, since '. - a + C(a)' takes back what it first says of a.
    for name in columns_of(terms):
        if name in reader.plain and name not in declared:
            table[name].refuse_if_ambiguous()
    return Formula(targets, sorted(filter(None, terms), key=len), intercept and () in terms, declared)


def read_expression(text: str, table: Table) -> Expression:
    """A column's name, however odd, or else arithmetic on columns."""
    if table.has(text) or not re.search(r"[-+*/^(`]|^[\d.]+$", text):
        return Name(table.require(text))
    return _Reader(text, table).arithmetic(_resolved(parse_alone(text), table))


def _resolved(node: Expression, table: Table) -> Expression:
    """With the names as the table spells them."""
    if isinstance(node, Call):
        return replace(node, arguments=tuple(_resolved(argument, table) for argument in node.arguments))
    return replace(node, name=table.find(node.name)) if isinstance(node, Name) and node.name != "pi" else node


def columns_of(terms: Sequence[Term]) -> list[str]:
    return names_in([expression for term in terms for factor in term for expression in factor.expressions])


def column_factor(table: Table, name: str) -> Factor:
    """A column as it stands: categories if it is text."""
    table[name].refuse_if_ambiguous()
    return _as_it_stands(table, name)


def _as_it_stands(table: Table, name: str) -> Factor:
    return Factor(None if table[name].kind is Kind.CATEGORY else Power(1), (Name(name),))


def terms_of_basis(basis: Basis, table: Table) -> list[Term]:
    """The basis on the numeric columns, then the text columns as categories."""
    kinds = dict(zip(table.names, table.kinds(), strict=True))
    numeric = tuple(Name(name) for name, kind in kinds.items() if kind is not Kind.CATEGORY)
    if not numeric:
        raise InputError("A basis needs a column of numbers or dates, and x has none.")
    categories = [column_factor(table, name) for name, kind in kinds.items() if kind is Kind.CATEGORY]
    return [(factor,) for factor in basis.factors(numeric) + categories]


def _distinct(terms: list[Term]) -> list[Term]:
    """Without repeats. a:b and b:a are the same term."""
    first: dict[frozenset[Factor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


class _Reader:
    def __init__(self, text: str, table: Table) -> None:
        self._text, self._table = text, table
        self.others: list[str] = []
        self.plain: set[str] = set()  # The columns met as they stand,
        self.declared: set[str] = set()  # and inside C(...).

    def fail(self, node: Expression, problem: str) -> NoReturn:
        refuse(self._text, node.at, problem)

    def terms(self, node: Expression, start: Sequence[Term] = ()) -> list[Term]:
        """The terms of `start`, with those of a sum added or removed from left to right."""
        terms = {frozenset(term): term for term in start}
        for part in node.arguments if isinstance(node, Call) and node.name == "+" else [node]:
            removing = isinstance(part, Call) and part.name == "neg"
            part = part.arguments[0] if removing else part  # type: ignore[union-attr]
            if part == Constant(0):
                part, removing = Constant(1), not removing
            if isinstance(part, Call) and part.name == "+" and not removing:
                terms = {frozenset(term): term for term in self.terms(part, list(terms.values()))}
                continue
            for term in self._single(part):
                if removing:
                    terms.pop(frozenset(term), None)
                else:
                    terms.setdefault(frozenset(term), term)
            if not removing and _says_of_intercept(part) is False:
                terms.pop(frozenset(), None)
        return list(terms.values())

    def _single(self, node: Expression) -> list[Term]:
        match node:
            case Constant(1):
                return [()]
            case Constant(float()):
                self.fail(node, "The only numbers that are terms are 0 and 1. Put arithmetic inside I(...).")
            case Name("."):
                return [(self._factor(Name(name)),) for name in self.others]
            case Call(name) if name in _SMOOTH_CALLS:
                return self._smooth_terms(node)
            case Call("+" | "neg"):
                return self.terms(node)
            case Call(":" | "*", (a, b)):
                left, right = self.terms(a), self.terms(b)
                crossed = self._crossed(node, left, right)
                return crossed if node.name == ":" else _distinct(left + right + crossed)
            case Call("/"):
                self.fail(node, "To divide, write I(a/b). For b nested in a, write a + a:b.")
            case Call("^", (base, exponent)) if self._is_group(base):
                order = self._constant(exponent)
                if not isinstance(order, int) or order < 1:
                    self.fail(exponent, "The order of interactions must be a positive whole number.")
                terms = members = self.terms(base)
                if base != Name(".") and (len(members) < 2 or () in members):
                    self.fail(node, "On a sum, ^ makes interactions. For its power, write I((...)^2).")
                for _ in range(min(order, len(members)) - 1):
                    terms = _distinct(terms + self._crossed(node, terms, members))
                return terms
        return [(self._factor(node),)]

    def _is_group(self, node: Expression) -> bool:
        return node == Name(".") or (isinstance(node, Call) and node.name in "+*:")

    def _crossed(self, node: Expression, left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > _MOST_WRITTEN_TERMS:
            self.fail(node, f"This makes over {_MOST_WRITTEN_TERMS:,} interactions.")
        terms = _distinct([tuple(dict.fromkeys(a + b)) for a in left for b in right])
        if any(sum(isinstance(factor.basis, SmoothBasis) for factor in term) > 1 for term in terms):
            self.fail(node, "Smooth terms cannot be multiplied. For a surface, write smooth(x, z).")
        return terms

    def _factor(self, node: Expression) -> Factor:
        if isinstance(node, Call) and node.name in _BASES:
            return self._basis_factor(node)
        if isinstance(node, Call) and node.name in _CATEGORY_CALLS:
            if len(node.arguments) != 1 or node.keywords or not isinstance(node.arguments[0], Name):
                self.fail(node, f"{node.name}(...) takes the name of one column.")
            self._require(node.arguments[0])
            self.declared.add(node.arguments[0].name)
            return Factor(None, node.arguments)
        match self.arithmetic(node):
            case Name(name):
                self.plain.add(name)
                return _as_it_stands(self._table, name)
            case Call("^", (base, Constant(float() as exponent))) if exponent in range(1, MOST_DEGREE + 1):
                return Factor(Power(int(exponent)), (base,))
            case expression:
                return Factor(Power(1), (expression,))

    def _inputs_and_settings(self, node: Call) -> tuple[tuple[Expression, ...], list[Any]]:
        """poly(x, z, 3): the arguments that use columns are the variables, and the rest are the basis's."""
        variables = [a for a in node.arguments if set(names_in([a])) & self._table.positions.keys()]
        settings = [self._constant(argument) for argument in node.arguments if argument not in variables]
        return tuple(map(self.arithmetic, variables)), settings

    def _smooth_terms(self, node: Call) -> list[Term]:
        """What a curve is multiplied `by` is a term too, or all its curves would start at one height."""
        (inputs, settings), keywords = self._inputs_and_settings(node), dict(node.keywords)
        by = keywords.pop("by", None)
        settings += [self._constant(keywords.pop(name)) for name in ("knots", "k") if name in keywords]
        if len(settings) > 1 or keywords.keys() - {"period", "df"} or len(set(inputs)) < len(inputs):
            self.fail(node, USAGE)
        for name in names_in(list(inputs)):
            is_text = self._table[name].kind is Kind.CATEGORY and not self._table[name].ambiguity
            if is_text and with_dates(self._table, [name]) is self._table:
                self.fail(
                    node, f"{name!r} holds text. For a curve for each level, write smooth(x, by={name})."
                )
        options = {name: self._constant(value) for name, value in keywords.items()}
        try:
            smooth = Factor(SmoothBasis.of(len(inputs), *settings, **options, by=by), inputs)  # type: ignore[misc]
        except InputError as error:
            self.fail(node, str(error))
        return [(smooth,)] if by is None else [(multiplier := self._factor(by),), (smooth, multiplier)]

    def _basis_factor(self, node: Call) -> Factor:
        basis = _BASES[node.name]
        inputs, settings = self._inputs_and_settings(node)
        parameters = inspect.signature(basis).parameters
        usage = f"Write this as {node.name}(column, {', '.join(parameters)})."
        keywords = {
            n: self._constant(v) if n in parameters else self.fail(node, usage) for n, v in node.keywords
        }
        try:
            factors = basis(*settings, **keywords).factors(inputs)
        except InputError as error:
            self.fail(node, str(error))
        except TypeError:
            self.fail(node, usage)
        if not inputs or len(factors) != 1:
            self.fail(node, usage)
        return factors[0]

    def _constant(self, node: Expression) -> Any:
        """A number, a list of them, or a word in quotes."""
        if isinstance(node, Constant) and isinstance(node.value, str):
            return node.value
        if isinstance(node, Call) and node.name == "c":
            return [self._constant(argument) for argument in node.arguments]
        expression = self.arithmetic(node)
        value = float(
            evaluate(expression, lambda _: self.fail(node, "Expected a number here, not a column."))
        )
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def _require(self, node: Name) -> None:
        try:
            self._table.require(node.name)
        except InputError as error:
            self.fail(node, str(error))

    def arithmetic(self, node: Expression) -> Expression:
        """Check that an expression uses only known columns and listed functions."""
        if node == Name("pi") and "pi" not in self._table.positions:
            return Constant(math.pi)
        if isinstance(node, Name):
            self._require(node)
        if isinstance(node, Constant) and isinstance(node.value, str):
            self.fail(node, "Text has no place here. Put `backticks` around the name of a column.")
        if not isinstance(node, Call):
            return node
        if node.name in (":", *_BASES, *_CATEGORY_CALLS, *_SMOOTH_CALLS):
            self.fail(
                node, f"{node.name!r} makes terms, so it cannot be part of arithmetic or of the left side."
            )
        if node.name != "I" and node.name not in OPERATIONS:
            known = sorted([*FUNCTIONS, *_BASES, "I", "C", "smooth"], key=str.casefold)
            nearest = difflib.get_close_matches(node.name.lower(), known, n=1, cutoff=0.7)
            nearest = ["smooth"] if node.name in ("te", "ti", "t2") else nearest  # mgcv's surfaces.
            hint = f"Did you mean {nearest[0]}?" if nearest else f"The functions are {', '.join(known)}."
            self.fail(node, f"Formulas have no function {node.name!r}. {hint}")
        needed = 1 if node.name == "I" else OPERATIONS[node.name].nin
        if node.keywords or (len(node.arguments) != needed and node.name != "+"):
            self.fail(node, f"{node.name} takes {'one argument' if needed == 1 else 'two arguments'}.")
        arguments = tuple(map(self.arithmetic, node.arguments))
        if any(map(self._is_date, arguments)):
            if node.name == "/" and arguments[1] == Constant(10_000):
                self.fail(node, "This column holds dates, which count days, so this is not their year.")
            arguments = tuple(map(_unpacked, arguments)) if node.name in _TAKING_DATES else arguments
        return arguments[0] if node.name == "I" else replace(node, arguments=arguments)

    def _is_date(self, node: Expression) -> bool:
        match node:
            case Name(name) | Call("neg", (Name(name),)):
                return self._table[name].kind.is_date
        return False


def _says_of_intercept(node: Expression) -> bool | None:
    """Its last word, if any. As in R, that of (x - 1):w holds for the whole formula."""
    match node:
        case Constant(0 | 1 as value):
            return bool(value)
        case Call("neg", (Constant(0 | 1 as value),)):
            return not value
        case Call("+" | ":" | "*", parts):
            return next((word for word in map(_says_of_intercept, reversed(parts)) if word is not None), None)
    return None


def _unpacked(node: Expression) -> Expression:
    """Beside a date, the likes of 20240306 are one too."""
    match node:
        case Constant(float(value)) if date := packed_date(repr(value).removesuffix(".0")):
            return Constant(days_to(date), node.at)
        case Call("neg", (inner,)):
            return replace(node, arguments=(_unpacked(inner),))
    return node
