"""Resizing in torch, one axis at a time, on stacks of images that are padded to one size."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import owners_of, ranks_of, starts_of, upload
from gpubof.ops.common.stacks import group_by_size, stack_images


def _tap(pixel: Any, tap: Any, old: Any, new: Any) -> tuple[Any, Any]:
    """The old pixel that is a new pixel's `tap`th source, and its weight.

    The arguments are integer arrays, or else tensors, that broadcast together.
    """
    reach, centre = old + new + abs(old - new), (2 * pixel + 1) * old
    source = (centre - reach + new) // (2 * new) + tap
    weight = (reach - abs(centre - (2 * source + 1) * new)).clip(min=0)
    return source.clip(min=0).clip(max=old - 1), weight * ((source >= 0) & (source < old))


def _tap_count(old: Any, new: Any) -> int:
    return int(np.max(-(-2 * np.maximum(old, new) // new)))


def taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `new` pixels, the (new, t) old pixels that it draws on and their weights."""
    return (_remembered_taps if max(old, new) <= 4096 else _remembered_taps.__wrapped__)(old, new)


@lru_cache(maxsize=2048)  # image sizes repeat
def _remembered_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    sources, weights = _tap(np.arange(new)[:, None], np.arange(_tap_count(old, new)), old, new)
    return sources, weights.astype(np.float64)


def resize(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray
) -> torch.Tensor:
    device, areas = pixels.device, targets.prod(1)
    firsts = starts_of(areas)
    resized = pixels.new_empty(int(firsts[-1]))
    for images in group_by_size(np.maximum(sizes, targets), device):
        stack = stack_images(pixels, starts[images], sizes[images])
        sums, row_masses = _weighted_rows(stack, sizes[images, 0], targets[images, 0])
        sums, column_masses = _weighted_rows(sums.mT, sizes[images, 1], targets[images, 1])
        masses = row_masses.mT * column_masses
        means = sums.mul_(2).add_(masses).div_(masses.mul_(2), rounding_mode="trunc").byte()

        offsets = upload(starts_of(areas[images]), device)
        owners = owners_of(offsets, int(areas[images].sum()))
        ranks, widths = ranks_of(offsets, owners), upload(targets[images, 1], device)[owners]
        places = upload(firsts[images], device)[owners] + ranks
        resized[places] = means[owners, ranks % widths, ranks // widths]
    return resized


def _weighted_rows(
    stack: torch.Tensor, old: np.ndarray, new: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each new row's weighted sum of old rows, and the (n, rows, 1) sums of the weights."""
    device, rows, count = stack.device, int(new.max()), _tap_count(old, new)
    before, after = upload(np.stack([old, new]), device)[..., None, None]
    row = torch.arange(rows, device=device)[:, None].minimum(after - 1)
    sources, weights = _tap(row, torch.arange(count, device=device), before, after)
    sums = weights.new_zeros((len(stack), rows, stack.shape[2]))
    for source, weight in zip(sources.split(1, 2), weights.split(1, 2), strict=True):
        sums += stack.gather(1, source.expand_as(sums)) * weight
    return sums, weights.sum(2, keepdim=True)
