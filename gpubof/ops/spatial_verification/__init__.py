"""Matching the points of many pairs of pictures, and fitting a homography to each pair."""

import numpy as np
import torch

from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.spatial_verification.model import Points, centres_and_diagonals


def match_and_fit(
    queries: Points, candidates: Points, pairs: np.ndarray, backend: str
) -> tuple[np.ndarray, torch.Tensor, np.ndarray]:
    """Find the homography that most of each pair's matches agree with.

    Two points match if they share a word and each has the other's nearest signature. Every match
    proposes a similarity, and the one with most support is refined by reweighted least squares.
    Nothing is random.

    Parameters
    ----------
    queries, candidates : Points
    pairs : (P, 2) int64 array
        A query and a candidate, at least once. A query's pairs are fastest when they are adjacent.
    backend : {"auto", "fused", "library"}
        Only a CPU has a fused kernel.

    Returns
    -------
    counts : (P,) int64 array
        Each pair's number of inliers, which is 0 or at least 4.
    inliers : (counts.sum(), 2) int64 tensor
        Rows of the queries' and the candidates' points, pair after pair.
    transforms : (P, 3, 3) float64 array
        From the query's pixels to the candidate's. They are NaN for pairs without inliers.

    References
    ----------
    Philbin, Chum, Isard, Sivic and Zisserman, "Object retrieval with large vocabularies and fast
    spatial matching", CVPR 2007.
    """
    if choose_kernel("spatial_verification", queries.frames.device, backend) == "cpu":
        from gpubof.ops.spatial_verification.cpu import match_and_fit as kernel
    else:
        from gpubof.ops.spatial_verification.reference import match_and_fit as kernel
    counts, inliers, maps = kernel(queries, candidates, pairs)
    source, target = (
        _to_pixels(queries.sizes[pairs[:, 0]]),
        _to_pixels(candidates.sizes[pairs[:, 1]]),
    )
    maps[counts == 0] = np.nan
    return counts, inliers, target @ maps @ np.linalg.inv(source)


def _to_pixels(sizes: np.ndarray) -> np.ndarray:
    """(n, 3, 3) maps from the kernels' coordinates to pixels."""
    units, maps = centres_and_diagonals(sizes), np.zeros((len(sizes), 3, 3))
    maps[:, 0, 0] = maps[:, 1, 1] = units[:, 2]
    maps[:, :2, 2], maps[:, 2, 2] = units[:, :2], 1
    return maps
