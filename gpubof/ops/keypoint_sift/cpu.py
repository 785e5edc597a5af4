"""Keypoint SIFT, an image at a time. The pyramid and the detector are here."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.common.cpu_keypoints import (
    Found,
    by_images,
    strongest_rows,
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
)
from gpubof.ops.keypoint_sift.cpu_patches import describe, orient
from gpubof.ops.keypoint_sift.geometry import (
    BINOMIAL,
    BORDER,
    PEAK_REACH,
    RADIUS,
    RAMP_NORM,
    Detector,
    level_sizes,
)
from gpubof.ops.plane_join import join_planes
from gpubof.ops.sift.grid import WIDTH

_WINDOW = 2 * PEAK_REACH + 1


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
            orient(*pyramid, points, directions)
        descriptors = np.empty((described, len(points), WIDTH), np.uint8)
        norms = np.empty((described, len(points)), np.float32)
        for plane in range(described):
            if space:
                fill_with(image[1 + plane])
            describe(*pyramid, points, directions, descriptors[plane], norms[plane])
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


@kernel
def _place_in_image(shapes: Any, points: Any) -> None:
    """Change each point's x, y and level to x, y and radius in the image."""
    for point in range(len(points)):
        x, y, depth = int(points[point, 0]), int(points[point, 1]), int(points[point, 2])
        across, down = shapes[0, 1] / shapes[depth, 1], shapes[0, 0] / shapes[depth, 0]
        points[point, 0], points[point, 1] = (x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5
        points[point, 2] = RADIUS * (across + down) / 2
