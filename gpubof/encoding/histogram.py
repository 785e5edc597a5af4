from collections.abc import Sequence

import torch

from gpubof.core.records import Features
from gpubof.encoding.base import Encoder
from gpubof.ops.pooling import pool
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Histogram(Encoder):
    """Counts of nearest words in every cell of a spatial pyramid, times its level's weight.

    `levels=0` is the orderless bag.
    """

    def __init__(self, levels: int = 2, weights: Sequence[float] | None = None) -> None:
        self.levels = levels
        self.weights = weights

    def check(self) -> None:
        Pyramid(self.levels, self.weights)

    def length(self, words: int, width: int | None = None) -> int:
        return Pyramid(self.levels).cell_count * words

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        pyramid, size = Pyramid(self.levels, self.weights), len(self.vocabulary_.words_)
        words = self.words(features, context)[:, None]
        return pool(features, words, None, size, pyramid, context.backend)
