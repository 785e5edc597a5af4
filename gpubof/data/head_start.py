"""Decoding pictures on an idle core while the command imports torch.

A thread would spend that time waiting for the interpreter's lock, so a forked process decodes into
shared memory. It is stopped when the job first asks for a picture. Whatever it has not done, or
could not read without complaint, the job reads as usual.
"""

import mmap
import multiprocessing
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading

_PIXEL_BYTES, _INDEX_BYTES = 1 << 28, 1 << 22  # only the pages that are written take memory
_MOST_SECONDS = 10  # so that the process ends by itself if the command is killed


class HeadStart:
    """Grey pictures that another process decodes. `seconds` is its time for those taken so far."""

    current: "HeadStart | None" = None

    def __init__(self, list_paths: Callable[[], Sequence[str]], reading: Reading) -> None:
        self.seconds, self._reading, self._lock = 0.0, reading, threading.Lock()
        self._ready: dict[str, tuple[list[np.ndarray], float]] = {}
        self._shared = [mmap.mmap(-1, _PIXEL_BYTES), mmap.mmap(-1, _INDEX_BYTES)]
        forking = multiprocessing.get_context("fork")
        self._process = forking.Process(target=self._decode, args=(list_paths,))
        self._process.start()

    def take(self, path: str, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
        """As `read_modes`, but empty unless the picture is ready, and was read in that way."""
        with self._lock:
            self.stop()
            if (reading, *modes) != (self._reading, "L"):
                self._ready.clear()
            pixels, seconds = self._ready.pop(path, ([], 0.0))
            self.seconds += seconds
            return pixels

    def stop(self) -> None:
        """End the process. The shared memory is freed with the last picture in it."""
        if not self._shared:
            return
        self._process.kill()
        self._process.join()
        (pixels, index), self._shared = self._shared, []
        with suppress(pickle.UnpicklingError, EOFError, ValueError):  # after the last whole entry
            while True:
                path, start, shape, seconds = pickle.load(index)
                self._ready[path] = [np.ndarray(shape, np.uint8, pixels, start)], seconds

    def _decode(self, list_paths: Callable[[], Sequence[str]]) -> None:
        pixels, index = self._shared
        deadline = time.perf_counter() + _MOST_SECONDS
        # Full memory ends this too. The job reports every error and warning when it meets them.
        with suppress(BaseException), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for path in list_paths():
                caught.clear()
                if (started := time.perf_counter()) > deadline:
                    break
                with suppress(UserError):
                    grey = np.ascontiguousarray(read_pixels(path, self._reading))
                    entry = path, pixels.tell(), grey.shape, time.perf_counter() - started
                    if not caught and grey.dtype == np.uint8:
                        pixels.write(grey.data)
                        index.write(pickle.dumps(entry))


@contextmanager
def head_start(list_paths: Callable[[], Sequence[str]], reading: Reading) -> Iterator[None]:
    """Decode the pictures that `list_paths` gives, in its order, for the job within the block."""
    with suppress(OSError):  # no room for the memory or the process
        HeadStart.current = HeadStart(list_paths, reading)
    try:
        yield
    finally:
        ahead, HeadStart.current = HeadStart.current, None
        if ahead:
            ahead.stop()


def with_head_start(seconds: dict[str, float], threads: int) -> dict[str, float]:
    """A job's times, with its share of the early decoding counted as if its threads had done it."""
    early = HeadStart.current.seconds / threads if HeadStart.current else 0.0
    return seconds | {name: seconds[name] + early for name in ("decode", "total")}
