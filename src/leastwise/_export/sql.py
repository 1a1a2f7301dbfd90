"""A model as one SQL expression that SQLite, DuckDB and PostgreSQL all evaluate alike.

They share no date function, no cast from a boolean to a float, and no test for NaN. All three do write
such values as the same text, so that is what the expression examines.
"""

from functools import cached_property

from .._design.expression import Call, walk
from .._errors import InputError
from .._sources.column import Kind
from .language import CAPITALISED, EQUATION_SIGNS, Language, comment

_DIGITS = "0123456789"


class SQL(Language):
    templates = {
        **CAPITALISED,
        **{name: f"(1e0*CAST({{a}} {sign} {{b}} AS INTEGER))" for name, sign in EQUATION_SIGNS.items()},
        "log1p": "CASE WHEN {a} < 1 THEN 2*ATANH({A}/(2+{A})) ELSE LN(1+{A}) END",
        "expm1": f"CASE WHEN {{a}} < -40 THEN -1 ELSE {CAPITALISED['expm1']} END",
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
        design = self.fit.curve.design
        return dict(zip(design.inputs, design.kinds, strict=True))

    @cached_property
    def _booleans(self) -> set[str]:
        """The inputs that may be so in a database: whole numbers, not known to be other than 0 and 1."""
        design = self.fit.curve.design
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
