"""VLAD's sums of residuals, and their normalisation."""

import torch

from gpubof.ops.dispatch import choose_kernel


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int, backend: str,
) -> torch.Tensor:  # fmt: skip
    """Add point − word to the point's cell, for each of its nearest words.

    Parameters
    ----------
    points, words : Tensor
        (N, d) and (K, d), both uint8 or both float32.
    nearest : Tensor
        (N, k) int64: k different words for each point.
    cells : Tensor
        (N,) int64, each below `cell_count`.
    cell_count : int
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (cell_count, K, d) float32.

    Examples
    --------
    >>> points, words = torch.tensor([[1.0], [4.0]]), torch.tensor([[2.0]])
    >>> sum_residuals(points, words, torch.tensor([[0], [0]]), torch.tensor([0, 0]), 1, "auto")
    tensor([[[1.]]])
    """
    choice = choose_kernel("residuals", points.device, backend)
    if choice == "cpu":
        from gpubof.ops.residuals.cpu import sum_residuals as kernel
    elif choice == "cuda" and points.dtype == torch.uint8:  # float atomics add in any order
        from gpubof.ops.residuals.cuda import sum_residuals as kernel
    else:
        from gpubof.ops.residuals.reference import sum_residuals as kernel
    return kernel(points, words, nearest, cells, cell_count)


def unit_roots(
    sums: torch.Tensor, weight: float, *, out: torch.Tensor, width: int, intra: float, backend: str
) -> None:
    """Take signed square roots, and divide each word's part by a power of its length.

    Parameters
    ----------
    sums : Tensor
        (images, cells, K · width) float32. A word whose sums are all zero stays zero.
    weight : float
        A factor for the result.
    out : Tensor
        The result, of the same shape.
    width : int
        The entries of one word.
    intra : float
        That power. With 1, each part has the length `weight`.
    backend : {"auto", "fused", "library"}

    Examples
    --------
    >>> out = torch.empty(1, 1, 2)
    >>> unit_roots(torch.tensor([[[9.0, -16.0]]]), 5.0, out=out, width=2, intra=1, backend="auto")
    >>> out.round()
    tensor([[[ 3., -4.]]])
    """
    if choose_kernel("residuals", sums.device, backend) == "cpu":
        from gpubof.ops.residuals.cpu import unit_roots as kernel
    else:
        from gpubof.ops.residuals.reference import unit_roots as kernel
    kernel(width, sums, weight, intra, out)
