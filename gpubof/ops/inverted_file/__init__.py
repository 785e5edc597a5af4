"""Scoring queries against an inverted file."""

import torch

from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.inverted_file.lists import Lists, Terms


def vote(terms: Terms, lists: Lists, table: torch.Tensor, backend: str) -> torch.Tensor:
    """Each term adds `weight · table[h]` to the pictures on its word's list.

    h is the number of bits in which the term's signature differs from the picture's.

    Parameters
    ----------
    terms : Terms
        Those of n queries.
    lists : Lists
        Those of m pictures.
    table : Tensor
        (bits + 1,) int64.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (n, m) int64. Whole numbers add exactly, so every kernel gives the same sums.

    Examples
    --------
    >>> t = torch.tensor
    >>> terms = Terms(t([0]), t([[0b111, 0]]), t([1]), t([0, 1]))
    >>> lists = Lists(t([0, 2]).int(), t([0, 1]).short(), t([[0b111, 0], [0b100, 0]]), 2)
    >>> vote(terms, lists, 128 - torch.arange(129), "auto").tolist()
    [[128, 126]]
    """
    if choose_kernel("inverted_file", table.device, backend) == "cpu":
        from gpubof.ops.inverted_file.cpu import vote
    else:
        from gpubof.ops.inverted_file.reference import vote
    return vote(terms, lists, table)
