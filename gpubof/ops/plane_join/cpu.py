"""Scaling and joining the planes' descriptors in one pass."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import LANES, kernel, to_float, truncate
from gpubof.ops.common.simd_pixels import load_bytes, store_bytes
from gpubof.runtime.threads import slices, thread_map

_BLOCK_POINTS = 1 << 16  # one thread's share


def join(descriptors: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    planes, count, width = descriptors.shape
    source, factors = as_array(descriptors), as_array(gains)
    joined = np.empty((count, planes * width), np.uint8)

    def fill(block: slice) -> None:
        _join(source, factors, block.start, block.stop, joined)

    thread_map(fill, slices(count, _BLOCK_POINTS))
    return torch.from_numpy(joined)


@kernel
def _join(descriptors: Any, gains: Any, first: int, last: int, joined: Any) -> None:
    planes, count, width = descriptors.shape
    for point in range(first, last):
        for plane in range(planes):
            source, target = (plane * count + point) * width, (point * planes + plane) * width
            gain = gains[plane, point]
            for at in range(0, width, LANES):
                values = to_float(load_bytes(descriptors, source + at))
                store_bytes(joined, target + at, truncate(values * gain + 0.5), LANES)
