"""The source of everything that must be decoded, converted or shrunk."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpubof.core.errors import UnreadableImage, UserError
from gpubof.core.records import Images
from gpubof.data.decoders.read import ENCODED, is_path, read_modes
from gpubof.data.decoders.reading import Reading, ReadingLike, as_reading
from gpubof.data.head_start import HeadStart
from gpubof.data.sources.base import Batch, Handler, Source, fail

Reader = Callable[[Any, Reading, Sequence[str]], list[np.ndarray]]  # as `read_modes`

_MOST_PIXELS = 1 << 23  # a chunk ends early once it has this many
_USUAL_SIDE = 512  # most pictures are longer, so a smaller `max_side` is itself a good estimate
_LOSSY = (".jpg", ".jpeg", ".webp", ".heic", ".avif", ".jxl", ".jp2")
_PIXELS_A_LOSSY_BYTE = 8
_MANY_FILES, _FILES_MEASURED = 2048, 64
_LISTED = (list, tuple, np.ndarray, torch.Tensor)  # any other sequence is a data set
_MOST_RETAINED = 8192  # a longer data set is streamed in every pass, so that memory stays flat


@dataclass
class Pictures(Source):
    """Paths, bytes, PIL images, arrays and tensors. A cache may replace `read` with its own."""

    items: Sequence[Any]
    max_side: ReadingLike
    colour: bool
    on_unreadable: Handler = fail
    read: Reader = read_modes

    def __len__(self) -> int:
        return len(self.items)

    @property
    def worth_retaining(self) -> bool:
        return isinstance(self.items, _LISTED) or len(self) <= _MOST_RETAINED

    @cached_property
    def weights(self) -> np.ndarray:
        max_side = as_reading(self.max_side).max_side
        if not isinstance(self.items, _LISTED):
            # Fetching an item of any other sequence may mean decoding it.
            return np.full(len(self), min(max_side or _USUAL_SIDE, _USUAL_SIDE) ** 2, np.int64)
        if (pixels := _usual_pixels(self.items)) < min(max_side or _USUAL_SIDE, _USUAL_SIDE) ** 2:
            return np.full(len(self), pixels, np.int64)
        return np.array([_estimate_pixels(item, max_side) for item in self.items], np.int64)

    def chunks(self, span: slice) -> Iterator[Batch]:
        reading, decoded, pixels = as_reading(self.max_side), {}, 0
        for index in range(span.start, span.stop):
            item = self.items[index]
            try:
                decoded[index] = self._decode(on_host(item), reading, modes_of(self.colour))
            except UnreadableImage as error:
                self.on_unreadable(error if is_path(item) else naming_image(error, index))
                continue
            except UserError as error:
                raise error if is_path(item) else naming_image(error, index) from None
            if (pixels := pixels + decoded[index][0].size) >= _MOST_PIXELS:
                yield _chunk_of(decoded)
                decoded, pixels = {}, 0
        if decoded:
            yield _chunk_of(decoded)

    def _decode(self, item: Any, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
        ahead = HeadStart.current
        if ahead and isinstance(item, str) and (early := ahead.take(item, reading, modes)):
            return early
        return self.read(item, reading, modes)


def modes_of(colour: bool) -> tuple[str, ...]:
    """Grey is not derived from the colours, so that it is the same with and without them."""
    return ("L", "RGB") if colour else ("L",)


def naming_image(error: UserError, index: int) -> Any:
    """The error of an input that is no path, with its place among the inputs."""
    if isinstance(error, UnreadableImage):
        return type(error)(f"image {index}: {error.path}", error.reason)
    return UserError(f"image {index}: {error}")


def on_host(item: Any) -> Any:
    """A tensor as an array, and anything else as it is."""
    if isinstance(item, torch.Tensor):
        return (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)
    return item


def _usual_pixels(items: Any) -> float:
    """A generous guess for very many files, from a few. It gives thumbnails larger batches."""
    if len(items) < _MANY_FILES:
        return math.inf
    few = items[:: len(items) // _FILES_MEASURED]
    if not all(is_path(item) and os.path.isfile(item) for item in few):
        return math.inf
    return max(1, *map(os.path.getsize, few)) * _PIXELS_A_LOSSY_BYTE


def _estimate_pixels(item: Any, max_side: int | None) -> int:
    if isinstance(item, ENCODED):
        pixels = len(item) * _PIXELS_A_LOSSY_BYTE
    elif not is_path(item):
        pixels = math.prod(item.size if isinstance(item, Image.Image) else np.shape(item))
    elif max_side and max_side <= _USUAL_SIDE:
        return max_side**2
    else:
        path = os.path.expanduser(item)
        pixels = os.path.getsize(path)
        pixels *= _PIXELS_A_LOSSY_BYTE if path.lower().endswith(_LOSSY) else 1
    return min(pixels, max_side**2) if max_side else pixels


def _chunk_of(decoded: dict[int, list[np.ndarray]]) -> Batch:
    """From each image's grey pixels and perhaps its colours, by the image's index."""
    greys, *colours = zip(*decoded.values(), strict=True)
    images = Images(
        _end_to_end(greys),
        np.array([grey.shape for grey in greys], np.int64),
        _end_to_end(colours[0]).view(-1, 3) if colours else None,
    )
    return Batch(np.array([*decoded], np.int64), images)


def _end_to_end(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([values.ravel() for values in arrays]))
