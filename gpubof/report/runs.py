"""The runs under a folder. One that failed, is damaged or is unfinished comes with its reason."""

import math
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpubof.core.errors import UserError
from gpubof.experiment.folders import is_job, jobs_under, subfolders
from gpubof.experiment.results import (
    FAILURE,
    QUERIES,
    RECALLS,
    RESULT,
    Origin,
    Result,
    cautions_of,
    choices_in_words,
    find_result,
    headline_of,
    origin_of,
    read_result,
)
from gpubof.report.paths import path_remover, paths_in, short_paths
from gpubof.report.settings import flatten_alike, natural


class Part(NamedTuple):
    """The words for a part of a data set that can be scored."""

    short: str  # in a column's heading
    name: str
    images: str


PARTS = {
    "test": Part("test", "test", "test images"),
    "val": Part("val", "val", "validation images"),
    "folds": Part("CV", "cross-validation", "cross-validated images"),
    "none": Part("", "nothing", "scored images"),
    QUERIES: Part("", "retrieval", "queries"),
}
RATES = {
    "accuracy": "accuracy",
    "mean_class_accuracy": "mean per-class accuracy",
    "mean_average_precision": "mean average precision",
    **{name: f"recall at {k}" for name, k in RECALLS.items()},
}


@dataclass(frozen=True)
class Run:
    """A finished job, as its result describes it."""

    folder: Path
    settings: dict[str, str]  # by dotted key
    choices: dict[str, str]  # the option of each of Hydra's groups, if the result has them
    job_number: int | None  # its place in its sweep
    scored: str  # a key of PARTS
    separator: str  # between an image's labels; empty unless the problem is multi-label
    rates: dict[str, float]  # those of RATES that it has, with its headline last
    folds: tuple[dict[str, float], ...]  # each fold's rates
    per_class: dict[str, float]
    found: float  # points an image
    kept: float
    stages: dict[str, float]  # seconds
    total: float
    cached: tuple[str, ...]
    machine: str  # all that must be equal, besides the split, for times to be comparable
    root: str
    classes: tuple[str, ...]
    train: int  # in retrieval, the images that were indexed
    test: int  # the images that were scored, of whichever part
    copies: int  # test images that were not scored
    split_id: str
    warnings: tuple[str, ...]
    cautions: tuple[str, ...]  # shown wherever the accuracy is
    origin: Origin
    chosen: str = ""  # what a tuner chose, in words

    @property
    def is_retrieval(self) -> bool:
        return self.scored == QUERIES


@dataclass(frozen=True)
class Failure:
    """A job that failed or is unfinished, or whose result cannot be read."""

    folder: Path
    settings: dict[str, str]
    choices: dict[str, str]
    reason: str


def read_runs(folder: Path) -> list[Run | Failure]:
    """The run in `folder` itself, if there is one, and the jobs of the sweep in it."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: name the output folder of a run or a sweep")
    jobs = jobs_under(folder)
    if jobs and not is_job(folder):  # a job that was killed at once leaves an empty folder
        jobs += [inner for inner in subfolders(folder) if _is_empty(inner)]
    jobs += [folder] if (folder / RESULT).exists() else []
    if not jobs:
        raise UserError(f"there is no {RESULT} in {folder} or in its subfolders")
    jobs.sort(key=lambda job: [*map(natural, job.parts)])
    results = {job: _read(job) for job in jobs}
    settings = flatten_alike([result["config"] for result in results.values()])
    found = [_as_job(job, own, results[job]) for job, own in zip(jobs, settings, strict=True)]
    return _without_paths(found, folder)


def _without_paths(jobs: list[Run | Failure], folder: Path) -> list[Run | Failure]:
    """Settings that differ still differ afterwards, so that unlike runs stay apart."""
    values: dict[str, set[str]] = defaultdict(set)
    for key, value in (item for job in jobs for item in job.settings.items()):
        values[key] |= {value, *paths_in(value)}
    short = {key: short_paths(own) for key, own in values.items()}
    roots = {str(folder.absolute()), *(job.root for job in jobs if isinstance(job, Run))}
    known = {
        path: name for own in (short_paths(roots), *short.values()) for path, name in own.items()
    }
    remove = path_remover(known)
    cleaned: list[Run | Failure] = []
    for job in jobs:
        settings = {
            key: short[key].get(value)
            or (path_remover(short[key])(value) if paths_in(value) else value)
            for key, value in job.settings.items()
        }
        if isinstance(job, Run):
            job = replace(job, settings=settings, warnings=tuple(map(remove, job.warnings)))
        else:
            job = replace(job, settings=settings, reason=remove(job.reason))
        cleaned.append(job)
    return cleaned


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not os.listdir(folder)


def _read(folder: Path) -> Result:
    """The job's latest outcome. One that cannot be read has only its `problem`."""
    try:
        return find_result(folder, FAILURE) or read_result(folder)
    except FileNotFoundError:
        problem = f"unfinished: {folder.name} has no {RESULT}"
    except (UserError, OSError) as error:
        problem = str(error).replace(f"{folder.parent}{os.sep}", "")
    return {"problem": problem, "config": None}


