"""The points, conventions and constants of spatial verification, which both its kernels share.

A position is the complex number x + iy, measured from the picture's centre in diagonals of the
picture. A point's frame is scale·exp(i·orientation) in the same unit, with angles running from x
towards y. The quotient z of two matched frames is then the zoom and turn that the match implies.
"""

from typing import NamedTuple

import numpy as np
import torch

MOST_DIFFERING_BITS = 9  # between the signatures of a tentative match
MOST_REPEATS = 16  # of one word in a query. Later ones are ignored, which bounds the work
MOST_MATCHES, MOST_HYPOTHESES = 512, 128  # of a pair, taken in order of signature distance
# Two matches agree if |z₁ − z₂|² < AGREEMENT·|z₁|·|z₂|, which allows 29° or a zoom of 1.6.
AGREEMENT = 0.25
# A single match's map is rough, so the error that it is allowed grows with the distance from it.
NEAR_ERROR, ERROR_A_DISTANCE = 0.015, 0.3
# Each round of refinement has a tolerance, and a ridge that holds the perspective terms near 0.
ROUNDS = np.array([(0.08, 1e3), (0.06, 1e-1), (0.04, 1e-3), (0.03, 1e-4), (0.025, 1e-4)])
SIMILARITY_RIDGE = 1e-4  # holds the affine terms at the hypothesis where matches leave them free
FEWEST_INLIERS = 4


class Points(NamedTuple):
    """What verification needs of the points of n pictures, picture after picture.

    Attributes
    ----------
    frames : (N, 4) float32 tensor
        x, y and scale in pixels, and orientation in radians.
    words : (N, a) integer tensor
        Each point's nearest words. Only the first is used of a candidate's.
    signatures : (N, a) int32 tensor
        32 signs of the point's residual from each of those words.
    offsets : (n + 1,) int64 tensor
        Picture i has the points `offsets[i]:offsets[i + 1]`.
    sizes : (n, 2) array
        The pictures' heights and widths.
    """

    frames: torch.Tensor
    words: torch.Tensor
    signatures: torch.Tensor
    offsets: torch.Tensor
    sizes: np.ndarray


def centres_and_diagonals(sizes: np.ndarray) -> np.ndarray:
    """(n, 3) float64: the x and y of each picture's centre, and its diagonal, in pixels."""
    return np.column_stack([(sizes[:, ::-1] - 1) / 2, np.hypot(*sizes.T)])
