"""Computing one map for each image of a ragged batch, on a few padded stacks."""

from collections.abc import Callable

import numpy as np
import torch

from gpubof.core.ragged import starts_of, upload
from gpubof.core.records import Images
from gpubof.ops.common.stacks import group_by_size, stack_images


def rgb_pixels(images: Images) -> torch.Tensor:
    """(N, 3) uint8 colours of all the pixels. A batch without colour repeats its grey."""
    return images.pixels[:, None].expand(-1, 3) if images.colour is None else images.colour


def maps_by_stacks(
    compute: Callable[[torch.Tensor, np.ndarray], torch.Tensor],
    images: Images,
    footprints: np.ndarray,
) -> list[torch.Tensor]:
    """One contiguous (H, W) map for each image.

    `compute` turns a padded (n, H, W, 3) uint8 stack and its images' sizes into (n, H, W) maps.
    `footprints` are the (n, 2) sizes that the images count as when a stack's memory is bounded.
    """
    pixels, maps = rgb_pixels(images), dict[int, torch.Tensor]()
    for group in group_by_size(footprints, images.device):
        sizes = images.sizes[group]
        stack = compute(stack_images(pixels, images.starts[group], sizes), sizes)
        maps.update(zip(group, _unstack(stack, sizes), strict=True))
    return [maps[index] for index in range(len(images))]


def _unstack(stack: torch.Tensor, sizes: np.ndarray) -> list[torch.Tensor]:
    """Views of one buffer without padding, so that flattening a map later launches no copy."""
    if (sizes == sizes[0]).all():
        return list(stack.unbind())
    starts, device = starts_of(sizes.prod(1)), stack.device
    first, height, width = upload(np.column_stack([starts[:-1], sizes]), device).T[..., None, None]
    y, x = (torch.arange(side, device=device) for side in stack.shape[1:])
    padding = (y[:, None] >= height) | (x >= width)
    # All padding is written to one spare entry. Masking it out would make the host wait.
    flat = stack.new_empty(starts[-1] + 1)
    flat[(first + y[:, None] * width + x).masked_fill_(padding, -1)] = stack
    parts = flat[:-1].split(sizes.prod(1).tolist())
    return [part.view(size) for part, size in zip(parts, sizes.tolist(), strict=True)]
