"""What a stage may know of the run around it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from gpubof.runtime.progress import Progress, no_progress
from gpubof.runtime.ranks import Ranks
from gpubof.runtime.timing import Timer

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
        `with progress(title, total, unit="images") as advance` shows how far a step has come. By
        default nothing is shown.
    ranks : Ranks, optional
        This process's place among those that share the run. By default it is alone.
    remember : callable, optional
        Computes what a classifier derives from its training vectors, or reads it from a cache.
    allow_spare_words : bool, default False
        Whether a vocabulary may have more words than there are distinct descriptors. That is
        ordinary in a colour channel, whose pictures may be grey or flat.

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
    allow_spare_words: bool = False


DEFAULT_CONTEXT = Context()
