"""The runs under a folder. One that failed, is damaged or is unfinished comes with its reason."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubof.core.errors import UserError
from gpubof.experiment.results import FAILURE, RESULT, Result, read_result
from gpubof.report.settings import flatten, natural

PLOTS = "plots"  # the report's own subfolder, which is no job


@dataclass(frozen=True)
class Run:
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


@dataclass(frozen=True)
class Failure:
    folder: Path
    settings: dict[str, str]
    reason: str


def read_runs(folder: Path) -> list[Run | Failure]:
    """The run in `folder`, or the jobs of the sweep in it."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: name the output folder of a run or a sweep")
    if (folder / RESULT).exists():
        return [_read(folder)]
    jobs = [job for inner in _subfolders(folder) for job in [*_jobs(inner)] or [inner]]
    if not any(map(_is_job, jobs)):
        raise UserError(f"there is no {RESULT} in {folder} or in its subfolders")
    return [_read(job) for job in jobs]


def _is_job(folder: Path) -> bool:
    return os.path.exists(folder / RESULT) or os.path.exists(folder / ".hydra")


def _subfolders(folder: Path) -> list[Path]:
    names = sorted(next(os.walk(folder), ("", [], []))[1], key=natural)
    hidden = {name for name in names if name.startswith(".") or name == PLOTS}
    return [folder / name for name in names if name not in hidden or _is_job(folder / name)]


def _jobs(folder: Path) -> Iterator[Path]:
    """Jobs may lie deeper: a folder named after an override such as data.root has slashes."""
    if _is_job(folder):
        yield folder
    elif not folder.is_symlink():
        for inner in _subfolders(folder):
            yield from _jobs(inner)


def _read(folder: Path) -> Run | Failure:
    try:
        result = read_result(folder, FAILURE if os.path.exists(folder / FAILURE) else RESULT)
    except FileNotFoundError:
        return Failure(folder, {}, f"unfinished: {folder.name} has no {RESULT}")
    except (UserError, OSError) as error:
        return Failure(folder, {}, str(error).replace(f"{folder.parent}{os.sep}", ""))
    settings = flatten(result["config"])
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
