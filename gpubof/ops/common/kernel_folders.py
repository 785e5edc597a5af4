"""Where compiled CPU kernels are kept: one folder for each version of their source."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from gpubof.runtime.files import cache_folder

_VERSIONS_KEPT = 8  # several installations may share the cache
_DIGEST = "[0-9a-f]" * 16


@cache
def kernel_folder(digest: str) -> Path:
    """The folder for a digest of the source. A new one displaces the least recently used."""
    folder = _parent() / digest
    with suppress(OSError):
        if folder.is_dir():
            os.utime(folder)
        else:
            versions = sorted(folder.parent.glob(_DIGEST), key=os.path.getmtime, reverse=True)
            for old in versions[_VERSIONS_KEPT - 1 :]:
                if all(".nb" in file.name for file in old.iterdir()):  # only Numba's own files
                    shutil.rmtree(old)
    return folder


@cache
def _parent() -> Path:
    """GPUBOF_CACHE comes last: it is often new for each experiment, and compiling is slow."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    for find in (lambda: Path(chosen or user_cache_path("gpubof")), cache_folder):
        with suppress(OSError, RuntimeError):  # the second is for a user without a home
            (folder := find() / "kernels").mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return Path(os.devnull)
