"""The geometry and constants of keypoint SIFT, which both its kernels share.

Conventions (Kornia's): pixel centres are integers, x runs right and y down. Each level of the
pyramid is √2 times smaller than the last. A point is a strict maximum of a 5 × 5 window of one
level's response, and is described by a 16 × 16 patch of that level, whose x axis lies along the
point's dominant gradient unless it is upright. Entries are ordered as in dense SIFT.
"""

import math
from typing import NamedTuple

import numpy as np

from gpubof.ops.common.grids import SIDE

LEVEL_FACTOR = math.sqrt(2)
BORDER = 15  # of every level, in which there are no points
PEAK_REACH = 2
PATCH, RADIUS = 16, 12.0  # samples along a patch's side, and half that side in a level's pixels
BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
DIRECTIONS = 36
# The discrete Gaussian of σ = 1.6, which smooths the histogram of directions.
DIRECTION_BLUR = (0.119062, 0.231124, 0.299628, 0.231124, 0.119062)


def gaussian(taps: int, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(taps) - (taps - 1) / 2) / sigma) ** 2)
    return weights / weights.sum()


_FIRST, _SECOND = np.array([-1, -2, 0, 2, 1]) / 8, np.array([1, 0, -2, 0, 1]) / 4  # derivatives
_NARROW, _WIDE = np.pad(gaussian(9, 1.0), 2), gaussian(13, 1.6)
_HESSIAN_FILTERS = np.array([(BINOMIAL, _SECOND), (_SECOND, BINOMIAL), (_FIRST, _FIRST)], "float32")
_DOG_FILTERS = np.array([(_NARROW, _NARROW), (_WIDE, _WIDE)], "float32")


class Detector(NamedTuple):
    hessian: bool  # the Hessian's determinant, or else the absolute difference of Gaussians
    levels: int
    threshold: float  # responses up to this are taken for rounding noise
    doubling: bool = False  # whether a point's strength is its response, doubled for each level

    @property
    def filters(self) -> np.ndarray:
        """Separable, as (filter, down or across, tap): Dxx, Dyy and Dxy, or the two Gaussians."""
        return _HESSIAN_FILTERS if self.hessian else _DOG_FILTERS


HESSIAN = Detector(hessian=True, levels=5, threshold=0.05**2)
DOG = Detector(hessian=False, levels=16, threshold=0.05)


def level_sizes(sizes: np.ndarray, detector: Detector) -> np.ndarray:
    """(levels, n, 2) heights and widths, while any of the n images has room for a point."""
    levels: list[np.ndarray] = []
    while len(levels) < detector.levels and (sizes.min(1) > 2 * BORDER).any():
        levels.append(sizes)
        sizes = np.maximum(sizes / LEVEL_FACTOR, 1).astype(np.int64)
    return np.array(levels, np.int64).reshape(-1, len(sizes), 2)


def _cell_weights() -> np.ndarray:
    centres = (np.arange(SIDE) + 0.5) * PATCH / SIDE - 0.5
    triangles = np.maximum(1 - np.abs(np.arange(PATCH)[:, None] - centres) / 3, 0)
    along = triangles * gaussian(PATCH, PATCH / math.sqrt(2))[:, None]
    return np.kron(along, along).astype(np.float32)


SAMPLES = ((np.arange(PATCH) - (PATCH - 1) / 2) * 2 * RADIUS / PATCH).astype(np.float32)
CELL_WEIGHTS = _cell_weights()  # (samples of a patch, cells)
DIRECTION_WEIGHTS = np.kron(*[gaussian(PATCH, PATCH / 6)] * 2).astype(np.float32)
# A descriptor's norm before normalisation, where values rise by one for each pixel of its level.
RAMP_NORM = float(np.linalg.norm(CELL_WEIGHTS.sum(0)) * (SAMPLES[2] - SAMPLES[0]))
