"""Shrinking pictures that are already decoded, on their device."""

import numpy as np
import torch

from gpubof.core.records import Images
from gpubof.data.decoders.reading import as_reading
from gpubof.ops.resize import resize_batch


def shrunk(images: Images, max_side: int, backend: str) -> Images:
    """The images at the sizes at which they would be read with this `max_side`."""
    if images.sizes.max() <= max_side:
        return images
    reading = as_reading(max_side)
    targets = np.array([reading.shrunk(size) for size in map(tuple, images.sizes.tolist())])
    planes = images.pixels[None]
    if images.colour is not None:
        planes = torch.cat([planes, images.colour.T])
    count = len(planes)
    starts = (np.arange(count)[:, None] * len(images.pixels) + images.starts[:-1]).ravel()
    before, after = (np.tile(sizes, (count, 1)) for sizes in (images.sizes, targets))
    planes = resize_batch(planes.view(-1), starts, before, after, backend).view(count, -1)
    return Images(planes[0], targets, planes[1:].T.contiguous() if count > 1 else None)
