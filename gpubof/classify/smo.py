"""The SVM dual on a Gram matrix, by sequential minimal optimisation.

This is libsvm's problem, working-pair rule (Fan, Chen and Lin 2005) and stopping test, so the
solutions are libsvm's. It is written out because all classes can then share one float32 matrix,
run on all cores, and start from the solution for a smaller C.

With labels y = ±1 and coefficients β = α·y, the dual maximises y·β − ½·βᵀKβ subject to Σβ = 0 and
β between 0 and C·y. Its gradient is y − Kβ, and a point's score is Kβ + bias.
"""

from typing import Any

import numpy as np

from gpubof.ops.common.simd import LANES, inlined, kernel, load, maximum, splat, store, where

TOLERANCE = 1e-3
_BARRED = np.float32(1e30)


class Machine:
    """One binary SVM. A point with the sign 0 is held out: it is scored, but teaches nothing."""

    def __init__(self, gram: np.ndarray, signs: np.ndarray) -> None:
        self._gram = gram
        self._signs = signs.astype(np.float64)
        self._gradient = np.pad(signs.astype(np.float32), (0, -len(signs) % LANES))
        self.coefficients = np.zeros(len(signs))
        self.bias = 0.0
        self.converged = False

    def solve(self, cost: float, most_steps: int) -> None:
        """Optimise from the present solution, whose cost must have been no higher."""
        low, high = np.minimum(self._signs * cost, 0), np.maximum(self._signs * cost, 0)
        self.converged, self.bias = _optimise(
            self._gram, low, high, self.coefficients, self._gradient, most_steps
        )

    def scores(self) -> np.ndarray:
        """The decision value of every point of the Gram matrix."""
        return self._signs - self._gradient[: len(self._signs)] + self.bias


@inlined
def _peak(values: Any, places: Any, scratch: Any, indices: Any) -> tuple[float, int]:
    store(scratch, 0, values)
    store(indices, 0, places)
    lane = 0
    for other in range(1, LANES):
        lane = other if scratch[other] > scratch[lane] else lane
    return scratch[lane], indices[lane] + lane


@kernel
def _optimise(
    gram: Any, low: Any, high: Any, beta: Any, gradient: Any, most_steps: int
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
        best, places, lowest = splat(-_BARRED), splat(0), splat(-_BARRED)
        for at in range(0, padded, LANES):
            slope = load(gradient, at) - (load(first, at) - load(second, at)) * move
            store(gradient, at, slope)
            rising = slope - load(cannot_rise, at)
            places, best = where(rising > best, splat(at), places), maximum(rising, best)
            lowest = maximum(splat(0.0) - slope - load(cannot_fall, at), lowest)
        top, i = _peak(best, places, scratch, indices)
        bottom = -_peak(lowest, places, scratch, indices)[0]
        if top - bottom < TOLERANCE or steps == most_steps:
            break

        # Its partner is the one whose fall would gain most.
        for t in range(count):
            first[t] = gram[i, t]
        best, places = splat(-_BARRED), splat(0)
        for at in range(0, padded, LANES):
            gap = maximum(splat(top) - load(gradient, at) - load(cannot_fall, at), 0.0)
            curvatures = maximum(load(diagonal, at) + diagonal[i] - load(first, at) * 2.0, flat)
            gain = gap * gap / curvatures
            places, best = where(gain > best, splat(at), places), maximum(gain, best)
        j = _peak(best, places, scratch, indices)[1]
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
    return top - bottom < TOLERANCE, bias
