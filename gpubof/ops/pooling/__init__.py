"""Pooling words over a spatial pyramid, by counting them or by their largest codes."""

import torch

from gpubof.core.records import Features
from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.pooling.pyramid import Pyramid


def pool(
    features: Features, words: torch.Tensor, codes: torch.Tensor | None, size: int,
    pyramid: Pyramid, backend: str,
) -> torch.Tensor:  # fmt: skip
    """Each word's largest code in each cell or, with no codes, its count there.

    Parameters
    ----------
    features : Features
        Gives the points' positions and images.
    words : Tensor
        (N, k) int64 indices, each below `size`. Counting takes k = 1.
    codes : Tensor or None
        (N, k) float32. A negative code counts as 0.
    size : int
        The number of words.
    pyramid : Pyramid
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (images, cells · size) float32, with each level times its weight.

    Examples
    --------
    >>> features = Features.of([torch.ones(3, 1)], [torch.ones(3, 2)], [(9, 9)])
    >>> pool(features, torch.tensor([[1], [0], [1]]), None, 2, Pyramid(0), "auto")
    tensor([[1., 2.]])
    """
    if choose_kernel("pooling", features.device, backend) == "cpu":
        from gpubof.ops.pooling.cpu import pool as kernel
    else:
        from gpubof.ops.pooling.reference import pool as kernel
    return kernel(features, words, codes, size, pyramid)
