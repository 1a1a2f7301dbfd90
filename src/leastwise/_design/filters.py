"""Stores as the user has asked for them."""

from typing import Any

from .._data.convert import as_store
from .._data.store import Store


def store_of(data: Any) -> Store | None:
    """The store, if the data are in one whose columns have names."""
    return as_store(data)
