"""VLAD."""

from collections.abc import Sequence
from functools import partial

import torch

from gpubof.core import checks
from gpubof.core.records import Features
from gpubof.encoding.base import VectorKind
from gpubof.encoding.neighbours import NeighbourEncoder
from gpubof.encoding.shares import Additions, divide
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.ops.residuals import sum_residuals, unit_roots
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class VLAD(NeighbourEncoder):
    """Vectors of locally aggregated descriptors: for each word, the sum of its points' residuals.

    Each word's sum takes a signed square root and, by default, is scaled to unit length. A word
    without points gives zeros. A cell has K·d entries, for K words (256 by default) of d entries,
    where d is `pca` plus two for `positions` and one for `radii`.

    Parameters
    ----------
    levels : int, default 0
        The pyramid has levels 0 to `levels`, at most 6, and level l has 2^l × 2^l cells.
    weights : sequence of float, optional
        One factor for each level. The default is 1/2^(levels − l).
    pca : int or None, default 64
        The number of principal axes that descriptors are projected on; None keeps their own axes.
    whiten : float, default 0.5
        How far the axes' variances are evened out, from 0 to 1.
    positions : float, default 1.5
        The weight, from 0 to 8, of each point's appended place in its image.
    radii : float, default 0.0
        The weight, from 0 to 1, of each point's appended log₂ radius.
    neighbours : int, default 1
        A point belongs to this many nearest words, at most 64.
    intra : float, default 1.0
        How far the words' sums are evened out, from 0 to 1. Each is divided by this power of its
        length, so that 1 gives unit length and 0 lets words with many points count for more.

    References
    ----------
    Jégou, Douze, Schmid and Pérez, "Aggregating Local Descriptors into a Compact Image
    Representation", CVPR 2010. Arandjelović and Zisserman, "All about VLAD", CVPR 2013.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=VLAD(pca=16))
    >>> model.fit_transform(images).shape
    (2, 72)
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
        intra: float = 1.0,
    ) -> None:
        self.levels = levels
        self.weights = weights
        self.pca = pca
        self.whiten = whiten
        self.positions = positions
        self.radii = radii
        self.neighbours = neighbours
        self.intra = intra

    def check(self) -> None:
        super().check()
        checks.between("intra", self.intra, 0, 1)

    def length(self, words: int, width: int | None = None) -> int:
        return Pyramid(self.levels).cell_count * words * (width or self._narrowest())

    def _learn(self, points: Features, context: Context) -> None:
        words = self.vocabulary_.words_
        # With spare words every point is a word and has no residual, so all words go to the mean.
        if context.allow_spare_words and (words[1:] == words[0]).all(1).any():
            self.vocabulary_.words_ = words.float().mean(0).to(words.dtype).repeat(len(words), 1)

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
        width, intra = words.shape[1], float(self.intra)
        finish = partial(unit_roots, width=width, intra=intra, backend=context.backend)
        return pyramid.assemble(sums.flatten(1), finish=finish).flatten(1)

    def shares(
        self, features: Features, terms: torch.Tensor, context: Context = DEFAULT_CONTEXT
    ) -> torch.Tensor:
        points = self.project(features, context).descriptors
        nearest = self._nearest(points, context)[0]
        residuals = points[:, None] - self.vocabulary_.words_.to(points.device).float()[nearest]
        return divide(terms, Additions.of(nearest, residuals), features, self.levels)
