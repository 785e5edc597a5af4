"""Itti and Koch's saliency in Numba, an image at a time. The reference defines each step.

Maps are (channels, rows, columns). At the centres' levels a map's area is a multiple of the vector
width, so a kernel runs over it as one long row.
"""

from functools import cache
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.records import Images
from gpubof.ops.common.cpu_resampling import (
    Taps,
    as_taps,
    bilinear,
    mix_columns,
    mix_rows,
    resampled,
    resized,
)
from gpubof.ops.common.simd import (
    LANES,
    absolute,
    float_total,
    inlined,
    kernel,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from gpubof.ops.itti_koch.reference import (
    CENTRES,
    FAINT,
    GABORS,
    GAPS,
    LEAST_PEAK,
    LEVELS,
    TIE,
    working_shapes,
)

_SIGNED, _ANGLES = 3, 4  # channels: intensity and two opponencies, and then the orientations
_SIDE = GABORS.shape[-1]


def maps(images: Images) -> list[torch.Tensor]:
    return [
        torch.from_numpy(_saliency(as_array(images.rgb(index)), *shape))
        for index, shape in enumerate(working_shapes(images.sizes).tolist())
    ]


def _saliency(rgb: np.ndarray, rows: int, columns: int) -> np.ndarray:
    height, width, _ = rgb.shape
    lines = mix_rows(rgb.reshape(1, height, 3 * width), *bilinear(height, rows))
    lines = np.ascontiguousarray(lines.reshape(rows, width, 3).transpose(2, 0, 1))
    level = _channels(mix_columns(lines, *bilinear(width, columns)))
    pyramid = {}
    for number in range(CENTRES[0], LEVELS):
        pyramid[number], level = _with_orientations(level, GABORS), _halved(level)

    total = np.zeros_like(pyramid[CENTRES[0]])
    for centre in CENTRES:
        fine, total = pyramid[centre], total if centre == CENTRES[0] else _halved(total)
        for gap in GAPS:
            _add_contrasts(fine, resized(pyramid[centre + gap], *fine.shape[1:]), total)
    conspicuity = total[0], total[1] + total[2], _normalised_sum(total[_SIGNED:])
    return resized(_normalised_sum(np.array(conspicuity))[None] / 3, height, width)[0]


def _halved(maps: np.ndarray) -> np.ndarray:
    return resampled(maps, _binomial(maps.shape[1]), _binomial(maps.shape[2]))


@cache
def _binomial(length: int) -> Taps:
    places = np.arange(0, length, 2)[:, None] + np.arange(-1, 3)
    return as_taps(places.clip(0, length - 1), np.tile([1, 3, 3, 1], (len(places), 1)))


def _normalised_sum(maps: np.ndarray) -> np.ndarray:
    total = np.zeros_like(maps[0])
    _add_each_normalised(maps, total)
    return total


@kernel
def _channels(rgb: Any) -> Any:
    """Turn (3, rows, columns) RGB of 0 to 255 into intensity and two opponencies, in place."""
    area, brightest = rgb[0].size, splat(0.0)
    for at in range(0, area, LANES):
        total = load(rgb, at) + load(rgb, area + at) + load(rgb, 2 * area + at)
        brightest = maximum(brightest, total)
    darkest_tenth = _highest(brightest, np.empty(LANES, np.float32)) / 10
    for at in range(0, area, LANES):
        r, g, b = load(rgb, at), load(rgb, area + at), load(rgb, 2 * area + at)
        total = r + g + b
        gain = where(total > darkest_tenth, splat(3.0) / total, 0.0)
        red, green = maximum(r - (g + b) * 0.5, 0.0), maximum(g - (r + b) * 0.5, 0.0)
        blue, yellow = maximum(b - (r + g) * 0.5, 0.0), maximum(minimum(r, g) - b, 0.0)
        store(rgb, at, total / (3 * 255))
        store(rgb, area + at, (red - green) * gain)
        store(rgb, 2 * area + at, (blue - yellow) * gain)
    return rgb


@kernel
def _with_orientations(level: Any, gabors: Any) -> Any:
    _, rows, columns = level.shape
    area, pitch, reach = rows * columns, columns + _SIDE + LANES, _SIDE // 2
    padded = np.empty((rows + 2 * reach, pitch), np.float32)
    for y in range(len(padded)):
        row = level[0, min(max(y - reach, 0), rows - 1)]
        padded[y, :reach], padded[y, reach + columns :] = row[0], row[-1]
        for x in range(columns):
            padded[y, np.uint64(reach + x)] = row[x]
    # A vector that runs past its row's end is overwritten by the next.
    maps = np.empty((_SIGNED + _ANGLES) * area + LANES, np.float32)
    for at in range(_SIGNED * area):
        maps[at] = level.flat[at]
    middle, taps = _SIDE**2 // 2, gabors.reshape(2, _ANGLES, _SIDE**2)
    steps = np.empty(middle, np.int64)
    for tap in range(middle):
        steps[tap] = (tap // _SIDE - reach) * pitch + tap % _SIDE - reach
    for angle in range(_ANGLES):
        for y in range(rows):
            for x in range(0, columns, LANES):
                centre = (y + reach) * pitch + x + reach
                even, odd = load(padded, centre) * taps[0, angle, middle], splat(0.0)
                for tap in range(middle):  # opposite taps have the same weight, but for its sign
                    here = load(padded, centre + steps[tap])
                    opposite = load(padded, centre - steps[tap])
                    even = even + (here + opposite) * taps[0, angle, tap]
                    odd = odd + (here - opposite) * taps[1, angle, tap]
                energy = sqrt(even * even + odd * odd)
                store(maps, (_SIGNED + angle) * area + y * columns + x, energy)
    return maps[:-LANES].reshape(_SIGNED + _ANGLES, rows, columns)


@inlined
def _highest(values: Any, scratch: Any) -> float:
    store(scratch, 0, values)
    return scratch.max()


@inlined
def _workspace(rows: int, columns: int) -> Any:
    """Room for a map with zeros above and below it, and a plane that is 0 where a row begins."""
    inner = np.ones(rows * columns + 1, np.float32)
    for at in range(0, len(inner), columns):
        inner[at] = 0
    return np.zeros((rows + 2) * columns + 2, np.float32), inner, np.empty(LANES, np.float32)


@kernel
def _add_normalised(values: Any, weight: float, total: Any, workspace: Any) -> None:
    """total += weight · N(values)."""
    scaled, inner, scratch = workspace
    columns, low, high = total.shape[1], splat(np.inf), splat(-np.inf)
    for at in range(0, total.size, LANES):
        low, high = minimum(low, load(values, at)), maximum(high, load(values, at))
    least = -_highest(low * -1.0, scratch)
    span = _highest(high, scratch) - least
    if not span > FAINT:
        return
    for at in range(0, total.size, LANES):
        store(scaled, at + columns + 1, (load(values, at) - least) * (1 / span))
    count = heights = splat(0.0)
    for at in range(0, total.size, LANES):
        above, here, below = at + 1, at + columns + 1, at + 2 * columns + 1
        left, right = load(inner, at), load(inner, at + 1)
        earlier = maximum(load(scaled, above - 1), load(scaled, here - 1)) * left
        earlier = maximum(maximum(earlier, load(scaled, above)), load(scaled, above + 1) * right)
        later = maximum(load(scaled, below + 1), load(scaled, here + 1)) * right
        later = maximum(maximum(later, load(scaled, below)), load(scaled, below - 1) * left)
        value = load(scaled, here)
        needed = maximum(maximum(earlier, LEAST_PEAK) + TIE, later - TIE)
        peak = where(value < needed, splat(0.0), 1.0)
        count, heights = count + peak, heights + peak * value
    mean = max(float_total(heights) - 1, 0.0) / max(float_total(count) - 1, 1.0)
    gain = weight * (1 - mean) ** 2
    for at in range(0, total.size, LANES):
        store(total, at, load(total, at) + load(scaled, at + columns + 1) * gain)


@kernel
def _add_each_normalised(maps: Any, total: Any) -> None:
    workspace = _workspace(*total.shape)
    for index in range(len(maps)):
        _add_normalised(maps[index], 1.0, total, workspace)


@kernel
def _add_contrasts(fine: Any, surround: Any, total: Any) -> None:
    workspace, area = _workspace(*total[0].shape), total[0].size
    first, second = np.empty_like(total[0]), np.empty_like(total[0])
    for channel in range(len(total)):
        signed, top, bottom = channel < _SIGNED, splat(FAINT), splat(FAINT)
        for at in range(0, area, LANES):
            contrast = load(fine, channel * area + at) - load(surround, channel * area + at)
            store(first, at, maximum(contrast, 0.0) if signed else absolute(contrast))
            store(second, at, maximum(contrast * -1.0, 0.0))
            top, bottom = maximum(top, contrast), maximum(bottom, contrast * -1.0)
        ratio = _highest(top, workspace[2]) / _highest(bottom, workspace[2]) if signed else 1.0
        _add_normalised(first, min(ratio, 1.0) ** 2, total[channel], workspace)
        if signed:
            _add_normalised(second, min(1 / ratio, 1.0) ** 2, total[channel], workspace)
