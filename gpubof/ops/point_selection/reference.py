"""Choosing points in torch, with no step for each image."""

import math

import numpy as np
import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import offsets_of, owners_of, ranks_of, starts_of, upload
from gpubof.core.records import Features
from gpubof.ops.common.ranking import best_first

SLACK = 1e-5  # widens a bounding box, so that the points on its far edges lie inside


def find_winners(features: Features, scores: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    total, block = len(scores), _block_indices(features, blocks)
    points = torch.arange(total, device=features.device)
    best = torch.full_like(scores, -torch.inf).scatter_reduce_(0, block, scores, "amax")
    tied = points.where(scores == best.index_select(0, block), total)
    first = torch.full_like(points, total).scatter_reduce_(0, block, tied, "amin")
    return first.index_select(0, block) == points


def find_salient(features: Features, maps: list[torch.Tensor], areas: np.ndarray) -> torch.Tensor:
    values, sizes = torch.cat([one.reshape(-1) for one in maps]).float(), [m.shape for m in maps]
    refuse_nan(float(values.max()))
    starts = starts_of(np.prod(sizes, 1))
    order = best_first(values, owners_of(upload(starts, values.device), len(values)))
    cuts = values[order[upload(starts[:-1] + areas - 1, values.device)]]
    table = upload(np.column_stack([starts[:-1], sizes]), features.device)
    start, height, width = table.index_select(0, features.owners).T
    x, y = (features.positions + 0.5).clamp_(min=0).long().T
    nearest = start + y.minimum(height - 1) * width + x.minimum(width - 1)
    return values[nearest] >= cuts[features.owners]


def refuse_nan(maximum: float) -> None:
    if math.isnan(maximum):
        raise UserError("the saliency model's maps gave NaN")


def _block_indices(features: Features, blocks: torch.Tensor) -> torch.Tensor:
    """(N,) each point's block, numbered through all the batch's images."""
    owners = features.owners
    (x, width), (y, height) = (_from_edge(features, axis) for axis in features.positions.T)
    rows = (blocks * height / width).sqrt().round().minimum(blocks).clamp(min=1).long()
    row_offsets = offsets_of(rows)
    image = owners_of(row_offsets, int(row_offsets[-1]))
    firsts = ranks_of(row_offsets, image) * blocks[image] // rows[image] + offsets_of(blocks)[image]
    columns = firsts.diff(append=blocks.sum()[None])

    row = y.mul_((rows / height).index_select(0, owners)).long()
    row += row_offsets.index_select(0, owners)
    column = x.mul_((columns / width[image]).index_select(0, row)).long()
    return column.add_(firsts.index_select(0, row))


def _from_edge(features: Features, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Coordinates from the start of each image's bounding box, and the boxes' lengths."""
    values = values.contiguous()
    low, high = (
        torch.segment_reduce(values, end, offsets=features.offsets, unsafe=True)
        for end in ("min", "max")
    )
    lengths = ((high - low) * (1 + SLACK)).clamp(min=SLACK)
    return values - low.index_select(0, features.owners), lengths
