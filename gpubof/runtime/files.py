"""Writing files whole or not at all, and CSV that stays text."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

import xxhash
from platformdirs import user_cache_path

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NOTED: list[dict[str, str]] = []


def cache_folder() -> Path:
    """`GPUBOF_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("GPUBOF_CACHE") or user_cache_path("gpubof")).expanduser()


def draft_of(path: Path) -> Path:
    """A hidden name beside `path`, which no other writer has."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")


@contextmanager
def naming(path: str | Path, *aliases: Path) -> Iterator[None]:
    """Put `path` into an error that names no file, as a full disk's does, or names an alias."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename) in map(str, aliases)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block ends well."""
    draft = draft_of(path)
    try:
        with naming(path, draft):
            yield draft
            os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def as_cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(text: str) -> str:
    """The inverse of `as_cell`."""
    return text[1:] if text.startswith("'") and as_cell(text[1:]) == text else text


def write_rows(stream: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """CSV rows that read back as the same text."""
    plain = csv.writer(stream, lineterminator="\n")
    quoted = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [*map(as_cell, row)]
        # The writer leaves these bare, and a reader would drop the space or end the row.
        fragile = any(cell.startswith(" ") or "\r" in cell for cell in cells)
        (quoted if fragile else plain).writerow(cells)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in UTF-8. File names in another encoding are written as their own bytes."""
    with (
        naming(path),
        path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        write_rows(stream, chain([header], rows))


def open_csv(path: Path) -> TextIO:
    """For reading what `write_csv` wrote, even after a spreadsheet has saved it again."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


def write_text(path: Path, text: str) -> None:
    """UTF-8 text, whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def file_digest(path: str | Path) -> str:
    """XXH3 of the contents, in hexadecimal."""
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            digest.update(block)
    for noted in _NOTED:
        noted.setdefault(os.fspath(path), digest.hexdigest())
    return digest.hexdigest()


@contextmanager
def noting_digests() -> Iterator[dict[str, str]]:
    """Gives the first digest that any thread takes of each file within the block, by its path."""
    noted: dict[str, str] = {}
    _NOTED.append(noted)
    try:
        yield noted
    finally:
        _NOTED.pop()
