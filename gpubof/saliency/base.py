from collections import defaultdict
from collections.abc import Callable
from typing import Self

import numpy as np
import torch

from gpubof.core.records import Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import exact_convolutions
from gpubof.runtime.threads import slices

Shape = tuple[int, int]
_PIXELS_AT_ONCE = PerDevice(1 << 16, 1 << 24)


class SaliencyModel(Stage):
    """Says how much each pixel of an image stands out."""

    @property
    def needs_colour(self) -> bool:
        return True

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from batches of training images, if there is anything to learn."""
        return self

    def maps(self, images: Images, context: Context = DEFAULT_CONTEXT) -> list[torch.Tensor]:
        """One finite (H, W) float32 map an image, on the images' device. Higher stands out more."""
        raise NotImplementedError


def by_shape(
    images: Images, shapes: np.ndarray, work: Callable[[list[int], Shape], list[torch.Tensor]]
) -> list[torch.Tensor]:
    """One map an image, from `work(indices, shape)` on groups that share a working shape."""
    groups = defaultdict(list)
    for index, (height, width) in enumerate(shapes.tolist()):
        groups[height, width].append(index)
    maps: dict[int, torch.Tensor] = {}
    for shape, members in groups.items():
        for span in slices(len(members), _PIXELS_AT_ONCE.on(images.device) // np.prod(shape)):
            with exact_convolutions(images.device):
                maps.update(zip(members[span], work(members[span], shape), strict=True))
    return [maps[index] for index in range(len(images))]
