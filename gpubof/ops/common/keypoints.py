"""What every keypoint kernel returns, and how the references work through a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.common.stacks import group_by_size, stack_images
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK_POINTS = PerDevice(1 << 9, 1 << 15)  # described together


class Keypoints(NamedTuple):
    """Points image after image, and within an image from the strongest down."""

    descriptors: torch.Tensor  # (n, d) uint8
    positions: torch.Tensor  # (n, 2) float32: x, y
    scales: torch.Tensor  # (n,) float32: half the side of the square described
    strengths: torch.Tensor  # (n,) float32: the detector's response, for grey values of 0..255
    owners: torch.Tensor  # (n,) int64: the image of each point

    @classmethod
    def join(cls, parts: list["Keypoints"], width: int, device: torch.device) -> "Keypoints":
        """There may be no parts, so the width and device are given."""
        floats = torch.empty(0, dtype=torch.float32, device=device)
        none = cls(floats.byte().view(0, width), floats.view(0, 2), floats, floats, floats.long())
        return cls(*(torch.cat(columns) for columns in zip(none, *parts, strict=True)))


def by_stacks(
    find: Callable[[torch.Tensor, np.ndarray], Keypoints],
    pixels: torch.Tensor,
    sizes: np.ndarray,
    smallest_side: int,
    margin: int,
    width: int,
) -> Keypoints:
    """`find(stack, its images' sizes)` over all images that are large enough to have points.

    A stack is (n, H, W) uint8. Each image starts at (margin, margin), and its edge is repeated.
    """
    device, starts, parts = pixels.device, starts_of(sizes.prod(1)), []
    usable = np.flatnonzero(sizes.min(1) >= smallest_side)
    for group in group_by_size(sizes[usable] + 2 * margin, device):
        images = usable[group]
        found = find(stack_images(pixels, starts[images], sizes[images], margin), sizes[images])
        parts.append(found._replace(owners=upload(images, device)[found.owners]))
    points = Keypoints.join(parts, width, device)
    order = points.owners.argsort(stable=True)
    return Keypoints(*(column[order] for column in points))


def in_blocks(describe: Callable[..., torch.Tensor], *columns: torch.Tensor) -> torch.Tensor:
    """`describe(*columns)`, a bounded number of points at a time."""
    blocks = slices(len(columns[0]), _BLOCK_POINTS.on(columns[0].device)) or [slice(0)]
    return torch.cat([describe(*(column[block] for column in columns)) for block in blocks])
