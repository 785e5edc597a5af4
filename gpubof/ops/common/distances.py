"""Squared distances by matrix products, exact for 8-bit vectors."""

import torch
from torch.nn.functional import pad

from gpubof.runtime.precision import full_precision

# Up to this width, every sum of squared 8-bit differences is a whole number below 2²⁴.
EXACT_WIDTH = 256


def is_compact(vectors: torch.Tensor) -> bool:
    """Whether float32 and int32 arithmetic are both exact for these vectors."""
    return vectors.dtype == torch.uint8 and vectors.shape[-1] <= EXACT_WIDTH


def prepared(vectors: torch.Tensor, otherwise: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Vectors in the quickest type that loses nothing, and their squared norms."""
    if not is_compact(vectors):
        values = vectors.to(torch.float64 if vectors.dtype == torch.uint8 else otherwise)
        return values, values.square().sum(-1)
    values = vectors.to(torch.float16 if vectors.is_cuda else torch.float32)
    values -= 128  # keeps the sum of two squared norms within float32's whole numbers
    return values, values.float().square().sum(-1)


@full_precision()
def scores(rows: torch.Tensor, columns: torch.Tensor, column_norms: torch.Tensor) -> torch.Tensor:
    """‖c‖² − 2·r·c for batches (b, m, d) and (b, n, d): squared distances less the rows' norms."""
    if rows.dtype != torch.float16:
        return torch.baddbmm(column_norms[:, None, :], rows, columns.mT, alpha=-2)
    # The norms ride along as two more entries, each exact in half precision, so that the table is
    # written only once. Six zeros keep the width one that tensor cores like.
    rows, columns = pad(rows, (0, 8)), pad(columns * -2, (0, 8))
    rows[..., -2], rows[..., -1] = 2048, 1
    columns[..., -2], columns[..., -1] = column_norms // 2048, column_norms % 2048
    return torch.bmm(rows, columns.mT, out_dtype=torch.float32)
