"""What all selection rules share."""

from typing import Self

import torch

from gpubof.core.ragged import offsets_of, owners_of, ranks_of
from gpubof.core.records import Features, Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Selection(Stage):
    """The base of selection rules, which keep some points of training and test images alike.

    A rule of your own writes `select`, and `fit` if it learns. Its choice in one image should not
    depend on the other images of the batch.

    Examples
    --------
    >>> class LeftHalf(Selection):
    ...     def select(self, features, images=None, context=None):
    ...         return features.keep(features.relative_positions()[:, 0] < 0.5)
    >>> import numpy as np
    >>> positions = np.array([[x, 0] for x in range(8)])
    >>> features = Features.of([np.eye(8)], [positions], [(1, 8)])
    >>> LeftHalf().select(features).counts.tolist()
    [4]
    """

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from the training images, if there is anything to learn, and return the rule.

        Parameters
        ----------
        training : Batches
            The training images with their features, which can be read more than once.
        context : Context
            The run's backend and seed.
        """
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Choose the points to keep.

        Parameters
        ----------
        features : Features
            The points of a batch of images.
        images : Images or None
            The same images' pixels. Ready-made features have none.
        context : Context
            The run's backend and seed.

        Returns
        -------
        Features
            The same images with fewer points, usually `features.keep(mask)`.
        """
        raise NotImplementedError


class KeepAll(Selection):
    """The rule that keeps every point.

    Examples
    --------
    >>> import numpy as np
    >>> positions = np.array([[x, 0] for x in range(8)])
    >>> features = Features.of([np.eye(8)], [positions], [(1, 8)])
    >>> KeepAll().select(features).counts.tolist()
    [8]
    """

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Return `features` unchanged."""
        return features


def quota(counts: torch.Tensor, keep: float) -> torch.Tensor:
    """The fraction `keep` of each count, rounded down, but one point of an image that has any."""
    return (counts.double() * keep + 1e-9).long().clamp(min=1).minimum(counts)


def leading_points(features: Features, counts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices of the first `counts[i]` points of each image i, and the image of each."""
    offsets = offsets_of(counts)
    owners = owners_of(offsets, int(offsets[-1]))
    return features.offsets[owners] + ranks_of(offsets, owners), owners
