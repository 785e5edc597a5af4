"""Itti, Koch and Niebur's saliency in torch. Maps are (images, channels, rows, columns)."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
from torch.nn.functional import conv2d, interpolate, pad

from gpubof.core.ragged import upload

CENTRES, GAPS, LEVELS = (2, 3, 4), (3, 4), 9
FAINT = 1e-3  # of white: a map that never exceeds this holds only rounding errors
LEAST_PEAK, TIE = 0.1, 1e-5  # of a map's range


def maps(colours: Sequence[torch.Tensor], shape: tuple[int, int]) -> list[torch.Tensor]:
    """(H, W) maps of (H, W, 3) images, whose finest level has one shape, in multiples of 16."""
    rgb = [_resized(colour[None].permute(0, 3, 1, 2), shape) for colour in colours]
    coarse = _saliency(torch.cat(rgb).contiguous() / 255)
    return [
        _resized(one[None], colour.shape[:2])[0, 0]
        for one, colour in zip(coarse, colours, strict=True)
    ]


def normalise(maps: torch.Tensor) -> torch.Tensor:
    """The operator N: each map scaled to 0..1, times (1 − the mean of its other local maxima)²."""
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


def _saliency(rgb: torch.Tensor) -> torch.Tensor:
    """(n, 1, rows, columns) at the level of the coarsest centre, from level 2's colours."""
    gabors = upload(GABORS, rgb.device)
    pyramid, level = {}, _channels(rgb)
    for number in range(CENTRES[0], LEVELS):
        pyramid[number] = torch.cat([level, _orientations(level[:, :1], gabors)], 1)
        level = _halved(level)

    def feature_maps(centre: int) -> torch.Tensor:
        fine = pyramid[centre]
        contrasts = (fine - _enlarged(pyramid[centre + gap], fine.shape[2:]) for gap in GAPS)
        return reduce(torch.add, map(_normalised, contrasts))

    total = reduce(lambda finer, maps: _halved(finer) + maps, map(feature_maps, CENTRES))
    intensity, colour, orientation = total.split([1, 2, 4], 1)
    conspicuous = intensity, colour.sum(1, True), normalise(orientation).sum(1, True)
    return normalise(torch.cat(conspicuous, 1)).mean(1, keepdim=True)


def _normalised(contrast: torch.Tensor) -> torch.Tensor:
    """N of each channel's contrast, with the two signs of intensity and colour apart.

    In one map, red among green would be no odder than they. The weaker sign, which is often just
    the halo of an object, counts by the square of its relative height.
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


def _resized(maps: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    shrinks = shape[0] < maps.shape[2] or shape[1] < maps.shape[3]
    return interpolate(maps.float(), tuple(shape), mode="bilinear", antialias=shrinks)


def _enlarged(maps: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Bilinear interpolation as two products, which is quicker from a map of a few pixels."""
    down, across = (
        _stretch(*sides, maps.device) for sides in zip(maps.shape[2:], shape, strict=True)
    )
    return down.T @ (maps @ across)


@lru_cache(maxsize=256)
def _stretch(before: int, after: int, device: torch.device) -> torch.Tensor:
    identity = torch.eye(before, dtype=torch.float32, device=device)
    return interpolate(identity[None], after, mode="linear")[0]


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
