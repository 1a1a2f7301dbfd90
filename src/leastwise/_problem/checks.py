"""Checking the arguments of the user's choices, matching them to the terms, and writing them back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._data.convert import index_of
from .._errors import InputError, counted, listing
from .._kernels.float64 import Array

# A value for each term: in order, or by name, with `...` for the others but the intercept.
type PerTerm = Array | dict[Any, float]


def numbers(what: str, values: Any, dimensions: Sequence[int], open_end: float | None = None) -> Array:
    """A frozen copy. Given an `open_end`, infinities are allowed and None stands for that one."""
    try:
        given = np.asarray(values)
        if given.dtype == object and open_end is not None:
            given = np.where(np.equal(given, np.array(None)), open_end, given)
        array = given.astype(np.float64) if given.dtype.kind in "biufO" else np.array(np.nan)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not (np.isfinite(array) if open_end is None else ~np.isnan(array)).all() or not array.size:
        raise InputError(f"{what} must be {'finite and ' * (open_end is None)}numeric, not {values!r:.80}.")
    if array.ndim not in dimensions:
        kinds = " or ".join(("a number", "a vector", "a matrix")[count] for count in dimensions)
        raise InputError(f"{what} must be {kinds}; its shape is {array.shape}.")
    array.flags.writeable = False
    return array


def not_negative(what: str, values: Any, dimensions: Sequence[int] = (0,)) -> Array:
    array = numbers(what, values, dimensions)
    if array.min() < 0:
        raise InputError(f"{what} cannot be negative, but it is {array.min():g}. Pass 0 or more.")
    return array


def positive(what: str, value: Any) -> float:
    if (number := float(numbers(what, value, [0]))) <= 0:
        raise InputError(f"{what} must be positive, but it is {number:g}.")
    return number


def per_term(what: str, values: Any, dimensions: Sequence[int], open_end: float | None = None) -> PerTerm:
    labels = getattr(values, "columns", index_of(values))
    if labels is not None and any(isinstance(label, str) for label in labels):
        if hasattr(values, "columns"):
            raise InputError(
                f"{what} has named columns. Put them in the order of the terms, and pass .to_numpy()."
            )
        values = values.to_dict()
    if isinstance(values, Mapping):
        return {
            name if name is ... else str(name): float(numbers(what, value, [0], open_end))
            for name, value in values.items()
        }
    return numbers(what, values, dimensions, open_end)


def matched(what: str, values: PerTerm, names: Sequence[str], fill: float = 0, axis: int = -1) -> Array:
    """With one entry along `axis` for each of the terms. Those that a dict leaves out get `fill`."""
    if isinstance(values, dict):
        if unknown := values.keys() - {..., *names}:
            raise InputError(f"{what} names {min(unknown)!r}, but the terms are {listing(names)}.")
        return np.array(
            [values.get(name, fill if name == "intercept" else values.get(..., fill)) for name in names]
        )
    if values.shape[axis] != len(names):
        unit = "value" if values.ndim == 1 else "column" if axis else "row"
        raise InputError(
            f"{what} has {counted(values.shape[axis], unit)}, but needs one for each of the "
            f"{counted(len(names), 'term')}: {listing(names)}."
        )
    return values


def shown(values: PerTerm | float | tuple[float, ...]) -> str:
    if isinstance(values, np.ndarray):
        return repr(values.tolist()) if values.size <= 6 else f"<{' × '.join(map(str, values.shape))} values>"
    return repr(values).replace("Ellipsis:", "...:")


def written(value: object, *arguments: Any, **options: Any) -> str:
    """The call that makes a value, without the options that are None."""
    named = [f"{key}={shown(on)}" for key, on in options.items() if on is not None]
    return f"{type(value).__name__}({', '.join([shown(a) for a in arguments if a is not None] + named)})"


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)


class ColumnNames(tuple[str, ...]):
    """Of several columns, as opposed to a label for each row."""


def name_of(column: object) -> Any:
    """If it is given by name, and not by its values."""
    return column if isinstance(column, str | ColumnNames) else None


def labelling(choice: object) -> Any:
    """The column, or its name, that a scheme or a kind of errors groups or orders the rows by."""
    return getattr(choice, "by", getattr(choice, "groups", None))


def texts_in(given: object) -> list[str]:
    """The names or expressions that a `weights` or `sigma` argument holds."""
    if isinstance(given, dict):
        return [text for value in given.values() for text in texts_in(value)]
    return [given] if isinstance(given, str) else list(given) if isinstance(given, ColumnNames) else []


def weights_or_sigma(weights: object, sigma: object) -> tuple[str, object]:
    if weights is not None and sigma is not None:
        raise InputError("Pass weights or sigma, not both. A row's weight is 1 / sigma².")
    return ("weights", weights) if sigma is None else ("sigma", sigma)
