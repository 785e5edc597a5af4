"""Two-step PCA saliency in torch, for stacks of images that are padded to one shape."""

import math
from functools import partial

import numpy as np
import torch
from torch.nn.functional import conv2d, pad

from gpubof.core.ragged import upload
from gpubof.core.records import Images
from gpubof.ops.common.stacked_maps import maps_by_stacks
from gpubof.ops.two_step_pca import Settings

_SAMPLES_PER_SIGMA = 4  # of the smoothed map, which is interpolated between them
_WEIGHTS_PER_PIXEL = 4  # what a stack of the usual size has room for


def maps(images: Images, basis: torch.Tensor, settings: Settings) -> list[torch.Tensor]:
    footprints = np.maximum(images.sizes, sample_counts(images.sizes, settings)[:, None])
    scale = max(1, math.sqrt(len(basis) / _WEIGHTS_PER_PIXEL) / settings.stride)
    compute = partial(_saliency, basis=basis, settings=settings)
    return maps_by_stacks(compute, images, (footprints * scale).astype(np.int64))


def sample_counts(sizes: np.ndarray, settings: Settings) -> np.ndarray:
    """(n,) the side of the square grid on which each image's residuals are smoothed."""
    wanted = math.ceil(_SAMPLES_PER_SIGMA / settings.smoothing) + 1
    return np.minimum(wanted, np.maximum(sizes.max(1), 256))


def gaussians(
    fractions: torch.Tensor,
    patches: int,
    lengths: torch.Tensor,
    sigmas: torch.Tensor,
    settings: Settings,
) -> torch.Tensor:
    """(n, samples, patches) smoothing weights along one axis of n images.

    The samples lie at `fractions` of the way from an image's first pixel to its last.
    """
    centres = torch.arange(patches, device=lengths.device).float() * settings.stride
    centres += (settings.patch - 1) / 2
    places = fractions * (lengths[:, None] - 1)
    powers = ((places[..., None] - centres) / sigmas[:, None, None]).square_().mul_(-0.5)
    powers.masked_fill_(~_inside(patches, lengths, settings)[:, None], -1e30)
    # The floor keeps denormal numbers, which are slow, out of the products.
    return powers.sub_(powers.amax(2, keepdim=True)).clamp_(min=-30).softmax(2)


def _saliency(
    stack: torch.Tensor, sizes: np.ndarray, basis: torch.Tensor, settings: Settings
) -> torch.Tensor:
    device, counts = stack.device, sample_counts(sizes, settings)
    table = upload(np.column_stack([sizes, counts - 1]).astype(np.float32), device)
    extents, last_sample = table[:, :2], table[:, 2:]
    residuals = _residuals(stack, extents, basis, settings)
    sigmas = settings.smoothing * extents.amax(1)
    samples = torch.arange(counts.max(), device=device)

    def along(axis: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights from patches to samples, and those that interpolate samples to pixels."""
        lengths, patches = extents[:, axis], residuals.shape[1 + axis]
        pixels = torch.arange(stack.shape[1 + axis], device=device)
        places = pixels * last_sample / (lengths[:, None] - 1).clamp_(min=1)
        linear = (1 - (places[..., None] - samples).abs_()).clamp_(min=0)
        return gaussians(samples / last_sample, patches, lengths, sigmas, settings), linear

    (down, to_rows), (across, to_columns) = along(0), along(1)
    return to_rows @ (down @ residuals @ across.mT) @ to_columns.mT


def _residuals(
    pixels: torch.Tensor, extents: torch.Tensor, basis: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """(n, rows, columns) the residual of each patch, and 0 for those that reach the padding."""
    # The second PCA centres the weights, so any constant may be subtracted in the mean's place.
    # The first pixel makes a flat image's map exactly zero.
    shifted = (pixels.float() - pixels[:, :1, :1].float()).permute(0, 3, 1, 2)
    if min(shifted.shape[2:]) < settings.patch:
        shifted = pad(shifted, (0, settings.patch, 0, settings.patch))
    weights = conv2d(shifted, basis, stride=settings.stride)
    count, _, rows, columns = weights.shape
    weights = weights.permute(0, 2, 3, 1).reshape(count, rows * columns, -1)
    down, across = _inside(rows, extents[:, 0], settings), _inside(columns, extents[:, 1], settings)
    real = (down[:, :, None] & across[:, None]).view(count, -1, 1).float()
    weights -= real.mT @ weights / real.sum(1, keepdim=True).clamp(min=1)
    weights *= real
    # Depending on its version, torch solves a batch on CUDA one matrix at a time, and it waits for
    # the device in any case. These matrices are tiny, so the host solves them, in float64.
    axes = np.linalg.eigh((weights.mT @ weights).cpu().double().numpy()).eigenvectors
    left_over = axes[..., : len(basis) - settings.image_components].astype(np.float32)
    unexplained = upload(left_over, pixels.device)
    return (unexplained.mT @ weights.mT).square_().sum(1).sqrt_().view(count, rows, columns)


def _inside(patches: int, lengths: torch.Tensor, settings: Settings) -> torch.Tensor:
    """(n, patches) which patches along an axis end within each image."""
    ends = torch.arange(patches, device=lengths.device) * settings.stride + settings.patch
    return ends <= lengths[:, None]
