"""The maps from an encoder's vectors to a classifier's. Zero vectors stay zero."""

from dataclasses import dataclass

import torch

from gpubof.ops.gram.block import Block
from gpubof.ops.gram.dense import Dense


@dataclass(frozen=True)
class Normalisation:
    """Divide by the L1 or L2 norm (0: by nothing), then raise to a power that keeps signs.

    `split` sets the positive and negative parts side by side, as a vector of twice the length with
    no negative entry. Histogram kernels are then right for signed vectors too.
    """

    norm: int = 0
    power: float = 1.0
    split: bool = False

    def __call__(self, vectors: torch.Tensor) -> torch.Tensor:
        """The normalised vectors, as a new tensor."""
        return self.block(vectors, Dense).dense()

    def block(self, vectors: torch.Tensor, block_type: type[Block]) -> Block:
        """The normalised vectors, as a new block."""
        if self.split:
            vectors = torch.cat([vectors, -vectors], 1).clamp_(min=0)
        return block_type.normalised(vectors, self.norm, self.power)

    def length(self, length: int) -> int:
        """How many entries a vector of this length has afterwards."""
        return 2 * length if self.split else length


NORMALISATIONS = {
    "hellinger": Normalisation(1, 0.5),  # products of the results are the Hellinger kernel
    "l2": Normalisation(2),
    "l1": Normalisation(1),
    "none": Normalisation(),
}
