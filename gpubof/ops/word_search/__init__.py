"""Finding the nearest words of descriptors."""

from collections.abc import Callable

import torch

from gpubof.ops import self_check
from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel

# (n, d) descriptors and k, to the (n, k) indices and squared distances of the nearest words
Search = Callable[[torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def word_search(words: torch.Tensor, backend: str) -> Search:
    """Prepare the words once, for many searches.

    Parameters
    ----------
    words : Tensor
        (K, d), of the descriptors' dtype and on their device. The search of uint8 is exact.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Search
        It lists the nearest word first, and gives a tie to the lowest index.

    Examples
    --------
    >>> search = word_search(torch.tensor([[0], [10]], dtype=torch.uint8), "auto")
    >>> search(torch.tensor([[7]], dtype=torch.uint8), 2)
    (tensor([[1, 0]]), tensor([[ 9., 49.]]))
    """
    kernel, compact = choose_kernel("word_search", words.device, backend), is_compact(words)
    if kernel == "cpu" and compact:
        from gpubof.ops.word_search import cpu

        return cpu.WordSearch(words)
    if kernel == "cpu" and words.dtype == torch.float32:
        from gpubof.ops.word_search import cpu_float

        return cpu_float.WordSearch(words)
    if kernel == "cuda" and compact:
        from gpubof.ops.word_search import cuda

        return cuda.WordSearch(words)
    if compact and words.is_cuda and self_check.faiss_serves(words.device):
        from gpubof.ops.faiss_search import FaissSearch

        return FaissSearch(words)
    from gpubof.ops.word_search import reference

    return reference.WordSearch(words)
