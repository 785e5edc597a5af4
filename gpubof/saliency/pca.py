from dataclasses import replace
from typing import Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.ragged import counter_hash, upload
from gpubof.core.records import Images
from gpubof.core.stage import check_is_fitted
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.ops.backends import form_of
from gpubof.ops.two_step_pca.reference import Settings
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.saliency.base import SaliencyModel, Shape, by_shape

_TRAINING_PATCHES = 20_000
_PADDED_TO = PerDevice(1, 32)  # a GPU wants few shapes, and so few launches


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

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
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

    def maps(self, images: Images, context: Context = DEFAULT_CONTEXT) -> list[torch.Tensor]:
        self.check()
        check_is_fitted(self)
        form, basis = (
            form_of("two_step_pca", images.device, context.backend),
            self.basis_.to(images.device),
        )
        if basis.shape[1:] != (3, self.patch, self.patch):  # kernels check no index
            raise UserError(f"the saliency model was not fitted with patch={self.patch}")
        settings = Settings(
            int(self.patch), int(self.stride), int(self.image_components), float(self.smoothing)
        )

        def work(indices: list[int], shape: Shape) -> list[torch.Tensor]:
            return form.maps(
                _padded(images, indices, shape), images.sizes[indices], basis, settings
            )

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


def _padded(images: Images, indices: list[int], shape: Shape) -> torch.Tensor:
    pixels = images.pixels.new_zeros((len(indices), *shape, 3))
    for slot, index in zip(pixels, indices, strict=True):
        height, width = images.sizes[index]
        slot[:height, :width] = images.rgb(index)
    return pixels
