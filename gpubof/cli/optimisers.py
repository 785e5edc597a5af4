"""Sweepers that choose their next job by the scores so far, such as Optuna's."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from gpubof.cli.settings import CONFIG_FOLDER
from gpubof.core.errors import UserError
from gpubof.experiment.results import RETRIEVAL
from gpubof.experiment.settings import STAGE_GROUPS

_FIXED_LISTS = ("BasicSweeper", "ListSweeper")  # the sweepers that never look at a score
_SAFE_KEYS = ("split.val", "split.folds", "split.scored")


def is_optimiser(sweeper: Any) -> bool:
    """Whether `hydra.sweeper` may be steered by the scores that its jobs return."""
    return not sweeper["_target_"].endswith(_FIXED_LISTS)


def require_validation(config: DictConfig, swept: Collection[str] = ()) -> None:
    """Refuse to give an optimiser test scores. Each job will give the `swept` keys a value."""
    if config.get("task") == RETRIEVAL:  # which has no split: its data is the validation set
        return
    split = config.get("split") or {}
    if split.get("val") or split.get("folds") or split.get("scored") == "val":
        return
    if not any(key in swept for key in _SAFE_KEYS):
        raise UserError(
            "an optimiser must be steered by validation scores, not by the test images. Set "
            "split.val=0.2 or split.folds=5, or split.scored=val if the data has a val part"
        )


def prepare_optimiser(config: DictConfig) -> None:
    """Check a sweep's settings before its first job, and make Optuna seek the highest score."""
    sweeper, overrides = config.hydra.sweeper, config.hydra.overrides
    typed = (text.lstrip("+").partition("=") for text in [*overrides.task, *overrides.hydra])
    values = {**(sweeper.get("params") or {}), **{key: value for key, _, value in typed}}
    swept = [
        key
        for key, value in values.items()
        if re.search(r"[,(]", str(value)) and not re.search("null|test", str(value))
    ]
    require_validation(config, swept)
    _require_keys_in_every_option(values)
    if "direction" in sweeper:
        if values.get("hydra.sweeper.direction", "maximize") != "maximize":
            raise UserError("a higher score is better: set hydra.sweeper.direction=maximize")
        sweeper.direction = "maximize"


def _require_keys_in_every_option(values: Mapping[str, Any]) -> None:
    """An optimiser draws every key for every job, so one that lacked a key would end the sweep."""
    for key in values:
        stage, _, setting = key.partition(".")
        chosen = str(values.get(stage, "")) if stage in STAGE_GROUPS else ""
        options = [] if "[" in chosen else re.findall(r"\w+", chosen)  # a list is of channels
        files = [CONFIG_FOLDER / stage / f"{option}.yaml" for option in options]
        known = {file.stem: OmegaConf.load(file) for file in files if file.exists()}
        lacking = [name for name, keys in known.items() if setting.partition(".")[0] not in keys]
        if setting and 0 < len(lacking) < len(known):
            raise UserError(
                f"{stage}={lacking[0]} has no {key}, and an optimiser sets every key in every job. "
                "Optimise each option in a sweep of its own."
            )
