"""What the encoders that work in a projected space share."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from gpubof.core import checks
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.encoding.base import Encoder, require_length
from gpubof.encoding.projection import Projection
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.vocabulary.kmeans import Vocabulary

_MAX_POSITIONS = 8  # beyond it, 8 bits leave too few levels for the descriptor itself


class ProjectedEncoder(Encoder):
    """An encoder over the pyramid whose words may lie in a projected space.

    `pca` is the number of principal axes kept, and `whiten` how far their variances are evened
    out, from 0 to 1. `positions` is the weight of each point's appended place in its image, and
    `radii` that of its appended log₂ radius. With none of the three, descriptors stay as they are.
    """

    levels: int
    weights: Sequence[float] | None
    pca: int | None
    whiten: float
    positions: float
    radii: float
    projection_: dict[str, Any] | None

    def check(self) -> None:
        Pyramid(self.levels, self.weights)
        checks.integer("pca", self.pca, 1, optional=True)
        for key, most in (("whiten", 1), ("positions", _MAX_POSITIONS), ("radii", 1)):
            checks.between(key, getattr(self, key), 0, most)

    def check_learnt(self) -> None:
        if self.projection_ is not None:
            self.vocabulary_.check_descriptors(*Projection(**self.projection_).gives)

    def check_descriptors(self, width: int, dtype: torch.dtype) -> None:
        if self.projection_ is None:
            super().check_descriptors(width, dtype)
        elif Projection(**self.projection_).takes != (width, dtype):
            raise ValueError(f"the projection does not take {width} entries of {dtype}")

    def fit(
        self, training: Batches, vocabulary: Vocabulary, context: Context = DEFAULT_CONTEXT
    ) -> Self:
        sample = self._sample(training, vocabulary, context)
        self.forget()
        self.projection_ = None
        if self.pca or self.positions or self.radii:
            fitted = Projection.fit(sample, self.pca, self.whiten, self.positions, self.radii)
            self.projection_ = vars(fitted)  # a model file holds dictionaries
        points = self.project(sample, context)
        require_length(
            self.length(vocabulary.size or self.default_words, points.descriptors.shape[1])
        )
        self.vocabulary_ = vocabulary.fit(points.descriptors, context)
        self._learn(points, context)
        return self

    def _learn(self, points: Features, context: Context) -> None:
        """Learn what else the code needs from the projected sample."""

    def project(self, features: Features, context: Context = DEFAULT_CONTEXT) -> Features:
        """Give the features in the space of this encoder's words.

        Parameters
        ----------
        features : Features
            N points of n images, like those of the training images.
        context : Context, optional
        """
        if (learnt := self.projection_) is None:
            return features
        projection = self.prepared("projection", lambda: Projection(**learnt))
        return projection.apply(features, context.backend)

    def words(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        return super().words(self.project(features, context), context)

    def _narrowest(self) -> int:
        """The fewest entries that a word can have."""
        return 1 + 2 * bool(self.positions) + bool(self.radii)
