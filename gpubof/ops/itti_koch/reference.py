"""Itti, Koch and Niebur's saliency in torch, for a stack of images of any aspect ratios.

Maps are (images, channels, rows, columns). Each image fills the top left of its level, and the
padding repeats the image's edge. Filters then see the border that the image would have alone, and
the padding changes no minimum or maximum.
"""

import math
from functools import reduce

import numpy as np
import torch
from torch.nn.functional import conv2d, pad

from gpubof.core.ragged import upload
from gpubof.core.records import Images
from gpubof.ops.common.resampling import resampling_weights
from gpubof.ops.common.stacked_maps import maps_by_stacks

# The pyramid's levels that are centres, and how many levels coarser their surrounds are.
CENTRES, GAPS, LEVELS = (2, 3, 4), (3, 4), 9
FAINT = 1e-3  # a map whose range is below this fraction of white holds only rounding errors
LEAST_PEAK, TIE = 0.1, 1e-5  # as fractions of a map's range
_LONG_SIDE, _SIDE_STEP = 128, 16  # pixels of level 2


def working_shapes(sizes: np.ndarray) -> np.ndarray:
    """(n, 2) shapes of level 2, the finest that is read, as if each image were 512 pixels long."""
    steps = sizes / sizes.max(1, keepdims=True) * (_LONG_SIDE / _SIDE_STEP)
    return np.maximum(steps.round(), 1).astype(np.int64) * _SIDE_STEP


def maps(images: Images) -> list[torch.Tensor]:
    # A small image is enlarged, and its pyramid takes as much memory as that of a larger one.
    footprints = np.maximum(images.sizes, 2 * working_shapes(images.sizes))
    return maps_by_stacks(_saliency, images, footprints)


