"""Pooling in torch. Counts are integers, since float atomics add in any order."""

import torch

from gpubof.core.records import Features
from gpubof.ops.pooling.pyramid import Pyramid


def pool(
    features: Features, words: torch.Tensor, codes: torch.Tensor | None, size: int, pyramid: Pyramid
) -> torch.Tensor:
    bins = torch.add(words, pyramid.finest_cells(features)[:, None], alpha=size).flatten()
    shape = len(features) * pyramid.side**2, size
    if codes is None:
        counts = bins.new_zeros(shape, dtype=torch.int32)
        counts.view(-1).scatter_add_(0, bins, counts.new_ones(1).expand(len(bins)))
        return pyramid.assemble(counts).flatten(1)
    largest = codes.new_zeros(shape)
    largest.view(-1).scatter_reduce_(0, bins, codes.flatten(), "amax")
    return pyramid.assemble(largest, torch.maximum).flatten(1)
