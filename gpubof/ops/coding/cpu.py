"""The encoders' arithmetic on a CPU, one point at a time. `library/coding.py` defines each."""

import math
from typing import Any

import numpy as np
import torch

from gpubof.ops.coding import reference
from gpubof.ops.coding.reference import CENTRE, FAINTEST, LEAST_SUM
from gpubof.ops.common.cpu_tiles import ROWS, as_pairs, as_tiles, product, round_up, tile_products
from gpubof.ops.common.distances import is_compact
from gpubof.ops.common.simd import LANES, absolute, float_total, inlined, kernel, load, splat, store
from gpubof.runtime.threads import slices, thread_map

_SHARE = 1 << 14  # points worth a thread


def _array(values: torch.Tensor) -> np.ndarray:
    return values.contiguous().numpy()


def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    if not (is_compact(descriptors) and is_compact(points)):
        return reference.project(descriptors, mean, axes, floor, unit, appended, points)
    tiles = as_tiles(_array(axes), round_up(len(axes), LANES), round_up(axes.shape[1], 2))
    values, centre, extra = _array(descriptors), _array(mean.short()), _array(appended)
    thread_map(
        lambda at: _project(values[at], centre, tiles, floor, unit, extra[at], points.numpy()[at]),
        slices(len(values), _SHARE),
    )


@kernel
def _project(
    descriptors: Any, mean: Any, tiles: Any, floor: float, unit: float, appended: Any, points: Any
) -> None:
    count, width = descriptors.shape
    pairs, kept = (width + 1) // 2, points.shape[1] - appended.shape[1]
    padded = len(tiles) // pairs
    rows = np.zeros(ROWS * pairs, np.int32)
    entries = rows.view(np.int16).reshape(ROWS, 2 * pairs)
    turned = np.empty((ROWS, padded), np.int32)
    for first in range(0, count, ROWS):
        present = min(ROWS, count - first)
        for row in range(present):
            for i in range(width):
                entries[row, i] = np.int16(descriptors[np.uint64(first + row), i]) - mean[i]
        for tile in range(padded // LANES):
            sums = tile_products(rows, (0, pairs, 2 * pairs, 3 * pairs), tiles, tile, pairs)
            for row in range(ROWS):
                store(turned, row * padded + tile * LANES, sums[row])
        for row in range(present):
            point, energy = np.uint64(first + row), 0
            for i in range(padded):
                energy += np.int64(turned[row, i]) * turned[row, i]
            gain = np.float32(1 / math.sqrt(energy + floor) * unit)
            for i in range(kept):
                points[point, i] = np.int32(np.rint(np.float32(turned[row, i]) * gain)) + CENTRE
            for i in range(appended.shape[1]):
                points[point, kept + i] = np.int32(np.rint(appended[point, i])) + CENTRE


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int,
) -> torch.Tensor:  # fmt: skip
    sums = points.new_zeros((cell_count, *words.shape), dtype=torch.float32)
    _sum_residuals(*map(_array, (points, words, nearest, cells)), sums.numpy())
    return sums


@kernel
def _sum_residuals(points: Any, words: Any, nearest: Any, cells: Any, sums: Any) -> None:
    for point in range(len(points)):
        for place in range(nearest.shape[1]):
            cell, word = np.uint64(cells[point]), np.uint64(nearest[point, place])
            for i in range(points.shape[1]):
                sums[cell, word, i] += np.float32(points[point, i]) - np.float32(words[word, i])


def unit_roots(width: int, sums: torch.Tensor, weight: float, out: torch.Tensor) -> None:
    for own, roots in zip(_array(sums), out.numpy(), strict=True):
        _unit_roots(own.reshape(-1, width), np.float32(weight), roots.reshape(-1, width))


@kernel
def _unit_roots(sums: Any, weight: float, roots: Any) -> None:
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
        size = max(size, np.float32(LEAST_SUM))
        for i in range(width):
            roots[word, i] = np.copysign(np.sqrt(abs(sums[word, i]) / size), sums[word, i]) * weight


def add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor
) -> None:
    _add_moments(totals.numpy(), *map(_array, (terms, logits, logits.amax(1), cells)))


@kernel
def _add_moments(totals: Any, terms: Any, logits: Any, largest: Any, cells: Any) -> None:
    found = np.empty(logits.shape[1], np.uint64)
    shares = np.empty(logits.shape[1], np.float32)
    for point in range(len(terms)):
        count, peak, mass = 0, largest[point], np.float32(0)
        for component in range(logits.shape[1]):
            found[np.uint64(count)] = component
            count += logits[point, component] - peak > np.float32(-FAINTEST)
        for at in range(count):
            shares[at] = np.exp(logits[point, found[at]] - peak)
            mass += shares[at]
        for at in range(count):
            cell, component, posterior = np.uint64(cells[point]), found[at], shares[at] / mass
            for i in range(terms.shape[1]):
                totals[cell, component, i] += posterior * terms[point, i]


def local_codes(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, ridge: float
) -> torch.Tensor:
    if not is_compact(points):
        return reference.local_codes(points, words, nearest, ridge)
    codes = torch.empty_like(nearest, dtype=torch.float32)
    values, chosen = _array(points), _array(nearest)
    padded = as_pairs(_array(words), len(words), round_up(words.shape[1], 2 * LANES)).view(np.int16)
    thread_map(
        lambda at: _local_codes(values[at], padded, chosen[at], ridge, codes.numpy()[at]),
        slices(len(values), _SHARE),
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
