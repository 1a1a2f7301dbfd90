"""A model as source text in C, Python, Excel, LaTeX or SQL."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping
from functools import cached_property
from string import ascii_uppercase

import numpy as np

from .._data.column import EXCEL_SERIAL_OF_1970, Kind
from .._design.expression import COMPARISONS, FUNCTIONS, Call, Expression, Name, Notation, walk
from .._errors import InputError, listing
from .._inference.model import FittedModel
from .export import BELOW, CAPITALISED, EQUATION_SIGNS, Language, comment, identifiers
from .horner import nested
from .single_precision import float_error
from .writing import FileType

_C_WORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else enum errno
    extern false float for goto if inline int linux long math_errhandling nullptr register restrict return
    short signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unix unsigned void volatile while i386 fabs fmax fmin pow strcmp
"""
# A compiler may put its own function in the place of one with such a name. Capitals are macros.
_C_LIBRARY = re.compile(
    r"""(a?(sin|cos|tan)h?|atan2|cbrt|ceil|copysign|drem|erfc?|exp(2|10|m1)?|f(abs|dim|inite|ma|max|min|mod)|floor
    |frexp|[lt]?gamma|hypot|ilogb|[jy][01n]|ldexp|l{0,2}(rint|round)|log(10|1p|2|b)?|modf|nan|nearbyint|pow
    |next(after|toward)|rem(ainder|quo)|scalbl?n|signbit|sincos|sqrt|trunc|is(finite|inf|nan|normal))[fl]?
    |main|index|free|exit|(str|mem)(len|cpy|cmp|chr|set)|[A-Z0-9_]+""",
    re.VERBOSE,
)


class _Program(Language):
    reserved: frozenset[str]  # No function or parameter can have these names.

    def check_name(self, function: str) -> None:
        if not self.can_name(function):
            raise InputError(f"A function cannot be called {function!r}. Use a name such as to_load.")

    def can_name(self, function: str) -> bool:
        return identifiers([function], self.reserved) == [function]

    @cached_property
    def parameters(self) -> dict[str, str]:
        raise NotImplementedError

    def name(self, name: str) -> str:
        return self.parameters[name]

    def number(self, value: float) -> str:
        return repr(value)

    def remarks(self, targets: list[str]) -> list[str]:
        renamed = [
            f"{parameter} is the column {name!r}."
            for name in self.fit.inputs
            if (parameter := self.parameters[name]) != name
        ]
        return list(
            map(comment, [f"Predicts {', '.join(targets)}. Fitted by leastwise.", *renamed, *self.notes])
        )


class C(_Program):
    real = "double"
    _locals: Mapping[Expression, Expression] = {}
    reserved = frozenset({*_C_WORDS.split(), *FUNCTIONS})
    templates = {
        **{sign: f"({{a}} {sign} {{b}} ? 1.0 : 0.0)" for sign in COMPARISONS},
        "same text": "(strcmp({a}, {b}) == 0 ? 1.0 : 0.0)",
        BELOW: "({a} < {b}\n        ? {c}\n        : {d})",
        "^": "pow({a}, {b})",
        "abs": "fabs({a})",
        "max": "fmax({a}, {b})",
        "min": "fmin({a}, {b})",
    }

    @cached_property
    def parameters(self) -> dict[str, str]:
        # In lower case, a name is none of the headers' macros.
        words = identifiers([name.lower() for name in self.fit.inputs], self.reserved)
        return dict(zip(self.fit.inputs, words, strict=True))

    def can_name(self, function: str) -> bool:
        return super().can_name(function) and not _C_LIBRARY.fullmatch(function)

    def string(self, value: str) -> str:
        escaped = re.sub(rb"[^\w .-]", lambda match: b"\\%03o" % match[0][0], value.encode())
        return f'"{escaped.decode()}"'

    def _written(self, node: Expression) -> tuple[str, int]:
        return super()._written(self._locals.get(node, node) if self._locals else node)

    def source(self) -> str:
        typed = [
            ("const char *" if name in self.texts else f"{self.real} ") + self.parameters[name]
            for name in self.fit.inputs
        ]
        words, known = identifiers(self.targets, ()), self.known
        lines = ["#include <math.h>", *["#include <string.h>"] * bool(self.texts)]
        for target, word in enumerate(words):
            function = f"{self.function}_{word}" if words[1:] else self.function
            value = nested(self.sums[target], bases := list[Expression]())
            remarks = [*self.remarks([self.targets[target]]), *map(comment, self._limits(value))]
            lines += ["", "/* " + "\n   ".join(remarks) + " */"]
            lines += [f"{self.real} {function}({', '.join(typed) or 'void'})", "{"]
            lines += [
                f"    if ({known} == {self.number(0.0)})",
                "        return NAN; /* An unknown category, or NaN. */",
            ] * bool(known)
            lines += self._declarations([base for base in dict.fromkeys(bases) if isinstance(base, Call)])
            lines += ["    return " + self.broken(value, "\n       ") + ";", "}"]
        return "\n".join(lines) + "\n"

    def _declarations(self, bases: list[Expression]) -> list[str]:
        """Of what it has polynomials in. From here on they are written by their names."""
        self._locals, taken = {}, [self.parameters[name] for name in self.fit.inputs]
        words = identifiers(["t"] * len(bases), {*self.reserved, *taken, self.function})
        lines = [
            f"    const {self.real} {word} = {self.text(base)};"
            for word, base in zip(words, bases, strict=True)
        ]
        self.parameters.update({f"\0{word}": word for word in words})  # No column has such a name.
        self._locals = {base: Name(f"\0{word}") for word, base in zip(words, bases, strict=True)}
        return lines

    def _limits(self, value: Expression) -> list[str]:
        ranges = [(self.parameters[name], *ends) for name, ends in self.fit.ranges.items()]
        return [
            f"Valid for {low:.15g} <= {name} <= {high:.15g}, the range of the data."
            for name, low, high in ranges
        ]


