"""Iterative Keypoint Selection as blocked distance masks, one program an image.

A block of points, in visiting order, meets the representatives so far a tile at a time. Its
survivors are settled from their own mask, as in the reference, and join the representatives.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gpubof.ops.common.cuda_tiles import NEVER, load_centred, padded_widths, rows_for, warps_for
from gpubof.ops.common.tuning import launch_options, tuned
from gpubof.ops.iterative_selection import reference


class Blocks(NamedTuple):
    points: int  # that are settled together
    tile: int  # representatives of one product
    warps: int


TUNINGS = Blocks(64, 64, 4), Blocks(64, 128, 4), Blocks(128, 64, 8)
_HUGE_IMAGE = 1 << 17  # points past which whole-device masks beat one multiprocessor


@triton.jit(do_not_specialize=["limit"], do_not_specialize_on_alignment=["offsets"])
def _select(
    descriptors, offsets, order, chosen_values, chosen_norms, kept, limit: tl.int32, width,
    HEAD: tl.constexpr, TAIL: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    start = tl.load(offsets + tl.program_id(0))
    stop = tl.load(offsets + tl.program_id(0) + 1)
    rows, columns = tl.arange(0, BLOCK), tl.arange(0, HEAD)[None, :]
    if TAIL:
        tail_columns = HEAD + tl.arange(0, TAIL)[None, :]
    first, end = start, start  # this image's representatives fill start..end of the scratch
    while first < stop:
        present = first + rows < stop
        points = tl.load(order + first + rows, present, other=0)
        x, norms = load_centred(descriptors, points, present, width, 0, HEAD)
        if TAIL:
            tail, tail_norms = load_centred(descriptors, points, present, width, HEAD, TAIL)
            norms += tail_norms

        nearest = tl.full([BLOCK], NEVER, tl.int32)
        tile = start
        while tile < end:
            others = tile + tl.arange(0, TILE)
            filled = others < end
            entries = chosen_values + others[:, None] * (HEAD + TAIL)
            y = tl.load(entries + columns, filled[:, None], other=0)
            y_norms = tl.load(chosen_norms + others, filled, other=NEVER)
            products = tl.dot(x, tl.trans(y), out_dtype=tl.int32)
            if TAIL:
                y_tail = tl.load(entries + tail_columns, filled[:, None], other=0)
                products = tl.dot(tail, tl.trans(y_tail), products, out_dtype=tl.int32)
            nearest = tl.minimum(nearest, tl.min(y_norms[None, :] - 2 * products, 1))
            tile += TILE

        alive = present & (nearest > limit - norms)
        chosen = alive.to(tl.int32)
        if tl.sum(chosen, 0) > 1:
            products = tl.dot(x, tl.trans(x), out_dtype=tl.int32)
            if TAIL:
                products = tl.dot(tail, tl.trans(tail), products, out_dtype=tl.int32)
            near = norms[:, None] + norms[None, :] - 2 * products <= limit
            earlier = (near & (rows[None, :] < rows[:, None])).to(tl.int32)
            changes = 1
            while changes > 0:
                revised = (alive & (tl.max(earlier & chosen[None, :], 1) == 0)).to(tl.int32)
                changes = tl.sum(revised ^ chosen, 0)
                chosen = revised

        places, new = end + tl.cumsum(chosen, 0) - 1, chosen > 0
        targets = chosen_values + places[:, None] * (HEAD + TAIL)
        tl.store(targets + columns, x, new[:, None])
        if TAIL:
            tl.store(targets + tail_columns, tail, new[:, None])
        tl.store(chosen_norms + places, norms, new)
        tl.store(kept + points, chosen.to(tl.int8), present)
        tl.debug_barrier()  # other threads read these stores in the next round
        end += tl.sum(chosen, 0)
        first += BLOCK


def iks(
    descriptors: torch.Tensor, offsets: torch.Tensor, order: torch.Tensor, limit: float
) -> torch.Tensor:
    (count, width), images, device = descriptors.shape, len(offsets) - 1, descriptors.device
    if count > _HUGE_IMAGE and int(offsets.diff().max()) > _HUGE_IMAGE:
        return reference.iks(descriptors, offsets, order, limit)
    kept = torch.empty(count, dtype=torch.int8, device=device)
    values = torch.empty((count, sum(padded_widths(width))), dtype=torch.int8, device=device)
    norms = torch.empty(count, dtype=torch.int32, device=device)
    if count:
        block, tile, warps = tuned("iterative_selection", device, TUNINGS)
        block, tile = rows_for(width, block), tile if width <= 256 else 32
        with torch.cuda.device_of(descriptors):
            _select[(images,)](
                descriptors.contiguous(), offsets.contiguous(), order, values, norms, kept,
                int(limit), width, *padded_widths(width), block, tile,
                **launch_options(warps_for(width, warps)),
            )  # fmt: skip
    return kept.view(torch.bool)
