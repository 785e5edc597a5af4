"""When two jobs have the same settings. A key that a result lacks counts as the default."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
from omegaconf import OmegaConf

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package, and a checkout beside it.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
STAGE_GROUPS = ("features", "selection", "encoding", "classifier", "tuner")
CHANNEL_STAGES = ("features", "selection", "vocabulary", "encoding")
BY_CHANNEL = "by channel"  # what stands for these stages once each channel has its own


def settings_id(config: Any) -> str:
    """A digest that is equal for the settings of one job, whichever release wrote them."""
    spelt = json.dumps(_comparable(with_defaults(config)), sort_keys=True)
    return xxhash.xxh3_64_hexdigest(spelt.encode())


def with_defaults(config: Any) -> Any:
    """The settings, with every key that they lack taken from the shipped configuration."""
    if not isinstance(config, dict):
        return config
    filled = {**_shipped()[0], **config}
    for group in ("data", "split"):
        if isinstance(filled[group], dict):
            filled[group] = _shipped()[0][group] | filled[group]
    return _with_stage_defaults(filled)


def _with_stage_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_with_stage_defaults, value)]
    if not isinstance(value, dict):
        return value
    files = _shipped()[1].get(str(value.get("_target_")), [])
    # The SVM has one file for each kernel.
    files = [file for file in files if len(files) == 1 or file.get("kernel") == value.get("kernel")]
    filled = files[0] | value if files else value
    return {key: _with_stage_defaults(item) for key, item in filled.items()}


@cache
def shipped_option(group: str, option: str | None = None) -> Any:
    """The settings of a group's option, or of its default. None if gpubof has no such file."""
    if option is None:
        top = _read(CONFIG_FOLDER / "config.yaml")
        if group in top:
            return top[group]
        [option] = (one[group] for one in top["defaults"] if isinstance(one, dict) and group in one)
    file = CONFIG_FOLDER / group / f"{option}.yaml"
    return _read(file) if file.exists() else None


def _read(path: Path) -> Any:
    return OmegaConf.to_container(OmegaConf.load(path))


@cache
def _shipped() -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    """The top-level defaults, and the files of each stage's class."""
    top = _read(CONFIG_FOLDER / "config.yaml")
    del top["defaults"], top["hydra"]
    files = sorted(file for group in STAGE_GROUPS for file in CONFIG_FOLDER.glob(f"{group}/*.yaml"))
    stages = defaultdict(list)
    for stage in [top["vocabulary"], *map(_read, files)]:
        stages[stage.get("_target_")].append(stage)
    return top, stages


def _comparable(value: Any, group: str = "") -> Any:
    """Values as text, so that 1, 1.0 and "1" are equal. In `split`, 1.0 is all and 1 is one."""
    if isinstance(value, dict):
        return {str(key): _comparable(item, group or str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item, group) for item in value]
    if isinstance(value, float) and value.is_integer() and group != "split":
        value = int(value)
    return None if value is None else str(value)
