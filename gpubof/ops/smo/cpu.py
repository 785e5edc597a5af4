"""Sequential minimal optimisation, with each pass over the points in vector registers."""

from typing import Any

import numpy as np

from gpubof.ops.common.cpu_tiles import round_up
from gpubof.ops.common.simd import LANES, inlined, kernel, load, maximum, splat, store, where

_BARRED = np.float32(1e30)  # subtracted from a point's slope so that it is never chosen


def optimise_dual(
    gram: np.ndarray,
    bounds: np.ndarray,
    coefficients: np.ndarray,
    gradient: np.ndarray,
    max_steps: int,
    tolerance: float,
) -> tuple[bool, float]:
    padded = np.zeros(round_up(len(gradient), LANES), np.float32)
    padded[: len(gradient)] = gradient
    low, high = np.minimum(bounds, 0), np.maximum(bounds, 0)
    converged, bias = _optimise(gram, low, high, coefficients, padded, max_steps, tolerance)
    gradient[:] = padded[: len(gradient)]
    return converged, bias


@inlined
def _argmax(values: Any, positions: Any, scratch: Any, indices: Any) -> tuple[float, int]:
    """The largest of the lanes' maxima, and the index of its point."""
    store(scratch, 0, values)
    store(indices, 0, positions)
    lane = 0
    for other in range(1, LANES):
        lane = other if scratch[other] > scratch[lane] else lane
    return scratch[lane], indices[lane] + lane


@kernel
def _optimise(
    gram: Any, low: Any, high: Any, beta: Any, gradient: Any, max_steps: int, tolerance: float
) -> tuple[bool, float]:
    count, padded = len(beta), len(gradient)
    diagonal = np.zeros(padded, np.float32)
    first, second = np.zeros(padded, np.float32), np.zeros(padded, np.float32)
    cannot_rise, cannot_fall = np.full(padded, _BARRED), np.full(padded, _BARRED)
    scratch, indices = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
    for t in range(count):
        diagonal[t] = gram[t, t]
        cannot_rise[t] = _BARRED * (beta[t] >= high[t])
        cannot_fall[t] = _BARRED * (beta[t] <= low[t])

    flat = max(1e-12 * diagonal.max(), 1e-36)  # the least curvature, whatever the matrix's scale
    move, steps = 0.0, 0
    while True:
        # Apply the last move, and find the steepest point that may rise.
        best, positions, lowest = splat(-_BARRED), splat(0), splat(-_BARRED)
        for at in range(0, padded, LANES):
            slope = load(gradient, at) - (load(first, at) - load(second, at)) * move
            store(gradient, at, slope)
            rising = slope - load(cannot_rise, at)
            positions, best = where(rising > best, splat(at), positions), maximum(rising, best)
            lowest = maximum(splat(0.0) - slope - load(cannot_fall, at), lowest)
        top, i = _argmax(best, positions, scratch, indices)
        bottom = -_argmax(lowest, positions, scratch, indices)[0]
        if top - bottom < tolerance or steps == max_steps:
            break

        # Its partner is the one whose fall would gain most.
        for t in range(count):
            first[t] = gram[i, t]
        best, positions = splat(-_BARRED), splat(0)
        for at in range(0, padded, LANES):
            gap = maximum(splat(top) - load(gradient, at) - load(cannot_fall, at), 0.0)
            curvatures = maximum(load(diagonal, at) + diagonal[i] - load(first, at) * 2.0, flat)
            gain = gap * gap / curvatures
            positions, best = where(gain > best, splat(at), positions), maximum(gain, best)
        j = _argmax(best, positions, scratch, indices)[1]
        for t in range(count):
            second[t] = gram[j, t]

        curvature = max(diagonal[i] + diagonal[j] - 2.0 * first[j], flat)
        room_i, room_j = high[i] - beta[i], beta[j] - low[j]
        move = min((top - gradient[j]) / curvature, room_i, room_j)
        beta[i] = high[i] if move == room_i else beta[i] + move
        beta[j] = low[j] if move == room_j else beta[j] - move
        for t in (i, j):
            cannot_rise[t] = _BARRED * (beta[t] >= high[t])
            cannot_fall[t] = _BARRED * (beta[t] <= low[t])
        steps += 1

    total, free = 0.0, 0
    for t in range(count):
        if low[t] < beta[t] < high[t]:
            total, free = total + gradient[t], free + 1
    bias = total / free if free else (max(top, -1e9) + min(bottom, 1e9)) / 2
    return top - bottom < tolerance, bias
