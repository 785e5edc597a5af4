"""Resizing one row at a time. Sums of these whole numbers are exact in float64."""

from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.common.simd import kernel
from gpubof.ops.resize.reference import taps
from gpubof.runtime.threads import thread_map


def resize(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray
) -> torch.Tensor:
    source, places = pixels.numpy(), starts_of(targets.prod(1))
    resized = np.empty(places[-1], np.uint8)

    def fill(index: int) -> None:
        (height, width), (rows, columns) = sizes[index].tolist(), targets[index].tolist()
        image = source[starts[index] : starts[index] + height * width].reshape(height, width)
        target = resized[places[index] : places[index + 1]].reshape(rows, columns)
        if image.shape == target.shape:
            target[:] = image
        else:
            _resize(image, *taps(height, rows), *taps(width, columns), target)

    thread_map(fill, range(len(sizes)))
    return torch.from_numpy(resized)


@kernel
def _resize(
    image: Any, rows: Any, row_weights: Any, columns: Any, column_weights: Any, target: Any
) -> None:
    masses = column_weights.sum(1)
    across, weights = np.ascontiguousarray(columns.T), np.ascontiguousarray(column_weights.T)
    line, sums = np.empty(image.shape[1]), np.empty(target.shape[1])
    for y in range(len(target)):
        line[:] = 0
        for tap in range(rows.shape[1]):
            row, weight = np.uint64(rows[y, tap]), row_weights[y, tap]
            for x in range(len(line)):
                line[x] += weight * image[row, x]
        sums[:] = 0
        for tap in range(len(across)):
            for x in range(len(sums)):
                sums[x] += weights[tap, x] * line[np.uint64(across[tap, x])]
        mass = row_weights[y].sum()
        for x in range(len(sums)):
            target[y, x] = np.int32(sums[x] / (mass * masses[x]) + 0.5)
