"""Each group's sums stay in registers."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import LANES, bits, kernel, load, splat


def residual_signs(
    points: torch.Tensor, centres: torch.Tensor, rows: torch.Tensor, words: torch.Tensor,
    offsets: torch.Tensor,
) -> torch.Tensor:  # fmt: skip
    signs = np.empty((len(words), points.shape[1] // 32), np.int32)
    _signs(*map(as_array, (points, centres, rows, words, offsets)), signs.view(np.uint16))
    return torch.from_numpy(signs)


@kernel
def _signs(points: Any, centres: Any, rows: Any, words: Any, offsets: Any, signs: Any) -> None:
    width = points.shape[1]
    for group in range(len(words)):
        for part in range(width // LANES):
            centre, sums = load(centres, words[group] * width + part * LANES), splat(0)
            for at in range(offsets[group], offsets[group + 1]):
                sums = sums + load(points, rows[np.uint64(at)] * width + part * LANES) - centre
            signs[group, part] = bits(sums > 0)
