"""A run's data: a user's folder, a named data set, a split file, or the demo."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.data.sources.demo import write_demo
from gpubof.data.sources.download import download
from gpubof.data.sources.folders import Item, names_of, require_classes, scan
from gpubof.data.sources.manifest import read_manifest


@dataclass(frozen=True)
class DataSet:
    name: str = "folder"
    root: str | None = None
    classes: Sequence[str | int] | None = None
    url: str | None = None
    md5: str | None = None
    folder: str | None = None  # the archive's folder of classes

    def __post_init__(self) -> None:
        if not isinstance(self.root, str | int | None) or self.root == "":
            raise BadSetting("data.root", self.root, "the path of a folder, or null")
        if self.classes is not None and not isinstance(self.classes, list | tuple):
            raise BadSetting(
                "data.classes", self.classes, "a list of names such as [ant,bass], or null"
            )
        checks.optional_text("data.url", self.url, "the address of an archive")
        checks.optional_text("data.folder", self.folder, "the name of a folder in the archive")

    def locate(self, split_file: str | None, scratch: Path) -> Path:
        """The root, after downloading it, or drawing the demo in `scratch`, if that is needed."""
        if self.root is not None:
            root = Path(str(self.root)).expanduser().absolute()
            return root / self.folder if self.folder and (root / self.folder).is_dir() else root
        if self.name != "folder":
            return self.download()
        if split_file:
            return Path(split_file).expanduser().absolute().parent
        return write_demo(scratch.absolute() / "demo")

    def download(self) -> Path:
        if not (self.url and self.md5 and self.folder):
            raise UserError(
                f"{self.name} has no checksummed download. "
                f"Pass your own copy: data={self.name} data.root=DIR (the folder of classes)."
            )
        return download(self.name, self.url, str(self.md5), self.folder)

    def items(self, root: Path, split_file: str | None, suffixes: frozenset[str]) -> list[Item]:
        classes = None if self.classes is None else [str(name) for name in self.classes]
        if not split_file:
            return scan(root, classes, suffixes)
        file = Path(split_file).expanduser()
        items = read_manifest(file, root)
        require_classes(items, classes, file)
        return [item for item in items if classes is None or names_of(item.label) & set(classes)]
