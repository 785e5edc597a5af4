"""The names of classes and of a split's parts, as people and file systems spell them."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpubof.core.errors import ResultWarning, UserError

PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
QUOTE_NAMES = "In a YAML file, put each name in quotes, as in ['007', '1.10', 'no']"
_MOST_LISTED = 8

Classes = Sequence[str | int] | None  # the value of data.classes


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards give the two as one."""
    return unicodedata.normalize("NFC", name)


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")


def note(message: str) -> None:
    """Tell the user, and the result's reader, how the data were understood."""
    warnings.warn(message, ResultWarning, stacklevel=3)


def choose_classes(names: Iterable[str], classes: Classes, where: Path) -> dict[str, str]:
    """The label for each of a data set's names that `classes` selects.

    Names that differ only in how their accents are composed get one label: the spelling in
    `classes`, or else the first.
    """
    names = list(dict.fromkeys(names))
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(composed(name), name)
    if classes is not None:
        chosen: dict[str, str] = {}
        missing = []
        for wanted in classes:
            if isinstance(wanted, int):
                _require_plain_number(wanted, names, where)
            found = _answering_to(str(wanted), spellings)
            missing += [] if found else [str(wanted)]
            chosen |= found
        if missing:
            raise UserError(
                f"data.classes names {listed(missing)}, of which {where} has no pictures. "
                f"Its classes are {listed(sorted(spellings.values()))}. "
                "Use data.classes=null for all of them."
            )
        spellings = chosen
    return {name: spellings[composed(name)] for name in names if composed(name) in spellings}


def _answering_to(wanted: str, spellings: dict[str, str]) -> dict[str, str]:
    """Caltech-256 numbers its folders, so `056.dog` answers to `dog` if no class has that name."""
    if composed(wanted) in spellings:
        return {composed(wanted): wanted}
    numbered = re.compile(rf"\d{{3}}\.{re.escape(composed(wanted))}")
    return {key: name for key, name in spellings.items() if numbered.fullmatch(key)}


def _require_plain_number(number: int, names: Sequence[str], where: Path) -> None:
    """YAML reads `1_1` as 11 and `010` as 8, and the text that was typed is then lost."""
    from omegaconf import OmegaConf

    for name in names:
        odd = re.fullmatch(r"[-+]?(0x[0-9a-fA-F]|0b[01]|[0-9])[0-9a-fA-F_:]*", name)
        if odd and name != str(number) and OmegaConf.from_dotlist([f"n={name}"]).n == number:
            raise UserError(
                f"data.classes holds the number {number}, which is also how YAML reads the class "
                f"{name} of {where}. {QUOTE_NAMES}"
            )
