"""Progress: bars on a terminal, and one plain line a step in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("gpubof")
_UNITS = {"k-means": "rounds"}  # every other step counts images


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], Any]]:
    """Give a function that counts work done, and log the step's time at its end."""
    started, unit = time.perf_counter(), _UNITS.get(title, "images")
    with tqdm(desc=title, total=total, unit=f" {unit}", leave=False, disable=None) as bar:
        yield bar.update
    log.info("%s: %d %s in %.1f s", title, total, unit, time.perf_counter() - started)
