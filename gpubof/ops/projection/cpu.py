"""The projection of 8-bit descriptors on a CPU, in whole numbers and eight points at a time."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_products import TILE, has_byte_product, products, sum_of_squares
from gpubof.ops.common.cpu_tiles import aligned, aligned_empty, round_up
from gpubof.ops.common.segments import POINTS_A_THREAD
from gpubof.ops.common.simd import LANES, kernel, load, store, to_float, truncate
from gpubof.ops.common.simd_pixels import store_bytes
from gpubof.ops.projection.reference import CENTRE
from gpubof.runtime.threads import slices, thread_map

_ROUNDER = 3.0 * 2**22  # adding it to a small float32 rounds that, and keeps the low byte


def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    values, extra, whole = as_array(descriptors), as_array(appended), as_array(axes)
    in_bytes = has_byte_product() and np.abs(whole).max() < 128
    signed, unsigned = (np.int8, np.uint8) if in_bytes else (np.int16, np.int16)
    spare = 0, -values.shape[1] % (4 if in_bytes else 2)
    padded = np.pad(whole, ((0, -len(whole) % LANES), spare))
    origin = (padded @ np.pad(as_array(mean), spare).astype(np.float64)).astype(np.int32)
    packs = padded.astype(signed).view(np.int32)
    groups = aligned(packs.reshape(-1, LANES, packs.shape[1]).swapaxes(1, 2))

    def fill(at: slice) -> None:
        rows = np.pad(values[at], ((0, 0), spare)) if any(spare) else values[at]
        scratch = aligned_empty(TILE * round_up(len(whole), LANES), np.int32), np.empty(TILE, "f4")
        tables = rows.astype(unsigned, copy=False), groups, origin
        _project(*tables, floor, unit, extra[at], *scratch, points.numpy()[at])

    thread_map(fill, slices(len(values), POINTS_A_THREAD))


@partial(kernel, _nrt=False)  # it allocates nothing, and so need not count references
def _project(
    descriptors: Any, axes: Any, origin: Any, floor: float, unit: float, appended: Any,
    projected: Any, gains: Any, points: Any,
) -> None:  # fmt: skip
    """The axes lie in the lanes, and `origin` holds their products with the mean."""
    (count, width), padded = points.shape, len(origin)
    kept, depth, last = width - appended.shape[1], len(axes) // padded, count - 1
    for a in range(0, count, TILE):
        rows = (
            a, min(a + 1, last), min(a + 2, last), min(a + 3, last),
            min(a + 4, last), min(a + 5, last), min(a + 6, last), min(a + 7, last),
        )  # fmt: skip
        for axis in range(0, padded, LANES):
            sums, offsets = (
                products(axes, (axis * depth,), descriptors, rows, depth),
                load(origin, axis),
            )
            for row in range(TILE):
                store(projected, row * padded + axis, sums[row] - offsets)
        for row in range(TILE):
            gains[row] = (
                1 / math.sqrt(sum_of_squares(projected, row * padded, padded) + floor) * unit
            )
        for row in range(min(TILE, count - a)):
            point = np.uint64(a + row)
            for axis in range(0, padded, LANES):
                scaled = to_float(load(projected, row * padded + axis)) * gains[row]
                place = (a + row) * width + axis  # what runs past the axes is overwritten later
                store_bytes(
                    points, place, truncate(scaled + (_ROUNDER + CENTRE)), points.size - place
                )
            for i in range(appended.shape[1]):
                points[point, np.uint64(kept + i)] = np.int32(np.rint(appended[point, i])) + CENTRE
