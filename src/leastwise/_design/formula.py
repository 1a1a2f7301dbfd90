"""What a formula means: its targets, its terms and whether it has an intercept. The rules are R's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._data.column import Kind
from .._data.table import Table
from .._errors import InputError
from .arithmetic import CONSTANTS, ArithmeticReader, resolved
from .bases import Basis, Factor, Power, Term
from .coding import categories_of_term
from .expression import Call, Constant, Expression, Name, call, level_tested, names_in
from .factors import FactorReader, as_it_stands
from .levels import parts_of_cells
from .parser import INSTRUMENTS, parse, parse_alone
from .smooths import SmoothBasis
from .summaries import Summaries
from .unknowns import Sought, Unknown, at_values, declared, unknowns_in

_MOST_WRITTEN_TERMS = 100_000
_RANDOM_EFFECTS = "Random effects are not supported. For a fixed effect of each level, write 'y ~ x | g'."
_TERMS_OF_UNKNOWNS = (
    "Each term gets a coefficient of its own, so write a*exp(-k*t) as exp(-k*t). Put other arithmetic inside "
    "I(...), or inside offset(...) for no coefficient."
)


class TermList(NamedTuple):
    """What a design is learned from."""

    terms: tuple[Term, ...] | None  # None means that each input is a term.
    intercept: bool
    offset: Expression | None = None
    absorbed: tuple[Expression, ...] = ()  # The categories after a bar. They stand for the intercept.
    unknown: tuple[Sought, ...] = ()  # Those whose values have yet to be found.

    def at(self, values: Mapping[str, float]) -> TermList:
        """With these values for the unknowns."""

        def moved(factor: Factor) -> Factor:
            return factor._replace(expressions=tuple(at_values(one, values) for one in factor.expressions))

        terms = tuple(tuple(map(moved, term)) for term in self.terms or ())
        return self._replace(terms=terms, offset=self.offset and at_values(self.offset, values), unknown=())

    @property
    def factors(self) -> list[Factor]:
        """Those of its terms, and of all else that reads a column."""
        extra = [Factor(Power(1), (self.offset,))] if self.offset else []
        extra += [Factor(None, (category,)) for category in self.absorbed]
        return list(dict.fromkeys([*(factor for term in self.terms or () for factor in term), *extra]))

    @property
    def is_refitted(self) -> bool:
        """Whether its columns depend on y or on the rows of a fold, so that folds can share no sums."""
        return bool(self.absorbed or self.unknown)

    @property
    def columns(self) -> list[str]:
        return names_in([expression for factor in self.factors for expression in factor.expressions])


class Formula(NamedTuple):
    targets: list[Expression]
    term_list: TermList
    declared: frozenset[str]  # The columns that it takes only as categories, by C(...).


def read_formula(
    text: str,
    table: Table,
    intercept: bool,
    reserved: Sequence[str],
    summaries: Summaries,
    unknown: Sequence[Sought] = (),
) -> Formula:
    """Interpret a formula on a table. '.' leaves out the `reserved` columns, such as the weights."""
    sought = [one.name for one in unknown]
    if taken := set(sought) & set(table.names):
        raise InputError(f"{min(taken)!r} is both a column and an unknown. Give the unknown another name.")
    left, right = (resolved(declared(side, sought) if sought else side, table) for side in parse(text))
    reader = _TermReader(text, table, summaries)
    several = isinstance(left, Call) and left.name == "cbind"
    targets = [reader.arithmetic(side) for side in (left.arguments if several else [left])]  # type: ignore[union-attr]
    if not names_in(targets):
        reader.fail(left, "The left side must name a column.")
    if unknowns_in(left):
        reader.fail(
            left, "An unknown cannot be on the left side, where it could shrink the residuals at will."
        )
    reader.takes_unknowns, reader.has_unknowns = True, bool(unknown)
    absorbed: tuple[Expression, ...] = ()
    if isinstance(right, Call) and right.name == "|" and right.at not in _in_brackets(text):
        absorbed = reader.absorbed(right)
        right = right.arguments[0]
    taken = {*names_in([*targets, *absorbed]), *map(table.find, reserved)}
    reader.others = [name for name in table.names if name not in taken]
    terms = reader.terms(right, [()])
    if any(term == (Factor(Power(1), (target,)),) for term in terms for target in targets):
        reader.fail(left, "The left side is also a term on the right, where it would explain itself.")
    offset = call("+", *reader.offsets) if reader.offsets[1:] else next(iter(reader.offsets), None)
    ordered = tuple(sorted(filter(None, terms), key=len))
    term_list = TermList(ordered, intercept and () in terms and not absorbed, offset, absorbed)
    if absorbed and not ordered:
        reader.fail(right, "There is no term before the bar. For the categories alone, write 'y ~ C(g)'.")
    if unknown:
        used = unknowns_in(*(one for factor in term_list.factors for one in factor.expressions))
        term_list = term_list._replace(unknown=tuple(one for one in unknown if one.name in used))
    categories = frozenset(reader.declared) - set(numeric_columns(term_list.factors))
    # Only now, since '. - a + C(a)' takes back what it first says of a.
    for name in term_list.columns:
        if name in reader.plain and name not in categories:
            table[name].refuse_if_ambiguous()
    return Formula(targets, term_list, categories)


def _in_brackets(text: str) -> set[int]:
    """The places of the bars that stand as in (1 | g)."""
    return {match.start(1) for match in re.finditer(r"\([^()`'\"|]*(\|)", text)}


def read_expression(text: str, table: Table) -> Expression:
    """A column's name, however odd, or else arithmetic on columns."""
    if table.has(text) or not re.search(r"[-+*/^(`]|^[\d.]+$", text):
        return Name(table.require(text))
    return ArithmeticReader(text, table, None).arithmetic(resolved(parse_alone(text), table))


