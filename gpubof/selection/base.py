from typing import Self

import torch

from gpubof.core.records import Features, Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Selection(Stage):
    """Keeps some of each image's points, in training and test images alike."""

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from batches of training images and their features, if there is anything to."""
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """The points to keep, usually `features.keep(mask)`. Ready-made features have no images."""
        raise NotImplementedError


class KeepAll(Selection):
    """No selection."""

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        return features


def quota(counts: torch.Tensor, keep: float) -> torch.Tensor:
    """The fraction `keep` of each count, rounded down, but one point of an image that has any."""
    return (counts.double() * keep + 1e-9).long().clamp(min=1).minimum(counts)
