"""The languages by name."""

from collections.abc import Callable

from .._errors import InputError, listing
from .._model.estimates import Estimates
from .formulas import SQL, Excel, LaTeX
from .language import Language
from .programs import C, Python

LANGUAGES: dict[str, Callable[[Estimates, str], Language]] = {
    "c": C,
    "python": Python,
    "excel": Excel,
    "sql": SQL,
    "latex": LaTeX,
}


def export(fit: Estimates, to: str, function: str) -> str:
    if (name := str(to).strip().lower()) not in LANGUAGES:
        raise InputError(f"A model can be exported to {listing(list(LANGUAGES))}, not {to!r}.")
    return LANGUAGES[name](fit, str(function)).source()
