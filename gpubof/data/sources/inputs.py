"""Whatever a caller passes as images, as something that can be read in chunks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image

from gpubof.core import checks
from gpubof.core.errors import UnreadableImage, UserError
from gpubof.core.records import Features, Images
from gpubof.data import workers
from gpubof.data.decoders.read import (
    Decoded,
    Reader,
    count_pixels,
    is_path,
    read_chunk,
    read_pixels,
)

PIXELS_A_POINT = 16  # what a ready-made point weighs when batches are sized


@dataclass(frozen=True, eq=False)
class Batch:
    """Some images on their way through the pipeline."""

    indices: np.ndarray  # their places among all the images that the caller passed
    images: Images | None  # None when the caller passed features
    features: Features | None = None  # None until they are extracted
    labels: np.ndarray | None = None  # class numbers from 0, when fitting with labels

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def points(self) -> Features:
        """The features, for a stage that comes after the extractor."""
        assert self.features is not None, "this batch has not passed an extractor"
        return self.features

    def part(self, span: slice) -> "Batch":
        return Batch(
            self.indices[span],
            None if self.images is None else self.images.part(span),
            None if self.features is None else self.features.part(span),
            None if self.labels is None else self.labels[span],
        )

    def to(self, device: torch.device) -> "Batch":
        return replace(
            self,
            images=None if self.images is None else self.images.to(device),
            features=None if self.features is None else self.features.to(device),
        )


class Source(Protocol):
    @property
    def weights(self) -> np.ndarray:
        """Each image's pixels, at most."""

    def reader(self, span: slice) -> Callable[[], Any]:
        """The work of reading a chunk, fit to send to another thread."""

    def assemble(self, chunks: Sequence[Any], pinned: bool) -> Batch:
        """One batch from what the readers of consecutive chunks returned."""


Handler = Callable[[UnreadableImage], None]


def fail(error: UnreadableImage) -> None:
    raise error


@dataclass
class Pictures:
    """Paths, PIL images, arrays and tensors, which need decoding."""

    items: Sequence[Any]
    max_side: int | None
    colour: bool
    on_unreadable: Handler = fail
    read: Reader = read_pixels
    processes: int = 0  # that may decode small files

    @cached_property
    def weights(self) -> np.ndarray:
        return np.array([count_pixels(item, self.max_side) for item in self.items], np.int64)

    def reader(self, span: slice) -> Callable[[], Decoded]:
        items = [_on_host(item) for item in self.items[span]]
        chunk = span.start, items, self.max_side, self.colour
        if self.processes and workers.suits(items):
            return partial(workers.read_chunk_apart, self.processes, *chunk)
        return partial(read_chunk, *chunk, self.read)

    def assemble(self, chunks: Sequence[Decoded], pinned: bool) -> Batch:
        for chunk in chunks:
            for failure in chunk.failures:
                self.on_unreadable(failure)
        colours = [chunk.colour for chunk in chunks if chunk.colour is not None]
        images = Images(
            _join([chunk.pixels for chunk in chunks], pinned),
            np.concatenate([chunk.sizes for chunk in chunks]),
            _join(colours, pinned) if colours else None,
        )
        return Batch(np.concatenate([chunk.indices for chunk in chunks]), images)


@dataclass
class RecordSource:
    """An `Images` or `Features` record, which stays on its device."""

    record: Images | Features

    @cached_property
    def weights(self) -> np.ndarray:
        if isinstance(self.record, Images):
            return self.record.sizes.prod(1)
        return self.record.counts.cpu().numpy() * PIXELS_A_POINT

    def reader(self, span: slice) -> Callable[[], slice]:
        return lambda: span

    def assemble(self, chunks: Sequence[slice], pinned: bool) -> Batch:
        span = slice(chunks[0].start, chunks[-1].stop)
        indices, part = np.arange(span.start, span.stop), self.record.part(span)
        return Batch(indices, part) if isinstance(part, Images) else Batch(indices, None, part)


def _join(parts: Sequence[np.ndarray], pinned: bool) -> torch.Tensor:
    if len(parts) == 1 and not pinned:
        return torch.from_numpy(parts[0])
    # torch reuses a pinned buffer once its copy has ended, so uploads double-buffer by themselves.
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    joined = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
    np.concatenate(parts, out=joined.numpy())
    return joined


def _on_host(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)
    return item


def read_image(path: Any, max_side: int | None = None) -> torch.Tensor:
    """The (H, W) uint8 grey tensor that the pipeline sees of a file, PIL image, array or tensor."""
    checks.integer("max_side", max_side, 1, optional=True)
    return torch.from_numpy(read_pixels(_on_host(path), max_side).copy())


def source_of(
    images: Any, max_side: int | None, colour: bool, on_unreadable: Handler = fail
) -> Pictures | RecordSource:
    if isinstance(images, Features):
        return RecordSource(images)
    if isinstance(images, Images):
        if not max_side or images.sizes.max(initial=0) <= max_side:
            return RecordSource(images)
        return Pictures([*map(images.rgb, range(len(images)))], max_side, colour)
    items = _listed(images)
    if items and all(isinstance(item, Features) for item in items):
        return RecordSource(Features.join(items))
    if items and all(_is_final_on_gpu(item, max_side) for item in items):
        return RecordSource(Images.of(items))
    return Pictures(items, max_side, colour, on_unreadable)


def _is_final_on_gpu(item: Any, max_side: int | None) -> bool:
    return (
        isinstance(item, torch.Tensor)
        and item.is_cuda
        and (item.ndim, item.dtype) == (2, torch.uint8)
        and 0 < min(item.shape) <= max(item.shape) <= (max_side or max(item.shape))
    )


def _listed(images: Any) -> list[Any]:
    """The images of a collection; a lone image is a collection of one."""
    if is_path(images) or isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # a pandas column
        images = images.to_numpy()
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        return images.reshape(len(images)).tolist() if images.size == len(images) else list(images)
    if isinstance(images, np.ndarray | torch.Tensor):
        shape = tuple(images.shape)
        if len(shape) < 3 or (len(shape) == 3 and shape[2] in (1, 3, 4)):
            return [images]
        if len(shape) == 3 and shape[0] == 3:
            raise UserError(
                f"the shape {shape} is ambiguous: pass [x] for one colour image, "
                "or list(x) for three grey ones"
            )
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise UserError(f"images must be paths, PIL images, arrays or tensors, not {images!r}")
    return list(images)
