"""Compiling CPU kernels with Numba, and keeping their machine code between processes.

Numba's own cache lies beside the source, which may be read-only, and notices a change only in a
kernel's own file. Kernels inline helpers and constants from other files, so this cache is keyed on
all the source that they can reach.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core import caching
from platformdirs import user_cache_path

from gpubof.ops.common.source import source_digest
from gpubof.runtime.files import cache_folder


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, file: str) -> None:
        self._py_file, self._module = file, function.__module__

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(_folder() / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return source_digest()

    def get_disambiguator(self) -> str:
        return self._module


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    # Without a usable folder, every process compiles for itself.

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache
def _folder() -> Path:
    """GPUBOF_CACHE comes last: it is often new for each experiment, and compiling is slow."""
    settings: Any = config
    for find in (lambda: Path(settings.CACHE_DIR or user_cache_path("gpubof")), cache_folder):
        with suppress(OSError, RuntimeError):  # the second is for a user without a home
            (folder := find() / "kernels").mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return Path(os.devnull)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on its first call, to run without the interpreter's lock."""
    compiled: Any = njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return compiled
