"""The selection rules' arithmetic on a CPU. `gpubof.selection` has each in torch too."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpubof.core.ragged import counter_hash, scramble
from gpubof.ops.common.simd import LANES, inlined, kernel, load, maximum, minimum, splat, store

register_jitable(scramble)
_hash: Any = inlined(counter_hash)


@inlined
def _bounding_box(places: Any) -> tuple[float, float, float, float]:
    """Left, right, top and bottom. Even lanes hold x, and odd ones y."""
    low, high, whole = splat(np.inf), splat(-np.inf), places.size - places.size % LANES
    for at in range(0, whole, LANES):
        low, high = minimum(low, load(places, at)), maximum(high, load(places, at))
    lows, highs = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    store(lows, 0, low)
    store(highs, 0, high)
    for at in range(whole, places.size):
        value = places[at // 2, at % 2]
        lows[at % 2], highs[at % 2] = min(lows[at % 2], value), max(highs[at % 2], value)
    for at in range(2, LANES):
        lows[at % 2], highs[at % 2] = min(lows[at % 2], lows[at]), max(highs[at % 2], highs[at])
    return lows[0], highs[0], lows[1], highs[1]


@inlined
def _index(place: float, last: int) -> Any:
    """Within 0..last, whatever the number: kernels check no index."""
    return min(np.uint32(np.int32(place)), np.uint32(last))


@kernel
def block_winners(
    positions: Any, scores: Any, offsets: Any, wanted: Any, slack: np.float32, kept: Any
) -> None:
    """Set `kept` at the first highest score of each of an image's `wanted` blocks."""
    for image in range(len(wanted)):
        start, stop, count = offsets[image], offsets[image + 1], wanted[image]
        if count == 0:
            continue
        places, own = positions[start:stop], scores[start:stop]
        left, right, top, bottom = _bounding_box(places)
        width = max((right - left) * (np.float32(1) + slack), slack)
        height = max((bottom - top) * (np.float32(1) + slack), slack)
        rows = int(max(1, min(np.rint(np.sqrt(np.float32(count) * height / width)), count)))
        firsts = np.arange(rows + 1) * count // rows
        across, down = np.diff(firsts).astype(np.float32) / width, np.float32(rows) / height

        best, winners = np.full(count, -np.inf, np.float32), np.full(count, -1)
        blocks = np.empty(len(places), np.uint32)
        for point in range(len(places)):
            row = _index((places[point, 1] - top) * down, rows - 1)
            column = np.int32((places[point, 0] - left) * across[row])
            blocks[point] = _index(firsts[row] + column, count - 1)
        for point in range(len(places)):
            block, score = blocks[point], own[point]
            rival = best[block]
            winners[block] = max(winners[block], (point + 1) * (score > rival) - 1)
            best[block] = max(rival, score)
        for winner in winners:
            if winner >= 0:
                kept[start + winner] = True


@inlined
def _least_but(keys: Any, rank: int) -> int:
    """The uint32 with `rank` others below it, a byte at a time from the highest."""
    counts, left, count = np.empty(256, np.int64), np.empty_like(keys), len(keys)
    for shift in range(24, -1, -8):
        counts[:] = 0
        for at in range(count):
            counts[(keys[at] >> shift) & 255] += 1
        byte = found = 0
        while rank >= counts[byte]:
            rank, byte = rank - counts[byte], byte + 1
        for at in range(count):
            if (keys[at] >> shift) & 255 == byte:
                left[found], found = keys[at], found + 1
        keys, count = left, found
    return keys[0]


@kernel
def shuffle_leaders(offsets: Any, wanted: Any, seed: int, kept: Any) -> None:
    """Set `kept` at the first `wanted` points of each image in the order of `ragged.shuffled`."""
    for image in range(len(wanted)):
        own = kept[offsets[image] : offsets[image + 1]]
        count = min(wanted[image], len(own))
        if count < 1:
            continue
        keys = np.empty(len(own), np.uint32)
        for point in range(len(own)):
            keys[point] = _hash(seed, len(own), point)
        last = _least_but(keys, count - 1)
        for point in range(len(own)):
            own[point] = keys[point] <= last


@kernel
def reach_cut(values: Any, cut: float, positions: Any, kept: Any) -> None:
    """Whether the pixel of an (H, W) map that is nearest to each point is at least `cut`."""
    half, (height, width) = np.float32(0.5), values.shape
    for point in range(len(positions)):
        x = _index(max(positions[point, 0] + half, 0), width - 1)
        y = _index(max(positions[point, 1] + half, 0), height - 1)
        kept[point] = values[y, x] >= cut
