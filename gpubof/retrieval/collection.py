"""The files behind an index: where they are now, and which are new, changed or deleted.

A picture's name in the index is its path within a folder, and its stamp says which folder that is
and what the file held. The index's notes list the folders, each by its absolute path and by its
path from the index, so that the index can move with its pictures or without them.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.sources.folders import pictures_under
from gpubof.runtime.files import file_digest
from gpubof.runtime.progress import Progress, no_progress
from gpubof.runtime.threads import thread_imap

if TYPE_CHECKING:
    from gpubof.retrieval.index import ImageIndex

_STAMP = re.compile(r"folder (\d+), (\d+) bytes, (times \S+), (\w+)")
_SAMPLE = 50  # pictures by which a folder is recognised


@dataclass
class Place:
    """A folder of pictures."""

    path: str  # absolute
    from_index: str = ""
    typed_absolute: bool = True  # which is how its pictures' paths are printed
    mounts: list[str] = field(default_factory=list)  # the mount points within it


class Picture(NamedTuple):
    """A picture's file, and what it held when it was read."""

    place: int | None  # None for a picture that was added from Python
    name: str
    size: int = -1
    times: str = ""
    digest: str = ""

    @classmethod
    def stored(cls, name: str, stamp: str) -> "Picture":
        if found := _STAMP.fullmatch(stamp):
            return cls(int(found[1]), name, int(found[2]), found[3], found[4])
        return cls(None, name)

    @property
    def stamp(self) -> str:
        return f"folder {self.place}, {self.size} bytes, {self.times}, {self.digest}"


class Changes(NamedTuple):
    """What brings an index up to date."""

    new: list[Picture]
    changed: dict[int, Picture]  # by the id that each replaces
    deleted: list[int]
    unchanged: dict[int, Picture]  # of those that were looked at


