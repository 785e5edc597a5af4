"""Finding the pictures and classes of a folder."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.decoders.read import PICTURE_SUFFIXES

_LITTER = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".db", ".log")
_OWN_OUTPUT = (".hydra", "multirun.yaml")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


class Item(NamedTuple):
    path: str  # from the data set's root, with forward slashes
    label: str
    part: str | None = None  # train, test or val, if the data set says


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name not in _LITTER]
    for entry in entries:
        suffix = os.path.splitext(entry.name)[1].lower()
        if entry.is_symlink() and suffix not in _NOTES:
            entry.stat()  # a dead link may be a lost mount, and must not pass as fewer images
    return sorted(entries, key=lambda entry: entry.name)


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def _is_picture(entry: os.DirEntry[str], suffixes: frozenset[str]) -> bool:
    return os.path.splitext(entry.name)[1].lower() in suffixes and entry.is_file()


def pictures_under(
    folder: str | Path,
    suffixes: frozenset[str] = PICTURE_SUFFIXES,
    ancestors: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Relative paths of the pictures at any depth, following links but never round a loop."""
    if (real := os.path.realpath(folder)) in ancestors:
        return
    if ancestors and any(os.path.exists(os.path.join(folder, name)) for name in _OWN_OUTPUT):
        return  # an earlier run's plots are no class
    for entry in _entries(folder):
        if entry.is_dir():
            inner = pictures_under(entry.path, suffixes, ancestors | {real})
            yield from (f"{entry.name}/{path}" for path in inner)
        elif _is_picture(entry, suffixes):
            yield entry.name


def _class_folders(
    folder: Path,
    prefix: str,
    part: str | None,
    wanted: Sequence[str] | None,
    suffixes: frozenset[str],
) -> list[Item]:
    entries, above = _entries(folder), frozenset([os.path.realpath(folder)])
    if loose := [entry.name for entry in entries if _is_picture(entry, suffixes)]:
        message = f"{len(loose)} pictures in {folder} are in no class folder and are not used"
        warnings.warn(f"{message}, such as {loose[0]}", ResultWarning, stacklevel=2)
    return [
        Item(f"{prefix}{entry.name}/{path}", entry.name, part)
        for entry in entries
        if entry.is_dir() and (wanted is None or names_of(entry.name) & set(wanted))
        for path in pictures_under(entry.path, suffixes, above)
    ]


def names_of(label: str) -> set[str]:
    """Caltech-256 numbers its folders, and `056.dog` also answers to `dog`."""
    return {label, re.sub(r"^\d{3}\.", "", label)}


def _part_named(folder: str) -> str | None:
    """The part that a name such as `train`, `training_set`, `seg_test` or `val2017` suggests."""
    words = re.findall(r"[a-z]+", re.sub(r"(?i)(set|data|images)$", "", folder).lower())
    parts = {PART_NAMES[word] for word in words if word in PART_NAMES}
    return parts.pop() if len(parts) == 1 else None


def _own_split(root: Path, folders: Sequence[str], suffixes: frozenset[str]) -> dict[str, str]:
    """The folders that are parts of a split, if they are that and not classes with such names."""
    parts = {name: part for name in folders if (part := _part_named(name))}
    trained: set[str] = set()
    scored: set[str] = set()
    for name, part in parts.items():
        (trained if part == "train" else scored).update(_subfolders(root / name))
    plain = {name: part for name, part in parts.items() if name.lower() in PART_NAMES}
    if "train" in plain.values() and len(plain) > 1:
        return plain
    others = (name for name in folders if parts.get(name) != "train")
    alone = trained and not any(any(pictures_under(root / name, suffixes)) for name in others)
    return parts if alone or trained & scored else {}


def scan(
    root: Path, classes: Sequence[str] | None = None, suffixes: frozenset[str] = PICTURE_SUFFIXES
) -> list[Item]:
    """The pictures of `root/<class>/`, or of `root/train/<class>/` and its test or val sibling."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise UserError(f"data.root={root} {problem}")
    folders = _subfolders(root)
    if parts := _own_split(root, folders, suffixes):
        others = (name for name in folders if name not in parts)
        if unused := ", ".join(n for n in others if any(pictures_under(root / n, suffixes))):
            message = f"{root} has its own split, so these folders are not used: {unused}"
            warnings.warn(message, ResultWarning, stacklevel=2)
        items = [
            item
            for name, part in parts.items()
            for item in _class_folders(root / name, f"{name}/", part, classes, suffixes)
        ]
    else:
        items = _class_folders(root, "", None, classes, suffixes)
    require_classes(items, classes, root)
    if not items:
        example = "<picture>" if suffixes == PICTURE_SUFFIXES else f"<name>{min(suffixes)}"
        raise UserError(
            f"{root} has 0 pictures in class folders: expected {root / '<class>' / example}"
        )
    return items


def require_classes(items: Sequence[Item], classes: Sequence[str] | None, where: Path) -> None:
    present = {name for label in {item.label for item in items} for name in names_of(label)}
    if missing := [name for name in classes or () if name not in present]:
        raise UserError(
            f"data.classes names {', '.join(missing)}, of which {where} has no pictures. "
            "Use data.classes=null for all of its classes."
        )
