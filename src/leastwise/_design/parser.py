"""Formula text to expression trees, by precedence climbing. Nothing is ever run as Python."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from .._data.column import days_to, iso_date
from .._errors import InputError
from .expression import BINDING, Call, Constant, Expression, Name

MOST_CHARACTERS = 200_000
MOST_NESTING = 60
MOST_CANDIDATES = 10_000

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<date>(?P<mark>["'])[0-9]{4}-[0-9][0-9]-[0-9][^"']{0,30}(?P=mark)
          | (?:[0-9]{4}-[01][0-9]-[0-3][0-9]|(?:19|20)[0-9]{2}-[0-9]{1,2}-[0-9]{1,2})(?![.\w]))
      | (?P<word>"[^"]*"|'[^']*')
      | (?P<range>[0-9]+\s*\.\.\s*[0-9]+(?![.\w]))
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>[^\W\d][\w.]*|\.)
      | `(?P<quoted>[^`]+)`
      | (?P<symbol>\*\*|[<>=!]=|%(?:in|/)?%|&&|\|\||[-+*/^:~<>()\[\],=&|!%])
      | (?P<end>\Z)
      | (?P<other>.)
    )""",
    re.VERBOSE,
)


_INFIX = {symbol: binding for symbol, binding in BINDING.items() if symbol != "!"}
_SYMBOLS = {"**": "^", "%": "%%", "&&": "&", "||": "|"}
INSTRUMENTS = (
    "Instrumental variables are not supported: a formula has one '~', and one '|' before categories. "
    "For clusters, pass errors=Clustered(...)."
)


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def refuse(formula: str, at: int, problem: str) -> NoReturn:
    """Raise an error that points at a place in the formula."""
    start = max(0, at - 60)
    excerpt = "".join(c if c.isprintable() else " " for c in formula[start : at + 30])
    raise InputError(f"{problem}\n    {excerpt}\n    {' ' * (at - start)}^")


def variants(formula: str) -> list[str]:
    """A formula for each choice from its ranges, such as 0..8. The last range varies fastest."""
    pieces: list[Sequence[object]] = []
    done = 0
    for match in _TOKEN.finditer(formula[:MOST_CHARACTERS]):
        if match.lastgroup == "range":
            first, last = (int(end.strip()[:9]) for end in match["range"].split(".."))
            if first > last:
                refuse(formula, match.start("range"), "This range is empty. Put the smaller number first.")
            pieces += [[formula[done : match.start("range")]], range(first, last + 1)]
            done = match.end()
            if math.prod(map(len, pieces)) > MOST_CANDIDATES:
                refuse(formula, match.start("range"), f"The ranges make over {MOST_CANDIDATES:,} candidates.")
    return ["".join(map(str, chosen)) + formula[done:] for chosen in itertools.product(*pieces)]


def parse(formula: str, sign: str = "~", example: str = "y ~ x") -> tuple[Expression, Expression]:
    """The two sides of `targets ~ terms`, or of another sign."""
    parser = _Parser(formula)
    left = parser.expression(0, 0)
    parser.expect(
        sign,
        f"Expected {sign!r} here, as in {example!r}. Put `backticks` around a name with spaces or signs.",
    )
    return left, parser.rest()


def parse_alone(text: str) -> Expression:
    """One expression, such as a rule for the weights."""
    return _Parser(text).rest()


def parse_condition(text: str) -> Expression:
    """Likewise, but with the words of Python and SQL as well as R's signs."""
    return _ConditionParser(text).rest()


