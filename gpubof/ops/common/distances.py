"""Squared distances by matrix products, exact for 8-bit vectors."""

from collections.abc import Callable

import torch
from torch.nn.functional import pad

from gpubof.runtime.precision import full_precision

EXACT_WIDTH = 384  # the widest 8-bit vectors that the exact kernels take
FLOAT_WIDTH = 256  # up to this width, any sum of products of 8-bit differences is below 2²⁴
FLOAT_EXACT = 2**24  # float32 holds every whole number up to this
_HALF_EXACT = 2048  # half precision holds every whole number up to this


def is_compact(vectors: torch.Tensor) -> bool:
    """Whether these vectors are 8-bit, and narrow enough for the exact kernels."""
    return vectors.dtype == torch.uint8 and vectors.shape[-1] <= EXACT_WIDTH


def norm_shift(vectors: torch.Tensor) -> int:
    """What is taken off these vectors' squared norms, so that scores stay within ±2²⁴.

    With 128 taken off 384 entries, ‖c‖² is at most 1.5·2²² and |2·r·c| at most 3·2²².
    """
    return 2**22 if is_compact(vectors) and vectors.shape[-1] > FLOAT_WIDTH else 0


def prepared(vectors: torch.Tensor, otherwise: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Vectors in the quickest dtype that loses nothing, and their squared norms less the shift.

    In half precision they gain eight entries. The last two multiply the two halves of the other
    side's squared norm, and six zeros keep the width one that tensor cores like.
    """
    if not is_compact(vectors):
        values = vectors.to(torch.float64 if vectors.dtype == torch.uint8 else otherwise)
        return values, values.square().sum(-1)
    values = vectors.to(torch.float16 if vectors.is_cuda else torch.float32)
    values -= 128  # keeps the sum of two squared norms within float32's whole numbers
    norms = values.float().square().sum(-1)
    if shift := norm_shift(vectors):
        norms -= shift
    if values.dtype == torch.float16:
        values = pad(values, (0, 8))
        values[..., -2], values[..., -1] = _HALF_EXACT, 1
    return values, norms


def scores_against(
    columns: torch.Tensor, norms: torch.Tensor
) -> Callable[[torch.Tensor], torch.Tensor]:
    """From `prepared` (b, n, d) columns, the function of (b, m, d) rows that gives ‖c‖² − 2·r·c.

    That (b, m, n) table takes one product. A squared distance is its score, plus the row's
    prepared norm, plus twice the `norm_shift`.
    """
    if columns.dtype != torch.float16:
        return full_precision()(
            lambda rows: torch.baddbmm(norms[:, None, :], rows, columns.mT, alpha=-2)
        )
    factors = columns * -2
    factors[..., -2], factors[..., -1] = norms // _HALF_EXACT, norms % _HALF_EXACT
    return full_precision()(lambda rows: torch.bmm(rows, factors.mT, out_dtype=torch.float32))
