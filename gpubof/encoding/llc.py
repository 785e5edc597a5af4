from collections.abc import Sequence

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.encoding.sparse import SparseEncoder
from gpubof.ops.local_codes import local_codes
from gpubof.runtime.context import Context

_LEAST_RIDGE = 1e-6  # below it, float32's rounding could make a system singular


class LLC(SparseEncoder):
    """Locality-constrained linear coding (Wang et al. 2010), in its approximated form.

    A point's code sums to 1 and best rebuilds it from its nearest words. `ridge` steadies that
    least-squares problem, as a fraction of the sum of the squared distances to those words.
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
