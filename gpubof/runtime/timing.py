"""Seconds per stage, as shares of wall time.

Stages nest, and time goes to the innermost. On a CPU, each of n workers counts 1/n of its own
time. On CUDA, events mark each change of stage in the device's queue, so the intervals cover both
the device's work and its waiting for the host.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch

STAGES = ("decode", "describe", "select", "vocabulary", "assign", "pool", "classify")
_SEARCH_STAGES = ("index", "search", "verify")  # which take the place of the last


class _ThreadState(threading.local):
    stage: str | None = None
    since = 0.0
    share = 1.0


class Timer:
    def __init__(self, device: torch.device | None = None) -> None:
        self._gpu = device if device is not None and device.type == "cuda" else None
        self._seconds: defaultdict[str | None, float] = defaultdict(float)
        self._lock = threading.Lock()
        self._state = _ThreadState()
        self._marks: deque[tuple[torch.cuda.Event, str | None]] = deque()

    @property
    def current(self) -> str | None:
        return self._state.stage

    @contextmanager
    def stage(self, name: str | None, share: float | None = None) -> Iterator[None]:
        """Count the block as `name`, or as nothing. `share` is this thread's part of wall time."""
        outer = self._state.stage, self._state.share
        self._switch(name, share or self._state.share)
        try:
            yield
        finally:
            self._switch(*outer)

    def seconds(self) -> dict[str, float]:
        if self._marks:
            self._marks[-1][0].synchronize()
            self._settle(keep=1)
        searched = any(stage in self._seconds for stage in _SEARCH_STAGES)
        stages = (*STAGES[:-1], *_SEARCH_STAGES) if searched else STAGES
        return {stage: self._seconds[stage] for stage in stages}

    def _switch(self, name: str | None, share: float) -> None:
        state, now = self._state, time.perf_counter()
        if self._gpu is None:
            with self._lock:
                self._seconds[state.stage] += (now - state.since) * state.share
        else:
            mark = torch.cuda.Event(enable_timing=True)
            mark.record(torch.cuda.current_stream(self._gpu))
            self._marks.append((mark, name))
            self._settle(keep=256)
        state.stage, state.since, state.share = name, now, share

    def _settle(self, keep: int) -> None:
        while len(self._marks) > keep and self._marks[1][0].query():
            mark, name = self._marks.popleft()
            self._seconds[name] += mark.elapsed_time(self._marks[0][0]) / 1000
