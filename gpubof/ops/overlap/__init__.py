"""Comparing pairs of aligned thumbnails where they overlap. Torch serves every device."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, grid_sample, pad

# Sizes are in pixels of the halved thumbnails.
_CELL, _BLOCK = 8, 4  # the sides of the squares for detail, and for grey levels
_RIM = 2  # of the overlap, into which a copy's border bleeds
_NOISE = 1.0  # a variance in grey levels. Detail that is weaker than this counts for little
_MOST_BLOCKS = 0.6  # the others may lie under a caption


class Agreement(NamedTuple):
    """(n,) figures for n pairs. Differences are in grey levels."""

    overlap: np.ndarray  # the share of the inner thumbnail that lies within the outer
    correlation: np.ndarray  # of fine detail, from 0 to 1
    largest_difference: np.ndarray  # of any pixel
    usual_difference: np.ndarray  # which 60% of the blocks do not exceed
    toned_difference: np.ndarray  # the same, after matching the two histograms


def compare_overlaps(inner: torch.Tensor, outer: torch.Tensor, maps: torch.Tensor) -> Agreement:
    """Warp each outer thumbnail onto its inner one, halve both, and compare them.

    Parameters
    ----------
    inner, outer : (n, s, s) uint8 tensors
        s is a multiple of 16.
    maps : (n, 2, 3) float32 tensor
        Affine maps from inner to outer, for x and y that run from 0 to 1 across a thumbnail.

    Examples
    --------
    >>> noise = torch.randint(200, (1, 32, 32), dtype=torch.uint8)
    >>> flip = torch.tensor([[[-1.0, 0, 1], [0, 1, 0]]])
    >>> np.round(compare_overlaps(noise, noise.flip(2) + 9, flip), 2).ravel().tolist()
    [1.0, 1.0, 9.0, 9.0, 0.0]
    """
    side = inner.shape[1]
    centres = (torch.arange(side, device=inner.device) + 0.5) / side
    across, down, shift = (2 * maps[:, None, None]).unbind(4)
    grid = (across * centres[:, None] + (shift - 1)) + down * centres[:, None, None]
    warped = grid_sample(outer[:, None].float(), grid, padding_mode="border", align_corners=False)
    both = avg_pool2d(torch.cat([inner[:, None], warped], 1), 2)
    inside = avg_pool2d((torch.maximum(*grid.abs().unbind(3)) <= 1)[:, None].float(), 2)
    usable = avg_pool2d(inside, 2 * _RIM + 1, 1, _RIM) == 1
    largest = (both.diff(dim=1).abs() * inside).amax((1, 2, 3))
    figures = inside.mean((1, 2, 3)), _correlation(both, usable), largest, *_levels(both, usable)
    return Agreement(*torch.stack(figures).numpy(force=True))


def _correlation(both: torch.Tensor, usable: torch.Tensor) -> torch.Tensor:
    """The correlation of the detail that a 3 × 3 mean removes, as a weighted mean over cells.

    A caption spoils only its own cells, however bright it is. A cell weighs less if it is flat in
    both pictures, and if it is near the edge, where captions, logos and frames lie.
    """
    detail = (both - avg_pool2d(pad(both, (1,) * 4, "replicate"), 3, 1)) * usable
    products = [usable, detail.square(), detail[:, :1] * detail[:, 1:]]
    filled, *sums = avg_pool2d(torch.cat(products, 1), _CELL).unbind(1)
    first, second, covariance = (total / filled.clamp(min=1e-3) for total in sums)
    correlations = covariance / ((first + _NOISE / 20) * (second + _NOISE / 20)).sqrt()
    cells = filled.shape[1]
    window = torch.sin((torch.arange(cells, device=both.device) + 0.5) * (torch.pi / cells))
    variances = torch.maximum(first, second)
    weights = filled * window * window[:, None] * variances / (variances + _NOISE)
    return (weights * correlations.clamp(min=0)).sum((1, 2)) / (weights.sum((1, 2)) + 1e-3)


def _levels(both: torch.Tensor, usable: torch.Tensor) -> list[torch.Tensor]:
    """The usual difference of the blocks' means: as they are, and under the best tone curve."""
    unusable = avg_pool2d(usable.float(), _BLOCK).flatten(2) < 1
    means = avg_pool2d(both, _BLOCK).flatten(2).masked_fill_(unusable, torch.inf)
    ordered, order = means.sort(dim=2, stable=True)
    first, second = means.unbind(1)
    differences = torch.stack([first - second, ordered[:, 1] - second.gather(1, order[:, 0])], 1)
    differences = differences.abs_().nan_to_num_(nan=torch.inf).sort(dim=2).values
    rank = ((~unusable).sum(2, keepdim=True) * _MOST_BLOCKS).long()
    return [*differences.gather(2, rank.expand(-1, 2, 1))[..., 0].T]
