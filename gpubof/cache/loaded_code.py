"""A digest of a user's stages as this process holds them.

A class from a notebook has no source file, and one that was reloaded differs from its first. So the
bytecode counts, with every value that it can reach: constants of the class, default arguments,
closures, global variables, and the user's other functions, classes and modules.
"""

import dis
import sys
from collections.abc import Iterator
from inspect import getattr_static, iscode
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash

from gpubof.cache.fingerprints import fingerprint, is_installed
from gpubof.core.stage import Stage, classes_within, is_own


def loaded_code(model: Stage) -> list[str]:
    """A digest for each of the user's classes within a model."""
    return sorted(_Digests().of(cls) for cls in classes_within(model) if not is_own(cls))


class _Digests:
    """Digests of values that may refer to each other in circles."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # the value is held so its id is not reused

    def of(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, getattr(value, "__qualname__", "")
            parts = [*map(self.of, _parts_of(value))]
            unordered = isinstance(value, set | frozenset)
            digest = fingerprint(type(value).__name__, sorted(parts) if unordered else parts)
            self._seen[id(value)] = value, digest
        return self._seen[id(value)][1]


def _parts_of(value: Any) -> list[Any]:
    """What a value is made of. A library's function, class or module counts by its name."""
    match value:
        case list() | tuple() | set() | frozenset():
            return [*value]
        case dict():
            return [*value.items()]
        case bytes() | bytearray():
            return [xxhash.xxh3_128_hexdigest(value)]
        case np.ndarray():
            return [
                value.dtype.str,
                value.shape,
                value.tolist() if value.dtype.hasobject else value.tobytes(),
            ]
        case torch.Tensor():
            flat = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
            return [str(value.dtype), tuple(value.shape), flat.numpy()]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case CellType():
            return [] if value == CellType() else [value.cell_contents]
        case property():
            return [value.fget]
        case ModuleType():
            return [value.__name__]
        case type() if _is_users(value.__module__):
            # Python adds entries such as `__slotnames__` to a class while it is in use.
            members = [(k, v) for k, v in vars(value).items() if k[:2] != "__" or callable(v)]
            return [value.__qualname__, value.__bases__, members]
        case FunctionType() if _is_users(value.__globals__.get("__name__", "__main__")):
            bound = value.__defaults__, value.__kwdefaults__, value.__closure__
            return [value.__code__, *bound, *_globals_of(value)]
        case staticmethod() | classmethod():
            return [value.__func__]
        case _ if wrapped := getattr_static(value, "__wrapped__", None):  # by a library's decorator
            return [wrapped]
        case type() | FunctionType():
            return [value.__module__, value.__qualname__]
    try:
        pickled = value.__reduce_ex__(4)
    except Exception:  # such as a lock or an open file, which holds no setting
        return []
    return [[*part] if isinstance(part, Iterator) else part for part in pickled]


def _globals_of(function: FunctionType) -> list[tuple[str, Any]]:
    """The global values that a function reads, and what it may read of the user's modules."""
    steps = [*_instructions(function.__code__)]
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    found = [(name, function.__globals__.get(name)) for name in sorted(read)]
    opened = set()
    for _, value in found:  # which grows, to reach `package.module.function`
        if isinstance(value, ModuleType) and value not in opened and _is_users(value.__name__):
            opened.add(value)
            found.extend((name, vars(value)[name]) for name in names if name in vars(value))
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(iscode, code.co_consts):
        yield from _instructions(inner)


def _is_users(module: str) -> bool:
    if module == "__main__":
        return True
    if module.partition(".")[0] in {"gpubof", *sys.stdlib_module_names}:
        return False
    return not is_installed(Path(getattr(sys.modules.get(module), "__file__", None) or ""))
