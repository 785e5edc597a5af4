"""What every keypoint kernel returns, and how the references work through a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.common.stacks import group_by_size, stack_images
from gpubof.ops.dispatch import Kernel
from gpubof.runtime.devices import PerDevice, require_memory
from gpubof.runtime.threads import slices

_BLOCK_POINTS = PerDevice(1 << 9, 1 << 15)  # described together
_ALWAYS_FITS = 1 << 22  # pixels; for smaller images, free memory is not worth asking about


class Keypoints(NamedTuple):
    """Points image after image, and within an image from the strongest down."""

    descriptors: torch.Tensor  # (n, d) uint8
    positions: torch.Tensor  # (n, 2) float32: x, y
    scales: torch.Tensor  # (n,) float32: half the side of the square described
    strengths: torch.Tensor  # (n,) float32: the detector's response, for grey values of 0..255
    directions: torch.Tensor  # (n,) float32: radians from x towards y, or 0 if upright
    owners: torch.Tensor  # (n,) int64: the image of each point


class Levels:
    """Tensors of several shapes in one zeroed buffer, which one call can search or index."""

    def __init__(self, shapes: np.ndarray, dtype: torch.dtype, device: torch.device) -> None:
        starts = starts_of(shapes.prod(1))
        self.flat = torch.zeros(starts[-1], dtype=dtype, device=device)
        parts = self.flat.split(np.diff(starts).tolist())
        self.views = [part.view(shape) for part, shape in zip(parts, shapes.tolist(), strict=True)]
        self._table = upload(np.column_stack([starts[:-1], shapes[:, 1:]]).T, device)

    def unravel(self, indices: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For indices into `flat`, the level of each, and then its index along every axis."""
        levels = torch.searchsorted(self._table[0], indices, right=True) - 1
        starts, *lengths = self._table[:, levels]
        rest, coordinates = indices - starts, []
        for length in reversed(lengths):
            coordinates.append(rest % length)
            rest = rest // length
        return levels, rest, *reversed(coordinates)


def require_working_memory(sizes: np.ndarray, kernel: Kernel, device: torch.device) -> None:
    """Refuse a batch at once if its largest image could not be worked on even alone."""
    if (largest := int(sizes.prod(1).max())) > _ALWAYS_FITS:
        size, remedy = largest * (16 if kernel == "cpu" else 48), "Shrink the images with max_side."
        require_memory(f"the keypoints of {largest:,} pixels", size, device, remedy)


def by_stacks(
    find: Callable[[torch.Tensor, np.ndarray], Keypoints],
    pixels: torch.Tensor,
    sizes: np.ndarray,
    smallest_side: int,
    margin: int,
    dimensions: int,
) -> Keypoints:
    """`find(stack, its images' sizes)` over all images that are large enough to have points.

    A stack is (n, H, W, ...) uint8, from pixels (P, ...). Each image starts at (margin, margin),
    and its edge is repeated.
    """
    device, starts = pixels.device, starts_of(sizes.prod(1))
    none = pixels.new_empty(0, dtype=torch.float32)
    descriptors, positions = none.byte().view(0, dimensions), none.view(0, 2)
    parts = [Keypoints(descriptors, positions, none, none, none, none.long())]
    usable = np.flatnonzero(sizes.min(1) >= smallest_side)
    # The margins count half, since they hold no responses and so need much less memory.
    for group in group_by_size(sizes[usable] + margin, device):
        images = usable[group]
        found = find(stack_images(pixels, starts[images], sizes[images], margin), sizes[images])
        parts.append(found._replace(owners=upload(images, device)[found.owners]))
    points = Keypoints(*(torch.cat(column) for column in zip(*parts, strict=True)))
    order = points.owners.argsort(stable=True)
    return Keypoints(*(column[order] for column in points))


def in_blocks(compute: Callable[..., torch.Tensor], *columns: torch.Tensor) -> torch.Tensor:
    """`compute(*columns)`, a bounded number of points at a time."""
    blocks = slices(len(columns[0]), _BLOCK_POINTS.on(columns[0].device)) or [slice(0)]
    return torch.cat([compute(*(column[block] for column in columns)) for block in blocks])
