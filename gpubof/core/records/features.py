"""A ragged batch of described points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import UserError
from gpubof.core.ragged import (
    indices_of,
    offsets_of,
    owners_of,
    ranks_of,
    rows_of,
    starts_of,
    upload,
)

SIFT_SCALE = 512.0  # a unit-length descriptor x is stored as min(255, round(512·x))
_FULL_TURN = math.tau + 1e-2  # with room for angles that were stored in half precision
_PER_POINT = ("descriptors", "positions", "scales", "strengths", "orientations")


@dataclass(frozen=True, eq=False)
class Features:
    """The points of several images, image after image. An image may have none.

    Parameters
    ----------
    descriptors : uint8 or float32 tensor of shape (N, d)
    positions : float32 tensor of shape (N, 2)
        x, y in pixels of the image as the pipeline sees it, with the first pixel's centre at 0.
    scales : float32 tensor of shape (N,)
        The radius, in pixels, of the region that each point describes.
    strengths : float32 tensor of shape (N,)
        The extractor's own measure, in which higher is stronger.
    offsets : int64 tensor of shape (n + 1,)
        Image i has the points `offsets[i]:offsets[i + 1]`.
    sizes : int64 array of shape (n, 2)
        The images' heights and widths, on the host.
    unit : float, default 1
    zero : int, default 0
        A stored descriptor is `zero + unit·x`, for the descriptor x that thresholds speak of.
    orientations : float32 tensor of shape (N,), optional
        The angle θ, in radians, along which each point is described. Its direction is
        (cos θ, sin θ) with x to the right and y down, so θ grows clockwise on the screen. gpubof's
        extractors give angles from −π to π, or None if their points are upright, which means 0.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Features
    >>> descriptors = [np.eye(3), 2 * np.eye(3)[:1]]
    >>> features = Features.of(descriptors, [np.zeros((3, 2)), np.ones((1, 2))], [(9, 9), (9, 9)])
    >>> features.counts.tolist(), features.keep(features.strengths > 1).counts.tolist()
    ([3, 1], [0, 1])
    """

    descriptors: torch.Tensor
    positions: torch.Tensor
    scales: torch.Tensor
    strengths: torch.Tensor
    offsets: torch.Tensor
    sizes: np.ndarray
    unit: float = 1.0
    zero: int = 0
    orientations: torch.Tensor | None = None

    @classmethod
    def of(
        cls,
        descriptors: Sequence[Any],
        positions: Sequence[Any],
        sizes: Any,
        scales: Sequence[Any] | None = None,
        strengths: Sequence[Any] | None = None,
        unit: float | None = None,
        zero: int = 0,
        orientations: Sequence[Any] | None = None,
    ) -> "Features":
        """Check and join the points of n images, each given as arrays or tensors.

        Parameters
        ----------
        descriptors : n arrays of shape (points, d)
            All uint8, or all of other numbers, which become float32. An image without points may
            have None, as OpenCV gives, or an empty sequence.
        positions : n arrays of shape (points, 2)
            x, y in pixels.
        sizes : array of shape (n, 2)
            Each image's height and width.
        scales, strengths : n arrays of shape (points,), optional
            Scales default to 1, and strengths to the descriptors' norms.
        unit : float, optional
            The stored norm of a unit-length descriptor: by default 1, or SIFT's 512 for uint8.
        zero : int, default 0
            The stored value that stands for 0.
        orientations : n arrays of shape (points,), optional
            Radians from the x axis towards the y axis, between −2π and 2π.
        """
        sizes = np.asarray(sizes)
        given = [
            None if part is None or np.shape(part) == (0,) else as_descriptors("descriptors", part)
            for part in descriptors
        ]
        like = next((part for part in given if part is not None), torch.empty(0, 1))
        parts = [like[:0] if part is None else part for part in given]
        usable = sizes.dtype.kind in "iuf" and ((sizes >= 1) & (sizes < 2**31)).all()
        if not (parts and sizes.shape == (len(parts), 2) and usable):
            raise UserError(
                f"{len(parts)} sets of descriptors need as many sizes (height, width) of 1 or more"
            )
        parts = [part.float() if part.is_floating_point() else part for part in parts]
        _require_alike(parts)
        joined = torch.cat(parts)
        counts = [len(part) for part in parts]

        def column(name: str, values: Sequence[Any], *shape: int) -> torch.Tensor:
            empty = np.empty((0, *shape))
            values = [empty if one is None or np.shape(one) == (0,) else one for one in values]
            tensors = [as_tensor(value).to(joined.device, torch.float32) for value in values]
            if [tuple(tensor.shape) for tensor in tensors] != [(n, *shape) for n in counts]:
                raise UserError(f"{name} must have one entry of shape {shape} for each descriptor")
            if not (whole := torch.cat(tensors)).isfinite().all():
                raise UserError(f"{name} contain NaN or infinity")
            return whole

        def norms() -> torch.Tensor:
            return (joined.float() - zero if zero else joined.float()).norm(dim=1)

        ones = joined.new_ones(len(joined), dtype=torch.float32)
        features = cls(
            joined,
            column("positions", positions, 2),
            ones if scales is None else column("scales", scales),
            norms() if strengths is None else column("strengths", strengths),
            upload(starts_of(np.array(counts)), joined.device),
            sizes.astype(np.int64),
            unit or (SIFT_SCALE if joined.dtype == torch.uint8 else 1.0),
            zero,
            None if orientations is None else column("orientations", orientations),
        )
        if (angles := features.orientations) is not None and (angles.abs() > _FULL_TURN).any():
            raise UserError("orientations must be in radians, between -2π and 2π, not in degrees")
        if ((features.relative_positions() - 0.5).abs() > 0.55).any():
            raise UserError(
                "some positions lie outside the image: they are x, y, and a size is height, width"
            )
        return features

    @classmethod
    def join(cls, parts: Sequence["Features"]) -> "Features":
        """The images of several batches, in order.

        Parameters
        ----------
        parts : sequence of Features
            On one device, with descriptors of one width and dtype. If only some have orientations,
            the others' points get the orientation 0.
        """
        filled = [part for part in parts if len(part.descriptors)] or parts[:1]
        _require_alike([part.descriptors for part in filled])
        offsets = offsets_of(torch.cat([part.counts for part in parts]))
        if any(part.orientations is not None for part in filled):
            filled = [part._with_orientations() for part in filled]
        joined: Any = {
            name: torch.cat([getattr(part, name) for part in filled])
            for name in filled[0]._columns()
        }
        return replace(
            filled[0], offsets=offsets, sizes=np.concatenate([p.sizes for p in parts]), **joined
        )

    @property
    def device(self) -> torch.device:
        """Where the tensors lie."""
        return self.descriptors.device

    def __len__(self) -> int:
        """The number of images."""
        return len(self.sizes)

    @property
    def counts(self) -> torch.Tensor:
        """(n,) the number of points of each image."""
        return self.offsets.diff()

    @cached_property
    def owners(self) -> torch.Tensor:
        """(N,) the image of each point."""
        return owners_of(self.offsets, len(self.descriptors))

    def ranks(self) -> torch.Tensor:
        """(N,) the place of each point within its image."""
        return ranks_of(self.offsets, self.owners)

    def relative_positions(self) -> torch.Tensor:
        """(N, 2) x / width, y / height."""
        extents = upload(self.sizes[:, ::-1].astype(np.float32), self.device)
        return self.positions / extents.index_select(0, self.owners)

    def unit_descriptors(self) -> torch.Tensor:
        """(N, d) float32, with the storage's scale and zero point undone."""
        return (self.descriptors.float() - self.zero) / self.unit

    def keep(self, points: torch.Tensor) -> "Features":
        """The same images with only some of their points.

        Parameters
        ----------
        points : tensor
            An (N,) boolean mask, or ascending indices.
        """
        points = indices_of(points) if points.dtype == torch.bool else points
        return self._with_points(points, torch.searchsorted(points, self.offsets), self.sizes)

    def part(self, images: slice) -> "Features":
        """The points of consecutive images.

        Parameters
        ----------
        images : slice
            It must have both a start and a stop.
        """
        offsets = self.offsets[images.start : images.stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        points = torch.arange(first, last, device=self.device)
        return self._with_points(points, offsets - first, self.sizes[images])

    def split(self) -> list["Features"]:
        """One record an image, as views. scikit-learn's splitters need such a list."""
        counts, names = self.counts, self._columns()
        columns = [getattr(self, name).split(counts.tolist()) for name in names]
        spans = torch.stack([torch.zeros_like(counts), counts], 1)
        return [
            replace(self, offsets=span, sizes=size[None], **dict(zip(names, own, strict=True)))
            for span, size, *own in zip(spans, self.sizes, *columns, strict=True)
        ]

    def to(self, device: torch.device | str) -> "Features":
        """The same features on another device.

        Parameters
        ----------
        device : torch.device or str
        """
        tensors = {name: getattr(self, name).to(device) for name in (*self._columns(), "offsets")}
        return replace(self, **tensors)

    def _columns(self) -> list[str]:
        """The names of the fields that have an entry for each point."""
        return [name for name in _PER_POINT if getattr(self, name) is not None]

    def _with_orientations(self) -> "Features":
        if self.orientations is not None:
            return self
        return replace(self, orientations=torch.zeros_like(self.scales))

    def _with_points(
        self, points: torch.Tensor, offsets: torch.Tensor, sizes: np.ndarray
    ) -> "Features":
        chosen: Any = {name: rows_of(getattr(self, name), points) for name in self._columns()}
        return replace(self, offsets=offsets, sizes=sizes, **chosen)


def _require_alike(descriptors: Sequence[torch.Tensor]) -> None:
    if len(kinds := {f"{part.shape[1]} × {part.dtype}" for part in descriptors}) > 1:
        raise UserError(f"descriptors must all be alike, not {' and '.join(sorted(kinds))}")