class FloatC(C):
    real, most_cancellation = "float", 4
    reserved = C.reserved | {f"{name}f" for name in (*FUNCTIONS, "pow", "fabs", "fmax", "fmin")}
    templates = {name: f"{name}f({{a}})" for name in FUNCTIONS} | {
        name: re.sub(r"(\d\.0|^[a-z]+)", r"\1f", template) for name, template in C.templates.items()
    }

    def number(self, value: float) -> str:
        with np.errstate(over="ignore", under="ignore"):
            return f"{np.float32(value)!s}f"

    def _limits(self, value: Expression) -> list[str]:
        if not (error := float_error(self.fit, value)) < np.inf:
            raise InputError(
                "Some number in the model is beyond the range of float. Change the units, or use double."
            )
        return [*super()._limits(value), f"The largest error that float causes there is about {error:.1e}."]


class Python(_Program):
    reserved = frozenset({*keyword.kwlist, "math", "abs", "max", "min", "float", "ValueError"})
    signs = Notation.signs | {"^": "**"}
    templates = {name: f"math.{name}({{a}})" for name in FUNCTIONS.keys() - {"abs", "max", "min"}}
    # NumPy's booleans would add as "or".
    templates |= {sign: f"float({{a}} {sign} {{b}})" for sign in COMPARISONS}
    templates |= {BELOW: "({c}\n        if {a} < {b} else\n        {d})"}

    @cached_property
    def parameters(self) -> dict[str, str]:
        words = identifiers(self.fit.inputs, self.reserved)
        return dict(zip(self.fit.inputs, words, strict=True))

    def string(self, value: str) -> str:
        return ascii(value)

    def source(self) -> str:
        known, count = self.known, len(self.sums)
        values = [self.value(target, "\n       ") + "," * (count > 1) for target in range(count)]
        body = [
            f"if not ({known}):",
            '    raise ValueError("An input is NaN, or a category that the fit never saw.")',
        ] * bool(known)
        body += ["return (", *(f"    {value}" for value in values), ")"]
        lines = ["import math", "", ""] * any("math." in value for value in values)
        lines += [f"def {self.function}({', '.join(self.parameters.values())}):"]
        # Python would take 'coding:' in one of the first two lines for the file's encoding.
        remarks = [
            f"# {remark}".replace("coding:", "coding :").replace("coding=", "coding =")
            for remark in self.remarks(self.targets)
        ]
        return "\n".join(lines + [f"    {line}" for line in remarks + body]) + "\n"


_MOST_EXCEL_CHARACTERS = 8192


