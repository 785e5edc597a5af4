"""Kornia's multi-resolution keypoints and SIFT descriptor, for whole batches.

Kornia's `MultiResolutionDetector` takes one image at a time, so its steps are written out here, and
the tests compare them with it. Filters are sums of shifted views, because cuDNN may compute a
convolution by a method that rounds enough to move points.
"""

import math
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import indices_of, upload
from gpubof.ops.common.keypoints import Keypoints, Levels, by_stacks, in_blocks
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.keypoint_sift.geometry import (
    BINOMIAL,
    BORDER,
    CELL_WEIGHTS,
    DIRECTION_BLUR,
    DIRECTION_WEIGHTS,
    DIRECTIONS,
    PATCH,
    PEAK_REACH,
    RADIUS,
    RAMP_NORM,
    SAMPLES,
    Detector,
    level_sizes,
)
from gpubof.ops.plane_join import join_planes
from gpubof.ops.sift.grid import ANGLES, CLIP, WIDTH, quantise_sift
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

_BAND_PIXELS = PerDevice(1 << 19, 1 << 25)  # whose responses are computed together
_VOTE_UNIT = 2.0**32  # votes are integers, so their sum is the same in any order


@full_precision()
def find_and_describe(
    planes: torch.Tensor,
    sizes: np.ndarray,
    detector: Detector,
    upright: bool,
    max_points: int | None,
    space: str | None,
) -> Keypoints:
    find = partial(_find, detector=detector, upright=upright, max_points=max_points, space=space)
    width = WIDTH * (len(planes) - 1 if space else 1)
    return by_stacks(find, planes.T, sizes, 2 * BORDER + 1, 0, width)


def _find(
    stack: torch.Tensor,
    sizes: np.ndarray,
    detector: Detector,
    upright: bool,
    max_points: int | None,
    space: str | None,
) -> Keypoints:
    grey, *colours = stack.unbind(3)
    device, shapes = stack.device, level_sizes(sizes, detector)
    extents = upload(shapes, device)  # (levels, n, 2): each image's own height and width
    padded = np.insert(shapes.max(1), 0, len(stack), axis=1)
    pyramid, peaks = (Levels(padded, torch.float32, device) for _ in range(2))
    _fill_pyramid(pyramid.views, grey, extents)
    for level, responses in zip(pyramid.views, peaks.views, strict=True):
        _write_peaks(level, detector, responses)

    indices = indices_of(peaks.flat > detector.threshold)
    levels, owners, *yx = peaks.unravel(indices)
    centres, extent, strengths = torch.stack(yx, 1), extents[levels, owners], peaks.flat[indices]
    del peaks
    if detector.doubling:
        strengths *= torch.ones_like(levels) << levels
    # No filter reaches an image's padding from a point that is inside its border.
    inside = indices_of((centres < extent - BORDER).all(1))
    kept = inside[best_of_each(strengths[inside], owners[inside], max_points)]
    owners, centres, extent = owners[kept], centres[kept], extent[kept]
    strides = upload(padded[:, 2], device)[levels[kept]]
    factors = extents[0, owners].float() / extent
    place = indices[kept], strides, extent, centres
    directions = strengths.new_zeros(len(kept))
    if not upright:
        directions = in_blocks(partial(_dominant_directions, pyramid.flat), directions, *place)

    def describe() -> torch.Tensor:
        return in_blocks(partial(_histograms, pyramid.flat), directions, *place)

    if space:
        raw = pyramid.flat.new_empty((len(colours), len(kept), WIDTH))
        for plane, histograms in zip(colours, raw, strict=True):
            _fill_pyramid(pyramid.views, plane, extents)
            histograms.copy_(describe())
        descriptors = join_planes(_root_sift(raw), raw.norm(dim=2) / RAMP_NORM, space, "library")
    else:
        descriptors = _root_sift(describe())
    return Keypoints(
        descriptors,
        ((centres.float() + 0.5) * factors - 0.5).flip(1),
        RADIUS * factors.mean(1),
        strengths[kept],
        directions,
        owners,
    )


