"""An index on disk: a folder of files that never change, and a manifest that lists them.

A writer adds its files, makes them durable, and then replaces the manifest in one step. Whenever it
is killed, the manifest is the old one or the new, and all that it lists is there. Only then are
the files that it no longer lists deleted. Readers take no lock.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash

import gpubof
from gpubof.core.errors import UserError
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import DamagedFile, read_stage, write_stage
from gpubof.engine import Engine
from gpubof.retrieval.coder import Coder
from gpubof.retrieval.contents import Contents
from gpubof.retrieval.packed import Packed, Place, scratch_folder
from gpubof.retrieval.segments import Damaged, Segment, new_token
from gpubof.runtime.files import naming

FORMAT = 1
MANIFEST, _DRAFT, _LOCK = "gpubof-index.json", "gpubof-index.draft", "gpubof-index.lock"
_WORDS, _SEGMENT = "words-{}.safetensors", "segment-{}.bin"
_DATA = re.compile(r"words-[0-9a-f]{16}\.safetensors|segment-[0-9a-f]{16}\.bin|gpubof-index\.draft")
_ALWAYS_CHECKED = 1 << 28  # bytes. Of a larger index, `read` checks only the tables

PathLike = str | os.PathLike[str]


class Stored(NamedTuple):
    """What a folder holds."""

    contents: Contents
    settings: dict[str, Any]
    notes: dict[str, Any]
    revision: str  # new with every commit


def is_index(path: PathLike) -> bool:
    """Whether an index has been saved in this folder."""
    return os.path.isfile(os.path.join(os.path.expanduser(path), MANIFEST))


@contextmanager
def writing(path: PathLike, wait: bool = False) -> Iterator[None]:
    """Keep other writers out of an index's folder, which is made if need be. Blocks may nest.

    Pictures that are added within the block wait on that folder's disk until they are saved.
    Raises `UserError` if the path is taken by something else, or, without `wait`, if another
    writer is at work.
    """
    from filelock import FileLock, Timeout  # a search should not pay for this import

    folder = Path(path).expanduser()
    nested = scratch_folder.get() == folder.resolve()  # NFS gives names to the temporary files
    if os.path.lexists(folder) and not (nested or _is_ours(folder)):
        raise UserError(f"{path} is in the way: it is neither an index nor an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.resolve() / _LOCK, is_singleton=True).acquire(blocking=wait)
    except Timeout:
        raise UserError(f"{path} is being updated by another writer: try again later") from None
    with lock:
        outer = scratch_folder.set(folder.resolve())
        try:
            yield
        finally:
            scratch_folder.reset(outer)


def write(folder: Path, stored: Stored, expected: str | None) -> Stored:
    """Commit a state, and return it with its segments mapped from the folder.

    `expected` is the revision that the state derives from, or None to replace any index.
    """
    contents = stored.contents
    body = {
        "revision": new_token(),
        "settings": stored.settings,
        "notes": _checked_notes(stored.notes),
        "next_id": contents.next_id,
        "words": contents.token,
        "segments": [
            {"token": one.token, "removed": one.removed, "arrays": one.arrays.layout}
            for one in contents.segments
        ],
    }
    with writing(folder, wait=True):
        present = _committed_files(folder, expected)
        # This clears what killed writers left. Without a sound manifest, any file may still matter.
        _delete_all_but(folder, present or set(os.listdir(folder)) - _files_of(body))
        try:
            segments = _write_files(folder, contents, present)
            _write_durably(folder / _DRAFT, [_manifest_of(body)])
            _flush(folder)
        except BaseException:
            for name in (_files_of(body) | {_DRAFT}) - present:
                (folder / name).unlink(missing_ok=True)
            raise
        os.replace(folder / _DRAFT, folder / MANIFEST)
        _flush(folder)
        _delete_all_but(folder, _files_of(body))
    return stored._replace(contents=replace(contents, segments=segments), revision=body["revision"])


def read(folder: Path, device: torch.device, trusted: Iterable[type], thorough: bool) -> Stored:
    """The folder's present state. It stays whole and readable, whatever writers do afterwards."""
    if not is_index(folder):
        os.stat(folder)  # the system says best why a path cannot be reached
        raise UserError(f"{folder} is not a gpubof index, which is a folder with a {MANIFEST}")
    trusted, body = [Coder, Engine, *trusted], _read_manifest(folder)
    while True:
        try:
            return _open(folder, body, device, trusted, thorough)
        except (FileNotFoundError, UserError) as error:
            before, body = body, _read_manifest(folder)
            if body["revision"] != before["revision"]:  # a writer has deleted what it replaced
                continue
            if isinstance(error, FileNotFoundError):
                raise Damaged(f"{error.filename} is missing") from None
            raise


