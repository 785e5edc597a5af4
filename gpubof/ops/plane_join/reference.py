"""Scaling and joining the planes' descriptors in torch."""

import torch

from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK_POINTS = PerDevice(1 << 12, 1 << 20)  # whose entries are floats at one time


def join(descriptors: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    planes, count, width = descriptors.shape
    joined = descriptors.new_empty((count, planes, width))
    for block in slices(count, _BLOCK_POINTS.on(descriptors.device)):
        scaled = descriptors[:, block].float().mul_(gains[:, block, None])
        joined[block] = scaled.add_(0.5).transpose(0, 1)
    return joined.flatten(1)
