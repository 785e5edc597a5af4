"""How long a user waits for small things, each beside its budget."""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import chdir
from functools import partial
from statistics import median

from harness import gpubof_run, once, process, timed
from inputs import Inputs
from main_job import job
from page import Page, spell

from gpubof import BagOfFeatures

_TIMES_TORCH = 1.25


def time_to_stop(inputs: Inputs) -> float:
    """From Ctrl-C, in the middle of encoding, to the end of the process."""
    settings = f"data.root={inputs.data}", f"hydra.run.dir={inputs.scratch}/stopped", "cache=false"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    command = [sys.executable, "-u", "-m", "gpubof", *settings, "split.train=0.2", "device=cpu"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        next(line for line in child.stdout if line.startswith("sampling"))
        time.sleep(2)
        child.send_signal(signal.SIGINT)
        return once(child.wait).seconds


def times_torch(arguments: Sequence[object], rounds: int) -> tuple[float, float]:
    """A command's seconds, and their ratio to those of `import torch`, which is timed in turn."""
    process(*arguments)  # which may have to compile
    pairs = [
        (process(*arguments).seconds, process("-c", "import torch").seconds) for _ in range(rounds)
    ]
    own, bare = map(median, zip(*pairs, strict=True))
    return own, own / bare


def run(inputs: Inputs, page: Page) -> None:
    rounds, scratch = inputs.size(5, 1), inputs.scratch

    def row(name: str, seconds: float, budget: float) -> None:
        page.row(
            name, page.judged(name, spell(seconds), seconds <= budget, spell(budget)), spell(budget)
        )

    def beside_torch(name: str, *arguments: object) -> None:
        seconds, ratio = times_torch(("-m", "gpubof", *arguments), rounds)
        target = f"{_TIMES_TORCH}× `import torch`"
        figure = f"{spell(seconds)}, {ratio:.2f}×"
        page.row(name, page.judged(name, figure, ratio <= _TIMES_TORCH, target), target)

    def again(name: str, *arguments: object) -> None:
        """The first of these does the work. The default folders are new each time."""
        with chdir(scratch):
            command = partial(process, "-m", "gpubof", *arguments, GPUBOF_CACHE=f"{scratch}/cache")
            row(name, median([command().seconds for _ in range(rounds + 1)][1:]), 1)

    page.heading("Latency")
    page.text("Ctrl-C and the first run are timed once, and the others are medians.")
    page.table("wait", "gpubof", "budget")
    row("`gpubof --help`", median(process("-m", "gpubof", "-h").seconds for _ in range(rounds)), 1)
    paths, file = inputs.paths(inputs.size(500, 10)), scratch / "model.safetensors"
    model = BagOfFeatures(device="cpu").fit(paths, [path.parent.name for path in paths])
    row("warm `model.predict`, 1 file", timed(partial(model.predict, paths[:1])).seconds, 0.005)
    model.save(file)
    beside_torch("`gpubof predict`, 1 file", "predict", file, paths[0], "--device=cpu")
    if inputs.quick:
        return
    small = f"data.root={inputs.folder(3, 10)}", f"hydra.run.dir={scratch}/small", "cache=false"
    beside_torch("the command on 30 images", *small, "device=cpu")
    again("the demo, run again", "device=cpu")
    again("the main job, run again", *job(inputs)[1], "device=cpu")
    sweep = "-m", "seed=0,1,2", "classifier.C=1,3,10,30", "hydra.sweep.dir=sweep", "device=cpu"
    again("a finished sweep of 12 jobs, run again", *sweep)
    row("Ctrl-C, while images are encoded", time_to_stop(inputs), 2)
    first = gpubof_run(NUMBA_CACHE_DIR=str(scratch / "kernels"))
    row("the demo's first run, with compiling", first.seconds, 12)
