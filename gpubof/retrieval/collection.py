"""The files behind an index: where they are now, and what they held.

A picture's name in the index is its path within a folder, and its stamp says which folder that is
and what the file held. The index's notes list the folders, each by its absolute path and by its
path from the index, so that the index can move with its pictures or without them.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from gpubof.core.errors import UserError

if TYPE_CHECKING:
    from gpubof.retrieval.index import ImageIndex

_STAMP = re.compile(r"folder (\d+), (\d+) bytes, (times \S+), (\w+)")
_NOTE = "gpubof_files"  # the key in the notes, whose other keys are the user's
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


class Collection:
    """The pictures of an index that is, or will be, saved in `folder`."""

    def __init__(self, folder: str | os.PathLike[str], index: "ImageIndex | None" = None) -> None:
        self.folder = os.path.realpath(folder)
        self._names: Mapping[int, str] = {} if index is None else index.names
        self._stamps: Mapping[int, str] = {} if index is None else index.stamps
        notes = {} if index is None else index.notes.get(_NOTE, {})
        self.places = [Place(**place) for place in notes.get("folders", ())]
        # A stamp never changes, so the times of files that were since copied or touched are here.
        self._times: dict[str, str] = dict(notes.get("times", {}))
        for number, place in enumerate(self.places):
            beside = os.path.normpath(os.path.join(self.folder, place.from_index))
            if beside != os.path.realpath(place.path) and self._lies_in(number, beside):
                place.path = beside
        self._numbers = {os.path.realpath(one.path): n for n, one in enumerate(self.places)}
        self._lost = [n for n, place in enumerate(self.places) if not os.path.isdir(place.path)]

    @cached_property
    def pictures(self) -> dict[int, Picture]:
        """All of them, by id. A search needs only `picture`."""
        return {id_: self.picture(id_) for id_ in self._names}

    def picture(self, id_: int) -> Picture:
        picture = Picture.stored(self._names[id_], self._stamps[id_])
        return picture._replace(times=times) if (times := self._times.get(str(id_))) else picture

    def notes(self, unchanged: Mapping[int, Picture], kept: Iterable[int]) -> dict[str, Any]:
        """What the index must keep in its notes. `kept` has the ids that it still uses."""
        for place in self.places:
            place.from_index = os.path.relpath(os.path.realpath(place.path), self.folder)
        times = self._times | {
            str(id_): now.times
            for id_, now in unchanged.items()
            if now.times != self.pictures[id_].times
        }
        times = {id_: times[id_] for id_ in map(str, kept if times else ()) if id_ in times}
        return {_NOTE: {"folders": [*map(asdict, self.places)], "times": times}}

    def path(self, picture: Picture) -> str:
        """Where its file is."""
        if picture.place is None:
            return os.path.expanduser(picture.name)
        return os.path.join(self.places[picture.place].path, picture.name)

    def printed(self, id_: int) -> str:
        """A path that opens from the working folder. It is relative only if it was typed so."""
        picture = self.picture(id_)
        if picture.place is None:
            return picture.name or f"image {id_}"
        path, here = self.path(picture), os.path.join(os.getcwd(), "")
        return path if self.places[picture.place].typed_absolute else path.removeprefix(here)

    def names_within(self, root: str | None) -> dict[int, str]:
        """Each picture's path from `root`, or else from the folder that holds all the folders."""
        if any(not picture.name for picture in self.pictures.values()):
            raise UserError("this index has pictures without names: give `names` when adding them")
        paths = {id_: os.path.abspath(self.path(one)) for id_, one in self.pictures.items()}
        folders = {
            os.path.dirname(paths[id_]) if one.place is None else self.places[one.place].path
            for id_, one in self.pictures.items()
        }
        top = _absolute(root) if root else os.path.commonpath(folders or [os.curdir])
        if not all(is_within(path, top) for path in paths.values()):  # perhaps through a link
            top, paths = os.path.realpath(top), self.real_paths()
        for path in paths.values():
            if not is_within(path, top):
                raise UserError(f"{path} is in the index, but not within {root}")
        return {id_: PurePath(path).relative_to(top).as_posix() for id_, path in paths.items()}

    def forget(self, paths: Iterable[str]) -> list[int]:
        """Drop the pictures that lie at or within these paths, and return their ids."""
        stored, ids = self.real_paths(), dict[int, None]()
        for given in paths:
            tops = real_file(given), os.path.realpath(os.path.expanduser(given))
            within = [i for i, path in stored.items() if any(is_within(path, t) for t in tops)]
            if not within:
                raise UserError(f"--forget {given}: the index has no picture there")
            ids |= dict.fromkeys(within)
        for id_ in ids:
            del self.pictures[id_]
        return [*ids]

    def loose(self, file: str) -> Picture:
        """A file that was named by itself."""
        folder, name = os.path.split(file)
        return Picture(self.place_of(folder or os.curdir), name)

    def place_of(self, given: str) -> int:
        """The number of a folder, which may be new, or a known one that has moved."""
        path = _absolute(given)
        if (real := os.path.realpath(path)) not in self._numbers:
            moved = next((known for known in self._lost if self._lies_in(known, path)), None)
            if moved is None:
                self._numbers[real] = len(self.places)
                self.places.append(Place(path))
            else:
                self._lost.remove(moved)
                self._numbers = {key: n for key, n in self._numbers.items() if n != moved}
                self._numbers[real], self.places[moved] = moved, Place(path)
        place = self.places[self._numbers[real]]
        place.path, place.typed_absolute = path, os.path.isabs(given)
        return self._numbers[real]

    @cached_property
    def _samples(self) -> dict[int | None, list[Picture]]:
        samples: dict[int | None, list[Picture]] = defaultdict(list)
        for picture in self.pictures.values():
            if len(sample := samples[picture.place]) < _SAMPLE:
                sample.append(picture)
        return samples

    def _lies_in(self, place: int, folder: str) -> bool:
        """Whether `folder` has files with the names and sizes of half a known folder's pictures."""
        sample = self._samples[place]
        paths = ((os.path.join(folder, one.name), one.size) for one in sample)
        there = sum(os.path.isfile(path) and os.path.getsize(path) == size for path, size in paths)
        return 0 < len(sample) <= 2 * there

    def real_paths(self) -> dict[int, str]:
        """What tells files apart: their paths, with links resolved down to their folders."""
        real = [os.path.realpath(place.path) for place in self.places]
        return {
            id_: real_file(one.name)
            if one.place is None
            else os.path.join(real[one.place], one.name)
            for id_, one in self.pictures.items()
        }


def _absolute(given: str) -> str:
    """With its links kept, unless `..` after a link would then lead elsewhere."""
    path = os.path.expanduser(given)
    plain, real = os.path.abspath(path), os.path.realpath(path)
    return plain if os.path.realpath(plain) == real else real


def real_file(file: str) -> str:
    """With its folder's links resolved. The file itself may be a link."""
    folder, name = os.path.split(os.path.expanduser(file))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name)) if file else ""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))
