"""Sweepers that choose their next job by the scores so far, such as Optuna's."""

import re
from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig

from gpubof.core.errors import UserError

_FIXED_LISTS = ("BasicSweeper", "ListSweeper")  # the sweepers that never look at a score
_SAFE_KEYS = ("split.val", "split.folds", "split.scored")


def is_optimiser(sweeper: Any) -> bool:
    """Whether `hydra.sweeper` may be steered by the scores that its jobs return."""
    return not sweeper["_target_"].endswith(_FIXED_LISTS)


def require_validation(config: DictConfig, swept: Collection[str] = ()) -> None:
    """Refuse to give an optimiser test scores. Each job will give the `swept` keys a value."""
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
    if "direction" in sweeper:
        if values.get("hydra.sweeper.direction", "maximize") != "maximize":
            raise UserError("a higher score is better: set hydra.sweeper.direction=maximize")
        sweeper.direction = "maximize"
