"""From a table's cell to the file that it names."""

import os
import posixpath
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from gpubof.data.sources.folders import pictures_under
from gpubof.data.sources.names import composed
from gpubof.runtime.files import from_cell


class FileLookup:
    """The files under a root, by path, or by a path without its suffix.

    If all the pictures lie in subfolders, a bare name or id is looked for in each of them.
    """

    def __init__(self, root: Path, suffixes: frozenset[str]) -> None:
        self.root, self.suffixes = root, suffixes

    def find(self, cell: str) -> list[str]:
        """The paths that the cell may mean. A name may really begin or end with a space."""
        name = from_cell(cell.strip())
        for spelling in (from_cell(cell), name, name := name.replace("\\", "/")):
            if os.path.isfile(os.path.join(self.root, spelling)):
                return [Path(spelling).as_posix()]
        name = composed(posixpath.normpath(name).removeprefix(f"{self.root.as_posix()}/"))
        matches = self._index.get(name.casefold(), [])
        exact = [path for spelling, path in matches if spelling == name]
        return exact or [path for _, path in matches]

    @cached_property
    def pictures(self) -> list[str]:
        """All of them, from the root."""
        return list(pictures_under(self.root, self.suffixes))

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, str]]]:
        # Beside pictures in the root, a subfolder may hold thumbnails or masks of the same names.
        in_subfolders = all("/" in path for path in self.pictures)
        index = defaultdict(list)
        for path in self.pictures:
            names = {composed(path), composed(posixpath.basename(path) if in_subfolders else path)}
            for name in names | {posixpath.splitext(name)[0] for name in names}:
                index[name.casefold()].append((name, path))
        return index
