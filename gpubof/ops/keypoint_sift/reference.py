"""Kornia's multi-resolution keypoints and SIFT descriptor, for whole batches.

The responses and their suppression are Kornia's own functions. Its `MultiResolutionDetector` takes
one image at a time, so the other steps are written out here. The tests hold them to Kornia's.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.common.keypoints import Keypoints, by_stacks, in_blocks
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.keypoint_sift.geometry import (
    BINOMIAL,
    BORDER,
    CELL_WEIGHTS,
    DIRECTION_BLUR,
    DIRECTION_WEIGHTS,
    DIRECTIONS,
    DOG_SIGMAS,
    PATCH,
    PEAK_REACH,
    RADIUS,
    SAMPLES,
    Detector,
    level_sizes,
)
from gpubof.ops.sift.grid import ANGLES, CLIP, WIDTH, quantise_sift
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

_BAND = PerDevice(1 << 19, 1 << 23)  # pixels whose responses are computed together
_VOTE_UNIT = 2.0**32  # whole votes add up to the same sum in any order


@full_precision()
def keypoint_sift(
    pixels: torch.Tensor, sizes: np.ndarray, detector: Detector, upright: bool, most: int | None
) -> Keypoints:
    find = partial(_find, detector=detector, upright=upright, most=most)
    return by_stacks(find, pixels, sizes, 2 * BORDER + 1, 0, WIDTH)


def _find(
    stack: torch.Tensor, sizes: np.ndarray, detector: Detector, upright: bool, most: int | None
) -> Keypoints:
    device, shapes = stack.device, level_sizes(sizes, detector)
    extents, frames = upload(shapes, device), shapes.max(1)
    starts = starts_of(len(stack) * frames.prod(1))
    pyramid = torch.empty(starts[-1], dtype=torch.float32, device=device)
    level, places, responses = stack.float(), [], []
    for number, shape in enumerate(shapes):
        for axis in (0, 1) if number else ():
            level = _shrink(level, axis + 1, shapes[number - 1, :, axis], shape[:, axis])
        pyramid[starts[number] : starts[number + 1]] = level.view(-1)
        where, response = _peaks(level, extents[number], detector)
        places.append(functional.pad(where, (1, 0), value=number))
        responses.append(response)

    peaks, strengths = torch.cat(places), torch.cat(responses)
    kept = best_of_each(strengths, peaks[:, 1], most)
    levels, owners, centres = peaks[kept, 0], peaks[kept, 1], peaks[kept, 2:]
    extent, frame = extents[levels, owners], upload(frames, device)[levels]
    origins = upload(starts, device)[levels] + owners * frame.prod(1)
    factors = extents[0, owners].float() / extent
    return Keypoints(
        in_blocks(partial(_describe, pyramid, upright), origins, frame[:, 1], extent, centres),
        ((centres.float() + 0.5) * factors - 0.5).flip(1),
        RADIUS * factors.mean(1),
        strengths[kept],
        owners,
    )


def _shrink(level: torch.Tensor, axis: int, old: np.ndarray, new: np.ndarray) -> torch.Tensor:
    """Kornia's `pyrdown` along one axis, with each image's own length: blur, then resample."""
    device = level.device
    source = (np.arange(new.max()) + 0.5) * (old / new)[:, None] - 0.5
    shape = [len(level), 1, 1]
    shape[axis] = -1
    first = upload(source.astype(np.int64), device).view(shape) - len(BINOMIAL) // 2
    fraction = upload((source % 1).astype(np.float32), device).view(shape)
    last = upload(old - 1, device).view(-1, 1, 1)
    size = list(level.shape)
    size[axis] = source.shape[1]
    shrunk = level.new_zeros(size)
    for tap, (before, here) in enumerate(pairwise([0, *BINOMIAL.tolist(), 0])):
        reflected = (last - (last - (first + tap).abs()).abs()).clamp_(min=0)
        shrunk.addcmul_(
            level.gather(axis, reflected.expand(size)), here + (before - here) * fraction
        )
    return shrunk


def _peaks(
    level: torch.Tensor, extents: torch.Tensor, detector: Detector
) -> tuple[torch.Tensor, torch.Tensor]:
    """(image, y, x) and response of each. No filter reaches from inside the border to padding."""
    from kornia.feature import dog_response_single, hessian_response
    from kornia.geometry.subpix import nms2d

    count, height, width = level.shape
    places, responses = [], []
    tall = max(_BAND.on(level.device) // (count * width), 8 * BORDER)
    for rows in slices(height - 2 * BORDER, tall):
        band = level[:, None, rows.start : rows.stop + 2 * BORDER]
        band = band if band.is_cpu else band.double()  # cuDNN may pick a method that rounds more
        if detector.hessian:
            response = hessian_response(band).float()
        else:
            response = dog_response_single(band, *DOG_SIGMAS).abs().float()
        response = nms2d(response, (2 * PEAK_REACH + 1,) * 2)[:, 0, BORDER:-BORDER, BORDER:-BORDER]
        where = (response > detector.floor).nonzero()
        responses.append(response[where.unbind(1)])
        where[:, 1] += rows.start + BORDER
        where[:, 2] += BORDER
        places.append(where)
    where = torch.cat(places)
    inside = (where[:, 1:] < extents[where[:, 0]] - BORDER).all(1).nonzero()[:, 0]
    return where[inside], torch.cat(responses)[inside]


def _describe(pyramid: torch.Tensor, upright: bool, *place: torch.Tensor) -> torch.Tensor:
    device, count = pyramid.device, len(place[0])
    patches = _patches(pyramid, pyramid.new_zeros(count), *place)
    if not upright:
        patches = _patches(pyramid, _dominant_directions(patches), *place)
    dx = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    dy = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    magnitudes, lower, upper, share = _between_bins(dx, dy, ANGLES)
    votes = pyramid.new_zeros((count, ANGLES, PATCH * PATCH))
    votes.scatter_(1, lower[:, None], (magnitudes * (1 - share))[:, None])
    votes.scatter_(1, upper[:, None], (magnitudes * share)[:, None])
    raw = (votes @ upload(CELL_WEIGHTS, device)).view(count, WIDTH)
    clipped = functional.normalize(raw).clamp_(max=CLIP)
    return quantise_sift(functional.normalize(clipped, p=1).sqrt_())


def _patches(
    pyramid: torch.Tensor,
    directions: torch.Tensor,
    origins: torch.Tensor,
    pitches: torch.Tensor,
    extents: torch.Tensor,
    centres: torch.Tensor,
) -> torch.Tensor:
    """(n, 18, 18): bilinear samples, with their edge repeated once for the gradients."""
    along = upload(np.pad(SAMPLES, 1, mode="edge"), pyramid.device)
    cos, sin = directions.cos().view(-1, 1, 1), directions.sin().view(-1, 1, 1)
    offsets = (sin * along + cos * along[:, None], cos * along - sin * along[:, None])
    corners, fractions = [], []
    for axis, offset in enumerate(offsets):  # from the centre, since float32 is coarse far from 0
        centre, last = centres[:, axis, None, None], extents[:, axis, None, None] - 1
        offset = offset.clamp(-centre, last - centre)
        whole = offset.floor().minimum(last - 1 - centre)
        corners.append(whole.long() + centre)
        fractions.append(offset - whole)
    pitches = pitches.view(-1, 1, 1)
    at = origins.view(-1, 1, 1) + corners[0] * pitches + corners[1]
    upper, lower = (
        pyramid.take(row).lerp_(pyramid.take(row + 1), fractions[1]) for row in (at, at + pitches)
    )
    return upper.lerp_(lower, fractions[0])


def _between_bins(dx: torch.Tensor, dy: torch.Tensor, bins: int) -> tuple[torch.Tensor, ...]:
    """Each gradient's size, the two bins that flank its direction, and the upper one's share."""
    dx, dy = dx.flatten(1), dy.flatten(1)
    position = dy.atan2(dx) * (bins / math.tau)
    lower = position.floor()
    return dx.hypot(dy), lower.long() % bins, (lower.long() + 1) % bins, position - lower


def _dominant_directions(patches: torch.Tensor) -> torch.Tensor:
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
