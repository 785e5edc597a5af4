"""The projection in torch."""

import torch

from gpubof.ops.common.distances import is_compact
from gpubof.ops.common.segments import row_blocks
from gpubof.runtime.precision import full_precision

CENTRE = 128  # the zero point of projected 8-bit points


@full_precision()
def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    for part in row_blocks(descriptors, descriptors.shape[1]):
        centred = descriptors[part] - mean
        if centred.is_cuda and is_compact(descriptors):
            projected = torch.mm(centred.half(), axes.half().T, out_dtype=torch.float32)
        else:
            projected = centred @ axes.T
        # Most GPUs are slow at float64, so it is kept to one number a point where sums are whole.
        wide = projected.long() if is_compact(descriptors) else projected.double()
        lengths = wide.square_().sum(1, keepdim=True).double().add_(floor).sqrt_()
        projected *= lengths.reciprocal_().mul_(unit).float()
        joined = torch.cat([projected, appended[part]], 1)
        points[part] = joined.round_().add_(CENTRE) if points.dtype == torch.uint8 else joined
