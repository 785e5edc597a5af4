"""Timing calls and processes, and checking that both sides give one answer."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gpubof import BagOfFeatures, Batches, Context, DenseSIFT
from gpubof.experiment.results import read_result
from gpubof.runtime.machine import hardware, versions
from gpubof.runtime.threads import allowed_cores, using_threads

Work = Callable[[], Any]
Agree = Callable[[Any, Any], bool]  # (our answer, the peer's)

_LONG, _ENOUGH, _MOST_CALLS = 0.5, 0.3, 99  # seconds of one call, and of all repeats

# A child's peak memory starts at its parent's, so a small process stands between.
_WATCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
seconds = time.perf_counter() - started
if done.returncode:
    sys.exit(done.stdout + done.stderr)
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, done.stdout]))
"""


class Timed(NamedTuple):
    seconds: float
    result: Any = None
    peak_mb: float = 0  # of a process


class Race(NamedTuple):
    """gpubof's seconds and its fastest peer's, for one input."""

    ours: float
    peer: str
    theirs: float
    agree: bool = True
    scaled: bool = False  # whether the peer's time is scaled up from a part of the input
    note: str = ""


def once(work: Work) -> Timed:
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Timed(time.perf_counter() - started, result)


def timed(work: Work, compiles: bool = True) -> Timed:
    """The median of the calls after a first, which counts only if long and free of compiling."""
    first = once(work)
    if first.seconds > _LONG and not compiles:
        return first
    times = [once(work).seconds]
    while (
        times[0] < _LONG and len(times) < _MOST_CALLS and (len(times) < 3 or sum(times) < _ENOUGH)
    ):
        times.append(once(work).seconds)
    return Timed(statistics.median(times), first.result)


def race(ours: Work, peers: Mapping[str, Work | Timed], agree: Agree) -> Race:
    """A peer that several rows share comes already timed."""
    own = timed(ours)
    others = {
        name: peer if isinstance(peer, Timed) else timed(peer, compiles=False)
        for name, peer in peers.items()
    }
    fastest = min(others, key=lambda name: others[name].seconds)
    alike = all(agree(own.result, other.result) for other in others.values())
    return Race(own.seconds, fastest, others[fastest].seconds, alike)


def close(ours: Any, theirs: Any, within: float) -> bool:
    """Whether two arrays differ by at most that share of the peer's norm."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return ours.shape == theirs.shape and bool(
        np.linalg.norm(ours - theirs) <= within * np.linalg.norm(theirs)
    )


@contextmanager
def one_thread() -> Iterator[None]:
    """For torch, and every BLAS and OpenMP runtime that is loaded."""
    with using_threads(1), threadpool_limits(1), torch.no_grad():
        yield


def use_best_blas() -> None:
    """Call before importing FAISS, whose BLAS is several times slower on a CPU it does not know."""
    kernels = {"AVX2": "Haswell", "AVX512": "SkylakeX"}
    if best := kernels.get(torch.backends.cpu.get_cpu_capability()):
        os.environ.setdefault("OPENBLAS_CORETYPE", best)


def process(*arguments: object, **variables: str) -> Timed:
    """Python in a process of its own, from start to exit. The result is what it printed."""
    command = [sys.executable, "-S", "-c", _WATCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
    seconds, peak, output = json.loads(done.stdout)
    return Timed(seconds, output, peak / (2**20 if sys.platform == "darwin" else 2**10))


def run_within(seconds: float, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Python, with its output captured. Past the limit, it and its children are killed."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        try:
            output = child.communicate(timeout=seconds)[0]
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, child.returncode, output)


def gpubof_run(*settings: str, into: Path | None = None, **variables: str) -> Timed:
    """One command, with nothing cached but compiled kernels. The result is its `result.json`.

    A run that had to compile is repeated, unless it was given a kernel cache of its own.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = into or Path(scratch)
        fixed = f"hydra.run.dir={folder}", "cache=false", "device=cpu"
        work = partial(
            process, "-m", "gpubof", *fixed, *settings, NUMBA_DEBUG_CACHE="1", **variables
        )
        done = work()
        if "[cache] data saved" in done.result and "NUMBA_CACHE_DIR" not in variables:
            done = work()
        return done._replace(result=read_result(folder))


def script_run(script: Path, *arguments: object) -> Timed:
    """A pipeline without gpubof. The result is the JSON that it printed."""
    done = process(script, *arguments)
    return done._replace(result=json.loads(done.result))


def batch_sizes(files: Sequence[Path], device: str) -> list[int]:
    """Read the files onto the device as a job does, and give each batch's number of images."""
    sizes = []

    class Reader(DenseSIFT):
        def fit(self, training: Batches, context: Context) -> None:
            sizes.extend(training.map(len))
            raise InterruptedError

    with suppress(InterruptedError):
        BagOfFeatures(Reader(), device=device).fit(files)
    return sizes


def describe_machine() -> str:
    facts, has = hardware(torch.device("cuda" if torch.cuda.is_available() else "cpu")), versions()
    parts = [
        facts["gpu"],
        f"{allowed_cores()} cores of {facts['cpu']} ({facts['cpu_instructions']})",
        f"{facts['memory_gb']} GiB, {facts['system']}",
        f"Python {has['python']}, torch {has['torch']}",
    ]
    return ", ".join(filter(None, parts))
