"""What the extractors that detect keypoints share."""

import math
from typing import ClassVar

import torch

from gpubof.core import checks
from gpubof.core.records import SIFT_SCALE, Features, Images
from gpubof.features.base import Extractor
from gpubof.ops.colour_planes import planes_of
from gpubof.ops.colour_planes.spaces import COLOURS
from gpubof.ops.common.keypoints import Keypoints
from gpubof.ops.keypoint_sift import sift_keypoints
from gpubof.ops.keypoint_sift.geometry import Detector
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class KeypointExtractor(Extractor):
    """Keeps each image's `max_points` strongest points (None: all), the strongest first.

    Unless `upright`, each point is described along its own dominant gradient, whose angle is its
    entry in `Features.orientations`.
    """

    costly = True

    def __init__(self, upright: bool = True, max_points: int | None = 500) -> None:
        self.upright = upright
        self.max_points = max_points

    def check(self) -> None:
        checks.flag("upright", self.upright)
        checks.integer("max_points", self.max_points, 1, optional=True)

    def _as_features(
        self, points: Keypoints, images: Images, unit: float, zero: int = 0
    ) -> Features:
        descriptors, positions, scales, strengths, directions, owners = points
        offsets = torch.searchsorted(owners, torch.arange(len(images) + 1, device=images.device))
        angles = None if self.upright else (directions + math.pi) % math.tau - math.pi
        columns = descriptors, positions, scales, strengths
        return Features(*columns, offsets, images.sizes, unit, zero, angles)


class KeypointSIFT(KeypointExtractor):
    """RootSIFT at the peaks of a detector's response."""

    _detector: ClassVar[Detector]

    def __init__(
        self,
        upright: bool = True,
        max_points: int | None = 500,
        colour: str | None = None,
        prefer_large: bool = False,
    ) -> None:
        super().__init__(upright, max_points)
        self.colour = colour
        self.prefer_large = prefer_large

    @property
    def needs_colour(self) -> bool:
        return self.colour is not None

    def check(self) -> None:
        super().check()
        checks.choice("colour", self.colour, COLOURS)
        checks.flag("prefer_large", self.prefer_large)

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        """Find and describe the points of every image, the strongest first."""
        self.check()
        detector = self._detector._replace(doubling=bool(self.prefer_large))
        settings = detector, bool(self.upright), self.max_points
        planes = images.pixels[None]
        if self.colour:
            planes = torch.cat([planes, planes_of(images, self.colour, context.backend)])
        points = sift_keypoints(planes, images.sizes, *settings, context.backend, self.colour)
        return self._as_features(points, images, SIFT_SCALE)
