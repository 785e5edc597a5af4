"""Letting paths and names be typed as they are, although Hydra rejects or misreads many."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

_PATH_KEY = re.compile(
    r"encoder|data\.root|data\.labels|split\.file|hydra\.run\.dir|hydra\.sweep\.dir"
)
_COLUMN_KEY = re.compile(r"data\.(path|label|part|group)_column")
_LIST_ITEM = re.compile(
    r"""
    (?P<before>[\[,]\s*)
    (?: '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*"                        # already in quotes
      | (?P<bare>(?![\[\s]) (?:\\.|\[[^\[\],]*\]|[^\[\],\\])+? ) )   # which may hold a[1] or a\,b
    (?=\s*[,\]])
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\([\\()\[\]{}:=, \t])")  # as in Hydra's grammar


def is_sweep(arguments: Sequence[str]) -> bool:
    """Whether the arguments ask Hydra for several jobs."""
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))


def quote_paths(arguments: Sequence[str]) -> list[str]:
    """The arguments, with paths and the names of classes and columns in Hydra's quotes.

    Examples
    --------
    >>> quote_paths(["data.root=photos (2)", "data.classes=[1_1,007]", "seed=1"])
    ["data.root='photos (2)'", "data.classes=['1_1','007']", 'seed=1']
    """
    return [_quote(argument, is_sweep(arguments)) for argument in arguments]


def _quote(argument: str, sweep: bool) -> str:
    prefixed, _, value = argument.partition("=")
    key = prefixed.lstrip("+")
    if value and _PATH_KEY.fullmatch(key):
        return f"{prefixed}={_paths(value, sweep and 'hydra' not in key)}"
    if value and _COLUMN_KEY.fullmatch(key) and value[0] not in "'\"":
        names = value.split(",") if sweep else [value]
        texts = (name if name in ("null", "false") else _quoted(name) for name in names)
        return f"{prefixed}={','.join(texts)}"
    if key == "data.separator" and value not in ("", "null") and value[0] not in "'\"":
        return f"{prefixed}={_quoted(value)}"
    if key == "data.classes" and value.lstrip().startswith(("[", "choice(")):
        return f"{prefixed}={_LIST_ITEM.sub(_name, value)}"
    return argument


def _paths(value: str, several: bool) -> str:
    if os.path.exists(os.path.expanduser(value)):
        paths = [(value.rstrip(os.sep) or value).replace("${", r"\${")]
    elif value == "null" or value[0] in "'\"":
        return value
    else:
        paths = value.split(",") if several else [value]
    return ",".join(_quoted(os.path.expanduser(path)) for path in paths)


def _name(item: re.Match[str]) -> str:
    bare = item["bare"]
    return item["before"] + _quoted(_ESCAPE.sub(r"\1", bare)) if bare else item[0]


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
