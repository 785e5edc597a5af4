"""Which GPU and how many cores a job takes when others run beside it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from gpubof.runtime.gpus import usable_gpus
from gpubof.runtime.threads import allowed_cores


@contextmanager
def placed(model: Any, launcher: Any, sweep: Path | None) -> Iterator[None]:
    """Fills in a model's or an index's `threads` and GPU, unless the user has chosen them."""
    gpus = usable_gpus() if model.device in ("auto", "cuda") else []
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    parallel = sweep is not None and "n_jobs" in launcher
    if parallel:
        from joblib import effective_n_jobs

        neighbours = min(effective_n_jobs(launcher.n_jobs), len(gpus) or allowed_cores())
    if model.threads is None:
        model.threads = max(1, allowed_cores() // neighbours)
    if gpus and sweep and parallel:
        with _free_gpu(sweep / ".gpus", gpus) as index:
            model.device = f"cuda:{index}"
            try:
                yield
            finally:
                torch.cuda.empty_cache()  # the next job on this GPU may be another process
        return
    if gpus and "LOCAL_RANK" in os.environ:
        model.device = f"cuda:{gpus[int(os.environ['LOCAL_RANK']) % len(gpus)]}"
    yield


@contextmanager
def _free_gpu(locks: Path, gpus: list[int]) -> Iterator[int]:
    """Waits for a GPU that no job of this sweep holds. A killed job's lock goes with it."""
    locks.mkdir(exist_ok=True)
    for index in cycle(gpus):
        lock = FileLock(locks / str(index))
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        time.sleep(0.05)
    try:
        yield index
    finally:
        lock.release()
