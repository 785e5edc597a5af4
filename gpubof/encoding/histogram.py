"""The hard histogram."""

from collections.abc import Sequence

import torch

from gpubof.core.records import Features
from gpubof.encoding.base import Encoder
from gpubof.encoding.shares import Additions, divide
from gpubof.ops.pooling import pool
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Histogram(Encoder):
    """Counts of nearest words in every cell of a spatial pyramid.

    A vector has K entries a cell, for K words (1024 by default). `levels=0` is the orderless bag.

    Parameters
    ----------
    levels : int, default 2
        The pyramid has levels 0 to `levels`, at most 6, and level l has 2^l × 2^l cells.
    weights : sequence of float, optional
        One factor for each level. The default is 1/2^(levels − l).

    References
    ----------
    Lazebnik, Schmid and Ponce, "Beyond Bags of Features", CVPR 2006.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=Histogram(levels=1))
    >>> model.fit_transform(images).shape
    (2, 20)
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

    def shares(
        self, features: Features, terms: torch.Tensor, context: Context = DEFAULT_CONTEXT
    ) -> torch.Tensor:
        words = self.words(features, context)[:, None]
        ones = terms.new_ones((*words.shape, 1))
        return divide(terms, Additions.of(words, ones), features, self.levels)
