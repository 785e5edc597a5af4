"""Sums of points' terms, weighted by their posteriors under a mixture."""

import torch

from gpubof.ops.dispatch import choose_kernel


def add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor,
    backend: str,
) -> None:  # fmt: skip
    """Add each point's terms, times the softmax of its logits, to its cell.

    Parameters
    ----------
    totals : Tensor
        (cells, K, d) float32, which is added to.
    terms : Tensor
        (N, d) float32, with N of at least 1.
    logits : Tensor
        (N, K) float32, which may be overwritten.
    cells : Tensor
        (N,) int64.
    backend : {"auto", "fused", "library"}

    Examples
    --------
    >>> totals = torch.zeros(1, 2, 1)
    >>> add_moments(totals, torch.tensor([[4.0]]), torch.zeros(1, 2), torch.tensor([0]), "auto")
    >>> totals.flatten()
    tensor([2., 2.])
    """
    if choose_kernel("moments", terms.device, backend) == "cpu":
        from gpubof.ops.moments.cpu import add_moments as kernel
    else:
        from gpubof.ops.moments.reference import add_moments as kernel
    kernel(totals, terms, logits, cells)
