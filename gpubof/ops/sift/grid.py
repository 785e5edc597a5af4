"""The geometry and constants of dense SIFT, which all its kernels share.

Conventions (Kornia's, with `padding=0`): pixel centres are whole numbers, x runs right and y down.
Descriptor (i, j) has 4 × 4 cells, and cell (cy, cx) pools a triangular window at the pixel
(i·step + cy·cell, j·step + cx·cell); the window starts `len(window) // 2` pixels before that, and
is zero outside the image. Entry `16·angle + 4·cy + cx` is one of 8 angles of one cell. Descriptors
run along rows. A flat neighbourhood gives zeros. A strength is a descriptor's norm before
normalisation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.records import SIFT_SCALE
from gpubof.ops.common.grids import SIDE, CellGrid

ANGLES, WIDTH = 8, 128
CLIP = 0.2
GRADIENT_SCALE = 1 / 510  # from a difference of 8-bit pixels to a gradient of 0..1 pixels

# 4/π·atan(t) = t + t·(1 − t²)·polynomial(t²) within 4e-7 on 0..1. It is exact at both ends, where
# any leak into the next angle would be blown up by RootSIFT's square root.
ARCTANGENT = (0.27323505, -0.15097912, 0.10121759, -0.06716691, 0.033910223, -0.0085495713)


def quantise_sift(unit: torch.Tensor) -> torch.Tensor:
    return (unit * SIFT_SCALE).round_().clamp_(max=255).to(torch.uint8)


@dataclass(frozen=True)
class Grid(CellGrid):
    step: int = 4
    cell: int = 8
    overlap: bool = False
    root: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("overlap", "root"):
            checks.flag(name, getattr(self, name))
            object.__setattr__(self, name, bool(getattr(self, name)))

    @cached_property
    def window(self) -> np.ndarray:
        """Triangular pooling weights. The wider window keeps the parity, and so the centres."""
        width = 2 * self.cell - self.cell % 2 if self.overlap else self.cell
        return (1 - np.abs(np.arange(width) + 0.5 - width / 2) / (width / 2)).astype(np.float32)

    @property
    def smallest_side(self) -> int:
        """The outer cells may reach half out of the image."""
        return (SIDE - 1) * self.cell + self.cell % 2

    @property
    def first_centre(self) -> float:
        return 1.5 * self.cell - 0.5 * (1 - self.cell % 2)

    @property
    def strength_of_a_ramp(self) -> float:
        """The strength where the values rise by one level a pixel along a row."""
        return SIDE * float(self.window.sum()) ** 2 * 2 * GRADIENT_SCALE
