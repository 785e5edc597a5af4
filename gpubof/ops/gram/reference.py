"""Sums of a term over the entries of every pair of vectors: the work behind all SVM kernels."""

from dataclasses import dataclass

import torch

from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

# x·y; for entries of 0 or more, min(x, y) and 2·x·y / (x + y); or a number b, which stands for
# ½·(|x|ᵇ + |y|ᵇ − |x − y|ᵇ). Every term is 0 where either entry is.
# With S the sum of a term, S(x, x) + S(y, y) − 2·S(x, y) is a distance: squared Euclidean,
# city-block, χ² and Σ|x − y|ᵇ in turn.
Term = str | float
PRODUCT, MINIMUM, HARMONIC = TERMS = ("product", "minimum", "harmonic")

TINY = 1e-37  # smaller entries count as 0
_TILE_ENTRIES = PerDevice(1 << 20, 1 << 26)


def own_power(term: Term) -> float:
    """Every term of x with itself is |x| to this power."""
    return float(term) if term not in TERMS else 2.0 if term == PRODUCT else 1.0


def _tile_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    if term == MINIMUM:
        return torch.minimum(left[:, None], right).sum(2)
    if term == HARMONIC:  # 1 / 0 is infinite, so a zero on either side gives a term of 0
        inverses = left.abs().reciprocal_()[:, None] + right.abs().reciprocal_()
        return inverses.reciprocal_().sum(2).mul_(2)
    return (left[:, None] - right).abs_().pow_(float(term)).sum(2)


def own_sums(vectors: torch.Tensor, term: Term) -> torch.Tensor:
    """S(x, x) of every vector."""
    if term == PRODUCT:  # the norm needs no copy of the vectors
        return vectors.norm(dim=1).square_()
    return vectors.abs().pow_(own_power(term)).sum(1)


def sums_from_distances(
    distances: torch.Tensor, left: torch.Tensor, right: torch.Tensor, term: Term
) -> torch.Tensor:
    """S(x, y) of every pair, from the distances S(x, x) + S(y, y) − 2·S(x, y)."""
    return (own_sums(left, term)[:, None] + own_sums(right, term)).sub_(distances).div_(2)


@full_precision()
def pair_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    """S(x, y) of every pair: float32 (n, D) and (m, D) to (n, m)."""
    if term == PRODUCT:
        return left @ right.T
    sums = left.new_empty((len(left), len(right)))
    side = int((_TILE_ENTRIES.on(left.device) / left.shape[1]) ** 0.5)
    for rows in slices(len(left), side):
        for columns in slices(len(right), side):
            sums[rows, columns] = _tile_sums(left[rows], right[columns], term)
    return sums if term in TERMS else sums_from_distances(sums, left, right, term)


@dataclass(frozen=True, eq=False)
class Dense:
    """A block of float32 vectors on any device."""

    values: torch.Tensor

    def __len__(self) -> int:
        return len(self.values)

    def dense(self) -> torch.Tensor:
        return self.values

    def own_sums(self, term: Term) -> torch.Tensor:
        return own_sums(self.values, term)

    @full_precision()
    def times(self, table: torch.Tensor, columns: int) -> torch.Tensor:
        """X times the first `columns` of a table, which has a row for each entry."""
        return self.values @ table[:, :columns]

    @full_precision()
    def add_weighted(self, weights: torch.Tensor, table: torch.Tensor) -> None:
        """table += Xᵀ·weights, for (len(self), columns) weights."""
        table.addmm_(self.values.T, weights)
