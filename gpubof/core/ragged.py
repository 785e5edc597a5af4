"""Index arithmetic for ragged batches, and the random order of an image's points."""

from functools import lru_cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch

Integers = TypeVar("Integers", int, torch.Tensor)
_LOW_32_BITS = 0xFFFFFFFF


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy a small table to the device without waiting for the work queued there."""
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Running totals from 0: one more entry than `counts`."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def offsets_of(counts: torch.Tensor) -> torch.Tensor:
    """As `starts_of`, for a tensor."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def owners_of(offsets: torch.Tensor, total: int) -> torch.Tensor:
    """The index of the image that each of `total` points belongs to."""
    return torch.repeat_interleave(offsets.diff(), output_size=total)


def ranks_of(offsets: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
    """Each point's place within its own image."""
    return torch.arange(len(owners), device=owners.device) - offsets[owners]


def repeated(rows: np.ndarray, counts: np.ndarray, device: torch.device) -> torch.Tensor:
    """Each row of a small table `counts` times. On a CPU, NumPy is several times faster at this."""
    if device.type == "cpu":
        return torch.from_numpy(rows.repeat(counts, 0))
    table, repeats = upload(rows, device), upload(counts, device)
    return table.repeat_interleave(repeats, 0, output_size=int(counts.sum()))


def indices_of(mask: torch.Tensor) -> torch.Tensor:
    """The indices where a flat mask is true. On a CPU, NumPy is several times faster at this."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def rows_of(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """`values[indices]`. On a CPU, NumPy is faster at this, since it allocates huge pages."""
    if values.is_cpu and not values.requires_grad:
        return torch.from_numpy(values.numpy().take(indices.numpy(force=True), 0))
    return values.index_select(0, indices)


def reversed_rows(pixels: torch.Tensor, sizes: np.ndarray) -> torch.Tensor:
    """(P,) or (P, C) pixels of images of (n, 2) sizes, with each row of each image reversed."""
    if pixels.is_cpu and len(sizes):
        parts = zip(pixels.split(sizes.prod(1).tolist()), sizes.tolist(), strict=True)
        return torch.cat([part.unflatten(0, size).flip(1).flatten(0, 1) for part, size in parts])
    widths = sizes[:, 1].repeat(sizes[:, 0])
    starts = starts_of(widths)
    # A pixel's index and its mirror image's add up to those of their row's two ends.
    sources = repeated(starts[:-1] + starts[1:] - 1, widths, pixels.device)
    return pixels.index_select(0, sources.sub_(torch.arange(len(pixels), device=pixels.device)))


def scramble(values: Integers) -> Integers:
    """A one-to-one mixing of 32-bit numbers, with MurmurHash3's constants."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        values = (values ^ (values >> shift)) * factor & _LOW_32_BITS
    return values ^ (values >> 16)


def counter_hash(seed: int, stream: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """32 random bits for each (stream, index). Indices of one stream never collide."""
    key = scramble((stream + scramble(int(seed) ^ 0x9E3779B9)) & _LOW_32_BITS)
    return scramble((scramble(index ^ key) + key) & _LOW_32_BITS)


def shuffled(offsets: torch.Tensor, total: int, seed: int) -> torch.Tensor:
    """All point indices, image by image, each image's in a random order.

    The order depends on the seed and the image's number of points alone, so it is the same in
    every batch and on every device.
    """
    if offsets.device.type != "cpu" or not total:
        return _sorted_by_hash(offsets, total, seed)
    spans = pairwise(offsets.tolist())
    return torch.cat([_permutation(stop - start, seed) + start for start, stop in spans])


def _sorted_by_hash(offsets: torch.Tensor, total: int, seed: int) -> torch.Tensor:
    owners = owners_of(offsets, total)
    keys = counter_hash(seed, offsets.diff()[owners], ranks_of(offsets, owners))
    return (owners << 32 | keys).argsort()


def _permutation(count: int, seed: int) -> torch.Tensor:
    make = _remembered_permutation if count <= 8192 else _remembered_permutation.__wrapped__
    return make(count, seed)


@lru_cache(maxsize=512)  # sorting costs a CPU as much as selecting, and image sizes repeat
def _remembered_permutation(count: int, seed: int) -> torch.Tensor:
    return _sorted_by_hash(torch.tensor([0, count], device="cpu"), count, seed)
