"""VLAD's sums of 8-bit points by integer atomics, which give one result in any order."""

from functools import reduce

import torch
import triton
import triton.language as tl

from gpubof.ops.common.tuning import launch_options, tuned
from gpubof.runtime.threads import slices

TUNINGS = (32, 4), (8, 2), (128, 8)  # points of one program, and warps
_POINTS = 1 << 23  # residuals that int32 can always sum
_COLUMNS = tl.constexpr(32)  # entries of one step: a warp adds to one run of 128 bytes


@triton.jit(
    do_not_specialize=["count", "width", "word_count", "k"],
    do_not_specialize_on_alignment=["points", "words", "nearest", "cells"],
)
def _add_residuals(
    points, words, nearest, cells, sums,
    count: tl.int64, width: tl.int32, word_count: tl.int32, k: tl.int32, ROWS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    present = rows < count
    first_bins = tl.load(cells + rows, present, other=0) * word_count
    done = 0
    while done < width:
        columns = done + tl.arange(0, _COLUMNS)[None, :]
        wanted = present & (columns < width)
        point = tl.load(points + rows * width + columns, wanted, other=0).to(tl.int32)
        place = 0
        while place < k:
            word = tl.load(nearest + rows * k + place, present, other=0)
            residual = point - tl.load(words + word * width + columns, wanted, other=0).to(tl.int32)
            tl.atomic_add(sums + (first_bins + word) * width + columns, residual, wanted, "relaxed")
            place += 1
        done += _COLUMNS


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int,
) -> torch.Tensor:  # fmt: skip
    rows, warps = tuned("residuals", points.device, TUNINGS)
    points, words, nearest, cells = (t.contiguous() for t in (points, words, nearest, cells))

    def sums_of(part: slice) -> torch.Tensor:
        sums = points.new_zeros((cell_count, *words.shape), dtype=torch.int32)
        if count := part.stop - part.start:
            with torch.cuda.device_of(points):
                _add_residuals[(triton.cdiv(count, rows),)](
                    points[part], words, nearest[part], cells[part], sums,
                    count, words.shape[1], len(words), nearest.shape[1], rows,
                    **launch_options(warps),
                )  # fmt: skip
        return sums.float()

    return reduce(torch.Tensor.add_, map(sums_of, slices(len(points), _POINTS) or [slice(0, 0)]))
