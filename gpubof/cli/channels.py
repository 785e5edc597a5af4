"""Channels in the settings: from short names and shared stages to each channel written in full.

A file gives `channels`, or `features=[a,b]` makes one for each option. A stage that a channel
leaves out is the top-level one. Once the channels are written in full, the top-level stages hold
only `BY_CHANNEL`, so that a result records nothing that was not used.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from gpubof.core.errors import BadSetting, UserError
from gpubof.experiment.settings import BY_CHANNEL, CHANNEL_STAGES

_OWN_KEYS = {"weight": 1.0, "max_side": None}

Values = dict[str, Any]


class NoSuchChannel(UserError):
    """An override names a channel that these settings lack, as one job of a sweep may."""


@dataclass(frozen=True)
class Choices:
    """What Hydra was asked to choose, and a way to read the options that it could."""

    features: list[str] | None  # the options, if they were given as a list
    typed: Mapping[str, Any]  # the option of each group that the command line names
    option: Callable[[str, str], Values]  # the settings of a group's option


def concerns_channels(override: Override) -> bool:
    return override.key_or_group.partition(".")[0] in ("channels", *CHANNEL_STAGES)


def changes_the_list(key: str) -> bool:
    """Whether a key replaces the channels, one of them, or one's whole stage."""
    first, *rest = key.split(".")
    return first == "channels" and (len(rest) < 2 or (len(rest) == 2 and rest[1] in CHANNEL_STAGES))


def given_channels(config: DictConfig, choices: Choices) -> Values | None:
    """The channels by name, as a file or `features=[a,b]` gives them. Typed features come first."""
    if choices.features is not None and ("features" in choices.typed or not config.get("channels")):
        if "features" in config and OmegaConf.is_interpolation(config, "features"):
            raise UserError("this experiment's rows choose the features, so features= cannot")
        shared = _plain(config.get("features"))  # a recipe's, without any option's file
        return {
            name: {"features": _swapped("features", shared, option, choices)}
            for name, option in zip(_distinct(choices.features), choices.features, strict=True)
        }
    if "features" in choices.typed:
        return None
    channels = _by_name(_plain(config.get("channels")))
    for stage in choices.typed.keys() & CHANNEL_STAGES:
        for channel in (channels or {}).values():
            if channel.get(stage) is not None:
                channel[stage] = _swapped(stage, channel[stage], choices.typed[stage], choices)
    return channels


def changed(channels: Values | None, override: Override, choices: Choices) -> Values | None:
    """The channels after an override for which `changes_the_list` holds."""
    _, *path = override.key_or_group.split(".")
    value = None if override.is_delete() else override.value()
    if not path:
        return _by_name(value)
    name, adds = path[0], override.is_add() or override.is_force_add()
    if channels is None or not (adds or name in channels):
        raise no_such_channel(override, channels)
    channel = channels.pop(name) if len(path) == 1 and value is None else channels.get(name, {})
    if len(path) == 2:
        stage, before = path[1], channel.get(path[1])
        if isinstance(value, str):
            value = _swapped(stage, before, value, choices)
        elif isinstance(value, dict) and before and not value.keys() & {"name", "_target_"}:
            value = ({"name": before} if isinstance(before, str) else before) | value
        channels[name] = channel | {stage: value}
    elif value is not None:
        channels[name] = channel | _checked(name, value)
    return channels


def no_such_channel(override: Override, channels: Iterable[str] | None) -> NoSuchChannel:
    if channels is None:
        advice = "there are no channels. Make them with features=[A,B], or in an experiment's file"
    else:
        advice = f"the channels are {', '.join(channels)}. A new one is +channels.NAME.features=A"
    return NoSuchChannel(f"{override.input_line} is not allowed: {advice}")


def write_in_full(config: DictConfig, channels: Values | None, choices: Choices) -> None:
    """Put the channels into the settings, each with every key of every stage."""
    if channels is None:
        if config.get("channels") is not None:
            config.channels = None
        return
    if not channels:
        raise BadSetting("channels", channels, "at least one channel")
    shared = {stage: _plain(config.get(stage)) for stage in CHANNEL_STAGES}
    whole = {
        name: {stage: _in_full(name, stage, own.get(stage), shared, choices) for stage in shared}
        | {key: own.get(key, default) for key, default in _OWN_KEYS.items()}
        for name, own in channels.items()
    }
    with open_dict(config):
        for key, value in {**dict.fromkeys(shared, BY_CHANNEL), "channels": whole}.items():
            config[key] = value


def for_each_channel(override: Override, names: Iterable[str]) -> list[Override]:
    """An override of a top-level stage, as one for that stage of every channel."""
    key = override.key_or_group
    return [replace(override, key_or_group=f"channels.{name}.{key}") for name in names]


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _by_name(given: Any) -> Values | None:
    if given is None:
        return None
    if isinstance(given, list):
        given = dict(zip(_distinct([*map(_name_of, given)]), given, strict=True))
    if not isinstance(given, dict):
        raise BadSetting("channels", given, "each channel's name, with its stages and weight")
    return {str(name): _checked(name, channel) for name, channel in given.items()}


def _name_of(channel: Any) -> str:
    features = channel.get("features") if isinstance(channel, dict) else None
    name = features.get("name") if isinstance(features, dict) else features
    return name if isinstance(name, str) else "channel"


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that is repeated gets `_2`, `_3` and so on."""
    seen, distinct = Counter[str](), []
    for name in (name.replace(".", "_") for name in names):
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return distinct


def _checked(name: object, channel: Any) -> Values:
    known = [*CHANNEL_STAGES, *_OWN_KEYS]
    if not isinstance(channel, dict):
        raise BadSetting(f"channels.{name}", channel, f"a channel's {', '.join(known)}")
    for key in channel.keys() - known:
        raise UserError(
            f"there is no setting channels.{name}.{key}. The settings there are: {', '.join(known)}"
        )
    return channel


def _swapped(stage: str, before: Any, option: str, choices: Choices) -> Values:
    """Another option, with those of the earlier settings that it has too."""
    values = choices.option(stage, option)
    given = before if isinstance(before, dict) else {}
    return values | {key: given[key] for key in given if key in values and key != "_target_"}


def _in_full(name: str, stage: str, own: Any, shared: Values, choices: Choices) -> Any:
    own = {"name": own} if isinstance(own, str) else own or {}
    if not isinstance(own, dict):
        raise BadSetting(f"channels.{name}.{stage}", own, "one option's name, or settings")
    if "_target_" in own:
        return own
    if "name" in own:
        return choices.option(stage, own["name"]) | {k: v for k, v in own.items() if k != "name"}
    base = shared[stage]
    if stage in choices.typed and isinstance(base, dict):  # drop a recipe's keys of another option
        base = _swapped(stage, base, choices.typed[stage], choices)
    return base | own if isinstance(base, dict) else base
