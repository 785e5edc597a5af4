"""What the CPU kernels for keypoints share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.ragged import starts_of
from gpubof.ops.common.keypoints import Keypoints
from gpubof.ops.common.simd import LANES, absolute, inlined, maximum, minimum, splat, store, where
from gpubof.ops.sift.grid import ARCTANGENT
from gpubof.runtime.threads import thread_map

TINY = 1e-20
# One image's descriptors, its rows of x, y, radius and strength, and its points' directions.
Found = tuple[np.ndarray, np.ndarray, np.ndarray]


def by_images(
    find: Callable[[np.ndarray], Found],
    pixels: torch.Tensor,
    sizes: np.ndarray,
    smallest_side: int,
    dimensions: int,
) -> Keypoints:
    """Run `find` on threads, for each image that is large enough to have points.

    It is given (H, W) from pixels (P,), or (k, H, W) from planes (k, P).
    """
    flat, starts, shapes = as_array(pixels), starts_of(sizes.prod(1)), sizes.tolist()

    def work(image: int) -> Found:
        if min(shapes[image]) < smallest_side:
            none = np.empty((0, 4), np.float32)
            return np.empty((0, dimensions), np.uint8), none, none[:, 0]
        own = flat[..., starts[image] : starts[image + 1]]
        return find(own.reshape(*flat.shape[:-1], *shapes[image]))

    descriptors, points, directions = zip(*thread_map(work, range(len(sizes))), strict=True)
    owners = np.repeat(np.arange(len(sizes)), [len(part) for part in points])
    table, angles = np.concatenate(points), np.concatenate(directions)
    columns = np.concatenate(descriptors), table[:, :2], table[:, 2], table[:, 3], angles, owners
    return Keypoints(*(torch.from_numpy(np.ascontiguousarray(column)) for column in columns))


def strongest_rows(peaks: np.ndarray, max_points: int | None) -> np.ndarray:
    """The rows with the highest last column, in order. A tie goes to the earlier."""
    # A positive float's bits sort as it does, and distinct integer keys need no stable sort.
    keys = np.arange(len(peaks)) - (peaks[:, -1].view(np.int32).astype(np.int64) << 32)
    return peaks[np.sort(keys)[:max_points] & 0xFFFFFFFF]


@inlined
def angle_in_eighths(dx: Any, dy: Any) -> Any:
    """The direction of 16 vectors, in eighths of a turn from 0 to 8."""
    ax, ay = absolute(dx), absolute(dy)
    t = minimum(ax, ay) / maximum(maximum(ax, ay), TINY)
    series = splat(0.0)
    for power in range(len(ARCTANGENT) - 1, -1, -1):
        series = series * (t * t) + ARCTANGENT[power]
    angle = t + (t - t * t * t) * series
    angle = where(ay > ax, splat(2.0) - angle, angle)
    angle = where(dx < 0.0, splat(4.0) - angle, angle)
    return where(dy < 0.0, splat(8.0) - angle, angle)


@inlined
def sum_lanes(values: Any, scratch: Any) -> float:
    store(scratch, 0, values)
    result = 0.0
    for lane in range(LANES):
        result += scratch[lane]
    return result
