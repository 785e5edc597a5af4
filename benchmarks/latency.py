"""How long a user waits for small things, each beside its budget."""

import signal
import subprocess
import sys
import time
from functools import partial
from statistics import median

from harness import gpubof_run, once, process, timed
from inputs import Inputs
from page import Page, spell

from gpubof import BagOfFeatures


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


def run(inputs: Inputs, page: Page) -> None:
    def row(name: str, seconds: float, budget: float) -> None:
        page.row(
            name, page.judged(name, spell(seconds), seconds <= budget, spell(budget)), spell(budget)
        )

    def command(*arguments: object) -> float:
        return median(process(*arguments).seconds for _ in range(inputs.size(3, 1)))

    page.heading("Latency")
    page.text("Ctrl-C and the first run are timed once, and the others are medians.")
    page.table("wait", "gpubof", "budget")
    row("`gpubof --help`", command("-m", "gpubof", "--help"), 1)
    paths, file = inputs.paths(inputs.size(500, 10)), inputs.scratch / "model.safetensors"
    model = BagOfFeatures(device="cpu").fit(paths, [path.parent.name for path in paths])
    row("warm `model.predict`, 1 file", timed(partial(model.predict, paths[:1])).seconds, 0.005)
    model.save(file)
    whole = command("-m", "gpubof", "predict", file, paths[0], "--device=cpu")
    row("`gpubof predict`, 1 file, less `import torch`", whole - command("-c", "import torch"), 2.5)
    if not inputs.quick:
        row("Ctrl-C, while images are encoded", time_to_stop(inputs), 2)
        first = gpubof_run(NUMBA_CACHE_DIR=str(inputs.scratch / "kernels"))
        row("the demo's first run, with compiling", first.seconds, 40)
