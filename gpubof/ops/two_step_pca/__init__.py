"""Nakamoto and Toriu's saliency maps, by two principal component analyses."""

from typing import NamedTuple

import torch

from gpubof.core.records import Images
from gpubof.ops.dispatch import choose_kernel
from gpubof.runtime.precision import exact_convolutions


class Settings(NamedTuple):
    """The parameters of `TwoStepPCA` that the kernels need."""

    patch: int
    stride: int
    image_components: int
    smoothing: float


def two_step_pca_maps(
    images: Images, basis: torch.Tensor, settings: Settings, backend: str = "auto"
) -> list[torch.Tensor]:
    """The smoothed distance of each patch from its own image's leading principal axes.

    Parameters
    ----------
    images : Images
        Of any sizes. A batch without colour is read as grey.
    basis : (components, 3, patch, patch) float32 tensor
        The axes of the first PCA, on the images' device.
    settings : Settings
    backend : {"auto", "fused", "library"}

    Returns
    -------
    list of (H, W) float32 tensors
        One for each image, in grey levels. An image smaller than a patch gets zeros.

    Examples
    --------
    Patches of one pixel, which all lie 1 from their mean in red:

    >>> stripes = torch.tensor([[0, 2], [0, 2]], dtype=torch.uint8)
    >>> red, settings = torch.eye(1, 3).view(1, 3, 1, 1), Settings(1, 1, 0, 0.5)
    >>> two_step_pca_maps(Images.of([stripes]), red, settings, "library")[0].round().tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    if choose_kernel("two_step_pca", images.device, backend) == "cpu":
        from gpubof.ops.two_step_pca.cpu import maps
    else:
        from gpubof.ops.two_step_pca.reference import maps
    with exact_convolutions(images.device):
        return maps(images, basis, settings)
