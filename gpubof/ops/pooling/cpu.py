"""Pooling on a CPU: one image's cells at a time, while they are in the cache."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.errors import UserError
from gpubof.core.records import Features
from gpubof.ops.common.simd import inlined, kernel
from gpubof.ops.pooling.pyramid import Pyramid


def pool(
    features: Features, words: torch.Tensor, codes: torch.Tensor | None, size: int, pyramid: Pyramid
) -> torch.Tensor:
    if not len(words) == len(features.positions) == features.offsets[len(features)]:
        raise UserError("the features' descriptors, positions and offsets do not agree")
    tallies = np.empty((pyramid.cell_count, size), np.int32 if codes is None else np.float32)
    vectors = words.new_empty((len(features), *tallies.shape), dtype=torch.float32)
    _pool(
        as_array(words), None if codes is None else as_array(codes), as_array(features.positions),
        as_array(features.offsets), features.sizes, np.array(pyramid.level_weights, np.float32),
        tallies, vectors.numpy(),
    )  # fmt: skip
    return vectors.flatten(1)


@inlined
def _place(position: float, length: float, side: int) -> Any:
    return min(max(np.int64(position / length * np.float32(side)), 0), side - 1)


@kernel
def _pool(
    words: Any, codes: Any, positions: Any, offsets: Any, sizes: Any, weights: Any,
    tallies: Any, vectors: Any,
) -> None:  # fmt: skip
    """Fill (images, cells, K) `vectors`. With no `codes`, count; `tallies` is for one image."""
    finest, counting = len(weights) - 1, codes is None
    side, size = 1 << finest, tallies.shape[1]
    for image in range(len(vectors)):
        height, width = np.float32(sizes[image, 0]), np.float32(sizes[image, 1])
        tallies[:] = 0
        for point in range(np.uint64(offsets[image]), np.uint64(offsets[image + 1])):
            row = _place(positions[point, 1], height, side)
            cell = np.uint64(side**2 // 3 + row * side + _place(positions[point, 0], width, side))
            if codes is None:
                tallies[cell, np.uint64(words[point, 0])] += 1
            else:
                for place in range(words.shape[1]):
                    word = np.uint64(words[point, place])
                    tallies[cell, word] = max(tallies[cell, word], codes[point, place])
        for depth in range(finest, -1, -1):
            across, weight = 1 << depth, weights[depth]
            for at in range(across**2):
                cell = np.uint64(across**2 // 3 + at)
                own, pooled = tallies[cell], vectors[image, cell]
                for i in range(size):
                    pooled[i] = np.float32(own[i]) * weight
                if depth:
                    row, column = at // across // 2, at % across // 2
                    parent = tallies[across**2 // 12 + row * across // 2 + column]
                    for i in range(size):
                        parent[i] = parent[i] + own[i] if counting else max(parent[i], own[i])
