"""The list of keys that `--help` prints, from the files in conf/ and their comments."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpubof.experiment.settings import CONFIG_FOLDER, STAGE_GROUPS

_SETTING = re.compile(r"^( *)(\w+):(?: (?!\s*#)(.*?))?(?: +# (.*))?$", re.MULTILINE)
_NOT_SETTINGS = ("defaults", "hydra", "_target_")
_WIDTH = 34  # of the column of keys


def all_keys() -> str:
    """Every general key, and every key of every stage's options, each with its default."""
    lines = [*_keys(CONFIG_FOLDER / "config.yaml")]
    for group in STAGE_GROUPS:
        for file in sorted(CONFIG_FOLDER.glob(f"{group}/*.yaml")):
            keys = (f"  {line}" for line in _keys(file, group))
            lines += ["", f"{group}={file.stem}", *keys]
    retrieval = _keys(CONFIG_FOLDER / "task" / "retrieval.yaml")
    own = (line for line in retrieval if not line.startswith(("task=", "split.")))
    lines += ["", "task=retrieval, and gpubof index", *(f"  {line}" for line in own)]
    return "\n".join(lines).replace("$", "$$")  # Hydra reads the text as a template


def _keys(file: Path, group: str | None = None) -> Iterator[str]:
    section = ""
    for indent, key, value, comment in _SETTING.findall(file.read_text(encoding="utf-8")):
        section = section if indent else key
        is_heading = not (value or indent or group)
        if not (is_heading or key == group or {section, key} & {*_NOT_SETTINGS}):
            name = ".".join(filter(None, [group, indent and section, key]))
            setting = f"{name}={value.replace(', ', ',') or '[...]'}"
            yield f"{setting:<{_WIDTH}} {comment}".rstrip()
