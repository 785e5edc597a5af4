"""A run's settings as text by dotted key, and which of them vary over a sweep."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpubof.experiment.settings import BY_CHANNEL, CHANNEL_STAGES, with_defaults

Settings = Mapping[str, str]

FOLDED = ("seed", "split.seed", "repeat")  # runs that differ only in these share a row
_ORDER = ("row", "data", "split", *CHANNEL_STAGES, "channels", "mirror", "tuner", "classifier")


def flatten(config: Any, prefix: str = "") -> dict[str, str]:
    """A stage's class stands under the stage's own key, as in `selection: IKS`."""
    flat: dict[str, str] = {}
    for key, value in config.items() if isinstance(config, dict) else ():
        if key == "_target_" and prefix:
            flat[prefix[:-1]] = _class_name(value)
        elif isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        elif prefix == "split." and isinstance(value, float):  # 1.0 is all, and 1 is one image
            flat[f"{prefix}{key}"] = str(value)
        else:
            flat[f"{prefix}{key}"] = _spell(value)
    return flat


def flatten_alike(configs: Sequence[Any]) -> list[dict[str, str]]:
    """As `flatten`. A key that one job lacks, and others of its stage have, takes its default."""

    def with_stage(key: str, flat: Settings) -> tuple[str, str | None]:
        return key, flat.get(key.rpartition(".")[0])

    written = [flatten(config) for config in configs]
    used = {with_stage(key, flat) for flat in written for key in flat}
    filled = [flatten(with_defaults(config)) if config else {} for config in configs]
    return _with_shared_keys(
        [
            own | {key: value for key, value in full.items() if with_stage(key, full) in used}
            for own, full in zip(written, filled, strict=True)
        ]
    )


def _with_shared_keys(jobs: list[dict[str, str]]) -> list[dict[str, str]]:
    """A stage's key goes without a channel's name if no job's channels differ in it.

    Each stage's own key lists the channels' classes, as in `features: DenseSIFT + LocalColour`.
    """

    def shared(key: str) -> str:
        match key.split("."):
            case ["channels", _, stage, *rest] if stage in CHANNEL_STAGES:
                return ".".join([stage, *rest])
        return key

    groups: list[dict[str, dict[str, str]]] = [defaultdict(dict) for _ in jobs]
    for job, own in zip(jobs, groups, strict=True):
        for key, value in job.items():
            if value != BY_CHANNEL and key != "channels":
                own[shared(key)][key] = value
    differing = {name for own in groups for name in own if len({*own[name].values()}) > 1}
    spelt: list[dict[str, str]] = [{} for _ in jobs]
    for flat, own in zip(spelt, groups, strict=True):
        for name, values in own.items():
            listed = [*values.values()]
            if name in CHANNEL_STAGES:
                flat[name] = " + ".join(listed if name in {"features", *differing} else listed[:1])
            else:
                flat |= values if name in differing else {name: listed[0]}
    return spelt


def _class_name(target: Any) -> str:
    """Our own stages go by their short names; a user's `mine.IKS` must not pass for ours."""
    return str(target).rpartition(".")[2] if str(target).startswith("gpubof.") else str(target)


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, dict):
        inner = (f"{key}={_spell(item)}" for key, item in value.items() if key != "_target_")
        return f"{_class_name(value.get('_target_', ''))}({', '.join(inner)})"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def varying(runs: Sequence[Settings], failed: Sequence[Settings]) -> list[str]:
    """The keys that tell jobs apart, but not those that merely come and go with their stage."""
    jobs = [*runs, *failed]
    keys = [key for key in dict.fromkeys(key for job in jobs for key in job) if key not in FOLDED]
    chosen = [key for key in keys if len({job[key] for job in jobs if key in job}) > 1]
    for key in keys:
        if not determines(chosen, key, runs):  # a failed job's settings may be incomplete
            chosen.append(key)
    groups = [*_ORDER, *(key.partition(".")[0] for key in keys)]
    return sorted(chosen, key=lambda k: (groups.index(k.partition(".")[0]), k.count(".")))


def determines(keys: Sequence[str], other: str, runs: Sequence[Settings]) -> bool:
    """Whether runs that agree on `keys` always agree on `other`."""
    seen: dict[tuple[str | None, ...], str | None] = {}
    return all(
        seen.setdefault(tuple(map(run.get, keys)), run.get(other)) == run.get(other) for run in runs
    )


def natural(text: str) -> list[tuple[float, str]]:
    """A key that sorts the numbers in a text by their values."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", text)
    return [(float(part), "") if at % 2 else (0, part) for at, part in enumerate(parts)]
