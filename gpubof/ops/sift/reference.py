"""Dense SIFT from Kornia's gradient histograms, pooled and normalised as Kornia does.

`DenseSIFTDescriptor.forward` itself gives neither strengths nor overlapping cells, and spends most
of its time on a convolution with an identity matrix. The tests hold this reference to it.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import owners_of, ranks_of, starts_of, upload
from gpubof.ops.common.grids import SIDE, DensePoints
from gpubof.ops.common.stacks import group_by_size, stack_images
from gpubof.ops.sift.grid import ANGLES, CLIP, WIDTH, Grid, quantise_sift
from gpubof.runtime.precision import exact_convolutions


@cache
def _kornia() -> Any:
    from kornia.feature import DenseSIFTDescriptor  # slow to import, and `fused` never needs it

    with torch.device("meta"):  # its weights go unused, and drawing them would use the global seed
        return DenseSIFTDescriptor()


def dense_sift(pixels: torch.Tensor, sizes: np.ndarray, grid: Grid) -> DensePoints:
    device, shapes = pixels.device, grid.shapes(sizes)
    counts = shapes.prod(1)
    first_pixels, first_points = starts_of(sizes.prod(1)), starts_of(counts)
    points = DensePoints.empty(int(first_points[-1]), WIDTH, device)
    usable = np.flatnonzero(counts)
    for group in group_by_size(sizes[usable], device):
        images = usable[group]
        table = np.column_stack([sizes[images], shapes[images, 1], first_points[images]])
        heights, widths, points_a_row, firsts = upload(table, device).T
        stack = stack_images(pixels, first_pixels[images], sizes[images])
        with exact_convolutions(device):
            windows = _cell_windows(stack, heights, widths, grid)

        offsets = upload(starts_of(counts[images]), device)
        owners = owners_of(offsets, int(counts[images].sum()))
        ranks, across = ranks_of(offsets, owners), points_a_row[owners]
        row, column, places = ranks // across, ranks % across, firsts[owners] + ranks
        raw = windows[owners, row, column].reshape(-1, WIDTH)
        clipped = functional.normalize(raw, dim=-1).clamp_(max=CLIP)
        unit = functional.normalize(clipped, p=1 if grid.root else 2, dim=-1)
        points.descriptors[places] = quantise_sift(unit.sqrt_() if grid.root else unit)
        points.positions[places] = (torch.stack([column, row], 1) * grid.step).float()
        points.strengths[places] = raw.norm(dim=-1)
    points.positions.add_(grid.first_centre)
    return points


def _cell_windows(
    stack: torch.Tensor, heights: torch.Tensor, widths: torch.Tensor, grid: Grid
) -> torch.Tensor:
    """A view of (images, rows, columns, 8, 4, 4): the pooled cells of every grid point.

    The stack repeats each image's edge, as Kornia's gradient does. With the padding's own gradients
    set to zero, each image therefore gives what it would give alone.
    """
    device = stack.device
    cells = _kornia().get_gradient_histograms(stack[:, None].float() / 255)
    below = torch.arange(stack.shape[1], device=device) >= heights[:, None]
    beside = torch.arange(stack.shape[2], device=device) >= widths[:, None]
    cells.masked_fill_(below[:, None, :, None] | beside[:, None, None], 0)
    window = upload(grid.window, device)
    taps, pitch = len(window), math.gcd(grid.step, grid.cell)  # every cell lies on this lattice
    for order in (1, -1):  # down, and then across
        weights = window.view(1, 1, *(taps, 1)[::order]).repeat(ANGLES, 1, 1, 1)
        stride, padding = (pitch, 1)[::order], (taps // 2, 0)[::order]
        cells = functional.conv2d(cells, weights, None, stride, padding, groups=ANGLES)
    step, cell = grid.step // pitch, grid.cell // pitch
    blocks = cells.unfold(2, (SIDE - 1) * cell + 1, step).unfold(3, (SIDE - 1) * cell + 1, step)
    return blocks[..., ::cell, ::cell].permute(0, 2, 3, 1, 4, 5)
