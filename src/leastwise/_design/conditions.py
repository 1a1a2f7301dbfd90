"""A condition on rows, in the language of formulas. Its logic has a third value for missing, as SQL's has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._data.column import Column, Kind, packed_date
from .._data.table import Table
from .._errors import InputError
from .._kernels.double_double import LARGEST_EXACT_INTEGER
from .._kernels.float64 import Array
from .arithmetic import ArithmeticReader, is_text
from .expression import (
    COMPARISONS,
    Call,
    Constant,
    Expression,
    Name,
    evaluate,
    floats_of,
    label,
    names_in,
    walk,
)
from .parser import refuse

# Gives each row's truth. With missing between false and true, `and` is the least and `or` the greatest.
Test = Callable[[Table], Array]
FALSE, MISSING, TRUE = np.int8(-1), np.int8(0), np.int8(1)

_JOINS = {"&": np.minimum, "|": np.maximum}
_EQUALITIES = ("==", "!=", "%in%")
_COMPARE = 'Compare it, as in x > 0 or country == "US".'


class Uses(NamedTuple):
    """What a condition asks of its columns, as far as that shows before they are read."""

    texts: dict[str, list[str]]  # Those that are only matched with texts, and these.
    dated: set[str]  # Those that are compared with a date.

    @staticmethod
    def of(condition: Expression) -> Uses:
        texts: dict[str, list[str]] = {}
        dated, others = set[str](), set[str]()
        for node in _comparisons(condition):
            names, constants = names_in([node]), [one for one in walk(node) if isinstance(one, Constant)]
            if getattr(node, "name", "") in _EQUALITIES and constants and all(map(is_text, constants)):
                for name in names:
                    texts.setdefault(name, []).extend(str(one.value) for one in constants)
            else:
                others.update(names)
                dated.update(names if any(map(_is_date, constants)) else ())
        return Uses({name: own for name, own in texts.items() if name not in others}, dated)


def _comparisons(node: Expression) -> Iterator[Expression]:
    if isinstance(node, Call) and node.name in (*_JOINS, "!"):
        for argument in node.arguments:
            yield from _comparisons(argument)
    else:
        yield node


def _is_date(node: Expression) -> bool:
    """The parser keeps what was typed for a date, and for no other constant."""
    return isinstance(node, Constant) and bool(node.alias)


class ConditionReader(ArithmeticReader):
    """It checks a condition against the kinds of a table's columns."""

    def __init__(self, text: str, table: Table) -> None:
        super().__init__(text, table, None)
        self.levels: dict[tuple[str, str], Expression] = {}  # Each column and text that it is matched with.

    def fail(self, node: Expression, problem: str) -> NoReturn:
        refuse(self._text, node.at, f"In where: {problem}")

    def test(self, node: Expression) -> Test:
        match node:
            case Call("&" | "|" as join, parts):
                tests = list(map(self.test, parts))
                return lambda table: reduce(_JOINS[join], (test(table) for test in tests))
            case Call("!", (part,)):
                return _negated(self.test(part))
            case Call("%in%", (side, members)):
                return self._among(node, side, self._members(members))
            case Call("==" | "!=" as sign, sides) if any(map(self._category, sides)):
                first, second = sorted(sides, key=lambda side: not self._category(side))
                same = self._among(node, first, [second])
                return same if sign == "==" else _negated(same)
            case Call(sign, (left, right)) if sign in COMPARISONS:
                return self._comparison(node, left, right)
            case Name(name) if self.table.has(name) and self.table[name].kind is Kind.NUMBER:
                return partial(_flags, name)
        return self.fail(node, f"{label(node)} is no condition. {_COMPARE}")

    def _members(self, node: Expression) -> list[Expression]:
        if isinstance(node, Call) and node.name == "c":
            return [member for argument in node.arguments for member in self._members(argument)]
        if isinstance(node, Call) and node.name in (":", "seq"):
            return [Constant(float(value), node.at) for value in self.numbers(node)]
        return [node]

    def _category(self, node: Expression) -> str | None:
        """The name of a column of text. As in a formula, C(...) ends any doubt about it."""
        match node:
            case Call("C", (Name(name),)) if self.table[name].kind is Kind.CATEGORY:
                return name
            case Name(name) if self.table.has(name) and self.table[name].kind is Kind.CATEGORY:
                self.table[name].refuse_if_ambiguous()
                return name
        return None

    def _among(self, node: Expression, side: Expression, members: list[Expression]) -> Test:
        if not (name := self._category(side)):
            tests = [self._comparison(Call("==", (), at=node.at), side, member) for member in members]
            return lambda table: reduce(np.maximum, (test(table) for test in tests))
        if len(members) == 1 and (other := self._category(members[0])):
            return lambda table: _same_text(table[name], table[other])
        texts = set()
        for member in members:
            if not (isinstance(member, Constant) and (is_text(member) or _is_date(member))):
                self._refuse_kinds(member, side, member)
            texts.add(text := member.alias or str(member.value))
            self.levels[name, text] = member
        return lambda table: _has_text(table[name], texts)

    def _comparison(self, node: Call, left: Expression, right: Expression) -> Test:
        sides = [self._beside(left, right), self._beside(right, left)]
        kinds = {self._kind(side) for side in sides} - {None}
        if kinds == {Kind.CATEGORY}:
            self.fail(node, "Text has no order. Match a column with it by ==, != or in.")
        if len(kinds) > 1 or Kind.CATEGORY in kinds:
            self._refuse_kinds(node, left, right)
        if not names_in([comparison := self.arithmetic(replace(node, arguments=tuple(sides)))]):
            self.fail(node, "This compares no column.")
        for name in names_in([comparison]):
            self.table[name].refuse_if_ambiguous()
            if self.table[name].kind is Kind.CATEGORY:
                self.fail(node, f"{name!r} holds text, so it cannot be part of arithmetic.")
        return partial(_nonzero, comparison)

    def _beside(self, side: Expression, other: Expression) -> Expression:
        """As in a formula, "4" is a number beside numbers, and 20240131 is a date beside dates."""
        if not (isinstance(side, Constant) and isinstance(other, Name) and self.table.has(other.name)):
            return side
        column, typed = self.table[other.name], str(side.value).removesuffix(".0")
        if column.kind.is_date and packed_date(typed):
            return replace(side, value=float(typed), alias=typed)
        if column.kind is Kind.NUMBER and typed.removeprefix("-").replace(".", "", 1).isdecimal():
            side = replace(side, value=float(typed))
        if column.stored.dtype in (np.float16, np.float32) and not is_text(side):
            side = replace(
                side, value=float(np.array(side.value).astype(column.stored.dtype))
            )  # As it was stored.
        if column.exact and not is_text(side) and abs(float(side.value)) >= LARGEST_EXACT_INTEGER:
            self.fail(side, "Numbers are compared in float64, which cannot tell this from its neighbours.")
        return side

    def _kind(self, node: Expression) -> Kind | None:
        """None for arithmetic on dates, which may give a date or a count of days."""
        if is_text(node) or self._category(node):
            return Kind.CATEGORY
        if _is_date(node) or (isinstance(node, Name) and self._is_date(self.arithmetic(node))):
            return Kind.DATE
        is_dated = any(self._kind(one) is Kind.DATE for one in walk(node) if one is not node)
        return None if is_dated else Kind.NUMBER

    def _refuse_kinds(self, node: Expression, *sides: Expression) -> NoReturn:
        def described(side: Expression) -> str:
            kind = self._kind(side) or Kind.NUMBER
            if isinstance(side, Name) and self.table.has(side.name):
                return f"{side.name!r}, which holds {'text' if kind is Kind.CATEGORY else kind},"
            noun = {Kind.CATEGORY: "text", Kind.DATE: "date"}.get(kind, "number")
            return f"the {noun} {label(side)}"

        advice = ' Write a date as "2024-01-31".' * (Kind.DATE in map(self._kind, sides))
        self.fail(node, f"This compares {' with '.join(map(described, sides)).removesuffix(',')}.{advice}")