def normalise(maps: torch.Tensor) -> torch.Tensor:
    """The operator N: each map scaled to 0..1, times (1 − the mean of its other local maxima)².

    A plateau counts as one maximum, so padding that repeats an edge adds none.
    """
    low, high = maps.amin((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)
    maps = (maps - low).mul_(torch.where(high - low > FAINT, 1 / (high - low), 0))
    around = pad(maps, (1, 1, 1, 1))
    threes = around[..., :-2].maximum(around[..., 1:-1]).maximum(around[..., 2:])
    earlier = threes[..., :-2, :].maximum(around[..., 1:-1, :-2]).clamp_(min=LEAST_PEAK)
    later = threes[..., 2:, :].maximum(around[..., 1:-1, 2:])
    # A peak must exceed the neighbours before it, so that a plateau counts once, however it rounds.
    peaks = maps.clone().ge_(earlier.add_(TIE).clamp_(min=later.sub_(TIE)))
    others = (peaks.sum((2, 3), keepdim=True) - 1).clamp_(min=1)
    mean = (peaks.mul_(maps).sum((2, 3), keepdim=True) - 1).clamp_(min=0) / others
    return maps.mul_((1 - mean).square_())


class _Level:
    """Where each image of a stack lies in one level of the pyramid."""

    def __init__(self, shapes: np.ndarray, device: torch.device) -> None:
        self.shapes = shapes
        y, x = (torch.arange(side, device=device) for side in shapes.max(0).tolist())
        bottom, right = upload(shapes - 1, device).T[..., None, None, None]
        self._nearest = (y[:, None].minimum(bottom) * len(x) + x.minimum(right)).flatten(2)

    def repeat_edges(self, maps: torch.Tensor) -> torch.Tensor:
        """Fill the padding with each image's nearest pixel."""
        return maps.flatten(2).gather(2, self._nearest.expand(-1, maps.shape[1], -1)).view_as(maps)


def _saliency(stack: torch.Tensor, sizes: np.ndarray) -> torch.Tensor:
    shapes, gabors = working_shapes(sizes), upload(GABORS, stack.device)
    channels = _channels(_resized(stack.permute(0, 3, 1, 2), sizes, shapes) / 255)
    levels, pyramid = {}, {}
    for number in range(CENTRES[0], LEVELS):
        level = levels[number] = _Level(shapes, stack.device)
        channels = level.repeat_edges(channels)
        orientations = level.repeat_edges(_orientations(channels[:, :1], gabors))
        pyramid[number] = torch.cat([channels, orientations], 1)
        channels, shapes = _halved(channels), (shapes + 1) // 2

    def feature_maps(centre: int, surround: int) -> torch.Tensor:
        level = levels[centre]
        enlarged = _resized(pyramid[surround], levels[surround].shapes, level.shapes)
        return _normalised_contrast(pyramid[centre] - level.repeat_edges(enlarged))

    def across_gaps(centre: int) -> torch.Tensor:
        return reduce(torch.add, (feature_maps(centre, centre + gap) for gap in GAPS))

    total = across_gaps(CENTRES[0])
    for centre in CENTRES[1:]:
        total = levels[centre].repeat_edges(_halved(total)) + across_gaps(centre)
    intensity, colour, orientation = total.split([1, 2, 4], 1)
    conspicuity = intensity, colour.sum(1, True), normalise(orientation).sum(1, True)
    saliency = normalise(torch.cat(conspicuity, 1)).mean(1, keepdim=True)
    return _resized(saliency, levels[CENTRES[-1]].shapes, sizes)[:, 0]


def _normalised_contrast(contrast: torch.Tensor) -> torch.Tensor:
    """N of each channel's contrast, with the two signs of intensity and colour apart.

    With absolute values, a red item among green ones would not stand out. The weaker sign is often
    just the halo of an object, so it is weighted by the square of its relative height.
    """
    signed, orientations = contrast.split([3, 4], 1)
    signs = torch.cat([signed, -signed], 1).relu_()
    heights = signs.amax((2, 3), keepdim=True)
    shares = heights / heights.maximum(heights.roll(3, 1)).clamp_(min=FAINT)
    positive, negative = normalise(signs).mul_(shares.square_()).chunk(2, 1)
    return torch.cat([positive + negative, normalise(orientations.abs())], 1)


def _channels(rgb: torch.Tensor) -> torch.Tensor:
    """Intensity, red − green and blue − yellow. Hue is not seen in the darkest tenth."""
    intensity = rgb.mean(1, keepdim=True)
    bright = intensity > intensity.amax((2, 3), keepdim=True) / 10
    r, g, b = (rgb * torch.where(bright, 1 / intensity, 0)).split(1, 1)
    red, green, blue = (r - (g + b) / 2).relu(), (g - (r + b) / 2).relu(), (b - (r + g) / 2).relu()
    yellow = (r.minimum(g) - b).relu()
    return torch.cat([intensity, red - green, blue - yellow], 1)


def _orientations(intensity: torch.Tensor, gabors: torch.Tensor) -> torch.Tensor:
    """The Gabor energy at 0°, 45°, 90° and 135°."""
    padded = pad(intensity, [gabors.shape[-1] // 2] * 4, mode="replicate")
    even, odd = conv2d(padded, gabors).square_().chunk(2, 1)
    return (even + odd).sqrt_()


def _halved(maps: torch.Tensor) -> torch.Tensor:
    """The next level of a Gaussian pyramid: [1 3 3 1]/8 along each axis, at every second place."""
    rows, columns = maps.shape[2:]
    maps = pad(maps, (1, 1 + columns % 2, 1, 1 + rows % 2), mode="replicate")
    for _ in range(2):
        outer, inner = maps[:, :, :-3:2] + maps[:, :, 3::2], maps[:, :, 1:-2:2] + maps[:, :, 2:-1:2]
        maps = outer.add_(inner, alpha=3).mT
    return maps.contiguous() / 64


def _resized(maps: torch.Tensor, old: np.ndarray, new: np.ndarray) -> torch.Tensor:
    """Bilinear resizing of each image from its `old` shape to its `new` one, padded with zeros."""
    down, across = (
        resampling_weights(before, after, "bilinear", True, maps.device)
        for before, after in zip(old.T, new.T, strict=True)
    )
    return down[:, None] @ (maps.flatten(1, 2).float() @ across.mT).unflatten(1, maps.shape[1:3])


def _gabor_bank(radius: int = 3, sigma: float = 1.5, wavelength: float = 4.0) -> np.ndarray:
    """(8, 1, 7, 7): four even filters, then four odd ones, none of which sees flat grey."""
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    envelope = np.exp(-(x**2 + y**2) / (2 * sigma**2))
    envelope /= envelope.sum()
    angles = np.arange(4)[:, None, None] * math.pi / 4
    waves = envelope * np.exp(2j * math.pi * (x * np.sin(angles) + y * np.cos(angles)) / wavelength)
    waves -= envelope * waves.sum((1, 2), keepdims=True)
    return np.concatenate([waves.real, waves.imag])[:, None].astype(np.float32)


GABORS = _gabor_bank()
