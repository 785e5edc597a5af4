"""Mixing R, G and B in torch."""

import numpy as np
import torch

from gpubof.ops.colour_planes.spaces import SHIFT


def mix(rgb: torch.Tensor, mixtures: np.ndarray) -> torch.Tensor:
    planes = rgb.new_empty((len(mixtures), len(rgb)))
    for plane, (*weights, offset) in zip(planes, mixtures.tolist(), strict=True):
        sums = torch.full_like(plane, offset, dtype=torch.int32)
        for values, weight in zip(rgb.T, weights, strict=True):
            if weight:
                sums.add_(values, alpha=weight)
        plane.copy_(sums.bitwise_right_shift_(SHIFT))
    return planes
