"""A model as one formula in Excel, SQL or LaTeX."""

import re
from string import ascii_uppercase

from .._design.expression import COMPARISONS, FUNCTIONS
from .._errors import InputError
from .._sources.column import EXCEL_SERIAL_OF_1970
from .language import Language, comment

_MOST_EXCEL_CHARACTERS = 8192

_SHARED = {
    **{name: f"{name.upper()}({{a}})" for name in FUNCTIONS},
    "^": "POWER({a},{b})",
    "log": "LN({a})",
    "log2": "(LN({a})/LN(2))",
    # Neither has this or log1p, and the obvious forms lose the digits of a small argument.
    "expm1": "(2*SINH({A}/2)*EXP({A}/2))",
}
_SIGNS = {sign: {"==": "=", "!=": "<>"}.get(sign, sign) for sign in COMPARISONS}


class Excel(Language):
    templates = {
        **_SHARED,
        **{name: f"IF({{a}}{sign}{{b}},1,0)" for name, sign in _SIGNS.items()},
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


class SQL(Language):
    templates = {
        **_SHARED,
        **{name: f"(1e0*CAST({{a}} {sign} {{b}} AS INTEGER))" for name, sign in _SIGNS.items()},
        "log1p": "CASE WHEN {a} < 1 THEN 2*ATANH({A}/(2+{A})) ELSE LN(1+{A}) END",
        # Each database has another name for these.
        "max": "CASE WHEN {a} < {b} THEN {b} ELSE {a} END",
        "min": "CASE WHEN {a} > {b} THEN {b} ELSE {a} END",
    }

    def number(self, value: float) -> str:
        return repr(value)

    def string(self, value: str) -> str:
        return _quoted(value, "'")

    def name(self, name: str) -> str:
        quoted = _quoted(name, '"')
        return quoted if name in self.texts else f"CAST({quoted} AS DOUBLE PRECISION)"

    def presence(self, hidden: set[str]) -> list[str]:
        """SQLite would also cast the date '2024-01-31' to 2024."""
        dated = self.fit.units.keys() - self.fit.curve.design.categories.keys()
        names = [name for name in self.fit.inputs if name in hidden or name in dated]
        return [f"CAST({_quoted(name, chr(34))} = {self.name(name)} AS INTEGER)" for name in names]

    def source(self) -> str:
        known, values = self.known, [self.value(target, "\n ") for target in range(len(self.sums))]
        columns = [f"CASE WHEN {known} > 0 THEN\n  {value}\nEND" if known else value for value in values]
        return "".join(f"/* {comment(note)} */\n" for note in self.notes) + ",\n".join(columns) + "\n"


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the null character in {text!r}.")
    return quote + text.replace(quote, 2 * quote) + quote


_TEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_TEX_WORDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_TEX_SIGNS = _SIGNS | {"<=": r"\le", ">=": r"\ge", "!=": r"\ne"}
_TEX_NAMES = {"log": "ln", "acos": "arccos", "asin": "arcsin", "atan": "arctan"}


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
        lines = [f"{left} = {self.value(target)}" for target, left in sides]
        return "".join(f"% {comment(note)}\n" for note in self.notes) + " \\\\\n".join(lines) + "\n"
