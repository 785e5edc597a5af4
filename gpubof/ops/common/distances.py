"""Squared distances by matrix products, exact for 8-bit vectors."""

from collections.abc import Callable

import torch
from torch.nn.functional import pad

from gpubof.runtime.precision import full_precision

# Up to this width, every sum of squared 8-bit differences is a whole number below 2²⁴.
EXACT_WIDTH = 256
_HALF_EXACT = 2048  # half precision holds every whole number up to this


def is_compact(vectors: torch.Tensor) -> bool:
    """Whether float32 and int32 arithmetic are both exact for these vectors."""
    return vectors.dtype == torch.uint8 and vectors.shape[-1] <= EXACT_WIDTH


def prepared(vectors: torch.Tensor, otherwise: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Vectors in the quickest dtype that loses nothing, and their squared norms.

    In half precision they gain eight entries. The last two multiply the two halves of the other
    side's squared norm, and six zeros keep the width one that tensor cores like.
    """
    if not is_compact(vectors):
        values = vectors.to(torch.float64 if vectors.dtype == torch.uint8 else otherwise)
        return values, values.square().sum(-1)
    values = vectors.to(torch.float16 if vectors.is_cuda else torch.float32)
    values -= 128  # keeps the sum of two squared norms within float32's whole numbers
    norms = values.float().square().sum(-1)
    if values.dtype == torch.float16:
        values = pad(values, (0, 8))
        values[..., -2], values[..., -1] = _HALF_EXACT, 1
    return values, norms


def scores_against(
    columns: torch.Tensor, norms: torch.Tensor
) -> Callable[[torch.Tensor], torch.Tensor]:
    """From `prepared` (b, n, d) columns, the function of (b, m, d) rows that gives ‖c‖² − 2·r·c.

    That is the (b, m, n) table of squared distances less the rows' squared norms, in one product.
    """
    if columns.dtype != torch.float16:
        return full_precision()(
            lambda rows: torch.baddbmm(norms[:, None, :], rows, columns.mT, alpha=-2)
        )
    factors = columns * -2
    factors[..., -2], factors[..., -1] = norms // _HALF_EXACT, norms % _HALF_EXACT
    return full_precision()(lambda rows: torch.bmm(rows, factors.mT, out_dtype=torch.float32))
