"""What a reader calls a job's data set, its recipe and its settings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpubof.experiment.results import RETRIEVAL
from gpubof.experiment.settings import CONFIG_FOLDER, STAGE_GROUPS, shipped_option, with_defaults
from gpubof.report.runs import PARTS, Failure, Run
from gpubof.report.settings import Settings, flatten

_DATA_NAMES = ("data.name", "data.root", "data.labels", "split.file")  # the first that is set
DEFAULT, CUSTOM = "default", "custom"  # jobs without a recipe, beside jobs with one
# People shrink a recipe's vocabulary, or verify fewer results, and still call it by its name.
_NO_MARKS = ("vocabulary.", "search.")
_NULLS = {
    **dict.fromkeys(("data.classes", "threads"), "all"),
    **dict.fromkeys(("data.root", "data.labels", "data.max_side", "encoding.pca"), "none"),
    **dict.fromkeys(("split.file", "split.val", "split.folds", "encoder"), "none"),
    **dict.fromkeys(("classifier", "classifier.class_weight", "tuner"), "none"),
    "split.test": "the rest",
}


class _Recipe(NamedTuple):
    settings: dict[str, str]  # all of them
    marks: list[str]  # the keys by which it is recognised


def readable(key: str, value: str) -> str:
    """A setting in words: `none` for `KeepAll`, and what `null` means for its key."""
    key = re.sub(r"^channels\.[^.]+\.", "", key)
    if value == "null":
        return _NULLS.get(key, "default")
    if key.partition(".")[0] in STAGE_GROUPS:
        return re.sub(r"(?<![\w.])KeepAll\b(\(\))?", "none", re.sub(r"=null\b", "=default", value))
    return value


def _printed(key: str, value: str) -> str:
    drawn = re.fullmatch(r"\d+\.\d{12,}(e-\d+)?", value)  # by an optimiser
    return f"{float(value):.6g}" if drawn else readable(key, value)


def defines_data(key: str) -> bool:
    """Whether a setting chooses the pictures or their labels, and not how a model reads them."""
    return key.startswith("data.") and key not in ("data.max_side", "data.bands")


def names_of(jobs: Sequence[Run | Failure]) -> dict[Path, dict[str, str]]:
    """By folder: each job's settings in words, and its `data`, `scored` and `experiment`."""
    recipes = [job.choices.get("experiment") or _recognised(job) for job in jobs]
    names = {}
    for job, data, recipe in zip(jobs, _data_sets(jobs), recipes, strict=True):
        if any(recipes) and job.settings and not recipe:
            recipe = DEFAULT if _follows(job.settings, _default_of(job.settings)) else CUSTOM
        names[job.folder] = {key: _printed(key, value) for key, value in job.settings.items()} | {
            "data": data,
            "scored": PARTS[job.scored].name if isinstance(job, Run) else "",
            "experiment": recipe,
        }
    return names


def is_recipes_own(recipe: str, key: str, settings: Settings) -> bool:
    """Whether a setting was left as the recipe has it. A user's own recipe is taken on trust."""
    known = _recipes().get(_default_of(settings) if recipe in (DEFAULT, CUSTOM) else recipe)
    return known is None or key not in settings or known.settings.get(key) == settings[key]


def _default_of(settings: Settings) -> str:
    """The name in `_recipes` of the defaults of a job's task."""
    return RETRIEVAL if settings.get("task") == RETRIEVAL else DEFAULT


def _data_sets(jobs: Sequence[Run | Failure]) -> list[str]:
    """A data set goes by its name or its folder's, with whatever tells it from a namesake."""

    def identify(settings: Settings) -> tuple[str, frozenset[tuple[str, str]]]:
        unset = (None, "null")
        rootless = settings.get("data.root") in unset  # a split file then lists the pictures
        keys = [*filter(defines_data, settings), *["split.file"] * rootless]
        given = {key: settings[key] for key in keys if settings.get(key) not in unset}
        if given.get("data.name") == "folder":
            del given["data.name"]
        named = (given[key] for key in _DATA_NAMES if key in given)
        return next(named, "demo" if settings else ""), frozenset(given.items())

    found, namesakes = [identify(job.settings) for job in jobs], defaultdict(list)
    for name, given in set(found):
        namesakes[name].append(given)
    names = []
    for name, given in found:
        own = sorted(given - frozenset.intersection(*namesakes[name]))
        details = ", ".join(f"{key.partition('.')[2]}={value}" for key, value in own)
        names.append(f"{name} ({details})" if details else name)
    return names


def _recognised(job: Run | Failure) -> str:
    """The recipe of a result from before choices were recorded."""
    alike = (name for name in _recipes() if name != DEFAULT and _follows(job.settings, name))
    return "" if job.choices else max(alike, key=lambda n: len(_recipes()[n].marks), default="")


def _follows(settings: Settings, name: str) -> bool:
    recipe = _recipes()[name]
    # A result from before a group existed has no key for it.
    return all(
        settings.get(key, "null") == recipe.settings.get(key, "null") for key in recipe.marks
    )


@cache
def _recipes() -> dict[str, _Recipe]:
    """Each task's defaults, and the shipped experiments that are one job with one channel."""

    files: dict[str, dict[str, Any]] = {DEFAULT: {}, RETRIEVAL: shipped_option("task", RETRIEVAL)}
    for path in sorted(CONFIG_FOLDER.glob("experiment/*.yaml")):
        if not re.search("^(rows|channels):", path.read_text("utf-8"), re.MULTILINE):
            files[path.stem] = shipped_option("experiment", path.stem)
    usual, recipes = {group: shipped_option(group) for group in STAGE_GROUPS}, {}
    for name, file in files.items():
        stages = dict(usual)
        for entry in file.get("defaults", ()):
            for key, option in entry.items() if isinstance(entry, dict) else ():
                group = key.rpartition("/")[2]
                stages[group] = shipped_option(group, option)
        own = flatten({key: file[key] for key in file if key != "defaults"})
        own |= {"classifier": "null"} if name == RETRIEVAL else {}
        marks = [*STAGE_GROUPS, *(key for key in own if not key.startswith(_NO_MARKS))]
        recipes[name] = _Recipe(flatten(with_defaults(stages)) | own, marks)
    return recipes
