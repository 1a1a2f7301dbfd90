"""Files of our own: versioned JSON, which is only ever read as data."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._design.bases import Basis, Fourier, Gaussian, Polynomial, Spline, parts_of_basis
from .._errors import InputError
from .._numerics.double_double import DD
from .._numerics.jit import Array
from .files import write_whole

VERSION = 1
MOST_BYTES = 2**30

_BASES: dict[str, type[Basis]] = {kind.__name__: kind for kind in (Polynomial, Fourier, Gaussian, Spline)}


def write(path: str | os.PathLike[str], kind: str, content: dict[str, Any]) -> None:
    text = json.dumps({"format": "leastwise", "version": VERSION, "kind": kind, **content}, allow_nan=False)
    write_whole(Path(path), f"{text}\n".encode())


def read(path: str | os.PathLike[str], readers: dict[str, Callable[[dict[str, Any]], Any]]) -> Any:
    """By the reader of its kind. Whatever goes wrong in that is put down to the file."""
    try:
        with open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MOST_BYTES:
                raise InputError(f"{path} is over {MOST_BYTES:,} bytes, so it is no saved model.")
            text = stream.read(MOST_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no file that leastwise saved, or it is damaged: {error}.") from None
    if not isinstance(content, dict) or content.get("format") != "leastwise":
        raise InputError(f"{path} is no file that leastwise saved.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {VERSION}. Upgrade leastwise."
        )
    try:
        if version != VERSION:
            raise ValueError(f"its version is {version!r}")
        with np.errstate(all="ignore"):
            return readers[content["kind"]](content)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {cause:.200}.") from None


def basis_record(basis: Basis | None) -> list[dict[str, Any]]:
    parts = parts_of_basis(basis)
    if any(type(part) not in _BASES.values() for part in parts):
        raise InputError(
            "A model that holds a Python function cannot be saved. Write it in a formula, as in 'y ~ log(x)'."
        )
    return [
        {"basis": type(part).__name__, **{k: np.asarray(v).tolist() for k, v in vars(part).items()}}
        for part in parts
    ]


def basis_from(records: list[dict[str, Any]]) -> Basis | None:
    parts = [_BASES[one["basis"]](**{k: v for k, v in one.items() if k != "basis"}) for one in records]
    return sum(parts[1:], parts[0]) if parts else None


def array_from(values: Any, *shape: int) -> Array:
    array = np.array(values, dtype=float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"expected {' × '.join(map(str, shape)) or 'one'} finite numbers, not shape {array.shape}"
        )
    return array


def precise_record(values: DD) -> Any:
    return [values.hi.tolist(), values.lo.tolist()]


def precise_from(values: Any, *shape: int) -> DD:
    return DD(*array_from(values, 2, *shape))


def typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value
