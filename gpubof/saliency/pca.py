import math
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch.nn.functional import conv2d, interpolate

from gpubof import checks
from gpubof.batches import Batches
from gpubof.devices import PerDevice
from gpubof.errors import UserError
from gpubof.ops.ragged import counter_hash, upload
from gpubof.records import Images
from gpubof.saliency.base import SaliencyModel, Shape, by_shape
from gpubof.sources import Batch
from gpubof.stage import ALONE, Context

_TRAINING_PATCHES = 20_000
_PADDED_TO = PerDevice(1, 32)  # a GPU wants few shapes, and so few launches
_SAMPLES_A_SIGMA = 4  # of the smoothed map, which is interpolated between them


class TwoStepPCA(SaliencyModel):
    """Nakamoto and Toriu's saliency: what an image's own principal components fail to explain.

    RGB patches of `patch` × `patch` pixels, every `stride` pixels, are expanded on the training
    patches' first `components` principal axes. Each image's weights get a second PCA, and saliency
    is their distance from its first `image_components` axes, smoothed by a Gaussian whose σ is the
    fraction `smoothing` of the image's long side.
    """

    def __init__(
        self,
        patch: int = 8,
        stride: int = 2,
        components: int = 16,
        image_components: int = 1,
        smoothing: float = 0.04,
    ) -> None:
        self.patch = patch
        self.stride = stride
        self.components = components
        self.image_components = image_components
        self.smoothing = smoothing

    def check(self) -> None:
        checks.integer("patch", self.patch, 1, 32)
        checks.integer("stride", self.stride, 1, 1024)
        checks.integer("components", self.components, 1, 3 * self.patch**2)
        checks.integer("image_components", self.image_components, 0, self.components - 1)
        checks.between("smoothing", self.smoothing, 1e-4, 1)

    def fit(self, training: Batches, context: Context = ALONE) -> Self:
        """Keep the patches' `mean_`, (3, patch, patch), and their axes `basis_`, each alike."""
        self.check()
        per_image = -(-_TRAINING_PATCHES // len(training))

        def draw(batch: Batch) -> torch.Tensor:
            if batch.images is None:
                raise UserError("saliency needs images, and ready-made features have none")
            return self._draw(batch.images, batch.indices, per_image, context.seed)

        # Only pixels are read, so the extractor need not run.
        patches = torch.cat([*replace(training, steps=()).map(draw, "learning saliency")]).double()
        if not len(patches):
            raise UserError(f"no training image is as large as a saliency patch of {self.patch} px")
        mean, shape = patches.mean(0), (3, self.patch, self.patch)
        patches -= mean
        axes = torch.linalg.eigh(patches.T @ patches).eigenvectors.T.flip(0)
        self.mean_ = mean.float().view(shape)
        self.basis_ = axes[: self.components].float().reshape(-1, *shape)
        return self

    def maps(self, images: Images, context: Context = ALONE) -> list[torch.Tensor]:
        check_is_fitted(self)

        def work(indices: list[int], shape: Shape) -> list[torch.Tensor]:
            sizes = images.sizes[indices]
            extents = upload(sizes.astype(np.float32), images.device)
            residuals = self._residuals(_padded(images, indices, shape), extents)
            return self._smoothed(residuals, sizes, extents)

        unit = _PADDED_TO.on(images.device)
        return by_shape(images, -(-np.maximum(images.sizes, self.patch) // unit) * unit, work)

    def _draw(self, images: Images, places: np.ndarray, count: int, seed: int) -> torch.Tensor:
        """(n, 3·patch²) random patches, `count` from each image that has room for one."""
        table = np.column_stack([places, images.starts[:-1], images.sizes])
        table = table[images.sizes.min(1) >= self.patch]
        place, start, height, width = upload(table, images.device).T[..., None]
        draws = 2 * torch.arange(count, device=images.device)
        top = counter_hash(seed, place, draws) % (height - self.patch + 1)
        left = counter_hash(seed, place, draws + 1) % (width - self.patch + 1)
        steps = torch.arange(self.patch, device=images.device)
        rows = (start + top * width + left)[..., None] + steps * width[..., None]
        colour = images.pixels[:, None].expand(-1, 3) if images.colour is None else images.colour
        return colour[(rows[..., None] + steps).flatten(0, 1)].permute(0, 3, 1, 2).flatten(1)

    def _residuals(self, pixels: torch.Tensor, extents: torch.Tensor) -> torch.Tensor:
        """(n, rows, columns) from (n, H, W, 3) pixels, of which `extents` are real."""
        # The second PCA centres the weights, so any constant may be subtracted in the mean's
        # place. The first pixel makes a flat image's map exactly zero.
        shifted = (pixels.float() - pixels[:, :1, :1].float()).permute(0, 3, 1, 2)
        weights = conv2d(shifted, self.basis_.to(pixels.device), stride=int(self.stride))
        count, _, rows, columns = weights.shape
        weights = weights.permute(0, 2, 3, 1).reshape(count, rows * columns, -1)
        down, across = self._inside(rows, extents[:, 0]), self._inside(columns, extents[:, 1])
        real = (down[:, :, None] & across[:, None]).view(count, -1, 1).float()
        weights -= real.mT @ weights / real.sum(1, keepdim=True).clamp(min=1)
        weights *= real
        axes = torch.linalg.eigh((weights.mT @ weights).double()).eigenvectors.float()
        unexplained = axes[..., : self.components - self.image_components]
        return (unexplained.mT @ weights.mT).square_().sum(1).sqrt_().view(count, rows, columns)

    def _smoothed(
        self, residuals: torch.Tensor, sizes: np.ndarray, extents: torch.Tensor
    ) -> list[torch.Tensor]:
        """Gaussian means of the residuals on a coarse grid, interpolated to every pixel."""
        sigmas = self.smoothing * extents.amax(1)
        samples = min(math.ceil(_SAMPLES_A_SIGMA / self.smoothing) + 1, max(int(sizes.max()), 256))
        down, across = (
            self._gaussians(samples, residuals.shape[1 + axis], extents[:, axis], sigmas)
            for axis in (0, 1)
        )
        coarse = down @ residuals @ across.mT
        return [
            interpolate(grid[None, None], size, mode="bilinear", align_corners=True)[0, 0]
            for grid, size in zip(coarse, sizes.tolist(), strict=True)
        ]

    def _gaussians(
        self, samples: int, patches: int, lengths: torch.Tensor, sigmas: torch.Tensor
    ) -> torch.Tensor:
        """(n, samples, patches) weights along one axis, for samples from first pixel to last."""
        centres = torch.arange(patches, device=lengths.device) * self.stride + (self.patch - 1) / 2
        places = torch.linspace(0, 1, samples, device=lengths.device) * (lengths[:, None] - 1)
        powers = ((places[..., None] - centres) / sigmas[:, None, None]).square_().mul_(-0.5)
        powers.masked_fill_(~self._inside(patches, lengths)[:, None], -1e30)
        # The floor keeps denormal numbers, which are slow, out of the products.
        return powers.sub_(powers.amax(2, keepdim=True)).clamp_(min=-30).softmax(2)

    def _inside(self, patches: int, lengths: torch.Tensor) -> torch.Tensor:
        """(n, patches) which patches along an axis end within each image."""
        ends = torch.arange(patches, device=lengths.device) * self.stride + self.patch
        return ends <= lengths[:, None]


def _padded(images: Images, indices: list[int], shape: Shape) -> torch.Tensor:
    pixels = images.pixels.new_zeros((len(indices), *shape, 3))
    for slot, index in zip(pixels, indices, strict=True):
        height, width = images.sizes[index]
        slot[:height, :width] = images.rgb(index)
    return pixels
