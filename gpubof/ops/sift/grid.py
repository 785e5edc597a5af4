"""The geometry and constants of dense SIFT, which all its kernels share.

Conventions (Kornia's, with `padding=0`): pixel centres are whole numbers, x runs right and y down.
Descriptor (i, j) has 4 × 4 cells, and cell (cy, cx) pools a triangular window at the pixel
(i·step + cy·cell, j·step + cx·cell); the window starts `len(window) // 2` pixels before that, and
is zero outside the image. Entry `16·angle + 4·cy + cx` is one of 8 angles of one cell. Descriptors
run along rows. A flat neighbourhood gives zeros.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.records import SIFT_SCALE

ANGLES, SIDE, WIDTH = 8, 4, 128
CLIP = 0.2
GRADIENT_SCALE = 1 / 510  # from a difference of 8-bit pixels to a gradient of 0..1 pixels
MAX_STEP, MAX_CELL = 1024, 256

# 4/π·atan(t) = t + t·(1 − t²)·polynomial(t²) within 4e-7 on 0..1. It is exact at both ends, where
# any leak into the next angle would be blown up by RootSIFT's square root.
ARCTANGENT = (0.27323505, -0.15097912, 0.10121759, -0.06716691, 0.033910223, -0.0085495713)


def quantise_sift(unit: torch.Tensor) -> torch.Tensor:
    return (unit * SIFT_SCALE).round_().clamp_(max=255).to(torch.uint8)


class DensePoints(NamedTuple):
    descriptors: torch.Tensor  # (n, 128) uint8
    positions: torch.Tensor  # (n, 2) float32: x, y
    strengths: torch.Tensor  # (n,) float32: the norm before normalisation

    @classmethod
    def empty(cls, count: int, device: torch.device) -> "DensePoints":
        return cls(
            torch.empty((count, WIDTH), dtype=torch.uint8, device=device),
            torch.empty((count, 2), dtype=torch.float32, device=device),
            torch.empty(count, dtype=torch.float32, device=device),
        )


@dataclass(frozen=True)
class Grid:
    step: int = 4
    cell: int = 8
    overlap: bool = False
    root: bool = True

    def __post_init__(self) -> None:
        checks.integer("step", self.step, 1, MAX_STEP)
        checks.integer("cell", self.cell, 1, MAX_CELL)
        checks.flag("overlap", self.overlap)
        checks.flag("root", self.root)
        for name, kind in (("step", int), ("cell", int), ("overlap", bool), ("root", bool)):
            object.__setattr__(self, name, kind(getattr(self, name)))  # kernels want plain types

    @cached_property
    def window(self) -> np.ndarray:
        """Triangular pooling weights. The wider window keeps the parity, and so the centres."""
        width = 2 * self.cell - self.cell % 2 if self.overlap else self.cell
        return (1 - np.abs(np.arange(width) + 0.5 - width / 2) / (width / 2)).astype(np.float32)

    @property
    def first_centre(self) -> float:
        return 1.5 * self.cell - 0.5 * (1 - self.cell % 2)

    def shapes(self, sizes: np.ndarray) -> np.ndarray:
        """Rows and columns of descriptors, for (n, 2) image heights and widths."""
        room = sizes - self.cell % 2 - (SIDE - 1) * self.cell
        return np.maximum(room // self.step + 1, 0)

    @cached_property
    def lattice(self) -> "Lattice":
        shifts, offsets = np.divmod(np.arange(SIDE) * self.cell, self.step)
        return Lattice(*np.unique(offsets, return_inverse=True), shifts)


class Lattice(NamedTuple):
    """Where cells lie along an axis, so that neighbouring descriptors can share them.

    Cell c of descriptor j is at the pixel `(j + shift_of[c])·step + phases[phase_of[c]]`.
    There is one phase when the step divides the cell, and never more than four.
    """

    phases: np.ndarray
    phase_of: np.ndarray
    shift_of: np.ndarray
