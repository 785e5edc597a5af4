"""Comparing pairs of aligned thumbnails where they overlap. Torch serves every device."""

import torch
from torch.nn.functional import avg_pool2d, grid_sample, max_pool2d, pad

_CELL = 8  # the side of a cell, in pixels of the halved thumbnails
_NOISE = 1.0  # a variance in grey levels. Detail that is weaker than this counts for little


def compare_overlaps(inner: torch.Tensor, outer: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    """Warp each outer thumbnail onto its inner one, halve both, and compare their fine detail.

    Detail is what a 3 × 3 mean removes. It is correlated cell by cell, so that a caption spoils
    only its own cells, however bright it is. A cell weighs less if it is flat in both pictures, and
    if it is near the edge, where captions, logos and frames lie.

    Parameters
    ----------
    inner, outer : (n, s, s) uint8 tensors
        s is a multiple of 16.
    maps : (n, 2, 3) float32 tensor
        Affine maps from inner to outer, for x and y that run from 0 to 1 across a thumbnail.

    Returns
    -------
    (n, 3) float32 tensor
        The weighted mean of the cells' correlations, from 0 to 1; the largest difference in grey
        levels; and the share of the inner thumbnail that lies within the outer.

    Examples
    --------
    >>> noise = torch.randint(256, (1, 32, 32), dtype=torch.uint8)
    >>> flip = torch.tensor([[[-1.0, 0, 1], [0, 1, 0]]])
    >>> compare_overlaps(noise, noise.flip(2), flip).round(decimals=2).tolist()
    [[1.0, 0.0, 1.0]]
    """
    side = inner.shape[1]
    centres = (torch.arange(side, device=inner.device) + 0.5) / side
    across, down, shift = (2 * maps[:, None, None]).unbind(4)
    grid = (across * centres[:, None] + (shift - 1)) + down * centres[:, None, None]
    warped = grid_sample(outer[:, None].float(), grid, padding_mode="border", align_corners=False)
    outside = (torch.maximum(*grid.abs().unbind(3)) > 1)[:, None].float()
    both, outside = avg_pool2d(torch.cat([inner[:, None], warped], 1), 2), avg_pool2d(outside, 2)
    usable = max_pool2d(outside, 3, 1, 1) == 0
    difference = (both.diff(dim=1).abs() * usable).amax((1, 2, 3))
    detail = (both - avg_pool2d(pad(both, (1,) * 4, "replicate"), 3, 1)) * usable
    products = [usable, detail.square(), detail[:, :1] * detail[:, 1:]]
    filled, *sums = avg_pool2d(torch.cat(products, 1), _CELL).unbind(1)
    first, second, covariance = (total / filled.clamp(min=1e-3) for total in sums)
    correlations = covariance / ((first + _NOISE / 20) * (second + _NOISE / 20)).sqrt()
    window = torch.sin(torch.pi * centres.view(-1, 2 * _CELL).mean(1))
    variances = torch.maximum(first, second)
    weights = filled * window * window[:, None] * variances / (variances + _NOISE)
    correlation = (weights * correlations.clamp(min=0)).sum((1, 2)) / (weights.sum((1, 2)) + 1e-3)
    return torch.stack([correlation, difference, 1 - outside.mean((1, 2, 3))], 1)
