"""Dense SIFT, at one scale or several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.features.dense import DenseExtractor
from gpubof.ops.colour_planes.spaces import COLOURS
from gpubof.ops.common.grids import DensePoints
from gpubof.ops.plane_join import join_planes
from gpubof.ops.sift import describe_batch
from gpubof.ops.sift.grid import WIDTH, Grid
from gpubof.ops.sift_invariance import INVARIANCES, make_invariant
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class DenseSIFT(DenseExtractor):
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
    colour : {"opponent", "chroma", "rgb"}, optional
        Describe each plane of a colour space instead of the grey picture, and join the results.
        `chroma` has the planes (R − G)/2 and (R + G − 2B)/4, and so 256 entries. `opponent` adds
        (R + G + B)/3, and has 384, as `rgb` does. The planes of `rgb` count equally, and the others
        by their contrast. The whole has unit length, unless the patch is almost flat in all planes.
    invariance : {"polarity", "rotation"}, optional
        `polarity` joins opposite angles, so that dark on light is described as light on dark is,
        and halves the entries. `rotation` turns and reflects each descriptor into a standard pose,
        so that quarter turns and mirror images of a patch are described alike.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.
    Arandjelović and Zisserman, "Three Things Everyone Should Know to Improve Object Retrieval",
    CVPR 2012.
    Van de Sande, Gevers and Snoek, "Evaluating Color Descriptors for Object and Scene Recognition",
    PAMI 2010.

    Examples
    --------
    >>> from gpubof import Images
    >>> images = Images.of([np.zeros((32, 40), np.uint8)])
    >>> DenseSIFT(step=4).extract(images).descriptors.shape
    torch.Size([15, 128])
    >>> DenseSIFT(colour="opponent").extract(images).descriptors.shape
    torch.Size([15, 384])
    """

    def __init__(
        self,
        step: int = 4,
        cell: int = 8,
        overlap: bool = False,
        root: bool = True,
        scales: Sequence[float] = (1.0,),
        colour: str | None = None,
        invariance: str | None = None,
    ) -> None:
        self.step = step
        self.cell = cell
        self.overlap = overlap
        self.root = root
        self.scales = scales
        self.colour = colour
        self.invariance = invariance

    def check(self) -> None:
        super().check()
        checks.choice("invariance", self.invariance, (None, *INVARIANCES))

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        self.check()
        features = super().extract(images, context)
        if self.invariance is None:
            return features
        descriptors = make_invariant(features.descriptors, self.invariance, context.backend)
        return replace(features, descriptors=descriptors)

    def _grid(self) -> Grid:
        return Grid(self.step, self.cell, self.overlap, self.root)

    def _space(self) -> str | None:
        checks.choice("colour", self.colour, COLOURS)
        return self.colour

    def _bytes_a_point(self, planes: int) -> int:
        return 2 * planes * WIDTH if self.colour else WIDTH  # joining planes makes a copy

    def _describe(self, planes: torch.Tensor, sizes: np.ndarray, backend: str) -> DensePoints:
        grid, count = self._grid(), len(planes)
        points = describe_batch(planes.flatten(), np.tile(sizes, (count, 1)), grid, backend)
        if self.colour is None:
            return points
        shape = count, len(points.strengths) // count
        descriptors, positions, strengths = (column.unflatten(0, shape) for column in points)
        contrasts = strengths / grid.strength_of_a_ramp
        joined = join_planes(descriptors, contrasts, self.colour, backend)
        return DensePoints(joined, positions[0], strengths.square().sum(0).sqrt_())
