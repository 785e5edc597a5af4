"""The self-check of resizing."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.resize import resize_batch
from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    flat_batch,
    photo_like,
    photos,
)


def _arguments(images: list[torch.Tensor], factors: list[float]) -> Arguments:
    pixels, sizes = flat_batch(images)
    starts, sizes = (
        starts_of(sizes.prod(1))[:-1].repeat(len(factors)),
        sizes.repeat(len(factors), 0),
    )
    targets = sizes * np.tile(factors, len(images))[:, None] + 0.5
    return pixels, starts, sizes, targets.astype(np.int64).clip(min=1)


def _cases() -> Iterator[tuple[str, Arguments]]:
    images = [photo_like(*size) for size in [(1, 1), (1, 37), (19, 2), (16, 16), (23, 31)]]
    yield "small and thin images", _arguments(images, [2.5, 1, 0.5, 0.3])
    white = torch.full((96, 1500), 255, dtype=torch.uint8)
    yield "sums beyond 32 bits", _arguments([white], [1 / 8])
    yield "a very long image", _arguments([photo_like(1, 12_000)], [0.4])


def _workload(side: int, copies: int) -> Arguments:
    return _arguments(photos(side, copies), [1.414, 0.707, 0.354])


CHECK = Check(lambda *arguments: (resize_batch(*arguments),), _cases, _workload)
