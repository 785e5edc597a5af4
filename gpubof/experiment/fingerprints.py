"""Digests of what decides a result: files, settings and code."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import xxhash

import gpubof
from gpubof.core.stage import Stage, classes_within, is_own
from gpubof.runtime.files import file_digest
from gpubof.runtime.ranks import Ranks
from gpubof.runtime.threads import slices, thread_map

_PACKAGE = Path(gpubof.__file__).parent
_IMPORT = re.compile(r"^\s*(?:from|import)\s+([\w., ]+?)(?:\s+import\b|\s*(?:#|;|$))", re.MULTILINE)


def fingerprint(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def digests_of(paths: Sequence[str], ranks: Ranks) -> dict[str, str]:
    def share() -> Iterator[list[str]]:
        own = ranks.share(paths)
        yield from thread_map(lambda part: [*map(file_digest, own[part])], slices(len(own), 256))

    return dict(zip(paths, chain.from_iterable(ranks.merge(share())), strict=True))


def settings_of(value: Any, without: Iterable[str] = (), files: bool = False) -> Any:
    """A stage's class and settings, with the contents of the files or folders that it may read."""
    if isinstance(value, Stage):
        settings = {k: v for k, v in value.get_params(deep=False).items() if k not in without}
        files = value.reads_files or not is_own(type(value))
        return type(value).__module__, type(value).__qualname__, settings_of(settings, (), files)
    if isinstance(value, dict):
        return [(key, settings_of(item, (), files)) for key, item in sorted(value.items())]
    if isinstance(value, list | tuple):
        return [settings_of(item, (), files) for item in value]
    if files and _names_a_file(value):
        path = Path(value).expanduser()
        named = sorted(path.rglob("*")) if path.is_dir() else [path]
        return str(value), [(file.name, file_digest(file)) for file in named if file.is_file()]
    value = value.tolist() if hasattr(value, "tolist") else value
    return int(value) if isinstance(value, float) and value.is_integer() and not files else value


def _names_a_file(value: Any) -> bool:
    named = isinstance(value, str | Path) and value != ""
    return named and os.path.exists(os.path.expanduser(value))


def foreign_classes(stage: Stage) -> set[type]:
    """The classes of a user's own stages, anywhere within this one."""
    return {cls for cls in classes_within(stage) if not is_own(cls)}


@cache
def own_code() -> list[str]:
    return [file_digest(file) for file in sorted(_PACKAGE.rglob("*.py"))]


def users_code(model: Stage) -> list[str]:
    """The packages of a user's stages, and all that they import which is not installed."""
    bases = {base for cls in foreign_classes(model) for base in cls.__mro__}
    homes = {base.__module__.partition(".")[0] for base in bases} - {"sklearn"}
    waiting, seen, digests = list(homes), {"gpubof", "__main__", *sys.stdlib_module_names}, []
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for digest, imports in _sources(name, name in homes):
                digests.append(digest)
                waiting += imports
    return sorted(digests)


@cache  # read once, so that an edit during a sweep cannot relabel the code that is loaded
def _sources(package: str, even_if_installed: bool) -> list[tuple[str, list[str]]]:
    """For each source file of a top-level module or package: its digest, and what it imports."""
    if (spec := find_spec(package)) is None:
        return []
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    found = []
    for place in places:
        if even_if_installed or not {"site-packages", "dist-packages"} & set(place.parts):
            for file in place.rglob("*.py") if spec.submodule_search_locations else [place]:
                if file.is_file():
                    names = _IMPORT.findall(file.read_text(errors="replace"))
                    found.append((file_digest(file), re.findall(r"\b(?<!\.)\w+", " ".join(names))))
    return found
