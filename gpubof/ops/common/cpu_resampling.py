"""Separable resampling of float32 maps, for the saliency models."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpubof.ops.common.simd import kernel
from gpubof.ops.resize.reference import taps

# The (new, t) indices and weights of the old pixels that each new pixel along an axis reads.
Taps = tuple[np.ndarray, np.ndarray]


def as_taps(places: np.ndarray, weights: np.ndarray) -> Taps:
    """Convert to the kernels' dtypes, and scale each pixel's weights to sum to 1."""
    return places.astype(np.uint32), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=1024)
def bilinear(old: int, new: int) -> Taps:
    """The taps that resize an axis, with antialiasing if it shrinks."""
    return as_taps(*taps(old, new))


def resampled(maps: np.ndarray, down: Taps, across: Taps) -> np.ndarray:
    """Resample (n, rows, columns) maps along both axes."""
    # Mixing columns is not vectorised, so it runs while there are fewer rows.
    if len(down[0]) < maps.shape[1]:
        return mix_columns(mix_rows(maps, *down), *across)
    return mix_rows(mix_columns(maps, *across), *down)


def resized(maps: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return resampled(maps, bilinear(maps.shape[1], rows), bilinear(maps.shape[2], columns))


def mix_rows(maps: np.ndarray, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # NumPy asks for huge pages, which Numba does not, so a large map is filled faster.
    mixed = np.empty((len(maps), len(places), maps.shape[2]), np.float32)
    _mix_rows(maps, places, weights, mixed)
    return mixed


@kernel
def _mix_rows(maps: Any, places: Any, weights: Any, mixed: Any) -> None:
    """Each pass adds two taps, so enlarging takes only one."""
    last = places.shape[1] - 1
    for index in range(len(maps)):
        for y in range(len(places)):
            for tap in range(0, last + 1, 2):
                first, second = places[y, tap], places[y, min(tap + 1, last)]
                one, other = weights[y, tap], weights[y, tap + 1] if tap < last else np.float32(0)
                for x in range(maps.shape[2]):
                    pair = one * maps[index, first, x] + other * maps[index, second, x]
                    mixed[index, y, x] = mixed[index, y, x] + pair if tap else pair


@kernel
def mix_columns(maps: Any, places: Any, weights: Any) -> Any:
    """Four rows are mixed at a time, so that each tap is read once for all four."""
    count, width = len(maps) * maps.shape[1], len(places)
    rows, mixed = maps.reshape(count, maps.shape[2]), np.empty((count, width), np.float32)
    for first in range(0, count, 4):
        i, j = np.uint64(first), np.uint64(min(first + 1, count - 1))
        k, m = np.uint64(min(first + 2, count - 1)), np.uint64(min(first + 3, count - 1))
        for x in range(width):
            a = b = c = d = np.float32(0)
            for tap in range(places.shape[1]):
                column, weight = places[x, tap], weights[x, tap]
                a, b = a + weight * rows[i, column], b + weight * rows[j, column]
                c, d = c + weight * rows[k, column], d + weight * rows[m, column]
            mixed[i, x], mixed[j, x], mixed[k, x], mixed[m, x] = a, b, c, d
    return mixed.reshape(len(maps), maps.shape[1], width)