def _negated(test: Test) -> Test:
    return lambda table: -test(table)


def _truths(holds: Any, missing: Array) -> Array:
    return (TRUE * 2 * holds + FALSE) * ~missing


def _nonzero(expression: Expression, table: Table) -> Array:
    values = evaluate(expression, floats_of(table))
    return _truths(values != 0, np.isnan(values))


def _flags(name: str, table: Table) -> Array:
    """Of a column of true and false, which files also write as 1 and 0."""
    values = floats_of(table)(name)
    if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        row = int(other.argmax())
        raise InputError(
            f"In where: {name} is no condition: it is {values[row]:g} in {table.place(row)}. {_COMPARE}"
        )
    return _truths(values == 1, np.isnan(values))


def _by_level(column: Column, values: list[Any], other: Any) -> Array:
    """Each row's value, from those of the levels. A piece with no text in it may be of any kind."""
    return np.take([*values, other], column.values) if values else np.full(len(column.values), other)


def _has_text(column: Column, texts: set[str]) -> Array:
    return _truths(
        _by_level(column, [str(level) in texts for level in column.levels], False), column.missing()
    )


def _same_text(ours: Column, theirs: Column) -> Array:
    codes = {level: code for code, level in enumerate(ours.levels)}
    same = ours.values == _by_level(theirs, [codes.get(level, -1) for level in theirs.levels], -1)
    return _truths(same, ours.missing() | theirs.missing())
