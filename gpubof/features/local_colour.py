"""Local colour statistics, at one scale or several."""

from collections.abc import Sequence

import numpy as np
import torch

from gpubof.core import checks
from gpubof.features.dense import DenseExtractor
from gpubof.ops.common.grids import CellGrid, DensePoints
from gpubof.ops.local_colour import colour_statistics
from gpubof.ops.local_colour.layout import MAX_CELL, WIDTH


class LocalColour(DenseExtractor):
    """The mean and standard deviation of R, G and B in each of 4 × 4 cells, on a regular grid.

    A descriptor has 96 uint8 entries. The cells run along rows, and each has its three means and
    then twice its three deviations, rounded with halves going up. A deviation is at most 127.5, so
    none is clipped. Distance thresholds count 512 as 1, as they do for SIFT. A point's strength is
    the sum of its stored deviations. An image under `4 * cell` pixels has no points.

    Parameters
    ----------
    step : int, default 4
        Pixels between descriptors, from 1 to 1024.
    cell : int, default 4
        The width of a cell in pixels, from 1 to 128.
    scales : sequence of float, default (1.0, 0.5, 0.25)
        The image is resized by each factor, from 1/64 to 4, and described on the same grid.
        Positions and radii are in the pixels of the image as it was given.

    References
    ----------
    Clinchant, Csurka, Perronnin and Renders, "XRCE's Participation to ImagEval", 2007.

    Examples
    --------
    >>> from gpubof import Images
    >>> orange = np.full((16, 20, 3), (255, 128, 0), np.uint8)
    >>> found = LocalColour().extract(Images.of([orange[..., 1]], [orange]))
    >>> tuple(found.descriptors.shape), found.descriptors[0, :6].tolist()
    ((2, 96), [255, 128, 0, 0, 0, 0])
    """

    def __init__(
        self, step: int = 4, cell: int = 4, scales: Sequence[float] = (1.0, 0.5, 0.25)
    ) -> None:
        self.step = step
        self.cell = cell
        self.scales = scales

    def _grid(self) -> CellGrid:
        checks.integer("cell", self.cell, 1, MAX_CELL)
        return CellGrid(self.step, self.cell)

    def _space(self) -> str:
        return "rgb"

    def _bytes_a_point(self, planes: int) -> int:
        return WIDTH

    def _describe(self, planes: torch.Tensor, sizes: np.ndarray, backend: str) -> DensePoints:
        return colour_statistics(planes, sizes, self._grid(), backend)
