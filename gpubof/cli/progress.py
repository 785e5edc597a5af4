"""Progress: bars on a terminal, and one plain line a step in a log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpubof.runtime.progress import Advance, progress_bar

log = logging.getLogger("gpubof")


@contextmanager
def progress(title: str, total: int, unit: str = "images") -> Iterator[Advance]:
    """Give a function that counts work done, and log the step's time at its end."""
    started = time.perf_counter()
    with progress_bar(title, total, unit, leave=False, disable=None) as advance:
        yield advance
    log.info("%s: %d %s in %.1f s", title, total, unit, time.perf_counter() - started)
