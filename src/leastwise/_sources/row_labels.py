"""The labels that pandas gives to rows."""

import sys
from collections.abc import Callable
from functools import partial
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


def labels_of_rows(*arguments: Any) -> Any:
    """The index of the first pandas object, be it in a dict, unless that only counts the rows."""
    flat = (own for data in arguments for own in (data.values() if isinstance(data, dict) else [data]))
    index = next((own for own in map(index_of, flat) if own is not None), None)
    counts = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)  # type: ignore[union-attr]
    return None if counts else index


def place_in(data: Any) -> Callable[[int], str]:
    """It says where a row is, by its label if it has one."""
    index = labels_of_rows(data)
    return "row {}".format if index is None else partial(_labelled, index)


def _labelled(index: Any, row: int) -> str:
    (label,) = index[row : row + 1].tolist()
    return f"the row labelled {label!r}" if isinstance(label, str) else f"the row labelled {label}"


def index_of(data: Any) -> Any:
    """The row labels of a pandas object, else None."""
    pandas = hasattr(data, "iloc") and sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.DataFrame | pandas.Series) else None
