"""What the extractors on a regular grid share: describing resized copies of colour planes."""

from collections.abc import Sequence

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.core.ragged import repeated, starts_of, upload
from gpubof.core.records import SIFT_SCALE, Features, Images
from gpubof.features.base import Extractor
from gpubof.ops.colour_planes import planes_of
from gpubof.ops.common.grids import SIDE, CellGrid, DensePoints
from gpubof.ops.resize import resize_batch
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import require_memory

_SMALLEST_SCALE, _LARGEST_SCALE = 1 / 64, 4
_CHECKED_BYTES = 1 << 30  # below this, asking the system for its free memory is not worth the time


class DenseExtractor(Extractor):
    """Resizes each image by every factor of `scales`, and describes the copies on one grid."""

    cheap = True
    scales: Sequence[float]

    def _grid(self) -> CellGrid:
        raise NotImplementedError

    def _space(self) -> str | None:
        """The colour space whose planes are described, or None for grey."""
        raise NotImplementedError

    def _bytes_a_point(self, planes: int) -> int:
        """The memory that describing one point of so many planes takes."""
        raise NotImplementedError

    def _describe(self, planes: torch.Tensor, sizes: np.ndarray, backend: str) -> DensePoints:
        """The points of images of (n, 2) sizes, which lie end to end in each of (k, P) planes."""
        raise NotImplementedError

    def _factors(self) -> np.ndarray:
        scales = self.scales.tolist() if isinstance(self.scales, np.ndarray) else self.scales
        if not (
            isinstance(scales, Sequence)
            and len(scales)
            and all(checks.is_number(s) and _SMALLEST_SCALE <= s <= _LARGEST_SCALE for s in scales)
        ):
            allowed = f"a list of factors from 1/64 to {_LARGEST_SCALE}, such as [1,0.71,0.5]"
            raise BadSetting("scales", self.scales, allowed)
        return np.array(list(scales), np.float64)

    @property
    def needs_colour(self) -> bool:
        return self._space() is not None

    def check(self) -> None:
        self._grid()
        self._factors()
        self._space()

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        grid, factors, backend = self._grid(), self._factors(), context.backend
        planes = planes_of(images, self._space(), backend)
        targets = (images.sizes[:, None] * factors[:, None] + 0.5).astype(np.int64)
        counts = grid.shapes(targets).prod(2) * targets.all(2)  # (images, scales)
        size = self._bytes_a_point(len(planes)) * int(counts.sum())
        if planes.is_cpu and size > _CHECKED_BYTES:
            remedy = "Use a larger features.step, fewer features.scales or a smaller data.max_side."
            require_memory(f"{counts.sum():,} descriptors", size, images.device, remedy)
        radius = SIDE * grid.cell / 2
        if factors.tolist() == [1]:
            points = self._describe(planes, images.sizes, backend)
            radii = torch.full_like(points.strengths, radius)
        else:  # the copies that have any points are described as one batch
            originals, targets = counts.nonzero()[0], targets[counts > 0]
            sizes = images.sizes[originals]
            planes = _resize_planes(planes, images.starts[originals], sizes, targets, backend)
            points = self._describe(planes, targets, backend)
            del planes  # reusing its memory is quicker than touching new pages
            stretches = (sizes / targets)[:, ::-1]
            per_point = repeated(stretches.astype(np.float32), counts[counts > 0], images.device)
            points.positions.add_(0.5).mul_(per_point).sub_(0.5)
            per_copy = (radius * stretches.mean(1)).astype(np.float32)
            radii = repeated(per_copy, counts[counts > 0], images.device)
        offsets = upload(starts_of(counts.sum(1)), images.device)
        descriptors, positions, strengths = points
        return Features(descriptors, positions, radii, strengths, offsets, images.sizes, SIFT_SCALE)


def _resize_planes(
    planes: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, targets: np.ndarray, backend: str
) -> torch.Tensor:
    """As `resize_batch`, for each of (k, P) planes."""
    count, length = planes.shape
    starts = (length * np.arange(count)[:, None] + starts).ravel()
    sizes, targets = np.tile(sizes, (count, 1)), np.tile(targets, (count, 1))
    resized = resize_batch(planes.flatten(), starts, sizes, targets, backend)
    return resized.view(count, len(resized) // count)
