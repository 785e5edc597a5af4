"""What all saliency models share."""

from typing import Self

import torch

from gpubof.core.records import Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class SaliencyModel(Stage):
    """The base of saliency models, which say how much each pixel of an image stands out.

    A model of your own writes `maps`, and `fit` if it learns. Pass it to `Saliency` as `model`.

    Examples
    --------
    >>> class Brightness(SaliencyModel):
    ...     def maps(self, images, context=None):
    ...         return [grey.float() for grey in images]
    >>> Brightness().maps(Images.of([torch.tensor([[3, 7]], dtype=torch.uint8)]))[0].tolist()
    [[3.0, 7.0]]
    """

    @property
    def needs_colour(self) -> bool:
        """Whether the model reads `Images.rgb`. If not, decoding can skip the colours."""
        return True

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from the training images, if there is anything to learn, and return the model.

        Parameters
        ----------
        training : Batches
            The training images, which can be read more than once.
        context : Context
            The run's backend and seed.
        """
        return self

    def maps(self, images: Images, context: Context = DEFAULT_CONTEXT) -> list[torch.Tensor]:
        """Compute the saliency of every pixel.

        Parameters
        ----------
        images : Images
            A batch of any sizes.
        context : Context
            The run's backend and seed.

        Returns
        -------
        list of (H, W) float32 tensors
            One finite map for each image, on the images' device. Higher values stand out more.
        """
        raise NotImplementedError
