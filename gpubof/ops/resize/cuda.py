"""Resizing a batch of any sizes in one launch. Each program fills a block of one image."""

import numpy as np
import torch
import triton
import triton.language as tl

from gpubof.core.ragged import owners_of, starts_of, upload
from gpubof.ops.common.tuning import launch_options, tuned

TUNINGS = (256, 4), (128, 4), (1024, 8)  # pixels of one program, and warps
# The columns of the table of images.
_SOURCE, _HEIGHT, _WIDTH, _TARGET, _ROWS, _ACROSS, _BLOCK, _COLUMNS = map(tl.constexpr, range(8))


@triton.jit
def _window(index, old, new):
    """The first old pixel that a new one draws on, its offset from the centre, and the reach."""
    reach = 2 * tl.maximum(old, new)
    centre = (2 * index + 1) * old
    first = tl.maximum(centre - reach + new, 0) // (2 * new)
    return first, ((2 * first + 1) * new - centre).to(tl.int32), reach.to(tl.int32)


@triton.jit(do_not_specialize_on_alignment=["pixels"])
def _resize(pixels, table, owners, resized, BLOCK: tl.constexpr):
    entry = table + tl.load(owners + tl.program_id(0)) * _COLUMNS
    image = pixels + tl.load(entry + _SOURCE)
    height, width = tl.load(entry + _HEIGHT), tl.load(entry + _WIDTH)
    rows, across = tl.load(entry + _ROWS), tl.load(entry + _ACROSS)
    index = (tl.program_id(0) - tl.load(entry + _BLOCK)) * BLOCK + tl.arange(0, BLOCK)
    present = index < rows * across
    top, first_dy, reach_y = _window(index // across, height, rows)
    left, first_dx, reach_x = _window(index % across, width, across)
    step_y, step_x = 2 * rows.to(tl.int32), 2 * across.to(tl.int32)

    total, mass = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int64)
    i = 0
    while i * step_y < 2 * reach_y:
        row_weight = tl.maximum(reach_y - tl.abs(first_dy + i * step_y), 0).to(tl.int64)
        row, row_inside = image + (top + i) * width + left, present & (top + i < height)
        j = 0
        while j * step_x < 2 * reach_x:
            inside = row_inside & (left + j < width)
            weight = tl.maximum(reach_x - tl.abs(first_dx + j * step_x), 0)
            weight = tl.where(inside, weight, 0) * row_weight
            total += weight * tl.load(row + j, inside, other=0).to(tl.int64)
            mass += weight
            j += 1
        i += 1
    value = (2 * total + mass) // tl.maximum(2 * mass, 1)
    tl.store(resized + tl.load(entry + _TARGET) + index, value.to(tl.uint8), present)


def resize(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray
) -> torch.Tensor:
    block, warps = tuned("resize", pixels.device, TUNINGS)
    places, blocks = starts_of(targets.prod(1)), starts_of(-(-targets.prod(1) // block))
    resized = pixels.new_empty(int(places[-1]))
    if not len(resized):
        return resized
    table = np.column_stack([starts, sizes, places[:-1], targets, blocks[:-1]]).astype(np.int64)
    owners = owners_of(upload(blocks, pixels.device), int(blocks[-1]))
    with torch.cuda.device_of(pixels):
        _resize[(len(owners),)](
            pixels, upload(table, pixels.device), owners, resized, block, **launch_options(warps)
        )
    return resized
