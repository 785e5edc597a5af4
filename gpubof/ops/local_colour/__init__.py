"""The means and deviations of R, G and B in the cells of a regular grid.

Sums are whole numbers, and so is every step from them to the stored bytes, so all kernels give the
same bytes.
"""

import numpy as np
import torch

from gpubof.ops.common.grids import CellGrid, DensePoints
from gpubof.ops.dispatch import choose_kernel


def colour_statistics(
    planes: torch.Tensor, sizes: np.ndarray, grid: CellGrid, backend: str
) -> DensePoints:
    """Describe every grid point of every image.

    Parameters
    ----------
    planes : Tensor
        (3, P) uint8 red, green and blue, each with all the images end to end and row by row.
    sizes : ndarray
        The (n, 2) heights and widths.
    grid : CellGrid
        The step, and the cells of at most 128 pixels.
    backend : {"auto", "fused", "library"}
        Only a CPU has a fused kernel.

    Returns
    -------
    DensePoints
        The points, image after image and row by row, with the entries and strengths that
        `gpubof.LocalColour` describes.

    Examples
    --------
    >>> planes = torch.zeros((3, 16 * 24), dtype=torch.uint8)
    >>> colour_statistics(planes, np.array([[16, 24]]), CellGrid(4, 4), "library").descriptors.shape
    torch.Size([3, 96])
    """
    if choose_kernel("local_colour", planes.device, backend) == "cpu":
        from gpubof.ops.local_colour.cpu import describe
    else:
        from gpubof.ops.local_colour.reference import describe
    return describe(planes.contiguous(), sizes, grid)
