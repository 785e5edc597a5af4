"""Soft assignment."""

from collections.abc import Sequence

import torch

from gpubof.core import checks
from gpubof.core.records import Features
from gpubof.encoding.sparse import SparseEncoder
from gpubof.runtime.context import Context


class Soft(SparseEncoder):
    """Localised soft assignment, with max pooling over a spatial pyramid.

    A point gives its nearest words the weights exp(−beta·d²), scaled to sum to 1, and a cell keeps
    each word's largest weight. A vector has K entries a cell, for K words (1024 by default).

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
    beta : float, default 10.0
        The decay. Distances d are between unit-length descriptors, however they are stored.

    References
    ----------
    Liu, Wang and Liu, "In Defense of Soft-assignment Coding", ICCV 2011.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=Soft(levels=1))
    >>> model.fit_transform(images).shape
    (2, 20)
    """

    unit_: float

    def __init__(
        self,
        levels: int = 2,
        weights: Sequence[float] | None = None,
        pca: int | None = None,
        whiten: float = 0.5,
        positions: float = 0.0,
        radii: float = 0.0,
        neighbours: int = 5,
        beta: float = 10.0,
    ) -> None:
        self.levels = levels
        self.weights = weights
        self.pca = pca
        self.whiten = whiten
        self.positions = positions
        self.radii = radii
        self.neighbours = neighbours
        self.beta = beta

    def check(self) -> None:
        super().check()
        checks.non_negative("beta", self.beta)

    def check_learnt(self) -> None:
        super().check_learnt()
        checks.positive("unit_", self.unit_)

    def _learn(self, points: Features, context: Context) -> None:
        self.unit_ = float(points.unit)
        if self.projection_ is None:  # a user's own descriptors come at any scale
            squares = points.descriptors.double().sub(points.zero).square_()
            self.unit_ = (float(squares.sum()) / max(len(squares), 1)) ** 0.5 or 1.0

    def _codes(
        self, points: torch.Tensor, nearest: torch.Tensor, distances: torch.Tensor, context: Context
    ) -> torch.Tensor:
        rate = min(self.beta / self.unit_**2, torch.finfo(torch.float32).max)
        codes = (distances[:, :1] - distances).mul_(rate).exp_()
        return codes.div_(codes.sum(1, keepdim=True))
