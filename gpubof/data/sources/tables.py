"""A table of pictures as people save it: its delimiter, its header and what its columns mean."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpubof.core.errors import UserError
from gpubof.data.sources.lookup import FileLookup
from gpubof.data.sources.names import PART_NAMES, composed, listed
from gpubof.runtime.files import from_cell

_DELIMITERS = ",;\t| "
_SAMPLE = 100  # lines that are searched for the header, and rows that show what a column holds

# Headers, in lower case and without spaces or punctuation.
_PATH = re.compile(r"(file|image|img|picture|photo)s?(file)?(name|path)?s?|paths?|fname")
_ID = re.compile(r"(file|image|img|picture|photo)?(id|idcode|name)")
_LABEL = re.compile(r"(label|class|category|target|tag)(s|es|name|id|index)?|species|breed")
_REMARKS = re.compile(r"(note|comment|remark|description|url)s?")
_PART = re.compile(r"part|split|partition|subset")
_FLAG = re.compile(rf"is({'|'.join(PART_NAMES)})(image|img)?")  # such as fastai's `is_valid`
_ROW_NUMBER = re.compile(r"(unnamed\d+|index)?")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

Choice = str | int | bool | None


class Columns(NamedTuple):
    """The user's choice of columns: a header, a number from 1, False for none, or None to find."""

    path: Choice = None
    label: Choice = None
    part: Choice = None
    group: Choice = None


class Row(NamedTuple):
    """The cells of one row that matter, as they were written."""

    line: int
    path: str
    label: str
    part: str | None
    group: str | None


@dataclass
class Table:
    """The rows of a table that are not empty, by the numbers of their lines."""

    file: Path
    header: list[str]  # empty, if it has none
    cells: dict[int, list[str]]
    files: FileLookup

    @classmethod
    def parse(cls, lines: Sequence[str], file: Path, files: FileLookup) -> "Table":
        """Titles above the header, comments and repeats of the header are passed over."""
        sample = lines[:_SAMPLE]
        delimiter, header, start = _known_header(sample) or _first_row(sample, file, files)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        cells, line = {}, start + 1
        try:
            for row in reader:
                for cell in row:
                    several = delimiter in cell and len(cell.strip().splitlines()) > 1
                    if several and _runs_on(cell, delimiter, files):
                        raise csv.Error("a cell runs over several rows")
                filled = [cell for cell in row if cell.strip()]
                comment = len(filled) == 1 and row[0].startswith("# ")
                if filled and not comment and [*map(_key, row)] != [*map(_key, header)]:
                    cells[line] = row
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{file}, line {line} is not valid CSV ({error}): look for a stray quotation mark"
            ) from None
        if not cells:
            raise UserError(f"{file} lists 0 images")
        return cls(file, header, cells, files)

    def columns(self, chosen: Columns) -> list[int | None]:
        """The indices of the path, label, part and group columns."""
        given = {role: self._index(role, choice) for role, choice in chosen._asdict().items()}
        width = max(len(self.header), *map(len, self.cells.values()))
        free = [at for at in range(width) if at not in given.values()]
        finders = {"path": self._path, "part": self._part, "group": self._group}
        for role, find in {**finders, "label": self._label}.items():
            if getattr(chosen, role) is None:
                found = find(free)
                if len(found) > 1 or (not found and role in ("path", "label")):
                    raise self._unclear(role, found or range(width))
                given[role] = found[0] if found else None
                free = [at for at in free if at not in found]
        return list(given.values())

    def rows(self, columns: Sequence[int | None]) -> Iterator[Row]:
        """The cells in these columns. A flag such as `is_valid` becomes the name of a part."""
        flag = _FLAG.fullmatch(self.key(columns[2]))
        named = max((at for at, name in enumerate(self.header) if name.strip()), default=None)
        for line, row in self.cells.items():
            path, label, part, group = (None if at is None else _cell(row, at) for at in columns)
            if len(row) == 1:
                raise UserError(f"{self.file}, line {line} has only one cell: {row[0][:80]!r}")
            if named is not None and columns[1] == named and "".join(row[named + 1 :]).strip():
                raise UserError(
                    f"{self.file}, line {line} has more cells than the header. A picture takes "
                    "one label, and a label that holds the delimiter needs quotation marks"
                )
            if flag and part and (truth := _TRUTH.get(part.strip().lower())) is not None:
                other = "test" if PART_NAMES[flag[1]] == "train" else "train"
                part = flag[1] if truth else other
            yield Row(line, path or "", label or "", part, group)

    def key(self, column: int | None) -> str:
        """A column's header in lower case, without spaces or punctuation."""
        return "" if column is None else _key(_cell(self.header, column))

    def title(self, column: int) -> str:
        """What a message calls a column, which is also how a setting can choose it."""
        return _cell(self.header, column).strip() or str(column + 1)

    def _index(self, role: str, choice: Choice) -> int | None:
        if choice is None or choice is False:
            return None
        name, width = composed(str(choice)).strip(), max(map(len, self.cells.values()))
        found = [at for at, text in enumerate(self.header) if composed(text).strip() == name]
        found = found or [at for at in range(len(self.header)) if self.key(at) == _key(name) != ""]
        found = found or [at for at in range(width) if str(at + 1) == name]
        if len(found) != 1:
            raise UserError(
                f"data.{role}_column={choice} must name one column of {self.file}, by its header "
                f"or its number from 1. The columns are {listed(map(self.title, range(width)))}"
            )
        return found[0]

    def _unclear(self, role: str, candidates: Iterable[int]) -> UserError:
        return UserError(
            f"it is not clear which column of {self.file} holds each picture's {role}: "
            f"{listed(map(self.title, candidates))}. Name one as data.{role}_column=NAME"
        )

    def _named(self, free: Sequence[int], *patterns: str | re.Pattern[str]) -> list[int]:
        """The columns whose headers match the first of the patterns that any header matches."""
        matches = ([at for at in free if re.fullmatch(p, self.key(at))] for p in patterns)
        return next(filter(None, matches), [])

    def _values(self, column: int) -> list[str]:
        return [_cell(row, column).strip() for row in self.cells.values()]

    def _path(self, free: Sequence[int]) -> list[int]:
        if len(named := self._named(free, "path", _PATH)) == 1:
            return named
        free = [at for at in free if not _LABEL.fullmatch(self.key(at))]
        numbers = self._named(free, _ROW_NUMBER) if self.header else []
        free = named or [at for at in free if at not in numbers] or free
        # Labels 0 and 1 may be ids of pictures too, but they name few different ones.
        found = {at: [tuple(self.files.find(v)) for v in self._values(at)[:_SAMPLE]] for at in free}
        counts = {at: len(set(filter(None, paths))) for at, paths in found.items()}
        if not any(counts.values()):
            return self._named(free, _ID)
        ids, most = self._named(free, _ID), max(counts.values())
        likely = (at for at in free if counts[at] == most or (counts[at] and at in ids))
        return list({tuple(found[at]): at for at in likely}.values())

    def _part(self, free: Sequence[int]) -> list[int]:
        def holds_parts(column: int) -> bool:
            parts = [PART_NAMES.get(value.lower()) for value in self._values(column)]
            return parts.count(None) < len(parts) / 2 and not _LABEL.fullmatch(self.key(column))

        if len(free) < 2:  # the only column left holds the labels, even if most of them are `train`
            return []
        return self._named(free, "part", _PART, _FLAG) or list(filter(holds_parts, free))

    def _group(self, free: Sequence[int]) -> list[int]:
        return self._named(free, "group", "groups|groupid") if len(free) > 1 else []

    def _label(self, free: Sequence[int]) -> list[int]:
        def may_be(column: int) -> bool:
            key, values = self.key(column), self._values(column)
            names_rows = self.header and any(p.fullmatch(key) for p in (_ROW_NUMBER, _ID, _PATH))
            is_key = names_rows and len(set(values)) == len(values)
            return any(values) and not (is_key or _REMARKS.fullmatch(key))

        return self._named(free, "label", _LABEL) or list(filter(may_be, free))


