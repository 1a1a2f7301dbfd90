"""How kernels are compiled: on first use, once, for one signature."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numba
from numba import types
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Every float64 array converts to the read-only, strided type, so no layout costs a second compilation.
STRIDED = types.Array(types.float64, 2, "A", readonly=True)
VECTOR = types.Array(types.float64, 1, "C", readonly=True)
INDICES = types.Array(types.int64, 1, "C", readonly=True)
COLUMNS = types.Array(types.int32, 1, "C", readonly=True)
OUT = types.Array(types.float64, 2, "C")
OUT_INDICES = types.Array(types.int64, 1, "C")
OUT_COLUMNS = types.Array(types.int32, 2, "C")
INTEGER = types.int64
FLOAT = types.float64

ROUNDOFF = 2.0**-53

# Kernels allocate nothing, so they go without numba's reference counting (`_nrt`).
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""

    def decorate(function: F) -> F:
        @cache
        def compiled() -> Any:
            dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
            with suppress(RuntimeError):  # Raised when no folder is writable: compile each run instead.
                dispatcher.enable_caching()
            with suppress(AttributeError):
                # Before it loads anything, numba imports all that it can compile: a third of a second.
                dispatcher._cache.load_overload = dispatcher._cache._load_overload
            dispatcher.compile(arguments)
            dispatcher.disable_compile()
            return dispatcher

        return cast(F, wraps(function)(lambda *values: compiled()(*values)))

    return decorate


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
