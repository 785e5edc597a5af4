"""Labelled pictures from a table, which is `data.labels` or `split.file`."""

import logging
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.data.sources.folders import Item
from gpubof.data.sources.lookup import FileLookup
from gpubof.data.sources.names import PART_NAMES, Classes, choose_classes, composed, listed, note
from gpubof.data.sources.tables import Columns, Row, Table
from gpubof.runtime.files import from_cell, open_csv

log = logging.getLogger("gpubof")

_FIND_ALL = Columns()
_NOT_UTF_8 = re.compile("[\0\udc80-\udcff]")  # the range is Python's spelling of undecodable bytes
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-"}
_SEVERAL = "For several labels a picture, set data.separator to what divides them, such as '|'"
_AS_THEY_ARE = "To take the labels as they are, name the classes in data.classes"


def read_manifest(
    file: Path,
    root: Path,
    classes: Classes = None,
    suffixes: frozenset[str] = PICTURE_SUFFIXES,
    columns: Columns = _FIND_ALL,
    separator: str | None = None,
    labelled: bool = True,
    with_folds: bool = False,
) -> list[Item]:
    """The pictures that a table lists.

    Parameters
    ----------
    file : Path
        A UTF-8 CSV file. Other bytes are accepted where they spell the name of a file on the disk.
    root : Path
        Where its relative paths start.
    classes : sequence of str, optional
        The classes to keep. Without it, labels that look like slips or like lists are refused.
    suffixes : frozenset of str
        Those that an id without a suffix may have.
    columns : Columns
        The columns that the user has chosen. The others are found by their headers and contents.
    separator : str, optional
        What divides a picture's several labels. A picture may then have none, or several rows.
    labelled : bool
        False allows empty labels.
    with_folds : bool
        Whether to read a `fold` column, if all the rows are for training.
    """
    with open_csv(file) as stream:
        lines = stream.readlines()
    try:
        table = Table.parse(lines, file, FileLookup(root, suffixes))
        indices = table.columns(columns)
        items = _items(table, table.rows(indices), separator, labelled and not separator)
        if with_folds and all(item.part == "train" for item in items):
            items = _with_folds(items, table)
    except UserError as error:
        if any(map(_NOT_UTF_8.search, lines)):
            raise UserError(
                f"{error}. The file is not UTF-8 text: save it as 'CSV UTF-8'"
            ) from None
        raise
    roles = zip(Columns._fields, indices, strict=True)
    used = (f"{role} from column {table.title(at)}" for role, at in roles if at is not None)
    log.info("%s: %s", file, ", ".join(used))
    labels = choose_classes((name for item in items for name in item.classes), classes, file)
    if classes is None:
        _check_labels(items if labelled else {}, file, tags=table.key(indices[1]) == "tags")
    else:
        chosen = set(map(_plain, labels))
        others = {name for item in items for name in item.classes} - labels.keys()
        if alike := sorted(label for label in others if _plain(label) in chosen):
            note(f"data.classes leaves out these similar labels of {file}: {listed(alike)}")
    if separator:
        return [
            _with_labels(i, (labels[n] for n in i.classes if n in labels), separator) for i in items
        ]
    return [item._replace(label=labels[item.label]) for item in items if item.label in labels]


def _items(
    table: Table, rows: Iterator[Row], separator: str | None, needs_label: bool
) -> dict[Item, int]:
    """Each picture once, with the number of its line."""
    items: dict[str, tuple[Item, int]] = {}
    for row in rows:
        try:
            item = _item(row, table.files, needs_label)
            if separator:
                item = _with_labels(item, _pieces(item.label, separator), separator)
            earlier, line = items.setdefault(item.path, (item, row.line))
            same_place = (earlier.part, earlier.group) == (item.part, item.group)
            if separator and same_place:
                items[item.path] = (
                    _with_labels(item, earlier.classes + item.classes, separator),
                    line,
                )
            elif not (same_place and _same(earlier.label, item.label)):
                raise UserError(
                    f"{item.path} is already listed on line {line}, as "
                    f"{', '.join(filter(None, earlier[1:4]))}. "
                    + (_SEVERAL if same_place else "A picture takes one part and one group")
                )
        except UserError as error:
            raise UserError(f"{table.file}, line {row.line}: {error}") from None
    return dict(items.values())


def _pieces(cell: str, separator: str) -> Iterator[str]:
    """The labels in a cell, which may be a list as Python prints it."""
    is_list = cell.startswith("[") and cell.endswith("]")
    pieces = (cell[1:-1] if is_list else cell).split(separator)
    return filter(None, (piece.strip().strip("'\"" * is_list) for piece in pieces))


