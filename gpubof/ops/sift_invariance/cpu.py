"""Invariant SIFT descriptors on a CPU, in one pass over the bytes."""

from functools import cache
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import kernel
from gpubof.ops.sift.grid import SIDE, WIDTH
from gpubof.ops.sift_invariance.reference import ANGLES, DIRECTIONS, REFLECTIONS

_HALF, _CELLS = WIDTH // 2, SIDE**2


def join_opposites(descriptors: torch.Tensor) -> torch.Tensor:
    joined = descriptors.new_empty((len(descriptors), descriptors.shape[1] // 2))
    _join_opposites(as_array(descriptors).reshape(-1, WIDTH), joined.numpy().reshape(-1, _HALF))
    return joined


def reflect_into_octant(descriptors: torch.Tensor) -> torch.Tensor:
    reflected = descriptors.new_empty(descriptors.shape)
    _reflect_into_octant(as_array(descriptors), DIRECTIONS, _orders(), reflected.numpy())
    return reflected


@cache
def _orders() -> np.ndarray:
    """(8, 128) the order of the entries after each subset of the reflections, by its bits."""
    orders = np.arange(WIDTH, dtype=np.uint8)[None]
    for reflection in REFLECTIONS:
        orders = np.concatenate([orders, orders[:, reflection]])
    return np.ascontiguousarray(orders)


@kernel
def _join_opposites(planes: Any, joined: Any) -> None:
    for plane in range(len(planes)):
        ones, others, lengths = planes[plane, :_HALF], planes[plane, _HALF:], joined[plane]
        for i in range(len(lengths)):  # a count that is not constant keeps the loop vectorised
            one, other = np.float32(ones[i]), np.float32(others[i])
            length = np.sqrt(one * one + other * other) + np.float32(0.5)
            lengths[i] = min(np.int32(length), np.int32(255))


@kernel
def _reflect_into_octant(descriptors: Any, directions: Any, orders: Any, reflected: Any) -> None:
    for point in range(len(descriptors)):
        own, x, y = descriptors[point], 0, 0
        for row in range(len(own) // _CELLS):
            total = np.uint16(0)
            for cell in range(_CELLS):
                total = np.uint16(total + own[np.uint64(row * _CELLS + cell)])
            x += directions[0, row % ANGLES] * np.int64(total)
            y += directions[1, row % ANGLES] * np.int64(total)
        order = orders[(x < 0) + 2 * (y < 0) + 4 * (abs(y) > abs(x))]
        for plane in range(len(own) // WIDTH):
            start = np.uint64(plane * WIDTH)
            for i in range(WIDTH):
                reflected[point, start + np.uint64(i)] = own[start + np.uint64(order[i])]
