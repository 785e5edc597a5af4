"""Compiling a first run's kernels on two cores.

Numba compiles one kernel at a time, and the classifier's are needed last. So another process fits
the classifier to made-up histograms, which leaves those kernels in the cache.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL

import torch

from gpubof.classify.base import Classifier
from gpubof.core.stage import is_own
from gpubof.runtime.processes import start_module


@contextmanager
def compiling_beside(classifier: Classifier, device: torch.device, backend: str) -> Iterator[None]:
    """Around a warm-up. The other process starts only if this one has to compile."""
    compiles = device.type == "cpu" and backend != "library"
    if not (compiles and torch.get_num_threads() > 1 and is_own(type(classifier))):
        yield
        return
    from gpubof.ops.common.compile_events import on_first_compile

    def start() -> None:
        with suppress(OSError), tempfile.TemporaryFile() as message:
            pickle.dump(classifier, message)
            message.seek(0)
            child = start_module(__name__, stdin=message, stdout=DEVNULL, stderr=DEVNULL)
            stack.callback(child.wait)
            stack.callback(child.kill)  # so that it takes no time from the timed stages

    with ExitStack() as stack, on_first_compile(start):
        yield


def _rehearse(classifier: Classifier) -> None:
    counts = torch.eye(4, 256)
    classifier.fit(counts, [0, 1, 0, 1]).scores(counts)


if __name__ == "__main__":
    torch.set_num_threads(1)
    _rehearse(pickle.load(sys.stdin.buffer))
