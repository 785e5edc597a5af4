"""Check, tune and time gpubof on a GPU, within eight minutes.

Every row is a process of its own with a time limit, so that a crash or a hang costs only that row.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from harness import run_within
from inputs import Inputs
from page import TARGET, Page, spell

from gpubof.runtime.threads import allowed_cores

_MEASURE = Path(__file__).with_name("gpu_measures.py")
SECONDS = 460  # for everything


class Row(NamedTuple):
    name: str
    seconds: float  # kept for it; it may take three times as long, if the later rows keep theirs
    measure: tuple[str, ...]  # a function of gpu_measures.py, and its arguments
    cells: Callable[..., tuple[str, str]]  # (page, name, **figures) -> the figure and the target


def _rate(least: float, unit: str, page: Page, name: str, rate: float) -> tuple[str, str]:
    target = f"{least:,.0f} {unit}/s"
    return page.judged(name, f"{rate:,.0f} {unit}/s", rate >= least, target), target


def _job(most: float | None, page: Page, name: str, seconds: float, note: str) -> tuple[str, str]:
    target = f"{most:g} s" if most else ""
    figure = page.judged(name, f"{seconds:.1f} s", not most or seconds <= most, target)
    return f"{figure} ({note})", target


def _speed_up(page: Page, name: str, fused: float, library: float, agree: bool) -> tuple[str, str]:
    ratio = page.ratio(name, fused, library) + page.checked(name, agree)
    return f"{spell(fused)} / {spell(library)} = {ratio}", f"{TARGET:g}×"


OPERATIONS = {
    "sift": "dense SIFT",
    "resize": "resizing",
    "word_search": "nearest word",
    "iterative_selection": "IKS",
    "residuals": "VLAD's sums",
    "gram": "χ² Gram matrix",
}
_FILES_A_SECOND = 10_000 * min(1, allowed_cores() / 16)
ROWS = [
    Row("Caltech-101, from start to exit", 30, ("job",), partial(_job, 6)),
    Row("a warm `encode`, on the device", 15, ("encode",), partial(_rate, 300_000, "images")),
    Row("`experiment=accurate`", 35, ("job", "experiment=accurate"), partial(_job, 10)),
    Row("reading JPEG files", 12, ("decode",), partial(_rate, _FILES_A_SECOND, "files")),
    *(
        Row(f"{title}, fused / library", 14, ("operation", name), _speed_up)
        for name, title in OPERATIONS.items()
    ),
    Row("Caltech-101 with `backend=library`", 20, ("job", "backend=library"), partial(_job, None)),
]


def _measure(row: Row, inputs: Inputs, device: str, seconds: float) -> dict[str, Any]:
    arguments = _MEASURE, inputs.data, inputs.scratch, int(inputs.quick), device, *row.measure
    done = run_within(seconds, *arguments)
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def run(inputs: Inputs, page: Page) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not inputs.quick:
        raise RuntimeError("torch sees no GPU: `gpubof doctor` says why")
    slack = inputs.size(1, 5)  # a smoke run may be on a busy CPU, with its kernels yet to compile
    deadline = time.monotonic() + slack * SECONDS

    def time_before(later: list[Row]) -> float:
        return deadline - time.monotonic() - slack * sum(row.seconds for row in later)

    page.heading("CUDA" if device == "cuda" else "CUDA's rows, on a CPU")
    with page.attempt("gpubof doctor"):
        done = run_within(time_before(ROWS), "-m", "gpubof", "doctor", "--device", device)
        print(f"\n```text\n{done.stdout.strip()}\n```", flush=True)
        done.check_returncode()

    page.text(
        """The targets are for an H100, and that for files is 10,000 a second on 16 cores, or in
        proportion on fewer. Images are the folder's, in grey and of at most 300 px. A job has
        nothing cached but compiled kernels. An operation that failed its check is `library`."""
    )
    page.table("row", "measured", "target")
    for index, row in enumerate(ROWS):
        seconds = min(3 * slack * row.seconds, time_before(ROWS[index + 1 :]))
        cells, started = ("**failed**", ""), time.monotonic()
        with page.attempt(row.name):
            cells = row.cells(page, row.name, **_measure(row, inputs, device, seconds))
        page.row(row.name, *cells)
        print(f"[{row.name}: {time.monotonic() - started:.0f} s]", file=sys.stderr)
