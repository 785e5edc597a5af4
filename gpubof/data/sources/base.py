"""A batch, and the interface of the sources that batches are read from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from gpubof.core.errors import UnreadableImage
from gpubof.core.records import Features, Images

PIXELS_A_POINT = 16  # what a ready-made point weighs when batches are sized

Handler = Callable[[UnreadableImage], None]  # which raises the error, or returns to skip the file


def fail(error: UnreadableImage) -> None:
    raise error


@dataclass(frozen=True, eq=False)
class Batch:
    """Some images on their way through the pipeline. `len` counts them.

    Attributes
    ----------
    indices : (n,) int64 array
        The images' places among all that the caller passed, in ascending order.
    images : Images or None
        None when the caller passed features.
    features : Features or None
        None until they are extracted.
    labels : (n,) integer array or None
        Label indices from 0, when fitting with labels; if multi-label, (n, classes) booleans.

    Examples
    --------
    >>> images = Images.of([np.zeros((4, 6), np.uint8), np.zeros((5, 5), np.uint8)])
    >>> Batch(np.arange(2), images).part(slice(1, 2)).images.sizes.tolist()
    [[5, 5]]
    """

    indices: np.ndarray
    images: Images | None
    features: Features | None = None
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def points(self) -> Features:
        """The features, for a stage that comes after the extractor."""
        assert self.features is not None, "this batch has not passed an extractor"
        return self.features

    def part(self, span: slice) -> "Batch":
        """The images from `span.start` up to `span.stop`, counted within this batch."""
        if span == slice(0, len(self)):
            return self
        return Batch(
            self.indices[span],
            None if self.images is None else self.images.part(span),
            None if self.features is None else self.features.part(span),
            None if self.labels is None else self.labels[span],
        )

    def to(self, device: torch.device) -> "Batch":
        """The batch with its images and features on that device."""
        return replace(
            self,
            images=None if self.images is None else self.images.to(device),
            features=None if self.features is None else self.features.to(device),
        )


def weight_of(chunk: Batch) -> int:
    """The size in pixels of what a source has read."""
    if chunk.images is None:
        return len(chunk.points.descriptors) * PIXELS_A_POINT
    return len(chunk.images.pixels)


def join_chunks(chunks: Sequence[Batch], pinned: bool) -> Batch:
    """Chunks on the host as one batch, with its pixels in page-locked memory if `pinned`."""
    indices = np.concatenate([chunk.indices for chunk in chunks])
    parts = [chunk.images for chunk in chunks if chunk.images is not None]
    if not parts:
        return Batch(indices, None, Features.join([chunk.points for chunk in chunks]))

    def join(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        # torch reuses a pinned buffer only once its upload has ended, so buffers take turns.
        shape = (sum(map(len, tensors)), *tensors[0].shape[1:])
        joined = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        np.concatenate([tensor.numpy() for tensor in tensors], out=joined.numpy())
        return joined

    sizes = np.concatenate([part.sizes for part in parts])
    colours = [part.colour for part in parts if part.colour is not None]
    pixels = join([part.pixels for part in parts])
    return Batch(indices, Images(pixels, sizes, join(colours) if colours else None))


class Source:
    """Inputs of a known number, any of which can be read at any time and from any thread."""

    # Whether the inputs are finished tensors. Those are read on the caller's thread, where they
    # lie, and any span of them is one chunk.
    resident: ClassVar[bool] = False

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def worth_retaining(self) -> bool:
        """Whether a fit should keep what it has read in memory, as far as that has room."""
        return not self.resident

    @property
    def weights(self) -> np.ndarray:
        """(n,) an estimate of each input's pixels, made without reading it."""
        raise NotImplementedError

    def chunks(self, span: slice) -> Iterator[Batch]:
        """The readable inputs of a span, in order.

        They come as one chunk, unless they are so much larger than their estimates that memory
        calls for several. No chunk is empty.
        """
        raise NotImplementedError