def variables_of(factors: Iterable[Factor]) -> tuple[list[Expression], list[Expression]]:
    """The numeric ones, and the categories. The columns that they are made of are variables too."""
    numeric: dict[Expression, None] = {}
    categories: dict[Expression, None] = {}
    computed: list[Expression] = []
    for factor in factors:
        for expression in factor.expressions:
            parts = () if factor.basis else parts_of_cells(expression)
            (numeric if factor.basis else categories).update(dict.fromkeys([*parts, expression]))
            computed += [one for one in parts or [expression] if isinstance(one, Call)]
    computed.reverse()
    while computed:
        if level := level_tested(node := computed.pop()):
            categories[Name(level.name)] = None
        elif isinstance(node, Call):
            computed += reversed(node.arguments)
        elif isinstance(node, Name):
            numeric[node] = None
    return list(numeric), list(categories)


def numeric_columns(factors: Iterable[Factor]) -> list[str]:
    return [one.name for one in variables_of(factors)[0] if isinstance(one, Name)]


def column_factor(table: Table, name: str) -> Factor:
    """A column as it stands: categories if it is text."""
    table[name].refuse_if_ambiguous()
    return as_it_stands(table, name)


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


def _joined(terms: list[Term]) -> list[Term]:
    """One term with the factors of them all."""
    return [tuple(dict.fromkeys(factor for term in terms for factor in term))]


