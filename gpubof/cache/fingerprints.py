"""Digests of what decides a result: files, settings and code."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

import gpubof
from gpubof.core.stage import Stage, classes_within, is_own
from gpubof.runtime.files import file_digest

if TYPE_CHECKING:  # a repeated job uses this module, and must not wait for torch
    from gpubof.runtime.ranks import Ranks

_PACKAGE = Path(gpubof.__file__).parent


def fingerprint(*parts: object) -> str:
    """A digest of plain values, whose `repr` must be the same in every process."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def digests_of(paths: Sequence[str], ranks: "Ranks") -> dict[str, str]:
    """The digest of each file's contents, by its path. The ranks share the reading."""
    from gpubof.runtime.threads import slices, thread_map

    def share() -> Iterator[list[str]]:
        own = ranks.share(paths)
        yield from thread_map(lambda part: [*map(file_digest, own[part])], slices(len(own), 256))

    return dict(zip(paths, chain.from_iterable(ranks.merge(share())), strict=True))


def _module_and_settings(stage: Stage) -> tuple[str, dict[str, Any]]:
    return type(stage).__module__, stage.get_params(deep=False)


def settings_of(
    value: Any,
    describe: Callable[[Stage], tuple[str, dict[str, Any]]] = _module_and_settings,
    files: bool = False,
) -> Any:
    """Settings as plain values, with the contents of the files or folders that a stage may read.

    `describe` gives a stage's module, and those of its settings that count.
    """
    if isinstance(value, Stage):
        module, settings = describe(value)
        files = value.reads_files or not is_own(type(value))
        return module, type(value).__qualname__, settings_of(settings, describe, files)
    if isinstance(value, dict):
        return [(key, settings_of(item, describe, files)) for key, item in sorted(value.items())]
    if isinstance(value, list | tuple):
        return [settings_of(item, describe, files) for item in value]
    if files and names_a_file(value):
        path = Path(value).expanduser()
        named = sorted(path.rglob("*")) if path.is_dir() else [path]
        return str(value), [(file.name, file_digest(file)) for file in named if file.is_file()]
    value = value.tolist() if hasattr(value, "tolist") else value
    return int(value) if isinstance(value, float) and value.is_integer() and not files else value


def names_a_file(value: Any) -> bool:
    named = isinstance(value, str | Path) and value != ""
    return named and os.path.exists(os.path.expanduser(value))


@cache
def own_code() -> list[str]:
    """The digests of gpubof's source files."""
    return [file_digest(file) for file in sorted(_PACKAGE.rglob("*.py"))]


def users_code(model: Stage) -> list[str]:
    """Digests of the source of a user's stages, and of what they import that is not installed."""
    bases = {base for cls in classes_within(model) for base in cls.__mro__}
    packages = {base.__module__.partition(".")[0] for base in bases} - {"sklearn"}
    waiting, seen, digests = set(packages), {"gpubof", "__main__", *sys.stdlib_module_names}, []
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        for digest, imports in _sources(name, name in packages):
            digests.append(digest)
            waiting |= imports
    return sorted(digests)


def is_installed(place: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(place.parts))


@cache  # read once, so that an edit during a sweep cannot relabel the code that is loaded
def _sources(package: str, even_if_installed: bool) -> list[tuple[str, set[str]]]:
    """For each source file of a top-level module or package: its digest, and what it imports."""
    if (spec := find_spec(package)) is None:
        return []
    places = [*map(Path, spec.submodule_search_locations or [spec.origin or ""])]
    return [
        (file_digest(file), _imports(file))
        for place in places
        if even_if_installed or not is_installed(place)
        for file in (place.rglob("*.py") if spec.submodule_search_locations else [place])
        if file.is_file()
    ]


def _imports(file: Path) -> set[str]:
    names = []
    with suppress(SyntaxError, ValueError):  # a compiled module, or a file that nothing can import
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}
