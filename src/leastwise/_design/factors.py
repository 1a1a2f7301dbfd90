"""Reading the factors of a formula's terms: columns, bases, and categories with their coding."""

from __future__ import annotations

import inspect
import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._data.column import Kind
from .._data.files.dates import with_dates
from .._data.table import Table
from .._errors import InputError, check_count
from .arithmetic import CATEGORY_CALLS, ArithmeticReader, is_text, named
from .bases import MOST_DEGREE, Basis, Factor, Fourier, Gaussian, Polynomial, Power, Spline, length_of
from .expression import Call, Constant, Expression, Name, call, label, names_in
from .levels import CELLS, LABELLED, Coding, has_level, labels_of, parts_of_cells
from .regression_splines import RegressionSpline
from .smooths import USAGE, SmoothBasis
from .summaries import Summaries
from .unknowns import unknowns_in

_BASES: dict[str, type[Basis]] = {
    "poly": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "gaussian": Gaussian,
}
_CONTRASTS = ("treatment", "sum", "helmert", "poly")
_MOST_KNOTS = _MOST_INTERVALS = 1000
_MOST_MEMBERS = 100  # Harmonics or centres that move with an unknown.


def as_it_stands(table: Table, name: str) -> Factor:
    return Factor(None if table[name].kind is Kind.CATEGORY else Power(1), (Name(name),))


