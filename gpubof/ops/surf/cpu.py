"""SURF, an image at a time. Only three rows of responses exist at once."""

import math
from typing import Any

import numpy as np
import torch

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
    splat,
    store,
    to_float,
    truncate,
    where,
)
from gpubof.ops.surf import filters
from gpubof.ops.surf.filters import (
    CROSS_WEIGHT,
    DIRECTIONS,
    LAYERS,
    LOBES,
    MARGIN,
    OCTAVES,
    ORIENTATION_PATTERN,
    RADIUS,
    SECTOR,
    SIGMA_PER_LOBE,
    SMALLEST_SIDE,
    THRESHOLD,
    UNIT,
    ZERO,
    descriptor_pattern,
)

_haar, _interpolate_peak = inlined(filters.haar), inlined(filters.interpolate_peak)


def find_and_describe(
    pixels: torch.Tensor, sizes: np.ndarray, dimensions: int, upright: bool, max_points: int | None
) -> Keypoints:
    pattern = descriptor_pattern(dimensions)

    def find(image: np.ndarray) -> Found:
        height, width = image.shape
        integral = _integrate(image)
        peaks = np.empty((image.size // 3, 4), np.float32)  # no two of an octave are neighbours
        points = strongest_rows(peaks[: _detect(integral, height, width, peaks)], max_points)
        descriptors = np.empty((len(points), dimensions), np.uint8)
        angles = np.zeros(len(points), np.float32)
        patterns = *ORIENTATION_PATTERN, *pattern
        _describe(integral, height, width, upright, *patterns, points, descriptors, angles)
        points[:, 2] *= RADIUS
        return descriptors, points, angles

    return by_images(find, pixels, sizes, SMALLEST_SIDE, dimensions)


@kernel
def _integrate(image: Any) -> Any:
    """The integral image, with the edge repeated. Rows of the margin reuse the edge row's sums."""
    height, width = image.shape
    # A spare row takes the vectors that run past the last one's end.
    integral = np.empty((height + 2 * MARGIN + 2, width + 2 * MARGIN + 1), np.int32)
    integral[0] = integral[-1] = 0
    sums = np.zeros(integral.shape[1], np.int32)  # along the image's row
    for y in range(height + 2 * MARGIN):
        if y == 0 or MARGIN < y < MARGIN + height:
            row, inside, after = image[max(y - MARGIN, 0)], sums[MARGIN + 1 :], sums[-MARGIN:]
            first, last = np.int32(row[0]), np.int32(row[-1])
            for x in range(MARGIN + 1):
                sums[x] = x * first
            running = MARGIN * first
            for x in range(width):
                running += row[x]
                inside[x] = running
            for x in range(MARGIN):
                after[x] = running + (x + 1) * last
        above, here = integral[y], integral[y + 1]
        for x in range(len(sums)):
            here[x] = above[x] + sums[x]
    return integral


@inlined
def _second_derivative(sums: Any, at: int, stride: int, lobe: int) -> Any:
    """Three lobes weighted 1, −2, 1."""
    half = lobe // 2
    whole = load(sums, at + (lobe + half + 1) * stride) - load(sums, at - (lobe + half) * stride)
    return whole - (load(sums, at + (half + 1) * stride) - load(sums, at - half * stride)) * 3


@inlined
def _box(sums: Any, at: int, stride: int, lobe: int) -> Any:
    return load(sums, at + lobe * stride) - load(sums, at + (1 - lobe) * stride)


@inlined
def _first_derivative(sums: Any, at: int, stride: int, lobe: int) -> Any:
    """The lobe after a pixel, less the lobe before it."""
    after = load(sums, at + (lobe + 1) * stride) - load(sums, at + stride)
    return after - load(sums, at) + load(sums, at - lobe * stride)


@inlined
def _determinants(integral: Any, y: int, width: int, lobe: int, lines: Any, row: Any) -> None:
    """One row of responses. Computing every column in vectors is quicker than skipping some."""
    pitch, reach = integral.shape[1], 3 * lobe // 2 + 1
    second, third = len(lines) // 3, 2 * len(lines) // 3
    for x in range(MARGIN - reach, MARGIN + width + reach, LANES):
        at = (y + MARGIN) * pitch + x
        store(lines, x, _box(integral, at, pitch, lobe))
        store(lines, second + x, _second_derivative(integral, at, pitch, lobe))
        store(lines, third + x, _first_derivative(integral, at, pitch, lobe))
    gain = 1 / (3 * lobe) ** 4
    for x in range(MARGIN, MARGIN + width, LANES):
        xx, yy = (
            to_float(_second_derivative(lines, x, 1, lobe)),
            to_float(_box(lines, second + x, 1, lobe)),
        )
        xy = to_float(_first_derivative(lines, third + x, 1, lobe))
        store(row, x - MARGIN, (xx * yy - xy * xy * CROSS_WEIGHT) * gain)


@inlined
def _maxima(ring: Any, y: int, layer: int, x: int) -> int:
    """A bit for each of 16 samples that is a peak. Of equal neighbours, the first is the peak."""
    pitch = ring.shape[2]
    earlier = later = splat(THRESHOLD)
    for dy in range(-1, 2):
        for ds in range(-1, 2):
            at = ((y + dy) % 3 * LAYERS + layer + ds) * pitch + x
            left, right = load(ring, at - 1), load(ring, at + 1)
            if dy == 0 and ds == 0:
                earlier, later = maximum(earlier, left), maximum(later, right)
            elif 3 * dy + ds < 0:
                earlier = maximum(earlier, maximum(maximum(left, right), load(ring, at)))
            else:
                later = maximum(later, maximum(maximum(left, right), load(ring, at)))
    middle = load(ring, (y % 3 * LAYERS + layer) * pitch + x)
    return bits(middle > earlier) & ~bits(middle < later)


@inlined
def _refine(ring: Any, octave: int, y: int, layer: int, x: int, cube: Any, point: Any) -> bool:
    """Write a peak's x, y, scale and response, and say whether its top lies near enough."""
    for row in range(3):
        for depth in range(3):
            for column in range(3):
                cube[row, depth, column] = ring[
                    (y + row - 1) % 3, layer + depth - 1, x + column - 1
                ]
    dx, dy, ds = _interpolate_peak(cube)
    step, spacing = 1 << octave, LOBES[octave, 1] - LOBES[octave, 0]
    point[0], point[1] = x * step + dx * step, y * step + dy * step
    point[2], point[3] = (LOBES[octave, layer] + ds * spacing) * SIGMA_PER_LOBE, cube[1, 1, 1]
    return abs(dx) <= 1 and abs(dy) <= 1 and abs(ds) <= 1


@kernel
def _detect(integral: Any, height: int, width: int, peaks: Any) -> int:
    """Write rows of x, y, scale and response, and return their number."""
    lines = np.zeros(3 * (integral.shape[1] + LANES), np.int32)
    ring = np.zeros((3, LAYERS, width + LANES), np.float32)
    cube, count = np.empty((3, 3, 3), np.float64), 0
    for octave in range(OCTAVES):
        if 3 * LOBES[octave, 1] > min(height, width):
            break
        step = 1 << octave
        columns = -(-width // step)
        for newest in range(-(-height // step)):
            for layer in range(LAYERS):
                row = ring[newest % 3, layer]
                _determinants(integral, newest * step, width, LOBES[octave, layer], lines, row)
                for x in range(columns if octave else 0):
                    row[x] = row[np.uint64(x * step)]
            for layer in range(1, LAYERS - 1):
                if newest < 2 or 3 * LOBES[octave, layer] > min(height, width):
                    continue
                for x in range(1, columns - 1, LANES):
                    found = _maxima(ring, newest - 1, layer, x)
                    while found:
                        column = x + lowest_set_bit(found)
                        found &= found - 1
                        if column < columns - 1:
                            count += _refine(
                                ring, octave, newest - 1, layer, column, cube, peaks[count]
                            )
    return count


@inlined
def _floor(values: Any) -> Any:
    whole = truncate(values)
    return where(to_float(whole) > values, whole - 1, whole)


@inlined
def _wavelets(
    integral: Any, height: int, width: int, point: Any, cos: float, sin: float,
    xs: Any, ys: Any, reach: float, dx: Any, dy: Any,
) -> None:  # fmt: skip
    """Haar responses at a rotated pattern's offsets from a point; 0 outside the image."""
    scale, pitch = point[2], integral.shape[1]
    for at in range(0, xs.size, LANES):  # the nearest pixel corners, where the responses will go
        x, y = load(xs, at), load(ys, at)
        store(dx, at, _floor((x * cos - y * sin) * scale + point[0]) + 1)
        store(dy, at, _floor((x * sin + y * cos) * scale + point[1]) + 1)
    across = int(np.float32(reach) * scale + np.float32(0.5))
    flat, steps = integral.reshape(-1), (np.uint64(across), np.uint64(across * pitch))
    for at in range(xs.size):
        if 0 <= dx[at] <= width and 0 <= dy[at] <= height:
            centre = np.uint64((dy[at] + MARGIN) * pitch + dx[at] + MARGIN)
            dx[at], dy[at] = _haar(flat, centre, steps[0], steps[1])
        else:
            dx[at] = dy[at] = 0


@inlined
def _direction(dx: Any, dy: Any, weights: Any, bins: Any, sums: Any) -> tuple[float, float]:
    """The unit vector along the longest sum of the responses within a sliding sector."""
    for at in range(0, len(weights), LANES):
        angles = angle_in_eighths(to_float(load(dx, at)), to_float(load(dy, at)))
        store(bins, at, truncate(angles * (DIRECTIONS / 8) + 0.5))
    sums[:] = 0
    for at in range(len(weights)):
        which = np.uint64(bins[at] if bins[at] < DIRECTIONS else 0)
        sums[which, 0] += dx[at] * int(weights[at])
        sums[which, 1] += dy[at] * int(weights[at])
    x = y = 0
    longest, best = 0.0, (1.0, 0.0)
    for first in range(1 - SECTOR, DIRECTIONS):
        last = (first + SECTOR - 1) % DIRECTIONS
        x, y = x + sums[last, 0], y + sums[last, 1]
        if first >= 0:
            square = float(x) * x + float(y) * y
            if square > longest:
                longest, best = square, (float(x), float(y))
            x, y = x - sums[first, 0], y - sums[first, 1]
    length = math.sqrt(max(longest, 1.0))
    return best[0] / length, best[1] / length


@inlined
def _add(sums: Any, at: int, half: int, values: Any) -> None:
    store(sums, at, load(sums, at) + values)
    store(sums, half + at, load(sums, half + at) + absolute(values))


@kernel
def _describe(
    integral: Any, height: int, width: int, upright: bool, disc_x: Any, disc_y: Any,
    disc_weights: Any, xs: Any, ys: Any, weights: Any, points: Any, descriptors: Any, angles: Any,
) -> None:  # fmt: skip
    dimensions, regions = descriptors.shape[1], xs.shape[1]
    half = dimensions // 2
    dx, dy = np.empty(xs.size, np.int32), np.empty(xs.size, np.int32)
    bins, directions = np.empty(xs.size, np.int32), np.empty((DIRECTIONS, 2), np.int64)
    sums, scratch = np.empty(dimensions, np.float32), np.empty(LANES, np.float32)
    for index in range(len(points)):
        point, cos, sin = points[index], 1.0, 0.0
        if not upright:
            _wavelets(integral, height, width, point, cos, sin, disc_x, disc_y, 2.0, dx, dy)
            cos, sin = _direction(dx, dy, disc_weights, bins, directions)
            angles[index] = math.atan2(sin, cos)
        _wavelets(integral, height, width, point, cos, sin, xs, ys, 1.0, dx, dy)
        sums[:] = 0
        for at in range(0, xs.size, LANES):
            x, y, region = to_float(load(dx, at)), to_float(load(dy, at)), at & (regions - 1)
            x, y = (x * cos + y * sin) * load(weights, at), (y * cos - x * sin) * load(weights, at)
            if dimensions == 128:
                x_below, y_below = where(y < 0.0, x, 0.0), where(x < 0.0, y, 0.0)
                _add(sums, region + 2 * regions, half, x_below)
                _add(sums, region + 3 * regions, half, y_below)
                x, y = x - x_below, y - y_below
            _add(sums, region, half, x)
            _add(sums, region + regions, half, y)
        energy = splat(0.0)
        for at in range(0, dimensions, LANES):
            energy = energy + load(sums, at) * load(sums, at)
        gain = np.float32(UNIT / math.sqrt(sum_lanes(energy, scratch) + TINY))
        for at in range(dimensions):
            descriptors[index, at] = int(sums[at] * gain + np.float32(ZERO + 0.5))
