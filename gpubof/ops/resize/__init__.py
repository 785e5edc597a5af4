"""Resizing ragged batches in whole numbers, so that every device gives the same pixels.

Along an axis that goes from n pixels to m, pixel i weighs in pixel j as

    max(0, 2·max(n, m) − |(2j + 1)·n − (2i + 1)·m|),

which is bilinear interpolation, with the triangle widened when shrinking so that nothing aliases.
A result is the weighted mean over both axes, rounded once, with halves going up.
"""

import numpy as np
import torch

from gpubof.ops.backends import form_of


def resize_batch(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray, backend: str
) -> torch.Tensor:
    """The images at `starts` in `pixels`, end to end, from (n, 2) `sizes` to (n, 2) `targets`."""
    return form_of("resize", pixels.device, backend).resize(
        pixels.contiguous(), starts, sizes, targets
    )
