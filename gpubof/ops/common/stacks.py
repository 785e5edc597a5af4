"""Padding images of mixed sizes into a few stacks, so that one torch call serves many images."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.core.ragged import upload
from gpubof.runtime.devices import PerDevice

_STACK_PIXELS = PerDevice(1 << 19, 1 << 25)  # with the padding


def group_by_size(sizes: np.ndarray, device: torch.device) -> Iterator[list[int]]:
    """The indices of images of similar (n, 2) sizes, in groups whose stacks have bounded memory.

    On a CPU a stack is also at least half filled. On a GPU, padding costs less than more launches.
    """
    capacity, least_fill = _STACK_PIXELS.on(device), 0.5 if device.type == "cpu" else 0
    group: list[int] = []
    widest = filled = 0
    for image in np.lexsort(sizes.T[::-1]).tolist():
        height, width = sizes[image].tolist()
        widest, filled = max(widest, width), filled + height * width
        padded = (len(group) + 1) * height * widest
        if group and (padded > capacity or filled < least_fill * padded):
            yield group
            group, widest, filled = [], width, height * width
        group.append(image)
    if group:
        yield group


def stack_images(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, margin: int = 0
) -> torch.Tensor:
    """(n, H, W, ...) from pixels (N, ...). Each image starts at (margin, margin).

    The padding repeats each image's own edge.
    """
    device, (height, width) = pixels.device, sizes.max(0).tolist()
    if len(sizes) == 1 and not margin:  # a huge image is alone, and then needs no index per pixel
        return pixels[starts[0] :][: height * width].unflatten(0, (1, height, width))
    table = upload(np.column_stack([starts, sizes[:, 1], sizes - 1]), device)
    first, stride, last_row, last_column = table.split(1, 1)
    places = torch.arange(-margin, max(height, width) + margin, device=device).clamp_(min=0)
    rows = first + stride * places[: height + 2 * margin].minimum(last_row)
    return pixels[rows[:, :, None] + places[: width + 2 * margin].minimum(last_column)[:, None]]
