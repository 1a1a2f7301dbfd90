"""The languages by name."""

from collections.abc import Callable

from .._errors import InputError, listing
from .._files.writing import FileType
from .._model.estimates import Estimates
from .formulas import Excel, LaTeX
from .language import Language
from .programs import C, Python
from .sql import SQL

LANGUAGES: dict[str, Callable[[Estimates, str], Language]] = {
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


def export(fit: Estimates, to: str, function: str) -> str:
    if (name := str(to).strip().lower()) not in LANGUAGES:
        raise InputError(f"A model can be exported to {listing(list(LANGUAGES))}, not {to!r}.")
    return LANGUAGES[name](fit, str(function)).source()
