"""Dense SIFT of a ragged batch of images."""

import numpy as np
import torch

from gpubof.ops.common.grids import DensePoints
from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.sift.grid import Grid


def describe_batch(
    pixels: torch.Tensor, sizes: np.ndarray, grid: Grid, backend: str
) -> DensePoints:
    """Describe every grid point of every image.

    Parameters
    ----------
    pixels : Tensor
        The uint8 grey values of all the images, end to end and row by row.
    sizes : ndarray
        The (n, 2) heights and widths.
    grid : Grid
        The step, the cells and the normalisation.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    DensePoints
        The points, image after image and row by row.

    Examples
    --------
    >>> pixels = torch.zeros(32 * 40, dtype=torch.uint8)
    >>> describe_batch(pixels, np.array([[32, 40]]), Grid(), "auto").descriptors.shape
    torch.Size([15, 128])
    """
    kernel = choose_kernel("sift", pixels.device, backend)
    if kernel == "cpu":
        from gpubof.ops.sift.cpu import dense_sift
    elif kernel == "cuda":
        from gpubof.ops.sift.cuda import dense_sift
    else:
        from gpubof.ops.sift.reference import dense_sift
    return dense_sift(pixels.contiguous(), sizes, grid)
