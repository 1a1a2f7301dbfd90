"""Marking the names that users import."""

from typing import TypeVar

Definition = TypeVar("Definition")


def public(definition: Definition) -> Definition:
    """Tracebacks, `help` and pickles then name it as `leastwise.Name`, whichever file it lives in."""
    definition.__module__ = "leastwise"
    return definition
