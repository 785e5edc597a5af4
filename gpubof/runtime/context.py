"""What a stage may know of the run around it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from gpubof.runtime.ranks import Ranks
from gpubof.runtime.timing import Timer

# (what is being done, how many images) -> a context that gives a function to count images with
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], Any]]]


@contextmanager
def no_progress(title: str, total: int) -> Iterator[Callable[[int], Any]]:
    yield lambda count: None


# (name, the settings that matter, how to compute it) -> a tensor, perhaps from a run's cache
Remember = Callable[[str, object, Callable[[], torch.Tensor]], torch.Tensor]


def always_compute(
    name: str, settings: object, compute: Callable[[], torch.Tensor]
) -> torch.Tensor:
    return compute()


@dataclass(frozen=True)
class Context:
    """What a stage may know of the run around it. The device is that of the data it is given."""

    backend: str = "auto"
    seed: int = 0
    timer: Timer = field(default_factory=Timer)
    progress: Progress = no_progress
    ranks: Ranks = field(default_factory=Ranks)
    remember: Remember = always_compute  # for what a classifier derives from its training vectors


DEFAULT_CONTEXT = Context()
