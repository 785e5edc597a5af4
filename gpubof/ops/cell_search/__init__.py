"""Finding the nearest words of descriptors among the words of a few cells."""

from collections.abc import Callable

import torch

from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel

# (n, d) descriptors, the (n, p) different cells to look in and k, to the (n, k) nearest words
CellSearch = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def cell_search(words: torch.Tensor, members: torch.Tensor, backend: str) -> CellSearch:
    """Prepare words that are grouped into cells, for many searches.

    Parameters
    ----------
    words : Tensor
        (K, d), of the descriptors' dtype and on their device. The search of uint8 is exact.
    members : Tensor
        (cells, m) int64: each cell's words in ascending order, and then -1 as padding.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    CellSearch
        It lists the nearest word first, and gives a tie to the lowest index. If the cells have
        fewer than k words, the nearest is repeated.

    Examples
    --------
    >>> words = torch.tensor([[0], [6], [10]], dtype=torch.uint8)
    >>> search = cell_search(words, torch.tensor([[0, 2], [1, -1]]), "auto")
    >>> search(torch.tensor([[7]], dtype=torch.uint8), torch.tensor([[0]]), 2)
    tensor([[2, 0]])
    """
    if choose_kernel("cell_search", words.device, backend) == "cpu" and is_compact(words):
        from gpubof.ops.cell_search import cpu

        return cpu.CellSearch(words, members)
    from gpubof.ops.cell_search import reference

    return reference.CellSearch(words, members)