def _with_labels(item: Item, labels: Iterable[str], separator: str) -> Item:
    names = tuple(sorted(set(labels)))
    return item._replace(label=separator.join(names), labels=names)


def _with_folds(items: dict[Item, int], table: Table) -> dict[Item, int]:
    if "fold" not in (keys := [*map(table.key, range(len(table.header)))]):
        return items
    at, numbered = keys.index("fold"), {}
    for item, line in items.items():
        if not (cell := "".join(table.cells[line][at : at + 1]).strip()).isdecimal():
            raise UserError(f"{table.file}, line {line}: the fold is {cell!r}, not a whole number")
        numbered[item._replace(fold=int(cell))] = line
    return numbered


def _same(one: str, other: str) -> bool:
    return composed(one) == composed(other)


def _item(row: Row, files: FileLookup, needs_label: bool) -> Item:
    label, part = from_cell(row.label.strip()), None
    if from_cell(row.label) in from_cell(row.path).split("/"):
        label = from_cell(row.label)  # a folder's name, which may have odd bytes or outer spaces
    elif _NOT_UTF_8.search(label):
        raise UserError(f"the label {label!r} cannot be read")
    if not row.path.strip() or (needs_label and not label):
        empty = "label" if row.path.strip() else "path"
        raise UserError(f"the {empty} is empty. Fill it, or delete the row")
    if row.part is not None and not (part := PART_NAMES.get(row.part.strip().lower())):
        raise UserError(
            f"the part is {row.part.strip()!r}, not train, test or val. "
            "If that column is no split, use data.part_column=false"
        )
    if not (paths := files.find(row.path)):
        raise UserError(
            f"{files.root / from_cell(row.path.strip())} does not exist "
            "(relative paths start at data.root)"
        )
    for folder in (label, row.part or "") if len(paths) > 1 else ():
        paths = [path for path in paths if folder.strip() in path.split("/")[:-1]] or paths
    if len(paths) > 1:
        raise UserError(
            f"{row.path.strip()} may be any of {listed(paths)}. "
            "Give the whole name in the table, or the pictures' own folder as data.root"
        )
    return Item(paths[0], label, part, composed((row.group or "").strip()) or None)


def _check_labels(items: dict[Item, int], file: Path, tags: bool) -> None:
    """Refuse labels that would become classes by mistake. A folder's name is never a mistake."""
    lines: dict[str, int] = {}
    typed = set()
    for item, line in items.items():
        for label in map(composed, item.classes):
            lines.setdefault(label, line)
            if label not in composed(posixpath.dirname(item.path)).split("/"):
                typed.add(label)
    spellings: dict[str, str] = {}
    for label, line in lines.items():
        first = spellings.setdefault(_plain(label), label)
        if first != label and typed & {first, label}:
            raise UserError(
                f"{file} has the label {first!r} on line {lines[first]} and {label!r} on line "
                f"{line}. Spell them alike if they are one class. {_AS_THEY_ARE}"
            )
    for label in _lists_among(lines, tags):
        if label in typed:
            raise UserError(
                f"{file}, line {lines[label]}: {label!r} looks like several labels. "
                f"{_SEVERAL}. {_AS_THEY_ARE}"
            )
    for label in sorted(typed):
        if label.lower() in _MISSING:
            note(
                f"{file}, line {lines[label]}: {label} is taken as a class, not as a missing label"
            )


def _plain(label: str) -> str:
    """The label without what slips add: capitals, extra or invisible spaces, and a final point."""
    visible = "".join(char for char in label if unicodedata.category(char) != "Cf")
    words = unicodedata.normalize("NFKC", visible).casefold().split()
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(words)).removesuffix(".")


def _lists_among(labels: Collection[str], tags: bool) -> Iterator[str]:
    """The labels that are made of other labels. `tags` says that spaces separate them."""
    for separator in "|;, +/&":
        pieces = {
            label: [piece.strip("[](){}'\" ") for piece in label.split(separator) if piece.strip()]
            for label in labels
        }
        alone = {own[0] for own in pieces.values() if len(own) == 1}
        uses = Counter(piece for own in pieces.values() for piece in set(own))
        places = defaultdict(set)
        for own in pieces.values():
            for place, piece in enumerate(own):
                places[piece].add(place)
        for label, own in pieces.items():
            if separator in "|;" or (tags and separator == " "):
                is_list = any(uses[piece] > 1 for piece in own)
            elif separator == ",":  # `apple, red` and `apple, green` are ordinary names
                is_list = any(piece in alone or len(places[piece]) > 1 for piece in own)
            else:  # and so is `sea lion` beside `lion`
                is_list = alone.issuperset(own)
            if is_list and len(set(own)) > 1:
                yield label
