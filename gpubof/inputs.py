"""A caller's images on their way through the engine, and a tally of what became of them."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import torch

from gpubof.channel import Encoded
from gpubof.core.errors import ResultWarning
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Handler

_MOST_NAMED = 10  # the most images that one warning names


@dataclass(frozen=True)
class Inputs:
    """A caller's images, and the batches that read them."""

    images: Any  # a sequence of them, or a record
    batches: Batches
    on_unreadable: Handler
    labels: list[Any] | None = None  # those that came with the images, if they were asked for

    def name(self, index: int) -> str:
        """An image's path, or else its index among the inputs."""
        image = self.images[index] if isinstance(self.images, list | tuple) else None
        return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"

    def some_names(self, indices: Sequence[int]) -> str:
        """The first few of these images, for a warning."""
        return _listed([*map(self.name, indices)])


@dataclass
class Tally:
    """How many images and points have gone by, and which images had no points."""

    images: int = 0
    found: int = 0
    kept: int = 0
    # A GPU's masks stay there until the end, since reading one would make the host wait.
    _masks: list[tuple[Inputs, np.ndarray, torch.Tensor]] = field(default_factory=list)

    def count(self, inputs: Inputs, parts: Iterable[Encoded]) -> Iterator[Encoded]:
        for part in parts:
            self.images += len(part.indices)
            self.found += part.found
            self.kept += part.kept
            # Small tensors that outlive their batches would stop the host's heap from being reused.
            if not part.empty.is_cpu or part.empty.any():
                self._masks.append((inputs, part.indices, part.empty))
            yield part

    def warning(self) -> str | None:
        """What to say of the images without points, if there were any."""
        if not self._masks:
            return None
        empty = torch.cat([mask for _, _, mask in self._masks]).numpy(force=True)
        if not empty.any():
            return None
        places = ((inputs, at) for inputs, indices, _ in self._masks for at in indices.tolist())
        names = [inputs.name(at) for inputs, at in compress(places, empty)]
        return (
            f"{len(names)} of {self.images} images have no points, and so a vector of zeros: "
            f"{_listed(names)}"
        )

    def warn(self, stacklevel: int) -> None:
        if message := self.warning():
            warnings.warn(message, ResultWarning, stacklevel=stacklevel + 1)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
