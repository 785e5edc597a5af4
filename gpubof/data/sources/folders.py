"""Finding the pictures of a folder, without its litter and without gpubof's own output."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.runtime.outputs import written_in

_LITTER = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".db", ".log")
_HYDRA_FOLDERS = {"outputs", "multirun"}  # where any Hydra application writes by default


class Item(NamedTuple):
    """One labelled picture of a data set."""

    path: str  # from the data set's root, with forward slashes
    label: str
    part: str | None = None  # train, test or val, if the data set says
    group: str | None = None  # such as a patient, whose pictures stay on one side of a split
    labels: tuple[str, ...] | None = None  # in a multi-label problem, what `label` joins
    fold: int | None = None  # the fold that holds it out, from 0

    @property
    def classes(self) -> tuple[str, ...]:
        """Its one label, or its several."""
        return (self.label,) if self.labels is None else self.labels

    def __repr__(self) -> str:
        # Stored results hold digests of this text, so it must not change.
        fold = "" if self.fold is None else f", fold={self.fold}"
        return f"Item(path={self.path!r}, label={self.label!r}, part={self.part!r}{fold})"


@dataclass(frozen=True)
class Folder:
    """A folder within a data set, as far as it holds the user's pictures."""

    path: str
    suffixes: frozenset[str] = PICTURE_SUFFIXES
    prefix: str = ""  # its path from the root, with a final slash
    ancestors: frozenset[str] = frozenset()  # real paths, to notice a loop of links
    written: frozenset[str] = frozenset()  # what gpubof wrote here from a folder above

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def contents(self) -> Iterator["str | Folder"]:
        """The names of its pictures, and its subfolders, in the order of their names."""
        if (real := os.path.realpath(self.path)) in self.ancestors:
            return
        with os.scandir(self.path) as listing:
            entries = {entry.name: entry for entry in listing}
        written = self.written | written_in(self.path) | self._written_without_list(set(entries))
        for name in sorted(entries.keys() - written - _LITTER):
            if name.startswith("."):
                continue
            entry, suffix = entries[name], os.path.splitext(name)[1].lower()
            if entry.is_symlink() and suffix not in _NOTES:
                entry.stat()  # a dead link may be a lost mount, and must not pass as fewer images
            if entry.is_dir():
                inside = (path.partition("/") for path in written)
                yield replace(
                    self,
                    path=entry.path,
                    prefix=f"{self.prefix}{name}/",
                    ancestors=self.ancestors | {real},
                    written=frozenset(rest for first, _, rest in inside if first == name),
                )
            elif suffix in self.suffixes and entry.is_file():
                yield name

    def own_pictures(self) -> list[str]:
        """The names of the pictures that lie directly in it."""
        return [entry for entry in self.contents() if isinstance(entry, str)]

    def pictures(self) -> Iterator[str]:
        """The paths, from the root, of its pictures at any depth."""
        for entry in self.contents():
            if isinstance(entry, str):
                yield self.prefix + entry
            elif not entry.is_output():
                yield from entry.pictures()

    def subfolders(self) -> list["Folder"]:
        """Those that hold pictures."""
        return [e for e in self.contents() if isinstance(e, Folder) and e._may_have_pictures()]

    def is_output(self) -> bool:
        """Whether this is the folder of a run or a sweep. Someone else's `.hydra` is no proof."""
        if not (self._has(".hydra") or self._has("multirun.yaml")):
            return False
        return self._has("gpubof.log") or not _HYDRA_FOLDERS.isdisjoint(self.prefix.split("/"))

    def _has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self.path, name))

    def _may_have_pictures(self) -> bool:
        try:
            return any(self.pictures())
        except OSError:  # it stops a run only if its pictures are needed
            return True

    def _written_without_list(self, names: set[str]) -> set[str]:
        """Releases before 0.3.0 kept no list. Their only pictures were the demo and the plots."""
        found = set()
        if {".hydra", "demo"} <= names and self._has("demo/bars_above/00.png"):
            found.add("demo")
        if {"report.html", "plots"} <= names:
            page = Path(self.path, "report.html").read_text(encoding="utf-8", errors="replace")
            if "gpubof report</title>" in page:
                plots = Path(self.path, "plots").glob("*.pdf")
                found |= {f"plots/{plot.stem}.png" for plot in plots}
        return found


def pictures_under(
    folder: str | Path, suffixes: frozenset[str] = PICTURE_SUFFIXES
) -> Iterator[str]:
    """Relative paths of the pictures at any depth, following links but never round a loop."""
    return Folder(os.fspath(folder), suffixes).pictures()
