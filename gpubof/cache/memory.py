"""The `memory` setting of the Python interface: a cache in a folder of the caller's choice."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gpubof.cache.steps import Cache
from gpubof.core.errors import BadSetting
from gpubof.engine import Engine
from gpubof.vectors import NO_CACHE, NoCache


def folder_of(memory: Any) -> Path | None:
    """Where `memory` keeps entries: for joblib's, within the folder that its `clear` empties."""
    if hasattr(memory, "store_backend"):
        memory = memory.store_backend and memory.store_backend.location
    if not isinstance(memory, str | os.PathLike | None) or memory == "":
        raise BadSetting("memory", memory, "the path of a folder, a joblib.Memory, or None")
    return None if memory is None else Path(memory, "gpubof").expanduser()


@contextmanager
def cache_in(memory: Any, engine: Engine) -> Iterator[NoCache]:
    """The cache that `memory` asks for, which for None keeps nothing."""
    if not (folder := folder_of(memory)):
        yield NO_CACHE
        return
    folder.mkdir(parents=True, exist_ok=True)  # the cache itself would fail silently
    with closing(Cache(engine, {}, {}, folder)) as cache:
        yield cache
