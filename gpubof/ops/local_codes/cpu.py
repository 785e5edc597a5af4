"""Locality-constrained codes of 8-bit points on a CPU, one point at a time."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_products import as_table
from gpubof.ops.common.cpu_tiles import product
from gpubof.ops.common.segments import POINTS_A_THREAD
from gpubof.ops.common.simd import inlined, kernel
from gpubof.runtime.threads import slices, thread_map


def local_codes(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, ridge: float
) -> torch.Tensor:
    codes = torch.empty_like(nearest, dtype=torch.float32)
    values, chosen = as_array(points), as_array(nearest)
    padded = as_table(as_array(words), len(words), np.int16)
    thread_map(
        lambda at: _local_codes(values[at], padded, chosen[at], ridge, codes.numpy()[at]),
        slices(len(values), POINTS_A_THREAD),
    )
    return codes


@inlined
def _solve(system: Any, solved: Any) -> None:
    """system⁻¹·1 from its upper triangle. It is positive definite, so needs no pivoting."""
    k = len(solved)
    solved[:] = 1
    for i in range(k):
        system[i, i] = inverse = 1 / system[i, i]
        for j in range(i + 1, k):
            factor = system[i, j] * inverse
            solved[j] -= factor * solved[i]
            for column in range(j, k):
                system[j, column] -= factor * system[i, column]
    for i in range(k - 1, -1, -1):
        for j in range(i + 1, k):
            solved[i] -= system[i, j] * solved[j]
        solved[i] *= system[i, i]


@kernel
def _local_codes(points: Any, words: Any, nearest: Any, ridge: float, codes: Any) -> None:
    k, pairs = nearest.shape[1], words.shape[1] // 2
    rows = np.zeros(k * pairs, np.int32)
    shifted = rows.view(np.int16).reshape(k, 2 * pairs)
    system, solved = np.empty((k, k)), np.empty(k)
    for point in range(len(points)):
        trace = 0.0
        for a in range(k):
            word = np.uint64(nearest[point, a])
            for i in range(points.shape[1]):
                shifted[a, i] = words[word, i] - np.int16(points[point, i])
            for b in range(a + 1):
                system[b, a] = product(rows, a * pairs, rows, b * pairs, pairs)
            trace += system[a, a]
        for a in range(k):
            system[a, a] += ridge * trace if trace > 0 else 1
        _solve(system, solved)
        scale = 1 / solved.sum()
        for a in range(k):
            codes[point, a] = solved[a] * scale
