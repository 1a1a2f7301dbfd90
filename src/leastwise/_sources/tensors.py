"""Telling the arrays of GPU libraries, without importing any, and answering in kind."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics.device import OnDevice

CPU = "the CPU"


def _library(data: object) -> str:
    known = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in known if name in ("cupy", "torch", "array_api_strict")), "")


def is_tensor(data: object) -> bool:
    return hasattr(data, "device") and not isinstance(data, np.ndarray) and bool(_library(data))


def is_on_cpu(data: Any) -> bool:
    """Then the compiled kernels can read it where it lies."""
    return getattr(data.device, "type", "") == "cpu"


def array_of(data: Any, name: str) -> Any:
    """A NumPy array or an `OnDevice`. It shares the memory, and takes no part in gradients."""
    if _library(data) == "torch":
        if data.is_sparse or "sparse" in str(data.layout):
            raise InputError(f"{name} is a sparse tensor. Make it dense, or a SciPy sparse matrix.")
        data = data.detach()
        if is_on_cpu(data):
            return (data.float() if "bfloat" in str(data.dtype) else data).numpy(force=True)
    try:
        from array_api_compat import array_namespace
    except ImportError:
        raise InputError(f"{name} is on {data.device}. Install the extra for that: leastwise[gpu].") from None
    array: Any = OnDevice(data, array_namespace(data))
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} has type {array.dtype}; expected real numbers.")
    try:
        np.zeros(1, like=array)
    except (TypeError, ValueError):
        raise InputError(f"{name} is on {data.device}, which has no float64. Move it to the CPU.") from None
    return array


def place_of(array: OnDevice) -> str:
    return f"{array.native.device} in {_library(array.native)}"


def like_input(values: Any, given: Any) -> Any:
    """In the library, and on the device, of what the user gave."""
    if isinstance(values, OnDevice):
        return values.native
    if is_tensor(given) and isinstance(values, np.ndarray) and _library(given) == "torch":
        import torch

        return torch.from_numpy(values).to(given.device)
    return values
