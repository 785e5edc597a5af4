"""Whatever a caller passes as images, as a source that has a length and can be read again."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gpubof.core.records import Features, Images
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import ReadingLike, as_reading
from gpubof.data.sources.base import Batch, Handler, Source, fail
from gpubof.data.sources.listing import listing_of
from gpubof.data.sources.pictures import Pictures, on_host
from gpubof.data.sources.resident import GreyTensors, RecordSource

__all__ = ["Batch", "Handler", "Pictures", "Source", "fail", "read_image", "source_of"]


def read_image(path: Any, max_side: ReadingLike = None) -> torch.Tensor:
    """Read a picture as the grey pixels that the pipeline sees.

    Parameters
    ----------
    path : path, bytes, PIL image, array or tensor
        An array or tensor is (H, W), (H, W, C) or (C, H, W), with C of 1, 3 or 4.
    max_side : int or Reading, optional
        A picture with a longer side, in pixels, is shrunk to it, unless that would leave it too
        thin to describe. None keeps every size. A `Reading` can also choose bands.

    Returns
    -------
    (H, W) uint8 tensor
        The upright picture, with any transparency laid on white.

    Raises
    ------
    UnreadableImage
        If the file is damaged, is no picture, or has over 256 megapixels.

    Examples
    --------
    >>> read_image(np.ones((400, 600, 3)), max_side=300).shape
    torch.Size([200, 300])
    """
    return torch.from_numpy(read_pixels(on_host(path), max_side).copy())


def source_of(
    images: Any, max_side: ReadingLike, colour: bool, on_unreadable: Handler = fail
) -> Source:
    """The source of a collection of images, of a lone image, or of a record."""
    reading = as_reading(max_side)

    def are_final(sizes: np.ndarray) -> bool:
        return not reading.max_side or sizes.max(initial=0) <= reading.max_side

    if isinstance(images, Features) or (isinstance(images, Images) and are_final(images.sizes)):
        return RecordSource(images)
    if isinstance(images, Images):
        colours = [*map(images.rgb, range(len(images)))]  # whose bands are already chosen
        return Pictures(colours, replace(reading, bands=None), colour)
    items = listing_of(images, reading, colour).images
    if not reading.bands and (greys := GreyTensors.of(items)) and are_final(greys.sizes):
        return greys
    if len(items) and all(isinstance(item, Features) for item in items):
        return RecordSource(Features.join(list(items)))
    return Pictures(items, max_side, colour, on_unreadable)
