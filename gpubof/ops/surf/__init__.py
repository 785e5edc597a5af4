"""Speeded-up robust features: sums of Haar wavelets at the peaks of a box-filter Hessian."""

import numpy as np
import torch

from gpubof.ops.common.keypoints import Keypoints, require_working_memory
from gpubof.ops.dispatch import choose_kernel


def surf_keypoints(
    pixels: torch.Tensor,
    sizes: np.ndarray,
    dimensions: int,
    upright: bool,
    max_points: int | None,
    backend: str = "auto",
) -> Keypoints:
    """Find and describe each image's SURF points.

    Parameters
    ----------
    pixels : (N,) uint8 tensor
        Grey images end to end, each row by row.
    sizes : (n, 2) array
        Their heights and widths. An image under 15 pixels a side has no points.
    dimensions : {64, 128, 256}
        The length of a descriptor.
    upright : bool
        If false, a point is described along its dominant gradient.
    max_points : int or None
        How many of its strongest points an image keeps.
    backend : {"auto", "fused", "library"}
        Only a CPU has a fused kernel.

    Returns
    -------
    Keypoints
        A descriptor x of unit length is stored as 128 + round(127·x).

    References
    ----------
    Bay, Ess, Tuytelaars and Van Gool, "Speeded-Up Robust Features (SURF)", Computer Vision and
    Image Understanding 110 (2008).

    Examples
    --------
    >>> y, x = np.mgrid[:40, :50]
    >>> blob = torch.tensor(255 * np.exp(-((x - 30) ** 2 + (y - 20) ** 2) / 18)).byte()
    >>> surf_keypoints(blob.flatten(), np.array([[40, 50]]), 64, True, 1, "library").positions
    tensor([[30., 20.]])
    """
    kernel = choose_kernel("surf", pixels.device, backend)
    require_working_memory(sizes, kernel, pixels.device)
    if kernel == "cpu":
        from gpubof.ops.surf.cpu import find_and_describe
    else:
        from gpubof.ops.surf.reference import find_and_describe
    return find_and_describe(pixels, sizes, dimensions, upright, max_points)
