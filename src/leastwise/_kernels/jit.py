"""How kernels are compiled: on first use, once, for one signature, and then from a cache on disk."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
from numba import types

from .._errors import InputError

_RELATIVE_IMPORT = re.compile(rb"\nfrom (\.+)([\w.]*) import ([\w, ]*)")


@cache
def source_hash(path: Path) -> str:
    """Of a module, and of those of this package that it imports, directly or not."""
    digest = hashlib.sha256(source := path.read_bytes())
    for dots, module, names in _RELATIVE_IMPORT.findall(source):
        for name in (module or names).decode().split(", "):
            imported = path.parents[len(dots) - 1].joinpath(*name.strip().split(".")).with_suffix(".py")
            digest.update(source_hash(imported).encode())
    return digest.hexdigest()[:16]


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


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
with suppress(Exception):
    # Kernels allocate nothing, so they need no reference counting. The option is private, and may be refused.
    _OPTIONS |= {"_nrt": False} if numba.core.cpu.CPUTargetOptions._nrt else {}


def kernel[F: Callable[..., Any]](*arguments: Any) -> Callable[[F], F]:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""

    def decorate(function: F) -> F:
        stamp = None
        with suppress(OSError):  # A frozen program has no source, and so no cache.
            # Hashed at import, since an upgrade may replace the files while this code still runs.
            stamp = source_hash(Path(function.__code__.co_filename))

        @cache
        def compiled() -> Any:
            if numba.config.DISABLE_JIT:
                raise InputError("leastwise needs numba's compiler, so unset NUMBA_DISABLE_JIT.")
            dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
            if stamp:
                # If no folder is writable, or numba has changed its cache, each run compiles instead.
                with suppress(Exception):
                    from .disk_cache import KernelCache

                    dispatcher._cache = KernelCache(function, stamp)
            dispatcher.compile(arguments)
            dispatcher.disable_compile()
            return dispatcher

        return cast(F, wraps(function)(lambda *values: compiled()(*values)))

    return decorate


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
