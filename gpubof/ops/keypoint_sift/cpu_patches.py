"""Orienting and describing points. A row of a patch is one vector, and so are its 16 cells."""

import math
from typing import Any

import numpy as np

from gpubof.ops.common.cpu_keypoints import (
    TINY,
    angle_in_eighths,
    sum_lanes,
)
from gpubof.ops.common.simd import (
    LANES,
    inlined,
    kernel,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    to_float,
    truncate,
)
from gpubof.ops.keypoint_sift.geometry import (
    CELL_WEIGHTS,
    DIRECTION_BLUR,
    DIRECTION_WEIGHTS,
    DIRECTIONS,
    PATCH,
    RADIUS,
    SAMPLES,
)
from gpubof.ops.sift.grid import ANGLES, CLIP, SIFT_SCALE, WIDTH

_PITCH = PATCH + 2  # a patch's edge is repeated once
_AREA = PATCH * PATCH


@inlined
def _sample_patch(
    level: Any, height: int, width: int, x: int, y: int, direction: float,
    corners: Any, floats: Any, patch: Any,
) -> None:  # fmt: skip
    """Bilinear samples around (x, y), in passes so that vector loads need not wait for stores."""
    cos, sin = np.float32(math.cos(direction)), np.float32(math.sin(direction))
    along = load(SAMPLES, 0)
    for row in range(PATCH):
        dx = minimum(maximum(along * cos - sin * SAMPLES[row], -x), width - 1 - x)
        dy = minimum(maximum(along * sin + cos * SAMPLES[row], -y), height - 1 - y)
        left = minimum(truncate(dx + 2 * RADIUS) - int(2 * RADIUS), width - 2 - x)
        top = minimum(truncate(dy + 2 * RADIUS) - int(2 * RADIUS), height - 2 - y)
        store(corners, row * PATCH, top * width + left)
        store(floats, row * PATCH, dx - to_float(left))
        store(floats, _AREA + row * PATCH, dy - to_float(top))
    for row in range(PATCH):
        start = (row + 1) * _PITCH + 1
        for column in range(PATCH):
            sample = row * PATCH + column
            at = y * width + x + corners[sample]
            upper, lower = level[np.uint64(at)], level[np.uint64(at + width)]
            upper += (level[np.uint64(at + 1)] - upper) * floats[sample]
            lower += (level[np.uint64(at + width + 1)] - lower) * floats[sample]
            patch[start + column] = upper + (lower - upper) * floats[_AREA + sample]
        patch[start - 1], patch[start + PATCH] = patch[start], patch[start + PATCH - 1]
    for column in range(_PITCH):
        patch[column] = patch[_PITCH + column]
        patch[(PATCH + 1) * _PITCH + column] = patch[PATCH * _PITCH + column]


@inlined
def _difference(patch: Any, at: int, stride: int) -> Any:
    return load(patch, at + stride) - load(patch, at - stride)


@inlined
def _share_votes(
    dx: Any, dy: Any, weights: Any, count: int, bins: Any, votes: Any, at: int
) -> None:
    """Share 16 gradients between the bin below their direction and the next."""
    position = angle_in_eighths(dx, dy) * (count / 8)
    lower = minimum(truncate(position), count - 1)
    magnitude = sqrt(dx * dx + dy * dy) * weights
    upper = magnitude * (position - to_float(lower))
    store(bins, at, lower)
    store(votes, at, magnitude - upper)
    store(votes, _AREA + at, upper)


