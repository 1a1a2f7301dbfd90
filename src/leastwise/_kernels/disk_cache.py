"""The disk cache of compiled kernels. It builds on numba's own, whose classes are not public.

numba stamps a kernel with its own file alone, so it would miss a change to a helper or a constant in another.
Here the cache's files are named by a hash of every module that the kernel's imports reach.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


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
