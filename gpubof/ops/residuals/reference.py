"""VLAD's sums and their normalisation in torch."""

import torch

from gpubof.ops.common.segments import sum_by_bin

LEAST_SUM = 1e-30  # keeps a word without points at zero


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int,
) -> torch.Tensor:  # fmt: skip
    sums = points.new_zeros((cell_count * len(words), words.shape[1]), dtype=torch.float32)
    for chosen in nearest.T.contiguous():
        residuals = words.float().neg().index_select(0, chosen).add_(points)
        sums += sum_by_bin(residuals, torch.add(chosen, cells, alpha=len(words)), len(sums))
    return sums.view(cell_count, *words.shape)


def unit_roots(
    width: int, sums: torch.Tensor, weight: float, intra: float, out: torch.Tensor
) -> None:
    residuals = sums.unflatten(-1, (-1, width))
    magnitudes = residuals.abs()
    magnitudes /= magnitudes.sum(-1, keepdim=True).clamp_(min=LEAST_SUM).pow_(intra)
    torch.mul(magnitudes.sqrt_().copysign_(residuals).flatten(-2), weight, out=out)