@inlined
def _dominant_direction(patch: Any, bins: Any, votes: Any, sums: Any) -> float:
    for row in range(PATCH):
        at = (row + 1) * _PITCH + 1
        dx = _difference(patch, at - _PITCH, 1) + _difference(patch, at, 1) * 2.0
        dy = _difference(patch, at - 1, _PITCH) + _difference(patch, at, _PITCH) * 2.0
        dx, dy = dx + _difference(patch, at + _PITCH, 1), dy + _difference(patch, at + 1, _PITCH)
        _share_votes(
            dx, dy, load(DIRECTION_WEIGHTS, row * PATCH), DIRECTIONS, bins, votes, row * PATCH
        )
    sums[:] = 0
    for sample in range(_AREA):
        sums[np.uint64(bins[sample])] += votes[sample]
        sums[np.uint64(bins[sample] + 1)] += votes[_AREA + sample]
    sums[0] += sums[DIRECTIONS]
    smooth, best = votes, 0
    for direction in range(DIRECTIONS):
        value = 0.0
        for tap, weight in enumerate(DIRECTION_BLUR):
            value += weight * sums[(direction + tap - len(DIRECTION_BLUR) // 2) % DIRECTIONS]
        smooth[direction] = value
        best = direction if smooth[direction] > smooth[best] else best
    left, right = smooth[(best - 1) % DIRECTIONS], smooth[(best + 1) % DIRECTIONS]
    bend = left + right - 2 * smooth[best]
    return (best + ((left - right) / (2 * bend) if bend < 0 else 0.0)) * (math.tau / DIRECTIONS)


@inlined
def _root_sift(patch: Any, bins: Any, votes: Any, sums: Any, descriptor: Any) -> float:
    """Write the descriptor, and return its norm before normalisation."""
    for row in range(PATCH):
        at = (row + 1) * _PITCH + 1
        dx, dy = _difference(patch, at, 1), _difference(patch, at, _PITCH)
        _share_votes(dx, dy, 1.0, ANGLES, bins, votes, row * PATCH)
    sums[:] = 0
    for sample in range(_AREA):
        cells, at = load(CELL_WEIGHTS, sample * LANES), bins[sample] * LANES
        store(sums, at, load(sums, at) + cells * votes[sample])
        store(sums, at + LANES, load(sums, at + LANES) + cells * votes[_AREA + sample])
    store(sums, 0, load(sums, 0) + load(sums, WIDTH))
    energy = mass = splat(0.0)
    for at in range(0, WIDTH, LANES):
        energy = energy + load(sums, at) * load(sums, at)
    norm = math.sqrt(sum_lanes(energy, votes))
    ceiling = CLIP * norm
    for at in range(0, WIDTH, LANES):
        mass = mass + minimum(load(sums, at), ceiling)
    gain = SIFT_SCALE / math.sqrt(sum_lanes(mass, votes) + TINY)
    for at in range(0, WIDTH, LANES):
        value = sqrt(minimum(maximum(load(sums, at), 0.0), ceiling)) * gain + 0.5
        store(bins, at, truncate(minimum(value, 255.0)))
    for at in range(WIDTH):
        descriptor[at] = bins[at]
    return norm


@inlined
def _level_of(pyramid: Any, starts: Any, shapes: Any, point: Any) -> Any:
    """A point's level with its height and width, and the point's x and y there."""
    x, y, depth = int(point[0]), int(point[1]), int(point[2])
    return pyramid[starts[depth] :], shapes[depth, 0], shapes[depth, 1], x, y


@inlined
def _buffers() -> Any:
    """Room for a patch's integers and floats, for the patch, and for its histogram."""
    integers, floats = np.empty(_AREA, np.int32), np.empty(2 * _AREA, np.float32)
    return integers, floats, np.empty(_PITCH**2, np.float32), np.empty(WIDTH + LANES, np.float32)


@kernel
def orient(pyramid: Any, starts: Any, shapes: Any, points: Any, directions: Any) -> None:
    integers, floats, patch, sums = _buffers()
    for point in range(len(points)):
        level, height, width, x, y = _level_of(pyramid, starts, shapes, points[point])
        _sample_patch(level, height, width, x, y, 0.0, integers, floats, patch)
        directions[point] = _dominant_direction(patch, integers, floats, sums)


@kernel
def describe(
    pyramid: Any, starts: Any, shapes: Any, points: Any, directions: Any,
    descriptors: Any, norms: Any,
) -> None:  # fmt: skip
    integers, floats, patch, sums = _buffers()
    for point in range(len(points)):
        level, height, width, x, y = _level_of(pyramid, starts, shapes, points[point])
        _sample_patch(level, height, width, x, y, directions[point], integers, floats, patch)
        norms[point] = _root_sift(patch, integers, floats, sums, descriptors[point])
