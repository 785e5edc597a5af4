"""The cache's files: checksummed, written whole or not at all, and bounded in total size.

An entry is its payload, a JSON note, the note's length and a checksum. A cache is never needed, so
an entry that cannot be read is a miss, and one that cannot be written is dropped.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from gpubof.core import checks
from gpubof.runtime.files import cache_folder, draft_of

_LENGTH, _CHECKSUM, _BLOCK = 8, 16, 1 << 20  # in bytes
_ABANDONED_SECONDS = 3600  # a draft this old was left by a run that was killed
_DEFAULT_GB = 10
_SUFFIX = ".gpubof-entry"  # nothing else in the folder is ever removed


class Draft:
    """An entry being written. It is kept only if `note` has been set by the end."""

    def __init__(self, key: str) -> None:
        self.note: dict[str, Any] | None = None
        self.file: BinaryIO | None = None  # while None, nothing is kept
        self.digest = xxhash.xxh3_128(key.encode())

    def write(self, data: Any) -> None:
        if self.file:
            self.digest.update(data)
            try:
                self.file.write(data)
            except OSError:
                self.file = None


class Store:
    """The folder of entries, which holds at most `GPUBOF_CACHE_GB` gigabytes."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_folder() / "runs"
        limit: Any = os.environ.get("GPUBOF_CACHE_GB") or _DEFAULT_GB
        with suppress(ValueError):
            limit = float(limit)
        checks.non_negative("GPUBOF_CACHE_GB", limit)
        self.limit = int(limit * 2**30)
        self._bytes_since_trim = 0

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{_SUFFIX}"

    def open(self, key: str) -> tuple[BinaryIO, dict[str, Any]] | None:
        """A whole entry's file, at the start of its payload, and its note."""
        with suppress(OSError, ValueError), ExitStack() as cleanup:
            file = cleanup.enter_context(self._path(key).open("rb"))
            end = file.seek(-_CHECKSUM, os.SEEK_END)
            digest = xxhash.xxh3_128(key.encode())
            for start in range(file.seek(0), end, _BLOCK):
                digest.update(file.read(min(_BLOCK, end - start)))
            if file.read() == digest.digest():
                file.seek(end - _LENGTH)
                length = int.from_bytes(file.read(_LENGTH))
                file.seek(end - _LENGTH - length)
                note = json.loads(file.read(length))
                file.seek(0)
                with suppress(OSError):
                    os.utime(self._path(key))  # the least recently used go first
                cleanup.pop_all()
                return file, note
        return None

    @contextmanager
    def writing(self, key: str, size: int) -> Iterator[Draft]:
        """Write about `size` bytes, unless that is over half the limit or the free disk."""
        draft, name = Draft(key), draft_of(self._path(key))
        with ExitStack() as cleanup:
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                if 2 * size <= min(self.limit, shutil.disk_usage(self.folder).free):
                    draft.file = file = name.open("wb")
                    cleanup.callback(_discard, file, name)
            yield draft
            if draft.note is not None:
                note = json.dumps(draft.note).encode()
                draft.write(note + len(note).to_bytes(_LENGTH))
                draft.write(draft.digest.digest())
                if draft.file:
                    with suppress(OSError):
                        draft.file.close()
                        os.replace(name, self._path(key))
                    self._bytes_since_trim += size + len(note)
        if 16 * self._bytes_since_trim > self.limit:
            self.trim()

    def trim(self) -> None:
        """Remove abandoned drafts, and the least recently used entries beyond the limit."""
        if not self._bytes_since_trim:
            return
        self._bytes_since_trim, total = 0, 0
        for path, status in sorted(self.entries(), key=lambda entry: -entry[1].st_mtime_ns):
            if path.suffix == ".part":
                expired = time.time() - status.st_mtime > _ABANDONED_SECONDS
            else:
                expired = (total := total + status.st_size) > self.limit
            if expired:
                with suppress(OSError):
                    path.unlink()

    def entries(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob(f"*{_SUFFIX}*"):
            with suppress(OSError):  # another run may have just removed it
                yield path, path.stat()

    def clear(self) -> None:
        for path, _ in list(self.entries()):
            path.unlink(missing_ok=True)


def _discard(file: BinaryIO, name: Path) -> None:
    with suppress(OSError):
        file.close()
    with suppress(OSError):
        name.unlink()
