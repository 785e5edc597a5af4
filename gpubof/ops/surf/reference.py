"""SURF in torch, for whole batches."""

import math
from functools import partial
from itertools import product

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import upload
from gpubof.ops.common.keypoints import Keypoints, by_stacks, in_blocks
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.surf.filters import (
    CROSS_WEIGHT,
    DIRECTIONS,
    FLOOR,
    LAYERS,
    LOBES,
    MARGIN,
    OCTAVES,
    ORIENTATION_PATTERN,
    RADIUS,
    SECTOR,
    SIGMA_A_LOBE,
    SMALLEST_SIDE,
    UNIT,
    ZERO,
    descriptor_pattern,
    haar,
    summit,
)

Taps = tuple[tuple[int, int], ...]  # offsets along one axis of an integral image, and weights


def surf(
    pixels: torch.Tensor, sizes: np.ndarray, dimensions: int, upright: bool, most: int | None
) -> Keypoints:
    find = partial(_find, dimensions=dimensions, upright=upright, most=most)
    return by_stacks(find, pixels, sizes, SMALLEST_SIDE, MARGIN, dimensions)


def _find(
    stack: torch.Tensor, sizes: np.ndarray, dimensions: int, upright: bool, most: int | None
) -> Keypoints:
    integral = functional.pad(stack, (1, 0, 1, 0)).int().cumsum_(2).cumsum_(1)
    extents = upload(sizes, stack.device)
    found = [_peaks(integral, extents, octave) for octave in range(OCTAVES)]
    owners, points, strengths = (torch.cat(column) for column in zip(*found, strict=True))
    kept = best_of_each(strengths, owners, most)
    owners, points = owners[kept], points[kept]
    describe = partial(_describe, integral, dimensions, upright)
    descriptors = in_blocks(describe, owners, extents[owners], points)
    return Keypoints(descriptors, points[:, :2], RADIUS * points[:, 2], strengths[kept], owners)


def _filter(integral: torch.Tensor, down: Taps, across: Taps, step: int) -> torch.Tensor:
    """A separable box filter at every `step`th pixel."""
    for axis, taps in ((1, down), (2, across)):
        length = integral.shape[axis] - 2 * MARGIN - 1
        views = [
            integral.narrow(axis, MARGIN + offset, length).unfold(axis, 1, step)[..., 0]
            for offset, _ in taps
        ]
        integral = views[0] * taps[0][1]
        for view, (_, weight) in zip(views[1:], taps[1:], strict=True):
            integral.add_(view, alpha=weight)
    return integral.float()


def _determinants(integral: torch.Tensor, lobe: int, step: int) -> torch.Tensor:
    half = lobe // 2
    bend = ((lobe + half + 1, 1), (half + 1, -3), (-half, 3), (-lobe - half, -1))
    band = ((lobe, 1), (1 - lobe, -1))
    slope = ((lobe + 1, 1), (1, -1), (0, -1), (-lobe, 1))
    straight = _filter(integral, band, bend, step).mul_(_filter(integral, bend, band, step))
    cross = _filter(integral, slope, slope, step).square_().mul_(CROSS_WEIGHT)
    return straight.sub_(cross).mul_(1 / (3 * lobe) ** 4)


