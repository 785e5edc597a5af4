"""The mixture's moments on a CPU, which visits only the components that a point belongs to."""

from functools import partial
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_products import add_multiple, as_table, products
from gpubof.ops.common.cpu_tiles import aligned, aligned_empty, round_up
from gpubof.ops.common.simd import (
    LANES,
    bits,
    float_total,
    inlined,
    kernel,
    load,
    maximum,
    splat,
    store,
    where,
)
from gpubof.ops.common.simd_lists import append_places, largest
from gpubof.ops.moments.reference import FAINTEST
from gpubof.runtime.threads import slices, thread_imap

_PART = 1 << 13  # points with totals of their own, so that no sum depends on the threads
_BLOCK = 32  # points that meet 32 components while both are in the cache
_NEVER = -3e38  # the logit of a component that only fills a vector


def sum_moments(
    points: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor, factors: torch.Tensor,
    cells: torch.Tensor, cell_count: int,
) -> torch.Tensor:  # fmt: skip
    (count, width), totals = factors.shape, factors.new_zeros((cell_count, *factors.shape))
    values, owners, standard = as_array(points), as_array(cells), map(as_array, (centre, spread))
    padded, pitch = round_up(count, 2 * LANES), round_up(width, LANES)
    table = np.pad(as_array(factors), ((0, padded - count), (0, 0)))
    table[count:, 0] = _NEVER
    mixture = *standard, aligned(table.reshape(-1, LANES, width).swapaxes(1, 2))

    def sum_part(at: slice) -> tuple[int, np.ndarray]:
        own = owners[at] - (first := owners[at].min())
        sums = as_table(table[:0], (own.max() + 1) * padded, np.float32)
        memory = as_table(table[:0], _BLOCK, np.float32), aligned_empty(_BLOCK * padded, np.float32)
        _sum_moments(values[at], own, *mixture, *memory, np.empty(padded + LANES, np.int32), sums)
        return first, sums.reshape(-1, padded, pitch)[:, :count, :width]

    for first, sums in thread_imap(sum_part, slices(len(values), _PART)):
        totals.numpy()[first : first + len(sums)] += sums
    return totals


@inlined
def _exp(x: Any) -> Any:
    """For −16 ≤ x ≤ 0, to within 3·10⁻⁶: a short series for x/32, squared five times."""
    u = x * (1 / 32)
    square = u * u
    result = square * (u * (1 / 6) + 0.5 + square * (1 / 24)) + u + 1
    for _ in range(5):
        result = result * result
    return result


@partial(kernel, _nrt=False)  # it allocates nothing, and so need not count references
def _sum_moments(
    points: Any, cells: Any, centre: Any, spread: Any, factors: Any, powers: Any, logits: Any,
    found: Any, sums: Any,
) -> None:  # fmt: skip
    """The components lie in the lanes of `factors`, and each has a padded row of `sums` a cell."""
    width, size = len(centre), len(logits) // _BLOCK
    depth = 1 + 2 * width
    for first in range(0, len(points), _BLOCK):
        present = min(_BLOCK, len(points) - first)
        for row in range(present):
            powers[row, 0], point = 1, np.uint64(first + row)
            for i in range(width):
                x = (np.float32(points[point, i]) - centre[i]) / spread[i]
                powers[row, np.uint64(1 + i)], powers[row, np.uint64(1 + width + i)] = x, x * x
        for at in range(0, size, 2 * LANES):
            starts = at * depth, (at + LANES) * depth
            for row in range(0, present, 4):
                tile = products(factors, starts, powers, (row, row + 1, row + 2, row + 3), depth)
                for i in range(8):
                    store(logits, (row + (i >> 1)) * size + at + (i & 1) * LANES, tile[i])
        for row in range(present):
            start, peaks, masses, count = row * size, splat(_NEVER), splat(0.0), 0
            for at in range(start, start + size, LANES):
                peaks = maximum(load(logits, at), peaks)
            peak = largest(peaks)
            for at in range(0, size, LANES):
                gaps = load(logits, start + at) - peak
                shares = where(gaps > -FAINTEST, _exp(gaps), 0)
                store(logits, start + at, shares)
                masses, count = (
                    masses + shares,
                    append_places(found, count, bits(gaps > -FAINTEST), at),
                )
            scale, cell = np.float32(1) / float_total(masses), cells[np.uint64(first + row)]
            for i in range(count):
                posterior = logits[np.uint64(start + found[i])] * scale
                add_multiple(sums, cell * size + found[i], powers, row, posterior)
