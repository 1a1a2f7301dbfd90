"""A model as a function in C or Python."""

import keyword
import re
from functools import cached_property

from .._design.expression import COMPARISONS, FUNCTIONS
from .._design.notation import Notation
from .._errors import InputError
from .language import Language, comment, identifiers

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
        renamed = [f"{own} is the column {name!r}." for name, own in self.parameters.items() if own != name]
        return list(
            map(comment, [f"Predicts {', '.join(targets)}. Fitted by leastwise.", *renamed, *self.notes])
        )


class C(_Program):
    reserved = frozenset({*_C_WORDS.split(), *FUNCTIONS})
    templates = {
        **{sign: f"({{a}} {sign} {{b}} ? 1.0 : 0.0)" for sign in COMPARISONS},
        "same text": "(strcmp({a}, {b}) == 0 ? 1.0 : 0.0)",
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

    def source(self) -> str:
        targets, known = self.fit.targets, self.known
        typed = [
            ("const char *" if name in self.texts else "double ") + own
            for name, own in self.parameters.items()
        ]
        functions = (
            [f"{self.function}_{word}" for word in identifiers(targets, ())]
            if targets[1:]
            else [self.function]
        )
        lines = ["#include <math.h>", *["#include <string.h>"] * bool(self.texts)]
        for target, function in enumerate(functions):
            lines += ["", "/* " + "\n   ".join(self.remarks([targets[target]])) + " */"]
            lines += [f"double {function}({', '.join(typed) or 'void'})", "{"]
            lines += [
                f"    if ({known} == 0.0)",
                "        return NAN; /* An unknown category, or NaN. */",
            ] * bool(known)
            lines += ["    return " + self.value(target, "\n       ") + ";", "}"]
        return "\n".join(lines) + "\n"


class Python(_Program):
    reserved = frozenset({*keyword.kwlist, "math", "abs", "max", "min", "float", "ValueError"})
    signs = Notation.signs | {"^": "**"}
    templates = {name: f"math.{name}({{a}})" for name in FUNCTIONS.keys() - {"abs", "max", "min"}}
    # NumPy's booleans would add as "or".
    templates |= {sign: f"float({{a}} {sign} {{b}})" for sign in COMPARISONS}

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
            for remark in self.remarks(self.fit.targets)
        ]
        return "\n".join(lines + [f"    {line}" for line in remarks + body]) + "\n"
