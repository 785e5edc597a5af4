"""What the descriptors of 4 × 4 cells on a regular grid share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core import checks
from gpubof.runtime.threads import slices

SIDE = 4
MAX_STEP, MAX_CELL = 1024, 256
_BAND_PIXELS = 1 << 18  # one thread's share of a large image


class DensePoints(NamedTuple):
    descriptors: torch.Tensor  # (n, d) uint8
    positions: torch.Tensor  # (n, 2) float32: x, y
    strengths: torch.Tensor  # (n,) float32

    @classmethod
    def empty(cls, count: int, width: int, device: torch.device) -> "DensePoints":
        return cls(
            torch.empty((count, width), dtype=torch.uint8, device=device),
            torch.empty((count, 2), dtype=torch.float32, device=device),
            torch.empty(count, dtype=torch.float32, device=device),
        )


class Lattice(NamedTuple):
    """Where cells lie along an axis, so that neighbouring descriptors can share them.

    Cell c of descriptor j is at the pixel `(j + shift_of[c])·step + phases[phase_of[c]]`.
    There is one phase when the step divides the cell, and never more than four.
    """

    phases: np.ndarray
    phase_of: np.ndarray
    shift_of: np.ndarray

    @property
    def places(self) -> np.ndarray:
        """With the cells in order, cell c of descriptor j is number `j·len(phases) + places[c]`."""
        return self.shift_of * len(self.phases) + self.phase_of

    def cells(self, descriptors: np.ndarray) -> np.ndarray:
        """The number of the last cell of so many descriptors, plus one."""
        return (descriptors - 1) * len(self.phases) + self.places[-1] + 1


class Band(NamedTuple):
    """Some rows of one image's descriptors."""

    start: int  # the image's first pixel in the batch
    size: list[int]  # its height and width
    rows: slice
    columns: int
    points: slice  # the band's place among the batch's descriptors


@dataclass(frozen=True)
class CellGrid:
    """Descriptors `step` pixels apart, whose cells are `cell` pixels wide and inside the image."""

    step: int
    cell: int

    def __post_init__(self) -> None:
        for name, most in (("step", MAX_STEP), ("cell", MAX_CELL)):
            checks.integer(name, getattr(self, name), 1, most)
            object.__setattr__(self, name, int(getattr(self, name)))  # kernels want plain types

    @property
    def smallest_side(self) -> int:
        """Of an image that has a descriptor."""
        return SIDE * self.cell

    @property
    def first_centre(self) -> float:
        return (self.smallest_side - 1) / 2

    def shapes(self, sizes: np.ndarray) -> np.ndarray:
        """Rows and columns of descriptors, for (n, 2) image heights and widths."""
        return np.maximum((sizes - self.smallest_side) // self.step + 1, 0)

    def bands(self, sizes: np.ndarray) -> list[Band]:
        """All the descriptors of a batch, cut into jobs for threads."""
        bands, start, point = [], 0, 0
        for size, (rows, columns) in zip(sizes.tolist(), self.shapes(sizes).tolist(), strict=True):
            tall = max(_BAND_PIXELS // size[1], 32 * self.cell) // self.step
            for band in slices(rows, tall) if columns else ():
                points = slice(point + band.start * columns, point + band.stop * columns)
                bands.append(Band(start, size, band, columns, points))
            start, point = start + size[0] * size[1], point + rows * columns
        return bands

    @cached_property
    def lattice(self) -> Lattice:
        shifts, offsets = np.divmod(np.arange(SIDE) * self.cell, self.step)
        return Lattice(*np.unique(offsets, return_inverse=True), shifts)
