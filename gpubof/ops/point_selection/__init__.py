"""Choosing points by their scores: the best of each block, or those in a salient area."""

import numpy as np
import torch

from gpubof.core.records import Features
from gpubof.ops.dispatch import choose_kernel


def block_winners(
    features: Features, scores: torch.Tensor, blocks: torch.Tensor, backend: str = "auto"
) -> torch.Tensor:
    """Find the point with the highest score in each block of each image.

    An image's blocks tile the bounding box of its points, in rows of equal height. They are as
    nearly square as they can be, and rows differ by one block at most.

    Parameters
    ----------
    features : Features
        N points of n images, with N at least 1. Only their positions and offsets are read.
    scores : (N,) float32 tensor
        Finite. A tie goes to the earlier point.
    blocks : (n,) int64 tensor
        How many blocks each image has: at least one if it has points, and no more than it has.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    (N,) bool tensor
        Whether each point wins its block. An empty block has no winner.

    Examples
    --------
    >>> positions = np.array([[0, 0], [1, 0], [8, 0], [9, 0]])
    >>> features = Features.of([np.eye(4)], [positions], [(1, 10)])
    >>> scores = torch.tensor([1.0, 2.0, 9.0, 8.0])
    >>> block_winners(features, scores, torch.tensor([2]), "library").tolist()
    [False, True, True, False]
    """
    if choose_kernel("point_selection", features.device, backend) == "cpu":
        from gpubof.ops.point_selection.cpu import find_winners
    else:
        from gpubof.ops.point_selection.reference import find_winners
    return find_winners(features, scores, blocks)


def in_salient_area(
    features: Features, maps: list[torch.Tensor], areas: np.ndarray, backend: str = "auto"
) -> torch.Tensor:
    """Find the points whose nearest pixel is among the highest of its image's map.

    Parameters
    ----------
    features : Features
        N points of n images. Only their positions and offsets are read.
    maps : list of n (H, W) tensors
        They are compared as float32. NaN raises `UserError`.
    areas : (n,) integer array
        How many pixels of each map are salient, from 1 to H·W. Pixels that tie with the lowest of
        these are salient too.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    (N,) bool tensor

    Examples
    --------
    >>> features = Features.of([np.eye(3)], [np.array([[0, 0], [1, 0], [2, 0]])], [(1, 3)])
    >>> maps = [torch.tensor([[5.0, 1.0, 3.0]])]
    >>> in_salient_area(features, maps, np.array([2]), "library").tolist()
    [True, False, True]
    """
    if choose_kernel("point_selection", features.device, backend) == "cpu":
        from gpubof.ops.point_selection.cpu import find_salient
    else:
        from gpubof.ops.point_selection.reference import find_salient
    return find_salient(features, maps, areas)
