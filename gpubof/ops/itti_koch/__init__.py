"""Itti, Koch and Niebur's saliency maps."""

import torch

from gpubof.core.records import Images
from gpubof.ops.dispatch import choose_kernel
from gpubof.runtime.precision import exact_convolutions


def itti_koch_maps(images: Images, backend: str = "auto") -> list[torch.Tensor]:
    """The centre-surround contrast of each image's intensity, colour and orientation.

    Parameters
    ----------
    images : Images
        Of any sizes. A batch without colour is read as grey.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    list of (H, W) float32 tensors
        One for each image, on the images' device, with values from 0 to 1.

    References
    ----------
    Itti, Koch and Niebur, "A Model of Saliency-Based Visual Attention for Rapid Scene Analysis",
    IEEE Transactions on Pattern Analysis and Machine Intelligence 20(11), 1998.

    Examples
    --------
    >>> flat = torch.full((20, 30), 90, dtype=torch.uint8)
    >>> (saliency,) = itti_koch_maps(Images.of([flat]), "library")
    >>> tuple(saliency.shape), float(saliency.max())
    ((20, 30), 0.0)
    """
    if choose_kernel("itti_koch", images.device, backend) == "cpu":
        from gpubof.ops.itti_koch.cpu import maps
    else:
        from gpubof.ops.itti_koch.reference import maps
    with exact_convolutions(images.device):
        return maps(images)
