"""Sums of points' powers, weighted by their posteriors under a Gaussian mixture."""

import torch

from gpubof.ops.dispatch import choose_kernel


def sum_moments(
    points: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor, factors: torch.Tensor,
    cells: torch.Tensor, cell_count: int, backend: str,
) -> torch.Tensor:  # fmt: skip
    """Add each point's powers, times the softmax of their products with `factors`, to its cell.

    A point's powers are 1, x and x², for x = (point − centre)/spread.

    Parameters
    ----------
    points : Tensor
        (N, d), uint8 or float32.
    centre, spread : Tensor
        (d,) float32.
    factors : Tensor
        (K, 1 + 2d) float32, which turn the powers into the logits of the K components.
    cells : Tensor
        (N,) int64, each below `cell_count`.
    cell_count : int
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (cell_count, K, 1 + 2d) float32.

    Examples
    --------
    >>> point, one, cells = torch.tensor([[5.0]]), torch.ones(1), torch.tensor([0])
    >>> sum_moments(point, one, one, torch.zeros(2, 3), cells, 1, "auto")[0].tolist()
    [[0.5, 2.0, 8.0], [0.5, 2.0, 8.0]]
    """
    if choose_kernel("moments", points.device, backend) == "cpu":
        from gpubof.ops.moments.cpu import sum_moments as kernel
    else:
        from gpubof.ops.moments.reference import sum_moments as kernel
    return kernel(points, centre, spread, factors, cells, cell_count)
