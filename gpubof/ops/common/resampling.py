"""Resizing a ragged batch to one shape, with the results of torch's `interpolate`.

Resizing is linear and separable, so on a GPU a whole stack takes two batched matrix products.
That also has no limit on size, whereas torch's antialiased CUDA kernel has one.
"""

from typing import Literal

import numpy as np
import torch
from torch.nn.functional import interpolate

from gpubof.core.ragged import upload
from gpubof.ops.common.stacks import group_by_size, stack_images
from gpubof.runtime.precision import full_precision

Filter = Literal["bilinear", "bicubic"]


def resample(
    pixels: torch.Tensor,
    starts: np.ndarray,
    sizes: np.ndarray,
    shape: tuple[int, int],
    filter: Filter,
    antialias: bool = True,
) -> torch.Tensor:
    """Resize every image to one shape, as `interpolate` does with `align_corners=False`.

    Parameters
    ----------
    pixels : (N,) or (N, C) tensor
        The images end to end, each row by row, in any real dtype.
    starts : (n,) or (n + 1,) array
        The index of each image's first pixel.
    sizes : (n, 2) array
        Heights and widths.
    shape : (int, int)
        The height and width of the result.
    filter : {"bilinear", "bicubic"}
    antialias : bool
        Whether to widen the filter along an axis that shrinks.

    Returns
    -------
    (n, C, height, width) float32 tensor
        Neither rounded nor clamped. C is 1 for flat `pixels`.

    Examples
    --------
    >>> pixels, sizes = torch.tensor([0, 10, 7]), np.array([[1, 2], [1, 1]])
    >>> resample(pixels, np.array([0, 2]), sizes, (1, 4), "bilinear").flatten(1).tolist()
    [[0.0, 2.5, 7.5, 10.0], [7.0, 7.0, 7.0, 7.0]]
    """
    pixels, device = pixels.reshape(len(pixels), -1), pixels.device
    resized = pixels.new_empty((len(sizes), pixels.shape[1], *shape), dtype=torch.float32)
    if device.type == "cpu":  # a loop costs a CPU little, and torch skips the weights that are zero
        for index in range(len(sizes)):
            image = stack_images(pixels, starts[[index]], sizes[[index]]).permute(0, 3, 1, 2)
            resized[index] = interpolate(image.float(), shape, mode=filter, antialias=antialias)[0]
        return resized
    # A small image counts as large as the result, which also bounds the weights' memory.
    for group in group_by_size(np.maximum(sizes, max(shape)), device):
        stack = stack_images(pixels, starts[group], sizes[group])
        resized[upload(np.array(group), device)] = _resample_stack(
            stack, sizes[group], shape, filter, antialias
        )
    return resized


def resampling_weights(
    old: np.ndarray | int,
    new: np.ndarray | int,
    filter: Filter,
    antialias: bool,
    device: torch.device,
) -> torch.Tensor:
    """The matrices that resize one axis from each length in `old` to the matching one in `new`.

    Returns
    -------
    (n, max(new), max(old)) float32 tensor
        Matrix i is zero outside its first `new[i]` rows and `old[i]` columns.

    Examples
    --------
    >>> resampling_weights(4, 2, "bilinear", False, torch.device("cpu")).tolist()
    [[[0.5, 0.5, 0.0, 0.0], [0.0, 0.0, 0.5, 0.5]]]
    """
    lengths = np.stack(np.broadcast_arrays(old, new)).reshape(2, -1, 1, 1).astype(np.int64)
    before, after = upload(lengths, device)
    columns = torch.arange(lengths[0].max(), device=device)
    rows = torch.arange(lengths[1].max(), device=device)[:, None]
    # Distances are integers in units of 1 / (2·new) pixels, so a long axis loses no precision.
    unit = 2 * after
    centres = (2 * rows + 1) * before - after
    if antialias:  # taps beyond the edge are dropped, and the rest scaled to sum to 1
        distances = (columns * unit - centres) / (2 * before.maximum(after))
        weights = _filter_at(distances, filter, -0.5).mul_(columns < before)
        weights /= weights.sum(2, keepdim=True)
    else:  # taps beyond the edge read the edge
        taps = centres // unit + torch.arange(-1, 3, device=device)
        values = _filter_at((taps * unit - centres) / unit, filter, -0.75)
        taps = taps.clamp_(min=0).minimum(before - 1)
        weights = values.new_zeros((*taps.shape[:2], len(columns)))
        for tap, value in zip(taps.split(1, 2), values.split(1, 2), strict=True):
            weights.scatter_add_(2, tap, value)  # one tap at a time, so the order of a sum is fixed
    return weights.masked_fill_(rows >= after, 0)


def _filter_at(distances: torch.Tensor, filter: Filter, slope: float) -> torch.Tensor:
    """The triangle, or Keys's cubic with the given slope at a distance of 1."""
    x = distances.float().abs_()
    if filter == "bilinear":
        return (1 - x).clamp_(min=0)
    x = x.clamp_(max=2)
    return torch.where(x < 1, (slope + 2) * x * x - x - 1, slope * (x - 2).square_()).mul_(x - 1)


def _resample_stack(
    stack: torch.Tensor, sizes: np.ndarray, shape: tuple[int, int], filter: Filter, antialias: bool
) -> torch.Tensor:
    """(n, C, height, width) from a padded (n, H, W, C) stack."""
    down, across = (
        resampling_weights(old, new, filter, antialias, stack.device)
        for old, new in zip(sizes.T, shape, strict=True)
    )
    with full_precision():
        rows = (down @ stack.flatten(2).float()).unflatten(2, stack.shape[2:])
        return (rows.permute(0, 3, 1, 2).flatten(1, 2) @ across.mT).unflatten(1, (-1, shape[0]))
