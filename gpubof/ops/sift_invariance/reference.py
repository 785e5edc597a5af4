"""Invariant SIFT descriptors in torch."""

import numpy as np
import torch

from gpubof.core.ragged import upload
from gpubof.ops.sift.grid import SIDE, WIDTH

ANGLES = WIDTH // SIDE**2
# Ten times each angle's cosine and sine. Whole numbers make every device reflect alike.
DIRECTIONS = np.array([[10, 7, 0, -7, -10, -7, 0, 7], [0, 7, 10, 7, 0, -7, -10, -7]], np.int32)


def _reflections() -> np.ndarray:
    """(3, 128) the order of the entries after reflecting x, reflecting y, and swapping the two."""
    entries, angles = np.arange(WIDTH).reshape(ANGLES, SIDE, SIDE), np.arange(ANGLES)
    across = entries[(ANGLES // 2 - angles) % ANGLES, :, ::-1]
    down = entries[-angles % ANGLES, ::-1]
    swapped = entries[(ANGLES // 4 - angles) % ANGLES].transpose(0, 2, 1)
    return np.stack([across, down, swapped]).reshape(3, WIDTH)


REFLECTIONS = _reflections()


def join_opposites(descriptors: torch.Tensor) -> torch.Tensor:
    halves = descriptors.unflatten(1, (-1, 2, WIDTH // 2))
    squares = halves[:, :, 0].float().square_().add_(halves[:, :, 1].float().square_())
    return squares.sqrt_().round_().clamp_(max=255).to(torch.uint8).flatten(1)


def reflect_into_octant(descriptors: torch.Tensor) -> torch.Tensor:
    planes, device = descriptors.unflatten(1, (-1, WIDTH)), descriptors.device
    by_angle = planes.unflatten(2, (ANGLES, SIDE**2)).sum((1, 3), dtype=torch.int32)
    x, y = (by_angle[:, None] * upload(DIRECTIONS, device)).sum(2).unbind(1)
    wanted = x < 0, y < 0, y.abs() > x.abs()
    for points, order in zip(wanted, upload(REFLECTIONS, device), strict=True):
        planes = torch.where(points[:, None, None], planes.index_select(2, order), planes)
    return planes.flatten(1)
