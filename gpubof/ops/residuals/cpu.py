"""VLAD's sums and their normalisation on a CPU, each in one pass."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import LANES, absolute, float_total, kernel, load, splat
from gpubof.ops.residuals.reference import LEAST_SUM


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int,
) -> torch.Tensor:  # fmt: skip
    sums = points.new_zeros((cell_count, *words.shape), dtype=torch.float32)
    _sum_residuals(*map(as_array, (points, words, nearest, cells)), sums.numpy())
    return sums


@kernel
def _sum_residuals(points: Any, words: Any, nearest: Any, cells: Any, sums: Any) -> None:
    for point in range(len(points)):
        for place in range(nearest.shape[1]):
            cell, word = np.uint64(cells[point]), np.uint64(nearest[point, place])
            for i in range(points.shape[1]):
                sums[cell, word, i] += np.float32(points[point, i]) - np.float32(words[word, i])


def unit_roots(
    width: int, sums: torch.Tensor, weight: float, intra: float, out: torch.Tensor
) -> None:
    factors = np.float32(weight), np.float32(intra)
    for own, roots in zip(as_array(sums), out.numpy(), strict=True):
        _unit_roots(own.reshape(-1, width), *factors, roots.reshape(-1, width))


@kernel
def _unit_roots(sums: Any, weight: float, intra: float, roots: Any) -> None:
    width = sums.shape[1]
    whole = width - width % LANES
    for word in range(len(sums)):
        sizes = splat(0.0)
        for at in range(0, whole, LANES):
            sizes = sizes + absolute(load(sums, word * width + at))
        size = float_total(sizes)
        for i in range(whole, width):
            size += abs(sums[word, np.uint64(i)])
        if size == 0:
            roots[word] = 0
            continue
        size = max(size, np.float32(LEAST_SUM)) ** intra
        for i in range(width):
            roots[word, i] = np.copysign(np.sqrt(abs(sums[word, i]) / size), sums[word, i]) * weight
