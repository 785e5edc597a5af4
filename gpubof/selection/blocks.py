"""Keeping the best point of each block of an image, so that the kept points stay spread out.

An image gets exactly as many blocks as it may keep points. They tile the bounding box of its
points in rows of equal height, as nearly square as they can be; rows differ by one block at most.
"""

import numpy as np
import torch

from gpubof.core.ragged import indices_of, offsets_of, owners_of, ranks_of
from gpubof.core.records import Features
from gpubof.ops.backends import uses_numba
from gpubof.ops.common.ranking import best_of_each
from gpubof.selection.base import quota

_SLACK = 1e-5  # widens a box, so that the points on its far edges lie inside


def best_of_blocks(
    features: Features, scores: torch.Tensor, keep: float, backend: str = "auto"
) -> Features:
    """Exactly `quota(counts, keep)` points of each image. A tie goes to the earlier point.

    The places of empty blocks go to the best of the image's other points.
    """
    if keep == 1 or not len(scores):
        return features
    wanted, device = quota(features.counts, keep), features.device
    kept = (_fused_winners if uses_numba(device, backend) else _winners)(features, scores, wanted)
    points = indices_of(kept)
    missing = wanted - torch.searchsorted(points, features.offsets).diff()
    return features.keep(_topped_up(features, scores, kept, missing) if missing.any() else points)


def _fused_winners(features: Features, scores: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    from gpubof.ops.point_selection.cpu import block_winners

    kept = np.zeros(len(scores), np.bool_)
    columns = features.positions, scores, features.offsets, wanted
    block_winners(*(c.detach().contiguous().numpy() for c in columns), np.float32(_SLACK), kept)
    return torch.from_numpy(kept)


def _winners(features: Features, scores: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """(N,) whether each point is the first with its block's highest score."""
    total, count, blocks = len(scores), int(wanted.sum()), _blocks(features, wanted)
    best = scores.new_full((count,), -torch.inf).scatter_reduce_(0, blocks, scores, "amax")
    tied = (scores == best.index_select(0, blocks)).nonzero()[:, 0]
    winners = tied.new_full((count,), total).scatter_reduce_(0, blocks[tied], tied, "amin")
    kept = torch.zeros(total + 1, dtype=torch.bool, device=features.device)
    return kept.index_fill_(0, winners, True)[:total]


def _blocks(features: Features, wanted: torch.Tensor) -> torch.Tensor:
    """(N,) each point's block, numbered through all the batch's images."""
    owners = features.owners
    (x, width), (y, height) = (_from_edge(features, axis) for axis in features.positions.T)
    rows = (wanted * height / width).sqrt().round().minimum(wanted).clamp(min=1).long()
    row_offsets = offsets_of(rows)
    image = owners_of(row_offsets, int(row_offsets[-1]))
    firsts = ranks_of(row_offsets, image) * wanted[image] // rows[image] + offsets_of(wanted)[image]
    columns = firsts.diff(append=wanted.sum()[None])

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
    lengths = ((high - low) * (1 + _SLACK)).clamp(min=_SLACK)
    return values - low.index_select(0, features.owners), lengths


def _topped_up(
    features: Features, scores: torch.Tensor, kept: torch.Tensor, missing: torch.Tensor
) -> torch.Tensor:
    """The mask `kept`, with the best `missing[i]` other points of each image i."""
    offsets = offsets_of(features.counts * (missing > 0))
    owners = owners_of(offsets, int(offsets[-1]))
    points = features.offsets[owners] + ranks_of(offsets, owners)
    free = ~kept[points]
    spare, owners = points[free], owners[free]
    kept[spare[best_of_each(scores[spare], owners, missing)]] = True
    return kept
