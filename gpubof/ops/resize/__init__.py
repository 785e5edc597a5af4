"""Resizing ragged batches in whole numbers, so that every device gives the same pixels.

Along an axis that goes from n pixels to m, pixel i weighs in pixel j as

    max(0, 2·max(n, m) − |(2j + 1)·n − (2i + 1)·m|),

which is bilinear interpolation, with the triangle widened when shrinking so that nothing aliases.
A result is the weighted mean over both axes, rounded once, with halves going up.
"""

import numpy as np
import torch

from gpubof.ops.dispatch import choose_kernel


def resize_batch(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray, backend: str
) -> torch.Tensor:
    """Resize images, each to a size of its own.

    Parameters
    ----------
    pixels : Tensor
        Flat uint8 grey values.
    starts : ndarray
        (n,) where each image begins in `pixels`. One image may be named several times.
    sizes, targets : ndarray
        The (n, 2) heights and widths before and after, each at least 1.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        The resized images, end to end.

    Examples
    --------
    >>> pixels = torch.tensor([10, 20, 30, 40], dtype=torch.uint8)
    >>> resize_batch(pixels, np.array([0]), np.array([[2, 2]]), np.array([[1, 1]]), "auto")
    tensor([25], dtype=torch.uint8)
    """
    kernel = choose_kernel("resize", pixels.device, backend)
    if kernel == "cpu":
        from gpubof.ops.resize.cpu import resize
    elif kernel == "cuda":
        from gpubof.ops.resize.cuda import resize
    else:
        from gpubof.ops.resize.reference import resize
    return resize(pixels.contiguous(), starts, sizes, targets)
