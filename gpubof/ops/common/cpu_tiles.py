"""Exact products of int16 vectors, 4 rows by 16 columns at a time.

Kernels see two int16 entries as one int32 pair. A tile holds 16 vectors with their pairs
interleaved, so that one load gives the same pair of all 16.
"""

from typing import Any

import numpy as np

from gpubof.ops.common.simd import LANES, inlined, load, pair_dot, splat, total

ROWS = 4


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no load straddles two."""
    room = np.empty(size + 64, dtype)
    start = -room.ctypes.data % 64 // room.itemsize
    return room[start : start + size]


def aligned(values: np.ndarray) -> np.ndarray:
    copy = aligned_empty(values.size, values.dtype)
    copy[:] = values.ravel()
    return copy


@inlined
def tile_products(rows: Any, starts: Any, tiles: Any, tile: int, pairs: int) -> Any:
    """The products of the four vectors at `starts` in `rows` with the 16 of one tile."""
    a = b = c = d = splat(0)
    for pair in range(pairs):
        columns = load(tiles, (tile * pairs + pair) * LANES)
        a = a + pair_dot(columns, rows[np.uint64(starts[0] + pair)])
        b = b + pair_dot(columns, rows[np.uint64(starts[1] + pair)])
        c = c + pair_dot(columns, rows[np.uint64(starts[2] + pair)])
        d = d + pair_dot(columns, rows[np.uint64(starts[3] + pair)])
    return a, b, c, d


@inlined
def product(left: Any, left_start: int, right: Any, right_start: int, pairs: int) -> int:
    """The product of two vectors, each a multiple of 16 pairs long."""
    sums = splat(0)
    for pair in range(0, pairs, LANES):
        sums = sums + pair_dot(load(left, left_start + pair), load(right, right_start + pair))
    return total(sums)
