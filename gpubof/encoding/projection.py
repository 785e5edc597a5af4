"""The space that an encoder works in: PCA, partial whitening, unit length, appended positions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch

from gpubof.core import checks
from gpubof.core.arrays import require_like
from gpubof.core.learnt import require_tensor
from gpubof.core.records import Features
from gpubof.ops.common.distances import FLOAT_WIDTH, is_compact
from gpubof.ops.projection import project
from gpubof.ops.projection.reference import CENTRE

_RIDGE = 0.01  # of the largest variance, so that whitening does not blow up noise
_LARGEST_AXIS_ENTRY = 127  # for 8-bit products. Older models have up to 255, which is exact too
_LEAST_RADIUS = 0.5  # a pixel's own
_FEWEST_8_BIT_AXES = 16  # with fewer, rounding would merge different points


def _log_radii(features: Features) -> torch.Tensor:
    return features.scales.double().clamp_(min=_LEAST_RADIUS).log2_()


@dataclass(frozen=True)
class Projection:
    """x ↦ y/√(‖y‖² + floor) for y = axes·(x − mean), then `positions`·(x/W − ½, y/H − ½).

    Last comes `radii`·log₂(radius/usual radius), within ±1. A weight of 0 appends nothing.
    The floor is an average axis's variance. With many axes the result is of all but unit length,
    and with few it still tells long descriptors from short ones.
    """

    mean: torch.Tensor  # (d,) float32
    axes: torch.Tensor  # (kept, d) float32
    floor: float
    positions: float
    radii: float
    usual_octave: float  # the sample's mean log₂ radius
    from_8_bit: bool

    def __post_init__(self) -> None:
        """The values may come from a file, and kernels check no index."""
        require_tensor("the projection's mean", self.mean, (None,))
        require_tensor("the projection's axes", self.axes, (None, len(self.mean)))
        for key in ("floor", "positions", "radii"):
            checks.non_negative(key, getattr(self, key))

    @property
    def takes(self) -> tuple[int, torch.dtype]:
        """The width and dtype of the descriptors."""
        return len(self.mean), torch.uint8 if self.from_8_bit else torch.float32

    @property
    def gives(self) -> tuple[int, torch.dtype]:
        """The width and dtype of the projected points."""
        width = len(self.axes) + 2 * bool(self.positions) + bool(self.radii)
        compact = len(self.axes) >= _FEWEST_8_BIT_AXES and width <= FLOAT_WIDTH
        return width, torch.uint8 if compact else torch.float32

    @cached_property
    def _rounds(self) -> bool:
        """Whether 8-bit products would round the axes, which older models left real if wide."""
        return len(self.mean) > FLOAT_WIDTH and any(x.frac().any() for x in (self.mean, self.axes))

    @classmethod
    def fit(
        cls, features: Features, pca: int | None, whiten: float, positions: float, radii: float
    ) -> Self:
        """Keep `pca` principal axes, or as many as there are; None keeps the descriptors' own."""
        sample = features.descriptors
        whole, count = is_compact(sample), max(len(sample), 1)
        centred = sample.double()
        mean = centred.sum(0) / count
        mean = mean.round() if whole else mean
        centred = centred - mean
        covariance = (centred.T @ centred).cpu() / count  # one solver, whatever the device
        if not covariance.any():
            covariance.fill_diagonal_(1)
        if pca is None:
            axes = torch.eye(len(covariance), dtype=torch.float64, device="cpu")
        else:
            variances, vectors = torch.linalg.eigh(covariance)
            variances, axes = variances.flip(0)[:pca, None], vectors.T.flip(0)[:pca]
            axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
            axes = axes * (variances / variances[0] + _RIDGE) ** (-whiten / 2)
        axes = (axes * _LARGEST_AXIS_ENTRY / axes.abs().max()).round() if whole else axes
        floor = float((axes @ covariance * axes).sum()) / len(axes)
        axes = axes.float().contiguous().to(sample.device)
        usual, from_8_bit = float(_log_radii(features).sum()) / count, sample.dtype == torch.uint8
        return cls(mean.float(), axes, floor, float(positions), float(radii), usual, from_8_bit)

    def apply(self, features: Features, backend: str) -> Features:
        """Projected features, in 8 bits where the exact search and integer sums can take them."""
        descriptors = features.descriptors
        require_like(descriptors, *self.takes)
        width, dtype = self.gives
        compact = dtype == torch.uint8
        unit = (CENTRE - 1) / max(1, self.positions / 2) if compact else 1.0
        appended = features.positions[:, :0]
        if self.positions:
            appended = features.relative_positions().clamp_(0, 1).sub_(0.5)
            appended *= self.positions * unit
        if self.radii:
            octaves = _log_radii(features).sub_(self.usual_octave).mul_(self.radii).clamp_(-1, 1)
            appended = torch.cat([appended, octaves.mul_(unit).float()[:, None]], 1)
        points = descriptors.new_empty((len(descriptors), width), dtype=dtype)
        mean, axes = self.mean.to(features.device), self.axes.to(features.device)
        descriptors = descriptors.float() if self._rounds else descriptors
        project(descriptors, mean, axes, self.floor, unit, appended, points, backend)
        return replace(features, descriptors=points, unit=unit, zero=CENTRE * compact)
