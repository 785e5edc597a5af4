"""A sweep of coordinate descent, with a class in each lane.

With β = α·y, the table holds Σ β·x and `total` is Σ β. The weights of the centred vectors are then
w = table − total·μ, and a score is table·x + total·(μ·μ − x·μ) + offset, in which the offset has
gathered the bias and −table·μ.
"""

from typing import Any

import numpy as np
from numba import uint64

from gpubof.ops.common.simd import (
    LANES,
    absolute,
    bits,
    inlined,
    kernel,
    load,
    maximum,
    splat,
    store,
)
from gpubof.ops.common.simd_memory import prefetch

_OVERSHOOT = 1.5  # any factor between 0 and 2 converges
_NEAR = 0.1  # of a margin of 1
_FETCHED = 256  # entries of a row; the processor fetches the rest once it sees them being read


@kernel
def products_with(indptr: Any, indices: Any, data: Any, mean: Any) -> Any:
    products, mean_square = np.empty((len(indptr) - 1, 2), np.float32), 0.0
    for value in mean:
        mean_square += np.float64(value) * value
    for row in range(len(products)):
        along = square = 0.0
        for at in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            value = np.float64(data[at])
            along, square = along + value * mean[uint64(indices[at])], square + value * value
        products[row, 0], products[row, 1] = along, max(square - 2 * along + mean_square, 0.0)
    return products


@inlined
def _term(indices: Any, data: Any, at: Any, table: Any) -> Any:
    return load(table, np.int64(indices[uint64(at)]) * LANES) * data[uint64(at)]


@inlined
def _row_times(indices: Any, data: Any, start: int, stop: int, table: Any) -> Any:
    a = b = c = d = splat(0.0)
    rest = stop - (stop - start) % 4
    for at in range(start, rest, 4):
        a, b = a + _term(indices, data, at, table), b + _term(indices, data, at + 1, table)
        c, d = c + _term(indices, data, at + 2, table), d + _term(indices, data, at + 3, table)
    for at in range(rest, stop):
        a = a + _term(indices, data, at, table)
    return a + b + (c + d)


@kernel
def sweep(
    indptr: Any, indices: Any, data: Any, points: Any, products: Any, order: Any,
    mean_square: float, C: float, state: Any, table: Any, sums: Any, near: Any,
) -> None:  # fmt: skip
    ridge = 0.5 / C  # which the squared hinge adds to the Gram matrix's diagonal
    stiffness = 0.01 + ridge / 2  # how far the bias follows Σ β; more would shorten every step
    total, offset = load(sums, 0), load(sums, LANES)
    gap = objective = splat(0.0)
    for turn in range(len(order)):
        if turn + 4 < len(order):
            later, soon = order[turn + 4], order[turn + 2]
            prefetch(indptr, later)
            prefetch(points, later)
            prefetch(products, 2 * later)
            prefetch(state, 2 * LANES * points[soon])
            prefetch(state, 2 * LANES * points[soon] + LANES)
            for at in range(indptr[soon], min(indptr[soon + 1], indptr[soon] + _FETCHED), LANES):
                prefetch(data, at)
                prefetch(indices, at)

        row = order[turn]
        start, stop, place = indptr[row], indptr[row + 1], 2 * LANES * points[row]
        along, square = products[row, 0], products[row, 1]
        alpha, sign = load(state, place), load(state, place + LANES)
        score = _row_times(indices, data, start, stop, table)
        score = score + total * (mean_square + stiffness - along) + offset
        size = absolute(sign)
        slack = size - sign * score
        hinge = maximum(slack, 0.0)
        gap = gap + hinge * hinge * C + alpha * (alpha * (ridge / 2) - slack)

        curvature = sign * sign * (square + stiffness) + ridge
        updated = maximum(alpha + (slack - alpha * ridge) * _OVERSHOOT / curvature, 0.0)
        objective = objective + updated * size * 0.5  # which it equals at the optimum
        near[turn] = bits(updated + maximum(slack + size * _NEAR, 0.0) > 0.0) != 0
        change = (updated - alpha) * sign
        if bits(absolute(change) > 0.0):
            store(state, place, updated)
            total, offset = total + change, offset - change * along
            for entry in range(uint64(start), uint64(stop)):
                target = np.int64(indices[entry]) * LANES
                store(table, target, load(table, target) + change * data[entry])
    store(sums, 0, total)
    store(sums, LANES, offset + total * stiffness)
    store(sums, 2 * LANES, gap)
    store(sums, 3 * LANES, objective)
