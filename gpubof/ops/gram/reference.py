"""The terms, and their sums in plain torch."""

import torch

from gpubof.runtime.devices import PerDevice, large_matrix
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

# x·y; for entries of 0 or more, min(x, y) and 2·x·y / (x + y); or a number b, which stands for
# ½·(|x|ᵇ + |y|ᵇ − |x − y|ᵇ). Every term is 0 where either entry is.
# With S the sum of a term, S(x, x) + S(y, y) − 2·S(x, y) is a distance: squared Euclidean,
# city-block, χ² and Σ|x − y|ᵇ in turn.
Term = str | float
PRODUCT, MINIMUM, HARMONIC = TERMS = ("product", "minimum", "harmonic")

TINY = 1e-37  # smaller entries count as 0
_HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_WORTH_ONEDNN = 1 << 25  # multiplications; it compiles a kernel for each new shape
_TILE_ENTRIES = PerDevice(1 << 20, 1 << 26)


def normalise(vectors: torch.Tensor, norm: int, power: float) -> torch.Tensor:
    """A copy of the vectors, divided by their L1 or L2 norms and then raised to a power.

    A `norm` of 0 divides by nothing. The power keeps signs, and zero vectors stay zero.
    """
    values = large_matrix(len(vectors), vectors.shape[1], vectors.device)
    if norm == 1:
        norms = torch.abs(vectors, out=values).sum(1, keepdim=True)
    else:
        norms = vectors.norm(dim=1, keepdim=True) if norm else vectors.new_ones(1)
    torch.div(vectors, norms.clamp_(min=TINY), out=values)
    return values if power == 1 else values.abs_().pow_(power).copysign_(vectors)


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


def suits_onednn(left: torch.Tensor, right: torch.Tensor) -> bool:
    """A matrix with gaps between its rows would get oneDNN's plain loop, which is very slow."""
    large = left.is_cpu and _HAS_BOTH_LIBRARIES and len(left) * right.numel() >= _WORTH_ONEDNN
    return large and left.is_contiguous() and (right.is_contiguous() or right.T.is_contiguous())


@full_precision()
def products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """left·rightᵀ, by the quicker of torch's two libraries.

    Its usual one on x86 is MKL, which uses only half of the vector width of AMD's processors.
    """
    if suits_onednn(left, right):
        # This is the call that torch.compile makes. The public one would copy `left`.
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


def pair_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    """S(x, y) of every pair: float32 (n, D) and (m, D) to (n, m)."""
    if term == PRODUCT:
        return products(left, right)
    sums = left.new_empty((len(left), len(right)))
    side = int((_TILE_ENTRIES.on(left.device) / left.shape[1]) ** 0.5)
    for rows in slices(len(left), side):
        for columns in slices(len(right), side):
            sums[rows, columns] = _tile_sums(left[rows], right[columns], term)
    return sums if term in TERMS else sums_from_distances(sums, left, right, term)
