"""The least-squares codes of locality-constrained linear coding."""

import torch

from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel


def local_codes(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, ridge: float, backend: str
) -> torch.Tensor:
    """The weights, summing to 1, that best rebuild each point from its nearest words.

    They are proportional to (C + ridge·trace(C)·I)⁻¹·1, for C = Z·Zᵀ and Z = words − point.

    Parameters
    ----------
    points, words : Tensor
        (N, d) and (K, d), both uint8 or both float32.
    nearest : Tensor
        (N, k) int64 indices of words.
    ridge : float
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (N, k) float32.

    Examples
    --------
    >>> point, words = torch.tensor([[1.0]]), torch.tensor([[0.0], [4.0]])
    >>> local_codes(point, words, torch.tensor([[0, 1]]), 1e-6, "auto")
    tensor([[0.7500, 0.2500]])
    """
    if is_compact(points) and choose_kernel("local_codes", points.device, backend) == "cpu":
        from gpubof.ops.local_codes.cpu import local_codes as kernel
    else:
        from gpubof.ops.local_codes.reference import local_codes as kernel
    return kernel(points, words, nearest, ridge)
