"""Iterative Keypoint Selection on a CPU.

In a fixed random order, the paper's loop keeps a point exactly when no point kept before it lies
within the threshold. So a block of points meets the representatives a tile at a time, and a point
leaves as soon as one covers it; the few survivors are then settled among themselves, in order.
"""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_tiles import ROWS, product, round_up, tile_products
from gpubof.ops.common.simd import LANES, bits, kernel, load
from gpubof.runtime.threads import thread_map

_BLOCK = 64
_FAR = 2**30  # the norm of a tile's unused places


def iks(
    descriptors: torch.Tensor, offsets: torch.Tensor, order: torch.Tensor, limit: float
) -> torch.Tensor:
    values, visits = as_array(descriptors), order.numpy()
    pairs = round_up(values.shape[1], 2 * LANES) // 2
    kept = np.zeros(len(values), np.bool_)
    edges = offsets.tolist()
    thread_map(
        lambda image: _select(values, visits[image], pairs, int(limit), kept),
        map(slice, edges[:-1], edges[1:]),
    )
    return torch.from_numpy(kept)


@kernel
def _select(descriptors: Any, order: Any, pairs: int, limit: int, kept: Any) -> None:
    room = len(order) + LANES
    tiles = np.empty(room * pairs, np.int32)  # only the pages that fill are ever touched
    norms = np.full(room, _FAR, np.int32)
    rows = np.zeros(_BLOCK * pairs, np.int32)
    entries = rows.view(np.int16)
    row_norms = np.zeros(_BLOCK, np.int64)
    alive = np.zeros(_BLOCK + ROWS, np.int64)
    chosen = 0

    for first in range(0, len(order), _BLOCK):
        left = min(_BLOCK, len(order) - first)
        for row in range(left):
            point = np.uint64(order[first + row])
            for i in range(descriptors.shape[1]):
                entries[np.uint64(2 * pairs * row + i)] = descriptors[point, i]
        for row in range(left):
            row_norms[row] = product(rows, row * pairs, rows, row * pairs, pairs)
            alive[row] = row

        for tile in range(-(-chosen // LANES)):
            tile_norms = load(norms, tile * LANES)
            survivors = 0
            for at in range(0, left, ROWS):
                four = (alive[at], alive[at + 1], alive[at + 2], alive[at + 3])
                starts = (four[0] * pairs, four[1] * pairs, four[2] * pairs, four[3] * pairs)
                products = tile_products(rows, starts, tiles, tile, pairs)
                for i in range(ROWS):
                    near = tile_norms - (products[i] << 1) < limit + 1 - row_norms[four[i]]
                    alive[np.uint64(survivors)] = four[i]
                    survivors += (bits(near) == 0) & (at + i < left)
            left = survivors
            if not left:
                break

        fresh = 0
        for at in range(left):
            row, covered = alive[at], False
            for earlier in range(fresh):
                other = alive[earlier]
                dot = product(rows, row * pairs, rows, other * pairs, pairs)
                covered |= row_norms[row] + row_norms[other] - 2 * dot <= limit
            if covered:
                continue
            tile, lane = divmod(chosen, LANES)
            if lane == 0:
                for place in range(pairs * LANES):
                    tiles[np.uint64(tile * pairs * LANES + place)] = 0
            for pair in range(pairs):
                tiles[(tile * pairs + pair) * LANES + lane] = rows[row * pairs + pair]
            norms[chosen] = row_norms[row]
            kept[order[first + row]] = True
            alive[fresh] = row
            fresh += 1
            chosen += 1
