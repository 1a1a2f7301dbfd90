"""A model as one formula in Excel or LaTeX."""

import re
from string import ascii_uppercase

from .._design.expression import FUNCTIONS
from .._errors import InputError
from .._sources.column import EXCEL_SERIAL_OF_1970
from .language import CAPITALISED, EQUATION_SIGNS, Language, comment

_MOST_EXCEL_CHARACTERS = 8192


class Excel(Language):
    templates = {
        **CAPITALISED,
        **{name: f"IF({{a}}{sign}{{b}},1,0)" for name, sign in EQUATION_SIGNS.items()},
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
        design = self.fit.curve.design
        dated = design.kinds[place := design.inputs.index(name)].is_date
        return f"({cell(place)}-{EXCEL_SERIAL_OF_1970})" if dated else cell(place)

    def presence(self, hidden: set[str]) -> list[str]:
        """An empty cell would count as 0 in any sum."""
        numbers = (count := len(self.fit.inputs)) - len(self.texts)
        return [f"(COUNT({cell(0)}:{cell(count - 1)})>={numbers})"] if numbers else []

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
        def escaped(c: str) -> str:
            return rf"\{_TEX_WORDS[c]}{{}}" if c in _TEX_WORDS else "\\" * (c in "#$%&_{}") + c

        return rf"\text{{{''.join(escaped(c) if c.isprintable() else ' ' for c in value)}}}"

    def name(self, name: str) -> str:
        return name if re.fullmatch("[A-Za-z]", name) else self.string(name)

    def source(self) -> str:
        sides = enumerate(map(self.text, self.fit.responses))
        equations = [(left, _tex_lines(self.value(target, "\n").split("\n"))) for target, left in sides]
        match equations:
            case [(left, [line])]:
                body = f"{left} = {line}"
            case _:
                rows = [f"{left} ={{}} & " + " \\\\\n  &".join(lines) for left, lines in equations]
                body = "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"
        return "".join(f"% {comment(note)}\n" for note in self.notes) + body + "\n"


def _tex_lines(terms: list[str]) -> list[str]:
    """As many terms on each as fit a page, since TeX breaks no displayed equation."""
    lines = terms[:1]
    for term in terms[1:]:
        if len(re.sub(r"\\[a-z]+|[{}^ ]", "", lines[-1] + term)) > _TEX_WIDTH:
            lines.append("")
        lines[-1] += term
    return lines
