"""Two-step PCA saliency in Numba, an image at a time. The reference defines each step.

A vector holds 16 patches of a row. The first PCA is a product of int16, with its axes rounded to
about 15 bits: that moves a map by a few parts in 100,000, and doubles the speed of the main work.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.records import Images
from gpubof.ops.common.cpu_resampling import Taps, as_taps, resampled
from gpubof.ops.common.simd import (
    LANES,
    float_total,
    kernel,
    load,
    pair_dot,
    splat,
    sqrt,
    store,
    to_float,
)
from gpubof.ops.two_step_pca import Settings
from gpubof.ops.two_step_pca.reference import gaussians, sample_counts

_AXES = 4  # how many axes a patch is projected on in one pass
_RUN = 16 * LANES  # how many patches' weights stay in the nearest cache


def maps(images: Images, basis: torch.Tensor, settings: Settings) -> list[torch.Tensor]:
    pairs, unit = _as_pairs(basis.numpy())
    smoothing = cache(partial(_smoothing, settings))  # sizes repeat within a batch

    def one(index: int, samples: int) -> torch.Tensor:
        rgb = as_array(images.rgb(index))
        height, width, _ = rgb.shape
        if min(height, width) < settings.patch:
            return basis.new_zeros((height, width))
        rows, columns = ((side - settings.patch) // settings.stride + 1 for side in (height, width))
        weights = _project(rgb, rows, columns, settings.patch, settings.stride, pairs)[: len(basis)]
        axes = np.linalg.eigh(_centre(weights, rows * columns))[1].T[::-1]
        lengths = _residuals(weights, axes[: settings.image_components].astype(np.float32), unit)
        residuals = torch.from_numpy(lengths[: rows * columns].reshape(rows, columns))
        (down, to_rows), (across, to_columns) = (
            smoothing(samples, side, max(height, width)) for side in (height, width)
        )
        coarse = (down @ residuals @ across.T).numpy()
        return torch.from_numpy(resampled(coarse[None], to_rows, to_columns)[0])

    return list(map(one, range(len(images)), sample_counts(images.sizes, settings).tolist()))


def _as_pairs(basis: np.ndarray) -> tuple[np.ndarray, float]:
    """The basis as (axes, taps) pairs of neighbouring int16, and what an entry of 1 stands for."""
    count, _, patch, _ = basis.shape
    sizes = np.abs(basis)
    unit = float(max(sizes.max() / 32767, sizes.sum((1, 2, 3)).max() * 255 / 2**30, 1e-30))
    whole = np.zeros((count + -count % _AXES, 3, patch, patch + patch % 2), np.int16)
    whole[:count, :, :, :patch] = np.rint(basis / unit)
    return whole.reshape(len(whole), -1).view(np.int32), unit


def _smoothing(
    settings: Settings, samples: int, length: int, long_side: int
) -> tuple[torch.Tensor, Taps]:
    """Along one axis, the weights from patches to samples, and the taps from those to pixels."""
    lengths, sigmas = torch.from_numpy(
        np.array([[length], [settings.smoothing * long_side]], np.float32)
    )
    patches = (length - settings.patch) // settings.stride + 1
    places = np.linspace(0, samples - 1, length)[:, None]
    nearest = np.minimum(places.astype(int), samples - 2) + np.arange(2)
    fractions = torch.linspace(0, 1, samples, dtype=torch.float32, device="cpu")
    weights = gaussians(fractions, patches, lengths, sigmas, settings)[0]
    return weights, as_taps(nearest, 1 - np.abs(places - nearest))


@kernel
def _project(rgb: Any, rows: int, columns: int, patch: int, stride: int, axes: Any) -> Any:
    """(axes, patches and padding) weights of the patches, less the first pixel's colour."""
    # A plane holds pairs of neighbours of one colour, every `stride` pixels from its phase on.
    height, pitch = (rows - 1) * stride + patch, columns + patch // stride + LANES
    step = 2 - stride % 2  # between the phases at which a patch's pairs begin
    phases, last = -(-min(stride, patch) // step), rgb.shape[1] - 1
    planes = np.empty((3, phases, height, pitch), np.int32)
    for y in range(height):
        for colour in range(3):
            base = np.int32(rgb[0, 0, colour])
            for phase in range(phases):
                for x in range(pitch):
                    at = x * stride + phase * step
                    left = rgb[y, np.uint64(min(at, last)), colour] - base
                    right = rgb[y, np.uint64(min(at + 1, last)), colour] - base
                    planes[colour, phase, y, x] = (left & 0xFFFF) | (right << 16)
    taps, tap = np.empty(axes.shape[1], np.int64), 0
    for colour in range(3):
        for dy in range(patch):
            for dx in range(0, patch, 2):
                plane = colour * phases + dx % stride // step
                taps[tap], tap = (plane * height + dy) * pitch + dx // stride, tap + 1

    # An odd number of vectors keeps the axes' rows in different sets of the cache.
    size = ((rows * columns // LANES + 2) | 1) * LANES
    weights = np.empty((len(axes), size), np.float32)
    for y in range(rows):
        for x in range(0, columns, LANES):
            for first in range(0, len(axes), _AXES):
                a = b = c = d = splat(0)
                for tap in range(len(taps)):
                    pairs = load(planes, y * stride * pitch + x + taps[tap])
                    a = a + pair_dot(pairs, axes[np.uint64(first), tap])
                    b = b + pair_dot(pairs, axes[np.uint64(first + 1), tap])
                    c = c + pair_dot(pairs, axes[np.uint64(first + 2), tap])
                    d = d + pair_dot(pairs, axes[np.uint64(first + 3), tap])
                for axis, sums in enumerate((a, b, c, d)):
                    store(weights, (first + axis) * size + y * columns + x, to_float(sums))
    return weights


@kernel
def _centre(weights: Any, count: int) -> Any:
    """Centre the first `count` patches, zero the rest, and return the scatter matrix."""
    components, size = weights.shape
    means, scatter = np.zeros(components), np.zeros((components, components))
    for i in range(components):
        weights[i, count:] = 0
        for first in range(0, size, _RUN):
            sums = splat(0.0)
            for at in range(first, min(first + _RUN, size), LANES):
                sums = sums + load(weights, i * size + at)
            means[i] += float_total(sums) / count
        weights[i, count:] = means[i]
    for first in range(0, size, _RUN):
        run = range(first, min(first + _RUN, size), LANES)
        for i in range(components):
            for at in run:
                store(weights, i * size + at, load(weights, i * size + at) - means[i])
            for j in range(i + 1):
                sums = splat(0.0)
                for at in run:
                    sums = sums + load(weights, i * size + at) * load(weights, j * size + at)
                scatter[i, j] += float_total(sums)
    return scatter  # its lower triangle, which is all that `eigh` reads


@kernel
def _residuals(weights: Any, axes: Any, unit: float) -> Any:
    """Subtract each patch's projection on the axes, and return the norm of what is left."""
    components, size = weights.shape
    lengths = np.empty(size, np.float32)
    for at in range(0, size, LANES):
        for axis in range(len(axes)):
            share = splat(0.0)
            for i in range(components):
                share = share + load(weights, i * size + at) * axes[axis, i]
            for i in range(components):
                store(weights, i * size + at, load(weights, i * size + at) - share * axes[axis, i])
        squares = splat(0.0)
        for i in range(components):
            squares = squares + load(weights, i * size + at) * load(weights, i * size + at)
        store(lengths, at, sqrt(squares) * unit)
    return lengths
