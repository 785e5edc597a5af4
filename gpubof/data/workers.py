"""Decoding small files in other processes.

Half the time of a small JPEG is Pillow's Python, which holds the interpreter's lock, so threads
alone cannot feed a GPU. These workers import no torch, and leave when they have been idle a while.
"""

import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, wait
from functools import cache
from typing import Any

from gpubof.data.decoders.read import Decoded, is_path, read_chunk

SMALL_FILE = 1 << 18  # bytes
_BUILT_IN = (".jpg", ".jpeg", ".png")  # a plugin that the user registered is not in the workers
_FEWEST_CORES, _FEWEST_IMAGES = 4, 2048
_IDLE_SECONDS = 10


def suits(items: Sequence[Any]) -> bool:
    def small(item: Any) -> bool:
        path = os.path.expanduser(item)
        return path.lower().endswith(_BUILT_IN) and os.path.getsize(path) < SMALL_FILE

    return all(is_path(item) and small(item) for item in items)


def read_chunk_apart(workers: int, *arguments: Any) -> Decoded:
    """`read_chunk`, in one of that many processes."""
    try:
        return _pool(workers).submit(_read_from, os.getcwd(), *arguments).result()
    except BrokenExecutor:
        _pool.cache_clear()
        raise


def decoding_processes(cores: int, images: int) -> int:
    """How many processes repay their start on such a job: 0, or all. They are ready on return."""
    if cores < _FEWEST_CORES or images < _FEWEST_IMAGES:
        return 0
    wait([_pool(cores).submit(time.sleep, 0.001) for _ in range(cores)])
    return cores


@cache
def _pool(workers: int) -> Executor:
    from joblib.externals.loky import ProcessPoolExecutor  # it never imports the user's script

    return ProcessPoolExecutor(
        workers,
        timeout=_IDLE_SECONDS,
        initializer=_leave_ctrl_c_to_the_parent,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _read_from(folder: str, *arguments: Any) -> Decoded:
    os.chdir(folder)
    return read_chunk(*arguments)