def _cell(row: Sequence[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", composed(header).casefold())


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])


def _runs_on(cell: str, delimiter: str, files: FileLookup) -> bool:
    """Whether a cell of several lines has swallowed rows, and is not a note or an odd name."""
    later = (part for line in cell.splitlines()[1:] for part in line.split(delimiter))
    return not os.path.exists(files.root / from_cell(cell)) and any(map(files.find, later))


def _known_header(lines: Sequence[str]) -> tuple[str, list[str], int] | None:
    """The delimiter, the header and the index of the next line, if the usual names are used."""
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS.strip(" "):  # with spaces, a title would pass as a header
            keys = [*map(_key, header := _split(line, delimiter))]
            names_files = any(_PATH.fullmatch(key) or _ID.fullmatch(key) for key in keys)
            if names_files and any(map(_LABEL.fullmatch, keys)):
                return delimiter, header, number + 1
    return None


def _first_row(lines: Sequence[str], file: Path, files: FileLookup) -> tuple[str, list[str], int]:
    """As `_known_header`, from where the rows that name pictures begin."""

    def naming_files(delimiter: str) -> list[int]:
        rows = enumerate(_split(line, delimiter) for line in lines)
        return [number for number, row in rows if len(row) > 1 and any(map(files.find, row))]

    delimiter = max(_DELIMITERS, key=lambda delimiter: len(naming_files(delimiter)))
    if not (numbers := naming_files(delimiter)):
        example = f", such as {files.pictures[0]}" if files.pictures else ""
        raise UserError(
            f"{file} has no row with a label and the name of a picture in {files.root}{example}. "
            "It should be a CSV file like `filename,label`, whose names start at data.root"
        )
    rows = [_split(line, delimiter) for line in lines]
    start, header = numbers[0], []
    numbered = [cell.strip() for cell in rows[start]] == [*map(str, range(len(rows[start])))]
    if numbered and any(_has_suffix(cell, files) for row in rows for cell in row):
        return delimiter, [], start + 1  # pandas writes 0,1 above columns without names
    for number in reversed(range(start)):
        if _is_data(rows[number], rows[numbers[0] :], files):
            start = number  # its file is missing, which must be reported and not passed over
        elif sum(1 for cell in rows[number] if cell.strip()) > 1:
            header = rows[number] if len(rows[number]) >= len(rows[numbers[0]]) - 1 else []
            break
    return delimiter, header, start


def _has_suffix(cell: str, files: FileLookup) -> bool:
    return os.path.splitext(cell.strip())[1].lower() in files.suffixes


def _is_data(row: Sequence[str], later: Sequence[Sequence[str]], files: FileLookup) -> bool:
    """Whether a row that names no file is more like the rows below it than like a header."""
    if any(_has_suffix(cell, files) for cell in row):
        return True
    ids = [at for at, cell in enumerate(later[0]) if files.find(cell)]
    if len(row) < 2 or any(_has_suffix(later[0][at], files) for at in ids):
        return False
    repeats = any(
        cell.strip() and cell == _cell(r, at) for at, cell in enumerate(row) for r in later
    )
    return repeats or any(re.search(r"\d\d|^\d", _cell(row, at)) for at in ids)
