"""Marking the names that users import."""


def public[Definition](definition: Definition) -> Definition:
    """Tracebacks, `help` and pickles then name it as `leastwise.Name`, whichever file it lives in."""
    definition.__module__ = "leastwise"
    return definition