class Excel(Language):
    templates = {
        **CAPITALISED,
        **{name: f"IF({{a}}{sign}{{b}},1,0)" for name, sign in EQUATION_SIGNS.items()},
        BELOW: "IF({a}<{b},{c},{d})",
        "same text": "IF(EXACT({a},{b}),1,0)",
        "log1p": "IF({a}<1,2*ATANH({A}/(2+{A})),LN(1+{A}))",
        "ceil": "(-INT(-{A}))",
        "floor": "INT({a})",
        "max": "MAX({a},{b})",
        "min": "MIN({a},{b})",
    }

    def number(self, value: float) -> str:
        return repr(value).removesuffix(".0").upper()

    def string(self, value: str) -> str:
        pieces = re.split(r"([\x00-\x1f])", value.replace('"', '""'))
        return "&".join(f"CHAR({ord(piece)})" if k % 2 else f'"{piece}"' for k, piece in enumerate(pieces))

    def name(self, name: str) -> str:
        """A sparse model leaves the columns where they were in the data, so no sheet can be misread."""
        design, place = self.fit.design, self.all_inputs.index(name)
        dated = design.kinds[design.inputs.index(name)].is_date
        return f"({cell(place)}-{EXCEL_SERIAL_OF_1970})" if dated else cell(place)

    def presence(self, hidden: set[str]) -> list[str]:
        """An empty cell would count as 0 in any sum."""
        numbers = (count := len(self.fit.inputs)) - len(self.texts)
        if not numbers:
            return []
        cells = f"{cell(0)}:{cell(count - 1)}"
        if count < len(self.all_inputs):
            cells = ",".join(
                cell(self.all_inputs.index(name)) for name in self.fit.inputs if name not in self.texts
            )
        return [f"(COUNT({cells})>={numbers})"]

    def source(self) -> str:
        known, values = self.known, [self.value(target) for target in range(len(self.sums))]
        formulas = [f"=IF(1*{known}=0,NA(),{value})" if known else f"={value}" for value in values]
        formulas = [re.sub(r'("[^"]*")| ', r"\1", formula) for formula in formulas]  # Room is short.
        if (length := max(map(len, formulas))) > _MOST_EXCEL_CHARACTERS:
            raise InputError(
                f"The formula would have {length:,} characters, and Excel takes {_MOST_EXCEL_CHARACTERS:,}. "
                f"Use fewer terms."
            )
        return "\n".join(formulas) + "\n"


def cell(place: int) -> str:
    """A2, B2, ..., AA2: the first row under a header."""
    before, letter = divmod(place, 26)
    return f"{cell(before - 1)[:-1] if before else ''}{ascii_uppercase[letter]}2"


_TEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_TEX_WORDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_TEX_SIGNS = EQUATION_SIGNS | {"<=": r"\le", ">=": r"\ge", "!=": r"\ne"}
_TEX_NAMES = {"log": "ln", "acos": "arccos", "asin": "arcsin", "atan": "arctan"}
_TEX_WIDTH = 62  # Printed characters.


class LaTeX(Language):
    signs = {"*": r" \cdot "}
    brackets = r"\left({}\right)"
    templates = {
        **{name: rf"\{_TEX_NAMES.get(name, name)}\left({{a}}\right)" for name in FUNCTIONS},
        **{name: rf"\left[{{a}} {sign} {{b}}\right]" for name, sign in _TEX_SIGNS.items()},
        **{name: rf"\{name}\left({{a}}, {{b}}\right)" for name in ("max", "min")},
        **{f"log{base}": rf"\log_{{{{{base}}}}}\left({{a}}\right)" for base in (2, 10)},
        **{name: rf"\left\l{name} {{a}} \right\r{name}" for name in ("ceil", "floor")},
        "/": r"\frac{{{a}}}{{{b}}}",
        "^": "{A}^{{{b}}}",
        "ifelse": r"\left({b} \text{{ if }} {a} \text{{, else }} {c}\right)",
        "abs": r"\left|{a}\right|",
        "sqrt": r"\sqrt{{{a}}}",
        "log1p": r"\ln\left(1 + {A}\right)",
        "expm1": r"\left(\exp\left({a}\right) - 1\right)",
    }

    def is_unit(self, template: str) -> bool:
        """Only what has brackets of its own: a power above a fraction would belong to the numerator."""
        return template.startswith(r"\left")

    def number(self, value: float) -> str:
        digits, _, exponent = super().number(value).replace("pi", r"\pi").partition("e")
        return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits

    def string(self, value: str) -> str:
        return rf"\text{{{tex_text(value)}}}"

    def name(self, name: str) -> str:
        return name if re.fullmatch("[A-Za-z]", name) else self.string(name)

    def source(self) -> str:
        sides = enumerate(map(self.text, self.sides))
        equations = [(left, _tex_lines(self.value(target, "\n").split("\n"))) for target, left in sides]
        match equations:
            case [(left, [line])]:
                body = f"{left} = {line}"
            case _:
                rows = [f"{left} ={{}} & " + " \\\\\n  &".join(lines) for left, lines in equations]
                body = "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"
        return "".join(f"% {comment(note)}\n" for note in self.notes) + body + "\n"