def _fill_pyramid(levels: list[torch.Tensor], stack: torch.Tensor, extents: torch.Tensor) -> None:
    """Kornia's `pyrdown` at each image's own size: six taps that blur and resample at once."""
    levels[0].copy_(stack)
    if len(levels) == 1:
        return
    # These tables have the axes level, image, down or across, tap, and position.
    old, new = extents[:-1, :, :, None, None], extents[1:, :, :, None, None]
    positions = torch.arange(max(levels[1].shape[1:]), device=stack.device)
    sources = (2 * positions + 1) * old - new  # in units of 1 / (2·new) pixels, so they are exact
    fractions = (sources % (2 * new)).float() / (2 * new)
    blur = upload(np.pad(BINOMIAL, 1).astype(np.float32)[:, None], stack.device)
    weights = blur[1:] + (blur[:-1] - blur[1:]) * fractions
    taps = sources // (2 * new) + torch.arange(-2, 4, device=stack.device)[:, None]
    reflected = (old - 1 - (old - 1 - taps.abs()).abs()).clamp_(min=0)

    for depth, target in enumerate(levels[1:]):
        source = levels[depth]
        for axis, shrunk in enumerate(
            [source.new_zeros((*target.shape[:2], source.shape[2])), target.zero_()]
        ):
            length = shrunk.shape[axis + 1]
            for tap in range(taps.shape[3]):
                index, weight = (
                    table[depth, :, axis, tap, :length].unsqueeze(2 - axis)
                    for table in (reflected, weights)
                )
                shrunk.addcmul_(source.gather(axis + 1, index.expand_as(shrunk)), weight)
            source = shrunk


def _correlate(maps: torch.Tensor, separable: np.ndarray) -> torch.Tensor:
    """Filter (n, H, W) maps down and then across, only where the whole filter fits."""
    for axis, weights in enumerate(separable.tolist(), 1):
        length = maps.shape[axis] - len(weights) + 1
        (first, weight), *others = (
            (maps.narrow(axis, tap, length), weight) for tap, weight in enumerate(weights) if weight
        )
        maps = first * weight
        for shifted, weight in others:
            maps.add_(shifted, alpha=weight)
    return maps


