"""A ragged batch of images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_tensor
from gpubof.core.errors import UserError
from gpubof.core.ragged import (
    reversed_rows,
    starts_of,
)


@dataclass(frozen=True, eq=False)
class Images:
    """Images of any sizes, end to end on one device. Iterating gives (H, W) uint8 views.

    Parameters
    ----------
    pixels : uint8 tensor of shape (P,)
        The grey values of all the images, row by row.
    sizes : int64 array of shape (n, 2)
        Heights and widths, on the host.
    colour : uint8 tensor of shape (P, 3), optional
        The same pixels as RGB, if a stage needs them.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Images
    >>> images = Images.of([np.zeros((4, 6), np.uint8), np.ones((3, 2), np.uint8)])
    >>> len(images), len(images.pixels), tuple(images.grey(1).shape)
    (2, 30, (3, 2))
    """

    pixels: torch.Tensor
    sizes: np.ndarray
    colour: torch.Tensor | None = None

    @classmethod
    def of(cls, greys: Sequence[Any], colours: Sequence[Any] | None = None) -> "Images":
        """Join n images, given as arrays or as tensors on one device.

        Parameters
        ----------
        greys : n uint8 arrays of shape (H, W)
        colours : n uint8 arrays of shape (H, W, 3), optional
            The same images as RGB.
        """
        tensors = [as_tensor(grey) for grey in greys]
        if not tensors or any(grey.ndim != 2 or grey.dtype != torch.uint8 for grey in tensors):
            raise UserError("Images.of takes (H, W) uint8 images; gpubof.read_image makes them")
        return cls(
            torch.cat([grey.reshape(-1) for grey in tensors]),
            np.array([grey.shape for grey in tensors], np.int64),
            None if colours is None else torch.cat([as_tensor(c).reshape(-1, 3) for c in colours]),
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """(n + 1,) where each image begins in `pixels`, and where the last one ends."""
        return starts_of(self.sizes.prod(1))

    @property
    def device(self) -> torch.device:
        """Where the pixels lie."""
        return self.pixels.device

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return map(self.grey, range(len(self)))

    def grey(self, index: int) -> torch.Tensor:
        """One image as an (H, W) uint8 view.

        Parameters
        ----------
        index : int
            The image's place in the batch, from 0.
        """
        return self.pixels[self.starts[index] : self.starts[index + 1]].view(*self.sizes[index])

    def rgb(self, index: int) -> torch.Tensor:
        """One image as (H, W, 3) uint8. A batch without colour repeats its grey.

        Parameters
        ----------
        index : int
            The image's place in the batch, from 0.
        """
        if self.colour is None:
            return self.grey(index)[..., None].expand(-1, -1, 3)
        return self.colour[self.starts[index] : self.starts[index + 1]].view(*self.sizes[index], 3)

    def part(self, images: slice) -> "Images":
        """Consecutive images, as views.

        Parameters
        ----------
        images : slice
            It must have both a start and a stop.
        """
        span = slice(self.starts[images.start], self.starts[images.stop])
        colour = None if self.colour is None else self.colour[span]
        return Images(self.pixels[span], self.sizes[images], colour)

    def mirrored(self) -> "Images":
        """The same images flipped from left to right, in grey and in colour.

        Examples
        --------
        >>> Images.of([np.array([[1, 2, 3], [4, 5, 6]], np.uint8)]).mirrored().grey(0).tolist()
        [[3, 2, 1], [6, 5, 4]]
        """
        colour = None if self.colour is None else reversed_rows(self.colour, self.sizes)
        return Images(reversed_rows(self.pixels, self.sizes), self.sizes, colour)

    def to(self, device: torch.device | str) -> "Images":
        """The same images on another device.

        Parameters
        ----------
        device : torch.device or str
        """
        to_gpu = torch.device(device).type == "cuda"  # only uploads are safe without waiting
        colour = None if self.colour is None else self.colour.to(device, non_blocking=to_gpu)
        return Images(self.pixels.to(device, non_blocking=to_gpu), self.sizes, colour)
