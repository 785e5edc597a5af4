"""Compiling CPU kernels with Numba, and keeping their machine code between processes.

Numba's own cache lies beside the source, which may be read-only, and notices a change only in a
kernel's own file. Kernels inline helpers and constants from other files, so this cache is keyed on
all the source that they can reach.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core import caching
from platformdirs import user_cache_path

from gpubof.runtime.files import file_digest


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, file: str) -> None:
        self._py_file, self._module = file, function.__module__

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(_folder() / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return file_digest(self._py_file)

    def get_disambiguator(self) -> str:
        return self._module


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # with no writable folder, every process compiles for itself
            super().save_overload(sig, data)


@cache
def _folder() -> Path:
    return Path(config.CACHE_DIR or user_cache_path("gpubof")) / "kernels"  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on its first call, to run without the interpreter's lock."""
    compiled: Any = njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return compiled
