"""A run's data: a user's folder, a table of labels, a named data set, or the demo."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.data.sources.demo import write_demo
from gpubof.data.sources.download import download
from gpubof.data.sources.folders import Folder, Item
from gpubof.data.sources.layouts import scan, unlabelled
from gpubof.data.sources.manifest import read_manifest
from gpubof.data.sources.names import QUOTE_NAMES, Classes, note
from gpubof.data.sources.tables import Choice, Columns


@dataclass(frozen=True)
class DataSet:
    """Where a job's pictures and labels come from. Its fields are the `data` settings.

    Parameters
    ----------
    name : str
        "folder", or the name of a known data set.
    root : str, optional
        The folder of pictures. Without it: the download, the table's folder, or the demo.
    classes : sequence of str, optional
        The classes to keep.
    url, md5, folder : str, optional
        A named data set's archive, its checksum, and its folder of classes.
    labels : str, optional
        A CSV file of pictures and labels, to use instead of the names of folders.
    path_column, label_column, part_column, group_column : str or int, optional
        A column of `labels` or of a split file, by its header or its number from 1.
        False says that there is no part or group column.
    separator : str, optional
        What divides a picture's labels in the table, which makes the problem multi-label.
    """

    name: str = "folder"
    root: str | None = None
    classes: Classes = None
    url: str | None = None
    md5: str | None = None
    folder: str | None = None
    labels: str | None = None
    path_column: Choice = None
    label_column: Choice = None
    part_column: Choice = None
    group_column: Choice = None
    separator: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.root, str | int | None) or self.root == "":
            raise BadSetting("data.root", self.root, "the path of a folder, or null")
        if self.classes is not None and not isinstance(self.classes, list | tuple):
            raise BadSetting(
                "data.classes", self.classes, "a list of names such as [ant,bass], or null"
            )
        if not all(isinstance(name, str) or checks.is_integer(name) for name in self.classes or ()):
            raise BadSetting("data.classes", self.classes, f"a list of names. {QUOTE_NAMES}")
        checks.optional_text("data.url", self.url, "the address of an archive")
        checks.optional_text("data.folder", self.folder, "the name of a folder in the archive")
        checks.optional_text("data.labels", self.labels, "the path of a CSV file")
        if not (self.separator is None or (isinstance(self.separator, str) and self.separator)):
            raise BadSetting("data.separator", self.separator, "text such as '|', or null")
        for role, choice in self._columns._asdict().items():
            absent = choice is None or (choice is False and role in ("part", "group"))
            if not (absent or isinstance(choice, str) or checks.is_integer(choice)):
                raise BadSetting(f"data.{role}_column", choice, "a header, a number, or null")

    @property
    def _columns(self) -> Columns:
        return Columns(self.path_column, self.label_column, self.part_column, self.group_column)

    def is_demo(self, split_file: str | None) -> bool:
        """Whether the settings name no data at all."""
        return self.root is None and self.name == "folder" and not self._table(split_file)

    def locate(self, split_file: str | None, scratch: Path) -> Path:
        """The root, after downloading it, or drawing the demo in `scratch`, if that is needed."""
        if self.root is not None:
            root = Path(str(self.root)).expanduser().absolute()
            return root / self.folder if self.folder and (root / self.folder).is_dir() else root
        if self.name != "folder":
            return self.download()
        if table := self._table(split_file):
            return table.absolute().parent
        return write_demo(scratch.absolute() / "demo")

    def download(self) -> Path:
        """The named data set's folder of classes, which is fetched only once."""
        if not (self.url and self.md5 and self.folder):
            raise UserError(
                f"{self.name} has no checksummed download. "
                f"Pass your own copy: data={self.name} data.root=DIR (the folder of classes)."
            )
        return download(self.name, self.url, str(self.md5), self.folder)

    def items(
        self, root: Path, split_file: str | None, suffixes: frozenset[str], labelled: bool = True
    ) -> list[Item]:
        """The pictures under `root`, which are the files with one of these suffixes.

        Unless they must be `labelled`, a user's folder need not be sorted into classes.
        """
        if not root.is_dir():
            problem = "is not a folder" if root.exists() else "does not exist"
            raise UserError(f"data.root={root} {problem}")
        if not (table := self._table(split_file)):
            for role, choice in self._columns._asdict().items():
                if choice is not None:
                    raise UserError(f"data.{role}_column needs a table: data.labels=FILE.csv")
            if self.separator:
                raise UserError("data.separator needs a table: data.labels=FILE.csv")
            if labelled or self.classes is not None or self.name != "folder":
                return scan(root, self.classes, suffixes)
            return unlabelled(root, suffixes)
        items = read_manifest(
            table,
            root,
            self.classes,
            suffixes,
            self._columns,
            self.separator,
            labelled,
            bool(split_file),
        )
        if split_file and any(item.part is None for item in items):
            raise UserError(
                f"split.file={table} has no column that says train, test or val. "
                "Name it as data.part_column=NAME, or give the table as data.labels"
            )
        if self.labels and self.classes is None:
            _note_unlisted(items, root, suffixes, table)
        return items

    def _table(self, split_file: str | None) -> Path | None:
        if self.labels and split_file:
            raise UserError(
                "data.labels and split.file both give labels: set one of them to null. "
                "A table given as data.labels may have a `part` column"
            )
        name = self.labels or split_file
        return Path(name).expanduser() if name else None


def _note_unlisted(
    items: Sequence[Item], root: Path, suffixes: frozenset[str], table: Path
) -> None:
    """Pictures beside the listed ones may mean that the table has lost rows."""
    paths = {item.path for item in items}
    beside = {
        posixpath.join(folder, name)
        for folder in set(map(posixpath.dirname, paths))
        for name in Folder(str(root / folder), suffixes).own_pictures()
    }
    if unlisted := beside - paths:
        note(
            f"{len(unlisted)} pictures are not in {table} and are not used, such as {min(unlisted)}"
        )
