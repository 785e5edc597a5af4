"""Which of the files behind an index are new, changed or deleted."""

import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.sources.folders import pictures_under
from gpubof.retrieval.collection import Collection, Picture, Place, is_within, real_file
from gpubof.runtime.files import file_digest
from gpubof.runtime.progress import Progress, no_progress
from gpubof.runtime.threads import thread_imap


class Changes(NamedTuple):
    """What brings an index up to date."""

    new: list[Picture]
    changed: dict[int, Picture]  # by the id that each replaces
    deleted: list[int]
    unchanged: dict[int, Picture]  # of those that were looked at


def compare(
    collection: Collection,
    paths: Sequence[str],
    suffixes: frozenset[str],
    everything: bool = False,
    progress: Progress = no_progress,
) -> Changes:
    """Compare an index with these files and folders, and with `everything` else in it too."""
    found, scopes = _listed(collection, paths, suffixes)
    pictures, stored = collection.pictures, collection.real_paths()
    ids, deleted = {path: id_ for id_, path in stored.items()}, []

    @cache
    def is_in_scope(folder: str) -> bool:
        return folder in scopes or any(map(scopes.get, map(str, PurePath(folder).parents)))

    # A name that was given in Python may be no path at all, or one from another working folder.
    from_here = any(
        one.place is None and not os.path.isabs(one.name) and stored[id_] in found
        for id_, one in pictures.items()
    )

    def was_a_file(one: Picture) -> bool:
        has_suffix = os.path.splitext(one.name)[1].lower() in suffixes
        return one.place is not None or (has_suffix and (from_here or os.path.isabs(one.name)))

    for id_, path in stored.items():
        if path in found or not ((looked_at := is_in_scope(os.path.dirname(path))) or everything):
            continue
        if (one := pictures[id_]).name and _exists(path):
            found[path] = one if one.place is not None else collection.loose(one.name)
        elif looked_at and was_a_file(one):
            deleted.append(id_)
        elif everything:
            raise UserError(
                f"{collection.printed(id_)} is in the index but cannot be found, so it cannot be "
                "described again. Name its folder too, or drop it with --forget"
            )
    _require_mounts(collection.places, [stored[id_] for id_ in deleted], found)
    _note_mounts(collection.places, found.values())

    def examine(path: str) -> Picture:
        picture, status = found[path], os.stat(path)
        # Times are only a short cut. Copying a file changes them, and not its contents.
        times = f"times {status.st_mtime_ns}/{status.st_ctime_ns}"
        before = pictures.get(ids.get(path, -1), Picture(None, ""))
        same = (before.size, before.times) == (status.st_size, times)
        digest = before.digest if same else file_digest(path)
        return Picture(picture.place, picture.name, status.st_size, times, digest)

    changes = Changes([], {}, deleted, {})
    with progress("checking files", len(found)) as advance:
        for path, now in zip(found, thread_imap(examine, [*found]), strict=True):
            if path not in ids:
                changes.new.append(now)
            elif now.digest == pictures[ids[path]].digest:
                changes.unchanged[ids[path]] = now
            else:
                changes.changed[ids[path]] = now
            advance(1)
    return changes


def _listed(
    collection: Collection, paths: Sequence[str], suffixes: frozenset[str]
) -> tuple[dict[str, Picture], dict[str, bool]]:
    """The files by real path, and the folders looked at, with whether that was at any depth."""
    found: dict[str, Picture] = {}
    scopes: dict[str, bool] = {}
    empty = []
    for given in paths:
        if not os.path.isdir(path := os.path.expanduser(given)):
            found.setdefault(real_file(given), collection.loose(given))
            scopes.setdefault(os.path.dirname(real_file(given)), False)
            continue
        if not (names := [*pictures_under(path, suffixes)]):
            empty.append(given)
            continue
        place, real = collection.place_of(given), os.path.realpath(path)
        scopes[real] = True
        for name in names:
            found.setdefault(os.path.join(real, name), Picture(place, name))
    stored = collection.real_paths().values() if empty else ()
    for given in empty:
        real = os.path.realpath(os.path.expanduser(given))
        if any(is_within(path, real) for path in stored):
            raise UserError(
                f"{given} has no pictures any more, so nothing was changed. If it is a mount "
                "point, mount it. To drop its pictures from the index, use --forget"
            )
        if not found:
            raise UserError(f"{given} has no pictures")
        if real != collection.folder:  # which a pattern such as photos/* may take in
            warnings.warn(f"{given} has no pictures", ResultWarning, stacklevel=2)
    return found, scopes


def _require_mounts(places: Sequence[Place], deleted: Sequence[str], found: Iterable[str]) -> None:
    """A disk that is not mounted leaves an empty folder, as deleting its pictures would."""
    for place in places:
        for name in place.mounts:
            path = os.path.normpath(os.path.join(os.path.realpath(place.path), name))
            lost = any(is_within(file, path) for file in deleted) and not _is_mount(path)
            if lost and not any(is_within(file, path) for file in found):
                raise UserError(
                    f"{path} is no longer mounted, so nothing was changed. Mount it, or drop "
                    "its pictures with --forget"
                )


def _note_mounts(places: Sequence[Place], pictures: Iterable[Picture]) -> None:
    for number, folder in {(one.place, os.path.dirname(one.name)) for one in pictures}:
        place = places[number or 0]
        for name in map(str, (PurePath(folder), *PurePath(folder).parents)):
            if name not in place.mounts and _is_mount(os.path.join(place.path, name)):
                place.mounts.append(name)


def _is_mount(path: str) -> bool:
    return os.path.ismount(os.path.realpath(path))


def _exists(path: str) -> bool:
    """Any error but the file's absence is raised, so that an outage deletes nothing."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return not os.path.isdir(path)