def tex_text(text: str) -> str:
    def escaped(c: str) -> str:
        return rf"\{_TEX_WORDS[c]}{{}}" if c in _TEX_WORDS else "\\" * (c in "#$%&_{}") + c

    return "".join(escaped(c) if c.isprintable() else " " for c in text)


def _tex_lines(terms: list[str]) -> list[str]:
    """As many terms on each as fit a page, since TeX breaks no displayed equation."""
    lines = terms[:1]
    for term in terms[1:]:
        if len(re.sub(r"\\[a-z]+|[{}^ ]", "", lines[-1] + term)) > _TEX_WIDTH:
            lines.append("")
        lines[-1] += term
    return lines


_DIGITS = "0123456789"


class SQL(Language):
    """One expression that SQLite, DuckDB and PostgreSQL all evaluate alike.

    They share no date function, no cast from a boolean to a float, and no test for NaN. All three do write
    such values as the same text, so that is what the expression examines.
    """

    templates = {
        **CAPITALISED,
        **{name: f"(1e0*CAST({{a}} {sign} {{b}} AS INTEGER))" for name, sign in EQUATION_SIGNS.items()},
        "log1p": "CASE WHEN {a} < 1 THEN 2*ATANH({A}/(2+{A})) ELSE LN(1+{A}) END",
        "expm1": f"CASE WHEN {{a}} < -40 THEN -1 ELSE {CAPITALISED['expm1']} END",
        BELOW: "CASE WHEN {a} < {b}\n  THEN {c}\n  ELSE {d} END",
        # Each database has another name for these.
        "max": "CASE WHEN {a} < {b} THEN {b} ELSE {a} END",
        "min": "CASE WHEN {a} > {b} THEN {b} ELSE {a} END",
    }

    def template(self, node: Call) -> str | None:
        if node.name != "exp":
            return super().template(node)
        # To PostgreSQL an underflow is an error. A Gaussian is cut off early, so that products are safe too.
        return f"CASE WHEN {{a}} < {-700 if node in self._in_formula else -200} THEN 0 ELSE EXP({{a}}) END"

    @cached_property
    def _in_formula(self) -> set[object]:
        return {node for variable in self.variables for node in walk(variable.expression)}

    def unit_note(self, name: str, unit: str) -> str:
        return f"{name} is {'a date, or ' * self._kinds[name].is_date}in {unit}."

    def number(self, value: float) -> str:
        """With an exponent, or DuckDB would take it for a decimal and round it twice."""
        return text if "e" in (text := repr(value)) else f"{text.removesuffix('.0')}e0"

    def string(self, value: str) -> str:
        return _quoted(value, "'")

    def name(self, name: str) -> str:
        column, text, kind = _quoted(name, '"'), _as_text(name), self._kinds[name]
        if name in self.texts:
            return column
        if kind.is_date:
            days = _days_in(text, kind is Kind.ZONED_DATE)
            return f"CASE WHEN {_is_date(text, kind)} THEN {days} ELSE {_float(text)} END"
        if name in self._booleans:
            return f"CASE LOWER({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {_float(text)} END"
        return _float(column)

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        design = self.fit.design
        return dict(zip(design.inputs, design.kinds, strict=True))

    @cached_property
    def _booleans(self) -> set[str]:
        """The inputs that may be so in a database: whole numbers, not known to be other than 0 and 1."""
        design = self.fit.design
        seen = self.fit.ranges | design.categories
        whole = (name for name, exact in zip(design.inputs, design.exact, strict=True) if exact)
        return {name for name in whole if set(seen.get(name, ())) <= {0, 1} and name not in self.fit.units}

    def _has_value(self, name: str) -> str:
        """False for NaN and infinity, and for text such as '' or 'NA', which SQLite would cast to 0."""
        text, kind = _as_text(name), self._kinds[name]
        number = (
            f"LTRIM({text}, '{_DIGITS}.+-eE ') = '' AND RTRIM({text}, '{_DIGITS}. ') <> RTRIM({text}, '. ')"
        )
        if kind.is_date:
            return f"({_is_date(text, kind)} OR {number} AND {text} NOT LIKE '%_-_%')"
        return f"(LOWER({text}) IN ('true', 'false') OR {number})" if name in self._booleans else number

    def presence(self, hidden: set[str]) -> list[str]:
        return []  # `source` tests every number, before any is cast.

    def source(self) -> str:
        tests = "\n  AND ".join(self._has_value(name) for name in self.fit.inputs if name not in self.texts)
        columns = [self.value(target, "\n ") for target in range(len(self.sums))]
        for condition in filter(None, [self.known and f"{self.known} > 0", tests]):
            columns = [f"CASE WHEN {condition} THEN\n  {value}\nEND" for value in columns]
        return "".join(f"/* {comment(note)} */\n" for note in self.notes) + ",\n".join(columns) + "\n"


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the null character in {text!r}.")
    return quote + text.replace(quote, 2 * quote) + quote


