"""The spatial pyramid that all encoders share.

Level l has 2^l × 2^l cells. The point (x, y) of a W × H image lies in column ⌊2^l·x/W⌋ and row
⌊2^l·y/H⌋, so a point on an edge belongs to the cell after it. A vector holds level 0 first, and
within a level the cells row by row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.core.records import Features

MAX_LEVELS = 6


@dataclass(frozen=True)
class Pyramid:
    """Levels 0 to `levels`, with one weight each: 1/2^(levels − l) unless given."""

    levels: int
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        checks.integer("levels", self.levels, 0, MAX_LEVELS)
        weights = self.weights
        if weights is not None and not (
            hasattr(weights, "__len__")
            and len(weights) == self.levels + 1
            and all(checks.is_number(weight) and weight >= 0 for weight in weights)
            and any(weights)
        ):
            allowed = f"null, or {self.levels + 1} numbers of 0 or more, one a level, not all 0"
            raise BadSetting("weights", weights, allowed)

    @property
    def side(self) -> int:
        return 2 ** int(self.levels)

    @property
    def cell_count(self) -> int:
        return (4 * self.side**2 - 1) // 3

    def finest_cells(self, features: Features) -> torch.Tensor:
        """(N,) each point's cell at the finest level, numbered through all the batch's images."""
        if self.side == 1:
            return features.owners
        column, row = (features.relative_positions() * self.side).clamp_(0, self.side - 1).long().T
        return torch.add(column, torch.add(row, features.owners, alpha=self.side), alpha=self.side)

    @property
    def level_weights(self) -> list[float]:
        halves = [0.5 ** (self.levels - depth) for depth in range(self.levels + 1)]
        return halves if self.weights is None else list(map(float, self.weights))

    def assemble(
        self,
        finest: torch.Tensor,
        merge: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = torch.add,
        finish: Callable[..., object] = torch.mul,
    ) -> torch.Tensor:
        """(images, cells, d) weighted float32, from the finest level's (images · side², d).

        `merge` joins two cells into their parent: a sum, or `torch.maximum` for max pooling.
        `finish(level, weight, out=...)` writes a level's (images, cells, d) into the result.
        """
        level = finest.view(-1, self.side, self.side, finest.shape[-1])
        shape = len(level), self.cell_count, level.shape[-1]
        cells = torch.empty(shape, dtype=torch.float32, device=finest.device)
        for depth in range(self.levels, -1, -1):
            first = (4**depth - 1) // 3
            place = cells[:, first : first + 4**depth]
            finish(level.flatten(1, 2), self.level_weights[depth], out=place)
            if depth:
                level = merge(level[:, 0::2], level[:, 1::2])
                level = merge(level[:, :, 0::2], level[:, :, 1::2])
        return cells
