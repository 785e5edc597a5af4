"""Resizing in torch. Sums of these whole numbers are exact in float64."""

from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from gpubof.core.ragged import upload


def taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `new` pixels, the (new, t) old pixels that it draws on and their weights."""
    return (_remembered_taps if max(old, new) <= 4096 else _remembered_taps.__wrapped__)(old, new)


@lru_cache(maxsize=1024)  # image sizes repeat
def _remembered_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    reach, centres = 2 * max(old, new), (2 * np.arange(new)[:, None] + 1) * old
    places = (centres - reach + new) // (2 * new) + np.arange(-(-reach // new))
    weights = np.maximum(reach - np.abs(centres - (2 * places + 1) * new), 0)
    inside = (places >= 0) & (places < old)
    return places.clip(0, old - 1), (weights * inside).astype(np.float64)


def resize(
    pixels: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray
) -> torch.Tensor:
    parts = [pixels[:0]]
    for start, size, target in zip(starts.tolist(), sizes.tolist(), targets.tolist(), strict=True):
        sums, masses = pixels[start : start + size[0] * size[1]].view(size).double(), []
        for old, new in zip(size, target, strict=True):
            places, weights = (upload(table, pixels.device) for table in taps(old, new))
            sums = embedding_bag(
                places, sums.contiguous(), per_sample_weights=weights, mode="sum"
            ).T
            masses.append(weights.sum(1))
        parts.append((sums / torch.outer(*masses) + 0.5).to(torch.uint8).flatten())
    return torch.cat(parts)
