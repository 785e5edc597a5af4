"""Resizing 16 new rows at a time.

Their sums down the image are transposed, so that the sums across it are vector operations too.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.common.simd import LANES, kernel, load, splat, store
from gpubof.ops.common.simd_pixels import (
    load_bytes,
    multiply_add,
    quotient,
    store_bytes,
    transpose,
    whole_vectors,
)
from gpubof.ops.resize import reference
from gpubof.runtime.threads import slices, thread_map

_JOB_PIXELS = 1 << 19
_HEAVIEST = 2**31 // 255  # the greatest sum of weights down an image that int32 has room for


def resize(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray
) -> torch.Tensor:
    # This bounds that sum. At a scale of 1/64 or more, it takes over 20,000 rows to reach it.
    if (4 * np.maximum(sizes, targets)[:, 0] ** 2 // targets[:, 0] > _HEAVIEST).any():
        return reference.resize(pixels, starts, sizes, targets)
    source, places = pixels.numpy(), starts_of(targets.prod(1))
    resized = np.empty(places[-1], np.uint8)

    alike = defaultdict[tuple[int, ...], list[int]](list)
    for index, shapes in enumerate(np.hstack([sizes, targets]).tolist()):
        alike[tuple(shapes)].append(index)

    def fill(job: tuple[tuple[int, ...], list[int]]) -> None:
        (height, width, rows, columns), images = job
        if (height, width) == (rows, columns):
            for start, place in zip(starts[images].tolist(), places[images].tolist(), strict=True):
                resized[place : place + rows * columns] = source[start : start + rows * columns]
        else:
            down, across = reference.taps(height, rows), reference.taps(width, columns)
            _resize(source, starts[images], width, *down, *across, resized, places[images])

    # Small images of one size, such as a picture's planes, share the cost of a call.
    jobs = [
        (shapes, images[part])
        for shapes, images in alike.items()
        for part in slices(len(images), _JOB_PIXELS // (shapes[0] * shapes[1]))
    ]
    thread_map(fill, jobs)
    return torch.from_numpy(resized)


@kernel
def _resize(
    source: Any, starts: Any, width: int, rows: Any, row_weights: Any,
    columns: Any, column_weights: Any, target: Any, places: Any,
) -> None:  # fmt: skip
    old, new = whole_vectors(width), whole_vectors(len(columns))
    lines = np.zeros(LANES * max(old, new), np.int32)
    turned, means = np.empty(old * LANES, np.int32), np.zeros(new * LANES, np.int32)
    row_masses, column_masses = np.ones(LANES, np.int32), np.zeros(len(columns))
    for x in range(len(columns)):
        for tap in range(columns.shape[1]):
            column_masses[x] += column_weights[x, tap]
    firsts, weights = np.empty(rows.shape[1], np.int64), np.empty(rows.shape[1], np.int32)
    for image in range(len(starts)):
        start, place = starts[image], places[image]
        for top in range(0, len(rows), LANES):
            count = min(LANES, len(rows) - top)
            for y in range(count):
                row_masses[y] = 0
                for tap in range(len(weights)):
                    firsts[tap] = start + rows[top + y, tap] * width
                    weights[tap] = row_weights[top + y, tap]
                    row_masses[y] += weights[tap]
                for x in range(0, width, LANES):
                    sums = splat(0)
                    for tap in range(len(weights)):
                        sums = sums + load_bytes(source, firsts[tap] + x) * weights[tap]
                    store(lines, y * old + x, sums)
            transpose(lines, LANES, old, turned)
            for x in range(len(columns)):
                mass = multiply_add(load(row_masses, 0), column_masses[x], 0)
                total = multiply_add(mass, 0.5, 0)
                for tap in range(columns.shape[1]):
                    column = load(turned, columns[x, tap] * LANES)
                    total = multiply_add(column, column_weights[x, tap], total)
                store(means, x * LANES, quotient(total, mass))
            transpose(means, new, LANES, lines)
            for y in range(count):
                for x in range(0, len(columns), LANES):
                    at = place + (top + y) * len(columns) + x
                    store_bytes(target, at, load(lines, y * new + x), len(columns) - x)
