"""The runs under a folder. One that failed, is damaged or is unfinished comes with its reason."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubof.core.errors import UserError
from gpubof.experiment.folders import is_job, jobs_under, subfolders
from gpubof.experiment.results import (
    FAILURE,
    RESULT,
    Origin,
    Result,
    cautions_of,
    find_result,
    origin_of,
    read_result,
)
from gpubof.report.settings import flatten_alike, natural


@dataclass(frozen=True)
class Run:
    """A finished job, as its result describes it."""

    folder: Path
    settings: dict[str, str]  # by dotted key
    accuracy: float
    mean_class_accuracy: float
    per_class: dict[str, float]
    found: float  # points an image
    kept: float
    stages: dict[str, float]  # seconds
    total: float
    cached: tuple[str, ...]
    machine: str  # all that must be equal, besides the split, for times to be comparable
    root: str
    classes: tuple[str, ...]
    train: int
    test: int
    copies: int  # test images that were not scored
    split_id: str
    warnings: tuple[str, ...]
    cautions: tuple[str, ...]  # shown wherever the accuracy is
    origin: Origin


@dataclass(frozen=True)
class Failure:
    """A job that failed or is unfinished, or whose result cannot be read."""

    folder: Path
    settings: dict[str, str]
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
    return [_as_job(job, own, results[job]) for job, own in zip(jobs, settings, strict=True)]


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
    if "problem" in result:
        return Failure(folder, settings, result["problem"])
    if result["status"] != "ok":
        return Failure(folder, settings, f"failed: {result.get('error') or 'no reason recorded'}")
    try:
        return _as_run(folder, settings, result)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        return Failure(folder, settings, f"{folder.name}/{RESULT} is damaged: {error!r}")


def _as_run(folder: Path, settings: dict[str, str], result: Result) -> Run:
    data, points = result["data"], result["descriptors_per_image"]
    stages = {name: _number(value) for name, value in result["seconds"].items()}
    total = stages.pop("total")
    return Run(
        folder,
        settings,
        _number(result["accuracy"]),
        _number(result["mean_class_accuracy"]),
        {name: _number(rate) for name, rate in result["per_class"].items()},
        _number(points["found"]),
        _number(points["kept"]),
        stages,
        total,
        tuple(map(str, result["cached"])),
        _machine(result),
        str(data["root"]),
        tuple(map(str, data["classes"])),
        int(_number(result["images"]["train"])),
        int(_number(result["images"]["test"])),
        int(_number(data.get("copies_not_scored", 0))),
        str(data["split_id"]),
        tuple(map(str, result["warnings"])),
        tuple(cautions_of(result)),
        origin_of(folder, result),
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
