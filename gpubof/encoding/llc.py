"""Locality-constrained linear coding."""

from collections.abc import Sequence

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.encoding.sparse import SparseEncoder
from gpubof.ops.local_codes import local_codes
from gpubof.runtime.context import Context

_LEAST_RIDGE = 1e-6  # below it, float32's rounding could make a system singular


class LLC(SparseEncoder):
    """Locality-constrained linear coding, approximated, with max pooling over a spatial pyramid.

    A point's code sums to 1 and best rebuilds it from its nearest words, and a cell keeps each
    word's largest code. A vector has K entries a cell, for K words (1024 by default).

    Parameters
    ----------
    levels : int, default 2
        The pyramid has levels 0 to `levels`, at most 6, and level l has 2^l × 2^l cells.
    weights : sequence of float, optional
        One factor for each level. The default is 1 for each.
    pca : int or None, default None
        The number of principal axes that descriptors are projected on; None keeps their own axes.
    whiten : float, default 0.5
        How far the axes' variances are evened out, from 0 to 1.
    positions : float, default 0.0
        The weight, from 0 to 8, of each point's appended place in its image.
    radii : float, default 0.0
        The weight, from 0 to 1, of each point's appended log₂ radius.
    neighbours : int, default 5
        The number of nearest words, at most 64.
    ridge : float, default 1e-4
        Steadies the least-squares problem, as a fraction of the summed squared distances.

    References
    ----------
    Wang, Yang, Yu, Lv, Huang and Gong, "Locality-constrained Linear Coding for Image
    Classification", CVPR 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=LLC(levels=1))
    >>> model.fit_transform(images).shape
    (2, 20)
    """

    def __init__(
        self,
        levels: int = 2,
        weights: Sequence[float] | None = None,
        pca: int | None = None,
        whiten: float = 0.5,
        positions: float = 0.0,
        radii: float = 0.0,
        neighbours: int = 5,
        ridge: float = 1e-4,
    ) -> None:
        self.levels = levels
        self.weights = weights
        self.pca = pca
        self.whiten = whiten
        self.positions = positions
        self.radii = radii
        self.neighbours = neighbours
        self.ridge = ridge

    def check(self) -> None:
        super().check()
        if not (checks.is_number(self.ridge) and self.ridge >= _LEAST_RIDGE):
            raise BadSetting("ridge", self.ridge, f"a number of {_LEAST_RIDGE:g} or more")

    def _codes(
        self, points: torch.Tensor, nearest: torch.Tensor, distances: torch.Tensor, context: Context
    ) -> torch.Tensor:
        words = self.vocabulary_.words_.to(points.device)
        return local_codes(points, words, nearest, float(self.ridge), context.backend)