def _as_text(name: str) -> str:
    return "CAST({} AS TEXT)".format(_quoted(name, '"'))


def _float(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _is_date(text: str, kind: Kind) -> str:
    """In ISO 8601, with an offset from UTC only if the model's dates had one."""
    signs = "Z+-" * (kind is Kind.ZONED_DATE)
    return f"{text} LIKE '____-__-__%' AND LTRIM(SUBSTR({text}, 12), '{_DIGITS}:.{signs}') = ''"


def _days_in(text: str, zoned: bool) -> str:
    """Since 1970, of 'YYYY-MM-DD hh:mm:ss.fff+hh:mm' or a start of it."""

    def field(of: str, start: int, length: int = 2) -> str:
        return _float(f"'0' || SUBSTR({of}, {start}, {length})")

    # Counting the months from March of year 0 puts each leap day at the end of its year.
    months = f"(12*{field(text, 1, 4)} + {field(text, 6)} - 3)"
    leap_days = f"FLOOR({months}/48) - FLOOR({months}/1200) + FLOOR({months}/4800)"
    days = f"FLOOR((367*{months} + 7)/12) - 2*FLOOR({months}/12) + {leap_days} + {field(text, 9)} - 719469"
    clock, offset = text, ""
    if zoned:
        zone = f"LTRIM(SUBSTR({text}, 12), '{_DIGITS}:.')"
        clock, digits = f"SUBSTR({text}, 1, LENGTH({text}) - LENGTH({zone}))", f"REPLACE({zone}, ':', '')"
        sign = f"CASE WHEN {zone} LIKE '-%' THEN -1 ELSE 1 END"
        offset = f" - {sign}*(3600*{field(digits, 2)} + 60*{field(digits, 4)})"
    return (
        f"{days} + (3600*{field(clock, 12)} + 60*{field(clock, 15)} + {field(clock, 18, 12)}{offset})/86400"
    )


LANGUAGES: dict[str, type[Language]] = {
    "c": C,
    "python": Python,
    "excel": Excel,
    "sql": SQL,
    "latex": LaTeX,
}

_SHAPES = [
    rb"(?s:(#include|import math|def ).*Fitted by leastwise\.)",  # C and Python
    rb"(=.+\n)+\Z",  # Excel
    rb"(/\*.*\n)*(CASE WHEN |[-\d.e+]+\s+[-+] |[-\d.e+]+\*|[-\d.e+]+\n\Z)",  # SQL
    rb"(%.*\n)*(\\begin\{aligned\}\n.+ =\{\} &|(.+? = .+ \\\\\n)*+.+? = .+\n\Z)",  # LaTeX
]
EXPORT = FileType("an exported model", rb"\A(%b)" % b"|".join(_SHAPES))


def export(fit: FittedModel, to: str, function: str, original: bool, precision: str) -> str:
    if (name := str(to).strip().lower()) not in LANGUAGES:
        raise InputError(f"A model can be exported to {listing(list(LANGUAGES))}, not {to!r}.")
    if precision != "double" and (name, precision) != ("c", "float"):
        raise InputError(f'precision must be "double" or, for C, "float"; not {precision!r} for {to}.')
    fit.refuse_empty_targets("An export")
    return (FloatC if precision == "float" else LANGUAGES[name])(fit, str(function), original).source()