def _as_job(folder: Path, settings: dict[str, str], result: Result) -> Run | Failure:
    choices: dict[str, str] = {}
    try:
        choices = {k: str(v or "") for k, v in (result.get("choices") or {}).items()}
        if result.get("status") == "ok":
            return _as_run(folder, settings, choices, result)
        reason = result.get("problem") or f"failed: {result.get('error') or 'no reason recorded'}"
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        reason = f"{folder.name}/{RESULT} is damaged: {error!r}"
    return Failure(folder, settings, choices, reason)


def _as_run(folder: Path, settings: dict[str, str], choices: dict[str, str], result: Result) -> Run:
    data, points = result["data"], result["descriptors_per_image"]
    scored, multi_label = data.get("scored", "test"), result.get("multi_label")
    if scored not in PARTS:
        raise ValueError(f"{scored} is no part of a data set")
    others = RECALLS if scored == QUERIES else ["accuracy"]
    rates = () if scored == "none" else (*others, headline_of(result))
    counts = ("indexed", QUERIES) if scored == QUERIES else ("train", "test")
    train, test = (int(_number(result["images"][name])) for name in counts)
    stages = {name: _number(value) for name, value in result["seconds"].items()}
    total = stages.pop("total")
    return Run(
        folder,
        settings,
        choices,
        None if result.get("job_number") is None else int(_number(result["job_number"])),
        scored,
        str(data["separator"] or "|") if multi_label else "",
        {name: _number(result[name]) for name in rates},
        tuple({name: _number(fold[name]) for name in rates} for fold in result.get("folds") or ()),
        {name: _number(rate) for name, rate in result["per_class"].items()},
        _number(points["found"]),
        _number(points["kept"]),
        stages,
        total,
        tuple(map(str, result["cached"])),
        _machine(result),
        str(data["root"]),
        tuple(map(str, data["classes"] or ())),
        train,
        test,
        int(_number(data.get("copies_not_scored", 0))),
        str(data["split_id"]),
        tuple(map(str, result["warnings"])),
        tuple(cautions_of(result)),
        origin_of(folder, result),
        choices_in_words(result),
    )


def _number(value: Any) -> float:
    if not (math.isfinite(value) and value >= 0):
        raise ValueError(f"{value} is no count, rate or time")
    return float(value)


def _machine(result: Result) -> str:
    hardware = [
        f"{value} GiB" if key == "memory_gb" else str(value)
        for key, value in sorted(result["hardware"].items())
        if value is not None
    ]
    ranks = len(result.get("images_per_rank", [0]))
    threads = f"threads={result['threads']}" + (f" in each of {ranks} ranks" if ranks > 1 else "")
    return f"{result['device']} ({result['backend']}), {threads}; {', '.join(hardware)}"
