"""Keeping the best point of each block of an image, so that the kept points stay spread out."""

import torch

from gpubof.core.ragged import indices_of
from gpubof.core.records import Features
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.point_selection import block_winners
from gpubof.selection.base import leading_points, quota


def best_of_blocks(
    features: Features, scores: torch.Tensor, keep: float, backend: str = "auto"
) -> Features:
    """Exactly `quota(counts, keep)` points of each image. A tie goes to the earlier point.

    An image has one block for each point that it keeps. The places of empty blocks go to the best
    of the image's other points.
    """
    if keep == 1 or not len(scores):
        return features
    wanted = quota(features.counts, keep)
    kept = block_winners(features, scores, wanted, backend)
    winners = indices_of(kept)
    short = torch.searchsorted(winners, features.offsets).diff() < wanted
    if not short.any():
        return features.keep(winners)
    # Only the images with empty blocks are sorted, with their winners first.
    points, owners = leading_points(features, features.counts * short)
    ranked = best_of_each(scores[points].masked_fill_(kept[points], torch.inf), owners, wanted)
    return features.keep(kept.index_fill_(0, points[ranked], True))