class _TermReader(FactorReader):
    def __init__(self, text: str, table: Table, summaries: Summaries) -> None:
        super().__init__(text, table, summaries)
        self.others: list[str] = []  # What '.' stands for.
        self.offsets: list[Expression] = []
        self.has_unknowns = False

    def terms(self, node: Expression, start: Sequence[Term] | None = None) -> list[Term]:
        """Those of a sum, added or removed from left to right. The whole right side has some to `start`."""
        terms = {frozenset(term): term for term in start or ()}
        for part in node.arguments if isinstance(node, Call) and node.name == "+" else [node]:
            removing = isinstance(part, Call) and part.name == "neg"
            part = part.arguments[0] if removing else part  # type: ignore[union-attr]
            if part == Constant(0):
                part, removing = Constant(1), not removing
            if isinstance(part, Call) and part.name == "offset" and start is not None and not removing:
                self.offsets.append(self.arithmetic(self.arguments(part, "offset(x)", "x")["x"]))
                continue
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

    def absorbed(self, bar: Call) -> tuple[Expression, ...]:
        """The categories after it. As in fixest, a^b is their crossing."""

        def crossed(node: Expression) -> list[Expression]:
            if isinstance(node, Call) and node.name in ("^", ":"):
                return [part for side in node.arguments for part in crossed(side)]
            if isinstance(node, Call) and node.name in ("neg", "*", "/", "+"):
                self.fail(node, "After the bar, join categories with '+', and cross them with '^'.")
            return [node]

        before, after = bar.arguments
        if isinstance(before, Call) and before.name == "|":
            self.fail(bar, INSTRUMENTS)
        listed = after.arguments if isinstance(after, Call) and after.name == "+" else [after]
        calls = (Call("interaction", tuple(crossed(one)), at=one.at) for one in listed)
        return tuple(dict.fromkeys(self.category(one).expressions[0] for one in calls))

    def _single(self, node: Expression) -> list[Term]:
        match node:
            case Unknown(alias=name):
                self.fail(node, f"The unknown {name!r} is no term. {_TERMS_OF_UNKNOWNS}")
            case Name(name) if name != "." and name not in CONSTANTS:
                self.require(node, _TERMS_OF_UNKNOWNS * self.has_unknowns)
            case Call("fourier" | "gaussian") if unknowns_in(node):
                return [(factor,) for factor in self.members(node)]
            case Constant(1):
                return [()]
            case Constant(float()):
                self.fail(node, "The only numbers that are terms are 0 and 1. Put arithmetic inside I(...).")
            case Name("."):
                return [(self.factor(Name(name)),) for name in self.others]
            case Call("smooth"):
                # What a curve is multiplied by is a term too, or all its curves would start at one height.
                smooth, by = self.smooth(node)
                return [(by,), (smooth, by)] if by else [(smooth,)]
            case Call("|" | "Error" | "re"):
                self.fail(node, _RANDOM_EFFECTS)
            case Call("+" | "neg"):
                return self.terms(node)
            case Call(":" | "*", (a, b)):
                left, right = self.terms(a), self.terms(b)
                crossed = self._crossed(node, left, right)
                return crossed if node.name == ":" else _distinct(left + right + crossed)
            case Call("/", (a, b)):
                if not (self.uses_columns(a) and self.uses_columns(b)) or unknowns_in(node):
                    self.fail(node, "Between terms, '/' nests one in the other. To divide, write I(a/b).")
                return _distinct(
                    (outer := self.terms(a)) + self._crossed(node, _joined(outer), self.terms(b))
                )
            case Call("%in%", (a, b)) if self.uses_columns(b):
                return self._crossed(node, self.terms(a), _joined(self.terms(b)))
            case Call("^", (base, exponent)) if self._is_group(base):
                order = self.constant(exponent)
                if not isinstance(order, int) or order < 1:
                    self.fail(exponent, "The order of interactions must be a positive whole number.")
                terms = members = self.terms(base)
                if base != Name(".") and (len(members) < 2 or () in members):
                    self.fail(node, "On a sum, ^ makes interactions. For its power, write I((...)^2).")
                for _ in range(min(order, len(members)) - 1):
                    terms = _distinct(terms + self._crossed(node, terms, members))
                return terms
        return [(self.factor(node),)]

    def _is_group(self, node: Expression) -> bool:
        return node == Name(".") or (isinstance(node, Call) and node.name in "+*:")

    def _crossed(self, node: Expression, left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > _MOST_WRITTEN_TERMS:
            self.fail(node, f"This makes over {_MOST_WRITTEN_TERMS:,} interactions.")
        terms = _distinct([tuple(dict.fromkeys(a + b)) for a in left for b in right])
        if any(sum(isinstance(factor.basis, SmoothBasis) for factor in term) > 1 for term in terms):
            self.fail(node, "Smooth terms cannot be multiplied. For a surface, write smooth(x, z).")
        if any(len(set(own := categories_of_term(term))) < len(own) for term in terms):
            self.fail(node, "This crosses a category with itself.")
        return terms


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
