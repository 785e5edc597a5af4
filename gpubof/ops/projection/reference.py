"""The projection in torch."""

from collections.abc import Callable
from functools import partial

import torch

from gpubof.ops.common.distances import FLOAT_WIDTH, is_compact
from gpubof.ops.common.segments import row_blocks
from gpubof.runtime.precision import full_precision

CENTRE = 128  # the zero point of projected 8-bit points


def _whole_products(centred: torch.Tensor, axes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """In float32 and in int64. Wide vectors go in two parts, each of which float32 sums exactly."""
    multiply: Callable[..., torch.Tensor] = torch.mm
    if centred.is_cuda:
        centred, axes = centred.half(), axes.half()
        multiply = partial(torch.mm, out_dtype=torch.float32)
    products = multiply(centred[:, :FLOAT_WIDTH], axes[:, :FLOAT_WIDTH].T)
    whole = products.long()
    if axes.shape[1] > FLOAT_WIDTH:
        whole += multiply(centred[:, FLOAT_WIDTH:], axes[:, FLOAT_WIDTH:].T).long()
        products = whole.float()
    return products, whole


@full_precision()
def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    for part in row_blocks(descriptors, descriptors.shape[1]):
        centred = descriptors[part] - mean
        # Most GPUs are slow at float64, so it is kept to one number a point where sums are whole.
        if is_compact(descriptors):
            projected, wide = _whole_products(centred, axes)
        else:
            projected = centred @ axes.T
            wide = projected.double()
        lengths = wide.square_().sum(1, keepdim=True).double().add_(floor).sqrt_()
        projected *= lengths.reciprocal_().mul_(unit).float()
        joined = torch.cat([projected, appended[part]], 1)
        points[part] = joined.round_().add_(CENTRE) if points.dtype == torch.uint8 else joined
