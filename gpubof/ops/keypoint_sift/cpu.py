"""Keypoint SIFT, an image at a time. A row of a patch is one vector, and so are its 16 cells."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.common.cpu_keypoints import (
    TINY,
    Found,
    angle_in_eighths,
    by_images,
    strongest_rows,
    sum_lanes,
)
from gpubof.ops.common.keypoints import Keypoints
from gpubof.ops.common.simd import (
    LANES,
    absolute,
    bits,
    inlined,
    kernel,
    load,
    lowest_set_bit,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    to_float,
    truncate,
)
from gpubof.ops.keypoint_sift.geometry import (
    BINOMIAL,
    BORDER,
    CELL_WEIGHTS,
    DIRECTION_BLUR,
    DIRECTION_WEIGHTS,
    DIRECTIONS,
    PATCH,
    PEAK_REACH,
    RADIUS,
    RAMP_NORM,
    SAMPLES,
    Detector,
    level_sizes,
)
from gpubof.ops.plane_join import join_planes
from gpubof.ops.sift.grid import ANGLES, CLIP, SIFT_SCALE, WIDTH

_WINDOW = 2 * PEAK_REACH + 1
_PITCH = PATCH + 2  # a patch's edge is repeated once
_AREA = PATCH * PATCH


def find_and_describe(
    planes: torch.Tensor,
    sizes: np.ndarray,
    detector: Detector,
    upright: bool,
    max_points: int | None,
    space: str | None,
) -> Keypoints:
    described = len(planes) - 1 if space else 1

    def find(image: np.ndarray) -> Found:
        shapes, starts = _layout(image.shape[1:], detector)
        pyramid = np.zeros(starts[-1] + LANES, np.float32), starts, shapes

        def fill_with(plane: np.ndarray) -> None:
            pyramid[0][: plane.size] = plane.ravel()
            _fill_pyramid(*pyramid)

        fill_with(image[0])
        peaks = np.empty((starts[-1] // (PEAK_REACH + 1) ** 2, 4), np.float32)
        count = _detect(*pyramid, detector.filters, detector.threshold, peaks)
        if detector.doubling:
            peaks[:count, 3] *= np.int32(1) << peaks[:count, 2].astype(np.int32)
        points = strongest_rows(peaks[:count], max_points)
        directions = np.zeros(len(points))
        if not upright:
            _orient(*pyramid, points, directions)
        descriptors = np.empty((described, len(points), WIDTH), np.uint8)
        norms = np.empty((described, len(points)), np.float32)
        for plane in range(described):
            if space:
                fill_with(image[1 + plane])
            _describe(*pyramid, points, directions, descriptors[plane], norms[plane])
        _place_in_image(shapes, points)
        whole = descriptors[0]
        if space:
            contrasts = torch.from_numpy(norms / RAMP_NORM)
            whole = join_planes(torch.from_numpy(descriptors), contrasts, space, "fused").numpy()
        return whole, points, directions.astype(np.float32)

    return by_images(find, planes, sizes, 2 * BORDER + 1, described * WIDTH)


@lru_cache(maxsize=1024)  # image sizes repeat, and this costs as much as a small image's points
def _layout(size: tuple[int, ...], detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """The heights and widths of a pyramid's levels, and where each starts."""
    shapes = level_sizes(np.array([size]), detector)[:, 0]
    return shapes, starts_of(shapes.prod(1))


@inlined
def _shrink_weights(index: int, ratio: float, weights: Any, at: int) -> int:
    """Write the six weights that blur and resample at one index, and return their first pixel."""
    source = (index + 0.5) * ratio - 0.5
    fraction, before = source - int(source), 0.0
    for tap in range(6):
        here = BINOMIAL[tap] if tap < 5 else 0.0
        weights[at + tap] = here + (before - here) * fraction
        before = here
    return int(source) - 2


@inlined
def _shrink(level: Any, height: int, width: int, shrunk: Any, rows: int, columns: int) -> None:
    down, across = np.empty(6, np.float32), np.empty(6 * columns, np.float32)
    firsts, taps = np.empty(columns, np.uint32), np.empty(6, np.int64)
    for x in range(columns):
        firsts[x] = _shrink_weights(x, width / columns, across, 6 * x) + 2
    line = np.empty(width + 4 + LANES, np.float32)
    for y in range(rows):
        first = _shrink_weights(y, height / rows, down, 0)
        for tap in range(6):
            taps[tap] = (height - 1 - abs(height - 1 - abs(first + tap))) * width
        for x in range(0, width, LANES):
            value = splat(0.0)
            for tap in range(6):
                value = value + load(level, taps[tap] + x) * down[tap]
            store(line, x + 2, value)
        line[0], line[1] = line[4], line[3]
        line[width + 2], line[width + 3] = line[width], line[width - 1]
        for x in range(columns):
            pixel = np.float32(0)
            for tap in range(6):
                pixel += line[np.uint64(firsts[x] + tap)] * across[np.uint64(6 * x + tap)]
            shrunk[np.uint64(y * columns + x)] = pixel


