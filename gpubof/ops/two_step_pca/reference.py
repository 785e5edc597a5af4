"""Two-step PCA saliency in torch, for a stack of images that are padded to one shape."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import conv2d, interpolate

from gpubof.core.ragged import upload

_SAMPLES_A_SIGMA = 4  # of the smoothed map, which is interpolated between them


class Settings(NamedTuple):
    """As `TwoStepPCA`'s."""

    patch: int
    stride: int
    image_components: int
    smoothing: float


def maps(
    pixels: torch.Tensor, sizes: np.ndarray, basis: torch.Tensor, settings: Settings
) -> list[torch.Tensor]:
    """From (n, H, W, 3) pixels, of which `sizes` are real, and (axes, 3, patch, patch)."""
    extents = upload(sizes.astype(np.float32), pixels.device)
    residuals = _residuals(pixels, extents, basis, settings)
    sigmas, samples = settings.smoothing * extents.amax(1), sample_count(sizes, settings)
    down, across = (
        gaussians(samples, residuals.shape[1 + axis], extents[:, axis], sigmas, settings)
        for axis in (0, 1)
    )
    return [
        interpolate(grid[None, None], size, mode="bilinear", align_corners=True)[0, 0]
        for grid, size in zip(down @ residuals @ across.mT, sizes.tolist(), strict=True)
    ]


def sample_count(sizes: np.ndarray, settings: Settings) -> int:
    """Along each axis of the grid on which residuals are smoothed."""
    return min(math.ceil(_SAMPLES_A_SIGMA / settings.smoothing) + 1, max(int(sizes.max()), 256))


def gaussians(
    samples: int, patches: int, lengths: torch.Tensor, sigmas: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """(n, samples, patches) weights along one axis, for samples from first pixel to last."""
    device = lengths.device
    centres = torch.arange(patches, device=device).float() * settings.stride
    centres += (settings.patch - 1) / 2
    places = torch.linspace(0, 1, samples, dtype=torch.float32, device=device) * (
        lengths[:, None] - 1
    )
    powers = ((places[..., None] - centres) / sigmas[:, None, None]).square_().mul_(-0.5)
    powers.masked_fill_(~_inside(patches, lengths, settings)[:, None], -1e30)
    # The floor keeps denormal numbers, which are slow, out of the products.
    return powers.sub_(powers.amax(2, keepdim=True)).clamp_(min=-30).softmax(2)


def _residuals(
    pixels: torch.Tensor, extents: torch.Tensor, basis: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """(n, rows, columns), one a patch."""
    # The second PCA centres the weights, so any constant may be subtracted in the mean's place.
    # The first pixel makes a flat image's map exactly zero.
    shifted = (pixels.float() - pixels[:, :1, :1].float()).permute(0, 3, 1, 2)
    weights = conv2d(shifted, basis, stride=settings.stride)
    count, _, rows, columns = weights.shape
    weights = weights.permute(0, 2, 3, 1).reshape(count, rows * columns, -1)
    down, across = _inside(rows, extents[:, 0], settings), _inside(columns, extents[:, 1], settings)
    real = (down[:, :, None] & across[:, None]).view(count, -1, 1).float()
    weights -= real.mT @ weights / real.sum(1, keepdim=True).clamp(min=1)
    weights *= real
    axes = torch.linalg.eigh((weights.mT @ weights).double()).eigenvectors.float()
    unexplained = axes[..., : len(basis) - settings.image_components]
    return (unexplained.mT @ weights.mT).square_().sum(1).sqrt_().view(count, rows, columns)


def _inside(patches: int, lengths: torch.Tensor, settings: Settings) -> torch.Tensor:
    """(n, patches) which patches along an axis end within each image."""
    ends = torch.arange(patches, device=lengths.device) * settings.stride + settings.patch
    return ends <= lengths[:, None]
