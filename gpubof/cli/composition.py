"""Where gpubof composes settings otherwise than Hydra, which has no hook for these cases.

A stage that is given another `_target_` starts with no keys. In a sweep, a stage's key applies to
the options that have it. A list of features makes channels, and a stage's key then applies to the
channels that have it.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from hydra._internal import config_loader_impl
from hydra._internal.config_loader_impl import ConfigLoaderImpl as Loader
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from gpubof.cli import channels
from gpubof.cli.process import lenient_headers, replaced
from gpubof.core.errors import BadSetting, UserError
from gpubof.experiment.settings import STAGE_GROUPS

_APPLY, _MERGE = Loader._apply_overrides_to_config, Loader._compose_config_from_defaults_list
_LOAD, _SPLIT = Loader.load_configuration, BasicSweeper.split_arguments
_CHOOSE = config_loader_impl.create_defaults_list
_INSTEAD_OF_A_LIST = {
    "selection": "selection=chain applies rules in turn, and channels.NAME.selection=A is one "
    "channel's.",
    "encoding": "For a channel with each, use features=[dense_sift,dense_sift] and "
    "channels.dense_sift_2.encoding=B.",
}

Lacking = dict[str, Exception]  # for each key that a job's stages lack, what Hydra would raise


@contextmanager
def composing() -> Iterator[None]:
    """Around everything that makes Hydra read gpubof's settings."""
    # Hydra imports its plug-ins afresh, so the class that it uses is not the one imported above.
    sweeper = Plugins.instance().class_name_to_class[f"{BasicSweeper.__module__}.BasicSweeper"]
    with ExitStack() as stack:
        stack.enter_context(lenient_headers())
        for owner, name, method in (
            (config_loader_impl, "create_defaults_list", _choose_files),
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


class _Overrides(list[Override]):
    """The overrides of values, and the choices of options that came with them."""

    choices: channels.Choices


def _choose_files(repo: Any, **named: Any) -> Any:
    """Hydra's list of files. It would merge a list of options into one, in which the last wins."""
    for override in named["overrides_list"]:
        if override.key_or_group == "features" and isinstance(names := override.value(), list):
            for name in names:  # of a list's unknown option, Hydra would not name the known ones
                _option(repo, "features", name)
    plan = _CHOOSE(repo=repo, **named)
    chosen, notes = dict(plan.overrides.override_choices), plan.overrides.override_metadata
    features = listed if isinstance(listed := chosen.get("features"), list) else None
    for group in {*STAGE_GROUPS, "data"} & chosen.keys():
        if isinstance(options := chosen[group], list):
            if not options or (len(options) > 1 and group != "features"):
                raise UserError(
                    f"{group}=[{','.join(map(str, options))}] is not allowed: choose one option, "
                    f"or sweep with -m {group}=A,B. {_INSTEAD_OF_A_LIST.get(group, '')}".strip()
                )
            chosen[group] = options[0]
    if features:
        plan.defaults = [file for file in plan.defaults if file.package != "features"]
    typed = {group: option for group, option in chosen.items() if notes[group].external_override}
    plan.config_overrides = _Overrides(plan.config_overrides)
    plan.config_overrides.choices = channels.Choices(features, typed, partial(_option, repo))
    return plan


def _option(repo: Any, group: str, name: str) -> Any:
    """The settings of an option, which may be in a user's own folder."""
    if name not in (known := repo.get_group_options(group)):
        raise BadSetting(group, name, f"one of {', '.join(known)}" if known else "its settings")
    plan = _CHOOSE(repo, f"{group}/{name}", [], prepend_hydra=False, skip_missing=False)
    merged = _MERGE(Loader(ConfigSearchPathImpl()), plan.defaults, repo)
    return OmegaConf.to_container(merged[group])


def _apply(overrides: _Overrides, config: DictConfig, lacking: Lacking | None = None) -> None:
    """With `lacking`, the keys that the chosen stages lack are noted there and not refused."""

    def refuse(override: Override, error: Exception) -> None:
        if lacking is None:
            raise error
        lacking[override.key_or_group] = error

    choices, named = overrides.choices, any(_is_channel_key(o.key_or_group) for o in overrides)
    if not (named or choices.features or config.get("channels") is not None):
        _apply_each([(override, [override]) for override in overrides], config, refuse)
        return
    # Other keys come first, since a channel's settings may refer to them.
    _apply_each([(o, [o]) for o in overrides if not channels.concerns_channels(o)], config, refuse)
    given, shared, own = channels.given_channels(config, choices), [], []
    for override in filter(channels.concerns_channels, overrides):
        if channels.changes_the_list(override.key_or_group):
            try:
                given = channels.changed(given, override, choices)
            except channels.NoSuchChannel as error:
                refuse(override, error)
        elif _is_channel_key(override.key_or_group):
            own.append(override)
        else:
            shared.append(override)
    channels.write_in_full(config, given, choices)
    steps = [(o, channels.for_each_channel(o, given) if given else [o]) for o in shared]
    for override in own:
        if override.key_or_group.split(".")[1] in (given or ()):
            steps.append((override, [override]))
        else:
            refuse(override, channels.no_such_channel(override, given))
    _apply_each(steps, config, refuse)


def _apply_each(
    steps: list[tuple[Override, list[Override]]],
    config: DictConfig,
    refuse: Callable[[Override, Exception], None],
) -> None:
    """Each typed override comes with the places that it may apply to, of which one must take it."""
    emptied: list[str] = []
    for override in (override for _, places in steps for override in places):
        stage, target = _new_class(override)
        if target and OmegaConf.select(config, f"{stage}._target_", default=target) != target:
            with open_dict(config):
                OmegaConf.update(config, stage, {}, merge=False)
            emptied.append(f"{stage}.")
    for typed, places in steps:
        for override in places:
            if f"{override.key_or_group}.".startswith(tuple(emptied)) and not override.is_delete():
                override.type = OverrideType.FORCE_ADD
        errors = [error for override in places if (error := _try_to_apply(override, config))]
        if len(errors) == len(places):
            refuse(typed, errors[0])


def _try_to_apply(override: Override, config: DictConfig) -> Exception | None:
    """Returns the error if a stage lacks the key, and raises any other."""
    key = override.key_or_group
    stage = key.partition(".")[0]
    if _is_stage_key(key) and OmegaConf.select(config, stage, default=False) is None:
        advice = ": add tuner=cross_validation" if stage == "tuner" else ""
        return UserError(f"{key} is not allowed, since there is no {stage}{advice}")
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
    return stage in (*STAGE_GROUPS, "channels") and rest != "" and not rest.endswith("_target_")


def _is_channel_key(key: str) -> bool:
    return key.partition(".")[0] == "channels"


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
    whole = channels.changes_the_list(key) or ("." not in key and key != "seed")
    return whole or key.endswith("._target_")
