"""What the max-pooling encoders share."""

import torch

from gpubof.core.records import Features
from gpubof.encoding.base import VectorKind
from gpubof.encoding.neighbours import NeighbourEncoder
from gpubof.encoding.shares import Additions, divide
from gpubof.ops.pooling import pool
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class SparseEncoder(NeighbourEncoder):
    """Max pooling: a cell keeps the largest code that its points give each word.

    A word that no point uses gives 0, and so no entry is negative. Levels weigh 1 unless given.
    """

    kind = VectorKind("l2")

    def length(self, words: int, width: int | None = None) -> int:
        return Pyramid(self.levels).cell_count * words

    def _codes(
        self, points: torch.Tensor, nearest: torch.Tensor, distances: torch.Tensor, context: Context
    ) -> torch.Tensor:
        """(N, k) codes, from the nearest words' indices and squared distances."""
        raise NotImplementedError

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        weights = [1] * (self.levels + 1) if self.weights is None else self.weights
        pyramid, size = Pyramid(self.levels, weights), len(self.vocabulary_.words_)
        nearest, codes = self._coded(features, context)
        return pool(features, nearest, codes, size, pyramid, context.backend)

    def shares(
        self, features: Features, terms: torch.Tensor, context: Context = DEFAULT_CONTEXT
    ) -> torch.Tensor:
        nearest, codes = self._coded(features, context)
        additions = Additions.of(nearest, codes[..., None])
        return divide(terms, additions, features, self.levels, max_pooled=True)

    def _coded(self, features: Features, context: Context) -> tuple[torch.Tensor, torch.Tensor]:
        """Each point's (N, k) nearest words, and its codes for them."""
        points = self.project(features, context).descriptors
        nearest, distances = self._nearest(points, context)
        return nearest, self._codes(points, nearest, distances, context)
