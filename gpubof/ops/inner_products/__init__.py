"""Exact inner products of 8-bit vectors: by FAISS on a CPU, and otherwise by torch."""

import torch

from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

# No partial sum exceeds the product of two lengths, and float32 is exact up to 4096².
_LONGEST = 2048
_ENTRIES = PerDevice(1 << 21, 1 << 28)  # of the vectors that are converted together


def quantise(vectors: torch.Tensor) -> torch.Tensor:
    """(n, D) float64 vectors as int8, each scaled up as far as exact products allow."""
    scales = torch.minimum(127 / vectors.abs().amax(1), _LONGEST / vectors.norm(dim=1))
    # Rounding at most doubles an entry, and so the length.
    return (vectors * scales.nan_to_num(posinf=0)[:, None]).round().to(torch.int8)


@full_precision()
def inner_products(queries: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    """The products of all pairs of vectors from `quantise`, which every device gives alike.

    Parameters
    ----------
    queries, vectors : Tensor
        (n, D) and (m, D) int8, on one device.

    Returns
    -------
    Tensor
        (n, m) float32.

    Examples
    --------
    >>> vectors = torch.tensor([[1, 2], [-3, 4]], dtype=torch.int8)
    >>> inner_products(vectors[:1], vectors).tolist()
    [[5.0, 5.0]]
    """
    rows = queries.float()
    products = rows.new_empty((len(queries), len(vectors)))
    for part in slices(len(vectors), _ENTRIES.on(rows.device) // vectors.shape[1]):
        block = vectors[part].float()
        products[:, part] = _with_faiss(rows, block) if rows.is_cpu else rows @ block.T
    return products


def _with_faiss(rows: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
    import faiss  # it brings an OpenMP runtime of its own, so only where it is used

    faiss.omp_set_num_threads(torch.get_num_threads())
    found = faiss.knn(rows.numpy(), block.numpy(), len(block), faiss.METRIC_INNER_PRODUCT)
    products, places = map(torch.from_numpy, found)
    return torch.empty_like(products).scatter_(1, places, products)
