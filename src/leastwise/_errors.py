"""What leastwise raises and warns."""

from collections.abc import Sequence


class InputError(ValueError):
    """The data, formula or options cannot be fitted. The message says why, where, and what to change."""


class RankWarning(UserWarning):
    """The data do not determine some coefficients, or a prediction."""


def listing(names: Sequence[object], most: int = 8) -> str:
    """Names for a message, quoted, and cut short when there are many."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """'1 row', '2 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
