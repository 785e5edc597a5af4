"""The planes of a colour space, in whole numbers, so that every device gives the same bytes."""

import torch

from gpubof.core.records import Images
from gpubof.ops.colour_planes.spaces import MIXTURES
from gpubof.ops.common.stacked_maps import rgb_pixels
from gpubof.ops.dispatch import choose_kernel


def planes_of(images: Images, space: str | None, backend: str) -> torch.Tensor:
    """Convert a batch's pixels to the planes of a colour space.

    Parameters
    ----------
    images : Images
        A batch without colour counts as having equal R, G and B.
    space : {"opponent", "chroma", "rgb", None}
        `chroma` is 128 + (R − G)/2 and 128 + (R + G − 2B)/4, and `opponent` adds (R + G + B)/3.
        Each is rounded to the nearest whole number, with halves going down. None gives the grey.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (planes, P) uint8, each plane laid out as `images.pixels` is.

    Examples
    --------
    >>> pixel = torch.tensor([[[200, 100, 0]]], dtype=torch.uint8)
    >>> planes_of(Images.of([pixel[..., 1]], [pixel]), "opponent", "library").flatten().tolist()
    [178, 203, 100]
    """
    if space is None:
        return images.pixels[None]
    if choose_kernel("colour_planes", images.device, backend) == "cpu":
        from gpubof.ops.colour_planes.cpu import mix
    else:
        from gpubof.ops.colour_planes.reference import mix
    return mix(rgb_pixels(images), MIXTURES[space])
