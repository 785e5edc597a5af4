"""Choosing points on a CPU, an image at a time."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.records import Features
from gpubof.ops.common.simd import inlined, kernel
from gpubof.ops.point_selection.reference import SLACK, refuse_nan


def find_winners(features: Features, scores: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    won = np.zeros(len(scores), np.bool_)
    columns = features.positions, scores, features.offsets, blocks
    _mark_winners(*(as_array(column) for column in columns), won)
    return torch.from_numpy(won)


def find_salient(features: Features, maps: list[torch.Tensor], areas: np.ndarray) -> torch.Tensor:
    """NumPy's partition finds each map's cut many times faster than the reference's sort."""
    x, y = (features.positions.numpy(force=True) + 0.5).astype(np.intp).T
    salient = np.empty(len(x), np.bool_)
    for one, area, span in zip(maps, areas, pairwise(features.offsets.tolist()), strict=True):
        values, own = one.float().numpy(force=True), slice(*span)
        highest = np.partition(values, -area, None)[-area:]
        refuse_nan(highest.max())  # NaN sorts last
        nearest = np.ravel_multi_index((y[own], x[own]), values.shape, "clip")
        salient[own] = values.take(nearest) >= highest[0]
    return torch.from_numpy(salient)


@inlined
def _index(place: float, last: int) -> Any:
    """Truncate to an index within 0..last, even for NaN, since Numba checks no bounds."""
    return min(np.uint32(np.int32(place)), np.uint32(last))


@kernel
def _mark_winners(positions: Any, scores: Any, offsets: Any, counts: Any, won: Any) -> None:
    slack = np.float32(SLACK)
    for image in range(len(counts)):
        start, stop, count = offsets[image], offsets[image + 1], counts[image]
        if count == 0:
            continue
        places, own = positions[start:stop], scores[start:stop]
        left = right = places[0, 0]
        top = bottom = places[0, 1]
        for point in range(len(places)):
            left, right = min(left, places[point, 0]), max(right, places[point, 0])
            top, bottom = min(top, places[point, 1]), max(bottom, places[point, 1])
        width = max((right - left) * (np.float32(1) + slack), slack)
        height = max((bottom - top) * (np.float32(1) + slack), slack)
        rows = int(max(1, min(np.rint(np.sqrt(np.float32(count) * height / width)), count)))
        firsts = np.arange(rows + 1) * count // rows
        across, down = np.diff(firsts).astype(np.float32) / width, np.float32(rows) / height

        best, winners = np.full(count, -np.inf, np.float32), np.full(count, -1)
        blocks = np.empty(len(places), np.uint32)
        for point in range(len(places)):
            row = _index((places[point, 1] - top) * down, rows - 1)
            column = np.int32((places[point, 0] - left) * across[row])
            blocks[point] = _index(firsts[row] + column, count - 1)
        # Scores are unpredictable, so a new best is recorded without a branch.
        for point in range(len(places)):
            block, score = blocks[point], own[point]
            rival = best[block]
            winners[block] = max(winners[block], (point + 1) * (score > rival) - 1)
            best[block] = max(rival, score)
        for winner in winners:
            if winner >= 0:
                won[start + winner] = True
