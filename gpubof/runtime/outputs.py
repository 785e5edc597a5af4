"""Folders that gpubof writes into, and that may hold other people's files too.

Such a folder has a hidden list, `.gpubof/files.json`, of the files that we wrote there and their
digests. Only a listed file that still has its digest is ever replaced or deleted.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TypedDict

from gpubof.core.errors import UserError
from gpubof.runtime.files import file_digest, write_text

MARK, EARLIER = ".gpubof", "earlier"
_LIST = f"{MARK}/files.json"


class Entry(TypedDict):
    kind: str  # what the file is a part of, such as a run or a report
    digests: list[str]  # none, for a file that we may add to or move but not replace


def is_marked(folder: str | Path) -> bool:
    """Whether a run or a report has written into this folder."""
    return os.path.exists(os.path.join(folder, _LIST))


def written_in(folder: str | Path) -> set[str]:
    """The files and folders that gpubof wrote in a folder, as relative paths with slashes."""
    return set(_read_list(Path(folder)))


def _read_list(folder: Path) -> dict[str, Entry]:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        listed = json.loads((folder / _LIST).read_text(encoding="utf-8"))
        return {name: Entry(kind=e["kind"], digests=e["digests"]) for name, e in listed.items()}
    return {}


def _write_list(folder: Path, entries: Mapping[str, Entry]) -> None:
    (folder / MARK).mkdir(exist_ok=True)
    write_text(folder / _LIST, json.dumps(entries, indent=1))


def in_the_way(path: Path) -> UserError:
    """The refusal to write over a file that is not ours."""
    return UserError(
        f"{path} is in the way: gpubof did not write it, or it has been changed since. "
        "Move it, or choose another folder."
    )


class OutputFolder:
    """A folder in which we replace, move and delete only our own files.

    Parameters
    ----------
    path : Path
        The folder, which need not exist.
    recognise : callable
        Given the folder and the names on its list, returns the kind of each further file that is
        ours by its contents.
    """

    def __init__(self, path: Path, recognise: Callable[[Path, set[str]], dict[str, str]]) -> None:
        self.path, self._recognise = path, recognise
        self._entries: dict[str, Entry] = {}

    @contextmanager
    def held(self, names: Sequence[str], wait: bool = False) -> Iterator[None]:
        """Keep other processes out, once it is clear that `names` can be written."""
        from filelock import FileLock, Timeout  # reading a list should not pay for this import

        if not (self.path / MARK).exists():  # so that a refusal leaves nothing behind
            self._read(names)
            (self.path / MARK).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / MARK / "lock").acquire(blocking=wait)
        except Timeout:
            raise UserError(
                f"{self.path} is in use by another gpubof command: "
                "wait until it has finished, or choose another folder"
            ) from None
        with lock:
            self._read(names)
            shutil.rmtree(self._drafts, ignore_errors=True)  # left by a command that was killed
            self._save()
            yield

    def _read(self, names: Sequence[str]) -> None:
        listed = _read_list(self.path)
        self._entries = {name: e for name, e in listed.items() if (self.path / name).exists()}
        for name, kind in self._recognise(self.path, set(listed)).items():
            if not self.owns(name):
                self._entries[name] = Entry(kind=kind, digests=[])
        self.require_free(names)

    def _save(self) -> None:
        _write_list(self.path, self._entries)

    @property
    def _drafts(self) -> Path:
        return self.path / MARK / "drafts"

    def owns(self, name: str) -> bool:
        """Whether the file is there, and is as we left it."""
        path, entry = self.path / name, self._entries.get(name)
        if entry is None or not path.exists() or path.is_symlink():
            return False
        return not entry["digests"] or (path.is_file() and file_digest(path) in entry["digests"])

    def is_verified(self, name: str) -> bool:
        """False for a file that was only recognised, and so may hold a user's changes."""
        return name not in self._entries or bool(self._entries[name]["digests"])

    def files(self, *kinds: str) -> list[str]:
        """Our files of these kinds."""
        return [name for name, e in self._entries.items() if e["kind"] in kinds and self.owns(name)]

    def require_free(self, names: Iterable[str]) -> None:
        """Stop if someone else's file has one of these names, or the name of its folder."""
        for name in names:
            path = self.path / name
            if os.path.lexists(path.parent) and not path.parent.is_dir():
                raise in_the_way(path.parent)
            if os.path.lexists(path) and not self.owns(name):
                raise in_the_way(path)

    def reserve(self, name: str, kind: str) -> None:
        """List a file that will grow, or a folder that will be filled."""
        self.require_free([name])
        self._entries[name] = Entry(kind=kind, digests=[])
        self._save()

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A hidden folder for files that `publish` will move into place."""
        self._drafts.mkdir()
        try:
            yield self._drafts
        except OSError as error:
            if (named := Path(str(error.filename))).is_relative_to(self._drafts):
                error.filename = str(self.path / named.relative_to(self._drafts))
            raise
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def publish(self, names: Sequence[str], kind: str) -> None:
        """Move drafts into place. The last one is absent meanwhile, so it marks a whole set."""
        self.require_free(names)
        for name in names:
            # The old digest stays listed, in case we are killed before the file is replaced.
            old = [file_digest(self.path / name)] if (self.path / name).exists() else []
            new = file_digest(self._drafts / name)
            self._entries[name] = Entry(kind=kind, digests=[*old, new])
        self._save()
        (self.path / names[-1]).unlink(missing_ok=True)
        for name in names:
            _move(self._drafts / name, self.path / name)

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of these files that are ours."""
        for name in filter(self.owns, names):
            (self.path / name).unlink()
            del self._entries[name]
        self._save()

    def set_aside(self, names: Sequence[str]) -> Path:
        """Move our files, in this order, into a new `earlier/N`, and return that folder."""
        places = (f"{EARLIER}/{number}" for number in count(1))
        place = next(place for place in places if not os.path.lexists(self.path / place))
        self.reserve(place, EARLIER)
        (self.path / place).mkdir(parents=True)
        _write_list(self.path / place, {name: self._entries[name] for name in names})
        for name in names:
            _move(self.path / name, self.path / place / name)
            del self._entries[name]
        self._save()
        for inner in {(self.path / name).parent for name in names} - {self.path}:
            with suppress(OSError):  # it still holds other files
                inner.rmdir()
        return self.path / place


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    shutil.move(source, target)
