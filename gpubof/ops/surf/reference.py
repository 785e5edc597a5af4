"""SURF in torch, for whole batches."""

import math
from functools import partial
from itertools import product

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import indices_of, upload
from gpubof.ops.common.keypoints import Keypoints, Levels, by_stacks, in_blocks
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.surf.filters import (
    CROSS_WEIGHT,
    DIRECTIONS,
    LAYERS,
    LOBES,
    MARGIN,
    OCTAVES,
    ORIENTATION_PATTERN,
    RADIUS,
    SECTOR,
    SIGMA_PER_LOBE,
    SMALLEST_SIDE,
    THRESHOLD,
    UNIT,
    ZERO,
    descriptor_pattern,
    haar,
    interpolate_peak,
)

Taps = tuple[tuple[int, int], ...]  # offsets along one axis of an integral image, and weights
_CUBE = list(product(range(-1, 2), repeat=3))  # offsets in y, layer and x


def find_and_describe(
    pixels: torch.Tensor, sizes: np.ndarray, dimensions: int, upright: bool, max_points: int | None
) -> Keypoints:
    find = partial(_find, dimensions=dimensions, upright=upright, max_points=max_points)
    return by_stacks(find, pixels, sizes, SMALLEST_SIDE, MARGIN, dimensions)


def _find(
    stack: torch.Tensor, sizes: np.ndarray, dimensions: int, upright: bool, max_points: int | None
) -> Keypoints:
    integral = functional.pad(stack, (1, 0, 1, 0)).int().cumsum_(2).cumsum_(1)
    extents = upload(sizes, stack.device)
    owners, points, strengths = _detect(integral, sizes.max(0), extents)
    kept = best_of_each(strengths, owners, max_points)
    owners, points = owners[kept], points[kept]
    columns, angles = [owners, extents[owners], points], points.new_zeros(len(points))
    if not upright:
        columns.append(axes := in_blocks(partial(_directions, integral), *columns))
        angles = axes[:, 1].atan2(axes[:, 0])
    descriptors = in_blocks(partial(_describe, integral, dimensions), *columns)
    radii = RADIUS * points[:, 2]
    return Keypoints(descriptors, points[:, :2], radii, strengths[kept], angles, owners)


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
    """The Hessian's determinant. The taps are a second derivative, a box and a first one."""
    half = lobe // 2
    second = ((lobe + half + 1, 1), (half + 1, -3), (-half, 3), (-lobe - half, -1))
    box = ((lobe, 1), (1 - lobe, -1))
    first = ((lobe + 1, 1), (1, -1), (0, -1), (-lobe, 1))
    straight = _filter(integral, box, second, step).mul_(_filter(integral, second, box, step))
    cross = _filter(integral, first, first, step).square_().mul_(CROSS_WEIGHT)
    return straight.sub_(cross).mul_(1 / (3 * lobe) ** 4)


def _mark_maxima(responses: torch.Tensor, peaks: torch.Tensor) -> None:
    """Both are (n, rows, layers, columns). Of equal neighbours, the first is the peak."""
    _, rows, _, columns = responses.shape

    def shifted(y: int, layer: int, x: int) -> torch.Tensor:
        return responses[
            :, 1 + y : rows - 1 + y, 1 + layer : LAYERS - 1 + layer, 1 + x : columns - 1 + x
        ]

    middle, inner = shifted(0, 0, 0), peaks[:, 1:-1, 1:-1, 1:-1]
    inner |= middle > THRESHOLD
    for offset in _CUBE:
        if any(offset):
            inner &= (torch.gt if offset < (0, 0, 0) else torch.ge)(middle, shifted(*offset))


def _detect(
    integral: torch.Tensor, padded_size: np.ndarray, extents: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The image, the x, y and scale, and the response of each point, octave by octave."""
    device, steps = integral.device, 1 << np.arange(OCTAVES)
    rows, columns = -(-padded_size[:, None] // steps)
    shapes = np.column_stack(np.broadcast_arrays(len(integral), rows, LAYERS, columns))
    responses, peaks = (Levels(shapes, dtype, device) for dtype in (torch.float32, torch.bool))
    for octave, layers in enumerate(responses.views):
        for index, lobe in enumerate(LOBES[octave].tolist()):
            layers[:, :, index] = _determinants(integral, lobe, 1 << octave)
        _mark_maxima(layers, peaks.views[octave])

    indices = indices_of(peaks.flat)
    octaves, owners, y, layer, x = peaks.unravel(indices)
    around = upload(_CUBE @ np.stack([LAYERS * columns, columns, np.ones_like(columns)]), device)
    cubes = responses.flat.take(around[:, octaves] + indices).view(3, 3, 3, len(indices))
    # This takes few operations, and float32 would move some wavelets to other pixels.
    offsets = torch.stack(interpolate_peak(cubes.double()), 1)
    spacings = upload(np.column_stack([steps, steps, LOBES[:, 1] - LOBES[:, 0]]), device)[octaves]
    places = torch.stack([x, y, layer + 1], 1) * spacings
    places[:, 2] += 1  # a lobe is one pixel longer than a multiple of its octave's spacing
    room = extents[owners].flip(1)
    fits = ((places + spacings)[:, :2] < room).all(1) & (3 * places[:, 2] <= room.amin(1))
    kept = indices_of(fits & (offsets.abs() <= 1).all(1))
    points = places + offsets * spacings
    points[:, 2] *= SIGMA_PER_LOBE
    return owners[kept], points[kept].float(), cubes[1, 1, 1][kept]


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
    # The squares overflow int64, and float32 would choose another of two nearly equal sectors.
    sectors = torch.cat([sums, sums[..., : SECTOR - 1]], 2).unfold(2, SECTOR, 1).sum(3).double()
    squares, best = sectors.square().sum(1, keepdim=True).max(2, keepdim=True)
    vectors = sectors.take_along_dim(best, 2) / squares.sqrt().clamp_(min=1)
    vectors[:, :1] += squares == 0
    return vectors[..., 0].float()


def _describe(
    integral: torch.Tensor,
    dimensions: int,
    owners: torch.Tensor,
    extents: torch.Tensor,
    points: torch.Tensor,
    axes: torch.Tensor | None = None,
) -> torch.Tensor:
    """`axes` are the unit vectors that the points are described along. None means upright."""
    pattern, place = descriptor_pattern(dimensions), (owners, extents, points)
    x, y, weights = (upload(plane.ravel(), integral.device) for plane in pattern)
    if axes is None:
        dx, dy = _wavelets(integral, *place, x, y, 1.0)
    else:
        cos, sin = axes.split(1, 1)
        dx, dy = _wavelets(integral, *place, cos * x - sin * y, sin * x + cos * y, 1.0)
        dx, dy = cos * dx + sin * dy, cos * dy - sin * dx
    dx, dy = ((d * weights).view(len(points), *pattern.x.shape) for d in (dx, dy))
    parts = [dx, dy]
    if dimensions == 128:
        parts = [dx * (dy >= 0), dy * (dx >= 0), dx * (dy < 0), dy * (dx < 0)]
    sums = torch.cat([part.sum(1) for part in parts] + [part.abs().sum(1) for part in parts], 1)
    return (functional.normalize(sums) * UNIT + (ZERO + 0.5)).byte()
