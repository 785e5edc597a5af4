"""Finding keypoints in many images of mixed sizes at once, by padding them into stacks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.common.keypoints import Keypoints
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_PIXELS = PerDevice(1 << 19, 1 << 25)  # of one stack, with its padding
_POINTS = PerDevice(1 << 9, 1 << 15)  # described together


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
    for group in _groups(sizes[usable] + 2 * margin, _PIXELS.on(device)):
        images = usable[group]
        found = find(_stack(pixels, starts[images], sizes[images], margin), sizes[images])
        parts.append(found._replace(owners=upload(images, device)[found.owners]))
    points = Keypoints.join(parts, width, device)
    order = points.owners.argsort(stable=True)
    return Keypoints(*(column[order] for column in points))


def in_blocks(describe: Callable[..., torch.Tensor], *columns: torch.Tensor) -> torch.Tensor:
    """`describe(*columns)`, a bounded number of points at a time."""
    blocks = slices(len(columns[0]), _POINTS.on(columns[0].device)) or [slice(0)]
    return torch.cat([describe(*(column[block] for column in columns)) for block in blocks])


def _groups(sizes: np.ndarray, room: int) -> Iterator[list[int]]:
    """Images of like sizes, whose stack fits the room and is at least half filled."""
    group: list[int] = []
    widest = filled = 0
    for image in np.lexsort(sizes.T[::-1]).tolist():
        height, width = sizes[image].tolist()
        widest, filled = max(widest, width), filled + height * width
        if group and (len(group) + 1) * height * widest > min(room, 2 * filled):
            yield group
            group, widest, filled = [], width, height * width
        group.append(image)
    if group:
        yield group


def _stack(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, margin: int
) -> torch.Tensor:
    y, x = (
        np.clip(np.arange(-margin, sides.max() + margin), 0, sides[:, None] - 1)
        for sides in sizes.T
    )
    rows = upload(starts[:, None] + y * sizes[:, 1:], pixels.device)
    return pixels[rows[:, :, None] + upload(x, pixels.device)[:, None]]
