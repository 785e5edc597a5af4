"""`library/hinges.py` in one pass."""

from typing import Any

import numpy as np
import torch

from gpubof.ops.common.simd import LANES, float_total, kernel, load, maximum, splat, where

_RUN = 64 * LANES  # points summed in float32


def sums(
    losses: torch.Tensor, changes: torch.Tensor, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    found = _sums(*(values.contiguous().numpy() for values in (losses, changes, lengths)))
    falls, bends = torch.from_numpy(found).float()
    return falls, bends


@kernel
def _sums(losses: Any, changes: Any, lengths: Any) -> Any:
    rows, count = losses.shape
    found, whole = np.zeros((2, rows, 1)), count - count % LANES
    for row in range(rows):
        for first in range(0, whole, _RUN):
            falls = bends = splat(0.0)
            for at in range(row * count + first, row * count + min(first + _RUN, whole), LANES):
                change = load(changes, at)
                hinge = maximum(load(losses, at) - change * lengths[row, 0], 0.0)
                falls = falls + hinge * change
                bends = bends + where(hinge > 0.0, change * change, 0.0)
            found[0, row, 0] += float_total(falls)
            found[1, row, 0] += float_total(bends)
        for at in range(whole, count):
            if losses[row, at] > changes[row, at] * lengths[row, 0]:
                left = losses[row, at] - changes[row, at] * lengths[row, 0]
                found[0, row, 0] += left * changes[row, at]
                found[1, row, 0] += changes[row, at] ** 2
    return found
