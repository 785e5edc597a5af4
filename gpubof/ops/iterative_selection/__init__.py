"""Iterative Keypoint Selection (IKS) on a ragged batch of descriptors."""

import math

import torch

from gpubof.core.ragged import shuffled
from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel

_FARTHEST = 2.0**14  # above every distance between compact descriptors


def select_batch(
    descriptors: torch.Tensor, offsets: torch.Tensor, threshold: float, seed: int, backend: str
) -> torch.Tensor:
    """Visit each image's points in a random order, and keep those far from all kept before.

    Parameters
    ----------
    descriptors : Tensor
        (N, d), uint8 or float.
    offsets : Tensor
        (n + 1,) int64. Image i has the points `offsets[i]:offsets[i + 1]`.
    threshold : float
        A Euclidean distance in the descriptors' own units. A point this near is dropped.
    seed : int
        Decides the order, together with an image's number of points.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (N,) bool, true for the points that are kept.

    Examples
    --------
    >>> points = torch.tensor([[0], [1], [90], [0]], dtype=torch.uint8)
    >>> int(select_batch(points, torch.tensor([0, 3, 4]), 5.0, 0, "auto").sum())
    3
    """
    kernel, limit = "reference", threshold * threshold
    if is_compact(descriptors):
        kernel = choose_kernel("iterative_selection", descriptors.device, backend)
        # The limit is the last whole squared distance whose root is within the threshold.
        limit = round(min(threshold, _FARTHEST) ** 2)
        limit -= math.sqrt(limit) > threshold
    if kernel == "cpu":
        from gpubof.ops.iterative_selection.cpu import iks
    elif kernel == "cuda":
        from gpubof.ops.iterative_selection.cuda import iks
    else:
        from gpubof.ops.iterative_selection.reference import iks
    return iks(descriptors, offsets, shuffled(offsets, len(descriptors), seed), limit)
