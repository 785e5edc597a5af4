"""Dense SIFT, at one scale or several."""

from collections.abc import Sequence

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.core.ragged import owners_of, starts_of, upload
from gpubof.core.records import SIFT_SCALE, Features, Images
from gpubof.features.base import Extractor
from gpubof.ops.resize import resize_batch
from gpubof.ops.sift import describe_batch
from gpubof.ops.sift.grid import SIDE, WIDTH, DensePoints, Grid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import require_memory

_SMALLEST_SCALE, _LARGEST_SCALE = 1 / 64, 4
_CHECKED_BYTES = 1 << 30  # below this, asking the system for its free memory is not worth the time


class DenseSIFT(Extractor):
    """SIFT descriptors on a regular grid.

    A descriptor has 4 × 4 cells of 8 angles, in Kornia's order, and is stored as uint8 at 512 times
    unit length. A point's strength is its descriptor's norm before normalisation. A flat patch
    gives zeros, and an image under `3 * cell` pixels has no points.

    Parameters
    ----------
    step : int, default 4
        Pixels between descriptors, from 1 to 1024.
    cell : int, default 8
        The width of a cell in pixels, from 1 to 256.
    overlap : bool, default False
        Pool each cell with a triangle twice its width, as Lowe's SIFT does.
    root : bool, default True
        Give RootSIFT: the square root of the L1-normalised descriptor.
    scales : sequence of float, default (1.0,)
        The image is resized by each factor, from 1/64 to 4, and described on the same grid.
        Positions and radii are in the pixels of the image as it was given.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.
    Arandjelović and Zisserman, "Three Things Everyone Should Know to Improve Object Retrieval",
    CVPR 2012.

    Examples
    --------
    >>> images = Images.of([np.zeros((32, 40), np.uint8)])
    >>> DenseSIFT(step=4).extract(images).descriptors.shape
    torch.Size([15, 128])
    """

    cheap = True

    def __init__(
        self,
        step: int = 4,
        cell: int = 8,
        overlap: bool = False,
        root: bool = True,
        scales: Sequence[float] = (1.0,),
    ) -> None:
        self.step = step
        self.cell = cell
        self.overlap = overlap
        self.root = root
        self.scales = scales

    def _grid(self) -> Grid:
        return Grid(self.step, self.cell, self.overlap, self.root)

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

    def check(self) -> None:
        self._grid()
        self._factors()

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        grid, factors = self._grid(), self._factors()
        targets = (images.sizes[:, None] * factors[:, None] + 0.5).astype(np.int64)
        counts = grid.shapes(targets).prod(2) * targets.all(2)  # (images, scales)
        if images.pixels.is_cpu and (size := WIDTH * int(counts.sum())) > _CHECKED_BYTES:
            remedy = "Use a larger features.step, fewer features.scales or a smaller data.max_side."
            require_memory(f"{counts.sum():,} descriptors", size, images.device, remedy)
        if factors.tolist() == [1]:
            points = describe_batch(images.pixels, images.sizes, grid, context.backend)
            radii = torch.full_like(points.strengths, SIDE * grid.cell / 2)
        else:
            points, radii = _describe_copies(images, targets, counts, grid, context.backend)
        offsets = upload(starts_of(counts.sum(1)), images.device)
        return Features(
            points.descriptors,
            points.positions,
            radii,
            points.strengths,
            offsets,
            images.sizes,
            unit=SIFT_SCALE,
        )


def _describe_copies(
    images: Images, targets: np.ndarray, counts: np.ndarray, grid: Grid, backend: str
) -> tuple[DensePoints, torch.Tensor]:
    """The points of all the resized copies that have any, as one batch, and their radii."""
    originals, targets, counts = counts.nonzero()[0], targets[counts > 0], counts[counts > 0]
    sizes = images.sizes[originals]
    pixels = resize_batch(images.pixels, images.starts[originals], sizes, targets, backend)
    points = describe_batch(pixels, targets, grid, backend)
    stretches = (sizes / targets)[:, ::-1]
    table = np.column_stack([stretches, SIDE * grid.cell / 2 * stretches.mean(1)])
    copies = owners_of(upload(starts_of(counts), images.device), len(points.positions))
    per_point = upload(table.astype(np.float32), images.device).index_select(0, copies)
    points.positions.add_(0.5).mul_(per_point[:, :2]).sub_(0.5)
    return points, per_point[:, 2].contiguous()
