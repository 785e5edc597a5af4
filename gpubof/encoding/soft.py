from collections.abc import Sequence

import torch

from gpubof.core import checks
from gpubof.core.records import Features
from gpubof.encoding.sparse import SparseEncoder
from gpubof.runtime.context import Context


class Soft(SparseEncoder):
    """Localised soft assignment: weights exp(−beta·d²) on the nearest words, summing to 1.

    Distances are in terms of unit-length descriptors, whatever scale they are stored at.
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

    def _learn(self, points: Features, context: Context) -> None:
        self.unit_ = float(points.unit)
        if self.projection_ is None:  # a user's own descriptors come at any scale
            squares = points.descriptors.double().sub(points.zero).square_()
            self.unit_ = (float(squares.sum()) / len(squares)) ** 0.5

    def _codes(
        self, points: torch.Tensor, nearest: torch.Tensor, distances: torch.Tensor, context: Context
    ) -> torch.Tensor:
        rate = min(self.beta / self.unit_**2, torch.finfo(torch.float32).max)
        codes = (distances[:, :1] - distances).mul_(rate).exp_()
        return codes.div_(codes.sum(1, keepdim=True))
