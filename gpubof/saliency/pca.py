"""Saliency by two principal component analyses."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import counter_hash, upload
from gpubof.core.records import Images
from gpubof.core.stage import check_is_fitted
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.ops.common.stacked_maps import rgb_pixels
from gpubof.ops.two_step_pca import Settings, two_step_pca_maps
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.saliency.base import SaliencyModel

_TRAINING_PATCHES = 20_000


class TwoStepPCA(SaliencyModel):
    """Saliency as what an image's own principal components fail to explain.

    RGB patches are projected on the principal axes of the training patches. Each image's weights
    then get a second PCA, and a patch's saliency is its distance from that PCA's leading axes.

    Parameters
    ----------
    patch : int, default 8
        The side of a patch, in pixels, from 1 to 32.
    stride : int, default 2
        The step between patches, in pixels.
    components : int, default 16
        The number of axes of the first PCA, at most 3·patch².
    image_components : int, default 1
        The number of axes of the second PCA, fewer than `components`.
    smoothing : float, default 0.04
        The σ of the Gaussian that smooths the map, as a fraction of the image's long side.

    Attributes
    ----------
    mean_ : (3, patch, patch) float32 tensor
        The mean training patch, in grey levels.
    basis_ : (components, 3, patch, patch) float32 tensor
        The orthonormal axes of the first PCA, in order of falling variance.

    References
    ----------
    Nakamoto and Toriu (2011). The paper gives no sizes, so the defaults are ours.

    Examples
    --------
    >>> from gpubof import BagOfFeatures, Saliency, Vocabulary
    >>> rgb = np.random.default_rng(0).integers(0, 256, (50, 60, 3), dtype=np.uint8)
    >>> rule = Saliency(TwoStepPCA(patch=3, components=4))
    >>> model = BagOfFeatures(selection=rule, vocabulary=Vocabulary(2), backend="library")
    >>> tuple(model.fit([rgb]).selection_.model_.basis_.shape)
    (4, 3, 3, 3)
    """

    mean_: torch.Tensor
    basis_: torch.Tensor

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

    def check_learnt(self) -> None:
        patch = 3, self.patch, self.patch
        require_tensor("TwoStepPCA.mean_", self.mean_, patch)
        require_tensor("TwoStepPCA.basis_", self.basis_, (self.components, *patch))

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn the first PCA from about 20,000 random patches, as many from each image."""
        self.check()
        per_image = -(-_TRAINING_PATCHES // len(training))

        def draw(batch: Batch) -> torch.Tensor:
            if batch.images is None:
                raise UserError("saliency needs images, and ready-made features have none")
            return self._draw_patches(batch.images, batch.indices, per_image, context.seed)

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
        """One (H, W) float32 map for each image. One smaller than a patch gets zeros."""
        self.check()
        check_is_fitted(self)
        basis = self.basis_.to(images.device)
        if basis.shape[1:] != (3, self.patch, self.patch):  # the CPU kernel checks no bounds
            raise UserError(f"the saliency model was not fitted with patch={self.patch}")
        settings = Settings(
            int(self.patch), int(self.stride), int(self.image_components), float(self.smoothing)
        )
        return two_step_pca_maps(images, basis, settings, context.backend)

    def _draw_patches(
        self, images: Images, indices: np.ndarray, count: int, seed: int
    ) -> torch.Tensor:
        """(n, 3·patch²) random patches, `count` from each image that has room for one."""
        table = np.column_stack([indices, images.starts[:-1], images.sizes])
        table = table[images.sizes.min(1) >= self.patch]
        index, start, height, width = upload(table, images.device).T[..., None]
        draws = 2 * torch.arange(count, device=images.device)
        top = counter_hash(seed, index, draws) % (height - self.patch + 1)
        left = counter_hash(seed, index, draws + 1) % (width - self.patch + 1)
        steps = torch.arange(self.patch, device=images.device)
        rows = (start + top * width + left)[..., None] + steps * width[..., None]
        pixels = rgb_pixels(images)[(rows[..., None] + steps).flatten(0, 1)]
        return pixels.permute(0, 3, 1, 2).flatten(1)