def _peaks(integral: torch.Tensor, extents: torch.Tensor, octave: int) -> tuple[torch.Tensor, ...]:
    """The image, the x, y and scale, and the response of each of one octave's points."""
    step, lobes = 1 << octave, LOBES[octave].tolist()
    rows, columns = (-(-(side - 2 * MARGIN - 1) // step) for side in integral.shape[1:])
    responses = integral.new_empty((len(integral), rows, LAYERS, columns), dtype=torch.float32)
    for index, lobe in enumerate(lobes):
        responses[:, :, index] = _determinants(integral, lobe, step)

    def shifted(y: int, layer: int, x: int) -> torch.Tensor:
        return responses[:, y : rows - 2 + y, layer : LAYERS - 2 + layer, x : columns - 2 + x]

    middle, neighbours = (1, 1, 1), list(product(range(3), repeat=3))
    peaks = shifted(*middle) > FLOOR
    for neighbour in neighbours:  # of equal neighbours, the first is the peak
        if neighbour != middle:
            compare = torch.gt if neighbour < middle else torch.ge
            peaks &= compare(shifted(*middle), shifted(*neighbour))
    owners, y, layer, x = peaks.nonzero().unbind(1)
    corners = ((owners * rows + y) * LAYERS + layer) * columns + x
    around = upload(np.array(neighbours) @ [LAYERS * columns, columns, 1], integral.device)
    cubes = responses.take(around[:, None] + corners).view(3, 3, 3, len(corners))

    offsets, spacing = torch.stack(summit(cubes.double()), 1), lobes[1] - lobes[0]
    places = torch.stack([(x + 1) * step, (y + 1) * step, lobes[1] + layer * spacing], 1)
    room = extents[owners].flip(1)
    fits = (places[:, :2] + step < room).all(1) & (3 * places[:, 2] <= room.amin(1))
    kept = (fits & (offsets.abs() <= 1).all(1)).nonzero()[:, 0]
    points = places + offsets * upload(np.array([step, step, spacing]), integral.device)
    points[:, 2] *= SIGMA_A_LOBE
    return owners[kept], points[kept].float(), cubes[middle][kept]


def _wavelets(
    integral: torch.Tensor,
    owners: torch.Tensor,
    extents: torch.Tensor,
    points: torch.Tensor,
    x: torch.Tensor,
    y: torch.Tensor,
    reach: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Haar responses at offsets (x, y) from each point, in its scale; 0 outside the image."""
    scales = points[:, 2:]
    column, row = points[:, :1] + scales * x, points[:, 1:2] + scales * y
    column, row = column.floor_().long() + 1, row.floor_().long() + 1  # the nearest pixel corner
    inside = (column >= 0) & (column <= extents[:, 1:]) & (row >= 0) & (row <= extents[:, :1])
    _, height, pitch = integral.shape
    centres = (owners[:, None] * height + MARGIN) * pitch + MARGIN + (row * pitch + column) * inside
    across = (reach * scales + 0.5).long()
    dx, dy = haar(integral.view(-1), centres, across, across * pitch)
    return dx * inside, dy * inside


def _directions(
    integral: torch.Tensor, owners: torch.Tensor, extents: torch.Tensor, points: torch.Tensor
) -> torch.Tensor:
    """(n, 2) unit vectors along the longest sum of the responses within a sliding sector."""
    x, y, weights = (upload(plane, integral.device) for plane in ORIENTATION_PATTERN)
    dx, dy = _wavelets(integral, owners, extents, points, x, y, 2.0)
    bins = (dy.float().atan2(dx.float()) * (DIRECTIONS / math.tau)).round_().long() % DIRECTIONS
    votes = torch.stack([dx, dy], 1) * weights.long()
    sums = votes.new_zeros((len(votes), 2, DIRECTIONS))
    sums.scatter_add_(2, bins[:, None].expand_as(votes), votes)
    sectors = torch.cat([sums, sums[..., : SECTOR - 1]], 2).unfold(2, SECTOR, 1).sum(3).double()
    squares, best = sectors.square().sum(1, keepdim=True).max(2, keepdim=True)
    vectors = sectors.take_along_dim(best, 2) / squares.sqrt().clamp_(min=1)
    vectors[:, :1] += squares == 0
    return vectors[..., 0].float()


def _describe(
    integral: torch.Tensor,
    dimensions: int,
    upright: bool,
    owners: torch.Tensor,
    extents: torch.Tensor,
    points: torch.Tensor,
) -> torch.Tensor:
    pattern, place = descriptor_pattern(dimensions), (owners, extents, points)
    x, y, weights = (upload(plane.ravel(), integral.device) for plane in pattern)
    if upright:
        dx, dy = _wavelets(integral, *place, x, y, 1.0)
    else:
        cos, sin = _directions(integral, *place).split(1, 1)
        dx, dy = _wavelets(integral, *place, cos * x - sin * y, sin * x + cos * y, 1.0)
        dx, dy = cos * dx + sin * dy, cos * dy - sin * dx
    dx, dy = ((d * weights).view(len(points), *pattern.x.shape) for d in (dx, dy))
    parts = [dx, dy]
    if dimensions == 128:
        parts = [dx * (dy >= 0), dy * (dx >= 0), dx * (dy < 0), dy * (dx < 0)]
    sums = torch.cat([part.sum(1) for part in parts] + [part.abs().sum(1) for part in parts], 1)
    return (functional.normalize(sums) * UNIT + (ZERO + 0.5)).byte()
