"""The launches, synchronisations and copies that a GPU would be asked for, against their budgets.

They are counted on the pretend device of the tests, which takes over a process, so the counting is
done by `counted.py` in processes of its own.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch
from harness import once
from inputs import Inputs
from page import Page

from gpubof.cli.settings import CONFIG_FOLDER
from gpubof.runtime.threads import allowed_cores

BACKENDS = ("fused", "library")
FEW, MANY, MOST_GROWTH = 4, 256, 3  # images in two batches, and the ratio of their launches
_CHANNELS = ["features=[dense_sift,local_colour]", "encoding=vlad"]
RECIPES = {
    "two channels, mirrored": [*_CHANNELS, "mirror=true"],
    "two channels": _CHANNELS,
    "accurate": ["experiment=accurate"],
    "fast": ["experiment=fast"],
    "default": [],
}
BUDGETS = {
    ("default", "fused"): {"launches": 5_000, "syncs": 500},
    ("default", "library"): {"launches": 40_000},
    ("fast", "fused"): {"launches": 20_000},
    ("accurate", "fused"): {"launches": 20_000},
    ("two channels", "fused"): {"launches": 20_000},
    ("two channels, mirrored", "fused"): {"launches": 20_000},
}
# Settings that take a stage down another path than its defaults do.
VARIANTS = {
    "features=dense_sift": ["features.scales=[1.414,1.0,0.5]", "features.colour=opponent"],
    "features=dog_sift": ["features.upright=false", "features.colour=opponent"],
    "features=hessian_sift": ["features.upright=false"],
    "features=surf": ["features.upright=false"],
    "selection=saliency": ["selection.model=itti_koch"],
}
_TESTS = Path(__file__).resolve().parents[1] / "tests"
_MOST_WORKERS = 4  # each may hold a GPU's batch in the host's memory


class Summary(NamedTuple):
    launches: float
    triton: float
    syncs: float
    uploaded: float  # bytes
    downloaded: float
    float64: float
    lines: str  # a table of the costliest lines of source


def stage_settings() -> list[list[str]]:
    """Every stage in conf/ that takes pictures and does something, and the variants."""
    options = [
        f"{group}={file.stem}"
        for group in ("features", "selection", "encoding", "classifier")
        for file in sorted((CONFIG_FOLDER / group).glob("*.yaml"))
        if file.stem not in ("precomputed", "sidecar", "none", "asmk", "tfidf")
    ]
    return [
        settings
        for option in options
        for settings in [[option], *([option, extra] for extra in VARIANTS.get(option, ()))]
    ]


def count_apart(function: str, *arguments: Any) -> Any:
    sys.path.append(str(_TESTS))
    torch.set_num_threads(1)
    done = once(lambda: getattr(import_module("counted"), function)(*arguments))
    print(f"[{function} {' '.join(arguments[-1])}: {done.seconds:.0f} s]", file=sys.stderr)
    return done.result


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.{0 if size >= 1e7 else 2}f}"


def _within(page: Page, what: str, figure: str, met: bool, budget: str, cost: Summary) -> str:
    if not met:
        print(f"{what}\n{cost.lines}", file=sys.stderr)
    return page.budgeted(what, figure, met, budget)


def job_row(page: Page, recipe: str, backend: str, cost: Summary) -> None:
    cells = []
    for field in ("launches", "triton", "syncs"):
        count, most = getattr(cost, field), BUDGETS.get((recipe, backend), {}).get(field)
        cells.append(f"{count:,.0f}")
        if most:
            what = f"{recipe}, {backend}, {field}"
            cells[-1] = _within(page, what, cells[-1], count <= most, f"{most:,}", cost)
            cells[-1] += f" of {most:,}"
    sizes = cost.uploaded, cost.downloaded, cost.float64
    page.row(recipe, backend, *cells, *map(_megabytes, sizes))


def stage_row(page: Page, name: str, backend: str, few: Summary, many: Summary) -> None:
    launches = _within(
        page,
        f"{name}, {backend}, launches",
        f"{few.launches:,.0f} → {many.launches:,.0f}",
        many.launches <= MOST_GROWTH * few.launches,
        f"{MOST_GROWTH} times",
        many,
    )
    sizes = many.uploaded, many.downloaded, many.float64
    syncs = f"{few.syncs:,.0f} → {many.syncs:,.0f}"
    page.row(name, backend, launches, syncs, *map(_megabytes, sizes))


def run(inputs: Inputs, page: Page) -> None:
    split, longest = inputs.split(30), inputs.size(300, 72)
    small = inputs.size([], ["vocabulary.size=16"])
    if inputs.quick:
        split = Inputs(inputs.folder(2, 12, longest), inputs.scratch).split(7)
    workers = min(allowed_cores(), _MOST_WORKERS)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        jobs = {
            recipe: pool.submit(count_apart, "job", split, [*settings, *small, "threads=1"])
            for recipe, settings in RECIPES.items()
        }
        files = tuple(inputs.paths(MANY))
        stages = {
            f"`{' '.join(settings)}`": pool.submit(
                count_apart, "stage", files, longest, [*settings, *small, "threads=1"]
            )
            for settings in stage_settings()
        }

        page.heading("Launches on a GPU")
        page.text(
            f"""These are counts on a pretend GPU of 80 GiB, and not times. A launch is one ATen
            operation that computes, one copy or one Triton call. A job is the whole command, with
            {len(split.train):,} training and {len(split.test):,} test images and an empty cache. It
            is counted on one batch of each part, and every pass is scaled up to the whole part in
            whole batches, so its figures err on the high side."""
        )
        sizes = "MB up", "MB down", "MB of float64 results"
        page.table("job", "backend", "launches", "Triton calls", "synchronisations", *sizes)
        for recipe, costs in reversed(jobs.items()):
            with page.attempt(recipe):
                for backend, cost in costs.result().items():
                    job_row(page, recipe, backend, cost)

        page.text(
            f"""Each stage is counted on a batch of {FEW} images and on one of {MANY}, all of
            different sizes up to {longest} px. The larger may cost {MOST_GROWTH} times the launches
            of the smaller, and the bytes are its own. The CNN is a network of one layer."""
        )
        page.table("stage", "backend", "launches", "synchronisations", *sizes)
        for name, costs in stages.items():
            with page.attempt(name):
                fused, library = (costs.result()[backend] for backend in BACKENDS)
                rows = {"both": fused} if fused == library else costs.result()
                for backend, (few, many) in rows.items():
                    stage_row(page, name, backend, few, many)
