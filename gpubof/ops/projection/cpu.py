"""The projection of 8-bit descriptors on a CPU, in whole numbers and four points at a time."""

import math
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_tiles import ROWS, as_tiles, round_up, tile_products
from gpubof.ops.common.segments import POINTS_A_THREAD
from gpubof.ops.common.simd import LANES, kernel, store
from gpubof.ops.projection.reference import CENTRE
from gpubof.runtime.threads import slices, thread_map


def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    tiles = as_tiles(as_array(axes), round_up(len(axes), LANES), round_up(axes.shape[1], 2))
    values, centre, extra = as_array(descriptors), as_array(mean.short()), as_array(appended)
    thread_map(
        lambda at: _project(values[at], centre, tiles, floor, unit, extra[at], points.numpy()[at]),
        slices(len(values), POINTS_A_THREAD),
    )


@kernel
def _project(
    descriptors: Any, mean: Any, tiles: Any, floor: float, unit: float, appended: Any, points: Any
) -> None:
    count, width = descriptors.shape
    pairs, kept = (width + 1) // 2, points.shape[1] - appended.shape[1]
    padded = len(tiles) // pairs
    rows = np.zeros(ROWS * pairs, np.int32)
    entries = rows.view(np.int16).reshape(ROWS, 2 * pairs)
    projected = np.empty((ROWS, padded), np.int32)
    for first in range(0, count, ROWS):
        present = min(ROWS, count - first)
        for row in range(present):
            for i in range(width):
                entries[row, i] = np.int16(descriptors[np.uint64(first + row), i]) - mean[i]
        for tile in range(padded // LANES):
            sums = tile_products(rows, (0, pairs, 2 * pairs, 3 * pairs), tiles, tile, pairs)
            for row in range(ROWS):
                store(projected, row * padded + tile * LANES, sums[row])
        for row in range(present):
            point, energy = np.uint64(first + row), 0
            for i in range(padded):
                energy += np.int64(projected[row, i]) * projected[row, i]
            gain = np.float32(1 / math.sqrt(energy + floor) * unit)
            for i in range(kept):
                points[point, i] = np.int32(np.rint(np.float32(projected[row, i]) * gain)) + CENTRE
            for i in range(appended.shape[1]):
                points[point, kept + i] = np.int32(np.rint(appended[point, i])) + CENTRE
