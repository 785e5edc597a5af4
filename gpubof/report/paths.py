"""A report is for sharing, so it gives no absolute path, which would name a user or a machine."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

_ABSOLUTE = re.compile(r"~\w*/|/|[A-Za-z]:[\\/]|\\\\")
_START = r"(?<![\w.…/\\<>)\]])"  # so not within a relative path, an address or a closing tag
_FOLDERS = re.compile(rf"{_START}(?:~\w*|[A-Za-z]:)?[\\/](?:[^\s\\/'\",<>|$]+[\\/])+(?=[^\s\\/])")


def short_paths(values: Iterable[str]) -> dict[str, str]:
    """For each absolute path among the values, its shortest ending that no other value has."""
    parts = {value: tuple(filter(None, re.split(r"[\\/]", value))) for value in set(values)}
    endings = Counter(own[at:] for own in set(parts.values()) for at in range(len(own)))
    short = {}
    for value, own in parts.items():
        if own and _ABSOLUTE.match(value):
            unique = (own[at:] for at in reversed(range(len(own))) if endings[own[at:]] == 1)
            short[value] = "/".join(next(unique, ("…", *own)))
    return short


def paths_in(setting: str) -> list[str]:
    """The absolute paths within a setting that spells out a list or a stage."""
    items = re.split(r"^\[|[\])]+$|[\])]*, |\(|=", setting)
    return [item for item in items[1:] if _ABSOLUTE.match(item)]


def path_remover(short: dict[str, str]) -> Callable[[str], str]:
    """For messages. Known paths, which may hold spaces, get their short names."""
    known = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))

    def remove(text: str) -> str:
        if known:
            text = re.sub(rf"{_START}(?:{known})(?![\w-])", lambda found: short[found[0]], text)
        return _FOLDERS.sub("…/", text)

    return remove
