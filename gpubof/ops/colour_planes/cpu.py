"""Mixing R, G and B, 16 pixels at a time."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.colour_planes.spaces import SHIFT
from gpubof.ops.common.simd import LANES, kernel
from gpubof.ops.common.simd_pixels import every_third, load_bytes, store_bytes
from gpubof.runtime.threads import slices, thread_map

_BLOCK_PIXELS = 1 << 20  # one thread's share


def mix(rgb: torch.Tensor, mixtures: np.ndarray) -> torch.Tensor:
    values, planes = as_array(rgb).ravel(), np.empty((len(mixtures), len(rgb)), np.uint8)
    weights = tuple(map(tuple, mixtures))  # as a tuple, they stay in registers

    def fill(block: slice) -> None:
        _mix(values, block.start, block.stop, weights, planes)

    thread_map(fill, slices(len(rgb), _BLOCK_PIXELS))
    return torch.from_numpy(planes)


@kernel
def _mix(values: Any, first: int, last: int, weights: Any, planes: Any) -> None:
    for at in range(first, last, LANES):
        red, green, blue = every_third(
            load_bytes(values, 3 * at),
            load_bytes(values, 3 * at + LANES),
            load_bytes(values, 3 * at + 2 * LANES),
        )
        for plane in range(len(weights)):
            r, g, b, offset = weights[plane]
            mixed = (red * r + green * g + blue * b + offset) >> SHIFT
            store_bytes(planes, plane * planes.shape[1] + at, mixed, last - at)