def _open(
    folder: Path, body: Any, device: torch.device, trusted: list[type], thorough: bool
) -> Stored:
    segments = []
    for listed in body["segments"]:
        path = folder / _SEGMENT.format(listed["token"])
        layout = {name: Place(*place) for name, place in listed["arrays"].items()}
        try:
            segments.append(
                Segment(Packed.open(path, layout), (*listed["removed"],), listed["token"])
            )
        except ValueError:
            raise Damaged(f"{path} is truncated") from None
    try:
        coder = read_stage(path := folder / _WORDS.format(body["words"]), device, trusted)
    except DamagedFile:
        raise Damaged(f"{path} cannot be read") from None
    try:
        coder.engine_.set_params(device=str(device), backend="auto", threads=None)
        check_fitted(coder)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise Damaged(f"{path} holds no valid words ({error})") from None
    small = sum(segment.arrays.nbytes for segment in segments) <= _ALWAYS_CHECKED
    for segment in segments:
        segment.require_intact(bulk=thorough or small)
        segment.require_words(coder.sizes)
    contents = Contents(coder, tuple(segments), body["next_id"], body["words"])
    return Stored(contents, body["settings"], body["notes"], body["revision"])


def _is_ours(folder: Path) -> bool:
    """True for an index, an empty folder, or what a first writer left when it was killed."""
    if not folder.is_dir():
        return False
    names = os.listdir(folder)
    return MANIFEST in names or all(name == _LOCK or _DATA.fullmatch(name) for name in names)


def _checked_notes(notes: Any) -> Any:
    with suppress(TypeError, ValueError):
        if isinstance(notes, dict):
            return json.loads(json.dumps(notes))
    raise UserError("an index's notes must be a dictionary that JSON can hold")


def _checksum(body: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body).encode())


def _manifest_of(body: Any) -> bytes:
    about = {"gpubof_index_format": FORMAT, "gpubof_version": gpubof.__version__}
    return json.dumps(about | {"checksum": _checksum(body), "index": body}).encode()


def _read_manifest(folder: Path) -> Any:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        newer = (format := manifest["gpubof_index_format"]) > FORMAT
        if not newer and format == FORMAT and manifest["checksum"] == _checksum(manifest["index"]):
            return manifest["index"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Damaged(f"{path} cannot be read") from None
    if newer:
        raise UserError(
            f"{folder} is in index format {format}, and gpubof {gpubof.__version__} reads up to "
            f"format {FORMAT}: upgrade gpubof"
        )
    raise Damaged(f"{path} does not match its checksum")


def _files_of(body: Any) -> set[str]:
    segments = (_SEGMENT.format(listed["token"]) for listed in body["segments"])
    return {_WORDS.format(body["words"]), *segments}


def _committed_files(folder: Path, expected: str | None) -> set[str]:
    """The files of the index that is there, once it is clear that it may be replaced."""
    try:
        body = _read_manifest(folder)
    except (FileNotFoundError, Damaged):
        return set()
    if expected not in (None, body["revision"]):
        raise UserError(
            f"another writer has changed {folder} since this index was loaded from it or saved to "
            "it. Load it again and repeat the change, or save this one elsewhere"
        )
    return _files_of(body) & set(os.listdir(folder))


def _write_files(folder: Path, contents: Contents, present: set[str]) -> tuple[Segment, ...]:
    if (path := folder / _WORDS.format(contents.token)).name not in present:
        with naming(path):
            write_stage(contents.coder, path)
            _flush(path)
    segments = []
    for segment in contents.segments:
        if (path := folder / _SEGMENT.format(segment.token)).name not in present:
            _write_durably(path, segment.arrays.blocks())
            # This frees the temporary file.
            segment = replace(segment, arrays=Packed.open(path, segment.arrays.layout))
        segments.append(segment)
    return tuple(segments)


def _write_durably(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    with naming(path):
        with path.open("wb") as file:
            file.writelines(blocks)
        _flush(path)


def _flush(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _delete_all_but(folder: Path, kept: set[str]) -> None:
    for name in filter(_DATA.fullmatch, set(os.listdir(folder)) - kept):
        (folder / name).unlink()