def _write_peaks(level: torch.Tensor, detector: Detector, peaks: torch.Tensor) -> None:
    """Write the response of each strict local maximum into `peaks`, which has the level's shape."""
    from kornia.geometry.subpix import nms2d

    count, height, width = level.shape
    unused = BORDER - PEAK_REACH - detector.filters.shape[2] // 2  # no point depends on this rim
    band_rows = max(_BAND_PIXELS.on(level.device) // (count * width), 8 * BORDER)
    for rows in slices(height - 2 * BORDER, band_rows):
        band = level[:, rows.start + unused : rows.stop + 2 * BORDER - unused, unused:-unused]
        first, second, *cross = (_correlate(band, separable) for separable in detector.filters)
        response = (
            first.mul_(second).sub_(cross[0].square_()) if cross else second.sub_(first).abs_()
        )
        maxima = nms2d(response[:, None], (2 * PEAK_REACH + 1,) * 2)
        inner = maxima[:, 0, PEAK_REACH:-PEAK_REACH, PEAK_REACH:-PEAK_REACH]
        peaks[:, rows.start + BORDER : rows.stop + BORDER, BORDER:-BORDER] = inner


def _histograms(pyramid: torch.Tensor, *frame: torch.Tensor) -> torch.Tensor:
    """(n, 128) descriptors before normalisation."""
    patches = _patches(pyramid, *frame)
    device, count = pyramid.device, len(patches)
    dx = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    dy = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    magnitudes, lower, upper, share = _between_bins(dx, dy, ANGLES)
    votes = pyramid.new_zeros((count, ANGLES, PATCH * PATCH))
    votes.scatter_(1, lower[:, None], (magnitudes * (1 - share))[:, None])
    votes.scatter_(1, upper[:, None], (magnitudes * share)[:, None])
    return (votes @ upload(CELL_WEIGHTS, device)).view(count, WIDTH)


def _root_sift(raw: torch.Tensor) -> torch.Tensor:
    clipped = functional.normalize(raw, dim=-1).clamp_(max=CLIP)
    return quantise_sift(functional.normalize(clipped, p=1, dim=-1).sqrt_())


def _patches(
    pyramid: torch.Tensor,
    directions: torch.Tensor,
    indices: torch.Tensor,
    strides: torch.Tensor,
    extents: torch.Tensor,
    centres: torch.Tensor,
) -> torch.Tensor:
    """(n, 18, 18) bilinear samples, with their edge repeated once for the gradients.

    Each point has its index in the flat pyramid, its level's row stride, and its image's height and
    width and its own y and x in that level.
    """
    along = upload(np.pad(SAMPLES, 1, mode="edge"), pyramid.device)
    cos, sin = directions.cos().view(-1, 1, 1), directions.sin().view(-1, 1, 1)
    offsets = (sin * along + cos * along[:, None], cos * along - sin * along[:, None])
    corners, fractions = [], []
    for axis, offset in enumerate(offsets):  # from the centre, since float32 is coarse far from 0
        centre, last = centres[:, axis, None, None], extents[:, axis, None, None] - 1
        offset = offset.clamp(-centre, last - centre)
        whole = offset.floor().minimum(last - 1 - centre)
        corners.append(whole.long())
        fractions.append(offset - whole)
    strides = strides.view(-1, 1, 1)
    at = indices.view(-1, 1, 1) + corners[0] * strides + corners[1]
    upper, lower = (
        pyramid.take(row).lerp_(pyramid.take(row + 1), fractions[1]) for row in (at, at + strides)
    )
    return upper.lerp_(lower, fractions[0])


def _between_bins(dx: torch.Tensor, dy: torch.Tensor, bins: int) -> tuple[torch.Tensor, ...]:
    """Each gradient's magnitude, the two bins around its direction, and the upper one's share."""
    dx, dy = dx.flatten(1), dy.flatten(1)
    position = dy.atan2(dx) * (bins / math.tau)
    lower = position.floor()
    return dx.hypot(dy), lower.long() % bins, (lower.long() + 1) % bins, position - lower


def _dominant_directions(pyramid: torch.Tensor, *upright_frame: torch.Tensor) -> torch.Tensor:
    patches = _patches(pyramid, *upright_frame)
    across, down = patches[:, :, 2:] - patches[:, :, :-2], patches[:, 2:] - patches[:, :-2]
    dx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    dy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    magnitudes, lower, upper, share = _between_bins(dx, dy, DIRECTIONS)
    magnitudes = magnitudes * upload(DIRECTION_WEIGHTS * _VOTE_UNIT, patches.device)
    votes = lower.new_zeros((len(patches), DIRECTIONS))
    votes.scatter_add_(1, lower, (magnitudes * (1 - share)).long())
    votes.scatter_add_(1, upper, (magnitudes * share).long())
    smooth = patches.new_zeros(votes.shape)
    for shift, weight in enumerate(DIRECTION_BLUR, -(len(DIRECTION_BLUR) // 2)):
        smooth += weight * votes.roll(shift, 1)
    best = smooth.argmax(1, keepdim=True)
    left, top, right = (smooth.gather(1, (best + step) % DIRECTIONS) for step in (-1, 0, 1))
    bend = left + right - 2 * top
    offset = torch.where(bend < 0, (left - right) / (2 * bend), 0)
    return (best + offset)[:, 0] * (math.tau / DIRECTIONS)
