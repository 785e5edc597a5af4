"""Compiling CPU kernels with Numba, and keeping their machine code between processes.

Numba's own cache lies beside the source, which may be read-only, and notices a change only in a
kernel's own file. Kernels inline helpers and constants from other files, so this cache is keyed on
all the source that they can reach.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import caching
from numba.core.runtime import rtsys

from gpubof.ops.common.kernel_folders import kernel_folder
from gpubof.ops.common.source import source_digest


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, file: str) -> None:
        self._py_file, self._module = file, function.__module__

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(kernel_folder(self.get_source_stamp()))

    def get_source_stamp(self) -> str:
        return source_digest()

    def get_disambiguator(self) -> str:
        return self._module


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]

    def reduce(self, result: Any) -> Any:
        # Each of Numba's routines that a kernel calls has an environment of Python objects, and
        # loading one imports that routine's module. Kernels that use no such objects need none.
        *compiled, environments = super().reduce(result)
        return *compiled, tuple(one for one in environments if one.consts)


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    # Without a usable folder, every process compiles for itself.

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that its compiler knows, and SciPy with it. Finished machine
        # code needs only the allocator.
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on its first call, to run without the interpreter's lock."""
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = njit(**options)(function)
    compiled._cache = _Cache(function)
    return compiled
