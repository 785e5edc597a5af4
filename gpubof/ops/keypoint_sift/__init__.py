"""RootSIFT at the peaks of a difference of Gaussians or of the Hessian's determinant."""

import numpy as np
import torch

from gpubof.ops.common.keypoints import Keypoints, require_working_memory
from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.keypoint_sift.geometry import Detector


def sift_keypoints(
    pixels: torch.Tensor,
    sizes: np.ndarray,
    detector: Detector,
    upright: bool,
    max_points: int | None,
    backend: str = "auto",
) -> Keypoints:
    """Find each image's blobs on a pyramid, and describe them by RootSIFT.

    Parameters
    ----------
    pixels : (N,) uint8 tensor
        Grey images end to end, each row by row.
    sizes : (n, 2) array
        Their heights and widths. An image under 31 pixels a side has no points.
    detector : Detector
        `geometry.DOG` or `geometry.HESSIAN`.
    upright : bool
        If false, a point is described along its dominant gradient.
    max_points : int or None
        How many of its strongest points an image keeps.
    backend : {"auto", "fused", "library"}
        Only a CPU has a fused kernel.

    Returns
    -------
    Keypoints
        A descriptor x of unit length is stored as 128 entries of min(255, round(512·x)).

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 60 (2004).
    Arandjelović and Zisserman, "Three things everyone should know to improve object retrieval",
    CVPR 2012.

    Examples
    --------
    >>> from gpubof.ops.keypoint_sift.geometry import DOG
    >>> image = torch.zeros((40, 50), dtype=torch.uint8)
    >>> image[19:22, 29:32] = 255
    >>> sift_keypoints(image.flatten(), np.array([[40, 50]]), DOG, True, 1, "library").positions
    tensor([[30., 20.]])
    """
    kernel = choose_kernel("keypoint_sift", pixels.device, backend)
    require_working_memory(sizes, kernel, pixels.device)
    if kernel == "cpu":
        from gpubof.ops.keypoint_sift.cpu import find_and_describe
    else:
        from gpubof.ops.keypoint_sift.reference import find_and_describe
    return find_and_describe(pixels, sizes, detector, upright, max_points)
