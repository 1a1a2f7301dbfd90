"""The labels that pandas gives to rows."""

import sys
from typing import Any

from .._errors import InputError


def check_same_index(**arguments: object) -> None:
    """Refuse pandas objects whose rows pair up one way by label and another by position."""
    labelled = [(name, index) for name, data in arguments.items() if (index := index_of(data)) is not None]
    for name, index in labelled[1:]:
        first, expected = labelled[0]
        if len(index) == len(expected) and not index.equals(expected):
            raise InputError(
                f"{first} and {name} have different row labels, so it is unclear which rows belong together. "
                f"Use .reindex to pair them by label, or .to_numpy() to pair them by position."
            )


def index_of(data: Any) -> Any:
    """The row labels of a pandas object, else None."""
    pandas = hasattr(data, "iloc") and sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.DataFrame | pandas.Series) else None
