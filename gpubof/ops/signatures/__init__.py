"""Binary signatures: the signs of sums of residuals."""

import torch

from gpubof.ops.dispatch import choose_kernel


def residual_signs(
    points: torch.Tensor, centres: torch.Tensor, rows: torch.Tensor, words: torch.Tensor,
    offsets: torch.Tensor, backend: str,
) -> torch.Tensor:  # fmt: skip
    """For each group of points, the signs of the sum of their residuals from its word.

    Parameters
    ----------
    points, centres : Tensor
        (N, b) and (K, b) int32, where b is a multiple of 32. Sums wrap around as int32 does.
    rows : Tensor
        (M,) int64: the points of all the groups, group after group.
    words : Tensor
        (G,) int64: each group's centre.
    offsets : Tensor
        (G + 1,) int64: group g has the points `rows[offsets[g]:offsets[g + 1]]`.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (G, b / 32) int32. Bit i of column j is set if entry 32·j + i of the sum is above 0.

    Examples
    --------
    >>> points, centres = torch.eye(32, dtype=torch.int32), torch.zeros(1, 32, dtype=torch.int32)
    >>> rows, words, offsets = torch.tensor([0, 2]), torch.tensor([0]), torch.tensor([0, 2])
    >>> residual_signs(points, centres, rows, words, offsets, "auto").tolist()
    [[5]]
    """
    if choose_kernel("signatures", points.device, backend) == "cpu":
        from gpubof.ops.signatures.cpu import residual_signs
    else:
        from gpubof.ops.signatures.reference import residual_signs
    return residual_signs(points, centres, rows, words, offsets)
