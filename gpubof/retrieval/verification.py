"""Spatial verification: whether the points that two pictures share lie in the same arrangement."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import rows_of, starts_of
from gpubof.ops.spatial_verification import match_and_fit
from gpubof.ops.spatial_verification.model import Points

__all__ = ["Points", "Verification", "rerank_scores", "verify"]

_CHANCE_INLIERS = 3  # as many as an affine map can fit between any two pictures
_GAIN_AN_INLIER = 0.08


@dataclass(frozen=True, eq=False)
class Verification:
    """What `verify` found for P pairs of pictures.

    Attributes
    ----------
    inliers : (P,) int64 array
        The number of one-to-one matches that agree with the transform: 0, or from 4 to 512.
        Unrelated pictures often have 4 to 8.
    transforms : (P, 3, 3) float64 array
        Homographies from the query's pixels to the candidate's. They are NaN without inliers.
    positions : (inliers.sum(), 2, 2) float32 array
        The inliers of all the pairs, end to end. `points` gives those of one pair.
    """

    inliers: np.ndarray
    transforms: np.ndarray
    positions: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """(P,) float32 evidence for `rerank_scores`: the inliers beyond the third."""
        return np.maximum(self.inliers - _CHANCE_INLIERS, 0).astype(np.float32)

    @cached_property
    def _starts(self) -> np.ndarray:
        return starts_of(self.inliers)

    def points(self, pair: int) -> np.ndarray:
        """(inliers, 2, 2): x, y in the query at `[:, 0]`, and in the candidate at `[:, 1]`."""
        return self.positions[self._starts[pair] : self._starts[pair + 1]]


def verify(
    queries: Points, candidates: Points, pairs: np.ndarray, backend: str = "auto"
) -> Verification:
    """Match the points of many pairs of pictures, and fit a homography to each pair.

    Parameters
    ----------
    queries, candidates : Points
        On one device.
    pairs : (P, 2) integer array
        A picture of `queries` and one of `candidates`. A query's pairs should be adjacent.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Verification

    Examples
    --------
    >>> frames = torch.tensor([[x, y, 12.0, 0.0] for x in (10, 40, 70) for y in (20, 50)])
    >>> words = torch.arange(6, dtype=torch.int32)[:, None]
    >>> query = Points(frames, words, words, torch.tensor([0, 6]), np.array([[100, 100]]))
    >>> moved = query._replace(frames=frames + torch.tensor([15, 5, 0, 0]))
    >>> found = verify(query, moved, np.array([[0, 0]]), "library")
    >>> found.inliers.tolist(), found.transforms[0, :2, 2].round().tolist()
    ([6], [15.0, 5.0])
    """
    pairs = np.ascontiguousarray(pairs, np.int64).reshape(-1, 2)
    counts = len(queries.sizes), len(candidates.sizes)
    if ((pairs < 0) | (pairs >= counts)).any():
        raise UserError(f"pairs must name one of {counts[0]} queries and of {counts[1]} candidates")
    if not (len(pairs) and len(queries.frames) and len(candidates.frames)):
        transforms = np.full((len(pairs), 3, 3), np.nan)
        return Verification(np.zeros(len(pairs), np.int64), transforms, np.empty((0, 2, 2), "f4"))
    inliers, rows, transforms = match_and_fit(queries, candidates, pairs, backend)
    sides = rows_of(queries.frames, rows[:, 0]), rows_of(candidates.frames, rows[:, 1])
    positions = torch.stack([frames[:, :2] for frames in sides], 1)
    return Verification(inliers, transforms, positions.numpy(force=True))


def rerank_scores(similarities: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Raise each similarity by 8% of its size for each inlier beyond the third.

    Ranking by inliers alone would bury the true pairs that have no more of them than chance gives.
    No similarity falls, so verified candidates stay ahead of the others.

    Parameters
    ----------
    similarities : float array
        In any unit, with 0 or less for unrelated pictures. Padding of −∞ stays as it is.
    scores : float array of the same shape
        From `Verification.scores`.

    Examples
    --------
    >>> rerank_scores(np.array([2.0, 1.0, -np.inf]), np.array([0.0, 25.0, 0.0])).tolist()
    [2.0, 3.0, -inf]
    """
    return similarities + np.abs(np.nan_to_num(similarities, neginf=0)) * _GAIN_AN_INLIER * scores
