"""Where gpubof composes settings otherwise than Hydra, which has no hook for either case.

A stage that is given another `_target_` starts with no keys. In a sweep, a stage's key applies to
the options that have it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl as Loader
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from gpubof.cli.process import lenient_headers, replaced
from gpubof.core.errors import UserError
from gpubof.experiment.settings import STAGE_GROUPS

_APPLY, _MERGE = Loader._apply_overrides_to_config, Loader._compose_config_from_defaults_list
_LOAD, _SPLIT = Loader.load_configuration, BasicSweeper.split_arguments

Lacking = dict[str, Exception]  # for each key that a job's stages lack, what Hydra would raise


@contextmanager
def composing() -> Iterator[None]:
    """Around everything that makes Hydra read gpubof's settings."""
    # Hydra imports its plug-ins afresh, so the class that it uses is not the one imported above.
    sweeper = Plugins.instance().class_name_to_class[f"{BasicSweeper.__module__}.BasicSweeper"]
    with ExitStack() as stack:
        stack.enter_context(lenient_headers())
        for owner, name, method in (
            (Loader, "_compose_config_from_defaults_list", _merge_files),
            (Loader, "_apply_overrides_to_config", staticmethod(_apply)),
            (Loader, "load_configuration", _load),
            (sweeper, "split_arguments", _plan_jobs),
        ):
            stack.enter_context(replaced(owner, name, method))
        yield


def _merge_files(loader: Loader, defaults: list[Any], repo: Any) -> DictConfig:
    """An option's file is left out if an experiment's file gives that stage another class."""
    config = _MERGE(loader, defaults, repo)

    def is_replaced(file: Any) -> bool:
        if file.package not in STAGE_GROUPS or OmegaConf.is_interpolation(config, file.package):
            return False
        key = f"{file.package}._target_"
        own = OmegaConf.select(_MERGE(loader, [file], repo), key)
        return own is not None and own != OmegaConf.select(config, key)

    kept = [file for file in defaults if not is_replaced(file)]
    return config if len(kept) == len(defaults) else _MERGE(loader, kept, repo)


def _apply(overrides: list[Override], config: DictConfig, lacking: Lacking | None = None) -> None:
    """With `lacking`, the keys that the chosen stages lack are noted there and not refused."""
    emptied: list[str] = []
    for override in overrides:
        stage, target = _new_class(override)
        if target and OmegaConf.select(config, f"{stage}._target_", default=target) != target:
            with open_dict(config):
                OmegaConf.update(config, stage, {}, merge=False)
            emptied.append(f"{stage}.")
    for override in overrides:
        key = override.key_or_group
        if f"{key}.".startswith(tuple(emptied)) and not override.is_delete():
            override.type = OverrideType.FORCE_ADD
        if error := _try_to_apply(override, config):
            if lacking is None:
                raise error
            lacking[key] = error


def _try_to_apply(override: Override, config: DictConfig) -> Exception | None:
    """Returns the error if a stage lacks the key, and raises any other."""
    key = override.key_or_group
    stage = key.partition(".")[0]
    if _is_stage_key(key) and OmegaConf.select(config, stage, default=False) is None:
        return UserError(f"{key} is not allowed, since there is no {stage}")
    try:
        _APPLY([override], config)
    except ConfigCompositionException as error:
        if _is_stage_key(key) and isinstance(
            error.__cause__, ConfigAttributeError | ConfigKeyError
        ):
            return error
        raise
    return None


def _new_class(override: Override) -> tuple[str, Any]:
    """The stage and its class, from `STAGE._target_=CLASS` or `STAGE={_target_: CLASS}`."""
    key, value = override.key_or_group, None if override.is_delete() else override.value()
    if key.startswith("hydra."):
        return key, None
    if key.endswith("._target_"):
        return key.removesuffix("._target_"), value
    return key, value.get("_target_") if isinstance(value, dict) else None


def _is_stage_key(key: str) -> bool:
    stage, _, rest = key.partition(".")
    return stage in STAGE_GROUPS and rest != "" and not rest.endswith("_target_")


@contextmanager
def _noting_lacking_keys() -> Iterator[Lacking]:
    lacking: Lacking = {}
    noting = staticmethod(lambda overrides, config: _apply(overrides, config, lacking))
    with replaced(Loader, "_apply_overrides_to_config", noting):
        yield lacking


def _load(
    loader: Loader, config_name: Any, overrides: Any, run_mode: RunMode, *rest: Any, **named: Any
) -> DictConfig:
    """A sweep's own settings have the default of each swept stage, so only jobs can judge keys."""
    with _noting_lacking_keys() if run_mode == RunMode.MULTIRUN else nullcontext():
        return _LOAD(loader, config_name, overrides, run_mode, *rest, **named)


def _plan_jobs(sweeper: Any, overrides: list[Override], batch_size: int | None) -> list[Any]:
    """Hydra's jobs, each without the keys that its stages lack, and none of them twice."""
    [jobs] = _SPLIT(overrides, None)
    known: dict[tuple[str, ...], Lacking] = {}

    def pruned(job: list[str]) -> tuple[str, ...]:
        if not any(_is_stage_key(_key(text)) for text in job):
            return tuple(job)
        options = tuple(text for text in job if _may_choose_a_stage(_key(text)))
        if options not in known:
            with _noting_lacking_keys() as known[options]:
                sweeper.hydra_context.config_loader.load_sweep_config(sweeper.config, job)
        return tuple(text for text in job if _key(text) not in known[options])

    planned = [list(job) for job in dict.fromkeys(map(pruned, jobs))]
    for key, error in next(reversed(known.values()), {}).items():
        if all(key in lacking for lacking in known.values()):
            raise error
    return list(BasicSweeper.split_overrides_to_chunks(planned, batch_size))


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _may_choose_a_stage(key: str) -> bool:
    return key.endswith("._target_") or ("." not in key and key != "seed")
