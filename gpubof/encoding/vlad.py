from collections.abc import Sequence
from functools import partial

import torch

from gpubof.core.records import Features
from gpubof.encoding.base import VectorKind
from gpubof.encoding.neighbours import NeighbourEncoder
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.ops.residuals import sum_residuals, unit_roots
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class VLAD(NeighbourEncoder):
    """For each word, the sum of its points' residuals: signed square roots, at unit length.

    A point belongs to each of its `neighbours` nearest words. A cell holds its words in turn, and
    a word without points gives zeros.
    """

    kind = VectorKind("l2", non_negative=False)
    default_words = 256

    def __init__(
        self,
        levels: int = 0,
        weights: Sequence[float] | None = None,
        pca: int | None = 64,
        whiten: float = 0.5,
        positions: float = 1.5,
        radii: float = 0.0,
        neighbours: int = 1,
    ) -> None:
        self.levels = levels
        self.weights = weights
        self.pca = pca
        self.whiten = whiten
        self.positions = positions
        self.radii = radii
        self.neighbours = neighbours

    def length(self, words: int, width: int | None = None) -> int:
        return Pyramid(self.levels).cell_count * words * (width or self._narrowest())

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        pyramid, words = Pyramid(self.levels, self.weights), self.vocabulary_.words_
        points = self.project(features, context).descriptors
        sums = sum_residuals(
            points,
            words.to(points.device),
            self._nearest(points, context)[0],
            pyramid.finest_cells(features),
            len(features) * pyramid.side**2,
            context.backend,
        )
        finish = partial(unit_roots, width=words.shape[1], backend=context.backend)
        return pyramid.assemble(sums.flatten(1), finish=finish).flatten(1)
