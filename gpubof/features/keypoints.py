"""What the extractors that look for their points share."""

from types import ModuleType

import torch

from gpubof.core import checks
from gpubof.core.records import SIFT_SCALE, Features, Images
from gpubof.features.base import Extractor
from gpubof.ops.backends import form_of, uses_numba
from gpubof.ops.common.keypoints import Keypoints
from gpubof.ops.keypoint_sift.geometry import Detector
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import require_memory

_BYTES_A_PIXEL = {"cpu": 16, "library": 48}  # the working memory of each form
_NEVER_REFUSED = 1 << 22  # pixels


class KeypointExtractor(Extractor):
    """Keeps each image's `max_points` strongest points (None: all), the strongest first.

    Unless `upright`, each point is described along its own dominant gradient.
    """

    costly = True

    def __init__(self, upright: bool = True, max_points: int | None = 500) -> None:
        self.upright = upright
        self.max_points = max_points

    def check(self) -> None:
        checks.flag("upright", self.upright)
        checks.integer("max_points", self.max_points, 1, optional=True)

    def _form(self, operation: str, images: Images, context: Context) -> ModuleType:
        """The module of an operation. Only a CPU has a fused form; CUDA runs the torch one."""
        self.check()
        form = "cpu" if uses_numba(images.device, context.backend) else "library"
        if (largest := int(images.sizes.prod(1).max())) > _NEVER_REFUSED:
            what, size = f"the keypoints of {largest:,} pixels", largest * _BYTES_A_PIXEL[form]
            require_memory(what, size, images.device, "Shrink the images with max_side.")
        return form_of(operation, images.device, context.backend)


class KeypointSIFT(KeypointExtractor):
    """RootSIFT at the peaks of a detector's response."""

    _detector: Detector

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        points = self._form("keypoint_sift", images, context).keypoint_sift(
            images.pixels, images.sizes, self._detector, bool(self.upright), self.max_points
        )
        return as_features(points, images, SIFT_SCALE)


def as_features(points: Keypoints, images: Images, unit: float, zero: int = 0) -> Features:
    descriptors, positions, scales, strengths, owners = points
    offsets = torch.searchsorted(owners, torch.arange(len(images) + 1, device=images.device))
    return Features(descriptors, positions, scales, strengths, offsets, images.sizes, unit, zero)
