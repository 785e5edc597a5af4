"""Sums of a term over the entries of every pair of vectors: the work behind all SVM kernels."""

import torch

from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.gram.block import Block
from gpubof.ops.gram.reference import PRODUCT, Term


def pair_sums(
    left: torch.Tensor, right: torch.Tensor, term: Term, backend: str = "auto"
) -> torch.Tensor:
    """Sum a term over the entries of every pair of vectors.

    Parameters
    ----------
    left, right : torch.Tensor
        float32 matrices of shape (n, D) and (m, D), on one device.
    term : {"product", "minimum", "harmonic"} or float
        x·y, min(x, y), 2·x·y / (x + y), or for a number b, ½·(|x|ᵇ + |y|ᵇ − |x − y|ᵇ).
        "minimum" and "harmonic" need entries of 0 or more.
    backend : {"auto", "fused", "library"}
        Products are always torch's own matrix product.

    Returns
    -------
    torch.Tensor
        float32 of shape (n, m).

    Examples
    --------
    >>> counts = torch.tensor([[1.0, 4.0], [3.0, 2.0]])
    >>> pair_sums(counts, counts, "minimum", "library").tolist()
    [[5.0, 3.0], [3.0, 5.0]]
    """
    kernel = "reference" if term == PRODUCT else choose_kernel("gram", left.device, backend)
    if kernel == "cpu":
        from gpubof.ops.gram.cpu import pair_sums
    elif kernel == "cuda":
        from gpubof.ops.gram.cuda import pair_sums
    else:
        from gpubof.ops.gram.reference import pair_sums
    return pair_sums(left, right, term)


def block_type(device: torch.device, backend: str = "auto") -> type[Block]:
    """The kind of block for vectors that are used many times and may have many zeros.

    Parameters
    ----------
    device : torch.device
        Where the vectors are.
    backend : {"auto", "fused", "library"}
        The fused CPU kernels store and visit only the non-zero entries.

    Returns
    -------
    type
        A subclass of `Block`.

    Examples
    --------
    >>> block = block_type(torch.device("cpu"), "library").normalised(torch.tensor([[1.0, 3.0]]), 1)
    >>> block.dense().tolist()
    [[0.25, 0.75]]
    """
    if choose_kernel("gram", device, backend) == "cpu":
        from gpubof.ops.gram.cpu import Sparse

        return Sparse
    from gpubof.ops.gram.dense import Dense

    return Dense
