"""Arrays and the user's choices as plain data, and back. Reading checks every type and shape."""

from __future__ import annotations

import inspect
from functools import reduce
from operator import and_
from typing import Any, NoReturn

import numpy as np

from .._controls.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace
from .._controls.errors import HC3, Autoregressive, Clustered, Independent, NeweyWest
from .._controls.losses import Bisquare, Huber, Quantile
from .._controls.penalties import Ridge, Smooth
from .._controls.sgd import SGD
from .._design.bases import Basis, Fourier, Gaussian, Polynomial, Spline, parts_of_basis
from .._errors import InputError
from .._numerics.double_double import DD, rounded
from .._numerics.jit import Array

_KINDS = {
    kind.__name__: kind
    for kind in (
        *(Polynomial, Fourier, Gaussian, Spline, Ridge, Smooth, Ball, Bounds, Equal, Principal, Subspace),
        *(Huber, Bisquare, Quantile, SGD, HC3, NeweyWest, Clustered, Independent, Autoregressive),
    )
}


def refuse_function(verb: str) -> NoReturn:
    raise InputError(
        f"A model that holds a Python function cannot be {verb}. Write its terms in a formula, as in "
        f"'y ~ log(x)', and use a built-in loss."
    )


def choice_record(choice: Any) -> dict[str, Any] | None:
    """The name of its class, and the arguments that make it."""
    if choice is None:
        return None
    if type(choice) not in _KINDS.values():
        refuse_function("saved")
    names = inspect.signature(type(choice)).parameters
    return {
        "type": type(choice).__name__,
        **{name: _argument_record(getattr(choice, name)) for name in names},
    }


def choice_from(record: dict[str, Any] | None, kind: Any) -> Any:
    if record is None:
        return None
    arguments = {name: _argument_from(value) for name, value in record.items() if name != "type"}
    return typed(_KINDS[record["type"]](**arguments), kind)


def _argument_record(value: Any) -> Any:
    if isinstance(value, dict):
        return {"by_term": [[None if key is ... else key, array_record(own)] for key, own in value.items()]}
    if isinstance(value, np.ndarray | tuple | DD):
        return {"array": array_record(rounded(value))}  # type: ignore[arg-type]
    return value.item() if isinstance(value, np.generic) else value


def _argument_from(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    if "by_term" in record:
        return {... if key is None else key: float(value) for key, value in record["by_term"]}
    return np.array(record["array"], dtype=float)


def basis_record(basis: Basis | None) -> list[Any]:
    return list(map(choice_record, parts_of_basis(basis)))


def basis_from(records: list[Any]) -> Basis | None:
    parts = [choice_from(record, Basis) for record in records]
    return sum(parts[1:], parts[0]) if parts else None


def constraint_record(constraint: Constraint | None) -> list[Any]:
    return list(map(choice_record, constraint.parts if constraint else ()))


def constraint_from(records: list[Any]) -> Constraint | None:
    return reduce(and_, (choice_from(record, Constraint) for record in records)) if records else None


def array_record(values: Any) -> Any:
    """JSON has no NaN or infinity, so those are text."""
    if values is None or np.isfinite(array := np.asarray(values)).all():
        return values if values is None else array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def array_from(values: Any, *shape: int, finite: bool = True) -> Array:
    """A length of −1 is free."""
    array = np.array(typed(values, list | int | float | str), dtype=float)
    if array.ndim != len(shape) or any(n not in (-1, own) for n, own in zip(shape, array.shape, strict=True)):
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def number_from(value: Any, finite: bool = True) -> float:
    return float(array_from(value, finite=finite))


def precise_record(values: DD) -> Any:
    return array_record([values.hi, values.lo])


def precise_from(values: Any, *shape: int) -> DD:
    return DD(*array_from(values, 2, *shape))


def typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value


def listed(values: Any, kind: Any) -> tuple[Any, ...]:
    return tuple(typed(value, kind) for value in typed(values, list))
