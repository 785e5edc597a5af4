"""Locality-constrained codes in torch, as a batch of small linear systems."""

import torch

from gpubof.ops.common.segments import row_blocks
from gpubof.runtime.precision import full_precision


@full_precision()
def local_codes(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, ridge: float
) -> torch.Tensor:
    codes, k = torch.empty_like(nearest, dtype=torch.float32), nearest.shape[1]
    words = words.float()
    for part in row_blocks(points, k * max(k, points.shape[1])):
        shifted = words[nearest[part]].sub_(points[part, None])
        system = (shifted @ shifted.mT).double()
        diagonal = system.diagonal(dim1=1, dim2=2)
        trace = diagonal.sum(1, keepdim=True)
        diagonal += torch.where(trace > 0, ridge * trace, 1)
        solved = torch.linalg.solve_ex(system, torch.ones_like(system[:, :, :1]))[0][:, :, 0]
        codes[part] = solved / solved.sum(1, keepdim=True)
    return codes
