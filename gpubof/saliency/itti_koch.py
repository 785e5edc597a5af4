"""Saliency as centre-surround contrast."""

import torch

from gpubof.core.records import Images
from gpubof.ops.itti_koch import itti_koch_maps
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.saliency.base import SaliencyModel


class IttiKoch(SaliencyModel):
    """Saliency as the centre-surround contrast of intensity, colour and four orientations.

    It learns nothing and has no parameters. Every image is treated as if it were 512 pixels long,
    so that all nine levels of the pyramid exist.

    References
    ----------
    Itti, Koch and Niebur, "A Model of Saliency-Based Visual Attention for Rapid Scene Analysis",
    IEEE Transactions on Pattern Analysis and Machine Intelligence 20(11), 1998.

    Examples
    --------
    >>> grey = torch.zeros((64, 64), dtype=torch.uint8)
    >>> grey[12:20, 44:52] = 255
    >>> (saliency,) = IttiKoch().maps(Images.of([grey]), Context(backend="library"))
    >>> bool(saliency[16, 48] > 10 * saliency[48, 16])
    True
    """

    def maps(self, images: Images, context: Context = DEFAULT_CONTEXT) -> list[torch.Tensor]:
        """One (H, W) float32 map for each image, with values from 0 to 1."""
        return itti_koch_maps(images, context.backend)
