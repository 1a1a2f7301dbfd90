"""The disk cache of compiled kernels.

numba stamps a kernel with its own file alone, so it would miss a change to a helper or a constant in
another. Here the cache's files are named by a hash of every module that the kernel's imports reach.

How kernels are compiled: on first use, once, for one signature.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile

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


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A file that cannot be read or written costs a compilation, and nothing else."""

    def __init__(self, function: Callable[..., Any], stamp: str) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{stamp}", stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method would first import all that it can compile: a third of a second.
            return self._load_overload(signature, context)
        except Exception:  # A damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # Saving also reads the index, which may be damaged and read-only.
            super().save_overload(signature, result)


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


# Kernels allocate nothing, so they go without numba's reference counting (`_nrt`).
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(*arguments: Any) -> Callable[[F], F]:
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
                with suppress(RuntimeError):  # Raised when no folder is writable: compile each run instead.
                    dispatcher._cache = KernelCache(function, stamp)
            dispatcher.compile(arguments)
            dispatcher.disable_compile()
            return dispatcher

        return cast(F, wraps(function)(lambda *values: compiled()(*values)))

    return decorate


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