@kernel
def _fill_pyramid(pyramid: Any, starts: Any, shapes: Any) -> None:
    """Make every level but the first from the one before it."""
    for depth in range(1, len(shapes)):
        larger, level = pyramid[starts[depth - 1] :], pyramid[starts[depth] :]
        height, width = shapes[depth - 1, 0], shapes[depth - 1, 1]
        _shrink(larger, height, width, level, shapes[depth, 0], shapes[depth, 1])


@inlined
def _convolve(source: Any, at: int, stride: int, filters: Any, which: int, axis: int) -> Any:
    taps = filters.shape[2]
    value = splat(0.0)
    for tap in range(taps):
        value = value + load(source, at + (tap - taps // 2) * stride) * filters[which, axis, tap]
    return value


@inlined
def _response_row(
    level: Any, y: int, width: int, filters: Any, lines: Any, ring: Any, row: int
) -> None:
    """Write the responses of row y into `ring`, the buffer of the last few rows."""
    pitch, first = len(lines) // len(filters), BORDER - PEAK_REACH
    reach = filters.shape[2] // 2
    for which in range(len(filters)):
        for x in range(first - reach, width - first + reach, LANES):
            store(
                lines, which * pitch + x, _convolve(level, y * width + x, width, filters, which, 0)
            )
    for x in range(first, width - first, LANES):
        one = _convolve(lines, x, 1, filters, 0, 1)
        other = _convolve(lines, pitch + x, 1, filters, 1, 1)
        if len(filters) == 3:
            cross = _convolve(lines, 2 * pitch + x, 1, filters, 2, 1)
            store(ring, row + x, one * other - cross * cross)
        else:
            store(ring, row + x, absolute(other - one))


@kernel
def _detect(
    pyramid: Any, starts: Any, shapes: Any, filters: Any, threshold: float, peaks: Any
) -> int:
    """Write rows of x, y, level and response, and return their number."""
    count, pitch = 0, shapes[0, 1] + LANES
    lines = np.zeros(len(filters) * pitch, np.float32)
    ring = np.zeros(_WINDOW * pitch, np.float32)
    for depth in range(len(shapes)):
        level, height, width = pyramid[starts[depth] :], shapes[depth, 0], shapes[depth, 1]
        for newest in range(BORDER - PEAK_REACH, height - BORDER + PEAK_REACH):
            _response_row(level, newest, width, filters, lines, ring, newest % _WINDOW * pitch)
            y = newest - PEAK_REACH
            if y < BORDER:
                continue
            middle = y % _WINDOW * pitch
            for x in range(BORDER, width - BORDER, LANES):
                neighbours = splat(threshold)
                for row in range(0, len(ring), pitch):
                    highest = load(ring, row + x - PEAK_REACH)
                    for shift in range(1 - PEAK_REACH, PEAK_REACH + 1):
                        if shift or row != middle:
                            highest = maximum(highest, load(ring, row + x + shift))
                    neighbours = maximum(neighbours, highest)
                found = bits(load(ring, middle + x) > neighbours)
                while found:
                    column = x + lowest_set_bit(found)
                    found &= found - 1
                    if column < width - BORDER:
                        peaks[count, 0], peaks[count, 1], peaks[count, 2] = column, y, depth
                        peaks[count, 3] = ring[middle + column]
                        count += 1
    return count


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
def _orient(pyramid: Any, starts: Any, shapes: Any, points: Any, directions: Any) -> None:
    integers, floats, patch, sums = _buffers()
    for point in range(len(points)):
        level, height, width, x, y = _level_of(pyramid, starts, shapes, points[point])
        _sample_patch(level, height, width, x, y, 0.0, integers, floats, patch)
        directions[point] = _dominant_direction(patch, integers, floats, sums)


@kernel
def _describe(
    pyramid: Any, starts: Any, shapes: Any, points: Any, directions: Any,
    descriptors: Any, norms: Any,
) -> None:  # fmt: skip
    integers, floats, patch, sums = _buffers()
    for point in range(len(points)):
        level, height, width, x, y = _level_of(pyramid, starts, shapes, points[point])
        _sample_patch(level, height, width, x, y, directions[point], integers, floats, patch)
        norms[point] = _root_sift(patch, integers, floats, sums, descriptors[point])


@kernel
def _place_in_image(shapes: Any, points: Any) -> None:
    """Change each point's x, y and level to x, y and radius in the image."""
    for point in range(len(points)):
        x, y, depth = int(points[point, 0]), int(points[point, 1]), int(points[point, 2])
        across, down = shapes[0, 1] / shapes[depth, 1], shapes[0, 0] / shapes[depth, 0]
        points[point, 0], points[point, 1] = (x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5
        points[point, 2] = RADIUS * (across + down) / 2