class _Parser:
    def __init__(self, formula: str) -> None:
        if len(formula) > MOST_CHARACTERS:
            raise InputError(
                f"The formula is over {MOST_CHARACTERS:,} characters long. Use '.' for all columns."
            )
        self._formula = formula
        self._matches = _TOKEN.finditer(formula)
        self.next = _Token("start", "", 0)
        self._advance()

    def _advance(self) -> _Token:
        current = self.next
        if current.kind != "end":
            match = next(self._matches)
            kind = str(match.lastgroup)
            text = _SYMBOLS.get(match[kind], match[kind]) if kind == "symbol" else match[kind]
            self.next = _Token(kind, text, match.start(kind))
        return current

    def _accept(self, symbol: str) -> bool:
        found = self.next[:2] == ("symbol", symbol)
        if found:
            self._advance()
        return found

    def fail(self, problem: str) -> NoReturn:
        second = self.next[:2] == ("symbol", "~") and "~" in self._formula[: self.next.at]
        refuse(self._formula, self.next.at, INSTRUMENTS if second else problem)

    def expect(self, symbol: str, problem: str) -> None:
        if not self._accept(symbol):
            self.fail(problem)

    def rest(self) -> Expression:
        found = self.expression(0, 0)
        if self.next[:2] == ("symbol", "[") and "|" in self._formula:
            self.fail("A slope for each level is written as x:C(g), before the bar.")
        if self.next.kind != "end":
            self.fail(
                "Expected an operator such as '+' here. Put `backticks` around a name with spaces or signs."
            )
        return found

    def expression(self, tighter_than: int, depth: int) -> Expression:
        left, compared = self._operand(depth), False
        while self.next.kind == "symbol" and _INFIX.get(self.next.text, 0) > tighter_than:
            at, symbol = self.next.at, self.next.text
            depth += 1
            if symbol in "+-":
                # One node for a whole sum, so that thousands of terms do not nest.
                parts = [left]
                while self.next.kind == "symbol" and self.next.text in "+-":
                    sign = self._advance()
                    part = self.expression(BINDING["+"], depth)
                    parts.append(part if sign.text == "+" else Call("neg", (part,), at=sign.at))
                left = Call("+", tuple(parts), at=at)
            else:
                if compared and BINDING[symbol] == BINDING["<"]:
                    self.fail("Comparisons cannot be chained. Write a < x & x < b.")
                compared = BINDING[symbol] == BINDING["<"]
                self._advance()
                # Powers group from the right.
                right = self.expression(BINDING[symbol] - (symbol == "^"), depth)
                left = self._joined(Call(symbol, (left, right), at=at))
        return left

    def _joined(self, node: Call) -> Call:
        return node

    def _operand(self, depth: int) -> Expression:
        if depth > MOST_NESTING:
            self.fail(f"The formula nests more than {MOST_NESTING} levels deep.")
        kind, text, at = self.next
        if self._accept("-"):
            return Call("neg", (self.expression(BINDING["neg"], depth + 1),), at=at)
        if self._accept("!"):
            return Call("!", (self.expression(BINDING["!"], depth + 1),), at=at)
        if self._accept("+"):
            return self._operand(depth + 1)
        if self._accept("("):
            return self._bracketed(at, depth)
        if self._accept("["):
            return self._call("c", "]", at, depth)
        if kind == "range":
            self.fail("A range is several models. Write one number, or compare them with select.")
        if kind == "word":
            self._advance()
            return Constant(text[1:-1], at)
        if kind not in ("number", "date", "name", "quoted"):
            self.fail(
                "The formula ends too soon." if kind == "end" else f"Unexpected {text!r} in the formula."
            )
        if kind == "date":
            if not (date := iso_date(text.strip("\"'"))):
                self.fail(f"{text} is no date. Write it as 2024-01-31.")
            self._advance()
            return Constant(days_to(date), at, text.strip("\"'"))
        self._advance()
        if kind == "number":
            return Constant(float(text), at)
        return self._call(text, ")", at, depth) if kind == "name" and self._accept("(") else Name(text, at)

    def _bracketed(self, at: int, depth: int) -> Expression:
        inside = self.expression(0, depth + 1)
        self.expect(")", "Expected ')' here.")
        return inside

    def _call(self, name: str, closing: str, at: int, depth: int) -> Call:
        arguments, keywords = [], []
        if name[0].isupper() and len(name) > 1 and self._accept(closing):  # As in Sum().
            return Call(name, (), at=at)
        while True:
            argument = self.expression(0, depth + 1)
            if isinstance(argument, Name) and self._accept("="):
                keywords.append((argument.name, self.expression(0, depth + 1)))
            else:
                arguments.append(argument)
            if not self._accept(","):
                self.expect(closing, f"Expected ',' or {closing!r} here.")
                return Call(name, tuple(arguments), tuple(keywords), at=at)


_WORDS = {"and": "&", "or": "|", "not": "!", "in": "%in%", "~": "!"}
_NOT_IN = re.compile(r"not\s+in\b", re.IGNORECASE)


class _ConditionParser(_Parser):
    def _advance(self) -> _Token:
        current = super()._advance()
        kind, text, at = self.next
        if kind == "name" and _NOT_IN.match(self._formula, at):
            next(self._matches)
            self.next = _Token("symbol", "%in%", at)
        elif kind in ("name", "symbol") and text.lower() in _WORDS:
            self.next = _Token("symbol", _WORDS[text.lower()], at)
        elif kind == "name" and text in ("true", "false"):
            self.next = _Token(kind, text.upper(), at)
        return current

    def _joined(self, node: Call) -> Call:
        return Call("!", (node,), at=node.at) if _NOT_IN.match(self._formula, node.at) else node

    def _bracketed(self, at: int, depth: int) -> Expression:
        listed = self._call("c", ")", at, depth)
        return listed.arguments[0] if len(listed.arguments) == 1 and not listed.keywords else listed

    def fail(self, problem: str) -> NoReturn:
        if self.next[:2] == ("symbol", "="):
            problem = "To compare, write == here."
        problem = problem.replace("formula", "condition").replace("'+'", "'==' or 'and'")
        refuse(self._formula, self.next.at, f"In where: {problem}")
