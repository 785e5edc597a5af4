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
    """Show no progress."""
    yield lambda count: None


# (name, the settings that matter, how to compute it) -> a tensor, perhaps from a run's cache
Remember = Callable[[str, object, Callable[[], torch.Tensor]], torch.Tensor]


def always_compute(
    name: str, settings: object, compute: Callable[[], torch.Tensor]
) -> torch.Tensor:
    """Compute the value without a cache."""
    return compute()


@dataclass(frozen=True)
class Context:
    """What a stage may know of the run around it. The device is that of the data it is given.

    Parameters
    ----------
    backend : {"auto", "fused", "library"}, default "auto"
        What to pass on to operations.
    seed : int, default 0
        The source of every random choice.
    timer : Timer, optional
        Counts the seconds of each stage.
    progress : callable, optional
        Shows how far a pass over the images has come. By default nothing is shown.
    ranks : Ranks, optional
        This process's place among those that share the run. By default it is alone.
    remember : callable, optional
        Computes what a classifier derives from its training vectors, or reads it from a cache.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Context, Vocabulary
    >>> Vocabulary(size=2).fit(np.eye(4), Context(seed=7)).words_.shape
    torch.Size([2, 4])
    """

    backend: str = "auto"
    seed: int = 0
    timer: Timer = field(default_factory=Timer)
    progress: Progress = no_progress
    ranks: Ranks = field(default_factory=Ranks)
    remember: Remember = always_compute


DEFAULT_CONTEXT = Context()
