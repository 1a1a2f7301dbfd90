"""What leastwise raises and warns."""

import numbers
from collections.abc import Sequence
from typing import Any

from ._public import public


@public
class InputError(ValueError):
    """The data, formula or options cannot be fitted. The message says why, where, and what to change."""


@public
class RankWarning(UserWarning):
    """The data do not determine some coefficients, or a prediction."""


@public
class ConvergenceWarning(UserWarning):
    """An iteration stopped short of the answer."""


def listing(names: Sequence[object], most: int = 8) -> str:
    """Names for a message, quoted, and cut short when there are many."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: float, noun: str, plural: str = "") -> str:
    """'1 row', '2 rows'."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def check_count(what: str, value: Any, least: int, most: int) -> None:
    # NumPy registers its durations as integers.
    whole = (
        isinstance(value, numbers.Integral) and not isinstance(value, bool) and hasattr(value, "__index__")
    )
    if not (whole and least <= int(value) <= most):
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
