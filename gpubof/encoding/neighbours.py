"""What the encoders that use several nearest words share."""

import torch

from gpubof.core import checks
from gpubof.encoding.projected import ProjectedEncoder
from gpubof.runtime.context import Context

_MAX_NEIGHBOURS = 64


class NeighbourEncoder(ProjectedEncoder):
    """Codes each point on its `neighbours` nearest words, or on all of a smaller vocabulary."""

    neighbours: int

    def check(self) -> None:
        super().check()
        checks.integer("neighbours", self.neighbours, 1, _MAX_NEIGHBOURS)

    def _nearest(self, points: torch.Tensor, context: Context) -> tuple[torch.Tensor, torch.Tensor]:
        k = min(int(self.neighbours), len(self.vocabulary_.words_))
        return self.vocabulary_.nearest(points, k, context)
