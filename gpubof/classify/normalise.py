"""The maps from an encoder's vectors to a classifier's. Zero vectors stay zero."""

from dataclasses import dataclass

import torch

from gpubof.ops.gram.cpu import Sparse, take_roots
from gpubof.ops.gram.reference import TINY
from gpubof.runtime.devices import large_matrix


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
        """A new tensor."""
        vectors = self._parts(vectors)
        values = large_matrix(len(vectors), vectors.shape[1], vectors.device)
        if self.norm == 1:
            norms = torch.abs(vectors, out=values).sum(1, keepdim=True)
        else:
            norms = vectors.norm(dim=1, keepdim=True) if self.norm else vectors.new_ones(1)
        torch.div(vectors, norms.clamp_(min=TINY), out=values)
        return values if self.power == 1 else values.abs_().pow_(self.power).copysign_(vectors)

    def sparse(self, vectors: torch.Tensor) -> Sparse:
        """The same on a CPU, with arithmetic on the non-zeros alone."""
        block = Sparse.of(self._parts(vectors), self.norm)
        if self.power == 0.5:
            take_roots(block.values)
        elif self.power != 1:
            values = torch.from_numpy(block.values)
            torch.copysign(values.abs().pow_(self.power), values, out=values)
        return block

    def _parts(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.cat([vectors, -vectors], 1).clamp_(min=0) if self.split else vectors


NORMALISATIONS = {
    "hellinger": Normalisation(1, 0.5),  # products of the results are the Hellinger kernel
    "l2": Normalisation(2),
    "l1": Normalisation(1),
    "none": Normalisation(),
}
