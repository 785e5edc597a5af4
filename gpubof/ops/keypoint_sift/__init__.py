"""RootSIFT at the peaks of a difference of Gaussians or of the Hessian's determinant."""

import numpy as np
import torch

from gpubof.ops.common.keypoints import Keypoints, require_working_memory
from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.keypoint_sift.geometry import Detector


def sift_keypoints(
    planes: torch.Tensor,
    sizes: np.ndarray,
    detector: Detector,
    upright: bool,
    max_points: int | None,
    backend: str = "auto",
    space: str | None = None,
) -> Keypoints:
    """Find each image's blobs on a pyramid, and describe them by RootSIFT.

    Parameters
    ----------
    planes : (k, P) uint8 tensor
        Each has the images end to end, row by row. The first is their grey, on which points are
        found and oriented. Any others are the planes of `space`, which are described instead.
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
    space : {"opponent", "chroma", "rgb"}, optional

    Returns
    -------
    Keypoints
        A descriptor x of unit length is stored as min(255, round(512·x)), with 128 entries for
        each plane that is described.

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
    >>> sift_keypoints(image.view(1, -1), np.array([[40, 50]]), DOG, True, 1, "library").positions
    tensor([[30., 20.]])
    """
    kernel = choose_kernel("keypoint_sift", planes.device, backend)
    require_working_memory(sizes, kernel, planes.device)
    if kernel == "cpu":
        from gpubof.ops.keypoint_sift.cpu import find_and_describe
    else:
        from gpubof.ops.keypoint_sift.reference import find_and_describe
    return find_and_describe(planes, sizes, detector, upright, max_points, space)