class Collection:
    """The pictures of an index that is, or will be, saved in `folder`."""

    def __init__(self, folder: str | os.PathLike[str], index: "ImageIndex | None" = None) -> None:
        self._folder = os.path.realpath(folder)
        self.pictures: dict[int, Picture] = {}
        self._places: list[Place] = []
        if index is not None:
            stamps = index.stamps
            self.pictures = {i: Picture.stored(name, stamps[i]) for i, name in index.names.items()}
            self._places = [Place(**place) for place in index.notes.get("folders", ())]
        self._samples: dict[int | None, list[Picture]] = defaultdict(list)
        for picture in self.pictures.values():
            if len(sample := self._samples[picture.place]) < _SAMPLE:
                sample.append(picture)
        for number, place in enumerate(self._places):
            beside = os.path.normpath(os.path.join(self._folder, place.from_index))
            if beside != os.path.realpath(place.path) and self._lies_in(number, beside):
                place.path = beside
        self._numbers = {os.path.realpath(one.path): n for n, one in enumerate(self._places)}
        self._lost = [n for n, place in enumerate(self._places) if not os.path.isdir(place.path)]

    def notes(self) -> dict[str, Any]:
        """What the index must keep in its notes."""
        for place in self._places:
            place.from_index = os.path.relpath(os.path.realpath(place.path), self._folder)
        return {"folders": [*map(asdict, self._places)]}

    def path(self, picture: Picture) -> str:
        """Where its file is."""
        if picture.place is None:
            return os.path.expanduser(picture.name)
        return os.path.join(self._places[picture.place].path, picture.name)

    def printed(self, id_: int) -> str:
        """A path that opens from the working folder. It is relative only if it was typed so."""
        picture = self.pictures[id_]
        if picture.place is None:
            return picture.name or f"image {id_}"
        path, here = self.path(picture), os.path.join(os.getcwd(), "")
        return path if self._places[picture.place].typed_absolute else path.removeprefix(here)

    def names_within(self, root: str | None) -> dict[int, str]:
        """Each picture's path from `root`, or else from the folder that holds all the folders."""
        if any(not picture.name for picture in self.pictures.values()):
            raise UserError("this index has pictures without names: give `names` when adding them")
        paths = {id_: os.path.abspath(self.path(one)) for id_, one in self.pictures.items()}
        folders = {
            os.path.dirname(paths[id_]) if one.place is None else self._places[one.place].path
            for id_, one in self.pictures.items()
        }
        top = _absolute(root) if root else os.path.commonpath(folders or [os.curdir])
        if not all(_is_within(path, top) for path in paths.values()):  # perhaps through a link
            top, paths = os.path.realpath(top), self._real_paths()
        for path in paths.values():
            if not _is_within(path, top):
                raise UserError(f"{path} is in the index, but not within {root}")
        return {id_: PurePath(path).relative_to(top).as_posix() for id_, path in paths.items()}

    def forget(self, paths: Iterable[str]) -> list[int]:
        """Drop the pictures that lie at or within these paths, and return their ids."""
        stored, ids = self._real_paths(), dict[int, None]()
        for given in paths:
            tops = _real(given), os.path.realpath(os.path.expanduser(given))
            within = [i for i, path in stored.items() if any(_is_within(path, t) for t in tops)]
            if not within:
                raise UserError(f"--forget {given}: the index has no picture there")
            ids |= dict.fromkeys(within)
        for id_ in ids:
            del self.pictures[id_]
        return [*ids]

    def compare(
        self,
        paths: Sequence[str],
        suffixes: frozenset[str],
        everything: bool = False,
        progress: Progress = no_progress,
    ) -> Changes:
        """Compare the index with these files and folders, and with `everything` else in it too."""
        found, scopes = self._list(paths, suffixes)
        stored = self._real_paths()
        ids = {path: id_ for id_, path in stored.items()}
        deleted = []
        for id_, path in stored.items():
            looked_at = path in found or _is_in_scope(path, scopes)
            if path in found or not (looked_at or everything):
                continue
            if self.pictures[id_].name and _exists(path):
                one = self.pictures[id_]
                found[path] = one if one.place is not None else self._loose(one.name)
            elif looked_at:
                deleted.append(id_)
            else:
                raise UserError(
                    f"{self.printed(id_)} is in the index but cannot be found, so it cannot be "
                    "described again. Name its folder too, or drop it with --forget"
                )
        self._require_mounts([stored[id_] for id_ in deleted], found)
        self._note_mounts(found.values())

        def examine(path: str) -> Picture:
            picture, status = found[path], os.stat(path)
            # Times are only a short cut. Copying a file changes them, and not its contents.
            times = f"times {status.st_mtime_ns}/{status.st_ctime_ns}"
            before = self.pictures.get(ids.get(path, -1), Picture(None, ""))
            same = (before.size, before.times) == (status.st_size, times)
            digest = before.digest if same else file_digest(path)
            return Picture(picture.place, picture.name, status.st_size, times, digest)

        changes = Changes([], {}, deleted, {})
        with progress("checking files", len(found)) as advance:
            for path, now in zip(found, thread_imap(examine, [*found]), strict=True):
                if path not in ids:
                    changes.new.append(now)
                elif now.digest == self.pictures[ids[path]].digest:
                    changes.unchanged[ids[path]] = now
                else:
                    changes.changed[ids[path]] = now
                advance(1)
        return changes

    def _list(
        self, paths: Sequence[str], suffixes: frozenset[str]
    ) -> tuple[dict[str, Picture], dict[str, bool]]:
        """The files by real path, and the folders looked at, with whether that was at any depth."""
        found: dict[str, Picture] = {}
        scopes: dict[str, bool] = {}
        empty = []
        for given in paths:
            if not os.path.isdir(path := os.path.expanduser(given)):
                found.setdefault(_real(given), self._loose(given))
                scopes.setdefault(os.path.dirname(_real(given)), False)
                continue
            if not (names := [*pictures_under(path, suffixes)]):
                empty.append(given)
                continue
            place, real = self._place_of(given), os.path.realpath(path)
            scopes[real] = True
            for name in names:
                found.setdefault(os.path.join(real, name), Picture(place, name))
        stored = self._real_paths().values() if empty else ()
        for given in empty:
            real = os.path.realpath(os.path.expanduser(given))
            if any(_is_within(path, real) for path in stored):
                raise UserError(
                    f"{given} has no pictures any more, so nothing was changed. If it is a mount "
                    "point, mount it. To drop its pictures from the index, use --forget"
                )
            if not found:
                raise UserError(f"{given} has no pictures")
            if real != self._folder:  # which a pattern such as photos/* may take in
                warnings.warn(f"{given} has no pictures", ResultWarning, stacklevel=2)
        return found, scopes

    def _loose(self, file: str) -> Picture:
        folder, name = os.path.split(file)
        return Picture(self._place_of(folder or os.curdir), name)

    def _place_of(self, given: str) -> int:
        """The number of a folder, which may be new, or a known one that has moved."""
        path = _absolute(given)
        if (real := os.path.realpath(path)) not in self._numbers:
            moved = next((known for known in self._lost if self._lies_in(known, path)), None)
            if moved is None:
                self._numbers[real] = len(self._places)
                self._places.append(Place(path))
            else:
                self._lost.remove(moved)
                self._numbers = {key: n for key, n in self._numbers.items() if n != moved}
                self._numbers[real], self._places[moved] = moved, Place(path)
        place = self._places[self._numbers[real]]
        place.path, place.typed_absolute = path, os.path.isabs(given)
        return self._numbers[real]

    def _lies_in(self, place: int, folder: str) -> bool:
        """Whether `folder` has files with the names and sizes of half a known folder's pictures."""
        sample = self._samples[place]
        paths = ((os.path.join(folder, one.name), one.size) for one in sample)
        there = sum(os.path.isfile(path) and os.path.getsize(path) == size for path, size in paths)
        return 0 < len(sample) <= 2 * there

    def _real_paths(self) -> dict[int, str]:
        """What tells files apart: their paths, with links resolved down to their folders."""
        real = [os.path.realpath(place.path) for place in self._places]
        return {
            id_: _real(one.name) if one.place is None else os.path.join(real[one.place], one.name)
            for id_, one in self.pictures.items()
        }

    def _require_mounts(self, deleted: Sequence[str], found: Iterable[str]) -> None:
        """A disk that is not mounted leaves an empty folder, as deleting its pictures would."""
        for place in self._places:
            for name in place.mounts:
                path = os.path.normpath(os.path.join(os.path.realpath(place.path), name))
                lost = any(_is_within(file, path) for file in deleted) and not _is_mount(path)
                if lost and not any(_is_within(file, path) for file in found):
                    raise UserError(
                        f"{path} is no longer mounted, so nothing was changed. Mount it, or drop "
                        "its pictures with --forget"
                    )

    def _note_mounts(self, pictures: Iterable[Picture]) -> None:
        for number, folder in {(one.place, os.path.dirname(one.name)) for one in pictures}:
            place = self._places[number or 0]
            for name in map(str, (PurePath(folder), *PurePath(folder).parents)):
                if name not in place.mounts and _is_mount(os.path.join(place.path, name)):
                    place.mounts.append(name)


def _absolute(given: str) -> str:
    """With its links kept, unless `..` after a link would then lead elsewhere."""
    path = os.path.expanduser(given)
    plain, real = os.path.abspath(path), os.path.realpath(path)
    return plain if os.path.realpath(plain) == real else real


def _real(file: str) -> str:
    folder, name = os.path.split(os.path.expanduser(file))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name)) if file else ""


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _is_in_scope(path: str, scopes: dict[str, bool]) -> bool:
    above = map(str, PurePath(path).parents)
    return os.path.dirname(path) in scopes or any(map(scopes.get, above))


def _is_mount(path: str) -> bool:
    return os.path.ismount(os.path.realpath(path))


def _exists(path: str) -> bool:
    """Any error but the file's absence is raised, so that an outage deletes nothing."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return not os.path.isdir(path)
