"""Reading a split file: a CSV with the columns path, label and part."""

import csv
import os
import re
from pathlib import Path

from gpubof.core.errors import UserError
from gpubof.data.sources.folders import PART_NAMES, Item
from gpubof.runtime.files import from_cell, open_csv

COLUMNS = ("path", "label", "part")
_DELIMITERS = ",;\t|"
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # how Python spells a byte that it cannot decode


def read_manifest(file: Path, root: Path) -> list[Item]:
    """Relative paths start at `root`. Rows above the header and empty rows are passed over.

    Bytes that are not UTF-8 are accepted where they spell the name of a file on the disk.
    """
    with open_csv(file) as stream:
        lines = stream.readlines()
    try:
        return _items(lines, file, root)
    except UserError as error:
        if any(map(_NOT_UTF_8.search, lines)):
            raise UserError(
                f"{error}. The file is not UTF-8 text: save it as 'CSV UTF-8'"
            ) from None
        raise


def _items(lines: list[str], file: Path, root: Path) -> list[Item]:
    start, delimiter, places = _find_header(lines, file)
    rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    items: dict[str, Item] = {}
    try:
        for row in rows:
            if any(_runs_on(cell, delimiter, root) for cell in row):
                raise UserError("a cell runs over several rows: look for a stray quotation mark")
            if any(cell.strip() for cell in row):
                item = _item([row[place] if place < len(row) else "" for place in places], root)
                if (earlier := items.setdefault(item.path, item)) != item:
                    raise UserError(
                        f"{item.path} is already listed as {earlier.label}, {earlier.part}"
                    )
    except csv.Error as error:
        raise UserError(
            f"{file} is not valid CSV ({error}): look for a stray quotation mark"
        ) from None
    except UserError as error:
        raise UserError(f"{file}, line {start + 1 + rows.line_num}: {error}") from None
    if not items:
        raise UserError(f"{file} lists 0 images")
    return list(items.values())


def _find_header(lines: list[str], file: Path) -> tuple[int, str, list[int]]:
    for number, line in enumerate(lines[:100]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if all(names.count(column) == 1 for column in COLUMNS):
                return number, delimiter, [names.index(column) for column in COLUMNS]
    raise UserError(f"{file} has no header row with the columns {', '.join(COLUMNS)}, once each")


def _runs_on(cell: str, delimiter: str, root: Path) -> bool:
    several = delimiter in cell and len(cell.strip().splitlines()) > 1
    return several and not os.path.exists(root / from_cell(cell))


def _item(cells: list[str], root: Path) -> Item:
    """Names may really begin or end with a space, so a cell is first tried just as it is."""
    path, label, part = (from_cell(cell.strip()) for cell in cells)
    exact_path, exact_label = from_cell(cells[0]), from_cell(cells[1])
    if exact_label in exact_path.split("/"):
        label = exact_label
    elif _NOT_UTF_8.search(label):
        raise UserError(f"the label {label!r} cannot be read")
    if not (path and label):
        raise UserError("the path or the label is empty")
    if part.lower() not in PART_NAMES:
        raise UserError(f"the part is {part!r}, not train, test or val")
    for spelling in (exact_path, path, path.replace("\\", "/")):
        if os.path.isfile(os.path.join(root, spelling)):
            return Item(Path(spelling).as_posix(), label, PART_NAMES[part.lower()])
    raise UserError(f"{root / path} does not exist (relative paths start at data.root)")
