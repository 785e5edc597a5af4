"""The maps from an encoder's vectors to a classifier's. Zero vectors stay zero."""

from dataclasses import dataclass

import torch

from gpubof.ops.cpu.gram import Sparse, take_roots
from gpubof.ops.library.gram import TINY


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
        if not self.norm:
            return self._raise(vectors.clone())
        norms = torch.linalg.vector_norm(vectors, self.norm, dim=1, keepdim=True)
        return self._raise(vectors / norms.clamp_(min=TINY))

    def sparse(self, vectors: torch.Tensor) -> Sparse:
        """The same on a CPU, with arithmetic on the non-zeros alone."""
        block = Sparse.of(self._parts(vectors), self.norm)
        if self.power == 0.5:
            take_roots(block.values)
        else:
            self._raise(torch.from_numpy(block.values))
        return block

    def _parts(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.cat([vectors, -vectors], 1).clamp_(min=0) if self.split else vectors

    def _raise(self, values: torch.Tensor) -> torch.Tensor:
        if self.power == 1:
            return values
        return torch.copysign(values.abs().pow_(self.power), values, out=values)


NORMALISATIONS = {
    "hellinger": Normalisation(1, 0.5),  # products of the results are the Hellinger kernel
    "l2": Normalisation(2),
    "l1": Normalisation(1),
    "none": Normalisation(),
}
