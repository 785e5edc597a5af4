"""Whatever a caller passes as images, as a source that has a length and can be read again."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from gpubof.core.errors import UserError
from gpubof.core.records import Features, Images
from gpubof.data.decoders.read import is_path, read_pixels
from gpubof.data.decoders.reading import ReadingLike, as_reading
from gpubof.data.sources.base import Batch, Handler, Source, fail
from gpubof.data.sources.pictures import Pictures, on_host
from gpubof.data.sources.resident import GreyTensors, RecordSource

__all__ = ["Batch", "Handler", "Pictures", "Source", "fail", "read_image", "source_of"]


def read_image(path: Any, max_side: ReadingLike = None) -> torch.Tensor:
    """Read a picture as the grey pixels that the pipeline sees.

    Parameters
    ----------
    path : path, PIL image, array or tensor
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
    items = _as_sequence(images)
    if not reading.bands and (greys := GreyTensors.of(items)) and are_final(greys.sizes):
        return greys
    if len(items) and all(isinstance(item, Features) for item in items):
        return RecordSource(Features.join(list(items)))
    return Pictures(items, max_side, colour, on_unreadable)


def _as_sequence(images: Any) -> Any:
    """A collection as something to index, which is copied only if it cannot be indexed itself."""
    if is_path(images) or isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # a pandas column
        images = images.to_numpy()
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        return images.reshape(len(images)).tolist() if images.size == len(images) else images
    if isinstance(images, np.ndarray | torch.Tensor):
        shape = tuple(images.shape)
        if len(shape) < 3 or (len(shape) == 3 and shape[2] in (1, 3, 4)):
            return [images]
        if len(shape) == 3 and shape[0] == 3:
            raise UserError(
                f"the shape {shape} is ambiguous: pass [x] for one colour image, "
                "or list(x) for three grey ones"
            )
        return images
    if isinstance(images, list | tuple):
        return images
    indexable = hasattr(images, "__getitem__")
    if (
        indexable
        and hasattr(images, "__len__")
        and not isinstance(images, Mapping | IterableDataset)
    ):
        return _LockedSequence(images.__getitem__, len(images))
    if not (indexable or isinstance(images, Iterable)):
        raise UserError(f"images must be paths, PIL images, arrays or tensors, not {images!r}")
    return list(images)


class _LockedSequence(Sequence[Any]):
    """A caller's own sequence, which may not be safe on threads, nor raise past its length."""

    def __init__(self, fetch: Callable[[int], Any], length: int) -> None:
        self._fetch, self._indices, self._lock = fetch, range(length), threading.Lock()

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        with self._lock:
            return self._fetch(self._indices[index])
