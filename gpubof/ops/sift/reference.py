"""Dense SIFT from Kornia's gradient histograms, pooled and normalised as Kornia does.

`DenseSIFTDescriptor.forward` itself gives neither strengths nor overlapping cells, and spends most
of its time on a convolution with an identity matrix. The tests hold this form to it.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.sift.grid import ANGLES, CLIP, SIDE, WIDTH, DensePoints, Grid, quantise_sift
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import exact_convolutions
from gpubof.runtime.threads import slices

_PIXELS = PerDevice(1 << 17, 1 << 24)  # of equal-sized images described together


@cache
def _kornia() -> Any:
    from kornia.feature import DenseSIFTDescriptor  # slow to import, and `fused` never needs it

    with torch.device("meta"):  # its weights go unused, and drawing them would use the global seed
        return DenseSIFTDescriptor()


def dense_sift(pixels: torch.Tensor, sizes: np.ndarray, grid: Grid) -> DensePoints:
    device = pixels.device
    counts = grid.shapes(sizes).prod(1)
    first_pixels, first_points = starts_of(sizes.prod(1)), starts_of(counts)
    points = DensePoints.empty(int(first_points[-1]), device)
    # Padding would change the borders, so only images of one size share a batch.
    for height, width in np.unique(sizes[counts > 0], axis=0).tolist():
        alike = np.flatnonzero((sizes == (height, width)).all(1))
        for part in slices(len(alike), _PIXELS.on(device) // (height * width)):
            images = alike[part]
            stack = torch.stack([pixels[at : at + height * width] for at in first_pixels[images]])
            ranks = torch.arange(int(counts[images[0]]), device=device)
            places = upload(first_points[images], device)[:, None] + ranks
            with exact_convolutions(device):
                described = _describe(stack.view(-1, 1, height, width), grid)
            for whole, values in zip(points, described, strict=True):
                whole[places] = values
    return points


def _describe(images: torch.Tensor, grid: Grid) -> tuple[torch.Tensor, ...]:
    window = upload(grid.window, images.device)
    taps, pitch = len(window), math.gcd(grid.step, grid.cell)  # every cell lies on this lattice
    cells = _kornia().get_gradient_histograms(images.float() / 255)
    for order in (1, -1):  # down, and then across
        weights = window.view(1, 1, *(taps, 1)[::order]).repeat(ANGLES, 1, 1, 1)
        stride, padding = (pitch, 1)[::order], (taps // 2, 0)[::order]
        cells = functional.conv2d(cells, weights, None, stride, padding, groups=ANGLES)
    step, cell = grid.step // pitch, grid.cell // pitch
    blocks = cells.unfold(2, (SIDE - 1) * cell + 1, step).unfold(3, (SIDE - 1) * cell + 1, step)
    blocks = blocks[..., ::cell, ::cell].permute(0, 2, 3, 1, 4, 5)
    raw = blocks.reshape(len(images), -1, WIDTH)

    clipped = functional.normalize(raw, dim=-1).clamp_(max=CLIP)
    unit = functional.normalize(clipped, p=1 if grid.root else 2, dim=-1)
    y, x = (torch.arange(count, device=images.device) for count in blocks.shape[1:3])
    positions = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(-1, 2)
    return (
        quantise_sift(unit.sqrt_() if grid.root else unit),
        (positions * grid.step + grid.first_centre).float(),
        raw.norm(dim=-1),
    )