class FactorReader(ArithmeticReader):
    def __init__(self, text: str, table: Table, summaries: Summaries | None) -> None:
        super().__init__(text, table, summaries)
        self.plain: set[str] = set()  # The columns met as they stand,
        self.declared: set[str] = set()  # and as categories.

    def factor(self, node: Expression) -> Factor:
        match node:
            case Call(name) if name in _BASES:
                return self._basis(node)
            case Call("bs" | "ns"):
                return self._regression_spline(node)
            case Call(name) if name in CATEGORY_CALLS or _texts_of(node):
                return self.category(node)
        match self.arithmetic(node):
            case Name(name):
                self.plain.add(name)
                return as_it_stands(self.table, name)
            case Call("^", (base, Constant(float() as exponent))) if exponent in range(1, MOST_DEGREE + 1):
                return Factor(Power(int(exponent)), (base,))
            case expression:
                return Factor(Power(1), (expression,))

    # Bases

    def _inputs_and_settings(self, node: Call) -> tuple[tuple[Expression, ...], list[Any]]:
        """poly(x, z, 3): the arguments that use columns are the variables, and the rest are the basis's."""
        variables = list(filter(self.uses_columns, node.arguments))
        settings = [self.constant(argument) for argument in node.arguments if argument not in variables]
        return tuple(map(self.arithmetic, variables)), settings

    def smooth(self, node: Call) -> tuple[Factor, Factor | None]:
        """The curve, and what it is multiplied `by`."""
        self.refuse_unknowns(node)
        (inputs, settings), keywords = self._inputs_and_settings(node), dict(node.keywords)
        by = keywords.pop("by", None)
        settings += [self.constant(keywords.pop(name)) for name in ("knots", "k") if name in keywords]
        if len(settings) > 1 or keywords.keys() - {"period", "df"} or len(set(inputs)) < len(inputs):
            self.fail(node, USAGE)
        for name in names_in(list(inputs)):
            holds_text = self.table[name].kind is Kind.CATEGORY and not self.table[name].ambiguity
            if holds_text and with_dates(self.table, [name]) is self.table:
                self.fail(
                    node, f"{name!r} holds text. For a curve for each level, write smooth(x, by={name})."
                )
        options = {name: self.constant(value) for name, value in keywords.items()}
        try:
            smooth = Factor(SmoothBasis.of(len(inputs), *settings, **options, by=by), inputs)  # type: ignore[misc]
        except InputError as error:
            self.fail(node, str(error))
        return smooth, self.factor(by) if by else None

    def _basis(self, node: Call) -> Factor:
        if (basis := _BASES[node.name]) is not Polynomial:
            self.refuse_unknowns(node)
        inputs, settings = self._inputs_and_settings(node)
        parameters = inspect.signature(basis).parameters
        usage = f"Write this as {node.name}(column, {', '.join(parameters)})."
        keywords = {
            n: self.constant(v) if n in parameters else self.fail(node, usage) for n, v in node.keywords
        }
        try:
            factors = basis(*settings, **keywords).factors(inputs)
        except InputError as error:
            if self.is_trial:
                return Factor(Power(1), inputs)
            self.fail(node, str(error))
        except TypeError:
            self.fail(node, usage)
        if not inputs or len(factors) != 1:
            self.fail(node, usage)
        return factors[0]

    def members(self, node: Call) -> list[Factor]:
        """Those of `fourier` or `gaussian` with an unknown, each written out as arithmetic."""
        parameters = "x", *inspect.signature(_BASES[node.name]).parameters
        usage = f"{node.name}(column, {', '.join(parameters[1:])})"
        if len(given := self.arguments(node, usage, *parameters)) < 3 or not self.uses_columns(given["x"]):
            self.fail(node, f"Write this as {usage}.")
        first, length = given[parameters[1]], given[parameters[2]]
        x = self.arithmetic(given["x"])
        try:
            size = (
                self.arithmetic(length)
                if unknowns_in(length)
                else length_of(parameters[2], self.constant(length))
            )
            if node.name == "fourier" or not (unknowns_in(first) or isinstance(self.constant(first), list)):
                check_count(f"The number of {parameters[1]}", self.constant(first), 1, _MOST_MEMBERS)
        except InputError as error:
            self.fail(node, str(error).splitlines()[0])
        if node.name == "fourier":
            columns = {
                f"{wave}{k}": call(wave, call("*", call("/", math.tau * k, size), x))
                for k in range(1, self.constant(first) + 1)
                for wave in ("sin", "cos")
            }
        else:
            offsets = (call("/", call("-", x, centre), size) for centre in self._centres(first, given["x"]))
            columns = {
                f"gauss{k}": call("exp", call("*", -0.5, call("^", offset, 2)))
                for k, offset in enumerate(offsets, 1)
            }
        return [
            Factor(Power(1), (replace(one, alias=f"{name}({label(x)})"),)) for name, one in columns.items()
        ]

    def _centres(self, node: Expression, x: Expression) -> list[Expression | float]:
        if unknowns_in(node):
            listed = node.arguments if isinstance(node, Call) and node.name == "c" else [node]
            return list(map(self.arithmetic, listed))
        if isinstance(count := self.constant(node), list):
            return list(self.numbers(node))
        low, high = self.constant(Call("range", (x,), at=node.at))
        return np.linspace(low, high, count).tolist() if count > 1 else [low / 2 + high / 2]

    def _regression_spline(self, node: Call) -> Factor:
        self.refuse_unknowns(node)
        natural, usage = node.name == "ns", f"{node.name}(x, df) or {node.name}(x, knots=c(...))"
        spelled = tuple((name.removeprefix("include_"), value) for name, value in node.keywords)
        parameters = "x", "df", "knots", *["degree"] * (not natural), "intercept", "Boundary.knots"
        given = self.arguments(replace(node, keywords=spelled), usage, *parameters)
        if not names_in([x := self.arithmetic(given.pop("x"))]):
            self.fail(node, f"Write this as {usage}.")
        settings = {name: self.numbers(value) for name, value in given.items()}
        degree, intercept = settings.get("degree", [3])[0], bool(settings.get("intercept", [0])[0])
        least = (1 if natural else degree) + intercept
        try:
            check_count("The degree", degree, 1, 3)
            check_count("df", df := settings.get("df", [least])[0], int(least), _MOST_KNOTS)
        except InputError as error:
            self.fail(node, str(error))
        totals = self.summaries(node).totals(x)
        ends = sorted(settings.get("Boundary.knots", [totals.min, totals.max]))
        if self.is_trial:
            return Factor(Power(1), (x,))
        if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
            self.fail(node, "A spline needs x to vary, between two boundary knots.")
        if not natural and (ends[0] > totals.min or ends[1] < totals.max):
            self.fail(node, "The boundary knots of bs must enclose the data.")
        knots = settings.get("knots", [])
        if df > least and not knots:
            inside = self.summaries(node).frequencies(x).between(*ends)
            shares = np.linspace(0, 1, int(df - least) + 2)[1:-1]
            knots = inside.quantiles(shares).tolist() if len(inside.values) else ends
        if len({*knots, *ends}) < len(knots) + 2 or not all(ends[0] < knot < ends[1] for knot in knots):
            listed = ", ".join(f"{knot:g}" for knot in knots[:8])
            self.fail(
                node,
                f"The knots ({listed}) must differ, and lie between {ends[0]:g} and {ends[1]:g}. "
                f"If x has many ties, spline(x, {len(knots)}) spreads them over its distinct values.",
            )
        return Factor(
            RegressionSpline(natural, tuple(sorted(map(float, [*knots, *ends]))), int(degree), intercept),
            (x,),
        )

    # Categories

    def category(self, node: Expression) -> Factor:
        """Of anything: a column, arithmetic, or a call that makes categories."""
        self.refuse_unknowns(node)
        match node:
            case Call("C" | "ordered"):
                return self._coded(node)
            case Call("relevel"):
                given = self.arguments(node, 'relevel(g, ref="level")', "x", "ref")
                inner, base = self.category(given["x"]), self.constant(given.get("ref", Constant(1.0)))
                chosen: Any = (
                    {"base": base} if isinstance(base, str) else {"position": self._place(node, base, 1)}
                )
                return inner._replace(coding=inner.coding._replace(**chosen))
            case Call("interaction", parts):
                crossed = tuple(self.category(part).expressions[0] for part in parts)
                if any(isinstance(part, Call) and part.name == CELLS for part in crossed):
                    self.fail(node, "Write this as interaction(a, b, c).")
                expression: Expression = Call(CELLS, crossed) if crossed[1:] else crossed[0]
            case Call("cut"):
                expression = self._intervals(node)
            case Call("ifelse") if texts := sorted(_texts_of(node)):
                expression = _labelled(self._text_codes(node, texts), texts, node)
            case _:
                if not names_in([expression := self.arithmetic(node)]):
                    self.fail(node, "A category needs a column.")
                self.declared.update([expression.name] if isinstance(expression, Name) else [])
        return Factor(None, (expression,))

    def _coded(self, node: Call) -> Factor:
        usage = 'C(g), C(g, base="level"), C(g, Sum) or factor(g, levels=c(...), labels=c(...))'
        parameters = "x", "contrasts", "labels", "levels", "base", "ref", "reference", "ordered"
        given = self.arguments(node, usage, *parameters)
        match given.get("contrasts"):
            case Call("c" | ":" | "seq"):  # The second argument of R's factor.
                given["levels"] = given.pop("contrasts")
            case Call(_, arguments, keywords) if arguments or keywords:  # Treatment("a")
                given["reference"] = (*arguments, *dict(keywords).values())[0]
        factor = self.category(given["x"])
        coding, levels = factor.coding, self.constants(given["levels"]) if "levels" in given else []
        if "labels" in given:
            factor, coding = self._relabelled(node, factor, levels, given["labels"]), Coding()
        elif levels:
            coding = Coding(tuple(levels))
        if node.name == "ordered" or ("ordered" in given and self.constant(given["ordered"])):
            coding = coding._replace(contrasts="poly")
        if kind := given.get("contrasts"):
            name = str(kind.value if isinstance(kind, Constant) else kind.name).lower().removeprefix("contr.")
            if name not in _CONTRASTS or (name != "treatment" and "reference" in given):
                self.fail(kind, "The contrasts are Treatment(level), Sum, Helmert and Poly.")
            coding = coding._replace(contrasts=name)
        for name, first in (("base", 1), ("ref", 1), ("reference", 0)):  # R counts from 1, and patsy from 0.
            if name in given:
                base = self.constant(given[name])
                coding = coding._replace(base=base, position=self._place(node, base, first))
        return factor._replace(coding=coding)

    def _place(self, node: Call, base: Any, first: int) -> int | None:
        if isinstance(base, list):
            self.fail(node, "There can be only one base level.")
        return base - first if isinstance(base, int) else None

    def _relabelled(self, node: Call, factor: Factor, levels: list[Any], labels: Expression) -> Factor:
        (x,), texts = factor.expressions, list(map(str, self.constants(labels)))
        if labels_of(x) or parts_of_cells(x):
            self.fail(node, "labels is for a column, or for arithmetic.")
        if not levels and not (isinstance(x, Name) and self.table[x.name].kind is Kind.CATEGORY):
            levels = self.summaries(node).frequencies(x).values.tolist()
        if not isinstance(x, Name) and any(isinstance(level, str) for level in levels):
            self.fail(node, "The levels of arithmetic are numbers.")
        if (len(levels) != len(texts) or len(set(texts)) < len(texts)) and not self.is_trial:
            self.fail(
                node, "labels needs a different text for each of the levels. For text, list levels= too."
            )
        tests = (has_level(x, level) for level in levels)
        code = call("+", -1, *(call("*", k, test) for k, test in enumerate(tests, 1)))
        return Factor(None, (_labelled(code, texts, Call("factor", (x,))),))

    def _text_codes(self, node: Expression, texts: list[str]) -> Expression:
        match node:
            case Constant(str() as text):
                return Constant(float(texts.index(text)))
            case Call("ifelse", (test, *branches)) if len(branches) == 2:
                return call("ifelse", self.arithmetic(test), *(self._text_codes(b, texts) for b in branches))
        return self.fail(node, 'To make categories, write ifelse(test, "a", "b"), with text in every branch.')

    def _intervals(self, node: Call) -> Expression:
        usage = "cut(x, 4) or cut(x, c(0, 10, Inf)), with any of labels=, right= and include.lowest="
        spelled = {"bins": "breaks", "include_lowest": "include.lowest"}
        call_in_r = replace(node, keywords=tuple((spelled.get(key, key), v) for key, v in node.keywords))
        given = self.arguments(call_in_r, usage, "x", "breaks", "labels", "include.lowest", "right")
        if "breaks" not in given or not names_in([x := self.arithmetic(given["x"])]):
            self.fail(node, f"Write this as {usage}.")
        if len(breaks := sorted(self.numbers(given["breaks"]))) == 1:
            if breaks[0] not in range(2, _MOST_INTERVALS + 1):
                self.fail(node, f"cut makes from 2 to {_MOST_INTERVALS:,} intervals.")
            _, _, low, high = self.summaries(node).totals(x)
            breaks = np.linspace(low, high, int(breaks[0]) + 1).tolist()
            breaks[0], breaks[-1] = low - (high - low) / 1000, high + (high - low) / 1000
        right = bool(self.constant(given.get("right", Constant(1.0))))
        closed = bool(self.constant(given.get("include.lowest", Constant(0.0))))
        texts = _interval_names(breaks, right, closed)
        if "labels" in given and (labels := self.constant(given["labels"])):
            texts = list(map(str, labels if isinstance(labels, list) else [labels]))
        if not (len(set(breaks)) == len(breaks) == len(set(texts)) + 1 == len(texts) + 1 or self.is_trial):
            self.fail(node, "The breaks of cut must differ, and any labels too, with one for each interval.")
        signs = [">" if right else ">="] * len(breaks)
        if closed:
            signs[0 if right else -1] = ">=" if right else ">"
        passed = [call(sign, x, end) for sign, end in zip(signs, breaks, strict=True) if math.isfinite(end)]
        return _labelled(call("+", -float(breaks[0] > -math.inf), *passed), texts, node)


def _texts_of(node: Expression) -> set[str]:
    """Those that an `ifelse` can give."""
    if isinstance(node, Call) and node.name == "ifelse":
        return set[str]().union(*map(_texts_of, node.arguments[1:]))
    return {str(node.value)} if is_text(node) else set()  # type: ignore[union-attr]


def _labelled(code: Expression, texts: list[str], typed: Call) -> Expression:
    return named(Call(LABELLED, (code, *map(Constant, texts))), typed)


def _interval_names(breaks: list[float], right: bool, closed: bool) -> list[str]:
    """Such as (0,10], with as few digits as tell the breaks apart, and no fewer than whole numbers have."""
    written = (
        [f"{end:.{0 if end % 1 == 0 else n}{'f' if end % 1 == 0 else 'g'}}" for end in breaks]
        for n in range(3, 18)
    )
    ends = next((texts for texts in written if len(set(texts)) == len(breaks)), list(map(str, breaks)))
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed and right:
        names[0] = f"[{names[0][1:]}"
    elif closed:
        names[-1] = f"{names[-1][:-1]}]"
    return names
